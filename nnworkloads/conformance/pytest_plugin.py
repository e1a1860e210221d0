"""The hooks of the suite. pytest loads them for every project, so the rest is imported only once a suite is met."""

from collections.abc import Generator, Iterator
from pathlib import Path
from time import monotonic
from typing import Any

import pytest

FINDINGS = pytest.StashKey[str]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("nnworkloads", "backend conformance").addoption
    add("--nnw-backend", metavar="ID", help="The backend under test.")
    add("--nnw-level", choices=("quick", "standard"))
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
    if suite := getattr(metafunc.function, "nnw_suite", None):
        series = suite.configured(metafunc.config).series()
        metafunc.parametrize("nnw_cases", series.values(), ids=list(series))


@pytest.fixture(scope="session")
def nnw_worker(pytestconfig: pytest.Config) -> Iterator[object]:
    """Gives the worker process of a backend."""
    from nnworkloads.conformance.vendor import started_workers

    yield from started_workers(pytestconfig.getoption("nnw_timeout"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    report = yield
    if call.when == "call" and FINDINGS in item.stash:
        report.nnw_findings = item.stash[FINDINGS]  # xdist sends a report's attributes to the controller.
    return report


class _Merger:
    """Gathers the results as they arrive, in the process that the user started."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._started = config, monotonic()
        self._findings: list[str] = []
        self._retried: set[str] = set()
        self._texts: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if findings := getattr(report, "nnw_findings", None):
            self._findings.append(findings)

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
        if not self._findings:
            return
        from nnworkloads.conformance.reporting.merging import merged
        from nnworkloads.conformance.reporting.outputs import as_text, new_folder, save

        output, html = self._config.getoption("nnw_output"), self._config.getoption("nnw_html")
        for number, run in enumerate(merged(self._findings)):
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
