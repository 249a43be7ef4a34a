"""The ground of scenes that are not being counted just now."""

from collections.abc import Iterable

from rscount.aoi import Aoi, read_area
from rscount.cores import available_cores
from rscount.errors import SceneError
from rscount.imagery.files import PathLike, gdal_settings
from rscount.imagery.ground import Ground, trace_ground
from rscount.imagery.scene import open_scenes


def surveyed_ground(
    scenes: PathLike | Iterable[PathLike], aoi: Aoi | None, gsd: float | None
) -> tuple[Ground, list[PathLike | None]]:
    """The ground, and the files that were read."""
    with gdal_settings(available_cores()):
        opened = open_scenes(scenes, gsd)
        rasters = [scene.georeference for scene in opened]
        area = None if aoi is None else read_area(aoi, rasters)
        ground = trace_ground(opened, [area.in_pixels(r) if area else None for r in rasters])
    if ground.shape.is_empty:
        raise SceneError(f"{opened[0].name} has only nodata there. Check the scene and --aoi.")
    files = [file for scene in opened for file in scene.files]
    return ground, [*files, area.file if area else None]
