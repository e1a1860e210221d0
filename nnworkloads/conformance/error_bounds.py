"""The longer formulas of the tolerance table: how far a result may be off, and how an input's error carries over."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from nnworkloads.conformance.oracle import CONVOLUTIONS
from nnworkloads.conformance.sample import Sample, largest
from nnworkloads.shapes.dtypes import Array

Ranges = Sequence[tuple[Array, Array] | None]  # For each input, its least and greatest values, or None if it is exact.


def _depth(s: Sample) -> int:
    if s.op.name == "BatchMatMul":
        return int(s.x.shape[s.op.operand_order(0, s.x.ndim)[-1]])
    return int(s.inputs[1].size // max(s.inputs[1].shape[s.op.weight_order[0]], 1))


def dot_product(s: Sample) -> Array:
    x, *operands = s.magnitudes
    if (
        s.op.name == "Convolution2d"
        and s.op.strides == s.op.dilations == (1, 1)
        and s.op.taps(s.oracle.inputs) != (1, 1)
    ):
        weights, *biases = operands  # Padding counts too: the method mixes all of a filter's taps.
        reach = largest(x) * weights.sum((1, 2, 3)) + sum(bias.ravel() for bias in biases)
        return np.asarray(s.growth(_depth(s)) * (reach[:, None, None] if s.op.data_layout.channels_first else reach))
    return s.growth(_depth(s)) * s.evaluate(x, *operands)


def dynamic_range(s: Sample) -> Array:
    x, weights, *biases = s.magnitudes
    half_steps = np.full_like(x, 0.55 * largest(x) / 127)
    return np.asarray(s.evaluate(half_steps, weights, *map(np.zeros_like, biases)) + dot_product(s))


def adjugate_product(s: Sample) -> float:
    size, (x, y) = s.x.shape[-1], map(largest, s.inputs)
    x, y = (max(reach, reach ** (size - 1)) for reach in (x, y))
    return float(s.growth(4 * size) * math.factorial(size) * x * y)


def _terms(s: Sample) -> int:
    if s.op.name == "CumSum":
        return int(s.x.shape[s.op.axis])
    return math.prod(s.op.taps(s.oracle.inputs)) if s.op.name != "Reduce" else s.x.size // max(s.y.size, 1)


def summation(s: Sample) -> Array:
    return s.growth(_terms(s) + 2) * s.evaluate(*s.magnitudes)


def scattered(s: Sample) -> float:
    count = s.inputs[1].size
    return s.growth(count) * max(largest(s.y), count * largest(s.inputs[2]))


def interpolation(s: Sample) -> float:
    sizes = s.x.shape[2:] if s.op.data_layout.channels_first else s.x.shape[1:3]
    return float((4 * s.eps + 2 * sum(sizes) * min(s.eps, 2**-23)) * 2 * largest(s.x))


def sampling(s: Sample) -> float:
    extent = s.x.shape[s.op.axis] if s.op.name == "Resample" else sum(s.x.shape[2:]) * max(largest(s.inputs[1]), 1)
    return float((16 * s.eps + 16 * extent * min(s.eps, 2**-23)) * largest(s.x))


def near_a_tie(s: Sample) -> Array:
    """Where DynamicQuantize rounds a value, or its zero point, that is almost halfway between two steps."""
    steps, least = (np.abs(real / s.outputs[1] % 1 - 0.5) < 2**-12 for real in (s.x, s.x.min(initial=0)))
    return np.asarray((steps | least, False, least)[s.index])


def _logits(s: Sample) -> Array:
    """The relative error of each probability."""
    logits = np.where(np.isfinite(s.x), np.abs(s.x * s.op.beta), 0)
    reach = logits.max(s.op.axis, keepdims=True, initial=0)
    return np.asarray(s.growth(s.x.shape[s.op.axis] + 16) + 2 * s.eps * (logits + reach))


def softmax(s: Sample) -> Array:
    return np.asarray(_logits(s) * s.y + 2.0**-120)


def log_softmax(s: Sample) -> Array:
    return np.asarray(_logits(s) + s.ulps(4))


def batch_normalization(s: Sample) -> Array:
    x, mean, variance, beta, gamma = s.magnitudes
    return s.ulps(8, s.evaluate(x, -mean, variance, beta, gamma))


def standardization(s: Sample) -> Array:
    rank, op = s.x.ndim, s.op
    axes = op.spatial_axes(rank) if op.name == "InstanceNormalization" else tuple(range(rank))[op.axis :]
    if not s.x.size:
        return s.y
    squares = np.mean(s.x * s.x, axes, keepdims=True)
    variance = squares if op.parameters.get("rms") else np.var(s.x, axes, keepdims=True)
    offset = np.sqrt((squares + op.eps) / (variance + op.eps))
    shift = s.evaluate(np.zeros_like(s.x), *s.inputs[1:])
    gain = abs(op.parameters.get("gamma", 1)) * (largest(s.inputs[1]) if s.inputs[1:] else 1)
    terms = math.prod(s.x.shape[axis] for axis in axes)
    return np.asarray(s.growth(terms + 8) * offset * (np.abs(s.y - shift) + gain) + s.ulps(4, shift))


def local_response(s: Sample) -> Array:
    terms = s.op.norm_size ** len(s.op.window_axes(s.x.ndim))
    size = np.abs(s.y) if s.op.norm_method_type == "local_brightness" else 4 * max(largest(s.x), 1) ** 3
    return np.asarray(s.growth(2 * terms + 32) * size)


def sequence_length(s: Sample) -> int:
    return int(s.x.shape[not s.op.time_major]) if s.x.ndim == 3 else 1


def recurrence(s: Sample) -> float:
    terms = s.x.shape[-1] + sum(state.shape[-1] for state in s.inputs[1:3])
    gain = 4 if s.op.parameters.get("layer_norm_enabled") else 1
    return float(gain * sequence_length(s) * s.growth(terms + 16) * max(1, *map(largest, s.outputs)))


def fourier_transform(s: Sample) -> Array:
    return np.asarray(s.growth(math.prod(s.op.fft_length)) * np.abs(s.x).sum((-2, -1), keepdims=True))


def near_whole_quotient(s: Sample) -> Array:
    a, b = s.inputs
    quotient = a / b
    is_near = np.abs(quotient - np.rint(quotient)) <= 4 * s.eps * np.abs(quotient)
    is_exact = (np.rint(quotient) * b == a) & (s.info.quantization is None)
    return np.asarray((is_near & ~is_exact) | ~np.isfinite(quotient) | ~np.isfinite(b))


def near_a_step(s: Sample) -> Array:
    """Where the result jumps within a rounding error of an input that was itself computed, from a stored integer."""
    if s.info.quantization is None:
        return np.asarray(np.isnan(s.x) & (s.op.parameters.get("operation") not in ("floor", "ceil", "round")))
    return np.asarray(s.evaluate(np.asarray(s.x * (1 - 1e-6))) != s.evaluate(np.asarray(s.x * (1 + 1e-6))))


def near_a_level_border(s: Sample) -> Array:
    slack = 8 * s.eps * (s.op.max - s.op.min)
    return np.asarray(s.evaluate(np.asarray(s.x - slack)) != s.evaluate(np.asarray(s.x + slack)))


def beyond_the_target(s: Sample) -> Array:
    if s.x.dtype.kind not in "fc" or s.info.dtype.numpy.kind not in "iu":
        return np.asarray(False)
    low, high = s.info.dtype.range
    return np.asarray(~((np.real(s.x) > low - 1.0) & (np.real(s.x) < high + 1.0)))


def unused_rows(s: Sample) -> Array:
    if s.index == 3:
        return np.asarray(False)
    unused = np.arange(s.y.shape[1]) >= s.outputs[3].item() * (
        1 if s.op.use_regular_nms else s.op.max_classes_per_detection
    )
    return np.asarray(unused.reshape(-1, *[1] * (s.y.ndim - 2)))


def product_multiplier(s: Sample) -> Array | float:
    """What a kernel multiplies its integer result by, for each output element."""
    x, weights = s.oracle.meanings[:2]
    scales = np.array(weights.quantization.scales if weights.quantization else [1.0]) * x.scale / s.info.scale
    layout = s.op.data_layout if s.op.name in CONVOLUTIONS else None
    later = s.y.ndim - 2 if layout and layout.channels_first else 0
    if s.op.name == "BatchMatMul" and not s.op.data_layout_x.channels_first:
        later = 1
    fits = len(scales) > 1 and s.y.ndim > later and s.y.shape[-1 - later] == len(scales)
    return scales.reshape(-1, *[1] * later) if fits else float(scales.max())


def at_the_ends(s: Sample, ranges: Ranges) -> tuple[Array, Array]:
    """For functions that rise or fall with each input, or turn at zero: the extremes lie at the ends, or there."""
    points = [[x] if ends is None else [*ends, np.asarray(np.clip(0, *ends))] for x, ends in zip(s.inputs, ranges)]
    if len(points) > 2:  # Joining operators rise with every input at once.
        corners = [tuple(options[end % len(options)] for options in points) for end in (0, 1)]
    else:
        corners = list(itertools.product(*points))
    results = [s.y, *(s.evaluate(*corner) for corner in corners)]
    return np.min(results, axis=0), np.max(results, axis=0)


def _radii(s: Sample, ranges: Ranges) -> list[Array | float]:
    return [0.0 if ends is None else np.maximum(ends[1] - x, x - ends[0]) for x, ends in zip(s.inputs, ranges)]


def through_products(s: Sample, ranges: Ranges) -> tuple[Array, Array]:
    widened = [np.asarray(size + radius) for size, radius in zip(s.magnitudes, _radii(s, ranges))]
    radius = s.evaluate(*widened) - s.evaluate(*s.magnitudes)
    return s.y - radius, s.y + radius


def through_softmax(s: Sample, ranges: Ranges) -> tuple[Array, Array]:
    factor = np.exp(2 * abs(s.op.beta) * np.max(_radii(s, ranges)[0], s.op.axis, keepdims=True))
    return s.y / factor, s.y * factor
