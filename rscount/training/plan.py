"""All that is decided before training starts.

A checkpoint stores its plan, so a run resumes as it began even after the presets have changed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import msgspec
import numpy as np

from rscount.counting.engine import input_spec_of
from rscount.datasets.types import Dataset
from rscount.imagery.fingerprint import fingerprint, scene_version
from rscount.imagery.scene import Scene
from rscount.imagery.view import InputSpec
from rscount.model.architecture import Architecture
from rscount.model.card import SAME_OBJECT
from rscount.model.file import Model
from rscount.support.class_names import class_key
from rscount.training.data.few_labels import has_few_labels
from rscount.training.input_spec import choose_input_spec
from rscount.training.object_size import stated_sides
from rscount.training.recipe import Recipe, make_recipe

_SIGMAS = 2.0, 3.2
"""A narrower target slips between cells; a wider one blurs neighbours together."""
_SIGMA_OF_SPACING = 1 / 4
"""So that the target falls to a seventh halfway to a typical neighbour."""


_SAME_OBJECT_OF_SPACING = 0.6
"""Of the distance between close neighbours: two points that are nearer than that are one object."""
_WIDEST_OBJECT = 10.0
"""Pixels. Labels that lie far apart are no proof that all objects do."""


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
    same_object: float = SAME_OBJECT
    few_labels: bool = False
    """Whether the validation split is trained on too."""

    @classmethod
    def of(cls, dataset: Dataset, recipe: Recipe, start: Model | None) -> Plan:
        images, card = dataset.split("train") + dataset.split("val"), start and start.card
        inherited = None
        architecture, margin = recipe.architecture, recipe.network.margin
        if card and recipe.start:  # The shipped start lends only its weights.
            architecture, margin = card.architecture, card.margin
            inherited = input_spec_of(card)
            if not set(map(class_key, dataset.classes)) & set(map(class_key, card.classes)):
                inherited = replace(inherited, gsd=None)
        # A batch norm needs more than one cell.
        whole_cells = max(2, math.ceil(recipe.crop / architecture.stride)) * architecture.stride
        recipe = msgspec.structs.replace(recipe, crop=whole_cells)
        choice = choose_input_spec(images, recipe, inherited)
        adapts = recipe.rules.adapts_to_data
        counter: Literal["student", "teacher"] = "student"
        if recipe.mode == "teacher-only":
            counter = "teacher"
        has_sizes = adapts and stated_sides(images, None) is not None
        same_object = SAME_OBJECT
        if adapts and not has_sizes and choice.close_spacing is not None:
            apart = _SAME_OBJECT_OF_SPACING * choice.close_spacing
            same_object = round(float(np.clip(apart, SAME_OBJECT, _WIDEST_OBJECT)), 1)
        return cls(
            recipe,
            replace(architecture, counter=counter, has_sizes=has_sizes),
            margin,
            replace(choice.input_spec, is_levelled=adapts),
            float(np.clip((choice.spacing or np.inf) * _SIGMA_OF_SPACING, *_SIGMAS)),
            # Boxes and polygons are cut at an image's edge, so the network must see where that is.
            rim=architecture.stride if has_sizes else 0,
            same_object=same_object,
            few_labels=adapts and has_few_labels(dataset),
        )


def inputs_fingerprint(
    dataset: Dataset, unlabelled: Sequence[Scene], recipe: Recipe, start: Model | None
) -> str:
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
    others = [scene_version(scene) for scene in unlabelled]
    others += [[file.name, file.stat().st_size] for file in dataset.unlabelled_files]
    return fingerprint(recipe.preset, given, dataset.classes, images, others)
