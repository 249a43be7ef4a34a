"""Surrounds of one colour that the file does not declare as nodata.

A collar is a solid patch that reaches the scene's edge; a black lake or a white roof does not.
A patch that runs out of a window is followed, so that the answer does not depend on the window.
"""

import heapq
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rscount.imagery.pixels import Bytes, Mask, Pixels, Rect, both

Shade = tuple[int, ...]
"""A value for each band, or one for them all."""
BLACK, WHITE = (0,), (255,)
_GLANCE = 16
"""Pixels between those that are compared to see whether a window has a flat patch."""
_CELL = 4
"""Patches are made of cells of this side that hold one value, which noisy water does not."""
_LEAST_CELLS = 16
"""A smaller patch is a shadow or a glint, even at the scene's edge."""
_FRINGE_CELLS = 2
"""How far a collar runs on from its solid cells, into corners and the noise of a JPEG."""
_SECTION = 64
"""Cells along the side of what is read at once, to follow a patch."""
_KEPT_SECTIONS = 256
_KEPT_WINDOWS = 64
"""More than a row of blocks, so that a window mostly learns its collar from the one above."""
_LEAST_HOLE = 240
"""File pixels along the side of an enclosed patch that may be a hole: about the smallest tile."""
_RECTANGULAR = 0.97
"""The share of its bounds that a missing tile fills, for all the noise along its sides."""

Labels = NDArray[np.signedinteger[Any]]
_Part = tuple[Rect, int]
"""A section, and the number of a patch in it."""


def has_shade(data: Bytes, shade: Shade) -> Mask:
    """Which pixels are of `shade`, give or take the rounding of a JPEG."""
    return _difference(data, shade) <= 1


def _difference(data: Bytes, shade: Shade) -> Bytes:
    """How far each pixel is from `shade`, in the band where it is furthest."""
    if shade == BLACK:
        return np.asarray(data.max(0))
    if shade == WHITE:
        return np.asarray(255 - data.min(0))
    colour = np.array(shade, np.uint8)[:, None, None]
    return np.asarray((np.maximum(data, colour) - np.minimum(data, colour)).max(0))


def has_flat_colour(data: Bytes) -> bool:
    """A glance for a run of one colour, not black or white, which most imagery lacks."""
    glance = data[:, ::_GLANCE, ::_GLANCE]
    is_coloured = ~(has_shade(glance, BLACK) | has_shade(glance, WHITE))
    for lines, coloured in ((glance, is_coloured), (glance.swapaxes(1, 2), is_coloured.T)):
        repeats = (lines[:, 1:] == lines[:, :-1]).all(0) & coloured[1:]
        if (repeats[:-2] & repeats[1:-1] & repeats[2:]).any():
            return True
    return False


@dataclass(frozen=True)
class _Section:
    labels: Labels
    """The patch number of each cell of the section and of a ring of its neighbours' cells."""
    cells: Rect


class Collar:
    """The collar of one shade in one view. Rectangles are in cells, but for `window`."""

    def __init__(
        self, shade: Shade, read: Callable[[Rect], Pixels], extent: Rect, scale: float
    ) -> None:
        """`read` gives any pixels of `extent`, and `scale` is their number to one of the file."""
        self._shade, self._read, self._extent = shade, read, extent
        self._cells = _cells_of(extent)
        self._least_hole = _LEAST_HOLE * scale / _CELL
        self._verdicts: dict[_Part, bool] = {}
        self._recent: deque[tuple[Rect, Mask]] = deque(maxlen=_KEPT_WINDOWS)
        self._section = lru_cache(_KEPT_SECTIONS)(self._read_section)

    def shows_in(self, pixels: Pixels) -> bool:
        """A glance at whether the window has enough of the shade to look further."""
        glance = has_shade(pixels.data[:, ::_CELL, ::_CELL], self._shade)
        if pixels.valid is not None:
            glance &= pixels.valid[::_CELL, ::_CELL]
        return bool(np.count_nonzero(glance) >= _LEAST_CELLS)

    def mask(self, pixels: Pixels, window: Rect) -> Pixels:
        """Mask the collar in a window's pixels, and blacken it in place."""
        from scipy import ndimage  # A quarter of a second that most scenes never need.

        cells = _cells_of(window)
        labels, _ = ndimage.label(self._solid_cells(pixels, window))
        sizes = np.bincount(labels.ravel())
        is_collar = np.zeros(len(sizes), bool)
        is_collar[labels[self._known_collar(cells)]] = True
        is_collar[0] = False
        boxes = ndimage.find_objects(labels)
        for label in np.flatnonzero((sizes >= _LEAST_CELLS) & ~is_collar).tolist():
            if label and (box := boxes[label - 1]):
                is_collar[label] = self._is_collar(labels, label, box, cells)
        if not is_collar.any():
            return pixels
        collar_cells = is_collar[labels]
        self._recent.append((cells.grown(1), np.pad(collar_cells, 1, "edge")))
        near = ndimage.maximum_filter(collar_cells, 2 * _FRINGE_CELLS + 1)
        rows, cols = window.within(_pixels_of(cells))
        collar = near.repeat(_CELL, 1).repeat(_CELL, 0)[rows, cols]
        collar &= has_shade(pixels.data, self._shade)
        data = pixels.data
        data *= ~collar
        return Pixels(data, both(pixels.valid, ~collar))

    def _known_collar(self, cells: Rect) -> Mask:
        """The cells that are in, or right beside, the collar of the last few windows."""
        known = np.zeros((cells.height, cells.width), bool)
        for earlier, collar in self._recent:
            shared = earlier.clipped(cells)
            if shared.width and shared.height:
                known[shared.within(cells)] |= collar[shared.within(earlier)]
        return known

    def _solid_cells(self, pixels: Pixels, window: Rect) -> Mask:
        """The cells that hold one value of the shade, or no ground. A cut one may be solid."""
        data, valid = pixels
        difference = _difference(data, self._shade)
        if valid is not None:
            difference[~valid] = 0
        whole = _pixels_of(_cells_of(window))
        rows = window.top - whole.top, whole.bottom - window.bottom
        cols = window.left - whole.left, whole.right - window.right
        difference = np.pad(difference, (rows, cols), "edge")
        first = difference[::_CELL, ::_CELL]
        is_same = difference.reshape(len(first), _CELL, -1) == first.repeat(_CELL, 1)[:, None]
        columns = is_same.all(1)
        solid = np.logical_and.reduce([columns[:, start::_CELL] for start in range(_CELL)])
        return np.asarray(solid & has_shade(first[None], BLACK))

    def _is_collar(self, labels: Labels, label: int, box: tuple[slice, ...], cells: Rect) -> bool:
        """Whether a patch of a window, which lies in `box` of its `labels`, is a collar."""
        bounds = _bounds(box, cells)
        if self._distance_to_edge(bounds) == 0:
            return True
        inside = labels[box] == label
        if bounds.grown(1).clipped(cells) == bounds.grown(1):
            return self._is_hole(bounds, int(inside.sum()))
        # The window may cut its outer cells, so the patch is followed from one of its inner ones.
        inner = cells.grown(-1)
        rows, cols = np.nonzero(labels[1:-1, 1:-1] == label)
        if not len(rows):
            return False
        return self._follow(self._part_at(inner.left + int(cols[0]), inner.top + int(rows[0])))

    def _is_hole(self, bounds: Rect, area: int) -> bool:
        """No roof is this large and wholly white. A lake may be as black, but is no rectangle."""
        is_large = min(bounds.width, bounds.height) >= self._least_hole
        is_rectangle = area >= _RECTANGULAR * bounds.width * bounds.height
        return is_large and (self._shade == WHITE or is_rectangle)

    def _distance_to_edge(self, rect: Rect) -> int:
        whole = self._cells
        return min(rect.left, rect.top, whole.right - rect.right, whole.bottom - rect.bottom)

    def _follow(self, start: _Part) -> bool:
        """Walk along a patch, by sections and towards the nearest edge, until it is known."""
        waiting, seen = [(0, start)], {start}
        pieces, area, verdict = [], 0, None
        while waiting and verdict is None:
            _, part = heapq.heappop(waiting)
            if part in self._verdicts:
                verdict = self._verdicts[part]
                break
            own, label = part
            section = self._section(own)
            patch = section.labels == label
            rows, cols = np.nonzero(patch)
            box = slice(rows.min(), rows.max() + 1), slice(cols.min(), cols.max() + 1)
            pieces.append(_bounds(box, section.cells))
            area += int(patch[own.within(section.cells)].sum())
            if self._distance_to_edge(pieces[-1]) == 0:
                verdict = True
            for onward in set(self._onward(patch, own, section.cells)) - seen:
                seen.add(onward)
                heapq.heappush(waiting, (self._distance_to_edge(onward[0]), onward))
        if verdict is None:
            verdict = self._is_hole(Rect.covering(pieces), area)
        self._verdicts |= dict.fromkeys(seen, verdict)
        return verdict

    def _onward(self, patch: Mask, own: Rect, cells: Rect) -> Iterator[_Part]:
        """The parts that a patch runs on into, in the ring around its section."""
        ring = patch.copy()
        ring[own.within(cells)] = False
        for row, col in np.argwhere(ring).tolist():
            yield self._part_at(cells.left + col, cells.top + row)

    def _part_at(self, col: int, row: int) -> _Part:
        left, top = col - col % _SECTION, row - row % _SECTION
        own = Rect(left, top, left + _SECTION, top + _SECTION).clipped(self._cells)
        section = self._section(own)
        return own, int(section.labels[row - section.cells.top, col - section.cells.left])

    def _read_section(self, own: Rect) -> _Section:
        from scipy import ndimage

        cells = own.grown(1).clipped(self._cells)
        window = _pixels_of(cells).clipped(self._extent)
        labels, _ = ndimage.label(self._solid_cells(self._read(window), window))
        return _Section(labels, cells)


def _cells_of(window: Rect) -> Rect:
    return Rect.around(np.divide(window, _CELL))


def _pixels_of(cells: Rect) -> Rect:
    return Rect(*(edge * _CELL for edge in cells))


def _bounds(box: tuple[slice, ...], cells: Rect) -> Rect:
    rows, cols = box
    edges = np.add((cols.start, rows.start, cols.stop, rows.stop), cells[:2] * 2)
    return Rect(*edges.tolist())
