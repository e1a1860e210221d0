"""Writes a run as files and as text."""

import json
import re
from collections import Counter, defaultdict
from datetime import datetime
from pathlib import Path
from xml.etree import ElementTree

from nnworkloads.conformance.cases import Case, build_case
from nnworkloads.conformance.checking import Outcome
from nnworkloads.conformance.judging import Cause
from nnworkloads.conformance.reporting.known import draft
from nnworkloads.conformance.reporting.report import FAILURES, Group, Run
from nnworkloads.conformance.reporting.reproducer import replay_command, save_reproducer
from nnworkloads.descriptors.findings import printable
from nnworkloads.formats.files import write_file
from nnworkloads.formats.rendering import render

_LISTED_GROUPS = 15


def new_folder(backend: str) -> Path:
    """A place that no earlier run has used."""
    name = re.sub(r"[^\w.]+", "-", backend)[-40:].strip(".-")
    return Path("conformance-results") / f"{name}-{datetime.now():%Y%m%d-%H%M%S.%f}"[:-3]


def save_results(run: Run, folder: Path) -> None:
    write_file(folder / "report.json", json.dumps(run.as_dict(), indent=1))


def save(run: Run, folder: Path, junit: Path | None = None, html: Path | None = None) -> None:
    """The report, a reproducer for each group of new failures, and a file that would make all failures known."""
    save_results(run, folder)
    groups = run.groups
    for group in groups:
        if not group.known:
            is_bias = group.cause == Cause.BIAS
            save_reproducer(folder / group.slug, _case(run, group), run.backend, group.message, is_bias=is_bias)
    if groups:
        write_file(folder / "known-failures.toml", draft([(g.ids, g.cause, g.known or g.message) for g in groups]))
    if junit:
        write_file(junit, as_junit(run))
    if html:
        write_file(html, as_html(run, folder))


def _case(run: Run, group: Group) -> Case:
    return build_case(group.id, run.seed, group.edits)


def as_text(run: Run, folder: Path | None) -> str:
    lines, groups = [], run.groups
    new = [group for group in groups if not group.known]
    for group in new[:_LISTED_GROUPS]:
        lines += [f"{group.series}: {len(group.ids)} × {group.cause}", f"  {group.id}: {group.message}"]
        lines += [f"  {group.remark}"] * bool(group.remark)
        if folder:
            lines += [f"    {line}" for line in _case(run, group).describe().splitlines()]
            lines.append(f"  replay: {replay_command(run.backend, folder / group.slug)}")
        lines.append("")
    if len(new) > _LISTED_GROUPS:
        lines.append(f"... and {len(new) - _LISTED_GROUPS} more groups of failures")
    schemes: dict[str, dict[str, None]] = defaultdict(dict)
    for series, scheme in run.rounding.items():
        schemes[scheme][series.partition("/")[0]] = None
    lines += [f"rounding, apparently: {scheme}: {', '.join(operators)}" for scheme, operators in schemes.items()]
    counts = ", ".join(f"{count} {outcome.replace('_', ' ')}" for outcome, count in run.summary.items())
    known = sum(len(group.ids) for group in groups if group.known)
    lines.append(f"{run.backend}, {run.level}, seed {run.seed}: {counts}" + f" ({known} known)" * bool(known))
    lines.append(f"{len(run.results)} cases in {run.seconds:.1f} s" + f"; the report is in {folder}" * bool(folder))
    lines += [f"FAILED: {problem}" for problem in run.problems]
    return "\n".join(map(printable, lines))


def as_junit(run: Run) -> bytes:
    suite = ElementTree.Element("testsuite", name=printable(run.backend), time=f"{run.seconds:.3f}")

    def add(classname: str, name: str, tag: str | None, message: str) -> None:
        case = ElementTree.SubElement(suite, "testcase", classname=classname, name=printable(name))
        if tag:
            ElementTree.SubElement(case, tag, message=printable(message))

    tags = {Outcome.PASSED: None, Outcome.FAILED: "failure", Outcome.UNSUPPORTED: "skipped"}
    for result in run.ordered:
        known = run.known.reason_for(result)
        tag = "skipped" if known else tags.get(result.outcome, "error")
        add(result.id.partition("/")[0], result.id, tag, f"known failure: {known}" if known else result.message)
    for problem in run.problems_beside_failures:
        add("run", problem, "failure", problem)
    found = Counter(child.tag for case in suite for child in case)
    counts = {"tests": len(suite), "failures": found["failure"], "errors": found["error"], "skipped": found["skipped"]}
    suite.attrib.update({name: str(count) for name, count in counts.items()})
    root = ElementTree.Element("testsuites")
    root.append(suite)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def as_html(run: Run, folder: Path) -> str:
    cells: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    reasons: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for result in run.ordered:
        operator, _, dtype = result.series.split("/")
        kind = "known" if run.known.reason_for(result) else "failed" if result.outcome in FAILURES else result.outcome
        cells[operator][dtype][kind] += 1
        if result.outcome is Outcome.UNSUPPORTED:
            reasons[operator, dtype][result.message] += 1
    failures: dict[tuple[str, str], list[tuple[Group, str, str]]] = defaultdict(list)
    for group in run.groups:
        operator, _, dtype = group.series.split("/")
        command = "" if group.known else replay_command(run.backend, folder / group.slug)
        failures[operator, dtype].append((group, _case(run, group).describe(), command))
    types = Counter(dtype for row in cells.values() for dtype in row)
    values = {"cells": cells, "types": [dtype for dtype, _ in types.most_common()], "reasons": reasons}
    return render(__name__.rpartition(".")[0], "report.html", run=run, failures=failures, **values)
