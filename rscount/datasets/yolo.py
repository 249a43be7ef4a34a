"""YOLO boxes and polygons, in `labels/` or beside the images."""

from pathlib import Path

import numpy as np
import shapely
import yaml

from rscount import limits
from rscount.datasets.folder import Folder, read_text
from rscount.datasets.numbers import number_lines
from rscount.datasets.types import UNNAMED, Objects, Reading
from rscount.errors import LabelError, reason

_FORM = "class x y width height, or class and a polygon's x y pairs"


def read(folder: Folder) -> Reading | None:
    pairs = folder.pair_one(folder.with_ending({".txt"}))
    if not pairs:
        return None
    names = _class_names(folder)
    objects = {image: _parse(file, folder, image, names) for image, file in pairs.items()}
    used = set(Objects.joined(objects.values()).classes)
    if not names and len(used) == 1:
        objects = {image: Objects.at(o.xy, UNNAMED, o.sizes) for image, o in objects.items()}
    return Reading("YOLO", objects, list(pairs.values()), others_are_empty=True)


def _parse(file: Path, folder: Folder, image: Path, names: dict[int, str]) -> Objects:
    size = np.array([folder.scene(image).width, folder.scene(image).height])
    shapes, classes = [], []
    # A sixth number is a confidence.
    for number, (index, *values) in number_lines(
        file, _FORM, lambda n: n == 6 or (n >= 5 and n % 2 == 1)
    ):
        if names and index not in names:
            raise LabelError(
                f"Line {number} of {file} has class {index:g}, which has no name. Add it to the "
                "class list."
            )
        if len(values) < 6:
            x, y, width, height = values[:4]
            corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (width, height) / 2 + (x, y)
        else:
            corners = np.reshape(values, (-1, 2))
        if np.abs(corners).max() > 2:
            raise LabelError(
                f"Line {number} of {file} is in pixels. YOLO needs fractions of the image's size."
            )
        shapes.append(shapely.Polygon(corners * size))
        classes.append(names.get(int(index), f"{index:g}"))
    return Objects.in_shapes(shapes, classes)


def _class_names(folder: Folder) -> dict[int, str]:
    files = [*folder.label_files, *folder.files]
    for file in files:
        if file.suffix.lower() in (".yaml", ".yml") and (names := _yaml_names(file)):
            return names
    for file in files:
        if file.name.lower() == "classes.txt" or file.suffix.lower() == ".names":
            lines = read_text(file).strip().splitlines()
            return {index: line.strip() for index, line in enumerate(lines)}
    return {}


def _yaml_names(file: Path) -> dict[int, str]:
    try:
        # The base loader keeps every value as text, so a class called `no` or `1` stays that.
        content = yaml.load(read_text(file), yaml.BaseLoader)
        names = content.get("names", {}) if isinstance(content, dict) else {}
        entries = list(names.items() if isinstance(names, dict) else enumerate(names))
        if len(entries) > 100 * limits.CLASSES or not all(isinstance(n, str) for _, n in entries):
            raise ValueError("its names are not a list of names")
        return {int(index): name for index, name in entries}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise LabelError(f"Cannot read {file}: {reason(error)}. Correct it.") from error
