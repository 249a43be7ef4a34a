"""Noticing the damage that GDAL reads past: it fills pixels with zeros, or drops a mask."""

import logging
import os
import re
import tarfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader
from rasterio.windows import Window

_LOGGERS = [logging.getLogger(name) for name in ("rasterio._env", "rasterio._err")]
"""Where rasterio puts what GDAL says in a call that does not fail."""
_LOST_PART = re.compile(
    r"Failed to read directory at offset \d+"  # A TIFF's mask or overviews.
    r"|IO error during reading of \"\w+\""  # Its georeference or nodata value.
    # A tile of MBTiles or a GeoPackage, in each of their formats.
    r"|Cannot parse tile data|libpng: Read Error|Premature end of JPEG|WebPDecode\w+\(\) failed"
    r"|Cannot read offset/size for strile"  # Its index of tiles.
    r"|HTTP response code on \S+: (0|408|429|5\d\d)\b"  # A sidecar that may or may not exist.
)
_IN_ARCHIVE = re.compile(r"(?i)/vsi(zip|tar)/\{?(.+?\.(?:zip|tar|tgz|tar\.gz))\}?/(.+)")
"""How GDAL names a member of an archive: its kind, the archive and the member."""
_PCIDSK_BLOCK = 512
_failed_vrts: list[DatasetReader] = []


class _Listener(logging.Filter):
    """Hears GDAL while any thread reads. The program's own log gets only what it asked for."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._heard: dict[int, list[list[str]]] = {}
        """For each thread, a list for each of its nested reads."""
        self._own_levels: dict[str, int] = {}
        self._shown_levels: dict[str, int] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        reads = self._heard.get(threading.get_ident())
        if reads and (found := _LOST_PART.search(record.getMessage())):
            reads[-1].append(found[0])
        return record.levelno >= self._shown_levels[record.name]

    @contextmanager
    def listen(self) -> Iterator[list[str]]:
        thread = threading.get_ident()
        heard: list[str] = []
        with self._lock:
            if not self._heard:
                self._attach()
            self._heard.setdefault(thread, []).append(heard)
        try:
            yield heard
        finally:
            with self._lock:
                self._heard[thread].pop()
                if not self._heard[thread]:
                    del self._heard[thread]
                if not self._heard:
                    self._detach()

    def _attach(self) -> None:
        for logger in _LOGGERS:
            self._own_levels[logger.name] = logger.level
            self._shown_levels[logger.name] = logger.getEffectiveLevel()
            logger.addFilter(self)
            logger.setLevel(min(logging.INFO, logger.getEffectiveLevel()))

    def _detach(self) -> None:
        for logger in _LOGGERS:
            logger.setLevel(self._own_levels[logger.name])
            logger.removeFilter(self)


_listener = _Listener()


@contextmanager
def staying_tuned() -> Iterator[None]:
    """Around many reads, so that each does not pay for changing the levels of the loggers."""
    with _listener.listen():
        yield


@contextmanager
def failing_on_lost_parts() -> Iterator[None]:
    """Raise where GDAL only remarks that it could not read a part of a raster."""
    with _listener.listen() as heard:
        yield
    if heard:
        raise RasterioIOError(heard[0])


def set_aside(vrt: DatasetReader) -> None:
    """Keep a VRT that failed open for good, and never read it again.

    GDAL remembers a source that did not open under the VRT's place in memory. Another VRT in that
    place would get zeros for the source, even once it is mended, and no error.
    """
    _failed_vrts.append(vrt)


def check_vrt_window(vrt: DatasetReader, window: Window) -> None:
    """Raise if GDAL has given zeros for a source all the same, as it does for an unshared one."""
    # Unlike a read, a checksum shows a failure that has no message.
    if _failed_vrts and vrt.checksum(1, window=window) < 0:
        raise RasterioIOError("a source failed earlier in this program, which must be restarted")


def check_length(file: str, needed: int) -> None:
    """Raise if `file`, on disk or in an archive there, has fewer than `needed` bytes."""
    size = _length(file)
    if size is not None and size < needed:
        raise RasterioIOError(f"{os.path.basename(file)} has {size:,} of its {needed:,} bytes")


def _length(file: str) -> int | None:
    if os.path.isfile(file):
        return os.path.getsize(file)
    named = _IN_ARCHIVE.fullmatch(file)
    if named is None or not os.path.isfile(named[2]):
        return None
    kind, archive, member = named.groups()
    try:
        if kind == "zip":
            with zipfile.ZipFile(archive) as zipped:
                sizes = {entry.filename: entry.file_size for entry in zipped.infolist()}
        else:
            with tarfile.open(archive) as tarred:
                sizes = {entry.name.removeprefix("./"): entry.size for entry in tarred}
    except (zipfile.BadZipFile, tarfile.TarError, EOFError) as error:
        raise RasterioIOError(f"{os.path.basename(archive)} is damaged") from error
    return sizes.get(member)


def check_raw_file(dataset: DatasetReader) -> None:
    """Raise if `dataset` is cut short, in the formats where GDAL allows that."""
    if dataset.driver == "ENVI":
        header = dataset.tags(ns="ENVI")
        if header.get("file_compression", "0") == "0":
            values = dataset.width * dataset.height * dataset.count
            size = values * np.dtype(dataset.dtypes[0]).itemsize
            check_length(dataset.name, int(header.get("header_offset", 0)) + size)
    elif dataset.driver == "PCIDSK" and os.path.isfile(dataset.name):
        with open(dataset.name, "rb") as file:
            start = file.read(_PCIDSK_BLOCK)
        first_block, blocks = int(start[304:320]), int(start[320:336])
        check_length(dataset.name, (first_block - 1 + blocks) * _PCIDSK_BLOCK)
    elif dataset.driver in ("GPKG", "MBTiles") and os.path.isfile(dataset.name):
        # SQLite misses only a cut within its last page.
        with open(dataset.name, "rb") as file:
            page = int.from_bytes(file.read(18)[16:])
        size = os.path.getsize(dataset.name)
        check_length(dataset.name, size + -size % page)
