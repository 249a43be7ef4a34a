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
from rscount.metrics import Trial, tally, true_counts
from rscount.model import Card, Model
from rscount.training.recipe import Recipe
from rscount.training.validation import choose_thresholds
from rscount.trials import default_radius, try_images

_ENOUGH = 50
"""Validation objects of a class. With fewer, a few odd ones can put a threshold anywhere."""
_PRIOR, _BORROWED = 10, 300
"""How many validation objects the training ground's threshold weighs, and what it is set on."""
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

    def tried(images: Sequence[LabelledImage]) -> tuple[list[View], list[Trial]]:
        views = [View(image.scene, sight_of(card), recipe.bands) for image in images]
        return views, try_images(engine, images, views, radius, progress=progress)

    views, trials = tried(held_out)
    thresholds = np.array(choose_thresholds(trials, recipe, len(card.classes)))
    true = true_counts(trials, len(card.classes))
    if (true < _ENOUGH).any() and recipe.threshold == "balanced":
        # Scores run high on ground that the model has trained on, so this is only an anchor.
        scarce = np.array(card.classes)[true < _ENOUGH]
        _, more = tried(_borrowed(dataset.split("train"), scarce.tolist(), card))
        anchors = np.array(choose_thresholds(more, recipe, len(card.classes)))
        thresholds += (true < _ENOUGH) * _PRIOR / (_PRIOR + true) * (anchors - thresholds)
    chosen = tuple(thresholds.round(7).tolist())
    scores = tally(trials, chosen).scores()
    metrics = {"split": "val", "radius": str(radius), "images": len(held_out), **scores}
    return Calibration(replace(card, thresholds=chosen, metrics=metrics), views, trials)


def _borrowed(images: list[LabelledImage], classes: list[str], card: Card) -> list[LabelledImage]:
    """A random sample of training images that holds a few hundred of each class, if there are."""
    shuffled = [images[index] for index in np.random.default_rng(0).permutation(len(images))]
    held = np.cumsum([(i.objects.classes[:, None] == classes).sum(0) for i in shuffled], 0).min(1)
    pixels = np.array(list(accumulate(image.ground.area * card.scale**2 for image in shuffled)))
    return shuffled[: 1 + int(((held < _BORROWED) & (pixels < _BORROWED_PIXELS)).sum())]
