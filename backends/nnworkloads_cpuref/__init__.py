"""CpuRef.numpy: the definition of every operator. Quantised results equal LiteRT's reference kernels bit for bit."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.kernels import KERNELS


class NumpyBackend(nw.KernelBackend):
    """Runs every modelled layer in NumPy, and lends a stand-in LiteRT's kernel where LiteRT has one."""

    runs_dynamic_shapes = True  # Stand-ins only: `declines` turns the other layers away.
    kernels = KERNELS

    def start(self) -> str:
        return f"NumPy {np.__version__}"

    def declines(self, layer: nw.Layer) -> Sequence[str]:
        if isinstance(layer.descriptor, nw.StandInQueueDescriptor):
            return list(_litert().declines(layer))
        if not all(tensor.info.is_static for tensor in (*layer.inputs, *layer.outputs)):
            return ["its sizes are known only during a run"]
        return super().declines(layer)

    def remark(self, layer: nw.Layer) -> str | None:
        is_stand_in = isinstance(layer.descriptor, nw.StandInQueueDescriptor)
        return f"{layer.operator} is not modelled, so LiteRT's kernel ran it" if is_stand_in else None

    def compile(self, graph: nw.Graph, options: nw.Options) -> nw.Executable:
        executable = super().compile(graph, options)
        if options.threads is None:
            return executable

        def limited(*inputs: nw.Array) -> Sequence[nw.Array]:
            # BLAS has one setting for the process, so it is put back after each run.
            changed = [(blas, count) for blas in _blas() if (count := blas.get_num_threads()) != options.threads]
            for blas, _ in changed:
                blas.set_num_threads(options.threads)
            try:
                return executable(*inputs)
            finally:
                for blas, count in changed:
                    blas.set_num_threads(count)

        return limited


def _litert() -> Any:
    return import_module("nnworkloads_litert.reference")


@cache
def _blas() -> Any:
    return import_module("threadpoolctl").ThreadpoolController().select(user_api="blas").lib_controllers


KERNELS[nw.StandInQueueDescriptor] = lambda layer: _litert().prepare(layer)
