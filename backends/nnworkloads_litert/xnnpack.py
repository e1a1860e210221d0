"""CpuAcc.xnnpack: XNNPACK's NEON, AVX2 and AVX-512 kernels, through LiteRT's default delegate."""

from functools import cached_property, partial
from pathlib import Path

import nnworkloads as nw
from nnworkloads_litert import interpreter
from nnworkloads_litert.threads import with_best_threads
from nnworkloads_litert.xnnpack_forms import adapted


class XnnpackBackend(nw.Backend):
    @cached_property
    def support(self) -> nw.SupportTable:  # type: ignore[override]
        return nw.SupportTable.load(Path(__file__).with_name("xnnpack.toml"))

    def start(self) -> str:
        return f"XNNPACK in {interpreter.engine_name()}"

    def remark(self, layer: nw.Layer) -> str | None:
        return self.support.remark(layer)

    def compile(self, graph: nw.Graph, options: nw.Options) -> nw.Executable:
        load = partial(_load, nw.to_tflite(adapted(self.support.express(graph))), options.verbose)
        return load(options.threads) if options.threads else with_best_threads(graph, load)


def _load(model: bytes, verbose: bool, threads: int) -> nw.Executable:
    # The interpreter's switch for the delegate's latest features is left off: it leaks the threads.
    with nw.quiet(verbose):
        loaded = interpreter.load(model, "BUILTIN", num_threads=threads)
        if left := interpreter.undelegated(loaded):
            raise nw.BackendError(f"XNNPACK does not take {', '.join(left)} in this form")
    return interpreter.executable(loaded)
