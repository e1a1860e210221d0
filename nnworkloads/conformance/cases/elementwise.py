"""Elementwise arithmetic, comparisons and activation functions."""

import math
from typing import Any

import nnworkloads as nw
from nnworkloads.conformance.cases.data import ANYTHING, FINITE, MODEST, NOT_FINITE, Values
from nnworkloads.conformance.cases.series import EVERY_TYPE, generator
from nnworkloads.conformance.cases.sketch import Sketch
from nnworkloads.descriptors.numeric import REALS
from nnworkloads.shapes.dtypes import NUMBERS, DataType, types

_ADDED = Values(specials=NOT_FINITE, share_of_bits=0.95)
_MULTIPLIED = Values(specials=NOT_FINITE, share_of_bits=0.45)
_DIVISOR = Values(MODEST.reaches, NOT_FINITE, nonzero=True)
_UNIT = Values((0.7, 1), NOT_FINITE)
_NOT_NEGATIVE = Values(specials=(*NOT_FINITE, -1.0), positive=True)
_EXPONENT = Values((4, 1, 8, 64), NOT_FINITE)
# Far enough for a naive `exp` to overflow, but mostly where functions bend.
_BENDING = Values((4, 1, 8, 8, 16, 1 / 64, 128), NOT_FINITE, share_of_bits=0.45)


def broadcast_shapes(draw: Sketch, count: int = 2) -> list[list[int]]:
    """Operand shapes in each form for which engines have a loop of their own, with any operand as the small one."""
    shape = draw.shape(empty=True)
    forms = ("same", "scalar", "ones", "channels", "rows", "some axes", "fewer axes", "both")
    form = draw.pick("broadcast", forms, (4, 1, 0.7, 1.5, 1, 2, 1, 2))
    small = {"scalar": [], "ones": [1] * len(shape), "channels": shape[-1:], "rows": [*shape[:-1], 1]}.get(form, shape)
    shapes = [shape] * (count - 1) + [small]
    if form in ("some axes", "fewer axes", "both"):
        kept = [not draw.flag(f"stretched {axis}") for axis in range(len(shape))]
        small = [size if keep else 1 for size, keep in zip(shape, kept)]
        shapes[-1] = small[draw.integer("missing axes", 0, len(shape) // 2) + (form == "fewer axes") :]
        if form == "some axes":
            shapes[-1] = small
        elif form == "both":
            shapes[0] = [1 if keep and draw.flag("stretched back", 0.6) else size for size, keep in zip(shape, kept)]
    turn = draw.pick("small operand", range(count), (3, 2, 2)[:count])
    return shapes[turn:] + shapes[:turn]


def _operands(draw: Sketch, first: Values, second: Values, bounds: Any = (None, None)) -> tuple[nw.Tensor, nw.Tensor]:
    shapes = broadcast_shapes(draw)
    constant = draw.pick("constant operand", (None, "b", "a"), (6, 3, 1))
    a = draw.tensor("a", shapes[0], first, bounds=bounds[0], constant=constant == "a")
    if shapes[0] == shapes[1] and first == second and not (constant or any(bounds)) and draw.flag("one operand", 0.1):
        return a, a
    shared = a.info.quantization if draw.is_quantized and first == second and draw.flag("shared scale", 0.25) else None
    return a, draw.tensor("b", shapes[1], second, quantization=shared, bounds=bounds[1], constant=constant == "b")


def _same_scale_operands(draw: Sketch, values: Values) -> tuple[nw.Tensor, nw.Tensor]:
    shapes = broadcast_shapes(draw)
    a = draw.tensor("a", shapes[0], values)
    return a, draw.like("b", a, shapes[1], values)


def _operation_of(draw: Sketch) -> nw.QueueDescriptor:
    """A general operator's variant names its operation. A thin form has none to choose."""
    return draw.descriptor() if draw.variant == "plain" else draw.descriptor(operation=draw.variant)


def _binary(draw: Sketch) -> None:
    op = _operation_of(draw)
    operation, is_plain = op.general().parameters["operation"], draw.dtype in nw.INTEGERS
    is_unsigned = is_plain and draw.dtype.range[0] == 0
    first = second = _ADDED if operation in ("add", "sub") else _MULTIPLIED
    bounds: Any = None, None
    if operation in ("maximum", "minimum") and not (draw.is_quantized and draw.flag("rescaled", 0.3)):
        draw.keeping(op, *_same_scale_operands(draw, ANYTHING))
        return
    if draw.is_quantized:
        first = second = MODEST
    if operation.divides:
        first, second = (first, _DIVISOR) if operation == "div" else (MODEST, Values((4, 1), nonzero=True))
        first = Values(share_of_bits=0.95) if is_plain else first
    elif operation == "power":
        first, second = Values((4, 1), positive=draw.is_quantized or draw.flag("positive base", 0.8)), Values((2, 4))
        bounds = ((0 if is_unsigned else -3, 3), (0, 4)) if is_plain else bounds
    elif "shift" in operation:
        width = 8 * draw.dtype.numpy.itemsize
        first, bounds = (
            (_MULTIPLIED, (None, (0, width // 2))) if "left" in operation else (FINITE, (None, (0, width - 1)))
        )
    elif "bitwise" in operation:
        first = second = FINITE
    elif is_unsigned and operation in ("sub", "sq_diff"):
        bounds = (8, 15), (0, 8)
    elif operation == "sq_diff":
        first = second = Values(first.reaches, first.specials, share_of_bits=0.4)
    if operation in ("add", "sub", "mul", "div") and draw.dtype is not DataType.COMPLEX64:
        op = draw.descriptor(**{**op.parameters, "fused_activation": draw.activation()})
    draw.layer(op, *_operands(draw, first, second, bounds))


_BINARY_WEIGHTS = {"add": 5, "mul": 4, "sub": 3, "div": 2, "maximum": 1, "minimum": 1, "sq_diff": 1, "power": 0.7}
for _operation in nw.BinaryOperation:
    _weight = _BINARY_WEIGHTS.get(_operation, 0.3)
    generator(nw.ElementwiseBinaryQueueDescriptor, _operation.types, [_operation], weight=_weight)(_binary)
for _name in ("Addition", "Subtraction", "Multiplication", "Division", "Maximum", "Minimum", "FloorDiv"):
    generator(_name, NUMBERS, weight=0.05)(_binary)

_UNARY_VALUES = {
    **dict.fromkeys(("exp", "sinh", "cosh"), _EXPONENT),
    **dict.fromkeys(("sqrt", "rsqrt", "log", "acosh"), _NOT_NEGATIVE),
    **dict.fromkeys(("asin", "acos", "atanh"), _UNIT),
    **dict.fromkeys(("abs", "neg"), Values(specials=NOT_FINITE, share_of_bits=0.99)),
    "reciprocal": _DIVISOR,
    # Adding a half, or a detour through int32, goes wrong at these.
    **dict.fromkeys(("round", "floor", "ceil"), Values(specials=(*NOT_FINITE, 0.5 - 2**-25, 2.0**23 + 1, 5e9, -5e9))),
}


def _unary(draw: Sketch) -> None:
    op = _operation_of(draw)
    values = _UNARY_VALUES.get(op.general().parameters["operation"], ANYTHING)
    if draw.is_quantized:
        values = Values(values.reaches[:3], positive=values.positive, nonzero=values.nonzero)
    draw.layer(op, draw.tensor("x", draw.shape(empty=True), values))


_USUAL_UNARY = ("abs", "exp", "sqrt", "rsqrt", "neg", "log", "sin", "cos", "floor", "ceil", "round", "logical_not")
for _unary_operation in nw.UnaryOperation:
    _weight = 0.8 if _unary_operation in _USUAL_UNARY else 0.2
    generator(nw.ElementwiseUnaryQueueDescriptor, _unary_operation.types, [_unary_operation], weight=_weight)(_unary)
for _name, _types in (("Abs", NUMBERS), ("Floor", NUMBERS), ("Rsqrt", REALS)):
    generator(_name, _types, weight=0.05)(_unary)

_COMPARED = EVERY_TYPE - types("complex64")


@generator(nw.ComparisonQueueDescriptor, _COMPARED, nw.ComparisonOperation, weight=0.7)
@generator(nw.EqualQueueDescriptor, _COMPARED, weight=0.05)
@generator(nw.GreaterQueueDescriptor, _COMPARED, weight=0.05)
def _comparison(draw: Sketch) -> None:
    op = _operation_of(draw)
    if draw.is_quantized and draw.flag("own scales"):
        draw.keeping(op, *_operands(draw, MODEST, MODEST))
        return
    # Both operands come from a few neighbouring values, so that many are equal and the others are barely apart.
    is_float, shapes = draw.dtype in nw.FLOATS, broadcast_shapes(draw)
    if draw.dtype is DataType.BOOL or not draw.flag("close", 0.45):
        draw.keeping(op, *_same_scale_operands(draw, Values(MODEST.reaches, NOT_FINITE)))
        return
    quantization = draw.quantization("a", MODEST) if draw.is_quantized else None
    top = 1 if is_float else min(draw.dtype.range[1], 2**40) - (quantization.zero_point if quantization else 0)
    bounds = (1 - 2**-22 if is_float else top - 3), top
    a, b = (draw.tensor(n, s, quantization=quantization, bounds=bounds) for n, s in zip("ab", shapes))
    draw.keeping(op, a, b)


@generator(nw.LogicalBinaryQueueDescriptor, types("bool"), nw.LogicalBinaryOperation)
def _logical(draw: Sketch) -> None:
    draw.keeping(draw.descriptor(operation=draw.variant), *_operands(draw, FINITE, FINITE))


@generator(nw.SelectQueueDescriptor, EVERY_TYPE)
def _select(draw: Sketch) -> None:
    shapes = broadcast_shapes(draw, 3)
    condition, a = draw.tensor("condition", shapes[0], dtype=DataType.BOOL), draw.tensor("a", shapes[1])
    draw.keeping(nw.SelectQueueDescriptor(), condition, a, draw.like("b", a, shapes[2]))


@generator(nw.PreluQueueDescriptor, NUMBERS, weight=2)
def _prelu(draw: Sketch) -> None:
    shapes = broadcast_shapes(draw)
    if not draw.flag("any broadcast", 0.4):  # One slope for each channel, as in models.
        shape = draw.shape(2, 4)
        shapes = [shape, [1] * draw.integer("slope rank", 0, len(shape) - 1) + shape[-1:]]
    x = draw.tensor("x", shapes[0], MODEST if draw.is_quantized else _MULTIPLIED)
    slopes = Values((1, 0.25, 4), share_of_bits=0.45)
    draw.layer(nw.PreluQueueDescriptor(), x, draw.tensor("alpha", shapes[1], slopes, constant=draw.flag("fixed", 0.8)))


# The values of `a` and `b` to try. The first are those that engines have kernels for.
_PARAMETERS: dict[str, list[tuple[float, float]]] = {
    "tanh": [(2, 0.5)],
    "linear": [(2, -1), (-0.75, 3)],
    "bounded_relu": [(1, -1), (1, 0), (5, 2), (-1, -3), (math.inf, -2)],
    "leaky_relu": [(0.2, 0), (0.5, 0), (1.5, 0), (-0.25, 0)],
    "elu": [(0.5, 0)],
    "hard_sigmoid": [(1 / 6, 0.5)],
    "celu": [(2, 0)],
    "swish": [(1.702, 0)],
    "thresholded_relu": [(0.5, 0)],
}


def activate(draw: Sketch, name: str, x: nw.Tensor) -> nw.Tensor:
    function = nw.ActivationFunction(name)
    others = _PARAMETERS.get(function, [])
    a, b = draw.pick("parameters", [function.defaults, *others], [2] + [1] * len(others))
    op = nw.ActivationQueueDescriptor(function=function, a=a, b=b)
    has_usual_scale = function in ("sigmoid", "relu", "bounded_relu") or (function == "tanh" and a == 1)
    if has_usual_scale and draw.is_quantized and not draw.flag("own output scale", 0.5 if "relu" in name else 0.2):
        return draw.keeping(op, x)
    return draw.layer(op, x)


def _activation(draw: Sketch) -> None:
    values = _NOT_NEGATIVE if draw.variant == "sqrt" else _BENDING
    values = Values(values.reaches[:5], positive=values.positive) if draw.is_quantized else values
    activate(draw, draw.variant, draw.tensor("x", draw.shape(empty=True), values))


_ACTIVATION_WEIGHTS = {"sigmoid": 2, "tanh": 2, "relu": 1.5, "bounded_relu": 2, "leaky_relu": 2, "hard_swish": 2}
for _function in nw.ActivationFunction:
    _weight = _ACTIVATION_WEIGHTS.get(_function, 1 if _function in ("elu", "gelu", "gelu_tanh") else 0.4)
    generator(nw.ActivationQueueDescriptor, _function.types, [_function], weight=_weight)(_activation)


@generator(nw.GeluQueueDescriptor, REALS, weight=0.05)
def _gelu(draw: Sketch) -> None:
    draw.layer(nw.GeluQueueDescriptor(approximate=draw.flag("approximate")), draw.tensor("x", draw.shape(), MODEST))
