"""Vector files that end early, of which GDAL reads the beginning without complaint."""

import json
import struct
from pathlib import Path

_LONGEST_LINE = 2**24
"""Of a GeoJSON sequence: a polygon of half a million corners."""


def part_cut_short(layer: Path) -> Path | None:
    """The file of a Shapefile or a GeoJSON sequence that lacks its end, if one does."""
    checks = {".shp": _has_all_shapes, ".geojsonl": _has_last_line}
    is_whole = checks.get(layer.suffix.lower())
    if is_whole is None or layer.is_dir():
        return None
    if not is_whole(layer):
        return layer
    if layer.suffix.lower() != ".shp":
        return None
    tables = layer.with_suffix(".dbf"), layer.with_suffix(".DBF")
    return next((table for table in tables if table.exists() and not has_all_rows(table)), None)


def _head(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size).ljust(size, b"\xff")


def _has_all_shapes(shp: Path) -> bool:
    [words] = struct.unpack(">24xI", _head(shp, 28))
    return bool(shp.stat().st_size >= 2 * words)


def has_all_rows(dbf: Path, expected: int | None = None) -> bool:
    """Whether a table holds the rows that its header states, and those are as `expected`."""
    rows, header_bytes, row_bytes = struct.unpack("<4xIHH", _head(dbf, 12))
    # When the disk fills, GDAL may leave zeros for these sizes.
    is_whole = row_bytes > 0 and dbf.stat().st_size >= header_bytes + rows * row_bytes
    return bool(is_whole and expected in (None, rows))


def _has_last_line(sequence: Path) -> bool:
    with sequence.open("rb") as file:
        file.seek(max(0, sequence.stat().st_size - _LONGEST_LINE))
        tail = file.read()
    if tail.endswith(b"\n"):
        return True
    try:
        json.loads(tail.rpartition(b"\n")[2].strip(b"\x1e \t") or b"{}")
    except ValueError:
        return False
    return True
