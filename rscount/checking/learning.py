"""From checked plots to labels, and from a model back to the plots that nobody has touched."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import geopandas
import numpy as np
import shapely
from msgspec.structs import replace
from shapely.affinity import translate
from shapely.geometry.base import BaseGeometry

from rscount.api.predict import predict
from rscount.checking.settings import Settings
from rscount.errors import LabelError
from rscount.imagery.files import gdal_settings
from rscount.imagery.gathering import open_scenes
from rscount.imagery.georeference import reproject, wrapped
from rscount.imagery.pixels import Floats
from rscount.imagery.shapes import areas_of
from rscount.survey.review_file.database import transaction
from rscount.survey.review_file.design import Design, reading, write_design
from rscount.survey.review_file.editing import PlotRow, as_points, open_editor, places
from rscount.survey.review_file.history import Point
from rscount.survey.review_file.reading import ReviewFile
from rscount.survey.review_file.sheet import find_images
from rscount.survey.surveyed import scenes_named
from rscount.vector.in_memory import LayerInMemory

_NO_CHANCE = 1e-12
"""Of a plot that is copied only as labels. A design's chances must be above zero."""


def gather_labels(reviews: Sequence[Path], labels: Path) -> int:
    """Copy the last review to `labels`, with the checked plots of those before it.

    The copy holds still while the person goes on clicking. Gives the number of checked plots.
    """
    with reading(reviews[-1]) as source, closing(sqlite3.connect(labels)) as copy:
        source.backup(copy)
    for earlier in reversed(reviews[:-1]):
        _add_checked_plots(ReviewFile.read(earlier), ReviewFile.read(labels))
    gathered = ReviewFile.read(labels)
    if not shapely.intersects_xy(gathered.checked_ground(), gathered.xy).any():
        raise LabelError(
            "No checked plot has a point yet. Mark the objects of a plot or two first."
        )
    return sum(plot.is_checked for plot in gathered.plots)


def _add_checked_plots(earlier: ReviewFile, labels: ReviewFile) -> None:
    """Ground that was checked twice keeps the later points."""
    design, shifts = _with_images_of(earlier.design, labels.design)
    with transaction(labels.path) as db:
        write_design(db, design)
    known = labels.checked_ground()
    with open_editor(labels) as editor:
        for plot in (plot for plot in earlier.plots if plot.is_checked):
            shift = _shift_of(plot.shape, earlier.design, shifts)
            ground = areas_of(shapely.make_valid(translate(plot.shape, *shift)) - known)
            if ground.area < labels.pixel.prod():
                continue
            inside = shapely.intersects_xy(ground, earlier.xy + shift)
            points = as_points(earlier.xy[inside] + shift, earlier.classes[inside].tolist())
            editor.replace_points(ground, points)
            editor.add_checked_plot(ground)


def _with_images_of(earlier: Design, design: Design) -> tuple[Design, list[Floats]]:
    """`design` with the plain images of `earlier` too, and how far each of those has moved."""
    images, shifts, numbers = list(design.images), [], []
    for image in earlier.images:
        names = [own.name for own in images]
        if image.name not in names:
            right = max(own.left + own.width for own in images)
            images.append(replace(image, left=right + image.width, top=images[0].top))
        numbers.append([*names, image.name].index(image.name))
        there = images[numbers[-1]]
        shifts.append(np.array([there.left - image.left, there.top - image.top], float))
    # Training reads only the parts of an image that lie around a drawn plot.
    draws = [
        replace(
            design.draws[0],
            chance=_NO_CHANCE,
            bounds=(draw.bounds + np.tile(shifts[draw.image], 2)).tolist(),
            image=numbers[draw.image],
        )
        for draw in earlier.draws
        if draw.image is not None
    ]
    plots = design.plots + len(draws)
    return replace(design, images=images, draws=[*design.draws, *draws], plots=plots), shifts


def _shift_of(shape: BaseGeometry, design: Design, shifts: Sequence[Floats]) -> Floats:
    if not design.images:
        return np.zeros(2)
    frames = [shapely.box(*image.bounds) for image in design.images]
    return shifts[int(shapely.distance(frames, shape).argmin())]


def fill_untouched_plots(review: Path, model: Path, settings: Settings) -> int:
    """Give the model's points to each plot that holds no person's work. Gives how many."""
    file = ReviewFile.read(review)
    with open_editor(file, writing=False) as editor:
        plots = editor.untouched_plots()
    if not plots:
        return 0
    if file.design.images:
        points = _count_images(file, plots, model, settings)
    else:
        points = _count_plots(file, plots, model, settings)
    xy, counted = places(points), {plot.shape for plot in plots}
    with open_editor(ReviewFile.read(review)) as editor:
        # The person has gone on clicking meanwhile.
        plots = [plot for plot in editor.untouched_plots() if plot.shape in counted]
        for plot in plots:
            inside = np.flatnonzero(shapely.contains_xy(plot.shape, xy))
            editor.fill(plot, [points[index] for index in inside])
    return len(plots)


def _count_plots(
    file: ReviewFile, plots: Sequence[PlotRow], model: Path, settings: Settings
) -> list[Point]:
    frame = geopandas.GeoDataFrame(geometry=[plot.shape for plot in plots], crs=file.crs)
    ground = LayerInMemory.of_frame("the untouched plots", frame)
    found = predict(
        settings.scenes, model=model, gsd=settings.gsd, aoi=ground, overlap="merge"
    ).points
    crs = found.crs.to_wkt() if found.crs else None
    xy = reproject(found.get_coordinates().to_numpy(), crs, file.crs)
    return as_points(wrapped(xy, plots[0].shape.bounds[0], file.crs), found["class"].tolist())


def _count_images(
    file: ReviewFile, plots: Sequence[PlotRow], model: Path, settings: Settings
) -> list[Point]:
    numbers = {file.design.draws[plot.number - 1].image for plot in plots if plot.number}
    images = [image for number, image in enumerate(file.design.images) if number in numbers]
    with gdal_settings():
        opened = open_scenes(settings.scenes, settings.gsd)
    scenes = [opened[number] for number in find_images(images, opened)]
    sources = [scene.source for scene in scenes]
    found = predict(sources, model=model, gsd=settings.gsd).points
    names, own_name = np.unique(found["scene"].to_numpy(str), return_inverse=True)
    corners = np.array([(image.left, image.top) for image in images])
    own_corner = corners[scenes_named(names.tolist(), scenes)[own_name]]
    xy = found[["col", "row"]].to_numpy(float) * (1, -1) + own_corner
    return as_points(xy, found["class"].tolist())
