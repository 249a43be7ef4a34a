"""The main jobs, as a user runs them."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import geopandas
import numpy as np
import pytest
from drawn import (
    assert_same_points,
    draw,
    map_points,
    on_map,
    pixels_of,
    point_layer,
    run,
    run_json,
    save,
    save_picture,
    scatter,
)  # fmt: skip
from layouts import write_rsoc_points

import rscount

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_a_trained_model_finds_the_map_coordinates_of_another_scene(trained_model, scene):
    summary = run_json("predict", scene.path, "--model", trained_model, "-o", "points.geojson")
    points = geopandas.read_file("points.geojson")
    assert_same_points(map_points(points), on_map(scene.points), within=0.6)
    assert_same_points(points[["col", "row"]], scene.points, within=1.2)
    assert summary["count"] == len(scene.points)
    assert summary["classes"] == {"blue": 0, "red": len(scene.points)}
    assert summary["area_km2"] == pytest.approx(scene.km2, rel=0.002)
    assert {"scenes", "model", "seconds"} <= summary.keys()


def test_the_two_commands_from_an_rsoc_tree_to_a_geotiff(tmp_path, scene):
    for split, numbers in (("train_data", range(10)), ("test_data", range(10, 12))):
        for number in numbers:
            folder, points = tmp_path / "rsoc" / "building" / split, scatter(128, 128, number, 36)
            picture = folder / "images" / f"IMG_{number:06}.jpg"
            save_picture(picture, draw(128, 128, points, number), quality=95)
            write_rsoc_points(folder / "ground_truth" / f"GT_IMG_{number:06}.mat", points)
    save(tmp_path / "scene.tif", scene.pixels)

    for command in ("train --data rsoc/building", "predict scene.tif -o points.geojson"):
        done = subprocess.run(
            [sys.executable, "-m", "rscount", *command.split()],
            capture_output=True,
            text=True,
            check=True,
            timeout=900,
        )
    assert "model.rscount, which counts building" in done.stdout
    points = geopandas.read_file("points.geojson")
    assert_same_points(map_points(points), on_map(scene.points), within=1)
    assert set(points["class"]) == {"building"}


def test_one_scene_with_points_on_part_of_it(tmp_path):
    points = scatter(900, 700, seed=5)
    save(tmp_path / "scene.tif", draw(900, 700, points, seed=5))
    is_labelled = (points[:, 0] < 200) | ((points[:, 1] < 200) & (points[:, 0] < 600))  # An L.
    point_layer(points[is_labelled]).to_crs(4326).to_file("points.gpkg")

    result = run("train", "--data", "scene.tif", "--labels", "points.gpkg", "--steps", 200)
    assert "Only the ground that the labels span" in result.stderr
    found = pixels_of(rscount.predict("scene.tif"))
    assert_same_points(found, points, within=2)


def test_several_classes_are_counted_in_one_pass(tmp_path, count):
    points = scatter(300, 300, seed=8)
    colours = np.array(["red", "blue", "blue"] * len(points))[: len(points)]
    result = count(save(tmp_path / "mixed.tif", draw(300, 300, points, 8, colours)))
    for colour in ("red", "blue"):
        assert result.classes[colour] == (colours == colour).sum()
        assert_same_points(
            pixels_of(result)[result.points["class"] == colour], points[colours == colour]
        )


def test_evaluate_scores_what_predict_gives(tmp_path, model, scene):
    save(tmp_path / "data" / "=scene.tif", scene.pixels)
    # Ten labels are missing, and two stand where nothing is.
    labels = np.vstack([scene.points[10:], [(2, 2), (417, 327)]])
    point_layer(labels, **{"class": ["Red"] * len(labels)}).to_file("data/=scene.geojson")
    scores = run_json(
        "evaluate", "--data", "data", "--model", model, "--split", "all", "--radius", "1m",
        "--aoi", "499000,6640000,501000,6660000", "--per-image", "images.csv",
    )  # fmt: skip
    found, true, hits = len(scene.points), len(labels), len(scene.points) - 10
    assert (scores["images"], scores["true"], scores["predicted"]) == (1, true, found)
    assert scores["mae"] == scores["rmse"] == 8
    assert scores["bias"] == pytest.approx(8 / true)
    assert (scores["precision"], scores["recall"]) == pytest.approx((hits / found, hits / true))
    assert scores["f1"] == pytest.approx(2 * hits / (found + true))
    assert 0.8 < scores["ap"] < hits / true
    assert (
        Path("images.csv")
        .read_text("utf-8-sig")
        .splitlines()[1]
        .endswith(f",{true},{found},{hits}")
    )


def test_float_and_int8_agree(trained_model, discs):
    scores = [
        run_json("evaluate", "--data", discs, "--model", trained_model, *flag)
        for flag in ((), ["--float"])
    ]
    assert scores[0]["f1"] > 0.95
    assert scores[0]["f1"] == pytest.approx(scores[1]["f1"], abs=0.02)


def test_demo_counts_about_as_many_trees_as_it_drew():
    result = run("demo")
    assert "drawn" in result.stdout
    assert "not a photograph" in result.stdout
    assert run("demo").exit_code == 1
    summary = run_json("demo", "--overwrite")
    assert summary["count"] == pytest.approx(summary["drawn"], rel=0.15)
    features = json.loads(Path("rscount-demo/points.geojson").read_text())["features"]
    assert len(features) == summary["count"]


def test_the_python_example_runs(capsys):
    runpy.run_path(str(EXAMPLES / "count_from_python.py"))
    assert "drawn trees" in capsys.readouterr().out
