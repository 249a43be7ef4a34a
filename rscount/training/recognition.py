"""What the shipped `start` model makes of point labels: which of its kinds they are, and how large.

It has seen buildings, vehicles and trees at many sizes. Points alone say neither.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from rscount.counting.runtimes.openvino_cpu import cpu_runtime
from rscount.datasets.types import LabelledImage
from rscount.imagery.pixels import Bytes, Floats, Rect
from rscount.imagery.view import InputSpec, View
from rscount.model.architecture import GRID, UNIT_SIZE
from rscount.model.file import Model

_SCALES = (1, 1 / 2, 1 / 4, 1 / 8)
_WINDOWS, _WINDOW = 12, 256
_RECOGNISED = 0.1
"""How far labels must score above the ground around them."""


class Sighting(NamedTuple):
    contrast: float
    sides: Floats
    """Of the labelled objects that were seen, in the pixels of the imagery."""


def recognised_sides(
    start: Model, images: Sequence[LabelledImage], native: InputSpec, bands: Sequence[int] | None
) -> Floats | None:
    """The sides of some labelled objects, in the pixels of `native`; None for an unknown kind."""
    sightings = [each for scale in _SCALES for each in _look(start, images, native, bands, scale)]
    best = max(sightings, key=lambda sighting: sighting.contrast)
    return best.sides if best.contrast >= _RECOGNISED else None


def _look(
    start: Model,
    images: Sequence[LabelledImage],
    native: InputSpec,
    bands: Sequence[int] | None,
    scale: float,
) -> Iterator[Sighting]:
    """One for each of the model's classes."""
    run, rng = cpu_runtime(start, 1), np.random.default_rng(0)
    on_labels, on_ground, sizes = [], [], []
    for _ in range(_WINDOWS):
        pixels, xy = _window(images, native, bands, scale, rng)
        maps = run(pixels)
        cols, rows = (xy // GRID).astype(int).clip(0, _WINDOW // GRID - 1).T
        # A click may be a cell away from where the model puts an object.
        scores = ndimage.maximum_filter(maps["scores"], (1, 3, 3))
        on_labels.append(scores[:, rows, cols])
        on_ground.append(scores[:, pixels[:, ::GRID, ::GRID].any(0)])
        sizes.append(maps["sizes"][0, rows, cols])
    sides = UNIT_SIZE * np.exp(np.hstack(sizes)) / scale
    for labels, ground in zip(np.hstack(on_labels), np.hstack(on_ground), strict=True):
        contrast = float(labels.mean() - ground.sum() / max(len(ground), 1))
        yield Sighting(contrast, sides[labels >= np.quantile(labels, 0.25)])


def _window(
    images: Sequence[LabelledImage],
    native: InputSpec,
    bands: Sequence[int] | None,
    scale: float,
    rng: Generator,
) -> tuple[Bytes, Floats]:
    """Three bands around a label, black past the image, and the labels in it."""
    counts = np.array([image.objects.total for image in images])
    image = images[rng.choice(len(images), p=counts / counts.sum())]
    spec = InputSpec(native.bands, native.gsd and native.gsd / scale, scale, is_levelled=True)
    view = View(image.scene, spec, bands)
    xy = view.from_scene(image.objects.xy)
    x, y = xy[rng.integers(len(xy))].astype(int).tolist()
    window = Rect(x, y, x, y).grown(_WINDOW // 2)
    inside = window.clipped(view.extent)
    [(data, _)] = view.read_windows([inside])
    pixels = np.zeros((3, _WINDOW, _WINDOW), np.uint8)
    pixels[(slice(None), *inside.within(window))] = np.resize(data, (3, *data.shape[1:]))
    return pixels, xy[((xy >= window[:2]) & (xy < window[2:])).all(1)] - window[:2]
