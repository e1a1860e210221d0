"""Operators that cut, join, reorder or create tensors."""

import math
from typing import Any

import nnworkloads as nw
from nnworkloads.conformance.cases.data import ANYTHING, FINITE
from nnworkloads.conformance.cases.series import EVERY_TYPE, USUAL_REALS, generator
from nnworkloads.conformance.cases.sketch import Sketch
from nnworkloads.conformance.cases.windows import LAYOUTS, arranged, batch_size
from nnworkloads.shapes.dtypes import DataType


def _box(draw: Sketch, shape: list[int]) -> tuple[list[int], list[int]]:
    begin, size = [], []
    for axis, extent in enumerate(shape):
        is_cut = extent and draw.flag(f"cut {axis}", 0.7)
        begin.append(draw.integer(f"begin {axis}", 0, (extent - 1) * 2 // 3) if is_cut else 0)
        size.append(draw.size(f"length {axis}", extent - begin[-1]) if is_cut else extent)
    return begin, [min(count, extent - start) for start, count, extent in zip(begin, size, shape)]


@generator(nw.SliceQueueDescriptor, EVERY_TYPE, weight=1.5)
def _slice(draw: Sketch) -> None:
    shape = draw.shape(empty=True)
    begin, size = _box(draw, shape)
    draw.keeping(nw.SliceQueueDescriptor(begin=tuple(begin), size=tuple(size)), draw.tensor("x", shape))


@generator(nw.DynamicSliceQueueDescriptor, EVERY_TYPE, weight=0.3)
def _dynamic_slice(draw: Sketch) -> None:
    shape = draw.shape(1, 5)
    size, x = _box(draw, shape)[1], draw.tensor("x", shape)
    corner = draw.made(
        "begin", lambda label: [draw.integer(label, 0, a - b) for a, b in zip(shape, size)], DataType.INT32
    )
    draw.keeping(nw.DynamicSliceQueueDescriptor(size=tuple(size)), x, corner)


@generator(nw.StridedSliceQueueDescriptor, EVERY_TYPE, weight=2.5)
def _strided_slice(draw: Sketch) -> None:
    shape = draw.shape(1, 5)
    entries: list[tuple[int, int, int, set[str]]] = []
    is_strided = draw.flag("strided", 0.7)
    for axis, (extent, first, count) in enumerate(zip(shape, *_box(draw, shape))):
        stride = draw.pick(f"stride {axis}", (1, 2, 3, -1, -2, -3), (5, 3, 1, 2, 1, 1)) if is_strided else 1
        begin, end = (first, first + count) if stride > 0 else (first + count - 1, first - 1 if first else -extent - 1)
        masks = {mask for mask in ("begin", "end") if draw.flag(f"{mask} mask {axis}", 0.2)}
        begin -= extent * draw.flag(f"negative begin {axis}", 0.25)
        if draw.flag(f"shrink {axis}", 0.1):
            entries.append((begin, begin + 1, 1, {"shrink_axis"}))
            continue
        if draw.flag(f"other end {axis}", 0.3):
            end = end - extent if 0 <= end < extent else end * 3
        entries.append((begin, end, stride, masks))
    if mask := draw.pick("rare mask", (None, "new_axis", "ellipsis"), (8, 1, 1)):
        at = draw.integer("rare entry", 0, len(entries) - 1)
        entries[at : at + 2 * (mask == "ellipsis")] = [(0, 0, 1, {mask})]
    parameters: dict[str, Any] = dict(zip(("begin", "end", "stride"), zip(*entries)))
    for mask in ("begin", "end", "shrink_axis", "new_axis", "ellipsis"):
        parameters[f"{mask}_mask"] = sum(1 << index for index, entry in enumerate(entries) if mask in entry[3])
    draw.keeping(nw.StridedSliceQueueDescriptor(**parameters), draw.tensor("x", shape))


def _parts(draw: Sketch, *, empty: bool = False) -> tuple[list[int], int, list[int]]:
    """A shape, an axis of it, and the sizes of parts along that."""
    shape = draw.shape(1, budget=draw.budget() // 2)
    axis = draw.axis(len(shape))
    count = draw.pick("parts", range(1, 8), (0.5, 6, 4, 2, 1, 0.5, 0.5))
    sizes = [shape[axis]] + [draw.size("part", shape[axis] + 3) for _ in range(1, count)]
    if count > 1 and empty and draw.flag("empty part", 0.05):
        sizes[draw.integer("which part", 0, count - 1)] = 0
    return shape, axis, sizes


def _resized(shape: list[int], axis: int, size: int) -> list[int]:
    return [size if index == axis % len(shape) else extent for index, extent in enumerate(shape)]


@generator(nw.SplitterQueueDescriptor, EVERY_TYPE)
def _split(draw: Sketch) -> None:
    shape, axis, sizes = _parts(draw)
    if draw.flag("unequal"):
        op = nw.SplitterQueueDescriptor(axis=axis, sizes=tuple(sizes))
    else:
        op, sizes = nw.SplitterQueueDescriptor(axis=axis, count=len(sizes)), sizes[:1] * len(sizes)
    draw.keeping(op, draw.tensor("x", _resized(shape, axis, sum(sizes))))


@generator(nw.UnstackQueueDescriptor, EVERY_TYPE, weight=0.6)
def _unstack(draw: Sketch) -> None:
    shape, axis, sizes = _parts(draw)
    draw.keeping(nw.UnstackQueueDescriptor(axis=axis), draw.tensor("x", _resized(shape, axis, len(sizes))))


@generator(nw.ConcatQueueDescriptor, EVERY_TYPE, weight=2.5)
def _concat(draw: Sketch) -> None:
    shape, axis, sizes = _parts(draw, empty=True)
    activation = (
        draw.activation() if draw.dtype in USUAL_REALS and draw.flag("activated", 0.1) else nw.FusedActivation.NONE
    )
    op = nw.ConcatQueueDescriptor(axis=axis, fused_activation=activation)
    shapes = [_resized(shape, axis, size) for size in sizes]
    first = draw.tensor("x", shapes[0])
    if draw.is_quantized and draw.flag("rescaled", 0.35):
        quantization = first.info.quantization if draw.flag("output like the first") else None
        draw.layer(op, first, *(draw.tensor("x", shape) for shape in shapes[1:]), quantization=quantization)
    else:
        others = [
            first if shape == shapes[0] and draw.flag("twice", 0.2) else draw.like("x", first, shape)
            for shape in shapes[1:]
        ]
        draw.keeping(op, first, *others)


@generator(nw.StackQueueDescriptor, EVERY_TYPE)
def _stack(draw: Sketch) -> None:
    shape = draw.shape(0, 4, budget=draw.budget() // 4, empty=True)
    first = draw.tensor("x", shape)
    others = [draw.like("x", first, shape) for _ in range(draw.integer("others", 0, 4))]
    draw.keeping(nw.StackQueueDescriptor(axis=draw.axis(len(shape) + 1)), first, *others)


def stored_value(draw: Sketch, label: str) -> float:
    if draw.dtype in nw.FLOATS or draw.dtype is DataType.COMPLEX64:
        return draw.pick(label, (0, 1, -2.5, 100, -math.inf))
    low, high = (0, 1) if draw.dtype is DataType.BOOL else draw.dtype.range
    return draw.pick(label, (0, 1, min(high, 7), low, high))


@generator(
    nw.PadQueueDescriptor, EVERY_TYPE, {"constant": 2.5, "reflect": 0.7, "symmetric": 0.7, "edge": 0.2, "wrap": 0.2}
)
def _pad(draw: Sketch) -> None:
    mode = nw.PaddingMode(draw.variant)
    shape = draw.shape(1, 5, budget=draw.budget() // 3, empty=mode == "constant")
    pads = []
    for axis, extent in enumerate(shape):
        most = 18 if axis == len(shape) - 1 else 3
        most = min({"reflect": extent - 1, "symmetric": extent}.get(mode, most), most)
        is_padded = draw.flag(f"padded {axis}", 0.65 if len(shape) > 1 else 1)
        pads.append(tuple(min(draw.size(f"{end} {axis}", most, 0), most) * is_padded for end in ("before", "after")))
    inputs, value = [draw.tensor("x", shape)], None
    source = draw.pick("value from", ("zero", "parameter", "input"), (5, 3, 1)) if mode == "constant" else "zero"
    if source == "parameter":
        value = stored_value(draw, "value")
    elif source == "input":
        inputs.append(draw.like("value", inputs[0], [], FINITE))
    draw.keeping(nw.PadQueueDescriptor(pad_list=pads, pad_value=value, padding_mode=mode), *inputs)  # type: ignore[arg-type]


@generator(nw.TileQueueDescriptor, EVERY_TYPE, weight=0.7)
def _tile(draw: Sketch) -> None:
    shape = draw.shape(1, 5, budget=draw.budget() // 8)
    multiples = tuple(draw.pick("multiple", (1, 2, 3, 0), (5, 3, 2, 0.1)) for _ in shape)
    draw.keeping(nw.TileQueueDescriptor(multiples=multiples), draw.tensor("x", shape))


@generator(nw.BroadcastToQueueDescriptor, EVERY_TYPE, weight=0.6)
def _broadcast_to(draw: Sketch) -> None:
    target = draw.shape(1)
    shape = [
        1 if draw.flag("stretched", 0.4) else size for size in target[draw.integer("missing", 0, len(target) // 2) :]
    ]
    if both := bool(shape) and draw.flag("bidirectional", 0.2):
        target[-1], shape[-1] = 1, target[-1]
    op = nw.BroadcastToQueueDescriptor(broadcast_to_shape=tuple(target), bidirectional=both)
    draw.keeping(op, draw.tensor("x", shape))


@generator(nw.ReshapeQueueDescriptor, EVERY_TYPE, weight=0.7)
def _reshape(draw: Sketch) -> None:
    shape = draw.shape(empty=True)
    target = [shape[axis] for axis in draw.permutation("order", len(shape))]
    merged = draw.integer("merged axes", 0, len(shape))
    if merged or len(shape) < 6:
        target[:merged] = [-1 if 0 not in shape and draw.flag("inferred") else math.prod(target[:merged])]
    if copies := 0 not in shape and draw.flag("zeros copy", 0.15):
        target = [0 if shape[axis : axis + 1] == [size] else size for axis, size in enumerate(target)]
    draw.keeping(nw.ReshapeQueueDescriptor(target_shape=tuple(target), zero_copies=copies), draw.tensor("x", shape))


def _transposable(draw: Sketch) -> tuple[nw.Tensor, tuple[int, ...]]:
    shape = draw.shape(empty=True)
    if len(shape) > 1 and math.prod(shape) < 2000 and draw.flag("second long axis"):  # Tiles have two edges.
        shape[shape.index(min(shape))] = draw.size("second size", 40)
    return draw.tensor("x", shape), draw.permutation("order", len(shape))


@generator(nw.TransposeQueueDescriptor, EVERY_TYPE, weight=2.5)
def _transpose(draw: Sketch) -> None:
    x, order = _transposable(draw)
    draw.keeping(nw.TransposeQueueDescriptor(dim_mappings=order), x)


@generator(nw.PermuteQueueDescriptor, EVERY_TYPE, weight=0.1)
def _permute(draw: Sketch) -> None:
    x, order = _transposable(draw)
    draw.keeping(nw.PermuteQueueDescriptor(dim_mappings=order), x)


def some_axes(draw: Sketch, rank: int) -> tuple[int, ...]:
    """At least one distinct axis, in any order and spelling."""
    count = min(draw.pick("axis count", (1, 2, 3, 6), (5, 3, 1, 1)), rank)
    return tuple(draw.spelled(rank - 1 - axis, rank) for axis in draw.permutation("axes", rank)[:count])


@generator(nw.ReverseV2QueueDescriptor, EVERY_TYPE, weight=0.7)
def _reverse(draw: Sketch) -> None:
    shape = draw.shape(1, 5)
    x, axes = draw.tensor("x", shape), some_axes(draw, len(shape))
    if draw.flag("axes as an input"):
        draw.keeping(nw.ReverseV2QueueDescriptor(), x, draw.constant("axis", axes, DataType.INT32))
    else:
        draw.keeping(nw.ReverseV2QueueDescriptor(axes=axes), x)


@generator(nw.ChannelShuffleQueueDescriptor, EVERY_TYPE, weight=0.6)
def _channel_shuffle(draw: Sketch) -> None:
    shape, groups = draw.shape(1, 4, budget=draw.budget() // 3), draw.integer("groups", 1, 5)
    axis = draw.axis(len(shape))
    shape[axis] *= groups
    draw.keeping(nw.ChannelShuffleQueueDescriptor(num_groups=groups, axis=axis), draw.tensor("x", shape))


def _blocks(draw: Sketch) -> tuple[int, list[int], int]:
    return batch_size(draw), [draw.integer("rows", 1, 4), draw.integer("columns", 1, 5)], draw.size("channels", 18)


@generator(nw.SpaceToDepthQueueDescriptor, EVERY_TYPE, LAYOUTS, weight=0.8)
def _space_to_depth(draw: Sketch) -> None:
    (batch, sizes, channels), block = _blocks(draw), draw.pick("block", (1, 2, 3, 4), (0.5, 4, 3, 1))
    x = draw.tensor("x", arranged(draw.variant, batch, [size * block for size in sizes], channels))
    draw.keeping(nw.SpaceToDepthQueueDescriptor(block_size=block, data_layout=nw.DataLayout(draw.variant)), x)


@generator(nw.DepthToSpaceQueueDescriptor, EVERY_TYPE, LAYOUTS, weight=0.8)
def _depth_to_space(draw: Sketch) -> None:
    (batch, sizes, channels), block = _blocks(draw), draw.pick("block", (1, 2, 3, 4), (0.5, 4, 3, 1))
    mode = draw.pick("mode", list(nw.DepthToSpaceMode), (3, 1))
    op = nw.DepthToSpaceQueueDescriptor(block_size=block, data_layout=nw.DataLayout(draw.variant), mode=mode)
    draw.keeping(op, draw.tensor("x", arranged(draw.variant, batch, sizes, channels * block**2)))


@generator(nw.SpaceToBatchNdQueueDescriptor, EVERY_TYPE, LAYOUTS, weight=0.8)
@generator(nw.BatchToSpaceNdQueueDescriptor, EVERY_TYPE, LAYOUTS, weight=0.8)
def _between_space_and_batch(draw: Sketch) -> None:
    batch, counts, channels = _blocks(draw)
    counts = counts[draw.flag("one axis", 0.15) :]
    blocks, margins, sizes = [draw.integer("block", 1, 3) for _ in counts], [], []
    for count, block in zip(counts, blocks):
        before = draw.integer("before", 0, min(count * block - 1, 3))
        margins.append((before, draw.integer("after", 0, min(count * block - 1 - before, 3))))
        sizes.append(count * block - sum(margins[-1]))
    parameters: dict[str, Any] = {"block_shape": blocks, "data_layout": draw.variant}
    if draw.operator == "SpaceToBatchNd":
        x = draw.tensor("x", arranged(draw.variant, batch, sizes, channels))
        draw.keeping(nw.SpaceToBatchNdQueueDescriptor(pad_list=tuple(margins), **parameters), x)
    else:
        x = draw.tensor("x", arranged(draw.variant, batch * math.prod(blocks), counts, channels))
        draw.keeping(nw.BatchToSpaceNdQueueDescriptor(crops=tuple(margins), **parameters), x)


@generator(nw.MemCopyQueueDescriptor, EVERY_TYPE, weight=0.2)
@generator(nw.MemImportQueueDescriptor, EVERY_TYPE, weight=0.05)
@generator(nw.DebugQueueDescriptor, EVERY_TYPE, weight=0.05)
@generator(nw.RankQueueDescriptor, EVERY_TYPE, weight=0.1)
def _without_parameters(draw: Sketch) -> None:
    draw.keeping(draw.descriptor(), draw.tensor("x", draw.shape(empty=True)))


@generator(nw.ShapeQueueDescriptor, EVERY_TYPE, weight=0.2)
def _shape(draw: Sketch) -> None:
    op = nw.ShapeQueueDescriptor(dtype=draw.pick("index type", (DataType.INT32, DataType.INT64)))
    draw.keeping(op, draw.tensor("x", draw.shape(empty=True)))


@generator(nw.ConstantQueueDescriptor, (DataType.INT32, DataType.INT64), ["values"], weight=0.1)
def _constant_values(draw: Sketch) -> None:
    values = tuple(draw.shape(1))
    shape = (1, len(values)) if draw.flag("matrix") else None
    draw.keeping(nw.ConstantQueueDescriptor(values=values, shape=shape, dtype=draw.dtype))


@generator(nw.ConstantQueueDescriptor, EVERY_TYPE, weight=0.1)
def _constant(draw: Sketch) -> None:
    draw.keeping(nw.ConstantQueueDescriptor(), draw.tensor("value", draw.shape(), ANYTHING, constant=True))


@generator(nw.FillQueueDescriptor, EVERY_TYPE, weight=0.3)
def _fill(draw: Sketch) -> None:
    shape, value = draw.shape(empty=True), stored_value(draw, "value")
    if draw.flag("shape as an input"):
        draw.keeping(
            nw.FillQueueDescriptor(value=value, dtype=draw.dtype), draw.constant("dims", shape, DataType.INT32)
        )
    else:
        draw.keeping(nw.FillQueueDescriptor(value=value, shape=tuple(shape), dtype=draw.dtype))


@generator(nw.RangeQueueDescriptor, nw.FLOATS | nw.INTEGERS, weight=0.3)
def _range(draw: Sketch) -> None:
    ends, delta = sorted(draw.integer("end", 0, 120) for _ in range(2)), draw.pick("delta", (1, 2, 7, -1, -3))
    start, limit = ends if delta > 0 else ends[::-1]
    draw.keeping(nw.RangeQueueDescriptor(start=start, limit=limit, delta=delta, dtype=draw.dtype))
