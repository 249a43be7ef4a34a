"""Telling whether a run that is resumed still has the inputs that it started with."""

import hashlib
import os
import urllib.request
from http.client import HTTPException
from urllib.parse import urlsplit

from rscount.imagery.scene import Scene


def fingerprint(*facts: object) -> str:
    """A digest of values whose `repr` says all about them."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def scene_version(scene: Scene) -> list[object]:
    """Facts that change when the scene, a sidecar or a VRT's source does."""
    facts: list[object] = [scene.width, scene.height]
    for file in filter(os.path.exists, scene.files):
        status = os.stat(file)
        facts.append((os.path.realpath(file), status.st_size, status.st_mtime_ns))
    if urlsplit(scene.source).scheme in ("http", "https"):
        facts += (scene.name, _remote_version(scene.source))
    return facts


def _remote_version(url: str) -> list[str | None]:
    # A one-byte GET, since signed URLs refuse HEAD.
    request = urllib.request.Request(url, headers={"Range": "bytes=0-0"})
    try:
        with urllib.request.urlopen(request, timeout=20) as reply:
            return [reply.headers.get(name) for name in ("ETag", "Last-Modified", "Content-Range")]
    except (OSError, HTTPException):  # GDAL may hold credentials that this request lacks.
        return []
