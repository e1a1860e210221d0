"""Backends with one realistic kernel bug each."""

import numpy as np

from tests.conformance.kernels import (
    F32,
    always,
    away,
    both,
    changed,
    doing,
    is_8bit,
    is_float32,
    is_laid_out,
    register,
)

FAULTS = {}
fault = register(FAULTS)

CONV, DEPTHWISE, DENSE, BINARY = "Convolution2d", "DepthwiseConvolution2d", "FullyConnected", "ElementwiseBinary"
float_dot, byte_dot = both(is_float32, is_laid_out), both(is_8bit, is_laid_out)


def tail(size, width):
    return slice(size - size % width, None)


def zero_tail(width):
    return lambda c: changed(c.run().reshape(-1), tail(c.out.size, width), 0).reshape(c.out.shape)


def per_axis(c):
    return c.infos[1].is_per_axis


def narrowed(array, bits):
    """float32 rounded to that many bits of fraction."""
    fraction, exponent = np.frexp(array)
    return np.ldexp(np.rint(fraction * 2 ** (bits + 1)) / 2 ** (bits + 1), exponent).astype(F32)


# Dot products.
fault("conv ignores dilation", CONV, always, lambda c: c.but(dilation_x=1, dilation_y=1).run())
fault("conv swaps its strides", CONV, always, lambda c: c.but(stride_x=c.op.stride_y, stride_y=c.op.stride_x).run())
fault("conv pads SAME at the start", CONV, doing("same"), lambda c: c.but(padding="same_lower").run())
fault(
    "conv swaps left and right pads",
    CONV,
    always,
    lambda c: c.but(pad_left=c.op.pad_right, pad_right=c.op.pad_left).run(),
)
fault("conv flips its window", CONV, is_laid_out, lambda c: c.but(c.x, c.arrays[1][:, ::-1, ::-1]).run())
fault("conv ignores the batch stride", CONV, always, lambda c: c.but(c.x[:1].repeat(len(c.x), 0)).run())
fault("conv takes relu6 for relu", CONV, both(is_8bit, doing("relu6")), lambda c: c.but(fused_activation="relu").run())
fault(
    "conv drops the channel tail", CONV, float_dot, lambda c: c.but(changed(c.x, (..., tail(c.x.shape[3], 4)), 0)).run()
)
fault(
    "conv takes the first scale",
    CONV,
    per_axis,
    lambda c: c.requantized(1, np.full(c.infos[1].shape[0], c.infos[1].quantization.scales[0])).run(),
)
fault("conv truncates", CONV, byte_dot, lambda c: c.saturate(np.trunc(c.accumulators() * c.multiplier)))
fault(
    "conv sums in float16",
    CONV,
    float_dot,
    lambda c: c.store(c.products().astype(np.float16).cumsum(-1)[..., -1] + c.bias),
)
fault("conv multiplies in TF32", CONV, is_float32, lambda c: c.but(*(narrowed(a, 10) for a in c.arrays[:2])).run())
fault(
    "conv saturates at 16 bits",
    CONV,
    byte_dot,
    lambda c: c.saturate(away(c.accumulators().clip(-(2**15), 2**15 - 1) * c.multiplier)),
)
fault(
    "conv cannot shift left",
    CONV,
    byte_dot,
    lambda c: c.saturate(away(c.accumulators() * np.where(c.multiplier < 1, c.multiplier, np.frexp(c.multiplier)[0]))),
)
fault(
    "conv ignores the weights' zero point",
    CONV,
    is_8bit,
    lambda c: c.requantized(1, None, 128 * (c.infos[1].dtype == "qasymm_u8")).run(),
)
fault(
    "depthwise shifts without rounding",
    DEPTHWISE,
    byte_dot,
    lambda c: c.saturate(np.floor(c.accumulators() * c.multiplier)),
)
fault("depthwise ignores vertical dilation", DEPTHWISE, always, lambda c: c.but(dilation_y=1).run())
fault(
    "depthwise scales wrap at 8",
    DEPTHWISE,
    per_axis,
    lambda c: c.requantized(1, np.resize(c.infos[1].quantization.scales[:8], c.infos[1].shape[3])).run(),
)
fault("dense sums in bfloat16", DENSE, is_float32, lambda c: c.store(narrowed(c.products(), 7).sum(-1) + c.bias))
fault(
    "dense drops the last of an odd depth",
    DENSE,
    is_float32,
    lambda c: c.store((p := c.products())[..., : p.shape[-1] // 2 * 2].sum(-1) + c.bias),
)
fault(
    "dense keeps its first run-time weights",
    DENSE,
    always,
    lambda c: c.but(c.x, c.memory.setdefault("weights", c.arrays[1].copy())).run(),
)
fault("dense saturates to -127", DENSE, lambda c: c.out.dtype == "qasymm_s8", lambda c: np.maximum(c.run(), -127))
fault(
    "dense keeps 16 bits of the bias",
    DENSE,
    both(is_8bit, lambda c: len(c.arrays) > 2),
    lambda c: c.but(*c.arrays[:2], c.bias.astype(np.int16).astype(np.int32)).run(),
)
fault(
    "transposed conv flips its window",
    "TransposeConvolution2d",
    lambda c: c.is_nhwc,
    lambda c: c.but(c.x, c.arrays[1][:, ::-1, ::-1]).run(),
)
fault(
    "transposed conv forgets the bias",
    "TransposeConvolution2d",
    lambda c: len(c.arrays) > 2,
    lambda c: c.but(*c.arrays[:2], c.bias * 0).run(),
)
fault("conv3d ignores depth dilation", "Convolution3d", always, lambda c: c.but(dilation_z=1).run())
fault(
    "matmul reuses the first y",
    "BatchMatMul",
    lambda c: c.arrays[1].ndim == 3,
    lambda c: c.but(c.x, c.arrays[1][:1].repeat(len(c.arrays[1]), 0)).run(),
)
fault("matmul ignores y's zero point", "BatchMatMul", is_8bit, lambda c: c.requantized(1, None, 0).run())
fault(
    "matmul reshapes in place of transposing",
    "BatchMatMul",
    lambda c: c.op.transpose_x,
    lambda c: c.but(c.x.reshape(c.x.swapaxes(-1, -2).shape).swapaxes(-1, -2)).run(),
)


@fault("conv pads with stored zeros", CONV, byte_dot)
def _(c):
    pads = [(0, 0), *((window.before, window.after) for window in c.op.windows(c.infos)), (0, 0)]
    return c.but(np.pad(c.x, pads), padding="valid", pad_left=0, pad_right=0, pad_top=0, pad_bottom=0).run()


@fault("conv reads the first group", CONV, is_laid_out)
def _(c):
    return c.but(np.tile(c.x[..., : c.infos[1].shape[3]], c.op.group_count(c.infos))).run()


@fault("conv saturates pairs of products", CONV, byte_dot)
def _(c):
    products = c.products()
    pairs = np.add.reduceat(products, range(0, products.shape[-1], 2), -1).clip(-(2**15), 2**15 - 1)
    return c.saturate(away((pairs.sum(-1) + c.bias) * c.multiplier))


@fault("depthwise interleaves the multiplier wrongly", DEPTHWISE, float_dot)
def _(c):
    return c.but(np.tile(c.x, c.out.shape[3] // c.x.shape[3])).run()


@fault("dense does not clear its accumulators", DENSE, is_float32)
def _(c):
    c.memory["sums"] = c.memory.get("sums", 0) + c.run()
    return c.memory["sums"]


# Windows.
fault("average counts the padding", "Pooling2d", doing("average"), lambda c: c.but(padding_method="ignore_value").run())
fault("average truncates", "Pooling2d", both(doing("average"), is_8bit), lambda c: c.store(c.in_float(), np.trunc))
fault("max pool starts from zero", "Pooling2d", both(doing("max"), is_float32), lambda c: np.maximum(c.run(), 0))
fault("pool ignores its activation", "Pooling2d", always, lambda c: c.but(fused_activation="none").run())
fault("pool ignores ceiling", "Pooling2d", always, lambda c: c.but(output_shape_rounding="floor").run())
fault(
    "max pool compares bytes as signed",
    "Pooling2d",
    both(doing("max"), lambda c: c.info.dtype == "qasymm_u8"),
    lambda c: c.but(c.x ^ 128).run() ^ 128,
)
fault("l2 pool forgets the root", "Pooling2d", both(doing("l2"), is_float32), lambda c: c.run() ** 2)
fault("bilinear ignores half pixels", "Resize", doing("bilinear"), lambda c: c.but(half_pixel_centers=False).run())
fault(
    "nearest ignores aligned corners", "Resize", doing("nearest_neighbor"), lambda c: c.but(align_corners=False).run()
)
fault("bilinear floors", "Resize", both(doing("bilinear"), is_8bit), lambda c: c.store(c.in_float(), np.floor))

# Elementwise.
fault("add leaves the vector tail", f"{BINARY}/add", both(doing("add"), is_float32), zero_tail(4))
fault(
    "add takes one scale for both",
    f"{BINARY}/add",
    both(doing("add"), is_8bit),
    lambda c: c.requantized(1, c.info.scale).run(),
)
fault(
    "add wraps around",
    f"{BINARY}/add",
    both(doing("add"), is_8bit),
    lambda c: (away(c.in_float() / c.out.scale).astype(int) + c.out.zero_point).astype(c.out.dtype.numpy),
)
fault(
    "add goes through float32",
    f"{BINARY}/add",
    both(doing("add"), lambda c: c.info.dtype == "int32"),
    lambda c: c.but(*(a.astype(F32).astype(np.int32) for a in c.arrays)).run(),
)
fault(
    "sub swaps to broadcast",
    f"{BINARY}/sub",
    both(doing("sub"), is_float32, lambda c: c.x.size < c.out.size),
    lambda c: c.but(*c.arrays[::-1]).run(),
)
fault(
    "mul broadcasts by repeating",
    f"{BINARY}/mul",
    doing("mul"),
    lambda c: c.but(*(np.resize(a, c.out.shape) for a in c.arrays)).run(),
)
fault("mul rounds up", f"{BINARY}/mul", both(doing("mul"), is_8bit), lambda c: c.store(c.in_float(), np.ceil))
fault(
    "div estimates the reciprocal",
    f"{BINARY}/div",
    both(doing("div"), is_float32),
    lambda c: c.store(c.x * narrowed(1 / c.arrays[1], 15)),
)
fault(
    "integer div floors",
    f"{BINARY}/div",
    both(doing("div"), lambda c: c.info.dtype == "int32"),
    lambda c: c.but(operation="floor_div").run(),
)
fault(
    "floor_mod takes the dividend's sign",
    f"{BINARY}/floor_mod",
    doing("floor_mod"),
    lambda c: c.but(operation="truncate_mod").run(),
)
fault(
    "round sends ties away",
    "ElementwiseUnary/round",
    both(doing("round"), is_float32),
    lambda c: away(c.x.astype(float)).astype(F32),
)
fault("floor truncates", "ElementwiseUnary/floor", both(doing("floor"), is_float32), lambda c: np.trunc(c.x))
fault(
    "rsqrt skips a Newton step",
    "ElementwiseUnary/rsqrt",
    both(doing("rsqrt"), is_float32),
    lambda c: narrowed(c.run(), 16),
)
fault(
    "exp clamps its argument",
    "ElementwiseUnary/exp",
    both(doing("exp"), is_float32),
    lambda c: np.exp(c.x.clip(-20, 20)),
)
fault(
    "tanh overflows",
    "Activation/tanh",
    both(doing("tanh"), is_float32),
    lambda c: F32(c.op.a) * ((e := np.exp(F32(2 * c.op.b) * c.x)) - 1) / (e + 1),
)
fault(
    "gelu is approximated",
    "Activation/gelu",
    both(doing("gelu"), is_float32),
    lambda c: c.but(function="gelu_tanh").run(),
)
fault(
    "leaky relu takes a maximum",
    "Activation/leaky_relu",
    both(doing("leaky_relu"), is_float32),
    lambda c: np.maximum(c.x, c.x * F32(c.op.a)),
)
fault(
    "relu does not rescale",
    "Activation/relu",
    both(doing("relu"), is_8bit),
    lambda c: np.maximum(c.x, c.info.zero_point),
)
fault(
    "sigmoid's table is shifted",
    "Activation/sigmoid",
    both(doing("sigmoid"), is_8bit),
    lambda c: c.but(np.minimum(c.x, c.info.dtype.range[1] - 1) + 1).run(),
)
fault(
    "hard swish has no upper clamp",
    "Activation/hard_swish",
    both(doing("hard_swish"), is_float32),
    lambda c: c.x * np.maximum(c.x + 3, 0) / F32(6),
)
fault(
    "prelu takes the first slope",
    "Prelu",
    always,
    lambda c: c.but(c.x, np.full_like(c.arrays[1], c.arrays[1].flat[0])).run(),
)
fault(
    "greater includes equal",
    "Comparison/greater",
    doing("greater"),
    lambda c: c.but(operation="greater_or_equal").run(),
)
fault(
    "comparison ignores scales",
    "Comparison/less",
    both(doing("less"), lambda c: c.info.quantization),
    lambda c: c.x < c.arrays[1],
)
fault("quantize floors", "Quantize", lambda c: c.info.dtype == "float32", lambda c: c.store(c.x, np.floor))
fault(
    "dequantize reads bytes as signed",
    "Dequantize",
    lambda c: c.info.dtype == "qasymm_u8" and not c.info.is_per_axis,
    lambda c: c.store((c.x.view(np.int8) - F32(c.info.zero_point)) * c.info.scale),
)
fault(
    "cast rounds to integers",
    "Cast",
    lambda c: is_float32(c) and c.out.dtype == "int32",
    lambda c: c.but(np.rint(c.x)).run(),
)
fault(
    "cast to half truncates",
    "Cast",
    lambda c: is_float32(c) and c.out.dtype == "float16",
    lambda c: c.but((c.x.view(np.uint32) >> 13 << 13).view(F32)).run(),
)


@fault("relu works in place", "Activation/relu", both(doing("relu"), is_float32))
def _(c):
    return np.maximum(c.x, 0, out=c.x)


# Reductions.
fault(
    "softmax keeps the maximum in",
    "Softmax",
    is_float32,
    lambda c: (e := np.exp(c.x * F32(c.op.beta))) / e.sum(c.op.axis, keepdims=True),
)
fault("softmax ignores beta", "Softmax", is_8bit, lambda c: c.but(beta=1).run())
fault("softmax takes the last axis", "Softmax", always, lambda c: c.but(axis=-1).run())
fault("argmax takes the last tie", "ArgMinMax", always, lambda c: c.but(select_last_index=True).run())
fault("argmax counts in a byte", "ArgMinMax", always, lambda c: c.run() % 256)
fault("mean floors", "Reduce/mean", both(doing("mean"), is_8bit), lambda c: c.store(c.in_float(), np.floor))
fault(
    "sum forgets the zero point", "Reduce/sum", both(doing("sum"), is_8bit), lambda c: c.requantized(0, None, 0).run()
)
fault("reduce max starts from zero", "Reduce/max", both(doing("max"), is_float32), lambda c: np.maximum(c.run(), 0))
fault("cumsum ignores exclusive", "CumSum", always, lambda c: c.but(exclusive=False).run())
fault("batch norm forgets eps", "BatchNormalization", is_float32, lambda c: c.but(eps=0).run())
fault("local response divides alpha", "Normalization", always, lambda c: c.but(alpha=c.op.alpha / c.op.norm_size).run())
fault(
    "lstm ignores the cell clip", "UnidirectionalSequenceLstm", is_float32, lambda c: c.but(clipping_thres_cell=0).run()
)

# Data movement.
fault(
    "pad fills with stored zeros",
    "Pad",
    both(is_8bit, lambda c: c.op.pad_value is None and len(c.arrays) == 1),
    lambda c: c.but(pad_value=0).run(),
)
fault("reflect repeats the edge", "Pad/reflect", doing("reflect"), lambda c: c.but(padding_mode="symmetric").run())
fault("concat does not rescale", "Concat", is_8bit, lambda c: np.concatenate(c.arrays, c.op.axis))
fault(
    "transpose inverts its order",
    "Transpose",
    always,
    lambda c: c.x.transpose(np.argsort(c.op.dim_mappings)).reshape(c.out.shape),
)
fault("slice ignores the last begin", "Slice", lambda c: c.x.ndim, lambda c: c.but(begin=(*c.op.begin[:-1], 0)).run())
fault(
    "strided slice ignores begin_mask",
    "StridedSlice",
    lambda c: not c.op.shrink_axis_mask,
    lambda c: c.but(begin_mask=0).run(),
)
fault(
    "gather takes absolute indices",
    "Gather",
    always,
    lambda c: c.but(c.x, np.abs(c.arrays[1]) % c.x.shape[c.op.axis]).run(),
)
fault("depth to space has the other order", "DepthToSpace", always, lambda c: c.but(mode="crd").run())
fault(
    "batch to space crops at the end",
    "BatchToSpaceNd",
    always,
    lambda c: c.but(crops=[(0, sum(pair)) for pair in c.op.margins]).run(),
)
fault("tile repeats elements", "Tile", always, lambda c: c.x.repeat(c.out.size // c.x.size).reshape(c.out.shape))
fault(
    "split reverses its outputs", "Splitter", lambda c: c.op.count, lambda c: np.split(c.x, c.op.count, c.op.axis)[::-1]
)
