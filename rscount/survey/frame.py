"""Surveyed ground cut into square plots, from which a review draws."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import rasterio.features
import shapely
from numpy.typing import NDArray
from rasterio import Affine

from rscount.imagery.georeference import Shapes
from rscount.imagery.ground import Ground
from rscount.imagery.pixels import Floats
from rscount.imagery.shapes import areas_of
from rscount.survey.sampling import BY_COUNT, NO_ZONE
from rscount.vector.point_table import PointTable, Records

log = logging.getLogger(__name__)

OBJECTS_A_PLOT = 3
"""A model's errors come in patches, so many small plots say more than a few large ones."""
_GUIDING_COUNT = 300
"""A lower count may be the model's failure, and says little of how crowded the ground is."""
_USUAL_PLOTS = 30
"""Enough for an interval to settle, and to start a model from."""
_MOST_USUAL_PLOTS = 120
"""Small plots that a person checks in one sitting."""
_USUAL_SHARE = 1 / 3
"""Of the ground: past it, a sample saves little."""
_SMALLEST = 16
"""Scene pixels a side. A smaller plot shows nothing."""
_SMALLEST_USUAL = 48
"""Scene pixels a side. In a smaller plot, most objects would lie on its edge."""
_LARGEST = 4096
"""Scene pixels a side. A larger plot cannot be searched by eye."""
_ONE_SCREEN = 1024
"""Scene pixels a side: the most for a plot that may turn out to be crowded."""
_UNGUIDED_METRES = 100
"""The side of a plot with no count to go by: a hectare."""
_UNGUIDED_PIXELS = 256
"""The same, with no pixel size."""
_SMALLEST_UNGUIDED = 128
"""Scene pixels a side, so that a plot on coarse imagery still shows whole objects."""
_ENOUGH_PLOTS = 100
"""With this many, the usual thirty are a sample, and not most of the ground."""
_MOST_CELLS = 16e6
"""Their counts and areas then take about 130 MB."""
_SAMPLED_POINTS = 500_000
"""This many tell how crowded the plots are as well as more would."""
_SLIVER = 1e-6
"""Of a plot's side or area: rounding."""


@dataclass(frozen=True)
class Grid:
    """Square cells over one piece of ground, numbered row by row from the bottom left."""

    ground: Ground
    corner: Floats
    step: Floats
    """A cell's sides in map units."""
    across: int
    down: int

    @classmethod
    def over(cls, ground: Ground, side: float, earlier: Sequence[list[float]] = ()) -> Grid:
        """`side` is in scene pixels. The cells line up with the bounds of `earlier` plots."""
        step = side * ground.units_a_pixel
        corner, far = _corners(ground)
        for axis in (0, 1):
            spans = (bounds[axis::2] for bounds in earlier)
            whole = (low for low, high in spans if abs((high - low) / step[axis] - 1) < _SLIVER)
            if (line := next(whole, None)) is not None:
                cells_before = np.ceil((line - corner[axis]) / step[axis] - _SLIVER)
                corner[axis] = line - cells_before * step[axis]
        across, down = np.ceil((far - corner) / step - _SLIVER).astype(int).clip(1).tolist()
        return cls(ground, corner, step, across, down)

    def cells_of(self, xy: Floats) -> NDArray[np.intp]:
        last = (self.across - 1, self.down - 1)
        columns, rows = ((xy - self.corner) / self.step).astype(np.intp).clip(0, last).T
        return np.asarray(rows * self.across + columns)

    def outline(self, cell: int) -> shapely.MultiPolygon:
        """The ground in a cell; all of the cell if it only has a point on the ground's edge."""
        square = shapely.box(*self.corners(cell).ravel())
        ground = areas_of(square & self.ground.shape)
        return areas_of(square) if ground.is_empty else ground

    def corners(self, cell: int) -> Floats:
        """The bottom left and the top right."""
        row, column = divmod(cell, self.across)
        in_cells = np.array([(column, row), (column + 1, row + 1)])
        return np.asarray(self.corner + in_cells * self.step)

    def areas(self) -> NDArray[np.float32]:
        """The share of each cell that is ground."""
        if self.ground.shape.is_empty:
            return np.zeros(self.across * self.down, np.float32)
        in_cells = self._in_cells(self.ground.shape)
        if in_cells.envelope.area - in_cells.area < _SLIVER:  # A rectangle, as most chips are.
            left, bottom, right, top = in_cells.bounds
            widths = np.diff(np.arange(self.across + 1).clip(left, right))
            heights = np.diff(np.arange(self.down + 1).clip(bottom, top))
            return np.outer(heights, widths).astype(np.float32).ravel()

        areas = self._burnt([in_cells]).astype(np.float32)
        edge = in_cells.boundary.buffer(_SLIVER, 1)
        rows, cols = np.nonzero(self._burnt([edge], all_touched=True))
        for row in np.unique(rows):
            strip = shapely.make_valid(shapely.clip_by_rect(in_cells, 0, row, self.across, row + 1))
            left = cols[rows == row]
            areas[row, left] = shapely.area(strip & shapely.box(left, row, left + 1, row + 1))
        return areas.ravel()

    def zones_of_cells(self, zones: Shapes) -> NDArray[np.intp]:
        """The first zone that holds each cell's centre, else one that touches it, or `NO_ZONE`."""
        in_cells = self._in_cells(zones)
        numbers = self._burnt(in_cells)
        # The surveyed ground may end short of a cell's centre.
        numbers = np.where(numbers > 0, numbers, self._burnt(in_cells, all_touched=True))
        return np.where(numbers > 0, numbers.astype(np.intp) - 1, NO_ZONE).ravel()

    def _in_cells(self, shapes: Any) -> Any:
        return shapely.transform(shapes, lambda xy: (xy - self.corner) / self.step)

    def _burnt(self, in_cells: Any, *, all_touched: bool = False) -> NDArray[np.unsignedinteger]:
        """For each cell, the number from 1 of the first shape on it; 0 for none."""
        moved = shapely.transform(in_cells, lambda xy: xy + 1)  # As in `rasterise`.
        numbered = [(shape, number) for number, shape in enumerate(moved, 1)]
        burnt = rasterio.features.rasterize(
            numbered[::-1],
            (self.down, self.across),
            transform=Affine.translation(1, 1),
            all_touched=all_touched,
            dtype=np.min_scalar_type(len(numbered)),
        )
        return np.asarray(burnt)


class Frame:
    """The plots of one grid on the map, or of one for each image that has no georeference.

    Cells are numbered on from one grid to the next. A plot is a cell with some ground.
    """

    def __init__(self, grids: Sequence[Grid], points: PointTable) -> None:
        """The points are on the ground. With several grids, a point's `scene` is its grid."""
        self.grids = grids
        self._starts = np.cumsum([0, *(grid.across * grid.down for grid in grids)])
        areas = np.concatenate([grid.areas() for grid in grids])
        counts = np.zeros(len(areas), np.int32)
        for records in points.chunks():
            np.add.at(counts, self.cells_of(records), 1)
        self.cells = np.flatnonzero((areas > _SLIVER) | (counts > 0))
        """The cell of each plot."""
        self.areas = areas[self.cells].astype(float).clip(_SLIVER)
        self.predicted = counts[self.cells].astype(float)

    def cells_of(self, records: Records) -> NDArray[np.intp]:
        if len(self.grids) == 1:
            return self.grids[0].cells_of(records["xy"])
        cells = np.empty(len(records), np.intp)
        for grid in np.unique(records["scene"]):
            own = records["scene"] == grid
            cells[own] = self.cells_in(grid, records["xy"][own])
        return cells

    def cells_in(self, grid: int, xy: Floats) -> NDArray[np.intp]:
        return np.asarray(self._starts[grid] + self.grids[grid].cells_of(xy))

    def grid_of(self, cell: int) -> int:
        return int(np.searchsorted(self._starts, cell, "right")) - 1

    def outline(self, cell: int) -> shapely.MultiPolygon:
        grid = self.grid_of(cell)
        return self.grids[grid].outline(cell - self._starts[grid])

    def is_in_cell(self, xy: Floats, cell: int) -> bool:
        grid = self.grid_of(cell)
        low, high = self.grids[grid].corners(cell - self._starts[grid])
        margin = _SLIVER * (high - low)
        return bool(((xy >= low - margin) & (xy <= high + margin)).all())


def choose_side(grounds: Sequence[Ground], points: PointTable) -> float:
    """In scene pixels: such that a plot holds `OBJECTS_A_PLOT`, as far as can be told.

    A low count may be the model's failure, so it never makes plots that are much of the ground.
    """
    size = grounds[0].raster.pixel_size
    side = _UNGUIDED_METRES / float(np.mean(size)) if size else _UNGUIDED_PIXELS
    side = float(np.clip(side, _SMALLEST_UNGUIDED, _ONE_SCREEN))
    if points.count:
        area = sum(ground.shape.area / ground.units_a_pixel.prod() for ground in grounds)
        is_guide = points.count >= _GUIDING_COUNT
        largest = np.clip(
            np.sqrt(area / _ENOUGH_PLOTS), side, _LARGEST if is_guide else _ONE_SCREEN
        )
        side = min(_side_for_count(grounds, points, area), float(round(largest)))
        if not is_guide and side == round(largest):
            log.info("The count is too low to size the plots by. --plot-size can set their size.")
    extents = _extents(grounds).max(1)
    if len(grounds) > 1:  # Equal parts of the usual image leave no thin strips along its edges.
        usual = float(np.median(extents[extents > 0]))
        side = float(np.ceil(usual / max(1, round(usual / side))))
    return max(min(side, float(np.ceil(extents.max()))), smallest_side(grounds))


def _side_for_count(grounds: Sequence[Ground], points: PointTable, area: float) -> float:
    share, random = min(1, _SAMPLED_POINTS / points.count), np.random.default_rng(0)
    sample = np.concatenate([own[random.random(len(own)) < share] for own in points.chunks()])
    grid = sample["scene"].astype(np.int64) * (len(grounds) > 1)
    corners = np.array([_corners(ground)[0] for ground in grounds])
    pixels = (sample["xy"] - corners[grid]) / grounds[0].units_a_pixel
    return side_for_points(pixels, grid, len(grounds), area, share)


def side_for_points(
    pixels: Floats, grid: NDArray[np.int64], grids: int, area: float, share: float = 1
) -> float:
    """The side in pixels at which a drawn plot holds `OBJECTS_A_PLOT` points on average.

    Args:
        pixels: Each point's place, from the corner of its grid.
        grid: The grid of each.
        grids: How many there are.
        area: All the ground, in pixels.
        share: The share of all the points that these are.
    """
    total = len(pixels) / share
    small, large = float(_SMALLEST_USUAL), float(_LARGEST)
    while large > 1.02 * small:
        side = np.sqrt(small * large)
        columns, rows = (pixels / side).astype(np.int64).T
        counts = np.unique(grid << 40 | columns << 20 | rows, return_counts=True)[1]
        by_count = 1 + (counts * (counts - 1)).sum() / share**2 / total
        by_area = total * min(side**2 / area, 1 / grids)
        if BY_COUNT * by_count + (1 - BY_COUNT) * by_area < OBJECTS_A_PLOT:
            small = side
        else:
            large = side
    return float(round(small))


def usual_plots(predicted: Floats, chance: Floats) -> int:
    """How many to draw by default: more where they are small, since each is then quick to check."""
    if predicted.sum() < _GUIDING_COUNT:
        return _USUAL_PLOTS
    for_objects = _MOST_USUAL_PLOTS * OBJECTS_A_PLOT / float(chance @ predicted)
    for_ground = _USUAL_SHARE * len(predicted)
    return max(_USUAL_PLOTS, round(min(for_objects, for_ground, _MOST_USUAL_PLOTS)))


def smallest_side(grounds: Sequence[Ground]) -> float:
    """Below this, the grids over the ground's extent would outgrow memory."""
    return max(_SMALLEST, float(np.sqrt(_extents(grounds).prod(1).sum() / _MOST_CELLS)))


def _extents(grounds: Sequence[Ground]) -> Floats:
    """The width and height of each, in scene pixels."""
    extents = [np.ptp(_corners(ground), axis=0) for ground in grounds]
    return np.asarray(np.array(extents) / grounds[0].units_a_pixel)


def _corners(ground: Ground) -> Floats:
    """The bottom left and the top right. In a folder, an image may be all nodata."""
    return np.zeros((2, 2)) if ground.shape.is_empty else np.reshape(ground.shape.bounds, (2, 2))
