"""Points as GeoJSON, GeoJSON lines and CSV."""

import codecs
import csv
import io
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

from rscount.imagery.georeference import LON_LAT, reproject, wrapped
from rscount.vector.point_table import PointTable
from rscount.vector.survey_record import KEY
from rscount.vector.text_columns import Column, choices, decimals, joined

COORDINATE_DIGITS = 8
"""A millimetre, in degrees."""
# Without this member, readers take any GeoJSON for longitude and latitude.
_UNPLACED = {"type": "name", "properties": {"name": 'LOCAL_CS["Image",UNIT["unknown",1]]'}}


def geojson(table: PointTable) -> Iterator[bytes]:
    """In ASCII, a piece at a time."""
    crs = "" if table.crs else f'"crs":{json.dumps(_UNPLACED)},'
    yield f'{{"type":"FeatureCollection",{crs}"features":['.encode()
    for number, lines in enumerate(_lines(table, ",\n" + _feature(table), json.dumps, b"null")):
        yield lines if number else lines.removeprefix(b",")
    # Last, since GDAL streams a file only if its features start near the top.
    record = "" if table.record is None else f',\n"{KEY}":{table.record.to_json()}\n'
    yield f"\n]{record}}}\n".encode()


def geojson_lines(table: PointTable) -> Iterator[bytes]:
    return _lines(table, _feature(table) + "\n", json.dumps, b"null")


def _feature(table: PointTable) -> str:
    properties = ",".join(f'"{field.name}":${field.name}$' for field in table.fields)
    geometry = '{"type":"Point","coordinates":[$x$,$y$]}'
    return f'{{"type":"Feature","properties":{{{properties}}},"geometry":{geometry}}}'


def csv_rows(table: PointTable) -> Iterator[bytes]:
    position = ["longitude", "latitude"] if table.crs else ["x", "y"]
    names = [field.name for field in table.fields]
    yield codecs.BOM_UTF8 + ",".join([*position, *names]).encode() + b"\r\n"
    row = ",".join(f"${name}$" for name in ["x", "y", *names])
    yield from _lines(table, row + "\r\n", _csv_cell, b"")


def open_csv(path: Path) -> TextIO:
    # Excel reads a CSV as UTF-8 only when it starts with a byte order mark.
    return path.open("w", encoding="utf-8-sig", newline="")


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _csv_cell(name: str) -> str:
    row = io.StringIO()
    csv.writer(row).writerow([as_text(name)])
    return row.getvalue().removesuffix("\r\n")


def _lines(
    table: PointTable, template: str, spell: Callable[[str], str], null: bytes
) -> Iterator[bytes]:
    """`template` for each point, with each `$name$` filled in. `spell` quotes a text."""
    texts = {name: list(map(spell, own)) for name, own in table.texts.items()}
    words = template.split("$")
    for records in table.chunks():
        xy = records["xy"]
        if table.crs:
            xy = wrapped(reproject(xy, table.crs, LON_LAT), 0, LON_LAT)
        columns: dict[str, Column] = {
            "x": decimals(xy[:, 0], COORDINATE_DIGITS, null),
            "y": decimals(xy[:, 1], COORDINATE_DIGITS, null),
        }
        for name, _, digits in table.fields:
            if digits is None:
                columns[name] = choices(texts[name], records[name])
            else:
                columns[name] = decimals(records[name].astype(float), digits, null)
        parts = [columns[word] if n % 2 else word.encode() for n, word in enumerate(words)]
        yield joined(parts, len(records))
