"""From surveyed ground and its points to the design of a review."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import shapely
from msgspec.structs import replace
from numpy.typing import NDArray

from rscount.errors import SettingError
from rscount.imagery.georeference import Shapes, same_crs
from rscount.imagery.ground import Ground
from rscount.imagery.scene import Scene
from rscount.survey.frame import Frame, Grid, usual_plots
from rscount.survey.review_file.design import Design, Draw, DrawnPoint
from rscount.survey.review_file.reading import ReviewFile
from rscount.survey.review_file.sheet import Sheet, find_images
from rscount.survey.sampling import chances, draw_order
from rscount.vector.point_table import PointTable, Records

_RETRACED = 0.05
"""How far the plots and points of a review of format 1 may differ when it is extended. The
release that drew it traced the edge of nodata in another way."""


def draw_plots(
    grounds: Sequence[Ground],
    points: PointTable,
    side: float,
    seed: int,
    plots: int | None,
    earlier: ReviewFile | None = None,
    zones: Shapes | None = None,
) -> tuple[Design, list[Scene]]:
    """The design, and the scene of each of its images.

    Args:
        grounds: The one on the map, or one for each image that has no georeference.
        points: The model's points, as `points_on_ground` gives them.
        side: Of a plot, in scene pixels.
        seed: Picks the plots.
        plots: How many to draw; None for the usual number.
        earlier: A review whose plots come first. The others are drawn from the remaining ground.
        zones: Polygons on the ground, each of which is to get its share of the plots.
    """
    scenes = [ground.parts[0].view.scene for ground in grounds] if len(grounds) > 1 else []
    old = earlier.design.draws if earlier else []
    sheet = _earlier_sheet(earlier, scenes) if earlier else Sheet(scenes)
    lines = [] if scenes else [draw.bounds for draw in old]
    frame = Frame([Grid.over(ground, side, lines) for ground in grounds], points)
    old_cells = _earlier_cells(earlier, frame, sheet) if earlier else np.empty(0, np.intp)

    zone_of = None if zones is None else frame.grids[0].zones_of_cells(zones)[frame.cells]
    chance = chances(frame.predicted, frame.areas, zone_of)
    order = draw_order(chance, seed, zone_of)
    plots = plots or usual_plots(frame.predicted, chance)
    remaining = order[~np.isin(frame.cells, old_cells)[order]]
    if earlier and not len(remaining):
        raise SettingError(f"{earlier.path} already holds all the ground. Check its plots.")
    if earlier:  # The estimator needs the remaining plots to share what the earlier ones left.
        chance *= (1 - sum(draw.chance for draw in old)) / chance[remaining].sum()
    drawn = remaining[:plots]
    in_plots = _points_in(np.concatenate([old_cells, frame.cells[drawn]]), frame, points)
    classes = len(points.classes)
    new = [
        _draw(frame, frame.cells[plot], float(chance[plot]), records, classes, sheet)
        for plot, records in zip(drawn, in_plots[len(old) :], strict=True)
    ]

    if not (earlier and earlier.design.began_in_format_1):  # Which keeps its estimator.
        shares = (frame.areas[drawn] / frame.areas.sum()).tolist()
        new = [replace(draw, ground_share=share) for draw, share in zip(new, shares, strict=True)]

    totals = np.array(list(points.class_counts().values()))
    if earlier:
        now = np.array(
            [np.bincount(own["class"], minlength=classes) for own in in_plots[: len(old)]]
        )
        _check_same_count(earlier, points, now, frame)
        totals += (np.array([draw.predicted for draw in old]) - now).sum(0)
    design = Design(
        classes=list(points.classes),
        predicted=totals.tolist(),
        plots=len(old) + len(remaining),
        side=side,
        seed=seed,
        draws=[*old, *new],
        crs=grounds[0].crs,
        images=sheet.images,
    )
    return design, [scenes[index] for index in sheet.scene_numbers]


def _points_in(cells: NDArray[np.intp], frame: Frame, points: PointTable) -> list[Records]:
    """For each of these cells."""
    held = [own[np.isin(frame.cells_of(own), cells)] for own in points.chunks()]
    records = np.concatenate(held) if held else points.records()
    holders = frame.cells_of(records)
    order = holders.argsort(kind="stable")
    starts, ends = (np.searchsorted(holders[order], cells, end) for end in ("left", "right"))
    return [records[order[start:end]] for start, end in zip(starts, ends, strict=True)]


def _draw(
    frame: Frame, cell: int, chance: float, records: Records, classes: int, sheet: Sheet
) -> Draw:
    image, offset = None, (0, 0)
    if len(frame.grids) > 1:
        image = sheet.place(frame.grid_of(cell))
        offset = sheet.images[image].left, sheet.images[image].top
    outline = shapely.transform(frame.outline(cell), lambda xy: xy + offset)
    scores = [None if np.isnan(score) else round(score, 3) for score in records["score"].tolist()]
    xs, ys = (records["xy"] + offset).T.tolist()
    return Draw(
        chance=chance,
        predicted=np.bincount(records["class"], minlength=classes).tolist(),
        bounds=list(outline.bounds),
        outline=outline.wkb,
        points=list(map(DrawnPoint, xs, ys, records["class"].tolist(), scores, strict=True)),
        image=image,
    )


def _earlier_sheet(earlier: ReviewFile, scenes: Sequence[Scene]) -> Sheet:
    images = earlier.design.images
    numbers = find_images(images, scenes)
    if bool(images) != bool(scenes) or -1 in numbers:
        _refuse_to_extend(earlier)
    return Sheet(scenes, images, numbers)


def _earlier_cells(earlier: ReviewFile, frame: Frame, sheet: Sheet) -> NDArray[np.intp]:
    if not same_crs(earlier.crs, frame.grids[0].ground.crs):
        _refuse_to_extend(earlier)
    cells = []
    for draw in earlier.design.draws:
        grid, corners = 0, np.reshape(draw.bounds, (2, 2))
        if draw.image is not None:
            grid, image = sheet.scene_numbers[draw.image], sheet.images[draw.image]
            corners = corners - (image.left, image.top)
        [cell] = frame.cells_in(grid, corners.mean(0, keepdims=True))
        if not frame.is_in_cell(corners, cell):
            _refuse_to_extend(earlier)
        cells.append(cell)
    return np.array(cells, np.intp)


def _check_same_count(
    earlier: ReviewFile, points: PointTable, in_earlier_plots: NDArray[np.intp], frame: Frame
) -> None:
    design = earlier.design
    if list(points.classes) != design.classes:
        _refuse_to_extend(earlier)
    slack = _RETRACED if design.began_in_format_1 else 0
    # A thin strip along the edge may be a plot in one tracing and not in the other.
    plots = np.clip(design.plots, np.count_nonzero(frame.areas > slack), len(frame.areas))
    pairs = (
        (design.predicted, list(points.class_counts().values())),
        ([draw.predicted for draw in design.draws], in_earlier_plots),
        (design.plots, plots),
    )
    for then, now in pairs:
        if np.abs(np.subtract(now, then)).sum() > slack * np.sum(then):
            _refuse_to_extend(earlier)


def _refuse_to_extend(earlier: ReviewFile) -> NoReturn:
    raise SettingError(
        f"{earlier.path} was drawn from another scene, other points or another --aoi. Give the "
        "same ones to extend it, or start a new review."
    )
