"""Between a raster's pixels, its map coordinates and the ground."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyproj
import rasterio.transform
import shapely
from rasterio.io import DatasetReader
from shapely.geometry.base import BaseGeometry

from rscount.imagery.pixels import Floats

LON_LAT = "EPSG:4326"
_WGS84 = pyproj.Geod(ellps="WGS84")


def reproject(xy: Floats, source: str | None, target: str | None) -> Floats:
    """N×2 coordinates in another CRS. Where either CRS is unknown they are taken to be the same."""
    if source is None or target is None or source == target or not len(xy):
        return xy
    if len(xy) == 1:  # pyproj treats an array of one as a scalar, which NumPy deprecates.
        return np.array([_transformer(source, target).transform(*xy[0])])
    return np.column_stack(_transformer(source, target).transform(xy[:, 0], xy[:, 1]))


@lru_cache(maxsize=256)
def _transformer(source: str, target: str) -> pyproj.Transformer:
    return pyproj.Transformer.from_crs(_parse(source), _parse(target), always_xy=True)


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


class Georeference:
    """Pixel (0, 0) is the top-left corner of the top-left pixel.

    With no georeference, map coordinates are (column, −row), which is where QGIS draws the image.
    """

    def __init__(self, dataset: DatasetReader, gsd: float | None = None) -> None:
        self.width: int = dataset.width
        self.height: int = dataset.height
        self._affine = dataset.transform
        self._control: Any = None
        self._height = 0.0
        crs = dataset.crs
        self.kind = "transform"
        if self._affine.is_identity or self._affine.is_degenerate:
            self._affine = rasterio.Affine.scale(1, -1)
            if len(dataset.gcps[0]) >= 3:
                self.kind, (self._control, crs) = "gcps", dataset.gcps
            elif dataset.rpcs:
                self.kind, self._control, crs = "rpcs", dataset.rpcs, rasterio.CRS.from_epsg(4326)
                self._height = dataset.rpcs.height_off
            else:
                self.kind, crs = "none", None
        self._forward = np.reshape(self._affine[:6], (2, 3))
        self._backward = np.reshape((~self._affine)[:6], (2, 3))
        stated = crs.to_wkt() if crs else None
        self.crs = on_earth(stated)
        self._metres_a_unit: float | None = None
        if stated and not self.crs:
            self._metres_a_unit = _parse(stated).axis_info[0].unit_conversion_factor
        self._gsd = gsd

    def to_map(self, pixels: Floats, crs: str | None = None) -> Floats:
        """Map coordinates in the raster's CRS, or in `crs`."""
        if self._control is None or not len(pixels):
            xy = _apply(self._forward, pixels)
        else:
            with self._control_transformer() as transformer:
                cols, rows = pixels.T
                xy = np.column_stack(transformer.xy(rows, cols, self._height, offset="ul"))
        xy = reproject(xy, self.crs, crs)
        if crs == LON_LAT and self.crs:
            xy[:, 0] -= 360 * np.round(xy[:, 0] / 360)
        return xy

    def to_pixels(self, xy: Floats, crs: str | None = None) -> Floats:
        """Pixel coordinates of map coordinates in the raster's CRS, or in `crs`."""
        if self.kind == "none":  # QGIS counts rows down from zero, other tools up.
            return np.column_stack([xy[:, 0], np.abs(xy[:, 1])])
        xy = reproject(xy, crs, self.crs)
        with np.errstate(invalid="ignore"):  # A point that a CRS cannot hold is infinite.
            if self.crs and _parse(self.crs).is_geographic:
                turns = np.round((xy[:, 0] - self._centre_x) / 360)
                xy = np.column_stack([xy[:, 0] - 360 * turns, xy[:, 1]])
            if self._control is None or not len(xy):
                return _apply(self._backward, xy)
        with self._control_transformer() as transformer:
            rows, cols = transformer.rowcol(xy[:, 0], xy[:, 1], self._height, op=np.positive)
        return np.column_stack([cols, rows])

    def _control_transformer(self) -> Any:
        if self.kind == "gcps":
            return rasterio.transform.GCPTransformer(self._control)
        return rasterio.transform.RPCTransformer(self._control, RPC_PIXEL_ERROR_THRESHOLD=0.01)

    @cached_property
    def _centre_x(self) -> float:
        return float(self.to_map(np.array([[self.width / 2, self.height / 2]]))[0, 0])

    def _ground_steps(self, col: float, row: float) -> Floats | None:
        """Metres east and north of a step of one column (first row) and of one row."""
        pixels = np.array([[col, row], [col + 1, row], [col, row + 1]])
        if self.crs:
            lon, lat = self.to_map(pixels, LON_LAT).T
            azimuth, _, metres = _WGS84.inv(lon[[0, 0]], lat[[0, 0]], lon[1:], lat[1:])
            angle = np.radians(azimuth)
            return np.column_stack([metres * np.sin(angle), metres * np.cos(angle)])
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

    def shape_to_map(self, shape: BaseGeometry, crs: str | None = None) -> BaseGeometry:
        dense = shapely.segmentize(shape, max(self.width, self.height) / 16)
        return shapely.transform(dense, lambda pixels: self.to_map(pixels, crs))

    def shape_to_pixels(self, shape: BaseGeometry, crs: str | None = None) -> BaseGeometry:
        """The part of a shape on or near this raster, in its pixels."""
        if self.kind != "none":
            # Far-off vertices may not exist in this raster's CRS.
            left, top, right, bottom = self.outline(crs).bounds
            reach = max(right - left, bottom - top)
            if not np.isfinite(reach):
                return shapely.Polygon()
            nearby = shapely.box(left - reach, top - reach, right + reach, bottom + reach)
            shape = shapely.segmentize(shape & nearby, reach / 16)
        return shapely.make_valid(shapely.transform(shape, lambda xy: self.to_pixels(xy, crs)))


def _apply(affine: Floats, xy: Floats) -> Floats:
    a, b, c, d, e, f = affine.ravel().tolist()
    x, y = xy.T
    return np.column_stack([a * x + b * y + c, d * x + e * y + f])
