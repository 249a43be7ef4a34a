"""CSV of points or boxes: one for all the images, or one for each by its stem."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from rscount.datasets.folder import Folder, split_named
from rscount.datasets.gis import CLASS_FIELDS, place, plain_name
from rscount.datasets.sheet import Sheet, read_sheet
from rscount.datasets.types import UNNAMED, Objects, Reading
from rscount.errors import LabelError
from rscount.imagery.georeference import LON_LAT

_LON_LAT = ("longitude", "latitude")
_MAP = ("easting", "northing")
_PIXELS = ("col", "row")
_BOX = ("xmin", "ymin", "xmax", "ymax")
_POSITIONS = (_BOX, _LON_LAT, _MAP, ("x", "y"), _PIXELS)
_IMAGE_FIELDS = ("filename", "imagepath", "imagename", "image", "file", "imageid", "scene", "path")
_SYNONYMS = {
    "lon": "longitude", "long": "longitude", "lng": "longitude", "lat": "latitude",
    "column": "col", "pointx": "x", "pointy": "y", "xcoord": "x", "ycoord": "y",
    "x1": "xmin", "y1": "ymin", "x2": "xmax", "y2": "ymax",
}  # fmt: skip
_ENDINGS = {".csv", ".tsv"}


def read_each(folder: Folder) -> Reading | None:
    pairs = {} if folder.named_file else folder.pair_one(folder.with_ending(_ENDINGS))
    if not pairs:
        return None
    reading = _new_reading("CSV for each image", list(pairs.values()))
    for image, file in pairs.items():
        sheet = _sheet(file)
        if sheet is not None:
            _add(reading, folder, [image], sheet, _objects(sheet))
        elif file.stat().st_size > len("\ufeff\r\n".encode()):
            raise _no_header(file)
        else:
            reading.objects[image] = Objects.at()
    return reading


def read_one(folder: Folder) -> Reading | None:
    files = folder.with_ending(_ENDINGS)
    sheets = [sheet for sheet in map(_sheet, files) if sheet is not None]
    if files and not sheets:
        raise _no_header(files[0])
    if not sheets:
        return None
    reading = _new_reading("CSV", [sheet.path for sheet in sheets])
    for sheet in sheets:
        for images, objects in _by_image(reading, folder, sheet):
            if twice := reading.objects.keys() & images:
                raise LabelError(
                    f"{sheet.path} and another CSV both label {min(twice).name}. Name one with "
                    "--labels."
                )
            _add(reading, folder, images, sheet, objects)
            if len(sheets) > 1 and (split := split_named(sheet.path.stem)):
                reading.splits |= dict.fromkeys(images, split)
    return reading


def _new_reading(layout: str, files: list[Path]) -> Reading:
    return Reading(layout, {}, files, others_are_empty=True, may_be_partial=True)


def _no_header(file: Path) -> LabelError:
    forms = "; ".join(",".join(names) for names in _POSITIONS)
    return LabelError(
        f"{file} has no header line that names its coordinates. Give it one of: {forms}."
    )


def _sheet(file: Path) -> Sheet | None:
    def rename(cell: str) -> str:
        name = plain_name(re.sub(r"[(\[].*", "", cell))  # Without a unit, as in "x (px)".
        return _SYNONYMS.get(name, name)

    return read_sheet(file, rename, lambda header: _position(header) is not None)


def _position(header: list[str]) -> tuple[str, ...] | None:
    return next((names for names in _POSITIONS if set(names) <= set(header)), None)


def _objects(sheet: Sheet) -> Objects:
    """One for each row, in the sheet's own coordinates; NaN for a row that only names an image."""
    position = _position(sheet.header) or ()
    values = sheet.numbers(position)
    names = [_unescaped(name) for name in sheet.column(CLASS_FIELDS) or ()] or UNNAMED
    return Objects.in_boxes(values, names) if position == _BOX else Objects.at(values, names)


def _unescaped(cell: str) -> str:
    """Undo the apostrophe that keeps a spreadsheet from running a name."""
    return re.sub(r"^'(?=[=+@-])", "", cell)


def _by_image(reading: Reading, folder: Folder, sheet: Sheet) -> list[tuple[list[Path], Objects]]:
    objects, references = _objects(sheet), sheet.column(_IMAGE_FIELDS)
    if references is None or _position(sheet.header) in (_LON_LAT, _MAP):
        return [(folder.images, objects)]
    found = {name: folder.find_image(_unescaped(name), sheet.path) for name in set(references)}
    rows = defaultdict(list)
    for row, name in enumerate(references):
        if not name:
            raise LabelError(
                f"Line {sheet.rows[row][0]} of {sheet.path} names no image. Fill it in."
            )
        rows[found[name]].append(row)
    if references and list(rows) == [None]:
        raise LabelError(
            f"None of the images that {sheet.path} names, such as {references[0]}, is in "
            f"{folder.root}."
        )
    reading.dropped["on a missing image"] += len(rows.get(None, ()))
    return [([image], objects.take(np.array(own))) for image, own in rows.items() if image]


def _add(reading: Reading, folder: Folder, images: list[Path], sheet: Sheet, rows: Objects) -> None:
    objects, position = rows.take(np.isfinite(rows.xy).all(1)), _position(sheet.header)
    scene = folder.scene(images[0])
    if position == _LON_LAT and not scene.georeference.crs:
        raise LabelError(
            f"{sheet.path} is in longitude and latitude, but {scene.name} has no CRS. "
            "Georeference it, or give the labels as pixel x,y."
        )
    if position == _LON_LAT:
        systems: list[str | None] = [LON_LAT]
    else:  # Bare x and y can be pixels or map coordinates: see which of them land on the imagery.
        systems = (
            [] if position == _PIXELS else [None, LON_LAT] if scene.georeference.crs else [None]
        )
    is_pixels_possible = len(images) == 1 and position not in (_LON_LAT, _MAP)
    in_frame = ((objects.xy >= 0) & (objects.xy <= (scene.width, scene.height))).all(1).sum()
    for crs in systems:
        trial = Reading("", {}, ())
        place(trial, folder, images, objects, crs)
        landed = objects.total - trial.dropped.total()
        beats_pixels = landed > in_frame or (
            landed == in_frame > 0 and scene.georeference.kind != "none"
        )
        if beats_pixels if is_pixels_possible else landed or crs == systems[-1]:
            reading.objects |= trial.objects
            reading.dropped += trial.dropped
            reading.bounds, reading.in_map_coordinates = reading.bounds or trial.bounds, True
            return
    if not is_pixels_possible:
        raise LabelError(
            f"{sheet.path} does not say which image each row is on. Add a `filename` column."
        )
    # Whole numbers are pixel indices, which stand for the pixel's centre.
    is_indices = position != _BOX and np.array_equal(objects.xy, objects.xy.round())
    reading.objects[images[0]] = objects._replace(xy=objects.xy + 0.5 * is_indices)
