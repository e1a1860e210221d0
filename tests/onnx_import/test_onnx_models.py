"""Published models against ONNX Runtime."""

import numpy as np
import pytest

import nnworkloads as nw
from nnworkloads.shapes.dims import symbols
from tests.onnx_import.tiny import floats, runs, runtime

ORDERS = pytest.mark.parametrize("backends", [["CpuRef"], None], ids=["CpuRef", "default"])
HEAVY_ORDERS = pytest.mark.parametrize(
    "backends", [pytest.param(["CpuRef"], id="CpuRef"), pytest.param(None, id="default", marks=pytest.mark.slow)]
)
DETECTORS = pytest.mark.parametrize("name", ["ppocr_v4_det", "yunet_dynamic"])


def pairs(path, backends, feeds):
    theirs, ours = runtime(path), nw.compile(nw.load(path), backends)
    for feed in feeds:
        for actual, expected in zip(ours.run(feed).values(), theirs.run(None, feed), strict=True):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            yield actual, expected


def tokens(batch, length):
    ids = np.random.default_rng(length).integers(1000, 20000, (batch, length))
    mask = np.ones_like(ids)
    mask[1:, length // 2 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def audio(batch, length, rate):
    return {"input": floats(batch, length) / 4, "state": floats(2, batch, 128) / 4, "sr": np.array(rate)}


@ORDERS
@pytest.mark.parametrize(
    ("name", "port", "shapes"),
    [
        ("mnist", "Input3", [(1, 1, 28, 28)]),
        ("mobilenet_v2_128", "input_1:0", [(batch, 3, 128, 128) for batch in (1, 2, 3)]),
        ("ppocr_v4_det", "x", [(1, 3, 96, 160), (2, 3, 64, 32), (1, 3, 61, 95)]),
        ("yunet_dynamic", "input", [(1, 3, 96, 160), (2, 3, 64, 32), (1, 3, 63, 100)]),
    ],
)
def test_float_models_match(models, backends, name, port, shapes):
    for actual, expected in pairs(models / f"{name}.onnx", backends, [{port: floats(*shape)} for shape in shapes]):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)


@ORDERS
def test_shufflenet_matches_exactly(models, backends):
    ((actual, expected),) = pairs(models / "shufflenet_v2_int8.onnx", backends, [{"input": floats(1, 3, 224, 224)}])
    np.testing.assert_array_equal(actual, expected)


@ORDERS
def test_silero_matches_at_both_rates(models, backends):
    feeds = [audio(1, 576, 16000), audio(3, 512, 16000), audio(1, 288, 8000), audio(1, 288, 16000), audio(2, 96, 8000)]
    for actual, expected in pairs(models / "silero_vad.onnx", backends, feeds):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)


def test_silero_refuses_what_the_runtime_fails_on(models):
    graph, theirs = nw.load(models / "silero_vad.onnx"), runtime(models / "silero_vad.onnx")
    report = nw.check(graph)
    for length in (40, 95, 96, 191, 352, 703, 704):
        works = any(runs(theirs, audio(1, length, rate)) for rate in (8000, 16000))
        assert report.holds_for({"input[0]": 1, "input[1]": length, "state[1]": 1}) == works
    assert nw.check(nw.load(models / "silero_vad.onnx", {"input[1]": 576})).verdict == "conditional"
    assert not runs(theirs, audio(1, 576, 8000))
    with pytest.raises(nw.InvalidArgumentError, match="LSTM"):
        nw.compile(graph).run(audio(1, 576, 8000))


@HEAVY_ORDERS
def test_minilm_matches(minilm, backends):
    for actual, expected in pairs(minilm["model"], backends, [tokens(1, 1), tokens(2, 9), tokens(1, 40)]):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)


@HEAVY_ORDERS
def test_quantised_minilm_matches(minilm, backends):
    """A last-bit difference can move a value to the next of 256 steps, and later layers amplify that."""
    for actual, expected in pairs(minilm["model_quantized"], backends, [tokens(1, 1), tokens(2, 9), tokens(1, 40)]):
        lengths = np.linalg.norm(actual, axis=-1) * np.linalg.norm(expected, axis=-1)
        assert ((actual * expected).sum(-1) / lengths).min() > 0.99


def test_minilm_takes_at_most_512_tokens(minilm):
    report = nw.check(nw.load(minilm["model_quantized"]))
    assert (report.verdict, list(map(str, report.conditions))) == ("conditional", ["sequence_length <= 512"])
    report = nw.check(nw.load(minilm["model"], {"sequence_length": (1, 600)}))
    assert report.verdict == "invalid"
    assert 512 < report.errors[0].sizes["sequence_length"] <= 600
    assert report.errors[0].layer == "/embeddings/Add_1"


@pytest.mark.parametrize("name", ["ppocr_v4_det", "yunet_dynamic", "minilm"])
def test_every_shape_is_in_terms_of_the_input_dims(models, request, name):
    graph = nw.load(request.getfixturevalue("minilm")["model"] if name == "minilm" else models / f"{name}.onnx")
    assert all(tensor.info.has_rank for tensor in graph.producers)
    used = {key for tensor in graph.producers for size in tensor.info.shape for key in symbols(size)}
    assert used == {size.name for size in graph.inputs[0].info.shape if isinstance(size, nw.Dim)}
    assert not [layer.name for layer in graph.layers if any(t.elements is not None for t in layer.outputs)]


def assert_holds_where_it_runs(path, sizes):
    graph, theirs = nw.load(path), runtime(path)
    report, port = nw.check(graph), graph.inputs[0].name
    for height, width in sizes:
        works = runs(theirs, {port: np.zeros((1, 3, height, width), np.float32)})
        assert report.holds_for({f"{port}[2]": height, f"{port}[3]": width}) == works, (height, width)


@DETECTORS
def test_conditions_agree_with_the_runtime(models, name):
    sizes = [pair for size in range(32, 66) for pair in ((size, 32), (32, size))]
    assert_holds_where_it_runs(models / f"{name}.onnx", sizes)


@pytest.mark.slow
@DETECTORS
def test_conditions_agree_with_the_runtime_at_every_height_and_width(models, name):
    sizes = [pair for size in range(32, 257) for pair in ((size, 32), (32, size))]
    sample = np.random.default_rng(0).integers(2, 8, (60, 2)) * 32 + np.random.default_rng(1).integers(-4, 8, (60, 2))
    assert_holds_where_it_runs(models / f"{name}.onnx", [*sizes, *sample.tolist()])
