"""Operators on signals."""

from nnworkloads.descriptors.base import QueueDescriptor, descriptor
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.shapes.dims import Shape
from nnworkloads.shapes.dtypes import DataType
from nnworkloads.shapes.tensor import TensorInfo


@descriptor
class Rfft2dQueueDescriptor(QueueDescriptor):
    """The Fourier transform of the last two axes, which are first cropped or padded with zeros to `fft_length`.

    The last axis keeps the frequencies that are not negative.
    """

    fft_length: Shape

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        need.dtype(x, {DataType.FLOAT32})
        need.at_least(1, fft_length=self.fft_length)
        message = "fft_length has {actual} entries, and needs {expected}"
        need.equal(len(self.fft_length), 2, Code.PARAMETER_LENGTH, message)
        need.rank(x, at_least=2)
        need.stop_if_failed()
        height, width = self.fft_length
        return TensorInfo((*x.shape[:-2], height, width // 2 + 1), DataType.COMPLEX64)
