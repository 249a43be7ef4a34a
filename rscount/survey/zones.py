"""The count, the surveyed area and the density in each polygon of a layer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from rscount.aoi import describe_bounds
from rscount.errors import LabelError
from rscount.imagery.files import PathLike
from rscount.imagery.georeference import reproject
from rscount.imagery.ground import Ground
from rscount.imagery.pixels import Floats
from rscount.imagery.shapes import areas_of
from rscount.layers import Layer, read_layer, split_layer_name
from rscount.outputs.points import PointTable

if TYPE_CHECKING:
    import geopandas

_SLIVER = 1e-6
"""Coverage below this is rounding along a shared edge."""
_PIECES = 64
"""Long edges are cut into this many, since they bend in another CRS."""


class Polygons:
    """Finds the polygons that hold points. A point on a shared border goes to the first."""

    def __init__(self, shapes: NDArray[Any]) -> None:
        shapely.prepare(shapes)
        self._shapes, self._tree = shapes, shapely.STRtree(shapes)

    def holding(self, xy: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Pairs of a point and a polygon."""
        points, polygons = self._tree.query(np.asarray(shapely.points(xy)))
        touches = shapely.intersects_xy(self._shapes[polygons], xy[points])
        points, polygons = points[touches], polygons[touches]
        shared = np.flatnonzero(np.bincount(points, minlength=len(xy))[points] > 1)
        border = shared[~shapely.contains_xy(self._shapes[polygons[shared]], xy[points[shared]])]
        border = border[np.lexsort((polygons[border], points[border]))]
        repeats = border[1:][np.diff(points[border]) == 0]
        return np.delete(points, repeats), np.delete(polygons, repeats)


@dataclass(frozen=True)
class ZoneCounts:
    layer: Layer
    figures: dict[str, pa.Array]  # type: ignore[type-arg]
    """`count`, `area_km2`, `coverage`, `per_ha`, and `count_CLASS` for each of several classes."""
    outside: int
    """Points that are in no zone."""

    @cached_property
    def table(self) -> pa.Table:
        """The zones' own fields, then the figures under names that those do not use."""
        table = self.layer.table
        for name, column in self.figures.items():
            table = table.append_column(unused_name(name, table.column_names), column)
        return table

    def names(self) -> list[str]:
        """For people: each zone's name field, else its first text field, else its number."""
        own = self.layer.table
        texts = [f.name for f in own.schema if pa.types.is_string(f.type)]
        field = min(texts, key=lambda name: "name" not in name.lower(), default=None)
        values = [None] * len(self.layer.geometries) if field is None else own[field].to_pylist()
        return [str(value or number) for number, value in enumerate(values, 1)]

    def rows(self) -> list[dict[str, Any]]:
        return pa.table({"zone": self.names(), **self.figures}).to_pylist()

    def to_dict(self) -> dict[str, Any]:
        return {"zones": self.rows(), "outside_zones": self.outside}

    def to_frame(self) -> "geopandas.GeoDataFrame":
        import geopandas

        fields, layer = self.table.to_pandas(), self.layer
        return geopandas.GeoDataFrame(fields, geometry=layer.geometries, crs=layer.crs)


def unused_name(name: str, taken: list[str]) -> str:
    lowered = {other.lower() for other in taken}
    names = (name, *(f"{name}_{number}" for number in range(2, len(taken) + 3)))
    return next(each for each in names if each.lower() not in lowered)


class Zones:
    def __init__(self, source: PathLike) -> None:
        self.file, self._layer = split_layer_name(source)[0], read_layer(source)
        self._shapes = shapes = self._layer.geometries.copy()
        mixed = shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION
        shapes[mixed] = [areas_of(shape) for shape in shapes[mixed]]
        shapes[~(shapely.area(shapes) > 0)] = None
        if shapely.is_missing(shapes).all():
            raise LabelError(f"{source} has no polygons. Give the zones as a polygon layer.")

    def check_overlap(self, ground: Ground) -> None:
        if not self._surveyed(ground)[1].any():
            raise LabelError(
                f"The zones ({describe_bounds(shapely.total_bounds(self._shapes).tolist())}) miss "
                f"the imagery ({describe_bounds(ground.shape.bounds)}). Check their CRS."
            )

    def count(self, points: PointTable, ground: Ground | None) -> ZoneCounts:
        """Without `ground`, nothing says how much of a zone was surveyed."""
        shape = len(self._shapes), len(points.classes)
        counts, inside, polygons = np.zeros(shape, np.int64), 0, Polygons(self._shapes)
        for records in points.chunks():
            held, zones = polygons.holding(reproject(records["xy"], points.crs, self._layer.crs))
            np.add.at(counts, (zones, records["class"][held]), 1)
            inside += len(np.unique(held))

        total, is_unsurveyed = counts.sum(1), shapely.is_missing(self._shapes)
        square_metres = coverage = np.full(len(total), np.nan)
        if ground is not None:
            square_metres, coverage = self._surveyed(ground)
            is_unsurveyed |= (coverage == 0) & (total == 0)
        per_ha = total * 1e4 / np.where(square_metres > 0, square_metres, np.nan)
        measures = {"area_km2": (square_metres / 1e6).round(9), "coverage": coverage.round(4)}
        measures["per_ha"] = per_ha.round(4)
        figures: dict[str, Any] = {"count": pa.array(total, mask=is_unsurveyed)}
        figures |= {name: pa.array(own, from_pandas=True) for name, own in measures.items()}
        for name, own in zip(points.classes, counts.T, strict=True) if shape[1] > 1 else ():
            figures[f"count_{name}"] = pa.array(own, mask=is_unsurveyed)
        return ZoneCounts(self._layer, figures, points.count - inside)

    def _surveyed(self, ground: Ground) -> tuple[Floats, Floats]:
        """Square metres, and the share of each zone."""
        from_zones, unit = ground.equal_area(self._layer.crs)
        zones = _projected(self._shapes, from_zones)
        [survey] = _projected(np.array([ground.shape]), ground.equal_area(ground.crs)[0])
        shapely.prepare(survey)
        whole = np.nan_to_num(shapely.area(zones))
        area = np.where(shapely.contains_properly(survey, zones), whole, 0.0)
        partly = np.flatnonzero((area == 0) & shapely.intersects(survey, zones))
        # Cutting the survey to each zone's box first spares overlaying all of a ragged outline.
        near = [shapely.clip_by_rect(survey, *box) for box in shapely.bounds(zones[partly])]
        area[partly] = shapely.area(shapely.intersection(shapely.make_valid(near), zones[partly]))
        coverage = area / np.where(whole > 0, whole, np.inf)
        is_sliver = (coverage < _SLIVER) & (area < _SLIVER * survey.area)
        area[is_sliver] = coverage[is_sliver] = 0
        return area * (unit or np.nan), coverage


def _projected(shapes: NDArray[Any], project: Callable[[Floats], Floats]) -> NDArray[Any]:
    left, bottom, right, top = shapely.total_bounds(shapes)
    longest = np.nan_to_num(max(right - left, top - bottom), nan=1) / _PIECES
    moved = shapely.transform(shapely.segmentize(shapes, longest), project)
    moved[~np.isfinite(shapely.bounds(moved)).all(1) & ~shapely.is_empty(moved)] = None
    return np.asarray(shapely.make_valid(moved))
