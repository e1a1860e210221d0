"""The self-contained HTML page of `check --html`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from attrs import frozen

import nnworkloads as nw
from nnworkloads.cli.drawing import ROW, draw
from nnworkloads.dispatch.target import LayerSupport
from nnworkloads.formats.rendering import render
from nnworkloads.graph.control_flow import Nesting
from nnworkloads.shapes.binding import dims_of

_LONGEST_DIM = 10
_VARIANTS = ("operation", "function", "reduce_operation", "pool_type")


@frozen
class Row:
    kind: str  # "input", "output", "branching", "unplaced", or a layer's status on the target.
    operator: str
    name: str
    reads: Sequence[nw.Tensor]
    writes: Sequence[nw.Tensor]
    depth: int = 0  # How many branches it lies in.
    layer: nw.Layer | None = None
    support: LayerSupport | None = None

    @property
    def variant(self) -> str:
        """What a general operator does here, such as "add"."""
        parameters = self.layer.descriptor.parameters if self.layer else {}
        return next((str(parameters[name]) for name in _VARIANTS if name in parameters), "")


def page(title: str, graph: nw.Graph, report: nw.Report, target: nw.TargetReport | None) -> str:
    rows = [Row("input", "input", tensor.name, (), [tensor]) for tensor in graph.inputs]
    rows += [Row("input", "state", state.tensor.name, (), [state.tensor]) for state in graph.state]
    rows += _layer_rows(graph, target.layers if target else (), {}, 0)
    rows += [Row("output", "output", name, [tensor], ()) for name, tensor in zip(graph.output_names, graph.outputs)]

    findings: dict[tuple[int | None, str | None], list[nw.Finding]] = {}
    for finding in report.findings:
        findings.setdefault((finding.layer_index, finding.layer), []).append(finding)
    long_dims = [key for key in dims_of(tensor.info for tensor in graph.inputs) if len(key) > _LONGEST_DIM]
    short_dims = {key: f"${number}" for number, key in enumerate(long_dims, 1)}
    return render(
        "nnworkloads.cli",
        "check.html",
        title=title,
        report=report,
        target=target,
        rows=rows,
        findings=findings,
        short_dims=short_dims,
        shapes=partial(_shapes, short_dims),
        anchors={(row.layer.index, row.layer.name): number for number, row in enumerate(rows) if row.layer},
        counts=Counter(row.kind for row in rows),
        drawing=draw([(row.reads, row.writes) for row in rows]),
        row_height=ROW,
    )


def _shapes(short_dims: Mapping[str, str], tensors: Sequence[nw.Tensor]) -> str:
    text = ", ".join(str(tensor.info) for tensor in tensors)
    for key in sorted(short_dims, key=len, reverse=True):
        text = text.replace(key, short_dims[key])
    return text


def _layer_rows(
    graph: nw.Graph, supports: Sequence[LayerSupport], outer: Mapping[nw.Tensor, nw.Tensor], depth: int
) -> Iterator[Row]:
    """The layers of an If's branches come before it. `outer` has the tensor that each input of a branch stands for."""
    for position, layer in enumerate(graph.layers):
        support = supports[position] if supports else None
        reads, kind = [outer.get(tensor, tensor) for tensor in layer.inputs], support.status if support else "unplaced"
        if isinstance(op := layer.descriptor, Nesting):
            captured, reads = reads[1:], reads[:1]
            for number, (name, branch) in enumerate(op.branches.items()):
                given = dict(zip(branch.inputs, captured))
                answers = support.branches[number] if support and support.branches else ()
                yield Row("branching", name, layer.name, (), (), depth)
                yield from _layer_rows(branch, answers, given, depth + 1)
                reads += [given.get(tensor, tensor) for tensor in branch.outputs]
        yield Row(kind, layer.operator, layer.name, reads, layer.outputs, depth, layer, support)
