"""From one pass's named maps to points."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rscount.counting.tiler import Block
from rscount.imagery.pixels import Rect
from rscount.model.architecture import GRID
from rscount.model.card import Card

Map = NDArray[np.float32]
"""Channels × H/4 × W/4."""
NamedMaps = Mapping[str, Map]
"""Those that the card names. docs/model-files.md says what each holds."""
Cells = NDArray[np.intp]
"""Indices into a flattened map."""

DETECTION = np.dtype(
    [
        ("xy", "<f8", 2),  # In the pixels that the model saw.
        ("score", "<f4"),
        ("class", "<u2"),
        ("seam_role", "u1"),
        ("reach", "<f2"),  # How far from here another pass may place the same object.
    ]
)
Detections = NDArray[np.void]
"""Records of `DETECTION`."""

INNER, AT_SEAM, HALO = range(3)
"""A halo point is one that a pass saw just over its border. It can confirm another pass's."""
SEAM = 2 * GRID
"""How far either way from a border two passes may disagree on who owns an object."""
_INSET = 0.01
"""Keeps a point on the scene's far edge inside its last pixel."""
_NEIGHBOURS = ((-1, 0), (1, 0), (0, -1), (0, 1), (-1, -1), (1, -1), (-1, 1), (1, 1))


def decode(
    maps: NamedMaps, block: Block, extent: Rect, card: Card, thresholds: NDArray[np.float32]
) -> Detections:
    """The points of a block's cells and of the cells just around them."""
    scores, offsets = maps["scores"], maps["offsets"]
    best = scores[0] if len(scores) == 1 else scores.max(0)
    candidates = np.flatnonzero(best > thresholds.min())
    cells = _DECODERS[card.decoder](best, offsets, candidates, card.same_object)
    rows, cols = np.divmod(cells, best.shape[1])
    classes = scores[:, rows, cols].argmax(0)
    corners = np.column_stack([cols, rows]) * GRID + block.window[:2]
    kept = _inside(corners, block.own.grown(SEAM).clipped(extent))
    kept &= best[rows, cols] > thresholds[classes]
    rows, cols, corners = rows[kept], cols[kept], corners[kept]

    found = np.zeros(len(rows), DETECTION)
    xy = corners + GRID / 2 + np.nan_to_num(offsets[:, rows, cols].T)
    found["xy"] = xy.clip(_INSET, np.subtract(extent[2:], _INSET))
    found["score"], found["class"] = best[rows, cols], classes[kept]
    found["reach"] = card.merge_distance
    found["seam_role"] = HALO
    found["seam_role"][_inside(corners, block.own)] = AT_SEAM
    found["seam_role"][_inside(corners, block.own.grown(-SEAM))] = INNER
    return found


def _every_cell(best: Map, offsets: Map, cells: Cells, same_object: float) -> Cells:
    """P2PNet's rule: its one-to-one training leaves one cell for each object."""
    return cells


def _peaks(best: Map, offsets: Map, cells: Cells, same_object: float) -> Cells:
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
        beats = np.greater_equal if step < 0 else np.greater
        is_better = beats(scores[others], scores[cells])
        gap = np.hypot(
            across[others] + dx * GRID - across[cells], down[others] + dy * GRID - down[cells]
        )
        cells = cells[~(exists & is_better & (gap < same_object))]
    return cells


_DECODERS: dict[str, Callable[[Map, Map, Cells, float], Cells]] = {
    "peaks": _peaks,
    "proposals": _every_cell,
}


def _inside(xy: NDArray[Any], rect: Rect) -> NDArray[np.bool_]:
    return np.asarray(((xy >= rect[:2]) & (xy < rect[2:])).all(1))
