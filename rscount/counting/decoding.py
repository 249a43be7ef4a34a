"""From one pass's score and offset maps to points."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rscount.architecture import GRID
from rscount.counting.tiler import Block
from rscount.imagery.pixels import Rect

Found = NDArray[Any]
FOUND = np.dtype([("xy", "<f8", 2), ("score", "<f4"), ("class", "<u2"), ("place", "u1")])
"""A point in the pixels that the model saw."""

INNER, AT_SEAM, GUEST = range(3)
"""A guest is a point that a pass saw just over its border; the merger uses it as a witness."""
SEAM = 2 * GRID
_INSET = 0.01


def decode(
    scores: NDArray[np.float32],
    offsets: NDArray[np.float32],
    block: Block,
    extent: Rect,
    thresholds: NDArray[np.float32],
    *,
    peaks_only: bool,
) -> Found:
    """The points of a block's cells and of the cells just around them."""
    best = scores[0] if len(scores) == 1 else scores.max(0)
    rows, cols = np.divmod(np.flatnonzero(best > thresholds.min()), best.shape[1])
    if peaks_only:
        rows, cols = _peaks(best, rows, cols)
    classes = scores[:, rows, cols].argmax(0)
    corners = np.column_stack([cols, rows]) * GRID + block.window[:2]
    kept = _inside(corners, block.own.grown(SEAM).clipped(extent))
    kept &= best[rows, cols] > thresholds[classes]
    rows, cols, corners = rows[kept], cols[kept], corners[kept]

    found = np.empty(len(rows), FOUND)
    xy = corners + GRID / 2 + np.nan_to_num(offsets[:, rows, cols].T)
    found["xy"] = xy.clip(_INSET, np.subtract(extent[2:], _INSET))
    found["score"], found["class"] = best[rows, cols], classes[kept]
    found["place"] = GUEST
    found["place"][_inside(corners, block.own)] = AT_SEAM
    found["place"][_inside(corners, block.own.grown(-SEAM))] = INNER
    return found


def _peaks(
    best: NDArray[np.float32], rows: NDArray[np.intp], cols: NDArray[np.intp]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The candidates that top their eight neighbours. Of equals, the first wins."""
    padded = np.pad(best, 1).ravel()
    width = best.shape[1] + 2
    cells = (rows + 1) * width + cols + 1
    for step in (1, width, width - 1, width + 1):
        values = padded[cells]
        cells = cells[(values > padded[cells - step]) & (values >= padded[cells + step])]
    return cells // width - 1, cells % width - 1


def _inside(xy: NDArray[Any], rect: Rect) -> NDArray[np.bool_]:
    return np.asarray(((xy >= rect[:2]) & (xy < rect[2:])).all(1))
