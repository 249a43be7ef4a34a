"""Between a raster's pixels, its map coordinates and the ground."""

import copy
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyproj
import rasterio.transform
import shapely
from numpy.typing import NDArray
from rasterio.io import DatasetReader
from shapely.geometry.base import BaseGeometry

from rscount.errors import SceneError
from rscount.imagery.pixels import Floats, Rect

Shapes = NDArray[Any]
"""An array of geometries."""

LON_LAT = "EPSG:4326"
_WGS84 = pyproj.Geod(ellps="WGS84")
BORDER = shapely.get_coordinates(shapely.box(0, 0, 1, 1).segmentize(1 / 16))
"""Points along the edges of a unit square, which may bend in another CRS."""
_PIECES = 64
"""A straight edge bends in another CRS, so one as long as the raster is cut into this many."""


def reproject(xy: Floats, source: str | None, target: str | None) -> Floats:
    """N×2 coordinates in another CRS. Where either CRS is unknown they are taken to be the same."""
    if source is None or target is None or source == target or not len(xy):
        return xy
    if len(xy) == 1:  # pyproj treats an array of one as a scalar, which NumPy deprecates.
        return np.array([_transformer(source, target).transform(*xy[0])])
    return np.column_stack(_transformer(source, target).transform(xy[:, 0], xy[:, 1]))


@lru_cache(maxsize=256)
def _transformer(source: str, target: str) -> pyproj.Transformer:
    try:
        return pyproj.Transformer.from_crs(_parse(source), _parse(target), always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise SceneError(
            f'The CRS "{_parse(source).name}" cannot be turned into "{_parse(target).name}". '
            "If it is not of the Earth, remove it from the file and pass --gsd; otherwise assign "
            "the right CRS."
        ) from error


@lru_cache(maxsize=256)
def _parse(crs: str) -> pyproj.CRS:
    parsed = pyproj.CRS(crs)
    return parsed.to_2d() if parsed.is_compound else parsed


@lru_cache(maxsize=256)
def on_earth(crs: str | None) -> str | None:
    """`crs` if it is tied to the Earth; None for a local grid, which cannot be reprojected."""
    return crs if crs and _parse(crs).geodetic_crs is not None else None


@lru_cache(maxsize=256)
def same_crs(a: str | None, b: str | None) -> bool:
    return a == b or bool(a and b and _parse(a).equals(_parse(b), ignore_axis_order=True))


def is_geographic(crs: str | None) -> bool:
    return crs is not None and _parse(crs).is_geographic


@lru_cache(maxsize=256)
def world_width(crs: str | None) -> float | None:
    """The step in x that goes once round the Earth, where meridians are drawn parallel.

    Longitude and Mercator name each place many times, this far apart. Other CRSs give None.
    """
    if crs is None:
        return None
    parsed = _parse(crs)
    if parsed.is_geographic:
        return round(2 * np.pi / parsed.axis_info[0].unit_conversion_factor, 6)
    project = pyproj.Transformer.from_crs(parsed.geodetic_crs, parsed, always_xy=True).transform
    quarters = [-135, -45, 45, 135]
    at_equator, further_north = (project(quarters, [latitude] * 4)[0] for latitude in (0, 45))
    if not (np.isfinite(at_equator).all() and np.allclose(at_equator, further_north)):
        return None
    return 4 * float(np.median(np.abs(np.diff(at_equator))))


def wrapped(xy: Floats, about: float, crs: str | None) -> Floats:
    """The same places, each given the x that is nearest to `about`."""
    width = world_width(crs)
    if width is None:
        return xy
    with np.errstate(invalid="ignore"):  # A point that a CRS cannot hold is infinite.
        turns = np.round((xy[:, 0] - about) / width)
        return np.column_stack([xy[:, 0] - width * turns, xy[:, 1]])


def ground_steps(starts: Floats, ends: Floats, crs: str | None) -> Floats:
    """Metres east and north from each start to its end; map units where there is no CRS."""
    if crs is None:
        return ends - starts
    (lon0, lat0), (lon1, lat1) = (reproject(xy, crs, LON_LAT).T.tolist() for xy in (starts, ends))
    azimuth, _, metres = np.array(_WGS84.inv(lon0, lat0, lon1, lat1))
    angle = np.radians(azimuth)
    return np.column_stack([metres * np.sin(angle), metres * np.cos(angle)])


class Grid(NamedTuple):
    """Where pixels lie that no one file places."""

    width: int
    height: int
    transform: rasterio.Affine
    crs: rasterio.CRS | None


class Georeference:
    """Pixel (0, 0) is the top-left corner of the top-left pixel.

    With no georeference, map coordinates are (column, −row), which is where QGIS draws the image.
    """

    def __init__(self, dataset: DatasetReader | Grid, gsd: float | None = None) -> None:
        self.width: int = dataset.width
        self.height: int = dataset.height
        self._affine = dataset.transform
        self._control: Any = None
        self._height = 0.0
        crs = dataset.crs
        self.kind = "transform"
        is_unplaced = self._affine.is_identity or self._affine.is_degenerate
        if is_unplaced and not isinstance(dataset, Grid):
            self._affine = rasterio.Affine.scale(1, -1)
            if len(dataset.gcps[0]) >= 3:
                self.kind, (self._control, crs) = "gcps", dataset.gcps
            elif dataset.rpcs:
                self.kind, self._control, crs = "rpcs", dataset.rpcs, rasterio.CRS.from_epsg(4326)
                self._height = dataset.rpcs.height_off
            else:
                self.kind, crs = "none", None
        self._frame: BaseGeometry | None = None
        stated = crs.to_wkt() if crs else None
        self.crs = on_earth(stated)
        self._metres_a_unit: float | None = None
        if stated and not self.crs:
            self._metres_a_unit = _parse(stated).axis_info[0].unit_conversion_factor
        self._gsd = gsd

    @property
    def coefficients(self) -> tuple[float, ...]:
        """a to f of x = a·col + b·row + c and y = d·col + e·row + f."""
        return tuple(self._affine[:6])

    @property
    def frame(self) -> BaseGeometry:
        """The pixels that any file holds: all of them, but for the gaps of a mosaic."""
        return self._frame or shapely.box(0, 0, self.width, self.height)

    @property
    def has_gaps(self) -> bool:
        return self._frame is not None and self._frame.area < self.width * self.height

    def over(self, span: Rect, frame: BaseGeometry) -> Georeference:
        """The same grid over another `span` of its pixels, of which files hold only `frame`."""
        wider = copy.copy(self)
        for cached in ("pixel_size", "_centre_x"):
            vars(wider).pop(cached, None)
        a, b, _, d, e, _ = self.coefficients
        [(left, top)] = self.to_map(np.array([span[:2]], float)).tolist()
        wider._affine = rasterio.Affine(a, b, left, d, e, top)
        wider.width, wider.height, wider._frame = span.width, span.height, frame
        return wider

    def to_map(self, pixels: Floats, crs: str | None = None) -> Floats:
        """Map coordinates in the raster's CRS, or in `crs`."""
        if self._control is None or not len(pixels):
            xy = _apply(self._affine, pixels)
        else:
            with self._control_transformer() as transformer:
                cols, rows = pixels.T
                xy = np.column_stack(transformer.xy(rows, cols, self._height, offset="ul"))
        return self.in_crs(xy, crs)

    def in_crs(self, xy: Floats, crs: str | None) -> Floats:
        """Coordinates in the raster's CRS as those of `crs`, if one is given."""
        xy = reproject(xy, self.crs, crs)
        return wrapped(xy, 0, LON_LAT) if crs == LON_LAT and self.crs else xy

    def to_pixels(self, xy: Floats, crs: str | None = None) -> Floats:
        """Pixel coordinates of map coordinates in the raster's CRS, or in `crs`."""
        if self.kind == "none":  # QGIS counts rows down from zero, other tools up.
            return np.column_stack([xy[:, 0], np.abs(xy[:, 1])])
        xy = wrapped(reproject(xy, crs, self.crs), self._centre_x, self.crs)
        with np.errstate(invalid="ignore"):  # A point that a CRS cannot hold is infinite.
            if self._control is None or not len(xy):
                return _apply(~self._affine, xy)
        with self._control_transformer() as transformer:
            rows, cols = transformer.rowcol(xy[:, 0], xy[:, 1], self._height, op=np.positive)
        return np.column_stack([cols, rows])

    def _control_transformer(self) -> Any:
        if self.kind == "gcps":
            return rasterio.transform.GCPTransformer(self._control)
        return rasterio.transform.RPCTransformer(self._control, RPC_PIXEL_ERROR_THRESHOLD=0.01)

    @cached_property
    def _centre_x(self) -> float:
        return self.centre_x()

    def centre_x(self, crs: str | None = None) -> float:
        """The x of the raster's centre in its own CRS, or in `crs`."""
        return float(self.to_map(np.array([[self.width / 2, self.height / 2]]), crs)[0, 0])

    def _ground_steps(self, col: float, row: float) -> Floats | None:
        """Metres east and north of a step of one column (first row) and of one row."""
        pixels = np.array([[col, row], [col + 1, row], [col, row + 1]])
        if self.crs:
            lon_lat = self.to_map(pixels, LON_LAT)
            return ground_steps(lon_lat[[0, 0]], lon_lat[1:], LON_LAT)
        if self._metres_a_unit:
            xy = self.to_map(pixels)
            return np.asarray((xy[1:] - xy[0]) * self._metres_a_unit)
        return None if self._gsd is None else np.diag([self._gsd, -self._gsd])

    @cached_property
    def pixel_size(self) -> tuple[float, float] | None:
        """Ground metres across and down a pixel at the centre, where that can be known."""
        return self.pixel_size_at(self.width / 2, self.height / 2)

    def pixel_size_at(self, col: float, row: float) -> tuple[float, float] | None:
        """Ground metres across and down the pixel at this place."""
        steps = self._ground_steps(col, row)
        return None if steps is None else (float(np.hypot(*steps[0])), float(np.hypot(*steps[1])))

    def pixel_area(self, col: float, row: float) -> float | None:
        """Square metres of ground in the pixel at this place."""
        steps = self._ground_steps(col, row)
        return None if steps is None else abs(float(np.linalg.det(steps)))

    @property
    def is_south_up(self) -> bool:
        """Whether the rows run the other way, so that the image is a mirror of the ground."""
        return bool(self._affine.determinant > 0)

    def outline(self, crs: str | None = None) -> BaseGeometry:
        return self.shape_to_map(shapely.box(0, 0, self.width, self.height), crs)

    def shape_to_map(
        self, shape: BaseGeometry, crs: str | None = None, about: float | None = None
    ) -> BaseGeometry:
        """A shape in this raster's pixels, in its CRS or in `crs`.

        With `about`, an x near the raster, the shape stays in one piece over the antimeridian.
        """
        dense = shapely.segmentize(shape, max(self.width, self.height) / 16)
        on_map = shapely.transform(dense, lambda pixels: self.to_map(pixels, crs))
        if about is None or self.crs is None:
            return on_map
        return shapely.transform(on_map, lambda xy: wrapped(xy, about, crs or self.crs))

    def bounds(self, crs: str | None = None) -> tuple[float, float, float, float]:
        """Left, bottom, right and top. Over the antimeridian, one of them lies past it."""
        xy = self.to_map(BORDER * (self.width, self.height), crs)
        if self.crs:
            xy = wrapped(xy, self.centre_x(crs), crs or self.crs)
        (left, bottom), (right, top) = xy.min(0).tolist(), xy.max(0).tolist()
        return left, bottom, right, top

    def surroundings(self, crs: str | None = None) -> Shapes:
        """Boxes around this raster, one for each way in which `crs` may name its ground."""
        if self.kind == "none":
            around = shapely.box(-self.width, -2 * self.height, 2 * self.width, 2 * self.height)
            return np.array([around])
        left, bottom, right, top = self.bounds(crs)
        reach = max(right - left, top - bottom) / 4
        if not np.isfinite(reach):
            return np.empty(0, object)
        width = world_width(crs or self.crs) if self.crs else None
        shifts = [-width, 0, width] if width else [0]
        left, bottom, right, top = left - reach, bottom - reach, right + reach, top + reach
        return np.array([shapely.box(left + shift, bottom, right + shift, top) for shift in shifts])

    def shape_to_pixels(self, shape: BaseGeometry, crs: str | None = None) -> BaseGeometry:
        """The part of a shape on or near this raster, in its pixels."""
        in_pixels: BaseGeometry = self.shapes_to_pixels(np.array([shape]), crs)[0]
        return in_pixels

    def shapes_to_pixels(
        self, shapes: Shapes, crs: str | None = None, surroundings: Shapes | None = None
    ) -> Shapes:
        """As `shape_to_pixels`, for many. Pass the `surroundings` if they are at hand."""
        if self.kind == "none":
            down = 1 if are_by_row(shapes) else -1
            return shapely.transform(shapes, lambda xy: xy * (1, down))
        # Far-off vertices may not exist in this raster's CRS.
        boxes = self.surroundings(crs) if surroundings is None else surroundings
        boxes = boxes[shapely.intersects(boxes, shapely.box(*shapely.total_bounds(shapes)))]
        if not len(boxes):
            return np.full(len(shapes), shapely.Polygon(), object)
        shapes = clipped(shapes, shapely.union_all(boxes))
        if crs not in (None, self.crs) or self.kind != "transform":
            shapes = shapely.segmentize(shapes, boxes[0].length / 4 / _PIECES)
        in_pixels = shapely.transform(shapes, lambda xy: self.to_pixels(xy, crs))
        # Parts from both sides of the antimeridian now touch, and "structure" joins them.
        broken = ~shapely.is_valid(in_pixels)
        in_pixels[broken] = shapely.make_valid(in_pixels[broken], method="structure")
        return in_pixels


def are_by_row(shapes: Shapes) -> bool:
    """Whether y is the row of a plain image, as most tools draw. In QGIS it is minus the row."""
    _, bottom, _, top = shapely.total_bounds(shapes)
    return bool(top > -bottom)


def clipped(shapes: Shapes, window: BaseGeometry) -> Shapes:
    """Each shape's part in `window`. Only those that cross its edge cost an overlay."""
    shapely.prepare(window)
    parts = shapes.copy()
    is_around = shapely.contains(shapes, window)
    crosses = ~is_around & ~shapely.covers(window, shapes)
    parts[is_around] = window
    parts[crosses] = shapely.intersection(shapes[crosses], window)
    return parts


def _apply(affine: rasterio.Affine, xy: Floats) -> Floats:
    a, b, c, d, e, f = affine[:6]
    x, y = xy.T
    return np.column_stack([a * x + b * y + c, d * x + e * y + f])
