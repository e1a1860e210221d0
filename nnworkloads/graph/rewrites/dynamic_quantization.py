"""ONNX's dynamic quantisation, with its integers held in floats: the same numbers, in types that engines multiply."""

from typing import Any

import numpy as np

from nnworkloads.descriptors import catalog as d
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.graph.rewrites.patterns import ADD, CONVOLUTIONS, DIV, SUB, Binary, floats, is_float32, is_plain
from nnworkloads.graph.rewrites.sweep import Result, Rules, Sweep
from nnworkloads.shapes.caps import CAPS
from nnworkloads.shapes.dtypes import Array, DataType
from nnworkloads.shapes.tensor import Quantization, TensorInfo

RULES = Rules()

_MAXIMUM, _MINIMUM = (Binary(operation=d.BinaryOperation(name)) for name in ("maximum", "minimum"))
_ROUND, _CEIL = (d.ElementwiseUnaryQueueDescriptor(operation=d.UnaryOperation(name)) for name in ("round", "ceil"))
_HYBRID = d.FullyConnectedQueueDescriptor(keep_dims=True, transpose_weight_matrix=True, asymmetric_quantize_inputs=True)
_EXACT_IN_FLOAT32 = 2**24


@RULES.on(d.CastQueueDescriptor)
def _product(graph: Sweep, op: Any, layer: Layer) -> Result:
    """Finds `float(product(stored - zero point, weights))`."""
    product, y = graph.maker(layer.inputs[0], d.BatchMatMulQueueDescriptor, *CONVOLUTIONS), layer.outputs[0]
    if product is None or not is_float32(y) or len(product.inputs) > 2 or not product.inputs[0].info.rank:
        return None
    source, weights = _quantizer(graph, product.inputs[0]), product.inputs[1].info.value
    if source is None or weights is None:
        return None
    if isinstance(product.descriptor, CONVOLUTIONS):
        if not _sums_exactly(weights, product.descriptor.weight_order[0]):
            return None
        return graph.redo(product, [_levels(graph, source)[0], floats(weights)], y.info)
    if product.descriptor != d.BatchMatMulQueueDescriptor() or weights.ndim != 2:
        return None
    if np.array_equal(narrow := weights.astype(np.int8), weights):
        return _hybrid_product(graph, source, narrow, y.info)
    if not _sums_exactly(weights, 1):
        return None
    dense = d.FullyConnectedQueueDescriptor(keep_dims=True)
    return graph.add(dense, [_levels(graph, source)[0], floats(weights)], y.info)


@RULES.on(Binary)
def _scale(graph: Sweep, op: Any, layer: Layer) -> Result:
    """The product of the two scales is the last reader of the quantiser."""
    scale, other = layer.inputs
    source = graph.maker(scale, d.DynamicQuantizeQueueDescriptor, shared=True)
    if source is None or scale is not source.outputs[1] or not is_plain(layer, "mul") or other.info.value is None:
        return None
    return graph.redo(layer, [_step(graph, source.inputs[0])[0], other], layer.outputs[0].info)


def _quantizer(graph: Sweep, centred: Tensor) -> Layer | None:
    difference = graph.maker(centred, Binary, shared=True)
    if difference is None or not is_plain(difference, "sub") or centred.info.dtype is not DataType.INT32:
        return None
    stored, zero = (graph.maker(tensor, d.CastQueueDescriptor, shared=True) for tensor in difference.inputs)
    if stored is None or zero is None:
        return None
    source = graph.maker(stored.inputs[0], d.DynamicQuantizeQueueDescriptor, shared=True)
    return source if source and (*stored.inputs, *zero.inputs) == source.outputs[::2] else None


def _sums_exactly(weights: Array, axis: int) -> bool:
    sums = abs(np.moveaxis(weights, axis, 0)).reshape(weights.shape[axis], -1).sum(1, np.int64)
    return 255 * int(sums.max()) <= _EXACT_IN_FLOAT32


def _apply(graph: Sweep, op: Any, *operands: Tensor | float) -> Tensor:
    """The first tensor among the operands has the result's shape."""
    info = next(operand.info for operand in operands if isinstance(operand, Tensor))
    return graph.add(op, [operand if isinstance(operand, Tensor) else floats(operand) for operand in operands], info)


def _step(graph: Sweep, x: Tensor) -> tuple[Tensor, Tensor]:
    """The scale, and the least value that it covers. Each reader builds its own, and the copies merge."""
    least, most = (
        graph.add(d.ReduceQueueDescriptor(reduce_operation=operation), [x], x.info.with_shape(()))
        for operation in (d.ReduceOperation.MIN, d.ReduceOperation.MAX)
    )
    low = _apply(graph, _MINIMUM, least, 0)
    step = _apply(graph, DIV, _apply(graph, SUB, _apply(graph, _MAXIMUM, most, 0), low), 255)
    is_zero = _apply(graph, SUB, 1, _apply(graph, _CEIL, _apply(graph, _MINIMUM, step, 1)))
    return _apply(graph, ADD, step, is_zero), low


def _levels(graph: Sweep, source: Layer) -> tuple[Tensor, Tensor]:
    """The stored values less their zero point, and the level that a stored 0 has."""
    (x,) = source.inputs
    step, low = _step(graph, x)
    bottom = _apply(graph, _ROUND, _apply(graph, DIV, low, step))
    levels = _apply(graph, _ROUND, _apply(graph, DIV, x, step))
    return _apply(graph, _MINIMUM, levels, _apply(graph, ADD, bottom, 255)), bottom


def _hybrid_product(graph: Sweep, source: Layer, weights: Array, y: TensorInfo) -> Tensor:
    """Engines quantise each row over its own range. Two more columns, with weights of 0, make that range 255 levels."""
    levels, bottom = _levels(graph, source)
    *rows, depth = levels.info.shape
    if levels.info.is_static and 8 * int(levels.info.size // depth) <= CAPS.expanded_bytes:
        ends = floats(np.broadcast_to([0, 255], (*rows, 2)))  # type: ignore[arg-type]
    else:
        stretch = d.BroadcastToQueueDescriptor(broadcast_to_shape=(*rows, 2))
        ends = graph.add(stretch, [floats([0, 255])], y.with_shape((*rows, 2)))
    ends = graph.add(ADD, [ends, bottom], y.with_shape((*rows, 2)))
    widened = graph.add(d.ConcatQueueDescriptor(axis=len(rows)), [levels, ends], y.with_shape((*rows, depth + 2)))
    info = TensorInfo.constant(np.pad(np.ascontiguousarray(weights.T), ((0, 0), (0, 2))), Quantization(1.0))
    return graph.add(_HYBRID, [widened, Tensor("weights", info)], y)
