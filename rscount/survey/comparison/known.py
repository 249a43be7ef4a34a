"""Reading the known layer a batch at a time, keeping only what is near the count."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from rscount.errors import LabelError
from rscount.imagery.files import PathLike
from rscount.imagery.georeference import LON_LAT, Shapes
from rscount.imagery.pixels import Floats, Mask
from rscount.support.wording import counted
from rscount.survey.comparison.local_map import LocalMap, guess_crs
from rscount.vector.csv_positions import read_rows
from rscount.vector.layers import VectorLayer, read_batches, split_layer_name
from rscount.vector.objects import is_blank

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Known:
    """The known objects near a count, on its local map."""

    shapes: Shapes
    """A point or a footprint for each."""
    centres: Floats
    rows: NDArray[np.intp]
    """Each one's row in the layer, from 1."""
    fields: pa.Table
    notes: tuple[str, ...]

    @property
    def is_footprint(self) -> Mask:
        return np.asarray(shapely.get_dimensions(self.shapes) == 2)

    def marks(self, which: NDArray[np.intp]) -> Floats:
        """A place on each of these: its centre, unless that is outside, as in an L."""
        shapes, xy = self.shapes[which], self.centres[which]
        is_astray = ~shapely.intersects_xy(shapes, xy)
        xy[is_astray] = shapely.get_coordinates(shapely.point_on_surface(shapes[is_astray]))
        return xy


class KnownLayer:
    """A layer or CSV of any size, which is read once."""

    def __init__(self, source: PathLike) -> None:
        self._source, self.file = source, split_layer_name(source)[0]
        is_csv = self.file.suffix.lower() in (".csv", ".tsv")
        self._later = _csv_batches(self.file) if is_csv else read_batches(source)
        self._first = next(self._later)
        self.crs = self._first.crs

    def objects_near(
        self, places: Floats, margin: float, local: LocalMap, crss: Sequence[str | None]
    ) -> Known:
        """Each polygon is an object, with all its parts, and so is each point of a multipoint.

        Args:
            places: On the local map. Only objects that reach their bounds are kept.
            margin: How much is added to those bounds.
            local: The map to put the objects on.
            crss: What the layer's CRS may be if it states none, the likeliest first.
        """
        source = self._source
        lowest, highest = places.min(0) - margin, places.max(0) + margin
        kept_shapes, kept_rows, kept_fields = [], [], []
        features = total = unusable = 0
        guessed_crs, guesses = None, []
        for batch in chain([self._first], self._later):
            shapes, rows = _objects(batch.geometries)
            if local.crs and not batch.crs and not guessed_crs and len(shapes):
                guessed_crs, guess = guess_crs(shapely.get_coordinates(shapes), crss, source)
                guesses.append(guess)
            shapes = _on_map(shapes, batch.crs or guessed_crs, local)
            bounds = shapely.bounds(shapes)
            is_near = ((bounds[:, :2] <= highest) & (bounds[:, 2:] >= lowest)).all(1)
            is_near &= np.isfinite(bounds).all(1)
            kept_shapes.append(shapes[is_near])
            kept_rows.append(features + rows[is_near] + 1)
            kept_fields.append(take_rows(batch.table, rows[is_near]))
            features += len(batch.geometries)
            total += len(shapes)
            unusable += len(batch.geometries) - len(np.unique(rows))

        shapes = np.concatenate(kept_shapes)
        if unusable and not total:
            raise LabelError(f"{source} has no points or polygons. Give a layer of either.")
        if total and not len(shapes):
            raise LabelError(f"No object of {source} is near the points. Check the CRS of both.")
        if unusable:
            left_out = counted(unusable, "row")
            guesses.append(f"Left out of {source}: {left_out} with a line or with no shape.")
        for guess in guesses:
            log.warning("%s", guess)
        centres = shapely.get_coordinates(shapely.centroid(shapes))
        rows, fields = np.concatenate(kept_rows), pa.concat_tables(kept_fields)
        return Known(shapes, centres, rows, fields, (*batch.notes, *guesses))


def take_rows(table: pa.Table, rows: NDArray[np.intp]) -> pa.Table:
    """These rows of a table that may have no columns. Row -1 is all null."""
    indices: Any = pa.array(rows, mask=rows < 0)
    return table.take(indices) if table.num_columns else table


def _csv_batches(path: Path) -> Iterator[VectorLayer]:
    for rows in read_rows(path):
        xy, shapes = rows.objects.xy, rows.objects.outlines.copy()
        is_point = shapely.is_missing(shapes) & np.isfinite(xy).all(1)
        shapes[is_point] = shapely.points(xy[is_point])
        cells_on_line = dict(rows.csv_table.rows)
        cells = [cells_on_line[line] for line in rows.lines.tolist()]
        columns = {
            name: pa.array([row[number] for row in cells], pa.string())
            for number, name in enumerate(rows.csv_table.header)
            if name and name not in rows.position
        }
        yield VectorLayer(shapes, LON_LAT if rows.is_lon_lat else None, pa.table(columns))


def _objects(geometries: Shapes) -> tuple[Shapes, NDArray[np.intp]]:
    """The points and footprints among these features, and the row that each is from."""
    is_drawn = ~is_blank(geometries)
    dimensions = shapely.get_dimensions(geometries)
    outlined = np.flatnonzero(is_drawn & (dimensions == 2))
    dotted = np.flatnonzero(is_drawn & (dimensions == 0))
    xy, owners = shapely.get_coordinates(geometries[dotted], return_index=True)
    shapes = np.concatenate([geometries[outlined], shapely.points(xy)])
    return shapes, np.concatenate([outlined, dotted[owners]])


def _on_map(shapes: Shapes, crs: str | None, local: LocalMap) -> Shapes:
    xy = local.project(shapely.get_coordinates(shapes), crs)
    if local.is_by_row(xy[:, 1]):
        xy = xy * (1, -1)
    return np.asarray(shapely.set_coordinates(shapes, xy))
