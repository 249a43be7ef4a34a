"""Writing a review's GeoPackage: the layers `plots` and `points`, styled, and the design."""

import errno
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyogrio
import shapely
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

from rscount.errors import reason
from rscount.imagery.georeference import reproject
from rscount.imagery.scene import Scene
from rscount.survey.review_file.design import Design, digest_layers, has_edits, write_design
from rscount.survey.review_file.reading import ReviewFile, reprojected
from rscount.survey.review_file.sheet import write_sheet
from rscount.vector.binary_formats import wkb_points
from rscount.vector.files import path_to_read
from rscount.vector.layer_writing import carry_over_layers, write_layer
from rscount.vector.styles import embed_style, plots_style, points_style


def write_review(
    staged: Path, output: Path, design: Design, images: Sequence[Scene], earlier: ReviewFile | None
) -> None:
    """Write the design's plots with their points, or add those that `earlier` lacks.

    Args:
        staged: The file to make.
        output: The file that it will replace, whose other layers it keeps.
        design: The whole draw.
        images: The scene of each of the design's images.
        earlier: The review in `output`, if it is being extended.
    """
    carry_over_layers(output, staged)
    crs = earlier.layer_crs if earlier else dict.fromkeys(("plots", "points"), design.crs)
    layers = (
        ("plots", "MultiPolygon", _new_plots(design, earlier, crs["plots"]), plots_style()),
        (
            "points",
            "Point",
            _new_points(design, earlier, crs["points"]),
            points_style(design.classes),
        ),
    )
    try:
        for name, kind, table, style in layers:
            how = {"layer": name, "geometry_type": kind, "crs": crs[name]}
            if earlier:
                _append(staged, table, how)
            else:
                write_layer(staged, table.schema, table.to_batches(), len(table), **how)
                embed_style(staged, name, style)
        write_sheet(staged, design, images)
        digest = None if has_edits(output) else digest_layers(staged)
        write_design(staged, msgspec.structs.replace(design, digest=digest))
    except (sqlite3.Error, RasterioError, CPLE_BaseError) as error:
        raise OSError(errno.EIO, reason(error)) from error


def _new_plots(design: Design, earlier: ReviewFile | None, crs: str | None) -> pa.Table:
    first = len(earlier.design.draws) if earlier else 0
    draws = design.draws[first:]
    fields: dict[str, Any] = {
        "plot": pa.array(range(first + 1, len(design.draws) + 1), pa.int32()),
        "checked": pa.array([False] * len(draws)),
        "predicted": pa.array([sum(draw.predicted) for draw in draws], pa.int32()),
    }
    if design.images:
        fields["scene"] = pa.array([design.images[draw.image or 0].name for draw in draws])
    shapes = reprojected(shapely.from_wkb([draw.outline for draw in draws]), design.crs, crs)
    return pa.table({**fields, "geom": pa.array(shapely.to_wkb(shapes), pa.binary())})


def _new_points(design: Design, earlier: ReviewFile | None, crs: str | None) -> pa.Table:
    first = len(earlier.design.draws) if earlier else 0
    points = [point for draw in design.draws[first:] for point in draw.points or ()]
    xy = np.reshape([(point.x, point.y) for point in points], (-1, 2))
    classes = np.array([design.classes[point.class_number] for point in points], object)
    if earlier:  # Where a person has marked the objects, the model's points would double them.
        worked = earlier.worked_ground()
        shapely.prepare(worked)
        is_new = ~shapely.intersects_xy(worked, xy)
        xy, classes = xy[is_new], classes[is_new]
    geometry = wkb_points(reproject(xy, design.crs, crs))
    return pa.table({"class": pa.array(classes, pa.string()), "geom": geometry})


def _append(staged: Path, table: pa.Table, how: dict[str, Any]) -> None:
    """Without any field that the person has deleted."""
    with path_to_read(staged) as plain:
        layer = pyogrio.read_info(plain, layer=how["layer"])
    table = table.select(
        [name for name in table.column_names if name in {*layer["fields"], "geom"}]
    )
    total = layer["features"] + len(table)
    write_layer(staged, table.schema, table.to_batches(), total, append=True, **how)
