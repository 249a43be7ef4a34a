"""YOLO boxes, polygons and keypoints, in `labels/` or beside the images."""

import re
from pathlib import Path

import numpy as np
import shapely

from rscount import limits
from rscount.datasets.folder import Folder
from rscount.datasets.formats import dota, p2pnet
from rscount.datasets.formats.drawing import Drawing
from rscount.datasets.formats.numbers import number_lines, text_files
from rscount.datasets.named_splits import yaml_settings
from rscount.datasets.types import Reading
from rscount.errors import LabelError
from rscount.imagery.pixels import Floats
from rscount.support.class_names import UNNAMED
from rscount.vector.text_files import read_head, read_text

_FORM = "class x y width height, or class and a polygon's x y pairs"
_ROW = re.compile(r"\d[\d.]*([ \t]+[-+\d.e]+){4}")
_LARGEST_FRACTION = 2
"""A box may hang over the image's edge, but a larger number is in pixels."""
_UNIT_SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2
_Line = tuple[int, list[float]]


def detect(folder: Folder) -> list[list[Path]]:
    if p2pnet.detect(folder):  # Its points are in `.txt` files too.
        return []
    files = text_files(folder, lambda head: bool(re.match(r"\d", head)) and not dota.is_dota(head))
    return [files] if files else []


def read(folder: Folder, files: list[Path]) -> Reading:
    pairs = folder.pair_one(files)
    reading = Reading("YOLO", {}, list(pairs.values()), others_are_empty=True)
    for file in folder.strays(files, pairs.values()) if pairs else files:
        if _ROW.match(read_head(file)):
            reading.miss(file.stem, len(read_text(file).strip().splitlines()))
    lines = {file: list(number_lines(file, _FORM, lambda n: n >= 5)) for file in pairs.values()}
    rows = [values for own in lines.values() for _, values in own]
    names = _class_names(folder)
    if not names and len(used := {row[0] for row in rows}) == 1:
        names = {int(used.pop()): UNNAMED}
    keypoint_shape = _stated_keypoint_shape(folder) or _seen_keypoint_shape(rows, reading)
    for image, file in pairs.items():
        scene, drawing = folder.scene(image), Drawing()
        size = np.array([scene.width, scene.height])
        for line in lines[file]:
            corners, keypoints = _shape(file, line, keypoint_shape)
            outline = shapely.Polygon(corners * size)
            keypoints[:, :2] *= size
            drawing.add_with_keypoints(outline, keypoints, _class_name(file, line, names), reading)
        drawing.put_on(image, image.name, reading, folder)
    return reading


def _shape(
    file: Path, line: _Line, keypoint_shape: tuple[int, int] | None
) -> tuple[Floats, Floats]:
    """A line's corners and its keypoints' x, y and flag, in fractions of the image's size."""
    number, (_, *values) = line
    keypoints = np.empty((0, 3))
    is_box = len(values) in (4, 5)  # A fifth number is a confidence.
    if keypoint_shape and not is_box:
        count, numbers_each = keypoint_shape
        if len(values) - 4 - count * numbers_each not in (0, 1):
            raise LabelError(
                f"Line {number} of {file} is not a class, a box and the {count} keypoints of "
                "kpt_shape. Correct the one or the other."
            )
        keypoints = np.reshape(values[4 : 4 + count * numbers_each], keypoint_shape)
        if numbers_each == 2:  # With no flag, one that was not placed is at 0, 0.
            keypoints = np.column_stack([keypoints, (keypoints > 0).any(1)])
    if is_box or keypoint_shape:
        x, y, width, height = values[:4]
        corners = _UNIT_SQUARE * (width, height) + (x, y)
    elif len(values) % 2:
        raise LabelError(
            f"Line {number} of {file} is not `{_FORM}`. Correct it; or, if it has keypoints, "
            "give their kpt_shape in data.yaml."
        )
    else:
        corners = np.reshape(values, (-1, 2))
    if np.abs(corners).max() > _LARGEST_FRACTION:
        raise LabelError(
            f"Line {number} of {file} is in pixels. YOLO needs fractions of the image's size."
        )
    return corners, keypoints


def _stated_keypoint_shape(folder: Folder) -> tuple[int, int] | None:
    for file, shape in yaml_settings(folder, "kpt_shape"):
        match shape:
            case [str(count), "2" | "3" as numbers_each] if count.isdecimal():
                folder.consulted.append(file)
                return int(count[:9]), int(numbers_each)
        raise LabelError(f"kpt_shape in {file} is not [keypoints, 2 or 3]. Correct it.")
    return None


def _seen_keypoint_shape(rows: list[list[float]], reading: Reading) -> tuple[int, int] | None:
    """With no `kpt_shape`, keypoints show by their flags: every third number is 0, 1 or 2."""
    lengths = {len(row) for row in rows}
    if len(lengths) != 1:
        return None
    count, spare = divmod(lengths.pop() - 5, 3)
    flags = {flag for row in rows for flag in row[7::3]}
    could_be_polygons = count % 2 == 0 and 2 not in flags
    if not count or spare or not flags <= {0, 1, 2} or could_be_polygons:
        return None
    reading.note("The rows are taken as boxes with keypoints, though no kpt_shape says so.")
    return count, 3


def _class_name(file: Path, line: _Line, names: dict[int, str]) -> str:
    number, (index, *_) = line
    if not index.is_integer():
        raise LabelError(f"Line {number} of {file} does not start with a class number. Add one.")
    if names and index not in names:
        raise LabelError(
            f"Line {number} of {file} has class {index:g}, which has no name. Add it to the "
            "class list."
        )
    return names.get(int(index), f"{index:g}")


def _class_names(folder: Folder) -> dict[int, str]:
    for file, names in yaml_settings(folder, "names"):
        entries = list(names.items() if isinstance(names, dict) else enumerate(names))
        are_names = all(str(key).isdecimal() and isinstance(name, str) for key, name in entries)
        if isinstance(names, str) or not are_names or len(entries) > 100 * limits.CLASSES:
            raise LabelError(f"The names in {file} are not a list of names. Correct them.")
        folder.consulted.append(file)
        return {int(str(index)[:9]): name for index, name in entries}
    for file in (*folder.label_files, *folder.files):
        if file.name.lower() == "classes.txt" or file.suffix.lower() == ".names":
            folder.consulted.append(file)
            lines = read_text(file).strip().splitlines()
            return {index: line.strip() for index, line in enumerate(lines)}
    return {}
