"""Lines of text from columns, formatted by whole arrays.

Formatting each point in Python, or in GDAL, takes as long as the network does to find it.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rscount.imagery.pixels import Bytes, Floats

Column = Bytes
"""Rows × bytes of UTF-8, in which zero bytes are padding."""

_GROUPS = np.array([b"%04d" % number for number in range(10_000)]).view(np.uint32)


def decimals(values: Floats, places: int, null: bytes = b"") -> Column:
    """Each value with that many decimal places, and `null` for NaN."""
    if (is_null := np.isnan(values)).any():
        numbers = decimals(np.where(is_null, 0, values), places) * ~is_null[:, None]
        nulls = np.frombuffer(null, np.uint8) * is_null[:, None]
        return side_by_side([numbers, nulls], len(values))
    units = np.rint(np.abs(values) * 10**places).astype(np.int64)
    width = max(len(str(units.max(initial=0))), places + 1)
    groups, rest = np.empty((len(units), -(-width // 4)), np.uint32), units
    for group in reversed(groups.T):
        higher = rest // 10_000
        group[:], rest = _GROUPS.take(rest - higher * 10_000), higher
    digits, whole = groups.view(np.uint8)[:, -width:], width - places
    for position in range(whole - 1):  # Leading zeros.
        digits[:, position] *= units >= 10 ** (width - 1 - position)
    sign = (values < 0)[:, None] * np.uint8(ord("-"))
    return side_by_side([sign, digits[:, :whole], b".", digits[:, whole:]], len(units))


def choices(texts: Sequence[str], chosen: NDArray[np.integer]) -> Column:
    first, last = int(chosen.min()), int(chosen.max())
    used = np.array([text.encode(errors="replace") for text in texts[first : last + 1]])
    return used.view(np.uint8).reshape(len(used), -1).take(chosen - first, 0)


def side_by_side(parts: Sequence[Column | bytes], rows: int) -> Column:
    fixed = b"".join(part if isinstance(part, bytes) else bytes(part.shape[1]) for part in parts)
    lines, left = np.tile(np.frombuffer(fixed, np.uint8), (rows, 1)), 0
    for part in parts:
        width = len(part) if isinstance(part, bytes) else part.shape[1]
        if not isinstance(part, bytes):
            lines[:, left : left + width] = part
        left += width
    return lines


def joined(parts: Sequence[Column | bytes], rows: int) -> bytes:
    return side_by_side(parts, rows).tobytes().replace(b"\0", b"")
