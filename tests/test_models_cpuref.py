"""Published TFLite models on CpuRef alone, against LiteRT's reference kernels and their known answers."""

import attrs
import numpy as np
import pytest
from PIL import Image

import nnworkloads as nw
from tests.tflite.raw import assert_same, reference, run_litert

TINY = ["tiny_kws_int8", "tiny_vww_int8", "tiny_resnet_int8", "tiny_anomaly_int8"]
RUNNABLE = [
    *TINY,
    "mobilenet_v2_uint8",
    "ssd_mobilenet_v1_uint8",
    "ds_cnn_int16x8",
    "mobilenet_v1_025_float32",
    "deeplabv3_float32",
    "face_detection_float16",
    "mnist_lstm_float32",
    "dtln_dynamic_range",
    "conformer_float32",
]


def random_inputs(interpreter, batch=None):
    rng, arrays = np.random.default_rng(0), []
    for detail in interpreter.get_input_details():
        shape, dtype = (batch or detail["shape"][0], *detail["shape"][1:]), np.dtype(detail["dtype"])
        if dtype.kind in "iu":
            arrays.append(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))
        else:
            arrays.append(rng.random(shape) < 0.2 if dtype.kind == "b" else rng.uniform(-1, 1, shape).astype(dtype))
    return arrays


def on_cpuref(graph, arrays):
    return list(nw.compile(graph, ["CpuRef"]).run(arrays).values())


@pytest.mark.parametrize("name", RUNNABLE)
def test_every_layer_is_validated_and_none_is_faulted(models, name):
    report = nw.check(nw.load(models / f"{name}.tflite"))
    assert report.verdict == "valid"
    assert not [str(finding) for finding in report.findings if finding.severity in ("error", "warning")]


def test_the_edge_tpu_operator_is_named(models):
    graph = nw.load(models / "mnist_lstm_edgetpu.tflite")
    report = nw.check(graph)
    assert not report.errors
    assert [finding.code for finding in report.findings if finding.severity == "warning"] == [nw.Code.NOT_VALIDATED]
    with pytest.raises(nw.UnsupportedError, match="edgetpu-custom-op"):
        on_cpuref(graph, [np.zeros((1, 28, 28), np.uint8)])


@pytest.mark.parametrize(("name", "batch"), [*((name, None) for name in RUNNABLE), *((name, 7) for name in TINY)])
def test_every_layer_equals_litert(models, name, batch):
    data = (models / f"{name}.tflite").read_bytes()
    interpreter, graph = reference(data, experimental_preserve_all_tensors=True), nw.load(data)
    arrays = random_inputs(interpreter, batch)
    run_litert(data, arrays, interpreter)
    details = interpreter.get_tensor_details()
    names = [detail["name"] for detail in details]
    indices = {detail["name"]: detail["index"] for detail in details if names.count(detail["name"]) == 1}
    tensors = [tensor for layer in graph.layers for tensor in layer.outputs if tensor.name in indices]
    assert len(tensors) >= 0.9 * len(graph.layers)
    exposed = attrs.evolve(graph, outputs=tuple(tensors), output_names=tuple(tensor.name for tensor in tensors))
    for tensor, ours in zip(tensors, on_cpuref(exposed, arrays), strict=True):
        theirs = interpreter.get_tensor(indices[tensor.name])
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), tensor.name
        if ours.dtype.kind == "f":
            reach = abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4 * reach, err_msg=tensor.name)
        else:
            assert np.array_equal(ours, theirs), tensor.name


@pytest.mark.parametrize("name", RUNNABLE)
def test_writing_and_reading_again_changes_no_result(models, name):
    data = (models / f"{name}.tflite").read_bytes()
    graph, arrays = nw.load(data), random_inputs(reference(data))
    assert_same(on_cpuref(nw.load(nw.to_tflite(graph)), arrays), on_cpuref(graph, arrays), tolerance=0)


def as_int8(pixels):
    return pixels.view(np.int8)[..., None].repeat(3, axis=-1)


@pytest.mark.parametrize(
    ("name", "picture", "mode", "convert", "answer"),
    [
        ("mobilenet_v2_uint8", "cat_224", "RGB", np.asarray, 286),
        ("mobilenet_v1_025_float32", "cat_224", "RGB", lambda pixels: np.float32(pixels / 127.5 - 1), 286),
        ("mnist_lstm_float32", "mnist_nine", "L", lambda pixels: np.float32(pixels / 255), 9),
        ("tiny_vww_int8", "person", "L", as_int8, 1),
        ("tiny_vww_int8", "no_person", "L", as_int8, 0),
    ],
)
def test_known_classes(models, name, picture, mode, convert, answer):
    with Image.open(models / "inputs" / f"{picture}.bmp") as image:
        pixels = np.asarray(image.convert(mode))
    (scores,) = on_cpuref(nw.load(models / f"{name}.tflite"), [convert(pixels)[None]])
    assert scores.argmax() == answer


def test_ds_cnn_gives_arm_s_expected_output(models):
    given, expected = (np.load(models / "inputs" / f"ds_cnn_int16x8_{part}.npy") for part in ("input", "output"))
    (result,) = on_cpuref(nw.load(models / "ds_cnn_int16x8.tflite"), [given.astype(np.int16)])
    np.testing.assert_array_equal(result, expected)
