"""A review's GeoPackage: the layers `plots` and `points`, styled, and the record of the draw."""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyogrio
import shapely
from numpy.typing import NDArray

from rscount.imagery.pixels import Floats
from rscount.outputs.binary import wkb_points
from rscount.outputs.gdal_layers import carry_over_layers, write_layer
from rscount.outputs.styles import plots_style, points_style
from rscount.outputs.styling import embed_style
from rscount.survey.design import Design, digest_layers, has_edits, write_design


class NewPlots(NamedTuple):
    crs: str | None
    first: int
    """How many plots the file holds already."""
    shapes: NDArray[Any]
    xy: Floats
    classes: NDArray[Any]
    turns: NDArray[np.intp]
    """The plot of each point, counted from the first of all."""

    def after(self, first: int) -> "NewPlots":
        kept = self.turns >= first
        points = self.xy[kept], self.classes[kept], self.turns[kept]
        return NewPlots(self.crs, first, self.shapes[first - self.first :], *points)


def write_review(staged: Path, output: Path, design: Design, new: NewPlots) -> None:
    carry_over_layers(output, staged)
    draws = design.draws[new.first :]
    plots: dict[str, Any] = {
        "plot": pa.array(range(new.first + 1, len(design.draws) + 1), pa.int32()),
        "checked": pa.array([False] * len(draws)),
        "predicted": pa.array([sum(draw.predicted) for draw in draws], pa.int32()),
        "geom": pa.array(shapely.to_wkb(new.shapes), pa.binary()),
    }
    points = {"class": pa.array(new.classes, pa.string()), "geom": wkb_points(new.xy)}
    layers = (
        ("plots", "MultiPolygon", pa.table(plots), plots_style()),
        ("points", "Point", pa.table(points), points_style(design.classes)),
    )
    for name, kind, table, style in layers:
        earlier = pyogrio.read_info(staged, layer=name)["features"] if new.first else 0
        how = {"layer": name, "geometry_type": kind, "crs": new.crs, "append": new.first > 0}
        write_layer(staged, table.schema, table.to_batches(), earlier + len(table), **how)
        if not new.first:
            embed_style(staged, name, style)
    digest = None if has_edits(output) else digest_layers(staged)
    write_design(staged, msgspec.structs.replace(design, digest=digest))
