"""Sharing a review's total among zones, with an interval for each.

All the checked plots together say how many objects to expect from a model's count and an area.
A zone's own plots then say by what factor it differs from that. With few plots or none, it takes
its factor from the other zones, and its interval allows that it may be unlike them all.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls
from scipy.special import kl_div, softmax, stdtrit

from rscount.imagery.pixels import Floats
from rscount.survey.sampling import NEARLY_EMPTY

_LOG_FACTORS = np.linspace(-5, 5, 1001)
"""The factors that are weighed, in steps of 1%."""
_SPREADS = 2 ** np.arange(-5, 1.5, 0.5)
"""How much zones' log factors may differ: from hardly at all to several times over."""
_TAILS = 3
"""Student's degrees of freedom for those factors. Few, since one zone may be unlike the rest."""
_LEAST_SPREAD = 0.5
"""For intervals, however alike the zones look: with no plot, a factor of five either way. On
unfamiliar ground, a model can find as little as a fifth of the objects."""
_LEAST_BY_AREA = 0.05
"""Of the expected objects, so that ground where the model saw nothing is never ruled out."""
_POOLED_PLOTS = 5
"""A zone's own scatter counts as much as that of all zones once it has this many plots."""
_SLIVER = 1e-6
"""Of a zone's area: rounding."""


class Parts(NamedTuple):
    """Each is the ground that one checked plot has in one zone."""

    zone: NDArray[np.intp]
    true: Floats
    predicted: Floats
    area: Floats
    chance: Floats
    """That of its plot."""


class ZoneTotals(NamedTuple):
    estimate: Floats
    low: Floats
    high: Floats


def share_total(
    unchecked_total: float, predicted: Floats, areas: Floats, parts: Parts
) -> ZoneTotals:
    """Each zone's objects: those that were checked, and its share of the others.

    Args:
        unchecked_total: The estimate for all the zones' ground outside the checked plots.
        predicted: The model's count in each zone.
        areas: The surveyed ground in each.
        parts: The checked ground.
    """
    zones = len(areas)
    seen = _by_zone(parts, parts.true, zones)
    counts = predicted - _by_zone(parts, parts.predicted, zones)
    unchecked_areas = areas - _by_zone(parts, parts.area, zones)
    unchecked_areas[unchecked_areas < _SLIVER * areas] = 0
    per_point, per_area = _fit_expectation(parts)
    if not (per_point * counts + per_area * unchecked_areas).any():
        return ZoneTotals(seen, seen, seen)
    likeliest, low, high = _unchecked(parts, counts, unchecked_areas, per_point, per_area)

    # Where the model saw next to nothing it may be blind, so that zone may be as full as any.
    may_be_blind = predicted * areas.sum() < NEARLY_EMPTY * predicted.sum() * areas
    if may_be_blind.any():
        mean_density = per_area + per_point * predicted.sum() / areas.sum()
        if_blind = _unchecked(parts, counts, unchecked_areas, 0, mean_density)
        high = np.where(may_be_blind, np.maximum(high, if_blind.high), high)

    shared = likeliest * unchecked_total / likeliest.sum()
    low, high = np.minimum(low, shared).clip(0), np.maximum(high, shared)
    return ZoneTotals(seen + shared, seen + low, seen + high)


def _unchecked(
    parts: Parts, counts: Floats, areas: Floats, per_point: float, per_area: float
) -> ZoneTotals:
    """The objects on each zone's unchecked ground, which has those `counts` and `areas`."""
    zones = len(areas)
    in_parts = per_point * parts.predicted + per_area * parts.area
    expected = per_point * counts + per_area * areas
    # Weighted plots say as much as a smaller number of equal ones (Kish 1965).
    weights = 1 / parts.chance
    weighted = _by_zone(parts, weights * in_parts, zones)
    worth = _ratio(weighted, _by_zone(parts, weights**2 * in_parts, zones))
    own_true, own_expected = worth * _by_zone(parts, weights * parts.true, zones), worth * weighted
    scatter = _scatter(parts, in_parts, _ratio(own_true, own_expected))
    factor, least, most = _factors(own_true, own_expected, scatter)

    likeliest = factor * expected
    # Even at a known factor, the count on a small piece of ground is partly luck.
    luck = stdtrit(max(len(parts.zone) - 1, 1), 0.975) * np.sqrt(scatter * likeliest)
    # What is expected by area alone may not be there at all, until a zone's plots show it.
    by_area_alone = factor * per_area * areas / (1 + own_true)
    below = np.sqrt(((factor - least) * expected) ** 2 + luck**2 + by_area_alone**2)
    above = np.hypot((most - factor) * expected, luck)
    return ZoneTotals(likeliest, likeliest - below, likeliest + above)


def _by_zone(parts: Parts, values: Floats, zones: int) -> Floats:
    return np.bincount(parts.zone, values, zones).astype(float)


def _fit_expectation(parts: Parts) -> tuple[float, float]:
    """The objects to expect for each of the model's points, and for each unit of area."""
    weights = 1 / parts.chance
    guides = np.column_stack([parts.predicted, parts.area / parts.area.mean()])
    steadiness = np.sqrt(weights / (parts.predicted + 1))  # Fuller plots vary more.
    slopes, _ = nnls(guides * steadiness[:, None], parts.true * steadiness)
    explained = slopes * (weights @ guides)
    by_area = max(explained[1] / explained.sum(), _LEAST_BY_AREA) if explained[0] else 1.0
    # Plots with no object do not prove none.
    true = max(float(weights @ parts.true), weights.mean())
    per_point = (1 - by_area) * true / (weights @ parts.predicted) if explained[0] else 0.0
    return float(per_point), float(by_area * true / (weights @ parts.area))


def _scatter(parts: Parts, expected: Floats, own_factors: Floats) -> Floats:
    """For each zone, the variance of a plot's count for each object that is expected in it."""
    zones = len(own_factors)
    fitted = own_factors[parts.zone] * expected
    squares = _by_zone(parts, (parts.true - fitted) ** 2, zones)
    # Fitting a zone's factor uses up some of its plots: all of a single one.
    leverage = _ratio(expected, _by_zone(parts, expected, zones)[parts.zone])
    objects = _by_zone(parts, fitted * (1 - leverage), zones)
    # One object's worth of pure chance keeps a run of faultless plots from proving too much.
    pooled = (squares.sum() + 1) / (objects.sum() + 1)
    pooled_objects = _POOLED_PLOTS * max(fitted.mean(), 1)
    own = (squares + pooled * pooled_objects) / (objects + pooled_objects)
    return np.asarray(np.maximum(own, pooled))


def _factors(true: Floats, expected: Floats, scatter: Floats) -> tuple[Floats, Floats, Floats]:
    """Each zone's likeliest factor and its 95% interval, from the counts in its plots."""
    # Most of many zones have no plot, and one row serves them all.
    evidence, row = np.unique(
        np.column_stack([true, expected, scatter]), axis=0, return_inverse=True
    )
    factors = np.exp(_LOG_FACTORS)
    true, expected, scatter = evidence.T[:, :, None]
    # At a factor above 1 the model misses that share of the objects, which adds to the scatter.
    missed = (1 - 1 / factors).clip(0)
    likelihoods = softmax(-kl_div(true, expected * factors) / (scatter + missed), axis=1)
    priors = (1 + (_LOG_FACTORS / _SPREADS[:, None]) ** 2 / _TAILS) ** (-(_TAILS + 1) / 2)
    priors /= priors.sum(1, keepdims=True)
    support = np.log(likelihoods @ priors.T).sum(0)

    def quantiles(is_allowed: NDArray[np.bool_], *levels: float) -> list[Floats]:
        prior = softmax(support[is_allowed]) @ priors[is_allowed]
        below = (likelihoods * prior).cumsum(1)
        return [factors[(below < level * below[:, -1:]).sum(1)][row.ravel()] for level in levels]

    [likeliest] = quantiles(_SPREADS > 0, 0.5)
    least, most = quantiles(_SPREADS >= _LEAST_SPREAD, 0.025, 0.975)
    return likeliest, np.minimum(least, likeliest), np.maximum(most, likeliest)


def _ratio(top: Floats, bottom: Floats) -> Floats:
    """Zero where there is nothing to divide by."""
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)
