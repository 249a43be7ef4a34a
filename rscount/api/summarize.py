"""`rscount.summarize`: tally a point layer by zone, without counting again."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rscount.errors import LabelError, SettingError
from rscount.imagery.files import PathLike
from rscount.imagery.ground import Overlap, check_overlap_setting
from rscount.publishing.workspace import Workspace
from rscount.publishing.zones import publish_zones
from rscount.support.result import Result
from rscount.survey.surveyed import points_on_ground, surveyed_ground
from rscount.survey.zones import ZoneCounts, Zones
from rscount.vector.aoi import Aoi
from rscount.vector.layers import split_layer_name
from rscount.vector.point_reading import read_points
from rscount.vector.point_writing import check_format

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Summary(Result):
    """Points tallied by zone."""

    count: int
    classes: dict[str, int]
    zones: ZoneCounts
    output: Path | None
    off_ground: int = 0
    """Points that are not on the surveyed ground, and are in none of the figures."""
    has_recorded_aoi: bool = False
    """Whether the ground was narrowed to the area of interest that the points recorded."""
    notes: tuple[str, ...] = ()
    """What was guessed about the points."""

    def _headline(self) -> dict[str, object]:
        return {
            "count": self.count,
            "classes": self.classes,
            "zones": len(self.zones.layer.geometries),
            "outside_zones": self.zones.outside,
            "output": self.output,
        }

    def to_dict(self) -> dict[str, Any]:
        return {
            "count": self.count,
            "classes": self.classes,
            **self.zones.to_dict(),
            "off_ground": self.off_ground,
            "has_recorded_aoi": self.has_recorded_aoi,
            "notes": list(self.notes),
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
    overlap: Overlap | None = None,
    overwrite: bool = False,
) -> Summary:
    """Tally a point layer by zone, as it is now.

    Args:
        points: A point layer, a CSV or a `Prediction`, which also supplies `scenes`.
        zones: A polygon layer.
        output: Where to write the zones with their counts, as a layer or CSV.
        scenes: The imagery that was counted. With it, zones get areas and densities.
        aoi: Tally only the points and the ground inside it. The count's own is applied anyway,
            where the points recorded it.
        gsd: The pixel size of scenes that have no georeference.
        overlap: How scenes of the same ground were counted, where the points did not record it.
        overwrite: Whether to replace `output`.
    """
    path = None if output is None else Path(output)
    if path is not None:
        check_format(path)
    if aoi is not None and not scenes:
        raise SettingError("--aoi narrows the ground of a scene. Name that with --scene.")
    workspace = Workspace(path, overwrite=overwrite)
    table, polygons = read_points(points), Zones(zones)
    record, total = table.record, table.count
    ground, files = surveyed_ground(scenes, aoi, gsd, record, overlap) if scenes else (None, [])
    workspace.check([split_layer_name(points)[0], polygons.file, *files])
    if ground is not None:
        opened = [part.view.scene for part in ground.parts]
        check_overlap_setting((record and record.overlap) or overlap, opened, ground.contacts)
        polygons.check_overlap(ground)
        table = points_on_ground(table, ground, points)
    counts = polygons.count(table, ground)
    if ground is None:
        if 0 < table.count == counts.outside:
            raise LabelError(f"No point of {points} is in a zone. Check the CRS of both.")
        log.warning("Only the imagery shows which ground was surveyed. For areas, pass --scene.")
    if path is not None:
        publish_zones(counts, path, overwrite=overwrite)
    has_recorded_aoi = ground is not None and record is not None and record.aoi is not None
    off_ground = total - table.count
    return Summary(
        table.count, table.class_counts(), counts, path, off_ground, has_recorded_aoi, table.notes
    )
