"""Finding how to resize scenes, where only they or only the model have a pixel size."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from rscount import limits
from rscount.counting.engine import input_spec_of
from rscount.errors import SceneError
from rscount.imagery.pixels import Bytes, Rect, resize
from rscount.imagery.scene import Scene
from rscount.imagery.tone import share_tone
from rscount.imagery.view import View
from rscount.model.file import Model

log = logging.getLogger(__name__)

JUDGED_AT = 0.6
"""The scale estimator reads at this share of the model's scale, where most sources are as sharp."""
_STEP = 0.5
"""Octaves between the scales that are tried."""
_TIERS = ((1.0, 1.0, 50), (1 / 4, -0.5, 22), (1 / 16, -0.5, 8))
"""Each sample's scale, the first octave tried above it, and its blocks. They are read as needed."""
_SCENES, _WINDOWS = 24, 200
_NEARLY_BLACK = 4
_FADED, _NEARLY_BEST = 0.55, 0.8
"""Shares of the best confidence."""
_SAME = 0.08
"""Octaves from the usual scale that are not worth resampling for."""
_SURE = 0.17
"""Octaves of error. Within this, nine counts in ten were within 15% on validation ground."""
_WINDOW_ERROR, _SHARED_ERROR = 0.3, 0.07
"""Of the estimator's answer: for each window by itself, and for all those of a new place."""
_PHOTO_SIDE = 1000
"""A larger picture may be a photo, taken from another height than the others of its shape."""
_WINDOWS_OF_A_PHOTO = 48
_OTHER_SCALE = 0.15
"""An answer that is surely further than this from zero shows that it was."""


class _Scale(NamedTuple):
    factor: float
    is_sure: bool


class _Reading(NamedTuple):
    octave: float
    zoom: float
    """The scale estimator's answer, which passes zero where the imagery is at `JUDGED_AT`."""
    error: float
    confidence: float


def view_scenes(
    scenes: Sequence[Scene], model: Model, bands: Sequence[int] | None, scale: float | None = None
) -> list[View]:
    """Scenes of one pixel size, or with none and of one shape, share the scale that is found."""
    input_spec = input_spec_of(model.card)
    share_tone(scenes)
    views = [View(scene, input_spec, bands, scale) for scene in scenes]
    if scale is not None or not model.card.ruler_window:
        return views
    alike = defaultdict(list)
    for index, scene in enumerate(scenes):
        size = scene.georeference.pixel_size
        if (size is None) != (input_spec.gsd is None):
            kind = f"{np.mean(size):.2g}" if size else max(scene.width, scene.height)
            alike[kind].append(index)
    for indices in alike.values():
        sample = [scenes[index] for index in indices[:: math.ceil(len(indices) / _SCENES)]]
        found = _find_scale(sample, model, bands)
        if found is None:
            continue
        for index in indices:
            scene, own = scenes[index], found
            is_photo = len(indices) > 1 and max(scene.width, scene.height) > _PHOTO_SIDE
            if is_photo and (not found.is_sure or _differs(scene, model, bands, found.factor)):
                alone = _find_scale([scene], model, bands)
                own = alone if alone and alone.is_sure else found
            if not own.is_sure:
                raise _unsure(scene, model)
            views[index] = View(scene, input_spec, bands, own.factor, is_found=True)
    return views


def _unsure(scene: Scene, model: Model) -> SceneError:
    if model.card.gsd is None:
        return SceneError(
            f"{model.name} has no pixel size, and the scale of {scene.name} is not clear from the "
            f"imagery. Pass --scale: {model.card.scale:.3g} suits imagery like that of its labels."
        )
    return SceneError(
        f"{scene.name} has no pixel size, and its scale is not clear from the imagery. Pass --gsd "
        "with the metres that a pixel covers: a known length, divided by its pixels."
    )


def _differs(scene: Scene, model: Model, bands: Sequence[int] | None, scale: float) -> bool:
    """Whether one reading of a scene rules out that scale."""
    view = View(scene, input_spec_of(model.card), bands, scale * JUDGED_AT)
    side = model.card.ruler_window
    blocks = list(_blocks(view, 4 * side, _WINDOWS_OF_A_PHOTO / 16))
    windows = [
        w for block in blocks for w in _windows(block, 1, side, _WINDOWS_OF_A_PHOTO / len(blocks))
    ]
    if not windows:
        return False
    reading = _read(model, windows, 0)
    return abs(reading.zoom) - reading.error > _OTHER_SCALE


def _find_scale(
    scenes: Sequence[Scene], model: Model, bands: Sequence[int] | None
) -> _Scale | None:
    """None where the scenes are too small or show no objects."""
    readings: list[_Reading] = []
    for reading in _readings(scenes, model, bands):
        log.debug("At a scale of %.3g: %s", 2**reading.octave, reading)
        readings.insert(0, reading)
        best = max(each.confidence for each in readings)
        is_promising = best > min(model.card.thresholds) / 2
        if is_promising and reading.zoom < 0 and reading.confidence < _FADED * best:
            break
    if not readings or not is_promising:
        return None
    octave, error = _best_octave(readings)
    usual = model.card.scale
    is_usual = abs(octave - math.log2(usual)) <= _SAME
    factor = usual if is_usual else float(f"{min(2**octave, limits.ENLARGEMENT):.3g}")
    return _Scale(factor, error <= _SURE)


def _best_octave(readings: Sequence[_Reading]) -> tuple[float, float]:
    """The estimator is precise but fallible. Confidence is vague, but says where it holds."""
    octaves, _, _, confidences = np.array(readings).T
    trusted = octaves[confidences >= _NEARLY_BEST * confidences.max()]
    low, high = trusted.min() - _STEP / 2, trusted.max() + _STEP / 2
    crossings = []
    for below, above in pairwise(readings):
        if below.zoom <= 0 < above.zoom:
            slope = (above.zoom - below.zoom) / (above.octave - below.octave)
            octave = below.octave - below.zoom / slope - math.log2(JUDGED_AT)
            if low - _STEP <= octave <= high + _STEP:
                within = float(np.clip(octave, low, high))
                error = max(below.error, above.error) / slope
                crossings.append((within, max(error, abs(within - octave))))
    if not crossings:
        return float(octaves[confidences.argmax()]), math.inf
    return max(crossings, key=lambda crossing: np.interp(crossing[0], octaves, confidences))


def _readings(
    scenes: Sequence[Scene], model: Model, bands: Sequence[int] | None
) -> Iterator[_Reading]:
    """From the largest scale down."""
    window = model.card.ruler_window
    for tier, first, count in _TIERS:
        if min(min(scene.width, scene.height) for scene in scenes) * tier < window:
            return
        views = [View(scene, input_spec_of(model.card), bands, tier) for scene in scenes]
        blocks = [b for view in views for b in _blocks(view, 4 * window, count / len(views))]
        for octave in np.arange(first, -2 - _STEP / 2, -_STEP):
            how = 2**octave, window, _WINDOWS / len(blocks)
            windows = [each for block in blocks for each in _windows(block, *how)]
            if windows:
                yield _read(model, windows, float(octave + math.log2(tier)))


def _blocks(view: View, side: int, count: float) -> Iterator[Bytes]:
    """Some of the equal parts of a view, in the order that is cheapest to read."""
    across, down = (max(1, length // side) for length in view.extent[2:])
    width, height = view.extent.width // across, view.extent.height // down
    size = min(math.ceil(count), across * down)
    cells = np.sort(np.random.default_rng(0).choice(across * down, size, replace=False))
    corners = ((cell % across * width, cell // across * height) for cell in cells.tolist())
    for data, _ in view.read_windows(Rect(x, y, x + width, y + height) for x, y in corners):
        yield data


def _windows(block: Bytes, scale: float, window: int, most: float) -> Iterator[Bytes]:
    """Spread over the block, without those that are partly nodata."""
    span, a_side = window / scale, math.ceil(math.sqrt(most))
    tops, lefts = (
        np.linspace(0, length - span, min(a_side, int(2 * length / span)) * (length >= span))
        for length in block.shape[1:]
    )
    for turn, (top, left) in enumerate(product(tops, lefts)):
        box = left, top, left + span, top + span
        pixels = np.stack([resize(band, window, window, box) for band in block])
        if (pixels.max(0) > _NEARLY_BLACK).mean() > 0.95:
            yield np.rot90(pixels, turn, (1, 2))


def _read(model: Model, windows: Sequence[Bytes], octave: float) -> _Reading:
    # A cluster's client may do without OpenVINO.
    from rscount.counting.runtimes.openvino_cpu import cpu_runtime

    outputs = list(map(cpu_runtime(model, 1, "float").outputs, windows))
    scores = np.stack([output["scores"] for output in outputs])
    zooms = np.array([output["zoom"].item() for output in outputs])
    weights = scores.mean((1, 2, 3, 4)) + 1e-9
    zoom = np.average(zooms, weights=weights)
    shares = weights / weights.sum()
    error = math.hypot(_WINDOW_ERROR * np.sqrt(np.square(shares).sum()), _SHARED_ERROR)
    confidence = (scores**3).sum() / (np.square(scores).sum() + 1e-9)
    return _Reading(octave, float(zoom), float(error), float(confidence))
