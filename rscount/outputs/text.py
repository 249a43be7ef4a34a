"""Points as GeoJSON, GeoJSON lines and CSV."""

import codecs
import csv
import io
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

import numpy as np

from rscount.imagery.georeference import LON_LAT, reproject
from rscount.outputs.lines import Column, choices, decimals, joined
from rscount.outputs.points import PIXEL_DIGITS, SCORE_DIGITS, PointTable, Records

_COORDINATE_DIGITS = 8
"""A millimetre, in degrees."""
_FEATURE = (
    '{"type":"Feature","properties":{"class":$class$,"score":$score$,"scene":$scene$,'
    '"col":$col$,"row":$row$},"geometry":{"type":"Point","coordinates":[$x$,$y$]}}'
)
_CSV_ROW = "$x$,$y$,$class$,$score$,$scene$,$col$,$row$\r\n"
# Without this member, readers take any GeoJSON for longitude and latitude.
_UNPLACED = {"type": "name", "properties": {"name": 'LOCAL_CS["Image",UNIT["unknown",1]]'}}


def geojson(table: PointTable) -> Iterator[bytes]:
    """In ASCII, a piece at a time."""
    crs = "" if table.crs else f'"crs":{json.dumps(_UNPLACED)},'
    yield f'{{"type":"FeatureCollection",{crs}"features":['.encode()
    for number, lines in enumerate(_lines(table, ",\n" + _FEATURE, json.dumps)):
        yield lines if number else lines[1:]
    yield b"\n]}\n"


def geojson_lines(table: PointTable) -> Iterator[bytes]:
    return _lines(table, _FEATURE + "\n", json.dumps)


def csv_rows(table: PointTable) -> Iterator[bytes]:
    position = b"longitude,latitude" if table.crs else b"x,y"
    yield codecs.BOM_UTF8 + position + b",class,score,scene,col,row\r\n"
    yield from _lines(table, _CSV_ROW, _csv_cell)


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


def _lines(table: PointTable, template: str, spell: Callable[[str], str]) -> Iterator[bytes]:
    """`template` for each point, with each `$name$` filled in."""
    names = {"class": list(map(spell, table.classes)), "scene": list(map(spell, table.scenes))}
    for records in table.chunks():
        columns = {field: choices(texts, records[field]) for field, texts in names.items()}
        columns |= _numbers(table, records)
        words = enumerate(template.split("$"))
        yield joined([columns[word] if n % 2 else word.encode() for n, word in words], len(records))


def _numbers(table: PointTable, records: Records) -> dict[str, Column]:
    x, y = reproject(records["xy"], table.crs, LON_LAT).T
    return {
        "x": decimals(x - 360 * np.round(x / 360) if table.crs else x, _COORDINATE_DIGITS),
        "y": decimals(y, _COORDINATE_DIGITS),
        "score": decimals(records["score"].astype(float), SCORE_DIGITS),
        "col": decimals(records["pixel"][:, 0], PIXEL_DIGITS),
        "row": decimals(records["pixel"][:, 1], PIXEL_DIGITS),
    }
