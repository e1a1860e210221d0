"""Short chains of layers that engines fuse, fold or reorder."""

import nnworkloads as nw
from nnworkloads.conformance.cases.data import MODEST, Values
from nnworkloads.conformance.cases.dot_products import convolution, depthwise, fully_connected
from nnworkloads.conformance.cases.elementwise import activate
from nnworkloads.conformance.cases.moving import stored_value
from nnworkloads.conformance.cases.series import Generator, generator
from nnworkloads.conformance.cases.sketch import Sketch, shape_of
from nnworkloads.conformance.cases.windows import pool
from nnworkloads.shapes.dtypes import DataType, types

_QUANTIZED = types("qasymm_s8 qasymm_u8")
_FLOAT = types("float32")
_USUAL = _FLOAT | _QUANTIZED


def _image(draw: Sketch, dtype: DataType | None = None) -> nw.Tensor:
    shape = [draw.integer("batch", 1, 2), draw.size("rows", 7), draw.size("columns", 9), draw.size("depth", 17)]
    return draw.tensor("x", shape, MODEST, dtype=dtype)


def _binary(draw: Sketch, operation: str, a: nw.Tensor, b: nw.Tensor) -> nw.Tensor:
    op = nw.ElementwiseBinaryQueueDescriptor(operation=operation, fused_activation=draw.activation())  # type: ignore[arg-type]
    return draw.layer(op, *((b, a) if draw.flag("swapped", 0.3) else (a, b)))


def _operand(draw: Sketch, x: nw.Tensor) -> nw.Tensor:
    """A residual input, or a constant for each channel or for all of them."""
    shape = draw.pick("operand", ((), shape_of(x)[-1:], shape_of(x)), (1, 3, 2))
    return draw.tensor("operand", shape, Values((2,)), constant=shape != shape_of(x))


def _activated(draw: Sketch, x: nw.Tensor) -> nw.Tensor:
    functions = ("relu", "bounded_relu", "leaky_relu", "hard_swish", "sigmoid", "tanh")
    return activate(draw, draw.pick("function", functions, (3, 4, 1, 1, 1, 1)), x)


def _padded(draw: Sketch) -> nw.Tensor:
    """Only zeros around height and width may be folded into a window's padding, so others are mixed in."""
    x, kind = _image(draw), draw.pick("kind of pad", ("zeros", "value", "channels"), (4, 1, 1))
    pads = [
        (0, 0),
        *((draw.integer("before", 0, 2), draw.integer("after", 0, 2)) for _ in "hw"),
        (0, kind == "channels"),
    ]
    value = stored_value(draw, "value") if kind == "value" and draw.is_quantized else 1.5 if kind == "value" else None
    return draw.keeping(nw.PadQueueDescriptor(pad_list=tuple(pads), pad_value=value), x)


def _convolved(draw: Sketch) -> nw.Tensor:
    return (depthwise if draw.flag("depthwise", 0.3) else convolution)(draw, x=_image(draw))


def _dense(draw: Sketch) -> nw.Tensor:
    return fully_connected(draw, draw.tensor("x", [draw.size("batch", 5), draw.size("features", 40)], MODEST))


def _scale_and_shift(draw: Sketch) -> None:
    x = _convolved(draw)
    for operation in draw.pick("operations", (("add",), ("mul",), ("mul", "add"), ("sub",))):
        x = _binary(draw, operation, x, _operand(draw, x))


def _gated(draw: Sketch) -> None:
    x = _image(draw)
    gate = x
    if draw.flag("squeezed"):
        gate = draw.either(nw.MeanQueueDescriptor(axis=(1, 2), keep_dims=True), x)
    _binary(draw, "mul", x, activate(draw, "sigmoid", gate))


def _branches(draw: Sketch) -> None:
    """What another layer or the caller also reads must not be fused away, or overwritten in place."""
    x = _convolved(draw)
    y = _activated(draw, x)
    draw.outputs = (x, y) if draw.flag("both are outputs") else (_binary(draw, "add", x, y),)


def _joined(draw: Sketch) -> None:
    x = _image(draw)
    parts = [activate(draw, "relu", x), x][:: draw.pick("order", (1, -1))]
    _activated(draw, draw.layer(nw.ConcatQueueDescriptor(axis=draw.axis(4)), *parts))


def _rejoined(draw: Sketch) -> None:
    """A join undoes a split only if it has the parts in their order, and along the same axis."""
    shape, axis, count = [draw.size("size", 5) for _ in range(4)], draw.axis(4), draw.integer("parts", 2, 4)
    shape[axis] *= count
    draw.keeping(nw.SplitterQueueDescriptor(axis=axis, count=count), draw.tensor("x", shape, MODEST))
    parts = [draw.outputs[index] for index in draw.permutation("order", count)]
    draw.keeping(nw.ConcatQueueDescriptor(axis=draw.axis(4) if draw.flag("another axis", 0.2) else axis), *parts)


def _transposed(draw: Sketch) -> None:
    x = draw.keeping(nw.TransposeQueueDescriptor(dim_mappings=draw.permutation("first", 4)), _image(draw))
    between = draw.pick("between", ("nothing", "operand", "reshape"))
    if between == "operand":
        x = _binary(draw, "add", x, _operand(draw, x))
    elif between == "reshape":
        x = draw.keeping(nw.ReshapeQueueDescriptor(target_shape=shape_of(x)[::-1]), x)
    draw.keeping(nw.TransposeQueueDescriptor(dim_mappings=draw.permutation("second", 4)), x)


def _atrous(draw: Sketch) -> None:
    """How old converters wrote a dilated convolution."""
    x, block = _image(draw), draw.integer("block", 2, 3)
    margins = tuple((0, -size % block) for size in shape_of(x)[1:3])
    x = draw.keeping(nw.SpaceToBatchNdQueueDescriptor(block_shape=(block, block), pad_list=margins), x)
    x = depthwise(draw, x=x)
    draw.keeping(nw.BatchToSpaceNdQueueDescriptor(block_shape=(block, block), crops=margins), x)


def _quantized(draw: Sketch, x: nw.Tensor) -> nw.Tensor:
    op = nw.QuantizeQueueDescriptor(output_type=draw.dtype, quantization=nw.Quantization(1.0))
    fitted = draw.fitted(op, [x], nw.TensorInfo(x.info.shape, draw.dtype))
    return draw.keeping(nw.QuantizeQueueDescriptor(output_type=draw.dtype, quantization=fitted), x)


def _float_at_the_ends(draw: Sketch) -> None:
    x = _quantized(draw, _image(draw, DataType.FLOAT32))
    between = draw.pick("between", ("nothing", "requantize", "convolution"))
    x = _quantized(draw, x) if between == "requantize" else convolution(draw, x=x) if between == "convolution" else x
    draw.keeping(nw.DequantizeQueueDescriptor(), x)


def _float_in_the_middle(draw: Sketch) -> None:
    x = draw.keeping(nw.DequantizeQueueDescriptor(), _image(draw))
    _quantized(draw, _activated(draw, x) if draw.flag("activated", 0.7) else x)


def _compressed_weights(draw: Sketch) -> None:
    x, dtype = _image(draw), draw.pick("stored as", (DataType.FLOAT16, DataType.QASYMM_S8))
    shape = [draw.size("filters", 17), *[draw.pick("window", (1, 3))] * 2, shape_of(x)[3]]
    stored = draw.tensor("weights", shape, Values((0.5,)), dtype=dtype, constant=True)
    weights = draw.keeping(nw.DequantizeQueueDescriptor(), stored)
    draw.keeping(nw.Convolution2dQueueDescriptor(padding=nw.Padding.SAME), x, weights)


def _pooled(draw: Sketch, x: nw.Tensor) -> None:
    pool(draw, draw.pick("pooling", ("max", "average")), "NHWC", x)


def _sum_activated(draw: Sketch) -> None:
    x = _image(draw)
    _activated(draw, _binary(draw, draw.pick("operation", ("add", "mul", "sub")), x, _operand(draw, x)))


_CHAINS: dict[str, tuple[frozenset[DataType], Generator]] = {
    "pad+convolution": (_USUAL, lambda draw: convolution(draw, x=_padded(draw))),
    "pad+depthwise": (_USUAL, lambda draw: depthwise(draw, x=_padded(draw))),
    "pad+pooling": (_USUAL, lambda draw: _pooled(draw, _padded(draw))),
    "convolution+activation": (_USUAL, lambda draw: _activated(draw, _convolved(draw))),
    "convolution+arithmetic": (_USUAL, _scale_and_shift),
    "convolution+convolution": (_USUAL, lambda draw: convolution(draw, x=_convolved(draw))),
    "convolution+pooling": (_USUAL, lambda draw: _pooled(draw, _convolved(draw))),
    "dense+activation": (_USUAL, lambda draw: _activated(draw, _dense(draw))),
    "dense+softmax": (_USUAL, lambda draw: draw.keeping(nw.SoftmaxQueueDescriptor(), _dense(draw))),
    "arithmetic+activation": (_USUAL, _sum_activated),
    "activation+activation": (_USUAL, lambda draw: _activated(draw, _activated(draw, _image(draw)))),
    "sigmoid+multiplication": (_USUAL, _gated),
    "branches": (_USUAL, _branches),
    "concat+activation": (_USUAL, _joined),
    "split+concat": (_USUAL, _rejoined),
    "transpose+transpose": (_USUAL, _transposed),
    "batches+depthwise": (_USUAL, _atrous),
    "quantize+dequantize": (_QUANTIZED, _float_at_the_ends),
    "dequantize+quantize": (_QUANTIZED, _float_in_the_middle),
    "dequantize+convolution": (_FLOAT, _compressed_weights),
}
for _variant, (_types, _generate) in _CHAINS.items():
    generator("Chain", _types, [_variant])(_generate)
