"""The forms in which XNNPACK is given what it lacks, or is slow at, compute what the layers do."""

import itertools

import numpy as np
import pytest

import nnworkloads as nw
from nnworkloads.dispatch.decomposition import decomposed
from nnworkloads_litert.xnnpack_forms import adapted
from tests.onnx_import.tiny import floats
from tests.rewrites.harness import assert_close, assert_sound, kinds, random_feeds


def single(op, shapes, constants=()):
    builder = nw.GraphBuilder()
    inputs = [builder.input(f"x{number}", nw.TensorInfo(shape, "float32")) for number, shape in enumerate(shapes)]
    inputs += [builder.constant(floats(*shape, seed=number) / 2) for number, shape in enumerate(constants)]
    return builder.build(builder.add_layer(op, inputs))


def assert_same(graph, other, backend, tolerance):
    feeds = random_feeds(graph)
    expected = nw.compile(graph, "CpuRef").run(feeds).values()
    assert_close(nw.compile(other, backend, rewrite=False, threads=1).run(feeds).values(), expected, tolerance)


def assert_decomposes(graph, tolerance=0):
    parts = graph.with_layers(decomposed(graph.layers[0]))
    assert_sound(parts)
    assert_same(graph, parts, "CpuRef", tolerance)


@pytest.mark.parametrize("step", [2, 3, 5, -1, -2])
def test_a_strided_slice(step):
    for size, start in itertools.product([5, 12, 23], [0, 1, 4, -1]):
        op = nw.StridedSliceQueueDescriptor(begin=(1, start), end=(3, 0), stride=(1, step), end_mask=2)
        assert_decomposes(single(op, [(3, size, 2)]))


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "edge"])
def test_a_pad_with_parts_of_the_input(mode):
    graph = single(nw.PadQueueDescriptor(pad_list=((0, 0), (1, 2), (22, 7)), padding_mode=mode), [(2, 3, 24)])
    assert_decomposes(graph)
    assert_same(graph, graph, "CpuAcc.xnnpack", 0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"time_major": True, "clipping_thres_cell": 0.4},
        {"cifg_enabled": True, "peephole_enabled": True, "activation_func": "relu6"},
        {
            "peephole_enabled": True,
            "projection_enabled": True,
            "clipping_thres_proj": 0.3,
            "activation_func": "sigmoid",
        },
    ],
)
@pytest.mark.parametrize("leading", [(1, 1), (2, 6)])
def test_an_lstm(options, leading):
    op = nw.UnidirectionalSequenceLstmQueueDescriptor(**options)
    batch, width = leading[op.time_major], 5 if op.projection_enabled else 4
    shapes = {"input_to": (4, 3), "recurrent_to": (4, width), "projection_w": (5, 4), "projection_b": (5,), "": (4,)}
    constants = [next(shape for key, shape in shapes.items() if port.startswith(key)) for port in op.ports[3:]]
    graph = single(op, [(*leading, 3), (batch, width), (batch, 4)], constants)
    assert_decomposes(graph, 1e-5)
    assert_same(graph, graph, "CpuAcc.xnnpack", 1e-5)


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(
    ("operator", "weights", "parameters", "form"),
    [
        ("TransposeConvolution2d", (3, 2, 2, 32), {"stride_x": 2, "stride_y": 2}, "Conv+relu DepthToSpace"),
        ("TransposeConvolution2d", (3, 3, 3, 32), {"stride_x": 2, "stride_y": 2}, "TransposeConv+relu"),
        ("Convolution2d", (1, 3, 3, 32), {"pad_left": 1, "stride_y": 2}, "DepthwiseConv Reduce add+relu"),
        ("Convolution2d", (24, 3, 3, 32), {"padding": "same"}, "Conv+relu"),
    ],
)
def test_a_narrow_convolution(operator, weights, parameters, form, has_bias):
    op = getattr(nw, f"{operator}QueueDescriptor")(fused_activation="relu", **parameters)
    graph = single(op, [(2, 5, 6, 32)], [weights, weights[:1]][: 1 + has_bias])
    assert kinds(adapted(graph)).startswith(form)
    assert_same(graph, graph, "CpuAcc.xnnpack", 1e-5)


def test_the_int16_model_gives_arms_output_on_the_default_order(models):
    x, y = (np.load(models / "inputs" / f"ds_cnn_int16x8_{side}.npy") for side in ("input", "output"))
    (result,) = nw.compile(nw.load(models / "ds_cnn_int16x8.tflite")).run(x.reshape(1, -1)).values()
    np.testing.assert_array_equal(result.ravel(), y.ravel())
