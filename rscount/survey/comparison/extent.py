"""Which ground was surveyed. A known object anywhere else cannot be missing."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

from rscount.errors import LabelError, SceneError
from rscount.imagery.files import PathLike
from rscount.imagery.gathering import open_scenes
from rscount.imagery.georeference import LON_LAT, wrapped
from rscount.imagery.pixels import Floats, Mask
from rscount.survey.comparison.local_map import LocalMap
from rscount.vector.aoi import Aoi, Area, area_readings, describe_bounds
from rscount.vector.survey_record import SurveyRecord

_OUTLINE_PIECES = 256
"""A straight edge bends on another map, so an outline is cut into this many pieces."""


def recorded_scenes(record: SurveyRecord | None, points: Path | None) -> list[Path]:
    """The scenes that were counted, if all are beside the points or in the current folder."""
    # A VRT may draw on a server, which the command did not name.
    if record is None or any(name.lower().endswith(".vrt") for name in record.scenes):
        return []
    folders = [Path()] if points is None else [points.parent, Path()]
    for folder in folders:
        files = [folder / name for name in record.scenes]
        if files and all(map(os.path.isfile, files)) and _have_bounds(files, record):
            return files
    return []


def _have_bounds(files: Sequence[PathLike], record: SurveyRecord) -> bool:
    """Whether these are the recorded scenes, and not others of the same names."""
    try:
        scenes = open_scenes(files, None)
    except SceneError:
        return False
    bounds = [scene.georeference.bounds(record.crs) for scene in scenes]
    recorded = [scene.bounds for scene in record.scenes.values()]
    return len(bounds) == len(recorded) and np.allclose(bounds, recorded, rtol=1e-9)


def recorded_areas(record: SurveyRecord) -> list[Area]:
    """The bounds of the scenes that were counted, and the count's area of interest."""
    frames = [shapely.box(*scene.bounds) for scene in record.scenes.values()]
    areas = [Area(shapely.union_all(frames), record.crs)]
    if record.aoi is not None:
        areas.append(Area(shapely.from_wkt(record.aoi), record.aoi_crs))
    return areas


def area_around(xy: Floats, scenes: NDArray[np.uint32], margin: float, local: LocalMap) -> Area:
    """The convex hull of each scene's points, which are on the local map, with a margin."""
    order = np.argsort(scenes, kind="stable")
    numbers = np.unique(scenes[order], return_inverse=True)[1]
    hulls = shapely.convex_hull(shapely.multipoints(xy[order], indices=numbers))
    return Area(shapely.union_all(shapely.buffer(hulls, margin)), local.crs)


def given_area(aoi: Aoi, crs: str | None, near: Floats, local: LocalMap) -> Area:
    """The area of interest, read so that it reaches the count.

    Args:
        aoi: A polygon layer, or a box in `crs` or in longitude and latitude.
        crs: That of the imagery, as far as it is known.
        near: Places on the local map that are known to be surveyed.
        local: The local map.
    """
    readings = [replace(area, crs=area.crs or crs) for area in area_readings(aoi, crs)]
    box = shapely.box(*near.min(0), *near.max(0))
    for area in readings:
        is_possible = area.crs != LON_LAT or max(map(abs, area.shape.bounds)) <= 360
        if is_possible and (
            holds([area], near, local).any()
            or shapely.intersects_xy(box, outline(area, local)).any()
        ):
            return area
    raise LabelError(
        f"The area of interest ({describe_bounds(readings[0].shape.bounds)}) misses the points. "
        "Check its coordinates and CRS."
    )


def holds(areas: Sequence[Area], xy: Floats, local: LocalMap) -> Mask:
    """Which places on the local map are in every one of the areas."""
    is_held = np.ones(len(xy), bool)
    for area in areas:
        left, bottom, right, top = area.shape.bounds
        places = wrapped(local.unproject(xy, area.crs), (left + right) / 2, area.crs)
        if local.is_by_row(np.array([bottom, top])):
            places = places * (1, -1)
        shapely.prepare(area.shape)
        is_held &= shapely.intersects_xy(area.shape, places)
    return is_held


def outline(area: Area, local: LocalMap) -> Floats:
    """Places along the edge of an area, on the local map."""
    dense = shapely.segmentize(area.shape, area.shape.length / _OUTLINE_PIECES)
    xy = local.project(shapely.get_coordinates(dense), area.crs)
    if local.is_by_row(xy[:, 1]):
        xy = xy * (1, -1)
    return np.asarray(xy[np.isfinite(xy).all(1)])
