"""The self-contained HTML page of `check --html`."""

from collections import Counter
from collections.abc import Sequence

from attrs import frozen

import nnworkloads as nw
from nnworkloads.cli.drawing import ROW, draw
from nnworkloads.dispatch.target import LayerSupport
from nnworkloads.formats.rendering import render


@frozen
class Row:
    kind: str  # "input", "output", "unplaced", or a layer's status on the target.
    operator: str
    name: str
    reads: Sequence[nw.Tensor]
    writes: Sequence[nw.Tensor]
    layer: nw.Layer | None = None
    support: LayerSupport | None = None
    findings: Sequence[nw.Finding] = ()


def page(title: str, graph: nw.Graph, report: nw.Report, target: nw.TargetReport | None) -> str:
    by_layer: dict[tuple[int | None, str | None], list[nw.Finding]] = {}
    for finding in report.findings:
        by_layer.setdefault((finding.layer_index, finding.layer), []).append(finding)

    rows = [Row("input", "input", tensor.name, (), [tensor]) for tensor in graph.inputs]
    rows += [Row("input", "state", state.tensor.name, (), [state.tensor]) for state in graph.state]
    anchors = {}
    for position, layer in enumerate(graph.layers):
        support, key = target.layers[position] if target else None, (layer.index, layer.name)
        anchors[key] = len(rows)
        kind = support.status if support else "unplaced"
        rows.append(
            Row(kind, layer.operator, layer.name, layer.inputs, layer.outputs, layer, support, by_layer.get(key, ()))
        )
    rows += [Row("output", "output", name, [tensor], ()) for name, tensor in zip(graph.output_names, graph.outputs)]

    return render(
        "nnworkloads.cli",
        "check.html",
        title=title,
        report=report,
        target=target,
        rows=rows,
        anchors=anchors,
        counts=Counter(row.kind for row in rows),
        drawing=draw([(row.reads, row.writes) for row in rows]),
        row_height=ROW,
    )
