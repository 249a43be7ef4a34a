"""The record of a review's draw, in a table of its GeoPackage that QGIS does not show."""

import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec

from rscount.errors import LabelError, reason

FORMAT_VERSION = 1
_TABLE = "rscount_review"


class Draw(msgspec.Struct, frozen=True):
    chance: float
    predicted: list[int]
    """For each class."""
    bounds: list[float]


class Design(msgspec.Struct, frozen=True):
    classes: list[str]
    predicted: list[int]
    """Each class's count on all the ground."""
    plots: int
    """How many the ground was cut into."""
    side: float
    seed: int
    draws: list[Draw]

    def __post_init__(self) -> None:
        widths = {len(self.predicted), *(len(draw.predicted) for draw in self.draws)}
        chances = [draw.chance for draw in self.draws]
        is_sound = widths == {len(self.classes)} and 0 < len(self.draws) <= self.plots
        if not (is_sound and min(chances) > 0 and sum(chances) < 1 + 1e-6):
            raise ValueError("its numbers do not agree")


def is_review(path: Path) -> bool:
    return bool(_query(path, "SELECT 1 FROM sqlite_master WHERE name = ?", _TABLE))


def has_checked_plots(path: Path) -> bool:
    return is_review(path) and bool(_query(path, "SELECT 1 FROM plots WHERE checked LIMIT 1"))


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
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(f"DROP TABLE IF EXISTS {_TABLE}")
        db.execute(f"CREATE TABLE {_TABLE} (format INTEGER, design TEXT)")
        text = msgspec.json.encode(design).decode()
        db.execute(f"INSERT INTO {_TABLE} VALUES (?, ?)", (FORMAT_VERSION, text))


def _query(path: Path, query: str, *values: str) -> list[tuple[int, str]]:
    """No rows where the file is not a database that has such a table."""
    if path.suffix.lower() != ".gpkg" or not path.is_file():
        return []
    try:
        with closing(sqlite3.connect(path)) as db:
            return db.execute(query, values).fetchall()
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname in ("SQLITE_BUSY", "SQLITE_LOCKED"):
            raise LabelError(f"{path} is locked. Save the edits in QGIS, and try again.") from error
        return []
