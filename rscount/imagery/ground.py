"""The surveyed ground of one or more scenes, on the map."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from rscount.errors import SceneError, SettingError
from rscount.imagery.georeference import (
    LON_LAT,
    Shapes,
    ground_steps,
    reproject,
    same_crs,
    wrapped,
)
from rscount.imagery.pixels import Floats, Mask
from rscount.imagery.scene import Scene
from rscount.imagery.scene_ground import HAIR, SceneGround
from rscount.imagery.shapes import Contact, areas_of, contacts

Overlap = Literal["merge", "keep"]

MOSTLY = 0.6
"""Scenes that share more of their ground may be two dates, and not tiles of one survey."""
_FLAT_METRES = 20_000
"""Over a shape this wide, a map's scale at its centroid is its mean scale."""
_SAMPLES = 64
"""A side of the grid on which the scale of a wider shape is sampled."""


class Ground:
    """Where scenes overlap, the ground is the first one's, or with `keep` it is in each."""

    def __init__(self, parts: Sequence[SceneGround], overlap: Overlap | None = None) -> None:
        self.parts, self.is_kept = parts, overlap == "keep"
        scenes = [part.view.scene for part in parts]
        self.crs = common_crs(scenes)
        self.raster = scenes[0].georeference
        """One of the scenes, as a measure of the map's units."""
        self.is_stacked = len(scenes) > 1 and any(s.georeference.kind == "none" for s in scenes)
        """Whether several images lie on one another, for want of a georeference."""
        self.notes: tuple[str, ...] = ()
        """What was guessed about the area of interest that it was cut to."""
        self._centre_x = self.raster.centre_x(self.crs)

    def each_scene(self) -> list[Ground]:
        return [Ground([part]) for part in self.parts]

    @cached_property
    def contacts(self) -> list[Contact]:
        return contacts([part.view.scene.georeference for part in self.parts])

    @cached_property
    def _distinct_parts(self) -> list[SceneGround]:
        earlier = defaultdict(list)
        for contact in self.contacts:
            if contact.shares_ground:
                earlier[contact.later].append(self.parts[contact.earlier])
        return [part.without(earlier[index]) for index, part in enumerate(self.parts)]

    @property
    def is_repeated(self) -> bool:
        """Whether some ground was counted in more than one scene."""
        if not self.is_kept:
            return False
        pairs = zip(self.parts, self._distinct_parts, strict=True)
        return any(whole.blocks != distinct.blocks for whole, distinct in pairs)

    @cached_property
    def shape(self) -> BaseGeometry:
        """The footprint: a light outline that holds all the ground, and specks of nodata with it.

        It stays in one piece over the antimeridian. Take areas from `square_metres`.
        """
        shapes = []
        for part in self.parts:
            in_scene = shapely.transform(part.footprint(), part.view.to_scene)
            raster = part.view.scene.georeference
            shapes.append(raster.shape_to_map(in_scene, self.crs, self._centre_x))
        return areas_of(shapely.union_all(shapely.make_valid(shapes)))

    @cached_property
    def _reach(self) -> BaseGeometry:
        """A point on the footprint's edge may have been rounded off it in a text file."""
        reach = self.shape.buffer(HAIR * self.units_a_pixel.min(), join_style="bevel")
        shapely.prepare(reach)
        return reach

    def to_map(self, xy: Floats, crs: str | None) -> Floats:
        """Coordinates in `crs` as those of `shape`."""
        if self.raster.kind == "none":
            return self.raster.to_map(self.raster.to_pixels(xy))
        return wrapped(reproject(xy, crs, self.crs), self._centre_x, self.crs)

    def holds(self, xy: Floats) -> Mask:
        """Which points, as `to_map` gives them, are on the footprint."""
        return np.asarray(shapely.intersects_xy(self._reach, xy))

    def frames_hold(self, xy: Floats) -> bool:
        """Whether any of these points is on a scene at all, be it on nodata or off the AOI."""
        for part in self.parts:
            scene = part.view.scene
            pixels = scene.georeference.to_pixels(xy, self.crs)
            if ((pixels >= 0) & (pixels <= (scene.width, scene.height))).all(1).any():
                return True
        return False

    def check_one_map(self, option: str) -> None:
        """Refuse to put on one map images that have no place on it, unless that was asked for."""
        if self.is_stacked and not self.is_kept:
            raise SettingError(
                f"{option} needs one map, but these images have no georeference to place them on "
                "it. Name one image, or, if they all show the same view, pass --overlap keep to "
                "add them up."
            )

    @cached_property
    def units_a_pixel(self) -> Floats:
        """Map units along x and along y that are as long on the ground as one pixel."""
        middle = np.array([self.raster.width, self.raster.height]) / 2
        xy = self.raster.to_map(middle + np.array([[0, 0], [1, 0], [0, 1]]), self.crs)
        aspect = np.divide(1, self.raster.pixel_size or (1, 1))
        steps = (xy[1:] - xy[0]) * (aspect / aspect.mean())[:, None]
        return np.asarray(np.hypot(*steps))

    def square_metres(self, shapes: Shapes, crs: str | None) -> Floats:
        """The surveyed area in each polygon; NaN with no pixel size.

        Ground that was counted in two scenes is in it twice, so a count over it is a density.
        """
        return self.measure(shapes, crs)[0]

    def measure(self, shapes: Shapes, crs: str | None) -> tuple[Floats, Floats]:
        """`square_metres`, and the share of each polygon that was surveyed at all.

        Args:
            shapes: Valid polygons, or None.
            crs: Theirs; None for that of the ground.
        """
        crs = (crs or self.crs) if self.crs else None
        shapely.prepare(shapes)
        once = _areas_in(self._distinct_parts, shapes, crs)
        counted = _areas_in(self.parts, shapes, crs) if self.is_repeated else once
        if self.is_stacked:
            once = once / len(self.parts)
        coverage, reached = np.zeros(len(shapes)), once > 0
        coverage[reached] = once[reached] / whole_areas(shapes[reached], crs)
        return counted * self._square_metres_a_unit, coverage.clip(0, 1)

    @property
    def _square_metres_a_unit(self) -> float:
        """Areas are in square metres where there is a CRS, and otherwise in map units."""
        if self.crs:
            return 1.0
        part = self.parts[0]
        square_metres = part.view.ground_area(1, (0, 0))
        return (square_metres or np.nan) / float(_pixel_areas(part, np.zeros((1, 2)))[0])


def _areas_in(parts: Sequence[SceneGround], shapes: Shapes, crs: str | None) -> Floats:
    """Each polygon is taken to the scenes' pixels, so that its far-off parts never matter."""
    areas, tree = np.zeros(len(shapes)), shapely.STRtree(shapes)
    for part in parts:
        raster = part.view.scene.georeference
        surroundings = raster.surroundings(crs)
        near = np.unique(tree.query(surroundings)[1])
        if len(near):
            in_scene = raster.shapes_to_pixels(shapes[near], crs, surroundings)
            pixels, middles = part.pixels_in(shapely.transform(in_scene, part.view.from_scene))
            areas[near] += pixels * _pixel_areas(part, middles)
    return areas


def _pixel_areas(part: SceneGround, xy: Floats) -> Floats:
    """The area of the view's pixel at each of these places."""
    view, raster = part.view, part.view.scene.georeference
    corners = [raster.to_map(view.to_scene(xy + step)) for step in ((0, 0), (1, 0), (0, 1))]
    return _parallelograms(corners, raster.crs)


def _parallelograms(corners: Sequence[Floats], crs: str | None) -> Floats:
    """The ground areas of small parallelograms, from a corner of each and its two neighbours."""
    origin, across, down = corners
    (ax, ay), (bx, by) = ground_steps(origin, across, crs).T, ground_steps(origin, down, crs).T
    return np.asarray(np.abs(ax * by - ay * bx))


def whole_areas(shapes: Shapes, crs: str | None) -> Floats:
    """Each area on its own map, times that map's mean scale. It holds up to the whole world."""
    bounds = shapely.bounds(shapes)
    sides = (bounds[:, 2:] - bounds[:, :2]).max(1, keepdims=True)

    def scales(xy: Floats, side: Floats) -> Floats:
        step = side / _SAMPLES**2
        corners = [xy, xy + step * (1, 0), xy + step * (0, 1)]
        return np.asarray(_parallelograms(corners, crs) / step[:, 0] ** 2)

    scale = scales(shapely.get_coordinates(shapely.centroid(shapes)), sides)
    is_flat = sides[:, 0] * np.sqrt(scale) < _FLAT_METRES
    fractions = (np.indices((_SAMPLES, _SAMPLES)).reshape(2, -1).T + 0.5) / _SAMPLES
    for index in np.flatnonzero(~is_flat):
        grid = bounds[index, :2] + fractions * (bounds[index, 2:] - bounds[index, :2])
        inside = grid[shapely.intersects_xy(shapes[index], grid)]
        if len(inside):
            scale[index] = np.nanmean(scales(inside, sides[[index]]))
    return np.asarray(shapely.area(shapes) * scale)


def check_overlap_setting(
    overlap: Overlap | None, scenes: Sequence[Scene], touching: Sequence[Contact]
) -> None:
    """Refuse an unknown setting, and none where scenes could be two dates of the same ground."""
    if overlap not in (None, "merge", "keep"):
        raise SettingError(f"The overlap must be merge or keep, not {overlap!r}.")
    for earlier, later, share in touching:
        if overlap is None and share > MOSTLY:
            raise SceneError(
                f"{scenes[earlier].name} and {scenes[later].name} cover mostly the same ground "
                f"({share:.0%}). Pass --overlap keep to count each in full, as for two dates, or "
                "--overlap merge to count that ground once."
            )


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
