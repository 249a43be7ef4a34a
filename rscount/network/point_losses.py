"""How a branch's maps are held to the labelled points."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional

from rscount.model.architecture import GRID
from rscount.network.heads import Maps

BACKGROUND_WEIGHT = 0.5
LOCATION_WEIGHT = 2e-4
DISTANCE_COST = 0.05
_SIGMA_OF_SIDE, _OWN_SIGMAS = 1 / 6, (2.0, 5.5)


@dataclass(frozen=True)
class Targets:
    points: list[NDArray[np.float32]]
    """For each crop, N×4: x and y in its pixels, the class, and the side or 0."""
    known: Tensor
    """B×h×w: 1 on cells whose labels are complete, 0 on those that must teach nothing."""

    def first(self, crops: int) -> "Targets":
        return Targets(self.points[:crops], self.known[:crops])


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
        points = labelled[((labelled[:, :2] >= 0) & (labelled[:, :2] < width * GRID)).all(1)]
        classes = points[:, 2].astype(np.int64) + 1
        distances = np.linalg.norm(points[:, None, :2] - all_proposals[crop], axis=2)
        costs = DISTANCE_COST * distances - all_scores[crop, classes]
        if not np.isfinite(costs).all():  # An overflow has no matching, and so no loss.
            return maps.logits.sum() * torch.nan
        kept, chosen = linear_sum_assignment(costs)
        matches.append(np.stack([np.full_like(chosen, crop), chosen, classes[kept]]))
        positions.append(points[kept, :2])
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
    """Scores against a Gaussian on each point, and offsets to the nearest point around it.

    `sigma` is for objects of unknown size. The middle of a large one is less certain.
    """
    logits, offsets = maps.logits.float(), maps.offsets.float()
    heat, shifts = (
        torch.from_numpy(target).to(logits.device)
        for target in _peak_targets(targets.points, tuple(logits.shape), sigma)
    )
    known = targets.known[:, None]
    entropy = functional.binary_cross_entropy_with_logits(logits, heat, reduction="none")
    closeness = heat.amax(1, keepdim=True).square() * known
    location = ((offsets - shifts).abs() * closeness).sum() / GRID
    # A constant divisor: dividing by the batch's objects would blow up on empty crops.
    return 10 * ((entropy * known).sum() + 0.25 * location) / known.numel()


def _peak_targets(
    points: list[NDArray[np.float32]], shape: tuple[int, ...], sigma: float
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    batch, _, height, width = shape
    crop_of = np.repeat(np.arange(batch), [len(crop) for crop in points])
    x, y, classes, sides = np.vstack(points).T[:, :, None, None]
    sigmas = np.where(sides > 0, (sides * _SIGMA_OF_SIDE).clip(*_OWN_SIGMAS), sigma)
    reach = int(np.ceil(3 * sigmas.max(initial=1) / GRID))
    steps = np.arange(-reach, reach + 1)
    crop, label, row, col = np.broadcast_arrays(
        crop_of[:, None, None],
        classes.astype(int),
        (y // GRID).astype(int) + steps[:, None],
        (x // GRID).astype(int) + steps,
    )
    dx, dy = x - (col + 0.5) * GRID, y - (row + 0.5) * GRID
    inside = (row >= 0) & (row < height) & (col >= 0) & (col < width)
    value = np.exp(-(dx**2 + dy**2) / (2 * sigmas**2)).astype(np.float32)[inside]
    crop, label, row, col, dx, dy = (a[inside] for a in (crop, label, row, col, dx, dy))

    heat = np.zeros(shape, np.float32)
    np.maximum.at(heat, (crop, label, row, col), value)
    nearest = value == heat.max(1)[crop, row, col]
    shifts = np.zeros((batch, 2, height, width), np.float32)
    shifts[crop[nearest], :, row[nearest], col[nearest]] = np.stack([dx, dy], 1)[nearest]
    return heat, shifts
