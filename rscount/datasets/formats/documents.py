"""Label files that are JSON or XML."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import msgspec
from shapely.errors import ShapelyError

from rscount.datasets.folder import Folder
from rscount.errors import LabelError, reason
from rscount.vector.layers import check_label_file
from rscount.vector.text_files import read_head, read_text

_Members = dict[str, msgspec.Raw]
_LABEL_KEYS = re.compile(r'"(images|annotations|categories|shapes)"\s*:')


def is_geojson(file: Path) -> bool:
    return bool(re.search(r'"type"\s*:\s*"Feature|"features"\s*:\s*\[\s*[{\]]', read_head(file)))


def json_keys(folder: Folder) -> dict[Path, frozenset[str]]:
    """For each JSON file but GeoJSON, the keys of its object, or of all the objects in its list."""
    for file in folder.with_ending({".json"}):
        if file not in folder.json_keys:
            folder.json_keys[file] = frozenset() if is_geojson(file) else _keys(file)
    return folder.json_keys


def _keys(file: Path) -> frozenset[str]:
    check_label_file(file)
    try:
        content = read_json(file, _Members | list[_Members])  # type: ignore[arg-type]
    except LabelError, ValueError, RecursionError:
        if _LABEL_KEYS.search(read_head(file)):  # Damaged labels must not pass for another file.
            with parsing(file, "JSON"):
                raise
        return frozenset()
    entries = content if isinstance(content, list) else [content]
    return frozenset(key for entry in entries for key in entry)


def read_json[Content](file: Path, form: type[Content]) -> Content:
    return msgspec.json.decode(read_text(file), type=form, strict=False)


def xml_files(folder: Folder, root_tag: str) -> list[Path]:
    """The XML files with this outermost tag. Imagery often comes with XML metadata beside it."""
    start = re.compile(rf"(<[?!][^>]*>\s*)*<{root_tag}[\s/>]")
    return [file for file in folder.with_ending({".xml"}) if start.match(read_head(file))]


def read_xml(file: Path) -> ElementTree.Element:
    return ElementTree.fromstring(read_text(file).lstrip())


@contextmanager
def parsing(file: Path, form: str, advice: str = "Export it again.") -> Iterator[None]:
    """Turn what a malformed `file` raises into one line that names it and its `form`."""
    try:
        yield
    except KeyError as error:
        raise LabelError(f"{file} is not valid {form}: it lacks {error}. {advice}") from error
    except (
        ElementTree.ParseError,
        ShapelyError,
        ValueError,
        IndexError,
        OverflowError,
        RecursionError,
    ) as error:
        raise LabelError(f"{file} is not valid {form}: {reason(error)}. {advice}") from error
