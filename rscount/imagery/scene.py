"""An open raster, with its oddities settled once."""

import copy
import logging
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from itertools import chain, islice
from typing import Any, Self

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.crs import CRS
from rasterio.enums import MaskFlags, Resampling
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from rscount import limits
from rscount.errors import SceneError
from rscount.imagery.bands import Bands
from rscount.imagery.damage import check_vrt_window, set_aside
from rscount.imagery.files import (
    display_name,
    is_remote,
    open_raster,
    reading,
    reading_threads,
)
from rscount.imagery.georeference import Georeference
from rscount.imagery.overviews import (
    can_be_stale,
    find_older_overviews,
    refuse_stale_sources,
    shows_the_same,
)
from rscount.imagery.parts import (
    find_mask_file,
    is_lone_geotiff,
    list_parts,
    read_prj,
    refuse_unread_sidecars,
)
from rscount.imagery.pixels import Mask, RawPixels, Rect
from rscount.imagery.read_ahead import Layout, ReadAhead
from rscount.imagery.sample import sample_pixels

log = logging.getLogger(__name__)

_LOW_STRIP = 32
"""Rows in a strip that costs little to decode again."""
_STRIP_CACHE_BYTES = 8 * 2**20
"""Holds the few strips that two reads share."""
_FEWEST_READ_AHEAD = 8
"""Fewer windows are read in turn sooner than further handles are opened."""
_DISTANT_HANDLES = 6
"""A window takes about a sixth as long to count as a distant server takes to answer."""
_HALF_SIZE = -1
"""The level at which a JPEG-compressed GeoTIFF is decoded straight to half its size."""
_WORTH_HALVING = 3
"""The least reduction at which half the size is still well finer than what is needed."""


class Scene:
    """Its facts stay readable after `close`, and the file opens again when pixels are needed."""

    # Few scenes have these, and Python stores an object of fewer attributes in much less room.
    web_tile: str | None = None
    """The `z/x/y` that gave it its place, if its name did."""
    _ahead: ReadAhead | None = None
    _mask_file: str | None = None
    _open_mask: DatasetReader | None = None

    def __init__(self, source: str, gsd: float | None = None, zoom: int | None = None) -> None:
        """`zoom` is the level of an MBTiles file to read, if not its finest."""
        self.source = source
        self.name = display_name(source)
        # The file is opened again later, perhaps from another working folder or on a worker.
        self._address = os.path.abspath(source) if os.path.exists(source) else source
        self._open: dict[int | None, DatasetReader] = {}
        self._sample: NDArray[Any] | None = None
        self._reopening: dict[str, object] = {} if zoom is None else {"ZOOM_LEVEL": zoom}
        self.peers: tuple[Scene, ...] = ()
        """The chips whose tone this one shares; see `tone.share_tone`."""
        self.number = 0
        """Its position among the rasters that were named."""
        self._urls: list[str] = []
        self._is_alone = is_remote(source) and is_lone_geotiff(source)
        """Whether no sidecar need be looked for."""
        if self._is_alone and not _is_on_the_map(self._dataset()):
            self.close()  # A world file or RPCs may place it.
            self._is_alone = False
        with self._reading():
            self.files = list_parts(self._dataset())
            """Every file and URL that the scene depends on."""
        self._urls = list(filter(is_remote, self.files))
        if self._urls and not is_remote(source):
            self.close()  # A VRT may have opened its URLs already, to be read on threads.
        dataset = self._dataset()
        if dataset.driver == "GTiff":  # Parsing the CRS again is most of opening a small file.
            self._reopening = {"driver": "GTiff", "GEOREF_SOURCES": "PAM"}
        with self._reading():
            _refuse_unusable(dataset, self.name)
            if is_remote(source):
                refuse_unread_sidecars(dataset, source)
            if dataset.driver == "VRT":
                refuse_stale_sources(dataset, self.files)
            self.driver: str = dataset.driver
            self.width: int = dataset.width
            self.height: int = dataset.height
            self.dtype: str = dataset.dtypes[0]
            self.nodata: float | None = dataset.nodata
            self.band_scales: tuple[float, ...] = dataset.scales
            self.band_offsets: tuple[float, ...] = dataset.offsets
            self._block_shape: tuple[int, int] = dataset.block_shapes[0]
            self.is_striped: bool = self._block_shape[1] >= dataset.width
            is_tiled_tiff = self.driver == "GTiff" and not self.is_striped
            self._is_distant = is_tiled_tiff and is_remote(source)
            tags = dataset.tags()
            self.has_exif_rotation = tags.get("EXIF_Orientation", "1") not in ("0", "1")
            self.description: str = tags.get("TIFFTAG_IMAGEDESCRIPTION", "")
            self.georeference = Georeference(self._with_prj(dataset), gsd)
            self.bands = Bands(dataset, self.name, self.sample)
            may_have_mask_file = not (self._is_alone or _has_own_mask(dataset))
            if may_have_mask_file and (mask := find_mask_file(self._address)):
                self._mask_file = mask
                self.files.append(mask)
            self.has_mask_band = _has_own_mask(dataset) or self._mask_file is not None
            self._palette = _palette(dataset) if self.bands.is_palette else None
        size = self.georeference.pixel_size
        if size is not None and not all(0 < side < math.inf for side in size):
            raise SceneError(
                f"The coordinates of {self.name} do not exist in its CRS. "
                "Assign the right CRS (in QGIS: Raster > Projections > Assign Projection)."
            )

    @property
    def chips(self) -> tuple[Scene, ...]:
        """The rasters that points name: those of a mosaic, or else this one."""
        return (self,)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._sample = None
        if self._ahead is not None:
            self._ahead.close()
            self._ahead = None
        while self._open:
            self._open.popitem()[1].close()
        if self._open_mask is not None:
            self._open_mask.close()
            self._open_mask = None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with reading(self.source, urls=self._urls):
                yield
        except SceneError:
            for level, dataset in list(self._open.items()):
                if dataset.driver == "VRT":
                    set_aside(self._open.pop(level))
            raise

    def _with_prj(self, dataset: DatasetReader) -> DatasetReader:
        """GDAL reads a world file, but not the `.prj` that goes with it."""
        found = read_prj(dataset, self._address)
        if found is None:
            return dataset
        prj, crs = found
        self.files.append(prj)
        return _WithCrs(dataset, crs)

    def _dataset(self, overview: int | None = None) -> DatasetReader:
        overview = None if overview == _HALF_SIZE else overview
        if overview not in self._open:
            level = {} if overview is None else {"overview_level": overview}
            with self._reading() if self._urls else nullcontext():
                self._open[overview] = open_raster(
                    self._address, alone=self._is_alone, **self._reopening, **level
                )
        return self._open[overview]

    def sample(self) -> NDArray[Any]:
        if self._sample is None:
            with self._reading(), self._cache_limit(self._dataset()):
                self._sample = sample_pixels(self._dataset())
        return self._sample

    def shrunk(self, side: int) -> NDArray[Any]:
        """The whole of the first band, averaged down to `side` pixels each way."""
        with self._reading():
            how = {"out_shape": (side, side), "resampling": Resampling.average}
            return np.asarray(self._dataset().read(1, **how))

    def level_for(self, reduction: float, *, may_halve: bool = False) -> tuple[int | None, Rect]:
        """The coarsest overview that is still twice as fine as needed, and its extent.

        Args:
            reduction: How many of the file's pixels make one that is needed, each way.
            may_halve: Whether JPEG data may be decoded at half size, which gives other values.
        """
        if may_halve and reduction >= _WORTH_HALVING and self._can_be_halved:
            return _HALF_SIZE, self._extent_at(_HALF_SIZE)
        level = None
        # GDAL gives MBTiles an overview for every zoom, even those that the file lacks.
        if reduction >= 4 and self._palette is None and self.driver != "MBTiles":
            factors = self._overview_factors
            usable = [i for i, factor in enumerate(factors) if factor <= reduction / 2]
            level = max(usable, key=factors.__getitem__, default=None)
        return level, self._extent_at(level)

    def _extent_at(self, level: int | None) -> Rect:
        if level is None:
            return Rect(0, 0, self.width, self.height)
        if level == _HALF_SIZE:
            return Rect(0, 0, math.ceil(self.width / 2), math.ceil(self.height / 2))
        dataset = self._dataset(level)
        return Rect(0, 0, dataset.width, dataset.height)

    @cached_property
    def _can_be_halved(self) -> bool:
        """GDAL would take any overviews instead, even stale ones."""
        with self._reading():
            dataset = self._dataset()
            is_jpeg = "JPEG" in dataset.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION", "")
            return self.driver == "GTiff" and is_jpeg and not dataset.overviews(1)

    @cached_property
    def _overview_factors(self) -> list[int]:
        """Empty where the overviews show other pixels than the scene now has."""
        with self._reading():
            dataset = self._dataset()
            factors: list[int] = dataset.overviews(1)
            if not factors or not can_be_stale(dataset, self.files):
                return factors
            finest = self._dataset(factors.index(min(factors)))
            if not find_older_overviews(self.files) and shows_the_same(dataset, finest):
                return factors
        log.info(
            "The overviews of %s may be out of date, so they are not used. Build them again to "
            "read it faster.",
            self.name,
        )
        return []

    def read_ahead(self, rects: Iterable[Rect], bands: tuple[int, ...], level: int | None) -> None:
        """Start on the windows that `read` will be asked for, in this order, until `close`."""
        handles = self.handles_for(level)
        if handles == 1 or self._ahead is not None:
            return
        rects = iter(rects)
        first = list(islice(rects, _FEWEST_READ_AHEAD))
        if len(first) == _FEWEST_READ_AHEAD:
            is_overview = level not in (None, _HALF_SIZE)
            down, across = (
                self._dataset(level).block_shapes[0] if is_overview else self._block_shape
            )
            layout = Layout(bands, level, self._extent_at(level), (across, down), self.dtype)
            self._ahead = ReadAhead(self._another_handle, handles, layout, chain(first, rects))

    def handles_for(self, level: int | None) -> int:
        """How many are worth reading on: several only where GDAL cannot use its own threads."""
        if self._is_distant:
            return _DISTANT_HANDLES
        return reading_threads() if level == _HALF_SIZE and not self.is_striped else 1

    def _another_handle(self) -> Scene:
        other = copy.copy(self)
        other._open, other._open_mask, other._ahead = {}, None, None
        return other

    def read(self, rect: Rect, bands: tuple[int, ...], level: int | None = None) -> RawPixels:
        """Those `bands` of a window, in the pixels of the overview that `level_for` gave."""
        if self._ahead is not None and self._ahead.is_next(rect, bands, level):
            return self._ahead.take()
        dataset, shape = self._dataset(level), (rect.height, rect.width)
        window = Window(rect.left, rect.top, rect.width, rect.height)
        if level == _HALF_SIZE:
            window = self._full_size_window(rect, level)
        stored = bands if self._palette is None else (1,)
        alpha = (self.bands.alpha,) if self.bands.alpha else ()
        masks: list[Mask] = []
        with self._reading(), self._cache_limit(dataset):
            raw = dataset.read(stored + alpha, window=window, out_shape=shape)
            if dataset.driver == "VRT":
                check_vrt_window(dataset, window)
            if self.has_mask_band:
                masks.append(self._read_mask_band(rect, level))
        if alpha:
            masks.append(raw[-1] > 0)
            raw = raw[:-1]
        if self._palette is not None:
            masks.append(self._palette[3].take(raw[0], mode="clip") > 0)
            raw = self._palette[np.subtract(bands, 1)].take(raw[0], axis=1, mode="clip")
        partial = [mask for mask in masks if not mask.all()]
        return raw, np.logical_and.reduce(partial) if partial else None

    def _full_size_window(self, rect: Rect, level: int | None) -> Window:
        extent = self._extent_at(level)
        across, down = self.width / extent.width, self.height / extent.height
        return Window(rect.left * across, rect.top * down, rect.width * across, rect.height * down)

    def _read_mask_band(self, rect: Rect, level: int | None) -> Mask:
        """Always through the full image: an overview older than the mask calls everything valid."""
        how = {
            "window": self._full_size_window(rect, level),
            "out_shape": (rect.height, rect.width),
        }
        if self._mask_file is not None:
            self._open_mask = self._open_mask or open_raster(self._mask_file)
            return np.asarray(self._open_mask.read(1, **how) > 0)
        if not _has_own_mask(self._dataset()):  # It is looked for anew each time the file opens.
            raise RasterioIOError("its mask can no longer be read")
        return np.asarray(self._dataset().read_masks(1, **how) > 0)

    def _cache_limit(self, dataset: DatasetReader) -> AbstractContextManager[object]:
        """A row of blocks of a wide striped file is large already, so GDAL must not hold it too.

        Strips that are only a few rows high can be read again cheaply. A PNG, a JPEG or one long
        strip cannot: it would be decoded from the top.
        """
        if not self.is_striped or self.width * self.height * dataset.count <= _STRIP_CACHE_BYTES:
            return nullcontext()
        is_seekable = dataset.driver == "GTiff" and dataset.get_tag_item(
            "BLOCK_OFFSET_0_1", "TIFF", bidx=1
        )
        if is_seekable and dataset.block_shapes[0][0] <= _LOW_STRIP:
            limit: AbstractContextManager[object] = rasterio.Env(GDAL_CACHEMAX=_STRIP_CACHE_BYTES)
            return limit
        return nullcontext()


class _WithCrs:
    """A dataset, with a CRS in place of the one that it lacks."""

    def __init__(self, dataset: DatasetReader, crs: CRS) -> None:
        self._dataset, self.crs = dataset, crs

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dataset, name)


def _is_on_the_map(dataset: DatasetReader) -> bool:
    return bool(dataset.crs) and not dataset.transform.is_identity


def _has_own_mask(dataset: DatasetReader) -> bool:
    """GDAL's alpha and nodata masks do not count: they are wrong for near-infrared and shadow."""
    return bool(dataset.mask_flag_enums[0] == [MaskFlags.per_dataset])


def _palette(dataset: DatasetReader) -> NDArray[np.uint8]:
    """4 × entries: red, green, blue and opacity."""
    colours = dataset.colormap(1)
    table = np.array([colours[index] for index in range(len(colours))], np.uint8).T
    if dataset.nodata is not None and 0 <= dataset.nodata < len(colours):
        table[3, int(dataset.nodata)] = 0
    return table


def _refuse_unusable(dataset: DatasetReader, name: str) -> None:
    if not dataset.count and dataset.subdatasets:
        example = display_name(dataset.subdatasets[0])
        raise SceneError(f"{name} holds several rasters. Name one, such as '{example}'.")
    if dataset.driver in ("ENVI", "PCIDSK") and is_remote(dataset.name):
        raise SceneError(
            f"{name} is in {dataset.driver} format, where a lost connection reads as black ground. "
            "Download it, or serve it as a GeoTIFF."
        )
    if not dataset.count or dataset.dtypes[0].startswith("complex"):
        raise SceneError(f"{name} has no image bands. Save the imagery in it as a GeoTIFF.")
    if len(set(dataset.dtypes)) > 1:
        raise SceneError(f"The bands of {name} differ in type. Save them all with one type.")
    if max(dataset.shape) > limits.SCENE_SIDE or dataset.count > limits.SCENE_BANDS:
        raise SceneError(
            f"{name} is {dataset.width:,} × {dataset.height:,} px with {dataset.count:,} bands; "
            f"the limits are {limits.SCENE_SIDE:,} px a side and {limits.SCENE_BANDS} bands. "
            "Split it."
        )
    block = (
        math.prod(dataset.block_shapes[0]) * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
    )
    if block > limits.FILE_BLOCK_BYTES:
        raise SceneError(
            f"{name} is stored in blocks of {block >> 20:,} MB; the limit is "
            f"{limits.FILE_BLOCK_BYTES >> 20:,} MB. Save it again as a tiled GeoTIFF."
        )
