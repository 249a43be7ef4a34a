"""Messages are written once, with the command line's flags, and reworded for Python's callers."""

import inspect
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import rscount
from rscount.errors import RscountError

in_terminal = ContextVar("in_terminal", default=False)
"""True while the command line runs a command."""

_RENAMED = {
    "-o": "output=",
    "--class": "classes=",
    "--scene": "scenes=",
    "--from": "start=",
    "--float": "use_float=True",
    "--no-pretrained": "pretrained=False",
    "--no-browser": "browser=False",
}
_WORD = r"(?:keep|merge|all|inferred|cpu|cuda|auto|fast|paper|train|val|test|inside|dinov2|shared)"
"""The values that messages suggest. Any other word after a flag goes on with the sentence."""
_FLAG = re.compile(
    r"(?<![^\s(`])(?P<flag>--[a-z]+(?:-[a-z]+)*|-o)(?![\w-]|\.\w)"
    rf"(?: (?:(?P<words>{_WORD}(?:(?:,| or) {_WORD})*)\b"
    r'|(?P<numbers>\d+(?:,\d+)*)\b|(?P<text>".*?")))?'
)
_COMMAND = re.compile(r"`rscount ([a-z]+)((?: -[^`]*)?)`")


def as_arguments(message: str, command: str) -> str:
    """`message` of the function `command`, with `--overlap keep` as `overlap="keep"` and so on."""

    def as_call(found: re.Match[str]) -> str:
        if found[1] not in rscount.__all__:
            return found[0]
        return f"`rscount.{found[1]}({', '.join(as_arguments(found[2], found[1]).split())})`"

    return _FLAG.sub(lambda found: _as_argument(found, command), _COMMAND.sub(as_call, message))


def _as_argument(found: re.Match[str], command: str) -> str:
    name = found["flag"].removeprefix("--").replace("-", "_")
    parameter = inspect.signature(getattr(rscount, command)).parameters.get(name)
    argument = f"{name}=" if parameter else _RENAMED.get(found["flag"], f"{name}=")
    if parameter and parameter.default is False:
        argument += "True"
    if not argument.endswith("="):  # What follows a switch is the rest of the sentence.
        return argument + found[0].removeprefix(found["flag"])
    if found["words"]:
        return argument + re.sub(_WORD, r'"\g<0>"', found["words"])
    if found["numbers"] and name == "bands":
        return f"{argument}[{found['numbers'].replace(',', ', ')}]"
    return argument + (found["numbers"] or found["text"] or "")


@contextmanager
def reworded_for_python(command: str) -> Iterator[None]:
    """Reword what the function `command` raises and logs."""
    log, handler = logging.getLogger("rscount"), _Rewording(command)
    log.handlers = [handler, *log.handlers]
    try:
        yield
    except RscountError as error:
        error.args = (as_arguments(str(error), command),)
        if notes := getattr(error, "__notes__", None):
            error.__notes__ = [as_arguments(note, command) for note in notes]
        raise
    finally:
        log.handlers = [other for other in log.handlers if other is not handler]


class _Rewording(logging.Handler):
    """Changes each record before the caller's own handlers see it."""

    def __init__(self, command: str) -> None:
        super().__init__()
        self._command = command

    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args = as_arguments(record.getMessage(), self._command), ()
        # Python prints a warning that has no handler, but would take this for one.
        log, fallback = logging.getLogger("rscount"), logging.lastResort
        is_alone = all(isinstance(other, _Rewording) for other in log.handlers)
        is_unheard = is_alone and not (log.propagate and logging.root.handlers)
        is_first = log.handlers[:1] == [self]  # Calls on several threads each have a handler.
        if fallback and is_unheard and is_first and record.levelno >= fallback.level:
            fallback.handle(record)
