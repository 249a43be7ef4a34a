"""Running a model's ONNX graph on the CPU with OpenVINO."""

import io
import logging
import math
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import safetensors.numpy

from rscount.errors import ModelError, reason
from rscount.imagery.pixels import Bytes
from rscount.model.architecture import GRID
from rscount.model.file import Model, damaged

if TYPE_CHECKING:  # Decoding's libraries can load while the model compiles.
    from rscount.counting.decoding import NamedMaps

# OpenVINO reports usage when it is imported, unless its telemetry package cannot be.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino  # noqa: E402
from openvino.frontend import FrontEndManager  # noqa: E402

log = logging.getLogger(__name__)

Precision = Literal["int8", "float"]

CHECK_TOLERANCE = 0.2
"""Of the maps' own spread. Rounding stays far below it; a faulty kernel lands far above."""
_OPERATIONS = frozenset({
    "Parameter", "Result", "Constant", "Convert", "ConvertLike", "Convolution", "Add", "Subtract",
    "Multiply", "Divide", "Relu", "Sigmoid", "Softmax", "MaxPool", "Interpolate", "DepthToSpace",
    "FakeQuantize", "Slice", "Reshape", "ShapeOf", "Concat", "Broadcast", "Identity",
    "ReduceMean", "Squeeze", "Unsqueeze",
})  # fmt: skip
_VALUES_A_PIXEL = 128
"""Twice what the largest recipe's feature maps need."""
_VALUES_A_LAYER = 2**23
"""Over three times the weights of the largest recipe's largest layer."""


class CpuRuntime:
    """Call it from up to `threads` threads: each call runs on one core."""

    def __init__(self, model: Model, precision: Precision, threads: int) -> None:
        self.precision, self._maps = precision, model.card.maps
        settings = {
            "NUM_STREAMS": threads,
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32",
            "ENABLE_CPU_PINNING": False,
        }
        with _blaming_the_model(model, precision):
            graph = _read_graph(model, precision)
        self._compiled = openvino.Core().compile_model(graph, "CPU", settings)
        self._idle: SimpleQueue[Any] = SimpleQueue()

    def __call__(self, pixels: Bytes) -> NamedMaps:
        outputs = self.outputs(pixels)
        return {name: outputs[name][0] for name in self._maps}

    def outputs(self, pixels: Bytes) -> Any:
        """All of the graph's outputs, by name."""
        try:
            request = self._idle.get_nowait()
        except Empty:
            request = self._compiled.create_infer_request()
        maps = request.infer(np.ascontiguousarray(pixels[None]), share_inputs=True)
        self._idle.put(request)
        return maps


@lru_cache(maxsize=2)
def cpu_runtime(model: Model, threads: int, precision: Precision = "int8") -> CpuRuntime:
    """The model's runtime, in float where this CPU is slow at int8, fails it or gets it wrong."""
    if precision == "int8" and platform.machine().lower().startswith(("arm", "aarch")):
        log.debug("OpenVINO mostly simulates int8 on ARM, so the float graph is used.")
        return cpu_runtime(model, threads, "float")
    try:
        runtime = CpuRuntime(model, precision, threads)
        # This first call also keeps OpenVINO from deadlocking on two first calls at once.
        error = _check_error(runtime, model, precision)
    except RuntimeError as failure:  # The graph was read and found sound, so this is OpenVINO's.
        why = str(failure).strip().rpartition("\n")[2]  # The lines above name its source files.
        if precision == "float":
            raise ModelError(
                f"OpenVINO cannot run {model.name} on this computer: {why}. Upgrade openvino."
            ) from failure
        log.warning("OpenVINO cannot run int8 on this CPU, so the slower float graph is used.")
        log.debug("%s", why)
        return cpu_runtime(model, threads, "float")
    log.debug("The %s graph is off by %.2g on its check patch.", precision, error)
    if error <= CHECK_TOLERANCE:
        return runtime
    if precision == "float":
        raise damaged(model.name, "it gives the wrong answer on its own check patch")
    log.warning("int8 gives a wrong answer on this CPU, so the slower float graph is used.")
    return cpu_runtime(model, threads, "float")


def check_graph(model: Model, precision: Precision) -> None:
    """Refuse a graph that is damaged or is no counter's, whether or not this CPU would run it."""
    with _blaming_the_model(model, precision):
        _read_graph(model, precision)


@contextmanager
def _blaming_the_model(model: Model, precision: Precision) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as failure:  # OpenVINO and safetensors raise types with no common base.
        why = f"its {precision} graph does not run: {reason(failure)}"
        raise damaged(model.name, why) from failure


def _check_error(runtime: CpuRuntime, model: Model, precision: Precision) -> float:
    with _blaming_the_model(model, precision):
        check = safetensors.numpy.load(model.part("check"))
        pixels, expected = check["pixels"], check[precision]
        if pixels.ndim != 3 or pixels.shape[0] != len(model.card.bands):
            raise ValueError("it does not take the bands on its card")
    outputs = runtime.outputs(pixels)
    with _blaming_the_model(model, precision):
        card, errors = model.card, []
        cells = pixels.shape[1] // GRID, pixels.shape[2] // GRID
        ends = np.cumsum([card.channels(name) for name in card.maps])
        for name, wanted in zip(card.maps, np.split(expected, ends), strict=False):
            got = outputs[name][0]
            if got.shape != (card.channels(name), *cells):
                raise ValueError(f"its {name} do not fit the classes on its card")
            errors.append(np.sqrt(np.mean((got - wanted) ** 2)) / (wanted.std() + 0.01))
        if precision == "float" and card.ruler_window:
            outputs["zoom"].item()
    return float(np.max(errors))


def _read_graph(model: Model, precision: Precision) -> Any:
    content = model.part(precision)
    # ONNX names an outside file only under this key, which protobuf stores as plain bytes.
    # OpenVINO would follow it, even when it loads from memory.
    if b"location" in content:
        raise ValueError("it names another file")
    frontend = FrontEndManager().load_by_framework("onnx")
    graph = frontend.convert(frontend.load(io.BytesIO(content)))
    trial = graph.clone()
    trial.reshape([1, len(model.card.bands), 64, 64])
    for node, tried in zip(graph.get_ordered_ops(), trial.get_ordered_ops(), strict=True):
        if node.get_type_name() not in _OPERATIONS:
            raise ValueError(f"it uses {node.get_type_name()}, which no counter needs")
        grows, shape = (
            node.get_output_partial_shape(0).is_dynamic,
            tried.get_output_partial_shape(0),
        )
        limit = _VALUES_A_PIXEL * 64 * 64 if grows else _VALUES_A_LAYER
        if shape.is_dynamic or math.prod(shape.to_shape()) > limit:
            raise ValueError("it would need too much memory")
    return graph
