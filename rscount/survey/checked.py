"""What a person has done in a review file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from rscount.errors import LabelError
from rscount.layers import read_layer

_MOVED = 1e-3
"""Of a plot's side."""


@dataclass(frozen=True)
class CheckedPlots:
    numbers: list[int | None]
    """The order in which each was drawn, from 1; None for a plot that was added by hand."""
    shapes: NDArray[Any]
    crs: str | None

    @classmethod
    def read(cls, path: Path) -> "CheckedPlots":
        layer = read_layer(f"{path}|layername=plots")
        if not {"plot", "checked"} <= set(layer.table.column_names):
            raise LabelError(f"The plots of {path} lost their plot or checked field. Restore it.")
        ticks, numbers = (layer.table[name].to_pylist() for name in ("checked", "plot"))
        kept = np.flatnonzero(np.array(ticks, bool) & (shapely.area(layer.geometries) > 0))
        return cls([numbers[row] for row in kept], layer.geometries[kept], layer.crs)

    def unbroken_run(self, drawn_bounds: list[list[float]]) -> NDArray[Any]:
        """The shapes of plots 1, 2, 3 and so on, up to the first that is not checked."""
        rows = {number: row for row, number in enumerate(self.numbers)}
        run = []
        for number, bounds in enumerate(drawn_bounds, 1):
            if number not in rows:
                break
            shape = self.shapes[rows[number]]
            is_moved = np.abs(np.subtract(shape.bounds, bounds)).max() > _MOVED * shape.length / 4
            if is_moved or self.numbers.count(number) > 1:
                raise LabelError(
                    f"Plot {number} was moved, reshaped or copied, so it is not the one that was "
                    "drawn. Undo that in QGIS, or uncheck it."
                )
            run.append(shape)
        return np.array(run, object)
