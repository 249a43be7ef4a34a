"""Rectangles of pixels, and pixels that travel with their mask."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]
RawPixels = tuple[NDArray[Any], Mask | None]
"""A file's own values, and what its alpha or mask band shows; None for all of it."""

FILTER = 3
"""Pillow's BICUBIC, by its number, since a count that resizes nothing does not load Pillow."""


class Rect(NamedTuple):
    """Half-open, in the order of shapely's bounds."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    def grown(self, margin: int) -> Rect:
        return Rect(
            self.left - margin, self.top - margin, self.right + margin, self.bottom + margin
        )

    def clipped(self, other: Rect) -> Rect:
        left, top = max(self.left, other.left), max(self.top, other.top)
        right, bottom = min(self.right, other.right), min(self.bottom, other.bottom)
        return Rect(left, top, max(left, right), max(top, bottom))

    def overlaps(self, other: Rect) -> bool:
        is_across = self.left < other.right and other.left < self.right
        return is_across and self.top < other.bottom and other.top < self.bottom

    def within(self, outer: Rect) -> tuple[slice, slice]:
        """The rows and columns of this rectangle in an array that holds `outer`."""
        return (
            slice(self.top - outer.top, self.bottom - outer.top),
            slice(self.left - outer.left, self.right - outer.left),
        )

    def seen_from(self, outer: Rect) -> Rect:
        """This rectangle with the corner of `outer` as the origin."""
        left, top = self.left - outer.left, self.top - outer.top
        return Rect(left, top, left + self.width, top + self.height)

    def split(self, width: int, height: int) -> list[Rect]:
        return [
            Rect(left, top, left + width, top + height).clipped(self)
            for top in range(self.top, self.bottom, height)
            for left in range(self.left, self.right, width)
        ]

    @classmethod
    def covering(cls, rects: Iterable[Rect]) -> Rect:
        """The smallest rectangle that holds them all."""
        lefts, tops, rights, bottoms = zip(*rects, strict=True)
        return cls(min(lefts), min(tops), max(rights), max(bottoms))

    @classmethod
    def around(cls, bounds: tuple[float, ...] | Floats, step: int = 1) -> Rect:
        """The smallest rectangle on multiples of `step` that holds `bounds`."""
        low, high = np.floor(np.divide(bounds[:2], step)), np.ceil(np.divide(bounds[2:], step))
        return cls(*(int(edge) * step for edge in (*low, *high)))


class Pixels(NamedTuple):
    data: Bytes
    """Bands × rows × columns. Black where there is no ground."""
    valid: Mask | None
    """Where there is ground; None when that is everywhere."""

    def cut(self, rows: slice, cols: slice) -> Pixels:
        """A copy of a part, so that the whole can be freed."""
        valid = None if self.valid is None else self.valid[rows, cols]
        kept = None if valid is None or valid.all() else valid.copy()
        return Pixels(self.data[:, rows, cols].copy(), kept)


def both(first: Mask | None, second: Mask | None) -> Mask | None:
    """Where two masks both show ground; None stands for everywhere."""
    if first is None or second is None:
        return second if first is None else first
    return first & second


def as_rgb(data: Bytes) -> Bytes:
    """The first three bands as rows × columns × 3, to be looked at."""
    return np.resize(data, (3, *data.shape[1:])).transpose(1, 2, 0).copy()


def resize(
    band: Bytes,
    width: int,
    height: int,
    box: tuple[float, float, float, float] | None = None,
    reduce_by: tuple[int, int] = (1, 1),
) -> Bytes:
    """Resample `box` of one band, with the filter that training and counting share.

    `reduce_by` first averages whole blocks of pixels, which is far cheaper than a wide kernel.
    """
    from PIL import Image

    image = Image.fromarray(np.ascontiguousarray(band))
    left, top, right, bottom = box or (0, 0, *image.size)
    across, down = reduce_by
    if reduce_by != (1, 1):
        image = image.reduce(reduce_by)
    right, bottom = min(right / across, image.width), min(bottom / down, image.height)
    box = (left / across, top / down, right, bottom)
    return np.asarray(image.resize((width, height), FILTER, box))
