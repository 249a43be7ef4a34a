"""The count, the surveyed area and the density in each polygon of a layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pyarrow as pa
import rasterio
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from rscount.errors import LabelError
from rscount.imagery.files import PathLike
from rscount.imagery.georeference import (
    Georeference,
    Shapes,
    are_by_row,
    clipped,
    reproject,
    wrapped,
)
from rscount.imagery.ground import Ground
from rscount.imagery.pixels import Floats
from rscount.imagery.scene_ground import HAIR
from rscount.imagery.shapes import areas_of, split_at_antimeridian
from rscount.vector.aoi import describe_bounds
from rscount.vector.layers import VectorLayer, read_layer, split_layer_name
from rscount.vector.point_table import PointTable

if TYPE_CHECKING:
    import geopandas

_SLIVER = 1e-6
"""Coverage below this is rounding along a shared edge."""
_STAND_IN_PIXELS = 64
"""Any size would do, since only its coordinates are used."""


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
    layer: VectorLayer
    figures: dict[str, pa.Array]
    """By field name. The first is the `count` or the `estimate`, and one is `per_ha`."""
    outside: int
    """Objects that are in no zone."""

    @cached_property
    def table(self) -> pa.Table:
        """The zones' own fields, then the figures under names that those do not use."""
        own = self.layer.table
        names: list[str] = []
        for name in [*own.column_names, *self.figures]:  # GDAL's names ignore case.
            is_taken = name.lower() in map(str.lower, names)
            names.append(unused_name(name, [*names, *own.column_names]) if is_taken else name)
        return pa.table([*own.columns, *self.figures.values()], names)

    def names(self) -> list[str]:
        """For people: each zone's name field, else its first text field, else its number."""
        own = self.layer.table
        texts = [f.name for f in own.schema if pa.types.is_string(f.type)]
        field = min(texts, key=lambda name: "name" not in name.lower(), default=None)
        values: list[Any] = [None] * len(self.layer.geometries)
        if field is not None:
            values = own[own.column_names.index(field)].to_pylist()
        return [str(value or number) for number, value in enumerate(values, 1)]

    def rows(self) -> list[dict[str, Any]]:
        return pa.table({"zone": self.names(), **self.figures}).to_pylist()

    def to_dict(self) -> dict[str, Any]:
        notes = {"zone_notes": list(self.layer.notes)} if self.layer.notes else {}
        return {"zones": self.rows(), "outside_zones": self.outside, **notes}

    def to_frame(self) -> geopandas.GeoDataFrame:
        import geopandas

        fields, layer = self.table.to_pandas(), self.layer
        return geopandas.GeoDataFrame(fields, geometry=layer.geometries, crs=layer.crs)


def unused_name(name: str, taken: list[str]) -> str:
    lowered = {other.lower() for other in taken}
    names = (name, *(f"{name}_{number}" for number in range(2, len(taken) + 3)))
    return next(each for each in names if each.lower() not in lowered)


class Zones:
    def __init__(self, source: PathLike) -> None:
        self.file, self.layer = split_layer_name(source)[0], read_layer(source)
        self.shapes = shapes = self.layer.geometries.copy()
        mixed = shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION
        shapes[mixed] = [areas_of(shape) for shape in shapes[mixed]]
        shapes[~(shapely.area(shapes) > 0)] = None
        if shapely.is_missing(shapes).all():
            raise LabelError(f"{source} has no polygons. Give the zones as a polygon layer.")

    def check_overlap(self, ground: Ground) -> None:
        """Refuse zones that cannot be placed on the scenes, or that miss them all."""
        ground.check_one_map("--zones")
        rasters = [part.view.scene.georeference for part in ground.parts]
        tree, crs = shapely.STRtree(self.shapes), self.layer.crs
        for raster in rasters:
            near = self.shapes[np.unique(tree.query(raster.surroundings(crs))[1])]
            inner = shapely.box(HAIR, HAIR, raster.width - HAIR, raster.height - HAIR)
            if len(near) and shapely.intersects(inner, raster.shapes_to_pixels(near, crs)).any():
                return
        imagery = shapely.total_bounds([raster.outline(ground.crs) for raster in rasters])
        self._refuse_as_missing(imagery.tolist())

    def _refuse_as_missing(self, imagery: Sequence[float]) -> NoReturn:
        raise LabelError(
            f"The zones ({describe_bounds(shapely.total_bounds(self.shapes).tolist())}) miss "
            f"the imagery ({describe_bounds(list(imagery))}). Check their CRS."
        )

    def on_ground(self, ground: BaseGeometry, crs: str | None, *, is_plain: bool) -> Shapes:
        """Each zone's part of an outline, in its coordinates; None where it has none.

        Args:
            ground: The outline.
            crs: That of the outline.
            is_plain: Whether it is of an image with no georeference.
        """
        if is_plain:
            up = -1 if are_by_row(self.shapes) else 1
            shapes = shapely.transform(self.shapes, lambda xy: xy * (1, up))
        else:
            raster = _raster_over(ground, crs)
            in_pixels = raster.shapes_to_pixels(self.shapes, self.layer.crs if crs else None)
            shapes = shapely.transform(in_pixels, raster.to_map)
        shapes = shapely.make_valid(shapes, method="structure")
        before = shapely.area(shapes)
        shapes = clipped(shapes, ground)
        is_surveyed = shapely.area(shapes) > _SLIVER * np.minimum(before, ground.area)
        if not is_surveyed.any():
            self._refuse_as_missing(ground.bounds)
        shapes[~is_surveyed] = None
        shapes[is_surveyed] = [areas_of(shape) for shape in shapes[is_surveyed]]
        return shapes

    def count(self, points: PointTable, ground: Ground | None) -> ZoneCounts:
        """Without `ground`, nothing says how much of a zone was surveyed."""
        crs = (self.layer.crs or points.crs) if points.crs else None
        polygons = Polygons(split_at_antimeridian(self.shapes, crs))
        is_plain = ground is not None and ground.raster.kind == "none"
        mirror = (1, -1) if is_plain and are_by_row(self.shapes) else (1, 1)
        counts, inside = np.zeros((len(self.shapes), len(points.classes)), np.int64), 0
        for records in points.chunks():
            xy = wrapped(reproject(records["xy"], points.crs, crs), 0, crs)
            held, zones = polygons.holding(xy * mirror)
            np.add.at(counts, (zones, records["class"][held]), 1)
            inside += len(np.unique(held))

        total, is_unsurveyed = counts.sum(1), shapely.is_missing(self.shapes)
        square_metres = coverage = np.full(len(total), np.nan)
        if ground is not None:
            square_metres, coverage = self._surveyed(ground)
            is_unsurveyed |= (coverage == 0) & (total == 0)
        figures: dict[str, Any] = {"count": pa.array(total, mask=is_unsurveyed)}
        figures |= area_figures(total, square_metres, coverage)
        if len(points.classes) > 1:
            for name, own in zip(points.classes, counts.T, strict=True):
                figures[f"count_{name}"] = pa.array(own, mask=is_unsurveyed)
        return ZoneCounts(self.layer, figures, points.count - inside)

    def _surveyed(self, ground: Ground) -> tuple[Floats, Floats]:
        """Square metres, and the share of each zone."""
        square_metres, coverage = ground.measure(self.shapes, self.layer.crs)
        is_sliver = (coverage < _SLIVER) & ~(square_metres > _SLIVER * np.nansum(square_metres))
        coverage[is_sliver] = 0
        return square_metres * ~is_sliver, coverage


def area_figures(
    counts: NDArray[np.int64], square_metres: Floats, coverage: Floats
) -> dict[str, Any]:
    """`area_km2`, `coverage` and `per_ha`, which are null where they are unknown."""
    per_ha = counts * 1e4 / np.where(square_metres > 0, square_metres, np.nan)
    measures = {
        "area_km2": (square_metres / 1e6).round(9),
        "coverage": coverage.round(4),
        "per_ha": per_ha.round(4),
    }
    return {name: pa.array(own, from_pandas=True) for name, own in measures.items()}


def _raster_over(shape: BaseGeometry, crs: str | None) -> Georeference:
    """A stand-in for the scene, which knows how to bring shapes from all over the Earth to it."""
    left, bottom, right, top = shape.bounds
    side = _STAND_IN_PIXELS
    transform = rasterio.Affine((right - left) / side, 0, left, 0, (bottom - top) / side, top)
    where = {"width": side, "height": side, "crs": crs, "transform": transform}
    with rasterio.open("", "w", "MEM", count=1, dtype="uint8", **where) as dataset:
        return Georeference(dataset)
