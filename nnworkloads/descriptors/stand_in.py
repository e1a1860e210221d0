"""The layer that stands for an operator that is not modelled."""

from collections.abc import Hashable

from nnworkloads.descriptors.base import Infos, QueueDescriptor, descriptor
from nnworkloads.descriptors.findings import Code, printable
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.shapes.tensor import TensorInfo


@descriptor
class StandInQueueDescriptor(QueueDescriptor):
    """An operator that is not modelled. Its outputs are taken as declared, and nothing about it is validated."""

    operator: str
    reason: str = "nnworkloads does not model it"
    source: Hashable = None  # The operator as its model file has it, for an engine that may know it.

    def rule(self, need: Requirements, *inputs: TensorInfo) -> Infos:
        need.warn(False, Code.NOT_VALIDATED, "{} was not validated: {}", printable(self.operator), self.reason)
        if not need.declared:
            need.abandon(Code.OUTPUT_COUNT, "the outputs of a stand-in cannot be inferred, and must be declared")
        return tuple(need.declared)
