"""A known-failures file: the cases that are expected to fail, and why."""

import json
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

import tomli
from attrs import frozen

from nnworkloads.conformance.checking import Outcome, Result
from nnworkloads.conformance.judging import Cause
from nnworkloads.dispatch.constraints import expect, known_keys
from nnworkloads.formats.documents import read_document

FORMAT_VERSION = 1
_CAUSES = [*map(str, (*Cause, Outcome.CRASHED, Outcome.TIMED_OUT))]


@frozen
class Entry:
    """`cases` is an id, or a pattern with `*`. With `cause`, it excuses only that kind of failure."""

    cases: str
    reason: str
    cause: str | None = None

    def matches(self, result: Result) -> bool:
        return fnmatchcase(result.id, self.cases)

    def excuses(self, result: Result) -> bool:
        failed = result.outcome not in (Outcome.PASSED, Outcome.UNSUPPORTED)
        return failed and self.cause in (None, result.cause or result.outcome) and self.matches(result)


@frozen(slots=False)
class KnownFailures:
    entries: tuple[Entry, ...] = ()

    @classmethod
    def load(cls, path: Path | None) -> "KnownFailures":
        return cls() if path is None else read_document(path, "known failures", FORMAT_VERSION, cls._of, tomli.loads)

    @classmethod
    def _of(cls, document: dict[str, Any]) -> "KnownFailures":
        entries = []
        for table in expect(
            known_keys(document, ("format", "failure"), "the file").get("failure", []), list, "failure"
        ):
            failure = known_keys(table, ("cases", "reason", "cause"), "a failure")
            cases = [failure["cases"]] if isinstance(failure["cases"], str) else expect(failure["cases"], list, "cases")
            cause = expect(failure["cause"], str, "cause") if "cause" in failure else None
            known_keys({} if cause is None else {cause: None}, _CAUSES, "the list of causes")
            reason = expect(failure["reason"], str, "reason") or "known"
            entries += [Entry(expect(pattern, str, "a case"), reason, cause) for pattern in cases]
        return cls(tuple(entries))

    @cached_property
    def _by_operator(self) -> dict[str, list[Entry]]:
        """Entries with a pattern for their operator are under "*"."""
        index: dict[str, list[Entry]] = {}
        for entry in self.entries:
            operator = entry.cases.partition("/")[0]
            index.setdefault(operator if operator.isalnum() else "*", []).append(entry)
        return index

    def _candidates(self, result: Result) -> list[Entry]:
        return [*self._by_operator.get(result.id.partition("/")[0], ()), *self._by_operator.get("*", ())]

    def reason_for(self, result: Result) -> str | None:
        return next((entry.reason for entry in self._candidates(result) if entry.excuses(result)), None)

    def unexpected_passes(self, results: Collection[Result]) -> list[str]:
        """The entries of which some cases ran, and none failed as the entry says."""
        met = [(entry, result) for result in results for entry in self._candidates(result) if entry.matches(result)]
        excusing = {entry for entry, result in met if entry.excuses(result)}
        return list(dict.fromkeys(entry.cases for entry, _ in met if entry not in excusing))


def draft(groups: Sequence[tuple[Sequence[str], str, str]]) -> str:
    """A file that expects these groups of failures, each given as its ids, its cause and a reason."""
    tables = [
        f"[[failure]]\ncases = {json.dumps(list(ids))}\ncause = {json.dumps(cause)}\n"
        f"reason = {json.dumps(reason, ensure_ascii=False)}\n"
        for ids, cause, reason in groups
    ]
    return "\n".join([f"format = {FORMAT_VERSION}\n", *tables])
