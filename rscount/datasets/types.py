"""What every layout is read into."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from rscount.errors import LabelError
from rscount.imagery.chip_mosaic import ChipMosaic
from rscount.imagery.scene import Scene
from rscount.imagery.shapes import areas_of
from rscount.support.wording import counted
from rscount.vector.aoi import Area
from rscount.vector.objects import Objects

SPLITS = ("train", "val", "test")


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
    is_by_site: bool = False
    """Whether each of the files labels all the images of its folder."""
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
    split_is_drawn: bool = False
    """Whether rscount chose the split, since the data set names none."""
    mosaic: ChipMosaic | None = None
    """The scene that this one is a chip of, if it adjoins others."""

    @property
    def ground(self) -> BaseGeometry:
        if self.region is not None:
            return self.region
        return shapely.box(0, 0, self.scene.width, self.scene.height)

    def within(self, region: BaseGeometry) -> LabelledImage | None:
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
    unlabelled_files: dict[Path, str | None] = field(default_factory=dict)
    """The imagery that has no labels, with the split that it is listed in."""
    gsd: float | None = None
    """The pixel size that was given for imagery with no georeference."""

    @property
    def fingerprint(self) -> str:
        """The same for the same labels, however they are split."""
        xy = Objects.joined(image.objects for image in self.images).xy
        return hashlib.sha256(np.sort(xy.round(1), axis=0).tobytes()).hexdigest()[:16]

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
