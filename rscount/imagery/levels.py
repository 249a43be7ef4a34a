"""From a file's raw values to bytes, and from its fill values to a mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rscount.imagery.pixels import Bytes, Mask

PERCENTILES = (1, 99)
DEFAULT_LEVELS = (25.0, 225.0)
"""Where those percentiles go before a model has its own."""
_FILLS = (0, 65535, -9999, -32768, -32767, 32767)

Levels = Sequence[tuple[float, float]]


def has_ground(raw: NDArray[Any], nodata: float | None) -> Mask | None:
    """False where every band holds the fill; one dark band is still ground."""
    if raw.dtype == np.uint8:  # Undeclared black or white is told from shadow by its shape, later.
        return None if nodata is None else np.asarray((raw != nodata).any(0))
    first = raw[0]
    fills = _FILLS if nodata is None else (*_FILLS, nodata)
    is_fill = np.zeros(first.shape, bool)
    for fill in fills:
        is_fill |= first == fill
    if is_fill.any():
        is_fill &= (raw == first).all(0)
    if raw.dtype.kind == "f":
        is_fill |= ~(np.abs(raw) < 1e30).all(0)
    return ~is_fill


def measure_levels(ground: NDArray[Any]) -> list[tuple[float, float]]:
    """The dark and bright level of each band. The first three share theirs, to keep colours."""
    groups = [ground[:3]] * min(3, len(ground)) + list(ground[3:])
    levels = (np.percentile(group, PERCENTILES) for group in groups)
    return [(float(dark), float(bright)) for dark, bright in levels]


@dataclass(frozen=True)
class Stretch:
    """One linear map for each band, the same all over the scene."""

    gains: tuple[float, ...]
    offsets: tuple[float, ...]

    @classmethod
    def fit(cls, ground: NDArray[Any], target: Levels | None) -> "Stretch":
        """Match the levels of bands × N sampled ground values to those a model was trained on."""
        bands = len(ground)
        if not ground.size or (ground.min() >= 0 and 128 < ground.max() <= 255):
            return cls((1.0,) * bands, (0.0,) * bands)  # Bytes saved in a wider type.
        gains, offsets = [], []
        pairs = zip(measure_levels(ground), target or [DEFAULT_LEVELS] * bands, strict=True)
        for (low, high), (dark, bright) in pairs:
            # Open water or snow has little range, and its noise must not be blown up to fill it.
            gain = (bright - dark) / max(high - low, abs(high) * (bright - dark) / 1024, 1e-12)
            gains.append(gain)
            offsets.append((dark + bright - gain * (low + high)) / 2)
        return cls(tuple(gains), tuple(offsets))

    def apply(self, raw: NDArray[Any]) -> Bytes:
        stretched = np.empty(raw.shape, np.uint8)
        for band, gain, offset, out in zip(raw, self.gains, self.offsets, stretched, strict=True):
            with np.errstate(over="ignore", invalid="ignore"):  # Fill values; they are masked.
                values = np.multiply(band, gain, dtype=np.float32)
                values += offset + 0.5
                # Clipped ground stays clear of the black and white that mark a collar.
                out[:] = values.clip(*((0, 255) if gain == 1 else (2, 253)), out=values)
        return stretched
