"""CSV of points, boxes or WKT: one for all the images, or one for each by its stem."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rscount.datasets.folder import Folder, split_named
from rscount.datasets.gis import assign_to_images, lands_on
from rscount.datasets.types import OtherImageryError, Reading
from rscount.errors import LabelError
from rscount.imagery.georeference import LON_LAT
from rscount.vector.csv_positions import (
    BOX,
    DEGREES,
    MAP_UNITS,
    PIXELS,
    WKT,
    has_positions,
    read_rows,
)
from rscount.vector.layers import check_label_file
from rscount.vector.objects import Objects, are_predictions
from rscount.vector.text_files import read_head

ENDINGS = {".csv", ".tsv"}


@dataclass(frozen=True)
class _Table:
    file: Path
    position: tuple[str, ...]
    objects: Objects
    rows_by_image: dict[str, list[int]] | None


def detect(folder: Folder) -> list[list[Path]]:
    files = folder.with_ending(ENDINGS)
    if folder.named_file:
        return [files] if files else []
    sets, tables = [], []
    for own in folder.label_sets(files):
        if folder.pair(own):
            sets.append(own)
        elif has_positions(own[0]):  # Any folder may hold a CSV of something else.
            tables += own
    # Several tables are one set, such as one for each split, unless two label the same image.
    return [own for own in (*sets, tables) if own]


def read(folder: Folder, files: list[Path]) -> Reading:
    pairs = {} if folder.named_file else folder.pair_one(files)
    layout = "CSV for each image" if pairs else "CSV"
    used = list(pairs.values()) or files
    reading = Reading(layout, {}, used, others_are_empty=True, may_be_partial=True)
    for image, file in pairs.items():
        if read_head(file):
            table = _read_table(file, reading)
            _add(reading, folder, [image], table, table.objects)
        else:
            reading.objects[image] = Objects.at()
    if pairs:
        for file in folder.strays(files, used):
            reading.miss(file.stem, 0)
        return reading
    for file in files:
        table = _read_table(file, reading)
        for images, objects in _by_image(reading, folder, table):
            if twice := reading.objects.keys() & images:
                raise LabelError(
                    f"{file} and another CSV both label {min(twice).name}. Name one with --labels."
                )
            _add(reading, folder, images, table, objects)
            if len(files) > 1 and (split := split_named(file.stem)):
                reading.splits |= dict.fromkeys(images, split)
    return reading


def _read_table(file: Path, reading: Reading) -> _Table:
    check_label_file(file)
    parts, rows_by_image, total = [], defaultdict(list), 0
    for rows in read_rows(file):
        is_on_map = rows.position in (DEGREES, MAP_UNITS)
        names_images = rows.images is not None and not is_on_map
        for index, name in enumerate(rows.images or () if names_images else ()):
            if not name:
                raise LabelError(f"Line {rows.lines[index]} of {file} names no image. Fill it in.")
            rows_by_image[name].append(total + index)
        if rows.images is None:  # Beside an image's name, a blank position marks an empty image.
            reading.dropped["without a geometry"] += int(np.isnan(rows.objects.xy).any(1).sum())
        parts.append(rows.objects)
        total += rows.objects.total
    if are_predictions(rows.csv_table.header):
        reading.predictions.append(file)
    objects = Objects.joined(parts)
    return _Table(file, rows.position, objects, rows_by_image if names_images else None)


def _by_image(reading: Reading, folder: Folder, table: _Table) -> list[tuple[list[Path], Objects]]:
    if table.rows_by_image is None:
        return [(folder.images, table.objects)]
    rows: dict[Path, list[int]] = defaultdict(list)
    for name, own in table.rows_by_image.items():
        if image := folder.find_image(name, table.file):
            rows[image] += own
        else:
            reading.miss(name, len(own))
    return [([image], table.objects.take(np.sort(own))) for image, own in rows.items()]


def _add(
    reading: Reading, folder: Folder, images: list[Path], table: _Table, rows: Objects
) -> None:
    objects, position = rows.take(np.isfinite(rows.xy).all(1)), table.position
    scene = folder.scene(images[0])
    if position == DEGREES and not scene.georeference.crs:
        raise OtherImageryError(
            f"{table.file} is in longitude and latitude, but {scene.name} has no CRS. "
            "Georeference it, or give the labels as pixel x,y."
        )
    # Bare x and y can be pixels or map coordinates: see which of them land on the imagery.
    systems: list[str | None] = [None, LON_LAT] if scene.georeference.crs else [None]
    if position == DEGREES:
        systems = [LON_LAT]
    elif position == PIXELS:
        systems = []
    may_be_pixels = len(images) == 1 and position not in (DEGREES, MAP_UNITS)
    in_frame = objects.are_within(scene).sum()
    if may_be_pixels and in_frame == objects.total > 0:  # Only a system that fits all can win.
        systems = [crs for crs in systems if lands_on(scene, objects.xy[:1], crs).all()]
    for crs in systems:
        trial = Reading("", {}, ())
        assign_to_images(trial, folder, images, objects, crs)
        landed = objects.total - trial.dropped.total()
        beats_pixels = landed > in_frame or (
            landed == in_frame > 0 and scene.georeference.kind != "none"
        )
        if beats_pixels if may_be_pixels else landed or crs == systems[-1]:
            reading.objects |= trial.objects
            reading.dropped += trial.dropped
            reading.bounds, reading.in_map_coordinates = reading.bounds or trial.bounds, True
            if position not in (DEGREES, MAP_UNITS) and landed:
                system = "longitude and latitude" if crs else "the imagery's map coordinates"
                reading.note(f"The CSV's coordinates are taken as {system}, since they fit.")
            return
    if not may_be_pixels:
        raise LabelError(
            f"{table.file} does not say which image each row is on. Add a `filename` column."
        )
    # Whole numbers are pixel indices, which stand for the pixel's centre.
    if position not in (BOX, WKT) and np.array_equal(objects.xy, objects.xy.round()):
        objects = objects.moved(lambda xy: xy + 0.5)
    reading.objects[images[0]] = objects
