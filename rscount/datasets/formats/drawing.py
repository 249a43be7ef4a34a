"""The shapes that a labelling tool drew on one image, on their way to being objects."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import ArrayLike
from shapely import affinity
from shapely.geometry.base import BaseGeometry

from rscount.datasets.folder import Folder
from rscount.datasets.types import Reading
from rscount.errors import LabelError
from rscount.imagery.pixels import Floats, Mask, Rect
from rscount.imagery.scene import Scene
from rscount.imagery.shapes import areas_of, outline_of
from rscount.vector.objects import Objects

_SAME_PROPORTIONS = 0.02
"""Resizing rounds each side to whole pixels."""
MASK_PIXELS = 2**28
"""Above what the labelling tools can open. It keeps a damaged mask from filling the memory."""


@dataclass
class Drawing:
    width: float | None = None
    height: float | None = None
    """The size that the labels say the image had."""
    shapes: list[BaseGeometry] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    marks: dict[int, Floats] = field(default_factory=dict)
    """The point that the labeller chose for a shape, by the shape's index."""
    groups: dict[Hashable, list[int]] = field(default_factory=lambda: defaultdict(list))
    unlabelled: list[BaseGeometry] = field(default_factory=list)
    """Ground whose objects were not marked one by one."""

    def add(self, shape: BaseGeometry, name: str, group: Hashable = None) -> None:
        """One object of the class `name`, or a part of the object `group`."""
        if group is not None and shape.area:
            self.groups[name, group].append(len(self.shapes))
        self.shapes.append(shape)
        self.names.append(name)

    def add_points(self, xy: ArrayLike, name: str) -> None:
        """An object at each point."""
        for point in np.reshape(np.asarray(xy, float), (-1, 2)):
            self.add(shapely.Point(point), name)

    def add_with_keypoints(
        self, outline: BaseGeometry | None, keypoints: Floats, name: str, reading: Reading
    ) -> None:
        """One object. `keypoints` are rows of x, y and a flag that is 0 where none was placed."""
        if outline is not None and not len(keypoints):
            self.add(outline, name)
            return
        placed = keypoints[keypoints[:, 2] > 0, :2]
        if outline is None or not outline.area:
            centre = shapely.Point(placed.mean(0)) if len(placed) else None
            self.add(centre or outline or shapely.Point(), name)
            return
        if len(keypoints) == len(placed) == 1:
            self.marks[len(self.shapes)] = placed[0]
        elif len(placed):
            reading.note("An object with several keypoints is taken to be at its box's centre.")
        self.add(outline, name)

    def put_on(self, image: Path | None, name: str, reading: Reading, folder: Folder) -> None:
        """Make these the labels of `image`, which the file calls `name`. None is a missing one."""
        if image is None:
            reading.miss(name, len(self.shapes))
            return
        if image in reading.objects:
            raise LabelError(
                f"{image.name} is labelled twice in {' and '.join(map(str, reading.files[:2]))}"
                f"{' and others' if len(reading.files) > 2 else ''}. Keep one set of its labels, "
                "or name the right file with --labels."
            )
        objects, scene = self._objects(reading), folder.scene(image)
        factors = self._resizing(objects, scene, reading, image)
        if factors != (1, 1):
            objects = objects.moved(lambda xy: xy * factors)
        reading.objects[image] = objects
        if self.unlabelled:
            hidden = shapely.union_all(shapely.make_valid(self.unlabelled))
            hidden = shapely.transform(hidden, lambda xy: xy * factors)
            marked = shapely.union_all(
                [*objects.outlines, shapely.MultiPoint(objects.xy).buffer(1)]
            )
            frame = shapely.box(0, 0, scene.width, scene.height)
            reading.regions[image] = areas_of(frame - (hidden - marked))

    def _objects(self, reading: Reading) -> Objects:
        shapes = np.array(self.shapes, object)
        xy, owners = shapely.get_coordinates(shapes, return_index=True)
        is_kept = ~shapely.is_empty(shapes)
        is_kept[owners[~np.isfinite(xy).all(1)]] = False
        reading.dropped["without a geometry"] += int((~is_kept).sum())
        for first, *others in self.groups.values():
            if others and is_kept[[first, *others]].all():
                shapes[first] = shapely.union_all(shapely.make_valid(shapes[[first, *others]]))
                is_kept[others] = False
                reading.note("Polygons or masks of one class and one group are one object.")
        objects = Objects.in_shapes(shapes[is_kept], np.array(self.names, str)[is_kept])
        rows = np.cumsum(is_kept) - 1
        for index, mark in self.marks.items():
            if is_kept[index]:
                objects.xy[rows[index]] = mark
        return objects

    def _resizing(
        self, objects: Objects, scene: Scene, reading: Reading, image: Path
    ) -> tuple[float, float]:
        """The factors that fit the labels to an image that was resized since it was labelled."""
        width, height = self.width, self.height
        if not width or not height or scene.has_exif_rotation or not objects.total:
            return 1, 1
        across, down = scene.width / width, scene.height / height
        if (across, down) == (1, 1):
            return 1, 1
        sizes = f"{width:g} × {height:g} px, but it is {scene.width} × {scene.height} px"
        if (objects.xy > (width, height)).any() and objects.are_within(scene).all():
            reading.resized[image] = f"{sizes}. They fit only the true size, so they are not moved"
            return 1, 1
        if abs(across / down - 1) > _SAME_PROPORTIONS:
            raise LabelError(
                f"The labels of {scene.name} were drawn on an image of {sizes}. Use the image "
                "that was labelled, or correct the size in the labels."
            )
        reading.resized[image] = f"{sizes}, so they are rescaled by {across:.3g}"
        return across, down


def polygon(corners: ArrayLike) -> BaseGeometry:
    """From x, y pairs. With too few for a polygon, what `line` gives."""
    xy = np.reshape(np.asarray(corners, float), (-1, 2))
    return shapely.Polygon(xy) if len(xy) >= 3 else line(xy)


def line(corners: ArrayLike) -> BaseGeometry:
    """The point halfway along x, y pairs, as a line drawn along a ship marks that ship."""
    xy = np.reshape(np.asarray(corners, float), (-1, 2))
    if len(xy) < 2:
        return shapely.Point(*xy)
    return shapely.LineString(xy).interpolate(0.5, normalized=True)


def ellipse(x: float, y: float, across: float, down: float) -> BaseGeometry:
    """From its centre and its two radii."""
    if not across or not down:
        return shapely.Point(x, y)
    return affinity.scale(shapely.Point(x, y).buffer(1), across, down)


def turned(shape: BaseGeometry, degrees: float, x: float, y: float) -> BaseGeometry:
    """`shape` turned clockwise, as the image is seen, around `x`, `y`."""
    return affinity.rotate(shape, degrees, (x, y)) if degrees else shape


def mask_outline(mask: Mask, left: int = 0, top: int = 0) -> BaseGeometry:
    """The outline of a mask whose first pixel is at `left`, `top`."""
    rows, cols = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    if not len(rows):
        return shapely.Polygon()
    painted = np.ascontiguousarray(mask[rows[0] : rows[-1] + 1, cols[0] : cols[-1] + 1])
    left, top = left + int(cols[0]), top + int(rows[0])
    return outline_of(painted, Rect(left, top, left + painted.shape[1], top + painted.shape[0]))


def mask_from_runs(runs: list[int], rows: int, cols: int) -> Mask:
    """From the lengths of runs along the rows, which are off and on in turn."""
    if min(runs, default=0) < 0 or not sum(runs) <= rows * cols <= MASK_PIXELS:
        raise ValueError("a mask does not fit its size")
    flat = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
    return np.pad(flat, (0, rows * cols - len(flat))).reshape(rows, cols)
