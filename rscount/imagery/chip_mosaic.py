"""Adjoining chips, read as one scene.

A VRT would do the pasting too, but its sources must have the same bands, alpha and palette, and it
gives zeros for one that has failed before. Here each chip is read and checked as any scene is.
"""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from rscount.imagery.fill import has_ground
from rscount.imagery.pixels import Floats, Mask, RawPixels, Rect
from rscount.imagery.scene import Scene
from rscount.imagery.shapes import union_of

Indices = NDArray[np.intp]

_KEPT_BYTES = 48 * 2**20
"""Holds the chips that one row of blocks shares with the next."""
_KEPT_CHIP_PIXELS = 1024**2
"""A larger chip is read window by window, since too few of them could be kept whole."""
_PAST_THE_EDGE = 0.01
"""Keeps a point in its chip when `col` and `row` are rounded to two places."""


class ChipPoints(NamedTuple):
    """Points of a mosaic, each as the file that it lies in has it."""

    chip: Indices
    pixels: Floats
    xy: Floats
    """By that chip's own georeference, which may be a fraction of a pixel off the mosaic's."""


class ChipMosaic(Scene):
    """Chips of one grid that are stored alike. Where two overlap, the first one is read."""

    def __init__(self, chips: Sequence[Scene], places: Sequence[Rect]) -> None:
        """`places` are where the `chips` lie, all in the pixels of the first."""
        # A palette is expanded as it is read, so any other chip speaks better for them all.
        typical = min(chips, key=lambda chip: chip.bands.is_palette)
        vars(self).update(vars(typical))
        span = Rect.covering(places)
        self._chips = tuple(chips)
        self._numbers = {chip: number for number, chip in enumerate(chips)}
        self.edges = np.subtract(places, span[:2] * 2)
        """Each chip's left, top, right and bottom in the mosaic."""
        self.name = f"the mosaic of {chips[0].name}"
        self.width, self.height, self.is_striped = span.width, span.height, False
        self.files = [file for chip in chips for file in chip.files]
        self.peers, self._is_distant = (), False
        self._tree = shapely.STRtree(np.asarray(shapely.box(*self.edges.T)))
        self.georeference = chips[0].georeference.over(span, union_of(self.edges))
        self._transforms = np.array([chip.georeference.coefficients for chip in chips])
        self._kept: OrderedDict[tuple[int, tuple[int, ...]], RawPixels] = OrderedDict()
        self._kept_bytes = 0

    @property
    def chips(self) -> tuple[Scene, ...]:
        return self._chips

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": OrderedDict(), "_kept_bytes": 0}

    def close(self) -> None:
        self._kept.clear()
        self._kept_bytes = 0

    def level_for(self, reduction: float, *, may_halve: bool = False) -> tuple[int | None, Rect]:
        return None, Rect(0, 0, self.width, self.height)

    def chips_in(self, bounds: Sequence[float]) -> list[int]:
        """The numbers, in order, of the chips with any area inside `bounds`."""
        left, top, right, bottom = bounds
        near = self._tree.query(shapely.box(left, top, right, bottom))
        edges = self.edges[near]
        is_inside = ((edges[:, :2] < bounds[2:]) & (edges[:, 2:] > bounds[:2])).all(1)
        return sorted(near[is_inside].tolist())

    def lend_tone(self) -> None:
        """Let a chip that is read on its own have the tone of the whole."""
        for chip in self._chips:
            chip.peers = self.peers or (self,)

    def corner_of(self, chip: Scene) -> Floats:
        """The column and row at which one of the `chips` starts."""
        return self.edges[self._numbers[chip], :2].astype(float)

    def place_of(self, chip: int) -> Rect:
        return Rect(*self.edges[chip].tolist())

    def read(self, rect: Rect, bands: tuple[int, ...], level: int | None = None) -> RawPixels:
        """The chips' own values. Where there is no chip they are zero, and masked."""
        raw = np.zeros((len(bands), rect.height, rect.width), self.dtype)
        valid = np.zeros(raw.shape[1:], bool)
        for chip in self.chips_in(rect):
            part = self.place_of(chip).clipped(rect)
            rows, cols = part.within(rect)
            values, shown = self._read_chip(chip, part, bands)
            if valid[rows, cols].any():
                self._fill_in((raw[:, rows, cols], valid[rows, cols]), (values, shown))
            else:
                raw[:, rows, cols] = values
                valid[rows, cols] = True if shown is None else shown
        return raw, None if valid.all() else valid

    def _fill_in(self, earlier: tuple[NDArray[Any], Mask], later: RawPixels) -> None:
        """Put a later chip's pixels where the earlier ones have nodata or a black collar."""
        (raw, valid), (values, shown) = earlier, later
        is_taken = valid & raw.any(0)
        if (is_ground := has_ground(raw, self.nodata)) is not None:
            is_taken &= is_ground
        is_new = ~is_taken if shown is None else shown & ~is_taken
        np.copyto(raw, values, where=is_new)
        valid |= is_new

    def _read_chip(self, number: int, part: Rect, bands: tuple[int, ...]) -> RawPixels:
        """The values of a `part` of the mosaic that lies within one chip."""
        chip, place = self._chips[number], self.place_of(number)
        if chip.width * chip.height > _KEPT_CHIP_PIXELS:
            with chip:
                return chip.read(part.seen_from(place), bands)
        key = number, bands
        if key not in self._kept:
            with chip:
                self._kept[key] = chip.read(Rect(0, 0, chip.width, chip.height), bands)
            self._kept_bytes += self._kept[key][0].nbytes
        self._kept.move_to_end(key)
        values, shown = self._kept[key]
        while self._kept_bytes > _KEPT_BYTES:
            _, (oldest, _) = self._kept.popitem(last=False)
            self._kept_bytes -= oldest.nbytes
        rows, cols = part.within(place)
        return values[:, rows, cols], None if shown is None else shown[rows, cols]

    def locate(self, pixels: Floats) -> ChipPoints:
        """The first chip that holds each of these points, or else the nearest one."""
        points = np.asarray(shapely.points(pixels))
        point, candidate = self._tree.query(points)
        holds = (pixels[point] < self.edges[candidate, 2:]).all(1)
        chip = np.full(len(pixels), len(self._chips))
        np.minimum.at(chip, point[holds], candidate[holds])
        is_outside = chip == len(self._chips)
        chip[is_outside] = self._tree.nearest(points[is_outside])
        corners, ends = self.edges[chip, :2], self.edges[chip, 2:]
        own = pixels.clip(corners, ends - _PAST_THE_EDGE) - corners
        a, b, c, d, e, f = self._transforms[chip].T
        col, row = own.T
        return ChipPoints(
            chip, own, np.column_stack([a * col + b * row + c, d * col + e * row + f])
        )
