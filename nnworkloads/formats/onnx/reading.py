"""What a row of the operator table sees when it reads one ONNX node."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import lru_cache
from inspect import CO_VARARGS
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias, TypeVar

import numpy as np
from attrs import evolve
from onnx import AttributeProto, GraphProto, NodeProto

from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.descriptors.findings import Code, printable, quoted
from nnworkloads.descriptors.requirements import CannotInfer, Requirements
from nnworkloads.errors import FormatError, UnsupportedError
from nnworkloads.formats.onnx.draft import amend
from nnworkloads.formats.onnx.sizes import numbers_of
from nnworkloads.formats.onnx.tensors import text
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dims import Dim, Shape, Size
from nnworkloads.shapes.dtypes import INTEGERS, Array
from nnworkloads.shapes.tensor import TensorInfo

if TYPE_CHECKING:
    from nnworkloads.formats.onnx.scope import Scope

Results: TypeAlias = Tensor | Sequence[Tensor | None]
Ints: TypeAlias = tuple[int, ...]
_Reader = TypeVar("_Reader", bound=Callable[..., Results])
_Default = TypeVar("_Default")
_REQUIRED: Any = object()


class Row(NamedTuple):
    """`read(node, <a tensor, or None, for each input>)` returns the outputs."""

    read: Callable[..., Results]
    required: int
    most: int | None
    since: int
    keeps_scale: bool


ROWS: dict[str, Row] = {}


def reads(*operators: str, since: int = 1, keeps_scale: bool = False) -> Callable[[_Reader], _Reader]:
    """Registers the reader of some operators: "Conv", or with a domain, "com.microsoft.QLinearAdd".

    Opsets before `since` gave them another meaning. To ONNX a quantised tensor is plain integers, and so it is to
    the reader, unless that `keeps_scale`.
    """

    def register(read: _Reader) -> _Reader:
        count = read.__code__.co_argcount - 1
        most = None if read.__code__.co_flags & CO_VARARGS else count
        ROWS.update(dict.fromkeys(operators, Row(read, count - len(read.__defaults__ or ()), most, since, keeps_scale)))
        return read

    return register


@lru_cache(1024)
def operator_names(op_type: str, domain: str) -> tuple[str, str, str]:
    """The operator's own name, its domain, and its key in the table."""
    op_type, domain = text(op_type), "" if domain == "ai.onnx" else text(domain)
    return op_type, domain, f"{domain}.{op_type}" if domain else op_type


class Node:
    """One node of a model. An attribute that its reader does not ask for is refused."""

    def __init__(self, scope: "Scope", proto: NodeProto, index: int) -> None:
        self.scope, self.index = scope, index
        self.op_type, self.domain, self.operator = operator_names(proto.op_type, proto.domain)
        self.opset = scope.opsets.get(self.domain, 0)
        self.input_names: list[str] = proto.input[:]
        self.output_names: list[str] = proto.output[:]
        self._label = scope.prefix + text(next(filter(None, self.output_names), self.op_type))
        self.name = scope.prefix + text(name) if (name := proto.name) else self._label
        self.attributes: dict[str, AttributeProto] = {}
        for attribute in proto.attribute[:]:
            self.attributes[attribute.name] = attribute
        self.need = Requirements()
        self._made: list[Tensor] = []

    def __str__(self) -> str:
        return f"node {self.index} {quoted(self.name)} ({printable(self.operator)})"

    def within(self, scope: "Scope") -> "Node":
        """This node as one that adds its layers to a branch."""
        node = copy(self)
        node.scope, node._made = scope, []
        return node

    def wants(self, output: int) -> bool:
        return output < len(self.output_names) and bool(self.output_names[output])

    def refuse(self, what: str) -> NoReturn:
        raise UnsupportedError(f"{what} is not supported")

    def refuse_if_read(self, output: int, what: str) -> None:
        """Passes over an output that exporters name even where nothing reads it."""
        if self.wants(output):
            error = UnsupportedError(f"{what} is not supported")
            self.scope.values[self.output_names[output]] = located(self, error)
            self.output_names[output] = ""

    def ignore(self, *names: str) -> None:
        """Passes attributes that have no bearing on the result."""
        for name in names:
            self.attributes.pop(name, None)

    def _attribute(self, name: str, kind: int, field: str, default: Any) -> Any:
        attribute = self.attributes.pop(name, None)
        if attribute is None:
            if default is _REQUIRED:
                self.need.abandon(Code.PARAMETER, "the attribute {} is missing", name)
            return default
        if attribute.type != kind:
            expected = AttributeProto.AttributeType.Name(kind).lower()
            self.need.abandon(Code.PARAMETER, "the attribute {} must have the type {expected}", name, expected=expected)
        return getattr(attribute, field)

    def integer(self, name: str, default: _Default = _REQUIRED) -> int | _Default:
        return self._attribute(name, AttributeProto.INT, "i", default)  # type: ignore[no-any-return]

    def flag(self, name: str, default: bool = False) -> bool:
        if (value := self.integer(name, default)) not in (0, 1):  # Runtimes differ on what others mean.
            self.refuse(f"{name}={value}")
        return bool(value)

    def real(self, name: str, default: _Default = _REQUIRED) -> float | _Default:
        return self._attribute(name, AttributeProto.FLOAT, "f", default)  # type: ignore[no-any-return]

    def integers(self, name: str, default: _Default = _REQUIRED) -> Ints | _Default:
        values = self._attribute(name, AttributeProto.INTS, "ints", default)
        return default if values is default else tuple(values[:])

    def reals(self, name: str, default: _Default = _REQUIRED) -> tuple[float, ...] | _Default:
        values = self._attribute(name, AttributeProto.FLOATS, "floats", default)
        return default if values is default else tuple(values[:])

    def word(self, name: str, default: str = _REQUIRED) -> str:
        return text(self._attribute(name, AttributeProto.STRING, "s", default))

    def words(self, name: str, default: Sequence[str] = _REQUIRED) -> list[str]:
        return list(map(text, self._attribute(name, AttributeProto.STRINGS, "strings", default)))

    def choice(self, name: str, default: str, *others: str) -> str:
        if (value := self.word(name, default)) != default and value not in others:
            self.refuse(f"{name}={quoted(value)}")
        return value

    def stored(self, name: str) -> Tensor | None:
        proto = self._attribute(name, AttributeProto.TENSOR, "t", None)
        return None if proto is None else Tensor(self._label, self.scope.model.weights.info(proto))

    def graph(self, name: str) -> GraphProto:
        return self._attribute(name, AttributeProto.GRAPH, "g", _REQUIRED)  # type: ignore[no-any-return]

    def elements(self, tensor: Tensor, role: str) -> Array:
        """The elements of an input that becomes a parameter. Those of a computed shape may be dims."""
        if (elements := numbers_of(self.scope.draft, tensor)) is None:
            raise UnsupportedError(
                f"its input {role} ({quoted(tensor.name)}) is known only during a run; "
                "it must be a constant, or be computed from shapes"
            )
        return elements

    def sizes(self, tensor: Tensor, role: str) -> Shape:
        """An integer input, flattened, as ints and dims."""
        if tensor.info.dtype not in INTEGERS or len(tensor.info.shape) > 1:
            self.need.abandon(Code.DATA_TYPE, "{} must be a list of integers", role, tensor=tensor.info)
        return tuple(self.elements(tensor, role).ravel().tolist())

    def ints(self, tensor: Tensor, role: str) -> Ints:
        """An integer input, flattened, that may not depend on dims."""
        return self.static(self.sizes(tensor, role), role)

    def static(self, sizes: Sequence[Size], role: str) -> Ints:
        if Dim in map(type, sizes):
            raise UnsupportedError(f"its {role}, {printable(str(list(sizes)))}, must be static; fix those dims")
        return tuple(sizes)  # type: ignore[arg-type]

    def single(self, tensor: Tensor, role: str) -> Any:
        """The one element of an input that becomes a parameter."""
        if (elements := self.elements(tensor, role)).size != 1:
            self.need.abandon(Code.ELEMENT_COUNT, "{} must have one element", role, tensor=tensor.info)
        return elements.item()

    def axes(self, axes: Sequence[int], rank: int) -> list[int]:
        """Distinct axes, counted from the front."""
        found = [self.need.axis(axis, rank) for axis in axes]
        if len(set(found)) < len(found):
            self.need.abandon(Code.AXIS, "{actual} names an axis twice", actual=list(axes))
        return found

    def length(self, expected: int, **lists: Sequence[Any]) -> None:
        for name, values in lists.items():
            if len(values) != expected:
                message = "{} has {actual} entries, and needs {expected}"
                self.need.abandon(Code.PARAMETER_LENGTH, message, name, expected=expected, actual=len(values))

    def constant(self, value: Any, like: TensorInfo | None = None) -> Tensor:
        """A constant that shares the array, or that has the numbers in the type of `like`."""
        if like is None:
            return Tensor(self._label, TensorInfo.constant(value))
        with np.errstate(all="ignore"):
            array = np.asarray(value).astype(like.dtype.numpy, copy=False)
        return Tensor(self._label, TensorInfo(array.shape, like.dtype, like.quantization, value=array))

    def add(self, op: QueueDescriptor, *inputs: Tensor | None, output: TensorInfo | None = None) -> Tensor:
        """Adds a layer with one output. Inputs that are None are left out."""
        return self.add_layer(op, tuple(filter(None, inputs)), None if output is None else [output])[0]

    def add_layer(
        self, op: QueueDescriptor, inputs: Sequence[Tensor], outputs: Sequence[TensorInfo] | None = None
    ) -> tuple[Tensor, ...]:
        """Adds a layer that is named after this node. The reader ends if a fault leaves the outputs unknown."""
        draft = self.scope.draft
        results = draft.builder.add_layer(op, inputs, outputs=outputs, name=self.name, index=self.index)
        if results and not results[0].info.has_rank and op.apply(tuple(tensor.info for tensor in inputs))[0] is None:
            raise CannotInfer
        self._made += results
        if results:
            draft.origins[results[0]] = op, inputs
        return results

    def conclude(self, inputs: Sequence[Tensor | None], results: Sequence[Tensor | None]) -> None:
        """Gives the new tensors their names in the model, and the findings their place."""
        names = dict(zip(results, self.output_names))
        for number, tensor in enumerate(self._made):
            name = names.get(tensor)
            amend(tensor, "name", self.scope.prefix + text(name) if name else f"{self._label}:{number}")
        for finding in self.need.findings:
            name = next((t.name for t in inputs if t is not None and t.info is finding.tensor_info), None)
            place = {"layer": self.name, "layer_index": self.index, "operator": printable(self.operator)}
            self.scope.draft.findings.append(evolve(finding, tensor=name, **place))  # type: ignore[arg-type]


def located(place: object, error: FormatError | UnsupportedError) -> Exception:
    """The error with where it arose, unless it says that already."""
    if getattr(error, "is_located", False):
        return error
    result = type(error)(f"{place}: {error}")
    vars(result)["is_located"] = True
    return result
