"""The tone of a scene, or of a folder of chips: a sample of its clear ground, and its stretch."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import compress, groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rscount.imagery.clouds import Values, clear_values
from rscount.imagery.fill import has_ground, solid_patches
from rscount.imagery.levels import Levels, Stretch, measure_levels
from rscount.imagery.pixels import Bytes, Mask, Rect, both
from rscount.imagery.scene import Scene

_CHIP_SIDE = 1500
"""An image of up to this side may show one kind of ground only, so it shares its tone."""
_STEP = 2
"""Neighbouring pixels say much the same, so every second one is taken."""
_SITE = 128
"""The side of a sampled square. It divides the usual tiles, so that it costs one tile."""
_SITES = 100
"""Enough to place the dark and bright levels within about 2% of their range."""
_SITES_WHEN_SPARSE = 1600
"""To find the ground in a scene that is mostly collar."""
_ENOUGH_VALUES = 100_000
_OTHER_UNIT = 3.5
"""A chip this many times brighter or darker than its peers has two bits more or fewer."""
_STRIP_SPAN = 32768
"""Columns of a striped file that are held at once."""


def share_tone(scenes: Iterable[Scene]) -> None:
    """Let the chips of one folder, stored alike, share one tone. No pixels are read.

    Args:
        scenes: all the scenes of a run or a data set. Those that have peers keep them.
    """
    alike = defaultdict(set)
    for scene in scenes:
        if not scene.peers and max(scene.width, scene.height) <= _CHIP_SIDE:
            storage = scene.dtype, scene.band_scales, scene.band_offsets
            bands = tuple(scene.bands.colours.items())
            # Chips of another pixel size are from another sensor.
            size = scene.georeference.pixel_size
            octave = size and round(math.log2(size[1]))
            alike[os.path.dirname(scene.source), storage, bands, octave].add(scene)
    for chips in alike.values():
        by_name = {chip.source: chip for chip in chips}
        names = sorted(by_name)
        peers = tuple(by_name[names[index]] for index in _spread(len(names), _SITES))
        for chip in chips:
            chip.peers = peers


def sample_clear_ground(scenes: Sequence[Scene], bands: tuple[int, ...]) -> Values:
    """Bands × N values of clear ground, the same whatever the files' layout.

    Fills, cloud, snow, cloud shadow and dark open water are left out. N is 0 with no ground.

    Args:
        scenes: one scene, or those that share a tone, of any data type. They are left closed.
        bands: band numbers. Each band's scale and offset tags are applied.
    """
    for sites in (_SITES, _SITES_WHEN_SPARSE):
        share = math.ceil(sites / len(scenes))
        images = [image for scene in scenes for image in _read_sites(scene, bands, share)]
        is_enough = sum(np.isfinite(image[0]).sum() for image in images) >= _ENOUGH_VALUES
        if is_enough or all(math.prod(_sites_in(scene)) <= share for scene in scenes):
            break
    return clear_values(images, len(bands))


def levels_of_crops(crops: Bytes) -> list[tuple[float, float]]:
    """A model's levels, measured as those of the scenes that will be matched to them.

    Args:
        crops: crops × bands × rows × columns of its training imagery, black off the ground.
    """
    values = crops[..., ::_STEP, ::_STEP]
    images = (np.where(crop.any(0), crop, np.float32("nan")) for crop in values)
    ground = clear_values(images, crops.shape[1])
    return measure_levels(ground if ground.size else crops[0, :, 0])


def needs_stretch(scene: Scene, bands: tuple[int, ...]) -> bool:
    """Whether the bands are anything but bytes of one unit, and so are stretched when read."""
    if scene.bands.is_palette:
        return False
    return scene.dtype != "uint8" or len(set(zip(*_tags(scene, bands), strict=True))) > 1


def fit_stretch(
    scene: Scene, bands: tuple[int, ...], levels: Levels | None, *, is_levelled: bool = False
) -> Stretch | None:
    """From the scene's stored values to a model's bytes; None if no ground was found.

    Args:
        scene: Its peers set the tone, if it has any that are like it.
        bands: Band numbers.
        levels: The dark and bright level to match, for a model that does not level.
        is_levelled: Whether the model was trained on levelled imagery.
    """
    scenes = scene.peers or (scene,)
    tone = _measure_tone(scenes, bands, _as_key(levels), is_levelled)
    # The chips that were sampled may all be blank, or this one may be in another unit.
    if scene.peers and (tone is None or _is_unlike(scene, bands, tone)):
        tone = _measure_tone((scene,), bands, _as_key(levels), is_levelled)
    return None if tone is None else tone.stretch.after(*_tags(scene, bands))


class _Tone(NamedTuple):
    stretch: Stretch
    bright: float
    """The 90th percentile of the first band."""
    is_pooled: bool
    """Whether it is of several files, which need not be alike."""


def _as_key(levels: Levels | None) -> Levels | None:
    return None if levels is None else tuple((dark, bright) for dark, bright in levels)


@lru_cache(maxsize=64)
def _measure_tone(
    scenes: tuple[Scene, ...], bands: tuple[int, ...], levels: Levels | None, is_levelled: bool
) -> _Tone | None:
    if len(scenes) > 1:  # Those in another unit would stretch the rest out of range.
        brights = np.array([_bright_level(scene, bands) for scene in scenes])
        known = np.sort(brights[np.isfinite(brights)])
        if len(known):
            is_alike = ~_differ_in_unit(brights, known[len(known) // 2])
            scenes = tuple(compress(scenes, is_alike))
        is_pooled = True
    else:
        is_pooled = False
    ground = sample_clear_ground(scenes, bands)
    if not ground.size:
        return None
    if is_levelled:
        stretch = Stretch.levelling(ground, are_bytes=not needs_stretch(scenes[0], bands))
    else:
        stretch = Stretch.fit(ground, levels)
    return _Tone(stretch, float(np.percentile(ground[0], 90)), is_pooled)


def _is_unlike(chip: Scene, bands: tuple[int, ...], tone: _Tone) -> bool:
    return tone.is_pooled and bool(_differ_in_unit(_bright_level(chip, bands), tone.bright))


def _differ_in_unit(bright: Any, usual: float) -> Mask:
    """Darker ground or a cloud changes the bright level by less. NaN differs from nothing."""
    return np.asarray((bright > _OTHER_UNIT * abs(usual)) | (bright * _OTHER_UNIT < usual))


def _bright_level(chip: Scene, bands: tuple[int, ...]) -> float:
    """The 90th percentile of the chip's first band, from a glance at it; NaN with no ground."""
    values = np.concatenate([[], *(image.ravel() for image in _read_sites(chip, bands[:1], 4))])
    values = values[np.isfinite(values)]
    return float(np.percentile(values, 90)) if len(values) else math.nan


def _tags(scene: Scene, bands: tuple[int, ...]) -> tuple[list[float], list[float]]:
    """The scale and the offset that turn each band's stored values into the measured ones."""
    if scene.bands.is_palette:
        return [1.0] * len(bands), [0.0] * len(bands)
    scales = [scene.band_scales[band - 1] or 1.0 for band in bands]
    return scales, [scene.band_offsets[band - 1] for band in bands]


def _spread(count: int, wanted: int) -> list[int]:
    """Up to `wanted` of the numbers below `count`, evenly spaced."""
    wanted = min(count, wanted)
    return [int((index + 0.5) * count / wanted) for index in range(wanted)]


def _sites_in(scene: Scene) -> tuple[int, int]:
    return math.ceil(scene.width / _SITE), math.ceil(scene.height / _SITE)


def _choose_sites(scene: Scene, wanted: int) -> list[Rect]:
    """About that many squares on a grid over the scene, row by row."""
    across, down = _sites_in(scene)
    rows = _spread(down, max(1, min(wanted, round(math.sqrt(wanted * down / across)))))
    cols = _spread(across, math.ceil(wanted / len(rows)))
    whole = Rect(0, 0, scene.width, scene.height)
    corners = [(col * _SITE, row * _SITE) for row in rows for col in cols]
    return [Rect(x, y, x + _SITE, y + _SITE).clipped(whole) for x, y in corners]


def _read_sites(scene: Scene, bands: tuple[int, ...], sites: int) -> Iterator[Values]:
    """The measured values of the scene's sites that hold any ground, with NaN for the rest."""
    scales, offsets = np.array(_tags(scene, bands), np.float32)[..., None, None]
    # A strip decodes across the whole file, so sites side by side are read as one.
    span_width = _STRIP_SPAN if scene.is_striped else _SITE
    spans = groupby(_choose_sites(scene, sites), lambda site: (site.top, site.left // span_width))
    rows_of_sites = [list(group) for _, group in spans]
    with scene:
        scene.read_ahead(map(Rect.covering, rows_of_sites), bands, None)
        for row in rows_of_sites:
            span = Rect.covering(row)
            raw, valid = scene.read(span, bands)
            for site in row:
                rows, cols = site.within(span)
                shown = None if valid is None else valid[rows, cols]
                ground = _ground_values(scene, raw[:, rows, cols], shown)
                if np.isfinite(ground).any():
                    yield ground * scales + offsets


def _ground_values(scene: Scene, raw: NDArray[Any], valid: Mask | None) -> Values:
    """Every `_STEP`th value, with NaN for a fill. A clipped roof goes too: it has no true value."""
    valid = both(valid, has_ground(raw, None if scene.bands.is_palette else scene.nodata))
    for solid in solid_patches(raw, valid).values():
        valid = both(valid, ~solid)
    values = raw[:, ::_STEP, ::_STEP]
    if valid is not None:
        values = np.where(valid[::_STEP, ::_STEP], values, np.nan)
    return values.astype(np.float32)
