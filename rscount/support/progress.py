"""Progress bars on stderr."""

import os
from typing import Any

from tqdm import tqdm


def progress_bar(shown: bool, description: str, total: float, **options: Any) -> "tqdm[Any]":
    """A bar that appears once a job has taken a second.

    A log file gets none, unless $RSCOUNT_PROGRESS asks for it, as the QGIS plugin does.
    """
    is_forced = bool(os.environ.get("RSCOUNT_PROGRESS"))
    return tqdm(
        desc=description,
        total=total,
        disable=(False if is_forced else None) if shown else True,
        leave=False,
        delay=1,
        dynamic_ncols=True,
        **options,
    )
