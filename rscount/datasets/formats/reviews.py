"""A review file. It is labels only when `--labels` names it."""

from pathlib import Path

from rscount.datasets import review
from rscount.datasets.folder import Folder
from rscount.datasets.types import Reading
from rscount.survey.design import is_review


def detect(folder: Folder) -> list[list[Path]]:
    file = folder.named_file
    return [[file]] if file and is_review(file) else []


def read(folder: Folder, files: list[Path]) -> Reading:
    reading = review.read(folder)
    assert reading is not None
    return reading
