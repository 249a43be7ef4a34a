"""What `rscount.predict` returns, made from the finished blocks."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rscount.counting.mosaic import Mosaic
from rscount.counting.spool import Spool
from rscount.imagery.files import short_names
from rscount.model.file import Model
from rscount.vector.point_table import PointTable

if TYPE_CHECKING:
    pass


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


def tally_scenes(mosaic: Mosaic, spool: Spool, model: Model) -> tuple[PointTable, list[SceneCount]]:
    """The final points, in the output's CRS, and each scene's share."""
    classes, names = model.card.classes, short_names([view.scene.name for view in mosaic.views])
    table, counts = PointTable(classes, names, mosaic.crs), []
    for index, view in enumerate(mosaic.views):
        raster, tally = view.scene.georeference, np.zeros(len(classes), int)
        points, square_metres = mosaic.settle(spool, index)
        for found in points:
            pixels = view.to_scene(found["xy"])
            table.append(
                index, raster.to_map(pixels, mosaic.crs), pixels, found["score"], found["class"]
            )
            tally += np.bincount(found["class"], minlength=len(classes))
        counts.append(
            SceneCount(
                scene=names[index],
                count=int(tally.sum()),
                classes=dict(zip(classes, tally.tolist(), strict=True)),
                area_km2=None if square_metres is None else square_metres / 1e6,
                bands=view.bands,
                pixel_size=raster.pixel_size,
                scale=(float(view.scale[0]), float(view.scale[1])),
                scale_is_found=view.scale_is_found,
                coordinates="map"
                if raster.crs
                else "pixels"
                if raster.kind == "none"
                else "map, no CRS",
            )
        )
    return table, counts
