"""The state of a run in one safetensors file, replaced whole."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from rscount.errors import SettingError, reason
from rscount.network.targets import POINT
from rscount.support.units import describe_seconds
from rscount.training.data.cache import CachedRegion
from rscount.training.data.sampler import CropPosition
from rscount.training.plan import Plan
from rscount.training.teaching.lessons import Lessons
from rscount.training.validation import Validation

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
FILE_NAME = "checkpoint.safetensors"
_DAMAGED = (SafetensorError, ValueError, KeyError, TypeError)
_LONG_RUN_SECONDS = 300
"""People stop a run in its first minutes to change an option, and mean to start again."""


@dataclass
class TeacherRecord:
    scores: dict[str, float]
    seconds: float


@dataclass
class Progress:
    fingerprint: str
    plan: Plan
    step: int = 0
    seconds: float = 0.0
    validated: int = 0
    """How many of the planned validations are behind."""
    history: list[dict[str, float]] = field(default_factory=list)
    best: dict[str, float] | None = None
    scaler: dict[str, Any] = field(default_factory=dict)
    hard: list[CropPosition] = field(default_factory=list)
    """Empty crops in which the network lately saw something."""
    teacher: TeacherRecord | None = None
    """Once a DINOv2 teacher has had its turn."""
    held_out: Validation | None = None
    """With few labels, how a fold scored before it was trained on."""
    held_out_objects: list[int] = field(default_factory=list)
    """How many of each class that fold has."""


Tensors = dict[str, dict[str, Tensor]]
"""Named sets of named tensors."""


@dataclass
class Checkpoint:
    path: Path
    progress: Progress
    tensors: Tensors
    """As loaded; empty for a run that has not started."""

    @property
    def has_begun(self) -> bool:
        """Whether the student has taken a step."""
        return "network" in self.tensors

    @property
    def teacher_head(self) -> dict[str, Tensor]:
        return self.tensors.get("teacher_head", {})

    def taught(self, unlabelled: Sequence[CachedRegion]) -> list[CachedRegion]:
        """Those of the regions that the teacher saw, with its points and tokens."""
        points, tokens = self.tensors.get("taught", {}), self.tensors.get("tokens", {})
        return [
            replace(cached, points=points[key].numpy().view(POINT), tokens=tokens[key].numpy())
            for number, cached in enumerate(unlabelled)
            if (key := str(number)) in tokens
        ]

    def save_lessons(self, lessons: Lessons) -> None:
        """Keep the teacher's work, in this and every later checkpoint."""
        self.progress.teacher = TeacherRecord(lessons.scores, lessons.seconds)
        self.tensors["teacher_head"] = {name: value.cpu() for name, value in lessons.head.items()}
        self.tensors["taught"] = {
            str(number): torch.from_numpy(points.view(np.uint8))
            for number, points in lessons.points.items()
        }
        self.tensors["tokens"] = {str(number): own for number, own in lessons.tokens.items()}
        self.save({})

    def save(self, tensors: Tensors) -> None:
        flat = {
            f"{group}/{name}": tensor.detach().cpu().contiguous()
            for group, named in (self.tensors | tensors).items()
            for name, tensor in named.items()
        }
        metadata = {
            "format": str(FORMAT_VERSION),
            "progress": msgspec.json.encode(self.progress).decode(),
        }
        partial = self.path.with_suffix(".partial")
        try:
            with partial.open("wb") as stream:
                stream.write(safetensors.torch.save(flat, metadata))
                stream.flush()
                os.fsync(stream.fileno())
            os.replace(partial, self.path)
        finally:
            partial.unlink(missing_ok=True)

    @classmethod
    def load(cls, path: Path, fingerprint: str) -> Checkpoint:
        again = f"delete {path.parent} to start again"
        tensors: Tensors = defaultdict(dict)
        try:
            with safetensors.safe_open(path, "pt") as stored:
                metadata = stored.metadata()
                version = int(metadata["format"])
                if version > FORMAT_VERSION:
                    raise SettingError(f"Cannot resume a newer rscount's run. Upgrade, or {again}.")
                plain = msgspec.json.decode(metadata["progress"])
                progress = msgspec.convert(
                    _from_format_1(plain) if version == 1 else plain, Progress
                )
                for key in stored.keys():  # noqa: SIM118
                    group, name = key.split("/")
                    tensors[group][name] = stored.get_tensor(key).clone()
        except _DAMAGED as error:
            raise SettingError(
                f"Cannot resume: the checkpoint is damaged ({reason(error)}); {again}."
            ) from error
        if version == 1:  # Its fingerprint is of labels and files as that release read them.
            log.warning(
                "An earlier rscount began this run, so its inputs are taken to be the same."
            )
            progress.fingerprint = fingerprint
        if progress.fingerprint != fingerprint:
            raise SettingError(
                "Cannot resume: the imagery, the labels or the options have changed since the run "
                f"stopped. Put them back, or {again}."
            )
        return cls(path, progress, tensors)


def _from_format_1(progress: dict[str, Any]) -> dict[str, Any]:
    """It had only the shared teacher. Keys that it lacks have its ways as their defaults."""
    recipe = progress["plan"]["recipe"]
    recipe["teacher"] = "shared"
    recipe.pop("jpeg_lift", None)
    return progress


class _TimeSpent(msgspec.Struct):
    """The part of `Progress` that every format has."""

    seconds: float


def refuse_to_discard_long_run(folder: Path) -> None:
    """A forgotten --resume must not cost hours. --overwrite speaks only of the output."""
    try:
        with safetensors.safe_open(folder / FILE_NAME, "pt") as stored:
            seconds = msgspec.json.decode(stored.metadata()["progress"], type=_TimeSpent).seconds
    except (FileNotFoundError, *_DAMAGED):
        return
    if seconds > _LONG_RUN_SECONDS:
        raise SettingError(
            f"{describe_seconds(seconds)} of a stopped training is saved in {folder}. Add --resume "
            "to finish it. To start again, name another output or delete that folder."
        )
    log.info("Starting again: --resume would have gone on from the stopped training.")
