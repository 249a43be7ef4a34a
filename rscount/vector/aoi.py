"""The area of interest: a polygon layer or a box."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from rscount.errors import LabelError
from rscount.imagery.files import PathLike
from rscount.imagery.georeference import LON_LAT, Georeference, world_width
from rscount.imagery.shapes import areas_of
from rscount.vector.in_memory import LayerInMemory
from rscount.vector.layers import read_layer, split_layer_name

log = logging.getLogger(__name__)

Aoi = PathLike | Sequence[float]
"""A polygon layer, or left, bottom, right and top as numbers or as text."""


@dataclass(frozen=True)
class Area:
    """An area of interest."""

    shape: BaseGeometry
    crs: str | None
    file: Path | None = None
    notes: tuple[str, ...] = ()
    """What had to be guessed. Each has been logged."""

    def in_pixels(self, raster: Georeference) -> BaseGeometry:
        """The part of the area that is on a raster."""
        frame = shapely.box(0, 0, raster.width, raster.height)
        return areas_of(raster.shape_to_pixels(self.shape, self.crs) & frame)


def read_area(aoi: Aoi, rasters: Sequence[Georeference]) -> Area:
    """A box is in the first raster's CRS, or in longitude and latitude if only that fits."""
    readings = area_readings(aoi, rasters[0].crs)
    for area in readings:
        if any(not area.in_pixels(raster).is_empty for raster in rasters):
            if area is not readings[0]:  # A layer's notes were logged as it was read.
                log.info("%s", *area.notes)
            return area
    raise LabelError(
        f"The area of interest ({describe_bounds(readings[0].shape.bounds)}) misses the imagery "
        f"({describe_bounds(rasters[0].outline().bounds)}). Check its coordinates and CRS."
    )


def area_readings(aoi: Aoi, crs: str | None) -> list[Area]:
    """What `aoi` may mean, the likeliest first: a layer, or a box in `crs` or else in degrees."""
    bounds = _as_bounds(aoi)
    if bounds is not None:
        guess = "The box of --aoi is read as longitude and latitude."
        return [Area(_box(bounds, crs), crs), Area(_box(bounds, LON_LAT), LON_LAT, notes=(guess,))]
    assert isinstance(aoi, str | os.PathLike)
    layer = read_layer(aoi)
    drawn = shapely.GeometryCollection([g for g in layer.geometries if g is not None])
    shape = shapely.union_all(shapely.get_parts(areas_of(drawn)))
    if shape.is_empty:
        raise LabelError(f"{aoi} has no polygons. Draw the area of interest as polygons.")
    if isinstance(aoi, LayerInMemory) and layer.crs is None:  # A bare geometry is like a box.
        guess = "The geometry of --aoi is read as longitude and latitude."
        return [Area(shape, crs), Area(shape, LON_LAT, notes=(guess,))]
    return [Area(shape, layer.crs, split_layer_name(aoi)[0], layer.notes)]


def _box(bounds: tuple[float, float, float, float], crs: str | None) -> BaseGeometry:
    """A box that runs east from `left` over the antimeridian has a smaller `right`."""
    left, bottom, right, top = bounds
    width = world_width(crs)
    # Otherwise left and right were only swapped: the box is the shorter way round.
    if width is not None and width / 2 < left - right < width:
        right += width
    return shapely.box(left, bottom, right, top)


def _as_bounds(aoi: Aoi) -> tuple[float, float, float, float] | None:
    if isinstance(aoi, os.PathLike):
        return None
    try:
        numbers = [float(part) for part in (aoi.split(",") if isinstance(aoi, str) else aoi)]
    except ValueError:
        return None
    if len(numbers) != 4 or not np.isfinite(numbers).all():
        raise LabelError(f"The box {aoi} needs four numbers: left,bottom,right,top.")
    left, bottom, right, top = numbers
    return left, bottom, right, top


def describe_bounds(bounds: Sequence[float]) -> str:
    left, bottom, right, top = bounds
    return f"x {left:.9g} to {right:.9g}, y {bottom:.9g} to {top:.9g}"
