"""An object's shape as an ellipse, in the three numbers of the `sizes` map.

Its size is the side of a square of its area. Its elongation is a vector at twice the angle of its
long axis, whose length is half the log of length over width. So a round object has (0, 0), and the
numbers change smoothly as an object turns.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]
"""Floats."""

MOST_ELONGATED = 0.9
"""Six times as long as wide."""


def squared_distances(
    dx: Values, dy: Values, size: Values, elongation: Values, radius: Callable[[Values], Values]
) -> Values:
    """How far places are from objects, in the radii of an ellipse on each, squared.

    Args:
        dx: Pixels across from each object to each place.
        dy: The same, down.
        size: Of each object, in pixels.
        elongation: Of each object, along the last axis.
        radius: The ellipse's radius along an axis on which the object has a given extent.
    """
    u, v = elongation[..., 0], elongation[..., 1]
    stretch, angle = np.exp(np.hypot(u, v)), np.arctan2(v, u) / 2
    cos, sin = np.cos(angle), np.sin(angle)
    long, short = radius(size * stretch), radius(size / stretch)
    along = dx * (cos / long) + dy * (sin / long)
    across = dy * (cos / short) - dx * (sin / short)
    return np.asarray(along * along + across * across)
