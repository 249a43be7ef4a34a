"""Usage, messages, streams and the choice of model."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from drawn import assert_refused, run, run_json, save, save_picture, write
from PIL import Image


def test_bad_input_gives_one_line_and_leaves_nothing(tmp_path, model, four_band_model, scene):
    write(tmp_path / "junk.tif", "not a raster")
    write(tmp_path / "junk.rscount", "not a model")
    write(tmp_path / "junk.gpkg", "not a layer")
    save(tmp_path / "two.tif", scene.pixels[:2])
    before = set(tmp_path.iterdir())
    cases = {
        ("predict", "gone.tif", "--model", model): ["gone.tif", "does not exist"],
        ("predict", "junk.tif", "--model", model): ["junk.tif"],
        ("predict", scene.path, "gone.tif", "--model", model): ["gone.tif"],
        ("predict", scene.path, "--model", "gone.rscount"): ["gone.rscount", "trees"],
        ("predict", scene.path, "--model", "junk.rscount"): ["junk.rscount"],
        ("predict", "two.tif", "--model", model): ["2 data band", "needs 3"],
        ("predict", scene.path, "--model", four_band_model): ["3 data band", "needs 4"],
        ("predict", scene.path, "--model", model, "--bands", "1,2"): ["--bands"],
        ("predict", scene.path, "--model", model, "--bands", "1,2,7"): ["--bands"],
        ("predict", scene.path, "--model", model, "--aoi", "gone.gpkg"): ["gone.gpkg"],
        ("predict", scene.path, "--model", model, "--aoi", "1,2,3,4"): ["misses"],
        ("train", "--data", "gone"): ["gone", "does not exist"],
        ("train", "--data", scene.path): ["no labels", "--labels"],
        ("train", "--data", scene.path, "--labels", "gone.gpkg"): ["gone.gpkg"],
        ("train", "--data", scene.path, "--labels", "junk.gpkg"): ["junk.gpkg"],
        ("train", "--data", scene.path, "--config", "junk.tif"): ["junk.tif"],
    }
    for arguments, words in cases.items():
        assert_refused(run(*arguments, "-o", "out.geojson"), *words)
        assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    "arguments",
    [
        "predict",
        "predict a.tif --threshold 2",
        "predict a.tif --gsd nan",
        "predict a.tif --bands red",
        "predict a.tif --resume",
        "predict a.tif --tile-size 100000",
        "evaluate --data . --radius 6",
        "train --data . --time soon",
    ],
)
def test_bad_usage_exits_2(arguments):
    assert run(*arguments.split()).exit_code == 2


@pytest.mark.parametrize(("gsd", "is_fine"), [(0.1, True), (0.5, False)])
def test_on_fine_imagery_trees_points_to_crowns(scene, gsd, is_fine):
    options = "predict", save_picture(Path("a.png"), scene.pixels), "--gsd", gsd, "--model"
    assert ("--model crowns" in run(*options, "trees").output) == is_fine
    assert (run_json(*options, "trees")["advice"] is not None) == is_fine
    assert run_json(*options, "crowns")["advice"] is None


def test_the_model_is_the_option_then_the_variable_then_the_file_then_trees(
    monkeypatch, model, scene
):
    fallback = run("predict", scene.path).stdout
    assert "trees, which counts tree" in fallback
    assert "rscount train" in fallback
    shutil.copy(model, "model.rscount")
    assert run_json("predict", scene.path)["model"] == "model.rscount"
    assert "rscount train" not in run("predict", scene.path).stdout
    monkeypatch.setenv("RSCOUNT_MODEL", str(model))
    assert run_json("predict", scene.path)["model"] == str(model)
    assert run_json("predict", scene.path, "--model", "trees")["model"] == "trees"


def test_the_summary_names_the_bands_and_the_scale(model, scene):
    summary = run("predict", scene.path, "--model", model).stdout
    assert "1,2,3 as red, green, blue" in summary
    assert "0.5 m pixels, not resized" in summary
    assert "km²" in summary


def test_with_geojson_on_stdout_the_summary_goes_to_stderr(model, scene):
    result = run("predict", scene.path, "--model", model, "-o", "-")
    assert len(json.loads(result.stdout)["features"]) == len(scene.points)
    assert "Count:" in result.stderr


def test_info_on_models(model):
    assert "trees" in run("info").stdout
    card = run_json("info", model)
    assert (card["classes"], card["bands"], card["gsd"]) == (
        ["blue", "red"],
        ["red", "green", "blue"],
        0.5,
    )
    assert 50_000 < card["parameters"] < 500_000
    assert 0.05 < card["gmacs"] < 0.5
    assert card["metrics"]["f1"] > 0.95
    assert "CC BY 4.0" in run("info", "trees").stdout


def test_info_on_a_scene(scene):
    facts = run_json("info", scene.path)
    assert facts["bands"] == {"1": "red", "2": "green", "3": "blue"}
    assert facts["pixel_size"] == pytest.approx([0.5, 0.5], rel=0.001)
    assert "UTM zone 33N" in run("info", scene.path, "--samples", "look.png").stdout


def test_info_on_a_data_set_draws_its_labels(discs):
    facts = run_json("info", discs, "--samples", "look.png")
    assert [split["images"] for split in facts["splits"].values()] == [8, 1, 1]
    assert (facts["gsd"], list(facts["classes"])) == (0.5, ["blue", "red"])
    colours = np.asarray(Image.open("look.png"))[20:]
    assert (colours == (255, 212, 0)).all(2).sum() > 1000
    assert "GIS layer" in run("info", discs).stdout


def test_train_without_its_extra_says_how_to_install_it(discs):
    code = "import sys; sys.modules['torch'] = None; from rscount.cli import run; run()"
    done = subprocess.run(
        [sys.executable, "-c", code, "train", "--data", discs], capture_output=True, text=True
    )
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert "pip install" in line
    assert "[train]" in line
    assert not list(Path().iterdir())


def test_a_plain_count_loads_only_what_it_needs_and_cleans_up(scene, model, tmp_path):
    command = ["predict", scene.path, "--json", "--model", model]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "rscount", *command],
        capture_output=True,
        text=True,
        env=os.environ | {"TMPDIR": str(tmp_path)},
    )
    assert json.loads(done.stdout)["count"] == len(scene.points)
    loaded = {line.rpartition("| ")[2].strip() for line in done.stderr.splitlines()}
    assert "openvino" in loaded
    assert not loaded & {"PIL", "tqdm", "scipy", "pandas", "pyarrow", "ssl", "jinja2"}
    assert not list(tmp_path.iterdir())


def test_help_loads_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "rscount", "--help"],
        capture_output=True,
        text=True,
    )
    assert "predict" in done.stdout
    assert "numpy" not in done.stderr
