"""Layers that XNNPACK takes, but computes better in another form."""

import platform
from collections.abc import Callable
from typing import Any

import numpy as np
from attrs import evolve

import nnworkloads as nw

_SQRT = nw.ElementwiseUnaryQueueDescriptor(operation=nw.UnaryOperation.SQRT)
_DIVIDE = nw.ElementwiseBinaryQueueDescriptor(operation=nw.BinaryOperation.DIV)
_FULL_WIDTH = 64  # The most output channels that a kernel computes at once.
_MOST_DEPTHWISE_TAPS, _LEAST_DEPTHWISE_CHANNELS = 25, 8
# With AVX-512, 32 filters take less time than 17. With AVX2, they take as long.
_X86_TILE, _LEAST_PADDED_DEPTH = 32, 256
_IS_X86 = platform.machine() in ("x86_64", "AMD64")


def adapted(graph: nw.Graph) -> nw.Graph:
    layers = []
    for layer in graph.layers:
        form = _FORMS.get(layer.operator)
        layers += (form and form(layer.descriptor, layer)) or [layer]
    return evolve(graph, layers=tuple(layers))


def _constant(value: Any) -> nw.Tensor:
    return nw.Tensor("constant", nw.TensorInfo.constant(np.asarray(value, np.float32, order="C")))


def _reciprocal_root(op: nw.ElementwiseUnaryQueueDescriptor, layer: nw.Layer) -> list[nw.Layer] | None:
    """XNNPACK's reciprocal square root of 0 is NaN, so it divides 1 by the square root instead."""
    if op.operation != "rsqrt":
        return None
    root = nw.Tensor("root", layer.outputs[0].info)
    return [
        nw.Layer(layer.name, _SQRT, layer.inputs, (root,)),
        nw.Layer(layer.name, _DIVIDE, (_constant(1), root), layer.outputs),
    ]


def _upsampling(op: nw.TransposeConvolution2dQueueDescriptor, layer: nw.Layer) -> list[nw.Layer] | None:
    """Where windows tile the output, one wide product makes a whole window. A few filters would leave lanes idle."""
    (x, weights, *bias), (y,), block = layer.inputs, layer.outputs, op.stride_x
    filters = weights.info.value
    if filters is None or any(tensor.info.dtype != "float32" for tensor in layer.inputs):
        return None
    tiles = all(
        w.taps == w.span == w.stride == block and w.before == w.after == 0 for w in op.windows(layer.input_infos)
    )
    *pixels, depth = x.info.shape
    if not tiles or block == 1 or op.data_layout != "NHWC" or filters.shape[3] != depth or len(filters) >= _FULL_WIDTH:
        return None
    inputs = [x, _constant(filters.transpose(1, 2, 0, 3).reshape(-1, 1, 1, filters.shape[3]))]
    inputs += [_constant(np.tile(np.ravel(tensor.info.value), block**2)) for tensor in bias]  # type: ignore[arg-type]
    windows = nw.Tensor("windows", y.info.with_shape((*pixels, len(filters) * block**2)))
    product = nw.Convolution2dQueueDescriptor(fused_activation=op.fused_activation)
    return [
        nw.Layer(layer.name, product, tuple(inputs), (windows,)),
        nw.Layer(layer.name, nw.DepthToSpaceQueueDescriptor(block_size=block), (windows,), (y,)),
    ]


def _narrow_convolution(op: nw.Convolution2dQueueDescriptor, layer: nw.Layer) -> list[nw.Layer] | None:
    """The kernels run across output channels, and are slow on counts that fit their vectors badly."""
    (x, weights, *bias), (y,), filters = layer.inputs, layer.outputs, layer.inputs[1].info.value
    if filters is None or op.data_layout != "NHWC" or any(tensor.info.dtype != "float32" for tensor in layer.inputs):
        return None
    count, height, width, depth = filters.shape
    if depth != x.info.shape[3]:
        return None
    pixels = y.info.shape[:3]
    if count == 1 and 1 < height * width <= _MOST_DEPTHWISE_TAPS and depth >= _LEAST_DEPTHWISE_CHANNELS:
        names = set(op.parameters) - {"groups", "bias_enabled", "fused_activation"}
        depthwise = nw.DepthwiseConvolution2dQueueDescriptor(**{n: op.parameters[n] for n in names})
        terms = nw.Tensor("terms", y.info.with_shape((*pixels, depth)))
        sums, total = nw.Tensor("sums", y.info), nw.AdditionQueueDescriptor(fused_activation=op.fused_activation)
        offset = _constant(np.ravel(bias[0].info.value if bias else 0))  # type: ignore[arg-type]
        return [
            nw.Layer(layer.name, depthwise, (x, weights), (terms,)),
            nw.Layer(layer.name, nw.ReduceQueueDescriptor(v_axis=(3,), keep_dims=True), (terms,), (sums,)),
            nw.Layer(layer.name, total.general(), (sums, offset), (y,)),
        ]
    if _X86_TILE // 2 < count < _X86_TILE and filters[0].size >= _LEAST_PADDED_DEPTH and _IS_X86:
        more = [(0, _X86_TILE - count)] + [(0, 0)] * 3
        inputs = [_constant(np.pad(filters, more)), *(_constant(np.pad(np.ravel(t.info.value), more[0])) for t in bias)]  # type: ignore[arg-type]
        wide = nw.Tensor("wide", y.info.with_shape((*pixels, _X86_TILE)))
        return [
            nw.Layer(layer.name, op, (x, *inputs), (wide,)),
            nw.Layer(layer.name, nw.SliceQueueDescriptor(begin=(0, 0, 0, 0), size=y.info.shape), (wide,), (y,)),
        ]
    return None


_FORMS: dict[str, Callable[[Any, nw.Layer], list[nw.Layer] | None]] = {
    "Convolution2d": _narrow_convolution,
    "ElementwiseUnary": _reciprocal_root,
    "TransposeConvolution2d": _upsampling,
}
