"""The two branches on their shared shallow module."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rscount.model.architecture import Architecture, Branch, stride_of
from rscount.network.heads import Maps, PeakHead, ProposalHead
from rscount.network.layers import ConvUnit, build_layers
from rscount.network.tokens import TokenAdapter

OF_THE_SHARED_TEACHER = ("teacher.", "adapters.")
"""How the names of its weights begin."""
IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_SPREAD = (58.395, 57.12, 57.375)


class BranchOutput(NamedTuple):
    groups: list[Tensor]
    """Feature groups, shallowest first: the paper's t3, t2, t1."""
    maps: Maps


class SharedModule(nn.Module):
    """The first layers, on raw 0–255 pixels."""

    mean: Tensor
    spread: Tensor

    def __init__(self, words: tuple[str, ...], bands: int) -> None:
        super().__init__()
        self.layers, self.channels = build_layers(words, bands)
        for name, values in (("mean", IMAGENET_MEAN), ("spread", IMAGENET_SPREAD)):
            per_band = [values[band % 3] for band in range(bands)]
            self.register_buffer(name, torch.tensor(per_band).view(1, bands, 1, 1))
        first = self.first
        self.border = first.conv.kernel_size[0] // 2
        first.conv.padding = (0, 0)
        self._is_one_unit_and_a_pool = words[1:] == ("pool",)

    @property
    def first(self) -> ConvUnit:
        unit = self.layers[0]
        assert isinstance(unit, ConvUnit)
        return unit

    def forward(self, pixels: Tensor) -> Tensor:
        if self.training and self._is_one_unit_and_a_pool:
            return self._pool_first(pixels)
        # Padding before normalising makes the outside black, as nodata is. Export can then fold
        # the normalisation into the first convolution and feed it bytes.
        padded = functional.pad(pixels, (self.border,) * 4)
        features: Tensor = self.layers((padded - self.mean) / self.spread)
        return features

    def _pool_first(self, pixels: Tensor) -> Tensor:
        """The same layers with the norm and the ReLU on a quarter of the values.

        Pooling commutes with them while no gain is negative, which `keep_monotonic` sees to.
        """
        conv, norm = self.first.conv, self.first.norm
        assert norm is not None
        kernel = conv.weight / self.spread
        bias = -(kernel * self.mean).sum((1, 2, 3))
        x = functional.conv2d(pixels, kernel, bias, conv.stride, self.border)
        features: Tensor = norm(self.layers[1](x))
        return features.relu_()

    def keep_monotonic(self) -> None:
        if self._is_one_unit_and_a_pool and self.first.norm is not None:
            self.first.norm.weight.data.clamp_(min=0)


class BranchModule(nn.Module):
    def __init__(
        self, architecture: Architecture, branch: Branch, channels: int, classes: int
    ) -> None:
        super().__init__()
        self.groups = nn.ModuleList()
        self.widths: list[int] = []
        for words in branch.groups:
            group, channels = build_layers(words, channels)
            self.groups.append(group)
            self.widths.append(channels)
        self.head: PeakHead | ProposalHead
        if architecture.heads == "peaks":
            self.head = PeakHead(branch, self.widths, classes, architecture.has_sizes)
        else:
            stride = stride_of(sum(branch.groups, architecture.shared))
            self.head = ProposalHead(branch, channels, classes, stride)

    def forward(self, x: Tensor) -> BranchOutput:
        groups = []
        for group in self.groups:
            x = group(x)
            groups.append(x)
        return BranchOutput(groups, self.head(groups))


class InferenceNet(nn.Module):
    """The shared module and one branch: what is exported."""

    def __init__(self, shared: SharedModule, branch: BranchModule) -> None:
        super().__init__()
        self.shared = shared
        self.branch = branch

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        """The named maps of B×C×H×W pixels."""
        return self.branch.head.named(self.branch(self.shared(pixels)).maps)


class ScaleEstimatingNet(InferenceNet):
    """A counter that also says how zoomed its pixels are, by a linear reading of its groups."""

    def __init__(self, net: InferenceNet, slopes: Tensor, intercept: float) -> None:
        super().__init__(net.shared, net.branch)
        self.readers = nn.ModuleList()
        for own in torch.split(slopes, net.branch.widths):
            reader = ConvUnit(len(own), 1, 1, norm=False, relu=False)
            share = torch.tensor([intercept / len(net.branch.widths)])
            reader.conv.load_state_dict({"weight": own.view(1, -1, 1, 1), "bias": share})
            self.readers.append(reader)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        groups, maps = self.branch(self.shared(pixels))
        zoom, *others = (
            read(group.mean((2, 3), True)) for read, group in zip(self.readers, groups, strict=True)
        )
        return self.branch.head.named(maps) | {"zoom": sum(others, zoom)}


class OnKLNet(nn.Module):
    def __init__(self, architecture: Architecture, bands: int, classes: int) -> None:
        super().__init__()
        self.architecture = architecture
        self.shared = SharedModule(architecture.shared, bands)
        self.teacher = self._new_branch(architecture.teacher, classes)
        self.student = self._new_branch(architecture.student, classes)
        self.adapters = self._new_adapters()
        self.token_adapter: TokenAdapter | None = None
        """While a DINOv2 teacher's tokens are taught."""

    def _new_branch(self, branch: Branch, classes: int) -> BranchModule:
        return BranchModule(self.architecture, branch, self.shared.channels, classes)

    def _new_adapters(self) -> nn.ModuleList:
        pairs = zip(self.student.widths, self.teacher.widths, strict=True)
        return nn.ModuleList(nn.Conv2d(narrow, wide, 1) for narrow, wide in pairs)

    def begin_teacher_as_student(self) -> None:
        """For a teacher that extends the student. Its further blocks begin by changing nothing."""
        self.teacher = self._new_branch(self.architecture.teacher, self.student.head.classes)
        self.teacher.load_state_dict(self.student.state_dict(), strict=False)
        for number, words in enumerate(self.architecture.student.groups):
            last_norm = f"groups.{number}.{len(words)}.body.1.norm.weight"
            nn.init.zeros_(self.teacher.get_parameter(last_norm))
        self.adapters = self._new_adapters()

    def adapt(self, groups: list[Tensor]) -> list[Tensor]:
        """The student's groups with the teacher's channel counts (Eq. 2)."""
        return [adapter(group) for adapter, group in zip(self.adapters, groups, strict=True)]

    def inference_net(self, branch: str | None = None) -> InferenceNet:
        """The branch that counts, or the one named, sharing this network's weights."""
        is_teacher = (branch or self.architecture.counter) == "teacher"
        return InferenceNet(self.shared, self.teacher if is_teacher else self.student)

    def initialise_gaussian(self, spread: float) -> None:
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.normal_(module.weight, std=spread)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)
