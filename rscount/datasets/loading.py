"""From `--data` to labelled images: find the layout, check its labels, and split it."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import shapely

from rscount.aoi import Aoi, Area, describe_bounds, read_area
from rscount.datasets import coco, dota, gis, matlab, p2pnet, review, table, voc, yolo
from rscount.datasets.classes import choose_classes
from rscount.datasets.folder import Folder
from rscount.datasets.ground import labelled_parts, on_ground
from rscount.datasets.splits import complete_splits, listed_splits
from rscount.datasets.types import UNNAMED, Dataset, LabelledImage, Objects, Reading
from rscount.errors import LabelError, reason
from rscount.imagery.files import PathLike
from rscount.layers import split_layer_name

# Files named after their images come first, since a stray layer or table may lie in any folder.
_READERS = (
    review.read, dota.read, matlab.read, p2pnet.read, coco.read, voc.read,
    gis.read_each, table.read_each, yolo.read, gis.read_one, table.read_one,
)  # fmt: skip
_CHIP = 1024
"""An image this small with its own labels is taken as labelled all over."""

Data = PathLike | Iterable[PathLike]


@dataclass(frozen=True)
class DataOptions:
    labels: PathLike | None = None
    aoi: Aoi | None = None
    classes: Sequence[str] = ()
    gsd: float | None = None


def load_dataset(data: Data, options: DataOptions = DataOptions()) -> Dataset:
    """Read one or several folders or rasters with their labels."""
    sources = [Path(source) for source in ([data] if isinstance(data, str | os.PathLike) else data)]
    wanted = [options.classes] if isinstance(options.classes, str) else list(options.classes)
    aoi = options.aoi
    aoi_file = split_layer_name(aoi)[0] if isinstance(aoi, str | os.PathLike) else None
    ignored = aoi_file if aoi_file and aoi_file.exists() else None
    labels = None if options.labels is None else os.fspath(options.labels)

    images: list[LabelledImage] = []
    layouts, files = [], [str(ignored)] if ignored else []
    notes: list[str] = []
    dropped: Counter[str] = Counter()
    for source in dict.fromkeys(sources):
        try:
            folder = Folder(source, labels, wanted, options.gsd, ignored)
            reading = _read(folder, source)
        except OSError as error:
            name = error.filename or source
            raise LabelError(f"Cannot read {name}: {reason(error)}. Check the file.") from error
        own = _checked(_images(folder, reading, notes), reading, source)
        own = _labelled_ground(own, reading, aoi, notes)
        images += complete_splits(own, reading.val_share)
        wanted = wanted or folder.wanted
        layouts.append(reading.layout)
        files += map(str, reading.files)
        dropped += reading.dropped
    files += dict.fromkeys(file for image in images for file in image.scene.files)
    images, classes = choose_classes(images, wanted)
    if UNNAMED in classes and len(classes) > 1:
        notes.append(f"Labels with no class are a class of their own, called {UNNAMED}.")
    return Dataset(" + ".join(dict.fromkeys(layouts)), images, classes, dict(dropped), notes, files)


def _read(folder: Folder, source: Path) -> Reading:
    for read in _READERS:
        if (reading := read(folder)) is not None:
            return reading
    raise LabelError(
        f"Found no labels for {source} in {folder.labels or folder.root}. Name them with --labels: "
        "a GIS layer, CSV, COCO, YOLO, Pascal VOC, DOTA or RSOC files."
    )


def _images(folder: Folder, reading: Reading, notes: list[str]) -> list[LabelledImage]:
    """The images to use, each with the split that the data set gives it."""
    listed = {} if reading.splits else listed_splits(folder)
    splits = {
        image: listed.get(image)
        if listed
        else reading.splits.get(image, folder.split_folder(image))
        for image in folder.images
    }
    labelled_splits = {splits[image] for image in reading.objects}
    peers = [image for image in folder.images if splits[image] in labelled_splits]
    # Where most images have no labels, labelling stopped early: they are not empty ground.
    are_empty = reading.others_are_empty and (
        bool(listed) or 2 * len(reading.objects) >= len(peers)
    )
    used = peers if are_empty else [image for image in peers if image in reading.objects]
    if len(used) < len(folder.images) and not reading.curated:
        notes.append(
            f"{len(folder.images) - len(used):,} images without labels are left out. "
            "An empty label file marks an image as having no objects."
        )
    if labelled_splits != {None} and (unsplit := sum(splits[image] is None for image in used)):
        notes.append(f"{unsplit:,} images that are in no split are left out.")
        used = [image for image in used if splits[image]]
    return [
        LabelledImage(
            folder.scene(image),
            reading.objects.get(image, Objects.at()),
            splits[image],
            stated_gsd=reading.stated_gsd.get(image),
        )
        for image in used
    ]


def _checked(images: list[LabelledImage], reading: Reading, source: Path) -> list[LabelledImage]:
    """The images without the labels that are outside them or over nodata."""
    checked = []
    for image in images:
        scene, objects = image.scene, image.objects
        if objects.total and scene.has_exif_rotation and not reading.in_map_coordinates:
            raise LabelError(
                f"{scene.name} has an EXIF rotation, and labelling tools differ on applying it. "
                "Save the images as they looked while labelling, without the tag (`mogrify "
                "-auto-orient`)."
            )
        inside = ((objects.xy >= 0) & (objects.xy <= (scene.width, scene.height))).all(1)
        reading.dropped["outside the rasters"] += int((~inside).sum())
        kept = replace(image, objects=objects.take(inside))
        if kept.objects.total and not reading.curated:
            grounded = on_ground(kept)
            reading.dropped["over nodata"] += int((~grounded).sum())
            kept = replace(kept, objects=kept.objects.take(grounded))
        checked.append(kept)
    if not any(image.objects.total for image in checked):
        raise _nothing_landed(images, reading, source)
    return checked


def _nothing_landed(images: list[LabelledImage], reading: Reading, source: Path) -> LabelError:
    reasons = ", ".join(f"{n:,} {why}" for why, n in reading.dropped.items() if n)
    xy = Objects.joined(image.objects for image in images).xy
    bounds = reading.bounds or (len(xy) and (*xy.min(0), *xy.max(0)))
    if not bounds or not images:
        return LabelError(
            f"The labels of {source} hold no objects ({reasons or 'empty'}). Add some."
        )
    if reading.in_map_coordinates:
        frames = [image.scene.georeference.outline() for image in images]
    else:
        frames = [image.ground for image in images]
    return LabelError(
        f"No label lands on the imagery ({reasons}): the labels span {describe_bounds(bounds)}, "
        f"and the imagery {describe_bounds(shapely.total_bounds(frames).tolist())}. Check their "
        "CRS."
    )


def _labelled_ground(
    images: list[LabelledImage], reading: Reading, aoi: Aoi | None, notes: list[str]
) -> list[LabelledImage]:
    """The images cut down to where their labels are complete."""
    if reading.area is not None:
        images = _within(images, reading.area)
    if aoi is not None:
        parts = _within(images, read_area(aoi, [image.scene.georeference for image in images]))
        kept = sum(part.objects.total for part in parts)
        reading.dropped["outside --aoi"] += sum(image.objects.total for image in images) - kept
        if not kept:
            raise LabelError("No label is inside --aoi. It should outline the labelled ground.")
        return parts
    has_own_labels = len(reading.files) > 1 or (not reading.in_map_coordinates and len(images) > 1)
    are_chips = all(max(image.scene.width, image.scene.height) <= _CHIP for image in images)
    if not reading.may_be_partial or images[0].split or (has_own_labels and are_chips):
        return images
    parts = labelled_parts(images)
    share = sum(part.ground.area for part in parts) / sum(image.ground.area for image in images)
    notes.append(
        f"Only the ground that the labels span is used: {100 * share:.3g}% of the imagery. "
        "--aoi can say where they are complete."
    )
    return [replace(part, region_is_inferred=True) for part in parts]


def _within(images: list[LabelledImage], area: Area) -> list[LabelledImage]:
    parts = (image.within(area.in_pixels(image.scene.georeference)) for image in images)
    return [part for part in parts if part is not None]
