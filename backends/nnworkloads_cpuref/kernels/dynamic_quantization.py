"""The kernel of dynamic quantisation."""

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.table import kernel


@kernel(nw.DynamicQuantizeQueueDescriptor)
def _dynamic_quantize(op: nw.DynamicQuantizeQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    def run(x: nw.Array) -> list[nw.Array]:
        low, high = x.min(initial=0), x.max(initial=0)
        scale = (high - low) / np.float32(255) or np.float32(1)
        zero_point = np.rint(np.clip(-low / scale, 0, 255))
        stored = np.clip(np.rint(x / scale) + zero_point, 0, 255)
        return [stored.astype(np.uint8), np.asarray(scale), zero_point.astype(np.uint8)]

    return run
