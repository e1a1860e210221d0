"""What is done with each kind of file. A trial names its outcome, or raises."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import nnworkloads as nw
from nnworkloads.conformance import Outcome, Result, build_case, case_ids, run_case
from nnworkloads.conformance.reporting.known import KnownFailures
from nnworkloads.conformance.reporting.outputs import as_junit
from nnworkloads.conformance.reporting.report import Run, changes, read_results
from nnworkloads.conformance.reporting.reproducer import load_reproducer
from nnworkloads.dispatch.samples import example_sizes
from nnworkloads.dispatch.target import multiply_accumulates
from nnworkloads.formats.arrays import read_arrays
from tools.fuzz.document_mutants import SEPARATOR

# A larger model is not wrong, but would only keep the fuzzer waiting.
_RUN_BYTES = 1 << 22
_RUN_WORK = 1 << 26


def try_model(data: bytes, backends: str | None = None) -> str:
    """Reads and checks a model. One that is not invalid is held to a target, and run."""
    graph = nw.load(data)
    report = nw.check(graph)
    json.dumps([str(report), report.as_dict()], allow_nan=False)
    if report.errors:
        return "invalid"
    target = nw.check_target(graph, "CpuAcc.armnn")
    json.dumps([str(target), target.as_dict()], allow_nan=False)
    if _is_tedious(graph, example_sizes(graph, report) or {}):
        return "valid, too large to try"
    with nw.compile(graph, backends, threads=1) as session:
        session.run(nw.random_inputs(graph))
        str(session.placement)
    return "ran"


def try_table(data: bytes) -> str:
    with _saved(data) as path:
        table = nw.SupportTable.load(path)
    for layer in _layers():
        table.declines(layer)
    return "read"


def try_known_failures(data: bytes) -> str:
    with _saved(data) as path:
        known = KnownFailures.load(path)
    as_junit(Run(backend="Npu", level="quick", seed=0, known=known, results=_results(), complete=True))
    return "read"


def try_report(data: bytes) -> str:
    with _saved(data) as path:
        _, results = read_results(path)
    changes(results, {result.id: result for result in _results()})
    return "read"


def try_reproducer(data: bytes) -> str:
    document, _, arrays = data.partition(SEPARATOR)
    with _saved(document, "case.json") as path:
        path.with_name("data.npz").write_bytes(arrays)
        case = load_reproducer(path)
    if _is_tedious(case.graph, {}):
        return "valid, too large to try"
    return str(run_case(case, nw.get_backend("CpuAcc"), nw.Options(threads=1)).outcome)


def try_arrays(data: bytes) -> str:
    read_arrays(data, "the mutant")
    return "read"


def _is_tedious(graph: nw.Graph, sizes: dict[str, int]) -> bool:
    """Whether it is large, but not so large that it must be refused."""
    infos = [tensor.info.bind(sizes) for tensor in (*graph.inputs, *graph.producers)]
    largest = max((info.spanned_bytes for info in infos if info.is_static), default=0)
    work = sum(multiply_accumulates(layer, sizes) for layer in graph.layers)
    return largest <= nw.CAPS.tensor_bytes and (largest > _RUN_BYTES or work > _RUN_WORK)


@contextmanager
def _saved(data: bytes, name: str = "mutant") -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(data)
        yield Path(folder, name)


@cache
def _layers() -> list[nw.Layer]:
    """One of each operator."""
    ids = {id.partition("/")[0]: id for id in case_ids("quick")}
    return [build_case(id).graph.layers[0] for id in ids.values()]


@cache
def _results() -> list[Result]:
    return [Result(id, Outcome.CRASHED, None, "it died") for id in list(case_ids("quick"))[:90:15]]
