"""Kernels that cut parts out of a tensor."""

import nnworkloads as nw
from nnworkloads_cpuref.table import kernel


@kernel(nw.SliceQueueDescriptor)
def _slice(op: nw.SliceQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    box = tuple(slice(start, start + count) for start, count in zip(op.begin, op.size))
    return lambda x: x[box]
