"""Batches of crops. A step's batch depends only on the seed and the step, so a run can resume."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from rscount.architecture import GRID
from rscount.imagery.pixels import Bytes, Mask, Rect
from rscount.network.point_losses import Targets
from rscount.training.augmentation import Points, degrade, flip, resize_planes
from rscount.training.recipe import Recipe
from rscount.training.store import Piece

_NEAR_AN_OBJECT = 0.25
"""The share of crops placed on an object, so that sparse scenes still show some."""
_REACH = 12
"""A point this far outside a crop still raises the scores at its edge."""


class Batch(NamedTuple):
    pixels: Tensor
    """B×C×H×W floats from 0 to 255, channels last in memory."""
    targets: Targets


class Crops:
    def __init__(self, pieces: Sequence[Piece], recipe: Recipe) -> None:
        self._pieces, self._recipe = pieces, recipe
        self._areas = np.cumsum([piece.area for piece in pieces])
        self._objects = np.cumsum([len(piece.points) for piece in pieces])

    @property
    def steps_an_epoch(self) -> float:
        recipe = self._recipe
        if recipe.crops_per_image is None:
            return float(self._areas[-1]) / (recipe.batch * recipe.crop**2)
        return len(self._pieces) * recipe.crops_per_image / recipe.batch

    def batch(self, step: int, device: torch.device | str = "cpu") -> Batch:
        recipe = self._recipe
        rng = np.random.default_rng([recipe.seed, 0, step])
        numbers = range(step * recipe.batch, (step + 1) * recipe.batch)
        pixels, known, points = zip(*(self._crop(number, rng) for number in numbers), strict=True)
        return Batch(
            torch.from_numpy(np.stack(pixels)).to(device).permute(0, 3, 1, 2).float(),
            Targets(list(points), torch.from_numpy(np.stack(known)).to(device).float()),
        )

    def _crop(self, number: int, rng: Generator) -> tuple[Bytes, Mask, Points]:
        recipe, side = self._recipe, self._recipe.crop
        piece, rect = (
            self._by_area(rng) if recipe.crops_per_image is None else self._in_turn(number, rng)
        )
        zoom = side / rect.width
        points = piece.points_in(rect.grown(_REACH)) - np.array(
            [rect.left, rect.top, 0], np.float32
        )
        points[:, :2] *= zoom
        is_steady = recipe.augmentation == "steady"
        crop, points = flip(resize_planes(piece.cut(rect), side), points, rng, turns=is_steady)
        pixels, labelled = crop[..., : piece.bands], np.ones((side // GRID,) * 2, bool)
        if piece.region is not None:
            labelled = crop[GRID // 2 :: GRID, GRID // 2 :: GRID, -1] < 128
        if is_steady:
            pixels, points = degrade(pixels, points, rng)
        return pixels, labelled, points

    def _in_turn(self, number: int, rng: Generator) -> tuple[Piece, Rect]:
        """The paper's way: each epoch takes every image once, zooms it, and cuts several crops."""
        recipe = self._recipe
        visit = number // (recipe.crops_per_image or 1)
        epoch, turn = divmod(visit, len(self._pieces))
        order = np.random.default_rng([recipe.seed, 1, epoch]).permutation(len(self._pieces))
        piece = self._pieces[order[turn]]
        side = round(
            recipe.crop / np.random.default_rng([recipe.seed, 2, visit]).uniform(*recipe.zoom)
        )
        left, top = rng.integers(np.maximum(np.subtract(piece.extent[2:], side), 0) + 1).tolist()
        return piece, Rect(left, top, left + side, top + side)

    def _by_area(self, rng: Generator) -> tuple[Piece, Rect]:
        recipe = self._recipe
        # Half the crops keep their pixels untouched, as most scenes do.
        zoom = math.exp(rng.uniform(*np.log(recipe.zoom))) if rng.random() < 0.5 else 1
        side = round(recipe.crop / zoom)
        if rng.random() < _NEAR_AN_OBJECT and self._objects[-1]:
            piece = self._pick(self._objects, rng)
            centre = (
                piece.points[rng.integers(len(piece.points)), :2] + rng.uniform(-0.4, 0.4, 2) * side
            )
        else:
            piece = self._pick(self._areas, rng)
            tries = rng.random((1 if piece.region is None else 16, 2)) * piece.extent[2:]
            centre = tries[
                0 if piece.region is None else shapely.contains_xy(piece.region, tries).argmax()
            ]
        spare = np.maximum(np.subtract(piece.extent[2:], side), 0)
        left, top = (centre - side / 2).clip(0, spare).astype(int).tolist()
        return piece, Rect(left, top, left + side, top + side)

    def _pick(self, cumulative: NDArray[np.number], rng: Generator) -> Piece:
        return self._pieces[
            int(np.searchsorted(cumulative, rng.random() * cumulative[-1], "right"))
        ]
