"""What every layout is read into."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray
from shapely.geometry.base import BaseGeometry

from rscount.aoi import Area
from rscount.errors import LabelError
from rscount.imagery.pixels import Floats, Mask
from rscount.imagery.scene import Scene
from rscount.imagery.shapes import areas_of
from rscount.wording import counted

SPLITS = ("train", "val", "test")
UNNAMED = "object"


class Objects(NamedTuple):
    xy: Floats
    """N×2 pixels, where the top-left pixel's centre is 0.5, 0.5."""
    classes: NDArray[np.str_]
    sizes: Floats
    """The side in pixels of a square of each object's area; NaN for a bare point."""
    outlines: NDArray[Any]
    """The box or polygon of each object, in the same pixels and uncut; None for a bare point."""

    @property
    def total(self) -> int:
        return len(self.xy)

    def take(self, which: Any) -> "Objects":
        return Objects(*(column[which] for column in self))

    def class_numbers(self, classes: Sequence[str]) -> NDArray[np.intp]:
        numbers = {name: number for number, name in enumerate(classes)}
        return np.array([numbers[name] for name in self.classes.tolist()], np.intp)

    def are_within(self, scene: Scene) -> Mask:
        """Which points are in the frame of `scene` or on its edge."""
        return np.asarray(((self.xy >= 0) & (self.xy <= (scene.width, scene.height))).all(1))

    def moved(self, move: Callable[[Floats], Floats]) -> "Objects":
        """These objects in other coordinates, which `move` gives for N×2 of the present ones."""
        if np.isnan(self.sizes).all():  # Bare points.
            return self._replace(xy=move(self.xy))
        outlines = shapely.transform(self.outlines, move)
        sizes = np.where(shapely.is_missing(outlines), self.sizes, np.sqrt(shapely.area(outlines)))
        return Objects(move(self.xy), self.classes, sizes, outlines)

    @classmethod
    def at(cls, xy: ArrayLike = (), classes: ArrayLike = UNNAMED) -> "Objects":
        """Bare points."""
        points = np.asarray(xy, float).reshape(-1, 2)
        names = np.broadcast_to(np.asarray(classes, str), len(points))
        return cls(points, names, np.full(len(points), np.nan), np.full(len(points), None))

    @classmethod
    def outlined(cls, xy: ArrayLike, classes: ArrayLike, shapes: NDArray[Any]) -> "Objects":
        """Points with their shapes. A box or polygon with no area has size 0 and no outline."""
        areas = np.where(shapely.get_dimensions(shapes) == 2, shapely.area(shapes), np.nan)
        outlines = shapes.copy()
        outlines[~(areas > 0)] = None
        return cls.at(xy, classes)._replace(sizes=np.sqrt(areas), outlines=outlines)

    @classmethod
    def in_boxes(cls, boxes: ArrayLike, classes: ArrayLike) -> "Objects":
        """From N×4 left, top, right and bottom."""
        edges = np.asarray(boxes, float).reshape(-1, 4)
        centres = (edges[:, :2] + edges[:, 2:]) / 2
        return cls.outlined(centres, classes, np.asarray(shapely.box(*edges.T)))

    @classmethod
    def in_shapes(
        cls, shapes: Sequence[BaseGeometry] | NDArray[Any], classes: ArrayLike
    ) -> "Objects":
        """One point for each shape: its centroid where that is inside, as it is not in an L."""
        given = np.asarray(shapes, object)
        valid = shapely.make_valid(given)
        points = shapely.centroid(valid)
        astray = ~shapely.intersects(valid, points)
        points[astray] = shapely.point_on_surface(valid[astray])
        is_mixed = shapely.get_type_id(valid) == shapely.GeometryType.GEOMETRYCOLLECTION
        for index in np.flatnonzero(is_mixed):  # Repairing a polygon can leave lines beside it.
            valid[index] = areas_of(valid[index])
        outlines = np.where(shapely.area(valid) > 0, valid, given)
        return cls.outlined(shapely.get_coordinates(points), classes, outlines)

    @classmethod
    def joined(cls, parts: Iterable["Objects"]) -> "Objects":
        return cls(*map(np.concatenate, zip(cls.at(), *parts, strict=True)))


class OtherImageryError(LabelError):
    """Labels that are not about the imagery at hand, and so cannot be the ones that were meant."""


@dataclass
class Reading:
    """What a layout's files say, before anything is checked against the rasters."""

    layout: str
    objects: dict[Path, Objects]
    """For each image that the labels speak of."""
    files: Sequence[Path]
    splits: dict[Path, str] = field(default_factory=dict)
    """Only where the layout has its own way to name them."""
    others_are_empty: bool = False
    """Whether this layout may mark an image that has no objects by saying nothing of it."""
    lists_every_image: bool = False
    """Whether the tool lists an image that nobody looked at just as it does an empty one."""
    may_be_partial: bool = False
    """Whether this kind of file is often drawn on only a part of a scene."""
    in_map_coordinates: bool = False
    curated: bool = False
    """A published layout, whose labels need no check against nodata."""
    val_share: float = 0.1
    dropped: Counter[str] = field(default_factory=Counter)
    bounds: Sequence[float] | None = None
    """Of all the labels as stored, for the message when none lands on the imagery."""
    stated_gsd: dict[Path, float] = field(default_factory=dict)
    area: Area | None = None
    """Where the labels are complete, if the file itself says so."""
    regions: dict[Path, BaseGeometry] = field(default_factory=dict)
    """The same for single images, in their pixels."""
    predictions: list[Path] = field(default_factory=list)
    """The files that have the fields of rscount's own points."""
    notes: list[str] = field(default_factory=list)
    """What had to be assumed, in sentences."""
    resized: dict[Path, str] = field(default_factory=dict)
    """For each image whose labels state another size, what was done about it."""
    missing: list[str] = field(default_factory=list)
    """The images that the labels name, but that are not there."""
    is_partly_used: bool = False
    """Whether some imagery is left out only because no label is near it."""

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def miss(self, image_name: str, labels: int) -> None:
        """Drop the labels of an image that is not there."""
        self.missing.append(PureWindowsPath(image_name.partition("?")[0]).name)
        self.dropped["on a missing image"] += labels


@dataclass(frozen=True)
class LabelledImage:
    scene: Scene
    objects: Objects
    split: str | None = None
    region: BaseGeometry | None = None
    """Where the labels are complete, in the scene's pixels; None for everywhere."""
    stated_gsd: float | None = None
    """A pixel size that only the label file gives. It converts metres and resizes nothing."""
    region_is_inferred: bool = False

    @property
    def ground(self) -> BaseGeometry:
        if self.region is not None:
            return self.region
        return shapely.box(0, 0, self.scene.width, self.scene.height)

    def within(self, region: BaseGeometry) -> "LabelledImage | None":
        """The part of this image in `region`, if any."""
        if region.contains(self.ground):
            return self
        part = areas_of(region & self.ground)
        if part.area < 1:
            return None
        shapely.prepare(part)
        inside = shapely.intersects_xy(part, self.objects.xy)
        return replace(self, region=part, objects=self.objects.take(inside))


@dataclass(frozen=True)
class Dataset:
    layout: str
    images: list[LabelledImage]
    classes: tuple[str, ...]
    dropped: dict[str, int]
    """Labels that were not used, by reason."""
    notes: list[str]
    """What was assumed or left out, in sentences."""
    label_files: list[str]
    """The files that gave the labels, the class names and the splits."""
    files: list[str]
    """Everything that was read."""
    is_partly_used: bool = False
    """As in `Reading`."""

    def split(self, name: str) -> list[LabelledImage]:
        """The images of a split. Under `all`, the parts that a scene was cut into are one again."""
        if name != "all":
            return [image for image in self.images if image.split == name]
        parts = defaultdict(list)
        for image in self.images:
            parts[image.scene].append(image)
        return [
            replace(
                own[0],
                objects=Objects.joined(part.objects for part in own),
                region=shapely.union_all([part.ground for part in own])
                if own[1:]
                else own[0].region,
            )
            for own in parts.values()
        ]

    def provenance(self) -> dict[str, Any]:
        """Where the labels came from, and what was dropped or assumed."""
        return {
            "layout": self.layout,
            "label_files": self.label_files,
            "dropped": self.dropped,
            "notes": self.notes,
        }

    def warnings(self) -> list[str]:
        """What a user must know was left out."""
        return [
            f"Dropped {counted(count, 'label')} {why}." for why, count in self.dropped.items()
        ] + self.notes

    def counts(self) -> dict[str, dict[str, int]]:
        """Images and objects in each split that has any images."""
        splits = ((name, self.split(name)) for name in SPLITS)
        return {
            name: {"images": len(images), "objects": sum(i.objects.total for i in images)}
            for name, images in splits
            if images
        }
