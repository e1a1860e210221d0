"""Turns a TFLite file into a graph."""

from functools import partial

import numpy as np
from attrs import Factory, define

import nnworkloads.formats.tflite.operators  # noqa: F401 - fills the table
from nnworkloads.descriptors.findings import Code, printable, quoted
from nnworkloads.descriptors.stand_in import StandInQueueDescriptor
from nnworkloads.errors import FormatError, InvalidArgumentError, suggest
from nnworkloads.formats.tflite.file import File, Signature, Subgraph, item, parsing
from nnworkloads.formats.tflite.reading import READERS, NotModelled, Operator, Unmodelled
from nnworkloads.formats.tflite.tensors import read_tensor
from nnworkloads.graph.builder import GraphBuilder
from nnworkloads.graph.graph import Graph, Tensor
from nnworkloads.shapes.binding import DimRanges
from nnworkloads.shapes.caps import CAPS
from nnworkloads.shapes.tensor import TensorInfo

_WITHOUT_OUTPUTS = ("ASSIGN_VARIABLE", "CALL_ONCE")


def read_tflite(data: bytes, dims: DimRanges | None, signature: str | None) -> Graph:
    file = File(data)
    entry = _entry_point(file, signature)
    builder = GraphBuilder(saved_sizes=True)
    scope = Scope(file, file.subgraph(entry.subgraph), builder)

    names = _distinct_names(scope, scope.subgraph.inputs, "input")
    infos = {name: scope.declared(index)[1] for index, name in names.items()}
    aliases = {name: entry.names[index] for index, name in names.items() if index in entry.names}
    scope.tensors.update(zip(names, builder.inputs(infos, dims, aliases)))
    scope.read()
    for key, state in scope.variables.states.items():
        builder.update(state, scope.variables.values[key])
    if not scope.subgraph.outputs:
        raise FormatError("it has no outputs")
    names = _distinct_names(scope, scope.subgraph.outputs, "output")
    return builder.build({name: scope.tensor(index) for index, name in names.items()})


def _entry_point(file: File, signature: str | None) -> Signature:
    if signature is None:  # LiteRT runs the first subgraph unless it is told otherwise.
        return next((entry for entry in file.signatures.values() if entry.subgraph == 0), Signature(0, {}))
    if signature not in file.signatures:
        raise InvalidArgumentError(f"the model has no signature {signature!r}; {suggest(signature, file.signatures)}")
    return file.signatures[signature]


def _distinct_names(scope: "Scope", indices: list[int], side: str) -> dict[int, str]:
    """The format does not require names, nor that they differ."""
    taken: dict[str, int] = {}
    for index in dict.fromkeys(indices):
        name = scope.declared(index)[0] or f"{side}{len(taken)}"
        while name in taken:
            name += f"_{index}"
        taken[name] = index
    return {index: name for name, index in taken.items()}


@define
class Variables:
    """The model's resource variables by name, and its variable tensors by index."""

    states: dict[object, Tensor] = Factory(dict)
    values: dict[object, Tensor] = Factory(dict)  # What each holds at this point of a run.
    initial: dict[object, Tensor] = Factory(dict)
    operators_read: int = 0


@define(eq=False)
class Scope:
    """The tensors of one subgraph, as far as its operators have been read."""

    file: File
    subgraph: Subgraph
    builder: GraphBuilder
    variables: Variables = Factory(Variables)
    depth: int = 0
    initializing: bool = False
    tensors: dict[int, Tensor] = Factory(dict)
    handles: dict[int, object] = Factory(dict)
    _declared: dict[int, tuple[str, TensorInfo, bool]] = Factory(dict)

    def nested(self, index: int, *, initializing: bool = False) -> "Scope":
        CAPS.enforce("nesting", self.depth + 1, "the nesting of subgraphs")
        subgraph = self.file.subgraph(index)
        return Scope(self.file, subgraph, self.builder, self.variables, self.depth + 1, initializing)

    def declared(self, index: int) -> tuple[str, TensorInfo, bool]:
        if index not in self._declared:
            table = item(self.subgraph.tensors, index, "tensor")
            self._declared[index] = read_tensor(self.file, table, partial(_note, self.builder))
        return self._declared[index]

    def declared_output(self, index: int) -> TensorInfo:
        _, info, has_rank = self.declared(index)
        return info.with_shape(None) if not has_rank else info if info.value is None else info.with_value(None)

    def is_variable(self, index: int) -> bool:
        with parsing():
            return bool(item(self.subgraph.tensors, index, "tensor").IsVariable())

    def tensor(self, index: int) -> Tensor:
        if index not in self.tensors:
            name, info, _ = self.declared(index)
            if self.is_variable(index) and info.value is None:
                # A variable keeps the size at which it was saved, even in a model with a dynamic batch.
                with parsing():
                    saved = info if info.is_static else info.with_shape(self.subgraph.tensors[index].ShapeAsNumpy())
                tensor = self.variables.states[self, index] = self.builder.state(name, saved)
                self.variables.values[self, index] = tensor
            elif info.value is not None:
                tensor = Tensor(name, info)
            elif info.is_static and 0 in info.shape:
                tensor = Tensor(name, info.with_value(np.zeros(info.static_shape, info.dtype.numpy)))
            else:
                raise FormatError(f"tensor {quoted(name)} is used before anything gives it a value")
            self.tensors[index] = tensor
        return self.tensors[index]

    def define(self, index: int, tensor: Tensor) -> None:
        if (self, index) in self.variables.values:
            self.variables.values[self, index] = tensor
        elif index in self.tensors and not self.is_variable(index):
            raise FormatError(f"tensor {quoted(self.declared(index)[0])} is given a value twice")
        self.tensors[index] = tensor

    def read(self) -> None:
        self.variables.operators_read += len(self.subgraph.nodes) + 1
        CAPS.enforce("layers", self.variables.operators_read, "the model")
        for index, node in enumerate(self.subgraph.nodes):
            try:
                self._read(Operator(self, node, index))
            except (FormatError, InvalidArgumentError) as error:
                raise FormatError(f"operator {index} ({printable(node.name)}): {error}") from error
            except (LookupError, ValueError, TypeError, ArithmeticError) as error:
                raise FormatError(f"operator {index} ({printable(node.name)}) is malformed: {error}") from error

    def _read(self, op: Operator) -> None:
        if op.builtin in READERS and op.builtin not in _WITHOUT_OUTPUTS and not op.node.outputs:
            raise FormatError("it has no outputs")
        try:
            if op.builtin not in READERS:
                raise NotModelled("nnworkloads does not model it")
            if any(index in self.tensors and not self.tensors[index].info.has_rank for index in op.node.inputs):
                raise NotModelled("the rank of an input is unknown")
            READERS[op.builtin](op)
        except NotModelled as reason:
            updates = tuple(at for at, index in enumerate(op.node.inputs) if index != -1 and self.is_variable(index))
            source = Unmodelled(op.node, updates, tuple(op.intermediates))
            stand_in = StandInQueueDescriptor(operator=printable(op.builtin), reason=str(reason), source=source)
            op.emit(stand_in, *op.inputs, updates=updates)


def _note(builder: GraphBuilder, message: str) -> None:
    with builder.requiring(None, None) as need:
        need.note(Code.MODEL_FILE, "{}", message)
