"""Side-by-side measurements on a noisy machine."""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from statistics import median
from typing import NamedTuple

Sample = Callable[[], float]  # Measures once. Less is better.

_TURN_SECONDS = 0.05
_PAUSE_SECONDS = 0.03  # An engine's idle threads spin for a while, and would slow the next one.
ROUNDS = 7


class Row(NamedTuple):
    group: str  # The rows of a group get a geometric mean.
    case: str
    ours: float
    peer: str
    theirs: float
    unit: str = "s"

    @property
    def ratio(self) -> float:
        """Above 1 where we are better."""
        return self.theirs / self.ours


def race(
    group: str, case: str, ours: Sample, peers: Mapping[str, Sample], rounds: int = ROUNDS, unit: str = "s"
) -> Row:
    """All take turns, and each keeps its best, because noise only adds. The row has the best of the peers."""
    samples = [[sample() for sample in (ours, *peers.values())] for _ in range(rounds)]
    best, *theirs = map(min, zip(*samples))
    value, peer = min(zip(theirs, peers))
    return Row(group, case, best, peer, value, unit)


def timed(function: Callable[[], object]) -> Sample:
    """The median time of the calls that fit in one turn."""

    def sample() -> float:
        time.sleep(_PAUSE_SECONDS)
        clock, times = time.perf_counter, []
        end = clock() + _TURN_SECONDS
        while (start := clock()) < end:
            function()
            times.append(clock() - start)
        return median(times)

    return sample


def python(*arguments: object) -> str:
    """What a new Python process prints."""
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"{command} failed:\n{process.stdout}{process.stderr}")
    return process.stdout


def first_time(statement: str, setup: str = "") -> Sample:
    """The time of a statement in a new process."""
    program = f"import time\n{setup}\nstart = time.perf_counter()\n{statement}\nprint(time.perf_counter() - start)"
    return lambda: float(python("-c", program))


def peak_memory(program: str) -> Sample:
    """The most that a new process holds, in megabytes. Unlike `getrusage`, Linux's figure leaves out its parent."""
    report = "print(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])"
    return lambda: int(python("-c", f"{program}\n{report}")) / 1000
