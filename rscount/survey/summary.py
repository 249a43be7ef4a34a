"""`rscount.summarize`: tally a point layer by zone, without counting again."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rscount.aoi import Aoi
from rscount.errors import LabelError, SettingError
from rscount.imagery.files import PathLike
from rscount.layers import split_layer_name
from rscount.outputs.formats import check_format
from rscount.outputs.workspace import Workspace
from rscount.outputs.zones import publish_zones
from rscount.survey.points import read_points
from rscount.survey.surveyed import surveyed_ground
from rscount.survey.zones import ZoneCounts, Zones

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Summary:
    count: int
    classes: dict[str, int]
    zones: ZoneCounts
    output: Path | None

    def to_dict(self) -> dict[str, Any]:
        return {
            "count": self.count,
            "classes": self.classes,
            **self.zones.to_dict(),
            "output": self.output and str(self.output),
        }


def summarize(
    points: PathLike,
    zones: PathLike,
    output: PathLike | None = None,
    *,
    scenes: PathLike | Iterable[PathLike] = (),
    aoi: Aoi | None = None,
    gsd: float | None = None,
    overwrite: bool = False,
) -> Summary:
    """`scenes` and `aoi`, as they were counted, say which ground was surveyed."""
    path = None if output is None else Path(output)
    if path is not None:
        check_format(path)
    if aoi is not None and not scenes:
        raise SettingError("--aoi narrows the ground of a scene. Name that with --scene.")
    workspace = Workspace(path, overwrite=overwrite)
    table, polygons = read_points(points), Zones(zones)
    ground, files = surveyed_ground(scenes, aoi, gsd) if scenes else (None, [])
    workspace.check([split_layer_name(points)[0], polygons.file, *files])
    if ground is not None:
        polygons.check_overlap(ground)
    counts = polygons.count(table, ground)
    if ground is None:
        if 0 < table.count == counts.outside:
            raise LabelError(f"No point of {points} is in a zone. Check the CRS of both.")
        log.warning("Points do not say which ground was surveyed. For areas, pass --scene.")
    if path is not None:
        publish_zones(counts, path, overwrite=overwrite)
    return Summary(table.count, table.class_counts(), counts, path)
