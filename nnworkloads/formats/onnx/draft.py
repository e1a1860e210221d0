"""A graph while it is being imported: the model's, or that of a branch."""

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.descriptors.findings import Finding, Severity
from nnworkloads.graph.builder import GraphBuilder
from nnworkloads.graph.check import findings_of
from nnworkloads.graph.graph import Graph, Tensor
from nnworkloads.shapes.conditions import Truth, all_of, negate


def amend(tensor: Tensor, field: str, value: Any) -> None:
    """Completes a tensor that no finished graph has yet."""
    object.__setattr__(tensor, field, value)


class Draft:
    def __init__(self, assumed: Truth = True) -> None:
        self.builder = GraphBuilder()
        self.assumed = assumed  # What holds of the dims wherever this graph runs.
        self.findings: list[Finding] = []
        self.origins: dict[Tensor, tuple[QueueDescriptor, Sequence[Tensor]]] = {}
        self.captured: dict[Tensor, Tensor] = {}  # The input that stands for each tensor of the enclosing graph.

    def capture(self, outer: Tensor) -> Tensor:
        if outer.info.value is not None:
            return outer
        if outer not in self.captured:
            is_taken = any(inner.name == outer.name for inner in self.captured.values())
            inner = self.builder.input(f"{outer.name}:{len(self.captured)}" if is_taken else outer.name, outer.info)
            amend(inner, "elements", outer.elements)
            self.captured[outer] = inner
        return self.captured[outer]

    def decide(self, truth: Truth) -> Truth:
        if all_of(self.assumed, truth) is False:
            return False
        return all_of(self.assumed, negate(truth)) is False or truth

    def finish(self, outputs: dict[str, Tensor]) -> Graph:
        """The graph without the layers that no output needs. Runtimes still run those, so their errors stay."""
        whole = self.builder.build(outputs)
        graph = whole.with_layers(whole.layers)
        kept = set(graph.layers)
        dead = Graph((), (), tuple(layer for layer in whole.layers if layer not in kept and _has_error(layer.findings)))
        errors = [finding for finding in findings_of(dead) if finding.severity is Severity.ERROR]
        return evolve(graph, findings=(*self.findings, *errors))


def _has_error(findings: Sequence[Finding]) -> bool:
    return any(finding.severity is Severity.ERROR for finding in findings)
