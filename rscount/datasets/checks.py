"""Dropping the labels that mark no object on the imagery, and saying why if none is left."""

from dataclasses import replace

import numpy as np
import shapely

from rscount.datasets.folder import Folder
from rscount.datasets.labelled_area import on_ground
from rscount.datasets.types import LabelledImage, Reading
from rscount.errors import LabelError
from rscount.imagery.pixels import Mask
from rscount.support.class_names import class_key
from rscount.support.wording import describe_counts, describe_files
from rscount.vector.aoi import describe_bounds
from rscount.vector.objects import Objects

_OUTSIDE, _NODATA = "outside the rasters", "over nodata"


def check_labels(
    images: list[LabelledImage], reading: Reading, folder: Folder
) -> list[LabelledImage]:
    """The images with their usable labels. The others are counted in `reading.dropped`."""
    checked = [
        _checked(image, reading, folder) if image.objects.total else image for image in images
    ]
    if not any(image.objects.total for image in checked):
        raise _nothing_left(images, reading)
    return checked


def _checked(image: LabelledImage, reading: Reading, folder: Folder) -> LabelledImage:
    scene = image.scene
    if scene.has_exif_rotation and not reading.in_map_coordinates:
        raise LabelError(
            f"{scene.name} has an EXIF rotation, and labelling tools differ on applying it. "
            "Save the images as they looked while labelling, without the tag (`mogrify "
            "-auto-orient`)."
        )
    tests = {
        "with a box of zeros": _is_not_a_placeholder,
        _OUTSIDE: _is_in_frame,
        "marked twice": _is_first_of_its_kind,
    }
    if not reading.curated and scene not in folder.without_nodata:
        tests[_NODATA] = on_ground
    for why, test in tests.items():
        if image.objects.total and not (is_kept := test(image)).all():
            reading.dropped[why] += int((~is_kept).sum())
            image = replace(image, objects=image.objects.take(is_kept))
    sizes = image.objects.sizes  # A box with no area, anywhere else, is a way to save a point.
    return replace(image, objects=image.objects._replace(sizes=np.where(sizes > 0, sizes, np.nan)))


def _is_not_a_placeholder(image: LabelledImage) -> Mask:
    """Tools that need a row for each image give an empty one a box of zeros."""
    return np.asarray((image.objects.sizes != 0) | image.objects.xy.any(1))


def _is_in_frame(image: LabelledImage) -> Mask:
    return image.objects.are_within(image.scene)


def _is_first_of_its_kind(image: LabelledImage) -> Mask:
    """A label repeats another if its place, its size and its class are the same."""
    objects = image.objects
    is_first = np.zeros(objects.total, bool)
    if len(np.unique(objects.xy[:, 0] + 1j * objects.xy[:, 1])) == objects.total:
        return ~is_first
    names, name_numbers = np.unique(objects.classes, return_inverse=True)
    classes = np.unique([class_key(name) for name in names], return_inverse=True)[1][name_numbers]
    rows = np.column_stack([objects.xy, np.nan_to_num(objects.sizes), classes])
    is_first[np.unique(rows, axis=0, return_index=True)[1]] = True
    return is_first


def _nothing_left(images: list[LabelledImage], reading: Reading) -> LabelError:
    reasons, files = describe_counts(+reading.dropped), describe_files(reading.files)
    if reading.dropped[_NODATA]:
        blank = next(image for image in images if image.objects.total)
        return LabelError(
            f"No label lands on imagery ({reasons}): {blank.scene.name} is solid black or nodata "
            "under its labels. Look at it, and give the imagery that was labelled."
        )
    if not reading.dropped[_OUTSIDE] or not images:
        return LabelError(f"No object is labelled in {files} ({reasons or 'empty'}). Add some.")
    if reading.in_map_coordinates:
        frames = [image.scene.georeference.outline() for image in images]
    else:
        frames = [image.ground for image in images]
    xy = Objects.joined(image.objects for image in images).xy
    bounds = reading.bounds or (*xy.min(0), *xy.max(0))
    advice = "Check their CRS."
    if all(image.scene.georeference.kind == "none" for image in images):
        advice = "The imagery has no georeference, so give the labels in its pixels."
    elif not reading.in_map_coordinates:
        advice = "Check that they were drawn on this imagery, or give them as a layer with a CRS."
    return LabelError(
        f"No label lands on the imagery ({reasons}): the labels span {describe_bounds(bounds)}, "
        f"and the imagery {describe_bounds(shapely.total_bounds(frames).tolist())}. {advice}"
    )
