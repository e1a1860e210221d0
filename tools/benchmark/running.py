"""Whole models, through `session.run`."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import nnworkloads as nw
from tools.benchmark import peers
from tools.benchmark.measure import Row, Sample, race, timed
from tools.benchmark.models import is_cnn, onnx_inputs, onnx_models, tflite_models

THREADS = sorted({min(2**power, nw.usable_cores()) for power in range(6)})


def _tflite(wanted: Callable[[nw.Graph], bool] = lambda _: True) -> Iterator[tuple[Path, nw.Graph, dict[str, Any]]]:
    for path in tflite_models():
        if wanted(graph := nw.load(path)):
            yield path, graph, nw.random_inputs(graph)


def _session(graph: nw.Graph, inputs: dict[str, Any], *backends: str, **options: Any) -> Sample:
    session = nw.compile(graph, backends or None, **options)
    session.run(inputs)
    return timed(partial(session.run, inputs))


def reference() -> Iterator[Row]:
    """CpuRef beside LiteRT's reference kernels, on one thread."""
    for path, graph, inputs in _tflite():
        peer = peers.litert(path, [*inputs.values()], kernels="BUILTIN_REF")
        ours = _session(graph, inputs, "CpuRef", threads=1)
        yield race("CNNs" if is_cnn(graph) else "other models", path.stem, ours, {"LiteRT reference": timed(peer)})


def armnn_reference() -> Iterator[Row]:
    """CpuRef beside Arm NN's, on the CNNs that it takes, on one thread."""
    for path, graph, inputs in _tflite(is_cnn):
        with suppress(RuntimeError):
            peer = timed(peers.armnn(path, [*inputs.values()], "CpuRef"))
            yield race("CNNs", path.stem, _session(graph, inputs, "CpuRef", threads=1), {"Arm NN CpuRef": peer}, 3)


def xnnpack() -> Iterator[Row]:
    """The default order, with no `threads` given, beside LiteRT at its best number."""
    for path, graph, inputs in _tflite():
        batch = {t.name: inputs[t.name].repeat(32, 0) for t in graph.inputs if nw.is_dynamic(t.info.shape[0])}
        for group, arrays in {"TFLite": inputs, **({"batch 32": inputs | batch} if batch else {})}.items():
            direct = {f"LiteRT, {n} threads": timed(peers.litert(path, [*arrays.values()], n)) for n in THREADS}
            yield race(group, path.stem, _session(graph, arrays), direct, 15)


def board() -> Iterator[Row]:
    """CpuAcc.armnn beside plain pyarmnn, on the CNNs that it takes."""
    for path, graph, inputs in _tflite(is_cnn):
        with suppress(RuntimeError):
            peer = timed(peers.armnn(path, [*inputs.values()], "CpuAcc"))
            yield race("CNNs", path.stem, _session(graph, inputs, "CpuAcc.armnn", "CpuRef"), {"pyarmnn": peer}, 15)


def gpu() -> Iterator[Row]:
    """GpuAcc.litert beside LiteRT's GPU accelerator, on the float CNNs."""
    for path, graph, inputs in _tflite(lambda graph: is_cnn(graph) and graph.inputs[0].info.dtype in nw.FLOATS):
        results = [*nw.compile(graph).run(inputs).values()]
        peer = timed(peers.litert_gpu(path, [*inputs.values()], results))
        yield race("CNNs", path.stem, _session(graph, inputs, "GpuAcc.litert", "CpuAcc", "CpuRef"), {"LiteRT": peer})


def onnx() -> Iterator[Row]:
    """The default order, with no `threads` given, beside ONNX Runtime at its best number."""
    for name, path in onnx_models().items():
        graph = nw.load(path)
        for inputs in onnx_inputs(name, graph):
            direct = {f"ONNX Runtime, {n} threads": timed(peers.onnx_runtime(path, inputs, n)) for n in THREADS}
            case = f"{name} {list(next(iter(inputs.values())).shape)}"
            yield race("quantised" if "int8" in name else "float", case, _session(graph, inputs), direct)
