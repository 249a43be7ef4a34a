"""Few labels: all of them train the model, and they are scored a fold at a time on the way."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import shapely
from numpy.typing import NDArray

from rscount.datasets.adjoining import join_images
from rscount.datasets.types import Dataset, LabelledImage

FOLDS = 3
"""More would each cost a head, and gain little on a hundred labels."""
_FEW_IN_VALIDATION = 300
"""With fewer objects, a threshold that is set on them is off by more than a few per cent."""
_FEW_IN_ALL = 500
"""A test split drawn from fewer would say little, and its labels are needed."""
_LARGEST_PART = 0.45
"""Of all the labels. An image with more is cut, so that the folds can be even."""


def _objects(images: Sequence[LabelledImage]) -> int:
    return sum(image.objects.total for image in images)


def has_few_labels(dataset: Dataset) -> bool:
    return _objects(dataset.split("val")) < _FEW_IN_VALIDATION


def without_scant_test_split(dataset: Dataset) -> Dataset:
    """Few labels are not held back for a test, unless the data set itself names one."""
    if _objects(dataset.images) >= _FEW_IN_ALL:
        return dataset
    images = [replace(i, split="train") if i.split_is_drawn else i for i in dataset.images]
    return replace(dataset, images=images)


def parts_for_folds(dataset: Dataset) -> list[LabelledImage]:
    """The training and validation images, with those that hold many of the labels in strips."""
    usable = replace(dataset, images=dataset.split("train") + dataset.split("val"))
    images = join_images(usable.split("all"))
    most = _LARGEST_PART * _objects(images)
    return [part for image in images for part in _strips(image, most)]


def _strips(image: LabelledImage, most: float) -> list[LabelledImage]:
    if image.objects.total <= max(most, 1):
        return [image]
    xy, count = image.objects.xy, math.ceil(image.objects.total / most)
    axis = int(np.ptp(xy, axis=0).argmax())
    values = np.unique(xy[:, axis])
    between = (values[:-1] + values[1:]) / 2
    if not len(between):
        return [image]
    cuts = np.unique(np.quantile(between, np.arange(1, count) / count, method="nearest"))
    far = max(image.scene.width, image.scene.height) + 1
    boxes = [
        shapely.box(-1, low, far, high) if axis else shapely.box(low, -1, high, far)
        for low, high in pairwise([-1, *cuts, far])
    ]
    return [part for part in map(image.within, boxes) if part is not None]


def folds_of(objects: Sequence[int]) -> NDArray[np.intp]:
    """A fold for each region, given its number of labels, so that the folds are about even."""
    counts = np.array(objects)
    folds, loads = np.zeros(len(counts), np.intp), np.zeros(FOLDS)
    for turn, number in enumerate(np.argsort(-counts, kind="stable")):
        folds[number] = loads.argmin() if counts[number] else turn % FOLDS
        loads[folds[number]] += counts[number]
    return np.asarray(np.argsort(np.argsort(loads, kind="stable"))[folds])  # The lightest first.
