"""Training the teacher on fresh crops, and DINOv2 itself with it. This wants a GPU."""

import copy
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import count, islice

import msgspec
import torch
from torch import Tensor

from rscount.network.dinov2 import Dinov2, Dinov2Head
from rscount.network.point_losses import peak_loss
from rscount.training.data.batches import Crops
from rscount.training.data.cache import CachedRegion
from rscount.training.data.feed import Feed, Order
from rscount.training.optimiser import optimisers_for
from rscount.training.plan import Plan
from rscount.training.schedule import rate_share

_CROP = 192
"""Nearer than the student's to the windows that the teacher labels."""
_BATCH = 24
_HEAD_RATE = 0.005
_FROZEN_SHARE = 0.3
"""Of the steps. A new head's errors would undo what DINOv2 knows."""
_SLOWER_A_LAYER = 0.8
"""Its first layers know edges and textures, which are the same from the air."""


def train_on_fresh_crops(
    dinov2: Dinov2,
    head: Dinov2Head,
    regions: Sequence[CachedRegion],
    plan: Plan,
    tick: Callable[[float], object],
) -> dict[str, Tensor]:
    """Train both in place, and give the head's weights as they were for the frozen DINOv2."""
    recipe = msgspec.structs.replace(plan.recipe, crop=_CROP, batch=_BATCH, agreement_weight=0)
    device, steps = head.first.conv.weight.device, recipe.teacher_steps or 0
    feed = Feed([Crops(regions, recipe, plan.rim)], head.head.classes, plan.sigma, recipe.echoes)
    is_half = dinov2.dtype == torch.bfloat16  # float16 would need its loss scaled.
    optimisers = list(optimisers_for(head.train(), recipe).values())
    optimisers_at = [(optimiser, [_HEAD_RATE]) for optimiser in optimisers]

    def train(first: int, last: int) -> None:
        with closing(feed.batches(map(Order, count(first)), device)) as batches:
            for done, batch in enumerate(islice(batches, last - first)):
                with torch.autocast(device.type, torch.bfloat16, is_half):
                    maps = head(dinov2(batch.pixels), batch.pixels)
                torch.autograd.backward(peak_loss(maps, batch.targets, plan.sigma))
                for optimiser, rates in optimisers_at:
                    for group, rate in zip(optimiser.param_groups, rates, strict=True):
                        group["lr"] = rate * rate_share(done / (last - first))
                    optimiser.step()
                    optimiser.zero_grad()
                tick((first + done + 1) / steps)

    frozen_steps = round(steps * _FROZEN_SHARE) if recipe.teacher_rate else steps
    dinov2.float()
    train(0, frozen_steps)
    for_frozen = copy.deepcopy(head.state_dict())
    if recipe.teacher_rate:
        layers = dinov2.model.encoder.layer.requires_grad_()[::-1]
        adam = torch.optim.AdamW([{"params": layer.parameters()} for layer in layers], fused=True)
        rates = [recipe.teacher_rate * _SLOWER_A_LAYER**depth for depth in range(len(layers))]
        optimisers_at.append((adam, rates))
        train(frozen_steps, steps)
    dinov2.requires_grad_(False).to(dinov2.dtype)
    return for_frozen
