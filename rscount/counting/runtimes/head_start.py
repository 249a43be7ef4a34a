"""Compiling a model on another core, while libraries load and scenes are opened."""

import threading
from contextlib import suppress

from rscount.counting.runtimes.openvino_cpu import CpuRuntime, cpu_runtime
from rscount.model.file import Model

_compiling = threading.Lock()


def compiled_runtime(model: Model, threads: int) -> CpuRuntime:
    """The model's runtime. If a head start is making it, this waits for that."""
    with _compiling:
        return cpu_runtime(model, threads)


def compile_ahead(model: Model, threads: int) -> None:
    """Start on what `compiled_runtime` will give."""

    def compile_quietly() -> None:
        with suppress(Exception):  # The count meets the same failure, and reports it in its turn.
            compiled_runtime(model, threads)

    threading.Thread(target=compile_quietly).start()
