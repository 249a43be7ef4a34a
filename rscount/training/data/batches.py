"""Batches of crops. Only the seed, the step and the hard positions decide one, so runs resume."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from rscount.imagery.pixels import Bytes, Mask
from rscount.model.architecture import GRID
from rscount.network.point_losses import Targets
from rscount.training.data import augmentation
from rscount.training.data.augmentation import HARSH, USUAL, Points, degrade
from rscount.training.data.cache import CachedRegion
from rscount.training.data.sampler import CropPosition, CropSampler
from rscount.training.recipe import Recipe

_REACH = 12
"""A point this far outside a crop still raises the scores at its edge."""
_MANY_OBJECTS = 8000
_UPRIGHT = {"few objects": 0.25, "many objects": 0.6}
"""Shadows fall one way in most imagery, which is worth learning; few labels need more variety."""
_QUALITIES, _CONSISTENCY_VIEWS_COMPRESSED = (60, 96), 0.6
_CORNERS = (math.sqrt(2) - 1) / 2


class Batch(NamedTuple):
    pixels: Tensor
    """B×C×H×W floats from 0 to 255, channels last in memory."""
    targets: Targets
    positions: Sequence[CropPosition] = ()
    has_consistency_view: bool = False
    """Whether the last crop is the first again, transposed and degraded."""
    lifts: Tensor | None = None
    """Logits to add to each crop's calibrated scores. Compression makes a network less sure, and
    at one threshold that would lower the count."""


class Crops:
    def __init__(self, regions: Sequence[CachedRegion], recipe: Recipe, rim: int = 0) -> None:
        self._regions, self._recipe = regions, recipe
        self.sampler = CropSampler(regions, recipe, rim)
        self._is_steady = recipe.augmentation == "steady"
        self.are_few = sum(len(cached.points) for cached in regions) < _MANY_OBJECTS
        self._upright = _UPRIGHT["few objects" if self.are_few else "many objects"]

    def batch(
        self, step: int, device: torch.device | str = "cpu", hard: Sequence[CropPosition] = ()
    ) -> Batch:
        recipe = self._recipe
        rng = np.random.default_rng([recipe.seed, 0, step])
        has_consistency_view = self._is_steady and recipe.agreement_weight > 0 and recipe.batch > 1
        numbers = range(step * recipe.batch, (step + 1) * recipe.batch - has_consistency_view)
        positions = [self.sampler.draw(number, hard, rng) for number in numbers]
        views = [self._cut(position, rng) for position in positions]
        each_odds = [USUAL if self._is_steady else None] * len(views)
        if has_consistency_view:
            views.append(augmentation.transpose(*views[0]))
            each_odds = [None, *each_odds[1:], HARSH]

        pixels, known, labels, lifts = [], [], [], []
        for (crop, points), odds in zip(views, each_odds, strict=True):
            bands = crop[..., : self._regions[0].bands]
            bands, points = degrade(bands, points, odds, rng) if odds else (bands, points)
            share = {None: 0, USUAL: recipe.jpeg_share, HARSH: _CONSISTENCY_VIEWS_COMPRESSED}[odds]
            quality = 100
            if bands.shape[2] >= 3 and rng.random() < share:
                augmentation.compress(bands, quality := int(rng.integers(*_QUALITIES)))
            lifts.append(recipe.jpeg_lift * (100 - quality) / 25)
            pixels.append(bands)
            known.append(self._known(crop))
            labels.append(points)
        return Batch(
            torch.from_numpy(np.stack(pixels)).to(device).permute(0, 3, 1, 2).float(),
            Targets(labels, torch.from_numpy(np.stack(known)).to(device).float()),
            positions,
            has_consistency_view,
            torch.tensor(lifts, device=device).view(-1, 1, 1, 1),
        )

    def _cut(self, position: CropPosition, rng: Generator) -> tuple[Bytes, Points]:
        cached, side, span = (
            self._regions[position.region_number],
            self._recipe.crop,
            position.rect.width,
        )
        turned, freely = rng.random(2) > self._upright
        is_free = self._is_steady and turned and freely
        rect = position.rect.grown(math.ceil(_CORNERS * span) if is_free else 0)
        points = cached.points_in(rect.grown(_REACH)) - np.array([*rect[:2], 0, 0], np.float32)
        if is_free:
            view = augmentation.turn(cached.cut(rect), points, side, span, rng.random() * math.tau)
        else:
            view = augmentation.zoom(cached.cut(rect), points, side)
        odds = (0.5 * turned,) * 3 if self._is_steady else (0.5, 0, 0)
        across, down, diagonal = rng.random(3) < odds
        view = augmentation.mirror(*view, 0) if across else view
        view = augmentation.mirror(*view, 1) if down else view
        return augmentation.transpose(*view) if diagonal else view

    def _known(self, crop: Bytes) -> Mask:
        centres = crop[GRID // 2 :: GRID, GRID // 2 :: GRID]
        has_region = crop.shape[2] > self._regions[0].bands
        return centres[..., -1] < 128 if has_region else np.ones(centres.shape[:2], bool)
