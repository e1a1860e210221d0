"""The elements that a graph knows before a run are those that the kernels compute."""

import numpy as np
import pytest

import nnworkloads as nw
from nnworkloads.shapes.dims import substitute
from nnworkloads_cpuref.kernels import KERNELS

A, B = nw.Dim("a"), nw.Dim("b")
SHAPE, ROWS, SIGNED, TRUTHS = "shape", "rows", "signed", "truths"


def binary(operation):
    return nw.ElementwiseBinaryQueueDescriptor(operation=operation)


def last_layer(op, inputs, dtype="int64"):
    """Applies `op` to constants, and to tensors computed from the shape [a, b, 6, 1]."""
    builder = nw.GraphBuilder()
    shape = builder.add(nw.ShapeQueueDescriptor(dtype=dtype), builder.input("x", nw.TensorInfo((A, B, 6, 1), "bool")))
    three = builder.constant(3, dtype)
    known = {
        SHAPE: shape,
        ROWS: builder.add(nw.ReshapeQueueDescriptor(target_shape=(2, 2)), shape),
        SIGNED: builder.add(binary("sub"), shape, three),
        TRUTHS: builder.add(nw.ComparisonQueueDescriptor(operation="less"), shape, three),
    }
    tensors = [known[x] if isinstance(x, str) else builder.constant(x, getattr(x, "dtype", dtype)) for x in inputs]
    graph = builder.build(builder.add_layer(op, tensors))
    assert nw.check(graph).verdict == "valid"
    return graph.layers[-1]


def at(tensor, sizes):
    elements = tensor.info.value if tensor.elements is None else tensor.elements
    values = [x.holds(sizes) if isinstance(x, nw.Condition) else substitute(x, sizes) for x in elements.flat]
    return np.array(values, tensor.info.dtype.numpy).reshape(elements.shape)


KNOWN = [
    *((binary(name), [SIGNED, SHAPE]) for name in ("add", "sub", "mul", "maximum", "minimum")),
    *(
        (binary(name), [SIGNED, divisor])
        for name in ("div", "floor_div", "floor_mod", "truncate_mod")
        for divisor in (SHAPE, 2, -2)
    ),
    *((nw.ElementwiseUnaryQueueDescriptor(operation=name), [SIGNED]) for name in ("neg", "abs", "sign")),
    *((nw.ComparisonQueueDescriptor(operation=name), [SHAPE, [2, 2, 6, 2]]) for name in nw.ComparisonOperation),
    *(
        (nw.LogicalBinaryQueueDescriptor(operation=name), [TRUTHS, np.array([[True], [False]])])
        for name in nw.LogicalBinaryOperation
    ),
    (nw.ElementwiseUnaryQueueDescriptor(operation="logical_not"), [TRUTHS]),
    *((nw.ReduceQueueDescriptor(reduce_operation=name, v_axis=[0]), [ROWS]) for name in ("sum", "prod", "max", "min")),
    (nw.ReduceQueueDescriptor(reduce_operation="prod"), [SHAPE]),
    (nw.ReduceQueueDescriptor(reduce_operation="all"), [TRUTHS]),
    (nw.CastQueueDescriptor(output_type="int32"), [SIGNED]),
    (nw.CastQueueDescriptor(output_type="bool"), [SIGNED]),
    (nw.CastQueueDescriptor(output_type="int8"), [np.array([True, False])]),
    (nw.SelectQueueDescriptor(), [np.array([True, False, False, True]), SHAPE, 1]),
    (nw.GatherQueueDescriptor(negative_indices=True), [SHAPE, -3]),
    (nw.GatherQueueDescriptor(axis=1), [ROWS, [[1, 0, 1]]]),
    (nw.SliceQueueDescriptor(begin=[1], size=[2]), [SHAPE]),
    (nw.StridedSliceQueueDescriptor(begin=[1], end=[2], shrink_axis_mask=1), [SHAPE]),
    (nw.StridedSliceQueueDescriptor(begin=[-1], end=[-9], stride=[-2]), [SHAPE]),
    (nw.SplitterQueueDescriptor(sizes=[1, -1, 1]), [SHAPE]),
    (nw.SplitterQueueDescriptor(count=2, axis=-1), [ROWS]),
    (nw.UnstackQueueDescriptor(), [SHAPE]),
    (nw.ConcatQueueDescriptor(), [[-1], SHAPE]),
    (nw.StackQueueDescriptor(axis=-1), [SHAPE, SIGNED]),
    (nw.TransposeQueueDescriptor(dim_mappings=[1, 0]), [ROWS]),
    (nw.ReverseV2QueueDescriptor(axes=[0]), [SHAPE]),
    (nw.PadQueueDescriptor(pad_list=[(1, 2)], pad_value=7), [SHAPE]),
    (nw.TileQueueDescriptor(multiples=[2]), [SHAPE]),
    (nw.BroadcastToQueueDescriptor(broadcast_to_shape=[2, 4]), [SHAPE]),
    (nw.FillQueueDescriptor(value=3, shape=[2], dtype="int32"), []),
    (nw.RangeQueueDescriptor(start=A, limit=A + 5, delta=2), []),
    (nw.ConstantQueueDescriptor(values=[A * B, 2]), []),
    (nw.RankQueueDescriptor(), [ROWS]),
]


@pytest.mark.parametrize(("op", "inputs"), KNOWN, ids=[op.name for op, _ in KNOWN])
def test_elements_equal_the_kernels(op, inputs):
    layer = last_layer(op, inputs)
    for sizes in ({"a": 1, "b": 2}, {"a": 3, "b": 8}):
        bound = nw.Layer(layer.name, layer.descriptor.bind(sizes), layer.inputs, layer.outputs)
        results = KERNELS[type(op)](bound)(*(at(tensor, sizes) for tensor in layer.inputs))
        for tensor, result in zip(layer.outputs, results if isinstance(results, list) else [results], strict=True):
            np.testing.assert_array_equal(at(tensor, sizes), result, strict=True)


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        (binary("mul"), [SHAPE, 2**30]),
        (binary("div"), [6, SIGNED]),
        (binary("power"), [SHAPE, 2]),
        (nw.ElementwiseBinaryQueueDescriptor(fused_activation="relu"), [SIGNED, SIGNED]),
        (nw.CastQueueDescriptor(output_type="uint8"), [SHAPE]),
        (nw.CastQueueDescriptor(output_type="uint32"), [SIGNED]),
        (nw.CastQueueDescriptor(output_type="float32"), [SHAPE]),
        (nw.SelectQueueDescriptor(), [TRUTHS, SHAPE, 1]),
        (nw.GatherQueueDescriptor(), [np.arange(9), SHAPE]),
        (nw.TileQueueDescriptor(multiples=[100]), [SHAPE]),
        (nw.TileQueueDescriptor(multiples=[2**31, 0]), [ROWS]),
    ],
)
def test_what_is_in_doubt_stays_unknown(op, inputs):
    assert last_layer(op, inputs, "int32").outputs[0].elements is None
