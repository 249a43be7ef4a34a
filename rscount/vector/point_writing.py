"""Which writer an output's ending asks for."""

from pathlib import Path

from rscount.errors import OutputError
from rscount.vector.point_table import PointTable
from rscount.vector.text_formats import csv_rows, geojson, geojson_lines

_TEXT_WRITERS = {
    ".geojson": geojson,
    ".geojsonl": geojson_lines,
    ".csv": csv_rows,
}
ENDINGS = (*_TEXT_WRITERS, ".gpkg", ".shp", ".fgb")


def check_format(output: Path) -> None:
    if output.suffix.lower() not in ENDINGS:
        raise OutputError(f"Cannot tell the format of {output}. End it in {', '.join(ENDINGS)}.")


def write_points(table: PointTable, staged: Path, output: Path) -> None:
    """Write to `staged` the file that will become `output`."""
    ending = output.suffix.lower()
    if ending in _TEXT_WRITERS:
        with staged.open("wb") as stream:
            stream.writelines(_TEXT_WRITERS[ending](table))
        return
    from rscount.vector.binary_formats import write_binary  # Imports that GeoJSON does without.

    write_binary(table, staged, output)
