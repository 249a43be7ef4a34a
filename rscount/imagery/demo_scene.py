"""A drawn suburb as seen from above, with trees whose places are known."""

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter

from rscount.imagery.pixels import Bytes, Floats, Mask

GSD = 0.6
_SIDE = 1024
_FINE = 2
"""Drawn this much finer and then reduced, for soft edges."""
_STREETS, _LOT, _ROAD = 128, 42, 16
_SHADOW = np.array([-3.0, -4.0])
_SHADE = (44, 52, 60)
_ROOFS = ((168, 160, 152), (150, 118, 104), (196, 192, 186), (120, 120, 124), (176, 140, 118))


def draw_demo_scene(seed: int) -> tuple[Bytes, Floats]:
    """Bands × rows × columns, and the trees' pixel coordinates."""
    rng = np.random.default_rng(seed)
    dryness = (0.5 + 0.35 * _noise(rng, 24))[..., None].clip(0, 1)
    ground = (1 - dryness) * (128, 138, 108) + dryness * (176, 164, 140)
    image = Image.fromarray(ground.astype(np.uint8))
    built = Image.new("1", image.size)
    _draw_streets_and_houses(ImageDraw.Draw(image), ImageDraw.Draw(built), rng)
    trees = _plant(np.asarray(built)[::_FINE, ::_FINE], rng)
    _draw_trees(ImageDraw.Draw(image), trees, rng)
    soft = np.asarray(image.filter(ImageFilter.GaussianBlur(0.8)).reduce(_FINE))
    grain = rng.normal(0, 2.5, (_SIDE, _SIDE, 1))
    return (soft + grain).clip(2, 253).astype(np.uint8).transpose(2, 0, 1), trees


def _noise(rng: Generator, grain: int) -> Floats:
    coarse = rng.normal(size=(_SIDE // grain,) * 2).astype(np.float32)
    return np.asarray(Image.fromarray(coarse).resize((_SIDE * _FINE,) * 2), float)


def _box(centre: Floats, half: Floats | float) -> list[float]:
    return [float(edge) * _FINE for edge in (*(centre - half), *(centre + half))]


def _draw_streets_and_houses(
    pen: ImageDraw.ImageDraw, built: ImageDraw.ImageDraw, rng: Generator
) -> None:
    for top in range(0, _SIDE, _STREETS):
        for left in range(_LOT // 2, _SIDE, _LOT):
            for side in (-1, 1):
                centre = np.array([left, top + _STREETS / 2 + side * 32]) + rng.uniform(-3, 3, 2)
                half = rng.uniform((9, 7), (14, 11))
                roof = np.array(_ROOFS[rng.integers(len(_ROOFS))])
                pen.rectangle(_box(centre + _SHADOW / 2, half), _SHADE)
                pen.rectangle(_box(centre, half), tuple(roof.tolist()))
                north = _box(centre - (0, half[1] / 2), half * (1, 0.5))
                pen.rectangle(north, tuple((roof - 18).tolist()))
                built.rectangle(_box(centre, half + 4), 1)
    for at in range(0, _SIDE + 1, _STREETS):
        streets = [(np.array([_SIDE / 2, at]), np.array([_SIDE, _ROAD / 2]))]
        if at % (2 * _STREETS) == 0:
            streets.append((np.array([at, _SIDE / 2]), np.array([_ROAD / 2, _SIDE])))
        for centre, half in streets:
            pen.rectangle(_box(centre, half), (132, 132, 134))
            built.rectangle(_box(centre, half + 3), 1)


def _plant(built: Mask, rng: Generator) -> Floats:
    trees = np.empty((0, 2))
    for x, y in rng.uniform(8, _SIDE - 8, (2400, 2)):
        if not built[int(y), int(x)] and (np.hypot(*(trees - (x, y)).T) > 18).all():
            trees = np.vstack([trees, (x, y)])
    return trees


def _draw_trees(pen: ImageDraw.ImageDraw, trees: Floats, rng: Generator) -> None:
    """A crown is clumps of leaves, brighter on the sunny side, over its shadow."""
    radii = rng.uniform(4, 7.5, len(trees))
    for centre, radius in zip(trees, radii, strict=True):
        pen.ellipse(_box(centre + _SHADOW * radius / 6, radius * 0.95), _SHADE)
    sun = -_SHADOW / np.hypot(*_SHADOW)
    for centre, radius in zip(trees, radii, strict=True):
        leaf = np.array([80, 98, 72]) + rng.uniform(-8, 8, 3)
        angles, reaches = rng.uniform(0, 2 * np.pi, 45), np.sqrt(rng.random(45)) * 0.8
        for place in np.column_stack([np.cos(angles), np.sin(angles)]) * reaches[:, None]:
            colour = leaf * (1 + 0.3 * place @ sun + rng.normal(0, 0.1))
            pen.ellipse(
                _box(centre + place * radius, radius * 0.28), tuple(colour.astype(int).tolist())
            )
