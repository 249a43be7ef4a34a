"""One mosaic, saved again in other ways."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
import rasterio.warp
from rasterio import Affine

UTM = "EPSG:32611"

warnings.simplefilter("ignore", PendingDeprecationWarning)
warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)


@dataclass
class Resaver:
    pixels: np.ndarray
    transform: Affine
    path: Path

    def save(
        self,
        data: np.ndarray,
        change: Affine | None = None,
        crs: str | None = UTM,
        **options: object,
    ) -> Path:
        """`change` takes the new pixels to the mosaic's. No `crs` means no georeference."""
        transform = self.transform * (change or Affine.identity()) if crs else None
        bands, height, width = data.shape
        profile = {"crs": crs, "transform": transform, "dtype": data.dtype} | options
        with rasterio.open(self.path, "w", "GTiff", width, height, bands, **profile) as raster:
            raster.write(data)
        return self.path

    def reprojected(self, crs: str) -> Path:
        height, width = self.pixels.shape[1:]
        bounds = rasterio.transform.array_bounds(height, width, self.transform)
        transform, *size = rasterio.warp.calculate_default_transform(
            UTM, crs, width, height, *bounds
        )
        return self.save(
            self.warped(transform, *size, crs), None, crs, transform=transform, nodata=0
        )

    def resized(self, factor: float) -> np.ndarray:
        height, width = (round(side * factor) for side in self.pixels.shape[1:])
        return self.warped(self.transform * Affine.scale(1 / factor), width, height)

    def warped(self, transform: Affine, width: int, height: int, crs: str = UTM) -> np.ndarray:
        data = np.zeros((len(self.pixels), height, width), np.uint8)
        rasterio.warp.reproject(
            self.pixels, data, self.transform, src_crs=UTM, dst_transform=transform, dst_crs=crs,
            resampling=rasterio.warp.Resampling.cubic,
        )  # fmt: skip
        return data
