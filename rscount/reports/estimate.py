"""`estimate --report`: the total, its zones, its method and its evidence, on one page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from scipy.spatial import KDTree
from shapely.geometry.base import BaseGeometry

from rscount.imagery.georeference import Shapes
from rscount.imagery.pixels import Floats, Mask
from rscount.reports.figures import Canvas, encoded_address
from rscount.reports.rendering import write_page
from rscount.support.units import Length
from rscount.support.wording import counted
from rscount.survey.plot_pictures import WIDENING
from rscount.survey.review_file.attachments import (
    PlotPicture,
    StoredGround,
    read_ground,
    read_pictures,
)
from rscount.survey.review_file.reading import ReviewFile
from rscount.survey.review_zones import ZONE_HEADER, ZoneEstimates, describe_estimate
from rscount.survey.zones import Polygons

_MAP_SIDE = 1000
"""Units of the drawing, of which a tenth is finer than any screen shows."""
_PLOT_SIDE = 100
"""The same, for the small picture of a plot."""
_SHADES = 5
"""As many as the eye tells apart; the page's style names them."""
_NAMED_ZONES = 40
"""More names would hide the map."""
_NUDGED = 5
"""Pixels. A point that is this near one of the model's is that point, perhaps put right."""


@dataclass(frozen=True)
class _MapZone:
    name: str
    title: str
    path: str
    shade: int
    middle: list[float]


@dataclass(frozen=True)
class _Map:
    canvas: Canvas
    ground: str
    zones: list[_MapZone]
    plots: list[list[float]]
    legend: list[tuple[int, str]]
    unit: str


@dataclass(frozen=True)
class _PlotFigure:
    number: int
    predicted: int
    true: int
    canvas: Canvas
    address: str | None
    outline: str
    points: dict[str, list[list[float]]]
    """`kept`, `added` and `removed`; or all `checked`, where the model's are unknown."""


def write_estimate_report(
    path: Path,
    result: dict[str, Any],
    file: ReviewFile,
    run: Shapes,
    zones: ZoneEstimates | None,
    model_classes: Sequence[str],
) -> None:
    """Write the page.

    Args:
        path: The HTML file to make.
        result: The estimate, as `--json` prints it.
        file: The review.
        run: The shapes of the checked plots that were used.
        zones: The estimate by zone, if there is one.
        model_classes: The classes of the model's points that are in the total.
    """
    ground, classes = read_ground(file.path), result["counted_classes"]
    plots = _plot_figures(file, run, classes, model_classes)
    side = f"{file.design.side:,.0f} pixels"
    if ground and ground.pixel_metres:
        side = str(Length(file.design.side * ground.pixel_metres, "m"))
    write_page(
        "estimate.html",
        path,
        result=result,
        what=counted(result["estimate"], classes[0] if len(classes) == 1 else "object"),
        design=file.design,
        side=side,
        is_spread=bool(ground and ground.zones),
        map=ground and _map(ground, run, zones),
        names_zones=len(result.get("zones", ())) <= _NAMED_ZONES,
        zones=[describe_estimate(zone) for zone in result.get("zones", ())],
        zone_header=ZONE_HEADER,
        plots=plots,
        counted=counted,
    )


def _map(ground: StoredGround, run: Shapes, zones: ZoneEstimates | None) -> _Map:
    outline = shapely.from_wkb(ground.outline)
    canvas = Canvas.over(outline.bounds, _MAP_SIDE, ground.units_a_pixel)
    plots = canvas.points(shapely.get_coordinates(shapely.centroid(run)))
    if zones is None:
        return _Map(canvas, canvas.path(outline), [], plots, [], "")
    pairs = zip(zones.counts.rows(), zones.shapes, strict=True)
    surveyed = [(row, shape) for row, shape in pairs if shape is not None]
    has_areas = all(row["per_ha"] is not None for row, _ in surveyed)
    figure, unit = ("per_ha", "A hectare") if has_areas else ("estimate", "In the zone")
    values = np.array([row[figure] for row, _ in surveyed], float)
    edges = np.linspace(values.min(), values.max(), _SHADES + 1)
    shades = np.searchsorted(edges[1:-1], values).tolist()
    drawn = []
    for (row, shape), shade in zip(surveyed, shades, strict=True):
        [middle] = canvas.points(shapely.get_coordinates(shape.point_on_surface()))
        title = f"{row['zone']}: {row['estimate']:,} ({row['low']:,} to {row['high']:,})"
        drawn.append(_MapZone(row["zone"], title, canvas.path(shape), shade, middle))
    ends = [f"{edge:,.0f}" if edge >= 100 else f"{edge:.3g}" for edge in edges]
    legend = [(shade, f"{ends[shade]} to {ends[shade + 1]}") for shade in sorted(set(shades))]
    return _Map(canvas, canvas.path(outline), drawn, plots, legend, unit)


def _plot_figures(
    file: ReviewFile, run: Shapes, classes: Sequence[str], model_classes: Sequence[str]
) -> list[_PlotFigure]:
    pictures, xy = read_pictures(file.path), file.xy[np.isin(file.classes, classes)]
    is_counted = np.isin(file.design.classes, model_classes)
    held, holders = Polygons(run).holding(xy)
    figures = []
    for index, (shape, draw) in enumerate(zip(run, file.design.draws, strict=False)):
        checked = xy[held[holders == index]]
        points = {"checked": checked}
        if draw.points is not None:
            own = [(point.x, point.y) for point in draw.points if is_counted[point.class_number]]
            drawn = np.reshape(own, (-1, 2))
            is_kept, was_kept = _pair(checked / file.pixel, drawn / file.pixel)
            points = {
                "kept": checked[is_kept],
                "added": checked[~is_kept],
                "removed": drawn[~was_kept],
            }
        picture = pictures.get(index + 1)
        canvas = Canvas.over(_shown_bounds(shape, picture), _PLOT_SIDE, file.pixel)
        figure = _PlotFigure(
            number=index + 1,
            predicted=int(np.dot(draw.predicted, is_counted)),
            true=len(checked),
            canvas=canvas,
            address=encoded_address(picture.jpeg, "jpeg") if picture else None,
            outline=canvas.path(shape),
            points={state: canvas.points(own) for state, own in points.items()},
        )
        figures.append(figure)
    return figures


def _shown_bounds(plot: BaseGeometry, picture: PlotPicture | None) -> Sequence[float]:
    if picture is not None:
        return picture.bounds
    corners = np.reshape(plot.bounds, (2, 2))
    reach = np.ptp(corners, axis=0).max() * WIDENING / 2
    return [*(corners.mean(0) - reach), *(corners.mean(0) + reach)]


def _pair(checked: Floats, drawn: Floats) -> tuple[Mask, Mask]:
    """Which of each are the other's nearest, and close to it. Places are in pixels."""
    is_kept, was_kept = np.zeros(len(checked), bool), np.zeros(len(drawn), bool)
    if len(checked) and len(drawn):
        distances, nearest_drawn = KDTree(drawn).query(checked)
        nearest_checked = np.asarray(KDTree(checked).query(drawn)[1])
        is_mutual = nearest_checked[nearest_drawn] == np.arange(len(checked))
        is_kept = is_mutual & (distances <= _NUDGED)
        was_kept[np.asarray(nearest_drawn)[is_kept]] = True
    return is_kept, was_kept
