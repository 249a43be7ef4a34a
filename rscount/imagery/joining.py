"""Finding which scenes are chips of one mosaic."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import shapely

from rscount import limits
from rscount.errors import SceneError
from rscount.imagery.chip_mosaic import ChipMosaic
from rscount.imagery.fill import has_ground
from rscount.imagery.ground import MOSTLY
from rscount.imagery.pixels import Floats, Rect, both
from rscount.imagery.scene import Scene
from rscount.support.machine import return_freed_memory

_LARGEST_CHIP = 2500
"""Pixels a side. A larger file has little border for its area, and reads faster on its own."""
_OFF_GRID = 0.25
"""Pixels by which a chip's corner may miss the grid, as those of web tiles do in degrees."""
_COMPARED_OVERLAPS = 16
"""Chips are cut by one rule, so this many pairs tell whether they were cut from one picture."""
_JPEG_NOISE = 0.25
"""The difference between two copies of some ground, as a share of the spread of its values."""
_WELL_FILLED = 0.5
"""In a mosaic that fills less of its frame, an even sample of the frame would be mostly gaps."""
_TONE_CHIPS = 100
"""As many as the squares that are sampled for a scene's tone."""

_Places = dict[int, Rect]
"""Where each chip lies in the first one's pixels."""


def join_chips(scenes: Sequence[Scene], *, counts_overlap_twice: bool = False) -> list[Scene]:
    """The scenes, with each set of adjoining chips as one mosaic, in the place of its first chip.

    Args:
        scenes: In the order that they were named, in which they count any ground that they share.
        counts_overlap_twice: Whether that ground is to be counted in each, so that they stay apart.
    """
    alike = defaultdict(list)
    for scene in scenes:
        if _is_chip(scene):
            alike[_storage(scene)].append(scene)
    mosaic_of: dict[Scene, Scene] = {}
    for chips in alike.values():
        for mosaic in _mosaics(chips, counts_overlap_twice):
            mosaic_of |= dict.fromkeys(mosaic.chips, mosaic)
    if mosaic_of:
        return_freed_memory()  # Finding the neighbours took a kilobyte or two for each chip.
    return list(dict.fromkeys(mosaic_of.get(scene, scene) for scene in scenes))


def _is_chip(scene: Scene) -> bool:
    is_small = max(scene.width, scene.height) <= _LARGEST_CHIP
    is_whole_grid = scene.georeference.kind == "transform" and not scene.georeference.has_gaps
    return is_small and bool(scene.files) and is_whole_grid


def _storage(scene: Scene) -> object:
    """The same for scenes whose values mean the same."""
    nodata = None if scene.bands.is_palette else scene.nodata
    bands = tuple(
        (band, colour, *_scale_tags(scene, band)) for band, colour in scene.bands.colours.items()
    )
    return scene.georeference.crs, scene.dtype, repr(nodata), bands  # NaN is unequal to itself.


def _scale_tags(scene: Scene, band: int) -> tuple[float, float]:
    if scene.bands.is_palette:
        return 1.0, 0.0
    return scene.band_scales[band - 1], scene.band_offsets[band - 1]


def _mosaics(chips: list[Scene], counts_overlap_twice: bool) -> Iterator[ChipMosaic]:
    if len(chips) < 2:
        return
    contacts = _Contacts(chips)
    dates = contacts.dates()
    waiting = set(range(len(chips)))
    for first in range(len(chips)):
        if first not in waiting:
            continue
        places = contacts.grow(first, waiting, dates)
        waiting -= places.keys()
        overlaps = contacts.overlaps(places)
        if overlaps and (counts_overlap_twice or not _are_copies(chips, places, overlaps)):
            yield from _mosaics_by_folder([chips[n] for n in sorted(places)], counts_overlap_twice)
            continue
        span = Rect.covering(places.values())
        if len(places) > 1 and max(span.width, span.height) <= limits.SCENE_SIDE:
            numbers = sorted(places)
            yield _mosaic([chips[n] for n in numbers], [places[n] for n in numbers])


def _mosaics_by_folder(chips: list[Scene], counts_overlap_twice: bool) -> Iterator[ChipMosaic]:
    """Chips that make no one picture may be two flights, each in its own folder."""
    folders = defaultdict(list)
    for chip in chips:
        folders[os.path.dirname(chip.source)].append(chip)
    if len(folders) > 1:
        for own in folders.values():
            yield from _mosaics(own, counts_overlap_twice)


def _mosaic(chips: list[Scene], places: list[Rect]) -> ChipMosaic:
    mosaic = ChipMosaic(chips, places)
    filled = sum(chip.width * chip.height for chip in chips)
    if filled < _WELL_FILLED * mosaic.width * mosaic.height:
        mosaic.peers = tuple(chips[:: math.ceil(len(chips) / _TONE_CHIPS)])
    return mosaic


class _Contacts:
    """Which chips of one CRS touch or overlap. Chips go by their numbers."""

    def __init__(self, chips: Sequence[Scene]) -> None:
        self._sizes = [(chip.width, chip.height) for chip in chips]
        self._transforms = [chip.georeference.coefficients for chip in chips]
        affines = np.reshape(self._transforms, (-1, 2, 3))
        unit_square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        in_pixels = unit_square * np.array(self._sizes)[:, None]
        on_map = in_pixels @ affines[:, :, :2].transpose(0, 2, 1) + affines[:, None, :, 2]
        self._corners = on_map[:, [0, 1, 3]].tolist()
        """Top left, top right and bottom left."""
        frames = np.asarray(shapely.polygons(on_map))
        reach = _OFF_GRID * np.abs(affines[:, :, :2]).max((1, 2))[:, None]
        around = shapely.box(*(on_map.min(1) - reach).T, *(on_map.max(1) + reach).T)
        ours, theirs = shapely.STRtree(frames).query(around)
        self._neighbours: dict[int, list[int]] = defaultdict(list)
        for chip, other in zip(ours.tolist(), theirs.tolist(), strict=True):
            if chip != other:
                self._neighbours[chip].append(other)

        # Two frames can mostly overlap only if the centre of one is in the other.
        centres = np.asarray(shapely.points(on_map.mean(1)))
        inner, outer = shapely.STRtree(frames).query(centres, "intersects")
        inner, outer = inner[inner != outer], outer[inner != outer]
        shared = shapely.area(shapely.intersection(frames[inner], frames[outer]))
        # Of the larger, since a chip that the scene's edge cut short lies mostly in its neighbour.
        areas = shapely.area(frames)
        is_repeat = shared > MOSTLY * np.maximum(areas[inner], areas[outer])
        self._repeats = np.sort(np.column_stack([inner, outer])[is_repeat], axis=1).tolist()

    def dates(self) -> list[int]:
        """For each chip, how many earlier ones lie under it, as other dates of its ground do."""
        dates = [0] * len(self._sizes)
        for earlier, later in sorted(self._repeats):
            dates[later] = max(dates[later], dates[earlier] + 1)
        return dates

    def grow(self, first: int, waiting: set[int], dates: list[int]) -> _Places:
        """The chips of one date and grid that can be reached from `first`, through each other."""
        a, b, c, d, e, f = self._transforms[first]
        determinant = a * e - b * d

        def place_of(chip: int) -> Rect | None:
            corners = [
                (
                    (e * (x - c) - b * (y - f)) / determinant,
                    (a * (y - f) - d * (x - c)) / determinant,
                )
                for x, y in self._corners[chip]
            ]
            left, top = map(round, corners[0])
            width, height = self._sizes[chip]
            on_grid = (left, top), (left + width, top), (left, top + height)
            is_on_grid = max(map(math.dist, corners, on_grid, strict=True)) <= _OFF_GRID
            return Rect(left, top, left + width, top + height) if is_on_grid else None

        places, reached = {first: Rect(0, 0, *self._sizes[first])}, [first]
        while reached:
            for other in self._neighbours[reached.pop()]:
                is_free = other not in places and other in waiting and dates[other] == dates[first]
                if is_free and (place := place_of(other)):
                    places[other] = place
                    reached.append(other)
        return places

    def overlaps(self, places: _Places) -> list[tuple[int, int]]:
        """The pairs of these chips that share pixels."""
        return [
            (chip, other)
            for chip, place in places.items()
            for other in self._neighbours[chip]
            if chip < other and other in places and place.overlaps(places[other])
        ]


def _are_copies(chips: list[Scene], places: _Places, overlaps: list[tuple[int, int]]) -> bool:
    """Whether overlapping chips show the same there, unlike two flights or a scene's collar."""
    for pair in overlaps[:: math.ceil(len(overlaps) / _COMPARED_OVERLAPS)]:
        shared = places[pair[0]].clipped(places[pair[1]])
        with suppress(SceneError):  # A damaged chip is an error when it is counted.
            ours, theirs = (_first_band(chips[n], places[n], shared) for n in pair)
            if not np.array_equal(np.isnan(ours), np.isnan(theirs)):
                return False
            ours, theirs = ours[~np.isnan(ours)], theirs[~np.isnan(ours)]
            if len(ours) and np.abs(ours - theirs).mean() > _JPEG_NOISE * ours.std():
                return False
    return True


def _first_band(chip: Scene, place: Rect, part: Rect) -> Floats:
    """Of that part of a chip's place, with NaN where it has no ground."""
    with chip:
        raw, valid = chip.read(part.seen_from(place), (1,))
    valid = both(valid, has_ground(raw, chip.nodata))
    return np.where(True if valid is None else valid, raw[0].astype(float), np.nan)
