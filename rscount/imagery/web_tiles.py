"""Web tiles: files that are placed by their numbers, and the one zoom of them that is used."""

import logging
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
import shapely
from rasterio import Affine
from rasterio.crs import CRS
from shapely.geometry.base import BaseGeometry

from rscount import limits
from rscount.errors import SceneError
from rscount.imagery.files import display_name
from rscount.imagery.georeference import Georeference, Grid, reproject
from rscount.imagery.pixels import Floats, Rect
from rscount.imagery.scene import Scene
from rscount.imagery.selection import LeftOut
from rscount.imagery.shapes import rasterise
from rscount.imagery.view import SAME_SCALE, View
from rscount.support.wording import counted

log = logging.getLogger(__name__)

_WEB_MERCATOR = "EPSG:3857"
_EQUATOR_METRES = 2 * math.pi * 6_378_137
_ENDING = r"(@\dx)?\.[a-z]+"
_OPEN_AERIAL_MAP = re.compile(rf"(?i)(?P<set>.*OAM-)(?P<x>\d+)-(?P<y>\d+)-(?P<z>\d\d?){_ENDING}")
_NAMINGS = (
    _OPEN_AERIAL_MAP,
    re.compile(rf"(?i)(?P<set>.*/)(?P<z>\d\d?)/(?P<x>\d+)/(?P<y>\d+){_ENDING}"),
    re.compile(rf"(?i)(?P<set>.*\D)(?P<z>\d\d?)[-_]x?(?P<x>\d+)[-_]y?(?P<y>\d+){_ENDING}"),
    re.compile(rf"(?i)(?P<set>.*\D)(?P<x>\d+)[-_]y?(?P<y>\d+)[-_]z?(?P<z>\d\d?){_ENDING}"),
)
_DETAILED_ZOOMS = range(14, 26)
"""From pixels of 10 m to those of 5 mm. Numbers that reach no such zoom mean something else."""
_POLAR_ROWS = 0.05
"""The share of the rows, at each end, that lies past 83°: small numbers would all land there."""
_SEAMS = 12
"""Pairs of tiles that are compared to see which way the rows run."""
_CLEARLY_CLOSER = 0.75
"""Rows of pixels that adjoin differ by less than this share of what far-off rows do."""
_BLUR = 8
"""Pixels by which a coarser zoom smears the imagery's edge: at most a block of a JPEG."""
_LEAST_GROUND = 256
"""Fewer pixels than this are specks in a tile's collar."""


class Tile(NamedTuple):
    """Rows count from the north, as in XYZ, once `find_tile_sets` has returned them."""

    zoom: int
    x: int
    y: int

    def __str__(self) -> str:
        return f"{self.zoom}/{self.x}/{self.y}"

    def ancestor(self, zoom: int) -> Tile:
        """The tile of that coarser zoom which holds this one."""
        steps = self.zoom - zoom
        return Tile(zoom, self.x >> steps, self.y >> steps)

    def place_in(self, ancestor: Tile) -> BaseGeometry:
        """Its square, where that of `ancestor` runs from 0 to 1."""
        share = 2.0 ** (ancestor.zoom - self.zoom)
        left, top = self.x * share - ancestor.x, self.y * share - ancestor.y
        return shapely.box(left, top, left + share, top + share)

    def flipped(self) -> Tile:
        """The same tile with its row counted from the other pole."""
        return self._replace(y=2**self.zoom - 1 - self.y)

    def transform(self, side: int) -> Affine:
        """From its pixels, `side` each way, to Web Mercator."""
        span = _EQUATOR_METRES / 2**self.zoom
        left, top = self.x * span - _EQUATOR_METRES / 2, _EQUATOR_METRES / 2 - self.y * span
        return Affine(span / side, 0, left, 0, -span / side, top)

    def pixel_size(self, side: int) -> float:
        """Ground metres a pixel."""
        stretch = math.cosh(math.pi * (1 - 2 * (self.y + 0.5) / 2**self.zoom))
        return float(self.transform(side).a) / stretch


class TileSet(NamedTuple):
    """The files of one tree, or of one folder that are named alike."""

    name: str
    tiles: dict[str, Tile]
    side: int
    """Pixels along a tile."""


def find_tile_sets(sources: Iterable[str]) -> list[TileSet]:
    """The web tiles among the rasters that `sources` names. Only a few of them are opened."""
    paths = {source: os.path.abspath(source).replace(os.sep, "/") for source in sources}
    tile_sets = []
    for naming in _NAMINGS:
        named_alike: dict[str, dict[str, Tile]] = defaultdict(dict)
        for source, path in paths.items():
            if match := naming.fullmatch(path):
                named_alike[match["set"]][source] = Tile(*map(int, match.group("z", "x", "y")))
        for prefix, tiles in named_alike.items():
            if not _could_be_tiles(set(tiles.values()), is_marked=naming is _OPEN_AERIAL_MAP):
                continue
            if tile_set := _confirmed(os.path.dirname(prefix), tiles):
                tile_sets.append(tile_set)
                paths = {source: path for source, path in paths.items() if source not in tiles}
    return tile_sets


def _could_be_tiles(tiles: set[Tile], *, is_marked: bool) -> bool:
    """Other chips are numbered too, by image and pixel offset or by small rows and columns."""
    finest = max(tiles)
    is_in_the_world = all(max(tile.x, tile.y) < 2**tile.zoom for tile in tiles)
    is_polar = not _POLAR_ROWS < finest.y / 2**finest.zoom < 1 - _POLAR_ROWS
    has_neighbours = any({(z, x + 1, y), (z, x, y + 1)} & tiles for z, x, y in tiles)
    is_plausible = is_in_the_world and finest.zoom in _DETAILED_ZOOMS and not is_polar
    return is_plausible and (is_marked or has_neighbours)


def _confirmed(folder: str, tiles: dict[str, Tile]) -> TileSet | None:
    """The set, unless its files are not square or have a georeference that says otherwise."""
    name = display_name(os.path.basename(folder))
    source = max(tiles, key=tiles.__getitem__)
    scene = Scene(source)
    scene.close()
    if scene.width != scene.height:
        return None
    if scene.georeference.kind != "none":
        is_tile = _lies_on(scene, tiles[source])
        return TileSet(name, tiles, scene.width) if is_tile else None
    is_tms = os.path.exists(os.path.join(folder, "tilemapresource.xml"))
    if is_tms or _rows_run_north(tiles):
        log.info("The rows of the tiles in %s count from the south (TMS).", name)
        tiles = {source: tile.flipped() for source, tile in tiles.items()}
    return TileSet(name, tiles, scene.width)


def _lies_on(scene: Scene, tile: Tile) -> bool:
    corner = tile.transform(side=2)
    centre = np.array([[corner.c + corner.a, corner.f + corner.e]])
    raster = scene.georeference
    col, row = raster.to_pixels(reproject(centre, _WEB_MERCATOR, raster.crs))[0]
    return bool(0 < col < scene.width and 0 < row < scene.height)


def _rows_run_north(tiles: dict[str, Tile]) -> bool:
    """Whether each tile's picture goes on at the bottom of the next row's, and not at its top."""
    sources = {tile: source for source, tile in tiles.items()}
    finest = max(sources).zoom
    pairs = [
        (source, sources[next_row])
        for tile, source in sources.items()
        if tile.zoom == finest and (next_row := tile._replace(y=tile.y + 1)) in sources
    ]
    gap_if_north = gap_if_south = 0.0
    for source, next_source in pairs[:: max(1, len(pairs) // _SEAMS)]:
        with suppress(SceneError):  # A damaged tile is an error when it is counted.
            top, bottom = _outer_rows(source)
            next_top, next_bottom = _outer_rows(next_source)
            if len(top) == len(next_top):
                gap_if_north += np.abs(top - next_bottom).mean()
                gap_if_south += np.abs(bottom - next_top).mean()
    return bool(gap_if_north < _CLEARLY_CLOSER * gap_if_south)


def _outer_rows(source: str) -> Floats:
    with Scene(source) as scene:
        values, _ = scene.read(Rect(0, 0, scene.width, scene.height), (1,))
    return np.asarray(values[0, [0, -1]], float)


def place_tile(scene: Scene, tile: Tile) -> None:
    """Give `scene` the place of `tile`, if it has no georeference of its own."""
    if scene.georeference.kind == "none" and scene.width == scene.height:
        grid = Grid(scene.width, scene.height, tile.transform(scene.width), _web_mercator())
        scene.georeference = Georeference(grid)
        scene.web_tile = str(tile)


@cache
def _web_mercator() -> CRS:
    return CRS.from_string(_WEB_MERCATOR)


def choose_zoom(pixel_sizes: dict[int, float], model_gsd: float | None) -> int:
    """The coarsest zoom that is fine enough for a model; the finest if none is, or with no model.

    Args:
        pixel_sizes: Ground metres a pixel, for each zoom that there is.
        model_gsd: The model's own, if it has one.
    """
    coarsest = (model_gsd or 0) * (1 + SAME_SCALE)
    fine_enough = [zoom for zoom, size in pixel_sizes.items() if size <= coarsest]
    return min(fine_enough, default=max(pixel_sizes))


def other_zooms(
    tile_set: TileSet, model_gsd: float | None, among: Collection[int] = ()
) -> tuple[set[str], list[LeftOut]]:
    """The sources that `choose_zoom` passes over, and an entry for each of their zooms.

    Ground that the chosen zoom does not show gets a zoom of its own, as in a folder of two sites.

    Args:
        tile_set: As `find_tile_sets` gives it.
        model_gsd: As for `choose_zoom`.
        among: The only zooms that will do, if not all.
    """
    sizes = {tile.zoom: tile.pixel_size(tile_set.side) for tile in tile_set.tiles.values()}
    waiting = {tile for tile in tile_set.tiles.values() if not among or tile.zoom in among}
    used: set[Tile] = set()
    while waiting:
        zoom = choose_zoom({tile.zoom: sizes[tile.zoom] for tile in waiting}, model_gsd)
        if used and sizes[zoom] > limits.ENLARGEMENT * (model_gsd or sizes[max(sizes)]):
            break
        chosen = {tile for tile in waiting if tile.zoom == zoom}
        used |= chosen
        waiting = _on_other_ground(waiting, chosen, zoom)
    unused = {source for source, tile in tile_set.tiles.items() if tile not in used}
    return unused, describe_unused(tile_set, unused)


def describe_unused(tile_set: TileSet, sources: set[str]) -> list[LeftOut]:
    """An entry for each zoom of those `sources` of `tile_set` that are not used."""
    unused = {source: tile_set.tiles[source] for source in sources}
    used = set(tile_set.tiles.values()) - set(unused.values())
    used_zooms = " and ".join(map(str, sorted({tile.zoom for tile in used})))
    return [
        LeftOut(f"zoom {zoom} of {tile_set.name}", f"{counted(n, 'tile')}; {used_zooms} is used")
        for zoom, n in sorted(Counter(tile.zoom for tile in unused.values()).items())
    ]


def parts_to_add(
    tile_set: TileSet, unused: set[str], model_gsd: float | None
) -> dict[str, BaseGeometry]:
    """The coarser tiles that show ground which the finer ones lack, each with that part.

    Args:
        tile_set: As `find_tile_sets` gives it.
        unused: The sources that `other_zooms` passed over.
        model_gsd: As for `choose_zoom`.

    Returns:
        For each source, the part of a unit square that no finer tile covers.
    """
    tiles, side = tile_set.tiles, tile_set.side
    coarsest = limits.ENLARGEMENT * (model_gsd or max(tiles.values()).pixel_size(side))
    used = {tile for source, tile in tiles.items() if source not in unused}
    parts = {}
    for zoom in sorted({tiles[source].zoom for source in unused}, reverse=True):
        finer = defaultdict(list)
        for tile in used:
            if tile.zoom > zoom:
                finer[tile.ancestor(zoom)].append(tile)
        for source in sorted(unused):
            tile = tiles[source]
            if tile in finer and tile not in used and tile.pixel_size(side) <= coarsest:
                covered = shapely.union_all([other.place_in(tile) for other in finer[tile]])
                if covered.area < 1 and _has_ground_beyond(source, covered):
                    parts[source] = shapely.box(0, 0, 1, 1) - covered
                    used.add(tile)
    return parts


def _has_ground_beyond(source: str, covered: BaseGeometry) -> bool:
    scene = Scene(source)
    whole = Rect(0, 0, scene.width, scene.height)
    return has_ground_in(scene, [(whole, _in_pixels(covered, scene))])


def has_ground_in(scene: Scene, tiles: Sequence[tuple[Rect, BaseGeometry]]) -> bool:
    """Whether a tile shows ground beyond its covered part. At a pyramid's edge, that is blank."""
    read = View.to_look_at(scene).read_windows(rect for rect, _ in tiles)
    with scene:
        for (rect, covered), (_, valid) in zip(tiles, read, strict=True):
            beyond = ~rasterise(covered.buffer(_BLUR), rect)
            if np.count_nonzero(beyond if valid is None else beyond & valid) >= _LEAST_GROUND:
                return True
    return False


def keep_part(scene: Scene, part: BaseGeometry) -> None:
    """Have only that `part` of `scene` counted, as `parts_to_add` gives it."""
    whole = Rect(0, 0, scene.width, scene.height)
    scene.georeference = scene.georeference.over(whole, _in_pixels(part, scene))


def _in_pixels(part: BaseGeometry, scene: Scene) -> BaseGeometry:
    return shapely.transform(part, lambda xy: xy * (scene.width, scene.height))


def _on_other_ground(tiles: set[Tile], chosen: set[Tile], zoom: int) -> set[Tile]:
    """Those of `tiles` that share no ground with the `chosen` ones, which are all of `zoom`."""
    coarser_zooms = {tile.zoom for tile in tiles if tile.zoom < zoom}
    above = {tile.ancestor(coarser) for tile in chosen for coarser in coarser_zooms}
    within = {tile for tile in tiles if tile.zoom >= zoom and tile.ancestor(zoom) in chosen}
    return tiles - above - within
