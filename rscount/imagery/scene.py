"""An open raster, with its oddities settled once."""

import logging
import math
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.enums import MaskFlags, Resampling
from rasterio.io import DatasetReader
from rasterio.windows import Window

from rscount import limits
from rscount.errors import SceneError
from rscount.imagery.bands import Bands
from rscount.imagery.files import PathLike, display_name, find_scenes, open_raster, reading
from rscount.imagery.georeference import Georeference
from rscount.imagery.pixels import Mask, Rect
from rscount.imagery.sample import sample_pixels

log = logging.getLogger(__name__)

_LOW_STRIP = 32
_STRIP_CACHE_BYTES = 8 * 2**20


class Scene:
    """Its facts stay readable after `close`, and the file opens again when pixels are needed."""

    def __init__(self, source: str, gsd: float | None = None) -> None:
        self.source = source
        self.name = display_name(source)
        # The file is opened again later, perhaps from another working folder or on a worker.
        self._address = os.path.abspath(source) if os.path.exists(source) else source
        self._open: dict[int | None, DatasetReader] = {}
        self._sample: NDArray[Any] | None = None
        self._reopening: dict[str, str] = {}
        self.peers: tuple[Scene, ...] = ()
        """The chips whose tone this one shares; see `tone.share_tone`."""
        dataset = self._dataset()
        if dataset.driver == "GTiff":  # Parsing the CRS again is most of opening a small file.
            self._reopening = {"GEOREF_SOURCES": "PAM"}
        with reading(source):
            _refuse_unusable(dataset, self.name)
            self.width: int = dataset.width
            self.height: int = dataset.height
            self.dtype: str = dataset.dtypes[0]
            self.files: list[str] = dataset.files
            self.nodata: float | None = dataset.nodata
            self.band_scales: tuple[float, ...] = dataset.scales
            self.band_offsets: tuple[float, ...] = dataset.offsets
            self.is_striped: bool = dataset.block_shapes[0][1] >= dataset.width
            tags = dataset.tags()
            self.has_exif_rotation = tags.get("EXIF_Orientation", "1") not in ("0", "1")
            self.description: str = tags.get("TIFFTAG_IMAGEDESCRIPTION", "")
            self.georeference = Georeference(dataset, gsd)
            self.bands = Bands(dataset, self.name, self.sample)
            # GDAL's own alpha and nodata masks are wrong for near-infrared and for dark ground.
            self.has_mask_band = dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]
            self._palette = _palette(dataset) if self.bands.is_palette else None
        size = self.georeference.pixel_size
        if size is not None and not all(0 < side < math.inf for side in size):
            raise SceneError(
                f"The coordinates of {self.name} do not exist in its CRS. "
                "Assign the right CRS (in QGIS: Raster > Projections > Assign Projection)."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._sample = None
        while self._open:
            self._open.popitem()[1].close()

    def _dataset(self, overview: int | None = None) -> DatasetReader:
        if overview not in self._open:
            level = {} if overview is None else {"overview_level": overview}
            self._open[overview] = open_raster(self._address, **self._reopening, **level)
        return self._open[overview]

    def sample(self) -> NDArray[Any]:
        if self._sample is None:
            with reading(self.source), self._cache_limit(self._dataset()):
                self._sample = sample_pixels(self._dataset())
        return self._sample

    def shrunk(self, side: int) -> NDArray[Any]:
        """The whole of the first band, averaged down to `side` pixels each way."""
        with reading(self.source):
            how = {"out_shape": (side, side), "resampling": Resampling.average}
            return np.asarray(self._dataset().read(1, **how))

    def level_for(self, reduction: float) -> tuple[int | None, Rect]:
        """The coarsest overview that is still twice as fine as needed, and its extent."""
        level = None
        if reduction >= 4 and self._palette is None:
            factors = self._dataset().overviews(1)
            usable = [i for i, factor in enumerate(factors) if factor <= reduction / 2]
            level = max(usable, key=factors.__getitem__, default=None)
        dataset = self._dataset(level)
        return level, Rect(0, 0, dataset.width, dataset.height)

    def read(
        self, rect: Rect, bands: tuple[int, ...], level: int | None = None
    ) -> tuple[NDArray[Any], Mask | None]:
        """The file's own values, and what its alpha or mask band shows; None for all of it."""
        dataset = self._dataset(level)
        window = Window(rect.left, rect.top, rect.width, rect.height)
        stored = bands if self._palette is None else (1,)
        alpha = (self.bands.alpha,) if self.bands.alpha else ()
        masks: list[Mask] = []
        with reading(self.source), self._cache_limit(dataset):
            raw = dataset.read(stored + alpha, window=window)
            if self.has_mask_band:
                masks.append(self._read_mask_band(rect, dataset))
        if alpha:
            masks.append(raw[-1] > 0)
            raw = raw[:-1]
        if self._palette is not None:
            masks.append(self._palette[3].take(raw[0], mode="clip") > 0)
            raw = self._palette[np.subtract(bands, 1)].take(raw[0], axis=1, mode="clip")
        partial = [mask for mask in masks if not mask.all()]
        return raw, np.logical_and.reduce(partial) if partial else None

    def _read_mask_band(self, rect: Rect, level: DatasetReader) -> Mask:
        """Always through the full image: an overview older than the mask calls everything valid."""
        across, down = self.width / level.width, self.height / level.height
        window = Window(
            rect.left * across, rect.top * down, rect.width * across, rect.height * down
        )
        mask = self._dataset().read_masks(1, window=window, out_shape=(rect.height, rect.width))
        return np.asarray(mask > 0)

    def _cache_limit(self, dataset: DatasetReader) -> AbstractContextManager[object]:
        """A row of blocks of a wide striped file is large already, so GDAL must not hold it too.

        Strips that are only a few rows high can be read again cheaply. A PNG, a JPEG or one long
        strip cannot: it would be decoded from the top.
        """
        is_seekable = dataset.driver == "GTiff" and dataset.get_tag_item(
            "BLOCK_OFFSET_0_1", "TIFF", bidx=1
        )
        if self.is_striped and is_seekable and dataset.block_shapes[0][0] <= _LOW_STRIP:
            limit: AbstractContextManager[object] = rasterio.Env(GDAL_CACHEMAX=_STRIP_CACHE_BYTES)
            return limit
        return nullcontext()


def open_scenes(sources: PathLike | Iterable[PathLike], gsd: float | None) -> list[Scene]:
    """Rasters, folders of them or URLs. Every scene is checked before any is used."""
    scenes = []
    for source in find_scenes([sources] if isinstance(sources, str | os.PathLike) else sources):
        with Scene(source, gsd) as scene:
            scenes.append(scene)
    if not scenes:
        raise SceneError("There is no scene. Name a raster, a folder or a URL.")
    if gsd is not None and all(scene.georeference.crs for scene in scenes):
        log.warning("--gsd is ignored, since the georeference gives the pixel size.")
    return scenes


def _palette(dataset: DatasetReader) -> NDArray[np.uint8]:
    """4 × entries: red, green, blue and opacity."""
    colours = dataset.colormap(1)
    table = np.array([colours[index] for index in range(len(colours))], np.uint8).T
    if dataset.nodata is not None and 0 <= dataset.nodata < len(colours):
        table[3, int(dataset.nodata)] = 0
    return table


def _refuse_unusable(dataset: DatasetReader, name: str) -> None:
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
