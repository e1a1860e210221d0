"""SLICE and its relatives."""

from nnworkloads.descriptors.slicing import SliceQueueDescriptor
from nnworkloads.formats.tflite.lowering import Lowering, writes
from nnworkloads.formats.tflite.reading import Operator, reads
from nnworkloads.graph.graph import Layer
from nnworkloads.shapes.dims import Dim


@reads("SLICE")
def _read_slice(op: Operator) -> None:
    begin, size, shape = op.sizes(1), op.sizes(2), op[0].info.shape
    if len(begin) == len(size) == len(shape):
        size = tuple(extent - start if count == -1 else count for start, count, extent in zip(begin, size, shape))
    op.emit(SliceQueueDescriptor(begin=begin, size=size), op[0])


@writes(SliceQueueDescriptor)
def _write_slice(out: Lowering, op: SliceQueueDescriptor, layer: Layer) -> None:
    (x,) = layer.inputs
    size = [
        -1 if isinstance(count, Dim) and start + count == extent else count
        for start, count, extent in zip(op.begin, op.size, x.info.shape)
    ]
    out.operator("SLICE", [x, out.ints(op.begin), out.ints(size)], layer.outputs)
