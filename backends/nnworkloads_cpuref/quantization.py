"""Between stored values and the real numbers that they stand for."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import nnworkloads as nw
from nnworkloads_cpuref.fixed_point import round_half_away

Function = Callable[..., nw.Array]


def working_type(*infos: nw.TensorInfo) -> np.dtype[Any]:
    """The float type to compute in: float64 if any of the tensors has it, else float32."""
    return np.dtype(np.float64 if any(info.dtype is nw.DataType.FLOAT64 for info in infos) else np.float32)


def scales_and_zero_points(info: nw.TensorInfo) -> tuple[nw.Array, nw.Array]:
    """As float32 and int32 arrays that broadcast against the tensor."""
    quantization = info.quantization or nw.Quantization(1.0)
    shape = (-1,) + (1,) * (info.rank - 1 - (quantization.axis or 0)) if info.is_per_axis else ()
    scales, zero_points = np.array(quantization.scales, np.float32), np.array(quantization.zero_points)
    return scales.reshape(shape), zero_points.astype(np.int32).reshape(shape)


def dequantize(array: nw.Array, info: nw.TensorInfo) -> nw.Array:
    """The real values of a tensor of any type, in its working type."""
    if info.quantization is None:
        return np.asarray(array, working_type(info))
    scales, zero_points = scales_and_zero_points(info)
    exact = np.float32 if array.itemsize <= 2 else np.float64
    return np.asarray((array.astype(exact) - zero_points.astype(exact)) * scales, np.float32)


def quantize(real: ArrayLike, info: nw.TensorInfo, rounding: Function = round_half_away) -> nw.Array:
    """Stores real values in a tensor of any type. Quantised values saturate, and NaN becomes the zero point."""
    if info.quantization is None:
        return np.asarray(real).astype(info.dtype.numpy, copy=False)
    scales, zero_points = scales_and_zero_points(info)
    real = np.asarray(real)
    real = real if real.dtype == np.float64 else real.astype(np.float32, copy=False)
    with np.errstate(all="ignore"):
        steps = rounding(real / scales.astype(real.dtype))
    steps = np.asarray(steps, real.dtype if info.dtype.numpy.itemsize <= 2 else np.float64)
    np.copyto(steps, 0, where=np.isnan(steps))
    steps += zero_points.astype(steps.dtype)
    return saturate(steps, info)


def saturate(values: nw.Array, info: nw.TensorInfo, bounds: tuple[float, float] | None = None) -> nw.Array:
    """The values in the tensor's integer type, held to `bounds` or else to the type's range."""
    low, high = bounds or info.dtype.range
    held = np.asarray(np.maximum(values, low))
    return np.asarray(np.minimum(held, high, out=held)).astype(info.dtype.numpy, copy=False)


def activation_range(activation: nw.FusedActivation, info: nw.TensorInfo) -> tuple[Any, Any]:
    """The least and greatest stored value that a fused activation leaves: ints, or floats for a float tensor."""
    if info.dtype in nw.FLOATS:
        return activation.range
    least, greatest = info.dtype.range
    steps = round_half_away(np.array(activation.range, np.float32) / np.float32(info.scale)).tolist()
    low, high = (int(min(max(step + info.zero_point, least), greatest)) for step in steps)
    return low, high


def in_float(function: Function, inputs: Sequence[nw.TensorInfo], output: nw.TensorInfo) -> Function:
    """Makes a function of real arrays into a kernel for any types: it computes in float and rounds once."""
    if all(info.dtype is output.dtype for info in inputs) and output.dtype in ("float32", "float64"):
        return function
    return lambda *arrays: quantize(function(*map(dequantize, arrays, inputs)), output)


def tabulated(function: Function, info: nw.TensorInfo) -> Function:
    """An elementwise function of one 8- or 16-bit tensor as a look-up, where making the table costs less than a run."""
    dtype = info.dtype.numpy
    if dtype.itemsize > 2 or info.is_per_axis or (dtype.itemsize == 2 and info.is_static and info.nbytes < 2**17):
        return function
    index_type = np.dtype(f"u{dtype.itemsize}")
    with np.errstate(all="ignore"):
        table = function(np.arange(256**dtype.itemsize).astype(index_type).view(dtype))
    return lambda x: table.take(x.view(index_type), mode="wrap")
