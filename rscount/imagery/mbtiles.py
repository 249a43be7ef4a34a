"""An MBTiles file as scenes: the zoom that suits a model, and others for ground that it lacks."""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from rscount import limits
from rscount.errors import SceneError
from rscount.imagery.pixels import Rect
from rscount.imagery.scene import Scene
from rscount.imagery.shapes import areas_of
from rscount.imagery.web_tiles import Tile, choose_zoom, has_ground_in

_TILES = "SELECT zoom_level, tile_column, tile_row FROM tiles WHERE zoom_level BETWEEN 0 AND 30"
_FINEST = "SELECT value FROM metadata WHERE name = 'maxzoom'"


def scenes_of_mbtiles(finest: Scene, model_gsd: float | None) -> list[Scene]:
    """They share no ground. `finest` is the file as GDAL opens it."""
    size = finest.georeference.pixel_size
    if size is None or not os.path.isfile(finest.source):
        return [finest]
    tiles, opened_at = _list_tiles(finest)
    sizes = {zoom: max(size) * 2.0 ** (opened_at - zoom) for zoom in {t.zoom for t in tiles}}
    if not sizes:
        return [finest]
    chosen = choose_zoom(sizes, model_gsd)
    coarsest = limits.ENLARGEMENT * (model_gsd or max(size))
    finer = sorted(zoom for zoom in sizes if zoom > chosen)
    coarser = sorted(zoom for zoom in sizes if zoom < chosen and sizes[zoom] <= coarsest)
    used = {tile for tile in tiles if tile.zoom == chosen}
    scenes = [_at_zoom(finest, chosen)]
    first = list(used)
    for zoom in finer + coarser[::-1]:
        if not (open_tiles := _not_covered(tiles, zoom, used)):
            continue
        scene = _at_zoom(finest, zoom)
        whole = Rect(0, 0, scene.width, scene.height)
        pairs = [(_ground([t], scene), _ground(under, scene)) for t, under in open_tiles.items()]
        rects = [(Rect.around(own.bounds).clipped(whole), covered) for own, covered in pairs]
        if has_ground_in(scene, [pair for pair in rects if pair[0].width and pair[0].height]):
            _keep(scene, shapely.union_all([own - covered for own, covered in pairs]))
            scenes.append(scene)
            used |= open_tiles.keys()
    if len(scenes) > 1:
        _keep(scenes[0], _ground(first, scenes[0]))
    return scenes


def _at_zoom(finest: Scene, zoom: int) -> Scene:
    with Scene(finest.source, zoom=zoom) as scene:
        return scene


def _keep(scene: Scene, part: BaseGeometry) -> None:
    raster, whole = scene.georeference, Rect(0, 0, scene.width, scene.height)
    scene.georeference = raster.over(whole, areas_of(part & raster.frame))


def _not_covered(tiles: set[Tile], zoom: int, used: set[Tile]) -> dict[Tile, list[Tile]]:
    """The tiles of a zoom that the `used` ones do not wholly cover, each with those under it."""
    under = defaultdict(list)
    for tile in used:
        if tile.zoom > zoom:
            under[tile.ancestor(zoom)].append(tile)
    coarser = {tile.zoom for tile in used if tile.zoom < zoom}
    return {
        tile: under[tile]
        for tile in tiles
        if tile.zoom == zoom
        and not any(tile.ancestor(each) in used for each in coarser)
        and sum(4.0 ** (zoom - other.zoom) for other in _outermost(under[tile])) < 1
    }


def _outermost(tiles: list[Tile]) -> list[Tile]:
    zooms, own = {tile.zoom for tile in tiles}, set(tiles)
    return [t for t in tiles if not any(z < t.zoom and t.ancestor(z) in own for z in zooms)]


def _list_tiles(scene: Scene) -> tuple[set[Tile], int]:
    """Those that GDAL can read, and the finest zoom."""
    address = Path(scene.source).absolute().as_uri() + "?mode=ro"
    try:
        with closing(sqlite3.connect(address, uri=True)) as file:
            tiles = [Tile(*numbers) for numbers in file.execute(_TILES)]
            stated = file.execute(_FINEST).fetchone()
    except sqlite3.Error as error:
        raise SceneError(f"Cannot read {scene.name}: {error}. Get a whole copy.") from error
    finest = int(stated[0]) if stated else max((tile.zoom for tile in tiles), default=0)
    return {tile.flipped() for tile in tiles if tile.zoom <= finest}, finest


def _ground(tiles: Iterable[Tile], scene: Scene) -> BaseGeometry:
    """In the scene's pixels."""
    places = [tile.transform(side=1) for tile in tiles]
    corners = np.array([(p.c, p.f, p.c + p.a, p.f + p.e) for p in places]).reshape(-1, 2)
    edges = scene.georeference.to_pixels(corners).round(2).reshape(-1, 4)
    return shapely.union_all(shapely.box(*edges.T)).simplify(0)
