"""Quantisation whose scale is found during the run."""

from nnworkloads.descriptors.base import Infos, QueueDescriptor, descriptor
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.shapes.dtypes import DataType
from nnworkloads.shapes.tensor import TensorInfo


@descriptor
class DynamicQuantizeQueueDescriptor(QueueDescriptor):
    """Quantises float32 to uint8 over the range of its own elements and zero, and sends ties to the even neighbour.

    The outputs are the stored values, the scale and the zero point.
    """

    def rule(self, need: Requirements, x: TensorInfo) -> Infos:
        need.dtype(x, (DataType.FLOAT32,))
        return TensorInfo(x.shape, DataType.UINT8), TensorInfo((), DataType.FLOAT32), TensorInfo((), DataType.UINT8)
