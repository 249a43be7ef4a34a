"""How far a whole known layer lies from the imagery.

Each point votes for the offsets to the known objects around it. A shift shows as a peak of votes.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from rscount.imagery.pixels import Floats

REACH = 15.0
"""The longest shift that is looked for, in metres. Satellite basemaps are seldom further off."""
_VOTERS = 5_000
"""Enough to place a peak to a few centimetres."""
_TRIED = 100_000
"""Points that are tried as voters, since the known layer may cover little of the count."""
_NEIGHBOURS = 64
"""Known objects that one point votes for. Only rows of cars have more within reach."""
_BLURS_A_SPACING = 6
"""Votes are blurred so little that the peaks of a regular grid stay apart."""
_WIDEST_BLUR = 1.5
"""In metres: about how far a point lies from the centre of its roof or crown."""
_NARROWEST_BLUR = 0.2
"""In metres. It bounds the size of the map of votes."""
_RIVAL = 0.75
"""A peak with this share of the best one's votes fits as well. On a grid, the shift of a whole
row gains the votes of one more row at the edge, which is no evidence."""
_SURE = 3.5
"""Standard errors by which a shift must beat no shift. Chance gets that far once in 4,000 tries,
and a search tries some tens of distinct offsets."""
_SHORTEST = 1.5
"""In metres. Shadows can draw all of a model's points nearly this far to one side."""
_SHORTEST_SHARE = 0.25
"""Of the spacing. Among close objects, such as cars, even a shorter shift spoils the pairs."""
_CLIMBS = 20
"""Steps towards the top of a peak. Each about halves the way that is left."""


class Shift(NamedTuple):
    offset: Floats
    """East and north from the imagery to the known layer. Zero where none is evident."""
    is_ambiguous: bool = False
    """Whether a longer shift fits as well."""


NO_SHIFT = Shift(np.zeros(2))


def spacing_of(xy: Floats) -> float:
    """The median distance from an object to the next. Infinite with fewer than two places."""
    if len(xy) < 2:
        return np.inf
    distances = np.asarray(_tree(xy).query(sample(xy), k=2)[0])[:, 1]
    return float(np.median(distances[distances > 0])) if distances.any() else np.inf


def find_shift(points: Floats, centres: Floats, spacing: float) -> Shift:
    """The shortest of the offsets that fit best, if it fits clearly better than none.

    Args:
        points: The counted points.
        centres: Those of the known objects, on the same map.
        spacing: The usual distance from an object to the next.
    """
    blur = float(np.clip(spacing / _BLURS_A_SPACING, _NARROWEST_BLUR, _WIDEST_BLUR))
    offsets = _offsets(points, centres, REACH + 2 * blur)
    if not len(offsets):
        return NO_SHIFT
    peaks = _best_peaks(offsets, blur)
    if not len(peaks):
        return NO_SHIFT
    offset = peaks[np.hypot(*peaks.T).argmin()]
    for _ in range(_CLIMBS):
        weights = _votes(offsets, offset, blur)
        offset = np.einsum("pk,pkd->d", weights, offsets) / weights.sum()

    # A point counts once, with the known object that fits it best.
    gains = _votes(offsets, offset, blur).max(1) - _votes(offsets, np.zeros(2), blur).max(1)
    is_evident = gains.sum() > _SURE * np.sqrt(np.square(gains).sum())
    if not is_evident or np.hypot(*offset) < min(_SHORTEST, _SHORTEST_SHARE * spacing):
        return NO_SHIFT
    return Shift(offset, is_ambiguous=len(peaks) > 1)


def _tree(xy: Floats) -> KDTree:
    """Left unbalanced, since that builds three times faster and few places are looked up."""
    return KDTree(xy, balanced_tree=False, compact_nodes=False)


def sample(rows: NDArray[Any], most: int = _VOTERS) -> NDArray[Any]:
    """Rows picked at random, the same ones each time."""
    return rows[np.random.default_rng(0).choice(len(rows), min(len(rows), most), replace=False)]


def _offsets(points: Floats, centres: Floats, reach: float) -> Floats:
    """Voters × neighbours × 2: from a point to each known object around it.

    A voter with fewer neighbours than others is filled up with offsets that are far out of reach.
    """
    if not len(points) or not len(centres):
        return np.empty((0, 1, 2))
    tree, tried = _tree(centres), sample(points, _TRIED)
    has_neighbour = np.isfinite(tree.query(tried, distance_upper_bound=reach)[0])
    voters = tried[has_neighbour][:_VOTERS]
    distances, neighbours = tree.query(voters, _NEIGHBOURS, distance_upper_bound=reach)
    offsets = centres.take(neighbours, axis=0, mode="clip") - voters[:, None]
    offsets[np.isinf(distances)] = 10 * reach
    return np.asarray(offsets[:, np.isfinite(distances).any(0)])


def _votes(offsets: Floats, shift: Floats, blur: float) -> Floats:
    """Voters × neighbours: 1 where the shift is exactly the offset, and less further from it."""
    return np.asarray(np.exp(-np.square(offsets - shift).sum(2) / (2 * blur**2)))


def _best_peaks(offsets: Floats, blur: float) -> Floats:
    """The highest peak of the votes that is within reach, and its rivals."""
    cell = blur / 2
    cells_a_side = int(np.ceil((REACH + 2 * blur) / cell))
    middles = np.arange(-cells_a_side, cells_a_side + 1) * cell
    edges = np.append(middles - cell / 2, middles[-1] + cell / 2)
    east, north = offsets.reshape(-1, 2).T
    votes = ndimage.gaussian_filter(np.histogram2d(east, north, (edges, edges))[0], blur / cell)
    is_peak = (votes == ndimage.maximum_filter(votes, size=3)) & (votes > 0)
    is_peak &= np.hypot(middles[:, None], middles) <= REACH
    is_rival = is_peak & (votes >= _RIVAL * votes[is_peak].max(initial=0))
    return np.asarray(middles[np.argwhere(is_rival)])
