"""What a review holds of its count, so that zones and a report need no other file.

That is the surveyed ground, all the model's points, and a picture of each plot. They have a table
of their own, which a plain estimate never reads.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from rscount.imagery.pixels import Floats
from rscount.survey.review_file.design import damaged, query, reading
from rscount.vector.point_table import PointTable

_TABLE = "rscount_attachments"
_POINT = np.dtype([("offset", "<f4", 2), ("class", "<u2")])


class StoredGround(msgspec.Struct, frozen=True):
    """Shapes are WKB, in the review's coordinates. A sheet of images has none of this."""

    outline: bytes
    units_a_pixel: tuple[float, float]
    """Map units along x and along y that are as long on the ground as one pixel."""
    pixel_metres: float | None
    is_plain: bool
    """Whether it is one image with no georeference."""
    zones: list[bytes] = []
    """Those over which the plots are spread."""


class _StoredPoints(msgspec.Struct, frozen=True):
    """Some of the model's points. As offsets from the first, they need half the room."""

    origin: tuple[float, float]
    records: bytes
    """Of `_POINT`."""


class PlotPicture(msgspec.Struct, frozen=True):
    """The imagery in and around a plot, north up."""

    plot: int
    """Its number, from 1."""
    bounds: tuple[float, float, float, float]
    jpeg: bytes


_KINDS = {StoredGround: "ground", _StoredPoints: "points", PlotPicture: "picture"}


@dataclass(frozen=True)
class Attachments:
    ground: StoredGround | None
    points: PointTable
    pictures: list[PlotPicture]
    """Those that the file lacks."""

    def write(self, db: sqlite3.Connection, *, is_extension: bool) -> None:
        if not is_extension:
            db.execute(f"DROP TABLE IF EXISTS {_TABLE}")
        db.execute(f"CREATE TABLE IF NOT EXISTS {_TABLE} (kind TEXT, msgpack BLOB)")
        _insert(db, self.pictures)
        if self.ground is None:
            return
        had_ground = db.execute(f"DELETE FROM {_TABLE} WHERE kind = 'ground'").rowcount > 0
        _insert(db, [self.ground])
        if not had_ground:
            _insert(db, _packed(self.points))


def _packed(points: PointTable) -> Iterator[_StoredPoints]:
    for chunk in points.chunks():
        origin, records = chunk["xy"][0], np.empty(len(chunk), _POINT)
        records["offset"], records["class"] = chunk["xy"] - origin, chunk["class"]
        yield _StoredPoints(tuple(origin.tolist()), records.tobytes())


def _insert(
    db: sqlite3.Connection, attachments: Iterable[StoredGround | _StoredPoints | PlotPicture]
) -> None:
    rows = ((_KINDS[type(each)], msgspec.msgpack.encode(each)) for each in attachments)
    db.executemany(f"INSERT INTO {_TABLE} VALUES (?, ?)", rows)


def read_ground(path: Path) -> StoredGround | None:
    return next(_read(path, StoredGround), None)


def read_pictures(path: Path) -> dict[int, PlotPicture]:
    """By their plots' numbers."""
    return {picture.plot: picture for picture in _read(path, PlotPicture)}


def read_model_points(path: Path) -> Iterator[tuple[Floats, NDArray[np.uint16]]]:
    """The places and class numbers of the points on all the ground, some at a time."""
    for stored in _read(path, _StoredPoints):
        records = np.frombuffer(stored.records, _POINT)
        yield records["offset"] + np.array(stored.origin), records["class"]


def _read[Attachment: (StoredGround, _StoredPoints, PlotPicture)](
    path: Path, kind: type[Attachment]
) -> Iterator[Attachment]:
    """Row by row, so that the file is not locked while its points are worked on."""
    for (row,) in query(path, f"SELECT rowid FROM {_TABLE} WHERE kind = ?", _KINDS[kind]):
        try:
            with reading(path) as db:
                [(packed,)] = db.execute(f"SELECT msgpack FROM {_TABLE} WHERE rowid = ?", (row,))
            yield msgspec.msgpack.decode(packed, type=kind)
        except (ValueError, TypeError) as error:
            raise damaged(path, error) from error
