"""Setting a finished model's thresholds and scores, with the int8 graph that users get."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from rscount.counting.engine import Engine, input_spec_of
from rscount.counting.runtimes.openvino_cpu import cpu_runtime
from rscount.datasets.types import Dataset, LabelledImage
from rscount.imagery.view import View
from rscount.model.card import Card
from rscount.model.file import Model
from rscount.scoring.images import count_images, default_radius
from rscount.scoring.metrics import ImageResult, tally, true_counts
from rscount.support.machine import available_cores
from rscount.training.recipe import Recipe
from rscount.training.validation import choose_thresholds

_ENOUGH = 50
"""Validation objects of a class. With fewer, a few odd ones can put a threshold anywhere."""
_PRIOR, _BORROWED = 10, 300
"""How many validation objects the training ground's threshold weighs, and what it is set on."""
_BORROWED_PIXELS = 100e6


@dataclass(frozen=True)
class ThresholdFit:
    card: Card
    views: list[View]
    image_results: list[ImageResult]
    """Of the validation split."""


def fit_thresholds(
    draft: Model, dataset: Dataset, recipe: Recipe, *, progress: bool
) -> ThresholdFit:
    card, threads, held_out = draft.card, available_cores(), dataset.split("val")
    engine = Engine(cpu_runtime(draft, threads), card, card.thresholds, threads)
    radius = default_radius(held_out)

    def tried(images: Sequence[LabelledImage]) -> tuple[list[View], list[ImageResult]]:
        views = [View(image.scene, input_spec_of(card), recipe.bands) for image in images]
        return views, count_images(engine, images, views, radius, progress=progress)

    views, image_results = tried(held_out)
    thresholds = np.array(choose_thresholds(image_results, recipe, len(card.classes)))
    true = true_counts(image_results, len(card.classes))
    if (true < _ENOUGH).any() and recipe.threshold == "balanced":
        # Scores run high on ground that the model has trained on, so this is only an anchor.
        scarce = np.array(card.classes)[true < _ENOUGH]
        _, more = tried(_borrowed(dataset.split("train"), scarce.tolist(), card))
        anchors = np.array(choose_thresholds(more, recipe, len(card.classes)))
        thresholds += (true < _ENOUGH) * _PRIOR / (_PRIOR + true) * (anchors - thresholds)
    chosen = tuple(thresholds.round(7).tolist())
    scores = tally(image_results, chosen).scores()
    metrics = {"split": "val", "radius": str(radius), "images": len(held_out), **scores}
    return ThresholdFit(replace(card, thresholds=chosen, metrics=metrics), views, image_results)


def _borrowed(images: list[LabelledImage], classes: list[str], card: Card) -> list[LabelledImage]:
    """A random sample of training images that holds a few hundred of each class, if there are."""
    shuffled = [images[index] for index in np.random.default_rng(0).permutation(len(images))]
    held = np.cumsum([(i.objects.classes[:, None] == classes).sum(0) for i in shuffled], 0).min(1)
    pixels = np.array(list(accumulate(image.ground.area * card.scale**2 for image in shuffled)))
    return shuffled[: 1 + int(((held < _BORROWED) & (pixels < _BORROWED_PIXELS)).sum())]
