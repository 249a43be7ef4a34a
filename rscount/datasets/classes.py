"""Settling the class names of a data set, and keeping those that were asked for."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rscount import limits
from rscount.datasets.types import UNNAMED, LabelledImage
from rscount.errors import LabelError


def class_name(text: str) -> str:
    """A name as typed, without the spaces and character widths that differ unseen."""
    return " ".join(unicodedata.normalize("NFKC", text).split()) or UNNAMED


def class_key(name: str) -> str:
    """Equal for names that differ only in case, spaces, dashes, underscores or a full stop."""
    return re.sub(r"[ _]", "-", class_name(name).casefold().rstrip("."))


def class_group(text: str) -> tuple[str, list[str]]:
    """The name and the members of `vehicle=car,bus`. Any other text is a class of its own."""
    name, _, members = text.partition("=")
    return (class_name(name), members.split(",")) if name and members else (text, [text])


def settle_spellings(uses: Mapping[str, int]) -> dict[str, str]:
    """For each name as typed, the commonest spelling of its class.

    `uses` says how often each was typed. Beside one class, a blank means that class.
    """
    rarest_first = reversed(Counter(uses).most_common())
    commonest = {class_key(name): class_name(name) for name, _ in rarest_first}
    if len(commonest) == 2 and UNNAMED in commonest:
        del commonest[UNNAMED]
        return dict.fromkeys(uses, *commonest.values())
    return {name: commonest[class_key(name)] for name in uses}


def match_classes(names: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    """For each of `names`, the one of `known` that is the same class; "" where none is."""
    spelling = {class_key(name): name for name in known}
    return {name: spelling.get(class_key(name), "") for name in names}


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


def list_names(names: Sequence[str]) -> str:
    return ", ".join(sorted(names)[:60]) + (", …" if len(names) > 60 else "")
