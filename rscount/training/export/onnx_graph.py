"""The counting branch as an ONNX graph, in float or int8.

The graph takes `pixels` (1×bands×H×W, uint8) and gives `scores` (1×classes×H/4×W/4) and
`offsets` (1×2×H/4×W/4, in pixels), and `sizes` (1×3×H/4×W/4) if it has learnt them.
 With a scale estimator, the float graph adds `zoom`.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, fx, nn
from torch.nn import functional

from rscount.imagery.pixels import Floats
from rscount.network.layers import ConvUnit
from rscount.network.onkl import InferenceNet, SharedModule
from rscount.training.export.rounding import patch_moments, round_with_feedback

OPSET = 19
# 7-bit weights: CPUs without VNNI add pairs of products in 16 bits, and 8-bit weights saturate.
WEIGHT_LIMIT = 63
# Not 1: OpenVINO would drop that step and run the first convolution in float.
PIXEL_STEP = 1 / 255
CALIBRATION_QUANTILE = 0.99995


class Statistics(NamedTuple):
    """What int8 needs to know of typical pixels."""

    ranges: dict[str, float]
    """The largest magnitude to represent, for each tensor of the traced branch."""
    moments: Floats
    """Of the first layer's inputs."""


def trace(net: InferenceNet) -> fx.GraphModule:
    class UnitTracer(fx.Tracer):
        def is_leaf_module(self, module: nn.Module, name: str) -> bool:
            return isinstance(module, ConvUnit) or super().is_leaf_module(module, name)

    return fx.GraphModule(net.eval(), UnitTracer().trace(net))


def measure(traced: fx.GraphModule, shared: SharedModule, batches: Sequence[Tensor]) -> Statistics:
    seen: dict[str, list[float]] = {}

    class Observer(fx.Interpreter):
        def run_node(self, node: fx.Node) -> Any:
            value = super().run_node(node)
            if isinstance(value, Tensor):
                magnitudes = value.abs().flatten()
                outliers = int(len(magnitudes) * (1 - CALIBRATION_QUANTILE)) + 1
                seen.setdefault(node.name, []).append(float(magnitudes.topk(outliers).values[-1]))
            return value

    with torch.no_grad():
        for batch in batches:
            Observer(traced).run(batch)
    ranges = {name: max(*values, 1e-6) for name, values in seen.items()}
    return Statistics(ranges, patch_moments(shared.first.conv, batches))


def to_onnx(traced: fx.GraphModule, shared: SharedModule, int8: Statistics | None = None) -> bytes:
    return bytes(_Writer(traced, shared, int8).model().SerializeToString())


class _Writer:
    def __init__(
        self, traced: fx.GraphModule, shared: SharedModule, int8: Statistics | None
    ) -> None:
        self.traced, self.shared, self.int8 = traced, shared, int8
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.names: dict[fx.Node, str] = {}
        self.steps: dict[fx.Node, float] = {}
        # Channels are sliced under a fifth axis. That makes OpenVINO lay them out as planes first,
        # where the last steps are ten times as fast.
        self.lifted: dict[str, str] = {}

    def model(self) -> onnx.ModelProto:
        *body, output = self.traced.graph.nodes
        # The first unit swallows the padding and normalisation that come before it.
        start = next(i for i, node in enumerate(body) if node.op == "call_module")
        for node in body[start:]:
            self.names[node] = self._translate(node)
        outputs = []
        for name, node in output.args[0].items():
            x = self.names[node]
            if operator.getitem in (node.target, node.all_input_nodes[0].target):
                x = self._op("Squeeze", x, self._axis_zero())
            self.nodes.append(helper.make_node("Identity", [x], [name]))
            shape: list[Any] = [1] * 4 if name == "zoom" else [1, None, "rows", "cols"]
            outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        shape = [1, self.shared.first.conv.in_channels, "height", "width"]
        pixels = helper.make_tensor_value_info("pixels", TensorProto.UINT8, shape)
        graph = helper.make_graph(self.nodes, "rscount", [pixels], outputs, self.constants)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=9
        )

    def _translate(self, node: fx.Node) -> str:
        source = node.all_input_nodes[0]
        x = self.names.get(source, "")
        module = self.traced.get_submodule(str(node.target)) if node.op == "call_module" else None
        match module, node.target, node.args:
            case ConvUnit() as unit, _, _:
                return self._convolution(node, unit)
            case nn.MaxPool2d(kernel_size=kernel, padding=pad), _, _:
                pooled = self._op(
                    "MaxPool", x, kernel_shape=[kernel] * 2, strides=[2, 2], pads=[pad] * 4
                )
                return self._rearranged(node, pooled)
            case nn.Identity(), _, _:
                return self._rearranged(node, x)
            case nn.PixelShuffle(upscale_factor=side), _, _:
                return self._op("DepthToSpace", x, blocksize=side, mode="CRD")
            case _, functional.interpolate, _:
                doubling = self._constant([1, 1, 2, 2])
                resized = self._op(
                    "Resize",
                    x,
                    "",
                    doubling,
                    mode="nearest",
                    nearest_mode="floor",
                    coordinate_transformation_mode="asymmetric",
                )
                return self._rearranged(node, resized)
            case _, operator.add, (fx.Node() as left, fx.Node() as right):
                total = self._op("Add", self.names[left], self.names[right])
                return (
                    total if next(iter(node.users)).target == "relu" else self._stored(node, total)
                )
            case _, "relu", _:
                return self._stored(node, self._op("Relu", x))
            case _, operator.mul, (_, float(factor)):
                return self._op("Mul", x, self._constant(factor))
            case _, operator.getitem, (_, (_, slice() as channels)):
                bounds = (channels.start or 0, channels.stop or 2**31, 2)
                lifted = self.lifted.get(x) or self._op("Unsqueeze", x, self._axis_zero())
                self.lifted[x] = lifted
                return self._op("Slice", lifted, *(self._constant([b], np.int64) for b in bounds))
            case _, "mean", _:
                return self._op("ReduceMean", x, self._constant([2, 3], np.int64))
            case _, "sigmoid", _:
                return self._op("Sigmoid", x)
            case _, "softmax", _:
                return self._op("Softmax", x, axis=1)
        raise NotImplementedError(f"no ONNX form for {node.format_node()}")

    def _convolution(self, node: fx.Node, unit: ConvUnit) -> str:
        weight, bias = _fold_norm(unit)
        if unit is self.shared.first:
            weight = weight / self.shared.spread.numpy()
            bias = bias - (weight * self.shared.mean.numpy()).sum((1, 2, 3))
            x, step, weight = self._pixels(), PIXEL_STEP, weight / PIXEL_STEP
        else:
            source = node.all_input_nodes[0]
            x, step = self.names[source], self.steps.get(source, 1.0)
        is_last = unit.norm is None and not unit.relu
        # The last layer stays float: rounding there would move points and tie scores.
        if self.int8 is None or is_last:
            operands = self._constant(weight), self._constant(bias)
        else:
            operands = self._quantised_operands(
                weight, bias, step, self.int8.moments if unit is self.shared.first else None
            )
        pad, stride = weight.shape[-1] // 2, unit.conv.stride
        y = self._op("Conv", x, *operands, pads=[pad] * 4, strides=list(stride))
        return self._stored(node, self._op("Relu", y)) if unit.relu else y

    def _quantised_operands(
        self,
        weight: NDArray[np.float32],
        bias: NDArray[np.float32],
        step: float,
        moments: Floats | None,
    ) -> tuple[str, str]:
        steps = np.abs(weight).max((1, 2, 3)) / WEIGHT_LIMIT
        # A nearly dead channel must not push its bias past int32.
        steps = np.maximum(steps, np.abs(bias) / step / 2**30 + 1e-12)
        if moments is None:
            rounded, shift = np.rint(weight / steps[:, None, None, None]), bias.astype(float)
        else:
            rounded, shift = round_with_feedback(weight, bias, steps, moments, WEIGHT_LIMIT)
        levels = self._constant(rounded, np.int8)
        zeros = self._constant(np.zeros(len(steps)), np.int8)
        bias_levels = self._constant(
            np.rint(shift / (steps * step)).clip(-(2**30), 2**30), np.int32
        )
        return (
            self._op("DequantizeLinear", levels, self._constant(steps), zeros, axis=0),
            self._op("DequantizeLinear", bias_levels, self._constant(steps * step), axis=0),
        )

    def _pixels(self) -> str:
        pixels = self._op("Cast", "pixels", to=TensorProto.FLOAT)
        scaled = self._op("Mul", pixels, self._constant(PIXEL_STEP))
        return scaled if self.int8 is None else self._rounded(scaled, PIXEL_STEP)

    def _stored(self, node: fx.Node, x: str) -> str:
        """A non-negative activation, rounded to bytes in the int8 graph."""
        if self.int8 is None:
            return x
        self.steps[node] = self.int8.ranges[node.name] / 255
        return self._rounded(x, self.steps[node])

    def _rearranged(self, node: fx.Node, x: str) -> str:
        """The output of a layer that only selects values, and so keeps its input's step."""
        if self.int8 is None:
            return x
        self.steps[node] = self.steps[node.all_input_nodes[0]]
        return self._rounded(x, self.steps[node])

    def _rounded(self, x: str, step: float) -> str:
        grid = self._constant(step), self._constant(0, np.uint8)
        return self._op("DequantizeLinear", self._op("QuantizeLinear", x, *grid), *grid)

    def _axis_zero(self) -> str:
        return self._constant([0], np.int64)

    def _constant(self, value: Any, dtype: type = np.float32) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value).astype(dtype), name))
        return name

    def _op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, list(inputs), [name], name, **attributes))
        return name


def _fold_norm(unit: ConvUnit) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    conv = unit.conv if unit.norm is None else nn.utils.fuse_conv_bn_eval(unit.conv, unit.norm)
    assert conv.bias is not None
    return conv.weight.detach().numpy(), conv.bias.detach().numpy()
