"""Keeps LiteRT's GPU accelerator from faults that no rule of its table can see, or that one more layer avoids."""

import numpy as np
from attrs import evolve

import nnworkloads as nw

_CUTS_AND_COPIES = ("Concat", "MemCopy", "Pad", "Reshape", "Slice")


def guarded(graph: nw.Graph) -> nw.Graph:
    """The same computation."""
    layers = [part for layer in graph.layers for part in _guarded(graph, layer)]
    # An output that a layer also reads may be merged away, and is then never written. A second reader keeps it.
    read = {tensor for layer in graph.layers for tensor in layer.inputs}
    copies = {y: _with_scalar(nw.BinaryOperation.MUL, y, 1) for y in graph.outputs if y in read}
    outputs = tuple(copies[y].outputs[0] if y in copies else y for y in graph.outputs)
    return evolve(graph, outputs=outputs, layers=(*layers, *copies.values()))


def _guarded(graph: nw.Graph, layer: nw.Layer) -> list[nw.Layer]:
    if layer.operator in _CUTS_AND_COPIES and layer.inputs[0].info == layer.outputs[0].info:
        # The engine drops what changes nothing, and then fails if a layer reads both its ends.
        return [evolve(_with_scalar(nw.BinaryOperation.MUL, layer.inputs[0], 1), outputs=layer.outputs)]
    if layer.operator == "Softmax":  # Its running maximum makes NaN of two minus infinities.
        return _behind(nw.BinaryOperation.MAXIMUM, float(np.finfo(np.float32).min), layer)
    return _behind(nw.BinaryOperation.MUL, 1, layer) if _must_be_parted(graph, layer) else [layer]


def _must_be_parted(graph: nw.Graph, layer: nw.Layer) -> bool:
    x, operation = layer.inputs[0], layer.descriptor.parameters.get("operation")
    if operation in ("sub", "maximum", "minimum", "sq_diff"):  # They refuse one tensor as both operands.
        return x is layer.inputs[1]
    if x not in graph.producers:
        return False
    if layer.operator == "Pooling2d":  # It takes in a padding, and ignores the zeros. A reshape may hide one.
        return graph.producers[x].operator in ("Pad", "Reshape")
    return operation == "rsqrt"  # The layers of a normalisation become one, whose variance cancels.


def _behind(operation: nw.BinaryOperation, scalar: float, layer: nw.Layer) -> list[nw.Layer]:
    """The layer, with its first input passed through an operation with a scalar."""
    guard = _with_scalar(operation, layer.inputs[0], scalar)
    return [guard, evolve(layer, inputs=(*guard.outputs, *layer.inputs[1:]))]


def _with_scalar(operation: nw.BinaryOperation, x: nw.Tensor, scalar: float) -> nw.Layer:
    operand = nw.Tensor("scalar", nw.TensorInfo.constant(np.full(1, scalar, np.float32)))
    result = nw.Tensor(f"{x.name}:guarded", x.info.with_value(None))
    return nw.Layer("guard", nw.ElementwiseBinaryQueueDescriptor(operation=operation), (x, operand), (result,))
