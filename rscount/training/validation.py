"""Scoring the network while it trains, through the tiler, decoder and merger of `predict`."""

import math
from collections.abc import Sequence

import numpy as np

from rscount.counting.engine import Engine, Job
from rscount.counting.torch_runtime import TorchRuntime
from rscount.metrics import FLOOR, Trial, balanced_thresholds, tally
from rscount.model import Card
from rscount.network.onkl import Counter
from rscount.training.recipe import Recipe
from rscount.training.store import Piece
from rscount.trials import fill_trials


def choose_thresholds(trials: Sequence[Trial], recipe: Recipe, classes: int) -> tuple[float, ...]:
    if recipe.threshold == "balanced":
        return balanced_thresholds(trials, classes)
    return (recipe.threshold,) * classes


def lowest_thresholds(recipe: Recipe, classes: int) -> list[float]:
    """Low enough that `choose_thresholds` sees every point that it may keep."""
    return [FLOOR if recipe.threshold == "balanced" else recipe.threshold] * classes


def validate(
    counter: Counter, card: Card, pieces: Sequence[Piece], recipe: Recipe
) -> dict[str, float]:
    trials = [
        Trial(
            [], piece.points[:, :2].astype(float), piece.points[:, 2].astype(np.intp), piece.radius
        )
        for piece in pieces
    ]
    classes = len(card.classes)
    engine = Engine(TorchRuntime(counter), card, lowest_thresholds(recipe, classes))
    fill_trials(engine, [Job(piece, piece.region) for piece in pieces], trials)
    return tally(trials, choose_thresholds(trials, recipe, classes)).scores()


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
