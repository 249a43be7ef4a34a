"""A hidden folder beside an output, where it is made before it appears whole."""

import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from rscount.errors import OutputError, RscountError, reason
from rscount.imagery.files import PathLike
from rscount.publishing.belongings import belongings, is_another_files_crs, parts_on_disk
from rscount.survey.review_file.design import has_edits

_LOCK = "lock"


class Workspace:
    """With no output, the folder is a temporary one."""

    def __init__(
        self, output: Path | None, *, overwrite: bool = False, keeps_edits: bool = False
    ) -> None:
        """`keeps_edits` says that the new file will hold all that a person did in the old."""
        self._output = output and _behind_link(output)
        self._overwrite, self._keeps_edits = overwrite, keeps_edits
        self.folder, self._is_finished = Path(), False
        self.check(())

    def check(self, inputs: Iterable[PathLike | None]) -> None:
        """Refuse, before any work, an output that must not or cannot be written."""
        if self._output is None:
            return
        if not self._output.parent.is_dir():
            raise OutputError(f"The folder {self._output.parent} does not exist. Create it first.")
        if not os.access(self._output.parent, os.W_OK):
            raise OutputError(f"The folder {self._output.parent} is read-only. Choose another.")
        existing = parts_on_disk(self._output)
        given = [Path(file) for file in inputs if file] if existing else []
        files = [file for each in given for file in belongings(each)]
        for part in existing:
            if any(part.samefile(file) for file in files):
                raise OutputError(f"{part} is an input of this run. Name another output.")
            if part != self._output and is_another_files_crs(part):
                raise OutputError(
                    f"{part} holds the CRS of another file, and a Shapefile of that name would "
                    "replace it. Name another output."
                )
            if not part.is_file() or not os.access(part, os.W_OK):
                raise OutputError(
                    f"{part} is not a file that can be replaced. Name another output."
                )
            if not self._keeps_edits and has_edits(part.absolute()):
                raise OutputError(
                    f"{part} is a review that may hold your edits or checked plots, so it is never "
                    "replaced. Name another output, or add plots to it with `rscount review "
                    "--extend`."
                )
            if not self._overwrite:
                raise OutputError(
                    f"{part} exists. Pass --overwrite to replace it, or name another."
                )

    @contextmanager
    def open(
        self, *, resume: bool = False, guard: Callable[[Path], None] | None = None
    ) -> Iterator[None]:
        """Take the folder. Any failure leaves it, if work was saved there.

        With `resume` it holds a stopped run's files. Otherwise they are deleted, unless `guard`,
        which is given the folder, raises.
        """
        try:
            if self._output is None:
                self.folder = Path(tempfile.mkdtemp(prefix="rscount-"))
            else:
                # SQLite takes a relative path that begins with `file:` for a URI.
                self.folder = unfinished_folder(self._output).absolute()
                if self.folder.is_symlink():  # The folder that it points to would be emptied.
                    raise OutputError(
                        f"{self.folder} is a link. Remove it, or name another output."
                    )
                self.folder.mkdir(exist_ok=True)
            lock = FileLock(self.folder / _LOCK)
            lock.acquire(blocking=False)
        except Timeout as error:
            raise OutputError(
                f"Another rscount is writing {self._output}. Let it finish."
            ) from error
        except OSError as error:
            raise OutputError(
                f"Cannot write {self._output or 'temporary files'}: {reason(error)}. "
                "Choose another folder."
            ) from error
        try:
            if not resume:
                if guard is not None:
                    guard(self.folder)
                self._empty()
            yield
            self._is_finished = True
        except OSError as error:
            raise self.cannot_write(reason(error)) from error
        except Exception as error:
            # Other refusals say what to change first, after which there may be nothing to resume.
            may_pass = isinstance(error, OutputError) or not isinstance(error, RscountError)
            if may_pass and "--resume" not in str(error) and self._can_resume():
                error.add_note("The work so far is saved: add --resume to go on.")
            raise
        finally:
            is_kept = self._can_resume()
            lock.release()
            if not is_kept:
                shutil.rmtree(self.folder, ignore_errors=True)

    def _can_resume(self) -> bool:
        if self._output is None or self._is_finished:
            return False
        return any(entry.is_file() and entry.name != _LOCK for entry in self.folder.glob("*"))

    def _empty(self) -> None:
        for entry in self.folder.iterdir():
            if entry.is_dir():
                shutil.rmtree(entry)
            elif entry.name != _LOCK:
                entry.unlink()

    def scratch(self, name: str) -> Path:
        """An empty subfolder."""
        folder = self.folder / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        return folder

    def cannot_write(self, why: str) -> OutputError:
        if self._output is None:
            return OutputError(f"Cannot write temporary files: {why}. Free some disk space.")
        again = "run again with --resume" if self._can_resume() else "run again"
        return OutputError(
            f"Cannot write {self._output}: {why}. Check for free disk space, then {again}."
        )

    def publish(self, write: Callable[[Path], object]) -> None:
        """Have `write` make the output at the path that it is given, then put that in place."""
        assert self._output is not None
        staged = self.scratch("staged") / self._output.name
        try:
            write(staged)
            for part in staged.parent.iterdir():
                with part.open("r+b") as written:
                    os.fsync(written.fileno())
            try:
                self._replace(staged, self._output)
            except OSError as error:
                names = (self._output.with_stem(f"{self._output.stem}-{n}") for n in count(2))
                kept = next(name for name in names if not parts_on_disk(name))
                self._replace(staged, kept)
                self._is_finished = True
                raise OutputError(
                    f"Cannot replace {self._output}: {reason(error)}. The finished result is in "
                    f"{kept}. Close the old file in other programs, then rename the new one."
                ) from error
        finally:
            shutil.rmtree(staged.parent, ignore_errors=True)

    def _replace(self, staged: Path, output: Path) -> None:
        old = parts_on_disk(output)
        if old and not self._overwrite:
            raise OSError(errno.EEXIST, "it appeared while rscount was running")
        if output.with_name(output.name + "-wal").exists():
            # SQLite would replay the old file's log into the new one.
            raise OSError(errno.EBUSY, "it is open in another program")
        if output.suffix.lower() != ".shp":
            os.replace(staged, output)
            return
        # A Shapefile's .shp leaves first and arrives last, so mixed parts never look whole.
        aside = self.scratch("replaced")
        moves = [(part, aside / part.name) for part in old]
        moves += [(part, output.with_suffix(part.suffix)) for part in parts_on_disk(staged)[::-1]]
        try:
            for done, (source, target) in enumerate(moves):  # noqa: B007
                os.replace(source, target)
        except BaseException:
            for source, target in reversed(moves[: done + 1]):
                with suppress(OSError):
                    if not source.exists():
                        os.replace(target, source)
            raise


def unfinished_folder(output: Path) -> Path:
    """Where the work towards `output` is saved."""
    target = _behind_link(output)
    return target.with_name(f".{target.name}.unfinished")


def _behind_link(output: Path) -> Path:
    """Writing through a link keeps the link."""
    return output.resolve() if output.is_symlink() else output


def claim(
    outputs: Sequence[Path | None], *, overwrite: bool, replaceable: Sequence[Path] = ()
) -> list[Workspace]:
    """A workspace for each output of one run. The `replaceable` need no `overwrite`."""
    # On Windows and macOS, and among a Shapefile's parts, case does not tell names apart.
    named = [output for output in outputs if output is not None]
    places = [str(output.resolve()).casefold() for output in named]
    for output, place in zip(named, places, strict=True):
        if places.count(place) > 1:
            raise OutputError(f"Two outputs are both called {output.name}. Rename one.")
    return [Workspace(output, overwrite=overwrite or output in replaceable) for output in outputs]


def write_whole(output: Path, write: Callable[[Path], object], *, overwrite: bool) -> None:
    """Make a small output that has nothing to resume."""
    workspace = Workspace(output, overwrite=overwrite)
    with workspace.open():
        workspace.publish(write)
