"""Dynamic shapes through the public interface: known answers, and random networks against their static twins."""

import sys
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings

import nnworkloads as nw
from tests.shapes.formulas import randoms

a, b, c, N, H, W = map(nw.Dim, "abcNHW")


def f32(*shape):
    return nw.TensorInfo(shape, "float32")


def graph_of(op, *infos):
    builder = nw.GraphBuilder()
    inputs = [builder.input(f"x{index}", info) for index, info in enumerate(infos)]
    return builder.build({"y": builder.add(op, *inputs)})


@pytest.mark.parametrize(
    ("op", "inputs", "shape", "conditions"),
    [
        (nw.Convolution2dQueueDescriptor(), [(N, H, W, 3), (8, 3, 3, 3)], (N, H - 2, W - 2, 8), ["H >= 3", "W >= 3"]),
        (nw.ConcatQueueDescriptor(axis=-1), [(a, b, c), (a, b, c)], (a, b, 2 * c), []),
        (nw.ConcatQueueDescriptor(axis=0), [(5, 2), (N, 2)], (N + 5, 2), []),
        (nw.ReshapeQueueDescriptor(target_shape=(-1, 6)), [(a, b, 2, 3)], (a * b, 6), []),
        (nw.ReshapeQueueDescriptor(target_shape=(a, -1, 6)), [(a * b, 6)], (a, b, 6), []),
        (nw.AdditionQueueDescriptor(), [("n",), (4,)], (4,), ["n in {1, 4}"]),
        (nw.ConcatQueueDescriptor(axis=0), [(None, 2), (None, 2)], (None, 2), []),
    ],
)
def test_known_answers(op, inputs, shape, conditions):
    infos = [f32(*given) for given in inputs]
    assert op.infer(infos) == (f32(*shape),)
    report = op.check(nw.WorkloadInfo(infos, [f32(*shape)]))
    assert [str(condition) for condition in report.conditions] == conditions
    assert report.verdict == ("conditional" if conditions else "valid")


def test_one_session_concatenates_at_any_size():
    session = nw.compile(graph_of(nw.ConcatQueueDescriptor(axis=-1), f32(a, b, c), f32(a, b, c)))
    for shape in [(1, 2, 5), (3, 1, 2), (2, 4, 1)]:
        x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        np.testing.assert_array_equal(session.run({"x0": x, "x1": -x})["y"], np.concatenate([x, -x], -1))


def test_both_sizes_of_a_broadcast_run_and_no_other():
    session = nw.compile(graph_of(nw.AdditionQueueDescriptor(), f32("n"), f32(4)))
    four = np.arange(4, dtype=np.float32)
    for x in (four[1:2], four):
        np.testing.assert_array_equal(session.run({"x0": x, "x1": four})["y"], x + four)
    with pytest.raises(nw.InvalidArgumentError, match=r"n in \{1, 4\}"):
        session.run({"x0": four[:2], "x1": four})


def convolution_chain(length):
    builder = nw.GraphBuilder()
    x, weights = builder.input("x", f32(N, H, W, 1)), builder.constant(np.ones((1, 3, 3, 1), np.float32))
    for _ in range(length):
        x = builder.add(nw.Convolution2dQueueDescriptor(stride_x=2, stride_y=2), x, weights)
    return nw.check(builder.build(x))


def test_the_work_grows_in_line_with_a_chain_of_strided_convolutions():
    def calls(length):
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            report = convolution_chain(length)
        finally:
            sys.setprofile(None)
        assert report.conditions == tuple(nw.at_most(2 ** (length + 1) - 1, dim) for dim in (H, W))
        return len(events)

    assert calls(200) < 11 * calls(20)


def random_network(rng, shape):
    """The same layers for any input shape, given a generator in the same state."""
    builder = nw.GraphBuilder()
    tensors = [builder.input("x", f32(*shape))]
    for _ in range(rng.randint(2, 9)):
        x, other = tensors[-1], rng.choice(tensors)
        kernel, stride = rng.randint(1, 3), rng.randint(1, 3)
        window = {"stride_y": stride, "stride_x": rng.randint(1, 2), "padding": rng.choice(["same", "valid"])}
        rounding = rng.choice(["floor", "ceiling"])
        weights = builder.constant(np.ones((1, kernel, kernel, 1), np.float32))
        op, *inputs = rng.choice(
            [
                (nw.Convolution2dQueueDescriptor(**window), x, weights),
                (nw.TransposeConvolution2dQueueDescriptor(**window), x, weights),
                (
                    nw.Pooling2dQueueDescriptor(
                        pool_height=kernel, pool_width=2, output_shape_rounding=rounding, **window
                    ),
                    x,
                ),
                (nw.AdditionQueueDescriptor(), x, other),
                (nw.ConcatQueueDescriptor(axis=rng.randint(1, 2)), x, other),
                (nw.ReshapeQueueDescriptor(target_shape=(1, -1, kernel, 1)), x),
                (nw.SliceQueueDescriptor(begin=(0, stride, 0, 0), size=(1, kernel, kernel, 1)), x),
                (nw.TransposeQueueDescriptor(dim_mappings=(0, 2, 1, 3)), x),
            ]
        )
        tensors.append(builder.add(op, *inputs))
    return builder.build(tensors[-1])


@settings(max_examples=40, deadline=None)
@given(randoms)
def test_a_random_network_agrees_with_its_static_twins(rng):
    state, bounds = rng.getstate(), rng.choice([(None, None), (4, 19)])
    tried = list(product(rng.sample(range(4, 20), 5), rng.sample(range(4, 20), 4)))

    def network(height, width):
        rng.setstate(state)
        return random_network(rng, (1, height, width, 1))

    graph = network(nw.Dim("h", *bounds), nw.Dim("w", *bounds))
    report = nw.check(graph)
    for height, width in tried:
        sizes, twin = {"h": height, "w": width}, network(height, width)
        works = nw.check(twin).verdict == "valid"
        assert report.holds_for(sizes) == works
        assert not works or graph.outputs[0].info.bind(sizes) == twin.outputs[0].info
        assert works or bounds[0] is None or report.verdict == "invalid"
    for error in report.errors:
        sizes = {"h": 4, "w": 4, **(error.sizes or {})}
        assert nw.check(network(sizes["h"], sizes["w"])).verdict == "invalid"


def test_a_repeated_descriptor_is_judged_by_each_layers_own_inputs():
    builder, gather = nw.GraphBuilder(), nw.GatherQueueDescriptor()
    x, y = (builder.input(name, nw.TensorInfo(["n"], "float32")) for name in "xy")
    relu = nw.ActivationQueueDescriptor(function="relu")
    picked = [builder.add(gather, x, builder.constant(np.int32([index]))) for index in (2, 6, 2)]
    assert list(map(str, nw.check(builder.build(picked)).conditions)) == ["n >= 7"]
    faulty = builder.add(gather, builder.add(relu, x), builder.add(relu, y, name="indices"))
    assert [error.tensor for error in nw.check(builder.build(faulty)).errors] == ["indices"]
