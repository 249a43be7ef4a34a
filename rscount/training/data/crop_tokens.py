"""The teacher's tokens under a crop that has been zoomed, turned and mirrored."""

import numpy as np
from numpy.typing import NDArray

from rscount.network.dinov2 import TOKEN
from rscount.network.targets import POINT, Points

_SPAN = 256
"""Pixels between the marks, so that rounding them hardly bends the answer."""
MARKS: Points = np.zeros(3, POINT)
"""Points of a region that go through a crop's changes, and so show what those were."""
MARKS["xy"] = (0, 0), (_SPAN, 0), (0, _SPAN)


def tokens_under(tokens: NDArray[np.int8], marks: Points, side: int) -> NDArray[np.float32]:
    """A region's tokens at the cells of a crop, given where its `MARKS` ended up in that crop."""
    origin, *ends = marks["xy"]
    to_region = np.linalg.inv((ends - origin) / _SPAN)
    centres = np.arange(TOKEN / 2, side, TOKEN)
    xy = (np.stack(np.meshgrid(centres, centres), -1) - origin) @ to_region
    last = np.subtract(tokens.shape[1::-1], 1)
    places = (xy / TOKEN - 0.5).clip(0, last).astype(np.float32)
    before = places.astype(int)
    left, top = before.transpose(2, 0, 1)
    right, bottom = (before + 1).clip(0, last).transpose(2, 0, 1)
    across, down = np.split(places % 1, 2, -1)
    upper, lower = (
        tokens[y, left] * (1 - across) + tokens[y, right] * across for y in (top, bottom)
    )
    return np.asarray(upper * (1 - down) + lower * down)
