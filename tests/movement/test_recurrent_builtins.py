"""The LSTMs and DetectionPostProcess against LiteRT."""

import itertools

import numpy as np
import pytest
from flatbuffers import flexbuffers

import nnworkloads as nw
from tests.movement.arrays import noise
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
    reference,
    run_litert,
)

BATCH, TIME, DEPTH, UNITS = 3, 5, 7, 16
FLAGS = list(itertools.product([False, True], repeat=4))


def lstm_inputs(kind, shape, cifg, peephole, projection, norm, cell_scale=2**-11):
    seeds, integer = itertools.count(), kind == "integer"
    # LiteRT's integer peephole runs over the output's width, so it is right only where that is the number of cells.
    width = 6 if projection and not (integer and peephole) else UNITS

    def weights(size, dtype, scale, gate=None):
        if gate == 0 and cifg:
            return None
        seed = next(seeds)
        if dtype == "float32":
            return const(noise(size, dtype, seed) / 2, dtype)
        values = np.maximum(noise(size, dtype, seed), -np.iinfo(dtype).max)  # The format rules out a weight of -128.
        return const(values // 512 if dtype == "int32" else values, dtype, scale=scale * (1 + seed / 17))

    matrix = "float32" if kind == "float" else "int8"
    vector, bias = ("int16", "int32") if integer else ("float32", "float32")
    x = fed(noise(shape, "int8"), scale=0.02, zero_point=9) if integer else fed(noise(shape, "float32"))
    state = {"dtype": "int8", "scale": 0.008, "zero_point": -5} if integer else {}
    cell = {"dtype": "int16", "scale": cell_scale} if integer else {}
    inputs = [
        x,
        *(weights((UNITS, size), matrix, 0.003, gate) for size in (DEPTH, width) for gate in range(4)),
        *(
            weights((UNITS,), vector if integer else matrix, 2e-5 if integer else 0.003, gate) if peephole else None
            for gate in range(3)
        ),
        *(weights((UNITS,), bias, 1e-4, gate) for gate in range(4)),
        weights((width, UNITS), matrix, 0.003) if projection else None,
        weights((width,), bias, 1e-4) if projection and not cifg else None,
        T((BATCH, width), variable=True, **state),
        T((BATCH, UNITS), variable=True, **cell),
        *(weights((UNITS,), vector, 2e-5, gate) if norm else None for gate in range(4)),
    ]
    intermediates = [*(T((0,), "int16", scale=3e-4 + gate * 1e-4) for gate in range(4)), T((0,), **state)]
    return inputs, [T((*shape[:-1], width), **state)], {"intermediates": intermediates if integer else ()}


def assert_same_over_runs(builtin, inputs, outputs, table, keywords, tolerance=2e-4):
    graph = assert_matches_litert(builtin, inputs, outputs, table, tolerance=tolerance, **keywords)
    data = pack(model(([operator(builtin, inputs, outputs, table, **keywords)], inputs[:1], outputs)))
    assert_keeps_state_like_litert(graph, data, inputs[0].feed, tolerance)


def assert_keeps_state_like_litert(graph, data, x, tolerance):
    session, interpreter = nw.compile(graph, ["CpuRef"]), reference(data)
    interpreter.allocate_tensors()
    results = []
    for _ in range(3):
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
        interpreter.invoke()
        results.append([interpreter.get_tensor(interpreter.get_output_details()[0]["index"])])
        assert_same(session.run([x]).values(), results[-1], tolerance)
    assert not np.array_equal(results[0], results[1])
    session.reset()
    assert_same(session.run([x]).values(), results[0], tolerance)


@pytest.mark.parametrize("kind", ["float", "hybrid", "integer"])
@pytest.mark.parametrize("flags", FLAGS, ids=lambda flags: "".join(str(int(flag)) for flag in flags))
def test_lstm(kind, flags):
    number = FLAGS.index(flags)
    time_major, clips = number % 3 == 0, {"cellClip": 1.5, "projClip": 0.7} if number % 5 < 2 else {}
    shared = {"fusedActivationFunction": 4, "asymmetricQuantizeInputs": sum(flags) % 2 == 1, **clips}
    shape = (TIME, BATCH, DEPTH) if time_major else (BATCH, TIME, DEPTH)
    inputs, outputs, keywords = lstm_inputs(kind, shape, *flags, cell_scale=2.0 ** -(9 + number % 7))
    table = options("UnidirectionalSequenceLSTMOptions", timeMajor=time_major, **shared)
    assert_same_over_runs("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, outputs, table, keywords)
    inputs, outputs, keywords = lstm_inputs(kind, (BATCH, DEPTH), *flags)
    assert_same_over_runs("LSTM", inputs, outputs, options("LSTMOptions", **shared), keywords)


@pytest.mark.parametrize("activation", [1, 2, 3])  # With none, LiteRT reads a buffer that it has not written.
def test_lstm_activations(activation):
    inputs, outputs, keywords = lstm_inputs("float", (BATCH, DEPTH), *FLAGS[0])
    assert_same_over_runs("LSTM", inputs, outputs, options("LSTMOptions", fusedActivationFunction=activation), keywords)


def test_basic_uint8_lstm():
    batch, activations, cell = 64, {"scale": 2**-7, "zero_point": 128}, {"scale": 2**-11}
    inputs = [
        fed(noise((batch, DEPTH), "uint8"), **activations),
        fed(noise((batch, UNITS), "uint8", 1), **activations),
        const(noise((4 * UNITS, DEPTH + UNITS), "uint8", 2), "uint8", scale=0.01, zero_point=120),
        const(noise((4 * UNITS,), "int32") // 64, scale=0.01 * 2**-7),
        fed(noise((batch, UNITS), "int16") // 3, **cell),
    ]
    outputs = [T((batch, UNITS), "uint8", **activations), T((batch, UNITS), "int16", **cell)]
    scratch = [T((batch, DEPTH + UNITS), "uint8", **activations), T((batch, 4 * UNITS), "int16", scale=2**-12)]
    table, feeds = options("LSTMOptions", fusedActivationFunction=4, kernelType=1), [*inputs[:2], inputs[4]]
    data = pack(model(([operator("LSTM", inputs, outputs + scratch, table, version=2)], feeds, outputs)))
    graph, arrays = nw.load(data), [tensor.feed for tensor in feeds]
    assert [layer.operator for layer in graph.layers] == ["QuantizedLstm"]
    expected = run_litert(data, arrays)
    assert_same(nw.compile(graph, ["CpuRef"]).run(arrays).values(), expected)
    assert_same(run_litert(nw.to_tflite(graph), arrays), expected)


def test_the_published_lstm_keeps_its_state(models):
    data = (models / "mnist_lstm_float32.tflite").read_bytes()
    assert_keeps_state_like_litert(nw.load(data), data, abs(noise((1, 28, 28), "float32")) / 9, 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("background", [0, 1])
@pytest.mark.parametrize(
    ("regular", "per_detection", "threshold"), [(False, 1, 0.1), (False, 2, 0.1), (True, 1, 0.1), (True, 1, 2.49)]
)
def test_detection(dtype, background, regular, per_detection, threshold):
    def tensor(make, array, scale):
        if dtype == "float32":
            return make(array)
        return make(np.clip(array / scale + 128, 0, 255).astype(dtype), scale=scale, zero_point=128)

    inputs = [
        tensor(fed, noise((1, 60, 4), "float32"), 0.03),
        tensor(fed, noise((1, 60, 3 + background), "float32", 1), 0.02),
        tensor(lambda array, **scale: const(array, dtype, **scale), 0.3 + abs(noise((60, 4), "float32", 2)) / 5, 0.01),
    ]
    custom = {
        "max_detections": 12, "max_classes_per_detection": per_detection, "num_classes": 3, "detections_per_class": 5,
        "use_regular_nms": regular, "nms_score_threshold": threshold, "nms_iou_threshold": 0.45,
        "y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0,
    }  # fmt: skip
    outputs = [T() for _ in range(4)]
    assert_matches_litert(
        "CUSTOM:TFLite_Detection_PostProcess", inputs, outputs, custom=flexbuffers.Dumps(custom), tolerance=1e-6
    )
