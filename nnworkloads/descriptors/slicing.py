"""Operators that cut parts out of a tensor."""

from nnworkloads.descriptors.base import QueueDescriptor, descriptor
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.limits import Limits
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.shapes.dims import Shape
from nnworkloads.shapes.tensor import TensorInfo

__all__ = ["SliceQueueDescriptor"]


@descriptor
class SliceQueueDescriptor(QueueDescriptor):
    """Cuts a box out of a tensor."""

    begin: Shape
    size: Shape

    limits = Limits(max_rank=4)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        need.at_least(0, begin=self.begin, size=self.size)
        need.one_per_axis(x, begin=self.begin, size=self.size)
        need.per_tensor(x)
        for axis, (start, count, extent) in enumerate(zip(self.begin, self.size, x.shape)):
            message = "axis {}: begin {} + size {} = {actual} exceeds {expected}"
            need.at_most(start + count, extent, Code.OUT_OF_BOUNDS, message, axis, start, count)
        return x.with_shape(self.size)
