"""P2PNet's lists of `image label` pairs, with a line of `x y` for each point."""

import re
from pathlib import Path, PureWindowsPath

from rscount.datasets.folder import Folder, split_named
from rscount.datasets.formats.numbers import number_lines
from rscount.datasets.types import Reading
from rscount.errors import LabelError
from rscount.vector.objects import Objects
from rscount.vector.text_files import read_head, read_text

# The image's ending tells the two paths apart, since either may hold spaces.
_PAIR = re.compile(r"(.+?\.(?:jpe?g|png|tiff?|bmp))[ \t]+(.+)", re.IGNORECASE)


def detect(folder: Folder) -> list[list[Path]]:
    lists = [file for file in folder.with_ending({".list"}) if _PAIR.match(read_head(file))]
    return [lists] if lists else []


def read(folder: Folder, lists: list[Path]) -> Reading:
    reading, files = Reading("P2PNet lists", {}, ()), list(lists)
    for file in lists:
        split = next(filter(None, map(split_named, re.split(r"[_-]", file.stem))), None)
        for line in filter(None, map(str.strip, read_text(file).splitlines())):
            match = _PAIR.fullmatch(line)
            image = folder.find_image(match[1], file) if match else None
            if match is None or image is None:
                raise LabelError(
                    f"{file} has the line {line!r}, which is not an image here and its labels."
                )
            files.append(_label_file(file, match[2], image))
            reading.objects[image] = _points(files[-1])
            if split:
                reading.splits[image] = split
    reading.files = files
    return reading


def _label_file(listing: Path, reference: str, image: Path) -> Path:
    given = PureWindowsPath(reference)
    listed = listing.parent / given.as_posix()
    # A list made on another machine has other folders in it.
    return listed if listed.exists() else image.with_name(given.name)


def _points(file: Path) -> Objects:
    return Objects.at([values for _, values in number_lines(file, "x y", lambda count: count == 2)])
