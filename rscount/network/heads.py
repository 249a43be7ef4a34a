"""From feature groups to logits and offsets on the stride-4 grid."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rscount.model.architecture import GRID, Branch
from rscount.network.layers import ConvUnit, build_layers

PROPOSAL_REACH = 100.0
"""P2PNet's scale from a raw regression output to pixels."""


class Maps(NamedTuple):
    logits: Tensor
    """B×K×h×w. Peaks have one channel a class; proposals have the background's first."""
    offsets: Tensor
    """B×2×h×w: x and y pixels from the centre of each cell."""

    sizes: Tensor | None = None
    """B×3×h×w: the log of each object's size, and its elongation."""

    def as_float(self) -> Maps:
        sizes = None if self.sizes is None else self.sizes.float()
        return Maps(self.logits.float(), self.offsets.float(), sizes)


class Head(nn.Module):
    def scores(self, logits: Tensor) -> Tensor:
        raise NotImplementedError

    def named(self, maps: Maps) -> dict[str, Tensor]:
        """The maps as a model gives them, under the names on its card."""
        named = {"scores": self.scores(maps.logits), "offsets": maps.offsets}
        return named if maps.sizes is None else named | {"sizes": maps.sizes}


class PeakHead(Head):
    """A top-down path to the shallowest group, then one score map a class."""

    def __init__(self, branch: Branch, widths: list[int], classes: int, has_sizes: bool) -> None:
        super().__init__()
        channels, laterals, paths = branch.neck, [], []
        top_down = branch.top_down or ((),) * (len(widths) - 1)
        for width, words in zip(widths[:0:-1], top_down[::-1], strict=True):
            laterals.append(ConvUnit(width, channels, 1))
            path, channels = build_layers(words, channels)
            paths.append(path)
        self.laterals, self.paths = nn.ModuleList(laterals[::-1]), nn.ModuleList(paths[::-1])
        self.finest = nn.Identity() if widths[0] == channels else ConvUnit(widths[0], channels, 1)
        hidden = (channels, *branch.head)
        self.hidden = nn.Sequential(*map(ConvUnit, hidden, hidden[1:], strict=False))
        self.classes, self.has_sizes = classes, has_sizes
        outputs = classes + (5 if has_sizes else 2)
        self.out = ConvUnit(hidden[-1], outputs, 1, norm=False, relu=False)
        assert self.out.conv.bias is not None
        with torch.no_grad():
            self.out.conv.weight *= 0.1
            self.out.conv.bias[:classes] = -3.0  # Most ground is background.
            self.out.conv.bias[classes:] = 0

    def forward(self, groups: list[Tensor]) -> Maps:
        x = self.paths[-1](self.laterals[-1](groups[-1]))
        for depth in reversed(range(len(self.laterals) - 1)):
            x = self.paths[depth](self.laterals[depth](groups[depth + 1]) + _doubled(x))
        raw = self.out(self.hidden(self.finest(groups[0]) + _doubled(x)))
        sizes_at = self.classes + 2
        logits, offsets = raw[:, : self.classes], raw[:, self.classes : sizes_at] * float(GRID)
        return Maps(logits, offsets, raw[:, sizes_at:] if self.has_sizes else None)

    def scores(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def class_outputs(self, classes: list[int]) -> tuple[str, list[int]]:
        """The layer that depends on the classes, and its outputs that a head of these keeps."""
        return "out", [*classes, *range(self.classes, self.out.conv.out_channels)]


def _doubled(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2.0, mode="nearest")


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
