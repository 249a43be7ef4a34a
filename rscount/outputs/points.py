"""The final points of a run, kept on disk once there are many."""

import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rscount.counting.decoding import Found
from rscount.imagery.pixels import Floats

if TYPE_CHECKING:
    import geopandas

Records = NDArray[Any]
_RECORD = np.dtype(
    [("xy", "f8", 2), ("pixel", "f8", 2), ("score", "f4"), ("class", "u2"), ("scene", "u4")]
)
_CHUNK = 32_768
_IN_MEMORY = 16 * 2**20
SCORE_DIGITS, PIXEL_DIGITS = 3, 2


class PointTable:
    def __init__(self, classes: Sequence[str], scenes: Sequence[str], crs: str | None) -> None:
        self.classes, self.scenes, self.crs = classes, scenes, crs
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.count = 0

    def append(self, scene: int, xy: Floats, pixels: Floats, found: Found) -> None:
        records = np.empty(len(found), _RECORD)
        records["xy"], records["pixel"], records["scene"] = xy, pixels, scene
        records["score"], records["class"] = found["score"], found["class"]
        self._file.write(records.tobytes())
        self.count += len(records)

    def chunks(self) -> Iterator[Records]:
        self._file.seek(0)
        while content := self._file.read(_CHUNK * _RECORD.itemsize):
            yield np.frombuffer(content, _RECORD)

    def fields(
        self, records: Records, spell: Callable[[str], str] = str
    ) -> dict[str, NDArray[Any]]:
        """The attributes that every output has, with names as `spell` writes them."""
        return {
            "class": np.array(list(map(spell, self.classes)), object)[records["class"]],
            "score": records["score"].astype(float).round(SCORE_DIGITS),
            "scene": np.array(list(map(spell, self.scenes)), object)[records["scene"]],
            "col": records["pixel"][:, 0].round(PIXEL_DIGITS),
            "row": records["pixel"][:, 1].round(PIXEL_DIGITS),
        }

    def to_frame(self) -> "geopandas.GeoDataFrame":
        import geopandas

        records = np.concatenate([np.empty(0, _RECORD), *self.chunks()])
        geometry = geopandas.points_from_xy(records["xy"][:, 0], records["xy"][:, 1], crs=self.crs)
        return geopandas.GeoDataFrame(self.fields(records), geometry=geometry)
