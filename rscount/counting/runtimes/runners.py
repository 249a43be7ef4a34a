"""Where blocks are counted: on this machine's cores, on its GPU, or on a cluster."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from rscount.counting.engine import BlockResult, Engine, Job
from rscount.errors import SettingError
from rscount.model.file import Model
from rscount.support.extras import require_extra

Runner = Callable[[Iterable[Job]], Iterator[tuple[int, BlockResult]]]


def choose_runner(engine: Engine, model: Model, device: str, scheduler: str | None) -> Runner:
    """`engine` has no runtime yet. Each way imports only its own libraries."""
    if scheduler is not None:
        if device != "cpu":
            raise SettingError("A cluster's workers count on their CPUs. Leave out --device.")
        require_extra("cluster", "--scheduler")
        from rscount.counting.runtimes.dask_cluster import run_on_cluster

        return partial(run_on_cluster, scheduler, model, engine)
    if device != "cpu":
        require_extra("train", f"--device {device}")
        from rscount.counting.runtimes.pytorch import CALLERS, TorchRuntime
        from rscount.network.devices import choose_device

        if (processor := choose_device(device)).type == "cuda":
            runtime = TorchRuntime.in_half_precision(model, processor)
            return replace(engine, runtime=runtime, threads=CALLERS).run
    from rscount.counting.runtimes.head_start import compiled_runtime

    return replace(engine, runtime=compiled_runtime(model, engine.threads)).run
