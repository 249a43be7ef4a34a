"""Counts by zone, as a layer or a CSV."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely

from rscount.imagery.shapes import areas_of
from rscount.publishing.features import publish_csv, publish_layer
from rscount.survey.zones import ZoneCounts
from rscount.vector.styles import Style, zones_style


def publish_zones(counts: ZoneCounts, output: Path, *, overwrite: bool) -> None:
    if output.suffix.lower() == ".csv":
        publish_csv(counts.table, output, overwrite=overwrite)
        return
    shapes = [(shape and areas_of(shape)) or None for shape in counts.layer.geometries]
    publish_layer(
        counts.table,
        pa.array(shapely.to_wkb(shapes), pa.binary()),
        output,
        geometry_type="MultiPolygon",
        crs=counts.layer.crs,
        style=_style(counts),
        overwrite=overwrite,
    )


def _style(counts: ZoneCounts) -> Style:
    """By density, or by count where areas are unknown."""
    figures = counts.figures
    field_of = dict(zip(figures, counts.table.column_names[-len(figures) :], strict=True))
    totals = ["estimate", "low", "high"] if "estimate" in figures else ["count"]
    has_areas = figures["per_ha"].null_count < len(figures["per_ha"])
    shaded, unit = ("per_ha", "a hectare") if has_areas else (totals[0], "")
    values = np.array(figures[shaded].to_pylist(), float)
    return zones_style(field_of[shaded], values, unit, [field_of[name] for name in totals])
