"""What `rscount check` was started with, and the work that it hands to another process."""

from typing import Literal

import msgspec

TaskKind = Literal["learn", "count", "draw"]


class Settings(msgspec.Struct, frozen=True):
    scenes: list[str]
    aoi: str | list[float] | None
    gsd: float | None
    time: str | None
    config: str | None


class Task(msgspec.Struct, frozen=True):
    kind: TaskKind
    settings: Settings
    reviews: list[str]
    """The one to work on comes last, after those that led to it."""
    points: str | None
    """The count under that review."""
    model: str | None
    """The latest that was learnt from those reviews."""
    scratch: str
    """An empty folder, which is deleted afterwards."""


class Outcome(msgspec.Struct, frozen=True):
    message: str
    is_failure: bool = False
    notes: list[str] = []
