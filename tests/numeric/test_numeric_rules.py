"""Small workloads of the arithmetic families whose answers are known."""

import itertools
import math

import numpy as np
import pytest

import nnworkloads as nw
from tests.numeric.samples import run_optimized

Info = nw.TensorInfo


def f32(*shape):
    return Info(shape, "float32")


def q8(shape, scale, zero_point=0):
    return Info(shape, "int8", scale=scale, zero_point=zero_point)


def findings(op, inputs, outputs):
    return {(str(f.severity), str(f.code)) for f in op.check(nw.WorkloadInfo(inputs, outputs)).findings}


def run(op, *arrays, inputs=None, outputs=()):
    return nw.dispatch(op, list(arrays), ["CpuRef"], info=inputs and nw.WorkloadInfo(inputs, outputs))[0]


def test_unequal_ranks_broadcast_and_only_the_deprecated_form_has_a_limit():
    ports = [f32(1, 3, 4), f32(4)], [f32(1, 3, 4)]
    assert findings(nw.ElementwiseBinaryQueueDescriptor(), *ports) == set()
    assert findings(nw.AdditionQueueDescriptor(), *ports) == {("limit", "rank")}
    assert nw.AdditionQueueDescriptor().infer(ports[0]) == (f32(1, 3, 4),)


def test_a_dim_broadcasts_with_four_on_condition():
    graph = nw.workload_graph(nw.AdditionQueueDescriptor(), nw.WorkloadInfo([f32("n"), f32(4)]))
    report, session = nw.check(graph), nw.compile(graph, ["CpuRef"])
    assert graph.outputs[0].info.shape == (4,)
    assert [n for n in range(1, 9) if report.holds_for({"n": n})] == [1, 4]
    for n in (1, 4):
        (y,) = session.run([np.ones(n, np.float32), np.arange(4, dtype=np.float32)]).values()
        assert y.tolist() == [1, 2, 3, 4]


ZERO = Info.constant(np.int32([1, 0]))
INDEX = Info((), "int32")


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "expected"),
    [
        (nw.ElementwiseBinaryQueueDescriptor(), [f32(2, 3), f32(2)], [f32(2, 3)], "error broadcast"),
        (nw.ElementwiseBinaryQueueDescriptor(), [f32(2, 1), f32(3)], [f32(2, 1)], "error output-shape"),
        (nw.DivisionQueueDescriptor(), [f32(2), q8((2,), 1)], [f32(2)], "error type-mismatch"),
        (nw.DivisionQueueDescriptor(), [Info((2,), "int32"), ZERO], [Info((2,), "int32")], "error parameter"),
        (nw.FloorQueueDescriptor(), [q8((2,), 1)], [q8((2,), 1)], "limit data-type"),
        (nw.ElementwiseUnaryQueueDescriptor(operation="erf"), [f32(2)], [f32(2)], "limit not-in-armnn"),
        (nw.ActivationQueueDescriptor(function="TanH", a=0, b=0), [f32(2)], [f32(2)], "warning parameter"),
        (nw.ActivationQueueDescriptor(function="BoundedReLu", a=0, b=6), [f32(2)], [f32(2)], "warning parameter"),
        (nw.ActivationQueueDescriptor(function="elu", a=math.nan), [f32(2)], [f32(2)], "error parameter"),
        (nw.SoftmaxQueueDescriptor(axis=2), [f32(2, 3)], [f32(2, 3)], "error axis"),
        (nw.QuantizeQueueDescriptor(), [f32(2)], [Info((2,), "int32")], "error data-type"),
        (nw.QuantizeQueueDescriptor(), [f32(2)], [q8((3,), 1)], "error output-shape"),
        (nw.ConvertFp16ToFp32QueueDescriptor(), [f32(2)], [f32(2)], "error data-type"),
        (nw.FakeQuantizationQueueDescriptor(min=1, max=0), [f32(2, 2)], [f32(2, 2)], "error parameter"),
        (nw.MeanQueueDescriptor(axis=(0, -2)), [f32(2, 3)], [f32(3)], "error axis"),
        (nw.MeanQueueDescriptor(), [f32(2, 3)], [f32(2)], "error output-shape"),
        (nw.ArgMinMaxQueueDescriptor(), [f32(0)], [INDEX], "error empty"),
        (nw.ArgMinMaxQueueDescriptor(), [f32(3)], [f32()], "error data-type"),
        (nw.BatchNormalizationQueueDescriptor(), [f32(1, 4, 3), *[f32(4)] * 4], [f32(1, 4, 3)], "error shape-mismatch"),
        (nw.L2NormalizationQueueDescriptor(eps=-1), [f32(2)], [f32(2)], "error parameter"),
        (nw.NormalizationQueueDescriptor(norm_size=0), [f32(2, 2)], [f32(2, 2)], "error parameter"),
    ],
)
def test_one_fault_gives_its_finding(op, inputs, outputs, expected):
    assert findings(op, inputs, outputs) == {tuple(expected.split())}


@pytest.mark.parametrize("shape", [(), (1,)])
def test_a_full_reduction_may_be_declared_either_way(shape):
    x = np.float32([1, 5, 3])
    for op, output, expected in [
        (nw.MeanQueueDescriptor(), f32(*shape), 3),
        (nw.ArgMinMaxQueueDescriptor(function="max"), Info(shape, "int64"), 1),
    ]:
        info = nw.WorkloadInfo([f32(3)], [output])
        op.validate(info)
        (written,) = run_optimized(nw.to_tflite(nw.workload_graph(op, info)), [x])
        for y in (written, run(op, x, inputs=[f32(3)], outputs=[output])):
            assert (y.shape, y.item()) == (shape, expected)


def test_top_k_is_a_condition_on_a_dynamic_axis():
    op = nw.TopKQueueDescriptor(k=5)
    report = op.check(nw.WorkloadInfo([f32("n")], op.infer([f32("n")])))
    assert [report.holds_for({"n": n}) for n in (4, 5)] == [False, True]


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        ("div", [2, -2, -2, 2]),
        ("floor_div", [2, -3, -3, 2]),
        ("truncate_mod", [1, -1, 1, -1]),
        ("floor_mod", [1, 2, -2, -1]),
    ],
)
def test_integer_division(operation, expected):
    op = nw.ElementwiseBinaryQueueDescriptor(operation=operation)
    assert run(op, np.int32([7, -7, 7, -7]), np.int32([3, 3, -3, -3])).tolist() == expected
    with pytest.raises(nw.InvalidArgumentError, match="divided by zero"):
        run(op, np.int32([1]), np.int32([0]))


@pytest.mark.parametrize(
    ("operation", "expected"),
    [("left_shift", [-128, 0, 0]), ("right_shift", [32, 0, 0]), ("clamped_right_shift", [32, 0, 64])],
)
def test_shifts(operation, expected):
    op = nw.ElementwiseBinaryQueueDescriptor(operation=operation)
    assert run(op, np.int8([64, 64, 64]), np.int8([1, 8, -1])).tolist() == expected


@pytest.mark.parametrize(
    ("rounding", "expected"), [("half_away_from_zero", [-2, -1, 1, 2, 3, 0]), ("half_to_even", [-2, 0, 0, 2, 2, 0])]
)
def test_quantize_rounds_ties_as_told(rounding, expected):
    op = nw.QuantizeQueueDescriptor(output_type="int8", quantization=nw.Quantization(0.5), rounding=rounding)
    x = np.float32([-0.75, -0.25, 0.25, 0.75, 1.25, np.nextafter(np.float32(0.25), np.float32(0))])
    assert run(op, x).tolist() == expected
    if rounding == "half_to_even":
        written = nw.to_tflite(nw.workload_graph(op, nw.WorkloadInfo([f32(6)])))
        assert run_optimized(written, [x])[0].tolist() == expected


@pytest.mark.parametrize("dtype", ["int16", "int32"])
def test_wide_integers_are_dequantized_per_axis(dtype):
    op, x = nw.DequantizeQueueDescriptor(), np.array([[1, 2], [3, 4]], dtype)
    inputs = [Info((2, 2), dtype, scale=[0.5, 2], axis=0)]
    written = nw.to_tflite(nw.workload_graph(op, nw.WorkloadInfo(inputs)))
    assert run(op, x, inputs=inputs).tolist() == run_optimized(written, [x])[0].tolist() == [[0.5, 1], [6, 8]]


def test_coarse_scales_are_compared_rightly_although_litert_cannot():
    op, arrays = nw.GreaterQueueDescriptor(), [np.int8([1, 2, 3]), np.int8([5, 5, 5])]
    inputs = [q8((3,), 2.5), q8((3,), 1)]
    written = nw.to_tflite(nw.workload_graph(op, nw.WorkloadInfo(inputs)))
    assert (
        run(op, *arrays, inputs=inputs).tolist() == run_optimized(written, arrays)[0].tolist() == [False, False, True]
    )


def test_a_quotient_near_zero_is_zero():
    inputs, outputs = [q8((3,), 1), q8((3,), 1)], [q8((3,), 4)]
    y = run(nw.DivisionQueueDescriptor(), np.int8([0, -1, 100]), np.int8([5, 2, 5]), inputs=inputs, outputs=outputs)
    assert y.tolist() == [0, 0, 5]


@pytest.mark.parametrize("count", [2, 600, 70_000])
def test_quantized_softmax_of_long_rows_does_not_overflow(count):
    x = np.zeros((2, count), np.int8)
    y = run(nw.SoftmaxQueueDescriptor(), x, inputs=[q8(x.shape, 0.1)])
    assert (y == round(256 / count) - 128).all()
    y = run(nw.LogSoftmaxQueueDescriptor(), x, inputs=[q8(x.shape, 0.1)])
    assert (y == 127 - round(16 * math.log(count))).all()


@pytest.mark.parametrize(("dtype", "bound"), [("float32", 4e-7), ("float64", 1e-15)])
def test_erf_and_gelu_are_as_precise_as_their_type(dtype, bound):
    x = np.concatenate([np.linspace(-9, 9, 9001), np.geomspace(1e-30, 1e30, 300)]).astype(dtype)
    erf = nw.ElementwiseUnaryQueueDescriptor(operation="erf")
    np.testing.assert_allclose(run(erf, x), [math.erf(v) for v in x.tolist()], rtol=bound)
    gelu = [v * math.erfc(-v * math.sqrt(0.5)) / 2 for v in x.tolist()]
    np.testing.assert_allclose(run(nw.GeluQueueDescriptor(), x), gelu, rtol=bound, atol=bound)
    np.testing.assert_array_equal(run(erf, np.array([np.inf, -np.inf, np.nan], dtype)), [1, -1, np.nan])


@pytest.mark.parametrize("method", ["local_brightness", "local_contrast"])
def test_normalization_within_a_channel(method):
    x = np.random.default_rng(0).normal(size=(1, 2, 4, 5))
    parameters = {"norm_size": 3, "alpha": 0.3, "beta": 0.7, "k": 2, "data_layout": "NCHW"}
    y = run(nw.NormalizationQueueDescriptor(norm_channel_type="within", norm_method_type=method, **parameters), x)
    for c, h, w in itertools.product(range(2), range(4), range(5)):
        window = x[0, c, max(h - 1, 0) : h + 2, max(w - 1, 0) : w + 2]
        mean = window.mean() if method == "local_contrast" else 0
        assert y[0, c, h, w] == pytest.approx((x[0, c, h, w] - mean) / (2 + 0.3 * np.sum((window - mean) ** 2)) ** 0.7)
