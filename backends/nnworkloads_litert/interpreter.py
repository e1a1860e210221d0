"""LiteRT's interpreter, which XNNPACK, external delegates and LiteRT's own kernels all run in."""

import warnings
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

import nnworkloads as nw

# A board's image often carries its vendor's build of LiteRT's predecessor, with the same interface.
_PACKAGES = {"ai_edge_litert": "LiteRT", "tflite_runtime": "TensorFlow Lite"}
HOW_TO_INSTALL = "pip install ai-edge-litert"


@cache
def engine() -> Any:
    """The module that has `Interpreter`."""
    for package in _PACKAGES:
        try:
            with nw.quiet(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                import_module(package)
                return import_module(f"{package}.interpreter")
        except nw.BackendError as error:
            if not isinstance(error.__cause__, ModuleNotFoundError) or error.__cause__.name != package:
                raise nw.BackendError(f"{package} does not load ({error}); {HOW_TO_INSTALL} --upgrade") from error
    raise nw.BackendError(f"LiteRT is not installed; {HOW_TO_INSTALL}")


def engine_name() -> str:
    package = engine().__package__
    return f"{_PACKAGES[package]} {import_module(package).__version__}"


def load(model: bytes, kernels: str, shapes: Sequence[tuple[int, ...]] = (), **settings: Any) -> Any:
    """An interpreter that is ready to run. `kernels` names an `OpResolverType`. Call it inside `nw.quiet`."""
    module = engine()
    interpreter = module.Interpreter(
        model_content=model, experimental_op_resolver_type=module.OpResolverType[kernels], **settings
    )
    for index, shape in zip(interpreter._interpreter.InputIndices().tolist(), shapes):
        interpreter.resize_tensor_input(index, shape)
    interpreter.allocate_tensors()
    return interpreter


def undelegated(interpreter: Any) -> list[str]:
    """The operators that LiteRT's own kernels would run, because no delegate took them."""
    core = interpreter._interpreter
    # The nodes that a delegate replaced are still listed. Its own come last, so they win as a tensor's producer.
    producers = {tensor: node for node in range(core.NumNodes()) for tensor in core.NodeOutputs(node).tolist()}
    needed, running = core.OutputIndices().tolist(), set()
    while needed:
        if (node := producers.get(needed.pop())) is not None and node not in running:
            running.add(node)
            needed += core.NodeInputs(node).tolist()
    return sorted({core.NodeName(node) for node in running} - {"DELEGATE"})


def executable(interpreter: Any) -> nw.Executable:
    """Calls the interpreter's compiled core, whose Python wrapper costs more than a small model's arithmetic."""
    core = interpreter._interpreter
    inputs, outputs = core.InputIndices().tolist(), core.OutputIndices().tolist()

    def run(*arrays: nw.Array) -> Sequence[nw.Array]:
        core = interpreter._interpreter  # Only the wrapper holds it: that frees it before its model and delegates.
        for index, array in zip(inputs, arrays):
            core.SetTensor(index, array, 0)
        core.Invoke(0)
        return [core.GetTensor(index, 0) for index in outputs]

    return run
