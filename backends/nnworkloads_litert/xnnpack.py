"""CpuAcc.xnnpack: XNNPACK's NEON, AVX2 and AVX-512 kernels, through LiteRT's default delegate."""

from functools import cached_property, partial
from pathlib import Path

import numpy as np
from attrs import evolve

import nnworkloads as nw
from nnworkloads_litert import interpreter
from nnworkloads_litert.threads import with_best_threads

_SQRT = nw.ElementwiseUnaryQueueDescriptor(operation=nw.UnaryOperation.SQRT)
_DIVIDE = nw.ElementwiseBinaryQueueDescriptor(operation=nw.BinaryOperation.DIV)


class XnnpackBackend(nw.Backend):
    @cached_property
    def support(self) -> nw.SupportTable:  # type: ignore[override]
        return nw.SupportTable.load(Path(__file__).with_name("xnnpack.toml"))

    def start(self) -> str:
        return f"XNNPACK in {interpreter.engine_name()}"

    def remark(self, layer: nw.Layer) -> str | None:
        return self.support.remark(layer)

    def compile(self, graph: nw.Graph, options: nw.Options) -> nw.Executable:
        load = partial(_load, nw.to_tflite(_guarded(self.support.express(graph))), options.verbose)
        return load(options.threads) if options.threads else with_best_threads(graph, load)


def _load(model: bytes, verbose: bool, threads: int) -> nw.Executable:
    # The interpreter's switch for the delegate's latest features is left off: it leaks the threads.
    with nw.quiet(verbose):
        loaded = interpreter.load(model, "BUILTIN", num_threads=threads)
        if left := interpreter.undelegated(loaded):
            raise nw.BackendError(f"XNNPACK does not take {', '.join(left)} in this form")
    return interpreter.executable(loaded)


def _guarded(graph: nw.Graph) -> nw.Graph:
    """XNNPACK's reciprocal square root of 0 is NaN, so it divides 1 by the square root instead."""
    layers = []
    for layer in graph.layers:
        if layer.operator == "ElementwiseUnary" and layer.descriptor.parameters["operation"] == "rsqrt":
            one = nw.Tensor("one", nw.TensorInfo.constant(np.ones((), np.float32)))
            root = nw.Tensor("root", layer.outputs[0].info)
            layers.append(nw.Layer(layer.name, _SQRT, layer.inputs, (root,)))
            layer = nw.Layer(layer.name, _DIVIDE, (one, root), layer.outputs)
        layers.append(layer)
    return evolve(graph, layers=tuple(layers))
