"""Labels in map coordinates: from a layer's features to each raster's pixels."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
import shapely

from rscount.datasets.folder import Folder
from rscount.datasets.types import OtherImageryError, Reading
from rscount.imagery.pixels import Floats, Mask
from rscount.imagery.scene import Scene
from rscount.vector.objects import Objects


def lands_on(scene: Scene, xy: Floats, crs: str | None) -> Mask:
    """Which map coordinates are on `scene`. A border between two scenes belongs to one of them."""
    pixels = scene.georeference.to_pixels(xy, crs)
    return np.asarray(((pixels >= 0) & (pixels < (scene.width, scene.height))).all(1))


def assign_to_images(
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
