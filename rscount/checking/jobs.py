"""Long work in a process of its own, so that the page stays quick and cancelling is instant."""

import json
import logging
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from rscount.checking.settings import Outcome, Settings, Task, TaskKind
from rscount.imagery.files import PathLike

log = logging.getLogger(__name__)

STEP = "Step: "
"""Begins a line in which the worker names what it does next."""
_BAR = re.compile(r"\s*([A-Z][^:]*):\s+(\d+)%")
_PATIENCE_SECONDS = 2
"""For a cancelled worker to finish putting a file in place."""


class Job:
    def __init__(
        self,
        serial: int,
        kind: TaskKind,
        settings: Settings,
        reviews: list[Path],
        points: PathLike | None,
        model: Path | None,
    ) -> None:
        self.serial, self._kind = serial, kind
        self._progress: tuple[str, float | None] = ("Starting", None)
        self._outcome: Outcome | None = None
        self._is_cancelled = False
        self._started = time.monotonic()
        self._scratch = tempfile.TemporaryDirectory(prefix="rscount-", ignore_cleanup_errors=True)
        task = Task(
            kind=kind,
            settings=settings,
            reviews=[str(review) for review in reviews],
            points=None if points is None else os.fspath(points),
            model=None if model is None else str(model),
            scratch=self._scratch.name,
        )
        self._process = subprocess.Popen(
            # -P keeps any Python files of the working folder from being imported.
            [sys.executable, "-P", "-m", "rscount.checking.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            env=os.environ | {"RSCOUNT_PROGRESS": "1", "PYTHONIOENCODING": "utf-8"},
            start_new_session=True,  # Ctrl-C is for this process, which then cancels.
        )
        print(json.dumps(msgspec.to_builtins(task)), file=self._process.stdin, flush=True)
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    @property
    def is_running(self) -> bool:
        return self._outcome is None

    def state(self) -> dict[str, Any]:
        step, share = self._progress
        return {
            "serial": self.serial,
            "kind": self._kind,
            "step": step,
            "share": share,
            "seconds": round(time.monotonic() - self._started),
            "outcome": self._outcome,
        }

    def cancel(self) -> None:
        """The worker ends when its input does, so it never outlives this process either."""
        assert self._process.stdin
        self._is_cancelled = True
        with suppress(OSError):
            self._process.stdin.close()
        self._watcher.join(_PATIENCE_SECONDS)
        self._process.kill()
        self._watcher.join(_PATIENCE_SECONDS)

    def _watch(self) -> None:
        assert self._process.stdout
        assert self._process.stderr
        with self._scratch, self._process:
            for line in self._process.stderr:
                if line.startswith(STEP):
                    self._progress = line.removeprefix(STEP).strip(), None
                elif bar := _BAR.match(line):
                    self._progress = bar[1], int(bar[2]) / 100
                elif line.strip():
                    log.debug("%s", line.rstrip())
            answer = self._process.stdout.read()
        outcome = self._read_outcome(answer)
        log.log(logging.WARNING if outcome.is_failure else logging.INFO, "%s", outcome.message)
        self._outcome = outcome

    def _read_outcome(self, answer: str) -> Outcome:
        with suppress(ValueError, IndexError):  # A library may have printed lines before it.
            return msgspec.convert(json.loads(answer.splitlines()[-1]), Outcome)
        if self._is_cancelled:
            return Outcome("Cancelled.")
        return Outcome(
            "The job ended before it was done, perhaps for want of memory. Close other programs "
            "and try again. `rscount check -v` prints the details.",
            is_failure=True,
        )
