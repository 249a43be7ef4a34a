"""The classes of a data set: counting them, and keeping those that were asked for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rscount import limits
from rscount.datasets.types import LabelledImage
from rscount.errors import LabelError
from rscount.support.class_names import (
    UNNAMED,
    class_group,
    class_key,
    list_names,
    settle_spellings,
)


def count_classes(images: Sequence[LabelledImage]) -> Counter[str]:
    return Counter(name for image in images for name in image.objects.classes.tolist())


def choose_classes(
    images: list[LabelledImage], wanted: Sequence[str]
) -> tuple[list[LabelledImage], tuple[str, ...]]:
    """The images with only the `wanted` classes, or all if none is, and those classes' names.

    A wanted class is a name, or `name=a,b` for several classes counted as one.
    """
    settled = settle_spellings(count_classes(images))
    if len(wanted) == 1 and set(map(class_key, settled.values())) == {UNNAMED}:
        settled = dict.fromkeys(settled, wanted[0])  # With no class, --class names it.
    spelling = {class_key(name): name for name in settled.values()}
    chosen: dict[str, str] = {}
    for text in wanted or sorted(spelling):
        key = class_key(text)
        name, members = (spelling[key], [text]) if key in spelling else class_group(text)
        for member in members:
            if class_key(member) not in spelling:
                known = list_names(list(spelling.values()))
                raise LabelError(f"The labels have no class {member!r}. Pick from: {known}.")
            if chosen.setdefault(class_key(member), name) != name:
                raise LabelError(
                    f"The class {member!r} is asked for twice. Keep it in one --class."
                )
    classes = tuple(dict.fromkeys(chosen.values()))
    if len(classes) > limits.CLASSES:
        raise LabelError(
            f"The labels have {len(classes):,} classes; the limit is {limits.CLASSES}. Pick some "
            "with --class, or remove the class field if it holds names or ids."
        )
    renamed = {typed: chosen.get(class_key(name), "") for typed, name in settled.items()}
    return [rename_classes(image, renamed) for image in images], classes


def rename_classes(image: LabelledImage, renamed: dict[str, str]) -> LabelledImage:
    """Objects whose class gets no name become background."""
    names = np.array([renamed.get(name, "") for name in image.objects.classes.tolist()], str)
    return replace(image, objects=image.objects._replace(classes=names).take(names != ""))
