"""What `rscount.predict` returns."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rscount.imagery.selection import LeftOut
from rscount.model.file import Model
from rscount.vector.point_table import PointTable

if TYPE_CHECKING:
    import geopandas

    from rscount.survey.zones import ZoneCounts
from rscount.counting.results import SceneCount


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
    notes: tuple[str, ...] = ()
    """What was guessed about the area of interest."""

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
            "notes": list(self.notes),
            "model": self.model.name,
            "output": self.output and str(self.output),
            "seconds": round(self.seconds, 3),
        } | (self.zones.to_dict() if self.zones else {})
