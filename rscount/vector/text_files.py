"""Label files and tables that are text."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rscount.errors import LabelError, reason
from rscount.vector.layers import check_label_file

_HEAD_BYTES = 16_384
"""Enough of a file to tell its format, even below a CSV's title lines."""


@contextmanager
def reading_text(path: Path) -> Iterator[None]:
    """Turn a failure to read the text of `path` into one line that names it."""
    try:
        yield
    except UnicodeError as error:
        raise LabelError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    except OSError as error:
        raise LabelError(f"Cannot read {path}: {reason(error)}. Check the file.") from error


def read_text(path: Path) -> str:
    check_label_file(path)
    with reading_text(path):
        return path.read_text(encoding="utf-8-sig")


def read_head(path: Path) -> str:
    """The printable ASCII at the start of a file, to tell its format by, whatever its encoding."""
    with path.open("rb") as stream:
        return re.sub(rb"[^\s -~]", b"", stream.read(_HEAD_BYTES)).decode().lstrip()
