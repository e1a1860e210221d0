"""Rewritten layers answer to the names of the model, and go where the user's order says."""

import numpy as np
import pytest

import nnworkloads as nw
from nnworkloads.dispatch.plan import simplified
from nnworkloads.graph.rewrites import optimize
from tests.core.graphs import Picky, accumulator, floats
from tests.onnx_import import tiny
from tests.rewrites.harness import assert_close, kinds, random_feeds, rewritten


class Only(Picky):
    """Takes the operators with the given names."""

    def declines(self, layer):
        return [] if layer.operator in self.names else [f"it lacks {layer.operator}"]


@pytest.fixture
def block():
    text = "g (float[1, 2, 4, 4] x) => (y) { [conv] a = Conv(x, w) [scale] b = Mul(a, k) [relu] y = Relu(b) }"
    return tiny.load(tiny.model(text, w=tiny.floats(3, 2, 2, 2), k=np.float32(2)))


def placed(graph, backends, **options):
    session, feeds = nw.compile(graph, backends, **options), random_feeds(graph)
    assert_close(session.run(feeds).values(), nw.compile(graph, "CpuRef", rewrite=False).run(feeds).values(), 1e-5)
    return {place.layer: place.backend for place in session.placement}


def test_a_fused_layer_stands_for_all_of_its_nodes(block):
    layers = rewritten(block).layers
    assert [(layer.name, layer.sources) for layer in layers if layer.sources] == [("conv", (0, 1, 2))]
    assert placed(block, None) == dict.fromkeys(["conv", "scale", "relu"], "CpuAcc.xnnpack")


def test_a_pinned_layer_is_left_alone(block):
    assert kinds(rewritten(block, pin={"scale": "CpuRef"})) == "Transpose Conv Transpose mul relu"
    assert placed(block, None, pin={"relu": "CpuRef"})["scale"] == "CpuAcc.xnnpack"


def test_a_backend_keeps_the_layers_that_it_takes(block):
    expected = {"conv": "CpuRef.numpy", "scale": "CpuRef.numpy", "relu": "npu"}
    assert placed(block, [Only("npu", ["Activation"]), "CpuRef"]) == expected
    table = nw.SupportTable.parse('format = 1\n[[rule]]\noperators = ["Activation"]')
    assert [layer.status for layer in nw.check_target(block, table).layers] == ["declined", "declined", "supported"]


def test_a_model_runs_as_it_is_if_no_backend_has_what_a_rewrite_adds(block):
    npu = Only("npu", ["Convolution2d", "ElementwiseBinary", "Activation"])
    assert set(placed(block, [npu]).values()) == {"npu"}


def test_a_graph_that_needs_nothing_is_not_rebuilt(models):
    graph = simplified(nw.load(models / "mobilenet_v2_uint8.tflite"), rewrite=False)
    assert optimize(graph) is graph


def test_the_next_state_is_still_made():
    graph = accumulator()
    relu = nw.Layer("relu", nw.ActivationQueueDescriptor(function="relu"), graph.outputs, (nw.Tensor("z", floats(2)),))
    session = nw.compile(nw.Graph(graph.inputs, relu.outputs, (*graph.layers, relu), state=graph.state), "CpuRef")
    results = [session.run({"x": np.float32([-15, 1])})["z"], session.run({"x": np.float32([6, 1])})["z"]]
    np.testing.assert_array_equal(results, [[0, 11], [1, 12]])


def test_a_long_chain_folds_into_one_layer_without_recursion():
    builder, flip = nw.GraphBuilder(), nw.TransposeQueueDescriptor(dim_mappings=(1, 2, 0))
    x = builder.input("x", floats(2, 3, 4))
    for _ in range(3001):
        x = builder.add(flip, x)
    assert kinds(simplified(builder.build(x))) == "Transpose"


@pytest.mark.parametrize("name", ["mnist", "mobilenet_v2_128", "ppocr_v4_det", "yunet_dynamic", "shufflenet_v2_int8"])
def test_published_models_are_one_partition(models, name):
    graph = nw.load(models / f"{name}.onnx")
    assert [part.backend.id for part in nw.compile(graph, threads=1).plan.parts] == ["CpuAcc.xnnpack"]
    assert nw.check_target(graph, "CpuAcc.xnnpack").share == 1
