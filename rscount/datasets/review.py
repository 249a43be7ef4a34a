"""A review file as labels: the points of its checked plots, and no other ground."""

from dataclasses import replace

import shapely

from rscount.aoi import Area
from rscount.datasets.folder import Folder
from rscount.datasets.gis import layer_objects, place
from rscount.datasets.types import Reading
from rscount.errors import LabelError
from rscount.layers import read_layer
from rscount.survey.checked import CheckedPlots
from rscount.survey.design import is_review

LAYOUT = "Review"


def read(folder: Folder) -> Reading | None:
    path = folder.named_file
    if path is None or not is_review(path):
        return None
    plots = CheckedPlots.read(path)
    if not plots.numbers:
        raise LabelError(
            f"No plot of {path} is checked. Mark every object in some, tick checked, and save."
        )
    area = Area(shapely.union_all(plots.shapes), plots.crs)
    layer = read_layer(f"{path}|layername=points")
    objects = layer_objects(layer)
    reading = Reading(LAYOUT, {}, [path], in_map_coordinates=True)
    inside = objects.take(shapely.intersects_xy(area.shape, objects.xy))
    place(reading, folder, folder.images, inside, layer.crs)
    return replace(reading, area=area)
