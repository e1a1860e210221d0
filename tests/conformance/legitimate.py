"""Correct backends that compute differently from CpuRef."""

import numpy as np

from tests.conformance.kernels import F32, away, both, doing, fixed_point, is_8bit, is_float32, is_laid_out, register

LEGITIMATE = {}
variant = register(LEGITIMATE)

DOTS = "Convolution2d DepthwiseConvolution2d FullyConnected"
float_dot, byte_dot = both(is_float32, is_laid_out), both(is_8bit, is_laid_out)


def in_order(terms, axis=-1):
    """A sum that is rounded to its type after each term."""
    return np.add.accumulate(terms, axis).take(-1, axis)


def all_of(dtype):
    return lambda c: all(info.dtype == dtype for info in (*c.infos, *c.outs))


variant("sequential sums", DOTS, float_dot, lambda c: c.store(in_order(c.products()) + c.bias))
variant("sums from the end", DOTS, float_dot, lambda c: c.store(in_order(c.products()[..., ::-1]) + c.bias))
variant("pairwise sums", DOTS, float_dot, lambda c: c.store(c.products().sum(-1) + c.bias))
variant(
    "float16 sums of float16",
    DOTS,
    both(all_of("float16"), is_laid_out),
    lambda c: c.store(in_order(c.products()) + c.bias),
)


@variant("fused multiply-add, from the bias", DOTS, float_dot)
def _(c):
    x, w = c.operands()
    total = c.bias.astype(F32)
    for index in range(w.shape[-1]):
        total = (total + x[..., index].astype(float) * w[..., index]).astype(F32)
    return c.store(total)


def is_plain_3x3(c):
    op, shape = c.op, c.infos[1].shape
    return c.is_nhwc and shape[1:] == (3, 3, c.x.shape[3]) and op.strides == op.dilations == (1, 1)


@variant("Winograd's F(2x2, 3x3)", "Convolution2d", both(is_float32, is_plain_3x3))
def _(c):
    b = F32([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
    g = F32([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
    a = F32([[1, 1, 1, 0], [0, 1, -1, -1]])
    rows, columns = c.op.windows(c.infos)
    x = np.pad(c.x, [(0, 0), *((w.before, w.after + w.count % 2) for w in (rows, columns)), (0, 0)])
    tiles = b @ np.lib.stride_tricks.sliding_window_view(x, (4, 4), (1, 2))[:, ::2, ::2] @ b.T
    y = a @ np.einsum("nhwcij,ocij->nhwoij", tiles, g @ c.arrays[1].transpose(0, 3, 1, 2) @ g.T) @ a.T
    y = y.transpose(0, 1, 4, 2, 5, 3).reshape(len(x), 2 * y.shape[1], 2 * y.shape[2], -1)
    return c.store(y[:, : rows.count, : columns.count] + c.bias)


def rounded_once(values, multiplier):
    mantissa, exponent = fixed_point(multiplier)
    return (values * mantissa + (1 << (30 - exponent))) >> (31 - exponent)


def rounded_twice(values, multiplier, ties_away=True):
    mantissa, exponent = fixed_point(multiplier)
    high, shift = ((values << np.maximum(exponent, 0)) * mantissa + 2**30) >> 31, np.maximum(-exponent, 0)
    return (high + ((1 << shift) >> 1) - ((high < 0) & (shift > 0) & ties_away)) >> shift


REQUANTIZATIONS = {
    "single rounding, ties up": rounded_once,
    "double rounding": rounded_twice,
    "double rounding as on NEON": lambda values, multiplier: rounded_twice(values, multiplier, False),
    "half-even float": lambda values, multiplier: np.rint(values.astype(F32) * F32(multiplier)),
    "single rounding, ties away from zero": lambda values, multiplier: away(values * multiplier),
}
for _name, _scale in REQUANTIZATIONS.items():
    variant(_name, DOTS, byte_dot, lambda c, scale=_scale: c.saturate(scale(c.accumulators(), c.multiplier)))

    @variant(f"mul with {_name}", "ElementwiseBinary/mul", both(doing("mul"), is_8bit))
    def _(c, scale=_scale):
        a, b = (array.astype(np.int64) - info.zero_point for array, info in zip(c.arrays, c.infos))
        return c.saturate(scale(a * b, c.multiplier[0]))


def has_real_meaning(c):
    """Whether the layer can be computed by dequantising, and quantising its one result."""
    takes_stored_values = c.op.name in ("Pad", "Fill", "Constant", "Cast", "Bitcast") or c.op.name.endswith("Lstm")
    return len(c.outs) == 1 and c.out.quantization and c.out.dtype != "int32" and not takes_stored_values


variant("dequantise, compute, quantise", "*", has_real_meaning, lambda c: c.store(c.in_float("float32"), np.rint))
variant(
    "float64 inside",
    "*",
    lambda c: all_of("float32")(c) and len(c.outs) == 1 and c.arrays and c.op.name != "Cast",
    lambda c: c.store(c.in_float()),
)
variant(
    "weights dequantised in advance",
    DOTS,
    lambda c: c.info.dtype == "float32",
    lambda c: c.store(c.in_float("float32")),
)
variant(
    "quantise by the reciprocal",
    "Quantize",
    lambda c: is_float32(c) and not c.out.is_per_axis,
    lambda c: c.saturate(np.rint(c.x * F32(1 / c.out.scale))),
)
variant(
    "divide by the reciprocal",
    "ElementwiseBinary/div",
    both(doing("div"), is_float32),
    lambda c: c.store(c.x * (1 / c.arrays[1])),
)
variant(
    "CpuRef through these helpers",
    "*",
    lambda c: c.arrays and c.op.name not in ("Dequantize", "Bitcast"),
    lambda c: c.run(),
)

FORMULAS = {
    "sigmoid": lambda x, a, b: 1 / (1 + np.exp(-x)),
    "tanh": lambda x, a, b: a * (2 / (1 + np.exp(-2 * b * x)) - 1),
    "elu": lambda x, a, b: np.where(x > 0, x, a * (np.exp(x) - 1)),
    "soft_relu": lambda x, a, b: np.maximum(x, 0) + np.log(1 + np.exp(-np.abs(x))),
    "hard_swish": lambda x, a, b: x * np.clip(x * F32(1 / 6) + F32(0.5), 0, 1),
    "swish": lambda x, a, b: x / (1 + np.exp(-a * x)),
    "relu": lambda x, a, b: np.where(x > 0, x, F32(0)),
    "leaky_relu": lambda x, a, b: np.maximum(x, 0) + a * np.minimum(x, 0),
}


@variant("textbook activations", "Activation", both(is_float32, lambda c: c.op.function in FORMULAS))
def _(c):
    return np.asarray(FORMULAS[c.op.function](c.x, F32(c.op.a), F32(c.op.b)), F32)


@variant("softmax through exp2", "Softmax", is_float32)
def _(c):
    logits = c.x * F32(c.op.beta / np.log(2))
    powers = np.exp2(logits - logits.max(c.op.axis, keepdims=True))
    return powers * np.expand_dims(1 / in_order(powers, c.op.axis), c.op.axis)


@variant(
    "sequential reductions",
    "Reduce/sum Reduce/mean",
    lambda c: is_float32(c) and c.x.size and c.op.reduce_operation in ("sum", "mean"),
)
def _(c):
    axes = c.op.axes(c.x.ndim)
    terms = np.moveaxis(c.x, axes, range(len(axes))).reshape(-1, *c.out.shape)
    return in_order(terms * F32(1 / len(terms) if c.op.reduce_operation == "mean" else 1), 0)


@variant("batch norm folded", "BatchNormalization", both(is_float32, lambda c: c.is_nhwc))
def _(c):
    x, mean, variance, beta, gamma = c.arrays
    scale = gamma / np.sqrt(variance + F32(c.op.eps))
    return x * scale + (beta - mean * scale)
