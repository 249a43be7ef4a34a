"""Scoring found points against labelled ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

from rscount.counting.decoding import Detections
from rscount.counting.merging import merge
from rscount.imagery.pixels import Floats

FLOOR = 0.01
"""The lowest score that is kept for choosing thresholds and for average precision."""
_SLACK = 0.3
"""Times the root of a count: well within how much that count varies by chance."""
_RESAMPLINGS = 2000
"""Enough for the ends of an interval to two digits."""
_FEWEST_RESAMPLED = 10
"""Images. With fewer, resampling them gives too narrow an interval."""


class ImageResult(NamedTuple):
    """One image's passes and labels, in the pixels that the model saw."""

    passes: list[tuple[int, Detections]]
    true_xy: Floats
    true_classes: NDArray[np.intp]
    radius: Floats
    """How far a match may be, across and down."""
    outlines: NDArray[Any] | None = None
    """If given, a match is measured from each label's outline, and not from its point."""

    def found(self, thresholds: Sequence[float]) -> Detections:
        """What `predict` gives at these thresholds."""
        limits = np.array(thresholds, np.float32)
        kept = ((number, f[f["score"] > limits[f["class"]]]) for number, f in self.passes)
        return np.concatenate(list(merge(kept)))

    def candidates(self, found: Detections) -> csr_array:
        """Found × true: a number that grows with the distance, for the pairs that may match."""
        if self.outlines is not None:
            return self._inside(found, self.outlines)
        near = KDTree(found["xy"] / self.radius).sparse_distance_matrix(
            KDTree(self.true_xy / self.radius), 1 + 1e-9, output_type="ndarray"
        )
        near = near[found["class"][near["i"]] == self.true_classes[near["j"]]]
        shape = len(found), len(self.true_xy)
        return csr_array((near["v"] + 1, (near["i"], near["j"])), shape=shape)

    def _inside(self, found: Detections, outlines: NDArray[Any]) -> csr_array:
        points = np.asarray(shapely.points(found["xy"]))
        reach = float(self.radius.mean()) + 1e-9
        rows, cols = shapely.STRtree(outlines).query(points, "dwithin", reach)
        is_alike = found["class"][rows] == self.true_classes[cols]
        rows, cols = rows[is_alike], cols[is_alike]
        distances = np.hypot(*(found["xy"][rows] - self.true_xy[cols]).T)
        return csr_array((distances + 1, (rows, cols)), shape=(len(found), len(outlines)))

    def partners(self, found: Detections) -> NDArray[np.intp]:
        """Each point's label, or −1: one to one, in as many pairs as can be made."""
        return maximum_bipartite_matching(self.candidates(found), "column").astype(np.intp)


@dataclass(frozen=True)
class Tally:
    """Images × classes."""

    true: NDArray[np.intp]
    predicted: NDArray[np.intp]
    matched: NDArray[np.intp]

    def scores(self, label: int | slice = slice(None)) -> dict[str, float]:
        """Over all classes, or for one."""
        true, predicted, matched = (
            counts[:, label].reshape(len(counts), -1).sum(1)
            for counts in (self.true, self.predicted, self.matched)
        )
        errors, hits = predicted - true, int(matched.sum())
        return {
            "true": int(true.sum()),
            "predicted": int(predicted.sum()),
            "mae": float(np.abs(errors).mean()),
            "rmse": float(np.sqrt(np.square(errors).mean())),
            "bias": float(errors.sum() / max(true.sum(), 1)),
            "precision": hits / max(int(predicted.sum()), 1),
            "recall": hits / max(int(true.sum()), 1),
            "f1": 2 * hits / max(int(true.sum() + predicted.sum()), 1),
        }

    def interval(self, score: Literal["f1", "bias"]) -> tuple[float, float] | None:
        """The middle 95% of a score over resampled images."""
        counts = np.column_stack([c.sum(1) for c in (self.true, self.predicted, self.matched)])
        if len(counts) < _FEWEST_RESAMPLED:
            return None
        rng = np.random.default_rng(0)
        draws = (rng.integers(len(counts), size=len(counts)) for _ in range(_RESAMPLINGS))
        true, predicted, hits = np.array([counts[draw].sum(0) for draw in draws]).T
        f1, bias = 2 * hits / (true + predicted).clip(1), (predicted - true) / true.clip(1)
        low, high = np.quantile(f1 if score == "f1" else bias, (0.025, 0.975))
        return float(low), float(high)


def tally(image_results: Sequence[ImageResult], thresholds: Sequence[float]) -> Tally:
    rows = []
    for image_result in image_results:
        found = image_result.found(thresholds)
        is_hit = image_result.partners(found) >= 0
        groups = image_result.true_classes, found["class"], found["class"][is_hit]
        rows.append([np.bincount(classes, minlength=len(thresholds)) for classes in groups])
    return Tally(*np.array(rows).transpose(1, 0, 2))


def average_precision(image_results: Sequence[ImageResult], classes: int) -> float:
    """The area under the precision-recall curve, averaged over the classes that occur."""
    founds = [image_result.found([FLOOR] * classes) for image_result in image_results]
    hits = np.concatenate(
        [_greedy_hits(t, found) for t, found in zip(image_results, founds, strict=True)]
    )
    everything = np.concatenate(founds)
    order = np.argsort(-everything["score"], kind="stable")
    areas = []
    for label, true in enumerate(true_counts(image_results, classes)):
        ranked = hits[order][everything["class"][order] == label]
        precision = ranked.cumsum() / np.arange(1, len(ranked) + 1)
        if true:
            areas.append(precision[ranked].sum() / true)
    return float(np.mean(areas)) if areas else 0.0


def _greedy_hits(image_result: ImageResult, found: Detections) -> NDArray[np.bool_]:
    """Surest first, each point takes the nearest label that is still free."""
    pairs = image_result.candidates(found).tocoo()
    order = np.lexsort((pairs.data, pairs.row, -found["score"][pairs.row]))
    hits, taken = np.zeros(len(found), bool), set()
    for point, label in zip(pairs.row[order].tolist(), pairs.col[order].tolist(), strict=True):
        if not hits[point] and label not in taken:
            hits[point] = True
            taken.add(label)
    return hits


def balanced_thresholds(
    image_results: Sequence[ImageResult], classes: int, surplus: float = 0
) -> tuple[float, ...]:
    """For each class, the threshold at which the count is true, or that share over."""
    found = np.concatenate([result.found([FLOOR] * classes) for result in image_results])
    true = np.round(true_counts(image_results, classes) * (1 + surplus)).astype(int)
    pooled = _balance(found["score"], int(true.sum()))
    return tuple(
        _balance(found["score"][found["class"] == label], count) if count else pooled
        for label, count in enumerate(true.tolist())
    )


def _balance(scores: NDArray[np.float32], count: int) -> float:
    """The middle of the thresholds that give about that count.

    Where objects and ground score far apart, one stray label would else put it at either end.
    """
    slack = round(_SLACK * math.sqrt(count))
    return round((_cut_after(scores, count - slack) + _cut_after(scores, count + slack)) / 2, 7)


def _cut_after(scores: NDArray[np.float32], count: int) -> float:
    """Halfway between the last score to keep and the first to drop. Equal scores stay together."""
    ranked = np.concatenate([[1.0], np.sort(scores)[::-1], [FLOOR]])
    gaps = np.flatnonzero(ranked[:-1] > ranked[1:])
    last = gaps[np.abs(gaps - count).argmin()]
    return round(float(ranked[last] + ranked[last + 1]) / 2, 7)


def true_counts(image_results: Sequence[ImageResult], classes: int) -> NDArray[np.intp]:
    return np.bincount(
        np.concatenate([image_result.true_classes for image_result in image_results]),
        minlength=classes,
    )
