"""Fitting the ruler: a linear reading of the network's features that says how zoomed imagery is.

`rscount.counting.scaling` uses it on scenes whose pixel size cannot be compared with the model's.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from rscount.counting.scaling import JUDGED_AT
from rscount.imagery.pixels import Bytes, Rect
from rscount.network.onkl import Counter, RuledCounter
from rscount.training.augmentation import USUAL, blurred, degrade, zoom
from rscount.training.store import Piece

_OCTAVES = 0.6
"""The reach either way. Further out the reading is not linear, and only its sign is used."""
_LARGEST_WINDOW, _CROPS, _BATCH = 96, 2048, 32
_RIDGE = 0.01
_NO_POINTS = np.empty((0, 4), np.float32)
_HARM = USUAL._replace(rim=0)


def window_for(pieces: Sequence[Piece], stride: int) -> int:
    """The side that most labelled ground can fill at the widest zoom; 0 where that is too small."""
    sides = [min(piece.extent[2:]) for piece in pieces]
    weights = [len(piece.points) for piece in pieces]
    usual = np.quantile(sides, 0.15, weights=weights, method="inverted_cdf")
    window = min(_LARGEST_WINDOW, int(usual * JUDGED_AT * 2**-_OCTAVES) // stride * stride)
    return window if window >= 2 * stride else 0


@torch.no_grad()
def fit_ruler(counter: Counter, pieces: Sequence[Piece], window: int) -> RuledCounter:
    counter.eval()
    crops, octaves = zip(*_zoomed_crops(pieces, window), strict=True)
    pooled, weights = [], []
    for batch in torch.split(torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2), _BATCH):
        groups, maps = counter.branch(counter.shared(batch.float()))
        pooled.append(torch.cat([group.mean((2, 3)) for group in groups], 1))
        weights.append(counter.branch.head.scores(maps.logits).mean((1, 2, 3)))
    # Ground with more objects on it counts for more, here as when the ruler is used.
    features, weight = torch.cat(pooled).double(), torch.cat(weights).double()[:, None] + 1e-9
    weight, target = weight / weight.sum(), torch.tensor(octaves).double()[:, None]
    mean = (weight * features).sum(0)
    spread = (weight * (features - mean).square()).sum(0).sqrt() + 1e-6
    x = (features - mean) / spread
    gram = x.T @ (weight * x) + _RIDGE * torch.eye(x.shape[1])
    slopes = torch.linalg.solve(gram, x.T @ (weight * target))[:, 0] / spread
    return RuledCounter(counter, slopes.float(), float((weight * target).sum() - slopes @ mean))


def _zoomed_crops(pieces: Sequence[Piece], window: int) -> Iterator[tuple[Bytes, float]]:
    widest = window / JUDGED_AT * 2**_OCTAVES
    pieces = [piece for piece in pieces if min(piece.extent[2:]) >= int(widest)]
    counts = np.array([len(piece.points) for piece in pieces])
    rng = np.random.default_rng(0)
    for index in rng.choice(len(pieces), _CROPS, p=counts / counts.sum()):
        piece, side = pieces[index], int(window / JUDGED_AT / 2 ** rng.uniform(-_OCTAVES, _OCTAVES))
        centre = (
            piece.points[rng.integers(len(piece.points)), :2] + rng.uniform(-0.5, 0.5, 2) * side
        )
        corner = (centre - side / 2).clip(0, np.subtract(piece.extent[2:], side))
        left, top = corner.astype(int).tolist()
        crop = piece.cut(Rect(left, top, left + side, top + side))[..., : piece.bands]
        crop = np.rot90(zoom(crop, _NO_POINTS, window)[0], int(rng.integers(4)))
        # Sharpness depends on the camera, so it must not give the zoom away.
        crop = degrade(blurred(crop, rng.uniform(0, 0.7)), _NO_POINTS, _HARM, rng)[0]
        yield crop, float(np.log2(window / side / JUDGED_AT))
