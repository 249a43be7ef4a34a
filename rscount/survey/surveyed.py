"""The ground of scenes that are not being counted just now, and the points that are on it."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from rscount.errors import LabelError, SceneError
from rscount.imagery.files import PathLike, gdal_settings
from rscount.imagery.gathering import open_scenes
from rscount.imagery.georeference import LON_LAT
from rscount.imagery.ground import Ground, Overlap
from rscount.imagery.joining import join_chips
from rscount.imagery.pixels import Mask
from rscount.imagery.scene import Scene
from rscount.imagery.scene_ground import SceneGround
from rscount.imagery.view import View
from rscount.support.machine import available_cores
from rscount.vector.aoi import Aoi, Area, read_area
from rscount.vector.point_table import PointTable, Records
from rscount.vector.survey_record import SurveyRecord

log = logging.getLogger(__name__)


def surveyed_ground(
    scenes: PathLike | Iterable[PathLike],
    aoi: Aoi | None,
    gsd: float | None,
    record: SurveyRecord | None = None,
    overlap: Overlap | None = None,
) -> tuple[Ground, list[PathLike | None]]:
    """The ground that a count of these scenes surveyed, and the files that were read.

    Args:
        scenes: Rasters, folders of them or URLs.
        aoi: The only part that matters. No other part is read.
        gsd: The pixel size of scenes that have no georeference.
        record: What the points recorded of their count. Ground outside it is left out.
        overlap: How scenes of the same ground were counted, if there is no record of that.
    """
    record = record or SurveyRecord({})
    with gdal_settings(available_cores()):
        opened = open_scenes(scenes, gsd, record.model_gsd)
        area = None if aoi is None else read_area(aoi, [scene.georeference for scene in opened])
        areas = [] if area is None else [area]
        if record.aoi is not None:
            log.info("The points were counted in an --aoi, so only that ground is surveyed.")
            areas.append(Area(shapely.from_wkt(record.aoi), record.aoi_crs))
        counted = _counted_scenes(opened, record)
        if counted is None:  # They were renamed, cut or joined since the count.
            counted = [(scene, 1.0) for scene in opened]
            frames = [shapely.box(*scene.bounds) for scene in record.scenes.values()]
            if frames and record.crs:
                areas.append(Area(shapely.union_all(frames), record.crs))
        scales, overlap, parts = dict(counted), record.overlap or overlap, []
        for scene in join_chips(list(scales), counts_overlap_twice=overlap == "keep"):
            view = View.to_look_at(scene, scales[scene.chips[0]])
            parts.append(SceneGround.read(view, view.region_of(_region(areas, scene))))
    ground = Ground(parts, overlap)
    ground.notes = area.notes if area else ()
    if ground.shape.is_empty:
        raise SceneError(
            f"{opened[0].name} has only nodata there, or ground that the points were not counted "
            "on. Check the scene and --aoi."
        )
    files = [file for scene in opened for file in scene.files]
    return ground, [*files, area.file if area else None]


def _counted_scenes(
    scenes: Sequence[Scene], record: SurveyRecord
) -> list[tuple[Scene, float]] | None:
    """Those that the record names, each with its scale, in the order of the count.

    None if the names do not tell: some of these are not in it, and some in it are not here.
    """
    pairs = zip(scenes_named(list(record.scenes), scenes), record.scenes.values(), strict=True)
    counted = [(scenes[index], own.scale) for index, own in pairs if index >= 0]
    if not counted or len(counted) < min(len(scenes), len(record.scenes)):
        return None
    if len(counted) < len(scenes):
        log.info("Only %d of the %d scenes were counted.", len(counted), len(scenes))
    return counted


def _region(areas: Sequence[Area], scene: Scene) -> BaseGeometry | None:
    regions = [area.in_pixels(scene.georeference) for area in areas]
    return shapely.intersection_all(regions) if regions else None


def scenes_named(names: Sequence[str], scenes: Sequence[Scene]) -> NDArray[np.intp]:
    """For each name that points carry, which is the end of a path, its scene; -1 for none."""
    paths = [os.path.abspath(chip.name) for scene in scenes for chip in scene.chips]
    scene_of = [index for index, scene in enumerate(scenes) for _ in scene.chips]
    by_file_name = defaultdict(list)
    for index, path in enumerate(paths):
        by_file_name[os.path.basename(path)].append(index)
    indices = []
    for name in names:
        namesakes, tail = by_file_name[os.path.basename(name)], os.path.normpath(f"/{name}")
        exact = [index for index in namesakes if paths[index] == os.path.abspath(name)]
        fitting = exact or [index for index in namesakes if paths[index].endswith(tail)]
        indices.append(scene_of[fitting[0]] if len(fitting) == 1 else -1)
    return np.array(indices, np.intp)


def points_on_ground(table: PointTable, ground: Ground, source: PathLike | None) -> PointTable:
    """The points that were counted on this ground, in its CRS.

    Where the ground `is_stacked`, each one's `scene` is its index in `ground.parts`.

    Args:
        table: Points, as `read_points` gives them.
        ground: The ground, as `surveyed_ground` gives it.
        source: The points' file, for messages.
    """
    scenes = [part.view.scene for part in ground.parts]
    part_of = scenes_named(table.scenes, scenes)
    is_of_ground = _scenes_to_keep(table, part_of, ground, source)
    images = ground.each_scene() if ground.is_stacked else []
    names = [scene.name for scene in scenes] if images else table.scenes
    kept, is_any_near = PointTable(table.classes, names, ground.crs), False
    kept.record, kept.notes = table.record, table.notes + ground.notes
    crs = _crs_of(table, ground)
    if crs != table.crs:
        kept.notes += (f"The x and y of {source} are read as longitude and latitude.",)
        log.warning("%s", kept.notes[-1])
    for chunk in table.chunks():
        records = chunk[is_of_ground[chunk["scene"]]]
        records["xy"] = ground.to_map(records["xy"], crs)
        if images:
            records["scene"] = part_of[records["scene"]]
        kept.extend(
            records[_on_own_image(records, images) if images else ground.holds(records["xy"])]
        )
        is_any_near = is_any_near or kept.count > 0 or ground.frames_hold(records["xy"])
    if table.count and not is_any_near:
        raise LabelError(f"No point of {source} is on the scene. Give the points counted on it.")
    if left_out := table.count - kept.count:
        log.warning("%d points are off the surveyed ground, and are left out.", left_out)
    return kept


def _crs_of(table: PointTable, ground: Ground) -> str | None:
    """A bare x and y are in the scenes' CRS, or longitude and latitude if only that fits."""
    if table.crs or not ground.crs or not table.count:
        return table.crs
    xy = next(table.chunks())["xy"]
    could_be_degrees = (np.abs(xy) <= (360, 90)).all() and not ground.frames_hold(xy)
    if could_be_degrees and ground.frames_hold(ground.to_map(xy, LON_LAT)):
        return LON_LAT
    return None


def _scenes_to_keep(
    table: PointTable, part_of: NDArray[np.intp], ground: Ground, source: PathLike | None
) -> Mask:
    """Where scenes lie on one another, a point's place does not tell which it was counted on."""
    is_added = np.array([not name for name in table.scenes])
    if ground.is_stacked and table.count and is_added.any():
        raise LabelError(
            f"Some points of {source} do not say which image they are on. Give each the image's "
            "file name in a field called scene, or name one image."
        )
    lie_together = ground.is_kept or ground.raster.kind == "none"
    if not ground.is_stacked and not (lie_together and np.count_nonzero(~is_added) > 1):
        return np.ones(len(table.scenes), bool)
    if table.count and (part_of < 0).all():
        raise LabelError(
            f"The points of {source} were counted on other scenes, such as {max(table.scenes)}. "
            "Name those."
        )
    return np.asarray(is_added | (part_of >= 0))


def _on_own_image(records: Records, images: Sequence[Ground]) -> Mask:
    held = np.zeros(len(records), bool)
    for index in np.unique(records["scene"]):
        own = records["scene"] == index
        held[own] = images[index].holds(records["xy"][own])
    return held
