"""Zones, boxes and scenes at the antimeridian, on the far side of the Earth, and off it."""

import geopandas
import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from drawn import UTM, assert_refused, on_map, run, save
from rasterio import Affine
from test_zones import zone_layer

import rscount

LATITUDE = -16.8
HALVES = [shapely.box(179.9, -17, 180, -16), shapely.box(-180, -17, -179.9, -16)]
EARTH_KM2 = 510_065_622


def layer(shapes, crs="EPSG:4326", name="zones.gpkg"):
    geopandas.GeoSeries(shapes, crs=crs).to_file(name)
    return name


def astride(path, pixels, crs, first_col=-210):
    """With 0.5 m pixels. Its columns are numbered from the antimeridian."""
    project = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True).transform
    x, y = project(180, LATITUDE)
    west, south = (
        project(*pyproj.Geod(ellps="WGS84").fwd(180, LATITUDE, to, 0.5)[:2]) for to in (270, 180)
    )
    across, down = np.subtract((x, y), west), np.subtract(south, (x, y))
    left, top = (x, y) + first_col * across
    return save(path, pixels, crs, Affine(across[0], down[0], left, across[1], down[1], top))


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "EPSG:32760"])
def test_a_scene_over_the_antimeridian(tmp_path, count, scene, crs):
    path, west = astride(tmp_path / "s.tif", scene.pixels, crs), (scene.points[:, 0] < 210).sum()
    total = len(scene.points)
    result = count(path, "p.geojson", zones=layer(HALVES))
    for zones in result.zones, rscount.summarize("p.geojson", "zones.gpkg", scenes=path).zones:
        assert [zone["count"] for zone in zones.rows()] == [west, total - west]
        areas = [zone["area_km2"] for zone in zones.rows()]
        assert areas == pytest.approx([scene.km2 / 2] * 2, rel=0.001)

    assert count(path, aoi="zones.gpkg").count == total
    assert count(path, aoi="179.99,-17,-179.99,-16").count == total
    assert count(path, aoi="-180,-17,-179.99,-16").count == total - west
    for left, right in (179, 181), (-181, -179), (0, 360), (179.5, -179.5):
        [zone] = count(path, zones=layer([shapely.box(left, -17, right, -16)])).zones.rows()
        assert (zone["count"], zone["area_km2"]) == pytest.approx((total, scene.km2), rel=0.001)


def test_zones_of_one_layer_may_name_the_same_longitude_in_two_ways(tmp_path, count, scene):
    path = astride(tmp_path / "s.tif", scene.pixels, "EPSG:32760")
    zones = count(path, zones=layer([*HALVES, shapely.box(179, -17, 185, -16)])).zones
    west, east, both = (zone["count"] for zone in zones.rows())
    assert west + east == both == len(scene.points)


def test_scenes_in_the_zones_on_both_sides_of_it(tmp_path, count, scene):
    scenes = [
        astride(tmp_path / "60.tif", scene.pixels, "EPSG:32760", -430),
        astride(tmp_path / "1.tif", scene.pixels, "EPSG:32701", 10),
    ]
    zones = count(scenes, zones=layer(HALVES), density="d.tif").zones.rows()
    assert [zone["count"] for zone in zones] == [len(scene.points)] * 2
    assert [zone["area_km2"] for zone in zones] == pytest.approx([scene.km2] * 2, rel=0.001)
    with rasterio.open("d.tif") as density:
        cells = density.read(1)
    assert cells.shape[1] < 12
    assert cells.sum() == 2 * len(scene.points)
    assert cells.max() < 20


def test_zones_of_the_whole_world_and_of_its_far_side(count, scene):
    world, far_side = shapely.box(-180, -90, 180, 90), shapely.box(-175, -70, -155, -50)
    everywhere, far = count(scene.path, zones=layer([world, far_side])).zones.rows()
    assert everywhere["count"] == len(scene.points)
    assert everywhere["area_km2"] == pytest.approx(scene.km2, rel=0.001)
    assert (far["count"], far["area_km2"]) == (None, 0)


def test_the_area_of_a_vast_zone_is_on_the_ellipsoid():
    from rscount.imagery.ground import whole_areas

    world = np.array([shapely.box(-180, -90, 180, 90)])
    assert whole_areas(world, "EPSG:4326") / 1e6 == pytest.approx([EARTH_KM2], rel=0.001)


def test_the_parts_of_a_multipolygon_may_overlap(count, scene):
    boxes = [shapely.box(0, 0, 300, 330), shapely.box(100, -5, 420, 335)]
    name = layer([shapely.transform(shapely.MultiPolygon(boxes), on_map)], UTM)
    result = count(scene.path, aoi=name, zones=name)
    assert result.count == result.zones.rows()[0]["count"] == len(scene.points)
    assert result.zones.rows()[0]["area_km2"] == pytest.approx(scene.km2, rel=0.001)


@pytest.mark.parametrize("crs", ["+proj=eqc +R=3396190 +units=m", "IAU_2015:30100"])
def test_a_crs_of_another_world_is_refused_in_a_line(tmp_path, model, scene, crs):
    path = save(tmp_path / "far.tif", scene.pixels, crs, Affine(1e-5, 0, 5, 0, -1e-5, 5))
    assert_refused(run("info", path), "not of the Earth", "--gsd")
    assert_refused(run("predict", path, "--model", model), "not of the Earth")
    zone_layer((0, 0, 9, 9)).set_crs(crs, allow_override=True).to_file("zones.gpkg")
    assert_refused(run("predict", scene.path, "--model", model, "--zones", "zones.gpkg"), "Earth")
