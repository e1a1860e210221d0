"""Published models on each engine, against CpuRef."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import nnworkloads as nw

slow = pytest.mark.slow
XNNPACK, NEON = "CpuAcc.xnnpack", pytest.param("CpuAcc.armnn", marks=pytest.mark.board)
TINY = [f"tiny_{name}_int8.tflite" for name in ("kws", "vww", "resnet", "anomaly")]
FLOAT_CNNS = ["mobilenet_v1_025_float32.tflite", "face_detection_float16.tflite", "deeplabv3_float32.tflite"]
ONNX_CNNS = ["yunet_dynamic.onnx", "mobilenet_v2_128.onnx", "ppocr_v4_det.onnx"]


def inputs_for(graph, batch=1):
    rng, arrays = np.random.default_rng(0), []
    for tensor in graph.inputs:
        shape = [
            size if isinstance(size, int) else 64 if axis else batch for axis, size in enumerate(tensor.info.shape)
        ]
        dtype = tensor.info.dtype
        values = rng.integers(*dtype.range, shape) if dtype in nw.QUANTIZED else rng.uniform(-1, 1, shape)
        arrays.append(values.astype(dtype.numpy))
    return arrays


def assert_close(session, graph, inputs):
    for ours, theirs in zip(session.run(inputs).values(), nw.compile(graph, "CpuRef").run(inputs).values()):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max())


def assert_within_a_step(backend, graph, inputs):
    """Layer by layer, from the engine's own inputs to each: over a whole model, one step can grow into many."""
    tensors = tuple(graph.producers)
    values = dict(
        zip(
            tensors,
            nw.get_backend(backend).compile(nw.Graph(graph.inputs, tensors, graph.layers), nw.Options())(*inputs),
        )
    )
    values.update(zip(graph.inputs, inputs))
    for layer in graph.layers:
        part = graph.part([layer])
        (expected,) = nw.get_backend("CpuRef").compile(part, nw.Options())(*(values[t] for t in part.inputs))
        assert np.abs(values[layer.outputs[0]].astype(int) - expected).max() <= 1, layer.name


@pytest.mark.parametrize("backend", [XNNPACK, NEON])
def test_mobilenet_sees_the_cat(models, backend):
    graph = nw.load(models / "mobilenet_v2_uint8.tflite")
    cat = np.asarray(Image.open(models / "inputs" / "cat_224.bmp"))[None]
    (scores,) = nw.compile(graph, [backend]).run(cat).values()
    assert scores.argmax() == 286
    assert_within_a_step(backend, graph, [cat])


@pytest.mark.parametrize("backend", [XNNPACK, NEON])
@pytest.mark.parametrize("batch", [1, 7])
@pytest.mark.parametrize("name", TINY)
def test_a_tiny_model_runs_on_one_engine_alone(models, name, batch, backend):
    first = nw.load(models / name).inputs[0].name
    graph = nw.load(models / name, dims={f"{first}[0]": batch})
    assert len(nw.compile(graph, [backend]).plan.parts) == 1
    assert_within_a_step(backend, graph, inputs_for(graph))


@pytest.mark.parametrize("backend", [XNNPACK, NEON])
@pytest.mark.parametrize("name", FLOAT_CNNS)
def test_a_float_model_runs_on_one_engine_alone(models, name, backend):
    graph = nw.load(models / name)
    assert_close(nw.compile(graph, [backend]), graph, inputs_for(graph))


@pytest.mark.parametrize(
    "name",
    [
        FLOAT_CNNS[0],
        "mnist.onnx",
        *(pytest.param(name, marks=slow) for name in (*FLOAT_CNNS[1:], *ONNX_CNNS)),
    ],
)
def test_the_gpu_does_most_of_a_float_cnn(models, gpu, name):
    graph = nw.load(models / name)
    session = nw.compile(graph, "GpuAcc,CpuAcc,CpuRef")
    assert_close(session, graph, inputs_for(graph))
    work = [
        (part.backend.id, layer.descriptor.multiply_accumulates(layer.input_infos, layer.output_infos))
        for part in session.plan.parts
        for layer in part.graph.layers
    ]
    assert sum(count for id, count in work if id == "GpuAcc.litert") >= 0.9 * sum(count for _, count in work)
    assert all("software" in place.remark for place in session.placement if place.backend == "GpuAcc.litert")


@pytest.mark.parametrize(
    "backend",
    [
        XNNPACK,
        NEON,
        pytest.param("CpuRef.armnn", marks=pytest.mark.armnn),
        pytest.param("GpuAcc.litert", marks=slow),
    ],
)
def test_no_model_ends_the_process_or_makes_noise(request, models, backend):
    if backend == "GpuAcc.litert":
        request.getfixturevalue("gpu")
    program = """if True:
        import sys, numpy as np, nnworkloads as nw
        for path in sys.argv[2:]:
            graph = nw.load(path)
            session = nw.compile(graph, [nw.get_backend(sys.argv[1]), "CpuRef.numpy"])
            arrays = [np.ones([s if type(s) is int else 32 if a else 1 for a, s in enumerate(t.info.shape)],
                              t.info.dtype.numpy) for t in graph.inputs]
            session.run([np.ones((1, 576), "f"), np.ones((2, 1, 128), "f"), 16000] if "silero" in path else arrays)
            reasons = [reason for place in session.placement for reason in place.declined.values()]
            assert not any("failed to compile" in reason for reason in reasons), (path, set(reasons))
    """
    paths = [path for kind in ("tflite", "onnx") for path in models.glob(f"*.{kind}") if "edgetpu" not in path.name]
    child = subprocess.run([sys.executable, "-c", program, backend, *paths], capture_output=True, text=True)
    assert (child.returncode, child.stdout, child.stderr) == (0, "", "")
