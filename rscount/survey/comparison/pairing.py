"""Pairing points with known objects, one to one."""

from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_flow

from rscount import limits
from rscount.errors import SettingError
from rscount.imagery.georeference import Shapes
from rscount.imagery.pixels import Floats

Indices = NDArray[np.intp]

_LOOKED_UP_AT_ONCE = 1024
"""Known objects. Even with the widest radius in a city, their candidates fit in memory."""
_ROUNDS = 8
"""Of taking the closest pairs. Real layers need three or four, and what is left is still paired."""


class Candidates(NamedTuple):
    """The pairs that are close enough to match."""

    points: Indices
    known: Indices
    distances: Floats
    """0 for a point inside a footprint."""


class PointIndex:
    """The counted points, ready to be looked up by place."""

    def __init__(self, xy: Floats) -> None:
        self._xy = xy
        self._tree = shapely.STRtree(np.asarray(shapely.points(xy)))

    def candidates(self, shapes: Shapes, radii: Floats, offset: Floats) -> Candidates:
        """Every point that, moved by `offset`, is within a known object's radius of it."""
        known, points = self._in_bounds(shapes, radii, offset)
        xy, distances = self._xy[points] + offset, np.zeros(len(points))
        is_outside = ~shapely.contains_xy(shapes[known], xy)
        outside = shapely.points(xy[is_outside])
        distances[is_outside] = shapely.distance(shapes[known[is_outside]], outside)
        is_close = distances <= radii[known]
        return Candidates(points[is_close], known[is_close], distances[is_close])

    def _in_bounds(self, shapes: Shapes, radii: Floats, offset: Floats) -> Indices:
        """2 × pairs: a known object, and a point in the box around it and its radius."""
        bounds = shapely.bounds(shapes) + radii[:, None] * (-1, -1, 1, 1) - np.tile(offset, 2)
        pairs, total = [np.empty((2, 0), np.intp)], 0
        for first in range(0, len(shapes), _LOOKED_UP_AT_ONCE):
            boxes = shapely.box(*bounds[first : first + _LOOKED_UP_AT_ONCE].T)
            known, points = self._tree.query(boxes)
            pairs.append(np.stack([first + known, points]))
            total += len(points)
            if total > limits.COMPARED_PAIRS:
                raise SettingError(
                    f"Over {limits.COMPARED_PAIRS:,} pairs of a point and a known object are close "
                    "enough to match. Pass a smaller --radius, or compare part of the layers."
                )
        return np.concatenate(pairs, axis=1)


def pair_up(candidates: Candidates, scores: Floats, known_count: int) -> Indices:
    """Each point's known object, or -1, in as many pairs as can be made.

    The closest pairs are made first, and of two points in one footprint the surer is taken. A pair
    is then broken only where that makes room for one more.
    """
    order = np.lexsort((-scores[candidates.points], candidates.distances))
    points, known = candidates.points[order], candidates.known[order]
    partners = _closest_first(points, known, len(scores), known_count)
    return _with_more_pairs(partners, points, known, known_count)


def unpaired(partners: Indices, known_count: int) -> Indices:
    """The known objects that are no point's partner."""
    return np.flatnonzero(np.bincount(partners[partners >= 0], minlength=known_count) == 0)


def _closest_first(points: Indices, known: Indices, point_count: int, known_count: int) -> Indices:
    """Take each pair that is the first choice of both its sides. The pairs come best first."""
    partners, is_taken = np.full(point_count, -1), np.zeros(known_count, bool)
    for _ in range(_ROUNDS):
        points_choices = np.unique(points, return_index=True)[1]
        known_choices = np.unique(known, return_index=True)[1]
        mutual = np.intersect1d(points_choices, known_choices, assume_unique=True)
        partners[points[mutual]] = known[mutual]
        is_taken[known[mutual]] = True
        is_open = (partners[points] < 0) & ~is_taken[known]
        points, known = points[is_open], known[is_open]
    return partners


def _with_more_pairs(
    partners: Indices, points: Indices, known: Indices, known_count: int
) -> Indices:
    """Swap partners along the shortest chains that lead from a free point to a free known object.

    Those chains are the paths of a greatest flow, in which pairs that exist point backwards.
    """
    point_count = len(partners)
    source, sink = point_count + known_count, point_count + known_count + 1
    known_nodes = point_count + known
    is_paired = partners[points] == known
    free_points = np.flatnonzero(partners < 0)
    free_known = point_count + unpaired(partners, known_count)
    edges = [
        (np.full(len(free_points), source), free_points),
        (points[~is_paired], known_nodes[~is_paired]),
        (known_nodes[is_paired], points[is_paired]),
        (free_known, np.full(len(free_known), sink)),
    ]
    starts, ends = np.concatenate(edges, axis=1, dtype=np.int32)
    capacities = csr_array((np.ones(len(starts), np.int32), (starts, ends)), (sink + 1, sink + 1))
    flow = maximum_flow(capacities, source, sink).flow.tocoo()
    is_new_pair = (flow.data > 0) & (flow.row < point_count)
    partners = partners.copy()
    partners[flow.row[is_new_pair]] = flow.col[is_new_pair] - point_count
    return partners
