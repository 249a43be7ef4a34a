"""Writing a review's GeoPackage: the layers `plots` and `points`, styled, and the design."""

import errno
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import shapely
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

from rscount.errors import OutputError, reason
from rscount.imagery.georeference import Shapes
from rscount.imagery.scene import Scene
from rscount.survey.review_file.attachments import Attachments
from rscount.survey.review_file.database import insert_features, transaction
from rscount.survey.review_file.design import Design, design_in, digest_layers, write_design
from rscount.survey.review_file.reading import ReviewFile, reprojected
from rscount.survey.review_file.sheet import copy_sheet, write_sheet
from rscount.vector.layer_writing import carry_over_layers, write_layer
from rscount.vector.styles import embed_style, plots_style, points_style


class _Features(NamedTuple):
    shapes: Shapes
    """In the review's own CRS."""
    fields: pa.Table


def write_review(
    staged: Path, output: Path, design: Design, images: Sequence[Scene], attachments: Attachments
) -> None:
    """Write a new review.

    Args:
        staged: The file to make.
        output: The file that it will replace, whose other layers it keeps.
        design: The draw.
        images: The scene of each of the design's images.
        attachments: What the review holds of its count.
    """
    carry_over_layers(output, staged)
    layers = (
        ("plots", "MultiPolygon", _plots(design, 0), plots_style()),
        ("points", "Point", _points(design, 0), points_style(design.classes)),
    )
    with _failing_as_os_error():
        for name, kind, (shapes, fields), style in layers:
            table = fields.append_column("geom", pa.array(shapely.to_wkb(shapes), pa.binary()))
            how = {"layer": name, "geometry_type": kind, "crs": design.crs}
            write_layer(staged, table.schema, table.to_batches(), len(table), **how)
            embed_style(staged, name, style)
        write_sheet(staged, design, images)
        with closing(sqlite3.connect(staged.absolute())) as db, db:
            attachments.write(db, is_extension=False)
            write_design(db, msgspec.structs.replace(design, digest=digest_layers(db)))


def extend_review(
    earlier: ReviewFile,
    design: Design,
    images: Sequence[Scene],
    attachments: Attachments,
    scratch: Path,
) -> None:
    """Add the plots that a review lacks, in one transaction that changes no existing feature.

    So an edit that is saved while the plots are being drawn is kept.

    Args:
        earlier: The review, as it was read before the draw.
        design: The whole draw.
        images: The scene of each of the design's images.
        attachments: What the review holds of its count.
        scratch: An empty folder.
    """
    first = len(earlier.design.draws)
    points = _points(design, first)
    # Where a person has marked the objects, the model's points would double them.
    worked = earlier.worked_ground()
    shapely.prepare(worked)
    is_new = ~shapely.intersects(worked, points.shapes)
    points = _Features(points.shapes[is_new], points.fields.filter(pa.array(is_new, pa.bool_())))
    sheet = scratch / "sheet.gpkg"
    if design.images:
        with _failing_as_os_error():
            write_sheet(sheet, design, images)

    with transaction(earlier.path) as db:
        stored = design_in(db, earlier.path)
        if len(stored.draws) != first:
            raise OutputError(f"{earlier.path} was extended meanwhile. Run again for more plots.")
        is_untouched = stored.digest == digest_layers(db)
        for name, (shapes, fields) in (("plots", _plots(design, first)), ("points", points)):
            in_layer_crs = reprojected(shapes, design.crs, earlier.layer_crs[name])
            insert_features(db, name, in_layer_crs, fields.to_pydict())
        if design.images:
            copy_sheet(sheet, db)
        attachments.write(db, is_extension=True)
        digest = digest_layers(db) if is_untouched else None
        write_design(db, msgspec.structs.replace(design, digest=digest))


@contextmanager
def _failing_as_os_error() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, RasterioError, CPLE_BaseError) as error:
        raise OSError(errno.EIO, reason(error)) from error


def _plots(design: Design, first: int) -> _Features:
    """Those after the `first` few."""
    draws = design.draws[first:]
    fields: dict[str, pa.Array] = {
        "plot": pa.array(range(first + 1, len(design.draws) + 1), pa.int32()),
        "checked": pa.array([False] * len(draws)),
        "predicted": pa.array([sum(draw.predicted) for draw in draws], pa.int32()),
    }
    if design.images:
        fields["scene"] = pa.array([design.images[draw.image or 0].name for draw in draws])
    return _Features(shapely.from_wkb([draw.outline for draw in draws]), pa.table(fields))


def _points(design: Design, first: int) -> _Features:
    """The model's, in the plots after the `first` few."""
    points = [point for draw in design.draws[first:] for point in draw.points or ()]
    xy = np.reshape([(point.x, point.y) for point in points], (-1, 2))
    classes = pa.array([design.classes[point.class_number] for point in points], pa.string())
    return _Features(np.asarray(shapely.points(xy)), pa.table({"class": classes}))
