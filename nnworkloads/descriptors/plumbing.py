"""Workloads that Arm NN's runtime adds to a network. Those that copy can run; the others are only validated."""

from nnworkloads.descriptors.base import Infos, QueueDescriptor, descriptor
from nnworkloads.descriptors.findings import Code, Severity
from nnworkloads.descriptors.limits import Limits
from nnworkloads.descriptors.numeric import ARMNN_REALS
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.shapes.dims import is_bare
from nnworkloads.shapes.dtypes import DataType
from nnworkloads.shapes.tensor import TensorInfo


@descriptor
class MemCopyQueueDescriptor(QueueDescriptor):
    """Copies a tensor between backends. The output may be declared with another shape of as many elements."""

    limits = Limits()

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        output = need.declared[0] if need.declared else x
        if not output.has_rank or output.shape == x.shape or any(map(is_bare, output.shape)):
            return x.with_shape(x.shape)
        need.per_tensor(x)
        message = "it has {actual} elements, and the input has {expected}"
        need.equal(output.size, x.size, Code.ELEMENT_COUNT, message, tensor=output)
        return x.with_shape(output.shape)


InputQueueDescriptor = OutputQueueDescriptor = MemCopyQueueDescriptor


@descriptor
class MemImportQueueDescriptor(MemCopyQueueDescriptor):
    """Hands a tensor to another backend without a copy. It computes what MemCopy does."""

    def general(self) -> QueueDescriptor:
        return MemCopyQueueDescriptor()


@descriptor
class DebugQueueDescriptor(MemCopyQueueDescriptor):
    """Passes a tensor on, which Arm NN also prints. It computes what MemCopy does."""

    def general(self) -> QueueDescriptor:
        return MemCopyQueueDescriptor()


@descriptor
class MapQueueDescriptor(QueueDescriptor):
    """Makes a device's buffer visible to the host. It has no output, and so no kernel."""

    limits = Limits()

    def rule(self, need: Requirements, x: TensorInfo) -> Infos:
        return ()


@descriptor
class UnmapQueueDescriptor(MapQueueDescriptor):
    """Gives a mapped buffer back to its device. It has no output, and so no kernel."""


@descriptor
class MemSyncQueueDescriptor(MapQueueDescriptor):
    """Waits until a device has written a buffer. It has no output, and so no kernel."""


@descriptor
class PreCompiledQueueDescriptor(QueueDescriptor):
    """A subgraph that a backend has compiled, with the declared outputs. Only that backend could run it."""

    num_input_slots: int | None = None
    num_output_slots: int | None = None

    limits = Limits()

    def rule(self, need: Requirements, *input: TensorInfo) -> Infos:
        if self.num_input_slots is not None:
            message = "there are {actual} inputs for {expected} slots"
            need.equal(len(input), self.num_input_slots, Code.INPUT_COUNT, message)
        if not need.declared:
            need.abandon(Code.OUTPUT_COUNT, "its outputs cannot be inferred, and must be declared")
        if self.num_output_slots is not None:
            message = "there are {actual} outputs for {expected} slots"
            need.equal(len(need.declared), self.num_output_slots, Code.OUTPUT_COUNT, message)
        return tuple(need.declared)


@descriptor
class SwitchQueueDescriptor(QueueDescriptor):
    """Sends a tensor down one of two branches. Arm NN defines no computation for it, so it has no kernel."""

    limits = Limits(types=ARMNN_REALS - {DataType.FLOAT16})

    def rule(self, need: Requirements, x: TensorInfo, predicate: TensorInfo) -> Infos:
        need.dtype(predicate, ARMNN_REALS - {DataType.FLOAT16}, severity=Severity.LIMIT)
        return x.with_shape(x.shape), x.with_shape(x.shape)


@descriptor
class MergeQueueDescriptor(QueueDescriptor):
    """Passes on whichever of two branches has run. Arm NN defines no computation for it, so it has no kernel."""

    limits = Limits()

    def rule(self, need: Requirements, first: TensorInfo, second: TensorInfo) -> TensorInfo:
        need.same_type(first, second)
        need.shape(second, first.shape)
        return first.with_shape(first.shape)
