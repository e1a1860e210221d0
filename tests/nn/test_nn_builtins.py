"""Each builtin with a window or a dot product, on its own, against LiteRT's reference kernels."""

import itertools
import struct

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import flexbuffers

import nnworkloads as nw
from nnworkloads_cpuref.fixed_point import Multiplier
from tests.tflite.raw import (
    T,
    assert_matches_litert,
    assert_same,
    const,
    fed,
    model,
    operator,
    options,
    pack,
    run_litert,
)

SAME, VALID = 0, 1
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)

# The input's type, the weights', the bias's, and whether each channel has its own scale.
TYPES = {
    "float": ("float32", "float32", "float32", False),
    "uint8": ("uint8", "uint8", "int32", False),
    "int8": ("int8", "int8", "int32", False),
    "int8-per-axis": ("int8", "int8", "int32", True),
    "int16x8": ("int16", "int8", "int64", True),
    "int16x8-int32": ("int16", "int8", "int32", True),
    "int4": ("int8", "int4", "int32", True),
    "dynamic-range": ("float32", "int8", "float32", False),
    "dynamic-range-per-axis": ("float32", "int8", "float32", True),
}
ZERO_POINTS = {"uint8": 121, "int8": -7, "int16": 0}


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def activations(rng, shape, dtype):
    if dtype == "float32":
        return fed(rng.uniform(-2, 3, shape).astype(dtype))
    limits = np.iinfo(dtype)
    values = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return fed(values, scale=5 / (limits.max - limits.min), zero_point=ZERO_POINTS[dtype])


def like(x, shape):
    return T(shape, x.dtype, x.scale, x.zero_point)


def operands(rng, kind, input_shape, weight_shape, axis, output_shape):
    dtype, weight_type, bias_type, per_axis = TYPES[kind]
    x, filters = activations(rng, input_shape, dtype), weight_shape[axis]
    scales = rng.uniform(0.002, 0.006, filters if per_axis else 1).astype("float32")
    if weight_type == "float32":
        weights = const(rng.uniform(-0.5, 0.5, weight_shape), "float32")
    elif weight_type == "int4":
        scales, nibbles = scales * 16, rng.integers(0, 16, (np.prod(weight_shape) // 2, 2), "uint8")
        weights = T(weight_shape, "int4", scales, axis=axis, data=nibbles[:, 0] | nibbles[:, 1] << 4)
    else:
        zero_point = 131 * (weight_type == "uint8")
        values = rng.integers(-124, 125, weight_shape) + zero_point
        weights = const(values, weight_type, scale=scales, zero_point=zero_point, axis=axis)
    if dtype == "float32":
        return x, weights, const(rng.uniform(-1, 1, filters), dtype), T(output_shape)
    bias = const(rng.uniform(-1, 1, filters) / (scales * x.scale), bias_type, scale=scales * np.float32(x.scale))
    return x, weights, bias, T(output_shape, dtype, x.scale * 3.1, x.zero_point)


def size(extent, taps, stride, dilation, padding):
    return -(-extent // stride) if padding == SAME else (extent - (taps - 1) * dilation - 1) // stride + 1


# The window, the strides and the dilations, all as (height, width), the padding and the activation.
GEOMETRIES = [
    ((1, 1), (1, 1), (1, 1), VALID, NONE),
    ((3, 3), (1, 1), (1, 1), SAME, RELU6),
    ((3, 2), (2, 3), (1, 1), SAME, NONE),
    ((2, 3), (1, 1), (3, 2), VALID, RELU_N1_TO_1),
    ((3, 3), (2, 2), (2, 2), SAME, RELU),
]


def window(geometry, extents):
    taps, strides, dilations, padding, activation = geometry
    fields = {"strideH": strides[0], "strideW": strides[1], "padding": padding, "fusedActivationFunction": activation}
    fields |= {"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]}
    return taps, [size(*axis, padding) for axis in zip(extents, taps, strides, dilations)], fields


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_conv_2d(rng, kind, geometry):
    taps, sizes, fields = window(geometry, (10, 11))
    *inputs, y = operands(rng, kind, (2, 10, 11, 4), (6, *taps, 4), 0, (2, *sizes, 6))
    assert_matches_litert("CONV_2D", inputs, [y], options("Conv2DOptions", **fields), tolerance=1e-4)


@pytest.mark.parametrize("kind", ["float", "uint8", "int8-per-axis", "int16x8", "dynamic-range-per-axis"])
@pytest.mark.parametrize("depth", [1, 2])
def test_grouped_conv_2d(rng, kind, depth):
    taps, sizes, fields = window(GEOMETRIES[2], (8, 8))
    *inputs, y = operands(rng, kind, (2, 8, 8, 4), (8, *taps, depth), 0, (2, *sizes, 8))
    assert_matches_litert("CONV_2D", inputs, [y], options("Conv2DOptions", **fields), tolerance=1e-4)


@pytest.mark.parametrize("kind", ["float", "uint8", "int8-per-axis"])
def test_conv_2d_with_weights_and_bias_as_inputs(rng, kind):
    taps, sizes, fields = window(GEOMETRIES[1], (5, 5))
    *inputs, y = operands(rng, kind, (1, 5, 5, 4), (6, *taps, 4), 0, (1, *sizes, 6))
    for tensor in inputs[1:]:
        tensor.feed, tensor.data = tensor.data, None
    assert_matches_litert("CONV_2D", inputs, [y], options("Conv2DOptions", **fields))


@pytest.mark.parametrize("kind", [kind for kind in TYPES if kind not in ("int16x8-int32", "dynamic-range")])
@pytest.mark.parametrize(("geometry", "multiplier"), list(zip(GEOMETRIES, (1, 1, 3, 2, 1))))
def test_depthwise_conv_2d(rng, kind, geometry, multiplier):
    (taps, sizes, fields), filters = window(geometry, (10, 11)), 4 * multiplier
    *inputs, y = operands(rng, kind, (2, 10, 11, 4), (1, *taps, filters), 3, (2, *sizes, filters))
    table = options("DepthwiseConv2DOptions", depthMultiplier=multiplier, **fields)
    assert_matches_litert("DEPTHWISE_CONV_2D", inputs, [y], table, tolerance=1e-4)


@pytest.mark.parametrize(("geometry", "has_bias"), list(zip(GEOMETRIES, itertools.cycle((True, False)))))
def test_conv_3d(rng, geometry, has_bias):
    taps, sizes, fields = window(geometry, (6, 7))
    shape = 2, size(7, 2, 2, 3, fields["padding"]), *sizes, 5
    x, weights, bias, y = operands(rng, "float", (2, 7, 6, 7, 3), (2, *taps, 3, 5), 4, shape)
    table = options("Conv3DOptions", strideD=2, dilationDFactor=3, **fields)
    assert_matches_litert("CONV_3D", [x, weights, bias][: 2 + has_bias], [y], table)


@pytest.mark.parametrize("kind", [kind for kind in TYPES if kind != "int4"])
@pytest.mark.parametrize(
    ("taps", "stride", "padding", "extents", "has_bias"),
    [
        ((3, 3), 2, SAME, (8, 9), True),
        ((4, 2), 2, SAME, (7, 10), False),
        ((3, 2), 2, VALID, (9, 11), True),
        ((1, 2), 3, SAME, (12, 13), True),
        ((3, 4), 1, SAME, (4, 5), False),
    ],
)
def test_transpose_conv(rng, kind, taps, stride, padding, extents, has_bias):
    shape, sizes = (2, *extents, 6), [size(*axis, stride, 1, padding) for axis in zip(extents, taps)]
    x, weights, bias, y = operands(rng, kind, (2, *sizes, 4), (6, *taps, 4), 0, shape)
    fields = {"strideH": stride, "strideW": stride, "padding": padding, "fusedActivationFunction": RELU * has_bias}
    inputs = [const(shape), weights, x, bias][: 3 + has_bias]
    assert_matches_litert("TRANSPOSE_CONV", inputs, [y], options("TransposeConvOptions", **fields), version=3)


@pytest.mark.parametrize(("code", "taps", "extent"), [(1, 2, 8), (1, 3, 8), (2, 3, 9)])
def test_mediapipe_transposed_convolution(rng, code, taps, extent):
    *inputs, y = operands(rng, "float", (1, 4, 4, 3), (2, taps, taps, 3), 0, (1, extent, extent, 2))
    node = operator("CUSTOM:Convolution2DTransposeBias", inputs, [y], custom=struct.pack("<3i", code, 2, 2))
    data, arrays = pack(model(([node], inputs[:1], [y]))), [inputs[0].feed]
    expected = run_litert(data, arrays, Interpreter(model_content=data))  # XNNPACK has it.
    assert_same(nw.compile(nw.load(data), ["CpuRef"]).run(arrays).values(), expected)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize(
    ("shape", "output", "has_bias", "activation"),
    [((50, 32), (50, 6), True, RELU), ((2, 4, 2, 8), (4, 6), False, NONE), ((2, 3, 32), (2, 3, 6), True, NONE)],
)
def test_fully_connected(rng, kind, shape, output, has_bias, activation):
    x, weights, bias, y = operands(rng, kind, shape, (6, 32), 0, output)
    fields = {"keepNumDims": len(output) > 2, "asymmetricQuantizeInputs": has_bias}
    table = options("FullyConnectedOptions", fusedActivationFunction=activation, **fields)
    assert_matches_litert("FULLY_CONNECTED", [x, weights, bias if has_bias else None], [y], table, tolerance=1e-4)


def test_fully_connected_from_uint8_to_int16(rng):
    *inputs, _ = operands(rng, "uint8", (5, 32), (6, 32), 0, (5, 6))
    assert_matches_litert("FULLY_CONNECTED", inputs, [T((5, 6), "int16", 2**-12)], options("FullyConnectedOptions"))


def test_fully_connected_with_int16_weights(rng):
    x, weights, bias, y = operands(rng, "int16x8", (200, 32), (6, 32), 0, (200, 6))
    weights.dtype, weights.data = "int16", weights.data.astype("int16")
    assert_matches_litert("FULLY_CONNECTED", [x, weights, bias], [y], options("FullyConnectedOptions"))


def test_scales_are_multiplied_in_float64(rng):
    """Their product in float32 would change about one result in a million, so this looks for scales that show it."""
    values = np.arange(128, dtype="uint8")
    sums = np.unique(np.outer(values.astype(int), values))
    for first, second, output in np.float32(rng.uniform(1, 2, (5000, 3)) * [0.01, 0.01, 0.02]):
        products = float(first) * float(second), float(first * second)
        if not np.array_equal(
            *(Multiplier.of(product / float(output)).times(sums).clip(0, 255) for product in products)
        ):
            break
    else:
        pytest.fail("no scales tell the two products apart")
    x, weights = (
        fed(values.reshape(1, 1, -1, 1), scale=first),
        const(values.reshape(-1, 1, 1, 1), "uint8", scale=second),
    )
    inputs, y = [x, weights, const(np.zeros(128), scale=first * second)], T((1, 1, 128, 128), "uint8", output)
    assert_matches_litert("CONV_2D", inputs, [y], options("Conv2DOptions", strideW=1, strideH=1))


def test_fully_connected_with_tanh_is_a_stand_in(rng):
    *inputs, y = operands(rng, "float", (5, 4), (6, 4), 0, (5, 6))
    node = operator("FULLY_CONNECTED", inputs, [y], options("FullyConnectedOptions", fusedActivationFunction=TANH))
    (layer,) = nw.load(pack(model(([node], inputs[:1], [y])))).layers
    assert isinstance(layer.descriptor, nw.StandInQueueDescriptor)


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
@pytest.mark.parametrize(("adj_x", "adj_y"), list(itertools.product((False, True), repeat=2)))
@pytest.mark.parametrize(("left", "right"), [((), ()), ((3, 1), (2,)), ((2, 1, 3), ())])
def test_batch_matmul(rng, dtype, adj_x, adj_y, left, right):
    x = activations(rng, (*left, *((7, 4) if adj_x else (4, 7))), dtype)
    y = activations(rng, (*right, *((5, 7) if adj_y else (7, 5))), dtype)
    output = T((*np.broadcast_shapes(left, right), 4, 5), dtype, x.scale and x.scale * 5.3, x.zero_point)
    assert_matches_litert("BATCH_MATMUL", [x, y], [output], options("BatchMatMulOptions", adjX=adj_x, adjY=adj_y))


@pytest.mark.parametrize(("adj_x", "asymmetric"), list(itertools.product((False, True), repeat=2)))
def test_dynamic_range_batch_matmul(rng, adj_x, asymmetric):
    x, weights, _, y = operands(rng, "dynamic-range", (2, 16, 16), (2, 16, 5), 2, (2, 16, 5))
    table = options("BatchMatMulOptions", adjX=adj_x, asymmetricQuantizeInputs=asymmetric)
    assert_matches_litert("BATCH_MATMUL", [x, weights], [y], table, tolerance=1e-4)


def test_int16x8_batch_matmul(rng):
    x, weights, _, y = operands(rng, "int16x8", (2, 16, 16), (16, 6), 1, (2, 16, 6))
    weights.scale = 0.003
    assert_matches_litert("BATCH_MATMUL", [x, weights], [y], options("BatchMatMulOptions"))


def test_batch_matmul_to_int32(rng):
    x, y = (fed(rng.integers(-128, 128, shape, "int8"), scale=0.1) for shape in ((2, 3, 9), (9, 4)))
    assert_matches_litert("BATCH_MATMUL", [x, y], [T((2, 3, 4), "int32")], options("BatchMatMulOptions"))


@pytest.mark.parametrize(
    ("builtin", "dtype"),
    [*itertools.product(("MAX_POOL_2D", "AVERAGE_POOL_2D"), ("float32", *ZERO_POINTS)), ("L2_POOL_2D", "float32")],
)
@pytest.mark.parametrize(
    ("taps", "strides", "padding", "activation"),
    [
        ((2, 2), (2, 2), VALID, NONE),
        ((3, 4), (2, 3), SAME, RELU_N1_TO_1),
        ((9, 10), (1, 1), VALID, NONE),
        ((7, 12), (1, 2), SAME, RELU),
    ],
)
def test_pooling(rng, builtin, dtype, taps, strides, padding, activation):
    x, sizes = activations(rng, (2, 9, 10, 3), dtype), [size(*a, 1, padding) for a in zip((9, 10), taps, strides)]
    fields = dict(zip(("filterHeight", "filterWidth", "strideH", "strideW"), taps + strides))
    table = options("Pool2DOptions", padding=padding, fusedActivationFunction=activation, **fields)
    assert_matches_litert(builtin, [x], [like(x, (2, *sizes, 3))], table)


@pytest.mark.parametrize(("code", "reduce"), [("MaxPool3D", np.max), ("AveragePool3D", np.mean)])
def test_custom_pooling_3d(rng, code, reduce):
    x, y = activations(rng, (1, 4, 6, 2, 3), "float32"), T((1, 2, 2, 2, 3))
    builder = flexbuffers.Builder()
    with builder.Map():
        builder.String("data_format", "NDHWC")
        builder.String("padding", "VALID")
        for name in ("ksize", "strides"):
            builder.TypedVectorFromElements(name, [1, 2, 3, 1, 1])
    graph = nw.load(pack(model(([operator(f"CUSTOM:{code}", [x], [y], custom=builder.Finish())], [x], [y]))))
    expected = reduce(x.feed.reshape(1, 2, 2, 2, 3, 2, 3), axis=(2, 4))
    for source in (graph, nw.load(nw.to_tflite(graph))):
        assert_same(nw.compile(source, ["CpuRef"]).run([x.feed]).values(), [expected])


@pytest.mark.parametrize("dtype", ["float32", *ZERO_POINTS])
@pytest.mark.parametrize("target", [(14, 18), (1, 4), (23, 5), (3, 100)])
@pytest.mark.parametrize(
    ("method", "corners", "centres"),
    [
        *(("Bilinear", *flags) for flags in ((0, 0), (1, 0), (0, 1))),
        *itertools.product(["NearestNeighbor"], (0, 1), (0, 1)),
    ],
)
def test_resize(rng, dtype, target, method, corners, centres):
    x, builtin = activations(rng, (2, 7, 9, 5), dtype), "BILINEAR" if method == "Bilinear" else "NEAREST_NEIGHBOR"
    table = options(f"Resize{method}Options", alignCorners=corners, halfPixelCenters=centres)
    assert_matches_litert(f"RESIZE_{builtin}", [x, const(target)], [like(x, (2, *target, 5))], table)


def test_resize_declared_with_another_scale_does_not_rescale(rng):
    x, table = activations(rng, (1, 3, 3, 2), "int8"), options("ResizeNearestNeighborOptions")
    graph = assert_matches_litert("RESIZE_NEAREST_NEIGHBOR", [x, const((6, 6))], [T((1, 6, 6, 2), "int8", 0.5)], table)
    assert nw.Code.QUANTIZATION_MISMATCH in [finding.code for finding in nw.check(graph).findings]
