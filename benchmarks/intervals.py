"""How often the interval of `estimate` covers the true total, in simulated reviews.

The ground is real labelled crops that the model has not trained on, cut into plots of 128 px.
"""

from collections.abc import Callable

import numpy as np
from common import CROP, arguments, print_table

import rscount
from rscount.survey.sampling import chances, draw_order, estimate_total

PLOT, PLOTS, REVIEWS = 128, 30, 1000

parser = arguments(__doc__)
parser.add_argument("--model", default="trees")
parser.add_argument("--splits", nargs="+", default=["test"])
args = parser.parse_args()

crops = [crop for split in args.splits for crop in (args.data / f"{split}.txt").read_text().split()]
scenes = [args.data / "images" / f"{crop}.tif" for crop in crops]
points = rscount.predict(scenes, model=args.model, overlap="keep").points


def by_plot(xy: np.ndarray) -> np.ndarray:
    return np.histogram2d(*xy.T, CROP // PLOT, [(0, CROP)] * 2)[0].ravel()


def labels_of(crop: str) -> np.ndarray:
    path = args.data / "csv" / f"{crop}.csv"
    rows = path.read_text().split()[1:] if path.exists() else []
    return np.array([row.split(",") for row in rows], float).reshape(-1, 2) + 0.5


true = np.concatenate([by_plot(labels_of(crop)) for crop in crops])
found = (points[points["scene"] == scene.name][["col", "row"]].to_numpy() for scene in scenes)
good = np.concatenate([by_plot(xy) for xy in found])
models: dict[str, Callable[[np.random.Generator], np.ndarray]] = {
    "None: random plots": lambda rng: np.zeros_like(good),
    "As it is": lambda rng: good,
    "Missing a third": lambda rng: rng.binomial(good.astype(int), 2 / 3).astype(float),
    "Blind on a tenth of the ground": lambda rng: (
        good * (rng.permutation(len(good)) >= len(good) / 10)
    ),
}


def simulate(model: Callable[[np.random.Generator], np.ndarray]) -> tuple[float, float, float]:
    """Coverage, mean width and bias."""
    intervals = []
    for seed in range(REVIEWS):
        predicted = model(np.random.default_rng(seed))
        chance = chances(predicted, np.ones_like(predicted))
        drawn = draw_order(chance, seed)[:PLOTS]
        sample = true[drawn], predicted[drawn], chance[drawn]
        intervals.append(estimate_total(*sample, predicted.sum(), len(true)))
    middle, low, high = np.array(intervals).T / true.sum()
    return np.mean((low <= 1) & (high >= 1)), np.mean(high - low), middle.mean() - 1


results = {name: simulate(model) for name, model in models.items()}
unguided = results["None: random plots"][1]
print(f"{len(true)} plots, {true.sum():,.0f} trees, {good.sum():,.0f} predicted\n")
print_table(
    ("Model", "Covered", "Mean width", "Against random plots", "Bias"),
    (
        (name, f"{covered:.1%}", f"{width:.1%}", f"{width / unguided:.2f}", f"{bias:+.1%}")
        for name, (covered, width, bias) in results.items()
    ),
)
