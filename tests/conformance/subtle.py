"""A second batch of faulty backends, whose bugs need a coincidence of sizes, parameters or values."""

import numpy as np

from tests.conformance.faulty import BINARY, CONV, DENSE, DEPTHWISE, byte_dot, float_dot, narrowed, per_axis, tail
from tests.conformance.kernels import (
    F32,
    always,
    away,
    both,
    changed,
    doing,
    fixed_point,
    is_8bit,
    is_float32,
    register,
)

FAULTS = {}
fault = register(FAULTS)


def without_bias(c):
    return c.but(*c.arrays[:2], c.bias * 0).run() if len(c.arrays) > 2 else c.run()


def in_part(index, wrong):
    """A kernel that is right, except in the part of its output that `index(call)` gives."""
    return lambda c: changed(c.run(), index(c), wrong(c)[index(c)])


def channel_tail(width):
    return lambda c: (..., tail(c.out.shape[-1], width))


def wrapped_mean(c):
    count, scale, zero = np.prod(c.op.taps(c.infos)), c.info.scale, c.info.zero_point - c.info.dtype.range[0]
    return (np.rint((c.in_float() / scale + zero) * count) % 2**16 / count - zero) * scale


def nhwc(c):
    return c.is_nhwc


fault(
    "conv forgets the bias past 16 channels' tail",
    CONV,
    both(float_dot, lambda c: c.out.shape[3] > 16),
    in_part(channel_tail(16), without_bias),
)
fault(
    "conv does not clamp its channel tail",
    CONV,
    byte_dot,
    in_part(channel_tail(8), lambda c: c.but(fused_activation="none").run()),
)
fault(
    "pointwise conv ignores its stride",
    CONV,
    both(float_dot, lambda c: c.infos[1].shape[1:3] == (1, 1)),
    lambda c: c.but(stride_x=1, stride_y=1).run(),
)
fault(
    "conv drops dilation under a stride",
    CONV,
    both(is_8bit, lambda c: c.op.stride_x > 1),
    lambda c: c.but(dilation_x=1).run(),
)
fault(
    "RGB conv of stride 2 pads at the start",
    CONV,
    both(float_dot, doing("same"), lambda c: c.x.shape[3] == 3 and c.op.strides == (2, 2)),
    lambda c: c.but(padding="same_lower").run(),
)
fault(
    "conv overflows a buffer of 512 taps",
    CONV,
    byte_dot,
    lambda c: c.saturate(away((c.products()[..., :512].sum(-1) + c.bias) * c.multiplier)),
)
fault(
    "conv negates -128 in a byte",
    CONV,
    lambda c: c.info.dtype == "qasymm_s8" and c.info.zero_point == -128,
    lambda c: c.requantized(0, None, 127).run(),
)
fault(
    "conv keeps 6 bits of the multiplier",
    CONV,
    byte_dot,
    lambda c: c.saturate(away(c.accumulators() * np.ldexp((m := fixed_point(c.multiplier, 6))[0] - 1, m[1] - 6))),
)
fault(
    "conv rounds with a quarter", CONV, byte_dot, lambda c: c.saturate(np.floor(c.accumulators() * c.multiplier + 0.25))
)
fault(
    "conv shares one shift among channels",
    CONV,
    both(byte_dot, per_axis),
    lambda c: c.saturate(away(c.accumulators() * np.ldexp(np.frexp(c.multiplier)[0], np.frexp(c.multiplier)[1][0]))),
)
fault(
    "conv keeps its bias in float16",
    CONV,
    both(is_float32, lambda c: len(c.arrays) > 2),
    lambda c: c.but(*c.arrays[:2], narrowed(c.bias, 10)).run(),
)
fault(
    "wide conv wraps at 32 bits",
    CONV,
    lambda c: c.is_nhwc and c.info.dtype == c.out.dtype == "qsymm_s16",
    lambda c: c.saturate(away(c.accumulators().astype(np.int32) * c.multiplier)),
)
fault(
    "conv skips rows past 64", CONV, float_dot, in_part(lambda c: (slice(None), slice(64, None)), lambda c: c.run() * 0)
)
fault(
    "5x5 depthwise loses its last tap",
    DEPTHWISE,
    lambda c: is_8bit(c) and c.infos[1].shape[1:3] == (5, 5),
    lambda c: c.but(c.x, changed(c.arrays[1], (0, 4, 4), c.infos[1].quantization.zero_points[0])).run(),
)
fault(
    "depthwise truncates in its tail",
    DEPTHWISE,
    byte_dot,
    in_part(channel_tail(8), lambda c: c.saturate(np.floor(c.accumulators() * c.multiplier))),
)
fault(
    "depthwise takes scales by input channel",
    DEPTHWISE,
    both(per_axis, nhwc),
    lambda c: c.requantized(
        1, np.repeat(c.infos[1].quantization.scales[: c.x.shape[3]], c.out.shape[3] // c.x.shape[3])
    ).run(),
)
fault(
    "dense repeats a row in its tail",
    DENSE,
    lambda c: c.out.rank == 2 and c.out.shape[0] > 4 and c.out.shape[0] % 4 == 3,
    lambda c: changed(y := c.run(), -1, y[-2]),
)
fault(
    "dense adds the bias for each block of 256",
    DENSE,
    both(is_float32, lambda c: len(c.arrays) > 2),
    lambda c: c.but(*c.arrays[:2], c.bias * -(-c.operands()[1].shape[1] // 256)).run(),
)
fault(
    "dense loses a term past 1024",
    DENSE,
    both(is_float32, lambda c: c.operands()[1].shape[1] > 1024),
    lambda c: c.store(np.delete(c.products(), 1024, -1).sum(-1) + c.bias),
)
fault("dense clamps before the bias", DENSE, is_float32, lambda c: without_bias(c) + c.bias)
fault(
    "dynamic range takes the first row's scale",
    DENSE,
    lambda c: c.info.dtype == "float32" and c.infos[1].quantization and c.x.ndim == 2,
    lambda c: c.but(c.x.clip(-abs(c.x[0]).max(), abs(c.x[0]).max())).run(),
)
fault(
    "matmul mishandles two transposes",
    "BatchMatMul",
    lambda c: c.op.transpose_x and c.op.transpose_y and c.op.data_layout_x == "NCHW",
    lambda c: c.run().swapaxes(-1, -2).reshape(c.out.shape),
)
fault(
    "transposed conv crops at the start",
    "TransposeConvolution2d",
    doing("same"),
    lambda c: c.but(padding="same_lower").run(),
)
fault(
    "average sums in 16 bits",
    "Pooling2d",
    both(doing("average"), is_8bit, lambda c: np.prod(c.op.taps(c.infos)) > 257),
    lambda c: c.store(wrapped_mean(c)),
)
fault(
    "max pool pads with the zero point",
    "Pooling2d",
    both(doing("max"), is_8bit, doing("same"), nhwc),
    lambda c: c.but(
        np.pad(
            c.x,
            [(0, 0), *((w.before, w.after) for w in c.op.windows(c.infos)), (0, 0)],
            constant_values=c.info.zero_point,
        ),
        padding="valid",
    ).run(),
)
fault(
    "max pool takes one pass of 9",
    "Pooling2d",
    both(doing("max"), is_float32, lambda c: c.op.pool_width > 8 and not c.op.is_global),
    lambda c: c.but(pool_width=8).run(),
)
fault(
    "bilinear divides by zero for one pixel",
    "Resize",
    both(doing("bilinear"), is_float32, lambda c: c.op.align_corners and c.op.target_height == 1),
    lambda c: c.run() * F32("nan"),
)
fault(
    "nearest rounds ties to even",
    "Resize",
    lambda c: c.op.align_corners and c.op.method == "nearest_neighbor",
    lambda c: c.but(align_corners=False, coordinate_mode="align_corners").run(),
)
fault(
    "add indexes in 16 bits",
    f"{BINARY}/add",
    both(doing("add"), is_float32),
    lambda c: np.resize(c.run().ravel()[: 2**16], c.out.shape),
)
fault(
    "add is a step high in one lane",
    f"{BINARY}/add",
    both(doing("add"), is_8bit),
    lambda c: c.saturate(away(c.in_float() / c.out.scale) + (np.arange(c.out.size) % 8 == 7).reshape(c.out.shape)),
)
fault(
    "add skips the activation for a scalar",
    f"{BINARY}/add",
    both(doing("add"), is_float32, lambda c: c.arrays[1].size == 1),
    lambda c: c.but(fused_activation="none").run(),
)
fault(
    "add folds rank 5 wrongly",
    f"{BINARY}/add",
    both(doing("add"), lambda c: c.out.rank > 4),
    lambda c: c.but(*(np.resize(a, c.out.shape) for a in c.arrays)).run(),
)
fault(
    "mul turns NaN to zero",
    f"{BINARY}/mul",
    both(doing("mul"), is_float32),
    lambda c: np.where(np.isnan(y := c.run()), F32(0), y),
)
fault(
    "mul keeps 16 bits of the product",
    f"{BINARY}/mul",
    both(doing("mul"), is_8bit),
    lambda c: c.saturate(
        away(
            np.int16(np.multiply(*(a.astype(int) - i.zero_point for a, i in zip(c.arrays, c.infos)))) * c.multiplier[0]
        )
    ),
)
fault(
    "equal subtracts infinities", "Comparison/equal", both(doing("equal"), is_float32), lambda c: c.x - c.arrays[1] == 0
)
fault(
    "less_or_equal negates greater",
    "Comparison/less_or_equal",
    both(doing("less_or_equal"), is_float32),
    lambda c: ~(c.x > c.arrays[1]),
)
fault(
    "sqrt of zero is NaN",
    "ElementwiseUnary/sqrt",
    both(doing("sqrt"), is_float32),
    lambda c: np.where(np.isinf(c.x), c.run(), c.x * (1 / np.sqrt(c.x))),
)
fault(
    "floor goes through int32",
    "ElementwiseUnary/floor",
    both(doing("floor"), is_float32),
    lambda c: np.where(np.isfinite(c.x), c.run().clip(-(2**31), 2**31), c.x),
)
fault(
    "sin does not reduce its argument",
    "ElementwiseUnary/sin",
    both(doing("sin"), is_float32),
    lambda c: np.where(np.isfinite(c.x), np.sin(c.x.clip(-100, 100)), c.run()),
)
fault(
    "sigmoid saturates at 10",
    "Activation/sigmoid",
    both(doing("sigmoid"), is_float32),
    lambda c: c.but(c.x.clip(-10, 10)).run(),
)
fault(
    "tanh's table misses -128",
    "Activation/tanh",
    both(doing("tanh"), is_8bit),
    lambda c: np.where(c.x == -128, c.out.dtype.numpy.type(0), c.run()),
)
fault(
    "softplus overflows", "Activation/soft_relu", both(doing("soft_relu"), is_float32), lambda c: np.log1p(np.exp(c.x))
)
fault(
    "softmax starts its maximum at zero",
    "Softmax",
    is_float32,
    lambda c: (
        (e := np.exp(F32(c.op.beta) * (c.x - c.x.max(c.op.axis, keepdims=True, initial=0))))
        / e.sum(c.op.axis, keepdims=True)
    ),
)
fault(
    "softmax takes the batch's maximum",
    "Softmax",
    is_float32,
    lambda c: (e := np.exp(F32(c.op.beta) * (c.x - c.x.max()))) / e.sum(c.op.axis, keepdims=True),
)
fault(
    "softmax wraps certainty to zero",
    "Softmax",
    is_8bit,
    lambda c: np.where(c.in_float() > 0.999, c.out.dtype.numpy.type(c.out.zero_point), c.run()),
)
fault("mean sums in float16", "Reduce/mean", both(doing("mean"), is_float32), lambda c: narrowed(c.run(), 10))
fault(
    "layer norm is unbiased",
    "LayerNormalization",
    both(is_float32, lambda c: len(c.arrays) == 1),
    lambda c: c.run() * F32(np.sqrt(1 - 1 / np.prod(c.x.shape[c.op.axis :]))),
)
fault("l2 norm of zeros is NaN", "L2Normalization", is_float32, lambda c: c.but(eps=0).run())
fault(
    "quantize wraps through int16",
    "Quantize",
    lambda c: is_float32(c) and not c.out.is_per_axis and c.out.dtype == "qasymm_s8",
    lambda c: c.saturate(away(c.x / c.out.scale).astype(np.int64).astype(np.int16)),
)
fault(
    "concat copies 4 inputs at most",
    "Concat",
    lambda c: len(c.arrays) > 4,
    lambda c: c.but(*c.arrays[:4], c.arrays[4] * c.x.dtype.type(0)).run(),
)
fault(
    "transpose loses the corner of its tiles",
    "Transpose",
    lambda c: c.out.rank > 1 and c.op.dim_mappings[-1] != c.x.ndim - 1 and min(c.out.shape[-2:]) > 8,
    lambda c: changed(c.run(), (..., *(tail(n, 8) for n in c.out.shape[-2:])), 0),
)
fault(
    "gather reads indices as bytes",
    "Gather",
    lambda c: not c.op.negative_indices,
    lambda c: c.but(c.x, c.arrays[1] % 256).run(),
)
fault("reshape adds zero", "Reshape", is_float32, lambda c: c.run() + F32(0))
fault(
    "top k is not stable",
    "TopK",
    always,
    lambda c: [(r := c.but(np.flip(c.x, c.op.axis)).run())[0], c.x.shape[c.op.axis] - 1 - r[1]],
)
