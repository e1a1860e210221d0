"""How many threads a subgraph is worth. XNNPACK's threads meet after every layer, which costs more than a small one."""

import math
import os
import platform
from contextlib import suppress
from pathlib import Path

import nnworkloads as nw

# What one x86-64 core does in the time that one more thread adds to a layer. An Arm core does about a quarter.
_FLOAT_MULTIPLY_ACCUMULATES = 120_000
_INTEGER_MULTIPLY_ACCUMULATES = 600_000
_BYTES_MOVED = 200_000


def best_threads(graph: nw.Graph) -> int:
    """With n threads a layer takes `work / n + n`, in the units above, which is least at the root of the work."""
    work = sum(map(_work, graph.layers)) / max(len(graph.layers), 1)
    if platform.machine().lower() not in ("x86_64", "amd64"):
        work *= 4
    return max(1, min(round(math.sqrt(work)), usable_cores()))


def _work(layer: nw.Layer) -> float:
    inputs, outputs = layer.input_infos, layer.output_infos
    is_integer = bool(inputs) and inputs[0].dtype in nw.QUANTIZED
    products = int(layer.descriptor.multiply_accumulates(inputs, outputs))
    moved = sum(info.nbytes for info in (*inputs, *outputs))
    return (
        products / (_INTEGER_MULTIPLY_ACCUMULATES if is_integer else _FLOAT_MULTIPLY_ACCUMULATES) + moved / _BYTES_MOVED
    )


def usable_cores() -> int:
    """Those that the process may run on, within its container's quota: waiting threads spin, and use that up."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # There is no quota, or it is "max".
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_bytes().split())
        return min(cores, max(quota // period, 1))
    return cores
