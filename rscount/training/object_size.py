"""How large labelled objects are, and how close together."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from rscount.datasets.labelled_area import nearest_distances
from rscount.datasets.types import LabelledImage
from rscount.imagery.pixels import Bytes, Floats, Rect
from rscount.imagery.view import InputSpec, View

_HALF_SIDES = np.round(2 ** np.arange(1, 7.1, 0.5)).astype(int)
_WINDOWS, _WINDOW, _SPOTS = 16, 640, 40
_SIDE_OF_FADING = 0.7
"""An object's side, as a share of the square at which its contrast has halved."""
_CLEAR = 1.3
"""How many times the ground's contrast labels need, for a size to be read from them."""


def stated_sides(images: Sequence[LabelledImage], gsd: float | None) -> Floats | None:
    """The sides of boxes and polygons, in pixels of `gsd`; None where all labels are points."""
    sides = np.concatenate([image.objects.sizes * _in_pixels_of(gsd, image) for image in images])
    return sides[sides > 0] if (sides > 0).any() else None


def spacings(images: Sequence[LabelledImage], gsd: float | None) -> Floats:
    """Each label's distance to its nearest neighbour, in pixels of `gsd`."""
    return np.concatenate(
        [nearest_distances(np.unique(i.objects.xy, axis=0)) * _in_pixels_of(gsd, i) for i in images]
    )


def apparent_side(
    images: Sequence[LabelledImage], input_spec: InputSpec, bands: Sequence[int] | None
) -> float | None:
    """The side of point-labelled objects in the pixels of `input_spec`, where imagery shows one.

    A square on an object differs from its surround, until it is much larger than the object.
    """
    rng = np.random.default_rng(0)
    counts = np.array([image.objects.total for image in images])
    on_labels, on_ground = [], []
    for index in rng.choice(len(images), _WINDOWS, p=counts / counts.sum()):
        view = View(images[index].scene, input_spec, bands)
        xy = view.from_scene(images[index].objects.xy)
        x, y = xy[rng.integers(len(xy))].astype(int).tolist()
        window = Rect(x, y, x, y).grown(_WINDOW // 2).clipped(view.extent)
        [(pixels, _)] = view.read_windows([window])
        near = xy[((xy >= window[:2]) & (xy <= window[2:])).all(1)] - window[:2]
        sums = _running_sums(pixels)
        on_labels.append(_contrasts(sums, rng.permutation(near)[:_SPOTS]))
        on_ground.append(_contrasts(sums, _anywhere(window, rng)))
    labels, ground = (np.square(np.vstack(spots)).mean(0) for spots in (on_labels, on_ground))
    labels, ground = ((energy / (ground.mean(0) + 1e-6)).sum(1) for energy in (labels, ground))
    excess = labels - ground
    peak = int(excess.argmax())
    faded = peak + int((excess[peak:] < excess[peak] / 2).argmax())
    if labels[peak] <= _CLEAR * ground[peak] or faded == peak:
        return None
    around = [faded, faded - 1]
    half_side = np.interp(excess[peak] / 2, excess[around], _HALF_SIDES[around])
    return float(2 * half_side * _SIDE_OF_FADING)


def _in_pixels_of(gsd: float | None, image: LabelledImage) -> float:
    size = image.scene.georeference.pixel_size
    return float(np.mean(size)) / gsd if size and gsd else 1.0


def _anywhere(window: Rect, rng: Generator) -> Floats:
    return rng.random((2 * _SPOTS, 2)) * (window.width, window.height)


def _running_sums(pixels: Bytes) -> Floats:
    """Summed-area tables of brightness, two colour differences and texture."""
    red, green, blue = np.resize(pixels, (3, *pixels.shape[1:])).astype(np.float32)
    grey = (red + green + blue) / 3
    texture = np.hypot(grey - np.roll(grey, 1, 0), grey - np.roll(grey, 1, 1))
    planes = np.pad(np.stack([grey, green - red, green - blue, texture]), ((0, 0), (1, 0), (1, 0)))
    return np.asarray(planes.cumsum(1, float).cumsum(2))


def _contrasts(sums: Floats, xy: Floats) -> Floats:
    """Spots × sizes × planes: the mean in a square, less the mean in the frame around it."""
    x, y = xy.astype(int).T[:, :, None]

    def square(half: NDArray[np.int_]) -> tuple[Floats, NDArray[np.int_]]:
        left, right = (edge.clip(0, sums.shape[2] - 1) for edge in (x - half, x + half))
        top, bottom = (edge.clip(0, sums.shape[1] - 1) for edge in (y - half, y + half))
        total = sums[:, bottom, right] - sums[:, top, right] - sums[:, bottom, left]
        return total + sums[:, top, left], (right - left) * (bottom - top)

    (inner, inner_area), (outer, outer_area) = square(_HALF_SIDES), square(2 * _HALF_SIDES)
    frame_area = outer_area - inner_area
    contrast = inner / inner_area - (outer - inner) / np.maximum(frame_area, 1)
    return np.asarray(contrast * (frame_area > 0)).transpose(1, 2, 0)
