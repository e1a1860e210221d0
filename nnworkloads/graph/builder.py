"""Builds a graph layer by layer, inferring each output as it goes."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from itertools import repeat
from typing import NamedTuple

import numpy as np
from attrs import evolve
from numpy.typing import ArrayLike

from nnworkloads.descriptors.base import Infos, QueueDescriptor
from nnworkloads.descriptors.findings import Code, Finding, Severity
from nnworkloads.descriptors.requirements import CannotInfer, Requirements
from nnworkloads.errors import InvalidArgumentError, WrongTypeError
from nnworkloads.graph.graph import Graph, Layer, State, Tensor
from nnworkloads.graph.shape_arithmetic import MOST_ELEMENTS, evaluate
from nnworkloads.shapes.algebra.expressions import enforce_digits
from nnworkloads.shapes.binding import DimRanges, dims_of, has_bare_dims, identify, narrow
from nnworkloads.shapes.caps import CAPS
from nnworkloads.shapes.dims import Size
from nnworkloads.shapes.dtypes import Array, DataType
from nnworkloads.shapes.tensor import Quantization, TensorInfo, TypeLike, as_infos

_UNKNOWN = TensorInfo(None, "float32")
_NO_ALIASES = repeat(None)


class _Ruling(NamedTuple):
    """What a descriptor makes of some inputs."""

    op: QueueDescriptor  # Holding it keeps its id from being used again.
    outputs: Infos
    elements: Sequence[Array | None]
    findings: Sequence[Finding]
    is_reusable: bool  # Not if it is faulty, or has new unnamed dims, which each layer needs its own of.


class GraphBuilder:
    """Adding a faulty layer raises nothing: `nw.check` reports all faults of the finished graph at once.

    With `saved_sizes`, a static size declared where a dynamic one is inferred is only the size at which a file was
    saved, and requires nothing.
    """

    def __init__(self, *, saved_sizes: bool = False) -> None:
        self._saved_sizes = saved_sizes
        self._inputs: dict[str, Tensor] = {}
        self._layers: list[Layer] = []
        self._state: dict[Tensor, State] = {}
        self._findings: list[Finding] = []
        self._dims: dict[str, Size] = {}
        self._computed: set[Tensor] = set()
        self._rulings: dict[tuple[Hashable, ...], _Ruling] = {}

    def input(self, name: str, info: TensorInfo) -> Tensor:
        return self.inputs({name: info})[0]

    def inputs(
        self, infos: Mapping[str, TensorInfo], dims: DimRanges | None = None, aliases: Mapping[str, str] | None = None
    ) -> tuple[Tensor, ...]:
        """Adds inputs, with their dynamic dims fixed or bounded by `dims`."""
        if taken := self._inputs.keys() & infos.keys():
            raise InvalidArgumentError(f"there is already an input {taken.pop()!r}")
        if not all(isinstance(name, str) and isinstance(info, TensorInfo) for name, info in infos.items()):
            raise WrongTypeError(f"an input is a name and a TensorInfo, not {infos!r}")
        infos = {name: identify(name, info.with_value(None)) for name, info in infos.items()}
        for key, size in narrow(infos, dims or {}).items():
            self._agree(key, size)
        for name, info in infos.items():
            self._inputs[name] = self._tensor(name, info.bind(self._dims), (aliases or {}).get(name))
        return tuple(self._inputs[name] for name in infos)

    def constant(
        self,
        value: ArrayLike,
        dtype: TypeLike | None = None,
        quantization: Quantization | None = None,
        *,
        name: str = "constant",
    ) -> Tensor:
        """A constant with a copy of `value`. To share an array, make a `Tensor` of an info that has it as its value."""
        try:
            given = np.asarray(value)
            kind = DataType(given.dtype if dtype is None else dtype)
            with np.errstate(all="ignore"):
                array = given.astype(kind.numpy, order="C")
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidArgumentError(f"{name!r} is not an array of a known type: {error}") from None
        if array.dtype.kind in "iub" and not np.array_equal(array, value):
            raise InvalidArgumentError(f"the values of {name!r} do not fit {kind}")
        array.flags.writeable = False
        return Tensor(name, TensorInfo(array.shape, kind, quantization, value=array))

    def state(self, name: str, info: TensorInfo, initial: Array | None = None) -> Tensor:
        """A tensor that keeps what `update` gives it from one run to the next. It starts as `initial`, or as zero."""
        tensor = self._tensor(name, info)
        if initial is None:
            CAPS.enforce("tensor_bytes", info.spanned_bytes, f"state {name!r}")
            initial = np.broadcast_to(np.array(info.zero_point).astype(info.dtype.numpy), info.static_shape)
        info.with_value(initial)  # Raises if it does not fit.
        self._state[tensor] = State(tensor, tensor, initial)
        return tensor

    def update(self, state: Tensor, value: Tensor) -> None:
        if state not in self._state:
            raise InvalidArgumentError(f"{state.name!r} is not a state of this graph")
        self._own(value)
        if value.info.has_rank:
            with self.requiring(state.name, "State") as need:
                need.shape(value.info, state.info.shape)
                need.same_type(state.info, value.info)
        self._state[state] = evolve(self._state[state], updated=value)

    def add(
        self, op: QueueDescriptor, *inputs: Tensor, output: TensorInfo | None = None, name: str | None = None
    ) -> Tensor:
        """Adds a layer with one output. Declare that to have it checked, or to choose its quantisation."""
        outputs = self.add_layer(op, inputs, outputs=None if output is None else [output], name=name)
        if len(outputs) != 1:
            raise InvalidArgumentError(f"{op.name} has {len(outputs)} outputs here; use add_layer")
        return outputs[0]

    def add_layer(
        self,
        op: QueueDescriptor,
        inputs: Sequence[Tensor],
        *,
        outputs: Sequence[TensorInfo] | None = None,
        output_names: Sequence[str] | None = None,
        name: str | None = None,
        index: int | None = None,
    ) -> tuple[Tensor, ...]:
        """Adds a layer. Outputs that a fault leaves unknown are as declared, or else have unknown rank."""
        if not isinstance(op, QueueDescriptor) or isinstance(inputs, Tensor):
            raise WrongTypeError(f"expected a descriptor and a list of tensors, not {op!r} and {inputs!r}")
        position = len(self._layers)
        CAPS.enforce("layers", position + 1, "the graph")
        for tensor in inputs:
            self._own(tensor)
        name = f"{op.name}_{position}" if name is None else name
        declared = None if outputs is None else as_infos(outputs)
        # Models repeat their blocks, so most layers pose a question that has been answered before.
        question = _question(op, inputs, declared)
        if (ruling := self._rulings.get(question)) is None:
            ruling = self._rule(op, inputs, declared, len(output_names or [name]))
            if question and ruling.is_reusable:
                self._rulings[question] = ruling
        _, infos, elements, findings, is_reusable = ruling
        names = output_names or ([name] if len(infos) == 1 else [f"{name}:{number}" for number in range(len(infos))])
        if len(names) != len(infos):
            raise InvalidArgumentError(f"{op.name} {name!r} has {len(infos)} outputs, but {len(names)} are named")
        infos = infos if is_reusable else tuple(map(identify, names, infos))
        results = tuple(map(Tensor, names, infos, _NO_ALIASES, elements))
        self._computed.update(results)
        layer = Layer(name, op.general(), tuple(inputs), results, position if index is None else index, (position,))
        layer.__dict__["findings"] = findings  # The rule has run: spare the layer from running it again.
        self._layers.append(layer)
        return results

    def _rule(self, op: QueueDescriptor, inputs: Sequence[Tensor], declared: Infos | None, count: int) -> _Ruling:
        given = tuple([tensor.info for tensor in inputs])
        if len(given) > 1 and len(set(map(id, given))) < len(given):  # Findings tell the ports apart by their infos.
            given = tuple(map(copy, given))
        infos, findings = op.apply(given, declared)
        valid = not findings or not any(f.severity is Severity.ERROR and f.unless is None for f in findings)
        if infos is None:
            infos = tuple(info if info.is_static else info.with_shape(None) for info in declared or ())
            infos = infos or (_UNKNOWN,) * count
        elif declared and self._saved_sizes and not all(info.is_static for info in infos):
            findings = [f for f in findings if f.code is not Code.OUTPUT_SHAPE or f.unless is None]
            infos = tuple(map(_reshaped, declared, infos))
        elif declared:
            infos = tuple(map(_merged, declared, infos))
        infos = tuple(map(_variable, infos))
        elements = evaluate(op.general(), inputs, infos) if valid else None
        return _Ruling(
            op, infos, elements or [None] * len(infos), findings, valid and not any(map(has_bare_dims, infos))
        )

    @contextmanager
    def requiring(self, name: str | None, operator: str | None, index: int | None = None) -> Iterator[Requirements]:
        """States requirements that no layer carries, such as those of a node that an importer folds away."""
        need = Requirements()
        try:
            with suppress(CannotInfer):
                yield need
        finally:
            self._findings += [evolve(f, layer=name, operator=operator, layer_index=index) for f in need.findings]

    def build(self, outputs: Tensor | Sequence[Tensor] | Mapping[str, Tensor]) -> Graph:
        """The graph with these outputs, which a mapping also names."""
        tensors = outputs if isinstance(outputs, Iterable) else [outputs]
        tensors = tuple(tensors.values() if isinstance(tensors, Mapping) else tensors)
        for tensor in tensors:
            self._own(tensor)
        names = tuple(outputs) if isinstance(outputs, Mapping) else tuple(tensor.name for tensor in tensors)
        if len(set(names)) != len(set(zip(names, tensors))):
            raise InvalidArgumentError(f"different outputs need different names, not {', '.join(map(repr, names))}")
        return Graph(
            tuple(self._inputs.values()),
            tensors,
            tuple(self._layers),
            names,
            tuple(self._state.values()),
            tuple(self._findings),
            {key: size for key, size in self._dims.items() if isinstance(size, int)},
        )

    def _agree(self, key: str, size: Size) -> None:
        """One name is one size. Layers rely on the bounds that it has so far, so a later input cannot add any."""
        known = self._dims.setdefault(key, size)
        if isinstance(known, int) or isinstance(size, int):
            agrees = known == size
        else:
            both = dims_of([TensorInfo((known, size), "bool")])[key]
            agrees = (both.min, both.max) == (known.min, known.max)
        if not agrees:
            raise InvalidArgumentError(f"dim {key!r} is already in use: declare its bounds on the first input with it")

    def _tensor(self, name: str, info: TensorInfo, alias: str | None = None) -> Tensor:
        tensor = Tensor(name, _variable(info), alias)
        self._computed.add(tensor)
        return tensor

    def _own(self, tensor: Tensor) -> None:
        if not isinstance(tensor, Tensor) or (tensor not in self._computed and tensor.info.value is None):
            raise InvalidArgumentError(f"expected a constant or a tensor of this builder, not {tensor!r}")


def _question(op: QueueDescriptor, inputs: Sequence[Tensor], declared: Infos | None) -> tuple[Hashable, ...]:
    """All that a ruling depends on. It is empty if that includes a large constant, which is not worth comparing."""
    parts: list[Hashable] = [id(op), declared]
    for tensor in inputs:
        info = tensor.info
        if (value := info.value) is None:
            known = None if tensor.elements is None else tuple(tensor.elements.flat)
        elif value.size <= MOST_ELEMENTS:
            known = (value.tobytes(),)
        else:
            return ()
        parts += info.shape, info.has_rank, info.dtype, info.quantization, known
    return tuple(parts)


def _variable(info: TensorInfo) -> TensorInfo:
    CAPS.enforce("rank", len(info.shape), "a tensor")
    enforce_digits(math.prod([size for size in info.shape if type(size) is int and size]))
    return info if info.value is None else info.with_value(None)


def _merged(declared: TensorInfo, inferred: TensorInfo) -> TensorInfo:
    """The declared type with the inferred shape, unless a static one is declared: later layers were written for it."""
    return declared if declared.is_static else _reshaped(declared, inferred)


def _reshaped(declared: TensorInfo, inferred: TensorInfo) -> TensorInfo:
    return declared.with_shape(inferred.shape if inferred.has_rank else None)
