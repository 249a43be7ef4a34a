"""Handing a vector file to pyogrio so that it touches that file alone, and never the network.

pyogrio takes every path for a URI: it keeps what follows a `!`, and drops what follows a `;`.
So every path that reaches it comes from `path_to_read` or `path_to_write`.
"""

import ctypes
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

_MISREAD = re.compile(r"[!;?\\\x00-\x1f\ud800-\udfff]")
"""The surrogates stand for the bytes of a name that is not UTF-8."""
_PLAIN_STEM = "layer"


def _is_misread(path: Path) -> bool:
    if path.drive.endswith(":"):  # pyogrio leaves a path with a drive letter alone.
        return False
    return any(_MISREAD.search(part) for part in path.parts[1:])


def namesakes(path: Path) -> list[Path]:
    """The files that share `path`'s name up to its ending, as the parts of a Shapefile do."""
    return sorted(file for file in path.parent.iterdir() if file.name.startswith(f"{path.stem}."))


@contextmanager
def path_to_read(path: Path) -> Iterator[Path]:
    """A name for `path` that pyogrio takes literally: itself, or a link in a temporary folder."""
    path = path.absolute()
    # GDAL leaves a .gfs file beside each GML file that it reads.
    if not _is_misread(path) and path.suffix.lower() != ".gml":
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="rscount-") as folder:
        for file in {path, *namesakes(path)}:
            link = Path(folder, _PLAIN_STEM + file.name.removeprefix(path.stem))
            if file.suffix.lower() == ".gfs" or file.drive:
                shutil.copyfile(file, link)  # GDAL may rewrite a .gfs, and Windows has no links.
            else:
                link.symlink_to(file)
        yield Path(folder, _PLAIN_STEM + path.suffix)


@contextmanager
def path_to_write(staged: Path) -> Iterator[Path]:
    """A plain name under which to write or extend `staged`, which has a folder to itself.

    The name's ending is in lower case, which GDAL would make a Shapefile's anyway.
    """
    plain = staged.absolute().with_name(_PLAIN_STEM + staged.suffix.lower())
    if staged.exists():
        staged.rename(plain)
    if _is_misread(plain):
        with tempfile.TemporaryDirectory(prefix="rscount-") as folder:
            link = Path(folder, "staged")
            link.symlink_to(plain.parent, target_is_directory=True)
            yield link / plain.name
    else:
        yield plain
    for part in namesakes(plain):
        part.rename(staged if part == plain else staged.with_suffix(part.suffix))


_OFFLINE = {
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    # curl refuses a proxy of an unknown scheme before it connects to anything.
    "GDAL_HTTP_PROXY": "offline://rscount",
    "GDAL_HTTPS_PROXY": "offline://rscount",
}
_FETCH_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, *[ctypes.c_void_p] * 6)
"""GDAL's CPLHTTPFetchCallbackFunc."""
_RESULT_BYTES = 256
"""Several times a CPLHTTPResult's size."""
_settings_lock = threading.RLock()


@contextmanager
def gdal_options(options: Mapping[str, object]) -> Iterator[None]:
    """Set options of pyogrio's GDAL, and then give the host program its own back."""
    import pyogrio

    with _settings_lock:
        before = {name: pyogrio.get_gdal_config_option(name) for name in options}
        pyogrio.set_gdal_config_options(options)
        try:
            yield
        finally:
            pyogrio.set_gdal_config_options(before)


@contextmanager
def offline() -> Iterator[list[str]]:
    """Stop pyogrio's GDAL from following a file's links: to a CRS, a schema or other data.

    Gives the addresses that it would have fetched, where GDAL lets us see them.
    """
    with gdal_options(_OFFLINE), _refusing_fetches() as refused:
        yield refused


@contextmanager
def _refusing_fetches() -> Iterator[list[str]]:
    """Hosts in `no_proxy` get past the proxy, so answer this thread's fetches in GDAL's place."""
    import pyogrio._io

    refused: list[str] = []
    gdal = ctypes.CDLL(pyogrio._io.__file__)  # It leads to pyogrio's own copy of GDAL.
    if not hasattr(gdal, "CPLHTTPPushFetchCallback"):  # Except on Windows.
        yield refused
        return
    gdal.CPLCalloc.argtypes, gdal.CPLCalloc.restype = [ctypes.c_size_t] * 2, ctypes.c_void_p

    def refuse(url: bytes, *_: object) -> int:
        """GDAL frees this CPLHTTPResult: all zeros, but for the status that comes first."""
        refused.append(url.decode(errors="replace"))
        result: int = gdal.CPLCalloc(1, _RESULT_BYTES)
        ctypes.c_int.from_address(result).value = 1
        return result

    callback = _FETCH_CALLBACK(refuse)
    gdal.CPLHTTPPushFetchCallback(callback, None)
    try:
        yield refused
    finally:
        gdal.CPLHTTPPopFetchCallback()
