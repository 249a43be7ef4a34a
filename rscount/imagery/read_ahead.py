"""Reading a scene's next windows while the present one is counted.

GDAL's own threads lose the errors of range requests, and do not decode JPEG at half size, so each
thread here has a handle of its own. Handles share no cache, so the work is dealt out in whole
tiles, and none is read twice.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple, Protocol

import numpy as np

from rscount.imagery.files import for_other_threads, georeference_is_optional
from rscount.imagery.pixels import RawPixels, Rect
from rscount.support.machine import return_freed_memory

_AHEAD_BYTES = 32 * 2**20
"""Enough to keep every handle busy with the usual windows."""
_KEPT_BYTES = 36 * 2**20
"""Holds the tiles that one row of blocks shares with the next."""
_GDAL_CACHE_BYTES = 24 * 2**20
"""A row of tiles for each handle. No tile is read twice, so GDAL need keep no more."""


class Handle(Protocol):
    def read(self, rect: Rect, bands: tuple[int, ...], level: int | None) -> RawPixels: ...

    def close(self) -> None: ...


class Layout(NamedTuple):
    """What is read, and how it is stored."""

    bands: tuple[int, ...]
    level: int | None
    extent: Rect
    tile_size: tuple[int, int]
    """Across and down."""
    dtype: str


class _Fetch(NamedTuple):
    rect: Rect
    values: Future[RawPixels]


class ReadAhead:
    def __init__(
        self, open_handle: Callable[[], Handle], handles: int, layout: Layout, rects: Iterable[Rect]
    ) -> None:
        """`rects` are the windows that will be taken, in order."""
        self._open_handle, self._layout, self._rects = open_handle, layout, iter(rects)
        self._pixel_bytes = len(layout.bands) * np.dtype(layout.dtype).itemsize
        self._fetch = for_other_threads(
            self._read, GDAL_NUM_THREADS=1, GDAL_CACHEMAX=_GDAL_CACHE_BYTES
        )
        self._stack = ExitStack()
        self._stack.enter_context(georeference_is_optional())
        self._pool = ThreadPoolExecutor(handles)
        self._handles: dict[int, Handle] = {}
        self._kept: deque[_Fetch] = deque()
        self._coming: deque[tuple[Rect, list[_Fetch]]] = deque()
        self._ask_for_more()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        for handle in self._handles.values():
            handle.close()
        self._stack.close()
        self._kept.clear()
        self._coming.clear()
        return_freed_memory()  # Each thread's share would otherwise stay its own.

    def is_next(self, rect: Rect, bands: tuple[int, ...], level: int | None) -> bool:
        is_alike = (bands, level) == (self._layout.bands, self._layout.level)
        return is_alike and bool(self._coming) and self._coming[0][0] == rect

    def take(self) -> RawPixels:
        """The next window. It raises whatever the reading of any of its tiles did."""
        rect, fetches = self._coming.popleft()
        self._ask_for_more()
        raw = np.empty((len(self._layout.bands), rect.height, rect.width), self._layout.dtype)
        valid = np.ones(raw.shape[1:], bool)
        for fetch in fetches:
            values, shown = fetch.values.result()
            part = fetch.rect.clipped(rect)
            (rows, cols), (own_rows, own_cols) = part.within(rect), part.within(fetch.rect)
            raw[:, rows, cols] = values[:, own_rows, own_cols]
            if shown is not None:
                valid[rows, cols] = shown[own_rows, own_cols]
        return raw, None if valid.all() else valid

    def _ask_for_more(self) -> None:
        while self._bytes_in(rect for rect, _ in self._coming) < _AHEAD_BYTES:
            if (rect := next(self._rects, None)) is None:
                return
            self._coming.append((rect, self._fetches_for(rect)))

    def _bytes_in(self, rects: Iterable[Rect]) -> int:
        return sum(rect.width * rect.height for rect in rects) * self._pixel_bytes

    def _fetches_for(self, rect: Rect) -> list[_Fetch]:
        """Those that already hold some of its tiles, and a new one for the others."""
        across, down = self._layout.tile_size
        aligned = Rect(rect.left // across * across, rect.top // down * down, *rect[2:])
        fetches = [fetch for fetch in self._kept if fetch.rect.overlaps(rect)]
        missing = [
            Rect(left, top, left + across, top + down)
            for left, top, _, _ in aligned.split(across, down)
            if not any(fetch.rect.overlaps(Rect(left, top, left + 1, top + 1)) for fetch in fetches)
        ]
        if missing:
            wanted = Rect.covering(missing).clipped(self._layout.extent)
            fetches.append(_Fetch(wanted, self._pool.submit(self._fetch, wanted)))
            self._kept.append(fetches[-1])
            while self._bytes_in(fetch.rect for fetch in self._kept) > _KEPT_BYTES:
                self._kept.popleft()
        return fetches

    def _read(self, rect: Rect) -> RawPixels:
        thread = threading.get_ident()
        if thread not in self._handles:
            self._handles[thread] = self._open_handle()
        return self._handles[thread].read(rect, self._layout.bands, self._layout.level)
