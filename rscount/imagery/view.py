"""A scene as one model sees it: its bands, its levels and its ground pixel size."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Protocol

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from rscount import limits
from rscount.errors import SceneError
from rscount.imagery.collar import is_white, mask_collar
from rscount.imagery.files import reading_threads
from rscount.imagery.levels import Levels, Stretch, has_ground
from rscount.imagery.pixels import Floats, Pixels, Rect, resize
from rscount.imagery.scene import Scene

SAME_SCALE = 0.02
"""A smaller difference in pixel size is not worth the blur of resampling."""
_CHUNK_PIXELS = 4 * 2**20
"""File pixels held at once."""


class PixelSource(Protocol):
    """What the tiler needs of imagery."""

    @property
    def extent(self) -> Rect: ...

    @property
    def is_striped(self) -> bool: ...

    def read_windows(self, windows: Iterable[Rect]) -> Iterator[Pixels]: ...


@dataclass(frozen=True)
class Sight:
    """What a model expects of its pixels."""

    bands: tuple[str, ...]
    gsd: float | None = None
    scale: float = 1.0
    """How imagery is resized where it or the model has no pixel size."""
    levels: Levels | None = None


class View:
    def __init__(
        self,
        scene: Scene,
        sight: Sight,
        bands: Sequence[int] | None = None,
        scale: float | None = None,
        *,
        is_found: bool = False,
    ) -> None:
        """`is_found` says that `scale` was worked out from the imagery."""
        self.scene, self.sight, self.scale_is_found = scene, sight, is_found
        self.bands = scene.bands.select(sight.bands, bands)
        across, down = (scale, scale) if scale else _scale_for(scene, sight)
        width, height = (
            max(1, round(side)) for side in (scene.width * across, scene.height * down)
        )
        if max(width, height) > limits.SCENE_SIDE or min(across, down) < 1 / limits.REDUCTION:
            raise SceneError(
                f"{scene.name} would be resized by {across:.3g} to {width:,} × {height:,} px, "
                "which is past the limits. Check its georeference, --gsd and --scale."
            )
        self.extent = Rect(0, 0, width, height)
        self.scale = np.array([width / scene.width, height / scene.height])
        self.is_striped = scene.is_striped
        self._flipped = scene.georeference.is_south_up

    @classmethod
    def to_look_at(cls, scene: Scene, scale: float = 1) -> "View":
        """The first three bands, for no model in particular."""
        bands = tuple(scene.bands.colours)[:3]
        return cls(scene, Sight(("",) * len(bands)), bands, scale)

    def to_scene(self, xy: Floats) -> Floats:
        pixels: Floats = xy / self.scale
        if self._flipped:
            pixels[:, 1] = self.scene.height - pixels[:, 1]
        return pixels

    def from_scene(self, pixels: Floats) -> Floats:
        xy: Floats = pixels * self.scale
        if self._flipped:
            xy[:, 1] = self.extent.height - xy[:, 1]
        return xy

    def shape_from_scene(self, shape: BaseGeometry | None) -> BaseGeometry | None:
        return None if shape is None else shapely.transform(shape, self.from_scene)

    def ground_area(self, pixels: float, at: tuple[float, float]) -> float | None:
        """Square metres in that many of this view's pixels, near the place `at`."""
        each = self.scene.georeference.pixel_area(*self.to_scene(np.array([at]))[0])
        return None if each is None else pixels * each / float(self.scale.prod())

    @cached_property
    def stretch(self) -> Stretch | None:
        """How the bands become bytes; None where they already are."""
        scene = self.scene
        if scene.dtype == "uint8" or scene.bands.is_palette:
            return None
        values = scene.sample()[np.subtract(self.bands, 1)]
        ground = has_ground(values, scene.nodata)
        assert ground is not None
        if scene.bands.alpha:
            ground &= scene.sample()[scene.bands.alpha - 1] > 0
        return Stretch.fit(values[:, ground], self.sight.levels)

    @cached_property
    def _has_white_corner(self) -> bool:
        scene, plain = self.scene, View.to_look_at(self.scene)
        corners = (
            Rect(x, y, x + 1, y + 1) for y in (0, scene.height - 1) for x in (0, scene.width - 1)
        )
        return any(is_white(plain._read_stored(corner, None).data).all() for corner in corners)

    def _read_stored(self, rect: Rect, level: int | None) -> Pixels:
        """The file's own pixels as bytes, black where there is no ground."""
        raw, valid = self.scene.read(rect, self.bands, level)
        ground = None if self.scene.bands.is_palette else has_ground(raw, self.scene.nodata)
        if ground is not None and not ground.all():
            valid = ground if valid is None else valid & ground
        data = raw if self.stretch is None else self.stretch.apply(raw)
        if valid is not None:
            data *= valid
        return Pixels(data, valid)

    def read_windows(self, windows: Iterable[Rect]) -> Iterator[Pixels]:
        """The pixels of each window. The file is closed after the last."""
        with self.scene:
            # A strip decodes across the whole file, so windows side by side are read as one.
            rows = groupby(windows, lambda w: (w.top, w.bottom) if self.is_striped else w)
            for _, row in rows:
                for pixels in self._read_together(list(row)):
                    yield mask_collar(pixels, lambda: self._has_white_corner)

    def _read_together(self, windows: list[Rect]) -> Iterator[Pixels]:
        lefts, tops, rights, bottoms = zip(*windows, strict=True)
        span = Rect(min(lefts), min(tops), max(rights), max(bottoms))
        pixels = self._read(span)
        for window in windows:
            yield pixels if len(windows) == 1 else pixels.cut(*window.within(span))

    def _read(self, rect: Rect) -> Pixels:
        if not self._flipped:
            return self._read_in_chunks(rect)
        height = self.extent.height
        mirror = Rect(rect.left, height - rect.bottom, rect.right, height - rect.top)
        data, valid = self._read_in_chunks(mirror)
        return Pixels(data[:, ::-1], None if valid is None else valid[::-1])

    def _read_in_chunks(self, rect: Rect) -> Pixels:
        level, stored = self.scene.level_for(1 / self.scale.max())
        shrink = stored.width * stored.height / (self.extent.width * self.extent.height)
        budget = int(_CHUNK_PIXELS / max(shrink, 1))
        whole_rows = self.is_striped or rect.width * rect.height <= budget
        width = rect.width if whole_rows else max(1, math.isqrt(budget))
        chunks = rect.split(width, max(1, budget // width))
        if len(chunks) == 1:
            return self._read_chunk(rect, level, stored)
        data, valid = np.empty((len(self.bands), rect.height, rect.width), np.uint8), None
        for chunk in chunks:
            part, (rows, cols) = self._read_chunk(chunk, level, stored), chunk.within(rect)
            data[:, rows, cols] = part.data
            if part.valid is not None:
                valid = np.ones(data.shape[1:], bool) if valid is None else valid
                valid[rows, cols] = part.valid
        return Pixels(data, valid)

    def _read_chunk(self, rect: Rect, level: int | None, stored: Rect) -> Pixels:
        if stored == self.extent:
            return self._read_stored(rect, level)
        ratio = np.array([stored.width / self.extent.width, stored.height / self.extent.height])
        reduce_by = np.maximum(ratio // 2, 1).astype(int)
        steps, box = np.tile(reduce_by, 2), np.tile(ratio, 2) * rect
        # Read the filter's reach too, on the grid of the averaging, so that chunks leave no seam.
        reach = (2 * np.maximum(ratio, 1) + reduce_by) * (ratio != 1)
        reach = np.tile(reach, 2) * (-1, -1, 1, 1)
        source = Rect(*map(int, np.multiply(Rect.around((box + reach) / steps), steps)))
        source = source.clipped(stored)
        left, top, right, bottom = map(float, box - np.tile(source[:2], 2))
        data, valid = self._read_stored(source, level)
        how = rect.width, rect.height, (left, top, right, bottom), tuple(reduce_by.tolist())
        with ThreadPoolExecutor(len(data) if reading_threads() > 1 else 1) as pool:
            data = np.stack(list(pool.map(lambda band: resize(band, *how), data)))
        if valid is not None:
            valid = resize(valid * np.uint8(255), *how) >= 128
            data *= valid
        return Pixels(data, valid)


def _scale_for(scene: Scene, sight: Sight) -> tuple[float, float]:
    size = scene.georeference.pixel_size
    if size is None or sight.gsd is None:
        return sight.scale, sight.scale
    across, down = size[0] / sight.gsd, size[1] / sight.gsd
    if max(across, down) > limits.ENLARGEMENT * (1 + SAME_SCALE):
        raise SceneError(
            f"{scene.name} has {max(size):.3g} m pixels, too coarse for a model of "
            f"{sight.gsd:.3g} m pixels. Use imagery of {sight.gsd * limits.ENLARGEMENT:.3g} m or "
            "finer, or train on this."
        )
    across, down = (1 if abs(scale - 1) <= SAME_SCALE else scale for scale in (across, down))
    return across, down
