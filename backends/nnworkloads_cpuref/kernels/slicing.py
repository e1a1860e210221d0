"""Kernels that cut parts out of a tensor."""

from itertools import accumulate, pairwise

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.table import kernel


@kernel(nw.SliceQueueDescriptor)
def _slice(op: nw.SliceQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    box = op.box()
    return lambda x: x[box]


@kernel(nw.DynamicSliceQueueDescriptor)
def _dynamic_slice(op: nw.DynamicSliceQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    size = layer.outputs[0].info.static_shape

    def run(x: nw.Array, begin: nw.Array) -> nw.Array:
        box = tuple(slice(start, start + count) for start, count in zip(begin.tolist(), size))
        if any(part.start < 0 or part.stop > extent for part, extent in zip(box, x.shape)):
            raise nw.InvalidArgumentError(
                f"{layer.operator} {layer.name!r}: a box of {list(size)} at {begin.tolist()} leaves {list(x.shape)}"
            )
        return x[box]

    return run


@kernel(nw.StridedSliceQueueDescriptor)
def _strided_slice(op: nw.StridedSliceQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    box = (*(cut.as_slice() for cut in op.cuts(layer.inputs[0].info.static_shape)), ...)
    shape = layer.outputs[0].info.static_shape
    return lambda x: x[box].reshape(shape)


@kernel(nw.SplitterQueueDescriptor)
def _split(op: nw.SplitterQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    whole = (slice(None),) * (op.axis % layer.inputs[0].info.rank)
    edges = accumulate((info.static_shape[op.axis] for info in layer.output_infos), initial=0)
    boxes = [(*whole, slice(start, stop)) for start, stop in pairwise(edges)]
    return lambda x: [x[box] for box in boxes]


@kernel(nw.UnstackQueueDescriptor)
def _unstack(op: nw.UnstackQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    return lambda x: list(np.moveaxis(x, op.axis, 0))
