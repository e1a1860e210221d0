"""Runs one case on one backend, in this process, with no fallback and no rewrites."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import auto
from typing import Any

import numpy as np
from attrs import evolve, field, frozen

from nnworkloads.conformance.cases import Case
from nnworkloads.conformance.expectation import Expectation, Expected
from nnworkloads.conformance.judging import Cause, Judgement, compare, failed_if_biased
from nnworkloads.conformance.rounding import RoundingEvidence
from nnworkloads.dispatch.backend import Backend, Executable, Options
from nnworkloads.dispatch.registry import get_backend
from nnworkloads.errors import Error
from nnworkloads.shapes.choice import Choice
from nnworkloads.shapes.dtypes import Array

_GUARD = 64  # Bytes on each side of an input. They are all ones, which is NaN if they are read as floats.
_ONE_THREAD = Options(threads=1)


class Outcome(Choice):
    PASSED = auto()
    FAILED = auto()
    UNSUPPORTED = auto()
    CRASHED = auto()
    TIMED_OUT = auto()


@frozen
class Result:
    """What became of one case. Only a failure has a `cause`."""

    id: str
    outcome: Outcome = field(converter=Outcome)
    cause: Cause | None = None
    message: str = ""
    rounding: RoundingEvidence = field(factory=RoundingEvidence)

    @property
    def series(self) -> str:
        """`operator/variant/type`."""
        return self.id.rpartition("/")[0]

    def as_dict(self) -> dict[str, Any]:
        rounding = self.rounding.as_dict() if self.rounding.count else None
        return {
            "id": self.id,
            "outcome": self.outcome,
            "cause": self.cause,
            "message": self.message,
            "rounding": rounding,
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Result":
        cause, rounding = data["cause"] and Cause(data["cause"]), RoundingEvidence(**data["rounding"] or {})
        return cls(data["id"], data["outcome"], cause, data["message"], rounding)


class _Failure(Exception):
    def __init__(self, cause: Cause, message: str) -> None:
        self.judgement = Judgement(cause, message)


def run_case(case: Case, backend: Backend | str, options: Options = _ONE_THREAD) -> Result:
    """Compiles the case once, and runs it on each set of inputs and then on the first again."""
    backend = get_backend(backend)
    try:
        for layer in case.graph.layers:
            if reasons := _attempt(Cause.SUPPORT_CHECK, backend.declines, layer):
                text = reasons if isinstance(reasons, str) else "; ".join(reasons)
                return Result(case.id, Outcome.UNSUPPORTED, None, text)
        judgement = _check(case, backend, options)
    except _Failure as failure:
        judgement = failure.judgement
    outcome = Outcome.PASSED if judgement.passed else Outcome.FAILED
    return Result(case.id, outcome, judgement.cause, judgement.message, judgement.rounding)


def expected_outputs(case: Case) -> list[list[Expected]]:
    """For each run and each output, a right result and the interval of those that are accepted."""
    return list(map(Expectation(case.graph), case.runs))


def _attempt(cause: Cause, function: Any, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        stage = {Cause.COMPILE: "it claimed support, and then failed to compile", Cause.RUN: "it failed to run"}
        raise _Failure(cause, f"{stage.get(cause, 'its support check failed')}: {text}") from error


def _check(case: Case, backend: Backend, options: Options) -> Judgement:
    graph, expected = case.graph, expected_outputs(case)
    constants = [t for layer in graph.layers for t in layer.inputs if t.info.value is not None]
    originals = [np.asarray(tensor.info.value).tobytes() for tensor in constants]
    executable: Executable = _attempt(Cause.COMPILE, backend.compile, graph, options)
    # New data arrives in the same buffers, as from a camera. The last run has others, off a vector's alignment.
    buffers = [_Buffer(array, 0) for array in case.runs[0]]
    schedule = [(run, buffers) for run in range(len(case.runs))] + [(0, [_Buffer(array, 1) for array in case.runs[0]])]
    earlier: list[tuple[Array, bytes]] = []
    first: list[Any] = []
    evidence = RoundingEvidence()
    for turn, (run, buffers) in enumerate(schedule):
        actual = _attempt(Cause.RUN, executable, *map(_Buffer.filled, buffers, case.runs[run]))
        if not all(buffer.is_intact() for buffer in buffers):
            raise _Failure(Cause.INPUT_CHANGED, "it wrote to an input, or next to one")
        if any(array.tobytes() != data for array, data in earlier):
            raise _Failure(Cause.OUTPUT_OVERWRITTEN, "an output changed after it was returned, during a later run")
        if turn > run and _fingerprint(actual) == first:
            continue
        judgement = compare(graph.outputs, expected[run], actual)
        if not judgement.passed:
            if turn and _passes_alone(case, backend, options, buffers, expected[run]):
                message = f"in run {turn + 1}, though the same inputs pass in a first run: {judgement.message}"
                raise _Failure(Cause.STALE_STATE, message)
            return judgement
        first = first or _fingerprint(actual)
        earlier += [(array, array.tobytes()) for array in actual]
        evidence += judgement.rounding if turn == run else RoundingEvidence()
    for tensor, original in zip(constants, originals):
        if np.asarray(tensor.info.value).tobytes() != original:
            raise _Failure(Cause.INPUT_CHANGED, f"it wrote to the constant {tensor.name!r}")
    return failed_if_biased(Judgement(rounding=evidence))


def _fingerprint(outputs: Any) -> list[Any]:
    arrays = outputs if isinstance(outputs, list | tuple) else ()
    return [(array.dtype, array.shape, array.tobytes()) for array in map(np.asarray, arrays)]


def _passes_alone(
    case: Case, backend: Backend, options: Options, buffers: Sequence["_Buffer"], expected: Sequence[Expected]
) -> bool:
    executable = _attempt(Cause.COMPILE, backend.compile, case.graph, options)
    return compare(case.graph.outputs, expected, _attempt(Cause.RUN, executable, *(b.array for b in buffers))).passed


class _Buffer:
    """Memory for one input, with a guard on each side."""

    def __init__(self, like: Array, offset: int) -> None:
        self._memory = np.full(like.nbytes + 4 * _GUARD, 0xFF, np.uint8)
        start = _GUARD + -self._memory.ctypes.data % _GUARD + offset * like.itemsize
        self.array: Array = np.ndarray(like.shape, like.dtype, self._memory, start)
        self._contents = b""

    def filled(self, values: Array) -> Array:
        self.array[...] = values
        self._contents = self._memory.tobytes()
        return self.array

    def is_intact(self) -> bool:
        return self._memory.tobytes() == self._contents


def pooled_rounding(results: Iterable[Result]) -> dict[str, RoundingEvidence]:
    """The evidence of all cases for each `operator/variant/type` whose results show their rounding."""
    pools: dict[str, RoundingEvidence] = defaultdict(RoundingEvidence)
    for result in results:
        if result.rounding.count and result.cause in (None, Cause.BIAS):
            pools[result.series] += result.rounding.as_one_case()
    return dict(pools)


def with_pooled_bias(results: Sequence[Result]) -> list[Result]:
    """The results, in which a bias that only a whole series shows fails the case that shows it most."""
    revised = {result.id: result for result in results}
    for series, evidence in pooled_rounding(results).items():
        if bias := evidence.bias():
            members = [result for result in results if result.series == series]
            if all(result.cause is not Cause.BIAS for result in members):
                passed = (result for result in members if result.outcome is Outcome.PASSED)
                worst = max(passed, key=lambda result: result.rounding.as_one_case().strays)
                message = f"over all {len(members)} cases of {series}, {bias}; no one case proves it"
                revised[worst.id] = evolve(worst, outcome=Outcome.FAILED, cause=Cause.BIAS, message=message)
    return list(revised.values())
