"""Black or white surrounds that the file does not declare as nodata."""

from collections.abc import Callable

import numpy as np

from rscount.imagery.pixels import Bytes, Mask, Pixels

_AT_AN_EDGE = 256
"""Pixels that a flat patch needs to be a collar, when it runs off the window."""
_ENCLOSED = 4096
"""The same for black that the window encloses, such as a mosaic's missing tile."""
_GLANCE = 4


def is_white(data: Bytes) -> Mask:
    return np.asarray(data.min(0) >= 254)


def _is_black(data: Bytes) -> Mask:
    return np.asarray(data.max(0) <= 1)


def mask_collar(pixels: Pixels, has_white_corner: Callable[[], bool]) -> Pixels:
    """Mask a window's collar and blacken it in place.

    Roofs saturate to white too, so white is a collar only in a scene with a white corner.
    """
    for is_flat in (_is_black, is_white):
        data, valid = pixels
        glance = is_flat(data[:, ::_GLANCE, ::_GLANCE])
        if valid is not None:
            glance &= valid[::_GLANCE, ::_GLANCE]
        if np.count_nonzero(glance) * _GLANCE**2 < _AT_AN_EDGE / 2:
            continue
        if is_flat is is_white and not has_white_corner():
            continue
        flat = is_flat(data) if valid is None else is_flat(data) | ~valid
        collar = _large_patches(flat, _ENCLOSED if is_flat is _is_black else np.inf)
        if collar.any():
            data *= ~collar
            pixels = Pixels(data, ~collar if valid is None else valid & ~collar)
    return pixels


def _large_patches(flat: Mask, enclosed: float) -> Mask:
    if flat.all():
        return flat
    from scipy import ndimage  # A quarter of a second that most scenes never need.

    patches, _ = ndimage.label(flat)
    sizes = np.bincount(patches[flat], minlength=1)
    needed = np.full(len(sizes), float(enclosed))
    needed[np.concatenate([patches[0], patches[-1], patches[:, 0], patches[:, -1]])] = _AT_AN_EDGE
    return np.asarray((sizes >= needed)[patches])
