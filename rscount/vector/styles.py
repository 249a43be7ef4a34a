"""QGIS styles, as QML."""

import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from rscount.imagery.pixels import Floats
from rscount.support.palette import class_colour

MARK = "made by rscount; replaced on its next run unless this line is removed"
_HEAT = ("255,255,178", "254,204,92", "253,141,60", "240,59,32", "189,0,38")
_SHADE_OPACITY = 140
"""Of 255: the imagery still shows through."""
# QGIS's codes for where a label goes.
_OVER_POINT = "1"
_BELOW_RIGHT = "8"
_CENTRED = "1"
_DARK_STROKE = {"outline_color": "#000000", "outline_width": "0.25"}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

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


class Style(NamedTuple):
    kind: str
    """The kind of layer that it suits."""
    xml: str


def points_style(classes: Sequence[str]) -> Style:
    """Dots with a dark rim, which read on any imagery. Points with another class are grey."""
    root = _document("Symbology|Fields|Forms")
    colours = [*map(class_colour, range(len(classes))), "#c8c8c8"]
    dot = {"name": "circle", "size": "2.2", **_DARK_STROKE}
    symbols = [("marker", "SimpleMarker", {"color": colour, **dot}) for colour in colours]
    categories = [{"value": name, "label": name} for name in classes]
    _renderer(root, "class", [*categories, {"value": "", "label": "other"}], symbols)
    # A point that is added by hand starts with the first class.
    literal = classes[0].replace("\\", "\\\\").replace("'", "''")
    _add(_add(root, "defaults"), "default", field="class", expression=f"'{literal}'")
    return _finished("points", root)


def comparison_style() -> Style:
    """What needs a look is large, and each status has its own shape as well as its colour."""
    looks = {
        "new": {"name": "circle", "size": "3", "color": "#ffd400"},
        "missing": {"name": "diamond", "size": "3.6", "color": "#ff4fd8"},
        "second point": {"name": "circle", "size": "1.4", "color": "#ffd400"},
        "matched": {"name": "square", "size": "1.4", "color": "#00e5ff"},
    }
    root = _document("Symbology")
    symbols = [("marker", "SimpleMarker", look | _DARK_STROKE) for look in looks.values()]
    # A new point with a distance is at a known object that has another point.
    kind = """if("status" = 'new' AND "distance" IS NOT NULL, 'second point', "status")"""
    _renderer(root, kind, [{"value": name, "label": name} for name in looks], symbols)
    return _finished("comparison", root)


def plots_style() -> Style:
    root = _document("Symbology|Labeling|Fields|Forms")
    symbols = [
        ("fill", "SimpleFill", {"style": "no", "outline_color": colour, "outline_width": "0.7"})
        for colour in ("#ff4fd8", "#7dff4f")
    ]
    states = [{"value": state, "label": state} for state in ("to check", "checked")]
    _renderer(root, """if("checked", 'checked', 'to check')""", states, symbols)
    # In the top-left corner, where the number hides no object that is to be checked.
    settings = _labels(root, '"plot"')
    corner = "closest_point($geometry, make_point(x_min($geometry), y_max($geometry)))"
    _add(
        settings,
        "placement",
        placement=_OVER_POINT,
        quadOffset=_BELOW_RIGHT,
        geometryGenerator=corner,
        geometryGeneratorEnabled="1",
        geometryGeneratorType="PointGeometry",
    )
    _add(settings, "rendering", obstacle="0")  # Or a plot would drive off its neighbour's number.
    field = _add(_add(root, "fieldConfiguration"), "field", name="checked")
    _add(_add(_add(field, "editWidget", type="CheckBox"), "config"), "Option", type="Map")
    fixed = _add(root, "editable")
    for name in ("plot", "predicted"):
        _add(fixed, "field", name=name, editable="0")
    return _finished("plots", root)


def zones_style(field: str, values: Floats, unit: str, totals: Sequence[str]) -> Style:
    """Up to five see-through shades, with as many zones in each, and each zone's total on it.

    Args:
        field: The one to shade by.
        values: Its values.
        unit: What the legend says after them.
        totals: The field of the total, then those of the ends of its interval if it has one.
    """
    known = values[np.isfinite(values)]
    shares = np.linspace(0, 1, len(_HEAT) + 1)
    edges = np.unique(np.quantile(known, shares)).tolist() if len(known) else [0.0]
    if len(edges) == 1:
        edges *= 2
    ranges = []
    for low, high in pairwise(edges):
        label = f"{_for_legend(low)} to {_for_legend(high)} {unit}".strip()
        ranges.append({"lower": repr(low), "upper": repr(high), "label": label})
    shades = (_HEAT[round(at)] for at in np.linspace(0, len(_HEAT) - 1, len(ranges)))
    root = _document("Symbology|Labeling")
    looks = ({"color": f"{shade},{_SHADE_OPACITY}", **_DARK_STROKE} for shade in shades)
    _renderer(root, field, ranges, [("fill", "SimpleFill", look) for look in looks])

    total, *interval = (f'format_number("{name}", 0)' for name in totals)
    if interval:
        low_end, high_end = interval
        total += f" || '\\n(' || {low_end} || ' to ' || {high_end} || ')'"
    _add(_labels(root, total), "text-format", multilineAlign=_CENTRED)
    return _finished("zones", root)


def density_style(most: int) -> Style:
    """The shades of zones, from no points in a cell to the `most` that any has."""
    root = _document("Symbology")
    opacity = f"{_SHADE_OPACITY / 255:.2f}"
    kind = {"type": "singlebandpseudocolor", "band": "1", "opacity": opacity}
    top = max(most, 1)
    legend = {"classificationMin": "0", "classificationMax": str(top)}
    renderer = _add(_add(root, "pipe"), "rasterrenderer", **kind, **legend)
    span = {"minimumValue": "0", "maximumValue": str(top), "labelPrecision": "0"}
    ramp = _add(
        _add(renderer, "rastershader"), "colorrampshader", colorRampType="INTERPOLATED", **span
    )
    for value, shade in zip(np.linspace(0, top, len(_HEAT)).tolist(), _HEAT, strict=True):
        colour = "#" + bytes(map(int, shade.split(","))).hex()
        _add(ramp, "item", value=repr(value), label=_for_legend(value), color=colour, alpha="255")
    return _finished("density", root)


def _for_legend(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _labels(root: Element, expression: str) -> Element:
    """White text with a dark edge on each feature. Gives the settings, to add more to."""
    root.set("labelsEnabled", "1")
    settings = _add(_add(root, "labeling", type="simple"), "settings")
    look = {"fontSize": "11", "fontWeight": "75", "textColor": "255,255,255,255"}
    text = _add(settings, "text-style", fieldName=expression, isExpression="1", **look)
    _add(text, "text-buffer", bufferDraw="1", bufferSize="0.8", bufferColor="0,0,0,255")
    return settings


def _document(parts: str) -> Element:
    return Element("qgis", version="3.22.0", styleCategories=parts)


def _add(parent: Element, tag: str, **attributes: str) -> Element:
    return SubElement(parent, tag, {k: _NOT_XML.sub(" ", v) for k, v in attributes.items()})


def _renderer(
    root: Element,
    field: str,
    entries: Sequence[dict[str, str]],
    symbols: Sequence[tuple[str, str, dict[str, str]]],
) -> None:
    kind, listing, entry = "categorizedSymbol", "categories", "category"
    if "lower" in entries[0]:
        kind, listing, entry = "graduatedSymbol", "ranges", "range"
    renderer = _add(root, "renderer-v2", type=kind, attr=field)
    listed, drawn = _add(renderer, listing), _add(renderer, "symbols")
    for number, (attributes, symbol) in enumerate(zip(entries, symbols, strict=True)):
        shape, layer_kind, look = symbol
        _add(listed, entry, symbol=str(number), render="true", **attributes)
        layers = _add(drawn, "symbol", type=shape, name=str(number), alpha="1")
        options = _add(_add(layers, "layer", **{"class": layer_kind}), "Option", type="Map")
        for name, value in look.items():
            _add(options, "Option", name=name, type="QString", value=value)


def _finished(kind: str, root: Element) -> Style:
    return Style(kind, f"<!-- {kind}, {MARK} -->\n{tostring(root, 'unicode')}\n")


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
