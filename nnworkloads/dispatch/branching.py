"""Runs an If layer. Each branch is routed like a model of its own, when it is first taken."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from nnworkloads.dispatch.backend import Backend, Executable, Options
from nnworkloads.dispatch.program import Step, link
from nnworkloads.graph.check import check
from nnworkloads.graph.control_flow import IfQueueDescriptor
from nnworkloads.graph.graph import Graph, Layer
from nnworkloads.shapes.dtypes import Array

if TYPE_CHECKING:
    from nnworkloads.dispatch.plan import Plan


class Brancher(Backend):
    """Takes the place of a backend in a plan, but computes nothing itself."""

    id = "control-flow"
    runs_dynamic_shapes = True

    def __init__(self, make_plan: "Callable[[Graph, Options], Plan]") -> None:
        self._make_plan = make_plan
        self._plans: dict[tuple[Layer, str], Plan] = {}

    def remark(self, layer: Layer) -> str:
        remarks = []
        for side in ("then", "else"):
            if plan := self._plans.get((layer, side)):
                counts = Counter(place.backend for place in plan.placement() if place.backend)
                remarks.append(f"{side}: {', '.join(f'{n} layers on {id}' for id, n in counts.items()) or 'nothing'}")
        return "; ".join(remarks) or "no branch has been taken yet"

    def compile(self, graph: Graph, options: Options) -> Executable:
        steps = [Step(self._branching(layer, options), layer.inputs, layer.outputs) for layer in graph.layers]
        return link(graph.inputs, graph.outputs, steps)

    def _branching(self, layer: Layer, options: Options) -> Executable:
        op = layer.descriptor
        assert isinstance(op, IfQueueDescriptor)

        def run(condition: Array, *captured: Array) -> Sequence[Array]:
            side, branch = ("then", op.then_branch) if condition.item() else ("else", op.else_branch)
            if (layer, side) not in self._plans:
                check(branch).raise_if_invalid()  # A branch need only be valid at the sizes at which it is taken.
                self._plans[layer, side] = self._make_plan(branch, options)
            return self._plans[layer, side].run(*captured)

        return run
