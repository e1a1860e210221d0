"""The whole-graph check."""

from collections.abc import Iterator

from attrs import evolve

from nnworkloads.descriptors.findings import Finding, Report
from nnworkloads.errors import InvalidArgumentError
from nnworkloads.graph.graph import Graph, Layer


def check(graph: Graph, *, limits: bool = False) -> Report:
    """Every fault of the graph, and the conditions on its dynamic dims. With `limits`, Arm NN's must be met too."""
    if not isinstance(graph, Graph):
        raise InvalidArgumentError(f"expected a Graph, from nw.load or nw.GraphBuilder, not {type(graph).__name__}")
    return Report.of(findings_of(graph), graph.dims, limits)


def findings_of(graph: Graph) -> list[Finding]:
    """What the rules found, before the conditions on dims are settled."""
    return [*graph.findings, *_layer_findings(graph)]


def _layer_findings(graph: Graph) -> Iterator[Finding]:
    for layer in graph.layers:
        # An input that an earlier fault left unknown is no fault of this layer.
        if layer.findings and not any(not t.info.has_rank and t in graph.producers for t in layer.inputs):
            yield from (_located(finding, layer) for finding in layer.findings)


def _located(finding: Finding, layer: Layer) -> Finding:
    if finding.layer is not None:  # It is about a layer of a branch.
        return finding
    tensor = finding.tensor
    if finding.port is not None:
        side, index = finding.port
        tensor = (layer.inputs if side == "input" else layer.outputs)[index].name
    return evolve(finding, layer=layer.name, layer_index=layer.index, tensor=tensor)
