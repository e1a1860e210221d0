"""What a layer should give: in float64 on real numbers, and as the reference backend stores it."""

from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np

from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.descriptors.indexing import GatherQueueDescriptor
from nnworkloads.descriptors.joining import PadQueueDescriptor
from nnworkloads.descriptors.options import FusedActivation
from nnworkloads.dispatch.backend import Executable, Options
from nnworkloads.dispatch.registry import get_backend
from nnworkloads.errors import UnsupportedError
from nnworkloads.graph.graph import Graph, Layer, Tensor
from nnworkloads.shapes.dtypes import FLOATS, Array, DataType
from nnworkloads.shapes.tensor import TensorInfo

_Op = TypeVar("_Op", bound=QueueDescriptor)

REFERENCE = "CpuRef.numpy"
CONVOLUTIONS = ("Convolution2d", "Convolution3d", "DepthwiseConvolution2d", "TransposeConvolution2d")
DOT_PRODUCTS = (*CONVOLUTIONS, "FullyConnected", "BatchMatMul")


def altered(op: _Op, **parameters: object) -> _Op:
    return type(op)(**op.parameters | parameters)


def is_real(info: TensorInfo) -> bool:
    """Whether a tensor stands for real numbers, unlike indices, booleans and plain integers."""
    return info.quantization is not None or info.dtype in FLOATS


def grid(info: TensorInfo) -> tuple[Array | float, Array | int]:
    """The scales and zero points, which broadcast against the tensor."""
    if info.quantization is None or not info.is_per_axis:
        return info.scale, info.zero_point
    shape = (-1,) + (1,) * (info.rank - 1 - (info.quantization.axis or 0))
    return np.reshape(info.quantization.scales, shape), np.reshape(info.quantization.zero_points, shape)


def to_real(stored: Array, info: TensorInfo) -> Array:
    if info.quantization is None:
        return stored.astype(np.float64) if info.dtype in FLOATS else stored
    scale, zero_point = grid(info)
    return np.asarray((stored.astype(np.float64) - zero_point) * scale)


def to_steps(real: Array, info: TensorInfo) -> Array:
    """Real numbers in the units that the tensor stores, not yet rounded or saturated."""
    if info.quantization is None:
        return real
    scale, zero_point = grid(info)
    return np.asarray(real / scale + zero_point)


class Oracle:
    """Runs one layer. Both ways take an array for every input, constants too."""

    def __init__(self, op: QueueDescriptor, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> None:
        self.op, self.inputs, self.outputs = op, inputs, outputs
        self.meanings = _as_summed(inputs) if op.name in DOT_PRODUCTS else inputs
        if op.name == "Cast":  # It converts stored values.
            self.meanings = [TensorInfo(info.shape, info.dtype.numpy) for info in inputs]
        self.activation: FusedActivation | None = op.parameters.get("fused_activation")
        self.clamps = self.activation not in (None, FusedActivation.NONE)

    @cached_property
    def stored(self) -> Executable:
        return _compile(self.op, self.inputs, self.outputs)

    @cached_property
    def ideal(self) -> Executable:
        """Maps real numbers to real numbers, before any fused activation."""
        op = self.op if self.activation is None else altered(self.op, fused_activation=FusedActivation.NONE)
        if op.name == "Cast" and self.outputs[0].dtype is DataType.COMPLEX64:
            return lambda x: [np.asarray(x, np.complex128)]
        if op.name in ("Quantize", "Dequantize", "Cast"):
            return lambda x: [np.asarray(np.real(x), np.float64)]
        if op.name == "EmbeddingLookup":
            op = GatherQueueDescriptor()
        elif isinstance(op, PadQueueDescriptor) and op.pad_value is not None:
            op = altered(op, pad_value=(op.pad_value - self.inputs[0].zero_point) * self.inputs[0].scale)
        return _compile(op, list(map(_widened, self.meanings)), list(map(_widened, self.outputs)))

    def reals(self, arrays: Sequence[Array]) -> list[Array]:
        """What the stored inputs stand for."""
        return list(map(to_real, arrays, self.meanings))

    def clamp(self, real: Array) -> Array:
        """Applies the fused activation."""
        return np.asarray(np.clip(real, *self.activation.range)) if self.activation and self.clamps else real


def _as_summed(inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
    """A stored bias is added to the accumulator as it is, whatever scale it states."""
    x, weights, *biases = inputs
    if x.quantization is None:
        return inputs
    scales = np.multiply(weights.quantization.scales if weights.quantization else [1.0], x.scale)
    if weights.quantization is None:
        weights = TensorInfo(weights.shape, weights.dtype, scale=1.0)
    biases = [
        TensorInfo(bias.shape, bias.dtype, scale=scales, axis=bias.rank - 1) if len(scales) in (1, bias.size) else bias
        for bias in biases
    ]
    return x, weights, *biases


def _widened(info: TensorInfo) -> TensorInfo:
    return TensorInfo(info.shape, DataType.FLOAT64) if is_real(info) else info


def _compile(op: QueueDescriptor, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> Executable:
    reference = get_backend(REFERENCE)
    sources, results = (tuple(Tensor("", info) for info in infos) for infos in (inputs, outputs))
    layer = Layer(op.name, op, sources, results)
    if reasons := reference.declines(layer):
        raise UnsupportedError(f"there is no reference result for {layer.operator}: {'; '.join(reasons)}")
    return reference.compile(Graph(sources, results, (layer,)), Options())
