"""The terms of the total loss (Eq. 5) for one batch."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from rscount.network.distillation import feature_loss, relation_loss
from rscount.network.heads import Maps
from rscount.network.onkl import OnKLNet
from rscount.network.point_losses import Targets, peak_loss, proposal_loss
from rscount.training.crops import Batch
from rscount.training.recipe import Recipe

Stage = Literal["joint", "teacher", "student", "distil"]
"""Who learns: both branches, one alone, or the student from a teacher that is frozen."""


def stage_at(recipe: Recipe, progress: float, step: int) -> Stage:
    is_two_stage = recipe.mode == "two-stage"
    if recipe.mode == "teacher-only" or (is_two_stage and progress < 0.5):
        return "teacher"
    if is_two_stage:
        return "distil"
    return "joint" if recipe.mode == "online" and step % recipe.teacher_every == 0 else "student"


@dataclass(frozen=True)
class Objective:
    network: OnKLNet
    recipe: Recipe
    sigma: float
    """The spread in pixels of the score target around each point, for peak heads."""
    half: torch.dtype | None = None
    """The type that the layers run in under mixed precision. Losses are always float32."""

    def terms(self, batch: Batch, stage: Stage) -> dict[str, Tensor]:
        """The weighted terms, by name. Their sum is the loss."""
        network, recipe, (pixels, targets) = self.network, self.recipe, batch
        is_frozen = stage == "distil"
        network.train()
        network.shared.train(not is_frozen)
        network.teacher.train(not is_frozen)
        # A teacher costs several students, so it may see only the first crops of each batch.
        taught = (
            len(pixels) if stage == "teacher" else max(1, round(len(pixels) * recipe.teacher_share))
        )
        distils = stage in ("joint", "distil") and {recipe.feature_loss, recipe.relation_loss} != {
            "none"
        }

        with torch.autocast(pixels.device.type, self.half, enabled=self.half is not None):
            with torch.set_grad_enabled(not is_frozen):
                base = network.shared(pixels)
                teacher = None if stage == "student" else network.teacher(base[:taught])
            student = None if stage == "teacher" else network.student(base)
            adapted = (
                network.adapt([g[:taught] for g in student.groups]) if student and distils else []
            )

        terms = {}
        if student is not None:
            terms["student"] = self._point_loss(student.maps, targets)
        if teacher is not None and not is_frozen:
            share = taught / len(pixels)
            terms["teacher"] = share * self._point_loss(teacher.maps, targets.first(taught))
        if teacher is not None and distils:
            ours, theirs = (
                [group.float() for group in groups[-recipe.feature_groups :]]
                for groups in (adapted, teacher.groups)
            )
            if recipe.feature_loss != "none":
                terms["feature"] = recipe.feature_weight * feature_loss(
                    recipe.feature_loss, ours, theirs
                )
            if recipe.relation_loss != "none":
                loss = relation_loss(recipe.relation_loss, ours, theirs)
                terms["relation"] = recipe.relation_weight * loss
        return terms

    def _point_loss(self, maps: Maps, targets: Targets) -> Tensor:
        if self.network.architecture.heads == "peaks":
            return peak_loss(maps, targets, self.sigma)
        return proposal_loss(maps, targets)
