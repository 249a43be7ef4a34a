"""Cutting a scene into patches, and gathering adjoining patches into blocks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import shapely
from shapely.geometry.base import BaseGeometry

from rscount.imagery.pixels import Rect

DEFAULT_TILE_SIZE = 256
_PANEL = 8192
"""Blocks are visited down panels this wide, so that GDAL's cache still holds the row above."""
_STRIPED_PANEL = 65536
"""A strip decodes across the whole file, so its panels are as wide as memory allows."""


class Block(NamedTuple):
    number: int
    own: Rect
    """The patches whose cells this pass answers for."""
    window: Rect
    """Those patches with their margin of context."""


@dataclass(frozen=True)
class Tiler:
    tile_size: int
    margin: int
    stride: int
    heavy: bool = False
    """Whether the network's activations are so large that blocks must stay small."""

    @property
    def patch(self) -> int:
        # Windows must start on multiples of the stride, or the maps of two passes differ.
        return -(-self.tile_size // self.stride) * self.stride

    @property
    def block_size(self) -> tuple[int, int]:
        """Wide and low, since a striped file is held one row of blocks at a time."""
        widest, highest = (768, 512) if self.heavy else (3072, 1024)
        across = max(1, min(8, widest // self.patch))
        down = max(1, min(3, highest // self.patch))
        return across * self.patch, down * self.patch

    def blocks(
        self, extent: Rect, *, is_striped: bool = False, region: BaseGeometry | None = None
    ) -> Iterator[Block]:
        """The blocks that touch `region`, in the order that is cheapest to read.

        Their shapes and numbers do not depend on the file's layout.
        """
        if region is not None and region.is_empty:
            return
        wanted = (
            extent if region is None else Rect.around(region.bounds, self.patch).clipped(extent)
        )
        shapely.prepare(region)
        width, height = self.block_size
        lefts, tops = (
            range(wanted.left, wanted.right, width),
            range(wanted.top, wanted.bottom, height),
        )
        panel = max(1, (_STRIPED_PANEL if is_striped else _PANEL) // width)
        for first in range(0, len(lefts), panel):
            for row, top in enumerate(tops):
                for col, left in enumerate(lefts[first : first + panel], first):
                    own = Rect(left, top, left + width, top + height).clipped(wanted)
                    if region is None or region.intersects(shapely.box(*own)):
                        window = own.grown(self.margin).clipped(extent)
                        yield Block(row * len(lefts) + col, own, window)
