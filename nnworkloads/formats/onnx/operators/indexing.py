"""Operators that read or write at given positions."""

from nnworkloads.descriptors import catalog as d
from nnworkloads.descriptors.findings import Code
from nnworkloads.formats.onnx.compose import cast, gather, plain, shared, split
from nnworkloads.formats.onnx.reading import Node, reads
from nnworkloads.formats.onnx.sizes import extremes
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dtypes import DataType


@reads("Gather", keeps_scale=True)
def look_up(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    axis = node.need.axis(node.integer("axis", 0), len(x.info.shape))
    if indices.info.value is None and (ends := extremes(node.scope.draft, indices)):
        message = "index {} is outside axis {}, whose size is {expected}"
        for index, reach in ((ends[1], ends[1] + 1), (ends[0], -ends[0])):
            node.need.at_most(reach, x.info.shape[axis], Code.OUT_OF_BOUNDS, message, index, axis, tensor=indices.info)
    return gather(node, x, plain(node, indices), axis)


@reads("GatherElements")
def _gather_elements(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    return node.add(d.GatherElementsQueueDescriptor(axis=node.integer("axis", 0), negative_indices=True), x, indices)


@reads("GatherND")
def _gather_nd(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    op = d.GatherNdQueueDescriptor(batch_dims=node.integer("batch_dims", 0), negative_indices=True)
    return node.add(op, x, indices)


@reads("ScatterND", "ScatterElements", "Scatter")
def _scatter(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    function = node.choice("reduction", "none", "add", "mul", "max", "min").replace("none", "update")
    along = {} if node.op_type == "ScatterND" else {"axis": node.integer("axis", 0), "axis_enabled": True}
    op = shared(d.ScatterNdQueueDescriptor, function=function, negative_indices=True, **along)
    return node.add(op, x, indices, updates)


@reads("OneHot")
def _one_hot(node: Node, indices: Tensor, depth: Tensor, values: Tensor) -> Tensor:
    count = node.single(depth, "depth")
    count = int(count) if isinstance(count, float) and abs(count) < 2**63 else count
    node.need.shape(values.info, (2,))
    off, on = split(node, values, 0, 2)
    op = d.OneHotQueueDescriptor(depth=count, axis=node.integer("axis", -1), negative_indices=node.opset >= 11)
    return node.add(op, cast(node, indices, DataType.INT64), on, off)


@reads("Trilu", "com.microsoft.Trilu")
def _trilu(node: Node, x: Tensor, k: Tensor | None = None) -> Tensor:
    return node.add(
        d.TriluQueueDescriptor(upper=node.flag("upper", True), k=0 if k is None else node.single(k, "k")), x
    )


@reads("ReverseSequence")
def _reverse_sequence(node: Node, x: Tensor, lengths: Tensor) -> Tensor:
    time, batch = node.integer("time_axis", 0), node.integer("batch_axis", 1)
    return node.add(d.ReverseSequenceQueueDescriptor(sequence_axis=time, batch_axis=batch), x, lengths)
