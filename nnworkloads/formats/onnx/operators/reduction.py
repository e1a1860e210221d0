"""Reductions, running sums and rankings."""

from nnworkloads.descriptors import catalog as d
from nnworkloads.formats.onnx.branching import counts
from nnworkloads.formats.onnx.compose import binary, cast, compare, reduce, reshape, select, shared, unary, widened
from nnworkloads.formats.onnx.reading import Node, Results, reads
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dtypes import FLOATS, DataType


def _axes(node: Node, x: Tensor, given: Tensor | None) -> list[int]:
    axes = node.integers("axes", ()) if given is None else node.ints(given, "axes")
    is_noop = node.flag("noop_with_empty_axes")
    rank = len(x.info.shape)
    return sorted({node.need.axis(axis, rank) for axis in axes}) if axes or is_noop else list(range(rank))


@reads("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")
def _reduce(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return reduce(node, node.op_type.removeprefix("Reduce"), x, _axes(node, x, axes), node.flag("keepdims", True))


@reads("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp")
def _reduce_function(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
    kind, over, keep = node.op_type.removeprefix("Reduce"), _axes(node, x, axes), node.flag("keepdims", True)
    needs_floats = x.info.dtype not in FLOATS and kind not in ("L1", "SumSquare")
    y = cast(node, x, DataType.FLOAT64) if needs_floats else widened(node, x)
    if kind == "LogSumExp":
        peak = reduce(node, "max", y, over)
        peak = select(node, compare(node, "less", unary(node, "abs", peak), float("inf")), peak, 0)
        total = reduce(node, "sum", unary(node, "exp", binary(node, "sub", y, peak)), over, keep)
        y = binary(node, "add", unary(node, "log", total), reshape(node, peak, total.info.shape))
    elif kind == "LogSum":
        y = unary(node, "log", reduce(node, "sum", y, over, keep))
    else:
        y = reduce(node, "sum", unary(node, "abs", y) if kind == "L1" else binary(node, "mul", y, y), over, keep)
        y = unary(node, "sqrt", y) if kind == "L2" else y
    return cast(node, y, x.info.dtype)


@reads("ArgMax", "ArgMin")
def _arg(node: Node, x: Tensor) -> Tensor:
    op = shared(
        d.ArgMinMaxQueueDescriptor,
        function=node.op_type.removeprefix("Arg"),
        axis=node.integer("axis", 0),
        keep_dims=node.flag("keepdims", True),
        select_last_index=node.flag("select_last_index"),
        output_type=DataType.INT64,
    )
    return node.add(op, x)


@reads("CumSum")
def _cum_sum(node: Node, x: Tensor, axis: Tensor) -> Tensor:
    node.length(1, axis=(axes := node.ints(axis, "axis")))
    op = d.CumSumQueueDescriptor(axis=axes[0], exclusive=node.flag("exclusive"), reverse=node.flag("reverse"))
    return node.add(op, x)


@reads("TopK")
def _top_k(node: Node, x: Tensor, k: Tensor | None = None) -> Results:
    node.ignore("sorted")  # Without it, any order will do.
    node.length(1, K=(wanted := (node.integer("k"),) if k is None else counts(node, k, "K")))
    axis, largest = node.integer("axis", -1), node.flag("largest", True)
    return node.add_layer(
        d.TopKQueueDescriptor(k=wanted[0], axis=axis, largest=largest, output_type=DataType.INT64), [x]
    )
