"""Forms that ONNX's node tests leave out, against ONNX Runtime, and what is found in faulty models."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import nnworkloads as nw
from tests.onnx_import.tiny import assert_matches_runtime, floats, load, model

IMAGE = "g (float[n, 4, h, w] x) => (y)"
IMAGES = [{"x": floats(*shape)} for shape in ((1, 4, 7, 10), (2, 4, 12, 9))]
f32, u8 = np.float32, np.uint8


def bytes_(*shape, dtype=np.int8):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (11, 'y = Conv<group = 4, auto_pad = "SAME_LOWER", strides = [2, 3]>(x, depthwise)'),
        (
            11,
            "y = ConvTranspose<group = 2, strides = [2, 3], pads = [1, 0, 0, 2], output_padding = [1, 1]>(x, filters)",
        ),
        (11, 'y = ConvTranspose<strides = [2, 2], auto_pad = "SAME_LOWER">(x, filters)'),
        (11, "y = AveragePool<kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1, pads = [1, 1, 1, 0]>(x)"),
        (12, "y, unread = MaxPool<kernel_shape = [2, 2]>(x)"),
        (12, "y = MaxPool<kernel_shape = [8, 3], strides = [3, 2], ceil_mode = 1>(x)"),
        (11, "y = Softmax<axis = 2>(x)"),
        (7, 'y = Upsample<scales = [1.0, 1.0, 2.0, 1.5], mode = "linear">(x)'),
        (9, "y = Slice<starts = [-3, 1], ends = [100, -1], axes = [2, 3]>(x)"),
        (10, 'y = Pad<pads = [0, 0, 2, -1, 0, 0, -2, 3], mode = "reflect">(x)'),
        (10, "y = Resize(x, shrink)"),
        (13, 'y = Resize<mode = "cubic">(x, , shrink)'),
        (13, "y = Squeeze(x)"),
        (17, "y = com.microsoft.QuickGelu(x)"),
        (17, "y = com.microsoft.FastGelu(x)"),
        (17, 'y = com.microsoft.FusedConv<group=4, activation="Clip", activation_params=[0.0, 1.0]>(x, depthwise)'),
        (17, 'f = Flatten(x) y = com.microsoft.FusedGemm<transA=1, activation="Elu", activation_alpha=2.0>(f, f)'),
        (17, "y = com.microsoft.FusedMatMul<transB = 1, alpha = 0.5>(x, x)"),
        (17, "r = Reshape(x, quads) y = com.microsoft.SkipLayerNormalization(r, r, shrink, shrink, shrink)"),
        (17, "r = Reshape(x, quads) y = com.microsoft.SkipSimplifiedLayerNormalization(r, r, shrink, shrink)"),
        (17, "r = Reshape(x, quads) y = com.microsoft.DynamicQuantizeMatMul(r, square, shrink)"),
        (13, "s = Shape(x) f = Cast<to = 1>(s) m = Mul(f, shrink) r = Floor(m) t = Cast<to = 7>(r) y = Resize(x,,,t)"),
        (13, "s = Shape(x) f = Cast<to = 1>(s) m = Add(f, f) r = Div(m, f) y = Resize(x, , r)"),
        (13, "s = Shape(x) m = Mul(s, s) f = Cast<to = 1>(m) r = Sum(f) t = ReduceSum(r) y = Div(x, t)"),
    ],
)
def test_image_operators_at_dynamic_sizes(opset, body):
    constants = {"depthwise": floats(8, 1, 3, 3), "filters": floats(4, 3, 3, 3), "shrink": f32([1, 1, 0.75, 0.5])}
    constants |= {"quads": [0, -1, 4], "square": bytes_(4, 4, dtype=u8)}
    assert_matches_runtime(model(f"{IMAGE} {{ {body} }}", opset, **constants), *IMAGES)


@pytest.mark.parametrize("aligns", [0, 1])
@pytest.mark.parametrize("extents", ["h, w", "d, h, w"])
def test_affine_grids_at_dynamic_sizes(extents, aligns):
    rank = len(extents.split())
    inputs = f"float[n, {rank}, {rank + 1}] theta, float[n, 1, {extents}] x"
    proto = model(f"g ({inputs}) => (y) {{ s = Shape(x) y = AffineGrid<align_corners = {aligns}>(theta, s) }}", 20)
    sizes = (1, (3, 4, 5)), (2, (2, 1 + aligns, 3))
    feeds = [{"theta": floats(n, rank, rank + 1), "x": floats(n, 1, *own[:rank])} for n, own in sizes]
    assert_matches_runtime(proto, *feeds)
    assert ("h >= 2" in map(str, nw.check(load(proto)).conditions)) == aligns


def test_an_affine_grid_cannot_align_the_corners_of_one_element():
    text = "g (float[2, 2, 3] theta) => (y) { y = AffineGrid<align_corners = 1>(theta, size) }"
    with pytest.raises(nw.UnsupportedError, match="align_corners with a size of 1"):
        load(model(text, 20, size=[2, 1, 1, 4]))


@pytest.mark.parametrize("rank", [1, 3])
def test_convolutions_over_one_and_three_axes(rank):
    given = f"<group = 2, strides = {[2] * rank}, pads = {[1] * rank + [0] * rank}>"
    text = f"g (float[1, 4{', ?' * rank}] x) => (y) {{ c = Conv{given}(x, w) y = ConvTranspose{given}(c, w) }}"
    assert_matches_runtime(model(text, w=floats(4, 2, *(3,) * rank)), {"x": floats(1, 4, *(6,) * rank)}, atol=1e-4)


@pytest.mark.parametrize(("operator", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
@pytest.mark.parametrize("lengths", ["", "lengths"])
def test_bidirectional_recurrences(operator, gates, lengths):
    call = f'{operator}<hidden_size = 3, direction = "bidirectional">(x, w, r, b, {lengths}, h)'
    weights = {"w": floats(2, 3 * gates, 5), "r": floats(2, 3 * gates, 3), "b": floats(2, 6 * gates)}
    proto = model(
        f"g (float[t, 2, 5] x) => (y, z) {{ y, z = {call} }}", h=floats(2, 2, 3), lengths=np.int32([4, 2]), **weights
    )
    assert_matches_runtime(proto, {"x": floats(4, 2, 5)}, {"x": floats(6, 2, 5)})


@pytest.mark.parametrize("scales", [(2,), (2, 12)])
def test_a_dynamically_quantised_lstm_differs_only_by_the_rounding_of_its_state(scales):
    call = 'DynamicQuantizeLSTM<hidden_size = 3, direction = "bidirectional">(x, w, r, b, , , , , s, z, s, z)'
    weights = {"w": bytes_(2, 5, 12, dtype=u8), "r": bytes_(2, 3, 12, dtype=u8), "b": floats(2, 24)}
    weights |= {"s": (abs(floats(*scales)) + 1) / 300, "z": np.full(scales, 120, u8)}
    proto = model(f"g (float[t, 2, 5] x) => (y) {{ y = com.microsoft.{call} }}", **weights)
    assert_matches_runtime(proto, {"x": floats(1, 2, 5)})
    assert_matches_runtime(proto, {"x": floats(6, 2, 5)}, atol=2**-8)


@pytest.mark.parametrize("equation", ["bij,bjk->bki", "...ij,...jk", "bii,bkj->jb", "abc,dce->e"])
def test_einsum(equation):
    text = f'g (float[n, 3, 3] x) => (y) {{ y = Einsum<equation = "{equation}">(x, w) }}'
    assert_matches_runtime(model(text, w=floats(2, 3, 4)), {"x": floats(2, 3, 3)})


@pytest.mark.parametrize(
    "middle",
    [
        "r = QLinearConv<group = 4>(q, s, z, w, ws, wz, t, z, b)",
        "a = DequantizeLinear(q, s, z) f = DequantizeLinear<axis = 0>(w, ws, wz) c = Conv<group = 4>(a, f) "
        "r = QuantizeLinear(c, t, z)",
        "r = com.microsoft.QLinearMul(q, s, z, q, t, z, t, z)",
        "r = com.microsoft.QLinearLeakyRelu<alpha = 0.2>(q, s, z, t, z)",
        "r = com.microsoft.QLinearGlobalAveragePool<channels_last = 1>(q, s, z, t, z)",
        "r = com.microsoft.QLinearConcat<axis = 1>(t, z, q, s, z, q, t, z)",
        "c = Reshape(q, rows) r = com.microsoft.QGemm<transB = 1>(c, s, z, m, ws, wz, b, t, z)",
        "r = Max(q, z)",
    ],
)
def test_quantised_operators_within_a_step(middle):
    text = f"{IMAGE} {{ q = QuantizeLinear(x, s, z) {middle} y = DequantizeLinear(r, t, z) }}"
    weights = {"w": bytes_(4, 1, 3, 3), "m": bytes_(4, 2), "ws": f32([1, 2, 3, 4]) / 500, "wz": np.zeros(4, np.int8)}
    proto = model(text, s=f32(0.03), t=f32(0.05), z=u8(120), b=np.int32([5, -900, 70, 0]), rows=[-1, 2], **weights)
    assert_matches_runtime(proto, *IMAGES, atol=0.0501)


def test_four_bit_weights_in_blocks():
    proto = model("g (float[2, 3] x) => (y) { f = DequantizeLinear<block_size = 2>(w, s) y = MatMul(x, f) }", 21)
    proto.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, (3, 5), range(-8, 7)))
    proto.graph.initializer.append(helper.make_tensor("s", TensorProto.FLOAT, (3, 3), range(1, 10)))
    assert_matches_runtime(proto, {"x": floats(2, 3)})


def test_functions_of_the_model_are_inlined():
    function = '<domain: "local", opset_import: ["" : 17]> F <a> (v) => (r) { r = LeakyRelu<alpha: float = @a>(v) }'
    assert_matches_runtime(model(f"{IMAGE} {{ t = local.F<a = 0.5>(x) y = local.F<a = 3.0>(t) }} {function}"), *IMAGES)


def test_random_numbers_have_their_distribution_and_change_from_run_to_run():
    nodes = "y = RandomNormalLike<mean = 2.0, scale = 3.0>(x) z = RandomUniform<shape = [20000], low = -1.0>()"
    session = nw.compile(load(model(f"g (float[n, 2] x) => (y, z) {{ {nodes} }}")))
    first, second = (session.run(floats(10000, 2)) for _ in range(2))
    y, z = first["y"].ravel(), first["z"]
    np.testing.assert_allclose(np.percentile(y, [2.275, 15.87, 50, 84.13, 97.725]), [-4, -1, 2, 5, 8], atol=0.2)
    np.testing.assert_allclose(np.percentile(z, [0, 25, 50, 75, 100]), [-1, -0.5, 0, 0.5, 1], atol=0.03)
    correlations = np.corrcoef([y, z, np.roll(z, 1), second["y"].ravel(), second["z"]])
    assert abs(correlations - np.eye(5)).max() < 0.03
    session.reset()
    np.testing.assert_array_equal(session.run(floats(10000, 2))["z"], z)


def branching(condition, then, otherwise):
    branches = f"then_branch = t () => (a) {{ a = {then} }}, else_branch = e () => (b) {{ b = {otherwise} }}"
    nodes = f"s = Shape(x) h = Gather(s, two) {condition} i = If<{branches}>(c) y = Neg(i)"
    return model(f"{IMAGE} {{ {nodes} }}", two=2, eight=8, zero=f32(0), rows=[-1, 7])


@pytest.mark.parametrize("condition", ["c = Less(h, eight)", "m = ReduceMean(x) c = Less(m, zero)"])
def test_if_takes_either_branch(condition):
    assert_matches_runtime(branching(condition, "Relu(x)", "Abs(x)"), *IMAGES, {"x": -IMAGES[0]["x"]})


def test_a_branch_binds_only_the_sizes_that_take_it():
    proto = branching("c = Less(h, eight)", "Reshape(x, rows)", "Abs(x)")
    assert_matches_runtime(proto, *IMAGES)
    report = nw.check(load(proto))
    assert [report.holds_for({"n": 1, "h": h, "w": 1}) for h in (6, 7, 9)] == [False, True, True]
    assert [layer.operator for layer in load(proto, {"h": (8, 20)}).layers] == ["ElementwiseUnary"] * 2


def test_a_model_that_computes_with_its_sizes_can_be_held_to_a_target():
    graph = load(model(f"{IMAGE} {{ s = Size(x) f = Cast<to = 1>(s) y = Div(x, f) }}"))
    assert nw.check_target(graph, "CpuAcc.xnnpack").layers[-1].layer == "y"


def test_counted_positions_must_lie_in_their_table():
    nodes = "s = Shape(x) n = Gather(s, zero) r = Range(zero, n, one) p = Add(r, one) y = Gather(table, p)"
    report = nw.check(load(model(f"g (float[n] x) => (y) {{ {nodes} }}", zero=0, one=1, table=floats(10, 2))))
    assert list(map(str, report.conditions)) == ["n <= 9"]


def test_all_faults_are_found_and_named_after_their_nodes():
    nodes = "a = Conv(x, w) b = Relu(a) unused = Add(x, v) y = Transpose<perm = [0, 0]>(x) z = Abs(x)"
    graph = load(
        model(
            f"g (float[1, 4, 2, 2] x) => (b, y, float[1, 5, ?, k] z) {{ {nodes} }}", w=floats(2, 4, 3, 1), v=floats(3)
        )
    )
    found = {(finding.layer_index, finding.layer, str(finding.code)) for finding in nw.check(graph).errors}
    assert found == {
        (0, "a", "window"),
        (2, "unused", "broadcast"),
        (3, "y", "parameter-length"),
    }
    assert [(f.layer_index, f.layer, f.code) for f in nw.check(graph).findings if f.severity == "warning"] == [
        (4, "z", "output-shape")
    ]


def test_a_stale_shape_binds_nothing_but_a_type_does():
    assert_matches_runtime(model("g (float[2, 3] x) => (float[1, ?, 7] y) { y = Abs(x) }"), {"x": floats(2, 3)})
    (error,) = nw.check(load(model("g (float[2, 3] x) => (int32[2, 3] y) { y = Abs(x) }"))).errors
    assert error.code == "type-mismatch"


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("y = Det(x)", r"\(Det\): the operator"),
        ("y = Relu<slope = 1.0>(x)", 'attribute "slope"'),
        ('y = Gelu<approximate = "fast">(x)', 'approximate="fast"'),
        ("p, y = MaxPool<kernel_shape = [2, 2]>(x)", r"\(MaxPool\): the output Indices"),
        ("y = Cast<to = 8>(x)", "string"),
        ("s = ArgMax(x) t = ReduceMax<keepdims = 0>(s) y = ReduceSum(x, t)", "axes .* only during a run"),
    ],
)
def test_what_is_not_handled_is_refused_by_name(body, named):
    with pytest.raises(nw.UnsupportedError, match=named):
        load(model(f"{IMAGE} {{ {body} }}"))


def test_one_node_is_inferred():
    x, node = nw.TensorInfo(("n", None, 6), "float32"), helper.make_node("Reshape", ["x", "s"], ["y"])
    (y,) = nw.infer_onnx_node(node, [x, nw.TensorInfo.constant(np.array([0, 0, 2, -1]))], opset=13)
    assert y == nw.TensorInfo(("n", None, 2, 3), "float32")
    with pytest.raises(nw.InvalidArgumentError, match="element-count"):
        nw.infer_onnx_node(node, [x.with_shape((2, 3)), nw.TensorInfo.constant(np.array([4, -1]))])


def test_a_custom_operator_is_checked_by_its_descriptor():
    nw.register_onnx_operator("Shuffle", nw.ChannelShuffleQueueDescriptor, domain="local")
    graph = load(model(f"{IMAGE} {{ y = local.Shuffle<num_groups = 3, axis = 2>(x) }}"))
    assert list(map(str, nw.check(graph).conditions)) == ["h % 3 == 0"]
    with pytest.raises(nw.UnsupportedError, match="colour"):
        load(model(f"{IMAGE} {{ y = local.Shuffle<num_groups = 3, colour = 2>(x) }}"))
