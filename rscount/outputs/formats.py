"""Which writer an output's ending asks for."""

from pathlib import Path

from rscount.errors import OutputError
from rscount.outputs import text
from rscount.outputs.points import PointTable

_TEXT_WRITERS = {
    ".geojson": text.write_geojson,
    ".geojsonl": text.write_geojson_lines,
    ".csv": text.write_csv,
}
ENDINGS = (*_TEXT_WRITERS, ".gpkg", ".shp", ".fgb")


def check_format(output: Path) -> None:
    if output.suffix.lower() not in ENDINGS:
        raise OutputError(f"Cannot tell the format of {output}. End it in {', '.join(ENDINGS)}.")


def write_points(table: PointTable, staged: Path, output: Path) -> None:
    """Write to `staged` the file that will become `output`."""
    ending = output.suffix.lower()
    if ending in _TEXT_WRITERS:
        _TEXT_WRITERS[ending](table, staged)
        return
    from rscount.outputs import binary  # Most of a second of imports that GeoJSON does without.

    if ending == ".gpkg":
        binary.write_geopackage(table, staged, output)
    elif ending == ".shp":
        binary.write_shapefile(table, staged)
    else:
        binary.write_flatgeobuf(table, staged)
