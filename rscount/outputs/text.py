"""Points as GeoJSON, GeoJSON lines and CSV.

These are formatted here, a chunk at a time: GDAL's GeoJSON writer takes as long as the network.
"""

import csv
import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TextIO

import numpy as np

from rscount.imagery.georeference import LON_LAT, reproject
from rscount.imagery.pixels import Floats
from rscount.outputs.points import PIXEL_DIGITS, SCORE_DIGITS, PointTable, Records

_COORDINATE_DIGITS = 8
"""A millimetre, in degrees."""
_FEATURE = (
    '{"type":"Feature","properties":{"class":%s,'
    f'"score":%.{SCORE_DIGITS}f,"scene":%s,"col":%.{PIXEL_DIGITS}f,"row":%.{PIXEL_DIGITS}f}},'
    '"geometry":{"type":"Point",'
    f'"coordinates":[%.{_COORDINATE_DIGITS}f,%.{_COORDINATE_DIGITS}f]}}}}'
)
# Without this member, readers take any GeoJSON for longitude and latitude.
_UNPLACED = {"type": "name", "properties": {"name": 'LOCAL_CS["Image",UNIT["unknown",1]]'}}


def stream_geojson(table: PointTable, stream: TextIO) -> None:
    crs = "" if table.crs else f'"crs":{json.dumps(_UNPLACED)},'
    stream.write(f'{{"type":"FeatureCollection",{crs}"features":[\n')
    for number, text in enumerate(_features(table, ",\n")):
        stream.write(",\n" if number else "")
        stream.write(text)
    stream.write("\n]}\n")


def write_geojson(table: PointTable, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        stream_geojson(table, stream)


def write_geojson_lines(table: PointTable, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        stream.writelines(text + "\n" for text in _features(table, "\n"))


def _features(table: PointTable, separator: str) -> Iterator[str]:
    for records in table.chunks():
        columns = (*table.fields(records, json.dumps).values(), *_coordinates(table, records).T)
        values = chain.from_iterable(zip(*(column.tolist() for column in columns), strict=True))
        yield separator.join([_FEATURE] * len(records)) % tuple(values)


def write_csv(table: PointTable, path: Path) -> None:
    position = ("longitude", "latitude") if table.crs else ("x", "y")
    with open_csv(path) as stream:
        writer = csv.writer(stream)
        writer.writerow((*position, "class", "score", "scene", "col", "row"))
        for records in table.chunks():
            xy = _coordinates(table, records).round(_COORDINATE_DIGITS)
            columns = (*xy.T, *table.fields(records, as_text).values())
            writer.writerows(zip(*(column.tolist() for column in columns), strict=True))


def open_csv(path: Path) -> TextIO:
    # Excel reads a CSV as UTF-8 only when it starts with a byte order mark.
    return path.open("w", encoding="utf-8-sig", newline="")


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _coordinates(table: PointTable, records: Records) -> Floats:
    if table.crs is None:
        return np.asarray(records["xy"])
    lon, lat = reproject(records["xy"], table.crs, LON_LAT).T
    return np.column_stack([lon - 360 * np.round(lon / 360), lat])
