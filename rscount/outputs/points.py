"""The final points of a run, kept on disk once there are many."""

import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rscount.imagery.pixels import Floats

if TYPE_CHECKING:
    import geopandas

Records = NDArray[Any]
_RECORD = np.dtype(
    [("xy", "f8", 2), ("pixel", "f8", 2), ("score", "f4"), ("class", "u2"), ("scene", "u4")]
)
_CHUNK = 16_384
_IN_MEMORY = 16 * 2**20
SCORE_DIGITS, PIXEL_DIGITS = 3, 2


class PointTable:
    def __init__(self, classes: Sequence[str], scenes: Sequence[str], crs: str | None) -> None:
        self.classes, self.scenes, self.crs = classes, scenes, crs
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.count = 0

    def append(
        self, scene: int, xy: Floats, pixels: Floats, scores: ArrayLike, classes: ArrayLike
    ) -> None:
        records = np.empty(len(xy), _RECORD)
        records["xy"], records["pixel"], records["scene"] = xy, pixels, scene
        records["score"], records["class"] = scores, classes
        self._file.write(records.tobytes())
        self.count += len(records)

    def records(self) -> Records:
        return np.concatenate([np.empty(0, _RECORD), *self.chunks()])

    def class_counts(self) -> dict[str, int]:
        counts = np.bincount(self.records()["class"], minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def chunks(self) -> Iterator[Records]:
        self._file.seek(0)
        while content := self._file.read(_CHUNK * _RECORD.itemsize):
            yield np.frombuffer(content, _RECORD)

    def fields(self, records: Records, texts: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes that every output has. `texts` holds the names as arrays to take from."""
        return {
            "class": texts["class"].take(records["class"]),
            "score": records["score"].astype(float).round(SCORE_DIGITS),
            "scene": texts["scene"].take(records["scene"]),
            "col": records["pixel"][:, 0].round(PIXEL_DIGITS),
            "row": records["pixel"][:, 1].round(PIXEL_DIGITS),
        }

    def to_frame(self) -> "geopandas.GeoDataFrame":
        import geopandas

        records = self.records()
        texts = {"class": np.array(self.classes, object), "scene": np.array(self.scenes, object)}
        geometry = geopandas.points_from_xy(records["xy"][:, 0], records["xy"][:, 1], crs=self.crs)
        return geopandas.GeoDataFrame(self.fields(records, texts), geometry=geometry)
