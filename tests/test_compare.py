"""`compare`: pairs, shifts, surveyed ground, and the layers that people really have."""

import shutil
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from drawn import UTM, assert_refused, assert_same_points, on_map, run, run_json, save, write
from drawn import save_picture as picture
from hypothesis import given
from hypothesis import strategies as st
from test_real_data import DATA
from test_real_data import pytestmark as needs_real_data

import rscount
from rscount import limits
from rscount.survey.comparison.pairing import PointIndex, pair_up
from rscount.survey.comparison.shift import find_shift, spacing_of
from rscount.vector.point_writing import ENDINGS

ORIGIN = np.array([500_000, 6_650_000])


@pytest.fixture(scope="module")
def comparing():
    """The benchmark, which holds the independent matching."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
        return __import__("comparing")


def grid(columns, rows, spacing):
    return spacing * np.indices((columns, rows), float).reshape(2, -1).T


def town(seed=0, side=20):
    return grid(side, side, 14) + np.random.default_rng(seed).uniform(-3, 3, (side**2, 2))


def squares(xy, half=3):
    return shapely.box(*(xy - half).T, *(xy + half).T)


def layer(file, shapes, crs=UTM, **fields):
    """`shapes` are in UTM, and are saved in `crs`."""
    geopandas.GeoDataFrame(fields, geometry=shapes, crs=UTM).to_crs(crs).to_file(file)
    return file


def figures(result):
    return result["matched"], result["new"], result["missing"]


@pytest.fixture
def register():
    """400 objects, of which the first 80 are not known and the last 30 were not counted."""
    xy = ORIGIN + town()[np.random.default_rng(1).permutation(400)]
    scores = np.random.default_rng(2).uniform(0.3, 1, 370).round(3)
    layer("points.gpkg", shapely.points(xy[:370]), score=scores)
    return xy


WHOLE_TOWN = "--aoi=499900,6649900,500400,6650400"


@pytest.mark.parametrize("shift", [(0, 0), (3, 0), (-5, 7)])
@pytest.mark.parametrize("crs", [UTM, "EPSG:4326", "EPSG:3857"])
@pytest.mark.parametrize("shapes", [shapely.points, squares])
def test_a_layer_in_any_crs_matches_and_its_shift_is_reported(register, shapes, crs, shift):
    layer("known.gpkg", shapes(register[80:] + shift), crs)
    result = run_json("compare", "points.gpkg", "known.gpkg", WHOLE_TOWN)
    assert figures(result) == (290, 80, 30)
    expected = dict(zip(("east", "north"), shift, strict=True))
    assert result["shift"] == (pytest.approx(expected, abs=0.05) if any(shift) else None)


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_output_lists_the_surest_new_points_first_with_the_known_fields(register, ending):
    names = [f"=house {number}" for number in range(80, 400)]
    layer("known.gpkg", squares(register[80:]), "EPSG:4326", name=names, status="lived in")
    said = run("compare", "points.gpkg", "known.gpkg", WHOLE_TOWN, "-o", f"out{ending}").stdout
    assert "80 points with no known object" in said
    if ending == ".csv":
        rows = pd.read_csv("out.csv")
        places = geopandas.points_from_xy(rows.longitude, rows.latitude, crs="EPSG:4326")
        rows = geopandas.GeoDataFrame(rows, geometry=places)
        names = [f"'{name}" for name in names]
    else:
        rows = geopandas.read_file(f"out{ending}")
    assert rows.status.tolist() == ["new"] * 80 + ["missing"] * 30 + ["matched"] * 290
    assert rows.score[:80].is_monotonic_decreasing
    xy = rows.to_crs(UTM).get_coordinates().to_numpy()
    assert_same_points(xy[:80], register[:80], 0.05)
    assert np.abs(xy[80:] - register[79 + rows.known_row[80:].astype(int)]).max() < 0.05
    assert rows.name[80:].tolist() == names[-30:] + names[:-30]
    assert set(rows.status_2[80:]) == {"lived in"}


@given(st.integers(0, 10_000), st.floats(0.5, 6), st.booleans())
def test_as_many_pairs_are_made_as_an_assignment_makes(comparing, seed, radius, are_footprints):
    rng = np.random.default_rng(seed)
    xy, centres = (rng.uniform(0, 30, (rng.integers(1, 60), 2)) for _ in range(2))
    shapes = squares(centres, 2) if are_footprints else shapely.points(centres)
    points, scores = shapely.points(xy), rng.random(len(xy))
    candidates = PointIndex(xy).candidates(shapes, np.full(len(shapes), radius), np.zeros(2))
    partners = pair_up(candidates, scores, len(shapes))
    paired = partners >= 0
    assert len(set(partners[paired])) == paired.sum()
    assert shapely.dwithin(points[paired], shapes[partners[paired]], radius).all()
    assert (
        paired.sum() == (comparing.independent_partners(points, scores, shapes, radius) >= 0).sum()
    )


def test_a_roof_takes_its_surest_point_and_a_missing_l_is_marked_on_itself():
    corner = shapely.box(40, 0, 70, 30) - shapely.box(44, 4, 70, 30)
    known = shapely.transform([shapely.box(0, 0, 20, 20), corner], lambda xy: xy + ORIGIN)
    layer("known.gpkg", known)
    layer("points.gpkg", shapely.points(np.add(ORIGIN, [(10, 10), (4, 4)])), score=[0.4, 0.9])
    result = rscount.compare("points.gpkg", "known.gpkg", aoi=WHOLE_TOWN.partition("=")[2])
    rows = result.points.set_index("status")
    assert (rows.score["matched"], rows.score["new"], rows["distance"]["new"]) == (0.9, 0.4, 0)
    assert result.new_on_known == 1
    assert known[1].contains(rows.geometry["missing"])


def shift_of(xy, centres):
    return find_shift(xy, centres, spacing_of(xy))


@given(st.integers(0, 10_000), st.integers(2, 30), st.floats(0, 3), st.booleans())
def test_a_layer_that_is_not_shifted_is_given_no_shift(seed, side, noise, is_unrelated):
    rng, xy = np.random.default_rng(seed), town(seed, side)
    centres = rng.uniform(0, 14 * side, xy.shape) if is_unrelated else rng.normal(xy, noise)
    assert not shift_of(xy, centres[rng.random(len(xy)) > 0.2]).offset.any()


@pytest.mark.parametrize("spacing", [2.6, 5, 9])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_a_regular_grid_is_not_shifted_by_a_row(spacing, noise):
    """The register starts and ends a row later, so a shift of a row would pair everything."""
    rng, xy = np.random.default_rng(0), grid(12, 40, spacing)
    later = xy + np.array([spacing, 0])
    assert not shift_of(rng.normal(xy, noise), later).offset.any()
    offset = np.array([0.3, -0.2]) * spacing
    found = shift_of(rng.normal(xy, noise), (later + offset)[rng.random(len(xy)) > 0.2])
    assert found.offset == pytest.approx(offset, abs=0.1)
    assert found.is_ambiguous


def test_addresses_at_the_doors_of_both_sides_of_a_street_are_no_shift():
    xy = ORIGIN + town()
    doors = xy + np.where(np.arange(400) % 5 < 3, 1, -1)[:, None] * (0, 2.5)
    inputs = layer("points.gpkg", shapely.points(xy)), layer("known.gpkg", shapely.points(doors))
    result = run_json("compare", *inputs, "--radius", "3m")
    assert (result["matched"], result["shift"]) == (400, None)


def test_the_radius_is_in_metres_on_the_ground_and_the_shift_can_be_left(register):
    layer("known.gpkg", shapely.points(register[80:] + np.array([3, 0])), "EPSG:3857")
    arguments = "compare", "points.gpkg", "known.gpkg", "--no-shift", "--radius"
    assert [run_json(*arguments, radius)["matched"] for radius in ("2.9m", "3.1m")] == [0, 290]
    assert "3.0 m off (3.0 east" in run("compare", "points.gpkg", "known.gpkg").stdout


def test_places_far_apart_and_over_the_antimeridian_are_measured_alike():
    places = np.array([(179.99999, -17), (179.9, -17), (100, 30), (179.8, -17)])
    east = np.array([(2 / 111_000 / np.cos(np.radians(lat)), 0) for _, lat in places])
    moved = places + east - np.array([(360, 0), (0, 0), (0, 0), (0, 0)])
    for name, xy in (("points.gpkg", places), ("known.gpkg", moved)):
        geopandas.GeoSeries(shapely.points(xy), crs="EPSG:4326").to_file(name)
    rows = rscount.compare("points.gpkg", "known.gpkg", radius="2.1m").points
    assert rows["distance"].tolist() == pytest.approx([2] * 4, abs=0.03)


def test_only_surveyed_ground_has_missing_objects(tmp_path, count, scene):
    pixels = scene.pixels.copy()
    pixels[:, :, 310:] = 0
    path = save(tmp_path / "site" / "scene.tif", pixels, nodata=0)
    total = count(path, "site/points.geojson").count
    unseen = [(3, 3), (400, 100), (-30, 100), (9000, 9000)]  # On ground, on nodata, and off it.
    known = layer("known.shp", squares(on_map([*scene.points, *unseen]), 1))

    beside = run_json("compare", "site/points.geojson", known)
    assert (*figures(beside), beside["ground"]) == (total, 0, 1, "scene")
    moved = shutil.move(path, "moved.tif")
    assert figures(run_json("compare", "site/points.geojson", known, "--scene", moved))[2] == 1
    save(path, pixels[:, :50])  # Another scene of the same name.
    bounded = run_json("compare", "site/points.geojson", known)
    assert (bounded["missing"], bounded["ground"]) == (len(scene.points) - total + 2, "record")
    assert "pass --scene" in bounded["notes"][0]


def test_an_aoi_narrows_the_comparison_whether_it_was_recorded_or_is_given(count, scene):
    left_half = "500000,6649800,500105,6650000"
    known = layer("known.gpkg", shapely.points(on_map(scene.points)))
    inside = count(scene.path, "half.gpkg", aoi=left_half).count
    count(scene.path, "whole.gpkg")
    assert figures(run_json("compare", "half.gpkg", known)) == (inside, 0, 0)
    narrowed = run_json("compare", "whole.gpkg", known, "--aoi", left_half)
    assert figures(narrowed) == (inside, 0, 0)
    assert narrowed["off_ground"] == len(scene.points) - inside


def test_with_no_scene_or_record_the_ground_is_what_each_scenes_points_span():
    site = ORIGIN + grid(4, 4, 20)
    sites = np.concatenate([site, site + 1000])
    layer("points.gpkg", shapely.points(sites), scene=np.repeat(["a.tif", "b.tif"], 16))
    layer("known.gpkg", shapely.points([*sites, ORIGIN + 30, ORIGIN + 500]))
    result = run_json("compare", "points.gpkg", "known.gpkg")
    assert (*figures(result), result["ground"]) == (32, 0, 1, "points")


def test_csv_registers_multipoints_and_odd_rows(register):
    xy = register[80:]
    degrees = geopandas.points_from_xy(*xy.T, crs=UTM).to_crs("EPSG:4326")
    pd.DataFrame({"Lat": degrees.y, "Lon": degrees.x, "id": range(320)}).to_csv("a.csv", sep=";")
    pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1]}).to_csv("b.csv", index=False)
    pd.DataFrame({"WKT": shapely.to_wkt(squares(xy))}).to_csv("c.csv", index=False)
    odd = [shapely.multipoints(xy[:100]), None, shapely.linestrings(xy[:2]), *squares(xy[100:])]
    for known, note in (
        ("a.csv", None),
        ("b.csv", "states no CRS"),
        ("c.csv", "states no CRS"),
        (layer("d.geojson", odd, "EPSG:4326"), "2 rows"),
    ):
        result = run_json("compare", "points.gpkg", known, WHOLE_TOWN)
        assert figures(result) == (290, 80, 30), known
        assert [note in said for said in result["notes"]] == [True] * bool(note)
    assert rscount.compare("points.gpkg", "a.csv").points.id.iloc[-1] == "289"


@pytest.mark.parametrize("down", [1, -1])
def test_a_plain_image_is_compared_in_pixels(tmp_path, count, scene, down):
    count(picture(tmp_path / "a.png", scene.pixels), "points.geojson", scale=1)
    xy = np.array([*scene.points[5:], (2, 2), (500, 2)]) * (1, down)
    pd.DataFrame(xy, columns=["x", "y"]).to_csv("known.csv", index=False)
    result = run_json("compare", "points.geojson", "known.csv", "--radius", "3px", "-o", "c.gpkg")
    assert (*figures(result), result["unit"]) == (len(scene.points) - 5, 5, 1, "px")


def test_an_empty_side_and_one_class(register, count, scene):
    layer("nothing.gpkg", [])
    assert figures(run_json("compare", "points.gpkg", "nothing.gpkg", "-o", "a.gpkg")) == (
        0,
        370,
        0,
    )
    count(scene.path, "reds.gpkg")
    known = layer("known.gpkg", shapely.points(on_map(scene.points)))
    total = len(scene.points)
    assert figures(run_json("compare", "nothing.gpkg", known, "--scene", scene.path))[2] == total
    assert figures(run_json("compare", "reds.gpkg", known, "--class", "Red")) == (total, 0, 0)
    layer("mixed.gpkg", shapely.points(register), **{"class": ["house"] * 390 + ["car"] * 10})
    assert figures(run_json("compare", "mixed.gpkg", "points.gpkg", "--class=house"))[:2] == (
        370,
        20,
    )


def test_refusals(tmp_path, register, count, scene, monkeypatch):
    def refused(words, *arguments):
        assert_refused(run("compare", "-q", *arguments), words)

    known = layer("known.shp", squares(register))
    refused("Check the CRS", "points.gpkg", layer("far.gpkg", squares(register + 9000)))
    refused(
        "no points or polygons", "points.gpkg", layer("l.gpkg", [shapely.linestrings(register)])
    )
    refused("Give a layer of points", known, "points.gpkg")
    refused("does not exist", "points.gpkg", "nowhere.gpkg")
    refused("is an input", "points.gpkg", known, "-o", known, "--overwrite")
    refused("misses the points", "points.gpkg", known, "--aoi", "1,1,2,2")
    refused("has no class", "points.gpkg", known, "--class", "ship")
    refused("needs --scene", "points.gpkg", known, "--radius", "4px")
    refused("over the limit", "points.gpkg", known, "--radius", "9000m")
    degrees = layer("degrees.gpkg", shapely.points(register), "EPSG:4326")
    refused("states no CRS", degrees, write(tmp_path / "bare.csv", "x,y\n500000,6650000\n"))
    count([scene.path, shutil.copy(scene.path, "later.tif")], "dates.gpkg", overlap="keep")
    refused("Name the one", "dates.gpkg", known)
    monkeypatch.setattr(limits, "COMPARED_PAIRS", 1000)
    refused("smaller --radius", "points.gpkg", known, "--radius", "100m")


def test_the_town_that_is_timed_is_matched_and_its_shift_found(tmp_path, comparing):
    result = rscount.compare(*comparing.write_town(tmp_path, 18_000))
    assert result.shift == pytest.approx((3, 0), abs=0.1)
    assert result.matched == pytest.approx(16_000, rel=0.01)


@needs_real_data
def test_banepa_agrees_with_an_independent_matching_also_when_shifted(tmp_path, comparing):
    plain, shifted = comparing.trials(DATA / "banepa-buildings", tmp_path, seeds=1)
    assert plain["found"] is None
    assert plain["matched"] == plain["independent"]
    assert shifted["error"] < 0.5
    assert shifted["matched"] == pytest.approx(shifted["independent"], rel=0.01)
    assert min(plain["same_new"], shifted["same_new"]) > 0.97
