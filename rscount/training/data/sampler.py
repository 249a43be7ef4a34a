"""Where in the labelled ground each crop is cut."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely
from numpy.random import Generator
from numpy.typing import NDArray

from rscount.imagery.pixels import Floats, Rect
from rscount.training.data.cache import CachedRegion
from rscount.training.recipe import Recipe

_ON_AN_OBJECT = 0.5
_ON_HARD_GROUND = 0.15
"""Of a sparse scene's crops. Its rare lookalikes would otherwise hardly ever be seen."""
_SPARSE = 0.5
"""Objects in a crop of average ground."""
_OVERHANG = 0.6
"""How far a crop may reach past an image's edge, as a share of the model's rim."""


class CropPosition(NamedTuple):
    region_number: int
    rect: Rect


class CropSampler:
    def __init__(self, regions: Sequence[CachedRegion], recipe: Recipe, rim: int) -> None:
        self._regions, self._recipe, self._overhang = regions, recipe, round(rim * _OVERHANG)
        self._areas = np.cumsum([cached.area for cached in regions])
        self._objects = np.cumsum([len(cached.points) for cached in regions])
        density = self._objects[-1] * recipe.crop**2 / self._areas[-1]
        self.is_sparse = bool(recipe.crops_per_image is None and density < _SPARSE)

    @property
    def steps_an_epoch(self) -> float:
        recipe = self._recipe
        if recipe.crops_per_image is None:
            return float(self._areas[-1]) / (recipe.batch * recipe.crop**2)
        return len(self._regions) * recipe.crops_per_image / recipe.batch

    def draw(self, number: int, hard: Sequence[CropPosition], rng: Generator) -> CropPosition:
        """The place of a run's `number`th crop. `hard` is where the network lately erred."""
        if self._recipe.crops_per_image is not None:
            return self._in_turn(number, rng)
        # Half the crops keep their pixels untouched, as most scenes do.
        zoom = math.exp(rng.uniform(*np.log(self._recipe.zoom))) if rng.random() < 0.5 else 1
        side, kind = round(self._recipe.crop / zoom), rng.random()
        if kind < _ON_AN_OBJECT and self._objects[-1]:
            index = _pick(self._objects, rng)
            points = self._regions[index].points
            centre = points["xy"][rng.integers(len(points))] + rng.uniform(-0.4, 0.4, 2) * side
        elif kind > 1 - _ON_HARD_GROUND and hard:
            index, rect = hard[int(rng.integers(len(hard)))]
            centre = np.add(rect[:2], rect[2:]) / 2 + rng.uniform(-0.15, 0.15, 2) * side
        else:
            index, centre = self.anywhere(rng)
        spare = np.maximum(np.subtract(self._regions[index].extent[2:], side), 0)
        corner = (centre - side / 2).clip(-self._overhang, spare + self._overhang)
        left, top = np.floor(corner).astype(int).tolist()
        return CropPosition(index, Rect(left, top, left + side, top + side))

    def anywhere(self, rng: Generator) -> tuple[int, Floats]:
        index = _pick(self._areas, rng)
        extent, region = self._regions[index].extent, self._regions[index].region
        tries = rng.random((1 if region is None else 16, 2)) * extent[2:]
        return index, tries[0 if region is None else shapely.contains_xy(region, tries).argmax()]

    def _in_turn(self, number: int, rng: Generator) -> CropPosition:
        """The paper's way: each epoch takes every image once, zooms it, and cuts several crops."""
        recipe = self._recipe
        visit = number // (recipe.crops_per_image or 1)
        epoch, turn = divmod(visit, len(self._regions))
        index = np.random.default_rng([recipe.seed, 1, epoch]).permutation(len(self._regions))[turn]
        zoom = np.random.default_rng([recipe.seed, 2, visit]).uniform(*recipe.zoom)
        side, size = round(recipe.crop / zoom), self._regions[index].extent[2:]
        left, top = rng.integers(np.maximum(np.subtract(size, side), 0) + 1).tolist()
        return CropPosition(int(index), Rect(left, top, left + side, top + side))


def _pick(cumulative: NDArray[np.number], rng: Generator) -> int:
    return int(np.searchsorted(cumulative, rng.random() * cumulative[-1], "right"))
