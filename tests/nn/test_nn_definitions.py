"""Random workloads in forms that no TFLite builtin has, against definitions written one element at a time.

Each is also written as TFLite, where that can be done, and run by LiteRT.
"""

import contextlib
import itertools

import numpy as np
import pytest

import nnworkloads as nw
from nnworkloads_cpuref.fixed_point import Multiplier
from nnworkloads_cpuref.requantization import Requantizer, Scaling
from tests.tflite.raw import assert_same, run_litert

SEEDS = range(40)
SIDES = [("front", "back"), ("top", "bottom"), ("left", "right")]


def run(op, infos, arrays, output=None, *, tolerance=1e-5, must_write=False):
    """CpuRef's result, after LiteRT has given the same for the layer as we write it."""
    graph = nw.workload_graph(op, nw.WorkloadInfo(infos, [output] if output else []))
    feeds = [array for array, info in zip(arrays, infos) if info.value is None]
    (result,) = nw.compile(graph, ["CpuRef"]).run(feeds).values()
    with contextlib.nullcontext() if must_write else contextlib.suppress(nw.UnsupportedError):
        written = nw.to_tflite(graph)
        if b"Pool3D" in written:  # LiteRT lacks these.
            assert_same(nw.compile(nw.load(written), ["CpuRef"]).run(feeds).values(), [result], tolerance)
        else:
            assert_same(run_litert(written, feeds), [result], tolerance)
    return result


def described(arrays, constant=True):
    return [nw.TensorInfo(a.shape, a.dtype, value=a if constant and i else None) for i, a in enumerate(arrays)]


def geometry(rng, rank, *, dilate=True):
    taps, strides, dilations = rng.integers(1, [[4], [4], [3 if dilate else 2]], (3, rank))
    pads, extents = rng.integers(0, 3, (rank, 2)), (taps - 1) * dilations + rng.integers(1, 6, rank)
    fields = {f"pad_{side}": pad for sides, pair in zip(SIDES[-rank:], pads) for side, pad in zip(sides, pair)}
    for name, values in (("stride", strides), ("dilation", dilations)):
        fields |= {f"{name}_{axis}": value for axis, value in zip("zyx"[-rank:], values)}
    return extents, taps, strides, dilations, pads, fields


def layout(first, rank=2):
    return f"NC{'DHW'[-rank:]}" if first else f"N{'DHW'[-rank:]}C"


def placed(array, first):
    return np.moveaxis(array, -1, 1).copy() if first else array


def convolved(x, weights, strides, dilations, pads, counts, transposed=False):
    """Channels last, with weights of [outputs, *window, inputs]."""
    filters, *taps, depth = weights.shape
    y, per_group = np.zeros((len(x), *counts, filters)), filters // (x.shape[-1] // depth)
    dense = np.zeros((filters, *taps, x.shape[-1]))
    for f in range(filters):
        dense[f, ..., f // per_group * depth :][..., :depth] = weights[f]
    walked, reached = (x, y) if transposed else (y, x)
    for at, tap in itertools.product(np.ndindex(*walked.shape[1:-1]), np.ndindex(*taps)):
        to = np.array(at) * strides + np.array(tap) * dilations - pads[:, 0]
        if ((to >= 0) & (to < reached.shape[1:-1])).all():
            source, target = (at, to) if transposed else (to, at)
            y[(slice(None), *target)] += x[(slice(None), *source)] @ dense[(slice(None), *tap)].T
    return y


def convolution_case(rng, kind):
    """The descriptor's maker, integer-valued arrays in its layouts, the weights' channel axis, and the sums."""
    rank, first = 3 if kind == "Convolution3d" else 2, bool(rng.integers(2))
    extents, taps, strides, dilations, pads, fields = geometry(rng, rank)
    groups, depth, per_group = rng.integers(1, 4, 3)
    depth = 1 if kind == "DepthwiseConvolution2d" else depth
    x = rng.integers(-100, 100, (rng.integers(1, 3), *extents, groups * depth))
    weights, spans = rng.integers(-100, 100, (groups * per_group, *taps, depth)), (taps - 1) * dilations + 1
    counts = (extents + pads.sum(1) - spans) // strides + 1
    if kind == "TransposeConvolution2d":
        extra = rng.integers(0, strides)
        fields |= {"output_padding_y": extra[0], "output_padding_x": extra[1]}
        x = np.tile(x, (1, 5, 5, 1))[:, : extents[0] + 4, : extents[1] + 4]
        counts = (np.array(x.shape[1:3]) - 1) * strides + spans + extra - pads.sum(1)
    elif rng.integers(3) == 0:
        counts = -(-extents // strides)
        pads = np.stack([(np.maximum((counts - 1) * strides + spans - extents, 0) + 1) // 2] * 2, 1)
        fields = {name: value for name, value in fields.items() if "pad" not in name} | {"padding": "same_lower"}
    sums = convolved(x, weights, strides, dilations, pads, counts, kind == "TransposeConvolution2d")
    order = {"Convolution3d": (1, 2, 3, 4, 0), "DepthwiseConvolution2d": (3, 1, 2, 0)}.get(kind)
    weights = weights.transpose(order).copy() if order else placed(weights, first)
    op = getattr(nw, f"{kind}QueueDescriptor")(data_layout=layout(first, rank), **fields)
    return op, placed(x, first), weights, len(order) - 1 if order else 0, sums


KINDS = ["Convolution2d", "DepthwiseConvolution2d", "TransposeConvolution2d", "Convolution3d"]


@pytest.mark.parametrize("kind", KINDS)
def test_float_convolutions(kind):
    for seed in SEEDS[: 12 if kind == "Convolution3d" else None]:
        op, x, weights, _, sums = convolution_case(rng := np.random.default_rng(seed), kind)
        bias = rng.integers(-9, 9, sums.shape[-1])
        arrays = [array.astype("float32") for array in (x, weights, bias)]
        result = run(op, described(arrays, seed % 4), arrays, must_write=bool(seed % 4) and kind != "Convolution3d")
        np.testing.assert_array_equal(result, placed(sums + bias, op.data_layout.channels_first))


@pytest.mark.parametrize("kind", KINDS)
def test_quantised_convolutions_of_mixed_signs(kind):
    for seed in SEEDS[: 8 if kind == "Convolution3d" else 24]:
        op, x, weights, axis, sums = convolution_case(rng := np.random.default_rng(seed), kind)
        types = rng.choice(["int8", "uint8"], 3)
        zeros = [rng.integers(-20, 20) * (i != 1 or seed % 2) + 128 * (t == "uint8") for i, t in enumerate(types)]
        scales = np.float32(rng.uniform(0.01, 0.02, sums.shape[-1] if seed % 4 < 2 else 1))
        arrays = [(x + zeros[0]).astype(types[0]), (weights + zeros[1]).astype(types[1])]
        infos = [
            nw.TensorInfo(x.shape, types[0], scale=0.25, zero_point=zeros[0]),
            nw.TensorInfo.constant(arrays[1], nw.Quantization(scales, zeros[1], axis if scales.size > 1 else None)),
        ]
        first, limits = op.data_layout.channels_first, np.iinfo(types[2])
        np.testing.assert_array_equal(run(op, infos, arrays, nw.TensorInfo(None, "int32")), placed(sums, first))
        expected = np.clip(Multiplier.of(scales * 0.25).times(sums.astype(int)) + zeros[2], limits.min, limits.max)
        result = run(op, infos, arrays, nw.TensorInfo(None, types[2], scale=1, zero_point=zeros[2]))
        np.testing.assert_array_equal(result, placed(expected, first))


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
def test_4_bit_weights_are_written_in_a_form_that_litert_reads(kind, dtype):
    for seed in SEEDS[:6]:
        op, x, weights, _, _ = convolution_case(np.random.default_rng(seed), kind)
        arrays, scale = [x.astype(dtype), (weights // 13).astype("int8")], None if dtype == "float32" else 1
        packed = nw.TensorInfo(weights.shape, "qsymm_s4", scale=0.03, value=arrays[1])
        run(op, [nw.TensorInfo(x.shape, dtype, scale=scale), packed], arrays, tolerance=1e-4, must_write=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int32", "int64"])
def test_other_types_round_once(dtype):
    op, x, weights, _, sums = convolution_case(np.random.default_rng(1), "Convolution2d")
    factor = {"float64": 2**30 + 1, "int32": 1001, "int64": 2**45 + 1}.get(dtype, 1)
    kind = nw.DataType(dtype).numpy
    (result,) = nw.dispatch(op, [(x * factor).astype(kind), weights.astype(kind)], ["CpuRef"])
    assert result.dtype == kind
    np.testing.assert_array_equal(
        result, (placed(sums, op.data_layout.channels_first).astype(int) * factor).astype(kind)
    )


@pytest.mark.parametrize(("height", "batch"), [(150, 2), (4, 400)])
@pytest.mark.parametrize("depth", [1, 8])
def test_blocks_cover_the_output(height, batch, depth):
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-9, 9, shape).astype("float32") for shape in ((batch, height, 70, 8), (16, 3, 3, depth))]
    run(nw.Convolution2dQueueDescriptor(padding="same", stride_x=2), described(arrays), arrays, must_write=True)


@pytest.mark.parametrize("algorithm", list(nw.PoolingAlgorithm))
@pytest.mark.parametrize("rank", [2, 3])
def test_pooling(algorithm, rank):
    for seed in SEEDS[: 12 if rank == 3 else None]:
        rng = np.random.default_rng(seed)
        extents, taps, strides, dilations, pads, fields = geometry(rng, rank, dilate=seed % 4 == 0)
        first, ceiling, count_pads = map(bool, rng.integers(2, size=3))
        counts = (extents + pads.sum(1) - (taps - 1) * dilations - 1 + ceiling * (strides - 1)) // strides + 1
        counts = np.minimum(counts, -(-(extents + pads[:, 0]) // strides))
        x, expected = rng.uniform(-3, 1, (2, *extents, 2)).astype("float32"), np.zeros((2, *counts, 2))
        for at in np.ndindex(*counts):
            spots = np.array(at) * strides + np.array(list(np.ndindex(*taps))) * dilations - pads[:, 0]
            values = x[(slice(None), *spots[((spots >= 0) & (spots < extents)).all(1)].T)]
            if count := values.shape[1]:
                count = (spots < extents + pads[:, 1]).all(1).sum() if count_pads else count
                results = values.max(1), values.sum(1) / count, np.sqrt((values**2).sum(1) / count)
                expected[(slice(None), *at)] = dict(zip(nw.PoolingAlgorithm, results))[algorithm]
        op = getattr(nw, f"Pooling{rank}dQueueDescriptor")(
            pool_type=algorithm,
            data_layout=layout(first, rank),
            output_shape_rounding="ceiling" if ceiling else "floor",
            padding_method="ignore_value" if count_pads else "exclude",
            **dict(zip(("pool_depth", "pool_height", "pool_width")[-rank:], taps)),
            **fields,
        )
        x, expected = placed(x, first), placed(expected, first)
        np.testing.assert_allclose(run(op, described([x]), [x]), expected, rtol=1e-5, atol=1e-6)
        stored, info = np.rint(x / 0.02 + 30).astype("int8"), nw.TensorInfo(x.shape, "int8", scale=0.02, zero_point=30)
        for y in (info.with_shape(None), nw.TensorInfo(None, "int8", scale=0.03, zero_point=-5)):
            graph = nw.workload_graph(op, nw.WorkloadInfo([info], [y]))
            results = [*nw.compile(graph, ["CpuRef"]).run([stored]).values()]
            with contextlib.suppress(nw.UnsupportedError):
                results += run_litert(nw.to_tflite(graph), [stored]) if rank == 2 else []
            for result in results:
                np.testing.assert_allclose(result, (expected / y.scale + y.zero_point).clip(-128, 127), atol=1.01)


@pytest.mark.parametrize("scale", [None, 1])
@pytest.mark.parametrize(
    ("op", "shapes", "expected"),
    [
        (nw.Convolution2dQueueDescriptor(), [(0, 3, 3, 2), (4, 2, 2, 2)], np.zeros((0, 2, 2, 4))),
        (nw.Convolution2dQueueDescriptor(pad_top=2), [(1, 0, 2, 2), (3, 2, 2, 2)], np.zeros((1, 1, 1, 3))),
        (nw.Convolution2dQueueDescriptor(stride_x=2**62), [(1, 2, 3, 2), (1, 2, 2, 2)], np.full((1, 1, 1, 1), 8)),
        (nw.DepthwiseConvolution2dQueueDescriptor(pad_left=1), [(1, 1, 0, 2), (1, 1, 1, 2)], np.zeros((1, 1, 1, 2))),
        (
            nw.DepthwiseConvolution2dQueueDescriptor(stride_x=2**70, dilation_x=2**70),
            [(1, 1, 3, 2), (1, 1, 1, 2)],
            np.ones((1, 1, 1, 2)),
        ),
        (nw.FullyConnectedQueueDescriptor(), [(2, 0), (0, 3)], np.zeros((2, 3))),
        (nw.MatMulQueueDescriptor(), [(2, 2, 0), (2, 0, 3)], np.zeros((2, 2, 3))),
        (
            nw.Pooling2dQueueDescriptor(pool_width=1, pool_height=1, stride_x=2**70),
            [(1, 1, 3, 1)],
            np.ones((1, 1, 1, 1)),
        ),
        (
            nw.Pooling2dQueueDescriptor(pool_width=2**31 - 1, pool_height=1, padding="same"),
            [(1, 1, 3, 1)],
            np.ones((1, 1, 3, 1)),
        ),
        (nw.Pooling2dQueueDescriptor(pool_width=1, pool_height=1, pad_left=1), [(1, 1, 0, 1)], np.zeros((1, 1, 1, 1))),
        (
            nw.ResizeQueueDescriptor(target_height=2, target_width=2, method="bilinear"),
            [(0, 1, 1, 3)],
            np.zeros((0, 2, 2, 3)),
        ),
    ],
)
def test_empty_tensors_and_huge_steps(op, shapes, expected, scale):
    arrays = [np.ones(shape, "int8" if scale else "float32") for shape in shapes]
    info = nw.WorkloadInfo([nw.TensorInfo(array.shape, array.dtype, scale=scale) for array in arrays])
    assert_same(nw.dispatch(op, arrays, ["CpuRef"], info=info), [expected.astype(arrays[0].dtype)])


def test_strides_of_zero_pool_everything():
    x = np.random.default_rng(0).random((2, 3, 9, 8), "float32")
    op = nw.Pooling2dQueueDescriptor(pool_type="average", stride_x=0, stride_y=0, data_layout="NCHW")
    for shape in (x.shape, ("n", 3, "h", "w")):
        result = run(op, [nw.TensorInfo(shape, "float32")], [x], must_write=True)
        np.testing.assert_allclose(result, x.mean((2, 3), keepdims=True), rtol=1e-6)


@pytest.mark.parametrize(
    ("op", "weights"),
    [
        (nw.Convolution2dQueueDescriptor(padding="same", stride_x=2), (4, 3, 3, 2)),
        (nw.Convolution2dQueueDescriptor(pad_left=1, pad_top=2, stride_x=2), (4, 3, 3, 2)),
        (nw.TransposeConvolution2dQueueDescriptor(padding="same", stride_x=2), (4, 3, 3, 2)),
        (nw.TransposeConvolution2dQueueDescriptor(pad_left=1, pad_right=1, stride_x=2), (4, 3, 3, 2)),
        (nw.Pooling2dQueueDescriptor(pool_width=3, pool_height=3, pad_left=1, stride_x=2), None),
        (nw.ResizeQueueDescriptor(target_height=2 * nw.Dim("h"), target_width=3 * nw.Dim("w") - 1), None),
        (nw.ResizeQueueDescriptor(target_height=nw.Dim("w"), target_width=nw.Dim("h")), None),
        (nw.FullyConnectedQueueDescriptor(), (2, 5)),
        (nw.BatchMatMulQueueDescriptor(), (2,)),
    ],
)
def test_dynamic_dims_are_written(op, weights):
    rng = np.random.default_rng(0)
    for shape in ((1, 5, 6, 2), (3, 4, 7, 2)):
        arrays = [rng.random(sizes, "float32") for sizes in (shape, weights) if sizes]
        run(op, [nw.TensorInfo(("n", "h", "w", 2), "float32"), *described(arrays)[1:]], arrays, must_write=True)


@pytest.mark.parametrize(
    ("left", "right"), [((4,), (4,)), ((2, 3, 4), (4,)), ((4,), (2, 4, 5)), ((2, 1, 3, 4), (6, 4, 5)), ((3, 0), (0, 2))]
)
@pytest.mark.parametrize("dtype", ["float32", "int32", "uint64", "int8"])
def test_matmul_is_numpy_s(left, right, dtype):
    rng, most = np.random.default_rng(0), 9 if dtype == "float32" else 2**40
    arrays = [rng.integers(-most, most, shape).astype(dtype) for shape in (left, right)]
    expected = np.matmul(*arrays, dtype="int32" if dtype == "int8" else dtype)
    op = nw.MatMulQueueDescriptor()
    result = run(op, described(arrays), arrays) if 0 not in left else nw.dispatch(op, arrays, ["CpuRef"])[0]
    assert_same([result], [np.asarray(expected)])


def test_matmul_with_channels_last():
    x, y = (np.random.default_rng(0).random(shape, "float32") for shape in ((2, 4, 3, 6), (1, 4, 5, 6)))
    op = nw.MatMulQueueDescriptor(data_layout_x="NHWC", data_layout_y="NHWC", transpose_x=True)
    result = run(op, described([x, y]), [x, y], must_write=True)
    np.testing.assert_allclose(result, np.einsum("nkic,kjc->nijc", x, y[0]), rtol=1e-5)


def test_the_adjoint_is_the_adjugate():
    x = np.array([[[1, 2], [3, 4]], [[1, 2], [2, 4]]], "float32")
    (result,) = nw.dispatch(nw.MatMulQueueDescriptor(adjoint_x=True), [x, np.eye(2, dtype="float32")], ["CpuRef"])
    np.testing.assert_allclose(result, [[[4, -2], [-3, 1]], [[4, -2], [-2, 1]]], atol=1e-6)


@pytest.mark.parametrize(("dtype", "scales"), [("uint8", [0.02]), ("int8", [0.01, 0.02, 0.03]), ("int16", [0.02])])
def test_quantised_matmul_with_int8_weights(dtype, scales):
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 100, (2, 50, 9), dtype), rng.integers(-99, 99, (9, 3), "int8")
    infos = [nw.TensorInfo(x.shape, dtype, scale=0.5), nw.TensorInfo.constant(y, nw.Quantization(scales, 0, 1))]
    infos[1] = infos[1] if len(scales) > 1 else nw.TensorInfo.constant(y, nw.Quantization(scales))
    output = nw.TensorInfo(None, dtype, scale=3, zero_point=128 * (dtype == "uint8"))
    result = run(nw.MatMulQueueDescriptor(), infos, [x, y], output, must_write=True)
    np.testing.assert_allclose(result, x.astype(int) @ y * 0.5 * np.array(scales) / 3 + output.zero_point, atol=0.51)


def test_onnx_rounds_ties_to_even():
    x, y = np.arange(-3, 4, dtype="int8")[:, None], np.ones((1, 1), "int8")
    info = nw.WorkloadInfo(
        [nw.TensorInfo(a.shape, "int8", scale=1) for a in (x, y)], [nw.TensorInfo((7, 1), "int8", scale=2)]
    )
    (result,) = nw.dispatch(nw.MatMulQueueDescriptor(rounding="half_to_even"), [x, y], ["CpuRef"], info=info)
    assert result.ravel().tolist() == [-2, -1, 0, 0, 0, 1, 2]


def test_sums_beyond_float32_are_exact():
    x, weights = np.full((1, 3001), 255, "uint8"), np.full((3001, 1), 127, "int8")
    infos = [nw.TensorInfo(x.shape, "uint8", scale=1), nw.TensorInfo.constant(weights, nw.Quantization(1))]
    result = run(nw.FullyConnectedQueueDescriptor(), infos, [x, weights], nw.TensorInfo(None, "int32"))
    assert result.item() == 3001 * 255 * 127


def test_scales_on_a_summed_axis_are_honoured():
    x, weights, scales = (
        np.array([[10, 20]], "int8"),
        np.array([[1, 2], [3, 4]], "int8"),
        nw.Quantization([1, 0.25], 0, 0),
    )
    infos = [nw.TensorInfo(x.shape, "int8", scale=1), nw.TensorInfo.constant(weights, scales)]
    assert run(nw.FullyConnectedQueueDescriptor(), infos, [x, weights]).tolist() == [[25, 40]]


@pytest.mark.parametrize("scaling", [Scaling.TWICE, Scaling.WIDE])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
def test_fast_scaling_equals_the_fixed_point_definition(scaling, dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    for exponent, is_relu in itertools.product(range(-34, 2), (False, True)):
        factors = np.array([*rng.uniform(0.5, 1, 3), 0.5, 0.75]) * 2.0**exponent
        y = nw.TensorInfo(
            (), dtype, scale=1, zero_point=0 if dtype == "int16" else rng.integers(limits.min, limits.max)
        )
        bounds = (y.zero_point if is_relu else int(limits.min), int(limits.max))
        ties = rng.integers(-260, 260, (300, 1)) + 0.5 - rng.choice([-1, 0, 1], (300, 1)) * 2.0 ** (exponent - 1)
        sums = np.clip(np.rint(ties / factors) + rng.integers(-1, 2, (300, 5)), -(2**30), 2**30)
        multiplier, out = Multiplier.of(factors), np.empty(sums.shape, dtype)
        expected = (multiplier.times if scaling is Scaling.TWICE else multiplier.times_wide)(sums.astype(int))
        bias = rng.integers(-1, 2, 5) << rng.integers(0, 30, 5)
        sums -= bias
        fields = {"factors": factors, "bias": bias, "reach": abs(sums).max(0), "output": y, "bounds": bounds}
        Requantizer(scaling=scaling, is_wide=False, **fields).finish(1)(sums, out)
        np.testing.assert_array_equal(out, np.clip(expected + y.zero_point, *bounds))


@pytest.mark.parametrize("mode", [mode for mode in nw.CoordinateMode if mode != "tf_half_pixel_for_nn"])
@pytest.mark.parametrize("rounding", [None, *nw.NearestRounding])
def test_resize_samples_as_onnx_does(mode, rounding):
    from onnx import helper
    from onnx.reference import ReferenceEvaluator

    x, scales = np.random.default_rng(0).random((1, 2, 5, 4), "float32"), np.array([1, 1, 1.5625, 0.5], "float32")
    attributes = {"mode": "nearest", "nearest_mode": str(rounding)} if rounding else {"mode": "linear"}
    node = helper.make_node("Resize", ["x", "", "s"], ["y"], coordinate_transformation_mode=str(mode), **attributes)
    (expected,) = ReferenceEvaluator(node).run(None, {"x": x, "s": scales})
    op = nw.ResizeQueueDescriptor(
        target_height=7,
        target_width=2,
        scale_y=1.5625,
        scale_x=0.5,
        method="nearest" if rounding else "bilinear",
        nearest_rounding=rounding or "floor",
        coordinate_mode=mode,
        data_layout="NCHW",
    )
    np.testing.assert_allclose(run(op, described([x]), [x], must_write=bool(rounding)), expected, rtol=1e-5)
