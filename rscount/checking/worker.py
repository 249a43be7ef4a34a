"""The process that learns, counts or draws. It reads a task, and prints its outcome."""

import json
import logging
import math
import os
import shutil
import sys
import threading
import traceback
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

import msgspec

from rscount import limits
from rscount.api.predict import predict
from rscount.api.review import review as draw_review
from rscount.api.train import train
from rscount.checking.jobs import STEP
from rscount.checking.learning import fill_untouched_plots, gather_labels
from rscount.checking.settings import Outcome, Task
from rscount.errors import RscountError, reason
from rscount.publishing.workspace import write_whole
from rscount.support.machine import keep_freed_memory
from rscount.support.wording import counted
from rscount.survey.review_file.design import read_design
from rscount.survey.review_file.editing import open_editor
from rscount.survey.review_file.reading import ReviewFile

_MORE_PLOTS = 0.5
"""Of those drawn so far. The interval then narrows by about a fifth."""

_publishing = threading.Lock()
"""Held while files or the outcome are put out, which cancelling then waits for."""


def learn(task: Task) -> str:
    settings, review, scratch = task.settings, Path(task.reviews[-1]), Path(task.scratch)
    _announce("Reading the checked plots")
    labels = scratch / review.name
    plots = gather_labels([Path(path) for path in task.reviews], labels)
    _announce("Getting ready to learn")
    keep_freed_memory()
    training = train(
        settings.scenes,
        scratch / "model.rscount",
        labels=labels,
        gsd=settings.gsd,
        config=settings.config,
        time=settings.time,
        progress=True,
    )
    # An earlier model of this review is replaced, unless the scene was counted with it.
    file = ReviewFile.read(review)
    with open_editor(file, writing=False) as editor:
        is_replaced = task.model is not None and editor.history.of_review().next_review is None
    names = (Path(f"{stem}.rscount") for stem in _stems(review, first=1))
    model = Path(task.model) if task.model and is_replaced else _first_unused(names)
    with _publishing:
        write_whole(model, partial(shutil.copyfile, training.path), overwrite=is_replaced)
        with open_editor(file) as editor:
            editor.history.update_review(model=model.name)
    return f"Learnt {model.name} from {counted(plots, 'plot')}. {_fill(task, model)}"


def count_scene(task: Task) -> str:
    """The new count gets a draw of its own: the model has seen the plots of the old one."""
    settings, review, scratch = task.settings, Path(task.reviews[-1]), Path(task.scratch)
    file = ReviewFile.read(review)
    pairs = (
        (Path(f"{stem}.gpkg"), Path(f"{stem}-points.gpkg"))
        for stem in _stems(Path(task.reviews[0]), first=2)
    )
    fresh, points = next(pair for pair in pairs if not any(map(os.path.lexists, pair)))
    _announce("Counting")
    result = predict(
        settings.scenes,
        scratch / points.name,
        model=task.model,
        gsd=settings.gsd,
        aoi=settings.aoi,
        overlap=None if file.design.images else "merge",
        progress=True,
    )
    _announce("Drawing fresh plots")
    draw_review(
        settings.scenes,
        scratch / points.name,
        scratch / fresh.name,
        seed=(file.design.seed + 1) % 2**32,
        gsd=settings.gsd,
    )
    with open_editor(ReviewFile.read(scratch / fresh.name)) as editor:
        editor.history.update_review(points=points.name, classes=list(result.classes))
    with _publishing:
        for path in (points, fresh):
            write_whole(path, partial(shutil.copyfile, scratch / path.name), overwrite=False)
        with open_editor(ReviewFile.read(review)) as editor:
            editor.history.update_review(next_review=fresh.name)
    return (
        f"Counted {counted(result.count, 'object')} into {points.name}. Check the fresh plots of "
        f"{fresh.name} for the true total."
    )


def draw(task: Task) -> str:
    settings = task.settings
    _announce("Drawing plots")
    drawn = len(read_design(Path(task.reviews[-1])).draws)
    result = draw_review(
        settings.scenes,
        task.points,
        task.reviews[-1],
        plots=min(math.ceil(drawn * _MORE_PLOTS), limits.PLOTS),
        extend=True,
        aoi=settings.aoi,
        gsd=settings.gsd,
    )
    message = f"Drew {counted(result.added, 'more plot')}."
    return f"{message} {_fill(task, Path(task.model))}" if task.model else message


def _fill(task: Task, model: Path) -> str:
    _announce("Filling the untouched plots")
    filled = fill_untouched_plots(Path(task.reviews[-1]), model, task.settings)
    return f"The model's points are now in {counted(filled, 'untouched plot')}."


def _stems(review: Path, first: int) -> Iterator[str]:
    """review, review-2, review-3 and so on, in the review's folder."""
    stem = str(review.with_suffix(""))
    return (stem if number == 1 else f"{stem}-{number}" for number in count(first))


def _first_unused(names: Iterator[Path]) -> Path:
    return next(name for name in names if not os.path.lexists(name))


def _announce(step: str) -> None:
    print(f"\n{STEP}{step}", file=sys.stderr, flush=True)


class _Notes(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def _end_with_input(scratch: str) -> None:
    """Have this process end at once when its input is closed."""
    # On Windows, a library that is loading would wait for a read of the standard input.
    pipe = os.dup(sys.stdin.fileno())
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())

    def watch() -> None:
        os.read(pipe, 1)
        with _publishing:
            shutil.rmtree(scratch, ignore_errors=True)
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def main() -> None:
    task = msgspec.convert(json.loads(sys.stdin.readline()), Task)
    _end_with_input(task.scratch)
    notes = _Notes()
    logging.getLogger("rscount").addHandler(notes)
    work = {"learn": learn, "count": count_scene, "draw": draw}[task.kind]
    try:
        outcome = Outcome(work(task), notes=list(dict.fromkeys(notes.messages)))
    except RscountError as error:
        outcome = Outcome(str(error), is_failure=True)
    except Exception as error:
        traceback.print_exc()
        advice = "`rscount check -v` prints the details."
        outcome = Outcome(f"{type(error).__name__}: {reason(error)}. {advice}", is_failure=True)
    with _publishing:  # A cancelled job fails for want of its folder, which is no outcome.
        print(json.dumps(msgspec.to_builtins(outcome)), flush=True)


if __name__ == "__main__":
    main()
