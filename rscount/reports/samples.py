"""A sheet of crops with their labels, as training will see them."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from rscount.datasets.types import LabelledImage
from rscount.imagery.pixels import Floats, as_rgb
from rscount.imagery.shapes import rasterise
from rscount.imagery.view import View
from rscount.reports.picture import square_around
from rscount.support.palette import class_colour

_ACROSS = 4
"""Crops that fit the width of a screen."""
_DOWN = 3
"""Rows that fit its height."""
_CROP = 192
"""In the model's pixels: room for several objects and the ground between them."""
_ZOOM = 2
"""So that a small object shows inside its ring."""
_GAP = 6
_CAPTION = 18
"""Pixels for a line in Pillow's default font."""


def draw_samples(
    images: Sequence[LabelledImage],
    view_of: Callable[[LabelledImage], View],
    classes: Sequence[str],
) -> Image.Image:
    """Seeded crops around labels. Ground that is not used, or is in another split, is dimmed."""
    rng = np.random.default_rng(0)
    shown = [image for image in images if image.objects.total] or list(images)
    turns = np.resize(rng.permutation(len(shown)), _ACROSS * _DOWN)
    width, height = _CROP * _ZOOM + _GAP, _CROP * _ZOOM + _CAPTION
    gallery = Image.new(
        "RGB", (_ACROSS * width + _GAP, _DOWN * height + _CAPTION + _GAP), "#202020"
    )
    pen, left = ImageDraw.Draw(gallery), float(_GAP)
    for number, name in enumerate(classes):
        pen.text((left, 3), f"o {name}", class_colour(number))
        left += pen.textlength(f"o {name}".replace("\n", " ")) + 3 * _GAP
    for place, turn in enumerate(turns):
        image, view = shown[turn], view_of(shown[turn])
        xy = view.from_scene(image.objects.xy)
        centre = xy[rng.integers(len(xy))] if len(xy) else rng.random(2) * view.extent[2:]
        x, y = _GAP + place % _ACROSS * width, _CAPTION + place // _ACROSS * height
        gallery.paste(_crop(image, view, centre, classes), (x, y))
        caption = f"{image.split or ''} {Path(image.scene.name).name}".strip()
        pen.text((x, y + _CROP * _ZOOM + 2), caption[:60], "#d0d0d0")
    return gallery


def _crop(image: LabelledImage, view: View, centre: Floats, classes: Sequence[str]) -> Image.Image:
    rect = square_around(centre, _CROP, view.extent)
    [(data, _)] = view.read_windows([rect])
    rgb = as_rgb(data)
    if (region := view.shape_from_scene(image.region)) is not None:
        rgb[~rasterise(region, rect)] //= 3
    crop = Image.fromarray(rgb).resize((rect.width * _ZOOM, rect.height * _ZOOM))
    pen = ImageDraw.Draw(crop)
    xy = (view.from_scene(image.objects.xy) - rect[:2]) * _ZOOM
    near = ((xy >= 0) & (xy <= crop.size)).all(1)
    for point, number in zip(xy[near], image.objects.class_numbers(classes)[near], strict=True):
        pen.circle(tuple(point), 5, outline=class_colour(number), width=2)
    return crop
