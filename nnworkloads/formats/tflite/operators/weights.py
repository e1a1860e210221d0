"""Brings an input, its weights and a bias into one of the combinations of types that TFLite's kernels have."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from tflite import TensorType

from nnworkloads.errors import UnsupportedError
from nnworkloads.formats.tflite.lowering import Lowering
from nnworkloads.formats.tflite.reading import NotModelled, Operator
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dims import Size
from nnworkloads.shapes.dtypes import FLOATS, QUANTIZED, Array, DataType
from nnworkloads.shapes.tensor import Quantization, TensorInfo


def operands(op: Operator, x: int, weights: int, bias: int) -> tuple[Tensor, Tensor, Tensor | None]:
    """The inputs at these positions."""
    if op[x].info.dtype is DataType.FLOAT32 and op[weights].info.dtype is DataType.QASYMM_U8:
        raise NotModelled("its weights are int8 values that an early converter stored as uint8")
    is_narrow = op.options["quantized_bias_type"] == TensorType.INT32 and op.builtin == "TRANSPOSE_CONV"
    if is_narrow and op[x].info.dtype is DataType.QSYMM_S16 and op.optional(bias) is None:
        raise NotModelled("it sums int16 in 32 bits, and has no bias to show that")
    return op[x], op[weights], op.optional(bias)


@contextmanager
def kernel_types(
    out: Lowering, x: Tensor, weights: Tensor, y: Tensor, channel_axis: int
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """The input, weights and output for a convolution or FULLY_CONNECTED, which have no mixed signs."""
    info, quantization = weights.info, weights.info.quantization
    if quantization and info.is_per_axis and quantization.axis != channel_axis:
        raise UnsupportedError("TFLite takes the weights' scales only along the output channels")
    if x.info.dtype in FLOATS and y.info.dtype is x.info.dtype and quantization is None:
        yield x, weights, y
        return
    is_wide = x.info.dtype.numpy.itemsize > 1
    if quantization is None or y.info.dtype.numpy.itemsize != x.info.dtype.numpy.itemsize or y.info.dtype == "int32":
        raise UnsupportedError(f"TFLite has no kernel for {x.info.dtype} x {info.dtype} -> {y.info.dtype}")
    is_symmetric = set(quantization.zero_points) == {128 if info.dtype is DataType.QASYMM_U8 else 0}
    can_be_unsigned = not (is_wide or info.is_per_axis or info.dtype is DataType.QSYMM_S4)
    if not is_symmetric and not can_be_unsigned:
        raise UnsupportedError("TFLite takes a zero point in the weights only for 8-bit inputs, and with one scale")
    signed = is_symmetric and not (can_be_unsigned and x.info.dtype is info.dtype is DataType.QASYMM_U8)
    with result_in(out, y, signed=signed) as result:
        yield recoded(out, x, signed=signed), recoded(out, weights, signed=signed), result


def in_whole_bytes(weights: Tensor) -> Tensor:
    """4-bit weights in whole bytes, for a kernel that refuses or misreads packed ones."""
    info = weights.info
    if info.dtype is not DataType.QSYMM_S4:
        return weights
    if info.value is None:
        raise UnsupportedError("TFLite takes 4-bit weights here only as a constant")
    return Tensor(weights.name, TensorInfo(info.shape, DataType.INT8, info.quantization, value=info.value))


def per_channel(weights: Tensor, axis: int) -> Tensor:
    """The weights with their one scale repeated for each channel, for a kernel that insists on that."""
    info, count = weights.info, weights.info.shape[axis]
    if info.is_per_axis:
        return weights
    if info.value is None or not isinstance(count, int):
        raise UnsupportedError("TFLite takes dynamic-range weights here only with a scale for each channel")
    quantization = Quantization([info.scale] * count, info.zero_point, axis)
    return Tensor(weights.name, TensorInfo(info.shape, info.dtype, quantization, value=info.value))


def recoded(out: Lowering, tensor: Tensor, *, signed: bool) -> Tensor:
    """An 8-bit tensor's real values in int8 or in uint8. Other tensors stay as they are."""
    if (info := _recoded_info(tensor.info, signed=signed)) is None:
        return tensor
    if tensor.info.value is not None:
        return Tensor(tensor.name, info.with_value((tensor.info.value.view(np.uint8) ^ 128).view(info.dtype.numpy)))
    if info.is_per_axis:
        raise UnsupportedError("TFLite cannot change the sign of weights that are quantised per axis during a run")
    result = out.temporary(info)
    out.operator("QUANTIZE", [tensor], [result])
    return result


@contextmanager
def result_in(out: Lowering, y: Tensor, *, signed: bool) -> Iterator[Tensor]:
    """Where an operator is to put the real values of `y`, in int8 or in uint8."""
    info = _recoded_info(y.info, signed=signed)
    result = y if info is None else out.temporary(info)
    yield result
    if result is not y:
        out.operator("QUANTIZE", [result], [y])


def _recoded_info(info: TensorInfo, *, signed: bool) -> TensorInfo | None:
    wanted, other = (np.int8, np.uint8) if signed else (np.uint8, np.int8)
    if info.quantization is None or info.dtype.numpy != other:
        return None
    zero_points = [zero_point + (-128 if signed else 128) for zero_point in info.quantization.zero_points]
    return TensorInfo(info.shape, wanted, Quantization(info.quantization.scales, zero_points, info.quantization.axis))


def bias_vector(
    out: Lowering, x: Tensor, weights: Tensor, bias: Tensor | None, count: Size, *, wide: bool = False
) -> Tensor:
    """The bias, or zeros, with rank 1 and the scales that TFLite checks. With `wide`, int16 takes only int64."""
    dtype, quantization = x.info.dtype if bias is None else bias.info.dtype, None
    if x.info.dtype in QUANTIZED and weights.info.quantization:
        is_int64 = x.info.dtype is DataType.QSYMM_S16 and (wide or dtype is not DataType.INT32)
        scales = np.maximum(np.array(weights.info.quantization.scales) * x.info.scale, np.finfo(np.float32).tiny)
        dtype = DataType.INT64 if is_int64 else DataType.INT32
        quantization = Quantization(scales, 0, 0 if len(scales) > 1 else None)
    info = TensorInfo((count,), dtype, quantization)
    if bias is not None and bias.info.value is None:
        if bias.info.dtype is not dtype:
            raise UnsupportedError(f"TFLite takes a bias of {dtype} here")
        if bias.info.rank == 1 and (bias.info.quantization is None) == (quantization is None):
            return bias
        result = out.temporary(info)
        out.operator("RESHAPE", [bias, out.ints([-1])], [result])
        return result
    if not isinstance(count, int):
        raise UnsupportedError("the number of output channels is dynamic; fix it first")
    value: Array = np.zeros(count) if bias is None else np.ravel(bias.info.value)  # type: ignore[arg-type]
    return Tensor(bias.name if bias else "bias", info.with_value(value.astype(dtype.numpy, copy=False)))
