"""Holds a rewritten graph to the one that it came from."""

import numpy as np
from attrs import evolve

import nnworkloads as nw
from nnworkloads.dispatch.plan import simplified
from tests.onnx_import import tiny


def kinds(graph):
    """A word for each layer: its function or operation if it has one, then its fused activation."""

    def kind(layer):
        given = layer.descriptor.parameters
        name = str(given.get("function") or given.get("operation") or layer.operator)
        return name if given.get("fused_activation", "none") == "none" else f"{name}+{given['fused_activation']}"

    return " ".join(map(kind, graph.layers)).replace("Convolution2d", "Conv")


def assert_sound(graph):
    """Every rule holds, run afresh, and every tensor is made before it is read."""
    assert nw.check(evolve(graph, layers=tuple(map(evolve, graph.layers)))).verdict != "invalid"
    known = {*graph.inputs, *(state.tensor for state in graph.state)}
    for layer in graph.layers:
        assert all(tensor in known or tensor.info.value is not None for tensor in layer.inputs)
        assert known.isdisjoint(layer.outputs)
        known.update(layer.outputs)
    assert all(tensor in known or tensor.info.value is not None for tensor in graph.results)


def assert_close(actual, expected, tolerance):
    """`tolerance` is a share of an output's greatest finite magnitude."""
    for ours, theirs in zip(actual, expected, strict=True):
        room = tolerance * float(abs(theirs[np.isfinite(theirs)].astype(float)).max(initial=0))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=room, strict=True)


def random_feeds(graph):
    return {t.name: 3 * tiny.floats(*t.info.shape, seed=number) for number, t in enumerate(graph.inputs)}


def rewritten(graph, feeds=None, tolerance=2e-5, **options):
    """The graph that CpuRef runs, once its results have been found to be those without rewrites."""
    feeds = feeds or random_feeds(graph)
    session = nw.compile(graph, ["CpuRef"], **options)
    expected = nw.compile(graph, ["CpuRef"], rewrite=False).run(feeds)
    assert_close(session.run(feeds).values(), expected.values(), tolerance)
    assert_sound(session.plan.graph)
    assert_sound(simplified(graph))  # With its dims left symbolic, as a check against a target sees it.
    return session.plan.graph


def from_onnx(text, feeds=None, tolerance=2e-5, **constants):
    """What is left of a model, which also agrees with ONNX Runtime. A tuple is the shape of a random constant."""
    arrays = {
        name: tiny.floats(*value, seed=number) if isinstance(value, tuple) else value
        for number, (name, value) in enumerate(constants.items())
    }
    proto = tiny.model(text, **{name: np.float32(v) if isinstance(v, float) else v for name, v in arrays.items()})
    graph = tiny.load(proto)
    feeds = feeds or random_feeds(graph)
    expected = tiny.runtime(proto).run(None, feeds)
    assert_close(nw.compile(graph, threads=1).run(feeds).values(), expected, tolerance)
    return kinds(rewritten(graph, feeds, tolerance))
