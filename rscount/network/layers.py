"""Torch modules for the words of a layer specification."""

from torch import Tensor, nn

from rscount.model.architecture import LayerSpec

_KERNELS = {"point": 1, "conv": 3, "stem": 7}


class ConvUnit(nn.Module):
    """A convolution with its batch norm and ReLU: the unit that export folds and quantises."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 3,
        stride: int = 1,
        *,
        norm: bool = True,
        relu: bool = True,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=not norm)
        self.norm = nn.BatchNorm2d(outputs) if norm else None
        self.relu = relu

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.conv(x) if self.norm is None else self.norm(self.conv(x))
        return y.relu_() if self.relu else y


class Residual(nn.Module):
    """A ResNet block: `basic` or `bottleneck`."""

    def __init__(self, inputs: int, layer: LayerSpec) -> None:
        super().__init__()
        outputs, stride = layer.channels, layer.stride
        if layer.kind == "basic":
            units = [ConvUnit(inputs, outputs, 3, stride), ConvUnit(outputs, outputs, relu=False)]
        else:
            narrow = max(1, outputs // 4)
            units = [
                ConvUnit(inputs, narrow, 1),
                ConvUnit(narrow, narrow, 3, stride),
                ConvUnit(narrow, outputs, 1, relu=False),
            ]
        self.body = nn.Sequential(*units)
        reshapes = stride != 1 or inputs != outputs
        self.shortcut = ConvUnit(inputs, outputs, 1, stride, relu=False) if reshapes else None

    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = self.body(x) + (x if self.shortcut is None else self.shortcut(x))
        return total.relu()


def build_layers(words: tuple[str, ...], channels: int) -> tuple[nn.Sequential, int]:
    """The modules for `words`, given `channels` in, and how many channels come out."""
    modules: list[nn.Module] = []
    for layer in map(LayerSpec.parse, words):
        if layer.kind == "pool":
            modules.append(nn.MaxPool2d(2, 2, 0))
        elif layer.kind == "widepool":
            modules.append(nn.MaxPool2d(3, 2, 1))
        elif layer.kind in _KERNELS:
            kernel = _KERNELS[layer.kind]
            modules.append(ConvUnit(channels, layer.channels, kernel, layer.stride))
        else:
            modules.append(Residual(channels, layer))
        channels = layer.channels or channels
    return nn.Sequential(*modules), channels
