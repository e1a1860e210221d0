"""The results of a run, their groups, and the JSON document that stores them."""

import platform
from collections import Counter
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from attrs import Factory, asdict, define, evolve, field, frozen

from nnworkloads.conformance.cases import Level
from nnworkloads.conformance.checking import Outcome, Result, pooled_rounding
from nnworkloads.conformance.reporting.known import KnownFailures
from nnworkloads.dispatch.constraints import expect
from nnworkloads.formats.documents import read_document

FORMAT_VERSION = 1
FAILURES = (Outcome.FAILED, Outcome.CRASHED, Outcome.TIMED_OUT)


def failure_key(result: Result) -> tuple[str, str]:
    """Failures of one series in one way most likely share a bug."""
    return result.series, str(result.cause or result.outcome)


@frozen(kw_only=True)
class Group:
    """Failures with one key, and the case that stands for them: `id`, shrunk by `edits`."""

    series: str
    cause: str
    id: str
    message: str
    edits: Mapping[str, int] | None = None
    remark: str | None = None
    ids: tuple[str, ...] = field(default=(), converter=tuple[str, ...])
    known: str | None = None

    @classmethod
    def of(cls, result: Result, **details: Any) -> "Group":
        series, cause = failure_key(result)
        return cls(series=series, cause=cause, id=result.id, **{"message": result.message, **details})

    @property
    def slug(self) -> str:
        return "-".join([*self.series.split("/"), self.cause])


@define(kw_only=True)
class Run:
    """A run of the suite, which may still be going on."""

    backend: str
    description: str = ""
    level: Level = field(converter=Level)
    seed: int
    known: KnownFailures = Factory(KnownFailures)
    machine: str = Factory(lambda: f"{platform.system()} {platform.machine()}")
    results: list[Result] = Factory(list)
    shrunk: dict[tuple[str, str], Group] = Factory(dict)
    seconds: float = 0.0
    complete: bool = False

    @property
    def summary(self) -> dict[str, int]:
        counts = Counter(result.outcome for result in self.results)
        return {str(outcome): counts[outcome] for outcome in Outcome}

    @property
    def ordered(self) -> list[Result]:
        return sorted(self.results, key=lambda result: (result.series, int(result.id.rpartition("/")[2])))

    @property
    def groups(self) -> list[Group]:
        """New failures first, then the known ones."""
        members: dict[tuple[str, tuple[str, str]], list[Result]] = {}
        for result in self.ordered:
            if result.outcome in FAILURES:
                members.setdefault((self.known.reason_for(result) or "", failure_key(result)), []).append(result)
        return [
            evolve(
                self.shrunk[key] if key in self.shrunk and not known else Group.of(results[0]),
                ids=tuple(result.id for result in results),
                known=known or None,
            )
            for (known, key), results in sorted(members.items())
        ]

    @property
    def rounding(self) -> dict[str, str]:
        """The scheme that each quantised series appears to use."""
        return {
            series: s for series, evidence in sorted(pooled_rounding(self.results).items()) if (s := evidence.scheme)
        }

    @property
    def problems(self) -> list[str]:
        """Why this run is no success: nothing if it is one."""
        new = sum(len(group.ids) for group in self.groups if not group.known)
        return [f"{new} of the cases failed, crashed or timed out"] * bool(new) + self.problems_beside_failures

    @property
    def problems_beside_failures(self) -> list[str]:
        passes = self.known.unexpected_passes(self.results) if self.complete else []
        ran = any(result.outcome is not Outcome.UNSUPPORTED for result in self.results)
        return [
            *["the run was interrupted"] * (not self.complete),
            *["the backend ran no case"] * (not ran),
            *(f"unexpected pass: {cases} is a known failure, but did not fail in that way" for cases in passes),
        ]

    def as_dict(self) -> dict[str, Any]:
        facts = ("backend", "description", "machine", "level", "seed", "seconds", "complete", "summary", "problems")
        return {
            "format": FORMAT_VERSION,
            "nnworkloads": version("nnworkloads"),
            **{name: getattr(self, name) for name in facts},
            "groups": [asdict(group) for group in self.groups],
            "rounding": self.rounding,
            "cases": [{"id": r.id, "outcome": r.outcome, "cause": r.cause, "message": r.message} for r in self.ordered],
        }


def read_results(path: Path) -> tuple[int, dict[str, Result]]:
    """The seed of a stored run, and its results by id."""

    def build(document: dict[str, Any]) -> tuple[int, dict[str, Result]]:
        results = [Result.from_dict({**case, "rounding": None}) for case in document["cases"]]
        return int(document["seed"]), {expect(result.id, str, "a case's id"): result for result in results}

    return read_document(path / "report.json" if path.is_dir() else path, "a conformance report", FORMAT_VERSION, build)


def changes(before: Mapping[str, Result], after: Mapping[str, Result]) -> dict[str, list[tuple[Result, Result]]]:
    """The cases of both runs whose outcome or cause differs, by what that means."""
    found: dict[str, list[tuple[Result, Result]]] = {
        kind: [] for kind in ("broken", "fixed", "changed", "newly_supported", "no_longer_supported")
    }
    for old, new in ((old, after[id]) for id, old in before.items() if id in after):
        if failure_key(old) == failure_key(new):
            continue
        if new.outcome in FAILURES:
            kind = "changed" if old.outcome in FAILURES else "broken"
        elif new.outcome is Outcome.UNSUPPORTED:
            kind = "no_longer_supported"
        else:
            kind = "fixed" if old.outcome in FAILURES else "newly_supported"
        found[kind].append((old, new))
    return found
