"""File names that are not UTF-8, which rasterio refuses. GDAL gets links to those files."""

import os
import tempfile
from functools import cache
from pathlib import Path
from urllib.parse import quote

_STRAY_BYTES = {0xDC00 + byte: byte for byte in range(128, 256)}
"""From Python's stand-in for each byte of a name that is not UTF-8, to its Latin-1 letter."""


def as_text(name: str) -> str:
    """`name`, with any bytes that are not UTF-8 read as Latin-1."""
    return name.translate(_STRAY_BYTES)


def name_for_gdal(file: str) -> str:
    """The absolute path of `file`, or of a link to it."""
    absolute = file if os.path.isabs(file) else str(Path(file).absolute())
    if as_text(absolute) == absolute:
        return absolute
    path = Path(absolute)
    if as_text(path.name) == path.name:
        return str(_link_to(path.parent) / path.name)
    links = _links_in(path.parent, path.parent.stat().st_mtime_ns)
    return str(links / _ascii_name(path))


def _ascii_name(path: Path) -> str:
    return quote(os.fsencode(path.name))


@cache
def _links() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="rscount-")


@cache
def _link_to(folder: Path) -> Path:
    link = Path(tempfile.mkdtemp(dir=_links().name), "folder")
    link.symlink_to(folder)
    return link


@cache
def _links_in(folder: Path, version: int) -> Path:
    """A link to each entry of `folder`, so that GDAL finds sidecars. Anew for each `version`."""
    links = Path(tempfile.mkdtemp(dir=_links().name))
    for entry in folder.iterdir():
        (links / _ascii_name(entry)).symlink_to(entry)
    return links


def real_name(file: str) -> str:
    """The user's own name for a file that GDAL lists, which may be one of those links."""
    is_link = _links.cache_info().currsize and file.startswith(_links().name)
    return os.path.realpath(file) if is_link else file
