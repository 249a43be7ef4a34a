"""Surveyed ground as a shape on the map."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from rscount import limits
from rscount.errors import SceneError
from rscount.imagery.georeference import LON_LAT, Georeference, reproject, same_crs
from rscount.imagery.pixels import Floats
from rscount.imagery.scene import Scene
from rscount.imagery.shapes import areas_of, polygonise
from rscount.imagery.view import View

_TRACED_SIDE, _WINDOW = 8192, (2048, 512)
"""A larger scene's mask is traced at this size, a window at a time."""


@dataclass(frozen=True)
class Ground:
    shape: BaseGeometry
    crs: str | None
    raster: Georeference
    """One of the scenes, as a measure of the map's units."""

    @classmethod
    def of_parts(cls, views: Sequence[View], parts: Sequence[BaseGeometry]) -> "Ground":
        """From a shape in each view's pixels."""
        crs = common_crs([view.scene for view in views])
        shapes = [
            view.scene.georeference.shape_to_map(shapely.transform(part, view.to_scene), crs)
            for view, part in zip(views, parts, strict=True)
        ]
        whole = areas_of(shapely.union_all(shapely.make_valid(shapes)))
        return cls(whole, crs, views[0].scene.georeference)

    @property
    def units_a_pixel(self) -> Floats:
        """Map units along x and along y that are as long on the ground as one pixel."""
        middle = np.array([self.raster.width, self.raster.height]) / 2
        xy = self.raster.to_map(middle + np.array([[0, 0], [1, 0], [0, 1]]), self.crs)
        aspect = np.divide(1, self.raster.pixel_size or (1, 1))
        steps = (xy[1:] - xy[0]) * (aspect / aspect.mean())[:, None]
        return np.asarray(np.hypot(*steps))

    def equal_area(self, crs: str | None) -> tuple[Callable[[Floats], Floats], float | None]:
        """A projection from `crs` that keeps areas, and the square metres in its unit if known."""
        if self.crs is None:
            pixel = self.raster.pixel_area(0, 0)
            return np.asarray, pixel and pixel / float(self.units_a_pixel.prod())
        middle = np.array([[self.raster.width, self.raster.height]]) / 2
        [(lon, lat)] = self.raster.to_map(middle, LON_LAT)
        plane = f"+proj=laea +lat_0={lat:.4f} +lon_0={lon:.4f} +datum=WGS84 +type=crs"
        return lambda xy: reproject(xy, crs or self.crs, plane), 1.0


def common_crs(scenes: Sequence[Scene]) -> str | None:
    """The CRS that points of all these scenes are given in."""
    first = scenes[0].georeference.crs
    for scene in scenes:
        if (scene.georeference.crs is None) != (first is None):
            lacking, placed = (scene, scenes[0]) if first else (scenes[0], scene)
            raise SceneError(
                f"{lacking.name} has no CRS and {placed.name} has one, so their points cannot "
                "share a layer. Count them separately."
            )
    return first if all(same_crs(first, s.georeference.crs) for s in scenes) else LON_LAT


def trace_ground(scenes: Sequence[Scene], regions: Sequence[BaseGeometry | None]) -> Ground:
    """The ground that counting would survey, within a region in each scene's pixels."""
    views, parts = [], []
    for scene, region in zip(scenes, regions, strict=True):
        scale = min(1, max(_TRACED_SIDE / max(scene.width, scene.height), 2 / limits.REDUCTION))
        view = View.to_look_at(scene, scale)
        windows = view.extent.split(*_WINDOW)
        masks = (pixels.valid for pixels in view.read_windows(windows))
        shapes = [polygonise(mask, rect) for mask, rect in zip(masks, windows, strict=True)]
        part = shapely.union_all(shapes).simplify(0.75)
        views.append(view)
        wanted = view.shape_from_scene(region)
        parts.append(part if wanted is None else part & wanted)
    return Ground.of_parts(views, parts)
