"""Telling clear ground from cloud, snow and their shadows, in a sample of a scene.

Values may be in any unit, so each cell of the sample is judged against the typical cell.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from rscount.imagery.pixels import Mask, Rect

Values = NDArray[np.float32]

_CELL = 8
"""Values along the side of a cell, which is kept or left out whole."""
_CELLS_A_SIDE = 4
_PATCH = _CELL * _CELLS_A_SIDE
"""Values along the side of a patch. The cells of a patch are each other's neighbours."""

_FEATURELESS = 1 / 8
"""A cell with this share of the finest cells' detail shows only water or the like."""
_SURELY_CLEAR = 0.3
"""The darkest share of the cells with detail, which is clear even under much cloud."""
_ROUNDS = 5
"""Enough for the typical cell to stop moving."""
_TOO_BRIGHT = 1.5
"""Above the scene's dark level, in multiples of the typical cell's brightest value."""
_TEXTURED = 0.7
"""The share of the typical cell's contrast that a bright cell needs to be sunlit ground."""
_DIM = 0.6
"""A cell is dim if its brightest value is under this share of the typical cell's."""
_SHADED = 0.25
"""The share of a patch's cells that are dim when it lies in more than an object's shadow."""


def clear_values(images: Iterable[Values], bands: int) -> Values:
    """The values that show clear ground, as bands × N.

    Args:
        images: parts of a scene, each bands × rows × columns, with NaN where there is no ground.
        bands: how many bands each has.
    """
    patches = np.array([patch for image in images for patch in _patches_with_ground(image)])
    count = len(patches)
    if not count:
        return np.empty((bands, 0), np.float32)
    cells = patches.reshape(count, bands, _CELLS_A_SIDE, _CELL, _CELLS_A_SIDE, _CELL)
    cells = cells.transpose(1, 0, 2, 4, 3, 5).reshape(bands, count, _CELLS_A_SIDE**2, _CELL, _CELL)
    is_clear = _clear_cells(cells[:3].mean(0))
    # With nothing to tell it from, all the ground is clear.
    values = (cells[:, is_clear] if is_clear.any() else cells).reshape(bands, -1)
    return np.asarray(values[:, np.isfinite(values).all(0)])


def _patches_with_ground(image: Values) -> Iterator[Values]:
    whole = Rect(0, 0, image.shape[2], image.shape[1])
    for part in whole.split(_PATCH, _PATCH):
        patch = np.full((len(image), _PATCH, _PATCH), np.nan, np.float32)
        patch[:, : part.height, : part.width] = image[:, *part.within(whole)]
        if np.isfinite(patch).any():
            yield patch


def _clear_cells(brightness: Values) -> Mask:
    """Patches × cells, from the brightness of patches × cells × rows × columns."""
    is_ground = np.isfinite(brightness)
    has_ground = is_ground.mean((2, 3)) > 0.5
    darkest = brightness.min((2, 3), where=is_ground, initial=np.inf)
    brightest = brightness.max((2, 3), where=is_ground, initial=-np.inf)
    # A second difference is blind to the steady slope at the rim of a cloud.
    detail = np.median(np.nan_to_num(np.abs(np.diff(brightness, 2))), (2, 3))
    if not detail[has_ground].any():
        return np.zeros(detail.shape, bool)
    has_detail = has_ground & (detail >= _FEATURELESS * np.percentile(detail[has_ground], 98))

    typical = has_detail & (brightest <= np.quantile(brightest[has_detail], _SURELY_CLEAR))
    for _ in range(_ROUNDS):
        dark, top = np.percentile(darkest[typical], 5), np.median(brightest[typical])
        ceiling = dark + _TOO_BRIGHT * (top - dark)
        typical = has_detail & (brightest <= ceiling)

    # A town beside a forest is bright too, but it has shadows and sharp edges all over.
    contrast = np.divide(
        detail, brightest - dark, out=np.zeros_like(detail), where=brightest > dark
    )
    is_textured = (darkest < top) & (contrast > _TEXTURED * np.median(contrast[typical]))
    is_veiled = has_ground & (darkest > top)
    beside_cloud = is_veiled.any(1, keepdims=True)
    is_cloud = is_veiled | ((brightest > ceiling) & (beside_cloud | ~is_textured))

    black = min(dark, 0)
    is_dim = has_ground & (brightest - black < _DIM * (top - black))
    is_shaded = is_dim.mean(1, keepdims=True) >= _SHADED
    return np.asarray(has_ground & ~is_cloud & ~is_shaded)
