"""Between masks and polygons, and between the pixels of different rasters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import rasterio.features
import shapely
from rasterio import Affine
from shapely.geometry.base import BaseGeometry

from rscount.imagery.georeference import LON_LAT, Georeference, same_crs
from rscount.imagery.pixels import Floats, Mask, Rect


def areas_of(shape: BaseGeometry) -> shapely.MultiPolygon:
    """`shape` without the lines and points that intersections leave behind."""
    parts = shapely.get_parts(shapely.get_parts(shape))
    return shapely.MultiPolygon([part for part in parts if isinstance(part, shapely.Polygon)])


def rasterise(shape: BaseGeometry, rect: Rect) -> Mask:
    """Which pixels of `rect` have their centre in `shape`."""
    # At the origin, rasterio would take the transform for a missing one and warn.
    moved = areas_of(shapely.transform(shape, lambda xy: xy - rect[:2] + 1))
    if moved.is_empty:
        return np.zeros((rect.height, rect.width), bool)
    burnt = rasterio.features.rasterize(
        [moved], (rect.height, rect.width), transform=Affine.translation(1, 1), dtype="uint8"
    )
    return np.asarray(burnt.view(bool))


def polygonise(mask: Mask | None, rect: Rect) -> BaseGeometry:
    """The outline of a mask that covers `rect`; None stands for all of it."""
    if mask is None:
        return shapely.box(*rect)
    shapes = rasterio.features.shapes(mask.view(np.uint8), mask, transform=Affine.translation(1, 1))
    outline = areas_of(shapely.GeometryCollection([shapely.geometry.shape(s) for s, _ in shapes]))
    return shapely.make_valid(shapely.transform(outline, lambda xy: xy + rect[:2] - 1))


def carry_points(pixels: Floats, source: Georeference, target: Georeference) -> Floats:
    """One raster's pixel coordinates as another's."""
    return pixels if source is target else target.to_pixels(source.to_map(pixels), source.crs)


def carry_shape(shape: BaseGeometry, source: Georeference, target: Georeference) -> BaseGeometry:
    """A shape in one raster's pixels as another's. Parts far from that one may be left out."""
    if source is target:
        return shape
    if source.kind == target.kind == "transform" and source.crs == target.crs:  # Lines stay lines.
        return shapely.transform(shape, lambda pixels: carry_points(pixels, source, target))
    return target.shape_to_pixels(shapely.make_valid(source.shape_to_map(shape)), source.crs)


class Contact(NamedTuple):
    earlier: int
    later: int
    overlap: float
    """The share of the smaller raster that the other covers."""


def contacts(rasters: Sequence[Georeference]) -> list[Contact]:
    """The pairs of rasters that overlap or adjoin."""
    placed = [i for i, raster in enumerate(rasters) if raster.kind != "none"]
    if len(placed) < 2:
        return []
    crs = None if all(same_crs(rasters[i].crs, rasters[placed[0]].crs) for i in placed) else LON_LAT
    outlines = np.array([rasters[i].outline(crs) for i in placed])
    if crs:  # Keep scenes on the antimeridian in one piece.
        middle = shapely.get_coordinates(outlines[0])[0, 0]
        outlines = shapely.transform(
            outlines, lambda xy: xy - np.round((xy - middle) / 360) * (360, 0)
        )
    outlines = shapely.make_valid(outlines)
    areas = shapely.area(outlines)
    pixel = np.sqrt(areas / [rasters[i].width * rasters[i].height for i in placed])
    a, b = shapely.STRtree(outlines).query(outlines, "dwithin", pixel)
    a, b = a[a < b], b[a < b]
    overlaps = shapely.area(shapely.intersection(outlines[a], outlines[b]))
    shares = overlaps / np.minimum(areas[a], areas[b])
    return sorted(Contact(placed[i], placed[j], s) for i, j, s in zip(a, b, shares, strict=True))
