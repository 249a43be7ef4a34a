"""Telling whether a run that is resumed still has the inputs that it started with."""

import hashlib
import math
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rasterio.windows import Window

from rscount.errors import redact
from rscount.imagery.files import display_name, is_raster, is_remote, open_raster, reading
from rscount.imagery.in_memory import RasterInMemory
from rscount.imagery.scene import Scene

_ASKED = 64
"""Of a mosaic's URLs, this many are asked for their version: each costs a request."""
_REQUESTS_AT_ONCE = 16
_TRIES = 3
_PLACES = (0.25, 0.5, 0.75)
"""Where a raster with no ETag is sampled, along its diagonal."""
_SIDE = 64
"""Pixels a side of each sample: most lie within one tile."""


def fingerprint(*facts: object) -> str:
    """A digest of values whose `repr` says all about them."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def scene_version(scene: Scene) -> list[object]:
    """Facts that change when the scene, a sidecar or a VRT's source does."""
    if isinstance(scene.source, RasterInMemory):  # Its count is never resumed.
        return [scene.name]
    facts: list[object] = [scene.width, scene.height]
    urls = [file for file in scene.files if is_remote(file) and is_raster(Path(display_name(file)))]
    if is_remote(scene.source):
        urls = [scene.source, *(url for url in urls if url != scene.files[0])]
    for file in filter(os.path.exists, scene.files):
        if urls and file.lower().endswith(".vrt"):
            # New signatures on its URLs make no new scene.
            text = Path(file).read_text("utf-8", errors="replace").replace("<", " <")
            facts.append((os.path.realpath(file), redact(text)))
        else:
            status = os.stat(file)
            facts.append((os.path.realpath(file), status.st_size, status.st_mtime_ns))
    if urls:
        asked = urls[:: math.ceil(len(urls) / _ASKED)]
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            replies = list(pool.map(_ask_version, asked))
        facts.append(scene.name)
        facts += (reply or _sample(url) for url, reply in zip(asked, replies, strict=True))
        if "?" in scene.source:  # The query may be what picks the file.
            facts.append(scene.georeference.outline().bounds)
    elif not os.path.exists(scene.source):  # A subdataset, or a member of an archive.
        facts += (scene.name, _sample(scene.source), _archive_version(scene.files))
    return facts


def _ask_version(address: str) -> list[str | None] | None:
    """What a web server says of a file's version, if it says that."""
    import urllib.request  # Here, since a local scene needs none of these.
    from http.client import HTTPException, InvalidURL
    from urllib.error import HTTPError

    url = address.removeprefix("/vsicurl/")
    if not url.startswith(("http://", "https://")):
        return None
    # A one-byte GET, since signed URLs refuse HEAD.
    request = urllib.request.Request(url, headers={"Range": "bytes=0-0"})
    for attempt in range(_TRIES):
        time.sleep(attempt / 4)
        try:
            with urllib.request.urlopen(request, timeout=20) as reply:
                names = ("ETag", "Last-Modified", "Content-Range")
                version = [reply.headers.get(name) for name in names]
            return version if version[0] or version[1] else None
        except HTTPError as error:
            if error.code < 500:  # GDAL may hold credentials that this request lacks.
                break
        except InvalidURL, ValueError:
            break
        except OSError, HTTPException:
            continue
    return None


def _sample(address: str) -> list[object]:
    """A raster's grid, a few of its pixels, and where its last tile lies, which an edit moves."""
    with open_raster(address) as raster, reading(address):
        tile_height, tile_width = raster.block_shapes[0]
        col, row = (raster.width - 1) // tile_width, (raster.height - 1) // tile_height
        last_tile = raster.get_tag_item(f"BLOCK_OFFSET_{col}_{row}", "TIFF", bidx=1)
        digest = hashlib.sha256()
        for share in _PLACES:
            window = Window(int(share * raster.width), int(share * raster.height), _SIDE, _SIDE)
            digest.update(raster.read(window=window).tobytes())
        return [raster.shape, tuple(raster.transform), last_tile, digest.hexdigest()]


def _archive_version(files: list[str]) -> list[tuple[int, int]]:
    """The size and time of the local archives that hold `files`."""
    inside = (Path(re.sub(r"^(/vsi\w+/)+|[{}]", "", file)) for file in files)
    archives = [folder for path in inside for folder in path.parents if folder.is_file()]
    return [(archive.stat().st_size, archive.stat().st_mtime_ns) for archive in archives]
