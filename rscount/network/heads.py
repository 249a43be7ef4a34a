"""From feature groups to logits and offsets on the stride-4 grid."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rscount.model.architecture import GRID, Branch
from rscount.network.layers import ConvUnit

PROPOSAL_REACH = 100.0
"""P2PNet's scale from a raw regression output to pixels."""


class Maps(NamedTuple):
    logits: Tensor
    """B×K×h×w. Peaks have one channel a class; proposals have the background's first."""
    offsets: Tensor
    """B×2×h×w: x and y pixels from the centre of each cell."""

    def as_float(self) -> "Maps":
        return Maps(self.logits.float(), self.offsets.float())


class Head(nn.Module):
    def scores(self, logits: Tensor) -> Tensor:
        raise NotImplementedError

    def named(self, maps: Maps) -> dict[str, Tensor]:
        """The maps as a model gives them, under the names on its card."""
        return {"scores": self.scores(maps.logits), "offsets": maps.offsets}


class PeakHead(Head):
    """A top-down path to the shallowest group, then one score map a class."""

    def __init__(self, branch: Branch, widths: list[int], classes: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(ConvUnit(width, branch.neck, 1) for width in widths[1:])
        self.finest = (
            nn.Identity() if widths[0] == branch.neck else ConvUnit(widths[0], branch.neck, 1)
        )
        channels = (branch.neck, *branch.head)
        self.hidden = nn.Sequential(*map(ConvUnit, channels, channels[1:]))
        self.out = ConvUnit(channels[-1], classes + 2, 1, norm=False, relu=False)
        self.classes = classes
        assert self.out.conv.bias is not None
        with torch.no_grad():
            self.out.conv.weight *= 0.1
            self.out.conv.bias[:classes] = -3.0  # Most ground is background.

    def forward(self, groups: list[Tensor]) -> Maps:
        laterals = [self.finest(groups[0])]
        laterals += [unit(groups[depth]) for depth, unit in enumerate(self.laterals, 1)]
        x = laterals.pop()
        for lateral in reversed(laterals):
            x = lateral + functional.interpolate(x, scale_factor=2.0, mode="nearest")
        raw = self.out(self.hidden(x))
        return Maps(raw[:, : self.classes], raw[:, self.classes :] * float(GRID))

    def scores(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def class_outputs(self, classes: list[int]) -> tuple[str, list[int]]:
        """The layer that depends on the classes, and its outputs that a head of these keeps."""
        return "out", [*classes, self.classes, self.classes + 1]


class ProposalHead(Head):
    """P2PNet's classification and regression heads on the deepest group."""

    def __init__(self, branch: Branch, width: int, classes: int, stride: int) -> None:
        super().__init__()
        self.neck = ConvUnit(width, branch.neck, 1, norm=False) if branch.neck else nn.Identity()
        self.anchors_a_side = stride // GRID
        self.classes = classes
        channels = (branch.neck or width, *branch.head)
        self.classify = self._head(channels, classes + 1)
        self.regress = self._head(channels, 2)

    def _head(self, channels: tuple[int, ...], outputs: int) -> nn.Sequential:
        hidden = [ConvUnit(a, b, norm=False) for a, b in pairwise(channels)]
        last = ConvUnit(channels[-1], outputs * self.anchors_a_side**2, norm=False, relu=False)
        return nn.Sequential(*hidden, last, nn.PixelShuffle(self.anchors_a_side))

    def forward(self, groups: list[Tensor]) -> Maps:
        x = self.neck(groups[-1])
        return Maps(self.classify(x), self.regress(x) * PROPOSAL_REACH)

    def scores(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)[:, 1 : self.classes + 1]

    def class_outputs(self, classes: list[int]) -> tuple[str, list[int]]:
        anchors = self.anchors_a_side**2
        planes = [0, *(number + 1 for number in classes)]
        outputs = [plane * anchors + anchor for plane in planes for anchor in range(anchors)]
        return f"classify.{len(self.classify) - 2}", outputs
