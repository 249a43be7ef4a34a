"""The record of a review's draw, in a table of its GeoPackage that QGIS does not show."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rscount.errors import LabelError, reason
from rscount.imagery.pixels import Floats

FORMAT_VERSION = 2
_TABLE = "rscount_review"


class DrawnPoint(msgspec.Struct, frozen=True, array_like=True):
    """One of the model's points, as it was before any edit."""

    x: float
    y: float
    class_number: int
    score: float | None = None


class Draw(msgspec.Struct, frozen=True):
    """One plot. Places are in the review's coordinates. Format 1 has the first three fields."""

    chance: float
    predicted: list[int]
    """For each class."""
    bounds: list[float]
    outline: bytes | None = None
    """WKB."""
    points: list[DrawnPoint] | None = None
    image: int | None = None
    """Which of the design's `images` it is on."""
    ground_share: float | None = None
    """Its share of all the ground, unless the review began in format 1."""


class SheetImage(msgspec.Struct, frozen=True):
    """An image with no georeference. Its pixel (column, row) is at (left + column, top − row)."""

    name: str
    width: int
    height: int
    left: int
    top: int

    @property
    def bounds(self) -> tuple[int, int, int, int]:
        return self.left, self.top - self.height, self.left + self.width, self.top

    def to_pixels(self, xy: Floats) -> Floats:
        pixels: Floats = (xy - (self.left, self.top)) * (1, -1)
        return pixels


class Design(msgspec.Struct, frozen=True):
    """A new field needs a default, which is what files without it mean."""

    classes: list[str]
    predicted: list[int]
    """Each class's count on all the ground."""
    plots: int
    """How many the ground was cut into."""
    side: float
    """Of a plot, in scene pixels."""
    seed: int
    draws: list[Draw]
    crs: str | None = None
    """Of the review's coordinates, whatever its layers are saved in later. Not in format 1."""
    images: list[SheetImage] = []
    """Those that have a plot, where the review is of several images with no georeference."""
    digest: str | None = None
    """Of both layers as they were written, unless they held a person's work already."""

    def __post_init__(self) -> None:
        widths = {len(self.predicted), *(len(draw.predicted) for draw in self.draws)}
        chances = [draw.chance for draw in self.draws]
        is_sound = widths == {len(self.classes)} and 0 < len(self.draws) <= self.plots
        images = range(len(self.images)) or [None]
        is_sound = is_sound and all(draw.image in images for draw in self.draws)
        if not (is_sound and min(chances) > 0 and sum(chances) < 1 + 1e-6):
            raise ValueError("its numbers do not agree")

    @property
    def began_in_format_1(self) -> bool:
        return self.draws[0].outline is None

    def ground_shares(self, plots: int) -> Floats | None:
        """Those of the first few plots, if the review has them."""
        shares = [draw.ground_share for draw in self.draws[:plots]]
        return None if None in shares else np.array(shares)


def is_review(path: Path) -> bool:
    return bool(query(path, "SELECT 1 FROM sqlite_master WHERE name = ?", _TABLE))


def has_edits(path: Path) -> bool:
    """Whether `path` is a review that may hold any of a person's work.

    Format 1 did not record its points, so a moved one cannot be ruled out.
    """
    if not is_review(path):
        return False
    try:
        with reading(path) as db:
            return design_in(db, path).digest != digest_layers(db)
    except LabelError:
        return True


def digest_layers(db: sqlite3.Connection) -> str:
    """Changes with any feature or field of either layer."""
    layers = [db.execute(f"SELECT * FROM {name} ORDER BY rowid") for name in ("plots", "points")]
    rows = [layer.fetchall() for layer in layers]
    return hashlib.sha256(msgspec.msgpack.encode(rows)).hexdigest()


def listed_crs(path: Path) -> list[str]:
    """Each CRS on the Earth that the GeoPackage defines."""
    rows = query(path, "SELECT definition FROM gpkg_spatial_ref_sys")
    return [text for (text,) in rows if "GEOGCS" in text]


def read_design(path: Path) -> Design:
    if not is_review(path):
        raise LabelError(f"{path} is not a review. Name a GeoPackage that `rscount review` wrote.")
    with reading(path) as db:
        return design_in(db, path)


def design_in(db: sqlite3.Connection, path: Path) -> Design:
    """`path` names the open file in messages."""
    try:
        [(version, text)] = db.execute(f"SELECT format, design FROM {_TABLE}")
        if version > FORMAT_VERSION:
            raise LabelError(f"{path} is a newer rscount's review. Upgrade rscount.")
        return msgspec.json.decode(text, type=Design)
    except (ValueError, TypeError) as error:
        raise damaged(path, error) from error


def write_design(db: sqlite3.Connection, design: Design) -> None:
    db.execute(f"CREATE TABLE IF NOT EXISTS {_TABLE} (format INTEGER, design TEXT)")
    db.execute(f"DELETE FROM {_TABLE}")
    text = msgspec.json.encode(design).decode()
    db.execute(f"INSERT INTO {_TABLE} VALUES (?, ?)", (FORMAT_VERSION, text))


def damaged(path: Path, error: Exception) -> LabelError:
    return LabelError(
        f"The record of the draw in {path} is damaged ({reason(error)}). Go back to a copy."
    )


class _UnreadableError(LabelError):
    """The file is no database, or lacks a table."""


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path.absolute())) as db:
            yield db
    except sqlite3.DatabaseError as error:
        if is_locked(error):
            raise LabelError(f"{path} is locked. Save the edits in QGIS, and try again.") from error
        raise _UnreadableError(str(damaged(path, error))) from error


def query(path: Path, statement: str, *values: str) -> list[tuple[Any, ...]]:
    """No rows where the file is not a database that has such a table."""
    if path.suffix.lower() != ".gpkg" or not path.is_file():
        return []
    try:
        with reading(path) as db:
            return db.execute(statement, values).fetchall()
    except _UnreadableError:
        return []


def is_locked(error: sqlite3.Error) -> bool:
    # Errors of Python's own, such as text that is not UTF-8, have no name.
    return getattr(error, "sqlite_errorname", None) in ("SQLITE_BUSY", "SQLITE_LOCKED")
