"""COCO JSON: one file for all the images, or one for each split."""

from collections import defaultdict
from pathlib import Path

import msgspec
import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from rscount.datasets.folder import Folder, read_text, split_named
from rscount.datasets.sizes import rescaled
from rscount.datasets.types import UNNAMED, Objects, Reading
from rscount.errors import LabelError, reason


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int | str = 0
    bbox: list[float] | None = None
    segmentation: list[list[float]] | dict[str, object] | None = None
    keypoints: list[float] | None = None
    iscrowd: int | bool = 0


class _Category(msgspec.Struct):
    id: int | str
    name: str


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category] = []


def is_geojson(file: Path) -> bool:
    with file.open("rb") as stream:
        return b'"Feature' in stream.read(4096)


def read(folder: Folder) -> Reading | None:
    candidates = (file for file in folder.with_ending({".json"}) if not is_geojson(file))
    files = [file for file in candidates if '"annotations"' in read_text(file)]
    if not files:
        return None
    reading = Reading("COCO", {}, files)
    sources: dict[Path, Path] = {}
    for file in files:
        try:
            content = msgspec.json.decode(read_text(file), type=_File, strict=False)
        except (msgspec.DecodeError, RecursionError) as error:
            raise LabelError(
                f"{file} is not valid COCO JSON: {reason(error)}. Export it again."
            ) from error
        names = {str(category.id): category.name for category in content.categories}
        shapes: dict[str, list[tuple[BaseGeometry, str]]] = defaultdict(list)
        for annotation in content.annotations:
            shape = _shape(annotation)
            # A mask marked as a crowd is how CVAT saves one painted object, so crowds are kept.
            if shape is None:
                reading.dropped["without a geometry"] += 1
            else:
                name = names.get(str(annotation.category_id), UNNAMED)
                shapes[str(annotation.image_id)].append((shape, name))
        for entry in content.images:
            image, own = folder.find_image(entry.file_name, file), shapes[str(entry.id)]
            if image is None:
                reading.dropped["on a missing image"] += len(own)
                continue
            if sources.setdefault(image, file) != file:
                raise LabelError(
                    f"Both {sources[image]} and {file} label {image.name}. Name one with --labels."
                )
            objects = Objects.in_shapes([shape for shape, _ in own], [name for _, name in own])
            reading.objects[image] = rescaled(
                objects, entry.width, entry.height, folder.scene(image)
            )
            if split := split_named(file.stem):
                reading.splits[image] = split
    return reading


def _shape(annotation: _Annotation) -> BaseGeometry | None:
    rings = annotation.segmentation if isinstance(annotation.segmentation, list) else []
    polygons = [
        np.reshape(ring, (-1, 2)) for ring in rings if len(ring) >= 6 and len(ring) % 2 == 0
    ]
    if polygons:
        return shapely.MultiPolygon([shapely.Polygon(corners) for corners in polygons])
    if annotation.bbox and len(annotation.bbox) >= 4:
        left, top, width, height = annotation.bbox[:4]
        return shapely.box(left, top, left + width, top + height)
    if annotation.keypoints and len(annotation.keypoints) >= 2:
        return shapely.Point(annotation.keypoints[:2])
    return None
