"""Fitting the scale estimator: a linear reading of features that says how zoomed imagery is.

`rscount.counting.scaling` uses it on scenes whose pixel size cannot be compared with the model's.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from rscount.counting.scaling import JUDGED_AT
from rscount.imagery.pixels import Bytes, Rect
from rscount.network.onkl import InferenceNet, ScaleEstimatingNet
from rscount.network.targets import POINT
from rscount.training.data.augmentation import degrade, zoom
from rscount.training.data.cache import CachedRegion

WINDOW = 96
_OCTAVES = 0.6
"""The reach either way. Further out the reading is not linear, and only its sign is used."""
_CROPS, _BATCH = 2048, 32
_RIDGE = 0.01
_NO_POINTS = np.empty(0, POINT)
_DISTORTION = 0.7
"""Sharpness depends on the camera, so it must not give the zoom away."""


@torch.no_grad()
def fit_scale_estimator(net: InferenceNet, regions: Sequence[CachedRegion]) -> ScaleEstimatingNet:
    net.eval()
    crops, octaves = zip(*_zoomed_crops(regions), strict=True)
    pooled = []
    for batch in torch.split(torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2), _BATCH):
        groups = net.branch(net.shared(batch.float())).groups
        pooled.append(torch.cat([group.mean((2, 3)) for group in groups], 1))
    features, target = torch.cat(pooled).double(), torch.tensor(octaves).double()
    mean, spread = features.mean(0), features.std(0) + 1e-6
    x = (features - mean) / spread
    gram = x.T @ x + _RIDGE * len(x) * torch.eye(x.shape[1])
    slopes = torch.linalg.solve(gram, x.T @ target) / spread
    return ScaleEstimatingNet(net, slopes.float(), float(target.mean() - slopes @ mean))


def _zoomed_crops(regions: Sequence[CachedRegion]) -> Iterator[tuple[Bytes, float]]:
    """Around objects, since the ground that holds most of them counts most in a search."""
    counts = np.array([len(cached.points) for cached in regions])
    rng = np.random.default_rng(0)
    for index in rng.choice(len(regions), _CROPS, p=counts / counts.sum()):
        cached, side = (
            regions[index],
            int(WINDOW / JUDGED_AT / 2 ** rng.uniform(-_OCTAVES, _OCTAVES)),
        )
        point = cached.points["xy"][rng.integers(len(cached.points))]
        spare = np.maximum(np.subtract(cached.extent[2:], side), 0)
        left, top = (point - rng.random(2) * side).clip(0, spare).astype(int).tolist()
        rect = Rect(left, top, left + side, top + side).clipped(cached.extent)
        # A small image is mirrored outwards, since a black surround would give the zoom away.
        lacking = (0, side - rect.height), (0, side - rect.width), (0, 0)
        crop = np.pad(cached.cut(rect)[..., : cached.bands], lacking, "symmetric")
        crop = np.rot90(zoom(crop, _NO_POINTS, WINDOW)[0], int(rng.integers(4)))
        crop = degrade(crop, _DISTORTION, 0, rng)
        yield crop, float(np.log2(WINDOW / side / JUDGED_AT))
