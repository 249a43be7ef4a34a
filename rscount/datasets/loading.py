"""From `--data` to labelled images: find the labels, check them, and split them."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

from rscount.datasets.adjoining import link_to_mosaics
from rscount.datasets.checks import check_labels
from rscount.datasets.classes import choose_classes
from rscount.datasets.folder import Folder
from rscount.datasets.formats import reviews
from rscount.datasets.labelled_area import labelled_parts
from rscount.datasets.named_splits import NamedSplits, named_splits
from rscount.datasets.sources import read_labels
from rscount.datasets.splits import complete_splits
from rscount.datasets.types import Dataset, LabelledImage, Reading
from rscount.errors import LabelError, SettingError, reason
from rscount.imagery.files import PathLike
from rscount.imagery.scene import Scene
from rscount.imagery.selection import describe_left_out
from rscount.imagery.web_tiles import other_zooms
from rscount.support.class_names import UNNAMED
from rscount.support.wording import counted
from rscount.vector.aoi import Aoi, Area, read_area
from rscount.vector.layers import split_layer_name
from rscount.vector.objects import Objects

_CHIP = 1024
"""An image this small with its own labels is taken as labelled all over."""
_MOST_EMPTY = 0.25
"""Sets are made with about a tenth of empty images. Far more suggests that labelling stopped."""

Data = PathLike | Iterable[PathLike]
Labelled = Literal["all", "inferred"]


@dataclass(frozen=True)
class DataOptions:
    labels: PathLike | None = None
    aoi: Aoi | None = None
    classes: Sequence[str] = ()
    gsd: float | None = None
    labelled: Labelled | None = None
    """`all`: ground with no labels has no objects. `inferred`: it is left out. None: by layout."""


def load_dataset(data: Data, options: DataOptions = DataOptions()) -> Dataset:
    """Read one or several folders or rasters with their labels."""
    if options.labelled not in (None, *get_args(Labelled)):
        raise SettingError(f"--labelled must be all or inferred, not {options.labelled!r}.")
    sources = [Path(source) for source in ([data] if isinstance(data, str | os.PathLike) else data)]
    wanted = [options.classes] if isinstance(options.classes, str) else list(options.classes)
    aoi = options.aoi
    aoi_file = split_layer_name(aoi)[0] if isinstance(aoi, str | os.PathLike) else None
    ignored = aoi_file if aoi_file and aoi_file.exists() else None
    labels = None if options.labels is None else os.fspath(options.labels)

    images: list[LabelledImage] = []
    scenes: list[Scene] = []
    unlabelled: dict[Path, str | None] = {}
    readings: list[Reading] = []
    label_files: list[str] = []
    for source in dict.fromkeys(sources):
        try:
            folder = Folder(source, labels, wanted, options.gsd, ignored)
            reading = read_labels(folder)
            named = named_splits(folder, reading)
            own = _images(folder, reading, named, options.labelled)
        except OSError as error:
            name = error.filename or source
            raise LabelError(f"Cannot read {name}: {reason(error)}. Check the file.") from error
        own = _labelled_ground(check_labels(own, reading, folder), reading, options)
        are_drawn = all(image.split is None for image in own)
        images += (replace(i, split_is_drawn=are_drawn) for i in complete_splits(own, reading))
        used = {image.scene.source for image in own}
        unlabelled |= {
            file: named.of_image[file] for file in folder.images if str(file) not in used
        }
        scenes += folder.readable_scenes()
        _note_mismatches(reading, folder)
        wanted = wanted or folder.wanted
        readings.append(reading)
        label_files += map(str, [*reading.files, *folder.consulted])

    images, classes = choose_classes(images, wanted)
    images = link_to_mosaics(images, scenes)
    notes = [note for reading in readings for note in reading.notes]
    if UNNAMED in classes and len(classes) > 1:
        notes.append(f"Labels with no class are a class of their own, called {UNNAMED}.")
    read = dict.fromkeys(image.mosaic or image.scene for image in images)
    files = [*label_files, *(file for scene in read for file in scene.files)]
    return Dataset(
        layout=" + ".join(dict.fromkeys(reading.layout for reading in readings)),
        images=images,
        classes=classes,
        dropped=dict(sum((reading.dropped for reading in readings), Counter())),
        notes=list(dict.fromkeys(notes)),
        label_files=list(dict.fromkeys(label_files)),
        files=list(dict.fromkeys([*files, str(ignored)] if ignored else files)),
        is_partly_used=any(reading.is_partly_used for reading in readings),
        unlabelled_files=unlabelled,
        gsd=options.gsd,
    )


def _note_mismatches(reading: Reading, folder: Folder) -> None:
    reading.notes += folder.notes
    if missing := list(dict.fromkeys(reading.missing)):
        reading.note(
            f"Did not find {counted(len(missing), 'labelled image')}, such as {missing[0]}."
        )
    if reading.resized:
        image, what = next(iter(reading.resized.items()))
        reading.note(
            f"The labels state another size for {counted(len(reading.resized), 'image')}. "
            f"Those of {image.name} say {what}."
        )


def _images(
    folder: Folder, reading: Reading, named: NamedSplits, labelled: Labelled | None
) -> list[LabelledImage]:
    """The images to use, each with the split that the data set gives it."""
    splits = named.of_image
    _keep_one_zoom(folder, reading)
    used = _labelled_images(folder, reading, named, labelled)
    unsplit = [image for image in used if splits[image] is None]
    if unsplit and len(unsplit) < len(used):
        reading.note(f"Left out {counted(len(unsplit), 'image')} in no split.")
        used = [image for image in used if splits[image]]
    return [
        LabelledImage(
            folder.scene(image),
            reading.objects.get(image, Objects.at()),
            splits[image],
            region=reading.regions.get(image),
            stated_gsd=reading.stated_gsd.get(image),
        )
        for image in used
        if image not in reading.regions or reading.regions[image].area >= 1
    ]


def _keep_one_zoom(folder: Folder, reading: Reading) -> None:
    """Of web tiles, the finest zoom that has labels. No model decides it, so the splits hold."""
    for tile_set in folder.tile_sets:
        tiles = tile_set.tiles
        labelled = {tiles[str(image)].zoom for image in reading.objects if str(image) in tiles}
        unused, left_out = other_zooms(tile_set, None, labelled)
        folder.images = [image for image in folder.images if str(image) not in unused]
        if left_out:
            reading.note(f"Left out {describe_left_out(left_out)}.")
    scenes = [folder.scene(image) for image in folder.images if image in reading.objects]
    if placed := sum(scene.web_tile is not None for scene in scenes):
        reading.note(f"Placed {counted(placed, 'web tile')} by number.")


def _labelled_images(
    folder: Folder, reading: Reading, named: NamedSplits, labelled: Labelled | None
) -> list[Path]:
    """The images that have labels, and those of the others that are taken to have no objects."""
    known = set(reading.objects)
    if reading.curated or reading.layout == reviews.LAYOUT:  # These say which images they use.
        return [image for image in folder.images if image in known]
    labelled_splits = {named.of_image[image] for image in known}
    peers = {image for image in folder.images if named.of_image[image] in labelled_splits}
    if reading.lists_every_image:
        blank = {image for image in known - named.listed if not reading.objects[image].total}
        if labelled == "inferred":
            known -= blank
        elif labelled is None and len(blank) > _MOST_EMPTY * len(known):
            reading.note(
                f"Took {counted(len(blank), 'image')} listed without labels to have no objects. "
                "If nobody labelled them, pass --labelled inferred."
            )

    silent = peers - known
    empty = silent & named.listed if reading.others_are_empty else set()
    are_few = len(silent - empty) <= _MOST_EMPTY * len(peers)
    if labelled == "all":
        empty = silent
    elif labelled is None and reading.others_are_empty and are_few and silent - empty:
        empty = silent
        reading.note(
            f"Took {counted(len(empty), 'image')} without labels to have no objects. If nobody "
            "labelled them, pass --labelled inferred."
        )
    elif empty:
        reading.note(
            f"Took {counted(len(empty), 'listed image')} without labels to have no objects."
        )
    if left_out := len(silent - empty):
        reading.is_partly_used = True
        reading.note(
            f"Left out {counted(left_out, 'image')} without labels. If they have no objects, pass "
            "--labelled all."
        )
    if others := len(folder.images) - len(peers):
        reading.note(
            f"Left out {counted(others, 'image')} of a split or folder that has no labels."
        )
    used = known | empty
    return [image for image in folder.images if image in used]


def _labelled_ground(
    images: list[LabelledImage], reading: Reading, options: DataOptions
) -> list[LabelledImage]:
    """The images cut down to where their labels are complete."""
    if reading.area is not None:
        images = _within(images, reading.area)
    if options.aoi is not None:
        area = read_area(options.aoi, [image.scene.georeference for image in images])
        reading.notes += area.notes
        parts = _within(images, area)
        kept = sum(part.objects.total for part in parts)
        reading.dropped["outside --aoi"] += sum(image.objects.total for image in images) - kept
        if not kept:
            raise LabelError("No label is inside --aoi. It should outline the labelled ground.")
        return parts
    if options.labelled == "all" or not _may_be_partly_labelled(images, reading, options.labelled):
        return images
    parts = labelled_parts(images)
    share = sum(part.ground.area for part in parts) / sum(image.ground.area for image in images)
    reading.is_partly_used = True
    reading.note(
        f"Only the ground that the labels span is used: {100 * share:.3g}% of the imagery. If the "
        "rest has no objects, pass --labelled all; or outline the labelled ground with --aoi."
    )
    return [replace(part, region_is_inferred=True) for part in parts]


def _may_be_partly_labelled(
    images: list[LabelledImage], reading: Reading, labelled: Labelled | None
) -> bool:
    if reading.curated or reading.layout == reviews.LAYOUT:
        return False
    has_own_labels = len(images) > 1
    if reading.in_map_coordinates or len(images) == 1:
        has_own_labels = len(reading.files) > 1 and not reading.is_by_site
    are_chips = all(max(image.scene.width, image.scene.height) <= _CHIP for image in images)
    if has_own_labels and are_chips:
        return False
    return labelled == "inferred" or (reading.may_be_partial and not images[0].split)


def _within(images: list[LabelledImage], area: Area) -> list[LabelledImage]:
    parts = (image.within(area.in_pixels(image.scene.georeference)) for image in images)
    return [part for part in parts if part is not None]
