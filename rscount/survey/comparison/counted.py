"""The counted side of a comparison: the points on a local map, and the surveyed ground."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import shapely

from rscount.errors import LabelError, SettingError
from rscount.imagery.files import PathLike
from rscount.imagery.ground import Ground
from rscount.imagery.pixels import Floats, Mask
from rscount.support.class_names import list_names, match_classes
from rscount.survey.comparison import extent
from rscount.survey.comparison.local_map import LocalMap, guess_crs
from rscount.survey.comparison.matching import WIDEST_POINT_RADIUS
from rscount.survey.comparison.shift import spacing_of
from rscount.survey.surveyed import points_on_ground, surveyed_ground
from rscount.vector.aoi import Aoi, Area
from rscount.vector.layers import split_layer_name
from rscount.vector.point_reading import read_points
from rscount.vector.point_table import PointTable

log = logging.getLogger(__name__)

GroundSource = Literal["scene", "record", "aoi", "points"]
"""What showed the surveyed ground, from the surest to a guess."""
_GUESSES = {
    "record": "The scene is not at hand, so all within its bounds is taken as surveyed. "
    "If it has nodata, pass --scene.",
    "points": "Nothing says which ground was surveyed, so the ground that the points span is "
    "taken. Pass --scene or --aoi.",
}


@dataclass(frozen=True)
class Counted:
    table: PointTable
    crs: str | None
    """The table's, or a guess where it states none."""
    xy: Floats
    """The table's points on the local map."""
    local: LocalMap
    spacing: float
    """The usual distance from a point to the next."""
    is_in_aoi: Mask
    """The others can still take a known object, which is then not missing."""
    off_ground: int
    areas: list[Area]
    """Ground is surveyed if it is in all of these."""
    ground_source: GroundSource
    imagery_crs: str | None
    pixel_size: float | None
    files: list[PathLike | None]
    notes: tuple[str, ...]

    def is_surveyed(self, xy: Floats) -> Mask:
        return extent.holds(self.areas, xy, self.local)

    def span(self) -> Floats:
        """Places on the local map whose bounds hold the points and all the surveyed ground."""
        return np.concatenate([self.xy, extent.outline(self.areas[0], self.local)])


def read_counted(
    source: PathLike,
    scenes: PathLike | Iterable[PathLike],
    aoi: Aoi | None,
    classes: Sequence[str],
    known_crs: str | None,
) -> Counted:
    """Read the points, and find out which ground was surveyed.

    Args:
        source: A point layer or CSV.
        scenes: The imagery that was counted. If there is none, it is looked for by its name.
        aoi: The only ground to compare.
        classes: The only classes to compare; all if there are none.
        known_crs: That of the known layer, for points that state none.
    """
    path, table = split_layer_name(source)[0], read_points(source)
    table = _of_classes(table, classes, source) if classes else table
    record, total = table.record, table.count
    files: list[PathLike | None] = [path]
    areas: list[Area] = []
    guesses: list[str] = []
    ground_source: GroundSource = "points" if aoi is None else "aoi"
    ground, imagery_crs = None, table.crs

    if scenes := scenes or extent.recorded_scenes(record, path):
        ground, scene_files = surveyed_ground(scenes, None, None, record)
        files += scene_files
    _check_one_view(table, ground, source)
    if ground is not None:
        table = points_on_ground(table, ground, source)
        areas, ground_source, imagery_crs = [Area(ground.shape, ground.crs)], "scene", ground.crs
    elif record is not None:
        areas, ground_source, imagery_crs = extent.recorded_areas(record), "record", record.crs

    records, crs = table.records(), table.crs
    if crs is None and known_crs is not None:
        if areas and imagery_crs is None:
            raise LabelError(
                f"{source} was counted on imagery with no CRS, and the known layer has one. "
                "Georeference the imagery and count again."
            )
        crs, guess = guess_crs(records["xy"], [imagery_crs, known_crs], source)
        imagery_crs = imagery_crs or crs
        guesses.append(guess)
    local = _local_map(records["xy"], crs, areas, source)
    xy = local.project(records["xy"], crs)
    spacing = spacing_of(xy)

    is_in_aoi = np.ones(len(xy), bool)
    if aoi is not None:
        near = np.concatenate([xy, *(extent.outline(area, local) for area in areas)])
        area = extent.given_area(aoi, imagery_crs, near, local)
        is_in_aoi = extent.holds([area], xy, local)
        areas.append(area)
        files.append(area.file)
    if not areas:
        margin = min(spacing / 2, WIDEST_POINT_RADIUS)
        areas = [extent.area_around(xy, records["scene"], margin, local)]
    if ground_source in _GUESSES:
        guesses.append(_GUESSES[ground_source])
    for guess in guesses:
        log.warning("%s", guess)

    sides = ground and ground.raster.pixel_size
    return Counted(
        table=table,
        crs=crs,
        xy=xy,
        local=local,
        spacing=spacing,
        is_in_aoi=is_in_aoi,
        off_ground=total - int(is_in_aoi.sum()),
        areas=areas,
        ground_source=ground_source,
        imagery_crs=imagery_crs,
        pixel_size=float(np.mean(sides)) if sides else None,
        files=files,
        notes=(*table.notes, *areas[-1].notes, *guesses),
    )


def _of_classes(table: PointTable, classes: Sequence[str], source: PathLike) -> PointTable:
    spellings = match_classes(classes, table.classes)
    for name, spelling in spellings.items():
        if not spelling:
            raise SettingError(
                f"{source} has no class {name}. Name one of: {list_names(table.classes)}."
            )
    numbers = [table.classes.index(spelling) for spelling in spellings.values()]
    chosen = PointTable(table.classes, table.scenes, table.crs)
    chosen.record, chosen.notes = table.record, table.notes
    for records in table.chunks():
        chosen.extend(records[np.isin(records["class"], numbers)])
    return chosen


def _check_one_view(table: PointTable, ground: Ground | None, source: PathLike) -> None:
    """Where scenes lie on one another, each object has several points, and all but one seem new."""
    if ground is not None:
        lie_together = ground.is_stacked or ground.is_repeated
    elif table.record is not None:
        is_plain = table.record.crs is None
        lie_together = len(table.record.scenes) > 1 and (is_plain or table.record.overlap == "keep")
    else:
        lie_together = table.crs is None and sum(map(bool, table.scenes)) > 1
    if lie_together:
        raise SettingError(
            f"{source} holds the points of several scenes that may lie on one another. "
            "Name the one to compare with --scene."
        )


def _local_map(xy: Floats, crs: str | None, areas: Sequence[Area], source: PathLike) -> LocalMap:
    if len(xy):
        return LocalMap(xy, crs)
    if not areas:
        raise LabelError(f"{source} has no points. Name the scene that was counted with --scene.")
    return LocalMap(shapely.get_coordinates(areas[0].shape), areas[0].crs)
