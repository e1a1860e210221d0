"""Runs a level of the suite on several workers."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import takewhile
from multiprocessing.connection import wait
from time import monotonic

from nnworkloads.conformance.cases import Case, Level, case_ids, extra_ids
from nnworkloads.conformance.checking import Outcome, Result, with_pooled_bias
from nnworkloads.conformance.reporting.report import FAILURES, Group, Run, failure_key
from nnworkloads.conformance.running.worker import Patience, Task, Worker
from nnworkloads.conformance.shrinking import shrink
from nnworkloads.dispatch.backend import Backend
from nnworkloads.dispatch.cores import usable_cores

Progress = Callable[[str, int, int | None], None]  # The stage, how much of it is done, and of how much.

SHRINKING_SECONDS = {Level.QUICK: 15.0, Level.STANDARD: 120.0, Level.DEEP: 300.0}


@contextmanager
def workers(backend: str | Backend, jobs: int | None, threads: int, timeout: float | None) -> Iterator[list[Worker]]:
    cores = usable_cores()
    patience = Patience(timeout)
    with ExitStack() as stack:
        count = jobs or max(cores // threads, 1)
        yield [stack.enter_context(closing(Worker(backend, threads, patience))) for _ in range(count)]


def results_of(pool: Sequence[Worker], tasks: Iterable[Task]) -> Iterator[Result]:
    """Each result as soon as it is there."""
    pending, idle, busy = iter(tasks), list(pool), []
    while True:
        while idle and (task := next(pending, None)):
            idle[-1].submit(task)
            busy.append(idle.pop())
        if not busy:
            return
        ready = wait([worker.connection for worker in busy], min(worker.deadline for worker in busy) - monotonic())
        for worker in [worker for worker in busy if worker.connection in ready or worker.deadline <= monotonic()]:
            busy.remove(worker)
            idle.append(worker)
            yield worker.result()


def fill(run: Run, pool: Sequence[Worker], only: Collection[str], seconds: float, progress: Progress) -> None:
    """Adds each result to the run as it arrives, so that an interruption loses none. `seconds` bounds `deep`."""

    def add(ids: Iterable[str], total: int | None) -> None:
        for result in results_of(pool, (Task(id, run.seed) for id in ids)):
            run.results.append(result)
            progress("cases", len(run.results), total)

    ids: Iterable[str] = case_ids(run.level, only)
    if run.level is Level.DEEP:
        for worker in pool:  # The budget is for cases, and an engine may take long to start.
            worker.start()
        end = monotonic() + seconds
        ids, total = takewhile(lambda _: monotonic() < end, ids), None
    else:
        total = len(ids := list(ids))
    add(ids, total)
    if not only:  # A backend that supports little gets more cases of that little.
        extra = extra_ids(run.level, [r.id for r in run.results if r.outcome is not Outcome.UNSUPPORTED])
        add(extra, len(run.results) + len(extra))
    run.results = with_pooled_bias(run.results)
    shrink_failures(run, pool[0], SHRINKING_SECONDS[run.level], progress)


def shrink_failures(run: Run, worker: Worker, seconds: float, progress: Progress = lambda *_: None) -> None:
    """Finds a small case for each group of failures that are not yet known, sharing the time among the groups."""
    members: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in run.results:
        if result.outcome in FAILURES and not run.known.reason_for(result):
            members[failure_key(result)].append(result)
    end = monotonic() + seconds
    for done, (key, results) in enumerate(sorted(members.items())):
        progress("shrinking", done, len(members))
        if (share := (end - monotonic()) / (len(members) - done)) > 0:
            run.shrunk[key] = _shrunk(results, run.seed, worker, share)


def _shrunk(results: Sequence[Result], seed: int, worker: Worker, seconds: float) -> Group:
    cases = {result.id: Task(result.id, seed).build() for result in results[:8]}
    first = min(results[:8], key=lambda result: sum(array.size for array in cases[result.id].runs[0]))

    def fails(case: Case) -> bool:
        return failure_key(worker.run(Task(case.id, seed, case.edits))) == failure_key(first)

    if not fails(cases[first.id]):
        return Group.of(first, remark="this case does not fail on its own")
    small = shrink(cases[first.id], fails, seconds=seconds)
    result = worker.run(Task(small.id, seed, small.edits))
    return Group.of(result, edits=small.edits) if failure_key(result) == failure_key(first) else Group.of(first)
