"""Charts and pictures, as the plain values that the templates draw in SVG."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import shapely
from numpy.typing import ArrayLike
from PIL import Image
from shapely.geometry.base import BaseGeometry

from rscount.imagery.pixels import Bytes, Floats, as_rgb

_WIDTH = 320
"""Of a chart's plot area, as `parts.html` draws it."""
_HEIGHT = 200
"""Of the same."""
_MOST_MARKS = 2000
"""More in one figure only hide each other."""
_FINEST_DETAIL = 0.3
"""Units of a drawing, which are about screen pixels."""


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    kind: Literal["line", "dots", "bars"]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    marks: list[tuple[float, float]]
    """In a plot area of `_WIDTH` × `_HEIGHT`, with y running down."""


def chart(
    title: str, x_label: str, kind: Literal["line", "dots", "bars"], x: ArrayLike, y: ArrayLike
) -> Chart:
    """Dots share one range on both axes, so that the diagonal is where x equals y."""
    xs, ys = np.asarray(x, float), np.asarray(y, float)
    both = np.concatenate([[0], xs, ys])
    across = _ticks(both if kind == "dots" else xs)
    up = _ticks({"line": ys, "dots": both, "bars": np.append(ys, 0)}[kind])

    def left(values: Floats) -> list[float]:
        return list(np.interp(values, across[[0, -1]], (0, _WIDTH)).round(1))

    def top(values: Floats) -> list[float]:
        return list(np.interp(values, up[[0, -1]], (_HEIGHT, 0)).round(1))

    marks = list(dict.fromkeys(zip(left(xs), top(ys), strict=True)))
    return Chart(
        title,
        x_label,
        kind,
        [(at, f"{tick:,.6g}") for at, tick in zip(left(across), across, strict=True)],
        [(at, f"{tick:,.6g}") for at, tick in zip(top(up), up, strict=True)],
        marks[:: len(marks) // _MOST_MARKS + 1],
    )


def _ticks(values: Floats) -> Floats:
    """About five round numbers that span the values."""
    low, high = float(values.min()), float(values.max())
    rough = ((high - low) or abs(high) or 1) / 5
    decade = 10 ** math.floor(math.log10(rough))
    step = next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= rough)
    first = math.floor(low / step)
    return np.asarray(np.arange(first, max(math.ceil(high / step), first + 1) + 1) * step, float)


@dataclass(frozen=True)
class Picture:
    caption: str
    width: int
    height: int
    address: str
    """A `data:` address that holds the pixels."""
    points: Mapping[str, Sequence[Sequence[float]]]
    """By the style that they are drawn in."""
    overlay: str | None = None


def picture(caption: str, pixels: Bytes, points: Mapping[str, Floats]) -> Picture:
    image = Image.fromarray(as_rgb(pixels))
    marks = {style: xy[:_MOST_MARKS].round(1).tolist() for style, xy in points.items()}
    return Picture(caption, *image.size, data_address(image, "jpeg"), marks)


def data_address(image: Image.Image, kind: Literal["jpeg", "png"]) -> str:
    encoded = io.BytesIO()
    image.save(encoded, kind, quality=88)
    return encoded_address(encoded.getvalue(), kind)


def encoded_address(encoded: bytes, kind: Literal["jpeg", "png"]) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(encoded).decode()}"


@dataclass(frozen=True)
class Canvas:
    """A rectangle of the map as a drawing, whose y runs down."""

    top_left: Floats
    scale: Floats
    width: float
    height: float

    @classmethod
    def over(cls, bounds: Sequence[float], side: float, units: ArrayLike) -> Canvas:
        """`side` is its longer one. `units` are steps in x and y of equal ground length."""
        left, bottom, right, top = bounds
        extent = np.array([right - left, top - bottom])
        lengths = extent / np.asarray(units)
        size = lengths * side / lengths.max()
        return cls(np.array([left, top]), size / extent * (1, -1), *size.round(1).tolist())

    def points(self, xy: Floats) -> list[list[float]]:
        return list(self._place(xy).round(1).tolist())

    def path(self, polygons: BaseGeometry) -> str:
        """As an SVG path, without detail that is too fine to see."""
        placed = shapely.transform(polygons, self._place).simplify(_FINEST_DETAIL)
        rings = shapely.get_rings(shapely.get_parts(placed))
        corners = (shapely.get_coordinates(ring)[1:].tolist() for ring in rings)
        return "".join(f"M{' '.join(f'{x:.1f},{y:.1f}' for x, y in own)}Z" for own in corners)

    def _place(self, xy: Floats) -> Floats:
        return (xy - self.top_left) * self.scale
