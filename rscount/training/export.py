"""A trained network as the parts of a model file."""

from collections.abc import Sequence

import numpy as np
import onnx
import safetensors.numpy
import safetensors.torch
import torch
from onnx.reference import ReferenceEvaluator
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from rscount.model import Part
from rscount.network.onkl import Counter, OnKLNet
from rscount.training.onnx_graph import measure, to_onnx, trace

_CHECK_SIDE = 32


def size_of(counter: Counter) -> tuple[int, float]:
    """Parameters, and billions of multiply-adds for 256×256 pixels."""
    pixels = torch.zeros(1, counter.shared.first.conv.in_channels, 64, 64)
    with FlopCounterMode(display=False) as flops, torch.no_grad():
        counter.eval()(pixels)
    gmacs = flops.get_total_flops() / 2 * 16 / 1e9
    return sum(parameter.numel() for parameter in counter.parameters()), round(gmacs, 3)


def export(network: OnKLNet, samples: Sequence[Tensor], ruled: Counter | None) -> dict[Part, bytes]:
    """`samples` are batches of typical pixels, which set the int8 ranges."""
    counter = network.cpu().counter()
    traced = trace(counter)
    graphs: dict[Part, bytes] = {
        "int8": to_onnx(traced, counter.shared, measure(traced, counter.shared, samples)),
        "float": to_onnx(trace(ruled or counter), counter.shared),
    }
    counting = ("shared.", network.architecture.counter + ".")
    # What only training needs is most of the file, and half precision is enough for it.
    weights = {
        name: (value if name.startswith(counting) or value.ndim < 4 else value.half()).contiguous()
        for name, value in network.state_dict().items()
    }
    check = _check_patch(graphs, counter.shared.first.conv.in_channels)
    return {**graphs, "weights": safetensors.torch.save(weights), "check": check}


def _check_patch(graphs: dict[Part, bytes], bands: int) -> bytes:
    """Drawn pixels, so that no imagery leaves in a model, with ONNX's own reference answers."""
    rng = np.random.default_rng(0)
    blocks = rng.integers(40, 216, (bands, 4, 4)).repeat(8, 1).repeat(8, 2)
    pixels = (blocks + rng.integers(-40, 40, (_CHECK_SIDE, _CHECK_SIDE))).astype(np.uint8)
    check = {"pixels": pixels}
    for precision, graph in graphs.items():
        reference = ReferenceEvaluator(onnx.load_from_string(graph))
        maps = reference.run(["scores", "offsets"], {"pixels": pixels[None]})
        check[precision] = np.ascontiguousarray(np.concatenate(list(maps), 1)[0])
    return safetensors.numpy.save(check)
