"""Which plots to check, and what the checked ones say of the total.

Plots are drawn one by one without replacement, with unequal chances. The total is the model's
count plus its errors, estimated by Des Raj's ordered estimator, which holds for any first run of
the draws. DISCount (Perez, Maji and Sheldon 2024) is the same idea with replacement.
"""

import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from rscount.imagery.pixels import Floats

FEWEST_PLOTS = 10
"""Fewer cannot show how much the model's errors vary."""
NO_ZONE = -1
BY_COUNT = 0.4
"""The share of the chances that follows the predicted counts. The rest follows area. Full
plots hold more of the errors, but also take longer to check."""
NEARLY_EMPTY = 0.1
"""Of the mean density. Where the model saw less it may be blind, so chances are added there."""
_MOST_FOR_EMPTY = 0.2
"""The most that is added, so that a lake or a desert cannot take most of the plots."""
_SHARED_BY_ZONES = 2 / 3
"""The share of the chances that zones get equally. The rest stays, for the overall total."""
_RIDGE = 1.0
"""Holds a regression's slopes near zero until several plots support them."""


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def chances(
    predicted: Floats,
    areas: Floats,
    zones: NDArray[np.intp] | None = None,
    count_share: float = BY_COUNT,
) -> Floats:
    """Each plot's chance in the first draw. Every plot with ground has one.

    Args:
        predicted: The model's count in each plot.
        areas: The ground in each.
        zones: The zone of each, or `NO_ZONE`, if the zones are to share the plots.
        count_share: The share of the chances that follows the counts.
    """
    weights = by_area = areas / areas.sum()
    if predicted.any():
        by_count = predicted / predicted.sum()
        empty = by_area * (by_count <= NEARLY_EMPTY * by_area)
        if empty.sum() > _MOST_FOR_EMPTY:
            empty *= _MOST_FOR_EMPTY / empty.sum()
        weights = count_share * by_count + (1 - count_share) * by_area + empty
    chance: Floats = weights / weights.sum()
    if zones is None or (zones == NO_ZONE).all():
        return chance
    in_zone = zones != NO_ZONE
    of_zones = np.bincount(zones[in_zone], chance[in_zone])
    equal = np.zeros_like(chance)
    equal[in_zone] = chance[in_zone] / of_zones[zones[in_zone]]
    return np.asarray(_SHARED_BY_ZONES * equal / equal.sum() + (1 - _SHARED_BY_ZONES) * chance)


def draw_order(
    chance: Floats, seed: int, zones: NDArray[np.intp] | None = None
) -> NDArray[np.intp]:
    """Every plot, in the order drawn. With `zones`, any first run gives each zone its share.

    The chances seed it too: a model that was trained on one review must not meet the same plots.
    """
    salt = zlib.crc32((chance * len(chance)).round(3).tobytes())
    random = np.random.RandomState([seed, salt])  # Its numbers are frozen by NumPy.
    waits = random.exponential(size=len(chance)) / chance
    if zones is not None:
        by_zone = np.lexsort((waits, zones))
        for plots in np.split(by_zone, np.flatnonzero(np.diff(zones[by_zone])) + 1):
            waits[plots] = _even_waits(chance[plots], random.random_sample())
    return np.argsort(waits, kind="stable")


def _even_waits(chance: Floats, start: float) -> Floats:
    """When a zone's plots come up, in their order: as often as by luck, but evenly spaced.

    Args:
        chance: Of each plot, in the order in which the zone draws them.
        start: From 0 to 1, how far into its turn each plot comes up.
    """
    share_of_remaining = chance / chance[::-1].cumsum()[::-1]
    turns = -np.log1p(-share_of_remaining[:-1]) / chance[:-1]
    into_turn = -np.log1p(-start * share_of_remaining) / chance
    return np.asarray(np.append(0, turns.cumsum()) + into_turn)


def estimate_total(
    true: Floats,
    predicted: Floats,
    chance: Floats,
    predicted_total: float,
    plots: int,
    ground_shares: Floats | None = None,
) -> Interval:
    """The total of all the ground, with its 95% interval, from the first plots that were drawn.

    Args:
        true: The checked count in each of those plots.
        predicted: The model's count in each.
        chance: The chance that each had in the first draw.
        predicted_total: The model's count on all the ground.
        plots: How many the ground was cut into.
        ground_shares: Each one's share of all the ground. A review that began in format 1 lacks
            them, and keeps its estimator: no regression, and the same weight for every draw.
    """
    seen, checked = float(true.sum()), len(true)
    if checked == plots:
        return Interval(seen, seen, seen)
    totals = predicted_total + _scaled_up(true - predicted, chance)
    weights = influence = np.ones(checked)
    if ground_shares is not None:
        known_shares = [ground_shares]
        if predicted_total:
            known_shares.append(predicted / predicted_total)
        luck = np.column_stack([_scaled_up(shares, chance) - 1 for shares in known_shares])
        totals = totals - _explained_by(luck, totals)
        influence = _influence(luck)
        # A later draw leaves less ground to guess at, so its total varies less.
        remaining = plots - np.arange(checked, dtype=float)
        weights = 1 / (remaining * (remaining - 1))
        weights /= weights.mean()
    middle = np.average(totals, weights=weights)
    deviations = (totals - middle) * influence * np.sqrt(weights)
    # A sample may hold no error by luck. One more draw, a single object off, allows for that.
    slip = (1 - chance.sum()) / chance.mean()
    variance = (deviations**2).sum() / (checked - 1) + slip**2 / checked
    spread, quantile = np.sqrt(variance / checked), stdtrit(checked - 1, 0.975)
    # A few plots with large errors make the true total likelier on their side (Johnson 1978).
    skew = (deviations**3).mean() / variance**1.5
    lean = skew * (2 * quantile**2 + 1) / (6 * np.sqrt(checked))
    low = middle - spread * (quantile - min(lean, 0))
    high = middle + spread * (quantile + max(lean, 0))
    return Interval(*(max(seen, float(value)) for value in (middle, low, high)))


def _scaled_up(values: Floats, chance: Floats) -> Floats:
    """What each draw says of the sum over all plots: those before it, and itself for the rest."""
    earlier_values, earlier_chance = values.cumsum() - values, chance.cumsum() - chance
    return np.asarray(earlier_values + values * (1 - earlier_chance) / chance)


def _explained_by(luck: Floats, totals: Floats) -> Floats:
    """The part of each draw's total that goes with its luck in things whose sums are known.

    A model that misses a third errs most in full plots, and a blind one in empty plots. Each
    draw's slopes are fitted to the other draws, so that its own error cannot bias it.

    Args:
        luck: For each draw, the relative error of what it says of each known sum.
        totals: What each draw says of the true total.
    """
    products = luck[:, :, None] * luck[:, None, :]
    others_products = products.sum(0) - products + _RIDGE * np.eye(luck.shape[1])
    others_mean = (totals.sum() - totals) / (len(totals) - 1)
    moments = luck * totals[:, None]
    others_moments = moments.sum(0) - moments - (luck.sum(0) - luck) * others_mean[:, None]
    slopes = np.linalg.solve(others_products, others_moments[:, :, None])[:, :, 0]
    return np.asarray((luck * slopes).sum(1))


def _influence(luck: Floats) -> Floats:
    """How much each draw counts after the regression: more, if few of its kind were drawn.

    These are the g-weights of Särndal, Swensson and Wretman (1989).
    """
    products = luck.T @ luck + _RIDGE * np.eye(luck.shape[1])
    return np.asarray(1 - (luck - luck.mean(0)) @ np.linalg.solve(products, luck.sum(0)))


def plots_to_halve(checked: int, plots: int, *, weighs_draws: bool) -> int:
    """About how many more checked plots would halve the interval.

    Where all draws weigh the same, the ground that is already checked helps only half as much.
    """
    sizes = np.arange(checked, min(plots, 4 * checked) + 1)
    unchecked = 1 - sizes / plots * (1 if weighs_draws else 0.5)
    widths = stdtrit(np.maximum(sizes - 1, 1), 0.975) * np.sqrt(unchecked / sizes)
    is_enough = (widths <= widths[0] / 2) | (sizes == sizes[-1])
    return int(is_enough.argmax())
