"""One pass over a graph, in which each layer may be replaced by what a rule makes of it and of the layers before it."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from attrs import evolve

from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.descriptors.stand_in import StandInQueueDescriptor
from nnworkloads.graph.graph import Graph, Layer, Tensor
from nnworkloads.graph.rewrites.brittle import brittle_tensors
from nnworkloads.shapes.tensor import TensorInfo

# What stands for the layer's outputs, or None if the rule does not apply.
Result: TypeAlias = Tensor | Sequence[Tensor] | None
Rule: TypeAlias = Callable[["Sweep", Any, Layer], Result]
Kind: TypeAlias = type[QueueDescriptor]

_MOST_COMPARED_ELEMENTS = 16


class Rules(dict[Kind, list[Rule]]):
    """The rules to try on each operator, in order."""

    def on(self, *kinds: Kind) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            for kind in kinds:
                self.setdefault(kind, []).append(rule)
            return rule

        return register


def merged(*tables: Rules) -> Rules:
    kinds = {kind for table in tables for kind in table}
    return Rules({kind: [rule for table in tables for rule in table.get(kind, ())] for kind in kinds})


def sweep(graph: Graph, keep: Collection[int], rules: Rules, *, revisit: bool = True) -> Graph:
    """The graph after one pass, which also merges equal layers. With `revisit`, rules see what rules have made."""
    return Sweep(graph, keep).run(rules, revisit)


class Sweep:
    """A rule looks back with `maker`, and builds with `add` and `redo`. Layers that lose their last reader go."""

    def __init__(self, graph: Graph, keep: Collection[int]) -> None:
        self._graph = graph
        self._fixed = _fixed(graph, frozenset(keep))
        self._uses = Counter([*graph.results, *(tensor for layer in graph.layers for tensor in layer.inputs)])
        self._done: dict[Layer, None] = {}
        self._makers: dict[Tensor, Layer] = {}
        self._aliases: dict[Tensor, Tensor] = {}
        self._seen: dict[Hashable, Layer] = {}
        self._absorbed: dict[Layer, list[int]] = {}  # Sources, beyond a layer's own.
        self._staged: list[tuple[Layer, Layer | None]] = []  # A rule's new layers, each with the one that it redoes.
        self._current: Layer

    def maker(self, tensor: Tensor, *kinds: Kind, shared: bool = False) -> Layer | None:
        """The layer that makes a tensor, if it is of one of these kinds and, unless `shared`, is read only here."""
        layer = self._makers.get(tensor)
        if layer is None or not isinstance(layer.descriptor, kinds) or layer in self._fixed:
            return None
        return layer if shared or self._uses[tensor] == 1 else None

    def add(self, op: QueueDescriptor, inputs: Sequence[Tensor], info: TensorInfo, *, extra: bool = False) -> Tensor:
        """A new layer for the current one. An `extra` one only converts, and stands for no layer of the model."""
        layer = self._current
        output = Tensor(layer.outputs[0].name, info)
        new = Layer(layer.name, op, tuple(inputs), (output,), layer.index, () if extra else layer.sources[:1])
        self._staged.append((new, None))
        return output

    def redo(self, layer: Layer, inputs: Sequence[Tensor], info: TensorInfo, /, **parameters: Any) -> Tensor:
        """A layer again, with other inputs, another output and some other parameters."""
        return self.redo_all(layer, inputs, [info], **parameters)[0]

    def redo_all(
        self, layer: Layer, inputs: Sequence[Tensor], infos: Sequence[TensorInfo], /, **parameters: Any
    ) -> tuple[Tensor, ...]:
        op = layer.descriptor.replace(**parameters) if parameters else layer.descriptor
        outputs = tuple(Tensor(tensor.name, info) for tensor, info in zip(layer.outputs, infos))
        self._staged.append((Layer(layer.name, op, tuple(inputs), outputs, layer.index, layer.sources), layer))
        return outputs

    @property
    def may_round(self) -> bool:
        """Whether the current layer's result may be rounded in another way."""
        return self._current.outputs[0] not in self._brittle

    @cached_property
    def _brittle(self) -> Collection[Tensor]:
        return brittle_tensors(self._graph)

    def run(self, rules: Rules, revisit: bool) -> Graph:
        pending = [(layer, True) for layer in reversed(self._graph.layers)]
        while pending:
            layer, is_open = pending.pop()
            if self._aliases and any(tensor in self._aliases for tensor in layer.inputs):
                layer = self._succeeded(layer, evolve(layer, inputs=tuple(map(self._resolved, layer.inputs))))
            if layer not in self._fixed:
                if self._merges(layer):
                    continue
                if is_open and (new := self._rewritten(layer, rules.get(type(layer.descriptor), ()))) is not None:
                    pending += [(part, revisit) for part in reversed(new)]
                    continue
            self._done[layer] = None
            for tensor in layer.outputs:
                self._makers[tensor] = layer
        if tuple(self._done) == self._graph.layers and not self._aliases:
            return self._graph
        layers = [
            evolve(layer, sources=tuple(sorted({*layer.sources, *self._absorbed[layer]})))
            if self._absorbed.get(layer)
            else layer
            for layer in self._done
        ]
        return self._graph.with_layers(layers, {tensor: self._resolved(tensor) for tensor in self._graph.results})

    def _resolved(self, tensor: Tensor) -> Tensor:
        while tensor in self._aliases:
            tensor = self._aliases[tensor]
        return tensor

    def _succeeded(self, old: Layer, new: Layer) -> Layer:
        if old in self._fixed:
            self._fixed.add(new)
        if old in self._absorbed:
            self._absorbed[new] = self._absorbed.pop(old)
        return new

    def _merges(self, layer: Layer) -> bool:
        """Whether an earlier layer computes the same, and now serves for both."""
        if isinstance(layer.descriptor, StandInQueueDescriptor) or not layer.inputs:
            return False
        key = type(layer.descriptor), *map(_identity, layer.inputs)
        twin = self._seen.setdefault(key, layer)
        if twin is not layer and not self._equals(twin, layer):  # Parameters are hashed only now: that is slow.
            key = key, layer.descriptor, layer.output_infos
            twin = self._seen.setdefault(key, layer)
        if twin not in self._done:
            self._seen[key] = layer
            return False
        for old, new in zip(layer.outputs, twin.outputs):
            self._alias(old, new)
        for dead in self._released(layer):
            self._bequeath(dead, twin)
        return True

    def _equals(self, twin: Layer, layer: Layer) -> bool:
        return twin in self._done and (twin.descriptor, twin.output_infos) == (layer.descriptor, layer.output_infos)

    def _rewritten(self, layer: Layer, rules: Sequence[Rule]) -> list[Layer] | None:
        self._current = layer
        for rule in rules:
            self._staged.clear()
            if (result := rule(self, layer.descriptor, layer)) is not None:
                return self._commit(layer, [result] if isinstance(result, Tensor) else result)
        return None

    def _commit(self, layer: Layer, results: Sequence[Tensor]) -> list[Layer]:
        # New results take the identity of the old ones, so that their readers need no change.
        made = {tensor for new, _ in self._staged for tensor in new.outputs}
        renamed = {result: old for old, result in zip(layer.outputs, results) if result in made}
        for old, result in zip(layer.outputs, results):
            if result not in made:
                self._alias(old, result)
        layers: list[Layer] = []
        successors: dict[Layer, Layer] = {}
        for new, origin in self._staged:
            inputs, outputs = (tuple([renamed.get(t, t) for t in side]) for side in (new.inputs, new.outputs))
            layers.append(Layer(new.name, new.descriptor, inputs, outputs, new.index, new.sources))
            self._uses.update(inputs)
            if origin is not None and origin.sources:
                successors.setdefault(origin, layers[-1])
        heir = next(iter(successors.values()), None) or next((new for new in layers if new.sources), None)
        for dead in self._released(layer):
            if (successor := successors.get(dead, heir)) is not None:
                self._bequeath(dead, successor)
        return layers

    def _alias(self, old: Tensor, new: Tensor) -> None:
        self._aliases[old] = new
        self._uses[new] += self._uses.pop(old, 0)

    def _released(self, layer: Layer) -> list[Layer]:
        """Drops a layer, and those that only it needed."""
        dead = [layer]
        for gone in dead:
            for tensor in gone.inputs:
                self._uses[tensor] -= 1
                if self._uses[tensor]:
                    continue
                maker = self._makers.get(tensor)
                if maker in self._done and not any(self._uses[output] for output in maker.outputs):
                    del self._done[maker]
                    dead.append(maker)
        return dead

    def _bequeath(self, dead: Layer, heir: Layer) -> None:
        """The shorter list joins the longer, so a chain that folds into one layer takes linear time."""
        fewer, more = sorted([self._absorbed.pop(dead, []), self._absorbed.get(heir, [])], key=len)
        more += [*fewer, *(dead.sources if dead.sources is not heir.sources else ())]
        self._absorbed[heir] = more


def _identity(tensor: Tensor) -> Hashable:
    value = tensor.info.value
    return tensor if value is None or value.size > _MOST_COMPARED_ELEMENTS else (tensor.info, value.tobytes())


def _fixed(graph: Graph, keep: frozenset[int]) -> set[Layer]:
    """The layers that no rule sees. Those whose sizes depend on data are rewritten once a run has revealed them."""
    is_bound = all(tensor.info.is_static for tensor in graph.inputs)
    fixed = {layer for layer in graph.layers if not keep.isdisjoint(layer.sources)} if keep else set()
    for layer in graph.layers:
        for tensor in layer.inputs + layer.outputs:
            info = tensor.info
            if 0 in info.shape if info.is_static else is_bound or not info.has_rank:
                fixed.add(layer)
    return fixed
