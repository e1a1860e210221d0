"""Kernels whose results follow from parameters and shapes."""

from typing import Any

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.kernels.indexing import require_shape
from nnworkloads_cpuref.table import kernel


def _stored(values: Any, layer: nw.Layer) -> nw.Array:
    with np.errstate(over="ignore"):
        return np.array(values, layer.outputs[0].info.dtype.numpy)


def _giving(values: Any, layer: nw.Layer) -> nw.Kernel:
    result = _stored(values, layer).reshape(layer.outputs[0].info.static_shape)
    return lambda *_: result


@kernel(nw.ConstantQueueDescriptor)
def _constant(op: nw.ConstantQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    return (lambda x: x) if op.values is None else _giving(op.values, layer)


@kernel(nw.FillQueueDescriptor)
def _fill(op: nw.FillQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    result = np.broadcast_to(_stored(op.value, layer), layer.outputs[0].info.static_shape)

    def run(dims: nw.Array | None = None) -> nw.Array:
        if dims is not None:
            require_shape(layer, dims, result.shape)
        return result

    return run


@kernel(nw.RangeQueueDescriptor)
def _range(op: nw.RangeQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    start, (count,) = int(op.start), layer.outputs[0].info.static_shape
    exact = np.int64 if abs(start) + (count + 1) * abs(op.delta) < 2**63 else object
    return _giving(np.arange(count).astype(exact) * op.delta + start, layer)


@kernel(nw.ShapeQueueDescriptor)
def _shape(op: nw.ShapeQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    return lambda x: np.array(x.shape, op.dtype.numpy)


@kernel(nw.RankQueueDescriptor)
def _rank(op: nw.RankQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    return _giving(layer.inputs[0].info.rank, layer)
