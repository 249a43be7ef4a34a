"""Class names as people type them: which spellings are one class."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

UNNAMED = "object"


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


def list_names(names: Sequence[str]) -> str:
    return ", ".join(sorted(names)[:60]) + (", …" if len(names) > 60 else "")
