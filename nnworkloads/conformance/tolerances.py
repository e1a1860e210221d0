"""How far each operator's result may be from the true one, and why. The table in the manual is printed from this."""

from collections.abc import Callable
from typing import Any

import numpy as np
from attrs import frozen

from nnworkloads.conformance import error_bounds as bounds
from nnworkloads.conformance.oracle import DOT_PRODUCTS
from nnworkloads.conformance.sample import Sample, largest
from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.errors import UnsupportedError
from nnworkloads.graph.graph import Layer
from nnworkloads.shapes.dtypes import FLOATS, QUANTIZED, Array, DataType

Formula = Callable[[Sample], Any]


@frozen
class Tolerance:
    """A row of the table. `operators` are names of descriptors, or of the operations within them."""

    operators: str
    bound: str
    reason: str
    error: Formula | None = None  # Of a float result. None: it is exact.
    undefined: Formula | None = None  # Where any result is accepted.
    copies: bool = False  # Whether results are inputs, so that they are exact unless they are rescaled.
    multiplier: Formula | None = None  # From a kernel's integer result to the output's steps.
    slack: float = 0  # Steps beyond a half that short fixed-point multipliers explain, so that they show no bias.
    steps: Formula | None = None  # If given, the reference backend alone defines the result, within this many steps.
    carry: Callable[[Sample, bounds.Ranges], tuple[Array, Array]] | None = bounds.at_the_ends


def _nan(s: Sample) -> Any:
    return np.isnan(s.y)


def _not_finite(s: Sample) -> Any:
    return ~np.isfinite(s.x)


def _ratio(s: Sample) -> float:
    return s.oracle.inputs[0].scale / s.info.scale


def _near_one(s: Sample, gain: Any = 1) -> Array:
    return s.ulps(16, np.maximum(np.abs(s.y), np.abs(gain)))


def _exponential(s: Sample, exponent: Any) -> Any:
    return s.ulps(16) + 2 * s.eps * np.abs(np.where(np.isfinite(exponent), exponent, 0) * s.y) + 2.0**-120


TOLERANCES = (
    Tolerance(
        "BatchToSpaceNd Bitcast BroadcastTo ChannelShuffle Concat Constant DepthToSpace DynamicSlice "
        "DynamicUpdateSlice Fill Gather GatherElements GatherNd MemCopy OneHot Pad Range Rank Reshape "
        "ReverseSequence ReverseV2 Select Shape Slice SpaceToBatchNd SpaceToDepth Splitter Stack StridedSlice "
        "Tile Transpose Trilu Unstack nearest_neighbor update real imag",
        "exact, with NaN and the sign of zero",
        "They only move data.",
        copies=True,
    ),
    Tolerance(
        "maximum minimum max min relu bounded_relu TopK",
        "exact; undefined for NaN",
        "They choose an input. Instruction sets disagree on whether NaN wins.",
        undefined=_nan,
        copies=True,
        multiplier=_ratio,
        slack=0.25,
    ),
    Tolerance(
        "abs neg sign floor ceil round thresholded_relu",
        "exact; `sign` and `thresholded_relu` are undefined for NaN",
        "Every result can be represented.",
        undefined=lambda s: s.op.parameters.get("operation") not in ("abs", "neg") and bounds.near_a_step(s),
        slack=0.25,
    ),
    Tolerance(
        "ArgMinMax Comparison LogicalBinary logical_not is_nan is_inf any all bitwise_and bitwise_or bitwise_xor "
        "bitwise_not left_shift right_shift clamped_right_shift",
        "exact",
        "Indices and booleans, like every plain integer result. Of equal elements, the descriptor says which wins.",
        carry=None,
    ),
    Tolerance(
        "Cast",
        "the nearest float; undefined where an integer type cannot hold a float",
        "IEEE 754 defines the first. C leaves the second open.",
        lambda s: s.ulps(0.501),
        bounds.beyond_the_target,
    ),
    Tolerance("Quantize", "one step", "As for every quantised result.", multiplier=_ratio, slack=0.25),
    Tolerance(
        "Dequantize EmbeddingLookup",
        "2 ULP of |y| + |zero point × scale|",
        "The zero point may be scaled first.",
        lambda s: s.ulps(2, np.abs(s.y) + largest(s.oracle.reals([np.zeros(s.x.shape, np.int8)])[0])),
    ),
    Tolerance("add sub", "1 ULP", "One rounding, in any direction.", lambda s: s.ulps(1)),
    Tolerance(
        "mul", "1 ULP", "One rounding, in any direction.", lambda s: s.ulps(1), multiplier=bounds.product_multiplier
    ),
    Tolerance(
        "square sq_diff leaky_relu Prelu",
        "4 ULP; the last two are undefined for NaN and infinity",
        "Up to three roundings. A slope may be applied through a maximum.",
        lambda s: s.ulps(4),
        lambda s: (s.op.name == "Prelu" or s.op.parameters.get("function") == "leaky_relu") and _not_finite(s),
        slack=0.25,
    ),
    Tolerance(
        "div reciprocal sqrt rsqrt soft_sign complex_abs",
        "6 ULP",
        "An estimate of the reciprocal or of the root, refined by Newton's method.",
        lambda s: s.ulps(6),
        lambda s: s.op.name == "Activation" and _not_finite(s),
    ),
    Tolerance(
        "floor_div floor_mod truncate_mod",
        "4 ULP of |a| + |b| for a remainder; undefined where a / b is within 4 ULP of an integer, but is none",
        "The quotient may be rounded before its floor is taken.",
        lambda s: s.ulps(4, s.magnitudes[0] + s.magnitudes[1]) * (s.op.operation != "floor_div"),
        bounds.near_whole_quotient,
        carry=None,
    ),
    Tolerance(
        "linear hard_sigmoid hard_swish",
        "4 ULP of the sum of the terms' sizes; undefined for NaN and infinity",
        "The terms may cancel.",
        lambda s: s.ulps(4, np.abs(s.x) * (2 if s.op.function == "hard_swish" else abs(s.op.a)) + abs(s.op.b)),
        _not_finite,
        slack=0.25,
    ),
    Tolerance(
        "exp sinh cosh",
        "(16 + 2|x|) ULP, for `sinh` of at least 1",
        "Reducing the argument loses bits as it grows.",
        lambda s: _exponential(s, s.x) + (s.op.operation == "sinh") * s.ulps(4, 1),
    ),
    Tolerance(
        "power",
        "(16 + 4|b| + 4|b log a|) ULP",
        "It may be exp(b log a).",
        lambda s: _exponential(s, 2 * s.inputs[1] * (1 + np.abs(np.log(np.abs(s.x))))),
        carry=None,
    ),
    Tolerance(
        "sigmoid tanh erf log asin acos atan atan2 asinh acosh atanh soft_relu elu selu celu",
        "16 ULP of max(|y|, 1); activations are undefined for NaN",
        "The usual formulas add or subtract 1, so their error near zero is absolute.",
        lambda s: _near_one(s, max(abs(s.op.parameters.get("a", 1)), 1)),
        lambda s: s.op.name == "Activation" and np.isnan(s.x),
    ),
    Tolerance(
        "gelu gelu_tanh swish mish",
        "16 ULP of max(|x|, 1/16); undefined for NaN and infinity",
        "x times a function of the row above.",
        lambda s: _near_one(s, np.maximum(np.abs(s.x), 1 / 16)),
        _not_finite,
    ),
    Tolerance(
        "sin cos tan",
        "(16 + 2|x|) ULP of 1, for `tan` times 1 + y²",
        "Reducing the argument moves it by its own rounding error.",
        lambda s: (s.ulps(16, 1) + 2 * s.eps * np.abs(s.x)) * (1 + s.y**2 * (s.op.operation == "tan")),
        carry=None,
    ),
    Tolerance(
        "FakeQuantization",
        "4 ULP of max - min; undefined at the border of two levels",
        "The scale is rounded before it is used.",
        lambda s: s.ulps(4, s.op.max - s.op.min),
        bounds.near_a_level_border,
    ),
    Tolerance(
        "complex",
        "8 ULP of the modulus, for a sum of the operands' moduli",
        "Arithmetic on complex64, whose parts may cancel.",
        lambda s: s.ulps(8, np.abs(s.y) + (s.op.operation in ("add", "sub")) * np.abs(s.x)),
        carry=None,
    ),
    Tolerance(
        " ".join(DOT_PRODUCTS),
        "(n + 2) ε Σ|x·w|, with the bias as a term",
        "The worst case of any order of summation. A Convolution2d with a window, stride 1 and no dilation takes "
        "max|x| for each |x|, padding too, since Winograd's method mixes neighbouring windows.",
        bounds.dot_product,
        multiplier=bounds.product_multiplier,
        carry=bounds.through_products,
    ),
    Tolerance(
        "dynamic_range",
        "the row above, plus 0.55 (max|x| / 127) Σ|w|",
        "A float input may be quantised to 8 bits for quantised weights.",
        bounds.dynamic_range,
        lambda s: not np.isfinite(s.x).all(),
        carry=bounds.through_products,
    ),
    Tolerance(
        "adjoint",
        "(4n + 2) ε n! times the largest term",
        "BatchMatMul's adjugate is made of determinants.",
        bounds.adjugate_product,
        carry=None,
    ),
    Tolerance(
        "sum mean prod average l2 CumSum",
        "(n + 4) ε times the result on |x|",
        "The worst case of any order of summation.",
        bounds.summation,
    ),
    Tolerance(
        "ScatterNd",
        "(n + 2) ε times the largest sum",
        "Updates to one place may be combined in any order.",
        bounds.scattered,
        carry=None,
    ),
    Tolerance(
        "bilinear",
        "(8 + 4 height + 4 width) ε max|x|",
        "A sample's position is computed in float32.",
        bounds.interpolation,
        slack=0.25,
    ),
    Tolerance(
        "Resample GridSample",
        "(16 + 16 size) ε max|x|",
        "As above, with cubic weights that may exceed 1.",
        bounds.sampling,
        carry=None,
    ),
    Tolerance(
        "DynamicQuantize",
        "2 ULP for the scale, and the rest exact; undefined within 1/4096 step of a tie",
        "ONNX defines the rounding, but not the precision of the quotient.",
        lambda s: s.ulps(2),
        bounds.near_a_tie,
        steps=lambda s: 0,
        carry=None,
    ),
    Tolerance(
        "Softmax",
        "(n + 18 + 2|βx| + 2 max|βx|) ε y",
        "A sum of n exponentials, whose arguments are rounded.",
        bounds.softmax,
        _nan,
        carry=bounds.through_softmax,
    ),
    Tolerance(
        "LogSoftmax",
        "the same factor, plus 4 ULP",
        "The logarithm makes it absolute.",
        bounds.log_softmax,
        _nan,
        carry=None,
    ),
    Tolerance(
        "BatchNormalization",
        "8 ULP of the sum of the terms' sizes",
        "It may be folded into one scale and one shift.",
        bounds.batch_normalization,
        carry=None,
    ),
    Tolerance(
        "InstanceNormalization LayerNormalization",
        "(n + 10) ε (rms / deviation) (|y - bias| + |scale|)",
        "Subtracting the mean magnifies its error.",
        bounds.standardization,
        carry=None,
    ),
    Tolerance(
        "L2Normalization",
        "(n + 10) ε |y|",
        "A sum of squares, and its root.",
        lambda s: s.growth(s.x.shape[s.op.channel_axis(s.x.ndim)] + 8) * np.abs(s.y),
        carry=None,
    ),
    Tolerance("Normalization", "(2n + 34) ε |y|", "A sum of squares, and a power.", bounds.local_response, carry=None),
    Tolerance("Rfft2d", "(n + 2) ε Σ|x|", "It may be a matrix product.", bounds.fourier_transform, carry=None),
    Tolerance(
        "Lstm UnidirectionalSequenceLstm Gru",
        "steps × (n + 18) ε max(|y|, 1), and 4 times that with layer normalisation",
        "Each step is a dot product behind functions whose slope is at most 1.",
        bounds.recurrence,
        carry=None,
    ),
    Tolerance(
        "QLstm QuantizedLstm quantized_lstm",
        "against CpuRef: 2 steps of 8 bits, 64 of 16 bits, or 3% of max(|y|, 1), for each step of a sequence",
        "LSTMs with quantised weights round their gates in formats that only their implementation defines.",
        lambda s: 0.03 * max(1, largest(s.y)) * bounds.sequence_length(s),
        steps=lambda s: (2 if s.info.dtype.numpy.itemsize == 1 else 64) * bounds.sequence_length(s),
        carry=None,
    ),
    Tolerance(
        "DetectionPostProcess",
        "32 ULP of max(|y|, 1) for boxes, 2 ULP for the rest; undefined in unused rows",
        "A box's corners are differences of exponentials.",
        lambda s: s.ulps(2) if s.index else s.ulps(32, max(largest(s.y), 1)),
        bounds.unused_rows,
        carry=None,
    ),
)
_BY_NAME = {name: row for row in TOLERANCES for name in row.operators.split()}
_OPERATIONS = ("operation", "function", "reduce_operation", "pool_type", "method")


def operation_of(op: QueueDescriptor) -> str | None:
    return next((str(op.parameters[name]) for name in _OPERATIONS if name in op.parameters), None)


def tolerance_of(layer: Layer) -> Tolerance:
    op, dtypes = layer.descriptor, [tensor.info.dtype for tensor in layer.inputs]
    name, operation = op.name, operation_of(op)
    if name in DOT_PRODUCTS and (op.parameters.get("adjoint_x") or op.parameters.get("adjoint_y")):
        name = "adjoint"
    elif name in DOT_PRODUCTS and dtypes[0] in FLOATS and dtypes[1] in QUANTIZED:
        name = "dynamic_range"
    elif name.endswith("Lstm") and any(dtype in QUANTIZED and dtype.numpy.itemsize == 1 for dtype in dtypes):
        name = "quantized_lstm"
    elif name == "Resample" and op.parameters["filter"] == "nearest":
        name = "nearest_neighbor"
    elif name == "ElementwiseBinary" and dtypes[0] is DataType.COMPLEX64:
        name = "complex"
    elif operation and (name not in _BY_NAME or operation == "update"):
        name = operation
    if name not in _BY_NAME:
        raise UnsupportedError(f"there is no tolerance for {layer.operator}")
    return _BY_NAME[name]


def tolerance_table() -> str:
    """The table in Markdown."""
    rows = [("Operators and operations", "Bound", "Reason"), ("---",) * 3]
    for row in TOLERANCES:
        names = ", ".join(name if name[0].isupper() else f"`{name}`" for name in row.operators.split())
        rows.append((names, row.bound, row.reason))
    return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |\n" for row in rows)
