"""What `rscount.predict` returns, made from the finished blocks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rscount.counting.decoding import Detections
from rscount.counting.mosaic import Mosaic
from rscount.counting.spool import Spool
from rscount.imagery.chip_mosaic import ChipMosaic, ChipPoints
from rscount.imagery.files import short_names
from rscount.imagery.georeference import Georeference
from rscount.imagery.pixels import Floats, Rect
from rscount.imagery.scene import Scene
from rscount.imagery.scene_ground import SceneGround
from rscount.imagery.view import View
from rscount.model.file import Model
from rscount.vector.point_table import PointTable


@dataclass(frozen=True)
class SceneCount:
    scene: str
    count: int
    classes: dict[str, int]
    area_km2: float | None
    """Surveyed ground that no earlier scene counted; None without a pixel size."""
    bands: tuple[int, ...]
    pixel_size: tuple[float, float] | None
    scale: tuple[float, float]
    """How the scene was resized for the model, across and down."""
    scale_is_found: bool
    """Whether that was worked out from the imagery, for want of two pixel sizes to compare."""
    coordinates: str
    """`map`, `map, no CRS` or `pixels`."""
    web_tile: str | None = None
    """The `z/x/y` that it was placed at, if its name is all the georeference that it has."""


def files_of(views: Sequence[View]) -> list[tuple[Scene, View]]:
    """Each raster that points name, in the order of `scene`, with the view that counted it."""
    files = [(chip, view) for view in views for chip in view.scene.chips]
    return sorted(files, key=lambda file: file[0].number)


def file_views(views: Sequence[View]) -> list[View]:
    """A view of each of `files_of` on its own, in which points' `col` and `row` hold."""
    for view in views:
        if isinstance(view.scene, ChipMosaic):
            view.scene.lend_tone()
    return [view if chip is view.scene else view.of(chip) for chip, view in files_of(views)]


def tally_scenes(mosaic: Mosaic, spool: Spool, model: Model) -> tuple[PointTable, list[SceneCount]]:
    """The final points, in the output's CRS, and each raster's share."""
    classes, files = model.card.classes, files_of(mosaic.views)
    names = short_names([chip.name for chip, _ in files])
    row_of = {chip: row for row, (chip, _) in enumerate(files)}
    table = PointTable(classes, names, mosaic.crs)
    tallies, areas = np.zeros((len(files), len(classes)), int), np.full(len(files), np.nan)
    for index, view in enumerate(mosaic.views):
        scene = view.scene
        rows = np.array([row_of[chip] for chip in scene.chips])
        metres_a_pixel = view.metres_a_pixel or np.nan
        points, square_metres = mosaic.settle(spool, index)
        for found in points:
            chip, pixels, xy = _locate(found, view, mosaic.crs)
            sizes = found["size"] * metres_a_pixel
            table.append(rows[chip], xy, pixels, found["score"], found["class"], size=sizes)
            np.add.at(tallies, (rows[chip], found["class"]), 1)
        if square_metres is not None:
            areas[rows] = square_metres / 1e6
        if square_metres and isinstance(scene, ChipMosaic):
            areas[rows] *= _shares_of_ground(scene, mosaic.own_ground(spool, index))
    counts = [
        SceneCount(
            scene=name,
            count=sum(tally),
            classes=dict(zip(classes, tally, strict=True)),
            area_km2=None if np.isnan(area) else area,
            bands=view.bands,
            pixel_size=view.scene.georeference.pixel_size,
            scale=(float(view.scale[0]), float(view.scale[1])),
            scale_is_found=view.scale_is_found,
            coordinates=_kind_of_coordinates(chip.georeference),
            web_tile=chip.web_tile,
        )
        for name, (chip, view), tally, area in zip(
            names, files, tallies.tolist(), areas.tolist(), strict=True
        )
    ]
    return table, counts


def _locate(found: Detections, view: View, crs: str | None) -> ChipPoints:
    scene, pixels = view.scene, view.to_scene(found["xy"])
    if not isinstance(scene, ChipMosaic):
        xy = scene.georeference.to_map(pixels, crs)
        return ChipPoints(np.zeros(len(pixels), np.intp), pixels, xy)
    points = scene.locate(pixels)
    return points._replace(xy=scene.georeference.in_crs(points.xy, crs))


def _shares_of_ground(scene: ChipMosaic, ground: SceneGround) -> Floats:
    """The share of a mosaic's surveyed area that each chip is the first to hold."""
    view, areas = ground.view, np.zeros(len(scene.chips))
    corners = view.from_scene(scene.edges.reshape(-1, 2).astype(float)).reshape(-1, 2, 2)
    in_view = np.hstack([corners.min(1), corners.max(1)])
    for block in ground.blocks:
        rect, unclaimed = block.rect, block.mask()
        block_corners = view.to_scene(np.reshape(rect, (2, 2)).astype(float))
        chips = scene.chips_in([*block_corners.min(0), *block_corners.max(0)])
        parts = in_view[chips].clip(rect[:2] * 2, rect[2:] * 2)
        centre = (rect.left + rect.right) / 2, (rect.top + rect.bottom) / 2
        # A chip's edges fall within the model's pixels, which tell only how much of it is ground.
        part_areas = (parts[:, 2:] - parts[:, :2]).prod(1) * (view.ground_area(1, centre) or 0)
        for chip, part, area in zip(
            chips, np.rint(parts).astype(int).tolist(), part_areas, strict=True
        ):
            mask = unclaimed[Rect(*part).within(rect)]
            areas[chip] += area * np.count_nonzero(mask) / max(mask.size, 1)
            mask[:] = False
    return areas / (float(areas.sum()) or 1)


def _kind_of_coordinates(raster: Georeference) -> str:
    if raster.crs:
        return "map"
    return "pixels" if raster.kind == "none" else "map, no CRS"
