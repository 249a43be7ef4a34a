"""How often each zone's interval of `estimate --zones` covers its truth, in simulated reviews.

The crops, in the order of their names and so town by town, are cut into eight zones of unequal
size. Each review checks 40 plots. Those of 51 px hold about three trees, as by default.
"""

import numpy as np
from common import CROP, print_table
from simulated_reviews import REVIEWS, Model, load_crops, parse_arguments

from rscount.survey.sampling import chances, draw_order, estimate_total
from rscount.survey.zone_totals import Parts, share_total

PLOTS = 40
ZONE_SHARES = np.array([0.12, 0.03, 0.2, 0.08, 0.25, 0.05, 0.15, 0.12])

crops = load_crops(parse_arguments(__doc__))
found = crops.found
zone_of_crop = ZONE_SHARES.cumsum().searchsorted(
    (np.arange(len(crops.names)) + 0.5) / len(crops.names)
)


def missing_half_in(*zones: int) -> Model:
    is_spared = ~np.isin(zone_of_crop[found.crop], zones)
    return lambda rng: found.where(is_spared | (rng.random(len(found.xy)) < 0.5))


models: dict[str, Model] = {
    "As it is": lambda rng: found,
    "Missing half in the two smallest zones": missing_half_in(1, 5),
    "Missing half in two middling zones": missing_half_in(0, 3),
    "Missing half in the two largest zones": missing_half_in(2, 4),
    "Blind in one small zone": lambda rng: found.where(zone_of_crop[found.crop] != 1),
}


def simulate(model: Model, across: int, *, is_spread: bool) -> tuple[str, ...]:
    true, zone = crops.count(crops.labels, across), zone_of_crop.repeat(across**2)
    areas, zone_truth = np.ones_like(true), np.bincount(zone, true)
    spread_over = zone if is_spread else None
    of_zones, overall, plots = [], [], []
    for seed in range(REVIEWS):
        predicted = crops.count(model(np.random.default_rng(seed)), across)
        chance = chances(predicted, areas, spread_over)
        drawn = draw_order(chance, seed, spread_over)[:PLOTS]
        parts = Parts(zone[drawn], true[drawn], predicted[drawn], areas[drawn], chance[drawn])
        shares = parts.area / areas.sum()
        total = estimate_total(
            parts.true, parts.predicted, parts.chance, predicted.sum(), len(true), shares
        )
        unchecked = total.estimate - parts.true.sum()
        totals = share_total(
            unchecked, np.bincount(zone, predicted), np.bincount(zone, areas), parts
        )
        of_zones.append(np.array(totals) / zone_truth)
        overall.append(np.array(total) / true.sum())
        plots.append(np.bincount(parts.zone, minlength=len(zone_truth)).min())
    middle, low, high = np.moveaxis(of_zones, 1, 0)
    covered = ((low <= 1) & (high >= 1)).mean(0)
    overall_middle, overall_low, overall_high = np.transpose(overall)
    return (
        f"{CROP // across} px",
        "yes" if is_spread else "no",
        str(min(plots)),
        f"{covered.min():.1%}",
        f"{covered.mean():.1%}",
        f"{np.median(high - low):.0%}",
        f"{np.abs(middle - 1).mean():.1%}",
        f"{np.mean((overall_low <= 1) & (overall_high >= 1)):.1%}",
        f"{overall_middle.mean() - 1:+.1%}",
    )


print("Trees by zone:", np.bincount(zone_of_crop[crops.labels.crop]), "\n")
print_table(
    (
        *("Model", "Plots", "review --zones", "Fewest plots in a zone"),
        *("Worst zone covered", "Mean covered", "Median width", "Mean error"),
        *("Total covered", "Total's bias"),
    ),
    (
        (name, *simulate(model, across, is_spread=is_spread))
        for name, model in models.items()
        for across in (5, 2)
        for is_spread in (False, True)
    ),
)
