"""Labelled ground, decoded once at the model's scale into raw files that crops are cut from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from rscount.counting.tiler import DEFAULT_TILE_SIZE, Tiler
from rscount.datasets.types import LabelledImage
from rscount.imagery.pixels import Bytes, Floats, Pixels, Rect
from rscount.imagery.shapes import rasterise
from rscount.imagery.view import View

_NARROW_BYTES = 8192
"""Rows this short are cheaper to read whole, in one call."""
_CONTEXT = 64
"""Unlabelled pixels kept around labelled ground, for the network to see past its edge."""


@dataclass(frozen=True)
class CachedRegion:
    """A rectangle of one image around a stretch of labelled ground."""

    file: Path
    extent: Rect
    bands: int
    region: BaseGeometry | None
    points: NDArray[np.float32]
    """N×4: x, y, class and side (0 where unknown), sorted by y."""
    radius: Floats
    is_striped = False

    @property
    def area(self) -> float:
        return self.extent.width * self.extent.height if self.region is None else self.region.area

    def cut(self, rect: Rect) -> Bytes:
        """Rows × columns × planes, black outside. With a region, the last is 255 off it."""
        planes, inside = self.bands + (self.region is not None), rect.clipped(self.extent)
        cut = np.zeros((rect.height, rect.width, planes), np.uint8)
        rows, row_bytes = cut[inside.within(rect)], self.extent.width * planes
        with self.file.open("rb", buffering=0) as stream:
            if row_bytes <= _NARROW_BYTES:
                stream.seek(inside.top * row_bytes)
                strip = np.frombuffer(stream.read(len(rows) * row_bytes), np.uint8)
                rows[:] = strip.reshape(-1, self.extent.width, planes)[
                    :, inside.left : inside.right
                ]
            else:
                for y, row in enumerate(rows, inside.top):
                    stream.seek(y * row_bytes + inside.left * planes)
                    stream.readinto(row)
        return cut

    def points_in(self, rect: Rect) -> NDArray[np.float32]:
        first, last = np.searchsorted(self.points[:, 1], np.array(rect[1::2], np.float32))
        rows = self.points[first:last]
        return np.asarray(rows[(rows[:, 0] >= rect.left) & (rows[:, 0] < rect.right)])

    def read_windows(self, windows: Iterable[Rect]) -> Iterator[Pixels]:
        for window in windows:
            yield Pixels(self.cut(window)[..., : self.bands].transpose(2, 0, 1), None)


def cache_image(
    image: LabelledImage, view: View, classes: Sequence[str], radius: Floats, stem: Path
) -> list[CachedRegion]:
    """Write the labelled parts of an image to files that start with `stem`."""
    points = np.column_stack(
        [
            view.from_scene(image.objects.xy),
            image.objects.class_numbers(classes),
            np.nan_to_num(image.objects.sizes) * view.scale.mean(),
        ]
    )
    points = points[np.argsort(points[:, 1], kind="stable")]
    region = view.shape_from_scene(image.region)
    surroundings = [None] if region is None else shapely.get_parts(region.buffer(_CONTEXT))
    regions = []
    for number, around in enumerate(surroundings):
        rect, part, own = view.extent, None, points
        if around is not None and region is not None:
            rect, part = Rect.around(around.bounds).clipped(view.extent), region & around
            own = points[shapely.intersects_xy(around, points[:, :2])]
        file = stem.with_name(f"{stem.name}-{number}.raw")
        _write(view, rect, part, file)
        origin = np.array(rect[:2])
        regions.append(
            CachedRegion(
                file,
                Rect(0, 0, rect.width, rect.height),
                len(view.bands),
                None if part is None else shapely.transform(part, origin.__rsub__),
                (own - (*origin, 0, 0)).astype(np.float32),
                radius,
            )
        )
    return regions


def _write(view: View, rect: Rect, region: BaseGeometry | None, file: Path) -> None:
    tiler = Tiler(DEFAULT_TILE_SIZE, margin=0, stride=1)
    windows = [block.own for block in tiler.blocks(rect, is_striped=view.is_striped)]
    # Plain writes, not a memory map: a full disk must raise an error, not a bus fault.
    with file.open("wb") as stream:
        for (data, _), window in zip(view.read_windows(windows), windows, strict=True):
            planes = (
                [*data] if region is None else [*data, ~rasterise(region, window) * np.uint8(255)]
            )
            for y, row in enumerate(np.stack(planes, -1), window.top - rect.top):
                stream.seek((y * rect.width + window.left - rect.left) * len(planes))
                stream.write(row)
