"""Points as GeoPackage, Shapefile and FlatGeobuf."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rscount.errors import OutputError
from rscount.imagery.pixels import Floats
from rscount.outputs.gdal_layers import carry_over_layers, layer_name, write_layer
from rscount.outputs.points import PointTable, Records
from rscount.outputs.styles import points_style
from rscount.outputs.styling import embed_style

_WKB_POINT = np.dtype([("order", "u1"), ("type", "<u4"), ("xy", "<f8", 2)])
_SHAPEFILE_PART_BYTES = 2**31
_SHAPEFILE_NUMBER_BYTES = 3 * 24 + 1


def write_binary(table: PointTable, staged: Path, output: Path) -> None:
    """A GeoPackage's layer is named for the file, and an earlier file's other layers are kept."""
    ending, names = output.suffix.lower(), {"class": table.classes, "scene": table.scenes}
    widths = dict.fromkeys(names, 0)
    if ending == ".shp":
        widths = {k: min(254, max(len(n.encode()) for n in own)) for k, own in names.items()}
        if table.count * (sum(widths.values()) + _SHAPEFILE_NUMBER_BYTES) >= _SHAPEFILE_PART_BYTES:
            raise OutputError(
                f"{table.count:,} points do not fit a Shapefile's 2 GB. Write a .gpkg."
            )
    fields: list[Any] = [
        pa.field(name, pa.string(), metadata={"GDAL:OGR:width": str(widths[name])})
        if name in names
        else pa.field(name, pa.float64())
        for name in ("class", "score", "scene", "col", "row")
    ]
    schema = pa.schema([*fields, pa.field("geom", pa.binary())])
    texts = {field: pa.array(own, pa.string()) for field, own in names.items()}

    def batch(records: Records) -> pa.RecordBatch:
        columns: list[Any] = [*table.fields(records, texts).values(), wkb_points(records["xy"])]
        return pa.record_batch(columns, schema=schema)

    carry_over_layers(output, staged)
    batches = map(batch, table.chunks())
    write_layer(staged, schema, batches, table.count, geometry_type="Point", crs=table.crs)
    if ending == ".gpkg":
        embed_style(staged, layer_name(staged), points_style(table.classes))


def wkb_points(xy: Floats) -> Any:
    points = np.empty(len(xy), _WKB_POINT)
    points["order"], points["type"], points["xy"] = 1, 1, xy
    offsets = np.arange(len(points) + 1, dtype=np.int32) * _WKB_POINT.itemsize
    buffers: list[Any] = [None, pa.py_buffer(offsets.tobytes()), pa.py_buffer(points.tobytes())]
    return pa.Array.from_buffers(pa.binary(), len(points), buffers)
