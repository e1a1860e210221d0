"""What a generator works with: it draws tensors with their data, and applies layers to them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnworkloads.conformance.cases import data
from nnworkloads.conformance.cases.data import ANYTHING, Values
from nnworkloads.conformance.cases.draw import Draw
from nnworkloads.conformance.oracle import DOT_PRODUCTS, Oracle, altered, to_real
from nnworkloads.descriptors import catalog
from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.descriptors.findings import Report
from nnworkloads.descriptors.options import FusedActivation
from nnworkloads.graph.builder import GraphBuilder
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dtypes import QUANTIZED, Array, DataType
from nnworkloads.shapes.tensor import Quantization, TensorInfo

RUNS = (0, 1)


def shape_of(tensor: Tensor) -> tuple[int, ...]:
    return tensor.info.static_shape


class Sketch(Draw):
    """A case in the making. `operator`, `variant` and `dtype` say which one the generator is asked for."""

    def __init__(
        self, operator: str, variant: str, dtype: DataType, number: int, seed: int, edits: Mapping[str, int] | None
    ) -> None:
        super().__init__(f"{seed}/{operator}/{variant}/{dtype}", number, edits)
        self.operator, self.variant, self.dtype, self.is_quantized = operator, variant, dtype, dtype in QUANTIZED
        self.builder = GraphBuilder()
        self.feeds: dict[Tensor, list[Array]] = {}
        self.descriptors: list[QueueDescriptor] = []
        self.outputs: tuple[Tensor, ...] = ()
        self._makers: dict[Tensor, tuple[Oracle, Sequence[Tensor], int]] = {}
        self._reals: dict[Tensor, list[Array]] = {}

    @property
    def dyadic(self) -> bool:
        """Whether all scales are powers of two, which makes rounding ties common."""
        return not self.shared_flag("any scales", 0.8)

    @property
    def faint(self) -> bool:
        """Whether quantised data stays near its zero point, which makes multipliers exceed 1."""
        return self.shared_flag("faint", 0.1)

    def descriptor(self, **parameters: Any) -> QueueDescriptor:
        """The case's operator, for a generator that serves several."""
        return getattr(catalog, f"{self.operator}QueueDescriptor")(**parameters)  # type: ignore[no-any-return]

    def activation(self) -> FusedActivation:
        return self.pick("activation", list(FusedActivation), (6, 2, 1, 2))

    def quantization(self, name: str, values: Values = ANYTHING, dtype: DataType | None = None) -> Quantization:
        return data.input_quantization(self, name, dtype or self.dtype, values, self.dyadic)

    def tensor(
        self,
        name: str,
        shape: Sequence[int],
        values: Values = ANYTHING,
        *,
        dtype: DataType | None = None,
        quantization: Quantization | None = None,
        bounds: tuple[float, float] | None = None,
        constant: bool = False,
        style: str | None = None,
    ) -> Tensor:
        """An input or a constant of the case's type. `bounds` are on the stored values less the zero point."""
        kind, name = dtype or self.dtype, self._unique(name)
        if quantization is None and kind in QUANTIZED:
            quantization = self.quantization(name, values, kind)
        zero_point = quantization.zero_points[0] if quantization else 0
        limits = bounds or data.bounds_of(self, name, kind, values, zero_point)
        style = style or ("few" if kind in QUANTIZED and self.faint else None)

        def make(label: str, plain: bool) -> Array:
            details = {"zero_point": zero_point, "plain": plain, "style": style}
            return data.stored_values(self, label, math.prod(shape), kind, limits, values, **details)  # type: ignore[arg-type]

        if constant:
            return self.constant(name, make(name, self.flag(f"{name} plain", 0.6)).reshape(shape), kind, quantization)
        arrays = [make(f"{name} in run {run}", run > 0).reshape(shape) for run in RUNS]
        return self._input(name, TensorInfo(shape, kind, quantization), arrays)

    def like(self, name: str, other: Tensor, shape: Sequence[int], values: Values = ANYTHING) -> Tensor:
        """A second operand with the type and quantisation of the first, which is sometimes a constant."""
        info, constant = other.info, self.flag(f"{name} constant", 0.2)
        return self.tensor(name, shape, values, dtype=info.dtype, quantization=info.quantization, constant=constant)

    def made(
        self,
        name: str,
        make: Callable[[str], ArrayLike],
        dtype: DataType,
        constant: bool = False,
        quantization: Quantization | None = None,
    ) -> Tensor:
        """A tensor whose values, such as indices, come from a function of a label for its decisions."""
        name = self._unique(name)
        if constant:
            return self.constant(name, np.asarray(make(name)).astype(dtype.numpy), dtype, quantization)
        arrays = [np.asarray(make(f"{name} in run {run}")).astype(dtype.numpy, order="C") for run in RUNS]
        return self._input(name, TensorInfo(arrays[0].shape, dtype, quantization), arrays)

    def constant(
        self, name: str, value: ArrayLike, dtype: DataType, quantization: Quantization | None = None
    ) -> Tensor:
        array = np.array(value, dtype.numpy, order="C")
        array.flags.writeable = False
        return Tensor(name, TensorInfo(array.shape, dtype, quantization, value=array))

    def keeping(self, op: QueueDescriptor, *inputs: Tensor, outputs: Sequence[TensorInfo] | None = None) -> Tensor:
        """Adds a layer whose outputs are as inferred or as given, and returns the first."""
        self.outputs = self.builder.add_layer(op, inputs, outputs=outputs)
        self.descriptors.append(op)
        oracle = Oracle(op.general(), [tensor.info for tensor in inputs], [tensor.info for tensor in self.outputs])
        self._makers |= {tensor: (oracle, inputs, index) for index, tensor in enumerate(self.outputs)}
        return self.outputs[0]

    def layer(
        self,
        op: QueueDescriptor,
        *inputs: Tensor,
        dtype: DataType | None = None,
        quantization: Quantization | None = None,
    ) -> Tensor:
        """Adds a layer with one output. Unless it is given, the output's quantisation is fitted to the results."""
        if not self.is_quantized and dtype is None:
            return self.keeping(op, *inputs)
        infos = tuple(tensor.info for tensor in inputs)
        inferred, findings = op.apply(infos)
        if inferred is None:
            Report.of(findings, {}).raise_if_invalid()
        assert inferred is not None
        output = TensorInfo(inferred[0].shape, dtype or inferred[0].dtype, quantization)
        if quantization is None and output.dtype in QUANTIZED:
            output = TensorInfo(output.shape, output.dtype, self.fitted(op, inputs, output))
        return self.keeping(op, *inputs, outputs=[output])

    def fitted(self, op: QueueDescriptor, inputs: Sequence[Tensor], output: TensorInfo) -> Quantization:
        """A quantisation for the layer's results."""
        oracle = Oracle(op.general(), [tensor.info for tensor in inputs], [output])
        results = np.concatenate([self._ideal(oracle, inputs, run)[0].ravel() for run in RUNS])
        # Converters fit the range to the activation, but then a kernel that forgot it would still be right.
        if oracle.activation and self.flag("range of the activation", 0.4):
            results = oracle.clamp(results)
        return data.calibrated(self, output.dtype, results, self.dyadic, _least_scale(oracle, output.dtype))

    def either(self, op: QueueDescriptor, *inputs: Tensor) -> Tensor:
        """Adds a layer that may rescale its input, and mostly does not, as most engines require."""
        if self.is_quantized and self.flag("rescaled", 0.3):
            return self.layer(op, *inputs)
        if self.is_quantized and "rescale" in op.parameters and self.flag("rescale off"):
            op = altered(op, rescale=False)
        return self.keeping(op, *inputs)

    def _input(self, name: str, info: TensorInfo, arrays: list[Array]) -> Tensor:
        tensor = self.builder.input(name, info)
        self.feeds[tensor] = arrays
        return tensor

    def _ideal(self, oracle: Oracle, inputs: Sequence[Tensor], run: int) -> Sequence[Array]:
        return oracle.ideal(*(self._real(tensor, info)[run] for tensor, info in zip(inputs, oracle.meanings)))

    def _real(self, tensor: Tensor, meaning: TensorInfo) -> list[Array]:
        if tensor not in self._reals:
            if tensor.info.value is not None:
                reals = [to_real(tensor.info.value, meaning)] * len(RUNS)
            elif tensor in self.feeds:
                reals = [to_real(array, meaning) for array in self.feeds[tensor]]
            else:
                oracle, inputs, index = self._makers[tensor]
                reals = [oracle.clamp(self._ideal(oracle, inputs, run)[index]) for run in RUNS]
                if meaning.dtype in QUANTIZED:
                    low, high = to_real(np.array(meaning.dtype.range), meaning)
                    reals = [np.asarray(np.clip(real, low, high)) for real in reals]
            self._reals[tensor] = reals
        return self._reals[tensor]


def _least_scale(oracle: Oracle, dtype: DataType) -> float:
    """Keeps the multiplier from the inputs' steps to the output's within what fixed-point kernels are made for."""
    op, inputs = oracle.op, oracle.inputs
    scales = [max(info.quantization.scales) for info in inputs if info.dtype in QUANTIZED and info.quantization]
    if op.name in DOT_PRODUCTS or op.parameters.get("operation") == "mul":
        return scales[0] * scales[1] / 32
    widening = 1 << 8 * max(dtype.numpy.itemsize - inputs[0].dtype.numpy.itemsize, 0)
    return max(scales, default=2.0**-20) / 32 / widening
