"""RFFT2D."""

from nnworkloads.descriptors.signal import Rfft2dQueueDescriptor
from nnworkloads.errors import UnsupportedError
from nnworkloads.formats.tflite.lowering import Lowering, writes
from nnworkloads.formats.tflite.reading import Operator, reads
from nnworkloads.graph.graph import Layer


@reads("RFFT2D")
def _read_rfft2d(op: Operator) -> None:
    op.emit(Rfft2dQueueDescriptor(fft_length=op.sizes(1)), op[0])


@writes(Rfft2dQueueDescriptor)
def _write_rfft2d(out: Lowering, op: Rfft2dQueueDescriptor, layer: Layer) -> None:
    lengths = out.ints(op.fft_length)
    if any(int(length).bit_count() != 1 for length in op.fft_length):
        raise UnsupportedError(f"LiteRT transforms only lengths that are powers of two, not {op.fft_length}")
    out.operator("RFFT2D", [layer.inputs[0], lengths], layer.outputs)
