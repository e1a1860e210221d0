"""Kernels that change the type of a tensor."""

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.fixed_point import round_half_away
from nnworkloads_cpuref.quantization import dequantize, in_float, quantize, scales_and_zero_points, working_type
from nnworkloads_cpuref.table import kernel
from nnworkloads_cpuref.unary import from_steps, ratio


@kernel(nw.QuantizeQueueDescriptor)
def _quantize(op: nw.QuantizeQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    source, target = layer.inputs[0].info, layer.outputs[0].info
    to_even = op.rounding is nw.Rounding.HALF_TO_EVEN
    if (
        source.quantization is None
        or source.is_per_axis
        or target.is_per_axis
        or to_even
        or "int64" in (source.dtype, target.dtype)
    ):
        return lambda x: quantize(dequantize(x, source), target, np.rint if to_even else round_half_away)
    return from_steps(ratio(source, target).times, source, target)


@kernel(nw.DequantizeQueueDescriptor)
def _dequantize(op: nw.DequantizeQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    source, target = layer.inputs[0].info, layer.outputs[0].info
    if target.dtype is nw.DataType.FLOAT64:
        scales, zero_points = scales_and_zero_points(source)
        return lambda x: (x.astype(np.float64) - zero_points) * scales
    return lambda x: dequantize(x, source).astype(target.dtype.numpy, copy=False)


def _truncate(x: nw.Array, dtype: nw.DataType) -> nw.Array:
    """Floats as integers. The greatest 64-bit integers are not floats, so the top is set apart."""
    low, high = dtype.range
    if low <= float(x.min(initial=0)) <= float(x.max(initial=0)) <= high:
        return x.astype(dtype.numpy)
    x = x.astype(np.float64)
    result = np.where(np.isnan(x), 0, np.clip(x, low, np.nextafter(float(high + 1), 0))).astype(dtype.numpy)
    return np.where(x >= float(high + 1), dtype.numpy.type(high), result) if high >= 2**53 else result


@kernel(nw.CastQueueDescriptor)
def _cast(op: nw.CastQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    source, target = layer.inputs[0].info.dtype, layer.outputs[0].info.dtype
    is_complex, to_integer = source is nw.DataType.COMPLEX64, target in nw.INTEGERS | nw.QUANTIZED

    def run(x: nw.Array) -> nw.Array:
        if is_complex and target is not source:
            x = x.real
        if to_integer and (is_complex or source in nw.FLOATS):
            return _truncate(x, target)
        if "bfloat16" in (source, target) and source is not target:
            x = x.astype(np.float32)
        if target is nw.DataType.QSYMM_S4:
            return np.asarray(((x.astype(np.int8) & 15) ^ 8) - 8, np.int8)
        return x.astype(target.numpy, copy=False)

    return run


@kernel(nw.BitcastQueueDescriptor)
def _bitcast(op: nw.BitcastQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    dtype = layer.outputs[0].info.dtype.numpy

    def run(x: nw.Array) -> nw.Array:
        if x.itemsize == dtype.itemsize:
            return x.view(dtype)
        shape = x.shape[:-1] if x.itemsize < dtype.itemsize else (*x.shape, x.itemsize // dtype.itemsize)
        return x.ravel().view(dtype).reshape(shape)

    return run


@kernel(nw.FakeQuantizationQueueDescriptor)
def _fake_quantization(op: nw.FakeQuantizationQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    info = layer.inputs[0].info
    real = working_type(info).type
    first, last = real(op.narrow_range), real(2**op.num_bits - 1)
    with np.errstate(all="ignore"):
        scale = (real(op.max) - real(op.min)) / (last - first)
        zero_point = real(round_half_away(np.clip(first - real(op.min) / scale, first, last)))
        low, high, inverse = (first - zero_point) * scale, (last - zero_point) * scale, real(1) / scale
    return in_float(lambda x: round_half_away((np.clip(x, low, high) - low) * inverse) * scale + low, [info], info)
