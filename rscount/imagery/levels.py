"""From a file's raw values to the bytes that a model sees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rscount.imagery.pixels import Bytes

PERCENTILES = (1, 99)
DEFAULT_LEVELS = (25.0, 225.0)
"""Where those percentiles go before a model has its own."""
_BRIGHT = 200
"""About where models have the bright level of their ground."""
_OVEREXPOSED = 384
"""The stretched value up to which a solid patch may be a roof that the sensor clipped."""

LEVELLED_MEDIAN = 115
"""Where levelling puts each band's median, leaving more room above for bright roofs."""
LEVELLED_SPREAD = 100
"""How far apart levelling puts the 10th and 90th percentiles, as in usual aerial imagery."""
_LEAST_SPREAD_OF_MEDIAN = 0.1
"""Open water or snow has less range than this, and its noise must not be blown up to fill it."""
_LEAST_SPREAD_OF_BYTES = 10
"""With fewer levels than this, a stretch would show only their steps."""

Levels = Sequence[tuple[float, float]]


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
    def fit(cls, ground: NDArray[Any], target: Levels | None) -> Stretch:
        """Match the levels of bands × N sampled ground values to those a model was trained on."""
        bands = len(ground)
        levels = measure_levels(ground)
        if ground.min() >= 0 and 128 < max(bright for _, bright in levels) <= 255:
            return cls((1.0,) * bands, (0.0,) * bands)  # Bytes saved in a wider type.
        gains, offsets = [], []
        pairs = zip(levels, target or [DEFAULT_LEVELS] * bands, strict=True)
        for (low, high), (dark, bright) in pairs:
            # Open water or snow has little range, and its noise must not be blown up to fill it.
            gain = (bright - dark) / max(high - low, abs(high) * (bright - dark) / 1024, 1e-12)
            gains.append(gain)
            offsets.append((dark + bright - gain * (low + high)) / 2)
        return cls(tuple(gains), tuple(offsets))

    @classmethod
    def levelling(cls, ground: NDArray[Any], *, are_bytes: bool) -> Stretch:
        """Bring bands × N sampled ground values to one tone, whatever their unit, haze or cast.

        The first three bands share one gain, which keeps the colours of things against the ground.
        """
        low, median, high = np.percentile(ground, (10, 50, 90), axis=1)
        spread = np.maximum(high - low, _LEAST_SPREAD_OF_MEDIAN * np.abs(median))
        spread[:3] = spread[:3].mean()
        gains = LEVELLED_SPREAD / spread.clip(_LEAST_SPREAD_OF_BYTES if are_bytes else 1e-12)
        return cls(tuple(gains.tolist()), tuple((LEVELLED_MEDIAN - gains * median).tolist()))

    def look_up(self, data: Bytes) -> Bytes:
        """`apply` for bytes, several times as fast."""
        from PIL import Image

        tables = self.apply(np.tile(np.arange(256, dtype=np.uint8), (len(data), 1)))
        stretched = np.empty(data.shape, np.uint8)
        for band, table, out in zip(data, tables, stretched, strict=True):
            out[:] = Image.fromarray(np.ascontiguousarray(band)).point(table.tolist())
        return stretched

    def after(self, scales: Sequence[float], offsets: Sequence[float]) -> Stretch:
        """This stretch, for values that must first be scaled and offset, band by band."""
        gains = np.multiply(self.gains, scales)
        shifts = np.multiply(self.gains, offsets) + self.offsets
        return Stretch(tuple(gains.tolist()), tuple(shifts.tolist()))

    def is_white(self, value: float) -> bool:
        """Whether a value is just past the bright ground, where a sensor clips."""
        return bool(_BRIGHT <= value * self.gains[0] + self.offsets[0] <= _OVEREXPOSED)

    def apply(self, raw: NDArray[Any]) -> Bytes:
        stretched = np.empty(raw.shape, np.uint8)
        for band, gain, offset, out in zip(raw, self.gains, self.offsets, stretched, strict=True):
            with np.errstate(over="ignore", invalid="ignore"):  # Fill values; they are masked.
                values = np.multiply(band, gain, dtype=np.float32)
                values += offset + 0.5
                # Clipped ground stays clear of the black and white that mark a collar.
                out[:] = values.clip(*((0, 255) if gain == 1 else (2, 253)), out=values)
        return stretched
