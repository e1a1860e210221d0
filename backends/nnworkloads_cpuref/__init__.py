"""CpuRef.numpy: the definition of every operator. Quantised results equal LiteRT's reference kernels bit for bit."""

from collections.abc import Sequence

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.kernels import KERNELS


class NumpyBackend(nw.KernelBackend):
    kernels = KERNELS

    def start(self) -> str:
        return f"NumPy {np.__version__}"

    def declines(self, layer: nw.Layer) -> Sequence[str]:
        return super().declines(layer)
