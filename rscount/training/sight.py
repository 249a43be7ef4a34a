"""Choosing the bands and the pixel size that a new model works at."""

from collections.abc import Sequence

import numpy as np

from rscount import limits
from rscount.datasets.types import LabelledImage
from rscount.errors import SettingError
from rscount.imagery.bands import GREY, RGB, RGB_NIR
from rscount.imagery.view import SAME_SCALE, Sight
from rscount.lengths import Length
from rscount.training.recipe import Recipe

OBJECT_PIXELS = 20.0
"""Larger objects are shrunk to this side, which the small student sees whole."""


def choose_sight(images: Sequence[LabelledImage], recipe: Recipe) -> tuple[Sight, float | None]:
    """What the model will see, and the objects' side in its pixels where that is known."""
    names = {image.scene.bands.names(recipe.bands) for image in images}
    if recipe.bands is not None:
        bands = max(names)
    else:
        bands = names.pop() if names in ({RGB_NIR}, {GREY}) else RGB

    sizes = [image.scene.georeference.pixel_size for image in images]
    known = np.array([size for size in sizes if size is not None])
    gsd = float(np.median(known.mean(1))) if len(known) else None
    side = _object_side(images, recipe, gsd)
    if recipe.backbone != "fast" and recipe.object_size is None:
        # The paper resizes nothing, so the model has a pixel size only if its imagery shares one.
        is_uniform = gsd is not None and np.abs(known / gsd - 1).max() <= SAME_SCALE
        return Sight(bands, gsd if is_uniform else None), side
    scale = (
        max(OBJECT_PIXELS / side, 2 / limits.REDUCTION)
        if side and side > 1.25 * OBJECT_PIXELS
        else 1.0
    )
    return Sight(bands, gsd and float(f"{gsd / scale:.3g}"), scale), side and side * scale


def _object_side(
    images: Sequence[LabelledImage], recipe: Recipe, gsd: float | None
) -> float | None:
    """The median side, in pixels of the imagery's median size."""
    if recipe.object_size is not None:
        length = Length.parse(recipe.object_size)
        if length.unit == "px":
            return length.amount
        if gsd is None:
            raise SettingError("The imagery has no pixel size. Pass --gsd, or --object-size in px.")
        return length.amount / gsd
    sides = []
    for image in images:
        size = image.scene.georeference.pixel_size
        sides.append(image.objects.sizes * (np.mean(size) / gsd if size and gsd else 1))
    known = np.concatenate(sides)
    return float(np.median(known[known > 0])) if (known > 0).any() else None
