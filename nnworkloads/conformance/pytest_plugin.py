"""The suite under pytest: one test for each series of cases, and one merged report, however many boards ran them."""

import json
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from time import monotonic
from typing import Any

import pytest
from attrs import asdict, evolve, frozen

from nnworkloads.conformance.cases import Level, case_ids
from nnworkloads.conformance.checking import Outcome, Result, with_pooled_bias
from nnworkloads.conformance.reporting.known import KnownFailures
from nnworkloads.conformance.reporting.outputs import as_text, new_folder, save
from nnworkloads.conformance.reporting.report import FAILURES, Group, Run
from nnworkloads.conformance.running.pool import shrink_failures, workers
from nnworkloads.conformance.running.worker import Task, Worker
from nnworkloads.dispatch.backend import Backend
from nnworkloads.errors import Error

_SHRINKING_SECONDS = 3.0
_SEVERITY = [Outcome.UNSUPPORTED, Outcome.PASSED, *FAILURES]
_FINDINGS = pytest.StashKey[str]()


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


def make_test(suite: Suite) -> Callable[..., None]:
    def test(request: pytest.FixtureRequest, nnw_cases: list[str], nnw_worker: Callable[..., Worker]) -> None:
        _test_series(request, suite.configured(request.config), nnw_cases, nnw_worker)

    test.nnw_suite = suite  # type: ignore[attr-defined]
    return test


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
    request.node.stash[_FINDINGS] = json.dumps(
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


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("nnworkloads", "backend conformance").addoption
    add("--nnw-backend", metavar="ID", help="The backend under test.")
    add("--nnw-level", choices=(Level.QUICK.value, Level.STANDARD.value))
    add("--nnw-seed", type=int, metavar="N")
    add("--nnw-only", action="append", metavar="PATTERN", help="Only these cases: a part of their ids, or an id.")
    add("--nnw-known-failures", type=Path, metavar="FILE")
    add("--nnw-timeout", type=float, metavar="SECONDS", help="How long one case may take.")
    add("--nnw-output", type=Path, metavar="FOLDER", help="Where the merged report and the reproducers go.")
    add("--nnw-html", type=Path, metavar="FILE", help="The merged matrix of operators and types.")


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Merger(config))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if declared := getattr(metafunc.function, "nnw_suite", None):
        suite, series = declared.configured(metafunc.config), dict[str, list[str]]()
        if suite.backend is None:
            pytest.fail("name the backend under test with --nnw-backend", pytrace=False)
        if Level(suite.level) is Level.DEEP:
            pytest.fail("`deep` has no end to collect: use `nnworkloads conform --level deep`", pytrace=False)
        for id in case_ids(suite.level, suite.only):
            series.setdefault(id.rpartition("/")[0], []).append(id)
        metafunc.parametrize("nnw_cases", series.values(), ids=list(series))


@pytest.fixture(scope="session")
def nnw_worker(pytestconfig: pytest.Config) -> Iterator[Callable[[str | Backend], Worker]]:
    """Gives the worker process of a backend."""
    started: dict[str | Backend, Worker] = {}
    with ExitStack() as stack:

        def worker_for(backend: str | Backend) -> Worker:
            if backend not in started:
                (started[backend],) = stack.enter_context(workers(backend, 1, 1, pytestconfig.getoption("nnw_timeout")))
            try:
                started[backend].start()
            except Error as error:
                pytest.exit(f"nnworkloads: {error}", pytest.ExitCode.TESTS_FAILED)
            return started[backend]

        yield worker_for


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    report = yield
    if call.when == "call" and _FINDINGS in item.stash:
        report.nnw_findings = item.stash[_FINDINGS]  # xdist sends a report's attributes to the controller.
    return report


class _Merger:
    """Gathers the results as they arrive, in the process that the user started."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._started = config, monotonic()
        self._runs: dict[tuple[str, int], Run] = {}
        self._retried: set[str] = set()
        self._texts: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (text := getattr(report, "nnw_findings", None)) is None:
            return
        findings = json.loads(text)
        key = findings["run"]["backend"], findings["run"]["seed"]
        if key not in self._runs:
            known = KnownFailures.load(findings["known"] and Path(findings["known"]))
            self._runs[key] = Run(**findings["run"], known=known)
        run = self._runs[key]
        if findings["run"]["machine"] not in run.machine:
            run.machine += f", {findings['run']['machine']}"
        run.results += map(Result.from_dict, findings["results"])
        run.shrunk |= {(group["series"], group["cause"]): Group(**group) for group in findings["shrunk"]}

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: Any, sched: Any) -> None:
        """A backend cannot crash an xdist worker, so the board was lost, and another gets its series."""
        is_series = crashitem.partition("[")[2].count("/") == 2
        if is_series and crashitem not in self._retried and self._config.getoption("dist") != "each":
            self._retried.add(crashitem)
            sched.mark_test_pending(crashitem)
            report.outcome = "rerun"

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: Any) -> tuple[str, str, str] | None:
        return ("rerun", "R", "RERUN") if report.outcome == "rerun" and report.nodeid in self._retried else None

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        output, html = self._config.getoption("nnw_output"), self._config.getoption("nnw_html")
        for number, run in enumerate(self._runs.values()):
            # With --dist each, every board runs a case, and its worst outcome counts.
            worst = sorted(run.results, key=lambda result: _SEVERITY.index(result.outcome))
            run.results = list({result.id: result for result in worst}.values())
            run.complete = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
            run.complete &= not (session.shouldfail or session.shouldstop)
            run.seconds = monotonic() - self._started
            folder = (output / str(number) if number else output) if output else new_folder(run.backend)
            save(run, folder, html=html.with_stem(f"{html.stem}-{number}") if html and number else html)
            self._texts.append(as_text(run, folder))
            if run.problems and session.exitstatus == pytest.ExitCode.OK:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for text in self._texts:
            terminalreporter.section("nnworkloads conformance")
            terminalreporter.line(text)
