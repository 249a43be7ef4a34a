"""Counts by zone, `summarize` and the density raster."""

import csv
import json
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import shapely
from drawn import UTM, assert_refused, on_map, point_layer, run, run_json, save, save_picture
from hypothesis import given
from hypothesis import strategies as st

import rscount
from rscount.survey.zones import Polygons
from rscount.vector.point_writing import ENDINGS


def zone_layer(*boxes, **fields):
    """From boxes in the scene's pixels."""
    shapes = [box and shapely.transform(shapely.box(*box), on_map) for box in boxes]
    return geopandas.GeoDataFrame(fields, geometry=shapes, crs=UTM)


@pytest.mark.parametrize("crs", [UTM, "EPSG:4326", "EPSG:3857"])
def test_zones_in_any_crs_get_their_count_area_and_coverage(model, scene, crs):
    boxes = (0, 0, 200, 330), (200, 0, 640, 330), (420, 400, 500, 500), None
    zone_layer(*boxes, name=["west", "east", "away", "none"]).to_crs(crs).to_file("zones.gpkg")
    summary = run_json("predict", scene.path, "--model", model, "--zones", "zones.gpkg")
    west, east, away, none = summary["zones"]
    assert west["count"] == (scene.points[:, 0] < 200).sum()
    assert west["count"] + east["count"] == summary["count"]
    assert (west["zone"], west["count_red"], west["count_blue"]) == ("west", west["count"], 0)
    assert (west["coverage"], east["coverage"]) == pytest.approx((1, 0.5), abs=0.002)
    assert west["area_km2"] + east["area_km2"] == pytest.approx(summary["area_km2"], rel=0.001)
    assert west["per_ha"] == pytest.approx(west["count"] / west["area_km2"] / 100, rel=1e-4)
    assert (away["count"], away["coverage"], away["per_ha"], none["count"]) == (None, 0, None, None)


def test_nodata_and_the_aoi_are_not_surveyed(tmp_path, count, scene):
    pixels = scene.pixels.copy()
    pixels[:, :165] = 0
    path = save(tmp_path / "half.tif", pixels, nodata=0)
    zone_layer((0, 0, 420, 330)).to_file("zones.gpkg")
    zone_layer((0, 0, 210, 330)).to_file("aoi.gpkg")
    counted = count(path, "points.gpkg", zones="zones.gpkg", aoi="aoi.gpkg").zones.rows()
    again = rscount.summarize("points.gpkg", "zones.gpkg", scenes=path, aoi="aoi.gpkg").zones.rows()
    for [zone] in (counted, again):
        assert zone["coverage"] == pytest.approx(0.25, abs=0.003)
        assert zone["count"] == counted[0]["count"] > 0


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_zones_own_fields_are_kept(count, scene, ending):
    fields = {"Count": pd.array([7, None], "Int64"), "name": ["=1+1", "<b>é"], "fid": ["a", "a"]}
    zone_layer((0, 0, 200, 330), (200, 0, 420, 330), **fields).to_file(
        "zones.fgb", spatial_index="NO"
    )
    total = count(scene.path, zones="zones.fgb", zones_out=f"out{ending}").count
    if ending == ".csv":
        rows = list(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines()))
        assert [(row["Count"], row["name"]) for row in rows] == [("7", "'=1+1"), ("", "<b>é")]
    else:
        meta, table = pyogrio.read_arrow(f"out{ending}", layer=0)
        rows = table.to_pylist()
        assert [(row["Count"], row["name"]) for row in rows] == [(7, "=1+1"), (None, "<b>é")]
        assert meta["crs"] == ("EPSG:4326" if "json" in ending else UTM)
    assert [row["fid"] for row in rows] == ["a", "a"]
    assert sum(int(row["count_2"]) for row in rows) == total


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 8)), min_size=1), st.randoms())
def test_a_point_on_a_shared_border_counts_once_and_in_each_zone_around_it(points, random):
    tiles = [shapely.box(x, y, x + 2, y + 4) for x in range(0, 8, 2) for y in (0, 4)]
    random.shuffle(tiles)
    polygons = Polygons(np.array([*tiles, shapely.box(-1, -1, 9, 9)]))
    held, zones = polygons.holding(np.array(points, float))
    assert sorted(held[zones < 8]) == sorted(held[zones == 8]) == list(range(len(points)))


@pytest.mark.parametrize("ending", [".geojson", ".gpkg", ".csv"])
def test_summarize_tallies_the_points_as_they_are_now(count, scene, ending):
    zone_layer((0, 0, 200, 330), (200, 0, 420, 330)).to_file("zones.shp")
    before = [z["count"] for z in count(scene.path, f"p{ending}", zones="zones.shp").zones.rows()]
    if ending != ".csv":
        points = geopandas.read_file(f"p{ending}", layer=0)
        added = point_layer([(300, 5)]).to_crs(points.crs)
        pd.concat([points[points["col"] > 200], added]).to_file(f"p{ending}")
        before = [0, before[1] + 1]
    result = run("summarize", f"p{ending}", "--zones", "zones.shp", "-o", "out.csv", "--json")
    summary = json.loads(result.stdout)
    assert [zone["count"] for zone in summary["zones"]] == before
    assert summary["classes"] == {"red": sum(before)}
    assert summary["zones"][0]["per_ha"] is None
    assert "--scene" in result.stderr


def test_zones_on_a_picture_with_no_georeference(tmp_path, count, scene):
    picture = save_picture(tmp_path / "scene.png", scene.pixels)
    geopandas.GeoSeries([shapely.box(0, -330, 840, 0)], crs=UTM).to_file("zones.gpkg")
    [zone] = count(picture, zones="zones.gpkg", gsd=0.5).zones.rows()
    assert (zone["count"], zone["coverage"]) == (len(scene.points), 0.5)
    assert zone["area_km2"] == pytest.approx(scene.km2)


def test_bad_zones_are_refused_before_counting(monkeypatch, model, scene):
    monkeypatch.setattr("rscount.counting.engine.Engine.run", None)
    point_layer(scene.points).to_file("points.gpkg")
    zone_layer((900, 900, 990, 990)).to_file("far.gpkg")
    zone_layer((0, 0, 9, 9)).to_file("zones.gpkg")
    cases = {
        "--zones points.gpkg": "no polygons",
        "--zones far.gpkg": "miss the imagery",
        "--zones zones.gpkg --zones-out zones.gpkg --overwrite": "is an input",
        "--zones zones.gpkg --zones-out a.gpkg -o a.gpkg": "both called",
        "--density a.png": ".tif",
        "--report a.pdf": ".html",
    }
    for options, words in cases.items():
        assert_refused(run("predict", scene.path, "--model", model, *options.split()), words)


def test_the_density_sums_to_the_count_in_the_right_cells(tmp_path, count, scene):
    pixels = scene.pixels.copy()
    pixels[:, :120, :220] = 0
    result = count(save(tmp_path / "cut.tif", pixels, nodata=0), density="density.tif")
    with rasterio.open("density.tif") as raster:
        cells, xy = raster.read(1, masked=True), result.points.get_coordinates().to_numpy()
        assert (raster.crs, raster.res) == (UTM, (50, 50))
        expected = np.zeros(cells.shape)
        np.add.at(expected, rasterio.transform.rowcol(raster.transform, *xy.T), 1)
    assert cells.sum() == cells.data.sum() == result.count
    assert (cells.data == expected).all()
    assert cells.mask[0].tolist() == [True, True, False, False, False]


def test_a_row_with_no_position_is_not_dropped_in_silence():
    zone_layer((0, 0, 9, 9)).to_file("zones.gpkg")
    Path("points.csv").write_text("longitude,latitude\n15,59.98\n15°,n/a\n", "utf-8")
    assert_refused(run("summarize", "points.csv", "--zones", "zones.gpkg"), "line 3")


def test_classes_typed_by_hand_join_the_models():
    zone_layer((0, 0, 9, 9)).to_file("zones.gpkg")
    names = ["ship", "ship", " Ship ", None]
    point_layer([(1, 1)] * 4, **{"class": names}).to_file("points.gpkg")
    assert rscount.summarize("points.gpkg", "zones.gpkg").classes == {"ship": 4}
