"""A table of features, as a styled layer or as a CSV."""

import csv
from pathlib import Path
from typing import Any

import pyarrow as pa

from rscount.imagery.georeference import LON_LAT, reproject, wrapped
from rscount.imagery.pixels import Floats
from rscount.publishing.sidecars import write_style_beside
from rscount.publishing.workspace import write_whole
from rscount.survey.zones import unused_name
from rscount.vector.binary_formats import wkb_points
from rscount.vector.layer_writing import carry_over_layers, layer_name, write_layer
from rscount.vector.styles import Style, embed_style
from rscount.vector.text_formats import COORDINATE_DIGITS, as_text, open_csv

_FID_AS_FIELD = {"OGC_FID": "ogc_fid"}
_BATCH_ROWS = 65_536
"""Rows whose cells are Python's at one time."""


def publish_points(
    table: pa.Table, xy: Floats, crs: str | None, style: Style, output: Path, *, overwrite: bool
) -> None:
    """A point at `xy` for each row. A CSV begins with their longitude and latitude."""
    if output.suffix.lower() != ".csv":
        wkb = wkb_points(xy)
        publish_layer(
            table, wkb, output, geometry_type="Point", crs=crs, style=style, overwrite=overwrite
        )
        return
    if crs:
        xy = wrapped(reproject(xy, crs, LON_LAT), 0, LON_LAT)
    names = ["longitude", "latitude"] if crs else ["x", "y"]
    for name in table.column_names:
        names.append(unused_name(name, names))
    columns: list[Any] = [*xy.T.round(COORDINATE_DIGITS), *table.columns]
    publish_csv(pa.table(columns, names=names), output, overwrite=overwrite)
    write_style_beside(output, style)


def publish_csv(table: pa.Table, output: Path, *, overwrite: bool) -> None:
    def write(staged: Path) -> None:
        with open_csv(staged) as stream:
            writer = csv.writer(stream)
            writer.writerow(map(as_text, table.column_names))
            for batch in table.to_batches(_BATCH_ROWS):
                for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                    writer.writerow(as_text(c) if isinstance(c, str) else c for c in row)

    write_whole(output, write, overwrite=overwrite)


def publish_layer(
    table: pa.Table,
    wkb: pa.Array[Any],
    output: Path,
    *,
    geometry_type: str,
    crs: str | None,
    style: Style,
    overwrite: bool,
) -> None:
    """Write the rows of `table`, in their order, each with its shape in `wkb`."""
    ending = output.suffix.lower()
    if ending != ".gpkg":  # GDAL would take this field, spelt so, for the features' numbers.
        table = table.rename_columns([_FID_AS_FIELD.get(name, name) for name in table.column_names])
    geometry, key = (unused_name(name, table.column_names) for name in ("geom", "fid"))
    table = table.append_column(geometry, wkb)
    options: dict[str, dict[str, Any]] = {
        ".gpkg": {"FID": key, "GEOMETRY_NAME": geometry},
        ".geojson": {"RFC7946": "YES" if crs else "NO"},
        ".fgb": {"SPATIAL_INDEX": "NO"},  # An index would reorder the rows, and drop empty ones.
    }

    def write(staged: Path) -> None:
        carry_over_layers(output, staged)
        write_layer(
            staged,
            table.schema,
            table.to_batches(_BATCH_ROWS),
            len(table),
            geometry_type=geometry_type,
            crs=crs,
            layer_options=options.get(ending, {}),
        )
        if ending == ".gpkg":
            embed_style(staged, layer_name(staged), style)

    write_whole(output, write, overwrite=overwrite)
    write_style_beside(output, style)
