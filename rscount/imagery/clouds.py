"""Telling clear ground from cloud, snow and their shadows, in a sample of a scene.

Values may be in any unit, so each cell of the sample is judged against the typical cell.
"""

import numpy as np
from numpy.typing import NDArray

from rscount.imagery.pixels import Mask

Values = NDArray[np.float32]

_CELL = 8
"""Values along the side of a cell, which is kept or left out whole."""
_CELLS_A_SIDE = 4
PATCH = _CELL * _CELLS_A_SIDE
"""Values along the side of a patch. The cells of a patch are each other's neighbours."""

_FEATURELESS = 1 / 8
"""A cell with this share of the finest cells' detail shows only water or the like."""
_SURELY_CLEAR = 0.3
"""The darkest share of the cells with detail, which is clear even under much cloud."""
_ROUNDS = 5
"""Enough for the typical cell to stop moving."""
_TOO_BRIGHT = 1.6
"""Above the scene's dark level, in multiples of the typical cell's brightest value."""
_TEXTURED = 0.7
"""The share of the typical cell's contrast that a bright cell needs to be sunlit ground."""
_DIM = 0.6
"""A cell is dim if its brightest value is under this share of the typical cell's."""
_SHADED = 0.25
"""The share of a patch's cells that are dim when it lies in more than an object's shadow."""


def clear_values(patches: Values) -> Values:
    """The values of the patches that show clear ground, as bands × N.

    Args:
        patches: patches × bands × `PATCH` × `PATCH`, with NaN where there is no ground.
    """
    count, bands = patches.shape[:2]
    cells = patches.reshape(count, bands, _CELLS_A_SIDE, _CELL, _CELLS_A_SIDE, _CELL)
    cells = cells.transpose(1, 0, 2, 4, 3, 5).reshape(bands, count, _CELLS_A_SIDE**2, _CELL, _CELL)
    is_clear = _clear_cells(cells[:3].mean(0))
    # With nothing to tell it from, all the ground is clear.
    values = (cells[:, is_clear] if is_clear.any() else cells).reshape(bands, -1)
    return np.asarray(values[:, np.isfinite(values).all(0)])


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
    contrast = detail / np.maximum(brightest - dark, np.finfo(np.float32).eps * abs(top) + 1e-30)
    is_textured = (darkest < top) & (contrast > _TEXTURED * np.median(contrast[typical]))
    beside_cloud = (has_ground & (darkest > ceiling)).any(1, keepdims=True)
    is_cloud = (darkest > top) | ((brightest > ceiling) & (beside_cloud | ~is_textured))

    black = min(dark, 0)
    is_dim = has_ground & (brightest - black < _DIM * (top - black))
    is_shaded = is_dim.mean(1, keepdims=True) >= _SHADED
    return np.asarray(has_ground & ~is_cloud & ~is_shaded)
