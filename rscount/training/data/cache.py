"""Ground to train on, decoded once at the model's scale into raw files that crops are cut from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, groupby
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from rscount.counting.tiler import DEFAULT_TILE_SIZE, Tiler
from rscount.datasets.types import Dataset, LabelledImage
from rscount.imagery.pixels import Bytes, Floats, Pixels, Rect
from rscount.imagery.shapes import rasterise
from rscount.imagery.view import InputSpec, View
from rscount.network.targets import POINT, Points, elongations_of, moved
from rscount.scoring.images import default_radius, radius_in_view
from rscount.support.progress import progress_bar
from rscount.training.data.unlabelled import Window

_NARROW_BYTES = 8192
"""Rows this short are cheaper to read whole, in one call."""
_REACH = 12
"""A point of no size this far outside a crop still raises the scores at its edge."""
_CONTEXT = 64
"""Unlabelled pixels kept around labelled ground, for the network to see past its edge."""


@dataclass(frozen=True)
class CachedRegion:
    """A rectangle of one image around a stretch of labelled ground."""

    file: Path
    extent: Rect
    bands: int
    region: BaseGeometry | None
    points: Points
    """Sorted by y."""
    radius: Floats
    """How far a match may be, across and down."""
    tokens: NDArray[np.int8] | None = None
    """Rows × columns × channels of the teacher's, where it labelled this region."""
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

    @cached_property
    def _reach(self) -> int:
        return _REACH + int(self.points["size"].max(initial=0) / 2)

    @cached_property
    def _rows(self) -> Floats:
        return self.points["xy"][:, 1].astype(float)

    def points_near(self, rect: Rect) -> Points:
        """Those whose objects may show in `rect`."""
        around = rect.grown(self._reach)
        first, last = np.searchsorted(self._rows, (around.top, around.bottom))
        points = self.points[first:last]
        reach = _REACH + points["size"][:, None] / 2
        xy = points["xy"]
        return np.asarray(points[((xy + reach >= rect[:2]) & (xy - reach < rect[2:])).all(1)])

    def read_windows(self, windows: Iterable[Rect]) -> Iterator[Pixels]:
        for window in windows:
            yield Pixels(self.cut(window)[..., : self.bands].transpose(2, 0, 1), None)


class RegionCache:
    """Writes ground into a folder, as one model sees it."""

    def __init__(
        self,
        folder: Path,
        dataset: Dataset,
        input_spec: InputSpec,
        bands: Sequence[int] | None,
        progress: bool = False,
    ) -> None:
        self._files = (folder / f"{number}.raw" for number in count())
        self._classes, self._input_spec, self._bands = dataset.classes, input_spec, bands
        self._radius = default_radius(dataset.split("val") or dataset.split("train"))
        self._progress = progress

    def labelled(self, images: Sequence[LabelledImage]) -> list[CachedRegion]:
        """A region for each stretch of labelled ground."""
        regions: list[CachedRegion] = []
        with progress_bar(self._progress, "Reading", len(images), unit="image") as bar:
            for image in images:
                regions += self._labelled_parts(image)
                bar.update()
        return regions

    def unlabelled(self, windows: Sequence[Window]) -> list[CachedRegion]:
        """A region with no points for each window."""
        regions = []
        with progress_bar(self._progress, "Reading", len(windows), unit="window") as bar:
            for view, group in groupby(windows, lambda window: window.view):
                own = list(group)
                read = view.read_windows(window.rect for window in own)
                for (data, _), (_, rect, region) in zip(read, own, strict=True):
                    bar.update()
                    if data.any():
                        file = next(self._files)
                        file.write_bytes(_planes(data, rect, region).tobytes())
                        regions.append(_region(file, view, rect, region, np.empty(0, POINT)))
        return regions

    def _labelled_parts(self, image: LabelledImage) -> Iterator[CachedRegion]:
        view = View(image.scene, self._input_spec, self._bands)
        points, radius = self._points(image, view), radius_in_view(self._radius, image, view)
        region = view.shape_from_scene(image.region)
        surroundings = [None] if region is None else shapely.get_parts(region.buffer(_CONTEXT))
        for around in surroundings:
            rect, part, own = view.extent, None, points
            if around is not None and region is not None:
                rect, part = Rect.around(around.bounds).clipped(view.extent), region & around
                own = points[shapely.intersects_xy(around, points["xy"])]
            file = next(self._files)
            _write(view, rect, part, file)
            yield replace(_region(file, view, rect, part, own), radius=radius)

    def _points(self, image: LabelledImage, view: View) -> Points:
        objects = image.objects.moved(view.from_scene)
        points = np.zeros(objects.total, POINT)
        points["xy"], points["class"] = objects.xy, objects.class_numbers(self._classes)
        points["size"], points["weight"] = np.nan_to_num(objects.sizes), 1
        points["elongation"] = elongations_of(objects.outlines)
        return points[np.argsort(objects.xy[:, 1], kind="stable")]


def _region(
    file: Path, view: View, rect: Rect, region: BaseGeometry | None, points: Points
) -> CachedRegion:
    """From the view's pixels to the file's."""
    corner = np.array(rect[:2])
    own = None if region is None else shapely.transform(region, lambda xy: xy - corner)
    extent = Rect(0, 0, rect.width, rect.height)
    return CachedRegion(
        file, extent, len(view.bands), own, moved(points, shift=-corner), np.ones(2)
    )


def _planes(data: Bytes, window: Rect, region: BaseGeometry | None) -> Bytes:
    """Rows × columns × planes, as they are stored."""
    outside = [] if region is None else [~rasterise(region, window) * np.uint8(255)]
    return np.stack([*data, *outside], -1)


def _write(view: View, rect: Rect, region: BaseGeometry | None, file: Path) -> None:
    tiler = Tiler(DEFAULT_TILE_SIZE, margin=0, stride=1)
    windows = [block.own for block in tiler.blocks(rect, is_striped=view.is_striped)]
    # Plain writes, not a memory map: a full disk must raise an error, not a bus fault.
    with file.open("wb") as stream:
        for (data, _), window in zip(view.read_windows(windows), windows, strict=True):
            planes = _planes(data, window, region)
            for y, row in enumerate(planes, window.top - rect.top):
                stream.seek((y * rect.width + window.left - rect.left) * planes.shape[2])
                stream.write(row)
