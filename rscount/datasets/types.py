"""What every layout is read into."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray
from shapely.geometry.base import BaseGeometry

from rscount.aoi import Area
from rscount.imagery.pixels import Floats
from rscount.imagery.scene import Scene
from rscount.imagery.shapes import areas_of

SPLITS = ("train", "val", "test")
UNNAMED = "object"


class Objects(NamedTuple):
    xy: Floats
    """N×2 pixels, where the top-left pixel's centre is 0.5, 0.5."""
    classes: NDArray[np.str_]
    sizes: Floats
    """The side of each object in pixels; NaN for a bare point."""

    @property
    def total(self) -> int:
        return len(self.xy)

    def take(self, which: Any) -> "Objects":
        return Objects(self.xy[which], self.classes[which], self.sizes[which])

    def class_numbers(self, classes: Sequence[str]) -> NDArray[np.intp]:
        numbers = {name: number for number, name in enumerate(classes)}
        return np.array([numbers[name] for name in self.classes.tolist()], np.intp)

    @classmethod
    def at(
        cls, xy: ArrayLike = (), classes: ArrayLike = UNNAMED, sizes: ArrayLike = np.nan
    ) -> "Objects":
        points = np.asarray(xy, float).reshape(-1, 2)
        names = np.broadcast_to(np.asarray(classes, str), len(points))
        return cls(points, names, np.broadcast_to(np.asarray(sizes, float), len(points)))

    @classmethod
    def in_boxes(cls, boxes: ArrayLike, classes: ArrayLike) -> "Objects":
        """From N×4 left, top, right and bottom."""
        low, high = np.hsplit(np.asarray(boxes, float).reshape(-1, 4), 2)
        return cls.at((low + high) / 2, classes, np.sqrt(np.abs(high - low).prod(1)))

    @classmethod
    def in_shapes(
        cls, shapes: Sequence[BaseGeometry] | NDArray[Any], classes: ArrayLike
    ) -> "Objects":
        """One point for each shape: its centroid where that is inside, as it is not in an L."""
        valid = shapely.make_valid(np.asarray(shapes, object))
        points = shapely.centroid(valid)
        astray = ~shapely.intersects(valid, points)
        points[astray] = shapely.point_on_surface(valid[astray])
        areas = shapely.area(valid)
        sizes = np.where(areas > 0, np.sqrt(areas), np.nan)
        return cls.at(shapely.get_coordinates(points), classes, sizes)

    @classmethod
    def joined(cls, parts: Iterable["Objects"]) -> "Objects":
        return cls(*map(np.concatenate, zip(cls.at(), *parts, strict=True)))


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
    """Whether an image without labels has no objects, rather than being unlabelled."""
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
    files: list[str]
    """Everything that was read."""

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

    def warnings(self) -> list[str]:
        """What a user must know was left out."""
        return [
            f"Dropped {count:,} labels {why}." for why, count in self.dropped.items()
        ] + self.notes

    def counts(self) -> dict[str, dict[str, int]]:
        """Images and objects in each split that has any images."""
        splits = ((name, self.split(name)) for name in SPLITS)
        return {
            name: {"images": len(images), "objects": sum(i.objects.total for i in images)}
            for name, images in splits
            if images
        }
