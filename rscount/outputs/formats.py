"""Which writer an output's ending asks for."""

from pathlib import Path

from rscount.errors import OutputError
from rscount.outputs import text
from rscount.outputs.points import PointTable

_TEXT_WRITERS = {
    ".geojson": text.geojson,
    ".geojsonl": text.geojson_lines,
    ".csv": text.csv_rows,
}
ENDINGS = (*_TEXT_WRITERS, ".gpkg", ".shp", ".fgb")


def check_format(output: Path) -> None:
    if output.suffix.lower() not in ENDINGS:
        raise OutputError(f"Cannot tell the format of {output}. End it in {', '.join(ENDINGS)}.")


def check_page_name(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise OutputError(f"A report is an HTML page. End {path} in .html.")


def write_points(table: PointTable, staged: Path, output: Path) -> None:
    """Write to `staged` the file that will become `output`."""
    ending = output.suffix.lower()
    if ending in _TEXT_WRITERS:
        with staged.open("wb") as stream:
            stream.writelines(_TEXT_WRITERS[ending](table))
        return
    from rscount.outputs.binary import write_binary  # Imports that GeoJSON does without.

    write_binary(table, staged, output)
