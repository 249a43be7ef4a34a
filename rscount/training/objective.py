"""The terms of the total loss (Eq. 5) for one batch."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from rscount.network.distillation import feature_loss, relation_loss, score_loss
from rscount.network.heads import Maps
from rscount.network.onkl import BranchOutput, OnKLNet
from rscount.network.point_losses import agreement_loss, peak_loss, proposal_loss
from rscount.network.teacher import Teacher
from rscount.network.tokens import token_loss
from rscount.training.data.batches import Batch
from rscount.training.recipe import Recipe

Stage = Literal["joint", "teacher", "student", "distil"]
"""Who learns: both branches, one alone, or the student from a teacher that is frozen."""


def stage_at(recipe: Recipe, progress: float, step: int) -> Stage:
    if recipe.teacher != "shared":  # Any other teacher has had its turn before the first step.
        return "student"
    is_two_stage = recipe.mode == "two-stage"
    if recipe.mode == "teacher-only" or (is_two_stage and progress < 0.5):
        return "teacher"
    if is_two_stage:
        return "distil"
    return "joint" if recipe.mode == "online" and step % recipe.teacher_every == 0 else "student"


class Outcome(NamedTuple):
    terms: dict[str, Tensor]
    """The weighted terms, by name. Their sum is the loss."""
    scores: Tensor
    """Of the student, or of the teacher where it ran alone."""


@dataclass(frozen=True)
class Objective:
    network: OnKLNet
    recipe: Recipe
    teacher: Teacher
    sigma: float
    """The spread in pixels of the score target around each point, for peak heads."""
    half: torch.dtype | None = None
    """The type that the layers run in under mixed precision. Losses are always float32."""

    def __call__(self, batch: Batch, stage: Stage) -> Outcome:
        network, recipe, pixels = self.network, self.recipe, batch.pixels
        is_frozen = stage == "distil"
        network.train()
        network.shared.train(not is_frozen)
        network.teacher.train(not is_frozen)
        # A teacher costs several students, so it may see only the first crops of each batch.
        share = 1.0 if stage == "teacher" else recipe.teacher_share
        taught = max(1, round(len(pixels) * share))
        with self._mixed_precision():
            with torch.set_grad_enabled(not is_frozen):
                base = network.shared(pixels)
                teacher = (
                    None if stage == "student" else self.teacher(pixels[:taught], base[:taught])
                )
            student = None if stage == "teacher" else network.student(base)

        terms = {}
        counting = student or teacher
        assert counting is not None
        scores = network.student.head.scores(counting.maps.logits.float())
        if student is not None:
            terms["student"] = self._point_loss(student.maps, batch)
        if teacher is not None and not is_frozen:
            loss = self._point_loss(teacher.maps, batch)
            terms["teacher"] = taught / len(pixels) * loss
        if student is not None and teacher is not None:
            terms |= self._distillation(student, teacher, scores[:taught])
        if student is not None and network.token_adapter and batch.tokens is not None:
            with self._mixed_precision():
                adapted = network.token_adapter(student.groups)
            terms["tokens"] = recipe.token_weight * token_loss(adapted, batch.tokens)
        if batch.has_consistency_view and len(scores) == len(pixels):
            terms["agreement"] = recipe.agreement_weight * agreement_loss(scores[0].mT, scores[-1])
        return Outcome(terms, scores.detach())

    def _mixed_precision(self) -> torch.autocast:
        device = self.network.shared.mean.device
        return torch.autocast(device.type, self.half, enabled=self.half is not None)

    def _distillation(
        self, student: BranchOutput, teacher: BranchOutput, scores: Tensor
    ) -> dict[str, Tensor]:
        recipe, terms = self.recipe, {}
        if recipe.score_weight:
            taught = self.network.teacher.head.scores(teacher.maps.logits.float())
            terms["score"] = recipe.score_weight * score_loss(scores, taught)
        if recipe.feature_loss == recipe.relation_loss == "none":
            return terms
        with self._mixed_precision():
            adapted = self.network.adapt([group[: len(scores)] for group in student.groups])
        ours, theirs = (
            [group.float() for group in groups[-recipe.feature_groups :]]
            for groups in (adapted, teacher.groups)
        )
        if recipe.feature_loss != "none":
            loss = feature_loss(recipe.feature_loss, ours, theirs)
            terms["feature"] = recipe.feature_weight * loss
        if recipe.relation_loss != "none":
            loss = relation_loss(recipe.relation_loss, ours, theirs)
            terms["relation"] = recipe.relation_weight * loss
        return terms

    def _point_loss(self, maps: Maps, batch: Batch) -> Tensor:
        crops = len(maps.logits)
        targets = batch.targets.first(crops)
        if self.network.architecture.heads == "proposals":
            return proposal_loss(maps, targets)
        return peak_loss(maps, targets, self.sigma)
