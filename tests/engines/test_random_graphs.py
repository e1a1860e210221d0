"""Small random graphs whose tensors are split, joined, read twice or left unread, which trips engines' optimisers."""

import random

import numpy as np
import pytest

import nnworkloads as nw

KINDS = (
    ["split"] * 2 + ["concat"] * 3 + ["tanh", "copy", "reshape", "transpose", "add", "scale", "conv", "pad", "slice"]
)


def random_layer(draw, builder, tensors):
    """The outputs of a layer that reads one of the latest tensors."""
    x, kind, axis = draw.choice(tensors[-3:]), draw.choice(KINDS), draw.randrange(4)
    shape, free = x.info.shape, {axis} if kind == "concat" else set()
    other = draw.choice([t for t in tensors if all(t.info.shape[a] == shape[a] for a in {0, 1, 2, 3} - free)])
    begin = [int(a == axis and shape[a] > 1) for a in range(4)]
    weights = np.cos(np.arange(shape[3] ** 2)).reshape(shape[3], 1, 1, shape[3])
    op, *inputs = {
        "split": (nw.SplitterQueueDescriptor(axis=axis, count=2 - shape[axis] % 2), x),
        "concat": (nw.ConcatQueueDescriptor(axis=axis), *draw.sample([x, other], 2)),
        "tanh": (nw.ActivationQueueDescriptor(function="tanh"), x),
        "copy": (nw.MemCopyQueueDescriptor(), x),
        "reshape": (nw.ReshapeQueueDescriptor(target_shape=draw.sample(shape, 4)), x),
        "transpose": (nw.TransposeQueueDescriptor(dim_mappings=draw.sample(range(4), 4)), x),
        "add": (nw.AdditionQueueDescriptor(), x, other),
        "scale": (nw.MultiplicationQueueDescriptor(), x, builder.constant(weights[0, 0, 0], "float32")),
        "conv": (nw.Convolution2dQueueDescriptor(), x, builder.constant(weights, "float32")),
        "pad": (nw.PadQueueDescriptor(pad_list=[(0, 2 * (a == axis)) for a in range(4)]), x),
        "slice": (nw.SliceQueueDescriptor(begin=begin, size=[n - b for n, b in zip(shape, begin)]), x),
    }[kind]
    return builder.add_layer(op, inputs)


def random_graph(seed):
    draw, builder = random.Random(seed), nw.GraphBuilder()
    tensors = [builder.input("x", nw.TensorInfo(draw.choices((1, 2, 4), k=4), "float32"))]
    for _ in range(draw.randint(2, 6)):
        tensors += random_layer(draw, builder, tensors)
    return builder.build([*(tensor for tensor in tensors[1:-1] if draw.random() < 0.2), tensors[-1]])


@pytest.mark.parametrize(
    ("id", "count"),
    [
        ("CpuAcc.xnnpack", 200),
        pytest.param("GpuAcc.litert", 500, marks=pytest.mark.slow),
        pytest.param("CpuRef.armnn", 300, marks=pytest.mark.armnn),
        pytest.param("CpuAcc.armnn", 100, marks=pytest.mark.board),
    ],
)
def test_an_engine_agrees_with_the_reference(request, id, count):
    if id == "GpuAcc.litert":
        request.getfixturevalue("gpu")
    backends, tried = (nw.get_backend(id), nw.get_backend("CpuRef.numpy")), 0
    for seed in range(count):
        graph = random_graph(seed)
        if not any(map(backends[0].declines, graph.layers)):
            x = np.random.default_rng(seed).normal(size=graph.inputs[0].info.shape).astype(np.float32)
            for pair in zip(*(backend.compile(graph, nw.Options(threads=1))(x) for backend in backends), strict=True):
                np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-4, err_msg=f"seed {seed}")
            tried += 1
    assert tried > count / 2
