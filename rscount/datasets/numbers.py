"""Label files that are lines of numbers."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

from rscount.datasets.folder import read_text
from rscount.errors import LabelError


def number_lines(
    file: Path, form: str, is_right_length: Callable[[int], bool]
) -> Iterator[tuple[int, list[float]]]:
    """Each line's number and values. `form` tells the user what a line should be."""
    for number, line in enumerate(read_text(file).splitlines(), 1):
        try:
            values = [float(word) for word in line.split()]
        except ValueError:
            values = [math.nan]
        if not values:
            continue
        if not is_right_length(len(values)) or not all(map(math.isfinite, values)):
            raise LabelError(f"Line {number} of {file} is {line[:60]!r}, not `{form}`. Correct it.")
        yield number, values
