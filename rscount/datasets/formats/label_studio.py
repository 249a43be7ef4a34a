"""Label Studio's JSON and JSON-MIN exports, whose coordinates are percentages of the image."""

from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import msgspec
import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from rscount.datasets.folder import Folder, split_named
from rscount.datasets.formats.documents import json_keys, parsing, read_json
from rscount.datasets.formats.drawing import (
    MASK_PIXELS,
    Drawing,
    ellipse,
    mask_outline,
    polygon,
    turned,
)
from rscount.datasets.types import Reading
from rscount.imagery.files import is_raster
from rscount.imagery.pixels import Mask
from rscount.support.class_names import UNNAMED

_SIGNS = ({"data", "annotations"}, {"data", "completions"}, {"task", "result"}, {"annotation_id"})
"""The keys of a task, of an old one, of an annotation in cloud storage, and of JSON-MIN."""


class _Region(msgspec.Struct):
    id: str | int | None = None
    value: dict[str, Any] = {}
    original_width: float | None = None
    original_height: float | None = None
    parent: str | None = msgspec.field(default=None, name="parentID")


class _Annotation(msgspec.Struct):
    result: list[_Region] = []
    was_cancelled: bool = False
    ground_truth: bool = False
    updated_at: str | None = None


class _Shape(msgspec.Struct, rename="camel"):
    x: float | None = None
    y: float | None = None
    width: float = 0
    height: float | None = None
    radius_x: float | None = None
    radius_y: float = 0
    rotation: float = 0
    points: list[tuple[float, float]] | None = None
    rle: list[int] | None = None


def detect(folder: Folder) -> list[list[Path]]:
    keys = json_keys(folder)
    files = [file for file in keys if any(sign <= keys[file] for sign in _SIGNS)]
    return [files] if files else []


def read(folder: Folder, files: list[Path]) -> Reading:
    reading = Reading("Label Studio", {}, files)
    annotations: dict[Path | str, list[tuple[_Annotation, Path]]] = defaultdict(list)
    for file in files:
        with parsing(file, "Label Studio JSON"):
            content: Any = read_json(file, object)
            for task in content if isinstance(content, list) else [content]:
                data, own = _parts(task)
                name = _image_name(data)
                image = folder.find_image(name, file) or name
                annotations[image] += [(each, file) for each in own if not each.was_cancelled]
                if isinstance(image, Path) and (split := split_named(file.stem)):
                    reading.splits[image] = split
    for image, candidates in annotations.items():
        if not candidates:  # Skipped or not reached, and so not known to be empty.
            continue
        if len(candidates) > 1:
            reading.note(
                "Where an image has several annotations, the one marked as ground truth is used, "
                "or else the latest."
            )
        chosen, file = max(reversed(candidates), key=lambda pair: _preference(pair[0]))
        with parsing(file, "Label Studio JSON"):
            drawing = _drawing(chosen, reading)
        drawing.put_on(image if isinstance(image, Path) else None, str(image), reading, folder)
    return reading


def _preference(annotation: _Annotation) -> tuple[bool, str]:
    return annotation.ground_truth, annotation.updated_at or ""


def _parts(task: dict[str, Any]) -> tuple[dict[str, Any], list[_Annotation]]:
    """A task's data and annotations, from any form of export. Predictions are not labels."""
    if "result" in task:
        data = msgspec.convert(task["task"], dict[str, Any])["data"]
        entries = [task]
    elif "data" in task and "annotation_id" not in task:
        data, entries = task["data"], task.get("annotations") or task.get("completions") or []
    else:
        lists = [value for value in task.values() if isinstance(value, list)]
        regions = [
            each | {"value": each} for own in lists for each in own if isinstance(each, dict)
        ]
        annotation = {"result": regions, "updated_at": task.get("updated_at")}
        data, entries = task, [annotation] if regions or task.get("annotation_id") else []
    annotations = msgspec.convert(entries, list[_Annotation], strict=False)
    return msgspec.convert(data, dict[str, Any]), annotations


def _image_name(data: dict[str, Any]) -> str:
    """The path in the first address of a raster: an upload, a local file or a URL."""
    for text in (data.get("image"), *data.values()):
        if isinstance(text, str):
            address = urlsplit(text)
            path = parse_qs(address.query).get("d", [unquote(address.path)])[0]
            if is_raster(Path(path)):
                return path
    raise ValueError("a task names no image")


def _drawing(annotation: _Annotation, reading: Reading) -> Drawing:
    # A shape and its class may be two results with one id.
    regions: dict[object, _Region] = {}
    for region in annotation.result:
        if region.original_width and region.original_height:
            first = regions.setdefault(region.id or id(region), region)
            first.value = region.value | first.value
        elif region.id in regions:
            regions[region.id].value |= region.value
        elif region.value.keys() & {"x", "points", "rle"}:
            raise KeyError("original_width")
    drawing = Drawing()
    for region in regions.values():
        drawing.width, drawing.height = region.original_width, region.original_height
        classes = (names for key, names in region.value.items() if key.endswith("labels") and names)
        name = msgspec.convert(next(classes, [UNNAMED]), list[str])[0]
        shape = msgspec.convert(region.value, _Shape, strict=False)
        width, height = drawing.width or 0, drawing.height or 0
        if shape.rle:
            reading.note("Each separate patch of a brush mask is one object.")
            painted = mask_outline(_brush_mask(shape.rle, int(height), int(width)))
            # Grown a little, so that pixels which meet at a corner are one patch.
            for patch in shapely.get_parts(painted.buffer(0.1, join_style="mitre")):
                drawing.add(patch & painted, name)
            continue
        outline = _outline(shape, width / 100, height / 100)
        if isinstance(outline, shapely.Point) and region.parent in regions:
            reading.dropped["marking a part of another"] += 1
        else:
            drawing.add(outline, name)
    return drawing


def _outline(shape: _Shape, across: float, down: float) -> BaseGeometry:
    """`across` and `down` are the pixels in one per cent of the image."""
    if shape.points is not None:
        return polygon(np.reshape(shape.points, (-1, 2)) * (across, down))
    if shape.x is None or shape.y is None:
        return shapely.Polygon()
    x, y = shape.x * across, shape.y * down
    if shape.radius_x is not None:
        upright = ellipse(x, y, shape.radius_x * across, shape.radius_y * down)
    elif shape.height is not None:
        upright = shapely.box(x, y, x + shape.width * across, y + shape.height * down)
    else:
        return shapely.Point(x, y)  # Its width is only that of the dot on the screen.
    # A rectangle turns around its first corner, and an ellipse around its centre.
    return turned(upright, shape.rotation, x, y)


def _brush_mask(packed: list[int], rows: int, cols: int) -> Mask:
    """From bit-packed runs of red, green, blue and opacity."""
    bits, at = "".join(f"{byte:08b}" for byte in bytes(packed)), 0

    def take(count: int) -> int:
        nonlocal at
        at += count
        return int(bits[at - count : at], 2)

    total, value_bits = take(32), take(5) + 1
    length_bits = [take(4) + 1 for _ in range(4)]
    if total != 4 * rows * cols or rows * cols > MASK_PIXELS:
        raise ValueError("a brush mask does not fit its size")
    is_painted, done = np.zeros(total, bool), 0
    while done < total:
        is_repeat = take(1)
        length = take(length_bits[take(2)]) + 1
        values = [take(value_bits) > 0 for _ in range(1 if is_repeat else length)]
        is_painted[done : done + length] = values
        done += length
    return is_painted[3::4].reshape(rows, cols)
