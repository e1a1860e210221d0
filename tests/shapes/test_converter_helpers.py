import math
from itertools import permutations, product

import numpy as np
import pytest

import nnworkloads as nw


def f32(*shape):
    return nw.TensorInfo(shape, "float32")


def texts(inference):
    return [str(condition) for condition in inference.conditions]


def test_broadcasting_records_what_it_relies_on():
    infer = nw.Inference()
    assert infer.broadcast(["n"], [3, 4], []) == (3, 4)
    assert infer.binary("add", f32("n"), f32(4)) == f32(4)
    assert texts(infer) == ["n in {1, 4}"]
    assert infer.report.holds_for({"n": 1}) and not infer.report.holds_for({"n": 2})


def test_two_unnamed_dims_are_not_one_size():
    infer, x = nw.Inference(), f32(None)
    y = infer.unary("exp", x)
    infer.binary("mul", y, y)
    assert texts(infer) == []
    infer.binary("mul", x, x)
    assert texts(infer) == ["step2.a[0] == step2.b[0] or step2.a[0] == 1 or step2.b[0] == 1"]


def test_an_invalid_step_raises_and_is_not_recorded():
    infer = nw.Inference()
    infer.matmul(f32(2, "k"), f32(8, 3))
    with pytest.raises(nw.ValidationError, match="no size works"):
        infer.matmul(f32(2, "k"), f32(9, 3))
    with pytest.raises(nw.ValidationError, match="do not broadcast"):
        infer.broadcast([2], [3])
    with pytest.raises(nw.InvalidArgumentError, match="rank"):
        infer.broadcast(None)
    assert texts(infer) == ["k == 8"]


def test_shapes_and_types():
    infer = nw.Inference()
    assert infer.unary("is_nan", f32("n")) == nw.TensorInfo(["n"], "bool")
    assert infer.comparison("less", f32("n", 1), f32(3)) == nw.TensorInfo(["n", 3], "bool")
    assert infer.matmul(f32("b", 1, "m", 4), f32(5, 4, 6)) == f32("b", 5, "m", 6)
    assert infer.matmul(f32(4), f32(4)) == f32()
    assert infer.gemm(f32(4, "m"), f32(6, 4), f32(6), transpose_a=True, transpose_b=True) == f32("m", 6)
    x = f32("a", "b", 2, 3)
    assert infer.reduce("sum", x, [0, -1]) == f32("b", 2)
    assert infer.reduce("max", x, [1], keep_dims=True) == f32("a", 1, 2, 3)
    assert (infer.reduce("sum", x), infer.reduce("sum", x, [])) == (f32(), x)
    assert infer.reshape(x, (0, -1)) == f32("a", 6 * nw.Dim("b"))
    assert infer.reshape(f32(0, 3), (3, 0), allow_zero=True) == f32(3, 0)
    assert texts(infer) == []


@pytest.mark.parametrize("operands", [(f32(1, 2, 4), f32(4, 3)), (f32(1, 4), f32(4, 3), f32(2, 3))])
def test_gemm_takes_matrices_and_stretches_only_c(operands):
    with pytest.raises(nw.ValidationError, match="Gemm"):
        nw.Inference().gemm(*operands)


PLAIN = ["bool", "int8", "uint8", "int16", "uint32", "int64", "float16", "float32", "float64"]


def test_promotion_follows_numpy_in_any_order():
    for a, b in product(PLAIN, PLAIN):
        assert nw.promoted_type(a, b) == np.promote_types(a, b).name
    assert {nw.promoted_type(*order) for order in permutations(["int8", "uint8", "float16"])} == {"float16"}
    assert nw.promoted_type("bfloat16", "float16") == nw.promoted_type("qasymm_u8", "qasymm_s8") == "float32"
    assert nw.promoted_type("bfloat16", "int8") == "bfloat16"
    with pytest.raises(nw.InvalidArgumentError, match="no type holds"):
        nw.promoted_type("uint64", "int8")


def add(left, right, **how):
    """Adds two operands through `promote`. An (array, info) pair becomes an input."""
    builder, feeds, operands = nw.GraphBuilder(), {}, []
    for name, operand in (("a", left), ("b", right)):
        if isinstance(operand, tuple):
            feeds[name] = operand[0]
        operands.append(builder.input(name, operand[1]) if name in feeds else operand)
    total = builder.add(nw.AdditionQueueDescriptor(), *nw.promote(builder, *operands, **how))
    graph = builder.build({"sum": total})
    return nw.compile(graph, backends=["CpuRef"]).run(feeds)["sum"], [layer.operator for layer in graph.layers[:-1]]


def fed(value, dtype, **quantization):
    info = nw.TensorInfo([1], dtype, **quantization)
    return np.array([value], info.dtype.numpy), info


QUARTERS = fed(14, "uint8", scale=0.25, zero_point=4)  # 2.5


@pytest.mark.parametrize(
    ("left", "right", "how", "total", "dtype", "inserted"),
    [
        (fed(3, "int8"), fed(0.5, "float32"), {}, 3.5, "float32", ["Cast"]),
        (fed(3, "int8"), fed(4, "int64"), {"keep_left": True}, 7, "int8", ["Cast"]),
        (fed(3, "int8"), fed(4, "int64"), {"to": "float16"}, 7, "float16", ["Cast", "Cast"]),
        (fed(3, "float16"), 0.5, {}, 3.5, "float16", []),
        (2.0, fed(3, "int8"), {"keep_left": True}, 5, "int8", []),
        (fed(3, "int8"), 0.5, {"to": "float32"}, 3.5, "float32", ["Cast"]),
        (fed(3, "float32"), np.float64(0.5), {}, 3.5, "float64", ["Cast"]),
        (fed(3, "float16"), -math.inf, {}, -math.inf, "float16", []),
        (fed(1, "uint64"), 2**63, {}, 2**63 + 1, "uint64", []),
        (QUARTERS, fed(1, "float32"), {}, 3.5, "float32", ["Dequantize"]),
        (QUARTERS, fed(1, "int32"), {"keep_left": True}, 18, "uint8", ["Cast", "Quantize"]),
        (-0.75, QUARTERS, {}, 11, "uint8", []),
    ],
)
def test_promotion_inserts_conversions_that_keep_values(left, right, how, total, dtype, inserted):
    result, layers = add(left, right, **how)
    assert (result.tolist(), result.dtype.name, layers) == ([total], dtype, inserted)


@pytest.mark.parametrize(
    ("dtype", "scalar"),
    [
        *[("int8", value) for value in (0.5, 128, math.nan, math.inf)],
        *[("float16", value) for value in (1e5, 1e-9, 2049, 10**400)],
        ("uint8", -1),
        ("bool", 2),
        *[("qasymm_u8", value) for value in (math.inf, 0.5, -1)],
    ],
)
def test_a_scalar_is_never_truncated(dtype, scalar):
    with pytest.raises(nw.InvalidArgumentError, match="cannot hold the scalar"):
        add(fed(1, dtype), scalar)


def test_a_scale_of_zero_leaves_a_plain_integer_unquantised():
    assert nw.TensorInfo([2], "int32", scale=0.0) == nw.TensorInfo([2], "int32")
    assert nw.TensorInfo([2], "int32", scale=1.0).quantization is not None
