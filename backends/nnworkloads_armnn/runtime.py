"""The adapter to pyarmnn: one runtime for the process, and the networks that are loaded into it."""

import ctypes
import io
import os
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from weakref import finalize

import numpy as np

import nnworkloads as nw

# The ABI of Arm NN 23.08, for which the tables are made. Older parsers end the process on layers that they accept.
_OLDEST_MAJOR = 33
_HOW_TO_INSTALL = "apt-get install python3-pyarmnn armnn-latest-all (Debian 13); it is not on PyPI"


@cache
def _pyarmnn() -> Any:
    try:
        with nw.quiet(), redirect_stdout(io.StringIO()), warnings.catch_warnings():  # It prints notice of its own end.
            warnings.simplefilter("ignore")
            module = import_module("pyarmnn")
    except nw.BackendError as error:
        is_absent = isinstance(error.__cause__, ModuleNotFoundError) and error.__cause__.name == "pyarmnn"
        problem = "is not installed" if is_absent else f"does not load ({error})"
        raise nw.BackendError(f"pyarmnn {problem}; {_HOW_TO_INSTALL}") from error
    if int(module.GetMajorVersion()) < _OLDEST_MAJOR:
        raise nw.BackendError(f"pyarmnn {module.GetVersion()} is older than Arm NN 23.08; {_HOW_TO_INSTALL}")
    return module


@cache
def _runtime() -> Any:
    """The only one: a runtime owns the dynamic backends, and takes them from all others when it is destroyed."""
    options = _pyarmnn().CreationOptions()
    options.m_DynamicBackendsPath = os.environ.get("NNWORKLOADS_ARMNN_BACKENDS_PATH", "")
    with nw.quiet():
        return _pyarmnn().IRuntime(options)


def engine_name() -> str:
    return f"Arm NN {_pyarmnn().GetVersion()}"


def devices() -> set[str]:
    return {backend.Get() for backend in _runtime().GetDeviceSpec().GetSupportedBackends()}


def has_opencl() -> bool:
    """Whether one of the libraries in which the Compute Library looks for OpenCL has a platform."""
    for name in ("libOpenCL.so", "libOpenCL.so.1", "libGLES_mali.so", "libmali.so"):
        count = ctypes.c_uint()
        try:
            with nw.quiet():
                ctypes.CDLL(name).clGetPlatformIDs(0, None, ctypes.byref(count))
        except nw.BackendError:
            continue
        if count.value:
            return True
    return False


class Network:
    """A subgraph that is loaded on one of Arm NN's backends. No other is offered to it, so it cannot fall back."""

    def __init__(self, graph: nw.Graph, results: int, device: str, options: nw.Options) -> None:
        """A run returns only the first `results` outputs."""
        ann, runtime, model = _pyarmnn(), _runtime(), nw.to_tflite(graph)
        with TemporaryDirectory() as folder:  # The parser reads only files.
            path = Path(folder, "subgraph.tflite")
            path.write_bytes(model)
            with nw.quiet(options.verbose):
                parser = ann.ITfLiteParser()
                network = parser.CreateNetworkFromBinaryFile(str(path))
                optimized, _ = ann.Optimize(
                    network, [ann.BackendId(device)], runtime.GetDeviceSpec(), _settings(device, options)
                )
                self._id, _ = runtime.LoadNetwork(optimized)
        finalize(self, runtime.UnloadNetwork, self._id)

        # pyarmnn's own tensor classes refuse bool and int64, and cost more on every run than these, made once.
        raw = import_module("pyarmnn._generated.pyarmnn")
        inputs = [parser.GetNetworkInputBindingInfo(0, name) for name in parser.GetSubgraphInputTensorNames(0)]
        outputs = [parser.GetNetworkOutputBindingInfo(0, name) for name in parser.GetSubgraphOutputTensorNames(0)]
        self._inputs, feeds = _bind(graph.inputs, inputs, runtime.GetInputTensorInfo, self._id, raw.ConstTensor)
        self._buffers, views = _bind(graph.outputs, outputs, runtime.GetOutputTensorInfo, self._id, raw.Tensor)
        self._tensors = raw.InputTensorsVector(feeds), raw.OutputTensorsVector(views)
        self._outputs = self._buffers[:results]
        self._enqueue = runtime.EnqueueWorkload

    def __call__(self, *arrays: nw.Array) -> Sequence[nw.Array]:
        for buffer, array in zip(self._inputs, arrays):
            buffer[...] = array
        self._enqueue(self._id, *self._tensors)
        return [buffer.copy() for buffer in self._outputs]


def _settings(device: str, options: nw.Options) -> Any:
    ann = _pyarmnn()
    settings = ann.OptimizerOptions()
    settings.m_ReduceFp32ToFp16 = options.allow_float16 and device == "GpuAcc"
    if options.threads and device == "CpuAcc":
        neon = ann.BackendOptions(ann.BackendId(device))
        neon.AddOption(ann.BackendOption("NumberOfThreads", options.threads))
        settings.m_ModelOptions = [neon]
    return settings


def _bind(
    tensors: Sequence[nw.Tensor], bindings: Sequence[Any], describe: Any, network: int, wrap: Any
) -> tuple[list[nw.Array], list[tuple[int, Any]]]:
    """A buffer for each tensor, and Arm NN's view of it."""
    buffers, views = [], []
    for tensor, (binding, _) in zip(tensors, bindings, strict=True):
        info = describe(network, binding)
        if info.GetNumBytes() != tensor.info.nbytes:
            raise nw.BackendError(f"Arm NN reads {tensor.info} as {info.GetNumBytes()} bytes")
        info.SetConstant()
        buffers.append(np.zeros(tensor.info.static_shape, tensor.info.dtype.numpy))
        views.append((binding, wrap(info, buffers[-1].data)))
    return buffers, views
