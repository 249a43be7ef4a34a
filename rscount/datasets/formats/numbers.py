"""Label files that are lines of numbers."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from rscount.datasets.folder import Folder
from rscount.errors import LabelError
from rscount.vector.text_files import read_head, read_text


def text_files(folder: Folder, is_format: Callable[[str], bool]) -> list[Path]:
    """The `.txt` files of each subfolder whose first label file starts as `is_format` expects.

    Only a file that is named after an image, or by `--labels`, speaks for its subfolder.
    """
    by_parent = defaultdict(list)
    for file in folder.with_ending({".txt"}):
        by_parent[file.parent].append(file)
    accepted, blank = [], []
    for files in by_parent.values():
        named = [f for f in files if f == folder.named_file or folder.find_image(f.stem, f)]
        head = next(filter(None, map(read_head, named)), "")
        if head and is_format(head):
            accepted += files
        elif named and not head:
            blank += files
    return accepted + blank if accepted else []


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
