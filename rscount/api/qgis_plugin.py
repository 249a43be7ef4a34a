"""The QGIS plugin as the zip that QGIS installs."""

import json
import os
import shutil
import sysconfig
import zipfile
from pathlib import Path

import rscount
from rscount.errors import OutputError
from rscount.publishing.workspace import write_whole

_SOURCE = Path(rscount.__file__).with_name("qgis_plugin")
_FOLDER = "rscount_processing"


def write_plugin(output: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    path = Path(output)
    if path.suffix.lower() != ".zip":
        raise OutputError(f"QGIS installs a plugin from a zip. End {path} in .zip.")
    write_whole(path, _pack, overwrite=overwrite)


def _pack(path: Path) -> None:
    metadata = (_SOURCE / "metadata.txt").read_text("utf-8") + f"version={rscount.__version__}\n"
    program = shutil.which("rscount", path=sysconfig.get_path("scripts")) or "rscount"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(_SOURCE.glob("*.py")):
            archive.writestr(f"{_FOLDER}/{file.name}", file.read_bytes())
        archive.writestr(f"{_FOLDER}/metadata.txt", metadata)
        # The setting starts out right on the machine that wrote the zip.
        archive.writestr(f"{_FOLDER}/program.json", json.dumps(program))
