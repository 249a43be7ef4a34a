"""Choosing the bands and the pixel size that a new model works at."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rscount import limits
from rscount.datasets.types import LabelledImage
from rscount.errors import SettingError
from rscount.imagery.bands import GREY, RGB, RGB_NIR
from rscount.imagery.pixels import Floats
from rscount.imagery.view import SAME_SCALE, InputSpec
from rscount.model.file import starting_model
from rscount.support.units import Length
from rscount.training.object_size import apparent_side, spacings, stated_sides
from rscount.training.recipe import Recipe
from rscount.training.recognition import recognised_sides

OBJECT_PIXELS = 16.0
"""Larger objects are shrunk to this side, which the small student sees whole."""
_SMALL = 0.25
"""The quantile of the sides that is shrunk so. Small objects are the ones that get missed."""
_WORTH_SHRINKING = 1.5
_CROWDED_PIXELS = 10.0
"""Closer neighbours share cells of the score map, so they are moved this far apart."""
_WORTH_ENLARGING = 1.25
"""Resampling blurs, so neither is done for a smaller change."""
_SUITED_SIDES = (7.0, 40.0)
_SUITED_SPACING = 7.0
"""Pixels. A model that is fine-tuned keeps its pixel size while its objects are within these."""
_SIDE_OF_SPACING = 1.3
"""Objects may overlap, but no further."""
_EVEN = 0.75
"""Labels whose closest tenth are this share of the usual distance apart stand in planted rows."""
_PLANTED_SIDE = 0.5
"""Of their spacing, at least. Where crowns meet, only their hearts stand out from the rest."""


class Choice(NamedTuple):
    input_spec: InputSpec
    side: float | None
    """Of a typical object, in the model's pixels; None where nothing shows it."""
    spacing: float | None
    """Between typical neighbours, likewise."""
    close_spacing: float | None = None
    """Between the closest tenth of neighbours, likewise."""


def choose_input_spec(
    images: Sequence[LabelledImage], recipe: Recipe, inherited: InputSpec | None = None
) -> Choice:
    """What the model will see. `inherited` is the input spec of a model of the same objects."""
    bands = _choose_bands(images, recipe, inherited)
    sizes = [image.scene.georeference.pixel_size for image in images]
    known = np.array([size for size in sizes if size is not None])
    gsd = float(np.median(known.mean(1))) if len(known) else None
    apart = spacings(images, gsd)
    spacing = float(np.median(apart)) if len(apart) else None
    given = _given_side(recipe, gsd)
    sides = np.array([given]) if given else stated_sides(images, gsd)
    side = None if sides is None else float(np.median(sides))

    if not recipe.rules.adapts_to_data and recipe.object_size is None and inherited is None:
        # The paper resizes nothing, so the model has a pixel size only if its imagery shares one.
        is_uniform = gsd is not None and np.abs(known / gsd - 1).max() <= SAME_SCALE
        return Choice(InputSpec(bands, gsd if is_uniform else None), side, spacing)
    kept_gsd = inherited.gsd if inherited and recipe.object_size is None else None
    crowded = float(np.quantile(apart, 0.25)) if len(apart) else None
    kept_scale = gsd / kept_gsd if kept_gsd and gsd else None
    if kept_scale is not None and _suits(kept_scale, side, crowded):
        scale = kept_scale
    else:
        if sides is None:
            sides = _seen_sides(images, InputSpec(bands, gsd), recipe, apart)
        side = None if sides is None else float(np.median(sides))
        scale = _scale_for(None if sides is None else float(np.quantile(sides, _SMALL)), crowded)
    if len(known):  # The coarsest imagery must stay within reach of the model.
        scale = min(scale, max(1, limits.ENLARGEMENT * float(np.median(known) / known.max())))
    input_spec = InputSpec(bands, gsd and float(f"{gsd / scale:.3g}"), scale)
    close = float(np.quantile(apart, 0.1)) * scale if len(apart) else None
    return Choice(input_spec, side and side * scale, spacing and spacing * scale, close)


def _suits(scale: float, side: float | None, crowded: float | None) -> bool:
    """Whether objects of that side, and neighbours that close, can be counted at this scale."""
    smallest, largest = _SUITED_SIDES
    is_sized = side is None or smallest <= side * scale <= largest
    is_spaced = crowded is None or crowded * scale >= _SUITED_SPACING
    return scale <= limits.ENLARGEMENT and is_sized and is_spaced


def _choose_bands(
    images: Sequence[LabelledImage], recipe: Recipe, inherited: InputSpec | None
) -> tuple[str, ...]:
    names = {image.scene.bands.names(recipe.bands) for image in images}
    if recipe.bands is not None:
        return max(names)
    if inherited is not None:
        return inherited.bands
    return names.pop() if names in ({RGB_NIR}, {GREY}) else RGB


def _given_side(recipe: Recipe, gsd: float | None) -> float | None:
    if recipe.object_size is None:
        return None
    length = Length.parse(recipe.object_size)
    if length.unit == "px":
        return length.amount
    if gsd is None:
        raise SettingError("The imagery has no pixel size. Pass --gsd, or --object-size in px.")
    return length.amount / gsd


def _seen_sides(
    images: Sequence[LabelledImage], native: InputSpec, recipe: Recipe, apart: Floats
) -> Floats | None:
    """Of objects that are labelled with points, which are that far `apart`."""
    sized = [
        i for i in images if max(i.scene.georeference.pixel_size or (0,)) <= 2 * (native.gsd or 0)
    ]
    if not any(image.objects.total for image in sized):
        return None
    sides = recognised_sides(starting_model(), sized, native, recipe.bands)
    is_guessed = sides is None
    if is_guessed and (side := apparent_side(sized, native, recipe.bands)):
        sides = np.array([side])
    if sides is None or not len(apart):
        return sides
    closest, usual = np.quantile(apart, (0.1, 0.5))
    least = _PLANTED_SIDE * usual if closest >= _EVEN * usual and is_guessed else 0
    return np.asarray(sides.clip(least, _SIDE_OF_SPACING * usual))


def _scale_for(side: float | None, close_spacing: float | None) -> float:
    least = min(_CROWDED_PIXELS / close_spacing, 2.0) if close_spacing else 0.0
    if side and side > _WORTH_SHRINKING * OBJECT_PIXELS:
        return max(OBJECT_PIXELS / side, min(least, 1.0), 2 / limits.REDUCTION)
    return least if least > _WORTH_ENLARGING else 1.0
