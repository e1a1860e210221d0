"""Operators that cut tensors apart, or build larger ones."""

import numpy as np

from nnworkloads.descriptors import catalog as d
from nnworkloads.descriptors.findings import Code
from nnworkloads.formats.onnx.branching import counts, is_late, measured
from nnworkloads.formats.onnx.compose import (
    binary,
    broadcast_to,
    cast,
    compare,
    concat,
    cut,
    gather,
    plain,
    reshape,
    retyped,
    select,
    shape_in_run,
    split,
)
from nnworkloads.formats.onnx.reading import Ints, Node, Results, reads
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dims import Shape, Size, ceil_div, maximum
from nnworkloads.shapes.dtypes import INTEGERS, DataType


@reads("Slice", keeps_scale=True)
def _slice(
    node: Node,
    x: Tensor,
    starts: Tensor | None = None,
    ends: Tensor | None = None,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    if starts and ends and (is_late(node, starts) or is_late(node, ends)):
        return _slice_in_run(node, x, starts, ends, axes, steps)
    firsts = node.integers("starts") if starts is None else node.sizes(starts, "starts")
    lasts = node.integers("ends") if ends is None else node.sizes(ends, "ends")
    node.length(len(firsts), ends=lasts)
    return _sliced(node, x, firsts, lasts, *_directions(node, x, len(firsts), axes, steps))


def _directions(node: Node, x: Tensor, count: int, axes: Tensor | None, steps: Tensor | None) -> tuple[list[int], Ints]:
    which = node.integers("axes", range(count)) if axes is None else node.ints(axes, "axes")
    strides = (1,) * count if steps is None else node.ints(steps, "steps")
    node.length(count, axes=which, steps=strides)
    return node.axes(which, len(x.info.shape)), strides


def _slice_in_run(
    node: Node, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None, steps: Tensor | None
) -> Tensor:
    (count,) = node.static([starts.info.size], "number of starts")
    node.need.dtype(starts.info, INTEGERS)
    node.need.same_type(starts.info, ends.info)
    node.need.shape(ends.info, starts.info.shape)
    node.need.at_most(count, len(x.info.shape), Code.PARAMETER_LENGTH, "{actual} starts are more than {expected} axes")
    node.need.stop_if_failed()
    which, strides = _directions(node, x, count, axes, steps)
    if min(strides, default=1) < 0:
        node.refuse("a negative step with starts or ends that are known only during a run")

    def places() -> Tensor:
        given = cast(node, concat(node, [reshape(node, each, (count,)) for each in (starts, ends)], 0), DataType.INT64)
        extents = gather(node, shape_in_run(node, x), node.constant(np.array(which * 2, np.int64)))
        given = select(node, compare(node, "less", given, 0), binary(node, "add", given, extents), given)
        return binary(node, "minimum", binary(node, "maximum", given, 0), extents)

    found = measured(node, places)
    return _sliced(node, x, found[:count], found[count:], which, strides)


def _sliced(node: Node, x: Tensor, firsts: Shape, lasts: Shape, which: list[int], strides: Ints) -> Tensor:
    shape = x.info.shape
    entries: list[tuple[Size, Size, int]] = [(0, 2**31 - 1, 1)] * len(shape)
    for axis, first, last, step in zip(which, firsts, lasts, strides):
        if step < 0 and isinstance(first, int) and isinstance(extent := shape[axis], int):
            first = max(first, -extent)  # Unlike Python, ONNX then still takes the first element.
        entries[axis] = first, last, step
    begin, end, stride = (tuple(entry[column] for entry in entries) for column in range(3))
    op = d.StridedSliceQueueDescriptor(begin=begin, end=end, stride=stride)  # type: ignore[arg-type]
    cuts, sizes = op.resolve(node.need, shape)
    corner = tuple(each.start for each in cuts)
    if set(stride) <= {1} and all(
        (isinstance(size, int) and size > 0) or start == 0 for start, size in zip(corner, sizes)
    ):
        return x if sizes == shape else node.add(d.SliceQueueDescriptor(begin=corner, size=sizes), x)
    return node.add(op, x)


@reads("Split", since=2, keeps_scale=True)
def _split(node: Node, x: Tensor, lengths: Tensor | None = None) -> Results:
    axis, count = node.need.axis(node.integer("axis", 0), len(x.info.shape)), len(node.output_names)
    sizes = node.integers("split", ()) if lengths is None else counts(node, lengths, "split")
    if (stated := node.integer("num_outputs", None)) is not None:
        if sizes or stated != count or not count:
            node.need.abandon(
                Code.PARAMETER,
                "num_outputs is {actual}, and must be {expected}, with no split",
                actual=stated,
                expected=count,
            )
        part = ceil_div(extent := x.info.shape[axis], count)
        sizes = (part,) * (count - 1) + (extent - part * (count - 1),)
    if not sizes:
        return split(node, x, axis, count)
    node.length(count, split=sizes)
    node.need.at_least(0, split=sizes)
    return node.add_layer(d.SplitterQueueDescriptor(axis=axis, sizes=sizes), [x])


@reads("Concat", since=4, keeps_scale=True)
def _concat(node: Node, first: Tensor, *others: Tensor) -> Tensor:
    tensors = [first, *others]
    if any(other.info.quantization != first.info.quantization for other in others):
        tensors = [plain(node, tensor) for tensor in tensors]
    return concat(node, tensors, node.need.axis(node.integer("axis"), len(first.info.shape)))


@reads("Pad", since=2, keeps_scale=True)
def _pad(
    node: Node, x: Tensor, pads: Tensor | None = None, value: Tensor | None = None, axes: Tensor | None = None
) -> Tensor:
    mode, rank = node.choice("mode", "constant", "reflect", "edge", "wrap"), len(x.info.shape)
    amounts = node.integers("pads") if pads is None else node.sizes(pads, "pads")
    which = range(rank) if axes is None else node.axes(node.ints(axes, "axes"), rank)
    node.length(2 * len(which), pads=amounts)
    pairs: list[tuple[Size, Size]] = [(0, 0)] * rank
    crops = []
    for axis, before, after in zip(which, amounts, amounts[len(which) :]):
        pairs[axis] = maximum(before, 0), maximum(after, 0)
        start = maximum(-before, 0)  # A negative pad crops: last if the pads are constant, and else first.
        if mode == "constant":
            crops.append((axis, start, before + x.info.shape[axis] + after))
        else:
            x = cut(node, x, axis, start, x.info.shape[axis] - start - maximum(-after, 0))
    number = node.real("value", 0.0) if pads is None else 0
    if value is None or mode != "constant" or value.info.size == 0:
        value = None
    elif value.info.value is not None:
        number, value = node.single(value, "constant_value"), None
    else:
        value = retyped(node, reshape(node, value, ()), x.info.quantization)
    op = d.PadQueueDescriptor(pad_list=tuple(pairs), padding_mode=mode, pad_value=None if value else number)  # type: ignore[arg-type]
    x = node.add(op, x, value) if any(pair != (0, 0) for pair in pairs) else x
    for crop in crops:
        x = cut(node, x, *crop)
    return x


@reads("Tile", since=6, keeps_scale=True)
def _tile(node: Node, x: Tensor, repeats: Tensor) -> Tensor:
    return node.add(d.TileQueueDescriptor(multiples=counts(node, repeats, "repeats")), x)


@reads("Expand", keeps_scale=True)
def _expand(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    sizes = counts(node, shape, "shape")
    node.need.at_least(0, shape=sizes)
    node.need.stop_if_failed()
    return broadcast_to(node, x, node.need.broadcast(x.info.shape, sizes))
