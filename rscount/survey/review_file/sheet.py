"""Images with no georeference, laid side by side so that one review can hold plots of them all.

Each such image has the same coordinates as the others, so a review gives it a place on a sheet.
The pixels around each plot go into the review file, where QGIS draws them under the plots.
"""

import errno
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import rasterio
from rasterio.windows import Window

from rscount.errors import LabelError
from rscount.imagery.files import gdal_settings, short_names
from rscount.imagery.pixels import Floats, Rect
from rscount.imagery.scene import Scene
from rscount.imagery.view import View
from rscount.support.machine import available_cores
from rscount.survey.review_file.design import Design, SheetImage
from rscount.survey.surveyed import scenes_named
from rscount.vector.files import path_to_write

LAYER = "review_images"
_COLUMNS = 6
"""The default thirty plots then make a sheet about as wide as it is high."""
_TILE = 256
"""A GeoPackage's tiles. Images start on one, so that each tile is compressed once."""
_SURROUNDINGS = 128
"""Pixels shown beyond a plot, at least: enough to see the whole of an object on its edge."""
_QUALITY = 92
"""Of the JPEG tiles, which are only looked at. Training reads the images themselves."""


class Sheet:
    """Images get their places in the order in which they get a plot.

    The first row stays empty. QGIS draws any of the images there when it is opened by itself,
    and it must not then appear under another image's plots.
    """

    def __init__(
        self,
        scenes: Sequence[Scene],
        images: Sequence[SheetImage] = (),
        scene_numbers: Sequence[int] = (),
    ) -> None:
        """`images` have a place already, and `scene_numbers` says which of `scenes` each is."""
        self.images, self.scene_numbers = list(images), list(scene_numbers)
        self._scenes, self._names = scenes, short_names([scene.source for scene in scenes])
        # Whole tiles, with at least one between two images.
        self._across = (max((scene.width for scene in scenes), default=0) // _TILE + 2) * _TILE
        self._down = (max((scene.height for scene in scenes), default=0) // _TILE + 2) * _TILE

    def place(self, scene_number: int) -> int:
        """Which of `images` that scene is, once it has a place."""
        if scene_number not in self.scene_numbers:
            scene, name = self._scenes[scene_number], self._names[scene_number]
            row, column = divmod(len(self.images), _COLUMNS)
            left, top = column * self._across, -(row + 1) * self._down
            self.images.append(SheetImage(name, scene.width, scene.height, left, top))
            self.scene_numbers.append(scene_number)
        return self.scene_numbers.index(scene_number)


def find_images(images: Sequence[SheetImage], scenes: Sequence[Scene]) -> list[int]:
    """For each image, which of the scenes has its name and size; -1 for none."""
    numbers = scenes_named([image.name for image in images], scenes).tolist()
    sizes = {number: (scene.width, scene.height) for number, scene in enumerate(scenes)}
    return [
        number if sizes.get(number) == (image.width, image.height) else -1
        for image, number in zip(images, numbers, strict=True)
    ]


def check_on_sheet(design: Design, xy: Floats, path: Path) -> None:
    """Refuse points in the empty first row, which nothing ties to an image."""
    if not design.images:
        return
    first = design.images[0]
    if astray := int((xy[:, 1] > first.top + _TILE).sum()):
        raise LabelError(
            f"{astray:,} points of {path} are in the coordinates of an image opened by itself, so "
            f"they are on none of the review's images. Delete them, and mark objects over its "
            f"layer {LAYER}."
        )


def shown_tiles(design: Design) -> list[list[Rect]]:
    """For each image, the parts that the review shows, in its pixels and row by row."""
    corners: list[set[tuple[int, int]]] = [set() for _ in design.images]
    for draw in design.draws:
        assert draw.image is not None
        image = design.images[draw.image]
        (left, bottom), (right, top) = image.to_pixels(np.reshape(draw.bounds, (2, 2)))
        rows = _tile_starts(top, bottom, image.height)
        columns = _tile_starts(left, right, image.width)
        corners[draw.image].update((row, column) for row in rows for column in columns)
    return [
        [
            Rect(x, y, min(x + _TILE, image.width), min(y + _TILE, image.height))
            for y, x in sorted(own)
        ]
        for image, own in zip(design.images, corners, strict=True)
    ]


def _tile_starts(low: float, high: float, size: int) -> range:
    first = max(0, int(low) - _SURROUNDINGS) // _TILE * _TILE
    return range(first, min(size, int(high) + _SURROUNDINGS), _TILE)


def write_sheet(geopackage: Path, design: Design, scenes: Sequence[Scene]) -> None:
    """Replace the file's raster layer. `scenes` are the design's images, and may be none."""
    if geopackage.exists():
        _remove_sheet(geopackage)
    if not design.images:
        return
    top, shown = design.images[0].top, shown_tiles(design)
    profile = {
        "width": max(image.left + image.width for image in design.images),
        "height": max(top - image.top + image.height for image in design.images),
        "transform": rasterio.Affine(1, 0, 0, 0, -1, top),
        "count": 3,
        "dtype": "uint8",
        "append_subdataset": "YES",
        "raster_table": LAYER,
        "tile_format": "JPEG",
        "quality": _QUALITY,
    }
    with (
        gdal_settings(available_cores()),
        path_to_write(geopackage) as plain,
        rasterio.open(plain, "w", "GPKG", **profile) as sheet,
    ):
        for image, scene, tiles in zip(design.images, scenes, shown, strict=True):
            windows = View.to_look_at(scene).read_windows(tiles)
            for tile, pixels in zip(tiles, windows, strict=True):
                colours = pixels.data if len(pixels.data) == 3 else pixels.data[[0, 0, 0]]
                colours = np.maximum(colours, 1)  # GDAL would leave out a tile of zeros.
                column, row = image.left + tile.left, top - image.top + tile.top
                sheet.write(colours, window=Window(column, row, tile.width, tile.height))
    # GDAL does not report a disk that fills while it closes the file.
    with closing(sqlite3.connect(geopackage.absolute())) as db:
        [(written,)] = db.execute(f"SELECT count(*) FROM {LAYER}")
    if written != sum(map(len, shown)):
        raise OSError(errno.EIO, "its images came out incomplete")


def copy_sheet(source: Path, db: sqlite3.Connection) -> None:
    """Replace the tiles of an open review with those that `write_sheet` wrote to `source`."""
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (LAYER,)).fetchall():
        return  # The person has deleted the layer.
    db.execute("ATTACH ? AS sheet", (source.absolute().as_uri(),))
    own = f"WHERE table_name = '{LAYER}'"
    extent = "min_x, min_y, max_x, max_y"
    db.execute(f"DELETE FROM main.{LAYER}")
    for listing in ("gpkg_contents", "gpkg_tile_matrix_set"):
        wider = f"SELECT {extent} FROM sheet.{listing} {own}"
        db.execute(f"UPDATE main.{listing} SET ({extent}) = ({wider}) {own}")
    db.execute(f"DELETE FROM main.gpkg_tile_matrix {own}")
    db.execute(f"INSERT INTO main.gpkg_tile_matrix SELECT * FROM sheet.gpkg_tile_matrix {own}")
    db.execute(f"INSERT INTO main.{LAYER} SELECT * FROM sheet.{LAYER}")


def _remove_sheet(geopackage: Path) -> None:
    """Neither rasterio nor pyogrio can delete a raster layer."""
    with closing(sqlite3.connect(geopackage.absolute())) as db, db:
        tables = np.ravel(db.execute("SELECT name FROM sqlite_master").fetchall()).tolist()
        if LAYER not in tables:
            return
        db.execute(f"DROP TABLE {LAYER}")
        for listing in ("tile_matrix", "tile_matrix_set", "metadata_reference", "contents"):
            if f"gpkg_{listing}" in tables:
                db.execute(f"DELETE FROM gpkg_{listing} WHERE table_name = ?", (LAYER,))
