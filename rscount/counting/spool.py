"""Finished blocks on disk, so that memory stays flat and a stopped run can go on."""

import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rscount.counting.agreement import Recheck
from rscount.counting.decoding import DETECTION, Detections
from rscount.counting.engine import BlockResult
from rscount.errors import SettingError
from rscount.imagery.pixels import Rect
from rscount.imagery.scene_ground import GroundBlock

_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS run (fingerprint TEXT);
CREATE TABLE IF NOT EXISTS blocks (
    scene INTEGER, number INTEGER, x0 INTEGER, y0 INTEGER, x1 INTEGER, y1 INTEGER,
    square_metres REAL, ground BLOB, found BLOB, recheck TEXT, PRIMARY KEY (scene, number)
);
"""


class Spool:
    """An SQLite file: each block is one transaction, so a kill never leaves half of one."""

    def __init__(self, path: Path, fingerprint: str) -> None:
        self._db = sqlite3.connect(path, isolation_level=None)
        self._db.executescript(_SCHEMA)
        stored = self._db.execute("SELECT fingerprint FROM run").fetchone()
        if stored is None:
            self._db.execute("INSERT INTO run VALUES (?)", [fingerprint])
        elif stored[0] != fingerprint:
            self.close()
            raise SettingError(
                "Cannot resume: the scenes, the model, the options or rscount have changed since "
                "the run stopped. Put them back, or leave out --resume to start again."
            )

    def close(self) -> None:
        self._db.close()

    def add(self, scene: int, result: BlockResult, square_metres: float | None) -> None:
        ground = GroundBlock.of(result.own, result.ground).packed
        row = (scene, result.number, *result.own, square_metres, ground, result.found.tobytes())
        checked = json.dumps(result.recheck) if any(result.recheck) else None
        self._db.execute(f"INSERT INTO blocks VALUES ({'?, ' * len(row)}?)", (*row, checked))

    def recheck(self) -> Recheck:
        """Of the whole run."""
        rows = self._db.execute("SELECT recheck FROM blocks WHERE recheck IS NOT NULL")
        return Recheck.total(Recheck(*json.loads(text)) for (text,) in rows)

    def done(self, scene: int) -> set[int]:
        return {number for (number,) in self._select("number", scene)}

    def passes(self, scene: int) -> Iterator[tuple[int, Detections]]:
        for number, found in self._select("number, found", scene):
            yield number, np.frombuffer(found, DETECTION)

    def square_metres(self, scene: int) -> float:
        return float(sum(area or 0 for (area,) in self._select("square_metres", scene)))

    def surveyed(self, scene: int) -> list[GroundBlock]:
        """The ground that was counted, in the pixels that the model saw."""
        rows = self._select("x0, y0, x1, y1, ground", scene)
        return [GroundBlock(Rect(*edges), packed) for *edges, packed in rows]

    def _select(self, columns: str, scene: int) -> sqlite3.Cursor:
        query = f"SELECT {columns} FROM blocks WHERE scene = ? ORDER BY number"
        return self._db.execute(query, [scene])
