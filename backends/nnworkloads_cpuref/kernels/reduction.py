"""Kernels that combine or rank the elements along axes."""

import math
from typing import Any

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.fixed_point import INT32_MAX, INT32_MIN, Multiplier, truncating_divide
from nnworkloads_cpuref.quantization import Function, in_float, saturate, working_type
from nnworkloads_cpuref.table import kernel
from nnworkloads_cpuref.unary import centred, ratio

Axes = tuple[int, ...]


def _count(x: nw.Array, axes: Axes) -> int:
    return math.prod([x.shape[axis] for axis in axes])


def _extreme(name: str, axes: Axes, dtype: nw.DataType) -> Function:
    ends: tuple[Any, Any] = (-np.inf, np.inf) if dtype in nw.FLOATS else (0, 1) if dtype == "bool" else dtype.range
    function, initial = (np.maximum, ends[0]) if name in ("max", "any") else (np.minimum, ends[1])
    return lambda x: function.reduce(x, axes, initial=initial)


def _of_reals(name: str, axes: Axes) -> Function:
    """Partial results are float64, as NumPy adds along all but the last axis in plain order."""
    if name in ("max", "min"):
        return _extreme(name, axes, nw.DataType.FLOAT32)
    function = np.multiply if name == "prod" else np.add

    def run(x: nw.Array) -> nw.Array:
        total = function.reduce(x, axes, np.float64)
        return np.asarray(total / np.float64(_count(x, axes)) if name == "mean" else total, x.dtype)

    return run


def _of_integers(name: str, axes: Axes, dtype: np.dtype[Any]) -> Function:
    if name != "mean":
        return lambda x: (np.multiply if name == "prod" else np.add).reduce(x, axes, dtype)
    wide = np.dtype(f"{dtype.kind}8")
    return lambda x: truncating_divide(np.add.reduce(x, axes, wide), np.array(_count(x, axes) or 1, wide)).astype(dtype)


def _quantized_sum(is_mean: bool, axes: Axes, source: nw.TensorInfo, target: nw.TensorInfo) -> Function:
    mantissa, shift = map(int, ratio(source, target))

    def run(x: nw.Array) -> nw.Array:
        count = _count(x, axes)
        bits, divisor = (min(count.bit_length() - 1, 32, 31 + shift), count) if is_mean and count else (0, 1)
        multiplier = Multiplier(np.array((mantissa << bits) // divisor), np.array(shift - bits))
        total = np.add.reduce(x, axes, np.int64) - source.zero_point * count
        if count << 8 * x.itemsize > INT32_MAX and np.abs(total).max(initial=0) > INT32_MAX:  # TFLite overflows here.
            steps = np.rint(total * (source.scale / target.scale / divisor))
        else:
            steps = multiplier.times(total)
        return saturate(steps + target.zero_point, target)

    return run


def _quantized_product(axes: Axes, source: nw.TensorInfo, target: nw.TensorInfo) -> Function:
    """TFLite rounds after each factor, so the factors are taken in turn, for all outputs at once."""
    of_nothing = in_float(_of_reals("prod", axes), [source], target)

    def run(x: nw.Array) -> nw.Array:
        if not x.size:
            return of_nothing(x)
        factors = np.moveaxis(centred(x, source), axes, range(len(axes)))
        factors = factors.reshape(-1, *factors.shape[len(axes) :])
        multiplier = Multiplier.of(source.scale / target.scale ** (1 / len(factors)))
        product = factors[0]
        for factor in factors[1:]:
            product = np.clip(multiplier.times_wide(product * factor), INT32_MIN, INT32_MAX)
            if not product.any():
                break
        return saturate(multiplier.times_wide(product) + target.zero_point, target)

    return run


def _in_output_rank(run: Function, axes: Axes, keep_dims: bool, target: nw.TensorInfo) -> Function:
    if keep_dims:
        return lambda x: run(x).reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    return (lambda x: np.reshape(run(x), 1)) if target.shape == (1,) else run


@kernel(nw.ReduceQueueDescriptor)
def _reduce(op: nw.ReduceQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    source, target = layer.inputs[0].info, layer.outputs[0].info
    name, axes, dtype = op.reduce_operation, op.axes(source.rank), source.dtype
    if name not in ("sum", "mean", "prod") and dtype not in nw.FLOATS and source.quantization == target.quantization:
        run = _extreme(name, axes, dtype)
    elif dtype in nw.INTEGERS:
        run = _of_integers(name, axes, dtype.numpy)
    elif dtype in nw.QUANTIZED and name in ("sum", "mean"):
        run = _quantized_sum(name == "mean", axes, source, target)
    elif dtype in nw.QUANTIZED and name == "prod" and dtype.numpy.kind == "i":
        run = _quantized_product(axes, source, target)
    else:
        run = in_float(_of_reals(name, axes), [source], target)
    return _in_output_rank(run, axes, op.keep_dims, target)


def _sortable(x: nw.Array, info: nw.TensorInfo) -> nw.Array:
    return np.asarray(x, working_type(info)) if info.dtype in nw.FLOATS else x


@kernel(nw.ArgMinMaxQueueDescriptor)
def _arg_min_max(op: nw.ArgMinMaxQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    source, target = layer.inputs[0].info, layer.outputs[0].info
    axis, find = op.axis % source.rank, np.argmax if op.function == "max" else np.argmin

    def run(x: nw.Array) -> nw.Array:
        x = _sortable(x, source)
        index = x.shape[axis] - 1 - find(np.flip(x, axis), axis) if op.select_last_index else find(x, axis)
        return np.asarray(index, target.dtype.numpy)

    return _in_output_rank(run, (axis,), op.keep_dims, target)


@kernel(nw.CumSumQueueDescriptor)
def _cum_sum(op: nw.CumSumQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    source, target = layer.inputs[0].info, layer.outputs[0].info
    order, skipped = -1 if op.reverse else 1, int(op.exclusive)

    def run(x: nw.Array) -> nw.Array:
        result = np.zeros_like(x)
        addends, sums = (np.moveaxis(array, op.axis, 0)[::order] for array in (x, result))
        np.cumsum(addends[: len(addends) - skipped], 0, x.dtype, sums[skipped:])
        return result

    return run if source.dtype in nw.INTEGERS else in_float(run, [source], target)


@kernel(nw.TopKQueueDescriptor)
def _top_k(op: nw.TopKQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    source, index_type = layer.inputs[0].info, layer.outputs[1].info.dtype.numpy
    first = (slice(None),) * (op.axis % source.rank) + (slice(op.k),)

    def run(x: nw.Array) -> tuple[nw.Array, nw.Array]:
        keys = _sortable(x, source)
        if op.largest:  # A stable sort of the reversed axis, read backwards, keeps equal elements in order.
            backwards = np.argsort(np.flip(keys, op.axis), op.axis, "stable")
            indices = x.shape[op.axis] - 1 - np.flip(backwards, op.axis)[first]
        else:
            indices = np.argsort(keys, op.axis, "stable")[first]
        return np.take_along_axis(x, indices, op.axis), indices.astype(index_type)

    return run
