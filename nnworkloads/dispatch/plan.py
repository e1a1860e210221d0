"""Routes each layer of a static graph to a backend, and compiles the parts."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial

from attrs import evolve, frozen

from nnworkloads.descriptors.findings import quoted
from nnworkloads.dispatch.backend import Backend, Executable, Options
from nnworkloads.dispatch.deferred import Brancher, Sizer
from nnworkloads.dispatch.folding import fold_constants
from nnworkloads.dispatch.partition import partition
from nnworkloads.dispatch.parts import Part, compile_part, reasons_to_decline, remark_on
from nnworkloads.dispatch.placement import Placement
from nnworkloads.dispatch.program import Step, link_run
from nnworkloads.dispatch.registry import Candidate
from nnworkloads.errors import BackendError, Error, UnsupportedError
from nnworkloads.graph.control_flow import Nesting
from nnworkloads.graph.graph import Graph, Layer
from nnworkloads.graph.rewrites import optimize
from nnworkloads.shapes.caps import CAPS

Declined = dict[str, str]


@frozen
class Plan:
    """A graph compiled for one set of sizes. `run` maps inputs and state to outputs and the next state."""

    graph: Graph
    parts: tuple[Part, ...]
    placement: Callable[[], tuple[Placement, ...]]
    options: Options
    run: Executable


@frozen
class Request:
    """How the user wants a model compiled."""

    order: Sequence[Candidate]
    pins: Mapping[str, Candidate]
    options: Options
    rewrite: bool
    tune: bool


def refuse_huge_tensors(model: Graph, sizes: Mapping[str, int]) -> None:
    for tensor in (*model.inputs, *model.producers):
        if (info := tensor.info.bind(sizes)).is_static:
            CAPS.enforce("tensor_bytes", info.spanned_bytes, f"tensor {quoted(tensor.name)}")


def simplified(
    model: Graph, keep: Collection[int] = (), rewrite: bool = True, rank: Callable[[Layer], float] | None = None
) -> Graph:
    """The graph that backends see."""
    numbered = (evolve(x, sources=(at,)) if x.sources != (at,) else x for at, x in enumerate(model.layers))
    graph = fold_constants(evolve(model, layers=tuple(numbered)))
    return optimize(graph, keep, rank) if rewrite else graph


class Router:
    """Chooses a backend for each layer of a static graph, and compiles the parts."""

    def __init__(self, model: Graph, request: Request) -> None:
        refuse_huge_tensors(model, {})
        self.model, self.request = model, request
        pins = request.pins
        self._pins = {position: pins[layer.name] for position, layer in enumerate(model.layers) if layer.name in pins}
        self._declined: dict[Layer, Declined] = defaultdict(dict)
        self._brancher, self._sizer = cache(partial(_brancher, request)), Sizer(partial(_plan, request))
        self._accepted: set[tuple[Backend, Layer]] = set()
        self._compiled: dict[tuple[Backend, tuple[Layer, ...], Options], Part] = {}
        self.graph = simplified(model, self._pins, request.rewrite, self._rank)

    def plan(self, options: Options, avoided: Mapping[Layer, Declined] | None = None) -> Plan:
        """A part that fails to compile moves to the next backends. `avoided` passes over backends that would do."""
        graph, avoided = self.graph, avoided or {}
        failure: type[Error] = UnsupportedError
        while True:
            owners = {layer: self._route(layer, avoided.get(layer, {}), failure) for layer in graph.layers}
            groups = partition(graph, owners)
            parts = [part for backend, layers in groups if (part := self._part(backend, tuple(layers), options))]
            if len(parts) == len(groups):
                break
            failure = BackendError
        steps = [Step(part.run, part.graph.inputs, part.graph.outputs) for part in parts]
        run = link_run(graph, steps)
        declined = {layer: {**self._declined[layer], **avoided.get(layer, {})} for layer in graph.layers}
        return Plan(graph, tuple(parts), partial(_placement, self.model, owners, declined), options, run)

    def _rank(self, layer: Layer) -> float:
        try:
            self._route(layer, {}, UnsupportedError)
        except UnsupportedError:
            return math.inf
        return sum(each.backend is not None and each.id in self._declined[layer] for each in self.request.order)

    def _route(self, layer: Layer, avoided: Declined, failure: type[Error]) -> Backend:
        """The first backend that takes the layer. The reasons of those before it are recorded."""
        if not all(tensor.info.is_static for tensor in layer.inputs):
            return self._sizer
        order = tuple(self._pins[at] for at in layer.sources if at in self._pins)[:1] or tuple(self.request.order)
        if isinstance(layer.descriptor, Nesting):
            return self._brancher(order)
        declined = self._declined[layer]
        for candidate in order:
            if candidate.id in declined or candidate.id in avoided:
                continue
            if (backend := candidate.backend) is None:
                declined[candidate.id] = candidate.reason
            elif (backend, layer) not in self._accepted and (reasons := reasons_to_decline(backend, layer)):
                declined[candidate.id] = "; ".join(reasons)
            else:
                self._accepted.add((backend, layer))
                return backend
        lines = "".join(f"\n  {id}: {reason}" for id, reason in declined.items())
        raise failure(f"no backend runs layer {layer.index} {quoted(layer.name)} ({layer.operator}):{lines}")

    def _part(self, backend: Backend, layers: tuple[Layer, ...], options: Options) -> Part | None:
        key = backend, layers, options
        try:
            if key not in self._compiled:
                self._compiled[key] = compile_part(backend, self.graph.part(layers), options)
        except BackendError as error:
            for layer in layers:
                self._declined[layer][backend.id] = str(error)
        return self._compiled.get(key)


def _plan(request: Request, graph: Graph, options: Options) -> Plan:
    return Router(graph, request).plan(options)


def _brancher(request: Request, order: Sequence[Candidate]) -> Brancher:
    return Brancher(partial(_plan, evolve(request, order=order)))


def _placement(
    model: Graph, owners: Mapping[Layer, Backend], declined: Mapping[Layer, Declined]
) -> tuple[Placement, ...]:
    # Where a rewrite spread a layer over several backends, name the one that it fell back to furthest.
    heirs = {source: layer for layer in sorted(owners, key=lambda key: len(declined[key])) for source in layer.sources}

    def place(layer: Layer, heir: Layer | None) -> Placement:
        if heir is None:
            return Placement(layer.name, layer.operator, None, {}, "folded away before the run")
        owner = owners[heir]
        if isinstance(owner, Sizer) and (latest := owner.placement(heir)):
            return evolve(latest, layer=layer.name, operator=layer.operator)
        inner = owner.latest(heir) if isinstance(owner, Brancher) else ()
        return Placement(layer.name, layer.operator, owner.id, declined[heir], remark_on(owner, heir), inner)

    return tuple(place(layer, heirs.get(position)) for position, layer in enumerate(model.layers))
