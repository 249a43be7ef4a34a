"""Telling whole labelled plots from scattered clicks among unlabelled neighbours.

Training on such clicks would learn the neighbours as background, and count far too few. A linear
template of the labelled objects is enough to see that the ground between them is full of more.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from rscount.datasets.labelled_area import nearest_distances
from rscount.errors import LabelError
from rscount.imagery.pixels import Floats, Mask, Rect
from rscount.training.data.cache import CachedRegion

_TOO_MANY = 8.0
"""Lookalikes for each label. So rough a template finds up to seven on fully labelled ground."""
_CLOSE = 20
"""Pixels. Labels this close together leave no room for neighbours between them."""
_PATCH, _WINDOW = 9, 48
_LABELS, _WINDOWS = 300, 96
_FEWEST_LABELS = 12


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
    spacing = float(np.median(distances)) if len(distances) else np.inf
    if len(labels) < _FEWEST_LABELS or spacing < _CLOSE:
        return 1.0
    rng = np.random.default_rng(0)
    sample = [labels[index] for index in rng.permutation(len(labels))[:_LABELS]]
    # The objects' size is unknown: trust the zoom at which the template stands out most.
    zooms = [zoom for zoom in (1, 2, 4, 8, 16) if zoom * _PATCH <= spacing]
    _, density = max(_try_zoom(regions, sample, zoom, rng) for zoom in zooms)
    return 2 * density * sum(cached.area for cached in regions) / len(labels)


def _try_zoom(
    regions: Sequence[CachedRegion],
    labels: list[tuple[CachedRegion, Floats]],
    zoom: int,
    rng: Generator,
) -> tuple[float, float]:
    """How far labels stand out, and the peaks a pixel that score above the median label."""
    areas = np.array([cached.area for cached in regions])
    chosen = (regions[index] for index in rng.choice(len(regions), _WINDOWS, p=areas / areas.sum()))
    windows = [
        _patches(cached, rng.random(2) * cached.extent[2:], _WINDOW, zoom) for cached in chosen
    ]
    ground = np.vstack([patches[::3, ::3][known[::3, ::3]] for patches, known in windows])
    if len(ground) < 2:
        return 0.0, 0.0
    around = np.stack([_patches(cached, xy, _PATCH + 2, zoom)[0] for cached, xy in labels])
    covariance = np.cov(ground.T)
    covariance += np.eye(len(covariance)) * (0.05 * covariance.diagonal().mean() + 1)
    # Half the labels make the template, and the other half say how a label scores.
    template = np.linalg.solve(covariance, around[::2, 1, 1].mean(0) - ground.mean(0))
    typical = np.median((around[1::2] @ template).max((1, 2)))

    peaks = cells = 0
    for patches, known in windows:
        scores = patches @ template.astype(np.float32)
        is_peak = (scores == ndimage.maximum_filter(scores, _PATCH)) & (scores > typical)
        peaks, cells = peaks + int((is_peak & known).sum()), cells + int(known.sum())
    background = ground @ template
    return (typical - background.mean()) / (background.std() + 1e-9), peaks / (cells * zoom**2)


def _patches(
    cached: CachedRegion, centre: Floats, side: int, zoom: int
) -> tuple[NDArray[np.float32], Mask]:
    """Every patch of a reduced window, and whether it is centred on labelled ground."""
    left, top = (centre - side * zoom / 2).round().astype(int).tolist()
    cut = cached.cut(Rect(left, top, left + side * zoom, top + side * zoom))
    reduced = cut.reshape(side, zoom, side, zoom, -1).mean((1, 3), np.float32)
    patches = sliding_window_view(reduced[..., : cached.bands], (_PATCH, _PATCH), (0, 1))
    known = np.asarray(patches.any((2, 3, 4)))
    if cached.region is not None:
        known &= reduced[_PATCH // 2 : -(_PATCH // 2), _PATCH // 2 : -(_PATCH // 2), -1] < 128
    return patches.reshape(*known.shape, -1), known
