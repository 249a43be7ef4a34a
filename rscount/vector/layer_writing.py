"""Layers that GDAL writes, from Arrow batches in one pass."""

import errno
import sqlite3
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyogrio

from rscount.errors import OutputError, reason
from rscount.vector.cut_short import has_all_rows
from rscount.vector.files import gdal_options, path_to_write

_INDEXED_FEATURES = 1_500_000
"""FlatGeobuf builds its index in memory, so larger layers go without."""
_INDEX_MEMORY = {"OGR_GPKG_MAX_RAM_USAGE_RTREE": 160 * 2**20}
"""A GeoPackage builds this much of its index in memory, and the rest on disk."""
_DRIVERS = {
    ".gpkg": "GPKG",
    ".shp": "ESRI Shapefile",
    ".fgb": "FlatGeobuf",
    ".geojson": "GeoJSON",
    ".geojsonl": "GeoJSONSeq",
}


def carry_over_layers(earlier: Path, staged: Path) -> None:
    """Start a GeoPackage as a copy of the one that it will replace."""
    if earlier.suffix.lower() != ".gpkg" or not earlier.exists():
        return
    with earlier.open("rb") as file:
        if file.read(6) != b"SQLite":
            return
    try:
        with (
            closing(sqlite3.connect(earlier.absolute())) as old,
            closing(sqlite3.connect(staged)) as new,
        ):
            old.backup(new)
    except sqlite3.Error as error:
        raise OutputError(
            f"Cannot carry over the layers of {earlier}: {reason(error)}. "
            "Move it away, then run again with --resume."
        ) from error


def layer_name(path: Path) -> str:
    """The file's stem, without the beginnings that a GeoPackage forbids."""
    stem = "".join(char if char.isprintable() else "_" for char in path.stem)
    is_allowed = stem[:1].isalnum() and not stem.lower().startswith(("gpkg", "sqlite_"))
    return stem if is_allowed or path.suffix.lower() != ".gpkg" else f"points_{stem}"


def write_layer(
    path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch], total: int, **options: Any
) -> None:
    """The last column is WKB. `total` is how many features the layer must hold afterwards."""
    ending = path.suffix.lower()
    defaults: dict[str, dict[str, Any]] = {
        ".gpkg": {"dataset_options": {"VERSION": "1.2"}},
        ".shp": {"encoding": "UTF-8"},
        ".fgb": {"layer_options": {"SPATIAL_INDEX": "YES" if total <= _INDEXED_FEATURES else "NO"}},
    }
    # GDAL would name a Shapefile's parts for its layer.
    options = (
        {"layer": None if ending == ".shp" else layer_name(path)}
        | defaults.get(ending, {})
        | options
    )
    interruptions: list[BaseException] = []
    ends_with_shape = False

    def until_interrupted() -> Iterator[pa.RecordBatch]:
        nonlocal ends_with_shape
        try:
            for batch in filter(len, batches):
                ends_with_shape = batch.columns[-1][-1].is_valid
                yield batch
        except KeyboardInterrupt as interruption:  # Arrow would report it as a stream error.
            interruptions.append(interruption)

    try:
        with path_to_write(path) as target, gdal_options(_INDEX_MEMORY), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Notes on a missing CRS and on shortened names.
            reader = pa.RecordBatchReader.from_batches(schema, until_interrupted())
            driver, geometry = _DRIVERS[ending], schema.names[-1]
            pyogrio.write_arrow(reader, target, driver=driver, geometry_name=geometry, **options)
            if interruptions:
                raise interruptions[0]
            layer = options["layer"] if ending == ".gpkg" else None
            _read_back(target, layer, total, ends_with_shape=ends_with_shape)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise OSError(errno.EIO, reason(error)) from error


def _read_back(path: Path, layer: str | None, total: int, *, ends_with_shape: bool) -> None:
    """GDAL does not report every write that fails while it closes a file, so see the last row."""
    if path.suffix == ".shp" and not has_all_rows(path.with_suffix(".dbf"), total):
        raise OSError(errno.EIO, "its table came out incomplete")
    skipped = max(0, total - 1)
    last = pyogrio.raw.read(path, layer=layer, skip_features=skipped)[2]
    is_lost = ends_with_shape and any(shape is None for shape in last)
    if is_lost or skipped + len(last) != total:
        raise OSError(errno.EIO, "the file came out incomplete")
