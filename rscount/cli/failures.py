"""Whatever goes wrong ends in one line. With -v, an unforeseen error shows its traceback first."""

import errno
import logging
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from rscount.cli.interruption import INTERRUPTED, interrupted
from rscount.cli.printing import printable
from rscount.errors import RscountError, reason, redact

_STDOUT_FAILURES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EPIPE, errno.EBADF)
"""A workspace reports these for every other file that is written."""
_NO_MEMORY = ("out of memory", "allocate memory", "failed to allocate", "bad_alloc")
"""torch, GDAL and OpenVINO have no MemoryError, only these words."""


@contextmanager
def failures_as_one_line() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()  # At exit it would be too late to say that this failed.
    except click.exceptions.Exit, SystemExit:
        raise
    except click.ClickException as error:
        # A usage error repeats what was typed.
        error.message = redact(error.message)  # type: ignore[misc]
        raise
    except BaseException as error:  # A library written in Rust panics with no Exception.
        # A library that is interrupted while it loads raises an error of its own.
        if isinstance(error, KeyboardInterrupt) or interrupted.is_set():
            click.echo("Stopped.", err=True)
            raise click.exceptions.Exit(INTERRUPTED) from None
        raise click.ClickException(printable(redact(_describe(error)))) from error


def _describe(error: BaseException) -> str:
    notes = getattr(error, "__notes__", [])
    if isinstance(error, RscountError):
        return " ".join([str(error), *notes])
    if isinstance(error, OSError) and error.errno in _STDOUT_FAILURES and not error.filename:
        with suppress(OSError):  # Else Python tries the same write again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return f"Cannot print the result: {reason(error)}. Send it somewhere else."
    if logging.getLogger("rscount").isEnabledFor(logging.DEBUG):
        click.echo(redact("".join(traceback.format_exception(error))), err=True, nl=False)
    why = reason(error)
    if isinstance(error, MemoryError) or any(words in why.lower() for words in _NO_MEMORY):
        advice = "Close other programs. If it was a GPU's memory, pass --device cpu."
        return " ".join([f"Out of memory: {why}.", advice, *notes])
    if isinstance(error, OSError) and error.filename:
        return " ".join([f"Cannot use {error.filename}: {why}. Check the path.", *notes])
    advice = "Run again with -v for the details, and report them."
    return " ".join([f"Unexpected {type(error).__name__}: {why}.", advice, *notes])


def prepare_streams() -> None:
    """Stand in for a closed stream: printing a result then fails, and messages are dropped."""
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    for stream in (sys.stdout, sys.stderr):  # A narrow code page must not lose a finished count.
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
