"""The API as a notebook uses it: arrays, datasets and frames in, and errors about arguments."""

import inspect
import logging
import pickle
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from drawn import TRANSFORM, UTM, assert_refused, on_map, point_layer, run, save, shifted
from rasterio.vrt import WarpedVRT

import rscount
from rscount import RscountError
from rscount.support.flags import as_arguments
from rscount.support.wording import describe_classes
from rscount.survey.review_file.design import read_design

PLACE = {"transform": TRANSFORM, "crs": UTM}
FUNCTIONS = [name for name in rscount.__all__ if name.islower()]
LEFT_HALF = shapely.box(*on_map(np.array([[0, 330], [210, 0]])).ravel())
RIGHT_HALF = shapely.box(*on_map(np.array([[210, 330], [420, 0]])).ravel())


@pytest.fixture(scope="module")
def counted(count, scene):
    return count(scene.path)


@pytest.fixture
def halves():
    return geopandas.GeoDataFrame({"name": ["W", "E"]}, geometry=[LEFT_HALF, RIGHT_HALF], crs=UTM)


def assert_same(result, expected):
    assert result.count == expected.count > 0
    assert result.points.crs == expected.points.crs
    assert result.points.geometry.geom_equals_exact(expected.points.geometry, 1e-3).all()
    assert result.area_km2 == pytest.approx(expected.area_km2)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda pixels: pixels,
        lambda pixels: np.moveaxis(pixels, 0, -1).copy(),
        lambda pixels: pixels[::-1].copy()[::-1],
        np.asfortranarray,
        np.ma.masked_array,
        lambda pixels: np.concatenate([pixels, np.full_like(pixels[:1], 255)]),
    ],
)
def test_an_array_counts_as_its_file_does(count, scene, counted, arrange):
    pixels = arrange(scene.pixels.copy())
    pixels.flags.writeable = False
    assert_same(count(pixels, "points.gpkg", **PLACE), counted)


@pytest.mark.parametrize(
    ("dtype", "stored"),
    [("uint16", None), (">u2", "uint16"), ("int64", None), ("float64", None), ("f2", "float32")],
)
def test_an_array_of_any_type_counts_as_a_file_of_that_type(count, scene, dtype, stored):
    expected = count(save(Path("same.tif"), scene.pixels.astype(stored or dtype)))
    assert_same(count(scene.pixels.astype(dtype), **PLACE), expected)


def test_an_array_with_only_a_pixel_size_gives_pixels_and_an_area(count, scene, counted):
    result = count(scene.pixels, gsd=np.float32(0.5))
    assert result.points.crs is None
    assert result.area_km2 == pytest.approx(scene.km2)
    assert result.points[["col", "row"]].equals(counted.points[["col", "row"]])
    assert rscount.info(scene.pixels[0] > 99, gsd=2)["pixel_size"] == (2, 2)


def test_masked_ground_is_not_surveyed(count, scene, counted):
    pixels = np.ma.masked_array(scene.pixels.copy())
    pixels[:, :, 210:] = np.ma.masked
    result = count(pixels, **PLACE)
    assert result.area_km2 == pytest.approx(counted.area_km2 / 2)
    assert result.count == pytest.approx((scene.points[:, 0] < 210).sum(), abs=3)
    assert (pixels.data == scene.pixels).all()


def test_an_array_is_not_copied(count):
    flat = np.broadcast_to(np.uint8(90), (9000, 9000, 3))
    tracemalloc.start()
    count(flat, gsd=0.5, aoi=(0, 0, 300, 300))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < flat.size / 10


def test_open_datasets_are_counted_and_left_open(count, scene, counted):
    with rasterio.MemoryFile(Path(scene.path).read_bytes()) as memory, memory.open() as held:
        with rasterio.open(scene.path) as file, WarpedVRT(file) as warped:
            for dataset in (held, file, warped):
                assert_same(count(dataset, "points.gpkg", overwrite=True), counted)
                assert not dataset.closed
        with WarpedVRT(held, crs="EPSG:4326") as warped:
            turned = count(warped)
    assert turned.points.crs == "EPSG:4326"
    assert turned.count == pytest.approx(counted.count, rel=0.03)
    for use in (turned.picture, lambda: count(held)):
        with pytest.raises(RscountError, match="open"):
            use()


def test_datasets_that_adjoin_count_each_object_once(count, scene, counted):
    west = save(Path("west.tif"), scene.pixels[..., :210])
    east = save(Path("east.tif"), scene.pixels[..., 210:], transform=shifted(210))
    with rasterio.open(west) as first, rasterio.open(east) as second:
        result = count([WarpedVRT(first), WarpedVRT(second)], "points.gpkg")
    assert result.count == pytest.approx(counted.count, abs=2)
    assert set(result.points["scene"]) == {"<dataset 1>", "<dataset 2>"}


def test_a_dataset_is_read_as_it_was_opened_and_its_file_is_safe(count, scene):
    with rasterio.open(save(Path("own.tif"), scene.pixels), "r+") as dataset:
        dataset.build_overviews([2])
    with rasterio.open("own.tif", overview_level=0) as half:
        assert rscount.info(half)["width"] == 210
        with pytest.raises(RscountError, match="input"):
            count(half, density="own.tif", overwrite=True)


def test_frames_and_geometries_are_an_area_of_interest(count, scene, halves):
    expected = count(scene.path, aoi=LEFT_HALF.bounds)
    west = halves[:1]
    in_degrees = west.to_crs(4326).geometry
    for aoi in (west, in_degrees, LEFT_HALF, [LEFT_HALF], in_degrees[0], west.total_bounds):
        assert count(scene.path, aoi=aoi).count == expected.count


def test_zones_keep_the_fields_of_a_frame_whatever_their_types(count, scene, counted, halves):
    halves = halves.assign(kind=["a", "b"], mixed=[1, "x"], lists=[[1], None], none=None)
    zones = halves.astype({"kind": "category"}).set_index("name").to_crs(4326)
    zones["centre"] = halves.centroid.values
    before = zones.copy()
    result = count(scene.path, zones=zones, zones_out="zones.gpkg")
    assert [row["zone"] for row in result.zones.rows()] == ["W", "E"]
    written = geopandas.read_file("zones.gpkg")
    assert written["count"].sum() == counted.count
    assert written[["kind", "mixed"]].to_numpy().tolist() == [["a", "1"], ["b", "x"]]
    assert zones.equals(before)


def test_a_prediction_stands_for_its_points_and_its_scenes(count, scene, halves):
    on_file = count(scene.path, "points.gpkg", aoi=LEFT_HALF)
    expected = rscount.summarize("points.gpkg", halves, scenes=scene.path)
    in_memory = count(scene.pixels, aoi=LEFT_HALF, **PLACE)
    for summary in (
        rscount.summarize(on_file, halves),
        rscount.summarize(in_memory, expected),
        rscount.summarize(in_memory.points[::-1], halves, scenes=scene.pixels, **PLACE),
    ):
        for field in ("count", "area_km2", "coverage"):
            assert summary.zones.rows()[0][field] == pytest.approx(expected.zones.rows()[0][field])
        assert summary.zones.rows()[1]["count"] is None


def test_a_review_is_drawn_from_a_prediction_and_taken_back(count, scene):
    for number, where in enumerate((PLACE, {"gsd": 0.5})):
        result = count(scene.pixels, **where)
        review = rscount.review(result, output=f"{number}.gpkg", plots=3, plot_size="30m")
        assert review.points > 0
        assert rscount.review(result, output=review, plots=2, extend=True).plots == 5
        with pytest.raises(RscountError, match="plot 1 is not"):
            rscount.estimate(review)


def test_a_prediction_is_compared_with_a_frame_and_the_comparison_is_points(scene, counted, halves):
    comparison = rscount.compare(counted, point_layer(scene.points[10:]).to_crs(4326))
    assert (comparison.new, comparison.missing) == (10, 0)
    assert rscount.summarize(comparison, halves).count == counted.count
    assert rscount.compare(counted.points, counted).matched == counted.count


def test_a_prediction_of_an_array_is_checked_and_taken_up_again(count, scene):
    result = count(scene.pixels, aoi=LEFT_HALF, **PLACE)
    for _ in range(2):
        with rscount.check(result, plots=3, plot_size="30m", browser=False) as page:
            plots = geopandas.read_file(page.review, layer="plots")
    assert len(plots) == 3
    assert plots.intersects(LEFT_HALF).all()
    assert sum(read_design(page.review).predicted) == result.count


def test_training_takes_arrays_and_frames_and_its_result_is_a_model(scene, counted, model):
    labels = point_layer(scene.points)
    training = rscount.train(scene.pixels, labels=labels, steps=np.int64(2), **PLACE)
    assert rscount.predict(scene.pixels, model=training, **PLACE).model is training.model
    assert rscount.info(training)["kind"] == "model"
    with rasterio.open(scene.path) as file, WarpedVRT(file) as warped:
        scores = rscount.evaluate(warped, labels=counted, model=model, split="all", labelled="all")
    assert scores.true == counted.count
    assert scores.f1 > 0.99


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_argument_is_documented(name):
    function = getattr(rscount, name)
    documented = re.findall(r"^    \**(\w+): \S", inspect.getdoc(function), re.MULTILINE)
    assert sorted(documented) == sorted(inspect.signature(function).parameters)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_argument_refuses_a_value_of_another_kind_by_its_name(name):
    function = getattr(rscount, name)
    parameters = inspect.signature(function).parameters.values()
    needed = {each.name: "a.tif" for each in parameters if each.default is each.empty}
    needed.pop("settings", None)
    for parameter in parameters:
        for wrong in (object(), {"a": 1}, [[object()]], np.zeros((2, 2, 2, 2)), b"a", 1j):
            with pytest.raises(RscountError, match=f"{parameter.name}|shape"):
                function(**needed | {parameter.name: wrong})
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"gsd": -1}, "gsd= must be above 0"),
        ({"gsd": "0.5"}, "gsd= must be a number, not '0.5'"),
        ({"treshold": 0.5}, "It takes scenes, output, model, threshold"),
        ({"overlap": "both"}, "overlap= must be 'merge' or 'keep'"),
        ({"bands": [1, 2]}, "bands= names 2"),
        ({"resume": True, "output": "a.csv"}, "cannot be resumed"),
        ({"zones_out": "z.csv"}, "zones_out= needs .* add zones="),
        ({"crs": UTM}, "Add transform="),
        ({"transform": TRANSFORM.to_gdal()}, "from_gdal"),
        ({"transform": TRANSFORM, "crs": "nowhere"}, "crs= must be a CRS"),
        ({"aoi": shapely.Point(1, 1)}, "<aoi> has no polygons"),
        ({"aoi": (1, 2, 3)}, "four numbers"),
        ({"zones": geopandas.GeoDataFrame({"a": [1]})}, "<zones> has no geometry"),
        ({"zones": []}, "<zones> has no polygons"),
        ({"scheduler": "tcp://127.0.0.1:1"}, "Save it as a file"),
    ],
)
def test_refusals_speak_of_arguments(count, scene, arguments, words):
    with pytest.raises(RscountError, match=words):
        count(scene.pixels, **arguments)


@pytest.mark.parametrize(
    ("message", "reworded"),
    [
        ("Pass --overlap keep to count.", 'Pass overlap="keep" to count.'),
        ("Say with --bands, as --bands 1,2,3.", "Say with bands=, as bands=[1, 2, 3]."),
        ("Pass --split train, val or all.", 'Pass split="train", "val" or "all".'),
        ("Pass --overwrite to replace it.", "Pass overwrite=True to replace it."),
        ('As in --class "small car".', 'As in classes="small car".'),
        ("Use `rscount review --extend`.", "Use `rscount.review(extend=True)`."),
        ("a--gsd.tif and b --gsd.tif stay.", "a--gsd.tif and b --gsd.tif stay."),
    ],
)
def test_flags_are_reworded(message, reworded):
    assert as_arguments(message, "predict") == reworded


def test_the_terminal_keeps_its_flags_and_python_logs_arguments(count, scene, caplog):
    with caplog.at_level(logging.WARNING):
        count(scene.path, gsd=1)
    assert "gsd= is ignored" in caplog.text
    assert_refused(run("predict", scene.path, "--bands", "1,2"), "--bands names 2")


def test_a_warning_is_printed_once_where_logging_is_not_set_up(scene):
    code = f"import rscount; rscount.predict({str(scene.path)!r}, gsd=1)"
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert said.stderr.count("gsd= is ignored") == 1


def test_results_show_themselves_briefly(count, scene, counted, halves):
    assert repr(counted).startswith(f"Prediction(count={counted.count}, classes={{")
    assert "zones=2" in repr(rscount.summarize(counted, halves))
    page = count(scene.pixels, gsd=0.5)._repr_html_()
    assert f"<td>{counted.count}</td>" in page
    assert "&lt;array&gt;" in page


def test_counts_agree_with_their_nouns():
    counts = {"bus": 2, "ferry": 0, "trees": 3, "car": 1, "building": 1600, "A320": 2}
    assert describe_classes(counts) == "2 buses, 0 ferries, 3 trees, 1 car, 1,600 buildings, 2 A320"


def test_functions_and_results_cross_to_other_processes(count, scene):
    assert pickle.loads(pickle.dumps(rscount.predict)) is rscount.predict
    result = count(scene.pixels, **PLACE)
    assert_same(pickle.loads(pickle.dumps(result)), result)
