"""CpuAcc.xnnpack: XNNPACK's NEON, AVX2 and AVX-512 kernels, through LiteRT's default delegate."""

from functools import cached_property
from inspect import signature
from pathlib import Path

import nnworkloads as nw
from nnworkloads_litert import interpreter
from nnworkloads_litert.threads import best_threads

_LATEST_OPERATORS = "experimental_default_delegate_latest_features"


class XnnpackBackend(nw.Backend):
    @cached_property
    def support(self) -> nw.SupportTable:  # type: ignore[override]
        return nw.SupportTable.load(Path(__file__).with_name("xnnpack.toml"))

    def start(self) -> str:
        return f"XNNPACK in {interpreter.engine_name()}"

    def remark(self, layer: nw.Layer) -> str | None:
        return self.support.remark(layer)

    def compile(self, graph: nw.Graph, options: nw.Options) -> nw.Executable:
        model = nw.to_tflite(self.support.express(graph))
        settings = {"num_threads": options.threads or best_threads(graph)}
        if _LATEST_OPERATORS in signature(interpreter.engine().Interpreter).parameters:
            settings[_LATEST_OPERATORS] = True
        with nw.quiet(options.verbose):
            loaded = interpreter.load(model, "BUILTIN", **settings)
            if left := interpreter.undelegated(loaded):
                raise nw.BackendError(f"XNNPACK does not take {', '.join(left)} in this form")
        return interpreter.executable(loaded)
