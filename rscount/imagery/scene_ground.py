"""The surveyed pixels of one scene, kept as masks, since ragged nodata has no cheap outline."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from rscount.imagery.georeference import BORDER, Shapes, clipped
from rscount.imagery.pixels import Floats, Mask, Rect
from rscount.imagery.shapes import areas_of, carry_points, outline_of, pixels_inside, rasterise
from rscount.imagery.view import View

_WINDOW = 2048, 768
"""Pixels read at once, which are about as many as in a block of the count."""
HAIR = 0.05
"""Pixels by which two edges that were drawn as one may differ after reprojection."""


class GroundBlock(NamedTuple):
    """Which pixels of a rectangle are ground."""

    rect: Rect
    packed: bytes | None
    """The mask as compressed bits; None where all is ground."""

    @classmethod
    def of(cls, rect: Rect, mask: Mask | None) -> GroundBlock:
        if mask is None or mask.all():
            return cls(rect, None)
        return cls(rect, zlib.compress(np.packbits(mask).tobytes(), 1))

    def mask(self) -> Mask:
        height, width = self.rect.height, self.rect.width
        if self.packed is None:
            return np.ones((height, width), bool)
        bits = np.frombuffer(zlib.decompress(self.packed), np.uint8)
        return np.unpackbits(bits, count=height * width).view(bool).reshape(height, width)

    def outline(self) -> BaseGeometry:
        if self.packed is None:
            return shapely.box(*self.rect)
        return outline_of(self.mask(), self.rect)


@dataclass(frozen=True)
class SceneGround:
    """All its coordinates are the view's pixels."""

    view: View
    blocks: Sequence[GroundBlock]
    region: BaseGeometry | None = None
    """The area of interest, which the masks follow only to the nearest pixel."""

    @classmethod
    def read(cls, view: View, region: BaseGeometry | None) -> SceneGround:
        """The ground that counting would survey. Only windows in `region` are read."""
        if region is None:
            windows = view.extent.split(*_WINDOW)
        elif region.is_empty:
            windows = []
        else:
            shapely.prepare(region)
            around = Rect.around(region.bounds).clipped(view.extent).split(*_WINDOW)
            windows = [rect for rect in around if region.intersects(shapely.box(*rect))]
        blocks = []
        for pixels, rect in zip(view.read_windows(windows), windows, strict=True):
            mask = pixels.valid
            if region is not None and not region.contains(shapely.box(*rect)):
                inside = rasterise(region & shapely.box(*rect), rect)
                mask = inside if mask is None else mask & inside
            blocks.append(GroundBlock.of(rect, mask))
        return cls(view, blocks, region)

    @cached_property
    def _edges(self) -> Floats:
        return np.array([block.rect for block in self.blocks], float).reshape(-1, 4)

    def _blocks_in(self, bounds: Sequence[float]) -> list[GroundBlock]:
        touch = (self._edges[:, :2] <= bounds[2:]) & (self._edges[:, 2:] >= bounds[:2])
        return [self.blocks[index] for index in np.flatnonzero(touch.all(1)).tolist()]

    def holds(self, xy: Floats) -> Mask:
        """Which points lie on a surveyed pixel."""
        held = np.zeros(len(xy), bool)
        if not len(xy):
            return held
        for block in self._blocks_in([*xy.min(0), *xy.max(0)]):
            inside = np.flatnonzero(((xy >= block.rect[:2]) & (xy < block.rect[2:])).all(1))
            if block.packed is not None and len(inside):
                cols, rows = (xy[inside] - block.rect[:2]).astype(int).T
                inside = inside[block.mask()[rows, cols]]
            held[inside] = True
        return held

    def footprint(self) -> BaseGeometry:
        """A light outline that holds all the ground, and specks of nodata with it."""
        outline = shapely.union_all([block.outline() for block in self.blocks])
        if self.region is None:
            return areas_of(outline)
        # The masks stop up to a pixel short of the region's own edge.
        return areas_of(outline.buffer(1, join_style="mitre") & self.region)

    def square_metres(self) -> float:
        total = 0.0
        for block in self.blocks:
            left, top, right, bottom = block.rect
            centre = (left + right) / 2, (top + bottom) / 2
            pixels = int(np.count_nonzero(block.mask()))
            total += self.view.ground_area(pixels, centre) or 0
        return total

    def pixels_in(self, shapes: Shapes) -> tuple[Floats, Floats]:
        """The surveyed pixels in each polygon, and about where the middle of those is."""
        pixels, moments = np.zeros(len(shapes)), np.zeros((len(shapes), 2))
        if self.region is not None:
            inner = self.region.buffer(-HAIR)
            shapely.prepare(inner)
            shapes = np.where(shapely.intersects(inner, shapes), shapes, np.array(None))
        tree = shapely.STRtree(shapes)
        for block in self.blocks:
            box = shapely.box(*block.rect)
            near = tree.query(box)
            pieces = clipped(shapes[near], box)
            inside = shapely.area(pieces)
            near, pieces, inside = near[inside > 0], pieces[inside > 0], inside[inside > 0]
            if block.packed is not None and len(near):
                inside = pixels_inside(block.mask(), block.rect, pieces)
            pixels[near] += inside
            moments[near] += inside[:, None] * shapely.get_coordinates(shapely.centroid(pieces))
        return pixels, moments / np.where(pixels > 0, pixels, 1)[:, None]

    def without(self, others: Sequence[SceneGround]) -> SceneGround:
        """The ground that none of `others` has."""
        extents = [_pixels_within(extent_in(other.view, self.view)) for other in others]
        blocks = []
        for block in self.blocks:
            mask = None
            for other, extent in zip(others, extents, strict=True):
                shared = extent.clipped(block.rect)
                if shared.width and shared.height:
                    mask = block.mask() if mask is None else mask
                    mask[shared.within(block.rect)] &= ~other._seen_from(self.view, shared)
            blocks.append(block if mask is None else GroundBlock.of(block.rect, mask))
        return replace(self, blocks=blocks)

    def _seen_from(self, view: View, rect: Rect) -> Mask:
        """Which pixels of a rectangle of another view have their centre on this ground."""
        from PIL import Image  # Here, since a plain count never needs it.

        left, top, right, bottom = rect
        corners = np.array([[left, top], [right, top], [left, bottom], [right, bottom]], float)
        ours = carry(corners, view, self.view)
        # Over one block, a change of projection is as good as affine.
        across, down = (ours[1] - ours[0]) / rect.width, (ours[2] - ours[0]) / rect.height
        seen = np.zeros((rect.height, rect.width), bool)
        for block in self._blocks_in([*ours.min(0), *ours.max(0)]):
            affine = np.column_stack([across, down, ours[0] - block.rect[:2]]).ravel().tolist()
            image = Image.fromarray(block.mask().view(np.uint8))
            moved = image.transform((rect.width, rect.height), Image.Transform.AFFINE, affine)
            seen |= np.asarray(moved).view(bool)
        return seen


def carry(xy: Floats, source: View, target: View) -> Floats:
    """One view's pixel coordinates as another's."""
    rasters = source.scene.georeference, target.scene.georeference
    return target.from_scene(carry_points(source.to_scene(xy), *rasters))


def extent_in(source: View, target: View) -> Floats:
    """The bounds of one view in another's pixels."""
    border = carry(BORDER * source.extent[2:], source, target)
    return np.concatenate([border.min(0), border.max(0)])


def _pixels_within(bounds: Floats) -> Rect:
    """Those whose centres are inside."""
    return Rect(*np.rint(bounds).astype(int).tolist())
