"""Progress bars on stderr."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(shown: bool, description: str, total: float, **options: Any) -> "tqdm[Any]":
    """A bar that appears once a job has taken a while, and redraws rarely in a log file."""
    interval = 0.2 if sys.stderr and sys.stderr.isatty() else 15.0
    return tqdm(
        desc=description,
        total=total,
        disable=not shown,
        leave=False,
        delay=max(1.0, interval),
        mininterval=interval,
        dynamic_ncols=True,
        **options,
    )
