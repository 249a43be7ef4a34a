"""A review file. It is labels only when `--labels` names it."""

from pathlib import Path

import shapely
from shapely.geometry.base import BaseGeometry

from rscount.datasets.folder import Folder
from rscount.datasets.gis import assign_to_images
from rscount.datasets.types import Reading
from rscount.errors import LabelError
from rscount.imagery.shapes import areas_of
from rscount.survey.review_file.design import Design, is_review
from rscount.survey.review_file.reading import ReviewFile
from rscount.survey.review_file.sheet import find_images, shown_tiles
from rscount.vector.aoi import Area
from rscount.vector.objects import Objects

LAYOUT = "Review"


def detect(folder: Folder) -> list[list[Path]]:
    file = folder.named_file
    return [[file]] if file and is_review(file) else []


def read(folder: Folder, files: list[Path]) -> Reading:
    reading = read_review(folder)
    assert reading is not None
    return reading


def read_review(folder: Folder) -> Reading | None:
    path = folder.named_file
    if path is None or not is_review(path):
        return None
    review = ReviewFile.read(path)
    checked = review.checked_ground()
    if checked.is_empty:
        raise LabelError(
            f"No plot of {path} is checked. Mark every object in some, tick checked, and save."
        )
    shapely.prepare(checked)
    objects = Objects.at(review.xy, review.classes).take(shapely.intersects_xy(checked, review.xy))
    reading = Reading(LAYOUT, {}, [path], in_map_coordinates=True)
    reading.dropped["that repeat another"] += review.duplicates
    if review.design.images:
        _assign_from_sheet(reading, folder, review.design, checked, objects, path)
    else:
        assign_to_images(reading, folder, folder.images, objects, review.crs)
        reading.area = Area(checked, review.crs)
    return reading


def _assign_from_sheet(
    reading: Reading,
    folder: Folder,
    design: Design,
    checked: BaseGeometry,
    objects: Objects,
    path: Path,
) -> None:
    """From the sheet to each image's pixels."""
    file_names = {Path(image.name).name for image in design.images}
    files = [file for file in folder.images if file.name in file_names]
    numbers = find_images(design.images, [folder.scene(file) for file in files])
    lacking = []
    for image, number, tiles in zip(design.images, numbers, shown_tiles(design), strict=True):
        # A plot that a person added may reach past what the review showed them.
        shown = shapely.union_all([shapely.box(*tile) for tile in tiles])
        near = shapely.clip_by_rect(checked, *image.bounds)
        region = areas_of(shapely.make_valid(shapely.transform(near, image.to_pixels)) & shown)
        if region.is_empty:
            continue
        if number < 0:
            lacking.append(image)
            continue
        pixels = image.to_pixels(objects.xy)
        inside = shapely.intersects_xy(region, pixels)
        reading.objects[files[number]] = Objects.at(pixels[inside], objects.classes[inside])
        reading.regions[files[number]] = region
    if lacking and not reading.objects:
        image = lacking[0]
        raise LabelError(
            f"The plots of {path} are on other images, such as {image.name} ({image.width:,} × "
            f"{image.height:,} px). Give the folder that was reviewed."
        )
    if lacking:
        reading.note(
            f"The plots on {len(lacking):,} images, such as {lacking[0].name}, are left out: "
            "the data has no image of that name and size."
        )
