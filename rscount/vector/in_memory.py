"""Layers that a caller holds: GeoDataFrames, geometries and our own points."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from rscount.errors import LabelError, reason
from rscount.vector import survey_record

if TYPE_CHECKING:
    import geopandas
    import pyarrow as pa

    from rscount.vector.point_table import PointTable


class LayerInMemory(str):
    """Stands where a layer's path would. As text, it is the layer's name, such as `<zones>`."""

    points: PointTable | None = None
    """The points of a count, which need no reading where points are wanted."""
    _frame: geopandas.GeoDataFrame

    @classmethod
    def of_frame(cls, name: str, frame: geopandas.GeoDataFrame) -> Self:
        if frame.active_geometry_name not in frame.columns:
            raise LabelError(f"{name} has no geometry. Choose its column with set_geometry.")
        layer = cls(name)
        layer._frame = frame
        return layer

    @classmethod
    def of_points(cls, name: str, points: PointTable) -> Self:
        layer = cls(name)
        layer.points = points
        return layer

    def read(self) -> tuple[NDArray[Any], str | None, pa.Table, dict[str, str]]:
        """Its geometries, in an array that may be changed, its CRS, its fields and its metadata."""
        import pyarrow as pa

        frame = self._frame if self.points is None else self.points.to_frame()
        indices: list[Any] = [name for name in frame.index.names if name is not None]
        columns: list[tuple[Any, Any]] = [
            (name, frame.index.get_level_values(name)) for name in indices
        ]
        columns += [(name, own) for name, own in frame.items() if own.dtype.name != "geometry"]
        fields = {str(name): _as_gdal_gives_it(values) for name, values in columns}
        # Without a column, Arrow would not know how many rows there are.
        table = pa.table(fields) if fields else pa.table({"row": pa.nulls(len(frame))}).select([])
        record = frame.attrs.get(survey_record.KEY)
        metadata = {survey_record.KEY: record} if record else {}
        crs = frame.crs.to_wkt() if frame.crs else None
        return np.array(frame.geometry, object), crs, table, metadata

    def save(self, path: Path) -> None:
        """Write it as a GeoPackage."""
        import pyogrio
        import shapely

        geometries, crs, table, metadata = self.read()
        table = table.append_column("rscount_shape", [shapely.to_wkb(geometries).tolist()])
        names = {"FID": "rscount_id", "GEOMETRY_NAME": "rscount_shape"}  # Its fields keep theirs.
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # That it has no CRS, which labels need not have.
                pyogrio.write_arrow(
                    table,
                    path,
                    geometry_name="rscount_shape",
                    geometry_type="Unknown",
                    crs=crs,
                    layer_metadata=metadata or None,
                    layer_options=names,
                )
        except RuntimeError as error:
            raise LabelError(f"Cannot use {self}: {reason(error)}. Drop that column.") from error


def _as_gdal_gives_it(values: Any) -> pa.Array[Any]:
    """A pandas column in the plain types of a file's fields. What is none of them becomes text."""
    import pyarrow as pa

    try:
        column: pa.Array[Any] = pa.array(values, from_pandas=True)
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_large_string(column.type) or pa.types.is_null(column.type):
            return column.cast(pa.string())
        is_plain = pa.types.is_primitive(column.type) and not pa.types.is_duration(column.type)
        if is_plain or pa.types.is_string(column.type):
            return column
    except pa.ArrowException, OverflowError:  # Python objects, or several types in one column.
        pass
    return pa.array([str(value) for value in values], pa.string(), mask=np.asarray(values.isna()))
