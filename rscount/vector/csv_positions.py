"""The positions in a CSV file: points, boxes or WKT, under any of their usual headers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

from rscount.errors import LabelError
from rscount.support.class_names import UNNAMED
from rscount.vector.csv_tables import CsvTable, has_header, read_csv_tables
from rscount.vector.objects import CLASS_FIELDS, Objects, feature_objects, is_blank, plain_name

DEGREES = ("longitude", "latitude")
MAP_UNITS = ("easting", "northing")
PIXELS = ("col", "row")
BOX = ("xmin", "ymin", "xmax", "ymax")
WKT = ("wkt",)
_POSITIONS = (BOX, DEGREES, MAP_UNITS, ("x", "y"), PIXELS, WKT)
_IMAGE_FIELDS = ("filename", "imagepath", "imagename", "image", "file", "imageid", "scene", "path")
_SYNONYMS = {
    "lon": "longitude", "long": "longitude", "lng": "longitude", "lat": "latitude",
    "column": "col", "pointx": "x", "pointy": "y", "xcoord": "x", "ycoord": "y",
    "x1": "xmin", "y1": "ymin", "x2": "xmax", "y2": "ymax",
    "geometry": "wkt", "geom": "wkt", "thegeom": "wkt", "wktgeom": "wkt", "polygonwktpix": "wkt",
}  # fmt: skip


@dataclass(frozen=True)
class Rows:
    """A run of a CSV file's rows."""

    objects: Objects
    """In the file's own coordinates; NaN for a row with no position."""
    position: tuple[str, ...]
    """The columns that gave the coordinates."""
    lines: NDArray[np.intp]
    """Each object's line in the file."""
    images: list[str] | None
    """The image that each object's row names, if there is such a column."""
    csv_table: CsvTable

    @property
    def is_lon_lat(self) -> bool:
        return self.position == DEGREES


def read_rows(file: Path) -> Iterator[Rows]:
    """The objects of `file`, in one batch or more."""
    is_read = False
    for csv_table in read_csv_tables(file, _column_name, _is_header):
        is_read = True
        yield _rows(csv_table)
    if not is_read:
        forms = "; ".join(",".join(names) for names in _POSITIONS)
        raise LabelError(
            f"{file} has no header line that names its coordinates. Give it one of: {forms}."
        )


def has_positions(file: Path) -> bool:
    """Whether `read_rows` finds a header in `file`. Only its first lines are read."""
    return has_header(file, _column_name, _is_header)


def _column_name(cell: str) -> str:
    name = plain_name(re.sub(r"[(\[].*", "", cell))  # Without a unit, as in "x (px)".
    return _SYNONYMS.get(name, name)


def _is_header(header: list[str]) -> bool:
    return bool(_position(header))


def _position(header: list[str]) -> tuple[str, ...]:
    return next((names for names in _POSITIONS if set(names) <= set(header)), ())


def _rows(csv_table: CsvTable) -> Rows:
    position, total = _position(csv_table.header), len(csv_table.rows)
    names = np.array(_texts(csv_table, CLASS_FIELDS) or [UNNAMED] * total, str)
    owners = np.arange(total)
    if position == WKT:
        objects, owners = _wkt_objects(csv_table, names)
    elif position == BOX:
        objects = Objects.in_boxes(csv_table.numbers(position), names)
    else:
        objects = Objects.at(csv_table.numbers(position), names)
    lines = np.array([line for line, _ in csv_table.rows], np.intp)[owners]
    images = _texts(csv_table, _IMAGE_FIELDS)
    return Rows(objects, position, lines, images and [images[row] for row in owners], csv_table)


def _texts(csv_table: CsvTable, names: tuple[str, ...]) -> list[str] | None:
    """A column, without the apostrophes that keep a spreadsheet from running a name."""
    cells = csv_table.column(names)
    plain = {cell: re.sub(r"^'(?=[=+@-])", "", cell) for cell in set(cells or ())}
    return cells and [plain[cell] for cell in cells]


def _wkt_objects(csv_table: CsvTable, names: NDArray[np.str_]) -> tuple[Objects, NDArray[np.intp]]:
    cells = [re.sub(r"^SRID=\d+;", "", cell) for cell in csv_table.column(WKT) or ()]
    shapes = shapely.force_2d(shapely.from_wkt(np.array(cells, object), on_invalid="fix"))
    xy, owners = shapely.get_coordinates(shapes, return_index=True)
    shapes[owners[~np.isfinite(xy).all(1)]] = None
    for (line, _), cell, shape in zip(csv_table.rows, cells, shapes, strict=True):
        if cell and shape is None:
            raise LabelError(
                f"The geometry on line {line} of {csv_table.path} is {cell[:40]!r}, not WKT "
                "such as POINT (10 20). Correct or remove that line."
            )
    objects, owners = feature_objects(shapes, names)
    blank = np.flatnonzero(is_blank(shapes))
    unplaced = Objects.at(np.full((len(blank), 2), np.nan), names[blank])
    return Objects.joined([objects, unplaced]), np.concatenate([owners, blank])
