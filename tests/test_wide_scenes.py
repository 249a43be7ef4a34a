"""A scene over so many degrees that its pixels differ in ground size from end to end."""

import shutil
import subprocess

import numpy as np
import pyproj
import pytest
import rasterio
from drawn import GSD, assert_same_points, draw, map_points, needs, on_map, save, scatter
from rasterio import Affine

from rscount.imagery.pixels import Rect
from rscount.imagery.scene import Scene
from rscount.imagery.view import InputSpec, View

POINTS = scatter(700, 500, seed=9, spacing=16)
PIXELS = draw(700, 500, POINTS, seed=9)


def placed(crs, latitude):
    """The transform that gives pixels of the model's ground size at this latitude."""
    shrink = np.cos(np.radians(latitude))
    if crs == "EPSG:4326":
        return Affine(GSD / 111_500 / shrink, 0, 9, 0, -GSD / 111_500, latitude)
    x, y = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(9, latitude)
    return Affine(GSD / shrink, 0, x, 0, -GSD / shrink, y)


@pytest.fixture(params=["EPSG:3857", "EPSG:4326"])
def ends(request, tmp_path):
    """The two ends of `wide.vrt`."""
    needs(shutil.which("gdalbuildvrt"), "GDAL's programs")
    crs = request.param
    paths = [save(tmp_path / f"{lat}.tif", PIXELS, crs, placed(crs, lat)) for lat in (64, 76)]
    options = "-q", "-resolution", "highest", "-r", "cubic"
    subprocess.run(["gdalbuildvrt", *options, "wide.vrt", *paths], check=True)
    return paths


@pytest.mark.parametrize("tile_size", [32, 256])
def test_each_end_is_counted_at_its_own_scale(count, ends, tile_size):
    for path in ends:
        with rasterio.open(path) as end:
            result = count("wide.vrt", aoi=tuple(end.bounds), tile_size=tile_size)
            found = map_points(result.points, end.crs)
            assert_same_points(found, on_map(POINTS, end.transform), 2 * end.transform.a)
        assert result.area_km2 == pytest.approx(700 * 500 * GSD**2 / 1e6, rel=0.02)


def test_the_model_is_shown_its_own_pixel_size_everywhere(ends):
    view = View(Scene("wide.vrt"), InputSpec(("red", "green", "blue"), GSD))
    for top in np.linspace(0, view.extent.height - 100, 9).astype(int).tolist():
        local = view.true_at(Rect(0, top, 100, top + 100))
        size = view.scene.georeference.pixel_size_at(0, top / view.scale[1])
        assert size / local.scale == pytest.approx(GSD, rel=0.025)
