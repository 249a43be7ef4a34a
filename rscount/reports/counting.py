"""`predict --report`: the count, and what is needed to judge it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rscount.counting.results import SceneCount, file_views
from rscount.imagery.pixels import Floats, Rect
from rscount.imagery.view import View
from rscount.model.file import Model
from rscount.reports.figures import Picture, chart, data_address, picture
from rscount.reports.picture import (
    CountedScenes,
    Marks,
    draw_points,
    shrunk_scene,
    square_around,
    with_scale,
)
from rscount.reports.rendering import write_page
from rscount.support.palette import COLOURS
from rscount.support.wording import counted, describe_area, describe_model, describe_zone
from rscount.vector.point_table import PointTable, Records, pixels_of

if TYPE_CHECKING:
    from rscount.survey.zones import ZoneCounts

_OVERVIEWS = 4
"""Two rows of the page."""
_OVERVIEW_SIDE = 1000
"""Pixels: about the page's width."""
_PIXELS_A_POINT = 120
"""With this much of an overview for each point, single dots can be told apart."""
_HEAT_CELLS = 60
"""Along an overview's longer side: fine enough to tell streets from fields."""
_SMALLEST_HEAT_CELL = 64
"""In the model's pixels. A smaller cell holds too few objects to show a density."""
_PATCHES = 9
"""Three rows of three."""
_PATCH_SIDE = 256
"""In the model's pixels, as the network sees a patch."""
_LARGEST_PATCH = 640
"""In the scene's pixels, which keeps the page small."""
_ROWS = 200
"""Of a table, past which nobody reads."""
_BINS = 32
"""Of scores, as many bars as the chart has room for."""


class CountResult(Protocol):
    """What the page shows of a count."""

    @property
    def count(self) -> int: ...
    @property
    def classes(self) -> dict[str, int]: ...
    @property
    def area_km2(self) -> float | None: ...
    @property
    def scenes(self) -> list[SceneCount]: ...
    @property
    def zones(self) -> ZoneCounts | None: ...
    @property
    def model(self) -> Model: ...
    @property
    def table(self) -> PointTable: ...


def write_counting_report(path: Path, result: CountResult, views: Sequence[View]) -> None:
    table, scenes = result.table, result.scenes
    fullest = sorted(range(len(scenes)), key=lambda index: -scenes[index].count)
    whole = CountedScenes(table, views)
    scores = np.zeros(_BINS)
    for records in table.chunks():
        scores += np.histogram(records["score"], _BINS, (0, 1))[0]
    zones = sorted(result.zones.rows() if result.zones else [], key=lambda z: -(z["count"] or 0))
    write_page(
        "counting.html",
        path,
        result=result,
        classes=[counted(count, name) for name, count in result.classes.items()],
        area=describe_area(result.area_km2),
        overviews=[_overview(whole, number) for number in whole.fullest(_OVERVIEWS)],
        patches=list(_patches(table, file_views(views))),
        scores=chart("Points by score", "score", "bars", (np.arange(_BINS) + 0.5) / _BINS, scores),
        scenes=[
            (scenes[index].scene, f"{scenes[index].count:,}", describe_area(scenes[index].area_km2))
            for index in fullest[:_ROWS]
        ],
        zones=[describe_zone(zone) for zone in zones[:_ROWS]],
        all_zones=len(zones),
        card=describe_model(result.model.facts() | {"name": Path(result.model.name).name}),
    )


def _overview(scenes: CountedScenes, number: int) -> Picture:
    """A whole scene, with its points where they are few, and otherwise their density."""
    view, count = scenes.views[number], int(scenes.counts[number])
    image = shrunk_scene(view, _OVERVIEW_SIDE).convert("RGB")
    marks = scenes.marks(number, image.size)
    if count * _PIXELS_A_POINT <= image.width * image.height:
        overlay, caption = draw_points(marks, count, image.size), counted(count, "point")
    else:
        patch = _SMALLEST_HEAT_CELL * image.width / view.extent.width
        counts = _count_in_cells(marks, image.size, max(max(image.size) / _HEAT_CELLS, patch))
        overlay, caption = _heat(counts), f"from yellow to red, up to {counts.max():,.0f} in a cell"
    imagery, over = data_address(image, "jpeg"), data_address(overlay, "png")
    return Picture(f"{scenes.name(number)}: {caption}", *image.size, imagery, {}, over)


def _count_in_cells(marks: Marks, size: tuple[int, int], cell: float) -> Floats:
    width, height = size
    counts = np.zeros((max(1, round(height / cell)), max(1, round(width / cell))))
    for places, _ in marks:
        x, y = places.T
        counts += np.histogram2d(y, x, counts.shape, ((0, height), (0, width)))[0]
    return counts


def _heat(counts: Floats) -> Image.Image:
    share = counts / max(counts.max(), 1)
    planes = np.ones_like(share), 0.95 * (1 - share), 0.2 * (1 - share), 0.75 * np.sqrt(share)
    return Image.fromarray((np.stack(planes, -1) * 255).astype(np.uint8))


def _patches(table: PointTable, views: Sequence[View]) -> Iterator[Picture]:
    """Around random points, and at random places, where a miss would show."""
    rng = np.random.default_rng(0)
    chosen = np.sort(rng.permutation(table.count)[: 2 * _PATCHES // 3])
    spots = [
        (int(point["scene"]), np.array([point["col"], point["row"]]), "around a point")
        for point in _picked(table, chosen)
    ]
    areas = np.array([view.scene.width * view.scene.height for view in views], float)
    for index in rng.choice(len(views), _PATCHES - len(spots), p=areas / areas.sum()):
        size = views[index].scene.width, views[index].scene.height
        spots.append((index, rng.random(2) * size, "anywhere"))
    for index, centre, why in spots:
        view = with_scale(views[index], 1)
        side = min(round(_PATCH_SIDE / views[index].scale[0]), _LARGEST_PATCH)
        rect = square_around(view.from_scene(centre[None])[0], side, view.extent)
        [(pixels, _)] = view.read_windows([rect])
        xy, classes = _points_in(table, index, view, rect)
        styles = classes % len(COLOURS)
        points = {f"class{style}": xy[styles == style] for style in np.unique(styles)}
        where = f"{table.scenes[index]}, column {centre[0]:,.0f}, row {centre[1]:,.0f}"
        yield picture(f"{where} ({why}): {len(xy)}", pixels, points)


def _picked(table: PointTable, rows: NDArray[np.int64]) -> Iterator[Records]:
    start = 0
    for records in table.chunks():
        yield from records[rows[(rows >= start) & (rows < start + len(records))] - start]
        start += len(records)


def _points_in(
    table: PointTable, scene: int, view: View, rect: Rect
) -> tuple[Floats, NDArray[np.uint16]]:
    places, classes = [np.empty((0, 2))], [np.empty(0, np.uint16)]
    for records in table.chunks():
        xy = view.from_scene(pixels_of(records))
        inside = (records["scene"] == scene) & ((xy >= rect[:2]) & (xy < rect[2:])).all(1)
        places.append(xy[inside] - rect[:2])
        classes.append(records["class"][inside])
    return np.vstack(places), np.concatenate(classes)
