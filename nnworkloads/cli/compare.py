"""`nnworkloads compare`."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs
import click

import nnworkloads as nw
from nnworkloads.cli.common import (
    FAILED,
    FINE,
    Command,
    load_model,
    model_options,
    print_json,
    print_table,
    threads_option,
)
from nnworkloads.cli.feeding import input_options, read_inputs
from nnworkloads.descriptors.findings import printable, quoted, shortened


@click.command(cls=Command)
@model_options
@click.option("--backend", required=True, metavar="ID", help="The backend under test.")
@input_options
@threads_option
@click.option("--layers", is_flag=True, help="Print every layer, with its error as a share of what is allowed.")
def compare(
    model: Path,
    dims: Any,
    signature: str | None,
    backend: str,
    inputs: Sequence[str],
    value_range: tuple[float, float] | None,
    seed: int,
    threads: int | None,
    layers: bool,
    as_json: bool,
) -> int:
    """Hold a backend to CpuRef on a model, layer by layer, and name the first layer that is out of tolerance."""
    from nnworkloads.conformance import Outcome, compare_layers

    graph, tested = load_model(model, dims, signature), nw.get_backend(backend)
    feed = read_inputs(graph, inputs, value_range, seed)
    with feed.running():
        found = compare_layers(graph, feed.arrays, tested, threads)
    counts = Counter(item.outcome for item in found)
    summary = {str(outcome): counts[outcome] for outcome in (Outcome.PASSED, Outcome.FAILED, Outcome.UNSUPPORTED)}
    first = next((item for item in found if item.outcome is Outcome.FAILED), None)
    if as_json:
        listed = [{**attrs.asdict(c), "excess": c.excess if math.isfinite(c.excess) else None} for c in found]
        first_failure = first and listed[found.index(first)]
        print_json({"backend": tested.id, "summary": summary, "first_failure": first_failure, "layers": listed})
    else:
        if layers:
            rows = [
                (c.index, c.operator, c.outcome, used, printable(shortened(c.layer)), c.message)
                for c in found
                for used in ["" if c.outcome is Outcome.UNSUPPORTED else f"{c.excess:.0%}"]
            ]
            print_table(("layer", "operator", "outcome", "tolerance used", "name", ""), rows)
        if first:
            click.echo(f"first out of tolerance: layer {first.index} {quoted(first.layer)} ({first.operator})")
            click.echo(f"  {printable(first.message)}")
        elif not counts[Outcome.PASSED]:
            click.echo("FAILED: the backend ran no layer")
        click.echo(printable(f"{tested.id}: {', '.join(f'{n} {outcome}' for outcome, n in summary.items())}"))
    return FAILED if first or not counts[Outcome.PASSED] else FINE
