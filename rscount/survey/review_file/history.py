"""What `rscount check` remembers of a review, in a table of its GeoPackage."""

import sqlite3

import msgspec

from rscount.errors import LabelError, reason

TABLE = "rscount_check"
_WHOLE_REVIEW = 0
"""The number of its row. Plots are numbered from 1."""


class Point(msgspec.Struct, frozen=True, array_like=True):
    x: float
    y: float
    class_name: str


class PlotHistory(msgspec.Struct, frozen=True):
    is_confirmed: bool = False
    """It was ticked on the page, which saves a tick only with the points that it showed."""
    filled: list[Point] | None = None
    """The points that a later model put in it, in the review's coordinates."""


class ReviewHistory(msgspec.Struct, frozen=True):
    """Files are named without their folder, which is the review's, so that it may move."""

    classes: list[str] = []
    """Those that a person named, which may have no point yet."""
    points: str | None = None
    """The count under review, if the page made it."""
    model: str | None = None
    """What was last learnt while this review was open."""
    next_review: str | None = None
    """The review of that model's count."""


class History:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def of_review(self) -> ReviewHistory:
        return self._read(ReviewHistory, _WHOLE_REVIEW)

    def of_plot(self, number: int) -> PlotHistory:
        return self._read(PlotHistory, number)

    def update_review(self, **changes: object) -> None:
        self._write(_WHOLE_REVIEW, msgspec.structs.replace(self.of_review(), **changes))

    def update_plot(self, number: int, **changes: object) -> None:
        self._write(number, msgspec.structs.replace(self.of_plot(number), **changes))

    def _read[Record: (PlotHistory, ReviewHistory)](
        self, kind: type[Record], number: int
    ) -> Record:
        if not self._db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (TABLE,)).fetchall():
            return kind()
        rows = self._db.execute(f"SELECT record FROM {TABLE} WHERE plot = ?", (number,)).fetchall()
        try:
            return msgspec.json.decode(rows[0][0], type=kind) if rows else kind()
        except (ValueError, TypeError) as error:
            raise LabelError(
                f"The review's table {TABLE} is damaged ({reason(error)}). Delete that table: "
                "the plots and points do not need it."
            ) from error

    def _write(self, number: int, record: msgspec.Struct) -> None:
        self._db.execute(
            f"CREATE TABLE IF NOT EXISTS {TABLE} (plot INTEGER PRIMARY KEY, record TEXT)"
        )
        text = msgspec.json.encode(record).decode()
        self._db.execute(f"INSERT OR REPLACE INTO {TABLE} VALUES (?, ?)", (number, text))
