"""Forms that no TFLite builtin has: the kernel against ONNX Runtime, and what is written for them against LiteRT."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import nnworkloads as nw
from tests.movement.arrays import noise
from tests.tflite.raw import assert_same, run_litert

X, IMAGE = noise((3, 4, 5), "float32"), noise((2, 8, 4, 6), "float32")
PICKS = np.array([[[-1, 0, 2], [1, -4, 1]], [[3, 3, 0], [-2, 1, 0]]])
PLACES, UPDATES = np.array([[2, -1], [0, 1], [2, 3]]), noise((3, 5), "float32", 1)


def onnx_runtime(operator, arrays, outputs=1, **attributes):
    feeds = {f"x{at}": np.asarray(array) for at, array in enumerate(arrays) if array is not None}
    names = [f"y{at}" for at in range(outputs)]
    node = helper.make_node(operator, [f"x{at}" * (x is not None) for at, x in enumerate(arrays)], names, **attributes)
    inputs = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), None) for n, x in feeds.items()
    ]
    graph = helper.make_graph([node], "test", inputs, list(map(helper.make_empty_tensor_value_info, names)))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


def graph_of(op, arrays, fed=99):
    """The first `fed` arrays are inputs, and the others constants."""
    builder = nw.GraphBuilder()
    inputs = [builder.input(f"x{at}", nw.TensorInfo(x.shape, x.dtype)) for at, x in enumerate(arrays[:fed])]
    return builder.build(builder.add_layer(op, [*inputs, *map(builder.constant, arrays[fed:])]))


def run(graph, arrays):
    return list(nw.compile(graph, ["CpuRef"]).run(arrays).values())


def assert_written_alike(graph, arrays):
    written, expected = nw.to_tflite(graph), run(graph, arrays)
    assert_same(run_litert(written, arrays), expected)
    assert_same(run(nw.load(written), arrays), expected)


def gather(kind, **parameters):
    return kind(negative_indices=True, **parameters)


SAME_INPUTS = [
    (gather(nw.GatherQueueDescriptor, axis=1), [X, PICKS], "Gather", {"axis": 1}),
    (gather(nw.GatherElementsQueueDescriptor, axis=1), [X, PICKS], "GatherElements", {"axis": 1}),
    (gather(nw.GatherNdQueueDescriptor), [X, PLACES], "GatherND", {}),
    (gather(nw.GatherNdQueueDescriptor, batch_dims=1), [X, PLACES], "GatherND", {"batch_dims": 1}),
    (gather(nw.ScatterNdQueueDescriptor), [X, PLACES, UPDATES], "ScatterND", {}),
    (gather(nw.ScatterNdQueueDescriptor, function="add"), [X, PLACES, UPDATES], "ScatterND", {"reduction": "add"}),
    (
        gather(nw.ScatterNdQueueDescriptor, axis_enabled=True, axis=-2),
        [X, PICKS, noise(PICKS.shape, "float32")],
        "ScatterElements",
        {"axis": -2},
    ),
    (nw.SpaceToDepthQueueDescriptor(block_size=2, data_layout="NCHW"), [IMAGE], "SpaceToDepth", {"blocksize": 2}),
    *(
        (
            nw.DepthToSpaceQueueDescriptor(block_size=2, data_layout="NCHW", mode=mode),
            [IMAGE],
            "DepthToSpace",
            {"blocksize": 2, "mode": mode},
        )
        for mode in ("DCR", "CRD")
    ),
]
OTHER_INPUTS = [
    *(
        (
            nw.PadQueueDescriptor(pad_list=[(0, 0), (3, 1), (0, 2)], padding_mode=mode),
            "Pad",
            [0, 3, 0, 0, 1, 2],
            {"mode": mode},
        )
        for mode in ("edge", "wrap")
    ),
    *((nw.TriluQueueDescriptor(upper=up, k=k), "Trilu", k, {"upper": up}) for up in (0, 1) for k in (-1, 2, 9)),
    (nw.BroadcastToQueueDescriptor(broadcast_to_shape=(2, 1, 1, 5), bidirectional=True), "Expand", [2, 1, 1, 5], {}),
]


@pytest.mark.parametrize(("op", "arrays", "operator", "attributes"), SAME_INPUTS, ids=[row[2] for row in SAME_INPUTS])
@pytest.mark.parametrize("fed", [1, 3])
def test_onnx_form(op, arrays, operator, attributes, fed):
    graph = graph_of(op, arrays, fed)
    assert_same(run(graph, arrays[:fed]), onnx_runtime(operator, arrays, **attributes))
    assert_written_alike(graph, arrays[:fed])


@pytest.mark.parametrize(("op", "operator", "second", "attributes"), OTHER_INPUTS, ids=[row[1] for row in OTHER_INPUTS])
def test_onnx_form_with_a_parameter(op, operator, second, attributes):
    graph = graph_of(op, [X])
    assert_same(run(graph, [X]), onnx_runtime(operator, [X, second], **attributes))
    assert_written_alike(graph, [X])


@pytest.mark.parametrize("function", ["mul", "max", "min"])
def test_scatter_reductions_that_tflite_lacks(function):
    arrays = [X, PLACES, UPDATES]
    graph = graph_of(gather(nw.ScatterNdQueueDescriptor, function=function), arrays)
    assert_same(run(graph, arrays), onnx_runtime("ScatterND", arrays, reduction=function))
    with pytest.raises(nw.UnsupportedError, match=function):
        nw.to_tflite(graph)


def test_one_hot_with_negative_indices():
    arrays = [np.array([-1, 3, -4, 0]), np.array(5, "float32"), np.array(2, "float32")]
    graph = graph_of(gather(nw.OneHotQueueDescriptor, depth=3), arrays)
    assert_same(run(graph, arrays), onnx_runtime("OneHot", [arrays[0], 3, np.array([2, 5], "float32")]))
    assert_written_alike(graph, arrays)


@pytest.mark.parametrize(
    ("op", "arrays"),
    [
        (nw.ChannelShuffleQueueDescriptor(num_groups=2, axis=1), [IMAGE]),
        (nw.ChannelShuffleQueueDescriptor(num_groups=3, axis=-1), [IMAGE]),
        (nw.PermuteQueueDescriptor(dim_mappings=(2, 0, 1)), [X]),
        (nw.ReverseV2QueueDescriptor(axes=(3, 0, 1)), [IMAGE]),
        (nw.SpaceToBatchNdQueueDescriptor(block_shape=(2, 4), pad_list=[(0, 2), (1, 1)], data_layout="NCHW"), [IMAGE]),
        (nw.BatchToSpaceNdQueueDescriptor(block_shape=(2,)), [IMAGE]),
        (nw.ConcatQueueDescriptor(fused_activation="relu_n1_to_1"), [X, X]),
        (nw.SliceQueueDescriptor(begin=(), size=()), [X[0, 0, 0, ...]]),
        (nw.MemCopyQueueDescriptor(), [X]),
        (nw.RangeQueueDescriptor(start=9, limit=1, delta=-3, dtype="float32"), []),
        (nw.ConstantQueueDescriptor(values=(1, 2**40), shape=(2, 1), dtype="int64"), []),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_armnn_form(op, arrays):
    assert_written_alike(graph_of(op, arrays), arrays)


def test_channel_shuffle_interleaves_groups():
    (y,) = nw.dispatch(
        nw.ChannelShuffleQueueDescriptor(num_groups=2), [np.arange(6, dtype="int32")], backends=["CpuRef"]
    )
    assert y.tolist() == [0, 3, 1, 4, 2, 5]


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_concat_rescales_signed_types(dtype):
    builder, arrays = nw.GraphBuilder(), [noise((200,), dtype), noise((9,), dtype)]
    inputs = [builder.input(f"x{x.size}", nw.TensorInfo(x.shape, dtype, scale=1 / x.size)) for x in arrays]
    output = nw.TensorInfo((209,), dtype, scale=0.03)
    assert_written_alike(builder.build(builder.add(nw.ConcatQueueDescriptor(), *inputs, output=output)), arrays)


@pytest.mark.parametrize(
    "op",
    [
        nw.ReshapeQueueDescriptor(target_shape=("b", -1, "a")),
        nw.SliceQueueDescriptor(begin=(1, 0, 1), size=(nw.Dim("a") - 1, "b", 2)),
        nw.StridedSliceQueueDescriptor(begin=(-1, 1), end=(-(2**63), "a"), stride=(-2, 1)),
        nw.SplitterQueueDescriptor(axis=1, sizes=(1, -1)),
        nw.PadQueueDescriptor(pad_list=[(0, "b"), (1, 0), (0, 0)]),
        nw.BroadcastToQueueDescriptor(broadcast_to_shape=("a", "a", "b", 5)),
    ],
    ids=lambda op: op.name,
)
def test_dynamic_graphs_are_written(op):
    builder = nw.GraphBuilder()
    graph = builder.build(builder.add_layer(op, [builder.input("x", nw.TensorInfo(("a", "b", 5), "float32"))]))
    assert_written_alike(graph, [X])


@pytest.mark.parametrize("linear_before_reset", [0, 1])
@pytest.mark.parametrize("time_major", [False, True])
def test_gru(linear_before_reset, time_major):
    weights, recurrent, bias = (noise(shape, "float32", 1) for shape in ((18, 5), (18, 6), (36,)))
    start = noise((4, 6), "float32", 2)
    inputs = [X, weights[None], recurrent[None], bias[None], None, start[None]]
    output, state = onnx_runtime("GRU", inputs, 2, hidden_size=6, linear_before_reset=linear_before_reset)
    order = (0, 1, 2) if time_major else (1, 0, 2)
    op = nw.GruQueueDescriptor(linear_before_reset=linear_before_reset, time_major=time_major)
    ours = nw.dispatch(op, [X.transpose(order), start, weights, recurrent, bias[:18], bias[18:]], backends=["CpuRef"])
    assert_same(ours, [state[0], output[:, 0].transpose(order)])


@pytest.mark.parametrize(("ours", "theirs"), [("tanh", "Tanh"), ("none", "Affine"), (6, "Sigmoid")])
def test_lstm_with_weights_and_states_given_at_run_time(ours, theirs):
    parts = [noise((4, *shape), "float32", 1) / 2 for shape in ((6, 5), (6, 6), (6,))]
    states = list(noise((2, 4, 6), "float32", 2))
    weights, recurrent, bias = (np.concatenate(part[[0, 3, 1, 2]])[None] for part in parts)  # ONNX's order of gates.
    inputs = [X, weights, recurrent, np.hstack([bias, 0 * bias]), None, *(state[None] for state in states)]
    functions = {
        "activations": ["Sigmoid", theirs, theirs],
        "activation_alpha": [1.0] * 2,
        "activation_beta": [0.0] * 2,
    }
    output, hidden, cell = onnx_runtime("LSTM", inputs, 3, hidden_size=6, **functions)
    arrays = [X, *states, *(gate for part in parts for gate in part)]
    graph = graph_of(nw.UnidirectionalSequenceLstmQueueDescriptor(time_major=True, activation_func=ours), arrays)
    assert_same(run(graph, arrays), [hidden[0], cell[0], output[:, 0]])
    if ours == "tanh":
        assert_written_alike(graph, arrays)
