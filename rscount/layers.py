"""Reading vector layers that users bring: labels and areas of interest."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from rscount import limits
from rscount.errors import LabelError, reason
from rscount.imagery.files import PathLike
from rscount.imagery.georeference import LON_LAT, Georeference, on_earth, same_crs
from rscount.imagery.shapes import areas_of

if TYPE_CHECKING:
    import pyarrow as pa

LAYER_ENDINGS = frozenset(
    {".geojson", ".geojsonl", ".json", ".gpkg", ".shp", ".fgb", ".kml", ".gml", ".sqlite", ".tab"}
)
_CSV_POINTS = {"X_POSSIBLE_NAMES": "longitude,x", "Y_POSSIBLE_NAMES": "latitude,y"}
Aoi = PathLike | Sequence[float]
"""A polygon layer, or left, bottom, right and top as numbers or as text."""


@dataclass(frozen=True)
class Layer:
    geometries: NDArray[Any]
    """Valid and two-dimensional; None where a feature has no geometry."""
    crs: str | None
    table: "pa.Table"
    """Its fields."""


def split_layer_name(source: PathLike) -> tuple[Path, str | None]:
    """QGIS writes one layer of a file as `file.gpkg|layername=trees`."""
    path, _, name = os.fspath(source).partition("|layername=")
    return Path(path), name or None


def check_label_file(path: Path) -> None:
    if not path.exists():
        raise LabelError(f"{path} does not exist. Check the path.")
    if path.stat().st_size > limits.LABEL_FILE_BYTES:
        raise LabelError(
            f"{path} is over the limit of {limits.LABEL_FILE_BYTES >> 20:,} MB for a label file. "
            "Clip it to the imagery."
        )


def read_layer(source: PathLike) -> Layer:
    import pyogrio  # It brings pandas with it: half a second that counting rarely needs.

    path, name = split_layer_name(source)
    check_label_file(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Notes on Z and M values, which are dropped.
            if name is None and path.suffix.lower() not in (".geojson", ".json", ".shp", ".csv"):
                name = _only_layer(path, pyogrio.list_layers(path))
            how = _CSV_POINTS if path.suffix.lower() == ".csv" else {}
            meta, table = pyogrio.read_arrow(path, layer=name, **how)
            table.validate(full=True)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, ValueError) as error:
        why = reason(error).split("; It might help")[0]
        raise LabelError(f"Cannot read {path}: {why}. Check that QGIS can open it.") from error
    column = meta["geometry_name"] or "wkb_geometry"
    if column not in table.column_names:
        raise LabelError(f"{path} has no geometry. Give a point or polygon layer.")
    with np.errstate(invalid="ignore"):
        geometries = shapely.force_2d(shapely.from_wkb(table[column].to_numpy(), on_invalid="fix"))
    xy, owner = shapely.get_coordinates(geometries, return_index=True)
    geometries[owner[~np.isfinite(xy).all(1)]] = None
    geometries = shapely.make_valid(geometries)
    crs = on_earth(meta["crs"] or (LON_LAT if how and "longitude" in table.column_names else None))
    # GDAL calls any GeoJSON without a CRS longitude and latitude, even one in metres.
    if same_crs(crs, LON_LAT) and (np.abs(shapely.get_coordinates(geometries)) > (360, 90)).any():
        crs = None
    return Layer(geometries, crs, table.drop_columns(column))


def _only_layer(path: Path, listing: NDArray[Any]) -> str | None:
    names = [str(name) for name, geometry in listing if geometry is not None]
    if len(names) > 1:
        raise LabelError(
            f"{path} has several layers ({', '.join(names)}). "
            f'Name one, as in "{path}|layername={names[0]}".'
        )
    return names[0] if names else None


@dataclass(frozen=True)
class Area:
    """An area of interest."""

    shape: BaseGeometry
    crs: str | None
    file: Path | None = None

    def in_pixels(self, raster: Georeference) -> BaseGeometry:
        """The part of the area that is on a raster."""
        frame = shapely.box(0, 0, raster.width, raster.height)
        return areas_of(raster.shape_to_pixels(self.shape, self.crs) & frame)


def read_area(aoi: Aoi, rasters: Sequence[Georeference]) -> Area:
    """A box is in the first raster's CRS, or in longitude and latitude if only that fits."""
    bounds = _as_bounds(aoi)
    if bounds is None:
        assert isinstance(aoi, str | os.PathLike)
        layer = read_layer(aoi)
        drawn = shapely.GeometryCollection([g for g in layer.geometries if g is not None])
        shape = shapely.union_all(shapely.get_parts(areas_of(drawn)))
        if shape.is_empty:
            raise LabelError(f"{aoi} has no polygons. Draw the area of interest as polygons.")
        readings = [Area(shape, layer.crs, split_layer_name(aoi)[0])]
    else:
        readings = [Area(shapely.box(*bounds), crs) for crs in (rasters[0].crs, LON_LAT)]
    for area in readings:
        if any(not area.in_pixels(raster).is_empty for raster in rasters):
            return area
    raise LabelError(
        f"The area of interest ({describe_bounds(readings[0].shape.bounds)}) misses the imagery "
        f"({describe_bounds(rasters[0].outline().bounds)}). Check its coordinates and CRS."
    )


def _as_bounds(aoi: Aoi) -> tuple[float, float, float, float] | None:
    if isinstance(aoi, os.PathLike):
        return None
    try:
        numbers = [float(part) for part in (aoi.split(",") if isinstance(aoi, str) else aoi)]
    except ValueError:
        return None
    if len(numbers) != 4 or not np.isfinite(numbers).all():
        raise LabelError(f"The box {aoi} needs four numbers: left,bottom,right,top.")
    left, bottom, right, top = numbers
    return left, bottom, right, top


def describe_bounds(bounds: Sequence[float]) -> str:
    left, bottom, right, top = bounds
    return f"x {left:.9g} to {right:.9g}, y {bottom:.9g} to {top:.9g}"
