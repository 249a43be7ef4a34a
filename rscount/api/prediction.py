"""What `rscount.predict` returns."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rscount import limits
from rscount.counting.agreement import Recheck
from rscount.counting.results import SceneCount
from rscount.errors import SettingError
from rscount.imagery.files import PathLike, gdal_settings
from rscount.imagery.selection import LeftOut
from rscount.imagery.view import View
from rscount.model.file import Model, bundled_models
from rscount.support.machine import available_cores
from rscount.support.result import Result
from rscount.vector.point_table import PointTable

if TYPE_CHECKING:
    import geopandas
    from PIL import Image

    from rscount.survey.zones import ZoneCounts

_FINE_METRES = 0.295
"""Finer than 30 cm, allowing for the rounding of a resized scene."""
_PICTURE_SIDE = 1600
"""Pixels: about as wide as a laptop's screen."""


@dataclass(frozen=True, repr=False)
class Prediction(Result):
    """The objects that were counted, and where."""

    scenes: list[SceneCount]
    model: Model
    output: Path | None
    seconds: float
    table: PointTable
    zones: ZoneCounts | None = None
    left_out: list[LeftOut] = field(default_factory=list)
    """The files that were found with the scenes, but are not imagery or were named twice."""
    notes: tuple[str, ...] = ()
    """What was guessed about the area of interest."""
    sources: Sequence[PathLike] = ()
    """The rasters, folders and URLs that were given, so that this result can stand for them."""
    gsd: float | None = None
    views: Sequence[View] = ()
    recheck: Recheck = field(default_factory=Recheck)

    @property
    def agreement(self) -> float | None:
        """From 0 to 1: how well a sample's points agree with those of a turned copy."""
        return self.recheck.agreement

    @property
    def warnings(self) -> list[str]:
        """Why the count should not be trusted, with what to do; empty where nothing shows that."""
        doubt = self.recheck.doubt
        if doubt is None:
            return []
        return [
            f"Do not trust this count: {doubt}, so the model does not know this imagery. Check the "
            "pixel size and the bands. Then correct a few plots with `rscount check`, which learns "
            "from them and gives the true total."
        ]

    @property
    def advice(self) -> str | None:
        """Names a bundled model that suits this imagery better, if one does."""
        bundled, card = bundled_models(), self.model.card
        if self.model.path not in (bundled.get("trees"), bundled.get("trees-nir")) or not card.gsd:
            return None
        if all(card.gsd * max(scene.scale) >= _FINE_METRES for scene in self.scenes):
            return None
        return (
            f"{self.model.name} knows town trees in {card.gsd:g} m imagery. For imagery as fine as "
            "this, --model crowns is better, in forest and plantations too."
        )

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
    def points(self) -> geopandas.GeoDataFrame:
        """One row a point: `class`, `score`, `scene`, `col`, `row` and its geometry."""
        return self.table.to_frame()

    def picture(self, size: int = _PICTURE_SIDE) -> Image.Image:
        """The points over the imagery, which is read again.

        Args:
            size: The most pixels a side. Imagery is never enlarged.
        """
        from rscount.reports.picture import draw_picture

        if not (isinstance(size, Integral) and 0 < size <= limits.PICTURE_SIDE):
            raise SettingError(f"size= must be 1 to {limits.PICTURE_SIDE} pixels, not {size!r}.")
        with gdal_settings(available_cores()):
            return draw_picture(self.table, self.views, int(size))

    def _headline(self) -> dict[str, object]:
        return {
            "count": self.count,
            "classes": self.classes,
            "area_km2": self.area_km2,
            "scenes": self.scenes[0].scene if len(self.scenes) == 1 else len(self.scenes),
            "model": self.model.name,
            "output": self.output,
        }

    def to_dict(self) -> dict[str, Any]:
        return {
            "count": self.count,
            "classes": self.classes,
            "area_km2": self.area_km2,
            "agreement": self.agreement and round(self.agreement, 3),
            "warnings": self.warnings,
            "advice": self.advice,
            "scenes": [asdict(scene) for scene in self.scenes],
            "left_out": [asdict(entry) for entry in self.left_out],
            "notes": list(self.notes),
            "model": self.model.name,
            "output": self.output and str(self.output),
            "seconds": round(self.seconds, 3),
        } | (self.zones.to_dict() if self.zones else {})
