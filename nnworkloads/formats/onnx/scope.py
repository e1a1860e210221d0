"""Reads the nodes of a graph, a branch or a function in order, and keeps what each name stands for."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import count

from attrs import define, evolve, field
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto, TensorProto

from nnworkloads.descriptors.findings import Code, printable, quoted
from nnworkloads.descriptors.requirements import CannotInfer
from nnworkloads.errors import FormatError, InvalidArgumentError, UnsupportedError
from nnworkloads.formats.onnx.branching import Body, Fork, Unmeasured, Values, either, sized_in_run
from nnworkloads.formats.onnx.compose import plain
from nnworkloads.formats.onnx.draft import Draft
from nnworkloads.formats.onnx.reading import ROWS, Node, Row, located
from nnworkloads.formats.onnx.standard import DEFINED_BY_OTHERS, standard_function
from nnworkloads.formats.onnx.tensors import NIBBLES, Weights, text
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.binding import DimRanges, dims_of
from nnworkloads.shapes.caps import CAPS
from nnworkloads.shapes.conditions import Truth, all_of
from nnworkloads.shapes.dims import Shape, UnknownSizeError
from nnworkloads.shapes.tensor import TensorInfo

NEWEST_OPSET = 29


@define
class Model:
    """What all scopes of one model share."""

    weights: Weights
    budget: int  # The nodes that may still be read: calls and branches can multiply those of a small file.
    functions: Mapping[tuple[str, str, str], FunctionProto] = field(factory=dict)
    is_narrowed: bool = False  # Whether the user fixed or bounded any dim.
    forks: int = 0  # How often the rest of a graph has been read twice.
    keys: set[str] = field(factory=set)  # Those of the dims that have a size wherever they are in sight.

    def new_key(self, name: str) -> str:
        key = next(key for number in count() if (key := f"{name}#{number}") not in self.keys)
        self.keys.add(key)
        return key


def opsets_of(entries: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    opsets = {"" if entry.domain == "ai.onnx" else text(entry.domain): entry.version for entry in entries}
    if opsets.get("", 0) > NEWEST_OPSET:
        raise UnsupportedError(f"opset {opsets['']} is not supported; export the model with {NEWEST_OPSET} or below")
    return opsets


@define(eq=False)
class Scope:
    model: Model
    draft: Draft
    opsets: Mapping[str, int]
    parent: "Scope | None" = None
    depth: int = 0
    prefix: str = ""  # In a function, the name of the call.
    arguments: Mapping[str, AttributeProto] = field(factory=dict)  # In a function, the attributes of the call.
    values: dict[str, Tensor | TensorProto | Exception | None] = field(factory=dict)
    measured: Mapping[int, Shape] = field(factory=dict)  # The dims that a node has asked for, by its number.

    def inner(self, assuming: Truth | None = None) -> "Scope":
        """A scope that sees this one's names. With an assumption, it builds a graph of its own."""
        CAPS.enforce("nesting", self.depth + 1, "the depth of branches and calls")
        draft = self.draft if assuming is None else Draft(all_of(self.draft.assumed, assuming), self.draft)
        return evolve(self, draft=draft, parent=self, depth=self.depth + 1, values={}, measured={})

    def define_inputs(self, infos: Mapping[str, TensorInfo], dims: DimRanges | None = None) -> None:
        named = {text(name): info for name, info in infos.items()}
        if len(named) < len(infos):
            raise FormatError("two inputs have names that read the same")
        inputs = self.draft.builder.inputs(named, dims)
        self.values.update(zip(infos, inputs))
        self.model.keys.update(dims_of(tensor.info for tensor in inputs))

    def read_graph(self, graph: GraphProto) -> Values:
        if graph.sparse_initializer:
            raise UnsupportedError("sparse initializers are not supported")
        self.values.update({tensor.name: tensor for tensor in graph.initializer})
        return self.read(graph.node[:], [output.name for output in graph.output])

    def read(self, nodes: Sequence[NodeProto], outputs: Sequence[str], first: int = 0) -> Values:
        for index in range(first, len(nodes)):
            node = Node(self, nodes[index], index)
            try:
                self._read(node, nodes[index])
            except (Fork, Unmeasured) as stop:
                return _read_on(node, stop, partial(Scope.read, nodes=nodes, outputs=outputs, first=index), outputs)
            except _Undefined as error:
                is_later = any(error.name in later.output for later in nodes[index:])
                why = "a later node makes: the nodes are unsorted, or form a cycle" if is_later else "nothing defines"
                raise located(node, FormatError(f"it reads {quoted(text(error.name))}, which {why}")) from None
            except (FormatError, UnsupportedError) as error:
                raise located(node, error) from None
        try:
            return [self.tensor(name) for name in outputs]
        except _Undefined as error:
            raise FormatError(f"nothing defines the output {quoted(text(error.name))}") from None

    def tensor(self, name: str, widen: bool = False) -> Tensor | None:
        """With `widen`, a 4-bit initializer is given as bytes."""
        if name not in self.values:
            if self.parent is None:
                raise _Undefined(name)
            outer = self.parent.tensor(name, widen)
            return outer if outer is None or self.parent.draft is self.draft else self.draft.capture(outer)
        value = self.values[name]
        if value is None or isinstance(value, Tensor):
            return value
        if isinstance(value, Exception):
            raise value
        try:
            if widen and self.is_nibbles(name):
                return Tensor(text(name), self.model.weights.widened(value))
            tensor = self.values[name] = Tensor(text(name), self.model.weights.info(value))
        except (FormatError, UnsupportedError) as error:
            raise type(error)(f"initializer {quoted(text(name))}: {error}") from None
        return tensor

    def is_nibbles(self, name: str) -> bool:
        """Whether the name is that of a 4-bit initializer."""
        if name not in self.values:
            return self.parent is not None and self.parent.is_nibbles(name)
        return isinstance(value := self.values[name], TensorProto) and value.data_type in NIBBLES

    def _read(self, node: Node, proto: NodeProto) -> None:
        self.model.budget -= 1
        if self.model.budget < 0:
            raise FormatError("its calls and branches expand to too many nodes; raise nw.CAPS.layers, or fix its dims")
        if self.prefix:
            self._pass_arguments(node)
        widen = node.operator in ("DequantizeLinear", "com.microsoft.GatherBlockQuantized")
        inputs, values = [], self.values
        for name in node.input_names:
            known = values.get(name)
            inputs.append(None if not name else known if type(known) is Tensor else self.tensor(name, widen))
        function = self.model.functions.get((node.domain, node.op_type, proto.overload)) if node.domain else None
        row = None if function else _row(node)
        results: Values = ()
        if None not in inputs or inputs.count(None) == node.input_names.count(""):
            try:
                if row is not None:
                    results = _apply(row, node, inputs)
                else:
                    results = self._call(node, function or standard_function(node, proto, inputs), inputs)
            except CannotInfer:
                pass
            except UnknownSizeError:  # That is no fault of the model.
                raise
            except InvalidArgumentError as error:  # A value that no descriptor or tensor can hold.
                node.need.that(False, Code.PARAMETER, "{}", printable(str(error)))
            node.conclude(inputs, results)
        for number, name in enumerate(node.output_names):
            if name and name in values:
                raise FormatError(f"{quoted(text(name))} is defined twice")
            if name:
                values[name] = results[number] if results else None

    def _pass_arguments(self, node: Node) -> None:
        for name, attribute in list(node.attributes.items()):
            if attribute.ref_attr_name in self.arguments:
                node.attributes[name] = self.arguments[attribute.ref_attr_name]
            elif attribute.ref_attr_name:
                del node.attributes[name]

    def _call(self, node: Node, function: FunctionProto, inputs: Values) -> Values:
        if len(inputs) > len(function.input) or len(node.output_names) > len(function.output):
            raise FormatError("it has more inputs or outputs than its function")
        given = {name: tensor for name, tensor in zip(function.input, inputs) if tensor is not None}
        defaults = {attribute.name: attribute for attribute in function.attribute_proto}
        opsets = {**self.opsets, **opsets_of(function.opset_import)}
        body = evolve(self.inner(), parent=None, opsets=opsets, prefix=f"{node.name}/", values={**given})
        body.arguments = {**defaults, **node.attributes}
        return body.read(
            _without(function.node, {*function.input} - {*given}),
            [name for name, _ in zip(function.output, node.output_names)],
        )


class _Undefined(Exception):
    def __init__(self, name: str) -> None:
        self.name = name


def _read_on(node: Node, stop: Fork | Unmeasured, rest: Body, outputs: Sequence[str]) -> Values:
    try:
        if isinstance(stop, Fork):
            node.scope.model.forks += 1
            if node.scope.model.forks > 2 * CAPS.nesting:
                raise FormatError("its shapes fall into too many cases; fix its dims, or raise nw.CAPS.nesting")
            results = either(node, stop.condition, (rest, rest), is_last=True)
        else:
            results = sized_in_run(node, stop.sizes, rest)
    except CannotInfer:
        return [None] * len(outputs)
    node.output_names = list(outputs)
    node.conclude((), results)
    return results


def _without(nodes: Iterable[NodeProto], absent: set[str]) -> list[NodeProto]:
    """A function's nodes, where the inputs that the call leaves out are left out too."""
    copies = [NodeProto.FromString(node.SerializeToString()) if absent & {*node.input} else node for node in nodes]
    for node in copies:
        for number, name in enumerate(node.input):
            if name in absent:
                node.input[number] = ""
    return copies


def _row(node: Node) -> Row | None:
    """None for an operator that the standard defines by others."""
    if not node.opset and not node.domain:
        raise FormatError("the model imports no opset for it")
    if (row := ROWS.get(node.operator)) is None and node.operator not in DEFINED_BY_OTHERS:
        raise UnsupportedError("the operator is not supported; nw.register_onnx_operator can add it")
    if row and node.opset < row.since and not node.domain:
        node.refuse(f"its form in opset {node.opset}")
    return row


def _apply(row: Row, node: Node, inputs: Values) -> Values:
    while inputs and inputs[-1] is None:
        inputs = inputs[:-1]
    if len(inputs) < row.required or None in inputs[: row.required]:
        node.need.abandon(Code.INPUT_COUNT, "it needs its first {expected} inputs", expected=row.required)
    if row.most is None and row.required and None in inputs:
        node.need.abandon(Code.INPUT_COUNT, "none of its inputs may be left out")
    if row.most is not None and len(inputs) > row.most:
        node.refuse(f"an input after the first {row.most}")
    for tensor in filter(None, inputs):
        if not tensor.info.has_rank:
            node.refuse(f"its input {quoted(tensor.name)}, whose rank is known only during a run,")
        if tensor.info.quantization is not None and (tensor.info.is_per_axis or not row.keeps_scale):
            inputs = [plain(node, tensor) if other is tensor else other for other in inputs]
    result = row.read(node, *inputs)
    if node.attributes:
        node.refuse(f"the attribute {quoted(text(next(iter(node.attributes))))}")
    results = (result,) if isinstance(result, Tensor) else result
    for number in range(len(results), len(node.output_names)):
        if node.wants(number):
            node.refuse(f"its output {number}")
    return results
