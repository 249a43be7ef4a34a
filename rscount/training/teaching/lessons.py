"""The teacher's whole turn, before the student's: learn, be scored, and label."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rscount.model.card import Card
from rscount.network.devices import choose_half
from rscount.network.dinov2 import Dinov2, Dinov2Head, Dinov2Teacher
from rscount.network.targets import Points
from rscount.network.tokens import TokenSummary
from rscount.scoring.metrics import ImageResult, balanced_thresholds, tally
from rscount.support.progress import progress_bar
from rscount.training.data.cache import CachedRegion
from rscount.training.data.few_labels import FOLDS, folds_of
from rscount.training.plan import Plan
from rscount.training.start import Start
from rscount.training.teaching.budget import Budget, Deadline
from rscount.training.teaching.head_fitting import fit_head, make_examples
from rscount.training.teaching.labelling import as_labels, as_tokens, look_at
from rscount.training.teaching.tuning import train_on_fresh_crops

log = logging.getLogger(__name__)

# Each stage's share of the time that is left, and of the progress bar that is left.
_FOR_EXAMPLES = 0.25
_FOR_HEADS = 0.3
_FOR_SCORING = 0.25
_ENOUGH_TO_SCORE = 1000
"""Objects. They set a threshold to within a few per cent of the count."""
_FOR_SUMMARY = 240
"""Crops whose tokens show the principal axes."""
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}"


@dataclass(frozen=True)
class Lessons:
    points: dict[int, Points]
    """For each unlabelled region that there was time for."""
    tokens: dict[int, Tensor]
    scores: dict[str, float]
    """The teacher's, on labels that it had not seen."""
    head: dict[str, Tensor]
    seconds: float


@dataclass(frozen=True)
class Teaching:
    plan: Plan
    card: Card
    budget: Budget
    device: torch.device
    start: Start | None
    progress: bool

    def run(
        self,
        weights: Path,
        labelled: Sequence[CachedRegion],
        held_out: Sequence[CachedRegion],
        unlabelled: Sequence[CachedRegion],
    ) -> Lessons:
        """With nothing `held_out`, a head for each fold of the labels is scored on that fold."""
        started, deadline = time.monotonic(), Deadline(self.budget.seconds)
        dtype = choose_half(self.plan.recipe.precision, self.device) or torch.float32
        dinov2 = Dinov2(weights, self.device, dtype)
        folds = folds_of([len(cached.points) for cached in labelled])
        if held_out:
            folds[:] = -1
        with progress_bar(self.progress, "Teaching", 1, bar_format=_BAR) as bar:

            def tick(share: float, first: float, last: float) -> None:
                bar.update(first + min(share, 1) * (last - first) - bar.n)

            if self.plan.recipe.teacher_steps:
                heads, summary, kept = self._train_at_length(dinov2, labelled, tick)
            else:
                heads, summary = self._fit_heads(dinov2, labelled, folds, deadline, tick)
                kept = heads[0].state_dict()
            unseen = list(zip(labelled, folds.tolist(), strict=True))
            if held_out:
                unseen = [(cached, 0) for cached in held_out]
            results = self._score(dinov2, heads, unseen, deadline.part(_FOR_SCORING))
            classes, surplus = len(self.card.classes), self.plan.recipe.surplus
            thresholds = balanced_thresholds(results, classes, surplus)
            scores = tally(results, thresholds).scores()
            log.debug("The teacher's thresholds are %s.", thresholds)
            teacher, points, tokens = Dinov2Teacher(dinov2, heads), {}, {}
            order = np.random.default_rng(self.plan.recipe.seed).permutation(len(unlabelled))
            for done, number in enumerate(order.tolist(), 1):
                look = look_at(teacher, unlabelled[number], self.card, self.device)
                points[number] = as_labels(look.result, thresholds)
                tokens[number] = as_tokens(look, unlabelled[number].extent, summary)
                tick(max(done / len(order), deadline.used), 0.55, 1)
                if deadline.used >= 1:
                    break
        return Lessons(points, tokens, scores, kept, time.monotonic() - started)

    def _new_head(self, dinov2: Dinov2, number: int) -> Dinov2Head:
        card = self.card
        torch.default_generator.manual_seed(self.plan.recipe.seed + number)
        has_sizes = card.architecture.has_sizes
        head = Dinov2Head(dinov2.channels, len(card.bands), len(card.classes), has_sizes)
        if self.start is not None:
            self.start.lend_to_head(head)
        head.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return head

    def _train_at_length(
        self,
        dinov2: Dinov2,
        labelled: Sequence[CachedRegion],
        tick: Callable[[float, float, float], None],
    ) -> tuple[list[Dinov2Head], TokenSummary, dict[str, Tensor]]:
        """One head; and the weights to keep of it, which suit DINOv2 as it is downloaded."""
        plan, head = self.plan, self._new_head(dinov2, 0)
        kept = train_on_fresh_crops(dinov2, head, labelled, plan, lambda done: tick(done, 0, 0.5))
        sample = make_examples(
            dinov2, labelled, plan, head.head.classes, _FOR_SUMMARY, Deadline(math.inf), float
        )
        return [head], TokenSummary(sample.tokens), kept

    def _fit_heads(
        self,
        dinov2: Dinov2,
        labelled: Sequence[CachedRegion],
        folds: np.ndarray,
        deadline: Deadline,
        tick: Callable[[float, float, float], None],
    ) -> tuple[list[Dinov2Head], TokenSummary]:
        """Head n does not learn from fold n."""
        card, budget = self.card, self.budget
        examples = make_examples(
            dinov2,
            labelled,
            self.plan,
            len(card.classes),
            budget.crops,
            deadline.part(_FOR_EXAMPLES),
            lambda share: tick(share, 0, 0.25),
        )
        count = FOLDS if folds.max() >= 0 else 1
        heads, for_heads = [], deadline.part(_FOR_HEADS)
        for fold in range(count):
            others = np.flatnonzero(folds[examples.regions] != fold)
            chosen = others if len(others) else np.arange(len(examples.regions))
            head = self._new_head(dinov2, fold)
            own_time = for_heads.part(1 / (count - fold))
            fit_head(head, examples, chosen, self.plan, budget.head_steps, own_time)
            heads.append(head)
            tick((fold + 1) / count, 0.25, 0.5)
        return heads, TokenSummary(examples.tokens)

    def _score(
        self,
        dinov2: Dinov2,
        heads: Sequence[Dinov2Head],
        unseen: Sequence[tuple[CachedRegion, int]],
        deadline: Deadline,
    ) -> list[ImageResult]:
        """Each region as the head that did not learn from it sees it, while there is time."""
        results: list[ImageResult] = []
        objects = 0
        for number in np.random.default_rng(0).permutation(len(unseen)):
            cached, fold = unseen[number]
            teacher = Dinov2Teacher(dinov2, [heads[fold]])
            results.append(look_at(teacher, cached, self.card, self.device).result)
            objects += len(cached.points)
            if objects >= _ENOUGH_TO_SCORE or (objects and deadline.used >= 1):
                break
        return results
