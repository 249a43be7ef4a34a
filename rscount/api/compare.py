"""`rscount.compare`: match counted points to a layer of objects that are already known."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rscount import limits
from rscount.errors import SettingError
from rscount.imagery.files import PathLike
from rscount.publishing.features import publish_points
from rscount.publishing.workspace import Workspace
from rscount.support.result import Result
from rscount.support.units import Length
from rscount.survey.comparison.counted import Counted, GroundSource, read_counted
from rscount.survey.comparison.features import Features, list_features
from rscount.survey.comparison.known import KnownLayer
from rscount.survey.comparison.matching import WIDEST_POINT_RADIUS, match
from rscount.survey.comparison.shift import REACH
from rscount.survey.zones import unused_name
from rscount.vector.aoi import Aoi
from rscount.vector.point_writing import check_format
from rscount.vector.styles import comparison_style

if TYPE_CHECKING:
    import geopandas

log = logging.getLogger(__name__)

_AMBIGUOUS = (
    "The objects stand in a regular pattern, so several shifts fit, and the shortest is taken. "
    "Check it on the map."
)


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    matched: int
    """Points that have a known object."""
    new: int
    """Points that have none."""
    missing: int
    """Known objects on surveyed ground that have no point."""
    new_on_known: int
    """New points that are at a known object which has another point."""
    shift: tuple[float, float] | None
    """How far east and north of the imagery the known layer lies; None if it is not shifted."""
    radius: dict[str, float]
    """The radius for known `points` and for `footprints`, where the layer has them."""
    unit: str
    """Of the shift, the radius and the distances: `m`, or `px` where there is no CRS."""
    ground: GroundSource
    """What showed the surveyed ground: `scene`, `record`, `aoi` or `points`."""
    off_ground: int
    """Points that are not on that ground, and are in none of the figures."""
    notes: tuple[str, ...]
    """What was guessed."""
    output: Path | None
    _features: Features = field(compare=False)

    @cached_property
    def points(self) -> geopandas.GeoDataFrame:
        """The rows of the output, each with its `status`."""
        import geopandas

        fields, xy, crs, _ = self._features
        frame = fields.to_pandas()
        geometry = unused_name("geometry", fields.column_names)
        frame[geometry] = geopandas.points_from_xy(xy[:, 0], xy[:, 1], crs=crs)
        return geopandas.GeoDataFrame(frame, geometry=geometry)

    def _headline(self) -> dict[str, object]:
        names = ("matched", "new", "missing", "shift", "output")
        return {name: getattr(self, name) for name in names}

    def to_dict(self) -> dict[str, Any]:
        return {
            "matched": self.matched,
            "new": self.new,
            "missing": self.missing,
            "new_on_known": self.new_on_known,
            "shift": self.shift and {"east": self.shift[0], "north": self.shift[1]},
            "radius": self.radius,
            "unit": self.unit,
            "ground": self.ground,
            "off_ground": self.off_ground,
            "notes": list(self.notes),
            "output": self.output and str(self.output),
        }


def compare(
    points: PathLike,
    known: PathLike,
    output: PathLike | None = None,
    *,
    radius: str | None = None,
    scenes: PathLike | Iterable[PathLike] = (),
    aoi: Aoi | None = None,
    classes: str | Sequence[str] = (),
    shift: bool = True,
    overwrite: bool = False,
) -> Comparison:
    """Match counted points, one to one, to known points or footprints.

    This finds where a register and the imagery disagree. It is not change detection: two counts of
    the same ground differ far more by the model's errors than by what was built or felled.

    >>> result = rscount.compare("points.gpkg", "register.gpkg", "comparison.gpkg")
    >>> result.matched, result.new, result.missing

    Args:
        points: A point layer or CSV, as `predict` wrote it.
        known: A layer or CSV of points or footprints, in any CRS.
        output: Where to write the new, missing and matched objects, as a styled layer or CSV.
        radius: How far a point may be from its known object, such as "3m". By default 1 m from a
            footprint, and two thirds of the objects' usual spacing from a point.
        scenes: The imagery that was counted, which shows the surveyed ground. By default it is
            looked for beside the points and in the current folder.
        aoi: Compare only inside this polygon layer or box.
        classes: The classes of points to compare. By default all of them.
        shift: Whether to look for a shift of the whole known layer, and take it out.
        overwrite: Whether to replace `output`.
    """
    path = None if output is None else Path(output)
    if path is not None:
        check_format(path)
    length = None if radius is None else Length.parse(radius)
    workspace = Workspace(path, overwrite=overwrite)
    layer = KnownLayer(known)
    names = [classes] if isinstance(classes, str) else classes
    counted = read_counted(points, scenes, aoi, names, layer.crs)
    workspace.check([layer.file, *counted.files])

    local = counted.local
    reach = None if length is None else _on_map(length, counted)
    margin = REACH + (reach or WIDEST_POINT_RADIUS)
    objects = layer.objects_near(counted.span(), margin, local, [counted.imagery_crs, counted.crs])
    matching = match(
        counted.xy,
        counted.table.records()["score"],
        objects,
        local,
        spacing=counted.spacing,
        radius=reach,
        may_shift=shift,
    )
    features = list_features(counted, objects, matching)
    if path is not None:
        style = comparison_style()
        publish_points(features.fields, features.xy, features.crs, style, path, overwrite=overwrite)

    notes = (*counted.notes, *objects.notes)
    if matching.shift.is_ambiguous:
        log.warning("%s", _AMBIGUOUS)
        notes += (_AMBIGUOUS,)
    offset = matching.shift.offset
    east, north = offset.round(2).tolist()
    new_on_known = counted.is_in_aoi & (matching.partners < 0) & np.isfinite(matching.distances)
    return Comparison(
        matched=features.counts["matched"],
        new=features.counts["new"],
        missing=features.counts["missing"],
        new_on_known=int(new_on_known.sum()),
        shift=(east, north) if offset.any() else None,
        radius={kind: round(own, 2) for kind, own in matching.radii.items()},
        unit=local.unit,
        ground=counted.ground_source,
        off_ground=counted.off_ground,
        notes=notes,
        output=path,
        _features=features,
    )


def _on_map(radius: Length, counted: Counted) -> float:
    if radius.unit == counted.local.unit:
        amount = radius.amount
    elif radius.unit == "m":
        raise SettingError("The points have no CRS, so give --radius in their own units, as 10px.")
    elif counted.pixel_size is None:
        raise SettingError("A --radius in pixels needs --scene. Pass that, or give it in metres.")
    else:
        amount = radius.amount * counted.pixel_size
    if amount > limits.COMPARED_RADIUS:
        raise SettingError(
            f"--radius {radius} is over the limit of {limits.COMPARED_RADIUS:,} "
            f"{counted.local.unit}. Give about the size of one object."
        )
    return amount
