"""What the kernels of one element share. TFLite computes most quantised functions from a table of the real one."""

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.fixed_point import Multiplier, round_half_away
from nnworkloads_cpuref.integer_functions import interpolated
from nnworkloads_cpuref.quantization import Function, dequantize, in_float, saturate, tabulated

BYTES = frozenset({nw.DataType.QASYMM_U8, nw.DataType.QASYMM_S8, nw.DataType.QSYMM_S8})


def ratio(source: nw.TensorInfo, target: nw.TensorInfo, factor: float = 1) -> Multiplier:
    return Multiplier.of(source.scale * factor / target.scale)


def centred(x: nw.Array, info: nw.TensorInfo) -> nw.Array:
    return np.asarray(np.subtract(x, info.zero_point, dtype=np.int64))


def is_symmetric_int16(*infos: nw.TensorInfo) -> bool:
    return all(info.dtype is nw.DataType.QSYMM_S16 and not info.zero_point for info in infos)


def like_libm(function: Function) -> Function:
    """A float32 function that is rounded correctly, as C's nearly always are and NumPy's are not."""
    return lambda x: np.asarray(function(x.astype(np.float64)), np.float32)


def from_steps(steps: Function, source: nw.TensorInfo, target: nw.TensorInfo) -> Function:
    """The kernel of a function between distances from the zero points."""
    return tabulated(lambda x: saturate(steps(centred(x, source)) + target.zero_point, target), source)


def from_real(function: Function, source: nw.TensorInfo, target: nw.TensorInfo) -> Function:
    """The kernel of a real function, for any float or quantised type."""
    if source.dtype not in nw.QUANTIZED:
        return in_float(function, [source], target)

    def exact(x: nw.Array) -> nw.Array:
        steps = round_half_away(function(dequantize(x, source)) * (np.float32(1) / np.float32(target.scale)))
        return saturate(np.nan_to_num(steps) + target.zero_point, target)

    return tabulated(exact, source)


def from_table(function: Function, source: nw.TensorInfo, target: nw.TensorInfo) -> Function:
    """Like `from_real`, for the functions that TFLite interpolates at 16 bits."""
    if is_symmetric_int16(source, target):
        return from_steps(interpolated(function, np.float32(source.scale), 0, np.float32(target.scale)), source, target)
    return from_real(function, source, target)


def absolute(source: nw.TensorInfo, target: nw.TensorInfo) -> Function:
    if source.dtype not in nw.QUANTIZED:
        return np.abs
    multiplier = ratio(source, target)
    return from_steps(lambda x: multiplier.times(np.abs(x)), source, target)
