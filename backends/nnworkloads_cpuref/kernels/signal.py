"""Kernels on signals."""

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.table import kernel


@kernel(nw.Rfft2dQueueDescriptor)
def _rfft2d(op: nw.Rfft2dQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    lengths = [int(length) for length in op.fft_length]
    return lambda x: np.fft.rfft2(x.astype(np.float64), lengths, (-2, -1)).astype(np.complex64)
