"""Layers that can be routed only during a run: the branches of an If, and what follows a size that data decides."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from nnworkloads.dispatch.backend import Backend, Executable, Options
from nnworkloads.dispatch.placement import Placement
from nnworkloads.dispatch.program import in_steps
from nnworkloads.graph.check import check
from nnworkloads.graph.control_flow import Nesting
from nnworkloads.graph.graph import Graph, Layer
from nnworkloads.graph.specialize import specialize
from nnworkloads.shapes.dims import Dim
from nnworkloads.shapes.dtypes import Array

if TYPE_CHECKING:
    from nnworkloads.dispatch.plan import Plan

CACHED_PLANS = 8


class _Deferring(Backend):
    """Takes the place of a backend in a plan, and has each graph routed like a model of its own once it is known."""

    def __init__(self, make_plan: "Callable[[Graph, Options], Plan]") -> None:
        self._make_plan = make_plan
        self._latest: dict[Layer, Plan] = {}

    def latest(self, layer: Layer) -> tuple[Placement, ...]:
        """The placement of the graph that ran for the layer in the latest run."""
        return self._latest[layer].placement() if layer in self._latest else ()

    def _plan(self, graph: Graph, options: Options) -> "Plan":
        check(graph).raise_if_invalid()
        return self._make_plan(graph, options)


class Brancher(_Deferring):
    id = "control-flow"

    def remark(self, layer: Layer) -> str | None:
        return None if layer in self._latest else "the layers inside it are routed once a run reaches them"

    def compile(self, graph: Graph, options: Options) -> Executable:
        return in_steps(graph, lambda part: self._branching(part, options))

    def _branching(self, part: Graph, options: Options) -> Executable:
        (layer,) = part.layers
        op = layer.descriptor
        assert isinstance(op, Nesting)
        # A branch need only be valid at the sizes at which it is taken.
        plan_for = lru_cache(CACHED_PLANS)(lambda first: self._plan(op.graph_for(first), options))

        def run(*arrays: Array) -> Sequence[Array]:
            given = dict(zip(part.inputs, arrays))
            inputs: list[Any] = [given.get(tensor, tensor.info.value) for tensor in layer.inputs]
            plan = self._latest[layer] = plan_for(tuple(inputs[0].ravel().tolist()))
            results = dict(zip(layer.outputs, plan.run(*inputs[1:])))
            return [results[tensor] for tensor in part.outputs]

        return run


class Sizer(_Deferring):
    id = "sized-in-run"

    def placement(self, layer: Layer) -> Placement | None:
        """Where the layer ran in the latest run."""
        return next((place for place in self.latest(layer) if place.layer == layer.name), None)

    def remark(self, layer: Layer) -> str:
        return "it is routed once a run has revealed its sizes"

    def compile(self, graph: Graph, options: Options) -> Executable:
        @lru_cache(CACHED_PLANS)
        def plan_for(*shapes: tuple[int, ...]) -> "Plan":
            pairs = [pair for tensor, shape in zip(graph.inputs, shapes) for pair in zip(tensor.info.shape, shape)]
            sizes = {dim.key: size for dim, size in pairs if isinstance(dim, Dim) and dim.key}
            return self._plan(specialize(graph, sizes, shapes), options)

        def run(*arrays: Array) -> Sequence[Array]:
            plan = plan_for(*(array.shape for array in arrays))
            self._latest.update(dict.fromkeys(graph.layers, plan))
            return plan.run(*arrays)

        return run
