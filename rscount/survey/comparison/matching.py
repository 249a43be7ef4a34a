"""From points and known objects on one map to the partner of each point."""

from dataclasses import dataclass

import numpy as np

from rscount.imagery.pixels import Floats
from rscount.survey.comparison.known import Known
from rscount.survey.comparison.local_map import LocalMap
from rscount.survey.comparison.pairing import Candidates, Indices, PointIndex, pair_up
from rscount.survey.comparison.shift import NO_SHIFT, Shift, find_shift, sample

FOOTPRINT_RADIUS = 1.0
"""In metres. Eaves and a slanting view put a roof this far outside its footprint."""
_SPACING_SHARE = 2 / 3
"""A radius for known points that allows for the error of both layers, and stops short of the
next object."""
WIDEST_POINT_RADIUS = 10.0
"""In metres: the middle of a large roof or crown to its edge."""
_NARROWEST_POINT_RADIUS = 1.0
"""In metres. Few registers are more exact, however close their objects."""
_MOST_PAIRS_LOST = 0.05
"""A shift that loses more than this share of the pairs fits only a part of the layer."""


@dataclass(frozen=True)
class Matching:
    partners: Indices
    """Each point's known object, or -1."""
    distances: Floats
    """To its partner; for a point with none, to the closest object that it could have matched."""
    shift: Shift
    radii: dict[str, float]
    """For `points` and for `footprints`, where the known layer has them."""


def match(
    xy: Floats,
    scores: Floats,
    known: Known,
    local: LocalMap,
    *,
    spacing: float,
    radius: float | None,
    may_shift: bool,
) -> Matching:
    """Pair points with known objects, after taking out the known layer's shift.

    Args:
        xy: The points, on the local map.
        scores: The model's score of each.
        known: The known objects.
        local: The map that both are on.
        spacing: The usual distance from an object to the next.
        radius: How far a point may be from its object; None for the defaults.
        may_shift: Whether to look for a shift.
    """
    by_spacing = np.clip(_SPACING_SHARE * spacing, _NARROWEST_POINT_RADIUS, WIDEST_POINT_RADIUS)
    point_radius = radius or float(by_spacing)
    footprint_radius = radius or FOOTPRINT_RADIUS
    is_footprint = known.is_footprint
    radii = np.where(is_footprint, footprint_radius, point_radius) * local.scale(known.centres)

    index = PointIndex(xy)
    shift = find_shift(xy, known.centres, spacing) if may_shift else NO_SHIFT
    if shift.offset.any() and _loses_pairs(index, known, radii, shift):
        shift = NO_SHIFT
    candidates = index.candidates(known.shapes, radii, shift.offset)
    partners = pair_up(candidates, scores, len(known.shapes))

    used = {}
    if not is_footprint.all():
        used["points"] = point_radius
    if is_footprint.any():
        used["footprints"] = footprint_radius
    return Matching(partners, _distances(candidates, partners) / local.scale(xy), shift, used)


def _loses_pairs(index: PointIndex, known: Known, radii: Floats, shift: Shift) -> bool:
    """As where addresses are marked at the street door: those of one side then seem shifted."""
    tried = sample(np.arange(len(known.shapes)))
    shapes, radii = known.shapes[tried], radii[tried]
    before, after = (
        len(np.unique(index.candidates(shapes, radii, offset).known))
        for offset in (NO_SHIFT.offset, shift.offset)
    )
    return after < (1 - _MOST_PAIRS_LOST) * before


def _distances(candidates: Candidates, partners: Indices) -> Floats:
    distances = np.full(len(partners), np.nan)
    np.fmin.at(distances, candidates.points, candidates.distances)
    is_pair = partners[candidates.points] == candidates.known
    distances[candidates.points[is_pair]] = candidates.distances[is_pair]
    return distances
