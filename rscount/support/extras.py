"""Saying how to get an optional dependency."""

import json
from importlib.util import find_spec
from urllib.parse import urlsplit

from rscount.errors import MissingExtraError, redact

_PROOF = {"train": "torch", "cluster": "distributed"}


def require_extra(extra: str, job: str) -> None:
    if not find_spec(_PROOF[extra]):
        raise MissingExtraError(
            f"{job} needs the {extra} extra. Install it with: {_install_command(extra)}"
        )


def _install_command(extra: str) -> str:
    """The command for the place that this copy came from, since rscount is on no package index."""
    from importlib import metadata
    from urllib.request import url2pathname

    try:
        origin = json.loads(metadata.distribution("rscount").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        origin = {}
    url = origin.get("url", "")
    if "vcs_info" in origin:
        return f'pip install "rscount[{extra}] @ git+{redact(url)}"'
    if url.startswith("file:"):
        editable = "-e " if origin.get("dir_info", {}).get("editable") else ""
        return f'pip install {editable}"{url2pathname(urlsplit(url).path)}[{extra}]"'
    return f'pip install ".[{extra}]" (in the folder of rscount\'s source)'
