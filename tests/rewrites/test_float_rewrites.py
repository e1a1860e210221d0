"""Each rewrite of float graphs fires where it should, and not where it would change a result."""

import numpy as np
import pytest

from tests.onnx_import import tiny
from tests.rewrites.harness import from_onnx, rewritten

NORM = {"gamma": (4,), "beta": (4,), "mean": (4,), "variance": np.float32([0.5, 1, 2, 3])}
SCALARS = {"zero": 0.0, "half": 0.5, "one": 1.0, "two": 2.0, "three": 3.0, "six": 6.0, "root": 2**0.5}
CONSTANTS = {"w": (4, 4, 3, 3), "b": (4,), "c": (4, 1, 1), "m": (8, 3), "v": (3,), **NORM, **SCALARS}
CONV = "c0 = Conv<pads=[1, 1, 1, 1]>(x, w, b)"


def image(body, outputs="y", feeds=None, **constants):
    used = {name: value for name, value in (CONSTANTS | constants).items() if name in words(body)}
    return from_onnx(f"g (float[2, 4, 6, 8] x) => ({outputs}) {{ {body} }}", feeds, **used)


def words(body):
    return "".join(letter if letter.isalnum() else " " for letter in body).split()


def between_transposes(kinds):
    return f"Transpose {kinds} Transpose"


@pytest.mark.parametrize(
    ("tail", "left"),
    [
        ("n = BatchNormalization(c0, gamma, beta, mean, variance) y = Relu(n)", "Conv+relu"),
        ("a = Mul(c, c0) s = Sub(c, a) q = Div(s, six) y = Clip(q, zero, six)", "Conv+relu6"),
        ("y = Mul(c0, zero)", "Conv"),
        ("y = Clip(c0, zero, three)", "Conv bounded_relu"),
        ("r = Relu(c0) y = Clip(r, zero, six)", "Conv+relu bounded_relu"),
        ("r = Relu(c0) y = Mul(r, c)", "Conv+relu mul"),
        ("y = Div(six, c0)", "Conv div"),
        ("a = Add(c0, x) y = Relu(a)", "Conv add+relu"),
        ("g = GlobalAveragePool(c0) p = Mul(c0, g) y = Add(c0, p)", "Conv Reduce add mul"),
        ("a, e = Split<axis=1>(c0) s = Sigmoid(a) y = Concat<axis=-1>(e, s)", "Conv Splitter sigmoid Concat"),
        ("y = Softmax<axis=1>(c0)", "Conv Softmax"),
        ("y = InstanceNormalization(c0, gamma, beta)", "Conv InstanceNormalization"),
        ("p = PRelu(c0, c) y = MaxPool<kernel_shape=[2, 2]>(p)", "Conv Prelu Pooling2d"),
    ],
)
def test_what_follows_a_convolution(tail, left):
    assert image(f"{CONV} {tail}") == between_transposes(left)


def test_a_constant_that_varies_over_the_image_is_no_bias():
    assert image(f"{CONV} y = Add(c0, row)", row=(8,)) == between_transposes("Conv add")
    assert image(f"{CONV} y = Mul(c0, row)", row=(2, 1, 1, 1)) == between_transposes("Conv mul")


def test_a_constant_that_widens_the_result_is_no_bias():
    assert "add" in image("c0 = Conv(x, w) y = Add(c0, c)", w=(1, 4, 1, 1))


def test_a_tensor_that_others_need_is_still_made():
    assert image(f"{CONV} y = Relu(c0)", "y, c0").split().count("relu") == 1
    assert image(f"{CONV} s = Mul(c0, c) y = Max(s, c0)") == between_transposes("Conv mul maximum")


@pytest.mark.parametrize(
    ("convolution", "w", "left"),
    [
        ("Conv(a, w)", (4, 4, 3, 3), "Conv"),
        ("Conv<group=2>(a, w, b)", (4, 2, 1, 1), "Conv"),
        ("Conv<group=4>(a, w)", (8, 1, 3, 3), "DepthwiseConv"),
        ("Conv<pads=[0, 0, 1, 0]>(a, w)", (4, 4, 3, 3), "add Conv"),
        ('Conv<auto_pad="SAME_UPPER">(a, w)', (4, 4, 3, 3), "add Conv"),
        ("ConvTranspose<strides=[2, 2]>(a, w)", (4, 3, 3, 3), "add TransposeConv"),
    ],
)
def test_a_shift_folds_forwards_only_where_no_padding_is_read(convolution, w, left):
    kinds = image(f"a = BatchNormalization(x, gamma, beta, mean, variance) y = {convolution}", w=w)
    assert kinds.replace("Transpose ", "").removesuffix(" Transpose") == left


def test_a_scale_of_zero_is_not_divided_by():
    body = "s = Mul(x, k) a = Add(s, c) y = Conv<pads=[1, 1, 1, 1]>(a, w)"
    assert image(body, k=np.float32([1, 0, 2, 3]).reshape(4, 1, 1)) == "mul add " + between_transposes("Conv")


@pytest.mark.parametrize(
    ("pad", "amounts", "folds"),
    [
        ("Pad(x, p)", [0, 0, 1, 2, 0, 0, 0, 3], True),
        ("Pad(x, p, one)", [0, 0, 1, 2, 0, 0, 0, 3], False),
        ('Pad<mode="reflect">(x, p)', [0, 0, 1, 2, 0, 0, 0, 3], False),
        ("Pad(x, p)", [1, 0, 1, 1, 0, 0, 1, 1], False),
    ],
)
def test_only_zeros_around_the_image_become_pads(pad, amounts, folds):
    assert ("Pad" not in image(f"a = {pad} y = Conv<pads=[1, 0, 0, 1]>(a, w)", p=np.int64(amounts))) == folds


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Add(x, three) r = Clip(a, zero, six) p = Mul(x, r) y = Div(p, six)", "hard_swish"),
        ("a = Add(x, three) r = Clip(a, zero, six) p = Div(r, six) y = Mul(p, x)", "hard_swish"),
        ("h = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, h)", "hard_swish"),
        ("h = HardSigmoid(x) y = Mul(x, h)", "hard_sigmoid mul"),
        ("a = Add(x, two) r = Clip(a, zero, six) y = Mul(x, r)", "add+relu6 mul"),
        ("q = Div(x, root) e = Erf(q) a = Add(e, one) p = Mul(x, a) y = Mul(p, half)", "gelu"),
        ("q = Div(x, root) e = Erf(q) a = Add(one, e) p = Mul(x, half) y = Mul(p, a)", "gelu"),
        ("q = Div(x, root) e = Erf(q) a = Add(e, one) y = Mul(x, a)", "gelu mul"),
        ("q = Div(x, two) e = Erf(q) a = Add(e, one) y = Mul(x, a)", "div erf add mul"),
        (
            "p = Pow(x, three) s = Mul(p, cubic) a = Add(x, s) i = Mul(a, slope) t = Tanh(i) o = Add(t, one)"
            " h = Mul(half, x) y = Mul(h, o)",
            "gelu_tanh",
        ),
        ("y = Abs(x) unused = Pow(y, two)", "abs"),
        ("a = Abs(x) y = Pow(a, two)", "abs mul"),
        ("a = Mul(x, c) s = Add(a, one) p = Mul(s, two) y = Sub(p, c)", "mul add"),
        ("a = MatMul(x, m) s = Add(v, a) y = Relu(s)", "FullyConnected+relu"),
        ("a = Sigmoid(x) e = Sigmoid(x) y = Max(a, e)", "sigmoid maximum"),
        ("a = Elu(x) e = Elu<alpha=2.0>(x) y = Max(a, e)", "elu elu maximum"),
        ("a = Transpose<perm=[1, 2, 0, 3]>(x) t = Transpose<perm=[2, 0, 1, 3]>(a) y = Abs(t)", "abs"),
    ],
)
def test_formulas(body, left):
    assert image(body, cubic=0.044715, slope=0.7978845608) == left


def test_constants_that_round_or_overflow_on_purpose_stay():
    assert image("s = Mul(x, two) a = Add(s, k) y = Sub(a, k)", k=12582912.0) == "mul add sub"
    feeds = {"x": np.ones((2, 4, 6, 8), np.float32)}
    assert image("s = Sub(one, x) a = Mul(s, k) y = Mul(a, two)", feeds=feeds, k=-3e38) == "sub mul mul"


def test_an_exact_difference_stays_in_front_of_a_dot_product():
    feeds = {"x": 1000 + np.random.default_rng(0).random((2, 4, 6, 8), np.float32) / 100}
    assert image("s = Sub(x, k) y = MatMul(s, m)", feeds=feeds, k=1000.0) == "sub FullyConnected"


def test_arithmetic_in_front_of_a_floor_rounds_as_it_is_written():
    feeds = {"x": np.arange(384, dtype=np.float32).reshape(2, 4, 6, 8) * 41}
    assert image("a = Mul(x, two) q = Div(a, k) y = Floor(q)", feeds=feeds, k=82.0) == "mul div floor"


def test_a_channel_shuffle_stays_channels_last():
    body = f"{CONV} r = Reshape(c0, s) t = Transpose<perm=[0, 2, 1, 3, 4]>(r) u = Reshape(t, z) y = Conv(u, w)"
    left = image(body, s=np.int64([2, 2, 2, 6, 8]), z=np.int64([2, 4, 6, 8]))
    assert left == between_transposes("Conv Reshape Transpose Reshape Conv")


def test_the_three_parts_of_an_attention_need_no_fifth_axis():
    text = """g (float[1, 6, 24] x) => (y) {
        r = Reshape(x, s) t = Transpose<perm=[2, 0, 3, 1, 4]>(r) q = Gather(t, i) k = Gather(t, j) y = Add(q, k)
    }"""
    proto = tiny.model(text, s=np.int64([1, 6, 3, 2, 4]), i=np.int64(0), j=np.int64(2))
    assert max(tensor.info.rank for tensor in rewritten(tiny.load(proto)).producers) == 4


def test_a_classifier_takes_its_features_channels_last():
    left = image(f"{CONV} f = Flatten(c0) y = Gemm<transB=1>(f, k)", k=(5, 192))
    assert left == "Transpose Conv Reshape FullyConnected"
    assert image(f"{CONV} y = ReduceMean<axes=[2, 3], keepdims=0>(c0)") == "Transpose Conv Reduce"


def test_convolutions_over_one_and_three_axes():
    text = "g (float[{}] x) => (y) {{ a = Conv(x, w) r = Relu(a) y = Conv(r, w) }}"
    assert from_onnx(text.format("1, 4, 9"), w=(4, 4, 3)).count("Transpose") == 2
    assert "Conv+relu" in from_onnx(text.format("1, 4, 9"), w=(4, 4, 3))
    left = from_onnx(text.format("1, 2, 4, 5, 6"), w=(2, 2, 2, 2, 2))
    assert "Convolution3d+relu Convolution3d" in left


@pytest.mark.parametrize(("indices", "left"), [(-1, "Slice Reshape"), ([1, 2], "Slice"), ([-1, 0], "Gather")])
def test_a_gather_of_neighbours_is_a_slice(indices, left):
    assert image("a = Abs(x) y = Gather<axis=2>(a, i)", i=np.int64(indices)) == f"abs {left}"
