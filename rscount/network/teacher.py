"""What a student needs of its teacher: pixels go in, and features and maps come out."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from rscount.network.onkl import BranchOutput, OnKLNet


class Teacher(Protocol):
    """Its weights need not be part of the network that is trained, nor of the model file."""

    def __call__(self, pixels: Tensor, shared: Tensor | None = None) -> BranchOutput:
        """Look at B×C×H×W pixels from 0 to 255.

        `shared` is what the student's shared module made of them, if that is at hand.
        """


@dataclass(frozen=True)
class SharedTeacher:
    """The paper's teacher: a wider branch on the student's own first layers."""

    network: OnKLNet

    def __call__(self, pixels: Tensor, shared: Tensor | None = None) -> BranchOutput:
        base = self.network.shared(pixels) if shared is None else shared
        output: BranchOutput = self.network.teacher(base)
        return output
