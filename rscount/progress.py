"""Progress bars on stderr."""

from typing import Any

from tqdm import tqdm


def progress_bar(shown: bool, description: str, total: float, **options: Any) -> "tqdm[Any]":
    """A bar that appears once a job has taken a second. A log file gets none."""
    return tqdm(
        desc=description,
        total=total,
        disable=None if shown else True,
        leave=False,
        delay=1,
        dynamic_ncols=True,
        **options,
    )
