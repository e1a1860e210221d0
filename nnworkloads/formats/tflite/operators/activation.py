"""RELU and the other activation functions, and the softmax pair."""

import math
from collections.abc import Callable

from nnworkloads.descriptors.activation import (
    ActivationFunction,
    ActivationQueueDescriptor,
    LogSoftmaxQueueDescriptor,
    SoftmaxQueueDescriptor,
)
from nnworkloads.formats.tflite.formulas import (
    BYTES,
    FLOAT32,
    SCALED,
    SIGNED,
    SINGLE_AND_HALF,
    WIDE,
    Term,
    takes,
    widened,
    write_builtin,
    write_formula,
)
from nnworkloads.formats.tflite.lowering import Lowering, writes
from nnworkloads.formats.tflite.operators.elementwise import KERNELS
from nnworkloads.formats.tflite.reading import Operator, reads
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.shapes.dtypes import INTEGERS, QUANTIZED, DataType
from nnworkloads.shapes.tensor import TensorInfo

# The builtins that clamp, by their bounds, and those without options: each with the types that LiteRT has it for.
_CLAMPS = {
    (0.0, math.inf): ("RELU", SCALED | FLOAT32),
    (0.0, 6.0): ("RELU6", SCALED | FLOAT32),
    (-1.0, 1.0): ("RELU_N1_TO_1", BYTES | FLOAT32),
    (0.0, 1.0): ("RELU_0_TO_1", BYTES),  # Few engines know it, and floats can do without.
}
_PLAIN = {
    "sigmoid": ("LOGISTIC", SCALED | SINGLE_AND_HALF),
    "tanh": ("TANH", SCALED | SINGLE_AND_HALF),
    "elu": ("ELU", (BYTES & SIGNED) | FLOAT32),
    "hard_swish": ("HARD_SWISH", BYTES | FLOAT32),
    "square": ("SQUARE", FLOAT32),
    "abs": ("ABS", KERNELS["ABS"]),
    "sqrt": ("SQRT", FLOAT32),
}
_READ = {
    **{
        builtin: ActivationQueueDescriptor(function=ActivationFunction.BOUNDED_RELU, a=high, b=low)
        for (low, high), (builtin, _) in _CLAMPS.items()
    },
    **{
        builtin: ActivationQueueDescriptor(function=ActivationFunction(name))
        for name, (builtin, _) in _PLAIN.items()
        if builtin not in KERNELS
    },
    "RELU": ActivationQueueDescriptor(function=ActivationFunction.RELU),
}


def _soft_relu(x: Term) -> Term:
    return x.call("RELU") + ((-abs(x)).call("EXP") + 1).call("LOG")


def _mish(x: Term) -> Term:
    """tanh(soft_relu(x)) in terms of the sigmoid, which keeps its digits where it is tiny."""
    sigmoid = x.call("LOGISTIC")
    rise = sigmoid * (2 - sigmoid)
    return x * (rise / (2 - rise))


def _elu(x: Term, a: float, inner: float = 1) -> Term:
    return x.call("RELU") + x.call("MINIMUM", 0).affine(inner).call("ELU").affine(a)


def _celu(x: Term, a: float) -> Term:
    return _elu(x, a, 1 / a) if a > 0 else x.call("RELU") + ((x.call("MINIMUM", 0) / a).call("EXP") - 1) * a


_FORMULAS: dict[str, Callable[[Term, float, float], Term]] = {
    "tanh": lambda x, a, b: x.affine(b).call("TANH").affine(a),
    "linear": lambda x, a, b: (x * a).affine(1, b),
    "soft_relu": lambda x, a, b: _soft_relu(x),
    "elu": lambda x, a, b: _elu(x, a),
    "selu": lambda x, a, b: _elu(x, a).affine(b),
    "celu": lambda x, a, b: _celu(x, a),
    "hard_sigmoid": lambda x, a, b: x.affine(a, b).call("MAXIMUM", 0).call("MINIMUM", 1),
    "soft_sign": lambda x, a, b: x / (abs(x) + 1),
    "swish": lambda x, a, b: x * x.affine(a).call("LOGISTIC"),
    "mish": lambda x, a, b: _mish(x),
    "thresholded_relu": lambda x, a, b: x.test("GREATER", a).call("SELECT_V2", x, x.like(0), result=x.info),
}


@reads(*_READ)
def _read_activation(op: Operator) -> None:
    op.emit(_READ[op.builtin], op[0])


@reads("LEAKY_RELU")
def _read_leaky_relu(op: Operator) -> None:
    op.emit(ActivationQueueDescriptor(function=ActivationFunction.LEAKY_RELU, a=op.options["alpha"]), op[0])


@reads("GELU")
def _read_gelu(op: Operator) -> None:
    function = ActivationFunction.GELU_TANH if op.options["approximate"] else ActivationFunction.GELU
    op.emit(ActivationQueueDescriptor(function=function), op[0])


def write_clamp(out: Lowering, x: Tensor, output: Tensor, low: float, high: float) -> None:
    builtin, kernels = _CLAMPS.get((low, high), ("", frozenset()))
    if x.info.dtype not in INTEGERS and (takes(kernels, x, output) or DataType.FLOAT32 in kernels):
        write_builtin(out, builtin, [x], output, kernels)
        return
    (term,) = widened(out, [x], WIDE)
    least, greatest = x.info.dtype.range if x.info.dtype in INTEGERS else (-math.inf, math.inf)
    if low > least:
        term = term.call("MAXIMUM", min(low, greatest))
    if high < greatest:
        term = term.call("MINIMUM", max(high, least))
    term.into(output)


def _output_suits(name: str, x: TensorInfo, output: TensorInfo) -> bool:
    """Whether a quantised output has a scale that LiteRT's kernel takes."""
    if name == "hard_swish":
        return x.scale / 128 < output.scale
    if name in ("sigmoid", "tanh") and x.dtype not in BYTES:
        return output.scale == 2**-15 and x.scale < 4  # It would overflow on coarser inputs.
    return name != "sigmoid" or output.scale == 2**-8


@writes(ActivationQueueDescriptor)
def _write_activation(out: Lowering, op: ActivationQueueDescriptor, layer: Layer) -> None:
    (x,), (output,), name = layer.inputs, layer.outputs, op.function
    is_usual = (op.a == op.b == 1) if name == "tanh" else name != "elu" or op.a == 1
    if name in ("relu", "bounded_relu"):
        write_clamp(out, x, output, *((0, math.inf) if name == "relu" else (op.b, op.a)))
    elif name == "leaky_relu":
        write_builtin(out, "LEAKY_RELU", [x], output, SCALED | FLOAT32, "LeakyReluOptions", alpha=op.a)
    elif name in ("gelu", "gelu_tanh"):
        write_builtin(
            out, "GELU", [x], output, SCALED | SINGLE_AND_HALF, "GeluOptions", approximate=name == "gelu_tanh"
        )
    elif name == "square" and x.info.dtype in INTEGERS:
        write_formula(out, [x], output, lambda x: x * x, WIDE)
    elif name in _PLAIN and is_usual:
        builtin, kernels = _PLAIN[name]
        suits = x.info.dtype in QUANTIZED and _output_suits(name, x.info, output.info)
        write_builtin(out, builtin, [x], output, kernels if suits else kernels - QUANTIZED)
    else:
        write_formula(out, [x], output, lambda x: _FORMULAS[name](x, op.a, op.b))


@reads("SOFTMAX")
def _read_softmax(op: Operator) -> None:
    op.emit(SoftmaxQueueDescriptor(beta=op.options["beta"]), op[0])


@reads("LOG_SOFTMAX")
def _read_log_softmax(op: Operator) -> None:
    op.emit(LogSoftmaxQueueDescriptor(), op[0])


def _has_integer_kernel(op: SoftmaxQueueDescriptor | LogSoftmaxQueueDescriptor, x: TensorInfo, y: TensorInfo) -> bool:
    """LiteRT's integer kernels each write one fixed quantisation, whatever the output says."""
    if x.dtype not in SCALED or op.beta * x.scale <= 2**-26:
        return False
    low, high = y.dtype.range
    if isinstance(op, LogSoftmaxQueueDescriptor):
        return x.dtype in BYTES and op.beta == 1 and (y.scale, y.zero_point) == (1 / 16, high)
    if x.dtype in BYTES:
        return y.zero_point == low and math.isclose(y.scale, 1 / (high - low + 1), rel_tol=1e-3)
    return x.zero_point == y.zero_point == 0 and x.rank <= 4 and math.isclose(y.scale, 2**-15, rel_tol=1e-3)


@writes(SoftmaxQueueDescriptor, LogSoftmaxQueueDescriptor)
def _write_softmax(out: Lowering, op: SoftmaxQueueDescriptor | LogSoftmaxQueueDescriptor, layer: Layer) -> None:
    (x,), (output,) = layer.inputs, layer.outputs
    in_integers = _has_integer_kernel(op, x.info, output.info)
    rows = (Term(out, x) if in_integers else widened(out, [x], FLOAT32)[0]).swap_with_last(op.axis)
    result = output.info.with_shape(rows.info.shape) if in_integers else rows.info
    if isinstance(op, LogSoftmaxQueueDescriptor):
        rows = rows.affine(op.beta).call("LOG_SOFTMAX", result=result)
    else:  # The kernel subtracts the greatest element, which is only safe with a beta that is not negative.
        rows = (-rows if op.beta < 0 else rows).call(
            "SOFTMAX", table="SoftmaxOptions", result=result, beta=abs(op.beta)
        )
    rows.swap_with_last(op.axis).into(output)
