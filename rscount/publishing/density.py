"""A GeoTIFF of the number of points in each cell."""

import math
from pathlib import Path

import numpy as np
import rasterio.features
from rasterio import Affine

from rscount.errors import OutputError
from rscount.imagery.files import open_raster, write_geotiff
from rscount.imagery.ground import Ground
from rscount.imagery.selection import DENSITY_DESCRIPTION
from rscount.publishing.sidecars import write_style_beside
from rscount.vector.point_table import PointTable
from rscount.vector.styles import density_style

_MODEL_PIXELS = 64
"""The least side of a cell, which then holds several objects."""
_MOST_CELLS = 4096
"""A side, which holds the counts of any scene to 64 MB."""


def check_density_name(path: Path) -> None:
    if path.suffix.lower() not in (".tif", ".tiff"):
        raise OutputError(f"The density is a GeoTIFF. End {path} in .tif.")


def write_density(path: Path, points: PointTable, ground: Ground, scale: float) -> None:
    """`scale` is how the scene was resized for the model. Unsurveyed cells are 0, and masked."""
    size = ground.raster.pixel_size
    pixel = float(np.mean(size)) if size else 1.0
    left, bottom, right, top = (ground.shape or ground.raster.outline(ground.crs)).bounds
    extent = np.array([right - left, top - bottom])
    least = max(_MODEL_PIXELS / scale, (extent / ground.units_a_pixel).max() / _MOST_CELLS)
    side = _round_up(least * pixel)
    is_metric = bool(size) and np.allclose(ground.units_a_pixel, pixel, rtol=0.01)
    step = np.full(2, side) if is_metric else side / pixel * ground.units_a_pixel
    across, down = np.ceil(extent / step - 1e-9).astype(int).clip(1).tolist()

    counts = np.zeros((down, across), np.uint32)
    for records in points.chunks():
        cells = (ground.to_map(records["xy"], points.crs) - (left, top)) / (step * (1, -1))
        cols, rows = cells.clip(0, (across - 1, down - 1)).astype(int).T
        np.add.at(counts, (rows, cols), 1)
    transform = Affine(step[0], 0, left, 0, -step[1], top)
    surveyed = counts > 0
    if not ground.shape.is_empty:
        how = {"all_touched": True, "invert": True}
        surveyed |= rasterio.features.geometry_mask([ground.shape], counts.shape, transform, **how)
    meaning = f"{DENSITY_DESCRIPTION} of {side:g} {'m' if size else 'px'}"
    write_geotiff(path, counts[None], ground.crs, transform, meaning, surveyed)


def write_density_style(path: Path) -> None:
    """Beside the finished raster, which QGIS would otherwise draw in opaque grey."""
    with open_raster(str(path)) as raster:
        most = int(raster.read().max())
    write_style_beside(path, density_style(most))


def _round_up(length: float) -> float:
    decade = 10.0 ** math.floor(math.log10(length))
    return next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= length)
