"""Which plots to check, and what the checked ones say of the total.

Plots are drawn one by one without replacement, with unequal chances. The total is the model's
count plus its errors, estimated by Des Raj's ordered estimator, which is unbiased on any first
run of the draws. DISCount (Perez, Maji and Sheldon 2024) is the same idea with replacement.
"""

import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from rscount.imagery.pixels import Floats

FEWEST_PLOTS = 10
_BY_COUNT = 0.5
"""The share of the chances that follows the predicted counts. The rest follows area."""
_NEARLY_EMPTY = 0.1
_EMPTY_BOOST, _MOST_FOR_EMPTY = 1.0, 0.2
"""Where the model saw next to nothing it may be blind, so that ground has further chances."""


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def chances(predicted: Floats, areas: Floats) -> Floats:
    """Each plot's chance in the first draw. Every plot with ground has one."""
    by_area = areas / areas.sum()
    if not predicted.any():
        return np.asarray(by_area)
    by_count = predicted / predicted.sum()
    empty = by_area * (by_count <= _NEARLY_EMPTY * by_area)
    boost = min(_EMPTY_BOOST, _MOST_FOR_EMPTY / max(empty.sum(), 1e-12))
    weights = _BY_COUNT * by_count + (1 - _BY_COUNT) * by_area + boost * empty
    return np.asarray(weights / weights.sum())


def draw_order(chance: Floats, seed: int) -> NDArray[np.intp]:
    """Every plot, in the order drawn.

    The chances seed it too: a model that was trained on one review must not meet the same plots.
    """
    salt = zlib.crc32((chance * len(chance)).round(3).tobytes())
    waits = np.random.RandomState([seed, salt]).exponential(size=len(chance))  # Frozen by NumPy.
    return np.argsort(waits / chance, kind="stable")


def estimate_total(
    true: Floats, predicted: Floats, chance: Floats, predicted_total: float, plots: int
) -> Interval:
    """The total of all `plots`, with its 95% interval, from the first that were drawn."""
    seen, errors = float(true.sum()), true - predicted
    if len(true) == plots:
        return Interval(seen, seen, seen)
    earlier_errors, earlier_chance = errors.cumsum() - errors, chance.cumsum() - chance
    totals = predicted_total + earlier_errors + errors * (1 - earlier_chance) / chance
    # A sample may hold no error by luck. One more draw, a single object off, allows for that.
    slip = (1 - chance.sum()) / chance.mean()
    variance = totals.var(ddof=1) + slip**2 / len(totals)
    middle, spread = totals.mean(), np.sqrt(variance / len(totals))
    quantile = stdtrit(len(totals) - 1, 0.975)
    # A few plots with large errors make the true total likelier on their side (Johnson 1978).
    skew = ((totals - middle) ** 3).mean() / variance**1.5
    lean = skew * (2 * quantile**2 + 1) / (6 * np.sqrt(len(totals)))
    low = middle - spread * (quantile - min(lean, 0))
    high = middle + spread * (quantile + max(lean, 0))
    return Interval(*(max(seen, float(value)) for value in (middle, low, high)))


def plots_to_halve(checked: int, plots: int) -> int:
    """About how many more checked plots would halve the interval."""
    sizes = np.arange(checked, min(plots, 4 * checked) + 1)
    widths = stdtrit(np.maximum(sizes - 1, 1), 0.975) * np.sqrt((1 - sizes / plots / 2) / sizes)
    is_enough = (widths <= widths[0] / 2) | (sizes == sizes[-1])
    return int(is_enough.argmax())
