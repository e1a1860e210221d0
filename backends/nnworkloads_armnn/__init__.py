"""Arm NN's three backends, through pyarmnn."""

import subprocess
import sys
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np
from attrs import evolve

import nnworkloads as nw
from nnworkloads_armnn import runtime
from nnworkloads_armnn.guards import guarded

__all__ = ["CpuAccBackend", "CpuRefBackend", "GpuAccBackend"]

_TRIAL_SECONDS = 120


class _ArmnnBackend(nw.Backend):
    device: ClassVar[str]  # Arm NN's name for the backend.
    kernels: ClassVar[str]  # The table of its kernels' rules, which hold beside those of Arm NN's parser.
    if_absent: ClassVar[str]

    @cached_property
    def support(self) -> nw.SupportTable:  # type: ignore[override]
        shared, own = (nw.SupportTable.load(Path(__file__).with_name(name)) for name in ("parser.toml", self.kernels))
        joined = {key: getattr(shared, key) + getattr(own, key) for key in ("rules", "builtins", "in_float32")}
        return evolve(shared, name=f"{self.device}.armnn", **joined)

    def start(self) -> str:
        if self.device not in runtime.devices():
            raise nw.BackendError(f"this Arm NN has no {self.device}: {self.if_absent}")
        return runtime.engine_name()

    def remark(self, layer: nw.Layer) -> str | None:
        return self.support.remark(layer)

    def compile(self, graph: nw.Graph, options: nw.Options) -> nw.Executable:
        safe = guarded(self.support.express(graph), self.device)
        return runtime.Network(safe, len(graph.outputs), self.device, options)


class CpuRefBackend(_ArmnnBackend):
    device = "CpuRef"
    kernels = "reference.toml"
    if_absent = "install its reference backend (Debian: armnn-latest-ref)"


class CpuAccBackend(_ArmnnBackend):
    device = "CpuAcc"
    kernels = "compute_library.toml"
    if_absent = "that needs an Arm processor with NEON, and its NEON backend (Debian: armnn-latest-cpu)"


class GpuAccBackend(_ArmnnBackend):
    device = "GpuAcc"
    kernels = "compute_library.toml"
    if_absent = "that needs an Arm processor with a Mali GPU, and its OpenCL backend (Debian: armnn-latest-gpu)"

    def start(self) -> str:
        """Arm NN lists GpuAcc with no OpenCL at all, and can crash on a driver, so a child process tries it first."""
        name = super().start()
        if not runtime.has_opencl():
            raise nw.BackendError("there is no OpenCL platform; install the OpenCL driver of your Mali GPU")
        trial = [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as m; m.try_gpu()"]
        try:
            child = subprocess.run(trial, capture_output=True, text=True, errors="replace", timeout=_TRIAL_SECONDS)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise nw.BackendError(f"a trial of Arm NN on OpenCL did not finish: {type(error).__name__}") from error
        if child.returncode:
            said = child.stderr.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
            raise nw.BackendError(f"Arm NN does not run on this OpenCL driver ({said}); it is made for Mali GPUs")
        return f"{name} on OpenCL"


def try_gpu() -> None:
    """Raises, or ends the process, unless GpuAcc computes a small slice."""
    x = np.arange(8, dtype=np.float32)
    graph = nw.workload_graph(
        nw.SliceQueueDescriptor(begin=(2,), size=(4,)), nw.WorkloadInfo([nw.TensorInfo((8,), x.dtype)])
    )
    if not np.array_equal(runtime.Network(graph, 1, "GpuAcc", nw.Options())(x)[0], x[2:6]):
        sys.exit("its result is wrong")
