"""Operators that cut tensors apart, or build larger ones."""

from nnworkloads.descriptors import catalog as d
from nnworkloads.descriptors.findings import Code
from nnworkloads.formats.onnx.compose import concat, cut, plain, reshape, retyped, split
from nnworkloads.formats.onnx.reading import Node, Results, reads
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dims import Size, ceil_div, maximum


@reads("Slice", keeps_scale=True)
def _slice(
    node: Node,
    x: Tensor,
    starts: Tensor | None = None,
    ends: Tensor | None = None,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    firsts = node.integers("starts") if starts is None else node.sizes(starts, "starts")
    lasts = node.integers("ends") if ends is None else node.sizes(ends, "ends")
    which = node.integers("axes", range(len(firsts))) if axes is None else node.ints(axes, "axes")
    strides = (1,) * len(firsts) if steps is None else node.ints(steps, "steps")
    node.length(len(firsts), ends=lasts, axes=which, steps=strides)
    shape = x.info.shape
    entries: list[tuple[Size, Size, int]] = [(0, 2**31 - 1, 1)] * len(shape)
    for axis, first, last, step in zip(node.axes(which, len(shape)), firsts, lasts, strides):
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
    sizes = node.integers("split", ()) if lengths is None else node.sizes(lengths, "split")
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
    return node.add(d.TileQueueDescriptor(multiples=node.sizes(repeats, "repeats")), x)


@reads("Expand", keeps_scale=True)
def _expand(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    sizes = node.sizes(shape, "shape")
    node.need.at_least(0, shape=sizes)
    node.need.stop_if_failed()
    target = node.need.broadcast(x.info.shape, sizes)
    return x if target == x.info.shape else node.add(d.BroadcastToQueueDescriptor(broadcast_to_shape=target), x)
