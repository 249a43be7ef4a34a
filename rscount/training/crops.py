"""Batches of crops. Only the seed, the step and the hard places decide one, so a run can resume."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from rscount.architecture import GRID
from rscount.imagery.pixels import Bytes, Mask
from rscount.network.point_losses import Targets
from rscount.training import augmentation
from rscount.training.augmentation import HARSH, USUAL, Points, degrade
from rscount.training.places import Place, Places
from rscount.training.recipe import Recipe
from rscount.training.store import Piece

_REACH = 12
"""A point this far outside a crop still raises the scores at its edge."""
_MANY_OBJECTS = 8000
_UPRIGHT = {"few objects": 0.25, "many objects": 0.6}
"""Shadows fall one way in most imagery, which is worth learning; few labels need more variety."""
_CORNERS = (math.sqrt(2) - 1) / 2


class Batch(NamedTuple):
    pixels: Tensor
    """B×C×H×W floats from 0 to 255, channels last in memory."""
    targets: Targets
    places: Sequence[Place] = ()
    has_twin: bool = False
    """Whether the last crop is the first again, transposed and degraded."""


class Crops:
    def __init__(self, pieces: Sequence[Piece], recipe: Recipe, rim: int = 0) -> None:
        self._pieces, self._recipe = pieces, recipe
        self.places = Places(pieces, recipe, rim)
        self._is_steady = recipe.augmentation == "steady"
        are_many = sum(len(piece.points) for piece in pieces) >= _MANY_OBJECTS
        self._upright = _UPRIGHT["many objects" if are_many else "few objects"]

    def batch(
        self, step: int, device: torch.device | str = "cpu", hard: Sequence[Place] = ()
    ) -> Batch:
        recipe = self._recipe
        rng = np.random.default_rng([recipe.seed, 0, step])
        has_twin = self._is_steady and recipe.agreement_weight > 0 and recipe.batch > 1
        numbers = range(step * recipe.batch, (step + 1) * recipe.batch - has_twin)
        places = [self.places.draw(number, hard, rng) for number in numbers]
        views = [self._cut(place, rng) for place in places]
        harms = [USUAL if self._is_steady else None] * len(views)
        if has_twin:
            views.append(augmentation.transpose(*views[0]))
            harms = [None, *harms[1:], HARSH]

        pixels, known, labels = [], [], []
        for (crop, points), harm in zip(views, harms, strict=True):
            bands = crop[..., : self._pieces[0].bands]
            bands, points = degrade(bands, points, harm, rng) if harm else (bands, points)
            pixels.append(bands)
            known.append(self._known(crop))
            labels.append(points)
        return Batch(
            torch.from_numpy(np.stack(pixels)).to(device).permute(0, 3, 1, 2).float(),
            Targets(labels, torch.from_numpy(np.stack(known)).to(device).float()),
            places,
            has_twin,
        )

    def _cut(self, place: Place, rng: Generator) -> tuple[Bytes, Points]:
        piece, side, span = self._pieces[place.piece], self._recipe.crop, place.rect.width
        turned, freely = rng.random(2) > self._upright
        is_free = self._is_steady and turned and freely
        rect = place.rect.grown(math.ceil(_CORNERS * span) if is_free else 0)
        points = piece.points_in(rect.grown(_REACH)) - np.array([*rect[:2], 0, 0], np.float32)
        if is_free:
            view = augmentation.turn(piece.cut(rect), points, side, span, rng.random() * math.tau)
        else:
            view = augmentation.zoom(piece.cut(rect), points, side)
        odds = (0.5 * turned,) * 3 if self._is_steady else (0.5, 0, 0)
        across, down, diagonal = rng.random(3) < odds
        view = augmentation.mirror(*view, 0) if across else view
        view = augmentation.mirror(*view, 1) if down else view
        return augmentation.transpose(*view) if diagonal else view

    def _known(self, crop: Bytes) -> Mask:
        centres = crop[GRID // 2 :: GRID, GRID // 2 :: GRID]
        has_region = crop.shape[2] > self._pieces[0].bands
        return centres[..., -1] < 128 if has_region else np.ones(centres.shape[:2], bool)
