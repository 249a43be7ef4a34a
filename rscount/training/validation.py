"""Scoring a network on cached ground, through the tiler, decoder and merger of `predict`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rscount.counting.engine import Engine, Job
from rscount.counting.runtimes.pytorch import TorchRuntime
from rscount.model.card import Card
from rscount.network.onkl import InferenceNet
from rscount.scoring.images import fill_image_results
from rscount.scoring.metrics import FLOOR, ImageResult, balanced_thresholds, tally
from rscount.training.data.cache import CachedRegion
from rscount.training.recipe import Recipe


class Validation(NamedTuple):
    scores: dict[str, float]
    thresholds: tuple[float, ...]
    """At which those were reached."""


def choose_thresholds(
    image_results: Sequence[ImageResult], recipe: Recipe, classes: int
) -> tuple[float, ...]:
    if recipe.threshold == "balanced":
        return balanced_thresholds(image_results, classes, recipe.surplus)
    return (recipe.threshold,) * classes


def lowest_thresholds(recipe: Recipe, classes: int) -> list[float]:
    """Low enough that `choose_thresholds` sees every point that it may keep."""
    return [FLOOR if recipe.threshold == "balanced" else recipe.threshold] * classes


def unscored(cached: CachedRegion) -> ImageResult:
    """A region's labels, with no passes yet."""
    xy, classes = cached.points["xy"].astype(float), cached.points["class"].astype(np.intp)
    return ImageResult([], xy, classes, cached.radius)


def count_regions(engine: Engine, regions: Sequence[CachedRegion]) -> list[ImageResult]:
    image_results = [unscored(cached) for cached in regions]
    fill_image_results(engine, [Job(cached, cached.region) for cached in regions], image_results)
    return image_results


def validate(
    net: InferenceNet, card: Card, regions: Sequence[CachedRegion], recipe: Recipe
) -> Validation:
    classes = len(card.classes)
    engine = Engine(TorchRuntime(net), card, lowest_thresholds(recipe, classes))
    image_results = count_regions(engine, regions)
    thresholds = choose_thresholds(image_results, recipe, classes)
    return Validation(tally(image_results, thresholds).scores(), thresholds)


def is_worth_keeping(
    scores: dict[str, float], earlier: Sequence[dict[str, float]], recipe: Recipe
) -> bool:
    """A fixed threshold is judged by its count, as in the paper; a balanced one by its matches.

    Later weights are usually better, so they are kept unless validation says otherwise by more
    than its own noise.
    """
    if recipe.threshold != "balanced":
        return all(scores["mae"] <= other["mae"] for other in earlier)
    best = max((other["f1"] for other in earlier), default=0.0)
    return scores["f1"] >= best - math.sqrt(best * (1 - best) / max(scores["true"], 1))
