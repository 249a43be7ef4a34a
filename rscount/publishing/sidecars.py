"""Putting a layer's style and its survey record beside it, without displacing the user's own."""

import logging
from pathlib import Path

from rscount.errors import OutputError, RscountError
from rscount.imagery.files import RASTER_ENDINGS
from rscount.publishing.belongings import with_endings
from rscount.publishing.workspace import write_whole
from rscount.vector.layers import LAYER_ENDINGS
from rscount.vector.styles import Style
from rscount.vector.survey_record import SurveyRecord, record_file_beside

log = logging.getLogger(__name__)


def write_style_beside(layer: Path, style: Style) -> None:
    """QGIS gives NAME.qml to every NAME.anything, so other data of that name rules it out."""
    if layer.suffix.lower() == ".gpkg":
        return
    path = layer.with_suffix(".qml")
    # A table or a JSON file of that name is seldom a layer, unless it has a style already.
    layers = LAYER_ENDINGS | {".csv"} if path.exists() else LAYER_ENDINGS - {".json"}
    others = with_endings(layer, RASTER_ENDINGS | layers)
    if path.is_symlink() or any(not other.samefile(layer) for other in others):
        return
    content = style.xml.encode()
    try:
        if not path.exists() or path.read_bytes().startswith(content.partition(b"\n")[0]):
            write_whole(path, lambda staged: staged.write_bytes(content), overwrite=True)
    except (RscountError, OSError) as error:  # The layer itself is finished, and must stand.
        log.warning("The layer has no style. %s", error)


def write_record_beside(points: Path, record: SurveyRecord) -> None:
    """For a format with no room for it: write the record, or remove that of earlier points."""
    beside = record_file_beside(points)
    if beside is None:
        return
    is_ours = beside.is_file() and beside.read_bytes().startswith(b'{"scenes"')
    if record.aoi is not None or record.overlap is not None:
        if beside.exists() and not is_ours:
            raise OutputError(f"{beside} is in the way of the record of this count. Rename it.")
        content = record.to_json().encode()
        write_whole(beside, lambda staged: staged.write_bytes(content), overwrite=is_ours)
    elif is_ours:
        beside.unlink()
