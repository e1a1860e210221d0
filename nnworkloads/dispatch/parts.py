"""Calls into a backend, and holds it to its contract: whatever goes wrong there is reported as its failure."""

from collections.abc import Sequence

import numpy as np
from attrs import frozen

from nnworkloads.descriptors.findings import quoted
from nnworkloads.dispatch.backend import Backend, Executable, Options
from nnworkloads.errors import BackendError, Error
from nnworkloads.graph.graph import Graph, Layer
from nnworkloads.shapes.dtypes import Array
from nnworkloads.shapes.tensor import format_shape

_FAULTS = (Exception, SystemExit)


@frozen
class Part:
    """A compiled subgraph."""

    backend: Backend
    graph: Graph
    run: Executable


def reasons_to_decline(backend: Backend, layer: Layer) -> Sequence[str]:
    if not backend.runs_dynamic_shapes:
        for tensor in layer.outputs:
            if not tensor.info.is_static:
                return [f"the shape of {quoted(tensor.name)}, {tensor.info}, is known only during a run"]
    try:
        reasons = backend.declines(layer) or ()
        if isinstance(reasons, bool):
            return ["it gave no reason"]
        return [reasons] if isinstance(reasons, str) else list(map(str, reasons))
    except _FAULTS as error:
        return [f"its support check failed: {_describe(error)}"]


def remark_on(backend: Backend, layer: Layer) -> str | None:
    try:
        return backend.remark(layer)
    except _FAULTS as error:
        return f"its remark failed: {_describe(error)}"


def compile_part(backend: Backend, graph: Graph, options: Options) -> Part:
    try:
        executable = backend.compile(graph, options)
        if not callable(executable):
            raise BackendError(f"it returned {executable!r} in place of a function")
    except _FAULTS as error:
        raise BackendError(f"it accepted the layer, then failed to compile: {_describe(error)}") from error
    expected = [(t.info.shape if t.info.is_static else None, t.info.dtype.numpy) for t in graph.outputs]

    def run(*inputs: Array) -> Sequence[Array]:
        try:
            outputs = executable(*inputs)
            if isinstance(outputs, np.ndarray) or len(outputs) != len(expected):
                raise BackendError(f"it must return a list of {len(expected)} arrays, and returned {_kinds(outputs)}")
            results = []
            for output, (shape, dtype) in zip(outputs, expected):
                if output.dtype != dtype or (output.shape != shape and shape is not None):
                    raise BackendError(f"it returned {_kinds(output)} in place of {dtype}{format_shape(shape or ())}")
                # A view may be of an input or of the device's buffer, and the next backend relies on C order.
                results.append(output if output.base is None and output.flags.carray else np.array(output, order="C"))
        except _FAULTS as error:
            if isinstance(error, Error) and not isinstance(error, BackendError):
                raise  # The caller's fault, such as an index out of range.
            raise BackendError(f"{backend.id} failed to run: {_describe(error)}") from error
        return results

    return Part(backend, graph, run)


def _kinds(result: Array | Sequence[Array]) -> str:
    return f"{result.dtype}{format_shape(result.shape)}" if isinstance(result, np.ndarray) else str(len(result))


def _describe(error: BaseException) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
