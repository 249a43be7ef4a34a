"""Finding rasters and opening them with GDAL."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import rasterio
from rasterio._env import set_proj_data_search_path
from rasterio._err import CPLE_BaseError
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from rscount.errors import ConnectionLostError, SceneError, reason, redact
from rscount.imagery.damage import failing_on_lost_parts, staying_tuned
from rscount.imagery.in_memory import RasterInMemory
from rscount.imagery.links import as_text, name_for_gdal
from rscount.support.environment import DATA_VARIABLES, wheel_proj_data

PathLike = str | os.PathLike[str]

_NEEDS_CONVERSION = {".ecw": "ECW", ".sid": "MrSID"}
RASTER_ENDINGS = frozenset(
    {".tif", ".tiff", ".vrt", ".jp2", ".png", ".jpg", ".jpeg", ".bmp", ".webp", ".img", ".ntf"}
    | {".mbtiles"}
    | _NEEDS_CONVERSION.keys()
)
CACHE_BYTES = 96 * 2**20
"""Holds the tiles that one row of blocks shares with the next."""
_REMOTE = re.compile(
    r"(?i)\b(https?|ftp|s3|gs|az|oss)://|/vsi(curl|s3|gs|az|adls|oss|swift|webhdfs|hdfs)[/?_]"
)
_GDAL_NAME = re.compile(r"/vsi|[A-Za-z][\w+]+:")
"""How an archive's member or a subdataset starts, such as `NETCDF:a.nc:band`. Not a drive."""
_ENDS_IN_OPTIONS = re.compile(r"/vsicurl\?.*url=.*([?&]|%3[Ff])")
"""GDAL would add `.ovr` to the last option, and take the raster for its own overview for ever."""
_NO_SILENT_GAPS = {
    # GDAL loses the errors of a mosaic's sources on its threads, and gives zeros.
    "VRT_NUM_THREADS": 1,
    "GTI_NUM_THREADS": 1,
    # Else a source that once failed to open is lost to every VRT; see `damage.set_aside`.
    "VRT_SHARED_SOURCE": "YES",
    # These shortcuts give zeros or rubbish, not an error, for a file that is cut short.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
    "GDAL_ONE_BIG_READ": "NO",
    "GTIFF_DIRECT_IO": "NO",
    "GTIFF_IGNORE_READ_ERRORS": "NO",
}


def is_remote(source: str) -> bool:
    return _REMOTE.search(source) is not None


def display_name(source: str) -> str:
    """`source` as text that can be shown and stored: no password, signed query or stray byte."""
    return as_text(source if os.path.exists(source) else redact(source))


def short_names(sources: list[str]) -> list[str]:
    """What points call each scene: its file name, with its folders where two files share that.

    An absolute path loses the folders that tell nothing apart, such as the user's home.
    """
    namesakes = defaultdict(list)
    for source in sources:
        namesakes[os.path.basename(source)].append(source)
    names = {}
    for name, group in namesakes.items():
        if len(group) == 1:
            names[group[0]] = name
            continue
        paths = [Path(source).parts for source in group]
        depths = range(2, max(map(len, paths)) + 1)
        telling = (n for n in depths if len({parts[-n:] for parts in paths}) == len(set(paths)))
        depth = next(telling, 1)
        for source, parts in zip(group, paths, strict=True):
            is_absolute = os.path.isabs(source) and not is_remote(source)
            names[source] = os.path.join(*parts[1:][-depth:]) if is_absolute else source
    return [names[source] for source in sources]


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


@contextmanager
def gdal_settings(threads: int = 1) -> Iterator[None]:
    """The context in which scenes are read. A user's own variables tune all but its safety."""
    settings = {
        "GDAL_CACHEMAX": CACHE_BYTES,
        "GDAL_NUM_THREADS": threads,
        # Sidecars are looked for by name: listing a bucket can take longer than the count.
        "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",
        # Else a later call in this process is served the bytes of a broken or older download.
        "CPL_VSIL_CURL_NON_CACHED": "/vsicurl/:/vsis3/:/vsigs/:/vsiaz/",
        "GDAL_HTTP_CONNECTTIMEOUT": 20,
        "GDAL_HTTP_LOW_SPEED_TIME": 30,
        "GDAL_HTTP_LOW_SPEED_LIMIT": 1,
        "GDAL_HTTP_MAX_RETRY": 2,
        "GDAL_HTTP_RETRY_DELAY": 1,
    }
    tuning = {name: value for name, value in settings.items() if name not in os.environ}
    with rasterio.Env(**tuning, **_NO_SILENT_GAPS), staying_tuned(), georeference_is_optional():
        if any(name in os.environ for name in DATA_VARIABLES):
            _mend_proj_data()
        yield


def _mend_proj_data() -> None:
    """Where another program's PROJ data has broken rasterio, give it the data of its own wheel."""
    try:
        rasterio.CRS.from_user_input("urn:ogc:def:crs:EPSG::32631")
    except CRSError as error:
        folder = wheel_proj_data()
        if folder is None:
            raise SceneError(
                f"PROJ cannot read its database: {reason(error)}. Unset PROJ_LIB and PROJ_DATA, "
                "which may name another program's copy."
            ) from error
        set_proj_data_search_path(str(folder))


def for_other_threads[In, Out](
    work: Callable[[In], Out], **settings: object
) -> Callable[[In], Out]:
    """`work`, under this thread's GDAL settings and `settings`. A new thread has none."""
    own = rasterio.env.getenv() if rasterio.env.hasenv() else {}

    def work_with_settings(argument: In) -> Out:
        with rasterio.Env():
            rasterio.env.setenv(**own | settings)  # Unlike `Env`, this takes credentials too.
            return work(argument)

    return work_with_settings


def reading_threads() -> int:
    return int(rasterio.env.getenv().get("GDAL_NUM_THREADS", 2)) if rasterio.env.hasenv() else 1


def open_raster(source: str, *, alone: bool = False, **options: object) -> DatasetReader:
    """Open `source` with GDAL's open `options`. If `alone`, no sidecar is looked for."""
    if isinstance(source, RasterInMemory):
        return source.open()
    kind = _NEEDS_CONVERSION.get(os.path.splitext(source)[1].lower())
    is_local = os.path.exists(source)
    if not (is_local or is_remote(source) or _GDAL_NAME.match(source)):
        raise SceneError(f"{display_name(source)} does not exist. Check the path.")
    advice = "Check that it is a whole raster that QGIS can open."
    if kind:
        advice = f"{kind} needs a licensed driver: in QGIS, use Export > Save As to make a GeoTIFF."
    with reading(source, advice), georeference_is_optional():
        # By its absolute path, a local file is not mistaken for a URL or an archive.
        name = name_for_gdal(source) if is_local else source
        if is_local and rasterio.env.hasenv():
            # `rasterio.open` would set every option of GDAL again, which costs more than a chip.
            return DatasetReader(name, sharing=False, **options)
        with _without_sidecars() if alone or _ENDS_IN_OPTIONS.search(source) else nullcontext():
            return rasterio.open(name, **options)


def georeference_is_optional() -> AbstractContextManager[None]:
    """Hold it around any threads that open rasters too, since they all share the warnings."""
    return warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning)


def _without_sidecars() -> Any:
    return rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR")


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
    source: str,
    advice: str = "It is cut short or damaged, or a part of it is missing: get a whole copy.",
    urls: Sequence[str] = (),
) -> Iterator[None]:
    """Turn GDAL's failures, and those that it passes over, into one line that names the file.

    Args:
        source: The raster that is read.
        advice: What to do if it is local.
        urls: The remote files that it is made of, if it is a VRT.
    """
    urls = [source] if is_remote(source) else urls
    # On threads, GDAL neither repeats nor reports a range request that fails. Without them it
    # still asks for all the tiles of a window at once.
    threads = rasterio.Env(GDAL_NUM_THREADS=1) if urls else nullcontext()
    try:
        with threads, failing_on_lost_parts():
            yield
    except (RasterioError, CPLE_BaseError, UnicodeError) as error:
        name, why = display_name(source), reason(error)
        if (part := _failed_part(error)) and part not in name + why:
            why = f"in {part}, {why}"
        if not urls:
            raise SceneError(f"Cannot read {name}: {why}. {advice}") from error
        why = redact(why)
        for url in urls:  # GDAL takes what follows a token's last slash for the file's name.
            if "/" in url.partition("?")[2].rstrip("/"):
                why = why.replace(url.rstrip("/").rpartition("/")[2], "…")
        advice = "Check the address and the connection, then run again with --resume."
        # Without its cause, which a traceback would show with the secrets in it.
        raise ConnectionLostError(f"Cannot read {name}: {why}. {advice}") from None


def _failed_part(error: BaseException | None) -> str | None:
    """The source of a VRT that GDAL blames for `error`."""
    part = None
    while error is not None:
        if found := re.match(r"(.+?), band \d+: ", str(error)):
            part = redact(found[1])
        error = error.__cause__
    return part
