"""GpuAcc.litert: LiteRT's GPU accelerator, which runs on Vulkan through WebGPU."""

import ctypes
import os
import re
import sys
from collections.abc import Sequence
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np

import nnworkloads as nw
from nnworkloads_litert import interpreter
from nnworkloads_litert.gpu_guards import guarded

_ADAPTER = r"Selected adapter: (?P<name>.*?), arch=.*backend=(?P<api>\w+), adapterType=(?P<kind>.*)"
_HOW_TO_GET = (
    "install your GPU's Vulkan driver, or try a software one by pointing VK_DRIVER_FILES at SwiftShader's "
    "vk_swiftshader_icd.json (Debian: chromium-common)"
)
_device = RLock()  # All models share one device, whose queue is not safe to use from two threads.


class GpuBackend(nw.Backend):
    @cached_property
    def support(self) -> nw.SupportTable:  # type: ignore[override]
        return nw.SupportTable.load(Path(__file__).with_name("gpu.toml"))

    def start(self) -> str:
        return f"{interpreter.engine_name()} on {_adapter()}"

    def remark(self, layer: nw.Layer) -> str | None:
        remarks = [self.support.remark(layer), f"on {_adapter()}" if "software" in _adapter() else None]
        return "; ".join(filter(None, remarks)) or None

    def compile(self, graph: nw.Graph, options: nw.Options) -> nw.Executable:
        model = nw.to_tflite(guarded(self.support.express(graph)))
        with nw.quiet(options.verbose), _device:
            return _Compiled(graph, model, options.allow_float16)


@cache
def _api() -> Any:
    if interpreter.engine().__package__ != "ai_edge_litert":
        raise nw.BackendError(f"tflite_runtime has no GPU accelerator; {interpreter.HOW_TO_INSTALL}")
    return import_module("ai_edge_litert.compiled_model")


@cache
def _environment() -> Any:
    # A folder with no plug-ins in it keeps LiteRT from loading its vendors' NPU libraries.
    no_plugins = str(Path(__file__).parent)
    environment = _api().Environment.create(compiler_plugin_path=no_plugins, dispatch_library_path=no_plugins)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(environment.capsule))  # Destroying it at exit would print its log.
    return environment


@cache
def _adapter() -> str:
    """Starts the device by running a tiny model on it. Only LiteRT's log says which adapter it chose."""
    _api()
    x = nw.TensorInfo((1, 1, 1, 4), "float32")
    graph = nw.workload_graph(nw.SliceQueueDescriptor(begin=(0, 0, 0, 0), size=(1, 1, 1, 2)), nw.WorkloadInfo([x]))
    model = nw.to_tflite(graph)
    try:
        with nw.quiet() as log, _device:
            _Compiled(graph, model, allow_float16=False)(np.zeros(x.static_shape, np.float32))
    except nw.BackendError as error:
        cause = "it found no Vulkan device that it can use" if "No adapters" in str(error) else str(error)
        raise nw.BackendError(f"LiteRT's GPU accelerator did not start: {cause}; {_HOW_TO_GET}") from error
    _silence_exit()
    if not (match := re.search(_ADAPTER, "\n".join(log))):
        return "an adapter that it does not name"
    kind = "a software adapter, not a GPU" if "Software" in match["kind"] else match["kind"]
    return f"{match['name']} ({match['api']}; {kind})"


def _silence_exit() -> None:
    """The first run makes a static object in LiteRT, which logs as it is destroyed, after Python has ended.

    C runs its exit handlers last in, first out, so one that is added now closes standard error just before that.
    """
    if sys.platform == "linux" and os.environ.get("NNWORKLOADS_VERBOSE") != "1":
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc.close, ctypes.c_void_p(2), None)


class _Compiled:
    """A subgraph on the device, with its buffers."""

    def __init__(self, graph: nw.Graph, model: bytes, allow_float16: bool) -> None:
        api = _api()
        # The CPU is not among the accelerators, so LiteRT fails where it would have fallen back to it.
        settings = api.Options(api.HardwareAccelerator.GPU, gpu_options=api.GpuOptions(enforce_f32=not allow_float16))
        compiled = api.CompiledModel.from_buffer(model, environment=_environment(), options=settings)
        if not compiled.is_fully_accelerated():
            raise nw.BackendError("it leaves some operators to the CPU")
        self._inputs, self._outputs = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
        self._results = [(t.info.size, t.info.dtype.numpy, t.info.shape) for t in graph.outputs]
        self._compiled, self._model = compiled, model  # Attributes are freed in order, and LiteRT borrows the bytes.

    def __call__(self, *arrays: nw.Array) -> Sequence[nw.Array]:
        with _device:
            for buffer, array in zip(self._inputs, arrays):
                buffer.write(array)
            self._compiled.run_by_index(0, self._inputs, self._outputs)
            return [
                buffer.read(size, dtype).reshape(shape)
                for buffer, (size, dtype, shape) in zip(self._outputs, self._results)
            ]
