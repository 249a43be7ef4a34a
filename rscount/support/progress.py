"""Progress bars on stderr."""

import os
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from rscount.support.flags import in_terminal

if TYPE_CHECKING:
    from tqdm import tqdm


class _NoBar:
    """Saves loading tqdm."""

    n = 0

    def update(self, steps: float = 1) -> None:
        pass


def progress_bar(
    shown: bool, description: str, total: float, **options: Any
) -> AbstractContextManager[tqdm[Any] | _NoBar]:
    """A bar that appears once a job has taken a second.

    A command's log file gets none, unless $RSCOUNT_PROGRESS asks for it, as the QGIS plugin does.
    A notebook is no terminal either, but its caller has asked.
    """
    is_asked_for = not in_terminal.get() or os.environ.get("RSCOUNT_PROGRESS")
    if not (shown and (is_asked_for or sys.stderr.isatty())):
        return nullcontext(_NoBar())
    from tqdm import tqdm

    return tqdm(desc=description, total=total, leave=False, delay=1, dynamic_ncols=True, **options)
