"""Telling clear ground from cloud, snow and their shadows, in a sample of a scene.

Values may be in any unit, so each cell of the sample is judged against the typical cell.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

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
_MUCH_OF_A_PATCH = 0.25
"""The share of a patch's cells that is more than one roof, or one object's shadow."""
_CLOUDY = 0.1
"""The share of veiled cells at which a scene has cloud, and so may have cloud shadow."""
_SHADOWY = 0.12
"""The share of the other cells in shade that is more than woods and alleys account for."""


class _Cells(NamedTuple):
    """Patches × cells."""

    has_ground: Mask
    darkest: Values
    brightest: Values
    detail: Values


class _Typical(NamedTuple):
    """What clear ground looks like in this scene."""

    cells: Mask
    dark: float
    top: float
    """The brightest value of the median cell."""

    @property
    def ceiling(self) -> float:
        return self.dark + _TOO_BRIGHT * (self.top - self.dark)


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
    cells = _Cells(
        has_ground=is_ground.mean((2, 3)) > 0.5,
        darkest=brightness.min((2, 3), where=is_ground, initial=np.inf),
        brightest=brightness.max((2, 3), where=is_ground, initial=-np.inf),
        # A second difference is blind to the steady slope at the rim of a cloud.
        detail=np.median(np.nan_to_num(np.abs(np.diff(brightness, 2))), (2, 3)),
    )
    if not cells.detail[cells.has_ground].any():
        return np.zeros(cells.detail.shape, bool)
    typical = _find_typical(cells)
    # Ground has a shadow or a dark speck in nearly every cell. Under a veil it has none.
    is_veiled = cells.has_ground & (cells.darkest > typical.top)
    is_hidden = _under_cloud(cells, typical, is_veiled) | _in_shade(cells, typical, is_veiled)
    return cells.has_ground & ~is_hidden


def _find_typical(cells: _Cells) -> _Typical:
    """Grow a set of cells from the darker ones with detail, until only far brighter ones remain."""
    finest = np.percentile(cells.detail[cells.has_ground], 98)
    has_detail = cells.has_ground & (cells.detail >= _FEATURELESS * finest)
    ceiling = float(np.quantile(cells.brightest[has_detail], _SURELY_CLEAR))
    for _ in range(_ROUNDS):
        chosen = has_detail & (cells.brightest <= ceiling)
        dark = float(np.percentile(cells.darkest[chosen], 5))
        typical = _Typical(chosen, dark, top=float(np.median(cells.brightest[chosen])))
        ceiling = typical.ceiling
    return typical


def _under_cloud(cells: _Cells, typical: _Typical, is_veiled: Mask) -> Mask:
    """The veiled cells, and the bright ones at their rim."""
    veiled_share = is_veiled.mean(1, keepdims=True)
    is_fringe = (veiled_share >= _MUCH_OF_A_PATCH) & (cells.brightest > typical.top)
    # A town beside a forest is too bright as well, but it has sharp edges all over.
    span = cells.brightest - typical.dark
    contrast = np.divide(cells.detail, span, out=np.zeros_like(span), where=span > 0)
    is_textured = contrast > _TEXTURED * np.median(contrast[typical.cells])
    is_town = is_textured & (veiled_share == 0)
    return np.asarray(is_veiled | is_fringe | ((cells.brightest > typical.ceiling) & ~is_town))


def _in_shade(cells: _Cells, typical: _Typical, is_veiled: Mask) -> Mask:
    """The cells in a cloud's shadow, or of dark open water."""
    black = min(typical.dark, 0)
    is_dim = cells.has_ground & (cells.brightest - black < _DIM * (typical.top - black))
    is_shaded = is_dim.mean(1, keepdims=True) >= _MUCH_OF_A_PATCH
    is_sunlit = typical.cells & ~is_dim.any(1, keepdims=True)
    is_cloudy = is_veiled.sum() > _CLOUDY * cells.has_ground.sum()
    is_open = cells.has_ground & ~is_veiled
    is_shadowy = (is_open & is_shaded).sum() > _SHADOWY * is_open.sum()
    if is_cloudy and is_shadowy and is_sunlit.any():
        # The rim of a shadow is not dim, but it gets darker than sunlit ground does.
        is_shaded = is_shaded | (cells.darkest < np.percentile(cells.darkest[is_sunlit], 1))
    return np.asarray(is_shaded)
