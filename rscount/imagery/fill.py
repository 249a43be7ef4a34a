"""Values that stand for no ground, whether the file declares them or not."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rscount.imagery.pixels import Mask

_USUAL_FILLS = (65535, -9999, -32768, -32767, 32767)
"""No sensor gives these in every band, so even one such pixel is a fill."""
_HUGE = 1e30
"""Floats are filled with their type's largest value, which tools round in several ways."""
_SOLID = 16
"""The side of a square of one value, in every band, that a sensor's noise rules out."""
_SOLID_BORDER = 64
"""The same for a line along the border, which is all that shows of a thin collar."""
_THINNEST = 4
"""Thinner specks of a fill's value are ground that happens to have it."""


def has_ground(raw: NDArray[Any], nodata: float | None) -> Mask | None:
    """False where every band holds the declared fill or a usual one; None for all ground."""
    fills = [] if nodata is None else [nodata]
    if raw.dtype != np.uint8:
        fills += _USUAL_FILLS
    if not fills:
        return None
    is_fill = np.zeros(raw.shape[1:], bool)
    for fill in fills:
        is_fill |= raw[0] == fill
    if is_fill.any():
        is_fill &= (raw == raw[0]).all(0)  # One dark band is still ground.
    if raw.dtype.kind == "f":
        is_fill |= ~(np.abs(raw) < _HUGE).all(0)
    return ~is_fill if is_fill.any() else None


def solid_patches(raw: NDArray[Any], valid: Mask | None) -> dict[float, Mask]:
    """Where one value fills every band of a whole patch, for each value that does."""
    patches = {}
    for value in _repeated_values(raw, valid):
        has_value = (raw == value).all(0)
        borders = has_value[0], has_value[-1], has_value[:, 0], has_value[:, -1]
        fills_a_border = any(len(line) >= _SOLID_BORDER and line.all() for line in borders)
        if fills_a_border or _square_corners(has_value, _SOLID).any():
            patches[float(value)] = _without_specks(has_value)
    return patches


def _repeated_values(raw: NDArray[Any], valid: Mask | None) -> NDArray[Any]:
    """A quick glance that misses no solid patch, and finds nothing in most imagery."""
    step = _SOLID // 4
    glance = raw[:, ::step, ::step]
    is_even = (glance == glance[0]).all(0)
    if valid is not None:
        is_even &= valid[::step, ::step]
    here, below, beside = glance[0, :-1, :-1], glance[0, 1:, :-1], glance[0, :-1, 1:]
    is_repeated = is_even[:-1, :-1] & (here == below) & (here == beside)
    values = [here[:-2, :-2][_square_corners(is_repeated, 3)]]
    for border in (raw[:, 0], raw[:, -1], raw[:, :, 0], raw[:, :, -1]):
        if (border == border[0, 0]).all():
            values.append(border[0, :1])
    return np.unique(np.concatenate(values))


def _square_corners(mask: Mask, side: int) -> Mask:
    """The top-left corners of the squares that lie wholly in `mask`. It is `side - 1` smaller."""
    covered = 1
    while covered < side:
        step = min(covered, side - covered)
        mask = mask[step:] & mask[:-step]
        mask = mask[:, step:] & mask[:, :-step]
        covered += step
    return mask


def _without_specks(mask: Mask) -> Mask:
    corners = _square_corners(np.pad(mask, _THINNEST - 1, "edge"), _THINNEST)
    return ~_square_corners(~corners, _THINNEST)
