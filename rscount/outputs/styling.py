"""Putting a style where QGIS looks for it, without displacing the user's own."""

import logging
import sqlite3
from contextlib import closing
from pathlib import Path

from rscount.errors import RscountError
from rscount.imagery.files import RASTER_ENDINGS
from rscount.layers import LAYER_ENDINGS
from rscount.outputs.belongings import with_endings
from rscount.outputs.styles import Style
from rscount.outputs.workspace import write_whole

log = logging.getLogger(__name__)

_NAME = "rscount"
_TABLE = """
CREATE TABLE IF NOT EXISTS layer_styles (
    id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, f_table_catalog TEXT(256),
    f_table_schema TEXT(256), f_table_name TEXT(256), f_geometry_column TEXT(256),
    styleName TEXT(30), styleQML TEXT, styleSLD TEXT, useAsDefault BOOLEAN, description TEXT,
    owner TEXT(30), ui TEXT(30), update_time DATETIME
);
INSERT OR IGNORE INTO gpkg_contents (table_name, data_type, identifier)
VALUES ('layer_styles', 'attributes', 'layer_styles');
"""


def embed_style(geopackage: Path, layer: str, style: Style) -> None:
    with closing(sqlite3.connect(geopackage)) as db, db:
        db.executescript(_TABLE)
        ours = "f_table_name = ? AND styleName = ? AND styleQML LIKE '<!--%'"
        db.execute(f"DELETE FROM layer_styles WHERE {ours}", (layer, _NAME))
        db.execute(
            """
            INSERT INTO layer_styles (f_table_catalog, f_table_schema, f_table_name,
                f_geometry_column, styleName, styleQML, useAsDefault)
            SELECT '', '', table_name, column_name, ?, ?, NOT EXISTS (
                SELECT 1 FROM layer_styles WHERE f_table_name = table_name AND useAsDefault)
            FROM gpkg_geometry_columns WHERE table_name = ?
            """,
            (_NAME, style.xml, layer),
        )


def place_style_beside(layer: Path, style: Style) -> None:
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
