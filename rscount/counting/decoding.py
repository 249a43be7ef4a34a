"""From one pass's score and offset maps to points."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rscount.counting.tiler import Block
from rscount.imagery.pixels import Rect
from rscount.model.architecture import GRID

MapPair = tuple[NDArray[np.float32], NDArray[np.float32]]
"""Scores (classes × H/4 × W/4) and offsets (2 × H/4 × W/4)."""
Detections = NDArray[Any]
DETECTION = np.dtype([("xy", "<f8", 2), ("score", "<f4"), ("class", "<u2"), ("seam_role", "u1")])
"""A point in the pixels that the model saw."""

INNER, AT_SEAM, HALO = range(3)
"""A halo point is one that a pass saw just over its border; the merger takes it as evidence."""
SEAM = 2 * GRID
_INSET = 0.01
_NEIGHBOURS = ((-1, 0), (1, 0), (0, -1), (0, 1), (-1, -1), (1, -1), (-1, 1), (1, 1))
SAME_OBJECT = 5.0
"""Pixels between two neighbouring cells' points, below which they mean one object."""


def decode(
    scores: NDArray[np.float32],
    offsets: NDArray[np.float32],
    block: Block,
    extent: Rect,
    thresholds: NDArray[np.float32],
    *,
    peaks_only: bool,
) -> Detections:
    """The points of a block's cells and of the cells just around them."""
    best = scores[0] if len(scores) == 1 else scores.max(0)
    cells = np.flatnonzero(best > thresholds.min())
    rows, cols = np.divmod(_peaks(best, offsets, cells) if peaks_only else cells, best.shape[1])
    classes = scores[:, rows, cols].argmax(0)
    corners = np.column_stack([cols, rows]) * GRID + block.window[:2]
    kept = _inside(corners, block.own.grown(SEAM).clipped(extent))
    kept &= best[rows, cols] > thresholds[classes]
    rows, cols, corners = rows[kept], cols[kept], corners[kept]

    found = np.empty(len(rows), DETECTION)
    xy = corners + GRID / 2 + np.nan_to_num(offsets[:, rows, cols].T)
    found["xy"] = xy.clip(_INSET, np.subtract(extent[2:], _INSET))
    found["score"], found["class"] = best[rows, cols], classes[kept]
    found["seam_role"] = HALO
    found["seam_role"][_inside(corners, block.own)] = AT_SEAM
    found["seam_role"][_inside(corners, block.own.grown(-SEAM))] = INNER
    return found


def _peaks(
    best: NDArray[np.float32], offsets: NDArray[np.float32], cells: NDArray[np.intp]
) -> NDArray[np.intp]:
    """The cells that no better neighbour explains. Of equals, the first wins.

    A neighbour that points at another place does not count, so objects one cell apart stay two.
    """
    width = best.shape[1]
    scores, (across, down) = best.ravel(), offsets.reshape(2, -1)
    for dx, dy in _NEIGHBOURS:
        step, cols = dy * width + dx, cells % width + dx
        others = cells + step
        exists = (cols >= 0) & (cols < width) & (others >= 0) & (others < len(scores))
        others = np.where(exists, others, cells)
        is_better = (np.greater_equal if step < 0 else np.greater)(scores[others], scores[cells])
        gap = np.hypot(
            across[others] + dx * GRID - across[cells], down[others] + dy * GRID - down[cells]
        )
        cells = cells[~(exists & is_better & (gap < SAME_OBJECT))]
    return cells


def _inside(xy: NDArray[Any], rect: Rect) -> NDArray[np.bool_]:
    return np.asarray(((xy >= rect[:2]) & (xy < rect[2:])).all(1))
