"""A point layer read back, perhaps after edits in QGIS."""

import numpy as np
import shapely

from rscount.datasets.folder import class_key, class_name
from rscount.datasets.gis import layer_objects
from rscount.datasets.types import UNNAMED
from rscount.errors import LabelError
from rscount.imagery.files import PathLike
from rscount.layers import read_layer
from rscount.outputs.points import PointTable


def read_points(source: PathLike) -> PointTable:
    """Only their places and classes. Beside one class, a point that was given none is of it."""
    layer = read_layer(source)
    if (shapely.get_dimensions(layer.geometries) > 0).any():
        raise LabelError(f"{source} holds lines or polygons. Give a layer of points.")
    if len(blank := np.flatnonzero(shapely.is_missing(layer.geometries))):
        raise LabelError(
            f"Row {blank[0] + 1} of {source} has no position that can be read. Give it one, or "
            "delete it."
        )
    objects = layer_objects(layer)
    typed, which, uses = np.unique(objects.classes, return_inverse=True, return_counts=True)
    commonest = {class_key(name): class_name(name) for name in typed[uses.argsort()].tolist()}
    names = [commonest[class_key(name)] for name in typed.tolist()]
    if len(named := set(names) - {UNNAMED}) == 1:
        names = [*named] * len(names)
    classes, numbers = np.unique(names, return_inverse=True)
    table = PointTable(classes.tolist() or [UNNAMED], [""], layer.crs)
    table.append(0, objects.xy, np.zeros_like(objects.xy), np.nan, numbers[which])
    return table
