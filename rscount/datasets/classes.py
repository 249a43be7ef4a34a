"""Settling the class names of a data set, and keeping those that were asked for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rscount import limits
from rscount.datasets.folder import class_key, class_name
from rscount.datasets.types import UNNAMED, LabelledImage
from rscount.errors import LabelError


def choose_classes(
    images: list[LabelledImage], wanted: Sequence[str]
) -> tuple[list[LabelledImage], tuple[str, ...]]:
    """Spellings that differ in case, spaces or dashes are one class, under the commonest."""
    uses = Counter(name for image in images for name in image.objects.classes.tolist())
    spelling = {class_key(name): class_name(name) for name, _ in reversed(uses.most_common())}
    if len(wanted) == 1 and list(spelling) == [UNNAMED]:
        spelling[class_key(wanted[0])] = wanted[0]  # The labels have no class, so --class names it.
    keys = {name: class_key(name) for name in uses}
    if len(spelling) == 2 and UNNAMED in spelling:  # Beside one class, a blank means that class.
        del spelling[UNNAMED]
        keys = dict.fromkeys(uses, *spelling)
    for name in wanted:
        if class_key(name) not in spelling:
            known = list_names(list(spelling.values()))
            raise LabelError(f"The labels have no class {name!r}. Pick from: {known}.")
    chosen = {key: spelling[key] for key in map(class_key, wanted or sorted(spelling))}
    if len(chosen) > limits.CLASSES:
        raise LabelError(
            f"The labels have {len(chosen):,} classes; the limit is {limits.CLASSES}. Pick some "
            "with --class, or remove the class field if it holds names or ids."
        )
    renamed = {name: chosen.get(key, "") for name, key in keys.items()}
    return [rename_classes(image, renamed) for image in images], tuple(chosen.values())


def rename_classes(image: LabelledImage, renamed: dict[str, str]) -> LabelledImage:
    """Objects whose class gets no name become background."""
    names = np.array([renamed.get(name, "") for name in image.objects.classes.tolist()], str)
    return replace(image, objects=image.objects._replace(classes=names).take(names != ""))


def list_names(names: Sequence[str]) -> str:
    return ", ".join(sorted(names)[:60]) + (", …" if len(names) > 60 else "")
