"""Batches of crops. Only the seed, the step and the hard positions decide one, so runs resume."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from rscount.imagery.pixels import Bytes, Mask
from rscount.model.architecture import GRID
from rscount.network.dinov2 import TOKEN
from rscount.network.targets import POINT, Points, Targets, moved
from rscount.training.data import augmentation
from rscount.training.data.cache import CachedRegion
from rscount.training.data.crop_tokens import MARKS, tokens_under
from rscount.training.data.sampler import CropPosition, CropSampler
from rscount.training.recipe import Recipe

MANY_OBJECTS = 8000
"""With this many labels, a network no longer needs every help against learning them by heart."""
_UPRIGHT_WITH_FEW = 0.25
_UPRIGHT_WITH_MANY = 0.6
"""Shadows fall one way in most imagery, which is worth learning; few labels need more variety."""
_MILDEST = 0.3
"""Each crop's distortion is between this share of the recipe's and all of it."""
_CONSISTENCY_JPEG_SHARE = 0.6
_COLLAR_SHARE = 0.03
_CORNERS = (math.sqrt(2) - 1) / 2
"""How much further than its side a turned square reaches, each way."""
_TAUGHT_BY_AREA = 2
"""A little unlabelled ground is shown at most this many times as often as its area merits."""
_TAUGHT_WITH_FEW = 0.6
_TAUGHT_WITH_MANY = 0.15
"""The most of a batch that the teacher's ground takes. Many labels teach more than it knows."""


class Batch(NamedTuple):
    pixels: Tensor
    """B×C×H×W floats from 0 to 255, channels last in memory."""
    targets: Targets
    positions: Sequence[CropPosition] = ()
    """Of the first crops, which are those of labelled ground."""
    has_consistency_view: bool = False
    """Whether the last crop is the first again, transposed and degraded."""
    tokens: Tensor | None = None
    """B×channels×H/8×W/8 of the teacher's, zero on ground that it did not see."""

    def on(self, device: torch.device | str) -> Batch:
        """A packed batch, as floats on that device."""
        return self._replace(
            pixels=self.pixels.to(device).float(),
            targets=self.targets.on(device),
            tokens=None if self.tokens is None else self.tokens.to(device).float(),
        )


class _Crop(NamedTuple):
    pixels: Bytes
    points: Points
    known: Mask
    """Which cells have complete labels."""
    tokens: NDArray[np.float32] | None = None


class Crops:
    def __init__(
        self,
        regions: Sequence[CachedRegion],
        recipe: Recipe,
        rim: int = 0,
        taught: Sequence[CachedRegion] = (),
    ) -> None:
        """`regions` have labels, and `taught` have the teacher's points."""
        self._regions, self._taught, self._recipe = regions, taught, recipe
        self.sampler = CropSampler(regions, recipe, rim)
        self._taught_sampler = CropSampler(taught, recipe, rim) if taught else None
        labelled_area, taught_area = (sum(c.area for c in own) for own in (regions, taught))
        by_area = _TAUGHT_BY_AREA * taught_area / (labelled_area + _TAUGHT_BY_AREA * taught_area)
        self.are_few = sum(len(cached.points) for cached in regions) < MANY_OBJECTS
        usual = min(_TAUGHT_WITH_FEW if self.are_few else _TAUGHT_WITH_MANY, by_area)
        self._taught_share = usual if recipe.unlabelled_share is None else recipe.unlabelled_share
        self._is_steady = recipe.augmentation == "steady"
        upright = _UPRIGHT_WITH_FEW if self.are_few else _UPRIGHT_WITH_MANY
        self._upright = upright if recipe.upright_share is None else recipe.upright_share

    @property
    def steps_an_epoch(self) -> float:
        """For one pass over the labelled and the taught ground."""
        taught = self._taught_sampler
        return self.sampler.steps_an_epoch + (0 if taught is None else taught.steps_an_epoch)

    def batch(self, step: int, device: torch.device | str = "cpu") -> Batch:
        return self.packed(step).on(device)

    def packed(self, step: int, hard: Sequence[CropPosition] = ()) -> Batch:
        """With pixels and tokens as bytes, which is a quarter as much to move."""
        recipe = self._recipe
        rng = np.random.default_rng([recipe.seed, 0, step])
        has_consistency_view = self._is_steady and recipe.agreement_weight > 0 and recipe.batch > 1
        numbers = range(step * recipe.batch, (step + 1) * recipe.batch - has_consistency_view)
        taught = rng.binomial(len(numbers), self._taught_share) if self._taught else 0
        positions = [self.sampler.draw(number, hard, rng) for number in numbers[taught:]]
        crops = [self._cut(self._regions, position, rng) for position in positions]
        if self._taught_sampler is not None:
            others = [self._taught_sampler.draw(number, (), rng) for number in numbers[:taught]]
            crops += [self._cut(self._taught, position, rng) for position in others]
        if has_consistency_view:
            clean, *rest = crops
            degraded = [self._degraded(crop, rng) for crop in rest]
            crops = [clean, *degraded, self._consistency_view(clean, rng)]
        elif self._is_steady:
            crops = [self._degraded(crop, rng) for crop in crops]
        pixels, points, known, _ = zip(*crops, strict=True)
        return Batch(
            torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2),
            Targets(list(points), torch.from_numpy(np.stack(known)).float()),
            positions,
            has_consistency_view,
            _stacked_tokens(crops),
        )

    def _cut(
        self, regions: Sequence[CachedRegion], position: CropPosition, rng: Generator
    ) -> _Crop:
        cached, side, span = regions[position.region_number], self._recipe.crop, position.rect.width
        is_turned, is_free = rng.random(2) > self._upright
        is_free = self._is_steady and is_turned and is_free
        rect = position.rect.grown(math.ceil(_CORNERS * span) if is_free else 0)
        planes = cached.cut(rect)
        points = np.concatenate([MARKS, cached.points_near(rect)])
        points = moved(points, shift=(-rect.left, -rect.top))
        if is_free:
            planes, points = augmentation.turn(planes, points, side, span, rng.random() * math.tau)
        else:
            planes, points = augmentation.zoom(planes, points, side)
        odds = (0.5 * is_turned,) * 3 if self._is_steady else (0.5, 0, 0)
        across, down, diagonal = rng.random(3) < odds
        if across:
            planes, points = augmentation.mirror(planes, points, 0)
        if down:
            planes, points = augmentation.mirror(planes, points, 1)
        if diagonal:
            planes, points = augmentation.transpose(planes, points)
        centres = planes[GRID // 2 :: GRID, GRID // 2 :: GRID]
        known = (
            np.ones(centres.shape[:2], bool) if cached.region is None else centres[..., -1] < 128
        )
        marks, points = np.split(points, [len(MARKS)])
        tokens = None if cached.tokens is None else tokens_under(cached.tokens, marks, side)
        return _Crop(planes[..., : cached.bands], points, known, tokens)

    def _degraded(self, crop: _Crop, rng: Generator) -> _Crop:
        recipe, (pixels, points, known, tokens) = self._recipe, crop
        if rng.random() < recipe.blank_share:
            blank = augmentation.blank_ground(recipe.crop, pixels.shape[2], rng)
            pixels, points, known, tokens = blank, np.empty(0, POINT), np.ones_like(known), None
        strength = recipe.distortion * rng.uniform(_MILDEST, 1)
        pixels = augmentation.degrade(pixels, strength, recipe.jpeg_share, rng)
        if (edge := rng.random()) < _COLLAR_SHARE:
            pixels, points = augmentation.cut_off_a_side(pixels, points, rng)
        elif edge < _COLLAR_SHARE + recipe.blank_share:  # The edge of a cloud is no roof's.
            cover, tokens = augmentation.cloud(pixels, rng), None
            pixels, points = augmentation.cut_off_a_side(pixels, points, rng, cover)
        return _Crop(pixels, points, known, tokens)

    def _consistency_view(self, crop: _Crop, rng: Generator) -> _Crop:
        pixels, points = augmentation.transpose(crop.pixels, crop.points)
        pixels = augmentation.degrade(pixels, self._recipe.distortion, _CONSISTENCY_JPEG_SHARE, rng)
        return _Crop(pixels, points, crop.known.T)


def _stacked_tokens(crops: Sequence[_Crop]) -> Tensor | None:
    own = {number: crop.tokens for number, crop in enumerate(crops) if crop.tokens is not None}
    if not own:
        return None
    stacked = np.zeros((len(crops), *own[min(own)].shape), np.int8)
    for number, tokens in own.items():
        has_ground = crops[number].pixels[TOKEN // 2 :: TOKEN, TOKEN // 2 :: TOKEN].any(2)
        stacked[number] = tokens.round() * np.expand_dims(has_ground, -1)
    return torch.from_numpy(stacked).permute(0, 3, 1, 2)
