"""All that is decided before training starts.

A checkpoint stores its plan, so a run resumes as it began even after the presets have changed.
"""

from dataclasses import dataclass

import numpy as np

from rscount.architecture import Architecture
from rscount.datasets.types import Dataset
from rscount.fingerprint import fingerprint, scene_version
from rscount.imagery.view import Sight
from rscount.training.backbones import architecture_for, margin_for
from rscount.training.recipe import Recipe, make_recipe
from rscount.training.sight import choose_sight

_SIGMA = 2.5
_SIGMA_OF_SIDE = 1 / 6


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    architecture: Architecture
    margin: int
    sight: Sight
    sigma: float
    """The spread in pixels of the score target around each point."""

    @classmethod
    def of(cls, dataset: Dataset, recipe: Recipe) -> "Plan":
        sight, side = choose_sight(dataset.split("train") + dataset.split("val"), recipe)
        sigma = max(_SIGMA, (side or 0) * _SIGMA_OF_SIDE)
        return cls(recipe, architecture_for(recipe), margin_for(recipe), sight, sigma)


def inputs_fingerprint(dataset: Dataset, recipe: Recipe) -> str:
    """Changes with the imagery, the labels, the splits and the settings that the user gave."""
    preset = make_recipe(preset=recipe.preset)
    given = {
        name: getattr(recipe, name)
        for name in sorted(recipe.__struct_fields__)
        if getattr(recipe, name) != getattr(preset, name)
    }
    images = [
        (
            scene_version(image.scene),
            np.round(image.scene.georeference.pixel_size or 0, 4).tolist(),
            image.split,
            round(image.ground.area),
            image.objects.xy.round(2).tobytes(),
            image.objects.class_numbers(dataset.classes).tolist(),
        )
        for image in dataset.images
    ]
    return fingerprint(recipe.preset, given, dataset.classes, images)
