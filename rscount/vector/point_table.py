"""The final points of a run, kept on disk once there are many."""

import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rscount.imagery.pixels import Floats
from rscount.vector.survey_record import KEY, SurveyRecord

if TYPE_CHECKING:
    import geopandas


class Field(NamedTuple):
    """An attribute of each point, as every output has it."""

    name: str
    dtype: str
    """How the table stores it."""
    digits: int | None = None
    """The decimal places of a number, which is null where it is NaN. None for a text, which is
    stored as an index into `PointTable.texts`."""


FIELDS = (
    Field("class", "u2"),
    Field("score", "f4", digits=3),
    Field("scene", "u4"),
    Field("col", "f8", digits=2),
    Field("row", "f8", digits=2),
    Field("size", "f4", digits=1),
)

Records = NDArray[np.void]
"""Points, each with `xy` and the `FIELDS`."""
_CHUNK = 16_384
"""Points handled at once, whose lines of text still fit the processor's cache."""
_IN_MEMORY = 16 * 2**20
"""Bytes: some hundred thousand points, so that an ordinary count never touches the disk."""


class PointTable:
    def __init__(self, classes: Sequence[str], scenes: Sequence[str], crs: str | None) -> None:
        self.classes, self.scenes, self.crs = classes, scenes, crs
        self.fields = FIELDS
        self.record: SurveyRecord | None = None
        """What was surveyed, where that is known."""
        self.notes: tuple[str, ...] = ()
        """What was guessed in reading the points from a file."""
        self.count = 0
        self._dtype = np.dtype([("xy", "f8", 2), *((f.name, f.dtype) for f in self.fields)])
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    @property
    def texts(self) -> dict[str, Sequence[str]]:
        """What the indices of each text field stand for."""
        return {"class": self.classes, "scene": self.scenes}

    def append(
        self,
        scene: ArrayLike,
        xy: Floats,
        pixels: Floats | None,
        scores: ArrayLike,
        classes: ArrayLike,
        **others: ArrayLike,
    ) -> None:
        """Add points. A number that is not given is null.

        Args:
            scene: The index of their scene, or of each one's.
            xy: Their map coordinates.
            pixels: Their columns and rows in the scene.
            scores: The model's score of each.
            classes: The index of each one's class.
            others: Further fields, by name.
        """
        values = {"scene": scene, "score": scores, "class": classes, **others}
        if pixels is not None:
            values |= {"col": pixels[:, 0], "row": pixels[:, 1]}
        records = np.empty(len(xy), self._dtype)
        records["xy"] = xy
        for field in self.fields:
            records[field.name] = values.get(field.name, np.nan)
        self.extend(records)

    def extend(self, records: Records) -> None:
        self._file.seek(0, os.SEEK_END)
        self._file.write(records.tobytes())
        self.count += len(records)

    def chunks(self) -> Iterator[Records]:
        for first in range(0, self.count, _CHUNK):
            self._file.seek(first * self._dtype.itemsize)
            yield np.frombuffer(self._file.read(_CHUNK * self._dtype.itemsize), self._dtype)

    def records(self) -> Records:
        return np.concatenate([np.empty(0, self._dtype), *self.chunks()])

    def class_counts(self) -> dict[str, int]:
        counts = np.zeros(len(self.classes), int)
        for records in self.chunks():
            counts += np.bincount(records["class"], minlength=len(counts))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def columns(self, records: Records, texts: dict[str, Any]) -> dict[str, Any]:
        """Each field's values. `texts` holds `self.texts` as arrays to take from."""
        columns = {}
        for name, _, digits in self.fields:
            if digits is None:
                columns[name] = texts[name].take(records[name])
            else:
                columns[name] = records[name].astype(float).round(digits)
        return columns

    def to_frame(self) -> geopandas.GeoDataFrame:
        import geopandas

        records = self.records()
        texts = {name: np.array(own, object) for name, own in self.texts.items()}
        geometry = geopandas.points_from_xy(records["xy"][:, 0], records["xy"][:, 1], crs=self.crs)
        frame = geopandas.GeoDataFrame(self.columns(records, texts), geometry=geometry)
        if self.record is not None:  # pandas passes it on to a selection of the rows.
            frame.attrs[KEY] = self.record.to_json()
        return frame


def pixels_of(records: Records) -> Floats:
    """The column and row of each point in its scene."""
    return np.column_stack([records["col"], records["row"]])
