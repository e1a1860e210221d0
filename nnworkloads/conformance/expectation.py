"""The results that a graph may give: for each element, the true value and the interval around it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from attrs import define

from nnworkloads.conformance.oracle import Oracle, is_real, to_real, to_steps
from nnworkloads.conformance.sample import Sample, float_format
from nnworkloads.conformance.tolerances import tolerance_of
from nnworkloads.descriptors.options import FusedActivation
from nnworkloads.errors import UnsupportedError
from nnworkloads.graph.graph import Graph, Layer, Tensor
from nnworkloads.shapes.dtypes import FLOATS, QUANTIZED, Array, DataType
from nnworkloads.shapes.tensor import TensorInfo

_NOISE = 1e-6  # Steps that float64 may be off by.


@define
class Expected:
    """One tensor. `reference` is a right result in its own type, and the others are in float64, in stored units.

    Without `ideal`, the result must equal `reference`.
    """

    reference: Array
    ideal: Array | None = None
    low: Any = None
    high: Any = None
    undefined: Any = False
    is_moved: bool = False  # Whether even infinities and the sign of zero must be kept.
    clamp: tuple[float, float] | None = None  # The bounds of a fused activation, which NaN may turn into.
    rounding: tuple[Any, ...] | None = None  # What `rounding.examine` needs, if this layer alone made the error.


class Expectation:
    """Prepares once what gives a static graph's expected outputs for any inputs."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._steps = graph, [_Step(layer) for layer in graph.layers]

    def __call__(self, inputs: Sequence[Array]) -> list[Expected]:
        known = {tensor: Expected(array) for tensor, array in zip(self._graph.inputs, inputs, strict=True)}

        def held_by(tensors: Sequence[Tensor]) -> list[Expected]:
            return [known.get(tensor) or Expected(np.asarray(tensor.info.value)) for tensor in tensors]

        with np.errstate(all="ignore"):
            for step in self._steps:
                known.update(zip(step.layer.outputs, step(held_by(step.layer.inputs))))
        return held_by(self._graph.outputs)


class _Step:
    def __init__(self, layer: Layer) -> None:
        self.layer, self.row = layer, tolerance_of(layer)
        self.oracle = Oracle(layer.descriptor, layer.input_infos, layer.output_infos)

    @cached_property
    def _copies(self) -> bool:
        """Whether each result is one of the stored inputs."""
        infos = (*self.oracle.inputs, *self.oracle.outputs)
        return self.row.copies and len({info.quantization for info in infos if info.dtype in QUANTIZED}) < 2

    def _is_exact(self, info: TensorInfo) -> bool:
        if info.dtype in QUANTIZED:
            clamps = self.oracle.clamps or self.oracle.op.name == "Activation"
            return (self._copies and not clamps) or self.oracle.op.name in ("Cast", "Bitcast", "Transpose", "Constant")
        if info.dtype in FLOATS or info.dtype is DataType.COMPLEX64:
            return self.row.error is None
        return not (is_real(info) and self.oracle.op.name == "Quantize")

    def __call__(self, given: Sequence[Expected]) -> list[Expected]:
        oracle, row, stored = self.oracle, self.row, [item.reference for item in given]
        if not any(info.size for info in oracle.outputs):
            return [Expected(np.zeros(info.static_shape, info.dtype.numpy)) for info in oracle.outputs]
        is_certain, is_exact = all(item.ideal is None for item in given), list(map(self._is_exact, oracle.outputs))
        if is_certain and all(is_exact):
            return self._exact(stored)
        if not is_certain and (row.carry is None or not all(map(is_real, oracle.outputs))):
            raise UnsupportedError(f"no error bound carries through {self.layer.operator}: judge it on its own")
        needs_reference = row.steps or any(
            info.dtype in QUANTIZED or exact for info, exact in zip(oracle.outputs, is_exact)
        )
        references = oracle.stored(*stored) if needs_reference else None
        inputs = oracle.reals([item.reference if item.ideal is None else item.ideal for item in given])
        outputs = list(map(to_real, references, oracle.outputs)) if row.steps and references else oracle.ideal(*inputs)
        ranges = [
            None if item.ideal is None else (to_real(np.asarray(item.low), info), to_real(np.asarray(item.high), info))
            for item, info in zip(given, oracle.meanings)
        ]
        results = []
        for index, info in enumerate(oracle.outputs):
            sample = Sample(oracle, inputs, outputs, index)
            ends = row.carry(sample, ranges) if row.carry and not is_certain else (sample.y, sample.y)
            if is_certain and is_exact[index] and references:
                results.append(Expected(references[index]))
            elif info.quantization and references:
                results.append(self._in_steps(sample, ends, references[index], is_certain))
            else:
                results.append(self._in_floats(sample, ends))
            if row.undefined and (not is_exact[index] or row.steps):
                results[-1].undefined = results[-1].undefined | np.asarray(row.undefined(sample))
        return results

    def _exact(self, stored: Sequence[Array]) -> list[Expected]:
        oracle, row = self.oracle, self.row
        references = oracle.stored(*stored)
        is_moved = row.copies and row.undefined is None and not oracle.clamps
        results = [Expected(reference, is_moved=is_moved) for reference in references]
        if oracle.op.name == "Comparison" and oracle.inputs[0].quantization:
            # TFLite compares quantised values only to the nearest 1/256.
            results[0].undefined = references[0] != oracle.ideal(*oracle.reals(stored))[0]
        elif oracle.clamps and oracle.outputs[0].dtype in FLOATS:
            results[0].undefined = np.isnan(references[0])
        if row.undefined and (oracle.outputs[0].dtype in FLOATS or oracle.op.name == "Cast"):
            outputs = list(map(to_real, references, oracle.outputs))
            results[0].undefined |= row.undefined(Sample(oracle, oracle.reals(stored), outputs, 0))
        if oracle.activation:
            results[0].clamp = oracle.activation.range
        return results

    def _in_floats(self, sample: Sample, ends: tuple[Array, Array]) -> Expected:
        info, clamp = sample.info, self.oracle.clamp
        error = self.row.error(sample) if self.row.error else 0.0
        is_finite = np.isfinite(sample.y)
        undefined = is_finite & ~np.isfinite(error)
        error = np.where(is_finite, error, 0) + float(float_format(info).tiny)
        ideal = clamp(sample.y)
        reference = np.asarray(ideal.astype(info.dtype.numpy))
        if info.dtype is DataType.COMPLEX64:
            error = error * (1 + 1j)
        bounds = self.oracle.activation.range if self.oracle.activation else None
        return Expected(reference, ideal, clamp(ends[0] - error), clamp(ends[1] + error), undefined, clamp=bounds)

    def _in_steps(self, sample: Sample, ends: tuple[Array, Array], reference: Array, is_certain: bool) -> Expected:
        info, row = sample.info, self.row
        steps = row.steps(sample) if row.steps else 0 if self._copies else 1
        true, usual = to_steps(sample.y, info), reference.astype(np.float64)
        low, high = (true, true) if is_certain else (to_steps(end, info) for end in ends)
        bottom, top = np.clip(_clamp_of(self.oracle.activation, info), *info.dtype.range)
        # A result may also be near the reference's, unless it is surely saturated.
        near = np.where((true < bottom - steps) | (true > top + steps), 0, steps)
        low = np.minimum(np.minimum(np.ceil(low - steps - _NOISE), np.floor(low + _NOISE)), usual - near)
        high = np.maximum(np.maximum(np.floor(high + steps + _NOISE), np.ceil(high - _NOISE)), usual + near)
        low, high = np.clip(low, np.floor(bottom), np.floor(top)), np.clip(high, np.ceil(bottom), np.ceil(top))
        expected = Expected(reference, np.asarray(np.clip(true, bottom, top)), low, high, ~(np.abs(true) < 2**31))
        if is_certain and steps == 1:
            is_quantized = sample.oracle.inputs[0].quantization is not None
            multiplier = row.multiplier(sample) if row.multiplier and is_quantized and not self._is_per_axis else None
            telling = (true > bottom + 0.5) & (true < top - 0.5)
            expected.rounding = telling, to_steps(np.zeros(()), info), multiplier, row.slack * is_quantized
        return expected

    @cached_property
    def _is_per_axis(self) -> bool:
        return self.oracle.inputs[0].is_per_axis or self.oracle.outputs[0].is_per_axis


def _clamp_of(activation: FusedActivation | None, info: TensorInfo) -> Array:
    return to_steps(np.array(activation.range), info) if activation else np.array([-np.inf, np.inf])
