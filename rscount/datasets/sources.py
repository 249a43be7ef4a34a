"""Finding the labels of a folder. Two sources that could both be them are a question."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from rscount.datasets.folder import Folder
from rscount.datasets.formats import FORMATS, GIS_LAYERS, csv_labels
from rscount.datasets.types import OtherImageryError, Reading
from rscount.errors import LabelError
from rscount.support.class_names import class_key
from rscount.support.wording import describe_files
from rscount.vector.objects import Objects

_SAME_PLACE = 1.5
"""Pixels. Two exports of one label may each round it, in their own way."""
_NOT_FOR_GDAL = (".txt", ".xml", ".json", ".yaml", ".yml", ".list")


class _Source(NamedTuple):
    format: str
    files: list[Path]

    def __str__(self) -> str:
        return f"{describe_files(self.files)} ({self.format})"


def read_labels(folder: Folder) -> Reading:
    """What the labels of `folder` say, in whichever format they are."""
    sources = [
        _Source(name, files) for name, form in FORMATS.items() for files in form.detect(folder)
    ]
    if not sources:
        reading = _read_unrecognised(folder)
    elif len(sources) == 1:
        reading = _read(sources[0], folder)
    else:
        reading = _read_one_of(sources, folder)
    if reading.predictions:
        files = describe_files(reading.predictions)
        if folder.labels is None:
            raise LabelError(
                f"The points in {files} were counted by rscount, so they are not taken as labels. "
                "Name the labels with --labels; or these, if you have corrected them."
            )
        reading.note(
            f"The points in {files} were counted by rscount. Unless you have corrected them, "
            "a score against them says nothing."
        )
    return reading


def _read(source: _Source, folder: Folder) -> Reading:
    reading = FORMATS[source.format].read(folder, source.files)
    if reading.missing and not reading.objects:
        raise OtherImageryError(
            f"None of the images that are labelled in {source}, such as {reading.missing[0]}, is "
            f"in {folder.root}. Give the folder that holds them, under the names that they had."
        )
    return reading


def _read_unrecognised(folder: Folder) -> Reading:
    """Whatever else GDAL reads is welcome when it is named. Otherwise, say what is amiss."""
    file = folder.named_file
    if file is not None:
        try:
            return _read(_Source(GIS_LAYERS, [file]), folder)
        except LabelError:
            if file.suffix.lower() not in _NOT_FOR_GDAL:
                raise
    # What is left of these kinds is likely meant as labels, and their readers name the fault.
    for name, endings in (("YOLO", {".txt"}), ("CSV", csv_labels.ENDINGS)):
        files = folder.with_ending(endings)
        if files and (name == "CSV" or folder.pair(files)):
            return _read(_Source(name, files), folder)
    raise LabelError(
        f"Found no labels in {folder.labels or folder.root}. Name them with --labels: "
        f"{', '.join(FORMATS)}. A label file for one image must be named after it."
    )


def _read_one_of(sources: list[_Source], folder: Folder) -> Reading:
    """The first source that labels this imagery, if all others that do say the same."""
    chosen: tuple[_Source, Reading] | None = None
    repeats, unrelated = [], []
    for source in sources:
        try:
            reading = _read(source, folder)
        except OtherImageryError:
            unrelated.append(source)
            continue
        except LabelError as error:  # These may be the labels that were meant.
            other = next(each for each in sources if each != source)
            raise LabelError(
                f"{error} Or, to use {other} instead, name it with --labels."
            ) from error
        if not any(objects.total for objects in reading.objects.values()):
            unrelated.append(source)
        elif chosen is None:
            chosen = source, reading
        elif _agree(chosen[1], reading):
            repeats.append(source)
        else:
            raise _question(chosen[0], source)
    if chosen is None:
        return _read(sources[0], folder)
    source, reading = chosen
    for other in unrelated:
        # Labels in the wrong CRS must not give way to a layer of zones.
        if other.format == source.format == GIS_LAYERS and len(source.files) == 1:
            raise _question(source, other)
        reading.note(f"Not used, since it labels none of this imagery: {other}.")
    for other in repeats:
        reading.note(f"Not used, since it holds the same labels again: {other}.")
    return reading


def _question(first: _Source, second: _Source) -> LabelError:
    return LabelError(
        f"Both {first} and {second} could be the labels. Name the right file or folder with "
        "--labels."
    )


def _agree(first: Reading, second: Reading) -> bool:
    if first.predictions or second.predictions:
        return False
    nothing = Objects.at()
    return all(
        _are_same(first.objects.get(image, nothing), second.objects.get(image, nothing))
        for image in first.objects | second.objects
    )


def _are_same(first: Objects, second: Objects) -> bool:
    """Whether they are in the same places, and `second` tells no more classes apart."""
    if first.total != second.total or not first.total:
        return first.total == second.total
    there, nearest = KDTree(second.xy).query(first.xy)
    back, _ = KDTree(first.xy).query(second.xy)
    pairs = set(zip(first.classes.tolist(), second.classes[nearest].tolist(), strict=True))
    class_pairs = {(class_key(own), class_key(other)) for own, other in pairs}
    return bool(np.max([there, back]) <= _SAME_PLACE) and len(class_pairs) == len(dict(class_pairs))
