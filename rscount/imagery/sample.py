"""A small, fixed sample of a scene, for the decisions that are made once for all of it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.io import DatasetReader
from rasterio.windows import Window

from rscount.imagery.pixels import Rect

_SIDE = 96
_WHOLE = 1024
_GRIDS = (6, 24)
"""Windows a side. The denser grid finds the ground in a scene that is mostly collar."""
_ENOUGH = 20_000


def sample_pixels(dataset: DatasetReader) -> NDArray[Any]:
    """Bands × N raw values from windows spread over the scene, whatever the file's layout."""
    for windows_a_side in _GRIDS:
        pieces = list(_pieces(dataset, windows_a_side))
        filled = sum(piece.shape[1] for piece in pieces if _varies(piece))
        if filled >= _ENOUGH or max(dataset.shape) <= _WHOLE:
            break
    return np.hstack(pieces)


def _varies(piece: NDArray[Any]) -> bool:
    finite = piece[0][np.isfinite(piece[0])]
    return bool(len(finite) and finite.min() != finite.max())


def _pieces(dataset: DatasetReader, windows_a_side: int) -> Iterator[NDArray[Any]]:
    whole = Rect(0, 0, dataset.width, dataset.height)
    if max(dataset.shape) <= _WHOLE:
        rects = whole.split(whole.width, _SIDE)
    else:
        shares = (np.arange(windows_a_side) + 0.5) / windows_a_side
        centres = [(int(x * whole.width), int(y * whole.height)) for y in shares for x in shares]
        rects = [Rect(x, y, x, y).grown(_SIDE // 2).clipped(whole) for x, y in centres]
    for rect in rects:
        values = dataset.read(window=Window(rect.left, rect.top, rect.width, rect.height))
        yield values[:, ::2, ::2].reshape(dataset.count, -1)
