"""A scene as one model sees it: its bands, its levels and its ground pixel size."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import groupby, tee
from typing import Any, Protocol

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from rscount import limits
from rscount.errors import SceneError
from rscount.imagery.collar import BLACK, WHITE, Collar, Shade, has_flat_colour, has_shade
from rscount.imagery.files import reading_threads
from rscount.imagery.fill import has_ground, solid_patches
from rscount.imagery.levels import Levels, Stretch
from rscount.imagery.pixels import Bytes, Floats, Mask, Pixels, Rect, both, resize
from rscount.imagery.scene import Scene
from rscount.imagery.shapes import areas_of
from rscount.imagery.tone import fit_stretch, needs_stretch

SAME_SCALE = 0.02
"""A smaller difference in pixel size is not worth the blur of resampling."""
_CHUNK_PIXELS = 4 * 2**20
"""File pixels held at once."""
_CORNER = 4
"""The side of the white square that shows a white collar. One white pixel is only a glint."""
_AROUND_A_CORNER = 64
"""Enough pixels to know a solid white patch by, in values that are not bytes."""
_EVEN_METRES = 20_000
"""Along a shorter side than this, no map projection changes the pixel size enough to matter."""


class PixelSource(Protocol):
    """What the tiler needs of imagery."""

    @property
    def extent(self) -> Rect: ...

    @property
    def is_striped(self) -> bool: ...

    def read_windows(self, windows: Iterable[Rect]) -> Iterator[Pixels]: ...


@dataclass(frozen=True)
class InputSpec:
    """What a model expects of its pixels."""

    bands: tuple[str, ...]
    gsd: float | None = None
    scale: float = 1.0
    """How imagery is resized where it or the model has no pixel size."""
    levels: Levels | None = None
    is_levelled: bool = False
    """Whether every scene is brought to one tone, bytes too. Then `levels` play no part."""


class View:
    def __init__(
        self,
        scene: Scene,
        input_spec: InputSpec,
        bands: Sequence[int] | None = None,
        scale: float | None = None,
        *,
        is_found: bool = False,
    ) -> None:
        """`is_found` says that `scale` was worked out from the imagery."""
        self.scene, self.input_spec, self.scale_is_found = scene, input_spec, is_found
        self._given_scale = scale
        self.bands = scene.bands.select(input_spec.bands, bands)
        size = scene.georeference.pixel_size
        across, down = (scale, scale) if scale else _scale_for(scene, input_spec, size)
        self._resize(across, down)
        width, height = self.extent.width, self.extent.height
        if max(width, height) > limits.SCENE_SIDE or min(across, down) < 1 / limits.REDUCTION:
            raise SceneError(
                f"{scene.name} would be resized by {across:.3g} to {width:,} × {height:,} px, "
                "which is past the limits. Check its georeference, --gsd and --scale."
            )
        self.is_striped = scene.is_striped
        self._flipped = scene.georeference.is_south_up
        self._needs_stretch = needs_stretch(scene, self.bands)
        is_sized_by_map = not scale and input_spec.gsd is not None and size is not None
        metres = max(scene.width, scene.height) * max(size or (0,))
        self._may_be_uneven = is_sized_by_map and metres > _EVEN_METRES
        self._local_views: dict[tuple[float, float], View] = {}

    def _resize(self, across: float, down: float) -> None:
        scene = self.scene
        width, height = max(1, round(scene.width * across)), max(1, round(scene.height * down))
        self.extent = Rect(0, 0, width, height)
        self.scale = np.array([width / scene.width, height / scene.height])

    def __getstate__(self) -> dict[str, Any]:
        """A cluster's workers are sent the stretch, so that each does not sample the scene."""
        return self.__dict__ | {"stretch": self.stretch}

    def true_at(self, rect: Rect) -> View:
        """The view whose pixels have the model's ground size in this part of the scene.

        That is this one, but for a scene over so many degrees that one pixel size does not fit.
        """
        if not self._may_be_uneven:
            return self
        raster = self.scene.georeference
        centre = np.array([[rect.left + rect.right, rect.top + rect.bottom]]) / 2
        local = np.array(raster.pixel_size_at(*self.to_scene(centre)[0]))
        middle = np.array(raster.pixel_size)
        if not (np.isfinite(local).all() and local.all()):  # Off the Earth, so there is no ground.
            return self
        # In steps, so that neighbouring blocks share one grid of pixels.
        step = 2 * math.log1p(SAME_SCALE)
        steps = np.round(np.log(local / middle) / step)
        if not steps.any():
            return self
        size = tuple((middle * np.exp(steps * step)).tolist())
        if size not in self._local_views:
            view = copy.copy(self)
            view._resize(*_scale_for(self.scene, self.input_spec, size))
            self._local_views[size] = view
        return self._local_views[size]

    @classmethod
    def to_look_at(cls, scene: Scene, scale: float = 1) -> View:
        """The first three bands, for no model in particular."""
        bands = tuple(scene.bands.colours)[:3]
        return cls(scene, InputSpec(("",) * len(bands)), bands, scale)

    @property
    def model_gsd(self) -> float | None:
        """The pixel size that the scene is brought to; None where a scale was given instead."""
        is_given = self._given_scale is not None and not self.scale_is_found
        return None if is_given else self.input_spec.gsd

    def of(self, scene: Scene) -> View:
        """The same bands and scale of another scene: a chip of this one, or its mosaic."""
        scale, is_found = self._given_scale, self.scale_is_found
        return View(scene, self.input_spec, self.bands, scale, is_found=is_found)

    def region_of(self, shape: BaseGeometry | None) -> BaseGeometry | None:
        """Where to read: in `shape`, of the scene's pixels, and only where a file has pixels."""
        raster = self.scene.georeference
        if raster.has_gaps:
            shape = raster.frame if shape is None else areas_of(shape & raster.frame)
        return self.shape_from_scene(shape)

    @property
    def metres_a_pixel(self) -> float | None:
        """The side on the ground of this view's pixels, where the scene has a pixel size."""
        size = self.scene.georeference.pixel_size
        return None if size is None else float(np.sqrt(np.prod(size / self.scale)))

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
        """How the bands become the model's bytes; None where they are those, or show no ground."""
        spec = self.input_spec
        if not (self._needs_stretch or spec.is_levelled):
            return None
        return fit_stretch(self.scene, self.bands, spec.levels, is_levelled=spec.is_levelled)

    def _corners(self) -> Iterator[Bytes]:
        """The pixels around each corner, turned so that the corner comes first."""
        for y, down in ((0, 1), (self.extent.height, -1)):
            for x, across in ((0, 1), (self.extent.width, -1)):
                around = Rect(x, y, x, y).grown(_AROUND_A_CORNER).clipped(self.extent)
                yield self._read(around).data[:, ::down, ::across]

    @cached_property
    def _has_white_corner(self) -> bool:
        return any(has_shade(data[:, :_CORNER, :_CORNER], WHITE).all() for data in self._corners())

    @cached_property
    def _corner_colours(self) -> list[Shade]:
        """The other colours that run unchanged along both edges from a corner, unlike ground."""
        colours = set()
        for data in self._corners():
            first = data[:, :1, :1]
            is_solid = (data[:, :_CORNER] == first).all() and (data[:, :, :_CORNER] == first).all()
            if is_solid and not (has_shade(first, BLACK) | has_shade(first, WHITE)).any():
                colours.add(tuple(first.ravel().tolist()))
        if not colours:
            return []
        # A scene of one colour all over is flat ground, with nothing for a collar to surround.
        sample = self.scene.sample()
        return [] if (sample == sample[:, :1]).all() else sorted(colours)

    def _read_stored(self, rect: Rect, level: int | None) -> Pixels:
        """The file's own pixels as bytes, black where there is no ground."""
        data, valid = self.scene.read(rect, self.bands, level)
        if not self.scene.bands.is_palette:
            valid = both(valid, has_ground(data, self.scene.nodata))
        if self._needs_stretch:
            data, valid = self._stretched(data, valid)
        if valid is not None:
            data *= valid
        return Pixels(data, valid)

    def _stretched(self, raw: NDArray[Any], valid: Mask | None) -> Pixels:
        """Raw values as bytes, with their undeclared fills masked."""
        stretch = self.stretch
        data = np.zeros(raw.shape, np.uint8) if stretch is None else stretch.apply(raw)
        for value, solid in solid_patches(raw, valid).items():
            if stretch is not None and stretch.is_white(value):
                data[:, solid] = 255  # A clipped roof or a collar: its shape tells, as in bytes.
            else:
                valid = both(valid, ~solid)
        if stretch is None and (valid is None or valid.any()):
            raise SceneError(
                f"So little of {self.scene.name} is ground that its brightness cannot be measured. "
                "Clip it to the ground, or name the files that it is made of."
            )
        return Pixels(data, valid)

    def read_windows(self, windows: Iterable[Rect]) -> Iterator[Pixels]:
        """The pixels of each window. The file is closed after the last."""
        scale = float(self.scale.min())
        collar_of = cache(partial(Collar, read=self._read, extent=self.extent, scale=scale))
        black, white = collar_of(BLACK), collar_of(WHITE)
        with self.scene:
            windows = self._read_ahead(windows)
            # A strip decodes across the whole file, so windows side by side are read as one.
            for _, group in groupby(windows, lambda w: (w.top, w.bottom) if self.is_striped else w):
                row = list(group)
                for window, pixels in zip(row, self._read_together(row), strict=True):
                    if black.shows_in(pixels):
                        pixels = black.mask(pixels, window)
                    # Roofs saturate to white too, so a white collar must show in a corner.
                    if white.shows_in(pixels) and self._has_white_corner:
                        pixels = white.mask(pixels, window)
                    # The corners cost reads, so they wait for a window that looks flat.
                    if not self._needs_stretch and has_flat_colour(pixels.data):
                        for collar in map(collar_of, self._corner_colours):
                            if collar.shows_in(pixels):
                                pixels = collar.mask(pixels, window)
                    yield self._levelled(pixels)

    def _levelled(self, pixels: Pixels) -> Pixels:
        """Bytes are levelled last, when they are fewest and their collars have been found."""
        if self._needs_stretch or self.stretch is None:
            return pixels
        data = self.stretch.look_up(pixels.data)
        if pixels.valid is not None:
            data *= pixels.valid
        return Pixels(data, pixels.valid)

    def _read_together(self, windows: list[Rect]) -> Iterator[Pixels]:
        span = Rect.covering(windows)
        pixels = self._read(span)
        for window in windows:
            yield pixels if len(windows) == 1 else pixels.cut(*window.within(span))

    def _read_ahead(self, windows: Iterable[Rect]) -> Iterable[Rect]:
        """Tell the scene which of its pixels these windows need. Gives the same windows."""
        level, stored = self._level()
        if self.scene.handles_for(level) == 1:
            return windows
        _ = self.stretch  # Measuring it later would close the scene.
        windows, coming = tee(windows)
        chunks = (
            chunk for window in coming for chunk in self._chunks(self._as_stored(window), stored)
        )
        self.scene.read_ahead(
            (self._source_of(chunk, stored) for chunk in chunks), self.bands, level
        )
        return windows

    def _read(self, rect: Rect) -> Pixels:
        data, valid = self._read_in_chunks(self._as_stored(rect))
        if not self._flipped:
            return Pixels(data, valid)
        return Pixels(data[:, ::-1], None if valid is None else valid[::-1])

    def _as_stored(self, rect: Rect) -> Rect:
        """The same ground with its rows counted as the file has them."""
        if not self._flipped:
            return rect
        height = self.extent.height
        return Rect(rect.left, height - rect.bottom, rect.right, height - rect.top)

    def _level(self) -> tuple[int | None, Rect]:
        # Earlier models keep the pixels, and so the points, that they have always had.
        may_halve = self.input_spec.is_levelled
        return self.scene.level_for(1 / self.scale.max(), may_halve=may_halve)

    def _chunks(self, rect: Rect, stored: Rect) -> list[Rect]:
        """`rect` in parts for which few enough of the `stored` pixels are read."""
        shrink = stored.width * stored.height / (self.extent.width * self.extent.height)
        budget = int(_CHUNK_PIXELS / max(shrink, 1))
        whole_rows = self.is_striped or rect.width * rect.height <= budget
        width = rect.width if whole_rows else max(1, math.isqrt(budget))
        return rect.split(width, max(1, budget // width))

    def _read_in_chunks(self, rect: Rect) -> Pixels:
        level, stored = self._level()
        chunks = self._chunks(rect, stored)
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

    def _shrinking(self, stored: Rect) -> tuple[Floats, NDArray[np.intp]]:
        """Stored pixels to one of the view's, and how many are averaged first; across and down."""
        ratio = np.array([stored.width / self.extent.width, stored.height / self.extent.height])
        return ratio, np.maximum(ratio // 2, 1).astype(int)

    def _source_of(self, rect: Rect, stored: Rect) -> Rect:
        """The stored pixels that `rect` is made from."""
        if stored == self.extent:
            return rect
        ratio, reduce_by = self._shrinking(stored)
        # The filter's reach too, on the grid of the averaging, so that chunks leave no seam.
        reach = (2 * np.maximum(ratio, 1) + reduce_by) * (ratio != 1)
        reached = np.tile(ratio, 2) * rect + np.concatenate([-reach, reach])
        steps = np.tile(reduce_by, 2)
        return Rect(*np.multiply(Rect.around(reached / steps), steps).tolist()).clipped(stored)

    def _read_chunk(self, rect: Rect, level: int | None, stored: Rect) -> Pixels:
        source = self._source_of(rect, stored)
        data, valid = self._read_stored(source, level)
        if stored == self.extent:
            return Pixels(data, valid)
        ratio, reduce_by = self._shrinking(stored)
        box = tuple((np.tile(ratio, 2) * rect - np.tile(source[:2], 2)).tolist())
        to_size = partial(
            resize,
            width=rect.width,
            height=rect.height,
            box=box,
            reduce_by=tuple(reduce_by.tolist()),
        )
        with ThreadPoolExecutor(len(data) if reading_threads() > 1 else 1) as pool:
            data = np.stack(list(pool.map(to_size, data)))
        if valid is not None:
            valid = to_size(valid * np.uint8(255)) >= 128
            data *= valid
        return Pixels(data, valid)


def _scale_for(
    scene: Scene, input_spec: InputSpec, size: tuple[float, float] | None
) -> tuple[float, float]:
    """How pixels of this ground size are resized, across and down."""
    if size is None or input_spec.gsd is None:
        return input_spec.scale, input_spec.scale
    across, down = size[0] / input_spec.gsd, size[1] / input_spec.gsd
    if max(across, down) > limits.ENLARGEMENT * (1 + SAME_SCALE):
        raise SceneError(
            f"{scene.name} has {max(size):.3g} m pixels, too coarse for a model of "
            f"{input_spec.gsd:.3g} m pixels. Use imagery of "
            f"{input_spec.gsd * limits.ENLARGEMENT:.3g} m or finer, or train on this."
        )
    across, down = (1 if abs(scale - 1) <= SAME_SCALE else scale for scale in (across, down))
    return across, down
