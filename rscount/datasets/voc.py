"""Pascal VOC: one XML file of boxes for each image."""

from pathlib import Path
from xml.etree import ElementTree

from rscount.datasets.folder import Folder, read_text
from rscount.datasets.sizes import rescaled
from rscount.datasets.types import UNNAMED, Objects, Reading
from rscount.errors import LabelError, reason
from rscount.imagery.scene import Scene

_EDGES = ("xmin", "ymin", "xmax", "ymax")


def read(folder: Folder) -> Reading | None:
    pairs = folder.pair_one(filter(_is_annotation, folder.with_ending({".xml"})))
    if not pairs:
        return None
    objects = {image: _parse(file, folder.scene(image)) for image, file in pairs.items()}
    return Reading("Pascal VOC", objects, list(pairs.values()), others_are_empty=True)


def _is_annotation(file: Path) -> bool:
    """Imagery often comes with XML metadata of the same name."""
    with file.open("rb") as stream:
        return b"<annotation" in stream.read(1024)


def _parse(file: Path, scene: Scene) -> Objects:
    try:
        root = ElementTree.fromstring(read_text(file).lstrip())
        entries = root.findall("object")
        boxes = [
            [float(entry.findtext(f"bndbox/{edge}", "")) for edge in _EDGES] for entry in entries
        ]
        width, height = (float(root.findtext(f"size/{side}") or 0) for side in ("width", "height"))
    except (ElementTree.ParseError, ValueError) as error:
        raise LabelError(
            f"Cannot read {file}: {reason(error)}. Each object needs a bndbox with "
            f"{', '.join(_EDGES)}."
        ) from error
    names = [entry.findtext("name", UNNAMED) for entry in entries]
    return rescaled(Objects.in_boxes(boxes, names), width, height, scene)
