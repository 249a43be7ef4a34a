"""Changing a review's GeoPackage in place, while QGIS or another program may have it open."""

import sqlite3
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path

import shapely
from shapely.geometry.base import BaseGeometry

from rscount.errors import OutputError, reason
from rscount.survey.review_file.design import is_locked

_WAIT_SECONDS = 10
"""For another program's save, which takes a fraction of this."""
_HEADER = struct.Struct("<2sBBi")
"""Of a GeoPackage's geometry: "GP", the version, flags and the CRS's id."""
_LITTLE_ENDIAN = 1
_ENVELOPE_BYTES = (0, 32, 48, 48, 64)
"""Between the header and the WKB, by bits 1 to 3 of the flags."""


@contextmanager
def transaction(path: Path) -> Iterator[sqlite3.Connection]:
    """All that is done in it is saved, or none. Other writers wait until it ends.

    Do not open the file with GDAL meanwhile: closing it there would drop this process's locks.
    """
    address = f"{path.absolute().as_uri()}?mode=rw"
    try:
        with closing(sqlite3.connect(address, timeout=_WAIT_SECONDS, uri=True)) as db, db:
            _add_spatial_functions(db)
            db.execute("BEGIN IMMEDIATE")
            yield db
            _forget_feature_counts(db)
    except sqlite3.Error as error:
        if is_locked(error):
            cure = "Save the edits in QGIS, and try again."
        else:
            cure = "Check that it can be written, and for free disk space."
        raise OutputError(f"Cannot change {path}: {reason(error)}. {cure}") from error


def _forget_feature_counts(db: sqlite3.Connection) -> None:
    """QGIS would save a count that lacks our features, and some readers stop at that count.

    With no row to save it in, GDAL counts the features themselves.
    """
    if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'gpkg_ogr_contents'").fetchall():
        db.execute("DELETE FROM gpkg_ogr_contents WHERE table_name IN ('plots', 'points')")


def _add_spatial_functions(db: sqlite3.Connection) -> None:
    """The triggers that keep a layer's spatial index call these."""
    shape_of = lru_cache(maxsize=1)(from_blob)
    db.create_function("ST_IsEmpty", 1, lambda blob: blob and shape_of(blob).is_empty)
    for side, name in enumerate(("ST_MinX", "ST_MinY", "ST_MaxX", "ST_MaxY")):
        db.create_function(name, 1, lambda blob, side=side: blob and shape_of(blob).bounds[side])


def to_blob(shape: BaseGeometry, srs_id: int) -> bytes:
    return _HEADER.pack(b"GP", 0, _LITTLE_ENDIAN, srs_id) + shape.wkb


def from_blob(blob: bytes) -> BaseGeometry:
    flags = _HEADER.unpack_from(blob)[2]
    return shapely.from_wkb(blob[_HEADER.size + _ENVELOPE_BYTES[flags >> 1 & 7] :])


def geometry_column(db: sqlite3.Connection, layer: str) -> tuple[str, int]:
    """Its name, and the id of its CRS."""
    query = "SELECT column_name, srs_id FROM gpkg_geometry_columns WHERE table_name = ?"
    [(name, srs_id)] = db.execute(query, (layer,))
    return name, srs_id


def insert_features(
    db: sqlite3.Connection,
    layer: str,
    shapes: Iterable[BaseGeometry],
    fields: Mapping[str, Sequence[object]],
) -> list[int]:
    """Add features, without any field that the person has deleted. Gives their ids.

    Args:
        db: A `transaction`.
        layer: `plots` or `points`.
        shapes: In the layer's CRS.
        fields: By name, a value for each shape.
    """
    shapes = list(shapes)
    if not shapes:
        return []
    column, srs_id = geometry_column(db, layer)
    present = {name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", (layer,))}
    columns = {name: values for name, values in fields.items() if name in present}
    columns[column] = [to_blob(shape, srs_id) for shape in shapes]
    names = ", ".join('"{}"'.format(name.replace('"', '""')) for name in columns)
    insert = f"INSERT INTO {layer} ({names}) VALUES ({', '.join('?' * len(columns))})"
    ids = [db.execute(insert, row).lastrowid or 0 for row in zip(*columns.values(), strict=True)]
    db.execute(
        """
        UPDATE gpkg_contents SET last_change = strftime('%Y-%m-%dT%H:%M:%fZ', 'now'),
            min_x = min(min_x, ?), min_y = min(min_y, ?),
            max_x = max(max_x, ?), max_y = max(max_y, ?)
        WHERE table_name = ?
        """,
        (*shapely.total_bounds(shapes).tolist(), layer),
    )
    return ids
