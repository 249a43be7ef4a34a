"""Changing a review in place, point by point, so that edits made elsewhere meanwhile are kept.

A point is known by its place and its class, since QGIS may give it another feature id.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np
import shapely
from scipy.spatial import KDTree
from shapely.geometry.base import BaseGeometry

from rscount.errors import LabelError
from rscount.imagery.pixels import Floats, Mask
from rscount.support.class_names import UNNAMED, match_classes, settle_spellings
from rscount.survey.review_file.database import transaction
from rscount.survey.review_file.design import reading
from rscount.survey.review_file.history import History, Point
from rscount.survey.review_file.layer_rows import LayerRows
from rscount.survey.review_file.reading import SAME_PLACE, ReviewFile, model_spelling

_PLOT_FIELDS = "CAST(plot AS INTEGER), checked"
"""Other programs may save the numbers as reals."""


class ConflictError(LabelError):
    """An edit rests on points that have since been changed elsewhere."""


class Change(msgspec.Struct, frozen=True):
    """A point is added if it has no `before`, and removed if it has no `after`."""

    before: Point | None = None
    after: Point | None = None


class PlotRow(NamedTuple):
    row: int
    number: int | None
    """Its place in the draw, from 1; None for a plot that a person added."""
    shape: BaseGeometry
    is_checked: bool


def places(points: Sequence[Point]) -> Floats:
    return np.reshape([(point.x, point.y) for point in points], (-1, 2))


def as_points(xy: Floats, classes: Sequence[str]) -> list[Point]:
    return [Point(x, y, name) for (x, y), name in zip(xy.tolist(), classes, strict=True)]


@contextmanager
def open_editor(review: ReviewFile, *, writing: bool = True) -> Iterator[Editor]:
    """All that is done in the block is saved, or none of it."""
    with transaction(review.path) if writing else reading(review.path) as db:
        yield Editor(db, review)


class Editor:
    """The layers as they are now, in the review's coordinates. `review` gives the design."""

    def __init__(self, db: sqlite3.Connection, review: ReviewFile) -> None:
        self.review, self.history = review, History(db)
        self._db = db
        self._plots = LayerRows(db, "plots", review.layer_crs["plots"], review.crs)
        self._points = LayerRows(db, "points", review.layer_crs["points"], review.crs)

    def plots(self, where: str = "TRUE", *values: object) -> list[PlotRow]:
        return [
            PlotRow(row, number, shape, bool(checked))
            for shape, row, number, checked in self._plots.select(_PLOT_FIELDS, where, *values)
            if shape.area > 0
        ]

    def plot(self, number: int) -> PlotRow:
        """A copy keeps the number, so this is the one that lies nearest to where it was drawn."""
        draws, namesakes = self.review.design.draws, self.plots("plot = ?", number)
        if not (namesakes and 0 < number <= len(draws)):
            raise ConflictError(f"Plot {number} is not in the review. Restore it in QGIS.")
        drawn = draws[number - 1].bounds
        return min(namesakes, key=lambda plot: np.abs(np.subtract(plot.shape.bounds, drawn)).sum())

    def checked_numbers(self) -> set[int]:
        rows = self._db.execute("SELECT plot FROM plots WHERE checked AND plot IS NOT NULL")
        return {number for (number,) in rows}

    def classes(self) -> list[str]:
        """The model's, then those that a person named or used."""
        model, named = self.review.design.classes, self.history.of_review().classes
        if model == [UNNAMED]:  # It stands in for a name until there is one.
            model = []
        return list(dict.fromkeys([*model, *named, *self._spellings.values()])) or [UNNAMED]

    def points_in(self, shape: BaseGeometry) -> list[Point]:
        return list(self._rows_in(shape).values())

    def change(self, shape: BaseGeometry, changes: Sequence[Change]) -> None:
        """Change points of the plot `shape`. What is already as asked is left as it is."""
        rows = self._rows_in(shape)
        for change in changes:
            before, after = change.before, change.after
            sources, targets = self._copies(before, rows), self._copies(after, rows)
            if before and after and not sources and not targets:
                raise ConflictError("That point had been moved or removed elsewhere.")
            if after and set(targets) <= set(sources):
                # A point that is moved keeps its row, with any fields that a person gave it.
                row = self._put(after, sources.pop() if sources else None)
                rows[row] = after
            for row in sources:
                self._points.delete(row)
                del rows[row]

    def tick(self, plot: PlotRow, seen: Sequence[Point]) -> None:
        """Mark a plot checked, if it holds just the points that the person saw."""
        if not self._are_same(seen, self.points_in(plot.shape)):
            raise ConflictError(
                f"The points of plot {plot.number} had changed, so it is not marked checked. "
                "Look at them again."
            )
        self._plots.update(plot.row, "checked", True)
        self._remember(plot, is_confirmed=True)

    def untick(self, plot: PlotRow) -> None:
        self._plots.update(plot.row, "checked", False)
        self._remember(plot, is_confirmed=False)

    def name_class(self, name: str) -> None:
        """Add a class. The first one is also the name of the points that had none."""
        known = self.classes()
        if match_classes([name], known)[name]:
            return
        if known == [UNNAMED]:
            self._db.execute("UPDATE points SET class = ?", (name,))
        self.history.update_review(classes=[*self.history.of_review().classes, name])

    def is_as_given(self, plot: PlotRow) -> bool:
        """Whether a plot holds just the points that a model last gave it."""
        if plot.number is None or not 0 < plot.number <= len(self.review.design.draws):
            return False
        design = self.review.design
        given, draw = self.history.of_plot(plot.number).filled, design.draws[plot.number - 1]
        if given is None:
            if draw.points is None and any(draw.predicted):  # Format 1 did not record them.
                return False
            given = [
                Point(own.x, own.y, design.classes[own.class_number]) for own in draw.points or ()
            ]
        return self._are_same(given, self.points_in(plot.shape))

    def untouched_plots(self) -> list[PlotRow]:
        """Those that hold none of a person's work, and share no ground with one that may."""
        plots = self.plots()
        untouched = [plot for plot in plots if not plot.is_checked and self.is_as_given(plot)]
        rows = {plot.row for plot in untouched}
        others = [plot.shape for plot in plots if plot.row not in rows]
        worked = shapely.union_all(shapely.make_valid(others))
        one_pixel = self.review.pixel.prod()
        return [
            plot for plot in untouched if (shapely.make_valid(plot.shape) & worked).area < one_pixel
        ]

    def fill(self, plot: PlotRow, points: Sequence[Point]) -> None:
        """Replace the points of an untouched plot with a model's, and record them as a model's."""
        self.replace_points(plot.shape, points)
        self._remember(plot, filled=self.points_in(plot.shape))

    def replace_points(self, shape: BaseGeometry, points: Sequence[Point]) -> None:
        for row, point in self._rows_in(shape).items():
            if shapely.contains_xy(shape, point.x, point.y):  # The edge may be a neighbour's.
                self._points.delete(row)
        self._add(points)

    def _add(self, points: Sequence[Point]) -> list[int]:
        """Gives their rows."""
        shapes: list[BaseGeometry] = [shapely.Point(point.x, point.y) for point in points]
        return self._points.insert(shapes, "class", [point.class_name for point in points])

    def add_checked_plot(self, shape: BaseGeometry) -> None:
        self._plots.insert([shape], "checked", [True])

    def _remember(self, plot: PlotRow, **changes: object) -> None:
        assert plot.number is not None
        self.history.update_plot(plot.number, **changes)

    def _put(self, point: Point, row: int | None) -> int:
        if row is None:
            return self._add([point])[0]
        self._points.move(row, shapely.Point(point.x, point.y))
        self._points.update(row, "class", point.class_name)
        return row

    def _rows_in(self, shape: BaseGeometry) -> dict[int, Point]:
        near = self._points.select_near("class", shape)
        if not near:
            return {}
        geometries, rows, typed = zip(*near, strict=True)
        xy = shapely.get_coordinates(shapely.centroid(geometries))
        points = as_points(xy, [self._spellings.get(name or "", name) for name in typed])
        inside = np.flatnonzero(shapely.intersects_xy(shape, xy))
        return {rows[index]: points[index] for index in inside}

    @cached_property
    def _spellings(self) -> dict[str, str]:
        """Each class as typed, and as `ReviewFile` reads it."""
        uses = self._db.execute("SELECT coalesce(class, ''), count(*) FROM points GROUP BY 1")
        settled = settle_spellings({str(name): count for name, count in uses})
        return {typed: model_spelling(name, self.review.design) for typed, name in settled.items()}

    def _copies(self, point: Point | None, rows: dict[int, Point]) -> list[int]:
        """The rows that count as this point."""
        if point is None:
            return []
        steps = (places(list(rows.values())) - (point.x, point.y)) / self.review.pixel
        near = np.array(list(rows), int)[np.hypot(*steps.T) <= SAME_PLACE].tolist()
        return [row for row in near if _is_same_class(point, rows[row])]

    def _are_same(self, first: Sequence[Point], second: Sequence[Point]) -> bool:
        return self._are_among(first, second) and self._are_among(second, first)

    def _are_among(self, points: Sequence[Point], others: Sequence[Point]) -> bool:
        tree = KDTree(places(others) / self.review.pixel)
        pixels = places(points) / self.review.pixel
        neighbours = np.asarray(tree.query_ball_point(pixels, SAME_PLACE), object)
        return all(
            any(_is_same_class(point, others[index]) for index in near)
            for point, near in zip(points, neighbours, strict=True)
        )


def _is_same_class(first: Point, second: Point) -> bool:
    """A point with no class may have been given one since it was read."""
    return first.class_name == second.class_name or UNNAMED in (first.class_name, second.class_name)


class PageMarks(NamedTuple):
    """What tells a person's work from a model's, for each of a review's first plots."""

    is_confirmed: Mask
    is_as_filled: Mask
    is_any_filled: bool
    """In the whole review. Its points then differ from those drawn, whatever a person saved."""

    @classmethod
    def read(cls, review: ReviewFile, plots: int) -> PageMarks:
        numbers = range(1, len(review.design.draws) + 1)
        with reading(review.path) as db:
            histories = [History(db).of_plot(number) for number in numbers]
            filled = {number for number in numbers if histories[number - 1].filled is not None}
            is_as_filled = np.zeros(plots, bool)
            if filled:
                editor = Editor(db, review)
                for number in filled.intersection(numbers[:plots]):
                    is_as_filled[number - 1] = editor.is_as_given(editor.plot(number))
        is_confirmed = np.array([history.is_confirmed for history in histories[:plots]], bool)
        return cls(is_confirmed, is_as_filled, bool(filled))
