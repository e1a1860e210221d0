"""Each builtin of one element at a time, against LiteRT's reference kernels."""

import numpy as np
import pytest

import nnworkloads as nw
from tests.numeric.samples import (
    BYTES,
    SCALED,
    by_kind,
    every,
    log_uniform,
    quantization,
    real,
    result,
    same,
    sample,
    tolerance,
    values,
)
from tests.tflite.raw import T, assert_matches_litert, const, fed, model, operator, options, pack, run_litert

BROADCASTS = [((3, 40), (3, 40)), ((2, 1, 3, 5), (4, 1, 5)), ((), (7,)), ((2, 1, 2, 1, 2, 3), (2, 1, 2, 1, 3))]


def pairs(rng, kind):
    """Operands that broadcast, and for 8 bits every pair of values."""
    for first, second in BROADCASTS:
        yield sample(rng, kind, first), sample(rng, kind, second), np.broadcast_shapes(first, second)
    if kind in BYTES:
        column = every(rng, kind)
        yield fed(column.feed[:, None], **same(column)), every(rng, kind), (256, 256)
        grids = np.meshgrid(column.feed, column.feed)
        yield *(fed(grid, **quantization(rng, kind)) for grid in grids), (256, 256)
    if kind == "qint16":
        yield sample(rng, kind, (9999,)), sample(rng, kind, (9999,)), (9999,)


def avoid_zero(tensor):
    for zero in (0, tensor.zero_point, 0):
        tensor.feed[tensor.feed == zero] = 2 if tensor.zero_point == 1 else 1


@pytest.mark.parametrize(
    ("builtin", "kind"),
    by_kind(
        {
            "ADD SUB MUL": "float32 int32 qint8 quint8 qint16",
            "DIV": "float32 int32",
            "ADD MUL": "float16 int16 int64",
            "SUB": "int64",
            "MUL": "uint32 complex64",
        }
    ),
)
def test_arithmetic(rng, builtin, kind):
    for index, (a, b, shape) in enumerate(pairs(rng, kind)):
        activation = 0 if kind in ("complex64", "uint32") else (index + 1) % 4 * (index != 4)
        table = options(f"{builtin.title()}Options", fusedActivationFunction=activation)
        if builtin == "DIV":
            avoid_zero(b)
        assert_matches_litert(builtin, [a, b], [result(rng, kind, shape)], table, tolerance=tolerance(kind))


@pytest.mark.parametrize("kind", SCALED)
def test_quantized_division(rng, kind):
    """LiteRT's kernel shifts by more than C allows where the quotient is under one step, or very large."""
    a, b, output = sample(rng, kind, (30000,)), sample(rng, kind, (30000,)), result(rng, kind, (-1,))
    avoid_zero(b)
    steps = np.abs(real(a) / real(b) / output.scale)
    defined = (steps > 1) & (steps < 2**20)
    operands = [fed(tensor.feed[defined], **same(tensor)) for tensor in (a, b)]
    assert_matches_litert("DIV", operands, [output], options("DivOptions"))


@pytest.mark.parametrize("builtin", ["ADD", "SUB"])
@pytest.mark.parametrize("pot", [False, True])
@pytest.mark.parametrize("exponents", [(-12, -12), (-12, -15), (-13, -12)])
def test_16_bit_sums_with_scales_that_are_powers_of_two(rng, builtin, pot, exponents):
    a, b = (sample(rng, "qint16", (4000,), scale=2.0**exponent) for exponent in exponents)
    table = options(f"{builtin.title()}Options", potScaleInt16=pot)
    assert_matches_litert(builtin, [a, b], [T((4000,), "int16", 2**-12)], table)


@pytest.mark.parametrize(
    ("builtin", "kind"),
    by_kind(
        {
            "FLOOR_DIV FLOOR_MOD": "float32 int8 int16 int32 qint8",
            "FLOOR_MOD": "int64",
            "POW": "float32 int32",
            "MAXIMUM MINIMUM": "float32 float16 int8 uint8 int16 int32 int64 qint8 quint8 qint16",
            "SQUARED_DIFFERENCE": "float32 int32 qint8",
            "BITWISE_XOR RIGHT_SHIFT": "int8 uint8 int16 uint16 int32 uint32",
        }
    ),
)
def test_other_binary(rng, builtin, kind):
    for index, (a, b, shape) in enumerate(pairs(rng, kind)):
        if builtin.startswith("FLOOR"):
            avoid_zero(b)
            a.feed[a.feed == -128] = 0  # Its quotient by -1 overflows.
        if builtin == "POW":
            b.feed = np.asarray(b.feed % 5, b.dtype)
        output = result(rng, kind, shape)
        if builtin in ("MAXIMUM", "MINIMUM") and index % 2:
            b, output = fed(b.feed, **same(a)), result(rng, kind, shape, **same(a))
        assert_matches_litert(builtin, [a, b], [output], tolerance=tolerance(kind))


@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_atan2(rng, kind):
    assert_matches_litert("ATAN2", [sample(rng, kind, (5, 9)), sample(rng, kind, (5, 9))], [T((5, 9), kind)])


@pytest.mark.parametrize("kind", ["float32", "int32"])
@pytest.mark.parametrize("count", [2, 5])
def test_add_n(rng, kind, count):
    assert_matches_litert("ADD_N", [sample(rng, kind, (2, 3)) for _ in range(count)], [T((2, 3), kind)])


@pytest.mark.parametrize(
    ("builtin", "kind"),
    by_kind(
        {
            "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL": "float32 int32 int64 qint8 quint8 qint16",
            "EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL": "int16",  # LiteRT's NOT_EQUAL has no kernel for it.
            "EQUAL NOT_EQUAL LOGICAL_AND LOGICAL_OR": "bool",
        }
    ),
)
def test_predicates(rng, builtin, kind):
    for a, b, shape in pairs(rng, kind):
        assert_matches_litert(builtin, [a, b], [T(shape, "bool")])


@pytest.mark.parametrize("kind", ["float32", "int32", "int64", "bool", *SCALED])
@pytest.mark.parametrize(
    ("builtin", "shapes"),
    [
        ("SELECT", [(3, 3), (3, 3), (3, 3)]),
        ("SELECT", [(3,), (3, 2, 3), (3, 2, 3)]),
        ("SELECT", [(), (3, 2), (3, 2)]),
        ("SELECT_V2", [(3,), (3, 2, 3), (2, 1)]),
        ("SELECT_V2", [(4, 1), (), (5,)]),
    ],
)
def test_select(rng, kind, builtin, shapes):
    a = sample(rng, kind, shapes[1])
    inputs = [sample(rng, "bool", shapes[0]), a, sample(rng, kind, shapes[2], **same(a))]
    shape = shapes[1] if builtin == "SELECT" else np.broadcast_shapes(*shapes)
    assert_matches_litert(builtin, inputs, [result(rng, kind, shape, **same(a))])


@pytest.mark.parametrize("kind", ["float32", *SCALED])
@pytest.mark.parametrize("slopes", [(2, 9, 9, 8), (1, 1, 8), (9, 1), ()])
def test_prelu(rng, kind, slopes):
    narrow = kind.replace("16", "8")
    alpha = const(values(rng, narrow, slopes), narrow.removeprefix("q"), **quantization(rng, narrow, (0.2, 2)))
    assert_matches_litert("PRELU", [sample(rng, kind, (2, 9, 9, 8)), alpha], [result(rng, kind, (2, 9, 9, 8))])


@pytest.mark.parametrize(
    ("builtin", "kind"),
    by_kind(
        {
            "ABS EXP LOG SQRT RSQRT": "float32 qint8 qint16",
            "ABS": "int16 int32",
            "NEG": "float32 float16 int8 int32 int64 qint8",
            "SIN COS FLOOR ROUND": "float32 float16",
            "SQUARE CEIL": "float32",
            "SIGN": "float32 float64 int32",
            "LOGICAL_NOT": "bool",
            "RELU RELU6": "float32 qint8 quint8 qint16",
            "RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH": "float32 qint8 quint8",
            "ELU": "float32 qint8",
        }
    ),
)
def test_unary(rng, builtin, kind):
    for _ in range(3 if kind in BYTES else 1):
        x = every(rng, kind)
        if builtin in ("SQRT", "RSQRT") and kind in SCALED:
            x = fed(x.feed[x.feed >= x.zero_point], **same(x))
        if builtin == "ROUND":
            x.feed[0, :8] = np.arange(-3.5, 4)
        assert_matches_litert(builtin, [x], [result(rng, kind, x.shape)], tolerance=tolerance(kind))


@pytest.mark.parametrize("builtin", ["REAL", "IMAG", "COMPLEX_ABS"])
def test_parts_of_complex_numbers(rng, builtin):
    assert_matches_litert(builtin, [sample(rng, "complex64", (3, 4))], [T((3, 4))])


@pytest.mark.parametrize("kind", ["float32", *SCALED])
@pytest.mark.parametrize("alpha", [0.0, 0.2, 1.5, -0.3])
def test_leaky_relu(rng, kind, alpha):
    x = every(rng, kind)
    assert_matches_litert("LEAKY_RELU", [x], [result(rng, kind, x.shape)], options("LeakyReluOptions", alpha=alpha))


@pytest.mark.parametrize("kind", ["float32", "float16", *BYTES])
@pytest.mark.parametrize("approximate", [False, True])
def test_gelu(rng, kind, approximate):
    x, table = every(rng, kind), options("GeluOptions", approximate=approximate)
    assert_matches_litert("GELU", [x], [result(rng, kind, x.shape)], table, tolerance=tolerance(kind))


@pytest.mark.parametrize("approximate", [False, True])
def test_16_bit_gelu(rng, approximate):
    """LiteRT's table rests on the last bit of the C library's erfcf and tanhf, so a few of its 513 entries may move."""
    x, y = every(rng, "qint16"), result(rng, "qint16", (2**16,))
    data = pack(model(([operator("GELU", [x], [y], options("GeluOptions", approximate=approximate))], [x], [y])))
    (ours,), (theirs,) = nw.compile(nw.load(data), ["CpuRef"]).run([x.feed]).values(), run_litert(data, [x.feed])
    assert np.abs(ours.astype(int) - theirs).max() <= 1
    assert np.mean(ours != theirs) < 0.01


@pytest.mark.parametrize("kind", ["float32", "float16", *SCALED])
@pytest.mark.parametrize("builtin", ["LOGISTIC", "TANH"])
def test_sigmoids(rng, builtin, kind):
    x = every(rng, kind, (1, 100))
    output = result(rng, kind, x.shape)
    if kind == "qint16" or (kind in BYTES and builtin == "LOGISTIC"):
        output.scale = 2**-15 if kind == "qint16" else 2**-8
    for scale in [x.scale, 2**-12, 2**-11, 2**-10] if kind == "qint16" else [x.scale]:
        x.scale = scale
        assert_matches_litert(builtin, [x], [output], tolerance=tolerance(kind))


@pytest.mark.parametrize("shape", [(1, 10), (40, 3), (2, 3, 4, 100), (7,), (5, 1)])
@pytest.mark.parametrize(
    ("kind", "output"),
    [
        ("float32", ("float32",)),
        ("qint8", ("int8", 2**-8, -128)),
        ("quint8", ("uint8", 2**-8, 0)),
        ("qint8", ("int16", 2**-16, -32768)),
        ("quint8", ("int16", 2**-16, -32768)),
        ("qint16", ("int16", 2**-15, 0)),
    ],
)
def test_softmax(rng, kind, output, shape):
    x = sample(rng, kind, shape, **quantization(rng, kind, (0.5, 100)))
    table = options("SoftmaxOptions", beta=log_uniform(rng, 0.3, 3))
    assert_matches_litert("SOFTMAX", [x], [T(shape, *output)], table)


@pytest.mark.parametrize("shape", [(1, 10), (400, 3), (2, 3, 4, 100), (5, 1)])
@pytest.mark.parametrize(
    ("kind", "output"),
    [("float32", ("float32",)), ("qint8", ("int8", 1 / 16, 127)), ("quint8", ("uint8", 1 / 16, 255))],
)
def test_log_softmax(rng, kind, output, shape):
    x = sample(rng, kind, shape, **quantization(rng, kind, (0.5, 100)))
    assert_matches_litert("LOG_SOFTMAX", [x], [T(shape, *output)])
