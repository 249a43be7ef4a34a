"""Drawn scenes, whose objects are at known places. They test geometry, not accuracy."""

import json
import os
import warnings

import geopandas
import numpy as np
import pytest
import rasterio
from click.testing import CliRunner
from PIL import Image
from rasterio import Affine
from scipy.spatial import KDTree

from rscount.cli import main

GSD = 0.5
UTM = "EPSG:32633"
TRANSFORM = Affine(GSD, 0, 500_000, 0, -GSD, 6_650_000)  # At 60° N.
COLOURS = {"red": (235, 45, 35), "blue": (35, 60, 240)}


def scatter(width, height, seed=0, spacing=28, border=10):
    """Points on a jittered grid."""
    rng = np.random.default_rng(seed)
    xs, ys = (np.arange(border + 6, side - border - 6, spacing) for side in (width, height))
    grid = np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2)
    return grid + rng.uniform(-6, 6, grid.shape) * min(1, spacing / 28)


def draw(width, height, points, seed=0, colours=None, radius=3.5):
    """Bands × rows × columns of mottled ground with a disc on each point."""
    rng = np.random.default_rng(seed)
    coarse = rng.uniform(50, 200, (height // 24 + 2, width // 24 + 2)).astype(np.uint8)
    ground = np.asarray(Image.fromarray(coarse).resize((width, height)), np.int16)
    grain = rng.integers(-6, 7, (3, height, width), np.int16)
    pixels = (ground + grain + np.array([-8, 12, -12], np.int16)[:, None, None]).clip(3, 250)
    reach = int(radius) + 2
    for index, (x, y) in enumerate(points):
        cols = np.arange(max(0, int(x) - reach), min(width, int(x) + reach + 1))
        rows = np.arange(max(0, int(y) - reach), min(height, int(y) + reach + 1))[:, None]
        cover = (radius + 0.5 - np.hypot(cols + 0.5 - x, rows + 0.5 - y)).clip(0, 1)
        colour = np.array(COLOURS["red" if colours is None else colours[index]])[:, None, None]
        pixels[:, rows, cols] = (1 - cover) * pixels[:, rows, cols] + cover * colour
    return pixels.astype(np.uint8)


def save(path, pixels, crs=UTM, transform=TRANSFORM, driver="GTiff", tags=None, **options):
    bands, height, width = pixels.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        shape = (width, height, bands, crs, transform, pixels.dtype)
        with rasterio.open(path, "w", driver, *shape, **options) as raster:
            if tags:
                raster.colorinterp = [rasterio.enums.ColorInterp[tag] for tag in tags]
            raster.write(pixels)
    return path


def save_picture(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.transpose(1, 2, 0)).save(path, **options)
    return path


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")
    return path


def shifted(cols, rows=0):
    return moved(Affine.translation(cols, rows))


def moved(change, transform=TRANSFORM):
    """`transform` after a change of pixel coordinates."""
    return Affine(*(np.reshape(transform[:9], (3, 3)) @ np.reshape(change[:9], (3, 3))).flat[:6])


def on_map(points, transform=TRANSFORM):
    a, b, c, d, e, f = transform[:6]
    return np.reshape(points, (-1, 2)) @ np.array([[a, d], [b, e]]) + (c, f)


def point_layer(points, transform=TRANSFORM, crs=UTM, **fields):
    geometry = geopandas.points_from_xy(*on_map(points, transform).T, crs=crs)
    return geopandas.GeoDataFrame(fields, geometry=geometry)


def pixels_of(result):
    return result.points[["col", "row"]].to_numpy()


def map_points(frame, crs=UTM):
    return frame.to_crs(crs).get_coordinates().to_numpy()


def assert_same_points(found, expected, within=1.5):
    """One found point for each expected one, and no other."""
    found, expected = np.reshape(found, (-1, 2)), np.reshape(expected, (-1, 2))
    assert len(found) == len(expected)
    if len(found):
        distances, nearest = KDTree(found).query(expected)
        assert distances.max() <= within
        assert len(set(nearest)) == len(found)


def needs(found, what):
    """Skip a test whose program is not installed, except in CI."""
    if not found:
        assert not os.environ.get("CI"), f"CI must have {what}"
        pytest.skip(f"needs {what}")
    return found


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def run_json(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def assert_refused(result, *words):
    """Exit 1, no result, and one line that has the words."""
    assert result.exit_code == 1, result.output
    assert not result.stdout
    [line] = result.stderr.splitlines()
    for word in words:
        assert word in line
