"""Single features of a review's layer, read and changed where they are."""

import sqlite3
from typing import Any

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from rscount.imagery.georeference import reproject
from rscount.survey.review_file.database import from_blob, geometry_column, insert_features, to_blob
from rscount.survey.review_file.reading import reprojected

_BENDING = 0.1
"""Of a plot's side: far more than its edges bend in another CRS."""


class LayerRows:
    """Shapes come and go in the review's CRS, whichever one QGIS saved the layer in."""

    def __init__(
        self, db: sqlite3.Connection, name: str, crs: str | None, review_crs: str | None
    ) -> None:
        self._db, self._name, self._crs, self._review_crs = db, name, crs, review_crs
        self._column, self._srs_id = geometry_column(db, name)

    def select(self, fields: str, where: str, *values: object) -> list[tuple[Any, ...]]:
        """For each feature that has a shape: that, its row, and the fields."""
        geometry = _quoted(self._column)
        rows = self._db.execute(
            f"SELECT {geometry}, rowid, {fields} FROM {self._name} "
            f"WHERE {geometry} IS NOT NULL AND {where} ORDER BY rowid",
            values,
        ).fetchall()
        stored = np.array([from_blob(row[0]) for row in rows], object)
        shapes = reprojected(stored, self._crs, self._review_crs)
        return [
            (shapes[index], *rows[index][1:]) for index in np.flatnonzero(~shapely.is_empty(shapes))
        ]

    def select_near(self, fields: str, shape: BaseGeometry) -> list[tuple[Any, ...]]:
        """As `select`, without most of the features that are off `shape`."""
        index = f"rtree_{self._name}_{self._column}"
        if not self._db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (index,)).fetchall():
            return self.select(fields, "TRUE")
        corners = reproject(shapely.get_coordinates(shape), self._review_crs, self._crs)
        reach = np.ptp(corners, axis=0) * _BENDING
        bounds = (*(corners.min(0) - reach), *(corners.max(0) + reach))
        inside = "maxx >= ? AND maxy >= ? AND minx <= ? AND miny <= ?"
        return self.select(
            fields, f"rowid IN (SELECT id FROM {_quoted(index)} WHERE {inside})", *bounds
        )

    def insert(self, shapes: list[BaseGeometry], field: str, values: list[Any]) -> list[int]:
        stored = reprojected(np.array(shapes, object), self._review_crs, self._crs)
        return insert_features(self._db, self._name, stored, {field: values})

    def move(self, row: int, shape: BaseGeometry) -> None:
        stored = reprojected(shape, self._review_crs, self._crs)
        self.update(row, self._column, to_blob(stored, self._srs_id))
        # The shape may now be past the recorded extent. With none, GDAL works out the true one.
        self._db.execute(
            "UPDATE gpkg_contents SET min_x = NULL, min_y = NULL, max_x = NULL, max_y = NULL "
            "WHERE table_name = ?",
            (self._name,),
        )

    def update(self, row: int, field: str, value: object) -> None:
        query = f"UPDATE {self._name} SET {_quoted(field)} = ? WHERE rowid = ?"
        self._db.execute(query, (value, row))

    def delete(self, row: int) -> None:
        self._db.execute(f"DELETE FROM {self._name} WHERE rowid = ?", (row,))


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
