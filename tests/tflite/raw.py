"""Makes and runs TFLite files with LiteRT's own bindings, so that tests do not rest on our writer."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import nnworkloads as nw


@dataclass(eq=False)
class T:
    """A tensor of a file: a constant if it has `data`, else an input that is fed `feed`. -1 is a dynamic size."""

    shape: tuple = ()
    dtype: str = "float32"
    scale: object = None
    zero_point: object = 0
    axis: int = 0
    data: object = None
    feed: object = None
    variable: bool = False


def const(values, dtype="int32", **quantization):
    data = np.asarray(values, dtype)
    return T(data.shape, dtype, data=data, **quantization)


def fed(array, **quantization):
    return T(array.shape, array.dtype.name, feed=array, **quantization)


def options(table, **fields):
    """For example `options("Conv2DOptions", strideW=2)`."""
    return getattr(schema, f"{table}T")(**fields)


def operator(builtin, inputs, outputs, options=None, *, version=1, custom=None, intermediates=()):
    return builtin, inputs, outputs, options, version, custom, intermediates


def model(*subgraphs):
    """A model, still editable, from `(operators, inputs, outputs)` for each subgraph."""
    result = schema.ModelT(version=3, buffers=[schema.BufferT()], operatorCodes=[], subgraphs=[])
    result.subgraphs = [_subgraph(result, *subgraph) for subgraph in subgraphs]
    return result


def _subgraph(result, operators, inputs, outputs):
    tensors, nodes = {}, []

    def indices(group):
        return [-1 if tensor is None else tensors.setdefault(tensor, len(tensors)) for tensor in group]

    for builtin, ins, outs, table, version, custom, intermediates in operators:
        name, _, custom_code = builtin.partition(":")
        code = getattr(schema.BuiltinOperator, name)
        result.operatorCodes.append(schema.OperatorCodeT(min(code, 127), custom_code or None, version, code))
        node = schema.OperatorT(len(result.operatorCodes) - 1, indices(ins), indices(outs))
        node.customOptions, node.intermediates = custom and list(custom), indices(intermediates) or None
        if table is not None:
            kind = type(table).__name__[:-1]
            if hasattr(schema.BuiltinOptions, kind):
                node.builtinOptionsType, node.builtinOptions = getattr(schema.BuiltinOptions, kind), table
            else:
                node.builtinOptions2Type, node.builtinOptions2 = getattr(schema.BuiltinOptions2, kind), table
        nodes.append(node)
    ports = indices(inputs), indices(outputs)
    return schema.SubGraphT([_tensor(result, t, index) for t, index in tensors.items()], *ports, nodes)


def _tensor(result, tensor, index):
    table = schema.TensorT([abs(size) for size in tensor.shape], getattr(schema.TensorType, tensor.dtype.upper()))
    table.name, table.isVariable = f"t{index}", tensor.variable
    table.shapeSignature = list(tensor.shape) if -1 in tensor.shape else None
    if tensor.data is not None:
        table.buffer = len(result.buffers)
        result.buffers.append(schema.BufferT(np.frombuffer(np.asarray(tensor.data).tobytes(), np.uint8)))
    if tensor.scale is not None:
        scales = np.ravel(tensor.scale).astype(np.float32)
        zero_points = np.broadcast_to(tensor.zero_point, scales.shape).astype(np.int64)
        table.quantization = schema.QuantizationParametersT(None, None, scales, zero_points)
        table.quantization.quantizedDimension = tensor.axis
    return table


def pack(result):
    builder = flatbuffers.Builder()
    builder.Finish(result.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def reference(data, **keywords):
    """LiteRT's reference kernels."""
    return Interpreter(model_content=data, experimental_op_resolver_type=OpResolverType.BUILTIN_REF, **keywords)


def run_litert(data, arrays, interpreter=None):
    interpreter = interpreter or reference(data)
    details = interpreter.get_input_details()
    for detail, array in zip(details, arrays, strict=True):
        if tuple(detail["shape"]) != array.shape:
            interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    for detail, array in zip(details, arrays):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def assert_same(actual, expected, tolerance=1e-5):
    """Integers and booleans are exact. Floats are within `tolerance`, relative and absolute."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.kind in "iub":
            np.testing.assert_array_equal(ours, theirs)
        else:
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def assert_matches_litert(builtin, inputs, outputs, options=None, *, tolerance=1e-5, **keywords):
    """Holds one operator to LiteRT: as we read it, as LiteRT runs what we write, and as we read that again."""
    feeds = [tensor for tensor in dict.fromkeys(inputs) if tensor is not None and tensor.feed is not None]
    data = pack(model(([operator(builtin, inputs, outputs, options, **keywords)], feeds, outputs)))
    arrays = [tensor.feed for tensor in feeds]
    expected = run_litert(data, arrays)
    graph = nw.load(data)
    assert not any(isinstance(layer.descriptor, nw.StandInQueueDescriptor) for layer in graph.layers)
    written = nw.to_tflite(graph)
    assert_same(run_litert(written, arrays), expected, tolerance)
    for source in (graph, nw.load(written)):
        assert_same(nw.compile(source, ["CpuRef"]).run(arrays).values(), expected, tolerance)
    return graph
