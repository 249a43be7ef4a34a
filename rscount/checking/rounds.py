"""A review as the page sees and edits it. Each count of the scene starts another such round."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import shapely

from rscount.api.estimate import estimate
from rscount.checking.pictures import MAP_SIZE, PlotFrame, ReviewImagery, drawn_boxes
from rscount.errors import LabelError, RscountError
from rscount.imagery.scene import Scene
from rscount.support.class_names import UNNAMED
from rscount.support.palette import class_colour
from rscount.survey.review_file.editing import (
    Change,
    ConflictError,
    Editor,
    as_points,
    open_editor,
    places,
)
from rscount.survey.review_file.history import Point, ReviewHistory
from rscount.survey.review_file.reading import ReviewFile
from rscount.survey.sampling import FEWEST_PLOTS

Json = dict[str, Any]


class Edit(msgspec.Struct, frozen=True):
    """One action on the page. Its points are in the pixels of the plot's frame."""

    serial: int
    round: int
    plot: int
    changes: list[Change] = []
    checked: bool | None = None
    seen: list[Point] = []
    """All the points that were shown, if it marks the plot checked."""


class Round:
    """Not for several threads at once."""

    def __init__(self, path: Path, scenes: Sequence[Scene]) -> None:
        self.path, self._scenes = path, scenes
        self._read_at = self.revision()
        self._file = ReviewFile.read(path)
        self._imagery = ReviewImagery(scenes, self._file)
        self._estimate: tuple[str, Json] = ("", {})

    def revision(self) -> str:
        """Changes when anything is saved. While QGIS has the file open, that goes to its log."""
        if not self.path.is_file():
            raise LabelError(f"{self.path} was moved or deleted. Put it back.")
        stamps = []
        for file in (self.path, Path(f"{self.path.resolve()}-wal")):
            with suppress(FileNotFoundError):
                facts = file.stat()
                if facts.st_size:
                    stamps += [facts.st_ino, facts.st_size, facts.st_mtime_ns]
        return "-".join(map(str, stamps))

    @property
    def file(self) -> ReviewFile:
        """Read again if another program has changed it. Take points and ticks from an editor."""
        revision = self.revision()
        if revision != self._read_at:
            file = ReviewFile.read(self.path)
            if file.design != self._file.design:
                self._imagery = ReviewImagery(self._scenes, file)
            self._file, self._read_at = file, revision
        return self._file

    @property
    def imagery(self) -> ReviewImagery:
        return self._imagery

    @contextmanager
    def _editing(self) -> Iterator[Editor]:
        with open_editor(self.file) as editor:
            is_current = self.revision() == self._read_at
            yield editor
        self._estimate = ("", {})
        if is_current:  # A click then costs the same, however large the review is.
            self._read_at = self.revision()

    def history(self) -> ReviewHistory:
        with open_editor(self.file, writing=False) as editor:
            return editor.history.of_review()

    def beside(self, name: str | None) -> Path | None:
        """A file that the history names, if it is still there."""
        path = self.path.with_name(Path(name).name) if name else None
        return path if path and path.is_file() else None

    def summary(self) -> Json:
        design = self.file.design
        with open_editor(self.file, writing=False) as editor:
            classes, checked = editor.classes(), editor.checked_numbers()
        return {
            "checked": [number in checked for number in range(1, len(design.draws) + 1)],
            "classes": [
                {"name": name, "colour": class_colour(number)}
                for number, name in enumerate(classes)
            ],
            "canNameClasses": design.classes == [UNNAMED] and not any(design.predicted),
            "isUnnamed": classes == [UNNAMED],
            "counted": sum(design.predicted),
            "allPlots": design.plots,
            "fewestPlots": min(FEWEST_PLOTS, design.plots),
        }

    def frame(self, number: int) -> PlotFrame:
        with open_editor(self.file, writing=False) as editor:
            return self._imagery.frame(editor.plot(number).shape)

    def plot(self, number: int) -> Json:
        with open_editor(self.file, writing=False) as editor:
            plot = editor.plot(number)
            points = editor.points_in(plot.shape)
            is_as_given = editor.is_as_given(plot)
        frame = self._imagery.frame(plot.shape)
        pixels = frame.scene.to_pixels(places(points))
        rings = shapely.get_rings(shapely.get_parts(frame.outline))
        size = frame.scene.view.scene.georeference.pixel_size
        return {
            "points": as_points(pixels, [point.class_name for point in points]),
            "isAsGiven": is_as_given,
            "rings": [shapely.get_coordinates(ring).tolist() for ring in rings],
            "bounds": frame.outline.bounds,
            "window": list(frame.window),
            "metresAPixel": size and size[0],
            "image": frame.scene.image and frame.scene.image.name,
        }

    def map(self) -> Json:
        plots = drawn_boxes(self.file.design)
        return {
            "size": MAP_SIZE,
            "outlines": [outline.round(1).tolist() for outline in self._imagery.map_outlines()],
            "places": [self._imagery.map_place(plot).round(1).tolist() for plot in plots],
        }

    def estimate(self) -> Json:
        """What `rscount estimate --json` prints, or why it refuses."""
        revision = self.revision()
        if revision != self._estimate[0]:
            try:
                with _without_notes():
                    self._estimate = revision, estimate(self.path).to_dict()
            except RscountError as error:
                self._estimate = revision, {"refusal": str(error)}
        return self._estimate[1]

    def apply(self, edit: Edit) -> tuple[str, str]:
        """Gives the revisions before and after, by which a tab knows that it is up to date."""
        with self._editing() as editor:
            before = self.revision()
            plot = editor.plot(edit.plot)
            frame = self._imagery.frame(plot.shape)
            editor.change(plot.shape, [_in_review(change, frame) for change in edit.changes])
            if edit.checked:
                editor.tick(plot, _points_in_review(edit.seen, frame))
            elif edit.checked is not None:
                editor.untick(plot)
        return before, self.revision()

    def name_class(self, name: str) -> None:
        with self._editing() as editor:
            editor.name_class(name)


@contextmanager
def _without_notes() -> Iterator[None]:
    """The terminal would get the same notes after every click."""
    log, thread = logging.getLogger(estimate.__module__), threading.get_ident()

    def is_of_another_thread(record: logging.LogRecord) -> bool:
        return record.thread != thread

    log.addFilter(is_of_another_thread)
    try:
        yield
    finally:
        log.removeFilter(is_of_another_thread)


def _points_in_review(points: Sequence[Point], frame: PlotFrame) -> list[Point]:
    return as_points(frame.to_review(places(points)), [point.class_name for point in points])


def _in_review(change: Change, frame: PlotFrame) -> Change:
    before = _points_in_review([change.before], frame)[0] if change.before else None
    after = _points_in_review([change.after], frame)[0] if change.after else None
    if after and not shapely.intersects_xy(frame.shape, after.x, after.y):
        raise ConflictError("That point is outside the plot, so it was not saved.")
    return Change(before, after)
