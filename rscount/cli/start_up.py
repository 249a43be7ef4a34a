"""Cutting the fixed cost of a run, which is most of the time that a small scene takes."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import NoReturn

import click

from rscount.errors import RscountError

OWN_PROCESS = object()
"""The context's object where rscount is the program, and not called from another."""
_OBJECTS_BETWEEN_COLLECTIONS = 250_000
"""More than the imports of a count make. They leave no garbage, so searching them is wasted."""
_UNUSED_PARTS_OF_PYPROJ = ("pyproj.sync", "pyproj._show_versions")
"""They download grids and list packages, and loading their libraries takes as long as pyproj."""


class _Unused(ModuleType):
    """Stands in for a module whose functions another imports, and nothing here calls."""

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        def refuse(*_: object, **__: object) -> NoReturn:
            raise NotImplementedError(f"rscount does not load {self.__name__}")

        if name.startswith("__"):  # Python asks every module for its file and its path.
            raise AttributeError(name)
        return refuse


@contextmanager
def lean_process() -> Iterator[None]:
    """Leave out what libraries do for other programs' sake, as they load and as Python ends."""
    # NumPy's matrix library starts a spinning thread for each core, and our matrices are small.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # OpenVINO does without its converter of other frameworks' models if that cannot be imported.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    sys.modules.update({name: _Unused(name) for name in _UNUSED_PARTS_OF_PYPROJ})
    # rasterio hides this itself, in a way that fails when two threads rasterise at once.
    warnings.filterwarnings("ignore", "Dataset has no geotransform")
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status: object = None

    @atexit.register  # Before any library's, so that it runs after them all.
    def skip_teardown() -> None:
        """Taking modules and the compiled model apart only frees memory that is freed anyway."""
        if isinstance(status, int):
            with suppress(OSError):  # Python then reports it, as it tries again.
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(status)

    try:
        yield
    except SystemExit as end:
        status = end.code
        raise


def start_compiling(model: str | None, threads: int | None) -> None:
    """Let OpenVINO compile the model while the rest loads and the scenes are opened."""
    # It sets environment variables as it loads, which is unsafe beside a thread that reads them.
    import rasterio  # noqa: F401

    from rscount.counting.runtimes.head_start import compile_ahead
    from rscount.model.file import load_model
    from rscount.support.machine import available_cores

    threads = threads or available_cores()
    if threads > 1 and click.get_current_context().obj is OWN_PROCESS:
        with suppress(RscountError):  # The count reports it, after any mistake in the command.
            compile_ahead(load_model(model), threads)
