"""Settling the class names of a data set, and keeping those that were asked for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rscount import limits
from rscount.datasets.folder import class_group, class_key, class_name
from rscount.datasets.types import UNNAMED, LabelledImage
from rscount.errors import LabelError


def choose_classes(
    images: list[LabelledImage], wanted: Sequence[str]
) -> tuple[list[LabelledImage], tuple[str, ...]]:
    """Spellings that differ in case, spaces or dashes are one class, under the commonest.

    A wanted class is a name, or `name=a,b` for several classes counted as one.
    """
    uses = Counter(name for image in images for name in image.objects.classes.tolist())
    spelling = {class_key(name): class_name(name) for name, _ in reversed(uses.most_common())}
    keys = {name: class_key(name) for name in uses}
    if len(wanted) == 1 and list(spelling) == [UNNAMED]:  # With no class, --class names it.
        spelling, keys = (
            {class_key(wanted[0]): wanted[0]},
            dict.fromkeys(uses, class_key(wanted[0])),
        )
    elif len(spelling) == 2 and UNNAMED in spelling:  # Beside one class, a blank means that class.
        del spelling[UNNAMED]
        keys = dict.fromkeys(uses, *spelling)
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
    renamed = {name: chosen.get(key, "") for name, key in keys.items()}
    return [rename_classes(image, renamed) for image in images], classes


def rename_classes(image: LabelledImage, renamed: dict[str, str]) -> LabelledImage:
    """Objects whose class gets no name become background."""
    names = np.array([renamed.get(name, "") for name in image.objects.classes.tolist()], str)
    return replace(image, objects=image.objects._replace(classes=names).take(names != ""))


def list_names(names: Sequence[str]) -> str:
    return ", ".join(sorted(names)[:60]) + (", …" if len(names) > 60 else "")
