"""Whether a raster's overviews still show its pixels. GDAL uses them whatever they show."""

import os
from collections.abc import Sequence
from itertools import product

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from rscount.errors import SceneError
from rscount.imagery.files import display_name, open_raster, reading
from rscount.imagery.pixels import Floats

_PLACES = (0.2, 0.5, 0.8)
"""Where the two are compared, as shares of each side."""
_CELLS = 4
"""Cells a side at each place."""
_CELL_PIXELS = 8
"""Overview pixels a side of a cell: their mean is much the same however they were resampled."""
_NEAR_HALF = 1.5
"""GDAL takes a half-size overview for somewhat less than twice the pixel size."""
_MISMATCH = 0.2
"""The difference, as a share of the spread between cells, that resampling cannot explain."""


def find_older_overviews(files: Sequence[str]) -> list[str]:
    """Those of a scene's `files` whose pixels were written after their `.ovr`."""
    rewritten = []
    for file in files:
        stem, ending = os.path.splitext(file)
        if ending.lower() != ".ovr" or not (os.path.exists(file) and os.path.exists(stem)):
            continue
        owners = [stem]
        if stem.lower().endswith(".vrt"):
            local = filter(os.path.exists, files)
            owners = [name for name in local if not name.lower().endswith((".ovr", ".xml"))]
        if os.path.getmtime(file) < max(map(os.path.getmtime, owners)):
            rewritten.append(stem)
    return rewritten


def refuse_stale_sources(vrt: DatasetReader, files: Sequence[str]) -> None:
    """A VRT that is coarser than a source reads that source's overviews, even at full size."""
    for file in find_older_overviews(files):
        with open_raster(file) as source, reading(file):
            is_finer = source.crs != vrt.crs or source.res[0] * _NEAR_HALF < vrt.res[0]
            if not (is_finer and source.overviews(1)):
                continue
            with open_raster(file, overview_level=0) as overview:
                if not shows_the_same(source, overview):
                    raise SceneError(
                        f"{display_name(file)}.ovr shows older pixels than its raster, and the VRT "
                        "would read them. Delete it, or build the overviews again."
                    )


def can_be_stale(dataset: DatasetReader, files: Sequence[str]) -> bool:
    """A COG is written whole, and a JPEG's or JPEG 2000's own levels are its pixels."""
    if any(file.lower().endswith((".ovr", ".aux", ".rrd")) for file in files):
        return True
    is_cog = dataset.tags(ns="IMAGE_STRUCTURE").get("LAYOUT") == "COG"
    return dataset.driver in ("GTiff", "VRT", "HFA") and not is_cog


def shows_the_same(full: DatasetReader, overview: DatasetReader) -> bool:
    """Compare the first band of `full` and of its finest `overview` at a few places."""
    side = min(_CELLS * _CELL_PIXELS, *overview.shape)
    across, down = full.width / overview.width, full.height / overview.height
    theirs, ours = [], []
    for y, x in product(_PLACES, repeat=2):
        left, top = int(x * (overview.width - side)), int(y * (overview.height - side))
        theirs.append(_cell_means(overview, Window(left, top, side, side)))
        window = Window(left * across, top * down, side * across, side * down)
        ours.append(_cell_means(full, window.round_offsets().round_lengths()))
    difference = np.abs(np.subtract(ours, theirs)).mean()
    return bool(difference <= _MISMATCH * np.std(ours))


def _cell_means(dataset: DatasetReader, window: Window) -> Floats:
    from PIL import Image  # Here, since a plain count never needs it.

    # Averaged here, since GDAL would take a smaller picture from the overviews.
    values = np.nan_to_num(dataset.read(1, window=window, out_dtype="float32"))
    cells = Image.fromarray(values).resize((_CELLS, _CELLS), Image.Resampling.BOX)
    return np.asarray(cells, np.float64)
