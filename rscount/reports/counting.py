"""`predict --report`: the count, and what is needed to judge it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rscount import limits
from rscount.counting.results import SceneCount
from rscount.imagery.pixels import Floats, Rect, as_rgb
from rscount.imagery.view import View
from rscount.model.file import Model
from rscount.reports.figures import Picture, chart, data_address, picture
from rscount.reports.rendering import write_page
from rscount.support.palette import COLOURS
from rscount.support.wording import describe_area, describe_model, describe_zone
from rscount.vector.point_table import PointTable, Records, pixels_of

if TYPE_CHECKING:
    from rscount.survey.zones import ZoneCounts

_OVERVIEWS, _OVERVIEW_SIDE, _HEAT_CELLS = 4, 1000, 60
_PATCHES, _PATCH_SIDE, _LARGEST_PATCH = 9, 256, 640
_ROWS, _BINS = 200, 32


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
    def zones(self) -> "ZoneCounts | None": ...
    @property
    def model(self) -> Model: ...
    @property
    def table(self) -> PointTable: ...


def write_counting_report(path: Path, result: CountResult, views: Sequence[View]) -> None:
    table, scenes = result.table, result.scenes
    fullest = sorted(range(len(scenes)), key=lambda index: -scenes[index].count)
    scores = np.zeros(_BINS)
    for records in table.chunks():
        scores += np.histogram(records["score"], _BINS, (0, 1))[0]
    zones = sorted(result.zones.rows() if result.zones else [], key=lambda z: -(z["count"] or 0))
    write_page(
        "counting.html",
        path,
        result=result,
        area=describe_area(result.area_km2),
        overviews=[_overview(table, index, views[index]) for index in fullest[:_OVERVIEWS]],
        patches=list(_patches(table, views)),
        scores=chart("Points by score", "score", "bars", (np.arange(_BINS) + 0.5) / _BINS, scores),
        scenes=[
            (scenes[index].scene, f"{scenes[index].count:,}", describe_area(scenes[index].area_km2))
            for index in fullest[:_ROWS]
        ],
        zones=[describe_zone(zone) for zone in zones[:_ROWS]],
        all_zones=len(zones),
        card=describe_model(result.model.facts() | {"name": Path(result.model.name).name}),
    )


def _same_bands(view: View, scale: float) -> View:
    return View(view.scene, view.input_spec, view.bands, scale)


def _overview(table: PointTable, index: int, counted: View) -> Picture:
    scene = counted.scene
    scale = min(1, _OVERVIEW_SIDE / max(scene.width, scene.height))
    view = _same_bands(counted, max(scale, 1 / limits.REDUCTION))
    [(pixels, _)] = view.read_windows([view.extent])
    image = Image.fromarray(as_rgb(pixels))
    image.thumbnail((_OVERVIEW_SIDE, _OVERVIEW_SIDE))

    cell = max(max(view.extent[2:]) / _HEAT_CELLS, 64 * view.scale[0] / counted.scale[0])
    across, down = np.round(np.divide(view.extent[2:], cell)).astype(int).clip(1).tolist()
    counts = np.zeros((down, across))
    for records in table.chunks():
        x, y = view.from_scene(pixels_of(records[records["scene"] == index])).T
        spans = (0, view.extent.height), (0, view.extent.width)
        counts += np.histogram2d(y, x, counts.shape, spans)[0]
    caption = f"{table.scenes[index]}: from yellow to red, up to {counts.max():,.0f} in a cell"
    heat = data_address(_heat(counts), "png")
    return Picture(caption, *image.size, data_address(image, "jpeg"), {}, heat)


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
        view = _same_bands(views[index], 1)
        side = min(round(_PATCH_SIDE / views[index].scale[0]), _LARGEST_PATCH)
        spare = np.maximum(np.subtract(view.extent[2:], side), 0)
        left, top = (
            (view.from_scene(centre[None])[0] - side / 2).clip(0, spare).astype(int).tolist()
        )
        rect = Rect(left, top, left + side, top + side).clipped(view.extent)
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
