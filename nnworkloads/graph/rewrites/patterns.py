"""What several families of rules look for, or build."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from attrs import field, frozen
from numpy.typing import ArrayLike

from nnworkloads.descriptors import catalog as d
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.shapes.dtypes import Array, DataType
from nnworkloads.shapes.tensor import Quantization, TensorInfo

Binary = d.ElementwiseBinaryQueueDescriptor
ADD, SUB, MUL, DIV = (Binary(operation=d.BinaryOperation(name)) for name in ("add", "sub", "mul", "div"))

CONVOLUTIONS = d.Convolution2dQueueDescriptor, d.DepthwiseConvolution2dQueueDescriptor, d.Convolution3dQueueDescriptor
DOT_PRODUCTS = *CONVOLUTIONS, d.TransposeConvolution2dQueueDescriptor, d.FullyConnectedQueueDescriptor
# Each element of their results is one of an input's, or zero, if `only_moves` holds.
MOVERS = (
    d.ChannelShuffleQueueDescriptor,
    d.ConcatQueueDescriptor,
    d.DepthToSpaceQueueDescriptor,
    d.PadQueueDescriptor,
    d.Pooling2dQueueDescriptor,
    d.ReshapeQueueDescriptor,
    d.ResizeQueueDescriptor,
    d.SliceQueueDescriptor,
    d.SpaceToDepthQueueDescriptor,
    d.SplitterQueueDescriptor,
    d.StridedSliceQueueDescriptor,
    d.TransposeQueueDescriptor,
)

_Item = TypeVar("_Item")


@frozen(eq=False)
class Dequantized(Tensor):
    """A constant that remembers the quantised one from which it was folded."""

    stored: TensorInfo = field(kw_only=True)


def is_float32(tensor: Tensor) -> bool:
    return tensor.info.dtype is DataType.FLOAT32


def is_plain(layer: Layer, *operations: str) -> bool:
    """Whether a binary layer has one of these operations, and no activation."""
    op: Any = layer.descriptor
    return op.operation in operations and op.fused_activation is d.FusedActivation.NONE


def only_moves(layer: Layer) -> bool:
    op: Any = layer.descriptor
    if isinstance(op, d.PadQueueDescriptor):
        return len(layer.inputs) == 1 and op.pad_value in (None, layer.inputs[0].info.zero_point)
    defaults = {"pool_type": "max", "method": "nearest_neighbor", "fused_activation": "none"}
    is_rescaled = len({tensor.info.quantization for tensor in (*layer.inputs, *layer.outputs)}) > 1
    return not is_rescaled and all(getattr(op, name, value) == value for name, value in defaults.items())


def channel_axis(layer: Layer) -> int:
    """That of a dot product's input and output, counted from the end."""
    layout = getattr(layer.descriptor, "data_layout", d.DataLayout.NHWC)
    return 1 - len(layout) if layout.channels_first else -1


def scalar(tensor: Tensor) -> float | None:
    value = tensor.info.value
    return None if value is None or value.size != 1 else float(value.item())


def floats(value: ArrayLike) -> Tensor:
    return Tensor("constant", TensorInfo.constant(np.asarray(value, np.float32, order="C")))


def with_value(constant: Tensor, value: Array) -> Tensor:
    return Tensor(constant.name, TensorInfo(value.shape, constant.info.dtype, constant.info.quantization, value=value))


def permuted(items: Sequence[_Item], order: Sequence[int]) -> tuple[_Item, ...]:
    return tuple([items[axis] for axis in order])


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(order.index, range(len(order))))


def transposed_info(info: TensorInfo, order: Sequence[int]) -> TensorInfo:
    scales = info.quantization
    if scales is not None and scales.axis is not None:
        scales = Quantization(scales.scales, scales.zero_points, order.index(scales.axis))
    value = None if info.value is None else np.asarray(info.value.transpose(order), order="C")
    return TensorInfo(permuted(info.shape, order), info.dtype, scales, value=value)
