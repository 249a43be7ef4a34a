"""Rasters that a caller holds: arrays and open datasets, which are read where they lie."""

import threading
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.enums import MaskFlags
from rasterio.errors import CRSError, NotGeoreferencedWarning
from rasterio.windows import Window

from rscount import limits
from rscount.errors import SceneError, SettingError

_READ_AS = {"bool": "uint8", "float16": "float32", "float128": "float64"}
"""Types that GDAL lacks."""
_TILE = 512
"""Pixels a side of the blocks that these rasters are said to have, and are saved in."""


class _BorrowedDataset:
    """A caller's dataset, which stays open. It is read only as pixels, never as its files."""

    driver = "MEM"

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._lock = threading.Lock()  # One handle of GDAL serves one thread at a time.
        # So that no output replaces them. A WarpedVRT reads the files of its source.
        self.files: list[str] = list(getattr(dataset, "src_dataset", dataset).files)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_dataset"), name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """That is for its owner to do."""

    def overviews(self, band: int) -> list[int]:
        """None, since a level is read by opening the file again."""
        return []

    def read(self, *bands: Any, **how: Any) -> Any:
        with self._lock:
            return self._dataset.read(*bands, **how)

    def read_masks(self, *bands: Any, **how: Any) -> Any:
        with self._lock:
            return self._dataset.read_masks(*bands, **how)


class _ArrayDataset(_BorrowedDataset):
    """An array of bands × rows × columns. A dataset of one pixel answers all but its size."""

    def __init__(self, array: NDArray[Any], transform: Any, crs: Any) -> None:
        self._values, self._is_masked = np.ma.getdata(array), np.ma.getmask(array)
        self._dtype = _READ_AS.get(array.dtype.name, array.dtype.name)
        bands, self.height, self.width = array.shape
        self.shape = self.height, self.width
        self.transform = rasterio.Affine.identity() if transform is None else transform
        self.block_shapes = [(_TILE, _TILE)] * bands
        flag = MaskFlags.per_dataset if self._is_masked.any() else MaskFlags.all_valid
        self.mask_flag_enums = ([flag],) * bands
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            header = rasterio.open("", "w+", "MEM", 1, 1, bands, crs, dtype=self._dtype)
        super().__init__(header)

    def read(self, indexes: int | Sequence[int] | None = None, **how: Any) -> NDArray[Any]:
        values = self._cut(self._values, indexes, **how).astype(self._dtype, copy=False)
        if self._is_masked.ndim:  # What lies under a mask may be anything.
            values[self._cut(self._is_masked, indexes, **how)] = 0
        return values

    def read_masks(self, band: int, **how: Any) -> NDArray[np.uint8]:
        """Ground is wherever any band is unmasked: a shadow may be at nodata in one of them."""
        is_masked = self._cut(self._is_masked, None, **how).all(0)
        return np.where(is_masked, np.uint8(0), np.uint8(255))

    def _cut(
        self,
        array: Any,
        indexes: int | Sequence[int] | None,
        window: Window | None = None,
        out_shape: Sequence[int] | None = None,
        **_: object,
    ) -> NDArray[Any]:
        """A copy of a window, shrunk to `out_shape` by the nearest pixels."""
        rows, cols = (window or Window(0, 0, self.width, self.height)).toslices()
        part = array[:, rows, cols]
        if out_shape is not None and tuple(out_shape[-2:]) != part.shape[1:]:
            rows, cols = (
                ((np.arange(wanted) + 0.5) * size / wanted).astype(int)
                for wanted, size in zip(out_shape[-2:], part.shape[1:], strict=True)
            )
            part = part[:, rows[:, None], cols]
        if indexes is None:
            return np.array(part, order="C")
        if isinstance(indexes, int):
            return np.array(part[indexes - 1], order="C")
        return np.array([part[band - 1] for band in indexes])


class RasterInMemory(str):
    """Stands where a scene's path would. As text, it is the scene's name, such as `<array>`."""

    _dataset: _BorrowedDataset

    @classmethod
    def of_dataset(cls, name: str, dataset: Any) -> Self:
        if dataset.closed or dataset.mode == "w":
            raise SceneError(f"{name} is not open for reading. Pass it inside its `with` block.")
        raster = cls(name)
        raster._dataset = _BorrowedDataset(dataset)
        return raster

    @classmethod
    def of_array(cls, name: str, array: NDArray[Any], transform: Any, crs: Any) -> Self:
        raster = cls(name)
        raster._dataset = _ArrayDataset(_bands_first(array, name), *_placement(transform, crs))
        return raster

    def open(self) -> Any:
        if self._dataset.closed:
            raise SceneError(f"{self} has been closed. Keep it open while its result is used.")
        return self._dataset

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        """A result that is pickled keeps the name, and not the pixels."""
        return str, (str(self),)

    def save(self, path: Path) -> None:
        """Write it as a GeoTIFF, a block at a time."""
        source = self.open()
        facts = source.width, source.height, source.count, source.crs, source.transform
        has_mask = source.mask_flag_enums[0] == [MaskFlags.per_dataset]
        layout = {"tiled": True, "blockxsize": _TILE, "blockysize": _TILE}
        with warnings.catch_warnings(), rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True):
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            with rasterio.open(
                path, "w", "GTiff", *facts, source.dtypes[0], source.nodata, **layout
            ) as copy:
                if source.colorinterp[0].name == "palette":
                    copy.write_colormap(1, source.colormap(1))
                copy.colorinterp, copy.descriptions = source.colorinterp, source.descriptions
                copy.scales, copy.offsets = source.scales, source.offsets
                if source.gcps[0]:
                    copy.gcps = source.gcps
                if source.rpcs:
                    copy.rpcs = source.rpcs
                for _, window in copy.block_windows(1):
                    copy.write(source.read(window=window), window=window)
                    if has_mask:
                        copy.write_mask(source.read_masks(1, window=window), window=window)


def _bands_first(array: NDArray[Any], name: str) -> NDArray[Any]:
    """A view. Of the first and the last axis, the shorter holds the bands."""
    if array.dtype.kind not in "buif":
        raise SceneError(f"{name} holds {array.dtype}. Give an array of real numbers.")
    if array.ndim == 2:
        array = array[None]
    elif array.ndim == 3 and array.shape[2] < array.shape[0]:
        array = array.transpose(2, 0, 1)
    if array.ndim != 3 or not array.size or len(array) > limits.SCENE_BANDS:
        raise SceneError(
            f"{name} has the shape {array.shape}. Give (bands, rows, columns), (rows, columns, "
            f"bands) or (rows, columns), with up to {limits.SCENE_BANDS} bands, or a list of such."
        )
    return array


def _placement(transform: Any, crs: Any) -> tuple[rasterio.Affine | None, rasterio.CRS | None]:
    if transform is None:
        if crs is not None:
            raise SettingError("crs= does not say where the array lies. Add transform=.")
        return None, None
    # Six bare numbers could be in GDAL's order or in rasterio's.
    is_affine = isinstance(transform, rasterio.Affine)
    if not is_affine or transform.is_degenerate or not np.isfinite(transform[:6]).all():
        raise SettingError(
            "transform= must be an Affine from pixels to the map, such as a dataset's transform. "
            "For GDAL's six numbers, use rasterio.Affine.from_gdal."
        )
    if crs is None:
        return transform, None
    try:
        with rasterio.Env():  # Else GDAL prints its complaint too.
            return transform, rasterio.CRS.from_user_input(crs)
    except (CRSError, TypeError, ValueError) as error:
        raise SettingError(f'crs= must be a CRS, such as "EPSG:32611", not {crs!r}.') from error
