"""What a row of the operator table sees when it reads one TFLite operator."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.options import FusedActivation
from nnworkloads.errors import FormatError
from nnworkloads.formats.tflite.file import Node, item
from nnworkloads.formats.tflite.schema import ACTIVATIONS
from nnworkloads.graph.graph import Tensor
from nnworkloads.graph.shape_arithmetic import elements_of
from nnworkloads.shapes.dims import Shape, as_size
from nnworkloads.shapes.dtypes import INTEGERS, Array
from nnworkloads.shapes.tensor import TensorInfo

if TYPE_CHECKING:
    from nnworkloads.formats.tflite.reader import Scope

READERS: dict[str, Callable[["Operator"], None]] = {}
_Reader = TypeVar("_Reader", bound=Callable[["Operator"], None])


def reads(*builtins: str) -> Callable[[_Reader], _Reader]:
    """Registers the reader of some builtins, or of "CUSTOM:<code>"."""

    def register(reader: _Reader) -> _Reader:
        READERS.update(dict.fromkeys(builtins, reader))
        return reader

    return register


class NotModelled(Exception):
    """A form of a builtin that no descriptor expresses. The operator becomes a stand-in, with this as the reason."""


class Unmodelled(NamedTuple):
    """What a stand-in keeps of its operator, so that it can be written again."""

    node: Node
    updates: tuple[int, ...]
    intermediates: tuple[TensorInfo, ...]


class Operator:
    """One operator of a file. `op[i]` is its input `i`, and `options` has its options by their names in the schema."""

    def __init__(self, scope: "Scope", node: Node, index: int) -> None:
        self.scope, self.node, self.index = scope, node, index
        self.builtin = node.name
        self.options = node.options
        self.name = scope.declared(node.outputs[0])[0] if node.outputs and self.builtin != "VAR_HANDLE" else node.name

    def __getitem__(self, position: int) -> Tensor:
        if (tensor := self.optional(position)) is None:
            raise FormatError(f"input {position} is missing")
        return tensor

    def optional(self, position: int) -> Tensor | None:
        inputs = self.node.inputs
        return None if position >= len(inputs) or inputs[position] == -1 else self.scope.tensor(inputs[position])

    @property
    def inputs(self) -> list[Tensor]:
        """The inputs that are present."""
        return [self.scope.tensor(index) for index in self.node.inputs if index != -1]

    @property
    def outputs(self) -> list[TensorInfo]:
        """The outputs as the file declares them."""
        return [self.scope.declared_output(index) for index in self.node.outputs]

    @property
    def intermediates(self) -> list[TensorInfo]:
        return [self.scope.declared(index)[1] for index in self.node.intermediates]

    @property
    def activation(self) -> FusedActivation:
        if (code := self.options["fused_activation_function"]) not in ACTIVATIONS:
            raise NotModelled(f"its fused activation ({code}) is not a clamp")
        return ACTIVATIONS[code]

    def constant(self, position: int) -> Array:
        """The elements of an input that a descriptor takes as a parameter. Computed shapes may hold dims."""
        if (elements := elements_of(self[position])) is None:
            raise NotModelled(f"its input {position} is known only during a run")
        return elements

    def sizes(self, position: int) -> Shape:
        """An integer input, flattened, as ints and dims."""
        if (dtype := self[position].info.dtype) not in INTEGERS:
            raise FormatError(f"input {position} must hold integers, not {dtype}")
        return tuple(map(as_size, self.constant(position).ravel().tolist()))

    def ints(self, position: int) -> tuple[int, ...]:
        """An integer input, flattened, that may not depend on dims."""
        sizes = self.sizes(position)
        if not all(isinstance(size, int) for size in sizes):
            raise NotModelled(f"its input {position} depends on a dynamic dim")
        return sizes  # type: ignore[return-value]

    def emit(self, op: QueueDescriptor, *inputs: Tensor | None, updates: Sequence[int] = ()) -> None:
        """Adds the layer that makes this operator's outputs. Inputs that are None are left out.

        `updates` has the positions of variable inputs: the descriptor's last outputs are their new values.
        """
        variables = [item(self.node.inputs, position, "input") for position in updates]
        indices = [*self.node.outputs, *variables]
        outputs = self.scope.builder.add_layer(
            op,
            [tensor for tensor in inputs if tensor is not None],
            outputs=[*self.outputs, *(self[position].info.with_value(None) for position in updates)],
            output_names=[self.scope.declared(index)[0] for index in indices] or None,
            name=self.name,
            index=self.index,
        )
        for index, tensor in zip(indices, outputs):
            self.scope.define(index, tensor)

    def add(self, op: QueueDescriptor, *inputs: Tensor, output: TensorInfo | None = None) -> Tensor:
        """Adds a layer on the way to the one that `emit` adds."""
        name, outputs = f"{self.name}/{op.name}", None if output is None else [output]
        return self.scope.builder.add_layer(op, inputs, outputs=outputs, name=name, index=self.index)[0]

    def forward(self, *tensors: Tensor) -> None:
        """Makes existing tensors this operator's outputs."""
        if len(tensors) != len(self.node.outputs):
            raise FormatError(f"it must have {len(tensors)} outputs, not {len(self.node.outputs)}")
        for index, tensor in zip(self.node.outputs, tensors):
            self.scope.define(index, tensor)

    def fail(self, code: Code, message: str) -> Exception:
        """Reports an error of the model that no descriptor can carry. Raise the result."""
        with self.scope.builder.requiring(self.name, self.builtin, self.index) as need:
            need.that(False, code, "{}", message)
        return NotModelled("it is invalid")
