"""The record of a review's draw, in a table of its GeoPackage that QGIS does not show."""

import hashlib
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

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


def is_review(path: Path) -> bool:
    return bool(_query(path, "SELECT 1 FROM sqlite_master WHERE name = ?", _TABLE))


def has_edits(path: Path) -> bool:
    """Whether `path` is a review that may hold any of a person's work.

    Format 1 did not record its points, so a moved one cannot be ruled out.
    """
    if not is_review(path):
        return False
    try:
        return read_design(path).digest != digest_layers(path)
    except LabelError:
        return True


def digest_layers(path: Path) -> str:
    """Changes with any feature or field of either layer."""
    rows = [_query(path, f"SELECT * FROM {layer} ORDER BY rowid") for layer in ("plots", "points")]
    return hashlib.sha256(msgspec.msgpack.encode(rows)).hexdigest()


def listed_crs(path: Path) -> list[str]:
    """Each CRS on the Earth that the GeoPackage defines."""
    rows = _query(path, "SELECT definition FROM gpkg_spatial_ref_sys")
    return [text for (text,) in rows if "GEOGCS" in text]


def read_design(path: Path) -> Design:
    if not is_review(path):
        raise LabelError(f"{path} is not a review. Name a GeoPackage that `rscount review` wrote.")
    try:
        [(version, text)] = _query(path, f"SELECT format, design FROM {_TABLE}")
        if version > FORMAT_VERSION:
            raise LabelError(f"{path} is a newer rscount's review. Upgrade rscount.")
        return msgspec.json.decode(text, type=Design)
    except (ValueError, TypeError) as error:
        raise LabelError(
            f"The record of the draw in {path} is damaged ({reason(error)}). Go back to a copy."
        ) from error


def write_design(path: Path, design: Design) -> None:
    with closing(sqlite3.connect(path.absolute())) as db, db:
        db.execute(f"DROP TABLE IF EXISTS {_TABLE}")
        db.execute(f"CREATE TABLE {_TABLE} (format INTEGER, design TEXT)")
        text = msgspec.json.encode(design).decode()
        db.execute(f"INSERT INTO {_TABLE} VALUES (?, ?)", (FORMAT_VERSION, text))


def _query(path: Path, query: str, *values: str) -> list[tuple[Any, ...]]:
    """No rows where the file is not a database that has such a table."""
    if path.suffix.lower() != ".gpkg" or not path.is_file():
        return []
    try:
        with closing(sqlite3.connect(path.absolute())) as db:
            return db.execute(query, values).fetchall()
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname in ("SQLITE_BUSY", "SQLITE_LOCKED"):
            raise LabelError(f"{path} is locked. Save the edits in QGIS, and try again.") from error
        return []
