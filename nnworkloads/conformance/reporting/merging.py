"""One report from the findings of many tests, on however many boards they ran."""

import json
from collections.abc import Iterable
from pathlib import Path

from nnworkloads.conformance.checking import Outcome, Result
from nnworkloads.conformance.reporting.known import KnownFailures
from nnworkloads.conformance.reporting.report import FAILURES, Group, Run

_SEVERITY = [Outcome.UNSUPPORTED, Outcome.PASSED, *FAILURES]


def merged(texts: Iterable[str]) -> list[Run]:
    """A run for each backend and seed."""
    runs: dict[tuple[str, int], Run] = {}
    for findings in map(json.loads, texts):
        key = findings["run"]["backend"], findings["run"]["seed"]
        if key not in runs:
            known = KnownFailures.load(findings["known"] and Path(findings["known"]))
            runs[key] = Run(**findings["run"], known=known)
        run = runs[key]
        if findings["run"]["machine"] not in run.machine:
            run.machine += f", {findings['run']['machine']}"
        run.results += map(Result.from_dict, findings["results"])
        run.shrunk |= {(group["series"], group["cause"]): Group(**group) for group in findings["shrunk"]}
    for run in runs.values():
        # With --dist each, every board runs a case, and its worst outcome counts.
        worst = sorted(run.results, key=lambda result: _SEVERITY.index(result.outcome))
        run.results = list({result.id: result for result in worst}.values())
    return list(runs.values())
