"""The suite in a vendor's own tests: one test for each series of cases."""

import json
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from attrs import asdict, evolve, frozen

from nnworkloads.conformance.cases import Level, case_ids
from nnworkloads.conformance.checking import Outcome, with_pooled_bias
from nnworkloads.conformance.pytest_plugin import FINDINGS
from nnworkloads.conformance.reporting.known import KnownFailures
from nnworkloads.conformance.reporting.report import Run
from nnworkloads.conformance.running.pool import shrink_failures, workers
from nnworkloads.conformance.running.worker import Task, Worker
from nnworkloads.dispatch.backend import Backend
from nnworkloads.errors import Error

_SHRINKING_SECONDS = 3.0


@frozen
class Suite:
    backend: str | Backend | None
    level: str
    seed: int
    only: Collection[str]
    known_failures: Path | None

    def configured(self, config: pytest.Config) -> "Suite":
        """Options on the command line win over the arguments of `pytest_suite`."""
        given = {
            name: config.getoption(f"nnw_{name}") for name in ("backend", "level", "seed", "only", "known_failures")
        }
        return evolve(self, **{name: value for name, value in given.items() if value is not None})

    def series(self) -> dict[str, list[str]]:
        """The ids of the cases, for each test."""
        if self.backend is None:
            pytest.fail("name the backend under test with --nnw-backend", pytrace=False)
        if Level(self.level) is Level.DEEP:
            pytest.fail("`deep` has no end to collect: use `nnworkloads conform --level deep`", pytrace=False)
        series: dict[str, list[str]] = {}
        for id in case_ids(self.level, self.only):
            series.setdefault(id.rpartition("/")[0], []).append(id)
        return series


def pytest_suite(
    backend: str | Backend | None = None,
    *,
    level: str = "quick",
    seed: int = 0,
    only: Collection[str] = (),
    known_failures: str | os.PathLike[str] | None = None,
) -> Callable[..., None]:
    """A test function for pytest to collect: `test_conformance = pytest_suite("MyNpu")`."""
    patterns = [only] if isinstance(only, str) else only
    suite = Suite(backend, level, seed, patterns, Path(known_failures) if known_failures else None)

    def test(request: pytest.FixtureRequest, nnw_cases: list[str], nnw_worker: Callable[..., Worker]) -> None:
        _test_series(request, suite.configured(request.config), nnw_cases, nnw_worker)

    test.nnw_suite = suite  # type: ignore[attr-defined]
    return test


def started_workers(timeout: float | None) -> Iterator[Callable[[str | Backend], Worker]]:
    started: dict[str | Backend, Worker] = {}
    with ExitStack() as stack:

        def worker_for(backend: str | Backend) -> Worker:
            if backend not in started:
                (started[backend],) = stack.enter_context(workers(backend, 1, 1, timeout))
            try:
                started[backend].start()
            except Error as error:
                pytest.exit(f"nnworkloads: {error}", pytest.ExitCode.TESTS_FAILED)
            return started[backend]

        yield worker_for


def _test_series(
    request: pytest.FixtureRequest, suite: Suite, ids: list[str], worker_for: Callable[..., Worker]
) -> None:
    worker = worker_for(suite.backend)
    backend, description = worker.start()
    known = KnownFailures.load(suite.known_failures)
    run = Run(backend=backend, description=description, level=suite.level, seed=suite.seed, known=known)
    run.results = with_pooled_bias([worker.run(Task(id, suite.seed)) for id in ids])
    shrink_failures(run, worker, _SHRINKING_SECONDS)
    facts = {name: getattr(run, name) for name in ("backend", "description", "machine", "level", "seed")}
    request.node.stash[FINDINGS] = json.dumps(
        {
            "run": facts,
            "known": suite.known_failures and str(suite.known_failures),
            "results": [result.as_dict() for result in run.results],
            "shrunk": list(map(asdict, run.shrunk.values())),
        }
    )
    groups = run.groups
    if new := [f"{len(g.ids)} × {g.cause}, such as {g.id}: {g.message}" for g in groups if not g.known]:
        pytest.fail("\n".join(new), pytrace=False)
    if groups:
        pytest.xfail(str(groups[0].known))
    if not run.summary[Outcome.PASSED]:
        pytest.skip(f"unsupported: {run.results[0].message}")
