"""A raster as model-ready pixels: bands, mask, stretch, ground size and georeference."""

import os
from importlib.util import find_spec
from pathlib import Path


def _forget_foreign_data_folders() -> None:
    """Wheels carry their own PROJ and GDAL data, and break on the copy that QGIS or PostGIS names.

    A conda or system build has no such folder and needs the variables, so they stay.
    """
    spec = find_spec("rasterio")
    if spec is not None and spec.origin and Path(spec.origin).with_name("proj_data").is_dir():
        for name in ("PROJ_LIB", "PROJ_DATA", "GDAL_DATA"):
            os.environ.pop(name, None)


_forget_foreign_data_folders()
