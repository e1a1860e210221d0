"""A graph while it is being imported: the model's, or that of a branch."""

from collections.abc import Sequence

from attrs import evolve

from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.descriptors.catalog import AdditionQueueDescriptor
from nnworkloads.descriptors.findings import Finding, Severity
from nnworkloads.graph.builder import GraphBuilder
from nnworkloads.graph.check import findings_of
from nnworkloads.graph.graph import Graph, Tensor
from nnworkloads.shapes.conditions import Truth, all_of, negate
from nnworkloads.shapes.dtypes import DataType
from nnworkloads.shapes.tensor import TensorInfo

amend = object.__setattr__  # Completes a tensor that no finished graph has yet.


class Draft:
    def __init__(self, assumed: Truth = True, outer: "Draft | None" = None) -> None:
        self.builder = GraphBuilder()
        self._outer = outer
        self._runs: Tensor | None = None
        self.assumed = assumed  # What holds of the dims wherever this graph runs.
        self.findings: list[Finding] = []
        self.origins: dict[Tensor, tuple[QueueDescriptor, Sequence[Tensor]]] = {}
        self.descriptors: dict[object, QueueDescriptor] = {}
        self.captured: dict[Tensor, Tensor] = {}  # The input that stands for each tensor of the enclosing graph.
        self._names: set[str] = set()  # Those of the inputs.

    def capture(self, outer: Tensor) -> Tensor:
        if outer.info.value is not None:
            return outer
        if outer not in self.captured:
            name = outer.name
            while name in self._names:
                name += f":{len(self.captured)}"
            self._names.add(name)
            inner = self.builder.input(name, outer.info)
            amend(inner, "elements", outer.elements)
            self.captured[outer] = inner
        return self.captured[outer]

    def runs(self) -> Tensor:
        """The number of the session's earlier runs."""
        if self._outer:
            return self.capture(self._outer.runs())
        if self._runs is None:
            self._runs = self.builder.state("runs", TensorInfo((), DataType.INT64))
            one = self.builder.constant(1, DataType.INT64)
            self.builder.update(
                self._runs, self.builder.add(AdditionQueueDescriptor(), self._runs, one, name="count runs")
            )
        return self._runs

    def decide(self, truth: Truth) -> Truth:
        if all_of(self.assumed, truth) is False:
            return False
        return all_of(self.assumed, negate(truth)) is False or truth

    def finish(self, outputs: dict[str, Tensor]) -> Graph:
        """The graph without the layers that no output needs. Runtimes still run those, so their errors stay."""
        whole = self.builder.build(outputs)
        graph = whole.with_layers(whole.layers)
        kept = set(graph.layers)
        dead = Graph((), (), tuple(layer for layer in whole.layers if layer not in kept and layer.findings))
        errors = [finding for finding in findings_of(dead) if finding.severity is Severity.ERROR]
        return evolve(graph, findings=(*self.findings, *errors))
