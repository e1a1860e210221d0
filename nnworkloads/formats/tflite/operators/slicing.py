"""SLICE and its relatives."""

from nnworkloads.descriptors.slicing import (
    DynamicSliceQueueDescriptor,
    SliceQueueDescriptor,
    SplitterQueueDescriptor,
    StridedSliceQueueDescriptor,
    UnstackQueueDescriptor,
)
from nnworkloads.formats.tflite.lowering import Lowering, writes
from nnworkloads.formats.tflite.operators.moving import one_int, reshaped, sizes_tensor, step
from nnworkloads.formats.tflite.reading import NotModelled, Operator, reads
from nnworkloads.graph.graph import Layer
from nnworkloads.graph.shape_arithmetic import elements_of
from nnworkloads.shapes.dims import Dim, Size

_MASKS = ("begin_mask", "end_mask", "shrink_axis_mask", "ellipsis_mask", "new_axis_mask")


@reads("SLICE")
def _read_slice(op: Operator) -> None:
    size, shape = op.sizes(2), op[0].info.shape
    if elements_of(op[1]) is None:
        if -1 in size:
            raise NotModelled("its size depends on a begin that is known only during a run")
        op.emit(DynamicSliceQueueDescriptor(size=size), op[0], op[1])
        return
    begin = op.sizes(1)
    if len(begin) == len(size) == len(shape):
        size = tuple(extent - start if count == -1 else count for start, count, extent in zip(begin, size, shape))
    op.emit(SliceQueueDescriptor(begin=begin, size=size), op[0])


@writes(SliceQueueDescriptor)
def _write_slice(out: Lowering, op: SliceQueueDescriptor, layer: Layer) -> None:
    (x,) = layer.inputs
    if not x.info.shape:
        reshaped(out, x, layer.outputs[0])
        return
    size = [
        -1 if isinstance(count, Dim) and start + count == extent else count
        for start, count, extent in zip(op.begin, op.size, x.info.shape)
    ]
    out.operator("SLICE", [x, sizes_tensor(out, op.begin, x), sizes_tensor(out, size, x)], layer.outputs)


@writes(DynamicSliceQueueDescriptor)
def _write_dynamic_slice(out: Lowering, op: DynamicSliceQueueDescriptor, layer: Layer) -> None:
    x, begin = layer.inputs
    size = sizes_tensor(out, op.size, x)
    if begin.info.dtype is not size.info.dtype:
        size = step(out, "CAST", [size], begin.info)
    out.operator("SLICE", [x, begin, size], layer.outputs)


@reads("STRIDED_SLICE")
def _read_strided_slice(op: Operator) -> None:
    begin, end = op.sizes(1), op.sizes(2)
    if op.options.get("offset") and len(begin) == len(end):
        if op.options["begin_mask"] or any(isinstance(start, Dim) or start < 0 for start in begin):
            raise NotModelled("its ends are offsets from a begin that may be clamped")
        end = tuple(start + offset for start, offset in zip(begin, end))
    masks = {name: op.options[name] for name in _MASKS}
    op.emit(StridedSliceQueueDescriptor(begin=begin, end=end, stride=op.ints(3), **masks), op[0])


def _narrow(size: Size) -> Size:
    return size if isinstance(size, Dim) else min(max(size, 1 - 2**31), 2**31 - 1)


@writes(StridedSliceQueueDescriptor)
def _write_strided_slice(out: Lowering, op: StridedSliceQueueDescriptor, layer: Layer) -> None:
    (x,), (y,) = layer.inputs, layer.outputs
    if not (x.info.is_static and y.info.is_static) or any(isinstance(size, Dim) for size in op.begin + op.end):
        entries = op.begin, op.end, op.stride or (1,) * len(op.begin)
        bounds = [sizes_tensor(out, list(map(_narrow, sizes)), x) for sizes in entries]
        masks = {name: op.parameters[name] % 2 ** len(op.begin) for name in _MASKS}
        step(out, "STRIDED_SLICE", [x, *bounds], y, "StridedSliceOptions", **masks)
        return
    # Engines differ in the masks that they take, and all take plain bounds followed by a reshape.
    cuts = op.cuts(x.info.shape)
    box = x.info.with_shape(cut.length for cut in cuts)
    if cuts:
        begin = [int(cut.start) if cut.length else 0 for cut in cuts]
        stride = [cut.step if int(cut.length) > 1 else 1 for cut in cuts]
        end = [
            start + (count - 1) * by + (1 if by > 0 else -1)
            for start, count, by in zip(begin, box.static_shape, stride)
        ]
        end_mask = sum(1 << axis for axis, stop in enumerate(end) if stop < 0)
        inputs = [x, out.ints(begin), out.ints([max(stop, 0) for stop in end]), out.ints(stride)]
        result = y if box.shape == y.info.shape else box
        x = step(out, "STRIDED_SLICE", inputs, result, "StridedSliceOptions", end_mask=end_mask)
    if x is not y:
        reshaped(out, x, y)


@reads("SPLIT")
def _read_split(op: Operator) -> None:
    op.emit(SplitterQueueDescriptor(axis=one_int(op, 0), count=op.options["num_splits"]), op[1])


@reads("SPLIT_V")
def _read_split_v(op: Operator) -> None:
    op.emit(SplitterQueueDescriptor(axis=one_int(op, 2), sizes=op.sizes(1)), op[0])


@writes(SplitterQueueDescriptor)
def _write_splitter(out: Lowering, op: SplitterQueueDescriptor, layer: Layer) -> None:
    (x,), count = layer.inputs, len(layer.outputs)
    axis, sizes = out.ints(op.axis % x.info.rank), [info.shape[op.axis] for info in layer.output_infos]
    if len(set(sizes)) == 1:
        out.operator("SPLIT", [axis, x], layer.outputs, "SplitOptions", num_splits=count)
        return
    if dims := [size for size in sizes if isinstance(size, Dim)]:
        sizes[sizes.index(dims[-1])] = -1
    out.operator("SPLIT_V", [x, sizes_tensor(out, sizes, x), axis], layer.outputs, "SplitVOptions", num_splits=count)


@reads("UNPACK")
def _read_unpack(op: Operator) -> None:
    op.emit(UnstackQueueDescriptor(axis=op.options["axis"], count=op.options["num"]), op[0])


@writes(UnstackQueueDescriptor)
def _write_unstack(out: Lowering, op: UnstackQueueDescriptor, layer: Layer) -> None:
    axis = op.axis % layer.inputs[0].info.rank
    out.operator("UNPACK", layer.inputs, layer.outputs, "UnpackOptions", num=len(layer.outputs), axis=axis)
