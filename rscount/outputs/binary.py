"""Points as GeoPackage, Shapefile and FlatGeobuf, streamed through GDAL in one pass."""

import errno
import sqlite3
import warnings
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyogrio

from rscount.errors import OutputError, reason
from rscount.outputs.points import PointTable, Records

_WKB_POINT = np.dtype([("order", "u1"), ("type", "<u4"), ("xy", "<f8", 2)])
_INDEXED_POINTS = 1_500_000
"""FlatGeobuf builds its index in memory, so larger layers go without."""
_SHAPEFILE_PART_BYTES = 2**31
_SHAPEFILE_NUMBER_BYTES = 3 * 24 + 1


def write_geopackage(table: PointTable, path: Path, earlier: Path) -> None:
    """The layer is named for the file. The other layers of an earlier file are carried over."""
    if _is_database(earlier):
        try:
            with closing(sqlite3.connect(earlier)) as old, closing(sqlite3.connect(path)) as new:
                old.backup(new)
        except sqlite3.Error as error:
            raise OutputError(
                f"Cannot carry over the layers of {earlier}: {reason(error)}. "
                "Move it away, then run again with --resume."
            ) from error
    pyogrio.set_gdal_config_options({"OGR_GPKG_MAX_RAM_USAGE_RTREE": 160 * 2**20})
    _write(table, path, "GPKG", dataset_options={"VERSION": "1.2"})


def _is_database(path: Path) -> bool:
    if not path.exists():
        return False
    with path.open("rb") as file:
        return file.read(6) == b"SQLite"


def _layer_name(path: Path) -> str:
    """The file's stem, without the beginnings that a GeoPackage forbids."""
    is_allowed = path.stem[:1].isalnum() and not path.stem.lower().startswith(("gpkg", "sqlite_"))
    return path.stem if is_allowed or path.suffix.lower() != ".gpkg" else f"points_{path.stem}"


def write_flatgeobuf(table: PointTable, path: Path) -> None:
    indexed = "YES" if table.count <= _INDEXED_POINTS else "NO"
    _write(table, path, "FlatGeobuf", layer_options={"SPATIAL_INDEX": indexed})


def write_shapefile(table: PointTable, path: Path) -> None:
    widths = [
        min(254, max(len(n.encode()) for n in names)) for names in (table.classes, table.scenes)
    ]
    if table.count * (sum(widths) + _SHAPEFILE_NUMBER_BYTES) >= _SHAPEFILE_PART_BYTES:
        raise OutputError(f"{table.count:,} points do not fit a Shapefile's 2 GB. Write a .gpkg.")
    _write(table, path.with_suffix(".shp"), "ESRI Shapefile", widths, encoding="UTF-8")
    # GDAL lowers the ending's case.
    path.with_suffix(".shp").rename(path)


def _write(
    table: PointTable, path: Path, driver: str, widths: list[int] | None = None, **options: Any
) -> None:
    class_field, scene_field = (
        pa.field(name, pa.string(), metadata={"GDAL:OGR:width": str(width)})
        for name, width in zip(("class", "scene"), widths or (0, 0), strict=True)
    )
    score, col, row = (pa.field(name, pa.float64()) for name in ("score", "col", "row"))
    fields: list[Any] = [class_field, score, scene_field, col, row, pa.field("geom", pa.binary())]
    schema = pa.schema(fields)
    interruptions: list[BaseException] = []

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            for records in table.chunks():
                columns: list[Any] = [*table.fields(records).values(), _wkb(records)]
                yield pa.record_batch(columns, schema=schema)
        except KeyboardInterrupt as interruption:  # Arrow would report it as a stream error.
            interruptions.append(interruption)

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.write_arrow(
                pa.RecordBatchReader.from_batches(schema, batches()),
                path,
                layer=_layer_name(path),
                driver=driver,
                geometry_name="geom",
                geometry_type="Point",
                crs=table.crs,
                **options,
            )
        if interruptions:
            raise interruptions[0]
        _read_back(table, path)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise OSError(errno.EIO, reason(error)) from error


def _read_back(table: PointTable, path: Path) -> None:
    """GDAL does not report every write that fails while it closes a file, so see the last point."""
    skipped = max(0, table.count - 1)
    last = pyogrio.raw.read(path, layer=_layer_name(path), skip_features=skipped)[2]
    if skipped + sum(geometry is not None for geometry in last) != table.count:
        raise OSError(errno.EIO, "the file came out incomplete")


def _wkb(records: Records) -> Any:
    points = np.empty(len(records), _WKB_POINT)
    points["order"], points["type"], points["xy"] = 1, 1, records["xy"]
    offsets = np.arange(len(points) + 1, dtype=np.int32) * _WKB_POINT.itemsize
    buffers: list[Any] = [None, pa.py_buffer(offsets.tobytes()), pa.py_buffer(points.tobytes())]
    return pa.Array.from_buffers(pa.binary(), len(points), buffers)
