"""Charts and pictures, as the plain values that the templates draw in SVG."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from rscount.imagery.pixels import Bytes, Floats, as_rgb

_WIDTH, _HEIGHT = 320, 200
_MOST_MARKS = 2000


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
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"
