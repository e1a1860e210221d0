"""How many cores there are to use."""

import os
from contextlib import suppress
from pathlib import Path


def usable_cores() -> int:
    """Those that the process may run on, within its container's quota: waiting threads spin, and use that up."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # There is no quota, or it is "max".
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_bytes().split())
        return min(cores, max(quota // period, 1))
    return cores
