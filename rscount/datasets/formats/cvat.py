"""CVAT's own XML, for images or for video."""

from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
import shapely

from rscount.datasets.folder import Folder, split_named
from rscount.datasets.formats.documents import parsing, read_xml, xml_files
from rscount.datasets.formats.drawing import (
    Drawing,
    ellipse,
    line,
    mask_from_runs,
    mask_outline,
    polygon,
    turned,
)
from rscount.datasets.types import Reading
from rscount.imagery.pixels import Floats
from rscount.support.class_names import UNNAMED


def detect(folder: Folder) -> list[list[Path]]:
    files = xml_files(folder, "annotations")
    return [files] if files else []


def read(folder: Folder, files: list[Path]) -> Reading:
    reading = Reading("CVAT", {}, files, lists_every_image=True)
    for file in files:
        with parsing(file, "CVAT XML"):
            root = read_xml(file)
            for entry in root.findall("image"):
                _read_image(entry, file, reading, folder)
            if root.find("track") is not None:
                _read_tracks(root, file, reading, folder)
    return reading


def _read_image(entry: Element, file: Path, reading: Reading, folder: Folder) -> None:
    drawing = Drawing(float(entry.get("width", 0)), float(entry.get("height", 0)))
    for shape in entry:
        _draw(drawing, shape, shape, reading)
    name, subset = entry.attrib["name"], entry.get("subset", "")
    image = folder.find_image(f"{subset}/{name}" if subset else name, file)
    drawing.put_on(image, name, reading, folder)
    if image and (split := split_named(subset) or split_named(file.stem)):
        reading.splits[image] = split


def _read_tracks(root: Element, file: Path, reading: Reading, folder: Folder) -> None:
    """A track is an object in each frame that shows it."""
    width, height = (root.findtext(f"meta//original_size/{side}") for side in ("width", "height"))
    drawings: dict[int, Drawing] = defaultdict(
        lambda: Drawing(float(width or 0), float(height or 0))
    )
    for track in root.findall("track"):
        for shape in track:
            if "frame" in shape.attrib and shape.get("outside") != "1":
                _draw(drawings[int(shape.attrib["frame"])], shape, track, reading)
    reading.others_are_empty = True
    frames = {frame: folder.find_image(f"frame_{frame:06}", file) for frame in drawings}
    if not any(frames.values()) and root.findtext("meta//size") == str(len(folder.images)):
        reading.note("CVAT's frames are taken to be the images in the order of their names.")
        frames = dict(enumerate(sorted(folder.images, key=str)))
    for frame, drawing in drawings.items():
        drawing.put_on(frames.get(frame), f"frame_{frame:06}", reading, folder)


def _draw(drawing: Drawing, shape: Element, owner: Element, reading: Reading) -> None:
    """`owner` has the class and the group: it is the shape itself, or its track."""

    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    name, degrees = owner.get("label", UNNAMED), float(shape.get("rotation", 0))
    group = None if owner.get("group_id", "0") == "0" else owner.get("group_id")
    match shape.tag:
        case "points":
            drawing.add_points(_points(shape), name)
        case "box":
            left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
            box = shapely.box(left, top, right, bottom)
            drawing.add(turned(box, degrees, (left + right) / 2, (top + bottom) / 2), name)
        case "ellipse":
            x, y, across, down = numbers("cx", "cy", "rx", "ry")
            drawing.add(turned(ellipse(x, y, across, down), degrees, x, y), name)
        case "polygon":
            drawing.add(polygon(_points(shape)), name, group)
        case "polyline":
            drawing.add(line(_points(shape)), name)
        case "mask":
            left, top, width, height = numbers("left", "top", "width", "height")
            runs = [int(run) for run in shape.attrib["rle"].split(",")]
            mask = mask_from_runs(runs, int(height), int(width))
            drawing.add(mask_outline(mask, int(left), int(top)), name, group)
        case "skeleton":
            shown = [
                _points(joint) for joint in shape.iter("points") if joint.get("outside") != "1"
            ]
            if shown:
                drawing.add_points(np.vstack(shown).mean(0), name)
        case "cuboid":
            corners = [f"{corner}{face}" for corner in ("tl", "tr", "bl", "br") for face in "12"]
            xy = [numbers(f"x{corner}", f"y{corner}") for corner in corners]
            drawing.add(shapely.MultiPoint(xy).convex_hull, name)
        case "tag":
            pass  # It describes the whole image.
        case _:
            reading.dropped["of an unknown shape"] += 1


def _points(shape: Element) -> Floats:
    pairs = [pair.split(",") for pair in shape.attrib["points"].split(";") if pair.strip()]
    return np.array(pairs, float).reshape(len(pairs), 2)
