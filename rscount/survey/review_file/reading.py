"""A review file read back, with what a person has done in it. All reading of its layers is here."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree
from shapely.geometry.base import BaseGeometry

from rscount.errors import LabelError
from rscount.imagery.georeference import reproject, same_crs
from rscount.imagery.pixels import Floats, Mask
from rscount.support.class_names import UNNAMED, match_classes
from rscount.survey.review_file.design import Design, Draw, listed_crs, read_design
from rscount.survey.review_file.sheet import check_on_sheet
from rscount.survey.zones import Polygons
from rscount.vector.layers import check_label_file, read_layer
from rscount.vector.point_reading import read_points

_RESHAPED = 1e-3
"""Of a plot's area or side: far above the rounding of a trip through another CRS."""
SAME_PLACE = 0.5
"""Pixels. Two objects cannot be told apart within this, and a pasted copy is rounded by less."""


class Plot(NamedTuple):
    number: int | None
    """Its place in the draw, from 1; None for a plot that a person added."""
    shape: BaseGeometry
    is_checked: bool


@dataclass(frozen=True)
class ReviewFile:
    """Places are in `crs`, the review's own, whatever CRS each layer was saved in."""

    path: Path
    design: Design
    crs: str | None
    layer_crs: dict[str, str | None]
    plots: list[Plot]
    xy: Floats
    classes: NDArray[np.str_]
    """Of each point, spelled as the model does where it has that class."""
    duplicates: int
    """Points that are left out of `xy`, since they lie on another of their class."""

    @classmethod
    def read(cls, path: Path) -> ReviewFile:
        check_label_file(path)
        design = read_design(path)
        plots, plots_crs = _read_plots(path)
        crs = design.crs
        if crs is None and design.began_in_format_1:
            crs = _crs_of_format_1(path, design, plots, plots_crs)
        plots = [plot._replace(shape=reprojected(plot.shape, plots_crs, crs)) for plot in plots]

        points = read_points(f"{path}|layername=points")
        records = points.records()
        xy = reproject(records["xy"], points.crs, crs)
        if not np.isfinite(xy).all():
            raise LabelError(
                f"Some points of {path} do not exist in their layer's CRS. Give that layer the "
                "CRS of its coordinates."
            )
        check_on_sheet(design, xy, path)
        names = [model_spelling(name, design) for name in points.classes]
        classes = np.array(names, str)[records["class"]]
        distinct = _distinct(xy / _pixel(design), classes)
        layer_crs = {"plots": plots_crs, "points": points.crs}
        duplicates = len(xy) - len(distinct)
        return cls(path, design, crs, layer_crs, plots, xy[distinct], classes[distinct], duplicates)

    def checked_ground(self) -> BaseGeometry:
        """Where the points are complete: in every checked plot, drawn or added."""
        return shapely.union_all([plot.shape for plot in self.plots if plot.is_checked])

    def worked_ground(self) -> BaseGeometry:
        """The checked plots, and any other that holds a point."""
        shapes = np.array([plot.shape for plot in self.plots], object)
        _, holders = Polygons(shapes).holding(self.xy)
        return shapely.union_all([self.checked_ground(), *shapes[np.unique(holders)]])

    def unbroken_run(self) -> NDArray[Any]:
        """The shapes of plots 1, 2, 3 and so on, up to the first that is not checked."""
        checked: dict[int | None, list[BaseGeometry]] = {}
        for plot in self.plots:
            if plot.is_checked:
                checked.setdefault(plot.number, []).append(plot.shape)
        run = []
        for number, draw in enumerate(self.design.draws, 1):
            if number not in checked:
                break
            # A copy keeps the number, and is harmless beside the plot itself.
            as_drawn = [shape for shape in checked[number] if _is_as_drawn(shape, draw)]
            if not as_drawn:
                raise LabelError(
                    f"Plot {number} was moved or reshaped, so it is not the one that was drawn. "
                    "Undo that in QGIS, or uncheck it."
                )
            run.append(as_drawn[0])
        return np.array(run, object)

    def count(self, plots: NDArray[Any]) -> dict[str, Floats]:
        """For each class that has a point in any of these plots, how many it has in each."""
        points, holders = Polygons(plots).holding(self.xy)
        classes = self.classes[points]
        return {
            name: np.bincount(holders[classes == name], minlength=len(plots)).astype(float)
            for name in np.unique(classes).tolist()
        }

    def corrected(self, run: NDArray[Any]) -> Mask:
        """Which plots of the unbroken run had a point added, removed, moved or reclassed."""
        counts, draws = self.count(run), self.design.draws[: len(run)]
        is_corrected = np.array([self._lost_a_point(draw) for draw in draws], bool)
        predicted = np.array([draw.predicted for draw in draws])
        for name, own in zip(self.design.classes, predicted.T, strict=True):
            is_corrected |= counts.pop(name, 0) != own
        for own in counts.values():
            is_corrected |= own > 0
        return is_corrected

    def has_saved_points(self) -> bool:
        """Whether the layer of points differs anywhere from the one that was drawn."""
        drawn = sum(sum(draw.predicted) for draw in self.design.draws)
        return (
            len(self.xy) + self.duplicates != drawn
            or not same_crs(self.layer_crs["points"], self.crs)
            or any(map(self._lost_a_point, self.design.draws))
        )

    def _lost_a_point(self, draw: Draw) -> bool:
        if not draw.points:
            return False
        drawn = np.array([(point.x, point.y) for point in draw.points])
        distances, _ = self._tree.query(drawn / self.pixel)
        return bool(np.max(distances) > SAME_PLACE)

    @cached_property
    def pixel(self) -> Floats:
        """Map units along x and y of one scene pixel."""
        return _pixel(self.design)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.xy / self.pixel)


def reprojected(shapes: Any, source: str | None, target: str | None) -> Any:
    """Vertex by vertex, as QGIS does, so that a trip there and back gives the same shape."""
    return shapely.transform(shapes, lambda xy: reproject(xy, source, target))


def _read_plots(path: Path) -> tuple[list[Plot], str | None]:
    layer = read_layer(f"{path}|layername=plots")
    if not {"plot", "checked"} <= set(layer.table.column_names):
        raise LabelError(f"The plots of {path} lost their plot or checked field. Restore it.")
    numbers, ticks = (layer.table[name].to_pylist() for name in ("plot", "checked"))
    rows = np.flatnonzero(shapely.area(layer.geometries) > 0)
    return [Plot(numbers[row], layer.geometries[row], bool(ticks[row])) for row in rows], layer.crs


def _crs_of_format_1(
    path: Path, design: Design, plots: list[Plot], plots_crs: str | None
) -> str | None:
    """It is not recorded, but a GeoPackage goes on listing a CRS that its layers have left."""
    draws = dict(enumerate(design.draws, 1))
    pairs = [(plot.shape, draws[plot.number]) for plot in plots if plot.number in draws]
    for crs in (plots_crs, *listed_crs(path)):
        if any(_is_as_drawn(reprojected(shape, plots_crs, crs), draw) for shape, draw in pairs):
            return crs
    return plots_crs


def _is_as_drawn(shape: BaseGeometry, draw: Draw) -> bool:
    left, bottom, right, top = draw.bounds
    shift = np.abs(np.subtract(shape.bounds, draw.bounds)).max()
    if not shift <= _RESHAPED * max(right - left, top - bottom):
        return False
    if draw.outline is None:
        return True
    outline = shapely.from_wkb(draw.outline)
    difference = shapely.make_valid(shape).symmetric_difference(outline)
    return bool(difference.area <= _RESHAPED * outline.area)


def _pixel(design: Design) -> Floats:
    """Map units along x and y of one scene pixel; less where no drawn plot is a whole square."""
    bounds = np.array([draw.bounds for draw in design.draws])
    return np.asarray((bounds[:, 2:] - bounds[:, :2]).max(0) / design.side)


def model_spelling(name: str, design: Design) -> str:
    if name == UNNAMED and len(design.classes) == 1:
        return design.classes[0]
    return match_classes([name], design.classes)[name] or name


def _distinct(pixels: Floats, classes: NDArray[np.str_]) -> NDArray[np.intp]:
    """The rows of the points that lie on no earlier point of their class."""
    class_numbers = np.unique(classes, return_inverse=True)[1]
    places = np.column_stack([pixels, class_numbers])  # Classes lie a whole pixel apart.
    # Exact copies go first, since a tall stack of them would make very many pairs.
    rows = np.sort(np.unique(places, axis=0, return_index=True)[1])
    pairs = KDTree(places[rows]).query_pairs(SAME_PLACE, output_type="ndarray")
    return np.delete(rows, pairs[:, 1])
