"""How long a run is, and its learning rate along the way."""

import math
from dataclasses import dataclass

from rscount.support.units import parse_seconds
from rscount.training.recipe import Recipe

_WARM_UP = 0.05
"""The share of a run over which the rate rises, while momentum and batch norms settle."""
_LEAST_LEFT = 0.3
"""The share of the time that the student gets even if the teacher overran."""
_COOL_DOWN = 0.7
"""The share of a run over which the rate falls to zero."""


@dataclass(frozen=True)
class Schedule:
    """The run ends at whichever limit comes first."""

    steps: float
    seconds: float

    @classmethod
    def of(
        cls, recipe: Recipe, steps_an_epoch: float, layout: str, few_labels: bool = False
    ) -> Schedule:
        seconds = parse_seconds(recipe.time) if recipe.time else math.inf
        epoch = steps_an_epoch * (2 if recipe.mode == "two-stage" else 1)
        if recipe.steps or recipe.epochs or recipe.time:
            by_epochs = math.ceil(recipe.epochs * epoch) if recipe.epochs else math.inf
            return cls(min(recipe.steps or math.inf, by_epochs), seconds)
        usual = recipe.rules.length
        epochs = usual.epochs_by_layout.get(layout, usual.epochs)
        return cls(max(usual.fewest_steps, math.ceil(epochs * epoch)), usual.seconds(few_labels))

    def after(self, seconds: float) -> Schedule:
        """What is left once the teacher has had its time."""
        return Schedule(self.steps, max(self.seconds - seconds, _LEAST_LEFT * self.seconds))

    def progress(self, step: int, seconds: float) -> float:
        return min(1.0, max(step / self.steps, seconds / self.seconds))


def learning_rate(recipe: Recipe, progress: float) -> float:
    if not recipe.decay:
        return recipe.learning_rate
    within_stage = progress * 2 % 1 if recipe.mode == "two-stage" else progress
    return recipe.learning_rate * rate_share(within_stage)


def rate_share(progress: float) -> float:
    """The share of the full rate at this point of a stage."""
    return min(0.01 + progress / _WARM_UP, 1, (1 - progress) / _COOL_DOWN)
