"""The one loop from imagery to each block's points, for prediction, evaluation and training."""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby, tee
from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from rscount import limits
from rscount.counting.agreement import NEARLY, Recheck, recheck, share_windows
from rscount.counting.decoding import DETECTION, Detections, NamedMaps, decode
from rscount.counting.tiler import DEFAULT_TILE_SIZE, Block, Tiler
from rscount.errors import SettingError
from rscount.imagery.pixels import Bytes, Mask, Pixels, Rect, both
from rscount.imagery.shapes import rasterise
from rscount.imagery.view import InputSpec, PixelSource, View
from rscount.model.architecture import GRID
from rscount.model.card import Card

Runtime = Callable[[Bytes], NamedMaps]
"""The network, on bands × H × W pixels."""


class Job(NamedTuple):
    source: PixelSource
    region: BaseGeometry | None = None
    """The part to count, in the source's pixels; None for all."""
    done: Collection[int] = ()
    """Numbers of blocks to leave out."""
    rechecks: Mapping[int, int] | None = None
    """How many windows of a block are counted again, turned, by the block's number."""


class BlockBatch(NamedTuple):
    """Some of a job's blocks."""

    job_number: int
    job: Job
    blocks: Iterable[Block]


class BlockResult(NamedTuple):
    number: int
    own: Rect
    found: Detections
    ground: Mask | None
    """Which of the block's own pixels were surveyed; None for all."""
    recheck: Recheck = Recheck()

    @property
    def ground_pixels(self) -> int:
        whole = self.own.width * self.own.height
        return whole if self.ground is None else int(np.count_nonzero(self.ground))


def input_spec_of(card: Card) -> InputSpec:
    return InputSpec(card.bands, card.gsd, card.scale, card.stretch, card.is_levelled)


def thresholds_for(card: Card, threshold: float | None) -> tuple[float, ...]:
    if threshold is None:
        return card.thresholds
    if not 0 < threshold < 1:
        raise SettingError(f"The threshold must be between 0 and 1, not {threshold}.")
    return (threshold,) * len(card.classes)


@dataclass(frozen=True)
class Engine:
    runtime: Runtime | None
    """None for an engine that only lays out blocks, for a cluster's workers to count."""
    card: Card
    thresholds: Sequence[float]
    threads: int = 1
    tile_size: int = DEFAULT_TILE_SIZE

    def __post_init__(self) -> None:
        if not 0 < self.tile_size <= limits.TILE_SIZE:
            raise SettingError(f"The tile size must be between 1 and {limits.TILE_SIZE}.")

    def blocks(self, job: Job) -> Iterator[Block]:
        card, source = self.card, job.source
        tiler = Tiler(self.tile_size, card.margin, card.architecture.stride, heavy=card.gmacs > 1)
        everything = tiler.blocks(source.extent, is_striped=source.is_striped, region=job.region)
        return (block for block in everything if block.number not in job.done)

    def with_rechecks(self, jobs: Sequence[Job]) -> list[Job]:
        """The jobs, with a sample of windows to count twice. Resuming does not change which."""
        numbers = [[block.number for block in self.blocks(job._replace(done=()))] for job in jobs]
        shares = share_windows([len(own) for own in numbers])
        return [
            job._replace(rechecks={own[position]: count for position, count in share.items()})
            for job, own, share in zip(jobs, numbers, shares, strict=True)
        ]

    def batches(self, jobs: Iterable[Job]) -> Iterator[BlockBatch]:
        return (BlockBatch(number, job, self.blocks(job)) for number, job in enumerate(jobs))

    def run(self, jobs: Iterable[Job]) -> Iterator[tuple[int, BlockResult]]:
        return self.count(self.batches(jobs))

    def count(self, batches: Iterable[BlockBatch]) -> Iterator[tuple[int, BlockResult]]:
        """Each block's result with its job's number, in order. This thread reads; others count."""
        running: deque[tuple[int, Future[BlockResult]]] = deque()
        pool = ThreadPoolExecutor(self.threads)
        try:
            for index, job, own in batches:
                for block, pixels, source in self._read_blocks(job.source, own):
                    region = _region_in(job.region, block.window)
                    windows = (job.rechecks or {}).get(block.number, 0)
                    if source is job.source:
                        task = pool.submit(
                            self._count_block, pixels, block, source.extent, region, windows
                        )
                    else:
                        extents = job.source.extent, source.extent
                        task = pool.submit(
                            self._count_resized, pixels, block, extents, region, windows
                        )
                    running.append((index, task))
                    # With one thread, reading must not run beside counting.
                    while len(running) > 2 * self.threads - 2:
                        yield running[0][0], running.popleft()[1].result()
            while running:
                yield running[0][0], running.popleft()[1].result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _read_blocks(
        self, source: PixelSource, blocks: Iterable[Block]
    ) -> Iterator[tuple[Block, Pixels, PixelSource]]:
        """Each block with its pixels, from the source that has the model's pixel size there."""

        def true_source(block: Block) -> PixelSource:
            return source.true_at(block.own) if isinstance(source, View) else source

        for local, run in groupby(blocks, true_source):
            own, to_read = tee(run)
            if local is not source:
                to_read = (self._resized(block, source.extent, local.extent) for block in to_read)
            windows = local.read_windows(block.window for block in to_read)
            for pixels, block in zip(windows, own, strict=True):
                yield block, pixels, local

    def _resized(self, block: Block, extent: Rect, resized: Rect) -> Block:
        """The block of the same ground, in the scene at another size."""
        stride = self.card.architecture.stride
        edges = np.multiply(block.own, np.tile(np.divide(resized[2:], extent[2:]), 2))
        own = Rect(*np.round(edges).astype(int).tolist())
        window = Rect.around(own.grown(self.card.margin), stride).clipped(resized)
        return Block(block.number, own, window)

    def _count_resized(
        self,
        pixels: Pixels,
        block: Block,
        extents: tuple[Rect, Rect],
        region: BaseGeometry | None,
        windows: int,
    ) -> BlockResult:
        """Count a block from pixels of the second extent, and answer in those of the first."""
        extent, resized = extents
        zoom = np.divide(resized[2:], extent[2:])
        if region is not None:
            region = shapely.transform(region, lambda xy: xy * zoom)
        local = self._resized(block, extent, resized)
        _, _, found, ground, checked = self._count_block(pixels, local, resized, region, windows)
        found["xy"] /= zoom
        if ground is not None:
            rows = (np.arange(block.own.height) + 0.5) * local.own.height / block.own.height
            cols = (np.arange(block.own.width) + 0.5) * local.own.width / block.own.width
            ground = ground[rows.astype(int)][:, cols.astype(int)]
        return BlockResult(block.number, block.own, found, ground, checked)

    def _count_block(
        self, pixels: Pixels, block: Block, extent: Rect, region: BaseGeometry | None, windows: int
    ) -> BlockResult:
        valid = pixels.valid
        ground = None if valid is None else valid[block.own.within(block.window)]
        if region is not None:
            ground = both(ground, rasterise(region, block.own))
        ground = None if np.all(ground) else ground
        # Where one flat colour meets the black outside, a network can see a corner as an object.
        if (ground is not None and not ground.any()) or _is_flat(pixels):
            return BlockResult(block.number, block.own, np.empty(0, DETECTION), ground)

        found, checked = self._find(pixels, block, extent), Recheck()
        if windows:
            checked = recheck(pixels, block, found, windows, self._find_nearly, self.thresholds)
        if region is not None:
            found = found[shapely.intersects_xy(region, found["xy"])]
        return BlockResult(block.number, block.own, found, ground, checked)

    def _find(self, pixels: Pixels, block: Block, extent: Rect, share: float = 1) -> Detections:
        """A block's points on ground, down to that share of the thresholds."""
        maps = self._maps(pixels.data, block.window, extent)
        thresholds = np.array(self.thresholds, np.float32) * np.float32(share)
        found = decode(maps, block, extent, self.card, thresholds)
        if pixels.valid is None:
            return found
        last = np.subtract(pixels.valid.shape[::-1], 1)
        cols, rows = (found["xy"] - block.window[:2]).clip(0, last).astype(int).T
        return np.asarray(found[pixels.valid[rows, cols]])

    def _find_nearly(self, pixels: Pixels) -> Detections:
        whole = Rect(0, 0, pixels.data.shape[2], pixels.data.shape[1])
        return self._find(pixels, Block(0, whole, whole), whole, NEARLY)

    def _maps(self, data: Bytes, window: Rect, extent: Rect) -> NamedMaps:
        """The window's maps. Past the scene's edges the network sees black, as in training."""
        assert self.runtime is not None
        left, top, right, bottom = np.equal(window, extent) * self.card.rim
        stride, (height, width) = self.card.architecture.stride, data.shape[1:]
        padding = (0, 0), (top, bottom + -height % stride), (left, right + -width % stride)
        if not np.any(padding):
            return self.runtime(data)
        maps = self.runtime(np.pad(data, padding))
        rows, cols = (
            slice(start // GRID, math.ceil((start + side) / GRID))
            for start, side in ((top, height), (left, width))
        )
        return {name: each[:, rows, cols] for name, each in maps.items()}


def _is_flat(pixels: Pixels) -> bool:
    for step in (16, 1):  # A glance settles nearly every block.
        data = pixels.data[:, ::step, ::step]
        ground = (
            data.reshape(len(data), -1)
            if pixels.valid is None
            else data[:, pixels.valid[::step, ::step]]
        )
        if (ground != ground[:, :1]).any():
            return False
    return True


def _region_in(region: BaseGeometry | None, window: Rect) -> BaseGeometry | None:
    """A block's own copy of its part of the region; None where the region covers it."""
    box = shapely.box(*window)
    return None if region is None or region.contains(box) else region & box
