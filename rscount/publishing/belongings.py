"""The other files that belong to an input or an output, which --overwrite must know about."""

import html
import os
import re
from collections.abc import Iterable
from pathlib import Path

from rscount.vector.files import namesakes

_SHAPEFILE = (".shp", ".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx", ".qpj")
_LAYER_PARTS = (
    _SHAPEFILE,
    (".tab", ".dat", ".map", ".id", ".ind"),
    (".mif", ".mid"),
    (".gml", ".xsd", ".gfs"),
    (".csv", ".csvt", ".prj"),
)
_VRT_SOURCE = re.compile(r"(?i)<SrcDataSource[^>]*>\s*(?:CSV:)?([^<]*?)\s*<")


def with_endings(path: Path, endings: Iterable[str]) -> list[Path]:
    """The files that differ from `path` only by one of `endings`, in lower or upper case."""
    found: list[Path] = []
    for ending in endings:
        lower, upper = path.with_suffix(ending), path.with_suffix(ending.upper())
        found += [lower] if os.path.exists(lower) else []
        # Where case does not tell names apart, both are one file.
        if os.path.exists(upper) and not (lower in found and upper.samefile(lower)):
            found.append(upper)
    return found


def parts_on_disk(output: Path) -> list[Path]:
    """What writing `output` would replace: itself first, then a Shapefile's other parts."""
    own = [output] if output.exists() else []
    if output.suffix.lower() != ".shp":
        return own
    others = with_endings(output, _SHAPEFILE)
    return own + [part for part in others if not (own and part.samefile(output))]


def is_another_files_crs(part: Path) -> bool:
    """A .prj with no Shapefile, beside a picture or a table of its name."""
    if part.suffix.lower() != ".prj" or with_endings(part, (".shp", ".dbf")):
        return False
    return any(file.suffix.lower() not in (*_SHAPEFILE, ".qml") for file in namesakes(part))


def belongings(source: Path) -> set[Path]:
    """An input, its style, and what GDAL reads for a layer: parts, a folder's, a VRT's sources."""
    found, waiting = set(), [source]
    while waiting:
        path = waiting.pop()
        if not os.path.exists(path) or path.resolve() in found:
            continue
        found.add(path.resolve())
        waiting += _layers_in(path) if path.is_dir() else _read_with(path)
    return found


def _layers_in(folder: Path) -> list[Path]:
    endings = {parts[0] for parts in _LAYER_PARTS}
    is_geodatabase = folder.suffix.lower() == ".gdb"
    return [file for file in folder.iterdir() if is_geodatabase or file.suffix.lower() in endings]


def _read_with(file: Path) -> list[Path]:
    ending = file.suffix.lower()
    if ending == ".vrt":
        names = map(html.unescape, _VRT_SOURCE.findall(file.read_text("utf-8", "replace")))
        return [place for name in names for place in (file.parent / name, Path(name))]
    if ending in (".dbf", ".shx"):  # GDAL opens a Shapefile by these too.
        ending = ".shp"
    endings = next((parts for parts in _LAYER_PARTS if ending == parts[0]), ())
    return with_endings(file, [*endings, ".qml"])
