"""Training the teacher's heads. DINOv2 is slow, so it sees each augmented crop only once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rscount.network.dinov2 import TOKEN, Dinov2, Dinov2Head
from rscount.network.point_losses import peak_loss_to
from rscount.network.targets import Targets
from rscount.training.data.batches import Crops
from rscount.training.data.cache import CachedRegion
from rscount.training.optimiser import optimisers_for
from rscount.training.plan import Plan
from rscount.training.schedule import rate_share
from rscount.training.teaching.budget import Deadline

_CROP = 128
_BATCH = 8
_DISTORTION = 0.6
"""Less than the student's: DINOv2 is steady already, and its crops are few."""
_LEARNING_RATE = 0.007


@dataclass(frozen=True)
class Examples:
    """Crops of labelled ground, with all that a head needs to learn from them."""

    tokens: Tensor
    pixels: Tensor
    targets: Sequence[Tensor]
    known: Tensor
    regions: NDArray[np.intp]
    """Which region each was cut from."""


def make_examples(
    dinov2: Dinov2,
    regions: Sequence[CachedRegion],
    plan: Plan,
    classes: int,
    count: int,
    deadline: Deadline,
    tick: Callable[[float], object],
) -> Examples:
    """About `count` examples, or as many as there is time for. `tick` is told the share done."""
    changes = {"crop": _CROP, "batch": _BATCH, "agreement_weight": 0, "blank_share": 0}
    distortion = _DISTORTION * plan.recipe.distortion
    recipe = msgspec.structs.replace(plan.recipe, distortion=distortion, **changes)
    crops, device = Crops(regions, recipe, plan.rim), next(dinov2.parameters()).device
    batches, side = -(-count // _BATCH), _CROP // TOKEN
    tokens = torch.empty(batches * _BATCH, side, side, dinov2.channels, dtype=dinov2.dtype)
    pixels, points, known, sources = [], [], [], []
    for number in range(batches):
        batch = crops.batch(number, device)
        tokens[number * _BATCH :][:_BATCH] = dinov2(batch.pixels).permute(0, 2, 3, 1)
        pixels.append(batch.pixels.byte().cpu())
        points += batch.targets.points
        known.append(batch.targets.known.cpu())
        sources += [position.region_number for position in batch.positions]
        tick(max((number + 1) / batches, deadline.used))
        if deadline.used >= 1:
            break
    all_known = torch.cat(known)
    return Examples(
        tokens[: len(points)],
        torch.cat(pixels),
        Targets(points, all_known).drawn(classes, plan.sigma),
        all_known,
        np.array(sources),
    )


def fit_head(
    head: Dinov2Head,
    examples: Examples,
    chosen: NDArray[np.intp],
    plan: Plan,
    steps: int,
    deadline: Deadline,
) -> None:
    """Train `head` on the chosen examples, for that many steps or until the deadline."""
    device, dtype = head.first.conv.weight.device, examples.tokens.dtype
    is_half = dtype == torch.bfloat16  # float16 would need its loss scaled.
    optimisers = optimisers_for(head.train(), plan.recipe).values()
    rng = np.random.default_rng([plan.recipe.seed, len(chosen)])
    for step in range(steps):
        progress = max(step / steps, deadline.used)
        if progress >= 1:
            break
        batch = torch.from_numpy(rng.choice(chosen, _BATCH))
        tokens = examples.tokens[batch].to(device).permute(0, 3, 1, 2)
        with torch.autocast(device.type, torch.bfloat16, is_half):
            maps = head(
                tokens if is_half else tokens.float(), examples.pixels[batch].to(device).float()
            )
        targets = [each[batch].to(device) for each in examples.targets]
        torch.autograd.backward(peak_loss_to(maps, targets, examples.known[batch].to(device)))
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = _LEARNING_RATE * rate_share(progress)
            optimiser.step()
            optimiser.zero_grad()
