"""The training loop: steps, validations, the best weights and checkpoints."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from statistics import fmean

import torch
from torch import Tensor

from rscount.errors import SettingError
from rscount.lengths import describe_seconds
from rscount.progress import progress_bar
from rscount.training.checkpoint import (
    Checkpoint,
    Progress,
    optimiser_tensors,
    restore_optimiser,
)
from rscount.training.crops import Crops
from rscount.training.objective import Objective, Stage, stage_at
from rscount.training.schedule import Schedule, learning_rate
from rscount.training.validation import is_at_least_as_good

log = logging.getLogger(__name__)

_CHECKPOINT_SECONDS = 30
_FEWEST_STEPS_BETWEEN_VALIDATIONS = 10
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}"


class Loop:
    def __init__(
        self,
        objective: Objective,
        crops: Crops,
        schedule: Schedule,
        validate: Callable[[], dict[str, float]],
        checkpoint: Checkpoint,
    ) -> None:
        self._objective, self._crops, self._schedule = objective, crops, schedule
        self._validate, self._checkpoint = validate, checkpoint
        self._network, self._recipe = objective.network, objective.recipe
        self._device = self._network.shared.mean.device
        self._optimiser = torch.optim.AdamW(
            self._network.parameters(), weight_decay=self._recipe.weight_decay, fused=True
        )
        self._scaler = torch.GradScaler(self._device.type, enabled=objective.half is torch.float16)
        self._best: dict[str, Tensor] = {}
        self._state = checkpoint.progress
        if tensors := checkpoint.tensors:
            self._network.load_state_dict(tensors["network"])
            restore_optimiser(self._optimiser, tensors["optimiser"])
            self._best = tensors["best"]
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
        saved = time.monotonic()
        origin = saved - state.seconds
        progress = schedule.progress(state.step, state.seconds)
        with progress_bar(show_progress, "Training", 1, initial=progress, bar_format=_BAR) as bar:
            while progress < 1 or state.best is None:
                started, stage = time.monotonic(), stage_at(self._recipe, progress, state.step)
                loss = self._step(stage, learning_rate(self._recipe, progress))
                state.step, state.seconds = state.step + 1, time.monotonic() - origin
                durations.append(time.monotonic() - started)
                if state.step == first_step + 2 * cycle:  # The first steps build kernels.
                    self._announce(fmean(durations))
                progress = schedule.progress(state.step, state.seconds)
                due = int(progress * planned + 1e-9)
                is_due = due > state.validated or progress == 1
                # While only a two-stage run's teacher trains, there is nothing to score.
                if is_due and (stage != "teacher" or self._recipe.mode != "two-stage"):
                    bar.clear()
                    self._score(float(loss), progress)
                if is_due or time.monotonic() - saved > _CHECKPOINT_SECONDS:
                    state.validated = due
                    self._save()
                    saved = time.monotonic()
                bar.update(progress - bar.n)
        self._network.load_state_dict(self._best)
        return state

    def _step(self, stage: Stage, rate: float) -> Tensor:
        for group in self._optimiser.param_groups:
            group["lr"] = rate
        batch = self._crops.batch(self._state.step, self._device)
        loss = torch.stack(list(self._objective.terms(batch, stage).values())).sum()
        self._optimiser.zero_grad()
        torch.autograd.backward(self._scaler.scale(loss))
        if self._recipe.clip_norm is not None:
            self._scaler.unscale_(self._optimiser)
            torch.nn.utils.clip_grad_norm_(self._network.parameters(), self._recipe.clip_norm)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return loss.detach()

    def _announce(self, seconds_a_step: float) -> None:
        state, schedule = self._state, self._schedule
        left = min((schedule.steps - state.step) * seconds_a_step, schedule.seconds - state.seconds)
        log.info("Expected time: about %s on %s.", describe_seconds(max(left, 0)), self._device)

    def _score(self, loss: float, progress: float) -> None:
        state = self._state
        if not math.isfinite(loss):
            raise SettingError(f"Training diverged by step {state.step}. Lower learning_rate.")
        scores = {"step": state.step, "loss": loss, **self._validate()}
        state.history.append(scores)
        is_best = state.best is None or is_at_least_as_good(scores, state.best, self._recipe)
        if is_best:
            state.best = scores
            self._best = {name: value.clone() for name, value in self._network.state_dict().items()}
        left = describe_seconds(state.seconds * (1 - progress) / progress)
        log.info(
            f"{progress:4.0%}  step {state.step}  {left} left  validation F {scores['f1']:.3f}  "
            f"MAE {scores['mae']:.2f}{'  (best)' * is_best}"
        )

    def _save(self) -> None:
        self._state.scaler = self._scaler.state_dict()
        tensors = {
            "network": self._network.state_dict(),
            "optimiser": optimiser_tensors(self._optimiser),
            "best": self._best,
        }
        self._checkpoint.save(tensors)
