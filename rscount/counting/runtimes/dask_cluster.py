"""Spreading blocks over a Dask cluster. Workers run the same engine; the client merges."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import distributed

import rscount
from rscount.counting.engine import BlockBatch, BlockResult, Engine, Job
from rscount.counting.tiler import Block
from rscount.errors import ConnectionLostError, RscountError, SettingError, reason
from rscount.imagery.files import gdal_settings
from rscount.model.file import Model

log = logging.getLogger(__name__)

_TASK_PIXELS = 16e6
"""Enough to outweigh a task's overhead, and little to lose with a worker."""
_TASK_SCENES = 32
_CONNECT_SECONDS, _WORKER_SECONDS = 10, 60
_TASKS_A_THREAD = 3


@dataclass(frozen=True)
class _Order:
    """What every task of a run shares."""

    version: str
    model: Model
    engine: Engine


def run_on_cluster(
    address: str, model: Model, engine: Engine, jobs: Iterable[Job]
) -> Iterator[tuple[int, BlockResult]]:
    """As `engine.run`, but in the order that blocks finish."""
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ConnectionLostError(
            f"Cannot reach a Dask scheduler at {address}: {reason(error)}. Check the address and "
            "the TLS settings, and that `dask scheduler` is running."
        ) from error
    with client:
        try:
            yield from _results(client, _Order(rscount.__version__, model, engine), jobs)
        except (distributed.KilledWorker, distributed.CancelledError, OSError) as error:
            raise ConnectionLostError(
                f"The cluster at {address} failed: {reason(error)}. Check its workers, then run "
                "again with --resume."
            ) from error


def _results(client: Any, order: _Order, jobs: Iterable[Job]) -> Iterator[tuple[int, BlockResult]]:
    if not client.nthreads():
        log.info("Waiting for a worker to join the cluster.")
        client.wait_for_workers(1, timeout=_WORKER_SECONDS)
    # As a task and not as scattered data, so that it can be made again when its worker dies.
    shared = client.submit(_checked, order, pure=False)
    tasks, running = _tasks(order.engine.batches(jobs)), distributed.as_completed(loop=client.loop)

    def top_up() -> None:
        wanted = _TASKS_A_THREAD * max(1, sum(client.nthreads().values())) - running.count()
        for task in islice(tasks, max(0, wanted)):
            running.add(client.submit(_count, shared, task, pure=False))

    top_up()
    for future in running:
        top_up()
        if isinstance(results := future.result(), RscountError):
            raise results
        yield from results


@dataclass
class _Task:
    """An object, since Dask would search a plain list for futures and keys."""

    batches: list[BlockBatch]
    pixels: int = 0


def _tasks(batches: Iterable[BlockBatch]) -> Iterator[_Task]:
    """Runs of blocks: a part of one large scene, or many small scenes."""
    task = _Task([])
    for index, job, blocks in batches:
        own: list[Block] = []
        for block in blocks:
            if not own:
                task.batches.append(BlockBatch(index, job._replace(done=()), own))
            own.append(block)
            task.pixels += block.window.width * block.window.height
            if task.pixels >= _TASK_PIXELS or len(task.batches) >= _TASK_SCENES:
                yield task
                task, own = _Task([]), []
    if task.batches:
        yield task


def _checked(order: _Order) -> _Order:
    if order.version != rscount.__version__:
        raise SettingError(
            f"A worker has rscount {rscount.__version__}, and this is {order.version}. Install the "
            "same release on every machine."
        )
    return order


def _count(order: _Order, task: _Task) -> list[tuple[int, BlockResult]] | RscountError:
    from rscount.counting.runtimes.openvino_cpu import (
        cpu_runtime,  # The client does without OpenVINO.
    )

    runtime = cpu_runtime(_checked(order).model, distributed.get_worker().state.nthreads)
    try:
        with gdal_settings():
            return list(replace(order.engine, runtime=runtime, threads=1).count(task.batches))
    except RscountError as error:  # Without its cause, since GDAL's errors cannot be pickled.
        return type(error)(str(error))
