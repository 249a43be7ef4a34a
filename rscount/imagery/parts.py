"""The files that a scene is made of: its sidecars, and a VRT's sources at any depth."""

import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

from rasterio._path import _parse_path
from rasterio.crs import CRS
from rasterio.errors import CRSError
from rasterio.io import DatasetReader

from rscount.errors import ConnectionLostError, SceneError, reason, redact
from rscount.imagery.damage import check_length, check_raw_file
from rscount.imagery.files import (
    display_name,
    for_other_threads,
    georeference_is_optional,
    is_remote,
    open_raster,
)
from rscount.imagery.links import real_name

_ADDED_ENDINGS = (".aux.xml", ".ovr", ".msk")
_WORLD_ENDINGS = {
    ".tif": ".tfw",
    ".tiff": ".tfw",
    ".jpg": ".jgw",
    ".jpeg": ".jgw",
    ".png": ".pgw",
    ".jp2": ".j2w",
}
"""The common formats. They report their own damage, so a VRT's sources need not be opened."""
_URL_PATH = re.compile(r"^(/vsicurl\?.*?url=.*?(?=%3[Ff]|[?&]|$)|[^?]*)")
"""The path ends at its query, or at the next option of `/vsicurl?url=…`."""
_REFUSALS = ("code: 403", "code: 404", "code: 410", "does not exist", "no such file", "denied")
"""How a server says that it has no such file, and not merely that it cannot answer now."""
_NO_SUCH_FILE = (*_REFUSALS, "code: 40", "recognized")
"""A bucket denies a missing file as it does a private one, and some sites answer with a page."""


def list_parts(dataset: DatasetReader) -> list[str]:
    """Every file and URL that `dataset` reads, itself first. Raises if a raw one is cut short."""
    parts: dict[str, None] = {}
    opened = {dataset.name}
    names_in = cache(_names_in)

    def add_sidecars(file: str) -> None:
        folder, name = os.path.split(file)
        stem, ending = os.path.splitext(name)
        world_endings = _world_endings(ending)
        wanted = [name + added for added in _ADDED_ENDINGS]
        wanted += [stem + world for world in world_endings]
        present = names_in(folder)
        if any((stem + world).lower() in present for world in world_endings):
            wanted.append(stem + ".prj")
        for sidecar in wanted:
            if sidecar.lower() in present:
                parts[os.path.join(folder, present[sidecar.lower()])] = None

    def add(raster: DatasetReader) -> None:
        check_raw_file(raster)
        if raster.driver != "VRT":
            parts.update(dict.fromkeys(map(real_name, raster.files)))
            return
        parts[real_name(raster.name)] = None
        add_sidecars(real_name(raster.name))
        for source, raw_length in _sources(raster):
            parts[source] = None
            is_common = os.path.splitext(source)[1].lower() in _WORLD_ENDINGS
            if raw_length is not None:
                check_length(source, raw_length)
            elif is_common and os.path.isabs(source) and not is_remote(source):
                add_sidecars(source)
            elif source not in opened and not is_remote(source):
                opened.add(source)
                # One that is missing is an error when its pixels are needed.
                with suppress(SceneError), open_raster(source) as inner:
                    add(inner)

    add(dataset)
    return list(parts)


def _world_endings(ending: str) -> tuple[str, ...]:
    return _WORLD_ENDINGS.get(ending.lower(), ".wld"), ending + "w", ".wld"


def _names_in(folder: str) -> dict[str, str]:
    """By their lower case. One listing serves all the chips of a mosaic."""
    try:
        return {name.lower(): name for name in os.listdir(folder)}
    except OSError:
        return {}


def _sources(vrt: DatasetReader) -> Iterator[tuple[str, int | None]]:
    """Each source once, with the bytes that it needs if it is a raw file.

    GDAL's own list leaves out a source that does not answer just now.
    """
    root = ElementTree.fromstring(vrt.tags(ns="xml:VRT")["xml:VRT"])
    is_local = os.path.exists(vrt.name)
    folder = os.path.dirname(os.path.realpath(vrt.name) if is_local else vrt.name)
    lengths = {}
    for band in root.iterfind(".//*[@subClass='VRTRawRasterBand']"):
        offsets = ("ImageOffset", "PixelOffset", "LineOffset")
        start, across, down = (int(band.findtext(offset, "0")) for offset in offsets)
        last = start + max(0, across * (vrt.width - 1)) + max(0, down * (vrt.height - 1))
        lengths[band.find("SourceFilename")] = last + 1
    names = {
        (element.text, element.get("relativeToVRT") == "1", lengths.get(element)): None
        for element in root.iter()
        if element.tag in ("SourceFilename", "SourceDataset")
    }
    for name, is_relative, length in names:
        if name and is_relative:
            yield os.path.join(folder, name), length
        elif name:
            yield os.path.abspath(name) if os.path.exists(name) else name, length


def is_lone_geotiff(url: str) -> bool:
    """Whether `url` names a TIFF that surely has no sidecar.

    GDAL asks a server about some fifty names, one after another, each time that it opens a file.
    Here those that bear on a georeferenced file's pixels are asked for at once.
    """
    path, rest = _URL_PATH.split(url, 1)[1:]
    stem, ending = os.path.splitext(path)
    if ending.lower() not in (".tif", ".tiff"):
        return False
    names = [path + added for added in (*_ADDED_ENDINGS, ".OVR", ".MSK", ".aux")] + [stem + ".aux"]
    with georeference_is_optional(), ThreadPoolExecutor(len(names)) as pool:
        return all(pool.map(for_other_threads(_is_absent), [name + rest for name in names]))


def _is_absent(url: str) -> bool:
    try:
        open_raster(url, alone=True, driver="GTiff").close()
    except SceneError as error:
        return any(words in str(error).lower() for words in _REFUSALS)
    return False


def find_mask_file(address: str) -> str | None:
    """The `.msk` of a raster in which GDAL found no mask. Raises if that cannot be known.

    GDAL does not look beside a URL that has a query, and takes a damaged file for none.
    """
    mask = address + ".msk"
    if is_remote(address):
        mask = _URL_PATH.sub(r"\g<0>.msk", address)
    elif not os.path.exists(mask):
        return None
    try:
        with open_raster(mask) as raster:
            return mask if "INTERNAL_MASK_FLAGS_1" in raster.tags() else None
    except ConnectionLostError as error:
        if any(words in str(error).lower() for words in _NO_SUCH_FILE):
            return None
        raise


def read_prj(dataset: DatasetReader, file: str) -> tuple[str, CRS] | None:
    """The `.prj` beside `file` and its CRS, where `dataset` has map coordinates but no CRS."""
    if dataset.crs or dataset.transform.is_identity:
        return None
    stem = os.path.splitext(_URL_PATH.split(file, 1)[1] if is_remote(file) else file)[0]
    names = [stem + ".prj", stem + ".PRJ"]
    local = next(filter(os.path.isfile, names), None)
    prj = _first_beside(file, names) if is_remote(file) else local
    if prj is None:
        return None
    try:
        crs = _crs_in(prj)
    except (CRSError, OSError) as error:
        raise SceneError(
            f"Cannot read the CRS in {display_name(prj)}: {redact(reason(error))}. Remove that "
            "file, or assign the CRS (in QGIS: Raster > Projections > Assign Projection)."
        ) from None
    is_in_degrees = abs(dataset.transform.f) <= 90
    if os.path.exists(stem + ".shp") and crs.is_geographic != is_in_degrees:
        return None  # It belongs to the Shapefile alone.
    code = crs.to_epsg()  # Esri's wording has no code, which outputs should carry.
    return prj, CRS.from_epsg(code) if code else crs


def _crs_in(prj: str) -> CRS:
    if is_remote(prj):  # GDAL fetches it, with the credentials that it has for the raster.
        return CRS.from_user_input(_parse_path(prj).as_vsi())
    text = Path(prj).read_text("utf-8-sig", errors="replace").strip()
    return CRS.from_wkt(text) if "[" in text else CRS.from_string(text)


def refuse_unread_sidecars(dataset: DatasetReader, url: str) -> None:
    """GDAL looks for no sidecar beside a URL with a query, and the scene would lose its place."""
    path, query = _URL_PATH.split(url, 1)[1:]
    if not query or dataset.crs or dataset.gcps[0] or not dataset.transform.is_identity:
        return
    stem, ending = os.path.splitext(path)
    names = [path + ".aux.xml", *(stem + world for world in _world_endings(ending))]
    if sidecar := _first_beside(url, names):
        raise SceneError(
            f"{display_name(url)} is placed by {display_name(sidecar)}, which GDAL does not read "
            "beside an address with a query. Download both, or serve the scene as a GeoTIFF."
        )


def _first_beside(url: str, paths: list[str]) -> str | None:
    """The address, with the query of `url`, of the first of those paths that the server has."""
    query = _URL_PATH.split(url, 1)[2]
    found = next((path + query for path in paths if _is_served(path + query)), None)
    # Some sites answer every address with a page.
    return None if found is None or _is_served(paths[0] + ".none" + query) else found


def _is_served(url: str) -> bool:
    """Whether a file that is no raster is there. Raises if that cannot be known."""
    try:
        open_raster(url, alone=True, driver="GTiff").close()
    except ConnectionLostError as error:
        why = str(error).lower()
        if not any(words in why for words in _NO_SUCH_FILE):
            raise
        return "recognized" in why
    return True
