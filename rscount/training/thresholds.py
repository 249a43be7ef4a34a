"""Setting a finished model's thresholds and scores, with the int8 graph that users get."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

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
from rscount.training.checkpoint import Progress
from rscount.training.data.cache import CachedRegion
from rscount.training.teaching.labelling import sure_points
from rscount.training.validation import choose_thresholds, count_regions

_CLAIMS = (0.36, 0.24, 0.48)
"""Cars are parked closer than their own length, while a large roof draws points far apart."""
_ENOUGH = 50
"""Validation objects of a class. With fewer, a few odd ones can put a threshold anywhere."""
_ANCHOR_WEIGHT = 10
"""How many held-out objects weigh as much as the threshold that balances the training ground."""
_BORROWED = 300
"""Objects of a class that are enough to set that one."""
_BORROWED_PIXELS = 100e6
"""A few seconds of counting."""


@dataclass(frozen=True)
class ThresholdFit:
    card: Card
    views: list[View]
    image_results: list[ImageResult]
    """Of the validation split; or, with few labels, of some images that were trained on."""


def fit_thresholds(
    draft: Model,
    dataset: Dataset,
    state: Progress,
    taught: Sequence[CachedRegion],
    *,
    progress: bool,
) -> ThresholdFit:
    """Thresholds at which misses and false hits cancel, on ground whose labels were not learnt.

    That is the validation split. With few labels it is some `taught` ground, where the count is
    made the teacher's; or else the fold that was held out for most of the run.
    """
    card, plan, threads = draft.card, state.plan, available_cores()
    recipe, classes = plan.recipe, len(card.classes)
    runtime = cpu_runtime(draft, threads)
    training = dataset.split("train") + (dataset.split("val") if plan.few_labels else [])
    shown = _borrowed(training, card.classes, card) if plan.few_labels else dataset.split("val")
    radius = default_radius(shown)

    def engine_of(card: Card) -> Engine:
        return Engine(runtime, card, card.thresholds, threads)

    def counted(
        card: Card, images: Sequence[LabelledImage]
    ) -> tuple[list[View], list[ImageResult]]:
        views = [View(image.scene, input_spec_of(card), recipe.bands) for image in images]
        return views, count_images(engine_of(card), images, views, radius, progress=progress)

    def f1_with(card: Card) -> float:
        _, results = counted(card, shown)
        return tally(results, choose_thresholds(results, recipe, classes)).scores()["f1"]

    if card.architecture.has_sizes and not plan.few_labels:
        card = max((replace(card, claim=claim) for claim in _CLAIMS), key=f1_with)
    views, image_results = counted(card, shown)
    metrics: dict[str, Any]
    if not plan.few_labels:
        thresholds = choose_thresholds(image_results, recipe, classes)
        evidence = true_counts(image_results, classes)
        metrics = {"split": "val"}
    elif state.teacher is not None:
        agreed = count_regions(engine_of(card), [sure_points(cached) for cached in taught])
        thresholds = choose_thresholds(agreed, recipe, classes)
        evidence = true_counts(agreed, classes)
        metrics = {"split": "teacher, cross-validated", **state.teacher.scores}
    else:
        assert state.held_out is not None
        thresholds = state.held_out.thresholds
        evidence = np.array(state.held_out_objects)
        metrics = {"split": "a fold, before it was trained on", **state.held_out.scores}

    chosen, is_scarce = np.array(thresholds), evidence < _ENOUGH
    if is_scarce.any() and recipe.threshold == "balanced":
        # Scores run high on ground that the model has trained on, so this is only an anchor.
        scarce = np.array(card.classes)[is_scarce].tolist()
        trained = (
            image_results
            if plan.few_labels
            else counted(card, _borrowed(training, scarce, card))[1]
        )
        anchors = np.array(choose_thresholds(trained, recipe, classes))
        chosen += is_scarce * _ANCHOR_WEIGHT / (_ANCHOR_WEIGHT + evidence) * (anchors - chosen)
    thresholds = tuple(chosen.round(7).tolist())
    if not plan.few_labels:
        metrics |= tally(image_results, thresholds).scores()
    metrics |= {"radius": str(radius), "images": len(training if plan.few_labels else shown)}
    return ThresholdFit(replace(card, thresholds=thresholds, metrics=metrics), views, image_results)


def _borrowed(
    images: list[LabelledImage], classes: Sequence[str], card: Card
) -> list[LabelledImage]:
    """A random sample of training images that holds a few hundred of each class, if there are."""
    shuffled = [images[index] for index in np.random.default_rng(0).permutation(len(images))]
    counts = [(image.objects.classes[:, None] == list(classes)).sum(0) for image in shuffled]
    held = np.cumsum(counts, 0).min(1)
    pixels = np.array(list(accumulate(image.ground.area * card.scale**2 for image in shuffled)))
    return shuffled[: 1 + int(((held < _BORROWED) & (pixels < _BORROWED_PIXELS)).sum())]
