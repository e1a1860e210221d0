"""How time and memory grow."""

import gc
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import nnworkloads as nw
from tools.benchmark.measure import Row, peak_memory, race
from tools.benchmark.models import FOLDER, tflite_models


def _chain(length: int) -> bytes:
    """Every hundredth layer is one that only CpuRef takes, so the partitions grow too."""
    builder = nw.GraphBuilder()
    x = y = builder.input("x", nw.TensorInfo((1, 16), "float32"))
    for index in range(0, length, 2):
        y = builder.add(nw.ElementwiseBinaryQueueDescriptor(operation="mul"), y, x)
        y = builder.add(nw.SoftmaxQueueDescriptor() if index % 100 else nw.ReverseV2QueueDescriptor(axes=(1,)), y)
    return nw.to_tflite(builder.build(y))


def _stages(length: int) -> dict[str, float]:
    seconds = {}

    def stage(name: str, function: Callable[..., Any], argument: Any) -> Any:
        start = time.perf_counter()
        result = function(argument)
        seconds[name] = (time.perf_counter() - start) / length
        return result

    graph = stage("load", nw.load, _chain(length))
    stage("check", nw.check, graph)
    stage("partition", partial(nw.check_target, target="CpuAcc.xnnpack"), graph)
    session = stage("compile", nw.compile, graph)
    stage("first run", session.run, np.ones((1, 16), np.float32))
    return seconds


def layers() -> Iterator[Row]:
    """The time for each layer in a model of 100,000, beside that in one of 1,000."""
    small = [_stages(1000) for _ in range(5)]
    for name, seconds in _stages(100_000).items():
        yield Row("per layer", name, seconds, "at 1,000 layers", min(run[name] for run in small))


def memory() -> Iterator[Row]:
    """The peak of a whole process that loads a model and runs it, and what long use adds."""
    for path in tflite_models():
        ports = [(array.shape, array.dtype.name) for array in nw.random_inputs(nw.load(path)).values()]
        zeros = f"[numpy.zeros(*port) for port in {ports}]"
        ours = f"import numpy, nnworkloads as nw; nw.compile(nw.load({str(path)!r})).run({zeros})"
        peer = f"from tools.benchmark.peers import litert; litert({str(path)!r}, threads={nw.usable_cores()})()"
        yield race("peak", path.stem, peak_memory(ours), {"LiteRT": peak_memory(peer)}, 1, "MB")
    session = nw.compile(nw.load(FOLDER / "tiny_anomaly_int8.tflite"))
    x = np.zeros((1, 640), np.int8)
    yield _after("a million runs", lambda _: session.run(x), 1_000_000)
    yield _after("a thousand changes of shape", lambda index: session.run(x.repeat(1 + index % 50, 0)), 1000)


def _after(case: str, step: Callable[[int], object], count: int) -> Row:
    held = []
    for steps in (count // 10, count):
        for index in range(steps):
            step(index)
        gc.collect()
        held.append(int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0]) / 1000)
    return Row("leaks", case, held[1], "before", held[0], "MB")
