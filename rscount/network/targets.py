"""Labels as a network is taught them: points with sizes, and the maps that those stand for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import shapely
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from rscount.model.architecture import GRID, UNIT_SIZE
from rscount.model.ellipses import MOST_ELONGATED, squared_distances

POINT = np.dtype(
    [
        ("xy", "f4", 2),
        ("class", "i4"),
        ("size", "f4"),  # The side of a square of the object's area; 0 where it is unknown.
        ("elongation", "f4", 2),  # As in `rscount.model.ellipses`.
        ("weight", "f4"),  # 1 for a label; less for a point that the teacher is unsure of.
    ]
)
Points = NDArray[np.void]
"""Records of `POINT`, in the model's pixels."""

_SIGMA_OF_SIDE = 0.15
"""The target falls to nothing at an object's edge, and allows for a middle that is unsure."""
_LEAST_SIGMA = 2.0
"""Half a cell. A narrower target would slip between cells."""
_MOST_SIGMA = 20.0
"""Beyond this the network cannot see both ends of an object."""
_USUAL_SIGMA = 3.0
"""Of an object of the size that imagery is brought to. Other sizes are weighed against it."""
_NEAR = 0.1
"""The share of its peak down to which a target's cells also learn its place and size."""


@dataclass(frozen=True)
class Targets:
    points: list[Points]
    """For each crop, in its pixels."""
    known: Tensor
    """B×h×w: 1 on cells whose labels are complete, 0 on those that must teach nothing."""
    maps: Sequence[Tensor] = ()
    """Their `TargetMaps`, where those have been drawn ahead."""

    def first(self, crops: int) -> Targets:
        return Targets(self.points[:crops], self.known[:crops], [m[:crops] for m in self.maps])

    def on(self, device: torch.device | str) -> Targets:
        return Targets(self.points, self.known.to(device), [m.to(device) for m in self.maps])

    def drawn(self, classes: int, sigma: float) -> Sequence[Tensor]:
        if self.maps:
            return self.maps
        maps = target_maps(self.points, (len(self.points), classes, *self.known.shape[1:]), sigma)
        return [torch.from_numpy(each).to(self.known.device) for each in maps]


class TargetMaps(NamedTuple):
    """Each is B×channels×h×w."""

    scores: NDArray[np.float32]
    offsets: NDArray[np.float32]
    sizes: NDArray[np.float32]
    weights: NDArray[np.float32]
    """Of each cell, in the losses of those three."""


def elongations_of(outlines: NDArray[Any]) -> NDArray[np.float64]:
    """N×2, from the smallest rectangle around each outline; 0 for None."""
    rectangles = shapely.oriented_envelope(outlines)
    has_area = shapely.area(rectangles) > 0
    corners = shapely.get_coordinates(rectangles[has_area]).reshape(-1, 5, 2)
    along, across = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 1]
    amount = np.log(np.hypot(*along.T) / np.hypot(*across.T)) / 2
    angle = 2 * np.arctan2(along[:, 1], along[:, 0])
    directions = np.column_stack([np.cos(angle), np.sin(angle)])
    elongations = np.zeros((len(outlines), 2))
    elongations[has_area] = amount.clip(-MOST_ELONGATED, MOST_ELONGATED)[:, None] * directions
    return elongations


def moved(points: Points, matrix: ArrayLike = ((1, 0), (0, 1)), shift: ArrayLike = 0) -> Points:
    """The points after a turn, a mirroring or a zoom by `matrix`, and then a shift."""
    (a, b), (c, d) = change = np.asarray(matrix, np.float32)
    area = abs(a * d - b * c)
    doubled_turn = np.array([[a * a - b * b, 2 * a * b], [a * c - b * d, a * d + b * c]]) / area
    result = points.copy()
    result["xy"] = points["xy"] @ change.T + np.asarray(shift, np.float32)
    result["size"] *= np.sqrt(area)
    result["elongation"] = points["elongation"] @ doubled_turn.T
    return result


def target_maps(points: list[Points], shape: tuple[int, ...], sigma: float) -> TargetMaps:
    """A Gaussian of each object's own shape, and around it the object's place and size.

    Args:
        points: Of each crop.
        shape: Of the score maps.
        sigma: The spread in pixels for objects of unknown size.
    """
    crops, classes, height, width = shape
    maps = TargetMaps(
        *(np.zeros((crops, n, height, width), np.float32) for n in (classes, 2, 3, 3))
    )
    maps.weights[:, 0] = 1
    for crop, own in enumerate(points):
        if len(own):
            _draw_targets(TargetMaps(*(each[crop] for each in maps)), own, sigma)
    return maps


def _draw_targets(maps: TargetMaps, points: Points, sigma: float) -> None:
    """Fill in the maps of one crop."""
    height, width = maps.scores.shape[1:]
    centres_x = (np.arange(width, dtype=np.float32) + 0.5) * GRID
    centres_y = (np.arange(height, dtype=np.float32)[:, None] + 0.5) * GRID
    each = points[:, None, None]
    dx, dy = each["xy"][..., 0] - centres_x, each["xy"][..., 1] - centres_y

    def spread(extent: NDArray[np.float32]) -> NDArray[np.float32]:
        own = np.minimum(np.hypot(extent * _SIGMA_OF_SIDE, _LEAST_SIGMA), _MOST_SIGMA)
        return np.where(extent > 0, own, np.float32(sigma))

    distances = squared_distances(dx, dy, each["size"], each["elongation"], spread)
    heights = np.exp(distances.clip(max=40) * -0.5) * each["weight"]
    for label in np.unique(points["class"]):
        maps.scores[label] = heights[points["class"] == label].max(0)

    # A large object covers more cells, which must not let it drown out its small neighbours.
    owner = points[heights.argmax(0)]
    peak = maps.scores.max(0)
    closeness = np.where(peak > _NEAR * owner["weight"], peak, 0)
    smallness = _USUAL_SIGMA / spread(owner["size"])
    maps.weights[0] = np.where(closeness > 0, np.sqrt(smallness.clip(max=1)), 1)
    maps.weights[1] = closeness * smallness**2
    maps.weights[2] = closeness * smallness * (owner["size"] > 0)
    maps.offsets[0] = owner["xy"][..., 0] - centres_x
    maps.offsets[1] = owner["xy"][..., 1] - centres_y
    maps.sizes[0] = np.log(owner["size"].clip(1) / UNIT_SIZE)
    maps.sizes[1:] = owner["elongation"].transpose(2, 0, 1)
