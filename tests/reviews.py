"""Doing to a review file what a person does in QGIS."""

import warnings
from contextlib import contextmanager
from itertools import pairwise
from types import SimpleNamespace

import geopandas
import numpy as np
import pandas as pd
import pyogrio
import shapely
from drawn import UTM, draw, on_map, point_layer, save, scatter

STRIPS = [(left, -50, right, 1200) for left, right in pairwise((-50, 407, 503, 911, 1600))]
"""Four boxes, in pixels, that cover the survey's scene and cut through its plots."""


def make_survey(folder):
    """A scene with a nodata corner, its true points, and a count that missed a fifth of them."""
    points = scatter(1500, 1100, spacing=24)
    points = points[
        (points.max(1) > 305) & ((points[:, 0] < 900) | (np.arange(len(points)) % 3 == 0))
    ]
    pixels = draw(1500, 1100, points)
    pixels[:, :300, :300] = 0
    truth = point_layer(points, **{"class": ["red"] * len(points)})
    truth.sample(frac=0.8, random_state=0).to_crs(4326).to_file(folder / "points.geojson")
    path = save(folder / "scene.tif", pixels, nodata=0, tiled=True)
    return SimpleNamespace(inputs=(path, folder / "points.geojson"), truth=truth)


def save_zones(path, boxes, first_name="0"):
    shapes = shapely.transform(np.array([shapely.box(*box) for box in boxes]), on_map)
    names = [first_name, *map(str, range(1, len(boxes)))]
    zones = geopandas.GeoDataFrame({"name": names}, geometry=shapes, crs=UTM)
    zones.to_crs(4326).to_file(path)
    return zones


def read_layers(path="review.gpkg"):
    return [geopandas.read_file(path, layer=name) for name in ("plots", "points")]


@contextmanager
def editing(path="review.gpkg"):
    """Both layers, which are saved afterwards."""
    plots, points = read_layers(path)
    layers = SimpleNamespace(plots=plots, points=points)
    yield layers
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        pyogrio.write_dataframe(layers.plots, path, layer="plots")
        pyogrio.write_dataframe(layers.points, path, layer="points", geometry_type="Point")


def check_plots(path, truth, numbers=None):
    """Replace the points of those plots, or of all, with the true ones, and tick them."""
    with editing(path) as layers:
        plots, points = layers.plots, layers.points
        chosen = plots["plot"].isin(plots["plot"] if numbers is None else numbers)
        ground = plots[chosen].union_all()
        plots.loc[chosen, "checked"] = True
        kept = points[~points.intersects(ground)]
        layers.points = pd.concat([kept, truth[truth.intersects(ground)]])
