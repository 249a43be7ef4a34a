"""Lengths and durations as users type them."""

import re
from typing import NamedTuple

from rscount.errors import SettingError

_NUMBER = r"(\d+\.?\d*|\.\d+) ?"
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


class Length(NamedTuple):
    amount: float
    unit: str
    """`m` on the ground, `px` of the image, or `model px`."""

    def __str__(self) -> str:
        return f"{self.amount:.3g} {self.unit}"

    @classmethod
    def parse(cls, text: str) -> Length:
        match = re.fullmatch(_NUMBER + "(m|px)", str(text).strip().lower())
        if match is None or not float(match[1]):
            raise SettingError(f"{text!r} needs a length and a unit, such as 6m or 10px.")
        return cls(float(match[1]), match[2])


def parse_seconds(text: str) -> float:
    match = re.fullmatch(_NUMBER + f"({'|'.join(_SECONDS)})", text.strip().lower())
    if match is None or not float(match[1]):
        raise SettingError(f"{text!r} needs a duration and a unit, such as 90s, 10m or 2h.")
    return float(match[1]) * _SECONDS[match[2]]


def describe_seconds(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.1f} s"
