"""The engines, called directly as their own documents show. Nothing here imports nnworkloads."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[[], object]


def litert(path: Path | str, arrays: Sequence[Any] | None = None, threads: int = 1, kernels: str = "AUTO") -> Run:
    """Sets the inputs, which are zeros if none are given, invokes, and gets the outputs."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(str(path), num_threads=threads, experimental_op_resolver_type=OpResolverType[kernels])
    details = interpreter.get_input_details()
    arrays = arrays or [np.zeros(detail["shape"], detail["dtype"]) for detail in details]
    for detail, array in zip(details, arrays):
        if tuple(detail["shape"]) != array.shape:
            interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    inputs = [(detail["index"], array) for detail, array in zip(details, arrays)]
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def run() -> object:
        for index, array in inputs:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run


def litert_gpu(path: Path, arrays: Sequence[Any], results: Sequence[Any]) -> Run:
    from ai_edge_litert.compiled_model import CompiledModel, GpuOptions, HardwareAccelerator, Options

    options = Options(HardwareAccelerator.GPU | HardwareAccelerator.CPU, gpu_options=GpuOptions(enforce_f32=True))
    model = CompiledModel.from_file(str(path), options=options)
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)

    def run() -> object:
        for buffer, array in zip(inputs, arrays):
            buffer.write(array)
        model.run_by_index(0, inputs, outputs)
        return [buffer.read(result.size, result.dtype) for buffer, result in zip(outputs, results)]

    return run


def onnx_runtime(model: Path | bytes, feeds: Mapping[str, Any], threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)


@cache
def _armnn_runtime() -> Any:
    import pyarmnn

    options = pyarmnn.CreationOptions()
    options.m_DynamicBackendsPath = os.environ.get("NNWORKLOADS_ARMNN_BACKENDS_PATH", "")
    return pyarmnn.IRuntime(options)


def armnn_optimized(path: Path, backend: str) -> tuple[Any, Any]:
    """The parser, and the optimised network. Raises `RuntimeError` for a model that Arm NN refuses."""
    import pyarmnn as ann

    parser, devices = ann.ITfLiteParser(), _armnn_runtime().GetDeviceSpec()
    network = parser.CreateNetworkFromBinaryFile(str(path))
    return parser, ann.Optimize(network, [ann.BackendId(backend)], devices, ann.OptimizerOptions())[0]


def armnn(path: Path, arrays: Sequence[Any], backend: str) -> Run:
    import pyarmnn as ann

    runtime, (parser, network) = _armnn_runtime(), armnn_optimized(path, backend)
    id, _ = runtime.LoadNetwork(network)
    inputs = [parser.GetNetworkInputBindingInfo(0, name) for name in parser.GetSubgraphInputTensorNames(0)]
    bindings = [parser.GetNetworkOutputBindingInfo(0, name) for name in parser.GetSubgraphOutputTensorNames(0)]
    outputs = ann.make_output_tensors(bindings)

    def run() -> object:
        runtime.EnqueueWorkload(id, ann.make_input_tensors(inputs, arrays), outputs)
        return ann.workload_tensors_to_ndarray(outputs)

    return run
