"""Turns ONNX's float operators between Dequantize and Quantize into the quantised operators that they stand for."""

from typing import Any

import numpy as np

from nnworkloads.descriptors import catalog as d
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.graph.rewrites.patterns import DOT_PRODUCTS, MOVERS, Binary, Dequantized, is_float32, only_moves
from nnworkloads.graph.rewrites.sweep import Result, Rules, Sweep
from nnworkloads.shapes.dtypes import QUANTIZED_BYTES, Array
from nnworkloads.shapes.tensor import Quantization, TensorInfo

RULES = Rules()

_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
_MOST_BIAS_ERROR = 2**-10  # In steps of the output.
_NEAR_TIE, _MOST_TIES = 1e-4, 1e-3


def rounds_as_onnx(layer: Layer) -> bool:
    op = layer.descriptor
    return isinstance(op, d.QuantizeQueueDescriptor) and op.rounding is d.Rounding.HALF_TO_EVEN


def _is_bytes(info: TensorInfo) -> bool:
    return info.dtype in QUANTIZED_BYTES and not info.is_per_axis


def _stored(graph: Sweep, x: Tensor) -> Tensor | None:
    """The bytes of which a tensor holds the real values."""
    if isinstance(x, Dequantized):
        return Tensor(x.name, x.stored) if _is_bytes(x.stored) else None
    layer = graph.maker(x, d.DequantizeQueueDescriptor, shared=True)
    return layer.inputs[0] if layer and is_float32(x) and _is_bytes(layer.inputs[0].info) else None


@RULES.on(d.QuantizeQueueDescriptor)
def _fuse(graph: Sweep, op: Any, layer: Layer) -> Result:
    (x,), y = layer.inputs, layer.outputs[0].info
    if not rounds_as_onnx(layer) or not is_float32(x) or not _is_bytes(y):
        return None
    if (stored := _stored(graph, x)) is not None:
        return stored if stored.info == y else None
    if (mover := graph.maker(x, *MOVERS)) and len(mover.outputs) == 1 and only_moves(mover):
        if any(tensor.info.value is not None for tensor in mover.inputs):
            return None
        inputs = [graph.redo(layer, [tensor], y.with_shape(tensor.info.shape)) for tensor in mover.inputs]
        is_pad = isinstance(mover.descriptor, d.PadQueueDescriptor)
        return graph.redo(mover, inputs, y, **({"pad_value": None} if is_pad else {}))
    if dot := graph.maker(x, *DOT_PRODUCTS):
        return _dot_product(graph, dot, y)
    binary = graph.maker(x, Binary)
    return _arithmetic(graph, binary, y) if binary else None


@RULES.on(d.SplitterQueueDescriptor)
def _split_bytes(graph: Sweep, op: Any, layer: Layer) -> Result:
    dequantize = graph.maker(layer.inputs[0], d.DequantizeQueueDescriptor)
    if dequantize is None or not _is_bytes(stored := dequantize.inputs[0].info):
        return None
    parts = graph.redo_all(layer, dequantize.inputs, [stored.with_shape(y.info.shape) for y in layer.outputs])
    return [graph.redo(dequantize, [part], y.info) for part, y in zip(parts, layer.outputs)]


def _dot_product(graph: Sweep, layer: Layer, y: TensorInfo) -> Tensor | None:
    op: Any = layer.descriptor
    x, weights, bias = _stored(graph, layer.inputs[0]), layer.inputs[1], layer.inputs[2:]
    if x is None or x.info.dtype.numpy != y.dtype.numpy or not isinstance(weights, Dequantized):
        return None
    stored, scales, axis = weights.stored, weights.stored.quantization, op.weight_order[0]
    if stored.dtype not in QUANTIZED_BYTES or scales is None or scales.axis not in (None, axis):
        return None
    if (offsets := bias[0].info.value if bias else np.zeros(1)) is None:
        return None
    step = np.array(scales.scales) * x.info.scale
    levels = np.rint(offsets.ravel() / step)
    reach = 255 * 255 * (int(stored.size) // int(stored.shape[axis])) + abs(levels).max()
    is_faithful = abs(levels * step - offsets.ravel()).max() <= _MOST_BIAS_ERROR * y.scale
    if not (is_faithful and reach < 2**31 and step.min() > np.finfo(np.float32).tiny):
        return None
    info = TensorInfo.constant(levels.astype(np.int32), Quantization(step, 0, 0))
    inputs = [x, Tensor(weights.name, stored), *(Tensor(tensor.name, info) for tensor in bias)]
    return graph.redo(layer, inputs, y, rounding=d.Rounding.HALF_TO_EVEN)


def _arithmetic(graph: Sweep, layer: Layer, y: TensorInfo) -> Tensor | None:
    """The quantised operator sends ties away from zero, so scales that make ties common keep the floats."""
    a, b = (_stored(graph, tensor) for tensor in layer.inputs)
    combine = _ARITHMETIC.get(layer.descriptor.parameters["operation"])
    if a is None or b is None or combine is None or not a.info.dtype is b.info.dtype is y.dtype:
        return None
    steps = combine.outer(_reals(a.info), _reals(b.info)) / y.scale
    ties = abs(steps - np.floor(steps) - 0.5) < _NEAR_TIE
    return graph.redo(layer, [a, b], y) if ties.mean() < _MOST_TIES else None


def _reals(info: TensorInfo) -> Array:
    low, high = info.dtype.range
    return (np.arange(low, high + 1) - info.zero_point) * info.scale
