"""COCO JSON: one file for all the images, or one for each split."""

from collections import defaultdict
from pathlib import Path

import msgspec
import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from rscount.datasets.folder import Folder, split_named
from rscount.datasets.formats.documents import json_keys, parsing, read_json
from rscount.datasets.formats.drawing import Drawing, mask_from_runs, mask_outline
from rscount.datasets.types import Reading
from rscount.support.class_names import UNNAMED


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Mask(msgspec.Struct):
    counts: list[int] | str | None = None
    size: tuple[int, int] | None = None


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int | str | None = 0
    bbox: list[float] | None = None
    segmentation: list[list[float] | float] | _Mask | None = None
    keypoints: list[float] | None = None
    iscrowd: int | bool | None = 0
    attributes: msgspec.Raw = msgspec.Raw()


class _Category(msgspec.Struct):
    id: int | str
    name: str


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category] = []


def detect(folder: Folder) -> list[list[Path]]:
    files = [file for file, keys in json_keys(folder).items() if {"images", "annotations"} <= keys]
    return [files] if files else []


def read(folder: Folder, files: list[Path]) -> Reading:
    reading = Reading("COCO", {}, files, lists_every_image=True)
    for file in files:
        with parsing(file, "COCO JSON"):
            content = read_json(file, _File)
            if len({str(entry.id) for entry in content.images}) < len(content.images):
                raise ValueError("two images have the same id")
            drawings = _drawings(content, reading)
        for entry in content.images:
            drawing = drawings.pop(str(entry.id), Drawing())
            drawing.width, drawing.height = entry.width, entry.height
            image = folder.find_image(entry.file_name, file)
            drawing.put_on(image, entry.file_name, reading, folder)
            if image and (split := split_named(file.stem)):
                reading.splits[image] = split
        reading.dropped["with an unlisted image_id"] += sum(
            len(d.shapes) for d in drawings.values()
        )
    return reading


def _drawings(content: _File, reading: Reading) -> dict[str, Drawing]:
    names = {str(category.id): category.name for category in content.categories}
    drawings: dict[str, Drawing] = defaultdict(Drawing)
    are_all_masks = all(isinstance(entry.segmentation, _Mask) for entry in content.annotations)
    for entry in content.annotations:
        drawing, outline = drawings[str(entry.image_id)], _outline(entry)
        if entry.iscrowd:
            # CVAT, which writes `occluded`, and other tools flag every painted object as a crowd.
            is_from_cvat = b'"occluded"' in bytes(entry.attributes)
            if isinstance(entry.segmentation, _Mask) and (is_from_cvat or are_all_masks):
                reading.note("Masks flagged `iscrowd` by the labelling tool are one object each.")
            else:
                reading.dropped["marked as a crowd"] += 1
                reading.note("The ground under a crowd is left out, as its count is unknown.")
                drawing.unlabelled += [outline] if outline else []
                continue
        numbers = entry.keypoints or []
        keypoints = np.reshape([*numbers, 1] if len(numbers) == 2 else numbers, (-1, 3))
        name = names.get(str(entry.category_id), UNNAMED)
        drawing.add_with_keypoints(outline, keypoints, name, reading)
    return drawings


def _outline(annotation: _Annotation) -> BaseGeometry | None:
    match annotation.segmentation:
        case _Mask(counts=list(runs), size=(rows, cols)):
            if outline := mask_outline(mask_from_runs(runs, cols, rows).T):  # Column by column.
                return outline
        case list(parts):
            flat = [number for number in parts if not isinstance(number, list)]
            rings = [ring for ring in (flat, *parts) if isinstance(ring, list)]
            polygons = [
                shapely.Polygon(np.reshape(ring, (-1, 2)))
                for ring in rings
                if len(ring) >= 6 and len(ring) % 2 == 0
            ]
            if polygons:
                return shapely.MultiPolygon(polygons) if len(polygons) > 1 else polygons[0]
    if annotation.bbox and len(annotation.bbox) >= 4:
        left, top, width, height = annotation.bbox[:4]
        return shapely.box(left, top, left + width, top + height)
    return None
