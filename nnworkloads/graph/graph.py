"""The immutable graph: tensors, layers in running order, and the state that one run leaves for the next."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from attrs import evolve, field, frozen

from nnworkloads.descriptors.base import Infos, QueueDescriptor
from nnworkloads.descriptors.findings import Finding
from nnworkloads.descriptors.stand_in import StandInQueueDescriptor
from nnworkloads.shapes.binding import keys_of
from nnworkloads.shapes.dims import Size
from nnworkloads.shapes.dtypes import Array
from nnworkloads.shapes.tensor import TensorInfo


@frozen(eq=False)
class Tensor:
    """An edge of a graph, compared by identity. It is a constant if its info has a value."""

    name: str
    info: TensorInfo
    alias: str | None = None  # Its name in the model's signature.
    elements: Array | None = field(default=None, repr=False)  # Ints and dims, where shape arithmetic gave them.


@frozen(eq=False, slots=False)
class Layer:
    """A descriptor applied to tensors."""

    name: str
    descriptor: QueueDescriptor
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    index: int = 0  # The number of its node in the model file.
    sources: tuple[int, ...] = ()  # The positions of the layers that it stands for, in the graph before any rewrite.

    @property
    def operator(self) -> str:
        op = self.descriptor
        return op.operator if isinstance(op, StandInQueueDescriptor) else op.name

    @property
    def input_infos(self) -> Infos:
        return tuple([tensor.info for tensor in self.inputs])

    @property
    def output_infos(self) -> Infos:
        return tuple([tensor.info for tensor in self.outputs])

    @cached_property
    def findings(self) -> Sequence[Finding]:
        """What the descriptor's rule finds here."""
        return self.descriptor.apply(self.input_infos, self.output_infos)[1]


@frozen(eq=False)
class State:
    """A tensor that holds `initial` in the first run, and in each later run what `updated` held in the one before."""

    tensor: Tensor
    updated: Tensor
    initial: Array


@frozen(eq=False, slots=False, repr=False)
class Graph:
    """A model, or a part of one. Make one with `nw.load` or `nw.GraphBuilder`."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    layers: tuple[Layer, ...]
    output_names: tuple[str, ...] = field()
    state: tuple[State, ...] = ()
    findings: tuple[Finding, ...] = ()  # Those that belong to no layer, such as an importer's.
    fixed_dims: Mapping[str, int] = field(factory=dict)

    @output_names.default
    def _tensor_names(self) -> tuple[str, ...]:
        return tuple(tensor.name for tensor in self.outputs)

    @classmethod
    def of(cls, layer: Layer) -> "Graph":
        """The layer alone, with all its outputs. Its inputs that are not constants are the graph's."""
        return cls(tuple(t for t in dict.fromkeys(layer.inputs) if t.info.value is None), layer.outputs, (layer,))

    @cached_property
    def dims(self) -> dict[str, Size]:
        """What each dim key stands for."""
        return {**self.fixed_dims, **keys_of({tensor.name: tensor.info for tensor in self.inputs})}

    @cached_property
    def producers(self) -> dict[Tensor, Layer]:
        return {tensor: layer for layer in self.layers for tensor in layer.outputs}

    @cached_property
    def users(self) -> dict[Tensor, list[Layer]]:
        """The layers that read each tensor. A tensor that none reads is absent."""
        users: dict[Tensor, list[Layer]] = {}
        for layer in self.layers:
            for tensor in dict.fromkeys(layer.inputs):
                users.setdefault(tensor, []).append(layer)
        return users

    @cached_property
    def results(self) -> tuple[Tensor, ...]:
        """All that a run must compute: the outputs, then the next state."""
        return (*self.outputs, *(state.updated for state in self.state))

    @cached_property
    def _result_set(self) -> frozenset[Tensor]:
        return frozenset(self.results)

    def part(self, layers: Iterable[Layer]) -> "Graph":
        """Some layers as a graph of their own. Constants stay inside; its outputs are what the rest needs."""
        members = dict.fromkeys(layers)
        made = dict.fromkeys(tensor for layer in members for tensor in layer.outputs)
        inputs = {t: None for layer in members for t in layer.inputs if t not in made and t.info.value is None}
        results = self._result_set
        outputs = [t for t in made if t in results or any(user not in members for user in self.users.get(t, ()))]
        return Graph(tuple(inputs), tuple(outputs), tuple(members))

    def with_layers(self, layers: Iterable[Layer], replaced: Mapping[Tensor, Tensor] | None = None) -> "Graph":
        """This graph with other layers, less those that no result needs. `replaced` redirects every use of a tensor."""
        swap = replaced or {}
        outputs = tuple(swap.get(tensor, tensor) for tensor in self.outputs)
        state = tuple(evolve(item, updated=swap.get(item.updated, item.updated)) for item in self.state)
        needed, kept = {*outputs, *(item.updated for item in state)}, []
        for layer in reversed(list(layers)):
            if not needed.isdisjoint(layer.outputs):
                if not swap.keys().isdisjoint(layer.inputs):
                    layer = evolve(layer, inputs=tuple(swap.get(tensor, tensor) for tensor in layer.inputs))
                needed.update(layer.inputs)
                kept.append(layer)
        return evolve(self, outputs=outputs, state=state, layers=tuple(reversed(kept)))

    def __repr__(self) -> str:
        inputs = ", ".join(f"{tensor.name}: {tensor.info}" for tensor in self.inputs)
        outputs = ", ".join(f"{name}: {tensor.info}" for name, tensor in zip(self.output_names, self.outputs))
        return f"<Graph of {len(self.layers)} layers ({inputs}) -> ({outputs})>"
