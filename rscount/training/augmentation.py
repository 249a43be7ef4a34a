"""What real scenes do to pixels, done to training crops so that the count holds steady."""

import io

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from rscount.imagery.pixels import FILTER, Bytes, resize

Points = NDArray[np.float32]

_PLAIN_MODES = {3: "RGB", 4: "CMYK"}
"""Pillow modes that treat every plane alike; RGBA would weigh by the fourth."""
_UPRIGHT_SHARE = 0.5
"""Shadows fall one way in most imagery, and that is worth learning."""
_JPEG_SHARE = 0.2
_COARSE_SHARE = 0.08
_GREY_SHARE = 0.03
_RIM_SHARE = 0.06


def resize_planes(crop: Bytes, side: int) -> Bytes:
    if len(crop) == side:
        return crop
    if crop.shape[2] in _PLAIN_MODES:  # One pass over all the planes.
        image = Image.frombytes(_PLAIN_MODES[crop.shape[2]], crop.shape[:2], crop.tobytes())
        return np.array(image.resize((side, side), FILTER))
    return np.stack([resize(plane, side, side) for plane in crop.transpose(2, 0, 1)], -1)


def flip(crop: Bytes, points: Points, rng: Generator, *, turns: bool) -> tuple[Bytes, Points]:
    """A random mirror image; with `turns`, any of the square's eight symmetries."""
    if turns and rng.random() < _UPRIGHT_SHARE:
        return crop, points
    side, points = len(crop), points.copy()
    across, down, diagonal = rng.random(3) < (0.5, 0.5 * turns, 0.5 * turns)
    if across:
        crop, points[:, 0] = crop[:, ::-1], side - points[:, 0]
    if down:
        crop, points[:, 1] = crop[::-1], side - points[:, 1]
    if diagonal:
        crop, points = crop.transpose(1, 0, 2), points[:, [1, 0, 2]]
    return crop, points


def degrade(pixels: Bytes, points: Points, rng: Generator) -> tuple[Bytes, Points]:
    """Exposure, colour, coarser imagery, compression and nodata rims, on rows × columns × bands."""
    side, _, bands = pixels.shape
    coarse, grey, rim, jpeg = rng.random(4) < (_COARSE_SHARE, _GREY_SHARE, _RIM_SHARE, _JPEG_SHARE)
    gains = np.exp(rng.normal(0, 0.12) + rng.normal(0, 0.03, bands))
    tables = (
        (np.arange(256) * gains[:, None] + rng.normal(0, 8) + 0.5).clip(0, 255).astype(np.uint8)
    )
    tables[:, 0] = 0  # Nodata stays black.
    pixels = np.stack([table.take(pixels[..., band]) for band, table in enumerate(tables)], -1)
    if coarse:
        pixels = resize_planes(resize_planes(pixels, int(side * rng.uniform(0.5, 0.85))), side)
    if grey and bands == 3:
        pixels[:] = np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
    if rim:
        points = _blacken_a_side(pixels, points, rng)
    if jpeg and bands >= 3:
        compressed = io.BytesIO()
        Image.fromarray(pixels[..., :3]).save(compressed, "JPEG", quality=int(rng.integers(60, 96)))
        pixels[..., :3] = np.asarray(Image.open(compressed))
    return pixels, points


def _blacken_a_side(pixels: Bytes, points: Points, rng: Generator) -> Points:
    side = len(pixels)
    angle, distance = rng.uniform(0, 2 * np.pi), rng.uniform(0, side / 2)
    normal = np.array([np.cos(angle), np.sin(angle)])
    centres = np.arange(side) + 0.5 - side / 2
    pixels[centres * normal[0] + centres[:, None] * normal[1] > distance] = 0
    return np.asarray(points[(points[:, :2] - side / 2) @ normal <= distance])
