"""From the rasters, folders and URLs that a user names to the scenes to count."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

from shapely.geometry.base import BaseGeometry

from rscount.errors import SceneError
from rscount.imagery.files import (
    PathLike,
    display_name,
    is_raster,
    list_files,
)
from rscount.imagery.mbtiles import scenes_of_mbtiles
from rscount.imagery.scene import Scene
from rscount.imagery.selection import LeftOut, describe_left_out, select_imagery
from rscount.imagery.web_tiles import (
    Tile,
    describe_unused,
    find_tile_sets,
    keep_part,
    other_zooms,
    parts_to_add,
    place_tile,
)
from rscount.support.wording import counted

log = logging.getLogger(__name__)


def open_scenes(
    sources: PathLike | Iterable[PathLike], gsd: float | None, model_gsd: float | None = None
) -> list[Scene]:
    """The scenes of `gather_scenes`, with a warning that names what was left out."""
    scenes, left_out = gather_scenes(sources, gsd, model_gsd)
    if left_out:
        log.warning("Left out: %s.", describe_left_out(left_out))
    return scenes


def gather_scenes(
    sources: PathLike | Iterable[PathLike], gsd: float | None, model_gsd: float | None = None
) -> tuple[list[Scene], list[LeftOut]]:
    """The scenes to count, each checked before any is used, and the files that are left out.

    Args:
        sources: Rasters, folders of them or URLs.
        gsd: Ground metres a pixel, for scenes with no georeference.
        model_gsd: Those of the model, which decide the zoom of web tiles; None for the finest.
    """
    given = [sources] if isinstance(sources, str | os.PathLike) else sources
    names = [os.fspath(source) for source in given]
    first_names: dict[object, str] = {}
    opened, repeated = [], []
    rasters = _expand_folders(names)
    tiles, parts, passed_over = _tiles_to_use(rasters, model_gsd)
    for source in rasters:
        if source in tiles and tiles[source] is None:
            continue
        identity = _identity(source)
        if identity in first_names:
            first = display_name(first_names[identity])
            repeated.append(LeftOut(display_name(source), f"the same file as {first}"))
            continue
        first_names[identity] = source
        with Scene(source, gsd) as scene:
            if tile := tiles.get(source):
                place_tile(scene, tile)
            if source in parts:
                keep_part(scene, parts[source])
        opened += scenes_of_mbtiles(scene, model_gsd) if scene.driver == "MBTiles" else [scene]
    if placed := sum(scene.web_tile is not None for scene in opened):
        log.info("Placed %s by number.", counted(placed, "web tile"))
    named = {first_names.get(_identity(name), name) for name in names if not os.path.isdir(name)}
    scenes, left_out = select_imagery(opened, named)
    if not scenes:
        found = f"There is no imagery in {describe_left_out(left_out)}" if left_out else None
        raise SceneError(f"{found or 'There is no scene'}. Name a raster, a folder or a URL.")
    for number, scene in enumerate(scenes):
        scene.number = number
    if gsd is not None and all(scene.georeference.crs for scene in scenes):
        log.warning("--gsd is ignored, since the georeference gives the pixel size.")
    return scenes, left_out + passed_over + repeated


def _expand_folders(names: list[str]) -> list[str]:
    sources = []
    for name in names:
        if os.path.isdir(name):
            rasters = [str(path) for path in list_files(Path(name)) if is_raster(path)]
            if not rasters:
                raise SceneError(f"{name} holds no rasters. Name a scene, or a folder of them.")
            sources += rasters
        else:
            sources.append(name)
    return list(dict.fromkeys(sources))


def _tiles_to_use(
    rasters: list[str], model_gsd: float | None
) -> tuple[dict[str, Tile | None], dict[str, BaseGeometry], list[LeftOut]]:
    """The numbers of each web tile, or None if unused; those used in part; the unused zooms."""
    tiles: dict[str, Tile | None] = {}
    parts: dict[str, BaseGeometry] = {}
    left_out = []
    for tile_set in find_tile_sets(rasters):
        unused, _ = other_zooms(tile_set, model_gsd)
        parts |= parts_to_add(tile_set, unused, model_gsd)
        unused -= parts.keys()
        tiles |= tile_set.tiles | dict.fromkeys(unused)
        left_out += describe_unused(tile_set, unused)
    return tiles, parts, left_out


def _identity(source: str) -> object:
    """The same for every name of one file."""
    if not os.path.exists(source):
        return source.removeprefix("/vsicurl/")
    status = os.stat(source)
    # Some network drives give every file the number 0.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(source)
