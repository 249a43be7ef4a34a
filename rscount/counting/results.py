"""What `rscount.predict` returns, made from the finished blocks."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rscount.counting.mosaic import Mosaic
from rscount.counting.spool import Spool
from rscount.imagery.files import short_names
from rscount.imagery.selection import LeftOut
from rscount.model import Model
from rscount.outputs.points import PointTable

if TYPE_CHECKING:
    import geopandas

    from rscount.survey.zones import ZoneCounts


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


@dataclass(frozen=True)
class Prediction:
    scenes: list[SceneCount]
    model: Model
    output: Path | None
    seconds: float
    table: PointTable = field(repr=False)
    zones: "ZoneCounts | None" = field(default=None, repr=False)
    left_out: list[LeftOut] = field(default_factory=list)
    """The files that were found with the scenes, but are not imagery or were named twice."""

    @property
    def count(self) -> int:
        return sum(scene.count for scene in self.scenes)

    @property
    def classes(self) -> dict[str, int]:
        names = self.model.card.classes
        return {name: sum(scene.classes[name] for scene in self.scenes) for name in names}

    @property
    def area_km2(self) -> float | None:
        areas = [scene.area_km2 for scene in self.scenes if scene.area_km2 is not None]
        return sum(areas) if len(areas) == len(self.scenes) else None

    @cached_property
    def points(self) -> "geopandas.GeoDataFrame":
        """One row a point: `class`, `score`, `scene`, `col`, `row` and its geometry."""
        return self.table.to_frame()

    def to_dict(self) -> dict[str, Any]:
        return {
            "count": self.count,
            "classes": self.classes,
            "area_km2": self.area_km2,
            "scenes": [asdict(scene) for scene in self.scenes],
            "left_out": [asdict(entry) for entry in self.left_out],
            "model": self.model.name,
            "output": self.output and str(self.output),
            "seconds": round(self.seconds, 3),
        } | (self.zones.to_dict() if self.zones else {})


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
