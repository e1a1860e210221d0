"""The builtins that combine elements, against LiteRT's reference kernels."""

import numpy as np
import pytest

import nnworkloads as nw
from tests.numeric.samples import by_kind, quantization, result, run_optimized, same, sample
from tests.tflite.raw import T, assert_matches_litert, assert_same, const, model, operator, options, pack

REDUCTIONS = [
    ((2, 7, 7, 16), [1, 2], True),
    ((2, 5, 3, 16), [2, 1], False),
    ((40, 6), [-1], False),
    ((3, 4, 5), [0, -3, 2], True),
    ((2, 3), [0, 1], False),
    ((2, 1, 3, 2, 2), 3, False),
    ((4, 5), [], False),
    ((4, 1), [1], False),
    ((), [], False),
]


@pytest.mark.parametrize(
    ("builtin", "kind"),
    by_kind(
        {
            "SUM MEAN REDUCE_MAX REDUCE_MIN": "float32 int32 int64 qint8 quint8 qint16",
            "REDUCE_PROD": "float32 int32 int64 qint8 qint16",
            "REDUCE_MAX REDUCE_MIN": "int8 uint8 int16",
            "REDUCE_ANY REDUCE_ALL": "bool",
        }
    ),
)
def test_reduce(rng, builtin, kind):
    for shape, axes, keep_dims in REDUCTIONS:
        x = sample(rng, kind, shape, **quantization(rng, kind, (1, 3)))
        if builtin == "REDUCE_PROD" and not kind.startswith("q"):
            x.feed = np.asarray(x.feed.clip(-1, 2) if "int" in kind else x.feed / 3)
        reduced = np.sum(x.feed, tuple({axis % len(shape) for axis in np.ravel(axes)}), keepdims=keep_dims).shape
        for scale in [same(x)] if builtin in ("REDUCE_MAX", "REDUCE_MIN") or not same(x) else [same(x), {}]:
            table = options("ReducerOptions", keepDims=keep_dims)
            assert_matches_litert(builtin, [x, const(axes)], [result(rng, kind, reduced, **scale)], table)


@pytest.mark.parametrize(("builtin", "kind"), by_kind({"SUM REDUCE_PROD": "float32 int32", "REDUCE_MAX": "int32"}))
def test_reduce_of_no_elements(rng, builtin, kind):
    assert_matches_litert(builtin, [sample(rng, kind, (2, 0)), const([1])], [T((2,), kind)], options("ReducerOptions"))


@pytest.mark.parametrize(("builtin", "kind"), by_kind({"ARG_MAX ARG_MIN": "float32 int32 qint8 quint8 bool"}))
def test_arg_min_max(rng, builtin, kind):
    for shape, axis, index_type in [((3, 40, 2), [1], "int32"), ((3, 40), -1, "int64"), ((9,), 0, "int64")]:
        table = options(f"Arg{builtin[4:].title()}Options", outputType={"int32": 2, "int64": 4}[index_type])
        output = T(tuple(np.delete(shape, axis)), index_type)
        assert_matches_litert(builtin, [sample(rng, kind, shape), const(axis, index_type)], [output], table)


@pytest.mark.parametrize("kind", ["float32", "int32", "int64"])
@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_cumsum(rng, kind, exclusive, reverse):
    for axis in (0, 1, -1):
        table = options("CumsumOptions", exclusive=exclusive, reverse=reverse)
        assert_matches_litert("CUMSUM", [sample(rng, kind, (3, 1, 5)), const(axis)], [T((3, 1, 5), kind)], table)


@pytest.mark.parametrize("kind", ["float32", "int16", "int32", "int64", "qint8", "quint8"])
@pytest.mark.parametrize(("k", "index_type"), [(1, "int32"), (7, "int16"), (40, "int32")])
def test_top_k(rng, kind, k, index_type):
    x = sample(rng, kind, (2, 3, 40))
    outputs = [result(rng, kind, (2, 3, k), **same(x)), T((2, 3, k), index_type)]
    assert_matches_litert("TOPK_V2", [x, const(k, index_type)], outputs)


@pytest.mark.parametrize("shape", [(5,), (300, 2), (2, 3, 4, 70)])
@pytest.mark.parametrize(
    ("kind", "output"), [("float32", ("float32",)), ("qint8", ("int8", 1 / 128)), ("quint8", ("uint8", 1 / 128, 128))]
)
def test_l2_normalization(rng, kind, output, shape):
    x = sample(rng, kind, shape)
    x.feed.flat[:4] = np.clip(x.zero_point + np.array([0, 0, 0, 1]), -128, 127 + 128 * (kind == "quint8"))
    assert_matches_litert("L2_NORMALIZATION", [x], [T(shape, *output)], options("L2NormOptions"))


@pytest.mark.parametrize(("radius", "beta"), [(0, 1.0), (2, 0.75), (20, 0.5)])
def test_local_response_normalization(rng, radius, beta):
    """Against the kernel that LiteRT runs by default: its reference kernel leaves out the window's last channel."""
    table = options("LocalResponseNormalizationOptions", radius=radius, bias=1.5, alpha=0.1, beta=beta)
    x, y = sample(rng, "float32", (2, 3, 2, 9)), T((2, 3, 2, 9))
    data = pack(model(([operator("LOCAL_RESPONSE_NORMALIZATION", [x], [y], table)], [x], [y])))
    expected = run_optimized(data, [x.feed])
    assert_same(nw.compile(nw.load(data), ["CpuRef"]).run([x.feed]).values(), expected)
    assert_same(run_optimized(nw.to_tflite(nw.load(data)), [x.feed]), expected)


@pytest.mark.parametrize(("shape", "lengths"), [((4, 4), (4, 4)), ((2, 1, 20), (1, 32)), ((2, 2, 5, 9), (8, 4))])
def test_rfft2d(rng, shape, lengths):
    output = T((*shape[:-2], lengths[0], lengths[1] // 2 + 1), "complex64")
    assert_matches_litert("RFFT2D", [sample(rng, "float32", shape), const(lengths)], [output])
