"""Batches in turn, on the device that trains. One core cannot cut crops fast enough for a GPU."""

import signal
import sys
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from rscount.support.machine import available_cores
from rscount.training.data.batches import Batch, Crops
from rscount.training.data.sampler import CropPosition

_MOST_WORKERS = 8


class Order(NamedTuple):
    step: int
    source: int = 0
    """Which of the feed's sets of crops."""
    hard: Sequence[CropPosition] = ()


@dataclass(frozen=True)
class Feed(Dataset[Batch]):
    sources: Sequence[Crops]
    classes: int
    sigma: float | None
    """For drawing the maps that peak heads are held to; None for other heads."""
    echoes: int = 1
    """How many times each batch is given, facing another way each time."""

    def __getitem__(self, order: Order) -> Batch:
        batch = self.sources[order.source].packed(order.step, order.hard)
        if self.sigma is None:
            return batch
        targets = replace(batch.targets, maps=batch.targets.drawn(self.classes, self.sigma))
        return batch._replace(targets=targets)

    def batches(self, orders: Iterable[Order], device: torch.device) -> Generator[Batch]:
        """Without workers, each order is taken only when its batch is due."""
        packed: Iterable[Batch] = map(self.__getitem__, orders)
        if workers := _workers_for(device):
            packed = DataLoader(
                self,
                batch_size=None,
                sampler=orders,
                num_workers=workers,
                collate_fn=lambda batch: batch,
                worker_init_fn=lambda _: signal.signal(signal.SIGINT, signal.SIG_IGN),  # type: ignore[arg-type]
                multiprocessing_context="fork",
            )
        fresh = (batch.on(device) for batch in packed)
        # Several batches take turns, so that no step sees the crops of the one before.
        while group := list(islice(fresh, self.echoes)):
            for way in range(self.echoes):
                yield from (_echo(batch, way) if way else batch for batch in group)


def _echo(batch: Batch, way: int) -> Batch:
    """Transposed, given a half turn, or both. These keep the consistency view a transposed copy.

    Only the drawn maps follow the pixels, and not the points.
    """
    is_turned, is_transposed = divmod(way, 2)

    def faced(maps: Tensor) -> Tensor:
        turned = maps.flip(-2, -1) if is_turned else maps
        return turned.mT if is_transposed else turned

    scores, offsets, sizes, weights = map(faced, batch.targets.maps)
    if is_turned:
        offsets = -offsets
    if is_transposed:
        offsets, sizes = offsets.flip(1), sizes.clone()
        sizes[:, 1].neg_()  # The elongation along x is now along y.
    known, maps = faced(batch.targets.known), [scores, offsets, sizes, weights]
    return batch._replace(
        pixels=faced(batch.pixels).contiguous(memory_format=torch.channels_last),
        targets=replace(batch.targets, known=known, maps=maps),
        tokens=None if batch.tokens is None else faced(batch.tokens),
    )


def _workers_for(device: torch.device) -> int:
    """Only Linux forks safely. Other ways to start a process run the user's script again."""
    if device.type == "cpu" or sys.platform != "linux":
        return 0
    return min(available_cores() - 1, _MOST_WORKERS)
