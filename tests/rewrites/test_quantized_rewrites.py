"""Models as ONNX Runtime's quantiser writes them."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization as quantizer

import nnworkloads as nw
from tests.onnx_import import tiny
from tests.rewrites.harness import assert_close, from_onnx, kinds, rewritten

RESIDUAL = """g (float[1, 3, 12, 12] x) => (float[1, 5] y) {
    c0 = Conv<pads=[1, 1, 1, 1]>(x, w0, b) r0 = Relu(c0)
    p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(r0)
    c1 = Conv<pads=[1, 1, 1, 1], group=8>(p, w1, b1) r1 = Relu(c1)
    c2 = Conv(r1, w2) s = Add(c2, p)
    f = Flatten(s) y = Gemm<transB=1>(f, m, v)
}"""
WEIGHTS = {"w0": (8, 3, 3, 3), "w1": (8, 1, 3, 3), "w2": (8, 8, 1, 1), "b": (8,), "b1": (8,), "m": (5, 288), "v": (5,)}
INT8, UINT8 = quantizer.QuantType.QInt8, quantizer.QuantType.QUInt8


class Samples(quantizer.CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"x": tiny.floats(1, 3, 12, 12, seed=seed)} for seed in range(4))

    def get_next(self):
        return next(self.feeds, None)


@pytest.fixture
def paths(tmp_path):
    weights = {name: tiny.floats(*shape) / 3 for name, shape in WEIGHTS.items()}
    onnx.save(tiny.model(RESIDUAL, **weights), tmp_path / "float.onnx")
    return tmp_path / "float.onnx", tmp_path / "quantized.onnx"


def agreed(path, tolerance):
    """The session on the default order, once it, CpuRef and CpuRef without rewrites agree with the runtime."""
    graph, feeds = nw.load(path), Samples().get_next()
    sessions = [
        nw.compile(graph, ["CpuRef"], rewrite=False),
        nw.compile(graph, ["CpuRef"]),
        nw.compile(graph, threads=1),
    ]
    expected = tiny.runtime(path).run(None, feeds)
    for session in sessions:
        assert_close(session.run(feeds).values(), expected, tolerance)
    rewritten(graph, feeds, tolerance)
    return sessions[-1]


@pytest.mark.parametrize("form", [quantizer.QuantFormat.QDQ, quantizer.QuantFormat.QOperator])
@pytest.mark.parametrize(
    ("activations", "weights", "per_channel"),
    [(INT8, INT8, True), (UINT8, INT8, True), (UINT8, INT8, False), (UINT8, UINT8, False)],
)
def test_a_quantized_model_runs_in_bytes_on_one_backend(paths, form, activations, weights, per_channel):
    options = {"activation_type": activations, "weight_type": weights, "per_channel": per_channel}
    quantizer.quantize_static(*paths, Samples(), quant_format=form, **options)
    plan = agreed(paths[1], tolerance=0.01).plan  # About one step of the output.
    left = "Quantize Transpose Conv Pooling2d DepthwiseConv Conv add Reshape FullyConnected Dequantize"
    assert kinds(plan.graph) == left
    assert [part.backend.id for part in plan.parts] == ["CpuAcc.xnnpack"]


@pytest.mark.parametrize("weights", [INT8, UINT8])
def test_dynamic_quantization_runs_on_one_backend(paths, weights):
    quantizer.quantize_dynamic(*paths, weight_type=weights)
    assert [part.backend.id for part in agreed(paths[1], tolerance=1e-5).plan.parts] == ["CpuAcc.xnnpack"]


@pytest.mark.parametrize(
    "x",
    [
        tiny.floats(3, 8),
        abs(tiny.floats(3, 8)),
        -abs(tiny.floats(3, 8)),
        np.zeros((3, 8)),
        tiny.floats(3, 8) * [[1e-3], [0], [1]],
        np.append(np.arange(-11, 11), [-255, 255]).reshape(3, 8),  # Ties everywhere, the zero point among them.
    ],
)
def test_a_dynamic_product_keeps_the_runtimes_integers(x):
    text = """g (float[3, 8] x) => (y, z) {
        q, s, zero = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, zero, none) y = Cast<to=1>(p) z = Mul(s, k)
    }"""
    w = np.random.default_rng(0).integers(-128, 128, (8, 5), np.int8)
    left = from_onnx(text, {"x": np.float32(x)}, tolerance=0, w=w, none=np.int8(0), k=0.25)
    assert "FullyConnected" in left
    assert "DynamicQuantize" not in left


def fake(name, source, scale, zero="z"):
    return f"{name}q = QuantizeLinear({source}, {scale}, {zero}) {name} = DequantizeLinear({name}q, {scale}, {zero})"


def qdq(body, **constants):
    text = f"g (float[4, 16] x, float[4, 16] u) => (y) {{ {fake('a', 'x', 's')} {body} }}"
    return from_onnx(text, tolerance=0, z=np.uint8(128), **constants)


@pytest.mark.parametrize(("scale", "fuses"), [(0.1237, True), (0.125, False)])
def test_a_sum_stays_in_floats_where_ties_are_common(scale, fuses):
    left = qdq(f"{fake('b', 'u', 's')} p = Add(a, b) {fake('y', 'p', 't')}", s=0.0625, t=scale)
    assert (left == "Quantize Quantize add Dequantize") == fuses


def test_a_pair_cancels_only_with_equal_parameters():
    assert qdq(fake("y", "a", "t"), s=0.05, t=0.05) == "Quantize Dequantize"
    assert qdq(fake("y", "a", "t"), s=0.05, t=0.07) == "Quantize Dequantize Quantize Dequantize"


@pytest.mark.parametrize(
    ("axis", "bias", "fuses"), [(1, 0.0, True), (0, 0.0, False), (1, 0.00123, False), (1, 1e9, False)]
)
def test_a_product_fuses_only_if_integers_can_hold_its_weights_and_bias(axis, bias, fuses):
    body = f"k = DequantizeLinear<axis={axis}>(w, ws, wz) p = Gemm(a, k, b) r = Relu(p) {fake('y', 'r', 't')}"
    constants = {
        "w": np.random.default_rng(0).integers(120, 137, (16, 16), np.uint8),
        "ws": np.linspace(0.1, 0.2, 16, dtype=np.float32),
        "wz": np.full(16, 128, np.uint8),
        "b": np.full(16, bias, np.float32),
    }
    assert (qdq(body, s=0.05, t=0.2137, **constants) == "Quantize FullyConnected+relu Dequantize") == fuses


def test_unsigned_inputs_and_outputs_keep_their_type():
    text = "g (uint8[1, 2, 5, 5] x) => (y) { y = QLinearConv(x, s, z, w, s, wz, t, z) }"
    feeds = {"x": np.random.default_rng(0).integers(0, 256, (1, 2, 5, 5), np.uint8)}
    w = np.random.default_rng(1).integers(-128, 128, (3, 2, 2, 2), np.int8)
    from_onnx(text, feeds, tolerance=0, s=0.02, t=0.11, z=np.uint8(100), w=w, wz=np.int8(0))
