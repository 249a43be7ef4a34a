"""LabelMe's JSON, which AnyLabeling writes too: one file for each image."""

import io
import math
from pathlib import Path

import msgspec
import numpy as np
import shapely
from PIL import Image
from shapely.geometry.base import BaseGeometry

from rscount.datasets.folder import Folder
from rscount.datasets.formats.documents import json_keys, parsing, read_json
from rscount.datasets.formats.drawing import Drawing, ellipse, line, mask_outline, polygon
from rscount.datasets.types import Reading
from rscount.support.class_names import UNNAMED


class _Shape(msgspec.Struct):
    points: list[tuple[float, float]]
    label: str | None = None
    shape_type: str | None = None
    group_id: int | str | None = None
    mask: bytes | None = None


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None


def detect(folder: Folder) -> list[list[Path]]:
    files = [file for file, keys in json_keys(folder).items() if "shapes" in keys]
    return [files] if files else []


def read(folder: Folder, files: list[Path]) -> Reading:
    reading = Reading("LabelMe", {}, files, others_are_empty=True)
    images = {file: image for image, file in folder.pair_one(files).items()}
    for file in files:
        with parsing(file, "LabelMe JSON", "Save it again in LabelMe."):
            content = read_json(file, _File)
            drawing = _drawing(content, reading)
        name = content.image_path or file.stem
        drawing.put_on(images.get(file) or folder.find_image(name, file), name, reading, folder)
    return reading


def _drawing(content: _File, reading: Reading) -> Drawing:
    drawing = Drawing(content.image_width, content.image_height)
    dotted = ("point", "points")
    outlined_groups = {s.group_id for s in content.shapes if s.shape_type not in dotted} - {None}
    for shape in content.shapes:
        name = shape.label or UNNAMED
        if name == "__ignore__":
            reading.dropped["marked __ignore__"] += 1
            reading.note("The ground that is marked __ignore__ is left out.")
            drawing.unlabelled.append(_outline(shape))
        elif name == "_background_":
            reading.dropped["marked _background_"] += 1
        elif shape.shape_type not in dotted:
            is_piece = shape.shape_type in (None, "polygon", "mask")
            drawing.add(_outline(shape), name, shape.group_id if is_piece else None)
        elif shape.group_id in outlined_groups:
            reading.dropped["marking a part of another"] += len(shape.points)
        else:
            drawing.add_points(shape.points, name)
    return drawing


def _outline(shape: _Shape) -> BaseGeometry:
    match shape.shape_type, shape.points:
        case "mask", [(left, top), _] if shape.mask:
            try:
                with Image.open(io.BytesIO(shape.mask), formats=["PNG"]) as picture:
                    mask = np.asarray(picture.convert("L")) > 0
            except (OSError, Image.DecompressionBombError) as error:
                raise ValueError("a mask is damaged") from error
            return mask_outline(mask, int(left), int(top))
        case "rectangle" | "mask", [(left, top), (right, bottom)]:
            return shapely.box(left, top, right, bottom)
        case "circle", [centre, on_circle]:
            radius = math.dist(centre, on_circle)
            return ellipse(*centre, radius, radius)
        case "line" | "linestrip", _:
            return line(shape.points)
    return polygon(shape.points)  # Turned rectangles too are saved as their corners.
