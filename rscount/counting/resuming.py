"""Which of a stopped run's blocks still hold. One scene that changed costs only its own."""

import logging
import sqlite3
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from rscount.counting.engine import BlockResult
from rscount.counting.spool import Spool
from rscount.errors import ConnectionLostError, SceneError, SettingError
from rscount.imagery.fingerprint import fingerprint, scene_version
from rscount.imagery.view import View

log = logging.getLogger(__name__)

_SCHEMA = """
CREATE TABLE IF NOT EXISTS versions (scene INTEGER PRIMARY KEY, files TEXT, view TEXT);
CREATE TABLE IF NOT EXISTS with_ground (scene INTEGER PRIMARY KEY);
CREATE TABLE IF NOT EXISTS damage (found INTEGER);
"""


class NoGroundError(SceneError):
    """Every pixel is nodata, so the count has nothing that is worth resuming."""


def scene_versions(views: Sequence[View]) -> list[str]:
    """A digest of each scene's files. No two are the same."""
    seen: Counter[str] = Counter()
    versions = []
    for view in views:
        digest = fingerprint(scene_version(view.scene))
        seen[digest] += 1
        versions.append(f"{digest} {seen[digest]}")
    return versions


class ResumableSpool(Spool):
    """A spool that knows which version of each scene its blocks are of."""

    def __init__(self, path: Path, run: str, views: Sequence[View], versions: list[str]) -> None:
        """`run` is the digest of all but the scenes; `versions` is from `scene_versions`."""
        super().__init__(path, run)
        self._path, self._views, self._versions = path, views, versions
        try:
            self._db.executescript(_SCHEMA)
            self._begun = self._keep_what_holds()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        is_empty = False
        with suppress(sqlite3.Error):  # It must not hide the error that stopped the run.
            is_empty = error is not None and not self._has_rows("blocks")
            if isinstance(error, SceneError) and not isinstance(error, ConnectionLostError):
                # The next run may then find the scene mended.
                self._db.execute("INSERT INTO damage VALUES (1)")
        self.close()
        if is_empty or isinstance(error, NoGroundError):
            self._path.unlink()

    def add(self, scene: int, result: BlockResult, square_metres: float | None) -> None:
        if scene not in self._begun:
            row = scene, self._versions[scene], _view_version(self._views[scene])
            self._db.execute("INSERT INTO versions VALUES (?, ?, ?)", row)
            self._begun.add(scene)
        if result.ground_pixels:
            self._db.execute("INSERT OR IGNORE INTO with_ground VALUES (?)", [scene])
        super().add(scene, result, square_metres)

    @property
    def has_ground(self) -> bool:
        return self._has_rows("with_ground")

    def _has_rows(self, table: str) -> bool:
        return self._db.execute(f"SELECT 1 FROM {table}").fetchone() is not None

    def _keep_what_holds(self) -> set[int]:
        """Give saved blocks their scenes' present numbers, and drop those of changed scenes."""
        saved = self._db.execute("SELECT scene, files, view FROM versions").fetchall()
        numbers = {version: number for number, version in enumerate(self._versions)}
        unchanged = [(old, numbers[files], view) for old, files, view in saved if files in numbers]
        if saved and not unchanged and not self._has_rows("damage"):
            raise SettingError(
                "Cannot resume: the scenes have changed since the run stopped. Put them back, or "
                "leave out --resume to start again."
            )
        moves = [
            (old, new) for old, new, view in unchanged if view == _view_version(self._views[new])
        ]
        dropped = len(saved) - len(moves)
        if dropped:
            log.info("The saved blocks of %d changed scene(s) are dropped.", dropped)
        if dropped or any(old != new for old, new in moves):
            self._renumber(moves)
        return {new for _, new in moves}

    def _renumber(self, moves: list[tuple[int, int]]) -> None:
        tables = self._db.execute(
            "SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c "
            "WHERE t.type = 'table' AND c.name = 'scene'"
        ).fetchall()
        with self._db:
            self._db.execute("BEGIN")
            for (table,) in tables:
                # Through negative numbers, so that two scenes never share one on the way.
                update = f"UPDATE {table} SET scene = ? WHERE scene = ?"
                self._db.executemany(update, [(-1 - new, old) for old, new in moves])
                self._db.execute(f"DELETE FROM {table} WHERE scene >= 0")
                self._db.execute(f"UPDATE {table} SET scene = -1 - scene")


def _view_version(view: View) -> str:
    """A scene's scale and tone may be shared with others, and so change when those do."""
    stretch = view.stretch
    if stretch is not None:
        view.scene.close()  # Measuring it may have opened the file.
    return fingerprint(view.bands, view.extent, stretch)
