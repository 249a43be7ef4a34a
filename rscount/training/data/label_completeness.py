"""Telling whole labelled plots from scattered clicks among unlabelled neighbours.

Training on such clicks would learn the neighbours as background, and count far too few. The shipped
start has learnt DINOv2's features, and in those a few labels are enough to pick out the others.
"""

from collections.abc import Sequence
from itertools import permutations

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch.nn import functional

from rscount.datasets.labelled_area import nearest_distances
from rscount.errors import LabelError
from rscount.imagery.pixels import Floats, Mask, Rect
from rscount.model.architecture import GRID
from rscount.model.file import starting_model
from rscount.network.onkl import InferenceNet
from rscount.network.weights import load_network
from rscount.training.data.cache import CachedRegion

_TOO_MANY = 3.0
"""Lookalikes for each label. Fully labelled ground has up to about two."""
_CLOSE = 20
"""Pixels. Labels this close together leave no room for neighbours between them."""
_WINDOW = 128
_LABELS, _WINDOWS = 100, 48
_FEWEST_LABELS = 12
_SHRINKAGE = 0.1
"""Of the features' covariance towards a sphere, since the labels are so few."""


def refuse_scattered_clicks(regions: Sequence[CachedRegion]) -> None:
    ratio = unlabelled_for_each_label(regions)
    if ratio >= _TOO_MANY:
        raise LabelError(
            f"The labels look like scattered clicks: about {ratio:.0f} unlabelled lookalikes lie "
            "around each. Label whole plots instead: draw a few polygons, mark every object in "
            "them, and pass the polygons as --aoi. If the labels are complete, say where with "
            "--aoi."
        )


def unlabelled_for_each_label(regions: Sequence[CachedRegion]) -> float:
    labels = [(cached, xy) for cached in regions for xy in cached.points["xy"]]
    distances = np.concatenate([nearest_distances(p.points["xy"].astype(float)) for p in regions])
    if len(labels) < _FEWEST_LABELS or (len(distances) and np.median(distances) < _CLOSE):
        return 1.0
    net, rng = load_network(starting_model()).inference_net(), np.random.default_rng(0)
    areas = np.array([cached.area for cached in regions])
    chosen = [regions[index] for index in rng.choice(len(regions), _WINDOWS, p=areas / areas.sum())]
    windows, known = _features(net, [(c, rng.random(2) * c.extent[2:]) for c in chosen])
    sample = [labels[index] for index in rng.permutation(len(labels))[:_LABELS]]
    # Features depend on where an object falls among the network's strides, so labels fall anywhere.
    shifts = rng.integers(-_WINDOW // 4, _WINDOW // 4, (len(sample), 2))
    places = [(cached, xy - shift) for (cached, xy), shift in zip(sample, shifts, strict=True)]
    cells = (_WINDOW // 2 + shifts + GRID // 2) // GRID
    seen = zip(_features(net, places)[0], cells, strict=True)
    around = np.stack([window[y - 1 : y + 2, x - 1 : x + 2] for window, (x, y) in seen])
    ground = windows[known]
    if len(ground) < 2:
        return 1.0
    covariance = np.cov(ground.T)
    covariance += np.eye(len(covariance)) * (_SHRINKAGE * covariance.diagonal().mean() + 1e-9)
    ratios = []
    # Half the labels make a template, and the other half say how a label scores.
    for making, scoring in permutations((around[::2], around[1::2])):
        template = np.linalg.solve(covariance, making[:, 1, 1].mean(0) - ground.mean(0))
        scores, typical = windows @ template, np.median((scoring @ template).max((1, 2)))
        is_peak = (scores == ndimage.maximum_filter(scores, (1, 5, 5))) & (scores > typical)
        density = (is_peak & known).sum() / (known.sum() * GRID**2)
        ratios.append(2 * density * areas.sum() / len(labels))
    return float(np.mean(ratios))


@torch.no_grad()
def _features(
    net: InferenceNet, places: Sequence[tuple[CachedRegion, Floats]]
) -> tuple[NDArray[np.float32], Mask]:
    """Windows × rows × columns × channels around each place, and which cells are labelled."""
    windows, known = [], []
    for cached, centre in places:
        x, y = (centre - GRID / 2).round().astype(int).tolist()
        cut = cached.cut(Rect(x, y, x, y).grown(_WINDOW // 2))
        colours = cut[..., [band % cached.bands for band in range(3)]]
        pixels = torch.from_numpy(colours).permute(2, 0, 1)[None].float()
        groups, maps = net.branch(net.shared(pixels))
        size = maps.logits.shape[2:]
        planes = [functional.interpolate(group, size, mode="bilinear") for group in groups[:-1]]
        windows.append(torch.cat([*planes, maps.logits], 1)[0].permute(1, 2, 0).numpy())
        cells = cut[GRID // 2 :: GRID, GRID // 2 :: GRID]
        is_outside = cached.region is not None and cells[..., -1] >= 128
        known.append(cells[..., : cached.bands].any(2) & ~np.asarray(is_outside))
    return np.stack(windows), np.stack(known)
