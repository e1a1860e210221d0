"""`nnworkloads run`."""

import math
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import click
import numpy as np

import nnworkloads as nw
from nnworkloads.cli.common import (
    Command,
    counted,
    load_model,
    model_options,
    options,
    print_json,
    print_table,
    threads_option,
)
from nnworkloads.cli.feeding import input_options, read_inputs
from nnworkloads.descriptors.findings import printable
from nnworkloads.dispatch.placement import flattened
from nnworkloads.formats.arrays import write_arrays

_TOP = 5
_LISTED = 4096  # Larger outputs are only summed up in JSON: --output has them whole.


def _pins(ctx: click.Context, param: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    if not all("=" in text for text in given):
        raise click.BadParameter("a pin is LAYER=BACKEND")
    return {layer: backend for layer, _, backend in (text.rpartition("=") for text in given)}


# Gives keywords of `nw.compile`.
compile_options = options(
    click.option("--backends", metavar="A,B", help="The order of backends. Default: CpuAcc,CpuRef."),
    click.option("--pin", multiple=True, callback=_pins, metavar="LAYER=BACKEND", help="Run a layer on this backend."),
    threads_option,
    click.option("--float16", "allow_float16", is_flag=True, help="Let backends compute float32 layers in float16."),
    click.option("--tune", is_flag=True, help="Time placements and thread counts, and keep the fastest."),
    click.option("--verbose", is_flag=True, help="Show the engines' own logs."),
)


@click.command(cls=Command)
@model_options
@input_options
@click.option(
    "--output",
    type=click.Path(path_type=Path),
    metavar="FILE.npz",
    help="Save the outputs. A .npy file takes the only one.",
)
@click.option("--layers", is_flag=True, help="Print where each layer ran.")
@compile_options
def run(
    model: Path,
    dims: Any,
    signature: str | None,
    inputs: Sequence[str],
    value_range: tuple[float, float] | None,
    seed: int,
    output: Path | None,
    layers: bool,
    as_json: bool,
    **compiling: Any,
) -> None:
    """Run a model once, and print its outputs, where its layers ran, and the time."""
    graph = load_model(model, dims, signature)
    feed = read_inputs(graph, inputs, value_range, seed)
    start = perf_counter()
    session = nw.compile(graph, **compiling)
    session.prepare(feed.arrays)
    ready = perf_counter()
    with feed.running():
        outputs = session.run(feed.arrays)
    times = {"compile_ms": (ready - start) * 1e3, "run_ms": (perf_counter() - ready) * 1e3}
    if output:
        write_arrays(output, outputs)
    if as_json:
        described = {name: _summary(array) for name, array in outputs.items()}
        print_json({"outputs": described, "placement": [place.as_dict() for place in session.placement], **times})
        return
    for (name, array), tensor in zip(outputs.items(), graph.outputs):
        quantization = f" ({tensor.info.quantization})" if tensor.info.quantization else ""
        click.echo(printable(f"output {name}: {tensor.info.with_shape(array.shape)}{quantization}"))
        click.echo(f"  {_excerpt(array)}")
    _print_placement(list(flattened(session.placement)), layers)
    click.echo(f"compiled in {times['compile_ms']:.1f} ms; the first run took {times['run_ms']:.3f} ms")


def _top(array: nw.Array) -> list[int]:
    """The indices of the largest values, if the output is one row of scores."""
    if array.size < 2 or array.size != max(array.shape) or array.dtype.kind in "bc":
        return []
    return list(np.argsort(-array.ravel().astype(np.float64), kind="stable")[:_TOP].tolist())


def _excerpt(array: nw.Array) -> str:
    values = array.ravel()
    top = ", ".join(f"{index} ({float(values[index]):.6g})" for index in _top(array))
    shown = np.array2string(values, threshold=12, edgeitems=4, precision=5, max_line_width=200)
    return f"{shown}\n  largest: {top}" if top else shown


def _summary(array: nw.Array) -> dict[str, Any]:
    summary = {"dtype": array.dtype.name, "shape": array.shape, "top": _top(array)}
    return {**summary, "values": _json_values(array.tolist())} if array.size <= _LISTED else summary


def _json_values(values: Any) -> Any:
    if isinstance(values, list):
        return [_json_values(value) for value in values]
    return values if isinstance(values, int | float) and math.isfinite(values) else str(values)


def _print_placement(placement: Sequence[nw.Placement], each_layer: bool) -> None:
    if each_layer:
        rows = [(p.operator, p.backend or "-", "; ".join(_why(p)), printable(p.layer)) for p in placement]
        print_table(("operator", "backend", "why", "layer"), rows)  # The whole name, which --pin takes.
        return
    running = [place for place in placement if place.backend]
    for backend in dict.fromkeys(place.backend for place in running):
        own = [place for place in running if place.backend == backend]
        operators = counted(place.operator for place in own)
        click.echo(printable(f"{backend} ran {len(own)} of {len(running)} layers: {operators}"))
        by_reason: dict[str, list[str]] = {}
        for place in own:
            for reason in _why(place):
                by_reason.setdefault(reason, []).append(place.operator)
        for reason, group in by_reason.items():
            click.echo(printable(f"  {counted(group)}: {reason}"))
    if len(running) < len(placement):
        click.echo(printable(f"folded away before the run: {counted(p.operator for p in placement if not p.backend)}"))


def _why(place: nw.Placement) -> list[str]:
    reasons = [f"not on {id}: {text}" for id, text in place.declined.items()]
    return [printable(line) for line in (*reasons, place.remark) if line]
