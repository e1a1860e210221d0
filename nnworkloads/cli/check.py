"""`nnworkloads check`."""

from pathlib import Path
from typing import Any

import click
from attrs import evolve

import nnworkloads as nw
from nnworkloads.cli.common import FAILED, FINE, Command, counted, load_model, model_options, print_json
from nnworkloads.descriptors.findings import printable
from nnworkloads.formats.files import write_file


@click.command(cls=Command)
@model_options
@click.option("--target", metavar="T", help="'armnn' for Arm NN's limits, a backend's id, or a support table's file.")
@click.option("--html", type=click.Path(path_type=Path), help="Draw the graph, coloured for the target or CpuAcc.")
@click.option("--all", "show_all", is_flag=True, help="Print each limit finding, even with no target.")
def check(model: Path, target: str | None, html: Path | None, show_all: bool, as_json: bool, **loading: Any) -> int:
    """Validate a TFLite or ONNX model, for every size that its dynamic dims can take."""
    graph = load_model(model, **loading)
    limits = target is not None and target.lower() == "armnn"
    report = nw.check(graph, limits=limits)
    support = None if target is None or limits or report.errors else nw.check_target(graph, target)
    if html:
        from nnworkloads.cli.page import page

        drawn = support or (None if report.errors else nw.check_target(graph, "CpuAcc"))
        write_file(html, page(model.name, graph, report, drawn))
    if as_json:
        print_json({**report.as_dict(), **({"target": support.as_dict()} if support else {})})
    else:
        click.echo(_text(graph, report, show_all or limits))
        if support:
            click.echo(support)
    return FAILED if report.errors else FINE


def _text(graph: nw.Graph, report: nw.Report, show_limits: bool) -> str:
    ports = [f"input  {tensor.name}: {tensor.info}" for tensor in graph.inputs]
    ports += [f"output {name}: {tensor.info}" for name, tensor in zip(graph.output_names, graph.outputs)]
    text = list(map(printable, ports))
    if report.limits and not show_limits:
        layers = {(finding.layer_index, finding.layer): str(finding.operator) for finding in report.limits}
        text.append(printable(f"beyond Arm NN's limits (--target armnn or --all says how): {counted(layers.values())}"))
        report = evolve(report, findings=tuple(f for f in report.findings if f.severity is not nw.Severity.LIMIT))
    return "\n".join([*text, str(report)])
