"""Whether a count can be trusted, with no labels: a sample is counted again, turned.

A model that knows the ground finds the same objects from any side, and clearly. One that is out of
its depth finds different ones each time, and many that only just pass or fail.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from rscount.counting.decoding import Detections
from rscount.counting.merging import first_sighting
from rscount.counting.tiler import Block
from rscount.imagery.pixels import Pixels, Rect
from rscount.support.wording import counted

WINDOWS = 16
"""In a whole run. They hold some hundreds of objects, and cost 1% of a 16,384 px scene's count."""
_SIDE = 320
_FRINGE = 24
"""Pixels along a window's border, where it lacks the context that the block had."""
NEARLY = 0.6
"""A score over this share of the threshold is a near miss."""
_LEAST_AGREEMENT = 0.72
"""On validation ground, models with F1 under 0.5 stayed below this, and those over 0.7 above it."""
_MOST_NEAR_MISSES = 0.45
"""For each point. This parted them too, and also speaks where a model finds next to nothing."""
_TELLING = 20
"""Fewer points than this can disagree by chance."""
_FEWEST = 8
_LEAST_AGREEMENT_OF_FEW = 0.4
"""From `_FEWEST` points up to `_TELLING`, chance seldom takes the agreement below this."""


class Recheck(NamedTuple):
    """How many points lay in the windows that were counted twice."""

    found: int = 0
    turned: int = 0
    in_both: int = 0
    near_misses: int = 0
    """Of the turned copies."""

    @classmethod
    def total(cls, parts: Iterable[Recheck]) -> Recheck:
        return cls(*map(sum, zip(cls(), *parts, strict=True)))

    @property
    def agreement(self) -> float | None:
        """F1 of one count against the other; None where neither found anything."""
        points = self.found + self.turned
        return 2 * self.in_both / points if points else None

    @property
    def doubt(self) -> str | None:
        """Why the count should not be trusted, if it should not."""
        both = self.found + self.turned
        least = _LEAST_AGREEMENT if both >= _TELLING else _LEAST_AGREEMENT_OF_FEW
        if both >= _FEWEST and (self.agreement or 0) < least:
            return f"only {self.agreement:.0%} of a sample's points recur in a turned copy"
        if self.near_misses >= max(_TELLING / 2, _MOST_NEAR_MISSES * self.turned):
            points = counted(self.turned, "point")
            return f"a sample has {self.near_misses:,} near misses beside {points}"
        return None


def share_windows(blocks: Sequence[int]) -> list[dict[int, int]]:
    """For each job, how many windows each of its blocks checks, given how many blocks it has.

    The keys are positions in the order that the job's blocks are counted.
    """
    starts = np.cumsum([0, *blocks])
    shares: list[dict[int, int]] = [{} for _ in blocks]
    if not starts[-1]:
        return shares
    for place in ((np.arange(WINDOWS) + 0.5) * starts[-1] / WINDOWS).astype(int):
        job = int(np.searchsorted(starts, place, "right")) - 1
        position = int(place - starts[job])
        shares[job][position] = shares[job].get(position, 0) + 1
    return shares


def recheck(
    pixels: Pixels,
    block: Block,
    found: Detections,
    windows: int,
    count: Callable[[Pixels], Detections],
    thresholds: Sequence[float],
) -> Recheck:
    """Count up to that many windows of a block again, turned by a quarter.

    Args:
        pixels: Of the block's window.
        block: The block.
        found: Its points.
        windows: How many to check.
        count: Gives the points of some pixels, near misses too.
        thresholds: Of each class.
    """
    parts = []
    for rect in _choose_windows(block, found, windows):
        data, valid = pixels.cut(*rect.within(block.window))
        turned = count(
            Pixels(np.rot90(data, axes=(1, 2)), None if valid is None else np.rot90(valid))
        )
        x, y = turned["xy"].T
        turned["xy"] = np.column_stack([rect.right - y, rect.top + x])
        # The scene's own edge is no fringe.
        inner = Rect(*np.where(np.equal(rect, block.window), rect, rect.grown(-_FRINGE)))
        ours, theirs = (_within(each, inner.clipped(block.own)) for each in (found, turned))
        passes = theirs["score"] > np.take(thresholds, theirs["class"])
        both = np.concatenate([ours, theirs[passes]])
        is_turned = np.arange(len(both)) >= len(ours)
        first = first_sighting(both["xy"], is_turned.astype(np.int64), both["reach"].astype(float))
        in_both = int((first != np.arange(len(both))).sum())
        parts.append(Recheck(len(ours), int(passes.sum()), in_both, int((~passes).sum())))
    return Recheck.total(parts)


def _choose_windows(block: Block, found: Detections, count: int) -> list[Rect]:
    """Cells of a grid over the block. The more points one holds, the likelier it is."""
    cells = block.own.split(_SIDE - 2 * _FRINGE, _SIDE - 2 * _FRINGE)
    weights = np.array([len(_within(found, cell)) + 0.1 for cell in cells])
    rng = np.random.default_rng(block.number)
    chosen = rng.choice(len(cells), min(count, len(cells)), False, weights / weights.sum())
    return [cells[index].grown(_FRINGE).clipped(block.window) for index in chosen]


def _within(found: Detections, rect: Rect) -> Detections:
    xy = found["xy"]
    return np.asarray(found[((xy >= rect[:2]) & (xy < rect[2:])).all(1)])
