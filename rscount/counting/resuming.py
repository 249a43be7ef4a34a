"""Which of a stopped run's blocks still hold. One scene that changed costs only its own."""

import logging
import sqlite3
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from rscount.counting.engine import BlockResult
from rscount.counting.spool import Spool
from rscount.errors import ConnectionLostError, SceneError, SettingError
from rscount.imagery.chip_mosaic import ChipMosaic
from rscount.imagery.fingerprint import fingerprint, scene_version
from rscount.imagery.view import View
from rscount.support.wording import counted

log = logging.getLogger(__name__)

_SCHEMA = """
CREATE TABLE IF NOT EXISTS versions (scene INTEGER PRIMARY KEY, files TEXT, view TEXT);
CREATE TABLE IF NOT EXISTS chips (
    scene INTEGER, files TEXT, x0 INTEGER, y0 INTEGER, x1 INTEGER, y1 INTEGER
);
CREATE TABLE IF NOT EXISTS with_ground (scene INTEGER PRIMARY KEY);
CREATE TABLE IF NOT EXISTS damage (found INTEGER);
"""
_FILTER_REACH = 8
"""The model's pixels past a block's margin that resampling may read."""

_Chip = tuple[str, int, int, int, int]
"""A digest of the files of a mosaic's chip, and its edges."""


class NoGroundError(SceneError):
    """Every pixel is nodata, so the count has nothing that is worth resuming."""


class Version(NamedTuple):
    scene: str
    """A digest of its files; of a mosaic, only of its grid. No two are the same."""
    chips: frozenset[_Chip] = frozenset()


def scene_versions(views: Sequence[View]) -> list[Version]:
    seen: Counter[str] = Counter()
    versions = []
    for view in views:
        scene, chips = view.scene, []
        if isinstance(scene, ChipMosaic):
            digest = fingerprint(scene.georeference.crs, scene.georeference.bounds())
            chips = [
                (fingerprint(scene_version(chip)), *scene.place_of(number))
                for number, chip in enumerate(scene.chips)
            ]
        else:
            digest = fingerprint(scene_version(scene))
        seen[digest] += 1
        versions.append(Version(f"{digest} {seen[digest]}", frozenset(chips)))
    return versions


class ResumableSpool(Spool):
    """A spool that knows which version of each scene its blocks are of."""

    def __init__(
        self,
        path: Path,
        run: str,
        views: Sequence[View],
        versions: list[Version] | None,
        margin: int,
    ) -> None:
        """Open the spool at `path`, or start one.

        Args:
            path: The SQLite file.
            run: The digest of all but the scenes.
            views: The scenes, as they are counted.
            versions: From `scene_versions`; None for a run that will never be resumed.
            margin: The model's pixels of context around a block.
        """
        super().__init__(path, run)
        self._path, self._views, self._margin = path, views, margin
        self._versions = versions or [Version("")] * len(views)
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
            row = scene, self._versions[scene].scene, _view_version(self._views[scene])
            with self._db:
                self._db.execute("BEGIN")
                self._db.execute("INSERT INTO versions VALUES (?, ?, ?)", row)
                self._save_chips(scene)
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
        numbers = {version.scene: number for number, version in enumerate(self._versions)}
        unchanged = [
            (old, numbers[files], view)
            for old, files, view in saved
            if files in numbers and self._keeps_a_chip(old, self._versions[numbers[files]])
        ]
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
            log.info("The saved blocks of %s are dropped.", counted(dropped, "changed scene"))
        if dropped or any(old != new for old, new in moves):
            self._renumber(moves)
        for _, scene in moves:
            self._drop_blocks_of_changed_chips(scene)
        return {new for _, new in moves}

    def _saved_chips(self, scene: int) -> set[_Chip]:
        query = "SELECT files, x0, y0, x1, y1 FROM chips WHERE scene = ?"
        return set(self._db.execute(query, [scene]))

    def _save_chips(self, scene: int) -> None:
        rows = [(scene, *chip) for chip in self._versions[scene].chips]
        self._db.executemany("INSERT INTO chips VALUES (?, ?, ?, ?, ?, ?)", rows)

    def _keeps_a_chip(self, saved_scene: int, version: Version) -> bool:
        """Whether a mosaic on the same grid is still of the same imagery at all."""
        return not version.chips or not version.chips.isdisjoint(self._saved_chips(saved_scene))

    def _drop_blocks_of_changed_chips(self, scene: int) -> None:
        """Those that read a chip which has since been replaced, added or taken away."""
        changed = {chip[1:] for chip in self._saved_chips(scene) ^ self._versions[scene].chips}
        if not changed:
            return
        log.info("The saved blocks around %s are dropped.", counted(len(changed), "changed chip"))
        corners = self._views[scene].from_scene(np.array(list(changed), float).reshape(-1, 2))
        pairs, reach = corners.reshape(-1, 2, 2), self._margin + _FILTER_REACH
        seen = np.hstack([pairs.min(1) - reach, pairs.max(1) + reach]).tolist()
        with self._db:
            self._db.execute("BEGIN")
            self._db.executemany(
                "DELETE FROM blocks WHERE scene = ? AND x1 > ? AND y1 > ? AND x0 < ? AND y0 < ?",
                [(scene, *edges) for edges in seen],
            )
            self._db.execute("DELETE FROM chips WHERE scene = ?", [scene])
            self._save_chips(scene)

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
