"""Point and polygon layers: one for all the rasters, or one for each by its stem."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import shapely

from rscount.datasets.coco import is_geojson
from rscount.datasets.folder import Folder
from rscount.datasets.types import UNNAMED, Objects, Reading
from rscount.errors import LabelError
from rscount.imagery.pixels import Mask
from rscount.layers import LAYER_ENDINGS, Layer, read_layer

CLASS_FIELDS = ("class", "classname", "label", "category")


def plain_name(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return "".join(filter(str.isalnum, name.lower()))


def read_each(folder: Folder) -> Reading | None:
    pairs = {} if folder.named_file else folder.pair_one(_layers(folder))
    if not pairs:
        return None
    reading = _new_reading("GIS layer for each raster", list(pairs.values()))
    reading.others_are_empty = True
    for image, file in pairs.items():
        place(reading, folder, [image], *_objects(str(file), reading))
    return reading


def read_one(folder: Folder) -> Reading | None:
    layers = _layers(folder)
    if not layers:
        return None
    if len(layers) > 1:
        raise LabelError(
            f"{folder.root} holds several layers, such as {layers[0].name} and {layers[1].name}. "
            "Name the one with the labels with --labels."
        )
    reading = _new_reading("GIS layer", layers)
    source = folder.labels if folder.named_file and folder.labels else str(layers[0])
    place(reading, folder, folder.images, *_objects(source, reading))
    return reading


def _new_reading(layout: str, files: list[Path]) -> Reading:
    return Reading(layout, {}, files, may_be_partial=True, in_map_coordinates=True)


def _layers(folder: Folder) -> list[Path]:
    if folder.named_file:  # Whatever else GDAL reads is welcome when it is named.
        return [] if folder.named_file.suffix.lower() in (".csv", ".tsv") else [folder.named_file]
    files = folder.with_ending(LAYER_ENDINGS)
    return [file for file in files if file.suffix.lower() != ".json" or is_geojson(file)]


def _objects(source: str, reading: Reading) -> tuple[Objects, str | None]:
    layer = read_layer(source)
    reading.dropped["without a geometry"] += int(_is_blank(layer).sum())
    return layer_objects(layer), layer.crs


def layer_objects(layer: Layer) -> Objects:
    """In the layer's own coordinates."""
    shapes, blank = layer.geometries, _is_blank(layer)
    columns = {plain_name(name): name for name in layer.table.column_names}
    field = next((columns[name] for name in CLASS_FIELDS if name in columns), None)
    values = [None] * len(shapes) if field is None else layer.table[field].to_pylist()
    names = np.array([_class_name(value) for value in values], str)

    # Each point of a multipoint is an object; all the parts of a multipolygon are one.
    is_points = ~blank & (shapely.get_dimensions(shapes) == 0)
    xy, owner = shapely.get_coordinates(shapes[is_points], return_index=True)
    others = ~blank & ~is_points
    points = Objects.at(xy, names[is_points][owner])
    if not others.any():
        return points
    return Objects.joined([points, Objects.in_shapes(shapes[others], names[others])])


def _is_blank(layer: Layer) -> Mask:
    return np.asarray(shapely.is_missing(layer.geometries) | shapely.is_empty(layer.geometries))


def _class_name(value: object) -> str:
    return (
        f"{value:g}" if isinstance(value, float) else str(UNNAMED if value in (None, "") else value)
    )


def place(
    reading: Reading, folder: Folder, images: Iterable[Path], objects: Objects, crs: str | None
) -> None:
    """Give each image those of the objects, in map coordinates, that fall on it."""
    if objects.total and reading.bounds is None:
        reading.bounds = (*objects.xy.min(0), *objects.xy.max(0))
    images, landed = list(images), np.zeros(objects.total, bool)
    tree = shapely.STRtree(np.asarray(shapely.points(objects.xy))) if len(images) > 1 else None
    for image in images:
        raster = folder.scene(image).georeference
        if raster.kind == "none" and tree is not None:
            raise LabelError(
                f"{image} has no georeference, so one layer cannot label it among other images. "
                "Give each image its own label file, named after it."
            )
        near = np.arange(objects.total)
        if tree is not None:
            outline = shapely.envelope(raster.outline(crs))
            near = np.sort(tree.query(outline.buffer(outline.length / 100)))
        xy, sizes = objects.xy[near], objects.sizes[near]
        pixels = raster.to_pixels(xy, crs)
        inside = ((pixels >= 0) & (pixels < (raster.width, raster.height))).all(1)
        near, xy, sizes, pixels = near[inside], xy[inside], sizes[inside], pixels[inside]
        if np.isfinite(sizes).any():
            (ax, ay), (bx, by) = (
                (raster.to_pixels(xy + np.nan_to_num(sizes)[:, None] * axis, crs) - pixels).T
                for axis in np.eye(2)
            )
            sizes = np.where(np.isfinite(sizes), np.sqrt(np.abs(ax * by - ay * bx)), np.nan)
        reading.objects[image] = Objects(pixels, objects.classes[near], sizes)
        landed[near] = True
    reading.dropped["outside the rasters"] += int((~landed).sum())
