"""Holds results to what is expected of them: first their type, then their shape, then their values."""

from collections.abc import Sequence
from enum import auto
from typing import Any

import numpy as np
from attrs import evolve, field, frozen

from nnworkloads.conformance.expectation import Expectation, Expected
from nnworkloads.conformance.rounding import RoundingEvidence, examine
from nnworkloads.conformance.sample import float_format
from nnworkloads.errors import InvalidArgumentError
from nnworkloads.graph.graph import Graph, Layer, Tensor
from nnworkloads.shapes.choice import Choice
from nnworkloads.shapes.dtypes import Array
from nnworkloads.shapes.tensor import TensorInfo, format_shape


class Cause(Choice):
    """Why a case failed. Failures of one operator and type with the same cause most likely share a bug."""

    SUPPORT_CHECK = auto()  # `declines` raised an error.
    COMPILE = auto()  # It claimed support, and then failed to compile.
    RUN = auto()
    OUTPUT_COUNT = auto()
    TYPE = auto()
    SHAPE = auto()
    VALUES = auto()
    NOT_FINITE = auto()  # NaN or infinity stands where it should not, or is missing.
    BIAS = auto()
    STALE_STATE = auto()  # The inputs give the right result only in a first run.
    INPUT_CHANGED = auto()
    OUTPUT_OVERWRITTEN = auto()


@frozen
class Judgement:
    """`excess` is the largest error as a share of what is allowed, so that it is above 1 for wrong values."""

    cause: Cause | None = None
    message: str = ""
    excess: float = 0.0
    rounding: RoundingEvidence = field(factory=RoundingEvidence)

    @property
    def passed(self) -> bool:
        return self.cause is None


def judge(subject: Layer | Graph, inputs: Sequence[Array], actual: Sequence[Array]) -> Judgement:
    """Whether `actual` holds right outputs of a layer or of a short static graph.

    A layer takes an array for each input, or for each distinct one that is no constant. Raises `UnsupportedError` if
    there is no reference result, or no error bound.
    """
    graph = subject
    if isinstance(graph, Layer):
        fed = tuple(dict.fromkeys(tensor for tensor in graph.inputs if tensor.info.value is None))
        if len(inputs) == len(graph.inputs):
            inputs = list(map(dict(zip(graph.inputs, inputs)).__getitem__, fed))
        graph = Graph(fed, graph.outputs, (graph,))
    if len(inputs) != len(graph.inputs):
        raise InvalidArgumentError(f"expected {len(graph.inputs)} input arrays, not {len(inputs)}")
    for tensor, array in zip(graph.inputs, inputs):
        tensor.info.with_value(array)  # Raises if it does not fit.
    return failed_if_biased(compare(graph.outputs, Expectation(graph)(list(map(np.asarray, inputs))), actual))


def failed_if_biased(judgement: Judgement) -> Judgement:
    """The judgement, turned into a failure if its results are all within a step, but biased."""
    bias = judgement.passed and judgement.rounding.bias()
    return evolve(judgement, cause=Cause.BIAS, message=bias) if bias else judgement


def compare(outputs: Sequence[Tensor], expected: Sequence[Expected], actual: Sequence[Array]) -> Judgement:
    if not isinstance(actual, list | tuple) or len(actual) != len(outputs):
        given = len(actual) if isinstance(actual, list | tuple) else f"a {type(actual).__name__}"
        return Judgement(Cause.OUTPUT_COUNT, f"expected a list of {len(outputs)} outputs, and got {given}")
    excess, evidence = 0.0, RoundingEvidence()
    for index, (tensor, wanted, array) in enumerate(zip(outputs, expected, actual)):
        info, name = tensor.info, f"output {index}"
        if not isinstance(array, np.ndarray | np.generic) or array.dtype != info.dtype.numpy:
            given = str(getattr(array, "dtype", type(array).__name__))
            return Judgement(Cause.TYPE, f"{name} is {given}, and should be {info.dtype.numpy}")
        if array.shape != info.shape:
            return Judgement(Cause.SHAPE, f"{name} is {format_shape(array.shape)}, and should be {info}")
        with np.errstate(all="ignore"):
            judgement = _compare_values(name, info, wanted, np.asarray(array))
        if not judgement.passed:
            return judgement
        excess, evidence = max(excess, judgement.excess), evidence + judgement.rounding
    return Judgement(excess=excess, rounding=evidence)


def _compare_values(name: str, info: TensorInfo, expected: Expected, actual: Array) -> Judgement:
    if expected.ideal is None:
        if actual.tobytes() == expected.reference.tobytes():
            return Judgement()
        if actual.dtype.kind in "iub":
            wrong = (actual != expected.reference) & ~np.asarray(expected.undefined)
            return _judgement(name, actual, expected.reference, wrong, np.where(wrong, np.inf, 0), None)
        ideal = low = high = _parts(expected.reference)
    else:
        ideal, low, high = map(_parts, (expected.ideal, expected.low, expected.high))
    values, undefined = _parts(actual), np.asarray(expected.undefined)
    undefined = undefined[..., None] if actual.dtype.kind == "c" else undefined
    wrong = ~((values >= low) & (values <= high) | undefined)
    if info.quantization is None and wrong.any():
        wrong &= ~_is_excused(info, expected, values, ideal, low, high)
    if expected.is_moved:
        wrong |= (ideal == 0) & (np.signbit(ideal) != np.signbit(values))
    excess = np.abs(values - ideal) / np.where(values > ideal, high - ideal, ideal - low)
    excess = np.where(wrong, np.where(excess > 1, excess, np.inf), np.where(excess <= 1, excess, 0))
    judgement = _judgement(name, values, ideal, wrong, excess, None if expected.ideal is None else (low, high))
    if expected.rounding is None:
        return judgement
    telling, *details = expected.rounding
    return evolve(judgement, rounding=examine(values, ideal, expected.reference, telling & ~undefined, *details))


def _parts(array: Any) -> Array:
    """As float64, with a last axis for the two parts of complex numbers."""
    array = np.asarray(array)
    return np.asarray(np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array, np.float64)


def _is_excused(info: TensorInfo, expected: Expected, values: Array, ideal: Array, low: Array, high: Array) -> Any:
    """The rules for floats at the ends of their range, and beyond."""
    limits = float_format(info)
    most, tiny = float(limits.max), float(limits.tiny)
    excused = np.isnan(ideal) & np.isnan(values)
    excused |= (values == np.inf) & (high > most) | (values == -np.inf) & (low < -most)
    excused |= (np.abs(ideal) < tiny) & (values == 0)
    if not expected.is_moved:  # TFLite's kernels clamp to the finite range when they have no activation.
        excused |= (values == most) & (high >= most) | (values == -most) & (low <= -most)
    if expected.clamp:
        bottom, top = np.clip(expected.clamp, -most, most)
        excused |= np.isnan(ideal) & ((values <= bottom) & (values >= expected.clamp[0]))
        excused |= np.isnan(ideal) & ((values >= top) & (values <= expected.clamp[1]))
    return excused


def _judgement(
    name: str, values: Array, ideal: Array, wrong: Array, excess: Array, allowed: tuple[Array, Array] | None
) -> Judgement:
    if not wrong.any():
        return Judgement(excess=float(excess.max(initial=0)))
    place = np.unravel_index(np.argmax(excess), excess.shape)
    is_finite = (np.isfinite(values) & np.isfinite(ideal))[wrong].any()
    message = (
        f"{name}: {np.count_nonzero(wrong)} of {wrong.size} values are wrong; "
        f"at {format_shape(map(int, place))} it is {_shown(values[place])}, and should be {_shown(ideal[place])}"
    )
    if allowed and np.isfinite(ideal[place]):
        message += " (from {} to {})".format(*(_shown(np.broadcast_to(end, ideal.shape)[place]) for end in allowed))
    return Judgement(Cause.VALUES if is_finite else Cause.NOT_FINITE, message, float(excess[place]))


def _shown(value: Any) -> str:
    return f"{value:.9g}" if value.dtype.kind == "f" else str(value)
