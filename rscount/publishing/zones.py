"""Counts by zone, as a layer or a CSV."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from rscount.imagery.shapes import areas_of
from rscount.publishing.sidecars import write_style_beside
from rscount.publishing.workspace import write_whole
from rscount.survey.zones import ZoneCounts, unused_name
from rscount.vector.layer_writing import carry_over_layers, layer_name, write_layer
from rscount.vector.styles import Style, embed_style, zones_style
from rscount.vector.text_formats import as_text, open_csv

_FID_AS_FIELD = {"OGC_FID": "ogc_fid"}


def publish_zones(counts: ZoneCounts, output: Path, *, overwrite: bool) -> None:
    if output.suffix.lower() == ".csv":
        write_whole(output, lambda staged: _write_csv(counts.table, staged), overwrite=overwrite)
        return
    write_whole(output, lambda staged: _write_layer(counts, staged, output), overwrite=overwrite)
    write_style_beside(output, _style(counts))


def _write_csv(table: pa.Table, path: Path) -> None:
    with open_csv(path) as stream:
        rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
        csv.writer(stream).writerows(
            [as_text(cell) if isinstance(cell, str) else cell for cell in row]
            for row in (table.column_names, *rows)
        )


def _write_layer(counts: ZoneCounts, staged: Path, output: Path) -> None:
    table, ending = counts.table, output.suffix.lower()
    if ending != ".gpkg":  # GDAL would take this field, spelt so, for the features' numbers.
        table = table.rename_columns([_FID_AS_FIELD.get(name, name) for name in table.column_names])
    shapes = [(shape and areas_of(shape)) or None for shape in counts.layer.geometries]
    geometry, key = (unused_name(name, table.column_names) for name in ("geom", "fid"))
    table = table.append_column(geometry, pa.array(shapely.to_wkb(shapes), pa.binary()))
    options: dict[str, dict[str, Any]] = {
        ".gpkg": {"FID": key, "GEOMETRY_NAME": geometry},
        ".geojson": {"RFC7946": "YES" if counts.layer.crs else "NO"},
        ".fgb": {"SPATIAL_INDEX": "NO"},  # An index would reorder the zones, and drop empty ones.
    }
    carry_over_layers(output, staged)
    write_layer(
        staged,
        table.schema,
        table.to_batches(),
        len(table),
        geometry_type="MultiPolygon",
        crs=counts.layer.crs,
        layer_options=options.get(ending, {}),
    )
    if ending == ".gpkg":
        embed_style(staged, layer_name(staged), _style(counts))


def _style(counts: ZoneCounts) -> Style:
    """By density, or by count where areas are unknown."""
    figures = counts.figures
    has_areas = figures["per_ha"].null_count < len(figures["per_ha"])
    figure = "per_ha" if has_areas else next(iter(figures))
    field = counts.table.column_names[list(figures).index(figure) - len(figures)]
    return zones_style(field, np.array(figures[figure].to_pylist(), float))
