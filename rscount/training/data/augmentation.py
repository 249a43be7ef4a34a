"""What real scenes do to pixels, done to training crops so that the count holds steady."""

import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from rscount.imagery.pixels import FILTER, Bytes

Points = NDArray[np.float32]
"""N×4: x, y, class, and side (0 where it is unknown)."""

_PLAIN_MODES = {3: "RGB", 4: "CMYK"}
"""Pillow modes that treat every plane alike; RGBA would weigh by the fourth."""
_AIRLIGHT = 190


class AugmentationOdds(NamedTuple):
    """The share of crops that each fault is done to."""

    haze: float = 0.06
    coarse: float = 0.04
    blur: float = 0.03
    grey: float = 0.015
    border: float = 0.03


USUAL = AugmentationOdds()
HARSH = AugmentationOdds(haze=0.2, coarse=0.15, blur=0.1, grey=0, border=0)
"""For the second view of a crop, which must show all the same ground."""


def zoom(crop: Bytes, points: Points, side: int) -> tuple[Bytes, Points]:
    factor = side / len(crop)
    return _resized(crop, side), points * np.array([factor, factor, 1, factor], np.float32)


def turn(crop: Bytes, points: Points, side: int, span: float, angle: float) -> tuple[Bytes, Points]:
    """The middle `span` pixels of a larger crop, turned by `angle` and resized to `side`."""
    cos, sin = span / side * np.cos(angle), span / side * np.sin(angle)
    to_source = np.array([[cos, -sin], [sin, cos]])
    shift = len(crop) / 2 - to_source.sum(1) * side / 2
    how = (side, side), Image.Transform.AFFINE, np.column_stack([to_source, shift]).ravel().tolist()
    points = points.copy()
    points[:, :2] = (points[:, :2] - shift) @ np.linalg.inv(to_source).T
    points[:, 3] *= side / span
    return _through_pillow(crop, lambda i: i.transform(*how, Image.Resampling.BILINEAR)), points


def mirror(crop: Bytes, points: Points, axis: int) -> tuple[Bytes, Points]:
    """Reverse x (axis 0) or y (axis 1)."""
    points = points.copy()
    points[:, axis] = len(crop) - points[:, axis]
    return np.flip(crop, 1 - axis), points


def transpose(crop: Bytes, points: Points) -> tuple[Bytes, Points]:
    return crop.transpose(1, 0, 2), points[:, [1, 0, 2, 3]]


def degrade(
    pixels: Bytes, points: Points, odds: AugmentationOdds, rng: Generator
) -> tuple[Bytes, Points]:
    """Another exposure and colour, and some of the faults, on rows × columns × bands."""
    side, _, bands = pixels.shape
    haze, coarse, blur, grey, border = rng.random(len(odds)) < odds
    gains = np.exp(rng.normal(0, 0.12) + rng.normal(0, 0.03, bands))
    levels = np.arange(256) * gains[:, None] + rng.normal(0, 8)
    if haze:
        levels += rng.uniform(0.05, 0.35) * (_AIRLIGHT - levels)
    tables = (levels + 0.5).clip(0, 255).astype(np.uint8)
    tables[:, 0] = 0  # Nodata stays black.
    pixels = np.stack([table.take(pixels[..., band]) for band, table in enumerate(tables)], -1)
    if coarse:
        pixels = _resized(_resized(pixels, int(side * rng.uniform(0.45, 0.85))), side)
    if blur:
        softening = ImageFilter.GaussianBlur(rng.uniform(0.4, 1))
        pixels = _through_pillow(pixels, lambda image: image.filter(softening))
    if grey and bands == 3:
        pixels[:] = np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
    if border:
        points = _blacken_a_side(pixels, points, rng)
    return pixels, points


def compress(pixels: Bytes, quality: int) -> None:
    """Put the first three bands through JPEG, in place."""
    compressed = io.BytesIO()
    Image.fromarray(pixels[..., :3]).save(compressed, "JPEG", quality=quality)
    pixels[..., :3] = np.asarray(Image.open(compressed))


def _resized(crop: Bytes, side: int) -> Bytes:
    if len(crop) == side:
        return crop
    return _through_pillow(crop, lambda image: image.resize((side, side), FILTER))


def _through_pillow(crop: Bytes, change: Callable[[Image.Image], Image.Image]) -> Bytes:
    if crop.shape[2] in _PLAIN_MODES:  # One pass over all the planes.
        image = Image.frombytes(_PLAIN_MODES[crop.shape[2]], crop.shape[:2], crop.tobytes())
        return np.array(change(image))
    planes = (change(Image.fromarray(plane)) for plane in crop.transpose(2, 0, 1))
    return np.stack([np.asarray(plane) for plane in planes], -1)


def _blacken_a_side(pixels: Bytes, points: Points, rng: Generator) -> Points:
    side = len(pixels)
    angle, distance = rng.uniform(0, 2 * np.pi), rng.uniform(0, side / 2)
    normal = np.array([np.cos(angle), np.sin(angle)])
    centres = np.arange(side) + 0.5 - side / 2
    pixels[centres * normal[0] + centres[:, None] * normal[1] > distance] = 0
    return np.asarray(points[(points[:, :2] - side / 2) @ normal <= distance])
