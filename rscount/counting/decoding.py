"""From one pass's named maps to points."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from rscount.counting.tiler import Block
from rscount.imagery.pixels import Rect
from rscount.model.architecture import GRID, UNIT_SIZE
from rscount.model.card import Card
from rscount.model.ellipses import MOST_ELONGATED, squared_distances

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
        ("size", "<f4"),  # In those pixels; NaN where the model does not know.
        ("elongation", "<f2", 2),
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
_COVERED = 0.5
"""Of an object's length and width: a point this near its middle is on it."""
_LEAST_CLAIM = 0.9
"""The spread of a claim with no size behind it, as a share of the card's `same_object`."""
_CLAIM_ENDS = 2.5
"""Spreads away, where a claim has fallen under 5%."""
_SIZES = (1.0, 512.0)
"""Pixels. The network's guess is kept within what it can see."""
_NEIGHBOURS = ((-1, 0), (1, 0), (0, -1), (0, 1), (-1, -1), (1, -1), (-1, 1), (1, 1))


def decode(
    maps: NamedMaps, block: Block, extent: Rect, card: Card, thresholds: NDArray[np.float32]
) -> Detections:
    """The points of a block's cells and of the cells just around them."""
    scores, offsets = maps["scores"], maps["offsets"]
    best = scores[0] if len(scores) == 1 else scores.max(0)
    candidates = np.flatnonzero(best > thresholds.min())
    if card.decoder != "proposals":  # P2PNet's one-to-one training leaves one cell an object.
        candidates = _peaks(best, offsets, candidates, card.same_object)
    rows, cols = np.divmod(candidates, best.shape[1])
    corners = np.column_stack([cols, rows]) * GRID + block.window[:2]

    found = np.zeros(len(rows), DETECTION)
    xy = corners + GRID / 2 + np.nan_to_num(offsets[:, rows, cols].T)
    found["xy"] = xy.clip(_INSET, np.subtract(extent[2:], _INSET))
    found["score"], found["class"] = best[rows, cols], scores[:, rows, cols].argmax(0)
    found["size"], found["reach"] = np.nan, card.merge_distance
    seam: Any = SEAM
    if "sizes" in maps:
        _set_sizes(found, maps["sizes"][:, rows, cols])
        # Two passes may place a large object further apart.
        seam = np.maximum(found["reach"], SEAM).astype(float)[:, None]
    found["seam_role"] = HALO
    found["seam_role"][_inside(corners, block.own)] = AT_SEAM
    found["seam_role"][_inside(corners, block.own, -seam)] = INNER

    if card.decoder == "spaced-peaks":
        found["score"] *= 1 - _claimed(found, card)
    kept = _inside(corners, block.own, seam) & _inside(corners, extent)
    return np.asarray(found[kept & (found["score"] > thresholds[found["class"]])])


def _set_sizes(found: Detections, sizes: Map) -> None:
    log_size, *elongation = np.nan_to_num(sizes)
    found["size"] = UNIT_SIZE * np.exp(log_size.clip(*np.log(np.divide(_SIZES, UNIT_SIZE))))
    found["elongation"] = np.column_stack(elongation).clip(-MOST_ELONGATED, MOST_ELONGATED)
    found["reach"] = np.maximum(found["reach"], _COVERED * found["size"])


def _claimed(found: Detections, card: Card) -> Map:
    """For each point, the chance that it is only a second one on a surer point's object.

    That one need not be kept itself, so the answer depends on no chain of far-off points.
    """
    size, elongation = np.nan_to_num(found["size"]), found["elongation"].astype(np.float32)

    def spread(extent: Map) -> Map:
        return np.asarray(np.maximum(card.claim * extent, _LEAST_CLAIM * card.same_object))

    points = np.asarray(shapely.points(found["xy"]))
    longest = spread(size * np.exp(np.hypot(*elongation.T)))
    surer, other = shapely.STRtree(points).query(points, "dwithin", _CLAIM_ENDS * longest)
    rank = np.argsort(np.argsort(-found["score"], kind="stable"))
    are_rivals = (rank[surer] < rank[other]) & (found["class"][surer] == found["class"][other])
    surer, other = surer[are_rivals], other[are_rivals]
    dx, dy = (found["xy"][other] - found["xy"][surer]).T
    distances = squared_distances(dx, dy, size[surer], elongation[surer], spread)
    claimed = np.zeros(len(found), np.float32)
    np.maximum.at(claimed, other, np.exp(-distances / 2) * (distances < _CLAIM_ENDS**2))
    return claimed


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


def _inside(xy: NDArray[Any], rect: Rect, margin: Any = 0) -> NDArray[np.bool_]:
    """`margin` grows the rectangle: by one number, or by a column with one for each point."""
    return np.asarray(((xy + margin >= rect[:2]) & (xy - margin < rect[2:])).all(1))
