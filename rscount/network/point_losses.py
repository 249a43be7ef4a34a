"""How a branch's maps are held to the labelled points."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional

from rscount.model.architecture import GRID
from rscount.network.heads import Maps
from rscount.network.targets import Targets

# P2PNet's own values.
BACKGROUND_WEIGHT = 0.5
LOCATION_WEIGHT = 2e-4
DISTANCE_COST = 0.05

_PEAK_WEIGHT = 10
"""Brings the loss near that of the distillation terms."""
_OFFSET_WEIGHT = 0.4
"""Against the scores, for a cell of error. Less made the scores worse too."""
_SIZE_WEIGHT = 0.8
"""The same, for a size that is off by a factor of e."""
_HEIGHT_WEIGHT = 0.5
"""Of the peaks' height in the agreement loss. More steadied the count little, and cost F1."""


def proposal_loss(maps: Maps, targets: Targets) -> Tensor:
    """Eq. 7 after one-to-one matching, averaged over the crops."""
    height, width = maps.logits.shape[2:]
    log_scores = maps.logits.float().log_softmax(1).flatten(2)
    rows, cols = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    anchors = (torch.stack([cols, rows]).flatten(1).to(log_scores) + 0.5) * GRID
    proposals = (anchors + maps.offsets.float().flatten(2)).transpose(1, 2)
    all_scores = log_scores.detach().exp().cpu().numpy()
    all_proposals = proposals.detach().cpu().numpy()

    # One row a matched point: its crop, its proposal and its class; then where it is.
    matches, positions, shares = [], [], []
    for crop, labelled in enumerate(targets.points):
        points = labelled[((labelled["xy"] >= 0) & (labelled["xy"] < width * GRID)).all(1)]
        classes = points["class"].astype(np.int64) + 1
        distances = np.linalg.norm(points["xy"][:, None] - all_proposals[crop], axis=2)
        costs = DISTANCE_COST * distances - all_scores[crop, classes]
        if not np.isfinite(costs).all():  # An overflow has no matching, and so no loss.
            return maps.logits.sum() * torch.nan
        kept, chosen = linear_sum_assignment(costs)
        matches.append(np.stack([np.full_like(chosen, crop), chosen, classes[kept]]))
        positions.append(points["xy"][kept])
        shares.append(np.full(len(kept), 1 / max(len(kept), 1)))
    crops, cells, matched_classes = torch.from_numpy(np.hstack(matches)).to(log_scores.device)

    labels = torch.zeros_like(log_scores[:, 0], dtype=torch.long)
    labels[crops, cells] = matched_classes
    weights = torch.where(labels > 0, 1.0, BACKGROUND_WEIGHT * targets.known.flatten(1))
    classification = -(weights * log_scores.gather(1, labels[:, None])[:, 0]).mean()
    errors = proposals[crops, cells] - torch.from_numpy(np.vstack(positions)).to(proposals)
    location = (errors.square().sum(1) * torch.from_numpy(np.hstack(shares)).to(errors)).sum()
    return classification + LOCATION_WEIGHT * location / len(targets.points)


def peak_loss(maps: Maps, targets: Targets, sigma: float) -> Tensor:
    """Scores against a Gaussian on each point; around it, offsets to the point, and its size.

    `sigma` is the Gaussian's spread for objects of unknown size.
    """
    return peak_loss_to(maps, targets.drawn(maps.logits.shape[1], sigma), targets.known)


def peak_loss_to(maps: Maps, wanted: Sequence[Tensor], known: Tensor) -> Tensor:
    """`peak_loss`, for `TargetMaps` that are already drawn."""
    maps, (scores, offsets, sizes, weights) = maps.as_float(), wanted
    for_scores, for_offsets, for_sizes = torch.split(weights * known[:, None], 1, 1)
    entropy = functional.binary_cross_entropy_with_logits(maps.logits, scores, reduction="none")
    total = (entropy * for_scores).sum()
    total = total + _OFFSET_WEIGHT * ((maps.offsets - offsets).abs() * for_offsets).sum() / GRID
    if maps.sizes is not None:
        total = total + _SIZE_WEIGHT * ((maps.sizes - sizes).abs() * for_sizes).sum()
    # A constant divisor: dividing by the batch's objects would blow up on empty crops.
    return _PEAK_WEIGHT * total / known.numel()


def agreement_loss(clean: Tensor, degraded: Tensor) -> Tensor:
    """Two score maps of one crop should be alike, cell by cell and in the height of their peaks.

    Without the second, a network hedges on compressed or soft imagery, and counts too few there.
    """
    heights = (clean.square().mean() - degraded.square().mean()).abs()
    return (clean.detach() - degraded).square().mean() + _HEIGHT_WEIGHT * heights
