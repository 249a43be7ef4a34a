"""The layer specification that a model card stores, readable without torch.

A layer is a word such as `conv32`, `conv32/2` (stride 2), `point32` (1×1) or `pool`. Cards spell
out every layer, so a model file still builds after the presets change.
"""

import math
import re
from dataclasses import dataclass, replace
from typing import Literal

GRID = 4
"""Pixels a side of one cell of the score and offset maps."""

UNIT_SIZE = 16.0
"""The `sizes` map gives the log of an object's side over this many pixels."""

Heads = Literal["peaks", "proposals"]

_LAYER = re.compile(r"(conv|point|stem|basic|bottleneck)([1-9]\d{0,3})(?:/([24]))?|(pool|widepool)")


@dataclass(frozen=True)
class LayerSpec:
    kind: str
    channels: int
    stride: int

    @classmethod
    def parse(cls, word: str) -> LayerSpec:
        match = _LAYER.fullmatch(word)
        if match is None:
            raise ValueError(f"unknown layer {word!r}")
        kind, channels, stride, pool = match.groups()
        return cls(pool, 0, 2) if pool else cls(kind, int(channels), int(stride or 1))


def stride_of(words: tuple[str, ...]) -> int:
    return math.prod(LayerSpec.parse(word).stride for word in words)


@dataclass(frozen=True)
class Branch:
    """The teacher or the student: feature groups, shallowest first, then a neck and heads."""

    groups: tuple[tuple[str, ...], ...]
    neck: int
    """Channels of the 1×1 convolutions after the groups; 0 for none."""
    head: tuple[int, ...]
    """Channels of the hidden 3×3 convolutions of a head."""
    top_down: tuple[tuple[str, ...], ...] = ()
    """Layers on the way back from the deepest group, at each group but the first, shallowest
    first. Only peak heads have such a path."""

    def deepened(self) -> Branch:
        """With one more block in each group: a shared teacher that can begin as this student."""
        groups = [(*words, f"basic{LayerSpec.parse(words[-1]).channels}") for words in self.groups]
        return replace(self, groups=tuple(groups))


@dataclass(frozen=True)
class Architecture:
    shared: tuple[str, ...]
    teacher: Branch
    student: Branch
    heads: Heads
    """`peaks`: a top-down path and one score map a class. `proposals`: P2PNet's two heads."""
    counter: Literal["student", "teacher"] = "student"
    """The branch that is exported and counts."""

    has_sizes: bool = False
    """Whether the heads give each object's size."""

    @property
    def maps(self) -> tuple[str, ...]:
        return ("scores", "offsets", "sizes") if self.has_sizes else ("scores", "offsets")

    @property
    def teacher_extends_student(self) -> bool:
        """If so, a model file may leave out a shared teacher that was not trained."""
        return self.teacher == self.student.deepened()

    @property
    def stride(self) -> int:
        """Windows that start on multiples of this give the same maps where they overlap."""
        return stride_of(sum(self.student.groups, self.shared))
