"""The training loop: steps, validations, the best weights and checkpoints."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from itertools import count
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from rscount.errors import SettingError
from rscount.support.progress import progress_bar
from rscount.support.units import describe_seconds
from rscount.training.checkpoint import Checkpoint, Progress
from rscount.training.data.batches import Batch, Crops
from rscount.training.data.cache import CachedRegion
from rscount.training.data.feed import Feed, Order
from rscount.training.objective import Objective, Stage, stage_at
from rscount.training.optimiser import optimiser_tensors, optimisers_for, restore_optimiser
from rscount.training.schedule import Schedule, learning_rate
from rscount.training.validation import Validation, is_worth_keeping

log = logging.getLogger(__name__)

_CHECKPOINT_SECONDS = 30
"""Little to lose, and rare enough to cost nothing."""
_FEWEST_STEPS_BETWEEN_VALIDATIONS = 10
_FALSE_HIT = 0.1
"""A score on empty ground that is on its way to becoming a point."""
_HARD_POSITIONS = 128
"""Only the latest are kept, since the network soon learns the earlier ones."""
_SCORING = 0.04
"""The share of a run by the clock that validations may take."""
_BLENDS = (0.5, 0.25)
"""Shares of the way back to the starting weights that are tried at the end."""
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}"


class Curriculum(NamedTuple):
    """What is trained on, and what is scored on the way."""

    crops: Crops
    held_out: Sequence[CachedRegion]
    held_out_until: float = 1
    """The share of the run during which that is scored. Under 1, the last weights are kept."""
    early_crops: Crops | None = None
    """To train on until then, where `crops` show the held-out regions too."""

    def is_early(self, progress: float) -> bool:
        return self.early_crops is not None and progress < self.held_out_until

    @property
    def sources(self) -> list[Crops]:
        """Indexed by `is_early`."""
        return [self.crops, self.early_crops or self.crops]


class Loop:
    def __init__(
        self,
        objective: Objective,
        curriculum: Curriculum,
        schedule: Schedule,
        validate: Callable[[Sequence[CachedRegion]], Validation],
        checkpoint: Checkpoint,
        *,
        has_start: bool,
    ) -> None:
        self._objective, self._curriculum, self._schedule = objective, curriculum, schedule
        self._validate, self._checkpoint = validate, checkpoint
        self._network, self._recipe = objective.network, objective.recipe
        self._device = self._network.shared.mean.device
        self._optimisers = optimisers_for(self._network, self._recipe)
        self._scaler = torch.GradScaler(self._device.type, enabled=objective.half is torch.float16)
        self._best: dict[str, Tensor] = {}
        self._picks_weights = curriculum.held_out_until == 1
        may_blend = has_start and curriculum.crops.are_few and self._picks_weights
        self._start = self._weights() if may_blend else {}
        self._state = checkpoint.progress
        if checkpoint.has_begun:
            tensors = checkpoint.tensors
            try:
                self._network.load_state_dict(tensors["network"])
            except RuntimeError as error:
                raise SettingError(
                    "Cannot resume: the run was of other classes or bands. Put them back, or "
                    f"delete {checkpoint.path.parent} to start again."
                ) from error
            for name, optimiser in self._optimisers.items():
                restore_optimiser(optimiser, tensors[name])
            self._best, self._start = tensors["best"], tensors["start"]
            if self._state.scaler:
                self._scaler.load_state_dict(self._state.scaler)
            log.info("Resuming at step %d.", self._state.step)

    def run(self, *, show_progress: bool) -> Progress:
        """Train to the end of the schedule, and leave the best weights in the network."""
        state, schedule = self._state, self._schedule
        planned = max(
            1, min(self._recipe.validations, schedule.steps / _FEWEST_STEPS_BETWEEN_VALIDATIONS)
        )
        planned, first_step = int(planned), state.step
        cycle = self._recipe.teacher_every
        durations: deque[float] = deque(maxlen=cycle)
        losses: deque[Tensor] = deque(maxlen=8 * cycle)
        saved = time.monotonic()
        origin, scoring = saved - state.seconds, 0.0
        progress = schedule.progress(state.step, state.seconds)
        with (
            progress_bar(show_progress, "Training", 1, initial=progress, bar_format=_BAR) as bar,
            closing(self._batches()) as batches,
        ):
            while progress < 1 or state.best is None:
                started, stage = time.monotonic(), stage_at(self._recipe, progress, state.step)
                losses.append(self._step(next(batches), stage, progress))
                state.step, state.seconds = state.step + 1, time.monotonic() - origin
                durations.append(time.monotonic() - started)
                if state.step == first_step + 2 * cycle:  # The first steps build kernels.
                    self._announce(fmean(durations))
                progress = schedule.progress(state.step, state.seconds)
                due = int(progress * planned + 1e-9)
                is_last_chance = progress == 1 or self._is_hold_out_ending(progress)
                is_due = due > state.validated or is_last_chance
                # While only a two-stage run's teacher trains, there is nothing to score.
                has_student = stage != "teacher" or self._recipe.mode != "two-stage"
                is_hurried = schedule.steps == math.inf and scoring > _SCORING * state.seconds
                if is_due and has_student and (is_last_chance or not is_hurried):
                    self._refuse_divergence(losses)
                    self._score(float(torch.stack(list(losses)).nanmean()), progress)
                    scoring += time.monotonic() - origin - state.seconds
                if is_due or time.monotonic() - saved > _CHECKPOINT_SECONDS:
                    self._refuse_divergence(losses)  # The last sound checkpoint then stays.
                    state.validated = due
                    self._save()
                    saved = time.monotonic()
                bar.update(progress - bar.n)
        self._network.load_state_dict(self._best_blend())
        return state

    def _weights(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in self._network.state_dict().items()}

    def _best_blend(self) -> dict[str, Tensor]:
        """On few labels, weights part of the way back to their start often count better."""
        state, kept = self._state, self._best
        for share in _BLENDS if self._start else ():
            assert state.best is not None
            blend = {
                name: value.lerp(self._start[name].to(value), share) if value.ndim else value
                for name, value in self._best.items()
            }
            self._network.load_state_dict(blend)
            if (scores := self._validate(self._curriculum.held_out).scores)["f1"] > state.best[
                "f1"
            ]:
                kept, state.best = blend, state.best | scores | {"blend": share}
        return kept

    def _batches(self) -> Generator[Batch]:
        state, curriculum, network = self._state, self._curriculum, self._network

        def order(step: int) -> Order:
            is_early = curriculum.is_early(self._schedule.progress(step, state.seconds))
            return Order(step, is_early, tuple(state.hard))

        sigma = self._objective.sigma if network.architecture.heads == "peaks" else None
        feed = Feed(curriculum.sources, network.student.head.classes, sigma, self._recipe.echoes)
        return feed.batches(map(order, count(state.step)), self._device)

    def _step(self, batch: Batch, stage: Stage, progress: float) -> Tensor:
        crops = self._curriculum.sources[self._curriculum.is_early(progress)]
        rate = learning_rate(self._recipe, progress)
        terms, scores = self._objective(batch, stage)
        if crops.sampler.is_sparse:
            self._note_hard_ground(batch, scores)
        loss = torch.stack(list(terms.values())).sum()
        if not loss.isfinite():
            self._forget_overflow()
            return loss.detach() * torch.nan
        for optimiser in self._optimisers.values():
            optimiser.zero_grad()
        torch.autograd.backward(self._scaler.scale(loss))
        if self._recipe.clip_norm is not None:
            for optimiser in self._optimisers.values():
                self._scaler.unscale_(optimiser)
            torch.nn.utils.clip_grad_norm_(self._network.parameters(), self._recipe.clip_norm)
        for optimiser in self._optimisers.values():
            optimiser.param_groups[0]["lr"] = rate
            self._scaler.step(optimiser)
        self._scaler.update()
        self._network.shared.keep_monotonic()
        return loss.detach()

    def _forget_overflow(self) -> None:
        """A batch that overflows teaches nothing, but it has been through the batch norms."""
        log.debug("Step %d overflowed, and is skipped.", self._state.step)
        for name, statistic in self._network.named_buffers():
            neutral = float(name.endswith("running_var"))
            statistic.nan_to_num_(neutral, neutral, neutral)

    def _refuse_divergence(self, losses: Iterable[Tensor]) -> None:
        overflowed = torch.stack(list(losses)).isnan().float().mean()
        if overflowed > 0.5 or not all(p.isfinite().all() for p in self._network.parameters()):
            raise SettingError(
                f"Training diverged by step {self._state.step}. Lower learning_rate."
            )

    def _note_hard_ground(self, batch: Batch, scores: Tensor) -> None:
        """Remember the empty crops in which the network saw something."""
        highest = (scores.amax(1) * batch.targets.known).amax((1, 2)).tolist()
        for position, points, score in zip(
            batch.positions, batch.targets.points, highest, strict=False
        ):
            if score > _FALSE_HIT and not len(points):
                self._state.hard.append(position)
        del self._state.hard[:-_HARD_POSITIONS]

    def _announce(self, seconds_a_step: float) -> None:
        state, schedule = self._state, self._schedule
        left = min((schedule.steps - state.step) * seconds_a_step, schedule.seconds - state.seconds)
        log.info("Expected time: about %s on %s.", describe_seconds(max(left, 0)), self._device)

    def _is_hold_out_ending(self, progress: float) -> bool:
        until = self._curriculum.held_out_until
        return 0 < until < 1 and progress >= until and self._state.held_out is None

    def _score(self, loss: float, progress: float) -> None:
        state, curriculum = self._state, self._curriculum
        left = describe_seconds(state.seconds * (1 - progress) / progress)
        said = f"{progress:4.0%}  step {state.step}  {left} left"
        scores = {"step": state.step, "loss": loss}
        if curriculum.held_out and state.held_out is None:
            validation = self._validate(curriculum.held_out)
            scores |= validation.scores
            said += f"  validation F1 {scores['f1']:.3f}  MAE {scores['mae']:.2f}"
            if self._is_hold_out_ending(progress):
                state.held_out = validation
        if self._picks_weights:
            is_best = is_worth_keeping(scores, state.history, self._recipe)
        else:
            is_best = progress == 1
        state.history.append(scores)
        if is_best:
            state.best, self._best = scores, self._weights()
        log.info("%s%s", said, "  (kept)" if is_best else "")

    def _save(self) -> None:
        self._state.scaler = self._scaler.state_dict()
        weights = {"network": self._network.state_dict(), "best": self._best, "start": self._start}
        moments = {name: optimiser_tensors(each) for name, each in self._optimisers.items()}
        self._checkpoint.save(weights | moments)
