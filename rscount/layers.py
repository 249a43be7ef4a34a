"""Reading vector layers that users bring: labels, zones and areas of interest."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from numpy.typing import NDArray

from rscount import limits
from rscount.errors import LabelError, reason
from rscount.imagery.files import PathLike
from rscount.imagery.georeference import LON_LAT, on_earth, same_crs

if TYPE_CHECKING:
    import pyarrow as pa

LAYER_ENDINGS = frozenset(
    {".geojson", ".geojsonl", ".json", ".gpkg", ".shp", ".fgb", ".kml", ".gml", ".sqlite", ".tab"}
)
_CSV_POINTS = {"X_POSSIBLE_NAMES": "longitude,x", "Y_POSSIBLE_NAMES": "latitude,y"}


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
