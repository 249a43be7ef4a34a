"""Other programs' copies of the PROJ and GDAL data, on which rasterio's wheels break."""

import os
from importlib.util import find_spec
from pathlib import Path

DATA_VARIABLES = ("PROJ_LIB", "PROJ_DATA", "GDAL_DATA")
"""QGIS and PostGIS set these for the whole machine."""


def wheel_proj_data() -> Path | None:
    """The PROJ data in rasterio's wheel. A conda or system build has none."""
    spec = find_spec("rasterio")
    if spec is None or spec.origin is None:
        return None
    folder = Path(spec.origin).with_name("proj_data")
    return folder if folder.is_dir() else None


def forget_foreign_data_folders() -> None:
    """Change the environment, before rasterio loads. Only rscount's own process may do this."""
    named = [name for name in DATA_VARIABLES if name in os.environ]
    if named and wheel_proj_data():
        for name in named:
            del os.environ[name]
