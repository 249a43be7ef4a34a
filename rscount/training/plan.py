"""All that is decided before training starts.

A checkpoint stores its plan, so a run resumes as it began even after the presets have changed.
"""

from dataclasses import dataclass, replace

import numpy as np

from rscount.counting.engine import input_spec_of
from rscount.datasets.types import Dataset
from rscount.imagery.fingerprint import fingerprint, scene_version
from rscount.imagery.view import InputSpec
from rscount.model.architecture import Architecture
from rscount.model.file import Model
from rscount.support.class_names import class_key
from rscount.training.input_spec import choose_input_spec
from rscount.training.object_size import stated_side
from rscount.training.recipe import Recipe, make_recipe

_SIGMAS = 2.0, 3.2
"""A narrower target slips between cells; a wider one blurs neighbours together."""
_SIGMA_OF_SPACING = 1 / 4
"""So that the target falls to a seventh halfway to a typical neighbour."""


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    architecture: Architecture
    margin: int
    sight: InputSpec
    """The input spec, under the key that checkpoints store it by."""
    sigma: float
    """The spread in pixels of the score target around a point of unknown size."""
    rim: int = 0

    @classmethod
    def of(cls, dataset: Dataset, recipe: Recipe, start: Model | None) -> "Plan":
        images, card = dataset.split("train") + dataset.split("val"), start and start.card
        inherited = None
        architecture, margin = recipe.architecture, recipe.network.margin
        if card and recipe.start:  # The shipped start lends only its weights.
            architecture, margin = card.architecture, card.margin
            inherited = input_spec_of(card)
            if not set(map(class_key, dataset.classes)) & set(map(class_key, card.classes)):
                inherited = replace(inherited, gsd=None)
        input_spec, _, spacing = choose_input_spec(images, recipe, inherited)
        counts_alone = recipe.mode == "teacher-only"
        # Boxes and polygons are cut at an image's edge, so the network must see where that is.
        has_rim = architecture.heads == "peaks" and stated_side(images, None) is not None
        return cls(
            recipe,
            replace(architecture, counter="teacher" if counts_alone else "student"),
            margin,
            input_spec,
            float(np.clip((spacing or np.inf) * _SIGMA_OF_SPACING, *_SIGMAS)),
            architecture.stride if has_rim else 0,
        )


def inputs_fingerprint(dataset: Dataset, recipe: Recipe, start: Model | None) -> str:
    """Changes with the imagery, the labels, the splits and the settings that the user gave."""
    preset = make_recipe(preset=recipe.preset)
    given = {
        name: getattr(recipe, name)
        for name in sorted(recipe.__struct_fields__)
        if getattr(recipe, name) != getattr(preset, name)
    }
    if start and recipe.start:
        given["start"] = start.digest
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
