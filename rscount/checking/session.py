"""One run of `rscount check`: its rounds, the edits of its tabs, and the job that is running."""

import threading
from collections.abc import Sequence
from pathlib import Path

from rscount import limits
from rscount.checking.jobs import Job
from rscount.checking.rounds import Edit, Json, Round
from rscount.checking.settings import Settings, TaskKind
from rscount.errors import MissingExtraError, RscountError, SettingError
from rscount.imagery.scene import Scene
from rscount.support.class_names import class_name
from rscount.support.extras import require_extra
from rscount.survey.review_file.editing import ConflictError

_LONGEST_CLASS_NAME = 80
"""Characters: longer text was pasted by mistake."""


class Session:
    """Hold `lock` to use it: GDAL, in closing a review, would drop SQLite's locks on the file."""

    def __init__(
        self, settings: Settings, scenes: Sequence[Scene], review: Path, points: str | None
    ) -> None:
        self.lock = threading.Lock()
        self.job: Job | None = None
        self.rounds = [Round(review, scenes)]
        self._settings, self._scenes, self._points = settings, scenes, points
        self._last_edits: dict[str, int] = {}
        """For each tab. It sends an edit again until it hears that it was saved."""
        self.follow_counts()

    def follow_counts(self) -> None:
        """Open the review that the last one's count began, and so on."""
        last = self.rounds[-1]
        path = last.beside(last.history().next_review)
        if path and path not in [own.path for own in self.rounds]:
            self.rounds.append(Round(path, self._scenes))
            self.follow_counts()

    def round(self, number: int) -> Round:
        if not 0 < number <= len(self.rounds):
            raise SettingError(f"There is no review {number}. Open the address that was printed.")
        return self.rounds[number - 1]

    def state(self, number: int | None) -> Json:
        """Of that round, or of the latest."""
        job = self.job and self.job.state()  # First, so that a finished job's files are seen.
        self.follow_counts()
        number = number or len(self.rounds)
        shown = self.round(number)
        return {
            "scene": _describe_scenes(self._settings.scenes, self._scenes),
            "reviews": [own.path.name for own in self.rounds],
            "round": number,
            "revision": shown.revision(),
            "review": shown.summary(),
            "hasLearnt": shown.beside(shown.history().model) is not None,
            "cannotLearn": _why_not_learn(),
            "files": self.files(),
            "folder": str(shown.path.absolute().parent),
            "job": job,
        }

    def files(self) -> list[tuple[str, str]]:
        """The name of each file that the rounds have written, and what it is."""
        files = []
        for own in self.rounds:
            history = own.history()
            kinds = {"points": own.beside(history.points), "review": own.path}
            kinds["model"] = own.beside(history.model)
            files += [(path.name, kind) for kind, path in kinds.items() if path]
        return files

    def save(self, tab: str, edits: Sequence[Edit]) -> Json:
        """Apply each edit once, in order, up to the first that cannot be written."""
        revisions, conflicts, failure = [], [], None
        for edit in edits:
            if edit.serial <= self._last_edits.get(tab, 0):
                continue
            try:
                revisions.append(self.round(edit.round).apply(edit))
            except ConflictError as error:
                conflicts.append({"round": edit.round, "plot": edit.plot, "message": str(error)})
            except RscountError as error:
                failure = str(error)
                break
            self._last_edits[tab] = edit.serial
        done = self._last_edits.get(tab, 0)
        return {"done": done, "revisions": revisions, "conflicts": conflicts, "failure": failure}

    def name_class(self, number: int, name: str) -> None:
        shown = self.round(number)
        if len(name) > _LONGEST_CLASS_NAME or len(shown.history().classes) >= limits.CLASSES:
            raise SettingError(
                f"A review takes up to {limits.CLASSES} classes, with names of up to "
                f"{_LONGEST_CLASS_NAME} characters."
            )
        shown.name_class(class_name(name))

    def start(self, number: int, kind: TaskKind) -> None:
        if self.job and self.job.is_running:
            raise SettingError("Another job is running. Let it finish, or cancel it.")
        shown, rounds = self.round(number), self.rounds[:number]
        points = self._points if number == 1 else None
        points_file = points or shown.beside(shown.history().points)
        model = shown.beside(shown.history().model)
        if kind == "learn":
            require_extra("train", "Learning")
        if kind == "count" and (model is None or number < len(self.rounds)):
            raise SettingError("Learn from the plots of the latest review first.")
        if kind == "draw" and points_file is None and any(shown.file.design.predicted):
            raise SettingError(
                "More plots need the points that were counted. Start again with: rscount check "
                "SCENE POINTS"
            )
        serial = self.job.serial + 1 if self.job else 1
        reviews = [own.path for own in rounds]
        self.job = Job(serial, kind, self._settings, reviews, points_file, model)


def _why_not_learn() -> str | None:
    try:
        require_extra("train", "Learning")
    except MissingExtraError as error:
        return str(error)
    return None


def _describe_scenes(given: Sequence[str], scenes: Sequence[Scene]) -> str:
    if len(scenes) == 1:
        return Path(scenes[0].name).name
    folder = Path(given[0]).resolve()
    return (
        f"{folder.name}/ ({len(scenes):,} files)" if folder.is_dir() else f"{len(scenes):,} images"
    )
