"""Labels in map coordinates: from a layer's features to each raster's pixels."""

from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from rscount.datasets.folder import Folder
from rscount.datasets.types import UNNAMED, Objects, OtherImageryError, Reading
from rscount.imagery.pixels import Floats, Mask
from rscount.imagery.scene import Scene
from rscount.layers import Layer

CLASS_FIELDS = ("class", "classname", "label", "category")
_PREDICTION_FIELDS = {"score", "scene", "col", "row"}


def plain_name(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return "".join(filter(str.isalnum, name.lower()))


def are_predictions(fields: Collection[str]) -> bool:
    """Whether these are the fields that `predict` gives its points."""
    return set(map(plain_name, fields)) >= _PREDICTION_FIELDS


def layer_objects(layer: Layer) -> Objects:
    """In the layer's own coordinates."""
    columns = {plain_name(name): name for name in layer.table.column_names}
    field = next((columns[name] for name in CLASS_FIELDS if name in columns), None)
    if field is None:
        names = np.full(len(layer.geometries), UNNAMED)
    else:
        names = np.array([_class_name(value) for value in layer.table[field].to_pylist()], str)
    return feature_objects(layer.geometries, names)[0]


def feature_objects(
    shapes: NDArray[Any], names: NDArray[np.str_]
) -> tuple[Objects, NDArray[np.intp]]:
    """The objects of features with these shapes and classes, and the feature that each is from.

    Each point of a multipoint is an object; all the parts of a multipolygon are one.
    """
    is_drawn = ~is_blank(shapes)
    is_point = shapely.get_dimensions(shapes) == 0
    dotted, outlined = np.flatnonzero(is_drawn & is_point), np.flatnonzero(is_drawn & ~is_point)
    xy, owners = shapely.get_coordinates(shapes[dotted], return_index=True)
    objects = Objects.at(xy, names[dotted[owners]])
    if len(outlined):
        objects = Objects.joined([objects, Objects.in_shapes(shapes[outlined], names[outlined])])
    return objects, np.concatenate([dotted[owners], outlined])


def is_blank(shapes: NDArray[Any]) -> Mask:
    return np.asarray(shapely.is_missing(shapes) | shapely.is_empty(shapes))


def _class_name(value: object) -> str:
    return (
        f"{value:g}" if isinstance(value, float) else str(UNNAMED if value in (None, "") else value)
    )


def lands_on(scene: Scene, xy: Floats, crs: str | None) -> Mask:
    """Which map coordinates are on `scene`. A border between two scenes belongs to one of them."""
    pixels = scene.georeference.to_pixels(xy, crs)
    return np.asarray(((pixels >= 0) & (pixels < (scene.width, scene.height))).all(1))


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
            raise OtherImageryError(
                f"{image} has no georeference, so one layer cannot label it among other images. "
                "Give each image its own label file, named after it."
            )
        near = np.arange(objects.total)
        if tree is not None:
            near = np.unique(tree.query(raster.surroundings(crs))[1])
        near = near[lands_on(folder.scene(image), objects.xy[near], crs)]
        reading.objects[image] = objects.take(near).moved(partial(raster.to_pixels, crs=crs))
        landed[near] = True
    reading.dropped["outside the rasters"] += int((~landed).sum())
