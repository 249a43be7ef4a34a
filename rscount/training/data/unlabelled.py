"""The ground that the teacher may label: what has no labels, and shows no held-out ground."""

import logging
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from rscount.datasets.types import Dataset
from rscount.errors import SceneError
from rscount.imagery.chip_mosaic import ChipMosaic
from rscount.imagery.joining import join_chips
from rscount.imagery.pixels import Rect
from rscount.imagery.scene import Scene
from rscount.imagery.shapes import areas_of, carry_shape, contacts
from rscount.imagery.tone import share_tone
from rscount.imagery.view import InputSpec, View

log = logging.getLogger(__name__)

_WINDOW = 288
"""The most pixels a side of a sampled window, which the teacher sees in one pass."""
_LEAST_PIXELS = 64 * 64
"""A smaller scrap of unlabelled ground is not worth a pass."""


class Window(NamedTuple):
    view: View
    rect: Rect
    region: BaseGeometry | None
    """The part of it that may be used, in the view's pixels; None for all."""


def unlabelled_windows(
    dataset: Dataset,
    extra: Sequence[Scene],
    input_spec: InputSpec,
    bands: Sequence[int] | None,
    pixels: float,
) -> list[Window]:
    """Windows spread evenly over the unlabelled ground, with up to that many pixels in all.

    Args:
        dataset: All its labelled ground is left out, whichever scene shows it.
        extra: Scenes beside its own.
        input_spec: The model's.
        bands: Those that the user chose.
        pixels: At the model's scale.
    """
    free = list(_free_ground(dataset, extra, input_spec, bands))
    share = min(1, pixels / max(sum(region.area for _, region in free), 1))
    rng, windows = np.random.default_rng(0), []
    owed = 0.999  # The fraction of a window that earlier scenes were too small for.
    for view, region in free:
        shapely.prepare(region)
        bounds = Rect.around(region.bounds)
        owed += share * math.prod(_cells_in(bounds))
        count, owed = int(owed), owed % 1
        for rect in _drawn_cells(bounds, count, rng):
            box = shapely.box(*rect)
            part = None if region.contains(box) else areas_of(region & box)
            if part is None or part.area >= _LEAST_PIXELS:
                windows.append(Window(view, rect.clipped(view.extent), part))
    return windows


def _cells_in(bounds: Rect) -> tuple[int, int]:
    return math.ceil(bounds.width / _WINDOW), math.ceil(bounds.height / _WINDOW)


def _drawn_cells(bounds: Rect, count: int, rng: np.random.Generator) -> Iterator[Rect]:
    """That many of a grid's cells, row by row, without listing a huge scene's."""
    across, down = _cells_in(bounds)
    width, height = math.ceil(bounds.width / across), math.ceil(bounds.height / down)
    for cell in np.sort(rng.choice(across * down, count, replace=False)).tolist():
        left, top = bounds.left + cell % across * width, bounds.top + cell // across * height
        yield Rect(left, top, left + width, top + height).clipped(bounds)


def _free_ground(
    dataset: Dataset, extra: Sequence[Scene], input_spec: InputSpec, bands: Sequence[int] | None
) -> Iterator[tuple[View, BaseGeometry]]:
    """Each scene's view, with its ground that neither has labels nor is held out."""
    own = list(dict.fromkeys(image.mosaic or image.scene for image in dataset.images))
    spare, held_out = _open_unlabelled_files(dataset, own)
    scenes, named = [*own, *spare, *extra], set(extra)
    share_tone(scenes)
    grounds = [(image.scene, image.ground) for image in dataset.images]
    grounds += [(scene, scene.georeference.frame) for scene in held_out]
    whole = {image.scene for image in dataset.images if image.region is None}
    scenes = [scene for scene in scenes if scene not in whole]
    for scene, taken in zip(scenes, _carried_to(scenes, grounds), strict=True):
        region = areas_of(scene.georeference.frame - shapely.union_all(taken))
        if region.is_empty:
            continue
        try:
            view = View(scene, input_spec, bands)
        except SceneError as error:
            if scene in named:
                raise
            log.debug("The teacher passes over a scene. %s", error)
            continue
        seen = shapely.transform(region, view.from_scene)
        if seen.area >= _LEAST_PIXELS:
            yield view, seen


def _open_unlabelled_files(
    dataset: Dataset, own: Sequence[Scene]
) -> tuple[list[Scene], list[Scene]]:
    """The data set's further scenes: those that may be used, and those of a held-out split."""
    in_mosaics = {chip.source for scene in own for chip in scene.chips}
    spare, held_out = [], []
    for file, split in dataset.unlabelled_files.items():
        try:
            with Scene(str(file), dataset.gsd) as scene:
                if split in ("val", "test"):
                    held_out.append(scene)
                elif scene.source not in in_mosaics:
                    spare.append(scene)
        except SceneError as error:  # Nobody asked for this file.
            log.debug("The teacher passes over a file. %s", error)
    return join_chips(spare), held_out


def _carried_to(
    scenes: Sequence[Scene], grounds: Sequence[tuple[Scene, BaseGeometry]]
) -> list[list[BaseGeometry]]:
    """For each scene, the parts of those grounds that it shows, in its pixels."""
    by_file = defaultdict(list)
    for owner, ground in grounds:
        by_file[os.path.realpath(owner.source)].append(ground)
    taken = [
        [] if isinstance(scene, ChipMosaic) else list(by_file[os.path.realpath(scene.source)])
        for scene in scenes
    ]
    # Another file may show the same ground, at another date or as a mosaic.
    rasters = [owner.georeference for owner, _ in grounds] + [s.georeference for s in scenes]
    for first, second, overlap in contacts(rasters) if scenes else []:
        if first < len(grounds) <= second and overlap > 0:
            shape = carry_shape(grounds[first][1], rasters[first], rasters[second])
            taken[second - len(grounds)].append(shape)
    return taken
