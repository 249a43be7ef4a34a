"""Surveyed ground cut into square plots, from which a review draws."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import rasterio.features
import shapely
from numpy.typing import NDArray
from rasterio import Affine

from rscount.imagery.ground import Ground
from rscount.imagery.pixels import Floats
from rscount.imagery.shapes import areas_of

OBJECTS_A_PLOT = 30
_SMALLEST, _LARGEST = 16, 4096
"""Scene pixels a side. A larger plot cannot be searched by eye."""
_UNGUIDED_METRES, _UNGUIDED_PIXELS = 100, (128, 1024)
_MOST_CELLS = 16e6


@dataclass(frozen=True)
class Frame:
    ground: Ground
    step: Floats
    """A plot's sides in map units."""
    cells: NDArray[np.intp]
    """The column and row of each plot."""
    areas: Floats
    """The share of each plot that is ground."""
    plot_of: NDArray[np.intp]
    """The plot of each point."""

    @classmethod
    def of(cls, ground: Ground, side: float, xy: Floats) -> "Frame":
        """`side` is in scene pixels, and the points are on the ground."""
        step, corner = side * ground.units_a_pixel, np.array(ground.shape.bounds[:2])
        in_cells = shapely.transform(ground.shape, lambda xy: (xy - corner) / step)
        across, down = np.ceil(np.array(in_cells.bounds[2:]) - 1e-9).astype(int).clip(1)

        def burnt(shape: Any, *, all_touched: bool) -> NDArray[np.uint8]:
            moved = shapely.transform(shape, lambda xy: xy + 1)  # As in `rasterise`.
            where = {"transform": Affine.translation(1, 1), "all_touched": all_touched}
            return np.asarray(rasterio.features.rasterize([moved], (down, across), **where))

        own = np.minimum(((xy - corner) / step).astype(int), (across - 1, down - 1))
        areas = burnt(in_cells, all_touched=False).astype(np.float32)
        rows, cols = np.nonzero(burnt(in_cells.boundary.buffer(1e-6, 1), all_touched=True))
        for row in np.unique(rows):
            strip = shapely.make_valid(shapely.clip_by_rect(in_cells, 0, row, across, row + 1))
            left = cols[rows == row]
            areas[row, left] = shapely.area(strip & shapely.box(left, row, left + 1, row + 1))
        is_plot = areas > 1e-6
        is_plot[own[:, 1], own[:, 0]] = True
        numbers = np.flatnonzero(is_plot)
        cells = np.column_stack(np.divmod(numbers, across)[::-1])
        plot_of = np.searchsorted(numbers, own[:, 1] * across + own[:, 0])
        return cls(ground, step, cells, areas[is_plot].astype(float).clip(1e-6), plot_of)

    def shapes(self, plots: NDArray[np.intp]) -> NDArray[Any]:
        corner = np.array(self.ground.shape.bounds[:2])
        low, high = (corner + (self.cells[plots] + edge) * self.step for edge in (0, 1))
        return np.array([areas_of(box & self.ground.shape) for box in shapely.box(*low.T, *high.T)])


def choose_side(ground: Ground, xy: Floats) -> float:
    """In scene pixels: such that a plot that is drawn holds about thirty predicted objects."""
    size = ground.raster.pixel_size
    if not len(xy):
        return float(np.clip(_UNGUIDED_METRES / np.mean(size), *_UNGUIDED_PIXELS)) if size else 256
    pixels = (xy - ground.shape.bounds[:2]) / ground.units_a_pixel
    area = ground.shape.area / ground.units_a_pixel.prod()
    small, large = float(_SMALLEST), float(_LARGEST)
    while large > 1.02 * small:
        side = np.sqrt(small * large)
        cells = (pixels // side).astype(np.int64)
        counts = np.unique(cells[:, 0] << 32 | cells[:, 1], return_counts=True)[1]
        # Half the draws follow the counts, and half the area.
        typical = (np.square(counts).sum() / len(xy) + len(xy) * min(side**2 / area, 1)) / 2
        small, large = (side, large) if typical < OBJECTS_A_PLOT else (small, side)
    return float(round(large))


def smallest_side(ground: Ground) -> float:
    """Below this, the grid over the ground's extent would outgrow memory."""
    extent = np.ptp(np.reshape(ground.shape.bounds, (2, 2)), axis=0) / ground.units_a_pixel
    return max(_SMALLEST, float(np.sqrt(extent.prod() / _MOST_CELLS)))
