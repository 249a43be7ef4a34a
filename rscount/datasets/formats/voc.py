"""Pascal VOC: one XML file of boxes for each image."""

from pathlib import Path

import shapely

from rscount.datasets.folder import Folder
from rscount.datasets.formats.documents import parsing, read_xml, xml_files
from rscount.datasets.formats.drawing import Drawing
from rscount.datasets.types import Reading
from rscount.support.class_names import UNNAMED

_EDGES = ("xmin", "ymin", "xmax", "ymax")


def detect(folder: Folder) -> list[list[Path]]:
    files = xml_files(folder, "annotation")
    return [files] if files else []


def read(folder: Folder, files: list[Path]) -> Reading:
    reading = Reading("Pascal VOC", {}, files, others_are_empty=True)
    images = {file: image for image, file in folder.pair_one(files).items()}
    for file in files:
        with parsing(file, "Pascal VOC", f"Each object needs a bndbox with {', '.join(_EDGES)}."):
            root = read_xml(file)
            width, height = (float(root.findtext(f"size/{s}") or 0) for s in ("width", "height"))
            drawing = Drawing(width, height)
            for entry in root.findall("object"):
                left, top, right, bottom = (
                    float(entry.findtext(f"bndbox/{e}", "")) for e in _EDGES
                )
                drawing.add(shapely.box(left, top, right, bottom), entry.findtext("name", UNNAMED))
        name = root.findtext("filename") or file.stem
        # The name inside goes stale when images are renamed, so the file's own comes first.
        drawing.put_on(images.get(file) or folder.find_image(name, file), name, reading, folder)
    return reading
