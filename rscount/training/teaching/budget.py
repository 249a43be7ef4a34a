"""How much the teacher does: in proportion to the run, and within a share of its time."""

import math
import time
from dataclasses import dataclass

from rscount.support.units import parse_seconds
from rscount.training.recipe import Recipe

_SHARE_OF_TIME = 0.45
"""The most of a run that the teacher may take. The student needs the rest to learn it all."""
_STEPS_A_SECOND = 20
"""About what two cores do, to size the teacher's work for a run that is given only a time."""
_USUAL_STEPS = {True: 3000, False: 12_000}
"""What a run of default length comes to, with few labels and with many."""
_FULL_EFFORT_STEPS = 1000
"""A shorter run is a trial, and its teacher does less in proportion."""
_CROPS = (240, 2400)
"""Fewer left the head worse. More would hold over a gigabyte of tokens."""
_CROPS_AN_OBJECT = 0.5
_HEAD_STEPS_A_CROP = 1.0
"""Each crop is then seen about eight times."""
_PASSES = 60
"""A run's crops hold this many times the unlabelled ground, and about half of them show it."""


@dataclass(frozen=True)
class Budget:
    crops: int
    """Of labelled ground, whose tokens are kept for training the heads."""
    head_steps: int
    pixels: float
    """Of unlabelled ground."""
    seconds: float

    @classmethod
    def of(cls, recipe: Recipe, objects: int, *, few_labels: bool) -> Budget:
        seconds = parse_seconds(recipe.time) if recipe.time else math.inf
        steps = min(recipe.steps or math.inf, seconds * _STEPS_A_SECOND)
        if steps == math.inf:
            steps = _USUAL_STEPS[few_labels]
            if not recipe.epochs:
                seconds = recipe.rules.length.seconds(few_labels)
        effort = min(1, steps / _FULL_EFFORT_STEPS)
        fewest, most = _CROPS
        crops = min(max(objects * _CROPS_AN_OBJECT, fewest), most, max(steps / 4, fewest))
        return cls(
            crops=math.ceil(crops * effort),
            head_steps=math.ceil(crops * effort * _HEAD_STEPS_A_CROP),
            pixels=steps * recipe.batch * recipe.crop**2 / _PASSES,
            seconds=seconds * _SHARE_OF_TIME,
        )


class Deadline:
    """A moment by which a stage of the teacher's work must end, however slow the machine."""

    def __init__(self, seconds: float) -> None:
        self._start, self._seconds = time.monotonic(), max(seconds, 1e-9)

    @property
    def used(self) -> float:
        """The share of the time that has passed."""
        return (time.monotonic() - self._start) / self._seconds

    def part(self, share: float) -> Deadline:
        """For that share of the time that is left."""
        if self._seconds == math.inf:
            return self
        return Deadline(self._seconds * (1 - self.used) * share)
