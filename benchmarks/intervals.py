"""How wide the interval of `estimate` is, and how often it covers the truth, in simulated reviews.

Each design checks as many objects as 30 plots of 128 px hold. The last of each model is the
default: plots of the size that `review` chooses, to the nearest equal part of a crop.
"""

from typing import NamedTuple

import numpy as np
from common import CROP, print_table
from simulated_reviews import REVIEWS, Model, load_crops, parse_arguments

from rscount.survey.frame import side_for_points
from rscount.survey.sampling import BY_COUNT, chances, draw_order, estimate_total


class Design(NamedTuple):
    across: int
    """Plots along a crop's side."""
    has_regression: bool
    """Without it, this is the estimator of format 1."""
    count_share: float = BY_COUNT


class Outcome(NamedTuple):
    plots: float
    objects: float
    covered: float
    width: float
    bias: float


BASELINE = Design(2, has_regression=False, count_share=0.5)
"""The draw and the estimator of format 1."""
BASELINE_PLOTS = 30

crops = load_crops(parse_arguments(__doc__))
found = crops.found
quarters = len(crops.names) * 4
models: dict[str, Model] = {
    "As it is": lambda rng: found,
    "Missing a third": lambda rng: found.where(rng.random(len(found.xy)) < 2 / 3),
    "Blind on a tenth of the ground": lambda rng: found.where(
        rng.permutation(quarters)[found.plots(2)] >= quarters / 10
    ),
}


def simulate(model: Model, design: Design, objects: float | None = None) -> Outcome:
    """Reviews of as many plots as hold that many objects on average, or of the baseline's."""
    true, reviews = crops.count(crops.labels, design.across), []
    for seed in range(REVIEWS):
        predicted = crops.count(model(np.random.default_rng(seed)), design.across)
        chance = chances(predicted, np.ones_like(predicted), count_share=design.count_share)
        plots = BASELINE_PLOTS if objects is None else round(objects / (chance @ true))
        drawn = draw_order(chance, seed)[:plots]
        shares = np.full(plots, 1 / len(true)) if design.has_regression else None
        interval = estimate_total(
            true[drawn], predicted[drawn], chance[drawn], predicted.sum(), len(true), shares
        )
        middle, low, high = np.array(interval) / true.sum()
        reviews.append(Outcome(plots, true[drawn].sum(), low <= 1 <= high, high - low, middle - 1))
    return Outcome(*np.mean(reviews, axis=0))


def rows_of(name: str, model: Model) -> list[tuple[str, ...]]:
    baseline = simulate(model, BASELINE)
    points, grids = model(np.random.default_rng(0)), len(crops.names)
    across = round(CROP / side_for_points(points.xy, points.crop, grids, grids * CROP**2))
    designs = Design(across, has_regression=False), Design(across, has_regression=True)
    outcomes = {design: simulate(model, design, baseline.objects) for design in designs}
    return [
        (
            name,
            f"{outcome.plots:.0f} of {CROP // design.across} px",
            "yes" if design.has_regression else "no",
            f"{outcome.objects:.0f}",
            f"{outcome.covered:.1%}",
            f"{outcome.width:.1%}",
            f"{outcome.width / baseline.width:.2f}",
            f"{outcome.bias:+.1%}",
        )
        for design, outcome in ({BASELINE: baseline} | outcomes).items()
    ]


print(f"{len(crops.names)} crops, {len(crops.labels.xy):,} trees, {len(found.xy):,} predicted\n")
print_table(
    ("Model", "Plots", "Regression", "Objects", "Covered", "Mean width", "Ratio", "Bias"),
    (row for name, model in models.items() for row in rows_of(name, model)),
)
