"""What the rules of convolution, pooling, matmul and resize find, and the known cases that concern them."""

import tracemalloc

import numpy as np
import pytest

import nnworkloads as nw
from nnworkloads import Code, Severity

Conv, Depthwise = nw.Convolution2dQueueDescriptor, nw.DepthwiseConvolution2dQueueDescriptor
Transposed, Pool = nw.TransposeConvolution2dQueueDescriptor, nw.Pooling2dQueueDescriptor
Dense, MatMul, Resize = nw.FullyConnectedQueueDescriptor, nw.MatMulQueueDescriptor, nw.ResizeQueueDescriptor
IMAGE, FILTERS = (1, 8, 8, 4), (6, 3, 3, 4)


def floats(*shapes):
    return [nw.TensorInfo(shape, "float32") for shape in shapes]


def check(op, inputs, output=None):
    return op.check(nw.WorkloadInfo(inputs, [output or nw.TensorInfo(None, inputs[0].dtype)]))


@pytest.mark.parametrize(
    ("op", "inputs", "shape"),
    [
        (Dense(keep_dims=True), [(1, 512, 768), (768, 768)], (1, 512, 768)),
        (Dense(), [(2, 3, 4, 5), (60, 7)], (2, 7)),
        (Dense(transpose_weight_matrix=True), [("n", 60), (7, 60)], (nw.Dim("n"), 7)),
        (Conv(padding="SAME"), [IMAGE, (6, 3, 3, 2)], (1, 8, 8, 6)),
        (Conv(data_layout="NCHW", stride_y=2), [(1, 4, 8, 8), (6, 4, 3, 3)], (1, 6, 3, 6)),
        (Conv(), [(0, 8, 8, 4), FILTERS], (0, 6, 6, 6)),
        (Transposed(stride_x=2, stride_y=2, output_shape=(1, 18, 17, 6)), [IMAGE, FILTERS], (1, 18, 17, 6)),
        (
            Pool(pool_width=1, pool_height=1, stride_x=2, stride_y=2, output_shape_rounding="Ceiling"),
            [(1, 12, 12, 1)],
            (1, 6, 6, 1),
        ),
        (MatMul(), [("b", 1, "m", 4), (3, 4, 5)], (nw.Dim("b"), 3, nw.Dim("m"), 5)),
    ],
)
def test_inferred_shapes(op, inputs, shape):
    assert op.infer(floats(*inputs))[0].shape == shape


@pytest.mark.parametrize(
    ("op", "inputs", "code", "words"),
    [
        (Pool(pool_width=7, pool_height=7, stride_x=2, stride_y=2), [(1, 6, 9, 1)], Code.WINDOW, "axis 1 (height)"),
        (Pool(pool_width=2), [IMAGE], Code.PARAMETER, "pool_height"),
        (Pool(pool_width=2, pool_height=2, stride_x=0), [IMAGE], Code.PARAMETER, "stride_x"),
        (Conv(dilation_x=4), [IMAGE, FILTERS], Code.WINDOW, "spans 9"),
        (Conv(pad_top=-1), [IMAGE, FILTERS], Code.PARAMETER, "pad_top"),
        (Conv(padding="same", pad_top=1), [IMAGE, FILTERS], Code.PARAMETER, "must be left 0"),
        (Conv(data_layout="NDHWC"), [IMAGE, FILTERS], Code.PARAMETER, "NHWC or NCHW"),
        (Conv(bias_enabled=True), [IMAGE, FILTERS], Code.INPUT_COUNT, "bias_enabled"),
        (Conv(), [IMAGE, FILTERS, (5,)], Code.SHAPE_MISMATCH, "6 output channels"),
        (Conv(), [IMAGE, (6, 3, 3, 3)], Code.GROUPS, "reads 3 channels"),
        (Conv(), [IMAGE, (6, 3, 3, 1)], Code.GROUPS, "among 4 groups"),
        (Conv(groups=2), [IMAGE, FILTERS], Code.GROUPS, "2 groups of 4"),
        (Conv(), [IMAGE, (6, 0, 3, 4)], Code.EMPTY, "axis 1"),
        (Depthwise(), [IMAGE, (2, 3, 3, 4)], Code.SHAPE_MISMATCH, "axis 0"),
        (Depthwise(), [IMAGE, (1, 3, 3, 6)], Code.GROUPS, "6 output channels"),
        (Transposed(pad_left=10), [IMAGE, FILTERS], Code.WINDOW, "width is 0"),
        (Transposed(output_shape=(1, 10, 10, 5)), [IMAGE, FILTERS], Code.OUTPUT_SHAPE, "channel count 5"),
        (Dense(), [(2, 5), (4, 3)], Code.SHAPE_MISMATCH, "10 elements"),
        (MatMul(), [(2, 5), (4, 3)], Code.SHAPE_MISMATCH, "5 columns"),
        (MatMul(), [(2, 2, 4), (3, 4, 3)], Code.BROADCAST, "[2] and [3]"),
        (MatMul(adjoint_x=True), [(4, 2), (2, 3)], Code.SHAPE_MISMATCH, "transpose_x"),
        (Resize(target_width=0, target_height=2), [IMAGE], Code.PARAMETER, "target_width"),
    ],
)
def test_errors(op, inputs, code, words):
    (error,) = check(op, floats(*inputs)).errors
    assert error.code is code
    assert words in str(error)


def test_a_window_must_fit_dynamic_sizes():
    x = nw.TensorInfo(("N", "H", "W", 3), "float32")
    inputs = [x, *floats((8, 3, 3, 3))]
    batch, height, width, _ = x.shape
    assert Conv().infer(inputs)[0].shape == (batch, height - 2, width - 2, 8)
    assert sorted(map(str, check(Conv(), inputs).conditions)) == ["H >= 3", "W >= 3"]


def test_dynamic_channels_must_form_groups():
    report = check(Conv(), floats((1, 8, 8, "c"), (6, 3, 3, 2)))
    assert [size for size in range(1, 20) if report.holds_for({"c": size})] == [2, 4, 6, 12]


def test_dilation_reaches_the_last_element():
    x, weights = np.arange(25, dtype="float32").reshape(1, 5, 5, 1), np.zeros((1, 3, 3, 1), "float32")
    weights[0, 2, 2] = 1
    assert nw.dispatch(Conv(dilation_x=2, dilation_y=2), [x, weights], ["CpuRef"])[0].ravel().tolist() == [24]


@pytest.mark.parametrize(("corners", "expected"), [(True, [0, 1, 2, 3]), (False, [0, 1.5, 3, 3])])
def test_bilinear_resize(corners, expected):
    op = Resize(target_width=4, target_height=1, method="Bilinear", align_corners=corners)
    (result,) = nw.dispatch(op, [np.array([0, 3], "float32").reshape(1, 1, 2, 1)], ["CpuRef"])
    np.testing.assert_allclose(result.ravel(), expected, rtol=1e-6)


def bias_findings(scale, values=None):
    inputs = [
        nw.TensorInfo(IMAGE, "int8", scale=0.5),
        nw.TensorInfo(FILTERS, "int8", scale=2 * 0.00021416),
        nw.TensorInfo((6,), "int32", scale=scale, value=values and np.full(6, values, "int32")),
    ]
    return check(Conv(), inputs, nw.TensorInfo(None, "int8", scale=0.1)).findings


def test_a_wrong_bias_scale_is_named_with_the_right_one():
    (finding,) = bias_findings(0.0011016)
    assert (finding.code, finding.severity, finding.tensor) == (Code.BIAS_SCALE, Severity.ERROR, "bias")
    assert "0.0011016" in finding.message
    assert "0.00021416" in finding.message


def test_a_bias_scale_is_an_error_only_where_it_matters():
    assert not bias_findings(0.00021416)
    assert [finding.severity for finding in bias_findings(0.0011016, 3)] == [Severity.WARNING]
    assert [finding.severity for finding in bias_findings(0.0011016, 3000)] == [Severity.ERROR]


def test_scales_on_another_axis_are_beyond_the_limits():
    inputs = [nw.TensorInfo(IMAGE, "int8", scale=1), nw.TensorInfo(FILTERS, "int8", scale=[1, 2, 3, 4], axis=3)]
    assert [(f.code, f.severity) for f in check(Conv(), inputs).findings] == [(Code.PER_AXIS, Severity.LIMIT)]


@pytest.mark.parametrize(("value", "overflows"), [(None, True), (127, True), (3, False)])
def test_overflow_is_judged_by_the_weights_without_copying_them(value, overflows):
    shape = 64, 200_000
    weights = nw.TensorInfo(shape, "int8", scale=1, value=value and np.broadcast_to(np.int8(value), shape))
    tracemalloc.start()
    report = check(Dense(transpose_weight_matrix=True), [nw.TensorInfo((1, shape[1]), "int8", scale=1), weights])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [finding.code for finding in report.findings] == [Code.ACCUMULATOR_OVERFLOW] * overflows
    assert peak < weights.nbytes / 2


def test_huge_parameters_are_limits():
    report = check(Conv(stride_x=2**40, pad_top=2**33), floats(IMAGE, FILTERS))
    assert not report.errors
    assert {finding.code for finding in report.limits} == {Code.TOO_LARGE}


def test_work_is_counted_in_multiply_accumulates():
    for op, shapes, count in [
        (Conv(), [IMAGE, (6, 3, 3, 2)], 36 * 6 * 18),
        (Transposed(stride_x=2), [IMAGE, FILTERS], 64 * 6 * 36),
        (MatMul(transpose_x=True), [(2, 4, 3), (4, 5)], 2 * 3 * 4 * 5),
    ]:
        inputs = tuple(floats(*shapes))
        assert op.multiply_accumulates(inputs, op.infer(inputs)) == count
