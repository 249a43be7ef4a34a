"""What real scenes do to pixels, done to training crops so that the count holds steady.

A crop is rows × columns × planes. Black is no ground, and stays black.
"""

import io
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageFilter

from rscount.imagery.pixels import FILTER, Bytes
from rscount.network.targets import Points, moved

_PLAIN_MODES = {3: "RGB", 4: "CMYK"}
"""Pillow modes that treat every plane alike; RGBA would weigh by the fourth."""
_MIDDLE = 115
"""About the median of levelled ground, around which contrast and colour are changed."""
_DARKEST = 2
"""Ground stays clear of the black that marks no ground."""

# The spread of each change at full strength. They span what is left between sensors, seasons and
# mosaics once a scene's tone is levelled, and between the dark and bright parts of one scene.
_HUE_RADIANS = 0.35
_LOG_SATURATION = 0.45
_LOG_CONTRAST = 0.22
_LOG_BAND_CONTRAST = 0.04
_BRIGHTNESS = 14
_BAND_BRIGHTNESS = 5
_CURVE = 0.0012
"""Of the squared term, which bends the tones as a gamma of about 0.8 or 1.25 does."""

# The share of crops that get each fault at full strength.
_COARSE_SHARE = 0.2
_FILTERED_SHARE = 0.2
_NOISY_SHARE = 0.2
_GREY_SHARE = 0.04
_WAVY_SHARE = 0.25
"""Of the drawn empty ground."""

_COARSENESS = (0.45, 0.85)
"""A model takes imagery up to 2.5 times as coarse as its own."""
_SHARPENING = (-0.15, 0.3)
"""From a slight blur to a strong unsharp mask."""
_NOISE_LEVELS = (1, 7)
_QUALITIES = (45, 95)
_WEBP_SHARE = 0.3
"""Of the compressed crops. WebP smooths away texture that JPEG keeps."""
_GRAIN_SIDE = 1280
"""More than the largest crop, so that each gets another part of one field of noise."""


def zoom(crop: Bytes, points: Points, side: int) -> tuple[Bytes, Points]:
    return _resized(crop, side), moved(points, np.eye(2) * side / len(crop))


def turn(crop: Bytes, points: Points, side: int, span: float, angle: float) -> tuple[Bytes, Points]:
    """The middle `span` pixels of a larger crop, turned by `angle` and resized to `side`."""
    cos, sin = span / side * np.cos(angle), span / side * np.sin(angle)
    to_source = np.array([[cos, -sin], [sin, cos]])
    shift = len(crop) / 2 - to_source.sum(1) * side / 2
    coefficients = np.column_stack([to_source, shift]).ravel().tolist()

    def turned(image: Image.Image) -> Image.Image:
        affine = Image.Transform.AFFINE
        return image.transform((side, side), affine, coefficients, Image.Resampling.BILINEAR)

    from_source = np.linalg.inv(to_source)
    return _through_pillow(crop, turned), moved(points, from_source, -from_source @ shift)


def mirror(crop: Bytes, points: Points, axis: int) -> tuple[Bytes, Points]:
    """Reverse x (axis 0) or y (axis 1)."""
    along = np.eye(2)[axis]
    return np.flip(crop, 1 - axis), moved(points, np.diag(1 - 2 * along), len(crop) * along)


def transpose(crop: Bytes, points: Points) -> tuple[Bytes, Points]:
    return crop.transpose(1, 0, 2), moved(points, np.eye(2)[::-1])


def degrade(crop: Bytes, strength: float, jpeg_share: float, rng: Generator) -> Bytes:
    """The crop as another sensor might show it. A `strength` of 1 is the usual."""
    side, _, bands = crop.shape
    is_void = crop[..., 0] == 0
    is_void[is_void] = ~crop[is_void].any(1)
    optics = rng.random() / max(strength, 1e-9)
    if optics < _COARSE_SHARE:
        crop = _resized(_resized(crop, int(side * rng.uniform(*_COARSENESS))), side)
    elif optics < _COARSE_SHARE + _FILTERED_SHARE:
        crop = _sharpened(crop, rng.uniform(*_SHARPENING))
    if bands >= 3 and rng.random() < jpeg_share:
        kind = "WEBP" if rng.random() < _WEBP_SHARE else "JPEG"
        crop = _compressed(crop, kind, int(rng.integers(*_QUALITIES)))
    values = _recoloured(crop, strength, rng)
    if rng.random() < _NOISY_SHARE * strength:
        values += _grain(side, bands, rng) * np.float32(rng.uniform(*_NOISE_LEVELS))
    degraded = values.clip(_DARKEST, 255, out=values).astype(np.uint8)
    degraded[is_void] = 0
    return degraded


def cut_off_a_side(
    crop: Bytes, points: Points, rng: Generator, cover: Bytes | int = 0
) -> tuple[Bytes, Points]:
    """The crop with a slanting collar, or with that side under `cover`."""
    side = len(crop)
    angle, distance = rng.uniform(0, 2 * np.pi), rng.uniform(0, side / 2)
    normal = np.array([np.cos(angle), np.sin(angle)])
    centres = np.arange(side) + 0.5 - side / 2
    is_ground = centres * normal[0] + centres[:, None] * normal[1] <= distance
    covered = np.where(is_ground[..., None], crop, cover)
    return covered, points[(points["xy"] - side / 2) @ normal <= distance]


def cloud(crop: Bytes, rng: Generator) -> Bytes:
    """White cover for a crop, through which a little of it may show."""
    return (rng.uniform(205, 275) + rng.uniform(0, 0.3) * crop).clip(0, 253).astype(np.uint8)


def blank_ground(side: int, bands: int, rng: Generator) -> Bytes:
    """Drawn water, cloud, snow or sand: few data sets have any, and levelling brings out its noise.

    It is noise at several sizes, from the sensor's grain to broad swells, stretched one way.
    """
    smoothness, stretch = (
        rng.uniform(-0.5, 1.5),
        2 ** rng.uniform(0, 2) if rng.random() < 0.4 else 1,
    )
    relief = np.zeros((side, side), np.float32)
    for cell in 2 ** np.arange(6):
        shape = side // cell + 2, int(side / cell / stretch) + 2
        coarse = Image.fromarray(rng.standard_normal(shape, np.float32))
        relief += np.asarray(coarse.resize((side, side), FILTER)) * np.float32(cell**smoothness)
    if rng.random() < _WAVY_SHARE:
        relief = relief / relief.std() * rng.uniform(0.05, 0.5) + _waves(side, rng)
    relief = np.rot90(relief, int(rng.integers(2))) * (2 ** rng.uniform(0.5, 5.3) / relief.std())
    colour = rng.uniform(40, 240) + rng.normal(0, 12, bands)
    grain = _grain(side, bands, rng) * 2 ** rng.uniform(-1, 4.5)
    return np.asarray(colour + relief[..., None] + grain).clip(_DARKEST, 255).astype(np.uint8)


def _waves(side: int, rng: Generator) -> NDArray[np.float32]:
    """Winding crests, which a network takes for rows of trees unless it has seen them."""
    length, angle = 2 ** rng.uniform(2.5, 5.5), rng.uniform(0, np.pi)
    along = np.arange(side) * np.cos(angle) + np.arange(side)[:, None] * np.sin(angle)
    bends = Image.fromarray(rng.standard_normal((int(rng.integers(2, 7)),) * 2, np.float32))
    winding = np.asarray(bends.resize((side, side), FILTER)) * rng.uniform(0, 4)
    return np.asarray(np.sin(2 * np.pi * along / length + winding), np.float32)


def _recoloured(crop: Bytes, strength: float, rng: Generator) -> NDArray[np.float32]:
    bands = crop.shape[2]
    mixing = np.eye(bands)
    if bands >= 3:
        is_grey = rng.random() < _GREY_SHARE * strength
        saturation = 0 if is_grey else np.exp(rng.normal(0, _LOG_SATURATION * strength))
        mixing[:3, :3] = _colour_matrix(rng.normal(0, _HUE_RADIANS * strength), saturation)

    def shared_and_own(shared: float, own: float) -> NDArray[np.float64]:
        return np.asarray(strength * (rng.normal(0, shared) + rng.normal(0, own, bands)))

    mixing *= np.exp(shared_and_own(_LOG_CONTRAST, _LOG_BAND_CONTRAST))
    values = (crop.reshape(-1, bands) - np.float32(_MIDDLE)) @ mixing.astype(np.float32)
    values += values * values * np.float32(rng.normal(0, _CURVE * strength))
    values += (_MIDDLE + 0.5 + shared_and_own(_BRIGHTNESS, _BAND_BRIGHTNESS)).astype(np.float32)
    return np.asarray(values.reshape(crop.shape))


def _colour_matrix(hue: float, saturation: float) -> ArrayLike:
    """Turns colours about the grey axis, and scales their distance from it."""
    grey = np.full((3, 3), 1 / 3)
    across = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)
    return np.asarray(grey + saturation * (np.cos(hue) * (np.eye(3) - grey) + np.sin(hue) * across))


def _sharpened(crop: Bytes, amount: float) -> Bytes:
    weights = [0, -amount, 0, -amount, 1 + 4 * amount, -amount, 0, -amount, 0]
    return _through_pillow(crop, lambda image: image.filter(ImageFilter.Kernel((3, 3), weights, 1)))


def _compressed(crop: Bytes, kind: str, quality: int) -> Bytes:
    """With the first three bands put through that format."""
    file, colours = io.BytesIO(), Image.fromarray(np.ascontiguousarray(crop[..., :3]))
    colours.save(file, kind, quality=quality, method=0)  # WebP's quickest search.
    return np.concatenate([np.asarray(Image.open(file)), crop[..., 3:]], 2)


@cache
def _noise_field() -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((_GRAIN_SIDE, _GRAIN_SIDE), np.float32)


def _grain(side: int, bands: int, rng: Generator) -> NDArray[np.float32]:
    """Cut from one field, since drawing noise for each crop costs as much as all the rest."""
    corners = rng.integers(_GRAIN_SIDE - side, size=(bands, 2))
    return np.stack([_noise_field()[y : y + side, x : x + side] for x, y in corners], -1)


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
