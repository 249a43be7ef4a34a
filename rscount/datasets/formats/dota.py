"""DOTA, STAR, and RSOC's ships and vehicles: lines of four corners and a category."""

import re
from pathlib import Path

import numpy as np
import shapely

from rscount.datasets.folder import Folder
from rscount.datasets.formats.numbers import text_files
from rscount.datasets.types import Reading
from rscount.errors import LabelError
from rscount.support.class_names import class_key
from rscount.vector.objects import Objects
from rscount.vector.text_files import read_head, read_text

_HEADER = re.compile(r"(imagesource|gsd):", re.IGNORECASE)
_OBJECT = re.compile(r"(?:-?[\d.]+\s+){8}[^\d\s.-]")
_RSOC_LIST = re.compile(r"(train|test)-(ship|small-vehicle|large-vehicle)")


def detect(folder: Folder) -> list[list[Path]]:
    if folder.wanted == ["building"] and folder.with_ending({".mat"}):
        return []  # RSOC keeps its buildings in another layout, in the same download.
    files = text_files(folder, is_dota)
    return [files] if files else []


def is_dota(head: str) -> bool:
    return bool(_HEADER.match(head) or _OBJECT.match(head))


def rsoc_lists(folder: Folder) -> dict[tuple[str, str], Path]:
    """The lists of images, by split and subset."""
    return {
        (match[1], match[2]): file
        for file in folder.files
        if file.suffix.lower() == ".txt" and (match := _RSOC_LIST.fullmatch(class_key(file.stem)))
    }


def read(folder: Folder, files: list[Path]) -> Reading:
    pairs = {image: max(own, key=_preference) for image, own in folder.pair(files).items()}
    lists = rsoc_lists(folder)
    reading = Reading("RSOC (DOTA)" if lists else "DOTA", {}, list(pairs.values()), curated=True)
    for file in folder.strays(files, pairs.values()) if pairs else files:
        if is_dota(read_head(file)):
            reading.miss(file.stem, _parse(file)[0].total)
    if lists:
        folder.consulted += lists.values()
        reading.splits = _rsoc_splits(folder, lists, pairs)
        pairs = {image: pairs[image] for image in reading.splits}
    for image, file in pairs.items():
        objects, gsd = _parse(file)
        holds_a_class = set(map(class_key, set(objects.classes))) & set(folder.wanted)
        # The paper trains and scores each of STAR's classes on the images that hold it.
        if lists or holds_a_class or not folder.wanted:
            reading.objects[image] = objects
        if gsd:
            reading.stated_gsd[image] = gsd
    if not reading.objects:  # Keep them all, so that the error can list the classes that exist.
        reading.objects = {image: _parse(file)[0] for image, file in pairs.items()}

    splits = {image: folder.split_folder(image) for image in reading.objects}
    if not lists and "test" not in splits.values():  # Their test labels are not public.
        renamed = {"train": "train", "val": "test"}
        reading.splits = {image: renamed[split] for image, split in splits.items() if split}
    return reading


def _preference(file: Path) -> tuple[bool, bool]:
    """A download can hold several versions of the labels. RSOC counts v1.5's."""
    return "1.5" in str(file.parent), "hbb" not in file.parent.name.lower()


def _rsoc_splits(
    folder: Folder, lists: dict[tuple[str, str], Path], labelled: dict[Path, Path]
) -> dict[Path, str]:
    subsets = sorted({subset for _, subset in lists})
    if not folder.wanted and len(subsets) == 1:
        folder.wanted = subsets
    if not folder.wanted or not set(folder.wanted) <= set(subsets):
        choices = subsets + ["building"] * bool(folder.with_ending({".mat"}))
        raise LabelError(
            f"{folder.root} holds several RSOC subsets. Pick one with --class: "
            f"{', '.join(choices)}."
        )
    splits = {}
    for (split, subset), file in lists.items():
        for name in read_text(file).split() if subset in folder.wanted else ():
            image = folder.find_image(name, file)
            if image is None or image not in labelled:
                raise LabelError(
                    f"{file} lists {name}, but its image or its labels are missing. "
                    f"Unpack all of DOTA's train and val into {folder.root}."
                )
            splits[image] = split
    return splits


def _parse(file: Path) -> tuple[Objects, float | None]:
    corners, names, gsd = [], [], None
    for number, line in enumerate(read_text(file).splitlines(), 1):
        words = line.split()
        if stated := re.fullmatch(r"gsd:\s*(\d+\.?\d*)\s*", line):
            gsd = float(stated[1])
        elif words and not _HEADER.match(words[0]):
            try:
                corners.append(np.asarray_chkfinite(words[:8], float))
                names.append(words[8])
            except (ValueError, IndexError) as error:
                raise LabelError(
                    f"Line {number} of {file} is not eight coordinates and a category. Correct it."
                ) from error
    boxes = np.reshape(corners, (-1, 4, 2))
    return Objects.outlined(boxes.mean(1), names, np.asarray(shapely.polygons(boxes))), gsd
