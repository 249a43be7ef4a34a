"""A trained network as the parts of a model file."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import safetensors.numpy
import safetensors.torch
import torch
from onnx.reference import ReferenceEvaluator
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from rscount.model.file import Part
from rscount.network.dinov2 import HEAD_PREFIX
from rscount.network.onkl import OF_THE_SHARED_TEACHER, InferenceNet, OnKLNet
from rscount.training.export.onnx_graph import measure, to_onnx, trace

_CHECK_SIDE = 32


def size_of(net: InferenceNet) -> tuple[int, float]:
    """Parameters, and billions of multiply-adds for 256×256 pixels."""
    pixels = torch.zeros(1, net.shared.first.conv.in_channels, 64, 64)
    with FlopCounterMode(display=False) as flops, torch.no_grad():
        net.eval()(pixels)
    gmacs = flops.get_total_flops() / 2 * 16 / 1e9
    return sum(parameter.numel() for parameter in net.parameters()), round(gmacs, 3)


def check_exportable(net: InferenceNet, sample: Tensor) -> None:
    """Export a network before it is trained, so that a layer with no ONNX form fails at once."""
    traced = trace(net)
    to_onnx(traced, net.shared, measure(traced, net.shared, [sample]))


def export(
    network: OnKLNet,
    samples: Sequence[Tensor],
    with_estimator: InferenceNet | None,
    teacher_head: Mapping[str, Tensor],
    *,
    trained_shared_teacher: bool = True,
) -> dict[Part, bytes]:
    """`samples` are batches of typical pixels, which set the int8 ranges."""
    net = network.cpu().inference_net()
    traced = trace(net)
    graphs: dict[Part, bytes] = {
        "int8": to_onnx(traced, net.shared, measure(traced, net.shared, samples)),
        "float": to_onnx(trace(with_estimator or net), net.shared),
    }
    head = {HEAD_PREFIX + name: value for name, value in teacher_head.items()}
    weights = network.state_dict() | head
    # Only training needs most of these, and half precision is enough for it.
    exact: tuple[str, ...] = ("shared.", network.architecture.counter + ".")
    if not trained_shared_teacher and network.architecture.teacher_extends_student:
        weights = {k: v for k, v in weights.items() if not k.startswith(OF_THE_SHARED_TEACHER)}
        exact = ("shared.",)
    weights = {
        name: (value if name.startswith(exact) or value.ndim < 4 else value.half()).contiguous()
        for name, value in weights.items()
    }
    check = _check_patch(graphs, net.shared.first.conv.in_channels)
    return {**graphs, "weights": safetensors.torch.save(weights), "check": check}


def _check_patch(graphs: dict[Part, bytes], bands: int) -> bytes:
    """Drawn pixels, so that no imagery leaves in a model, with ONNX's own reference answers."""
    rng = np.random.default_rng(0)
    blocks = rng.integers(40, 216, (bands, 4, 4)).repeat(8, 1).repeat(8, 2)
    pixels = (blocks + rng.integers(-40, 40, (_CHECK_SIDE, _CHECK_SIDE))).astype(np.uint8)
    check = {"pixels": pixels}
    for precision, graph in graphs.items():
        reference = ReferenceEvaluator(onnx.load_from_string(graph))
        names = [name for name in reference.output_names if name != "zoom"]
        maps = reference.run(names, {"pixels": pixels[None]})
        check[precision] = np.ascontiguousarray(np.concatenate(list(maps), 1)[0])
    return safetensors.numpy.save(check)
