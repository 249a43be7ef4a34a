"""Finding rasters and opening them with GDAL."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from rscount.errors import ConnectionLostError, SceneError, reason
from rscount.redaction import redact

PathLike = str | os.PathLike[str]

_NEEDS_CONVERSION = {".ecw": "ECW", ".sid": "MrSID"}
RASTER_ENDINGS = frozenset(
    {".tif", ".tiff", ".vrt", ".jp2", ".png", ".jpg", ".jpeg", ".bmp", ".webp", ".img", ".ntf"}
    | _NEEDS_CONVERSION.keys()
)
CACHE_BYTES = 96 * 2**20
"""Holds the tiles that one row of blocks shares with the next."""


def is_remote(source: str) -> bool:
    return urlsplit(source).scheme in ("http", "https", "s3", "gs", "az") or "/vsicurl" in source


def display_name(source: str) -> str:
    """`source` without the password or signed query that a URL may carry."""
    return source if os.path.exists(source) else redact(source)


def list_files(folder: Path) -> list[Path]:
    """Every file below `folder`, in a fixed order, without hidden files and archive litter."""
    found: list[Path] = []
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=_refuse_folder, followlinks=True):
        real = os.path.realpath(parent)
        shown = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        folders[:] = [] if real in visited else sorted(shown)
        if real not in visited:
            found += (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        visited.add(real)
    return found


def _refuse_folder(error: OSError) -> None:
    raise SceneError(f"Cannot list {error.filename}: {reason(error)}. Check its permissions.")


def is_raster(path: Path) -> bool:
    return path.suffix.lower() in RASTER_ENDINGS


def find_scenes(sources: Iterable[PathLike]) -> list[str]:
    """Files and URLs as given, with each folder replaced by the rasters in it."""
    scenes = []
    for source in [os.fspath(given) for given in sources]:
        if os.path.isdir(source):
            rasters = [str(path) for path in list_files(Path(source)) if is_raster(path)]
            if not rasters:
                raise SceneError(f"{source} holds no rasters. Name a scene, or a folder of them.")
            scenes += rasters
        else:
            scenes.append(source)
    return list(dict.fromkeys(scenes))


def gdal_settings(threads: int = 1) -> Any:
    """The context in which scenes are read. A variable that the user has set is left alone."""
    settings = {
        "GDAL_CACHEMAX": CACHE_BYTES,
        "GDAL_NUM_THREADS": threads,
        # Sidecars are looked for by name: listing a bucket can take longer than the count.
        "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",
        # That shortcut returns rubbish, not an error, for a PNG that is cut short.
        "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
        # Else a later call in this process is served the bytes of a broken or older download.
        "CPL_VSIL_CURL_NON_CACHED": "/vsicurl/:/vsis3/:/vsigs/:/vsiaz/",
        "GDAL_HTTP_CONNECTTIMEOUT": 20,
        "GDAL_HTTP_LOW_SPEED_TIME": 30,
        "GDAL_HTTP_LOW_SPEED_LIMIT": 1,
        "GDAL_HTTP_MAX_RETRY": 2,
        "GDAL_HTTP_RETRY_DELAY": 1,
    }
    return rasterio.Env(
        **{name: value for name, value in settings.items() if name not in os.environ}
    )


def reading_threads() -> int:
    return int(rasterio.env.getenv().get("GDAL_NUM_THREADS", 2)) if rasterio.env.hasenv() else 1


def open_raster(source: str, **options: object) -> DatasetReader:
    kind = _NEEDS_CONVERSION.get(Path(source).suffix.lower())
    if not (is_remote(source) or source.startswith("/vsi") or os.path.exists(source)):
        raise SceneError(f"{source} does not exist. Check the path.")
    advice = "Check that it is a whole raster that QGIS can open."
    if kind:
        advice = f"{kind} needs a licensed driver: in QGIS, use Export > Save As to make a GeoTIFF."
    with reading(source, advice), warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        # As a Path, a local name is not mistaken for a URL or an archive.
        return rasterio.open(
            Path(source).absolute() if os.path.exists(source) else source, **options
        )


def write_geotiff(
    path: Path, data: Any, crs: str | None, transform: Any, description: str, valid: Any = None
) -> None:
    """Through memory, since GDAL does not report a disk that fills while it closes a file."""
    shape = (*data.shape[::-1], crs, transform, data.dtype)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.MemoryFile() as memory:
        with memory.open("GTiff", *shape, tiled=True, compress="deflate") as raster:
            raster.write(data)
            raster.update_tags(TIFFTAG_IMAGEDESCRIPTION=description)
            if valid is not None:
                raster.write_mask(valid)
        path.write_bytes(memory.read())


@contextmanager
def reading(
    source: str, advice: str = "It is cut short or damaged: get a whole copy."
) -> Iterator[None]:
    """Turn GDAL's failures into one line that names the file."""
    try:
        yield
    except (RasterioError, CPLE_BaseError) as error:
        name, why = display_name(source), reason(error)
        if is_remote(source):
            why = why.replace(source, name).replace("?" + urlsplit(source).query, "")
            advice = "Check the address and the connection, then run again with --resume."
            raise ConnectionLostError(f"Cannot read {name}: {why}. {advice}") from error
        raise SceneError(f"Cannot read {name}: {why}. {advice}") from error
