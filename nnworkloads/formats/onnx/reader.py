"""Reads an ONNX model into a graph."""

from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path

from attrs import evolve
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import GraphProto, ModelProto, NodeProto, TypeProto

from nnworkloads.descriptors.findings import Code, Finding, Severity, quoted
from nnworkloads.errors import FormatError, UnsupportedError
from nnworkloads.formats.onnx import operators as operators  # It fills the table.
from nnworkloads.formats.onnx.draft import Draft
from nnworkloads.formats.onnx.scope import Model, Scope, opsets_of
from nnworkloads.formats.onnx.tensors import TYPES, Weights, declared_shape, input_info, text
from nnworkloads.formats.onnx.wire import split_weights
from nnworkloads.graph.graph import Graph, Tensor
from nnworkloads.shapes.binding import DimRanges
from nnworkloads.shapes.caps import CAPS
from nnworkloads.shapes.conditions import all_of, equal
from nnworkloads.shapes.dims import Dim
from nnworkloads.shapes.tensor import TensorInfo, format_shape


def read_onnx(file: BufferedIOBase, size: int, path: Path | None, dims: DimRanges | None) -> Graph:
    data, large = split_weights(file, size)
    try:
        proto = ModelProto.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise FormatError("it begins like ONNX, but is cut short or damaged") from None
    if not proto.graph.output:
        raise FormatError("it begins like ONNX, but has no graph with an output")
    CAPS.enforce("layers", len(proto.graph.node), "the graph")
    functions = {(function.domain, function.name, function.overload): function for function in proto.functions}
    model = Model(Weights(path, large), min(2 * CAPS.layers, CAPS.layers // 50 + len(data)), functions, bool(dims))
    scope = Scope(model, Draft(), opsets_of(proto.opset_import))
    scope.define_inputs(_inputs(proto.graph), dims)
    results = dict(zip((output.name for output in proto.graph.output), scope.read_graph(proto.graph)))
    scope.values.update(results)
    scope.draft.findings += _contradictions(scope, proto.graph)
    return scope.draft.finish({text(name): tensor for name, tensor in results.items() if tensor is not None})


def _inputs(graph: GraphProto) -> dict[str, TensorInfo]:
    """An input that has an initializer is that constant."""
    stored = {tensor.name for tensor in graph.initializer}
    infos = {}
    for value in graph.input:
        try:
            if value.name in infos:
                raise FormatError("it is defined twice")
            if value.name not in stored:
                infos[value.name] = input_info(value.type)
        except (FormatError, UnsupportedError) as error:
            raise type(error)(f"input {quoted(text(value.name))}: {error}") from None
    return infos


def _contradictions(scope: Scope, graph: GraphProto) -> Iterator[Finding]:
    """Holds the types and static sizes that the file declares to the inferred ones."""
    judged: dict[object, Finding | None] = {}
    makers: dict[str, tuple[int, NodeProto]] = {}
    for value in (*graph.output, *graph.value_info):
        tensor = scope.values.get(name := value.name)
        if not isinstance(tensor, Tensor) or not (info := tensor.info).has_rank:
            continue
        if (pair := (value.type.SerializeToString(), info.shape, info.dtype)) not in judged:
            judged[pair] = _fault(value.type, info)
        if fault := judged[pair]:
            makers = makers or {
                output: (index, node) for index, node in enumerate(graph.node) for output in node.output
            }
            if name in makers:
                index, node = makers[name]
                fault = evolve(fault, layer=text(node.name or name), layer_index=index, operator=text(node.op_type))
            yield evolve(fault, tensor=text(name), tensor_info=info)


def _fault(declared: TypeProto, info: TensorInfo) -> Finding | None:
    dtype, shape = TYPES.get(declared.tensor_type.elem_type), declared_shape(declared)
    if dtype is not None and dtype.numpy != info.dtype.numpy:
        code, severity, expected, actual = Code.TYPE_MISMATCH, Severity.ERROR, str(info.dtype), str(dtype)
    elif not shape:  # Some exporters write no axes for an unknown rank.
        return None
    else:
        static = [equal(given, size) for given, size in zip(shape, info.shape) if isinstance(given, int)]
        if len(shape) == len(info.shape) and all_of(*static) is True:
            return None
        code, severity = Code.OUTPUT_SHAPE, Severity.WARNING  # Exports leave stale shapes, which bind no runtime.
        expected, actual = format_shape(info.shape), format_shape(s if isinstance(s, int) else Dim() for s in shape)
    message = f"the file declares {actual}, but the node gives {expected}"
    return Finding(code=code, severity=severity, message=message, expected=expected, actual=actual)
