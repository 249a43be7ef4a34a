"""Adjoining chips are one scene, whose points still name their files."""

import csv
import pickle
from pathlib import Path
from types import SimpleNamespace

import geopandas
import numpy as np
import pytest
import shapely
from drawn import (
    GSD,
    assert_refused,
    assert_same_points,
    draw,
    map_points,
    moved,
    on_map,
    point_layer,
    run,
    run_json,
    save,
    scatter,
    shifted,
    write,
)
from rasterio import Affine

import rscount
from rscount.datasets.adjoining import join_images
from rscount.datasets.loading import load_dataset
from rscount.imagery.gathering import gather_scenes
from rscount.imagery.joining import join_chips
from rscount.imagery.pixels import Rect


def cut(folder, pixels, side, step=None, without=(), grid=None, **options):
    """Chips named `top_left.tif`."""
    step, (height, width) = step or side, pixels.shape[1:]
    for top in range(0, height - side + step, step):
        for left in range(0, width - side + step, step):
            if (left, top) not in without:
                corner = Affine.translation(left, top)
                save(
                    Path(folder, f"{top:04}_{left:04}.tif"),
                    pixels[:, top : top + side, left : left + side],
                    transform=moved(corner, grid or shifted(0)),
                    **options,
                )
    return Path(folder)


def corners_in(names):
    return np.array([Path(name).stem.split("_")[::-1] for name in names], int)


GRIDS = {
    "north-up": shifted(0),
    "south-up": moved(Affine.scale(1, -1)),
    "turned": moved(Affine.rotation(20)),
    "finer": moved(Affine.scale(0.8)),
}


@pytest.mark.parametrize(("side", "step"), [(50, 50), (64, 48), (128, 64)])
@pytest.mark.parametrize("grid", GRIDS)
def test_chips_count_as_the_file_that_they_were_cut_from(count, scene, grid, side, step):
    whole = count(save(Path("whole.tif"), scene.pixels, transform=GRIDS[grid]))
    chips = count(cut("chips", scene.pixels, side, step, grid=GRIDS[grid]))
    assert whole.count > 100
    assert_same_points(map_points(chips.points), map_points(whole.points), within=0.001)
    assert chips.area_km2 == pytest.approx(whole.area_km2)

    points = chips.points
    own = points[["col", "row"]].to_numpy()
    assert ((own >= 0) & (own < side)).all()
    in_whole = own + corners_in(points.scene)
    assert np.abs(on_map(in_whole, GRIDS[grid]) - map_points(points)).max() < 0.01
    assert [s.scene for s in chips.scenes] == sorted(path.name for path in Path("chips").iterdir())
    assert [s.count for s in chips.scenes] == [sum(points.scene == s.scene) for s in chips.scenes]
    pixel = whole.area_km2 / scene.pixels[0].size
    assert chips.scenes[0].area_km2 == pytest.approx(side * side * pixel, rel=0.005)
    assert chips.scenes[1].area_km2 == pytest.approx(side * step * pixel, rel=0.02)


def test_chips_of_16_bits_have_the_tone_of_the_whole(count, scene):
    deep = scene.pixels.astype(np.uint16) * 12
    chips, whole = count(cut("chips", deep, 60)), count(save(Path("whole.tif"), deep))
    assert_same_points(map_points(chips.points), map_points(whole.points), within=0.001)


def test_gaps_are_not_ground_and_another_scene_may_fill_one(count, scene):
    gaps = {(140, 140), (0, 0), (70, 0)}
    cut("chips", scene.pixels, 70, without=gaps)
    result = count(
        "chips", "points.gpkg", report="report.html", density="density.tif", picture="p.png"
    )
    assert result.area_km2 == pytest.approx(scene.km2 - 3 * (70 * GSD) ** 2 / 1e6, rel=0.002)
    zones = geopandas.GeoSeries([shapely.box(*on_map([(0, 330), (420, 0)]).ravel())], crs=32633)
    zones.to_file("zones.gpkg")
    summary = rscount.summarize("points.gpkg", "zones.gpkg", scenes="chips")
    assert summary.count == result.count
    assert summary.zones.rows()[0]["area_km2"] == pytest.approx(result.area_km2, rel=0.002)
    assert rscount.review("chips", "points.gpkg", "review.gpkg", plots=3).plots == 3

    # Stored otherwise, so it stays a scene of its own, inside the mosaic's frame.
    save(Path("hole.tif"), scene.pixels[:, 140:210, 140:210], transform=shifted(140, 140), nodata=0)
    save(Path("corner.tif"), scene.pixels[:, :70, :140], nodata=0)
    filled = count(["chips", "hole.tif", "corner.tif"])
    assert_same_points(map_points(filled.points), on_map(scene.points), within=1.5)
    assert filled.area_km2 == pytest.approx(scene.km2, rel=0.002)


def test_rows_keep_the_order_in_which_files_were_named(count, scene):
    chips = sorted(cut("chips", scene.pixels, 210).iterdir())
    far = save(Path("far.tif"), scene.pixels, transform=shifted(5000))
    named = [chips[3], far, *chips[:3]]
    result = count(named)
    assert [s.scene for s in result.scenes] == [path.name for path in named]
    assert result.scenes[1].count == len(scene.points) == result.count / 2


def test_two_dates_of_chips_are_two_scenes(model, count, scene):
    cut("2020", scene.pixels, 70)
    cut("2024", draw(420, 330, scene.points[::2], seed=77), 70)
    assert_refused(run("predict", "2020", "2024", "--model", model), "--overlap")
    later = len(scene.points[::2])
    assert count(["2024", "2020"], overlap="merge").count == later
    assert count(["2020", "2024"], "both.gpkg", overlap="keep").count == len(scene.points) + later


def test_overlapping_chips_are_each_counted_in_full_when_that_is_asked_for(count, scene):
    result = count(cut("chips", scene.pixels[:, :160, :240], 160, 80), overlap="keep")
    assert result.area_km2 == pytest.approx(2 * (160 * GSD) ** 2 / 1e6, rel=0.002)


def test_a_chip_off_the_grid_is_not_moved_onto_it(scene):
    cut("chips", scene.pixels[:, :100, :200], 100)
    save(Path("chips/off.tif"), scene.pixels[:, :100, :100], transform=shifted(200, 0.4))
    joined = join_chips(gather_scenes("chips", None)[0])
    assert [len(each.chips) for each in joined] == [2, 1]


def test_a_mosaic_travels_to_a_worker(scene):
    [mosaic] = join_chips(gather_scenes(cut("chips", scene.pixels, 100), None)[0])
    mosaic.lend_tone()
    values, valid = pickle.loads(pickle.dumps(mosaic)).read(Rect(30, 40, 300, 310), (1, 2, 3))
    assert valid is None
    assert np.array_equal(values, scene.pixels[:, 40:310, 30:300])


@pytest.mark.parametrize("cure", ["mended", "removed"])
def test_a_damaged_chip_is_an_error_and_costs_only_the_blocks_around_it(model, count, scene, cure):
    cut("chips", scene.pixels, 70)
    bad = Path("chips/0280_0140.tif")
    whole = bad.read_bytes()
    bad.write_bytes(whole[: len(whole) // 2])
    command = ["predict", "chips", "--model", model, "-o", "points.gpkg", "--tile-size", 32]
    command += ["--threads", 1]
    assert_refused(run(*command), bad.name)
    assert not Path("points.gpkg").exists()

    bad.write_bytes(whole) if cure == "mended" else bad.unlink()
    save(Path("chips/0000_0000.tif"), draw(70, 70, []))  # Its block was saved, with its discs.
    resumed = run(*command, "--resume")
    assert "Resuming" in resumed.stderr
    assert "2 changed chips" in resumed.stderr
    fresh = map_points(count("chips", tile_size=32).points)
    assert_same_points(map_points(geopandas.read_file("points.gpkg")), fresh, within=0.001)


@pytest.fixture
def labelled():
    """Chips of 60 px whose borders run through discs. The right-hand third is the test split."""
    points = scatter(360, 240, seed=3, spacing=30, border=24)
    folder = cut("set", draw(360, 240, points, seed=3), 60)
    point_layer(points, **{"class": ["red"] * len(points)}).to_file(folder / "labels.gpkg")
    names = sorted(path.name for path in folder.glob("*.tif"))
    lefts = corners_in(names)[:, 0]
    for split, is_in in {"train": lefts < 180, "val": lefts == 180, "test": lefts > 180}.items():
        write(folder / f"{split}.txt", "\n".join(np.array(names)[is_in]))
    return SimpleNamespace(folder=folder, points=points)


def test_evaluate_finds_in_each_chip_what_predict_does(labelled, model, count):
    counts = {s.scene: s.count for s in count(labelled.folder).scenes}
    command = ["evaluate", "--data", labelled.folder, "--model", model, "--per-image", "rows.csv"]
    scores = run_json(*command)
    rows = list(csv.DictReader(Path("rows.csv").read_text("utf-8-sig").splitlines()))
    assert len(rows) == scores["images"] == 8
    assert all(int(row["predicted"]) == counts[Path(row["image"]).name] for row in rows)
    assert scores["true"] == sum(labelled.points[:, 0] >= 240)
    assert scores["f1"] > 0.9


def test_training_sees_across_borders_and_is_taught_only_its_own_chips(labelled):
    dataset = load_dataset(labelled.folder)
    assert [len(dataset.split(name)) for name in ("train", "val", "test")] == [12, 4, 8]
    [image] = join_images(dataset.split("train"))
    assert (image.scene.width, image.scene.height) == (360, 240)
    assert image.ground.equals(shapely.box(0, 0, 180, 240))
    assert_same_points(image.objects.xy, labelled.points[labelled.points[:, 0] < 180], 0.001)


def test_labels_in_the_overlap_of_chips_are_taught_once(scene):
    cut("set/train", scene.pixels, 128, 96)
    point_layer(scene.points).to_file("set/labels.gpkg")
    [image] = join_images(load_dataset("set").split("all"))
    assert_same_points(image.objects.xy, scene.points, within=0.001)


def test_a_model_is_trained_on_adjoining_chips(labelled):
    trained = rscount.train(labelled.folder, "model.rscount", steps=2, report="report.html")
    assert rscount.evaluate(labelled.folder, model=trained.path).images == 8
