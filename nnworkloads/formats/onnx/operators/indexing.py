"""Operators that read or write at given positions."""

from nnworkloads.descriptors import catalog as d
from nnworkloads.descriptors.findings import Code
from nnworkloads.formats.onnx.branching import measured
from nnworkloads.formats.onnx.compose import (
    along,
    binary,
    broadcast_to,
    cast,
    concat,
    count_up,
    cut,
    gather,
    insert_axis,
    of_sizes,
    plain,
    reduce,
    reshape,
    shape_in_run,
    shared,
    split,
)
from nnworkloads.formats.onnx.reading import Node, reads
from nnworkloads.formats.onnx.sizes import extremes
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dims import minimum
from nnworkloads.shapes.dtypes import DataType


@reads("Gather", keeps_scale=True)
def _gather(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    return picked(node, x, indices, node.integer("axis", 0))


def picked(node: Node, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """A Gather whose indices, if they are counted, are held to the axis."""
    axis = node.need.axis(axis, len(x.info.shape))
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
    by_axis = {} if node.op_type == "ScatterND" else {"axis": node.integer("axis", 0), "axis_enabled": True}
    op = shared(d.ScatterNdQueueDescriptor, function=function, negative_indices=True, **by_axis)
    return node.add(op, x, indices, updates)


def _chosen(node: Node, x: Tensor) -> Tensor:
    """The flat positions of the elements that are not zero, in order."""
    origin, _ = node.scope.draft.origins.get(x, (None, ()))
    if isinstance(origin, d.FillQueueDescriptor) and origin.value:  # Before Range existed, exporters counted so.
        return count_up(node, 0, x.info.size)
    flat = reshape(node, x, (x.info.size,))
    marks = cast(node, cast(node, flat, DataType.BOOL), DataType.INT32)
    (count,) = measured(node, lambda: reduce(node, "sum", marks, [0]))
    op = d.TopKQueueDescriptor(k=count, output_type=DataType.INT64)
    return node.add_layer(op, [marks])[1]


@reads("NonZero", since=9)
def _non_zero(node: Node, x: Tensor) -> Tensor:
    if not (shape := x.info.shape):
        node.refuse("a scalar input, on which ONNX and ONNX Runtime differ,")
    positions = insert_axis(node, _chosen(node, x), 0)
    extents = binary(node, "maximum", insert_axis(node, shape_in_run(node, x), 1), 1)
    rows: list[Tensor] = []
    for axis in reversed(range(1, len(shape))):
        extent = cut(node, extents, 0, axis, 1)
        rows.insert(0, binary(node, "floor_mod", positions, extent))
        positions = binary(node, "div", positions, extent)
    return concat(node, [positions, *rows], 0)


@reads("Compress", since=9)
def _compress(node: Node, x: Tensor, condition: Tensor) -> Tensor:
    node.need.rank(condition.info, 1)
    node.need.dtype(condition.info, (DataType.BOOL,))
    if (axis := node.integer("axis", None)) is None:
        x, axis = reshape(node, x, (x.info.size,)), 0
    axis = node.need.axis(axis, len(x.info.shape))
    return gather(
        node, x, _chosen(node, cut(node, condition, 0, 0, minimum(condition.info.size, x.info.shape[axis]))), axis
    )


@reads("TensorScatter", since=24)
def _tensor_scatter(node: Node, cache: Tensor, update: Tensor, starts: Tensor | None = None) -> Tensor:
    shape, is_circular = cache.info.shape, node.choice("mode", "linear", "circular") == "circular"
    if not (axis := node.need.axis(node.integer("axis", -2), len(shape))):
        node.need.abandon(Code.AXIS, "axis 0 is the batch")
    node.need.rank(update.info, len(shape))
    node.need.shape(update.info, (*shape[:axis], steps := update.info.shape[axis], *shape[axis + 1 :]))
    node.need.at_most(steps, shape[axis], Code.OUT_OF_BOUNDS, "{actual} steps do not fit a cache of {expected}")
    places = along(node, count_up(node, 0, steps), axis, len(shape))
    if starts is not None:
        node.need.shape(starts.info, shape[:1])
        places = binary(node, "add", places, along(node, starts, 0, len(shape)))
    if is_circular:
        places = binary(node, "floor_mod", places, of_sizes(node, [shape[axis]], ()))
    return written(node, cache, places, update, axis)


def written(node: Node, cache: Tensor, places: Tensor, update: Tensor, axis: int) -> Tensor:
    """The cache with the update at some places along an axis, which broadcast to the update's shape."""
    op = shared(d.ScatterNdQueueDescriptor, axis=axis, axis_enabled=True)
    return node.add(op, cache, broadcast_to(node, places, update.info.shape), update)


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
