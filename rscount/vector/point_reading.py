"""A point layer read back, perhaps after edits in QGIS. Only a batch is in memory at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from rscount.errors import LabelError
from rscount.imagery.files import PathLike
from rscount.imagery.georeference import LON_LAT
from rscount.imagery.pixels import Floats
from rscount.support.class_names import UNNAMED, settle_spellings
from rscount.support.machine import return_freed_memory
from rscount.vector.csv_positions import BOX, Rows, read_rows
from rscount.vector.in_memory import LayerInMemory
from rscount.vector.layers import VectorLayer, read_batches, split_layer_name
from rscount.vector.objects import CLASS_FIELDS, layer_objects, plain_name
from rscount.vector.point_table import PointTable
from rscount.vector.survey_record import read_record

_MOST_SPELLINGS = 2**16
"""Of classes, which the table numbers in two bytes."""


class _Batch(NamedTuple):
    xy: Floats
    crs: str | None
    classes: NDArray[np.str_]
    scenes: NDArray[np.str_]
    scores: Floats
    metadata: dict[str, str]
    notes: tuple[str, ...] = ()


def read_points(source: PathLike) -> PointTable:
    """Their places, classes, scenes and scores, and the record of what was surveyed.

    Beside one class, a point that was given none is of it.
    """
    if isinstance(source, LayerInMemory) and source.points is not None:
        return source.points
    path = split_layer_name(source)[0]
    is_csv = path.suffix.lower() in (".csv", ".tsv")
    return _gathered(_csv_batches(path) if is_csv else _layer_batches(source), path)


def _gathered(batches: Iterable[_Batch], path: Path) -> PointTable:
    as_typed = PointTable([], [], None)
    spellings: dict[str, int] = {}
    scenes: dict[str, int] = {}
    for batch in batches:
        classes = _numbered(batch.classes, spellings)
        if len(spellings) > _MOST_SPELLINGS:
            raise LabelError(
                f"{path} has over {_MOST_SPELLINGS:,} classes. Rename its class field."
            )
        as_typed.append(_numbered(batch.scenes, scenes), batch.xy, None, batch.scores, classes)
    return_freed_memory()  # GDAL held a note of every GeoJSON feature, in small pieces.

    as_typed.classes = list(spellings)
    settled = settle_spellings(Counter(as_typed.class_counts()))
    names, numbers = np.unique([settled[name] for name in spellings], return_inverse=True)
    table = PointTable(names.tolist() or [UNNAMED], list(scenes) or [""], batch.crs)
    table.record, table.notes = read_record(path, batch.metadata), batch.notes
    for records in map(np.copy, as_typed.chunks()):
        records["class"] = numbers[records["class"]]
        table.extend(records)
    return table


def _numbered(texts: NDArray[np.str_], numbers: dict[str, int]) -> NDArray[np.intp]:
    """Each text's number. New texts are added to `numbers`."""
    return np.array([numbers.setdefault(text, len(numbers)) for text in texts.tolist()], np.intp)


def _csv_batches(path: Path) -> Iterator[_Batch]:
    for rows in read_rows(path):
        xy = rows.objects.xy
        if rows.position == BOX:
            raise LabelError(f"{path} holds boxes. Give a layer of points.")
        if len(blank := rows.lines[~np.isfinite(xy).all(1)]):
            raise _no_position(f"Line {blank[0]} of {path}")
        scenes = np.array(rows.images or [""] * len(xy), object)
        crs = LON_LAT if rows.is_lon_lat else None
        yield _Batch(xy, crs, rows.objects.classes, scenes, _csv_scores(rows), {})


def _csv_scores(rows: Rows) -> Floats:
    """NaN where the file has none, or uses the word for something that is not a number."""
    if cells := rows.csv_table.column(["score"]):
        lines = [line for line, _ in rows.csv_table.rows]
        with suppress(ValueError):
            scores = np.array([cell.replace(",", ".") or "nan" for cell in cells], float)
            return scores[np.searchsorted(lines, rows.lines)]
    return np.full(len(rows.lines), np.nan)


def _layer_batches(source: PathLike) -> Iterator[_Batch]:
    rows_before = 0
    wanted = {*CLASS_FIELDS, "scene", "score"}
    for layer in read_batches(source, lambda name: plain_name(name) in wanted):
        if (shapely.get_dimensions(layer.geometries) > 0).any():
            raise LabelError(f"{source} holds lines or polygons. Give a layer of points.")
        if len(blank := np.flatnonzero(shapely.is_missing(layer.geometries))):
            raise _no_position(f"Row {rows_before + blank[0] + 1} of {source}")
        rows_before += len(layer.geometries)

        objects = layer_objects(layer)
        parts = shapely.get_num_coordinates(layer.geometries)  # Of a multipoint.
        scenes, scores = np.repeat(_scenes(layer), parts), np.repeat(_scores(layer), parts)
        yield _Batch(
            objects.xy, layer.crs, objects.classes, scenes, scores, layer.metadata, layer.notes
        )


def _field(layer: VectorLayer, name: str) -> pa.ChunkedArray[Any] | None:
    names = [plain_name(own) for own in layer.table.column_names]
    return layer.table.column(names.index(name)) if name in names else None


def _scenes(layer: VectorLayer) -> NDArray[np.str_]:
    field = _field(layer, "scene")
    if field is None:
        return np.full(len(layer.geometries), "")
    return np.asarray(field.cast(pa.string()).fill_null("").to_numpy())


def _scores(layer: VectorLayer) -> Floats:
    field = _field(layer, "score")
    if field is None or not pa.types.is_floating(field.type):
        return np.full(len(layer.geometries), np.nan)
    return np.asarray(field.to_numpy(), float)


def _no_position(where: str) -> LabelError:
    return LabelError(f"{where} has no position that can be read. Give it one, or delete it.")
