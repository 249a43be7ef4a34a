"""The cores that this process may really use, and steering glibc's allocator where there is one."""

import ctypes
import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
_QUOTA_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
"""Of cgroup versions 2 and 1. Both read as a quota and its period."""

_TRIM_THRESHOLD = -1
"""mallopt's name for how much freed memory is kept."""
_MMAP_MAX = -4
"""mallopt's name for how many blocks may be mapped on their own."""


def available_cores() -> int:
    """A container sees all of its host's cores, but is throttled to its quota."""
    pinned = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([pinned or 1, *_quotas()])


def _quotas() -> Iterator[int]:
    for folder in _own_groups():
        for names in _QUOTA_FILES:
            try:
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
            except OSError, ValueError:  # No such file, or a quota of "max".
                continue
            if quota > 0:
                yield math.ceil(quota / period)


def _own_groups() -> Iterator[Path]:
    """This process's CPU group and those above it, whose limits hold too."""
    if not _MEMBERSHIP.exists():
        return
    for line in _MEMBERSHIP.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (_CGROUPS / controllers / part for part in (group, *group.parents))


def keep_freed_memory() -> None:
    """Reuse each training step's buffers. Mapping them afresh costs a third of a CPU step.

    This holds for the rest of the process, so only rscount's own may ask for it.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, 2**31 - 1)
        ctypes.CDLL(None).mallopt(_MMAP_MAX, 0)


def return_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
