"""Points as GeoPackage, Shapefile and FlatGeobuf."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rscount.errors import OutputError
from rscount.imagery.pixels import Floats
from rscount.vector.layer_writing import carry_over_layers, layer_name, write_layer
from rscount.vector.point_table import PointTable, Records
from rscount.vector.styles import embed_style, points_style
from rscount.vector.survey_record import KEY

_WKB_POINT = np.dtype([("order", "u1"), ("type", "<u4"), ("xy", "<f8", 2)])
_SHAPEFILE_PART_BYTES = 2**31
"""Other programs cannot read a larger .shp or .dbf."""
_SHAPEFILE_NUMBER_BYTES = 24
"""The width that GDAL gives a real number in a .dbf."""
_SHAPEFILE_TEXT_BYTES = 254
"""The most that a .dbf field holds."""


def write_binary(table: PointTable, staged: Path, output: Path) -> None:
    """A GeoPackage's layer is named for the file, and an earlier file's other layers are kept."""
    ending = output.suffix.lower()
    widths = _shapefile_widths(table) if ending == ".shp" else dict.fromkeys(table.texts, 0)
    fields: list[Any] = [
        pa.field(name, pa.string(), metadata={"GDAL:OGR:width": str(widths[name])})
        if digits is None
        else pa.field(name, pa.float64())
        for name, _, digits in table.fields
    ]
    schema = pa.schema([*fields, pa.field("geom", pa.binary())])
    texts = {name: pa.array(own, pa.string()) for name, own in table.texts.items()}

    def batch(records: Records) -> pa.RecordBatch:
        columns: list[Any] = [
            own if name in texts else pa.array(own, mask=np.isnan(own))
            for name, own in table.columns(records, texts).items()
        ]
        return pa.record_batch([*columns, wkb_points(records["xy"])], schema=schema)

    options: dict[str, Any] = {"geometry_type": "Point", "crs": table.crs}
    if table.record is not None and ending != ".shp":
        options["layer_metadata"] = {KEY: table.record.to_json()}
    carry_over_layers(output, staged)
    write_layer(staged, schema, map(batch, table.chunks()), table.count, **options)
    if ending == ".gpkg":
        embed_style(staged, layer_name(staged), points_style(table.classes))


def _shapefile_widths(table: PointTable) -> dict[str, int]:
    """The bytes of each field. Points that would not fit are refused."""
    widths = {field.name: _SHAPEFILE_NUMBER_BYTES for field in table.fields}
    for name, texts in table.texts.items():
        widths[name] = min(_SHAPEFILE_TEXT_BYTES, max(len(text.encode()) for text in texts))
    row_bytes = sum(widths.values()) + 1  # One marks a deleted row.
    if table.count * row_bytes >= _SHAPEFILE_PART_BYTES:
        raise OutputError(f"{table.count:,} points do not fit a Shapefile's 2 GB. Write a .gpkg.")
    return widths


def wkb_points(xy: Floats) -> Any:
    points = np.empty(len(xy), _WKB_POINT)
    points["order"], points["type"], points["xy"] = 1, 1, xy
    offsets = np.arange(len(points) + 1, dtype=np.int32) * _WKB_POINT.itemsize
    buffers: list[Any] = [None, pa.py_buffer(offsets.tobytes()), pa.py_buffer(points.tobytes())]
    return pa.Array.from_buffers(pa.binary(), len(points), buffers)
