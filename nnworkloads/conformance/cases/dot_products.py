"""Convolutions and matrix products. A variant is a layout, and then how the weights are quantised."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import nnworkloads as nw
from nnworkloads.conformance.cases.data import FINITE, MODEST, NOT_FINITE, Values, scale_near
from nnworkloads.conformance.cases.series import STEPPED, USUAL_REALS, Generator, generator
from nnworkloads.conformance.cases.sketch import Sketch, shape_of
from nnworkloads.conformance.cases.windows import LAYOUTS, arranged, batch_size, channel_count, sliding
from nnworkloads.shapes.dtypes import DataType, types

_SUMMED = Values(FINITE.reaches, share_of_bits=0.3)
_WITH_NAN = Values(FINITE.reaches, NOT_FINITE, share_of_bits=0.3)
# For each way to quantise the weights: the types of the input, and its share of the cases.
_SCHEMES = {
    "": (USUAL_REALS | nw.INTEGERS, 1),
    "-per_axis": (STEPPED, 1),
    "-4bit": (types("qasymm_s8 qsymm_s16"), 0.1),
    "-dynamic_range": (types("float32"), 0.3),
    "-accumulators": (types("qasymm_s8 qasymm_u8"), 0.05),
}


def _register(
    descriptor: type[nw.QueueDescriptor], layouts: dict[str, float], weight: float, generate: Generator
) -> None:
    for scheme, (dtypes, share) in _SCHEMES.items():
        variants = {layout + scheme: factor for layout, factor in layouts.items()}
        main = dtypes - nw.INTEGERS - (types("qasymm_u8") if scheme == "-per_axis" else set())
        generator(descriptor, main, variants, weight=weight * share)(generate)
        if dtypes - main:
            generator(descriptor, dtypes - main, variants, weight=weight / 50)(generate)


def _scheme(draw: Sketch) -> str:
    return draw.variant.partition("-")[2]


def _activations(draw: Sketch, shape: Sequence[int], values: Values = _SUMMED) -> nw.Tensor:
    bounds = draw.dtype.range if draw.dtype in ("int8", "uint8") else None
    return draw.tensor("x", shape, MODEST if draw.is_quantized else values, bounds=bounds)


def _weights(draw: Sketch, shape: Sequence[int], axis: int, depth: int, constant: bool) -> nw.Tensor:
    """Weights that leave the results about as large as the inputs, so that activations clamp only some."""
    scheme, reach = _scheme(draw), math.ldexp(4, -(depth.bit_length() // 2))
    if not draw.is_quantized and scheme != "dynamic_range":
        return draw.tensor("weights", shape, Values((reach,), share_of_bits=0.3), constant=constant)
    if scheme == "4bit" or (scheme == "dynamic_range" and draw.flag("4 bits", 0.1)):
        dtype, zero_point, bounds = DataType.QSYMM_S4, 0, (-7, 7)
    elif scheme in ("", "accumulators") and draw.dtype is DataType.QASYMM_U8:
        zero_point = draw.quantization("weights").zero_point
        dtype, bounds = draw.dtype, (-zero_point, 255 - zero_point)
    elif scheme == "" and draw.dtype is DataType.QASYMM_S8 and draw.flag("asymmetric weights", 0.15):
        zero_point = draw.quantization("weights").zero_point
        dtype, bounds = draw.dtype, (-128 - zero_point, 127 - zero_point)
    else:  # TFLite's specification keeps -128 out of the weights, and kernels rely on that.
        dtype = DataType.QASYMM_S8 if scheme == "" and draw.dtype is not DataType.QSYMM_S8 else DataType.QSYMM_S8
        zero_point, bounds = 0, (-127, 127)
    scale = scale_near(draw, "weights scale", reach / max(map(abs, bounds)), draw.dyadic)
    quantization = nw.Quantization(scale, zero_point)
    if shape[axis] > 1 and (scheme == "per_axis" or (scheme in ("4bit", "dynamic_range") and draw.flag("per axis"))):
        noise = draw.noise("weights scales", shape[axis])
        spread = draw.pick("spread of scales", (1, 3, 9), (3, 5, 1))
        scales = np.ldexp(1 if draw.dyadic else 1 - noise * 4096 % 1 / 2, -(noise * (spread + 1)).astype(np.int32))
        quantization = nw.Quantization(scales * scale, 0, axis)
    return draw.tensor("weights", shape, dtype=dtype, quantization=quantization, bounds=bounds, constant=constant)


def _weighted(
    draw: Sketch, descriptor: Any, x: nw.Tensor, shape: Sequence[int], axis: int, **parameters: Any
) -> nw.Tensor:
    """Adds a layer with weights of `shape`, whose `axis` runs over the output channels, and mostly with a bias."""
    count, is_constant = shape[axis], not draw.flag("run-time weights", 0.12)
    depth = math.prod(shape) // count
    operands = [x, _weights(draw, shape, axis, depth, is_constant)]
    if draw.flag("bias", 0.8):
        operands.append(_bias(draw, x, operands[1], count, depth, is_constant or draw.flag("constant bias")))
    if _scheme(draw) == "accumulators":
        return draw.layer(descriptor(**parameters), *operands, dtype=DataType.INT32)
    if draw.dtype not in nw.INTEGERS:
        parameters["fused_activation"] = draw.activation()
    return draw.layer(descriptor(rounding=_rounding(draw), **parameters), *operands)


def _rounding(draw: Sketch) -> nw.Rounding:
    return draw.pick("rounding", list(nw.Rounding), (15, draw.is_quantized))


def _bias(draw: Sketch, x: nw.Tensor, weights: nw.Tensor, count: int, depth: int, constant: bool) -> nw.Tensor:
    if not draw.is_quantized:
        dtype = DataType.INT32 if draw.dtype in ("int8", "uint8") else draw.dtype
        return draw.tensor("bias", [count], Values((1, 4), share_of_bits=0.3), dtype=dtype, constant=constant)
    assert weights.info.quantization is not None
    is_wide = draw.dtype is DataType.QSYMM_S16
    dtype = DataType.INT64 if is_wide and (depth > 400 or draw.flag("64-bit bias", 0.7)) else DataType.INT32
    scales = np.multiply(weights.info.quantization.scales, x.info.scale)
    quantization = nw.Quantization(scales, 0, 0 if len(scales) > 1 else None)
    typical = 4 if draw.faint else (2**14 if is_wide else 64) * weights.info.dtype.range[1] // 4
    reach = typical * (math.isqrt(depth) + 1) * draw.pick("bias reach", (1, 6), (4, 1))
    bounds = -reach, reach
    return draw.tensor("bias", [count], dtype=dtype, quantization=quantization, bounds=bounds, constant=constant)


def _channel_counts(draw: Sketch, work: int) -> tuple[int, int]:
    """Input and output channels, whose product is about `work` at most. Either may be the long one."""
    if draw.flag("deep", 0.5):
        inputs = channel_count(draw, "input channels", work // 3)
        return inputs, channel_count(draw, "output channels", min(work // inputs, 40))
    outputs = channel_count(draw, "output channels", work // 3)
    return channel_count(draw, "input channels", min(work // outputs, 40)), outputs


def convolution(draw: Sketch, layout: str = "NHWC", x: nw.Tensor | None = None) -> nw.Tensor:
    """A convolution of a new input, or one that fits `x`."""
    parameters, taps, sizes = sliding(draw, 2, dilation=0.25, most_taps=9 if x is None else 3)
    if x is None:
        if draw.flag("pointwise", 0.15):
            parameters, taps = {}, [1, 1]
        batch, groups = batch_size(draw), draw.pick("groups", (1, 2, 3, 8), (20, 2, 2, 0.5))
        work = (draw.budget() + 1000) * 40 // (batch * math.prod(sizes) * math.prod(taps) * groups)
        inputs, outputs = _channel_counts(draw, work)
        x = _activations(draw, arranged(layout, batch, sizes, inputs * groups))
    else:
        fits = all(size >= count for size, count in zip(shape_of(x)[1:3], taps)) and parameters["padding"] != "same"
        parameters = {"padding": "valid" if fits else "same", **{k: parameters[k] for k in ("stride_x", "stride_y")}}
        groups, inputs, outputs = 1, shape_of(x)[3], draw.size("output channels", 17)
    shape = arranged(layout, outputs * groups, taps, inputs)
    return _weighted(draw, nw.Convolution2dQueueDescriptor, x, shape, 0, data_layout=layout, **parameters)


def depthwise(draw: Sketch, layout: str = "NHWC", x: nw.Tensor | None = None) -> nw.Tensor:
    parameters, taps, sizes = sliding(draw, 2, dilation=0.25, most_taps=9)
    multiplier = draw.pick("depth multiplier", (1, 2, 3, 8), (12, 4, 2, 1))
    if x is None:
        batch = batch_size(draw)
        channels = channel_count(draw, "channels", (draw.budget() + 3000) // (batch * math.prod(sizes) * multiplier))
        x = _activations(draw, arranged(layout, batch, sizes, channels))
    else:
        parameters, channels = {"padding": "same"}, shape_of(x)[3]
    shape = [1, *taps, channels * multiplier]
    descriptor = nw.DepthwiseConvolution2dQueueDescriptor
    return _weighted(draw, descriptor, x, shape, 3, data_layout=layout, **parameters)


def _convolution_3d(draw: Sketch) -> None:
    layout = draw.variant.partition("-")[0]
    parameters, taps, sizes = sliding(draw, 3, dilation=0.25, most_taps=3)
    batch, groups = draw.pick("batch", (1, 2)), draw.pick("groups", (1, 2), (8, 1))
    inputs, outputs = _channel_counts(draw, 100_000 // (batch * math.prod(sizes) * math.prod(taps)))
    x = _activations(draw, arranged(layout, batch, sizes, inputs * groups))
    shape = [*taps, inputs, outputs * groups]
    _weighted(draw, nw.Convolution3dQueueDescriptor, x, shape, 4, data_layout=layout, **parameters)


def _transpose_convolution(draw: Sketch) -> None:
    layout = draw.variant.partition("-")[0]
    padding = draw.pick("padding", ("valid", "same", "explicit"), (3, 4, 2))
    parameters: dict[str, Any] = {"padding": padding, "data_layout": layout}
    taps: list[int] = []
    sizes, stated = [], []
    is_dilated, is_square = draw.flag("dilated", 0.1), draw.flag("square", 0.3)
    for letter, *ends in (("y", "top", "bottom"), ("x", "left", "right")):
        if not (taps and is_square):
            count, stride = draw.integer(f"window {letter}", 1, 5), draw.pick(f"stride {letter}", (1, 2, 3), (2, 4, 1))
        gap = draw.integer(f"dilation {letter}", 1, 3) if is_dilated else 1
        span, size = (count - 1) * gap + 1, draw.size(f"size {letter}", 17 if letter == "x" else 6)
        extra = draw.integer(f"output padding {letter}", 0, stride - 1) if draw.flag("uneven", 0.3) else 0
        parameters |= {f"stride_{letter}": stride, f"dilation_{letter}": gap}
        if padding == "explicit":
            parameters |= {f"pad_{end}": draw.integer(f"pad {end}", 0, (span - 1) // 2) for end in ends}
            parameters[f"output_padding_{letter}"] = extra
        taps.append(count)
        sizes.append(size)
        stated.append(size * stride - extra if padding == "same" else (size - 1) * stride + span + extra)
    if padding != "explicit" and draw.flag("stated shape", 0.6):
        parameters["output_shape"] = stated
    batch, groups = batch_size(draw), draw.pick("groups", (1, 2), (15, 1))
    inputs, outputs = _channel_counts(draw, (draw.budget() + 1000) * 10 // (batch * math.prod(sizes) * math.prod(taps)))
    x = _activations(draw, arranged(layout, batch, sizes, inputs * groups))
    shape = arranged(layout, outputs * groups, taps, inputs)
    _weighted(draw, nw.TransposeConvolution2dQueueDescriptor, x, shape, 0, **parameters)


def _matrix_sizes(draw: Sketch, work: int) -> tuple[int, int, int]:
    """Rows, depth and columns. One is long, and the others still cross the edges of small tiles."""
    long = draw.pick("long side", ("depth", "columns", "rows"), (3, 2, 1))
    sizes = {
        name: draw.size(name, 17 if name == "rows" else 36) for name in ("rows", "depth", "columns") if name != long
    }
    sizes[long] = draw.size(long, min(max(work // math.prod(sizes.values()), 40), 4200 if long == "depth" else 600))
    return sizes["rows"], sizes["depth"], sizes["columns"]


def fully_connected(draw: Sketch, x: nw.Tensor | None = None) -> nw.Tensor:
    rows, depth, units = _matrix_sizes(draw, (draw.budget() + 1000) * 20)
    form = draw.pick("form", ("rows", "kept", "flattened", "vector"), (6, 2, 2, 0.3)) if x is None else "rows"
    if x is None:
        part = math.gcd(depth, 6)
        shapes = {"kept": [draw.integer("batch", 1, 3), rows, depth], "flattened": [rows, 1, part, depth // part]}
        x = _activations(draw, {"rows": [rows, depth], "vector": [depth], **shapes}[form], _WITH_NAN)
    else:
        depth, units = shape_of(x)[-1], min(units, 36)
    is_transposed = not draw.flag("weights by input", 0.25)
    parameters = {"transpose_weight_matrix": is_transposed, "keep_dims": form == "kept"}
    if _scheme(draw) == "dynamic_range":
        parameters["asymmetric_quantize_inputs"] = draw.flag("asymmetric inputs")
    shape, axis = ([units, depth], 0) if is_transposed else ([depth, units], 1)
    return _weighted(draw, nw.FullyConnectedQueueDescriptor, x, shape, axis, **parameters)


def _matmul(draw: Sketch) -> nw.Tensor:
    layout, scheme = draw.variant.partition("-")[0], _scheme(draw)
    batch = [draw.integer("batch", 1, 4) for _ in range(draw.pick("batch rank", (0, 1, 2, 3), (2, 4, 3, 0.5)))]
    batch = [*batch, 2, 3][:2] if layout == "NHWC" else batch
    rows, depth, columns = _matrix_sizes(draw, (draw.budget() + 1000) * 10 // math.prod(batch))
    parameters: dict[str, Any] = {"data_layout_x": "NHWC", "data_layout_y": "NHWC"} if layout == "NHWC" else {}
    shapes, is_broadcast = [], draw.flag("broadcast", 0.4)
    for port, matrix in (("x", [rows, depth]), ("y", [depth, columns])):
        own = [1 if is_broadcast and draw.flag(f"{port} stretched", 0.4) else size for size in batch]
        own = own[draw.integer(f"{port} missing axes", 0, len(own)) :] if is_broadcast and layout != "NHWC" else own
        parameters[f"transpose_{port}"] = is_transposed = draw.flag(f"transpose {port}", 0.35)
        matrix = matrix[::-1] if is_transposed else matrix
        shapes.append([own[0], *matrix, own[1]] if layout == "NHWC" else [*own, *matrix])
    is_asymmetric = scheme == "dynamic_range" and draw.flag("asymmetric inputs")
    op = nw.BatchMatMulQueueDescriptor(asymmetric_quantize_inputs=is_asymmetric, rounding=_rounding(draw), **parameters)
    x, is_constant = _activations(draw, shapes[0], _WITH_NAN), draw.flag("constant y", 0.8 if scheme else 0.3)
    if draw.is_quantized and not scheme:
        y = draw.tensor("y", shapes[1], Values((1, 0.25)), constant=is_constant)
    else:
        y = _weights(draw, shapes[1], op.operand_order(1, len(shapes[1]))[-1], depth, is_constant)
    return draw.layer(op, x, y, dtype=DataType.INT32 if scheme == "accumulators" else None)


@generator(nw.BatchMatMulQueueDescriptor, USUAL_REALS, ["vector"], weight=0.3)
def _vector_product(draw: Sketch) -> None:
    rows, depth, columns = _matrix_sizes(draw, 2000)
    shapes = draw.pick("vector", (([depth], [depth]), ([depth], [2, depth, columns]), ([2, rows, depth], [depth])))
    draw.layer(nw.BatchMatMulQueueDescriptor(), _activations(draw, shapes[0]), draw.tensor("y", shapes[1], MODEST))


@generator(nw.BatchMatMulQueueDescriptor, USUAL_REALS, ["adjoint"], weight=0.2)
def _adjoint_product(draw: Sketch) -> None:
    shape = [draw.integer("batch", 1, 3), *[draw.integer("size", 1, 4)] * 2]
    op = nw.BatchMatMulQueueDescriptor(adjoint_x=(first := draw.flag("adjoint x")), adjoint_y=not first)
    draw.layer(op, draw.tensor("x", shape, Values((1,))), draw.tensor("y", shape, Values((1,))))


@generator(nw.Convolution2dQueueDescriptor, STEPPED, ["long_sums"], weight=0.5)
@generator(nw.FullyConnectedQueueDescriptor, STEPPED, ["long_sums"], weight=0.5)
def _long_sums(draw: Sketch) -> None:
    """Thousands of large products of one sign, which outgrow 24 bits, or with 16-bit inputs 32."""
    depth, units = draw.size("depth", 3000, 1100), draw.size("units", 9)
    is_dense, is_unsigned = draw.operator == "FullyConnected", draw.dtype is DataType.QASYMM_U8
    shape = [depth] if is_dense else [2, 2, depth // 4]
    x = draw.tensor("x", [draw.size("batch", 3), *shape], MODEST, style=draw.pick("side", ("highest", "lowest")))
    details: dict[str, Any] = {"quantization": nw.Quantization(2**-12, 128 * is_unsigned), "bounds": (-127, 127)}
    dtype = DataType.QSYMM_S8 if draw.dtype is DataType.QSYMM_S16 else draw.dtype
    w = draw.tensor("weights", [units, *shape], dtype=dtype, constant=True, style="highest", **details)
    op = draw.descriptor(**({"transpose_weight_matrix": True} if is_dense else {}))
    draw.layer(op, x, w, _bias(draw, x, w, units, depth, True))


_register(nw.Convolution2dQueueDescriptor, LAYOUTS, 10, lambda draw: convolution(draw, draw.variant[:4]))
_register(nw.DepthwiseConvolution2dQueueDescriptor, LAYOUTS, 6, lambda draw: depthwise(draw, draw.variant[:4]))
_register(nw.Convolution3dQueueDescriptor, {"NDHWC": 1, "NCDHW": 0.4}, 1, _convolution_3d)
_register(nw.TransposeConvolution2dQueueDescriptor, LAYOUTS, 3, _transpose_convolution)
_register(nw.FullyConnectedQueueDescriptor, {"plain": 1}, 6, fully_connected)
_register(nw.BatchMatMulQueueDescriptor, {"plain": 1, "NHWC": 0.1}, 3, _matmul)
