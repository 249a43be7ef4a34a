"""Between masks and polygons, and between the pixels of different rasters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import rasterio.features
import shapely
from numpy.typing import NDArray
from rasterio import Affine
from shapely.affinity import translate
from shapely.geometry.base import BaseGeometry

from rscount.imagery.georeference import (
    LON_LAT,
    Georeference,
    Shapes,
    same_crs,
    world_width,
    wrapped,
)
from rscount.imagery.pixels import Floats, Mask, Rect

_NEAR_ANTIMERIDIAN = 10
"""Degrees. Nobody means a band round the Earth that has all its vertices so near to it."""
_ROUNDING = 1e-9
"""The share of a raster by which two that only adjoin may seem to overlap."""
_MOST_CORNERS = 512
"""Of the outline of one block: enough for a shore, and quick to overlay in a thousand blocks."""
_LONGEST_EDGE = 4
"""Pixels. A mask is looked up once for each edge in a row, so a longer one would skip pixels."""
_SPECK = 64
"""Pixels of nodata in a hole so small that an object can stand over it."""


def areas_of(shape: BaseGeometry) -> shapely.MultiPolygon:
    """`shape` without the lines and points that intersections leave behind."""
    parts = shapely.get_parts(shapely.get_parts(shape))
    return shapely.MultiPolygon([part for part in parts if isinstance(part, shapely.Polygon)])


def union_of(rects: NDArray[np.intp]) -> BaseGeometry:
    """The area of N × 4 rectangles. Those side by side are first made one, which is far quicker."""
    left, top, right, bottom = rects[np.lexsort((rects[:, 0], rects[:, 3], rects[:, 1]))].T
    is_same_row = (top[1:] == top[:-1]) & (bottom[1:] == bottom[:-1])
    goes_on = is_same_row & (left[1:] <= right[:-1])
    starts = np.flatnonzero(np.append(True, ~goes_on))
    runs = shapely.box(
        left[starts], top[starts], np.maximum.reduceat(right, starts), bottom[starts]
    )
    return shapely.union_all(runs).simplify(0)


def join_over_antimeridian(shapes: Shapes) -> bool:
    """Mend in place the shapes, in degrees, whose longitudes jump from 179 to -179.

    Reprojection leaves them so, as thin bands round the Earth. Returns whether there were any.
    """
    left, bottom, right, top = shapely.bounds(shapes).T
    is_band = (right - left > 360 - 2 * _NEAR_ANTIMERIDIAN) & (top - bottom < _NEAR_ANTIMERIDIAN)
    has_joined = False
    for index in np.flatnonzero(is_band & (left > -180) & (right < 180)):
        longitudes = shapely.get_coordinates(shapes[index])[:, 0]
        if (np.abs(longitudes) > 180 - _NEAR_ANTIMERIDIAN).all():
            shapes[index] = shapely.transform(shapes[index], lambda xy: wrapped(xy, 180, LON_LAT))
            has_joined = True
    return has_joined


def split_at_antimeridian(shapes: Shapes, crs: str | None) -> Shapes:
    """The same ground, with any part that lies past the map's edge moved to its other side."""
    width = world_width(crs)
    if width is None:
        return shapes
    split, bounds = shapes.copy(), shapely.bounds(shapes)
    for index in np.flatnonzero((bounds[:, 0] < -width / 2) | (bounds[:, 2] > width / 2)):
        world = shapely.box(-width / 2, bounds[index, 1], width / 2, bounds[index, 3])
        turned = [translate(shapes[index], shift) & world for shift in (-width, 0, width)]
        split[index] = areas_of(shapely.union_all(turned))
    return split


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


def outline_of(mask: Mask, rect: Rect) -> BaseGeometry:
    """A light polygon that holds all of a mask, which covers `rect`.

    It is exact for a mask with few corners. A ragged one is drawn in coarser cells, since an
    outline of every pixel takes far longer to trace and to overlay than the count does.
    """
    cell = 1
    while np.count_nonzero(corners := _corners(mask)) > _MOST_CORNERS:
        mask, cell = _halved(mask), cell * 2
    # Rows and columns between two corners are all alike, so one of each is traced.
    ys, xs = np.flatnonzero(corners.any(1)), np.flatnonzero(corners.any(0))
    if not len(xs):
        return shapely.Polygon()
    squeezed = np.ascontiguousarray(mask[np.ix_(ys[:-1], xs[:-1])])
    xs = np.minimum(rect.left + xs * cell, rect.right)
    ys = np.minimum(rect.top + ys * cell, rect.bottom)

    def ring(vertices: Sequence[tuple[float, float]]) -> shapely.LinearRing:
        cols, rows = np.array(vertices, int).T - 1
        return shapely.LinearRing(np.column_stack([xs[cols], ys[rows]]))

    polygons = []
    off_origin = Affine.translation(1, 1)  # As in `rasterise`.
    for traced, _ in rasterio.features.shapes(squeezed.view(np.uint8), squeezed, 4, off_origin):
        shell, *holes = map(ring, traced["coordinates"])
        gaps = [hole for hole in holes if shapely.Polygon(hole).area > _SPECK]
        polygons.append(shapely.Polygon(shell, gaps))
    return shapely.make_valid(shapely.MultiPolygon(polygons), method="structure")


def _corners(mask: Mask) -> Mask:
    """The points between pixels at which the mask's outline turns."""
    framed = np.pad(mask, 1)
    edges = framed[1:] != framed[:-1]
    turns: Mask = edges[:, 1:] != edges[:, :-1]
    # Pixels that touch only diagonally make two corners that cancel above.
    crossings: Mask = edges[:, 1:] & edges[:, :-1] & (framed[1:, 1:] != framed[1:, :-1])
    return turns | crossings


def _halved(mask: Mask) -> Mask:
    """Cells of two by two, set where any of the four is."""
    even = np.pad(mask, [(0, side % 2) for side in mask.shape])
    rows = even[::2] | even[1::2]
    return np.asarray(rows[:, ::2] | rows[:, 1::2])


def pixels_inside(mask: Mask, rect: Rect, shapes: Shapes) -> Floats:
    """The area of the mask, which covers `rect`, in each of some polygons that lie within `rect`.

    In each row, an edge that enters a polygon subtracts the set pixels to its left, and one that
    leaves adds them. So the cost follows the polygons' edges, however ragged the mask is.
    """
    starts, ends, owners = _edges(shapely.segmentize(shapes, _LONGEST_EDGE))
    (x0, y0), (x1, y1) = (starts - rect[:2]).T, (ends - rect[:2]).T
    upper, lower = np.minimum(y0, y1).clip(0), np.maximum(y0, y1).clip(None, rect.height)
    first_row = upper.astype(int)
    rows_crossed = np.where(lower > upper, np.ceil(lower).astype(int) - first_row, 0)

    # Cut each edge into one piece for each row.
    edge = np.repeat(np.arange(len(owners)), rows_crossed)
    first_piece = np.cumsum(rows_crossed) - rows_crossed
    row = first_row[edge] + np.arange(len(edge)) - first_piece[edge]
    top, bottom = np.maximum(row, upper[edge]), np.minimum(row + 1, lower[edge])
    along = ((top + bottom) / 2 - y0[edge]) / (y1 - y0)[edge]
    x = (x0[edge] + along * (x1 - x0)[edge]).clip(0, rect.width)

    col = np.minimum(x.astype(int), rect.width - 1)
    up_to = np.cumsum(mask, axis=1, dtype=np.int32)
    to_the_left = up_to[row, col] - mask[row, col] * (col + 1 - x)
    signed = to_the_left * (bottom - top) * np.sign(y1 - y0)[edge]
    return np.bincount(owners[edge], signed, len(shapes)).astype(float).clip(0)


def _edges(shapes: Shapes) -> tuple[Floats, Floats, NDArray[np.intp]]:
    """The start, end and shape of each edge. Outer rings turn one way, and holes the other."""
    members, shape_of = shapely.get_parts(shapes, return_index=True)
    polygons, member_of = shapely.get_parts(members, return_index=True)
    rings, polygon_of = shapely.get_rings(shapely.orient_polygons(polygons), return_index=True)
    xy, ring_of = shapely.get_coordinates(rings, return_index=True)
    starts = np.flatnonzero(ring_of[1:] == ring_of[:-1])
    return xy[starts], xy[starts + 1], shape_of[member_of[polygon_of[ring_of[starts]]]]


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

    @property
    def shares_ground(self) -> bool:
        """Whether they do more than adjoin."""
        return self.overlap > _ROUNDING


def contacts(rasters: Sequence[Georeference]) -> list[Contact]:
    """The pairs of rasters that overlap or adjoin."""
    placed = [i for i, raster in enumerate(rasters) if raster.kind != "none"]
    if len(placed) < 2:
        return []
    crs = None if all(same_crs(rasters[i].crs, rasters[placed[0]].crs) for i in placed) else LON_LAT
    about = rasters[placed[0]].centre_x(crs)
    frames = {i: rasters[i].frame for i in placed}
    outlines = shapely.make_valid([rasters[i].shape_to_map(frames[i], crs, about) for i in placed])
    areas = shapely.area(outlines)
    pixel = np.sqrt(areas / [frames[i].area for i in placed])
    a, b = shapely.STRtree(outlines).query(outlines, "dwithin", pixel)
    a, b = a[a < b], b[a < b]
    overlaps = shapely.area(shapely.intersection(outlines[a], outlines[b]))
    shares = overlaps / np.minimum(areas[a], areas[b])
    return sorted(Contact(placed[i], placed[j], s) for i, j, s in zip(a, b, shares, strict=True))
