"""Setting a finished model's thresholds and scores, with the int8 graph that users get."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from rscount.cores import available_cores
from rscount.counting.engine import Engine, sight_of
from rscount.counting.runtime import cpu_runtime
from rscount.datasets.types import Dataset, LabelledImage
from rscount.imagery.view import View
from rscount.lengths import Length
from rscount.metrics import Trial, tally, true_counts
from rscount.model import Card, Model
from rscount.training.recipe import Recipe
from rscount.training.validation import choose_thresholds
from rscount.trials import default_radius, try_images

_ENOUGH = 100
"""Validation objects of a class. With fewer, chance would move the count by a tenth or more."""
_BORROWED_PIXELS = 100e6


@dataclass(frozen=True)
class Calibration:
    card: Card
    views: list[View]
    trials: list[Trial]
    """Of the validation split."""


def calibrate(draft: Model, dataset: Dataset, recipe: Recipe, *, progress: bool) -> Calibration:
    card, threads, held_out = draft.card, available_cores(), dataset.split("val")
    engine = Engine(cpu_runtime(draft, threads), card, card.thresholds, threads)
    radius = default_radius(held_out)

    def tried(images: Sequence[LabelledImage], reach: Length) -> tuple[list[View], list[Trial]]:
        views = [View(image.scene, sight_of(card), recipe.bands) for image in images]
        return views, try_images(engine, images, views, reach, progress=progress)

    views, trials = tried(held_out, radius)
    thresholds = np.array(choose_thresholds(trials, recipe, len(card.classes)))
    is_scarce = true_counts(trials, len(card.classes)) < _ENOUGH
    if is_scarce.any() and recipe.threshold == "balanced":
        # Where the model has learned its training ground by heart, any threshold counts that
        # ground right, and validation still decides. Where it has not, that is more evidence.
        scarce = np.array(card.classes)[is_scarce]
        _, more = tried(_borrowed(dataset.split("train"), scarce.tolist(), card), radius)
        pooled = choose_thresholds([*trials, *more], recipe, len(card.classes))
        thresholds = np.where(is_scarce, pooled, thresholds)
    chosen = tuple(thresholds.tolist())
    scores = tally(trials, chosen).scores()
    metrics = {"split": "val", "radius": str(radius), "images": len(held_out), **scores}
    return Calibration(replace(card, thresholds=chosen, metrics=metrics), views, trials)


def _borrowed(images: list[LabelledImage], classes: list[str], card: Card) -> list[LabelledImage]:
    """A random sample of training images that holds a few hundred of each class, if there are."""
    shuffled = [images[index] for index in np.random.default_rng(0).permutation(len(images))]
    held = np.cumsum([(i.objects.classes[:, None] == classes).sum(0) for i in shuffled], 0).min(1)
    pixels = np.array(list(accumulate(image.ground.area * card.scale**2 for image in shuffled)))
    return shuffled[: 1 + int(((held < 3 * _ENOUGH) & (pixels < _BORROWED_PIXELS)).sum())]
