"""`nnworkloads bench`."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import click

import nnworkloads as nw
from nnworkloads.cli.common import Command, load_model, model_options, note, print_json, print_table
from nnworkloads.cli.feeding import Feed, input_options, read_inputs
from nnworkloads.cli.run import compile_options
from nnworkloads.descriptors.findings import printable, shortened
from nnworkloads.dispatch.placement import flattened
from nnworkloads.dispatch.profile import Timing, latencies, percentiles, profile, trace
from nnworkloads.dispatch.registry import resolve
from nnworkloads.formats.files import write_file

_PROFILED_RUNS = 20


@click.command(cls=Command)
@model_options
@input_options
@compile_options
@click.option(
    "--seconds", type=click.FloatRange(0, 86400), default=1.0, metavar="S", help="How long to time each backend."
)
@click.option("--runs", type=click.IntRange(min=1), metavar="N", help="Time this many runs instead.")
@click.option("--profile", "detail", type=click.Choice(["partitions", "layers"]), help="Show where the time goes.")
@click.option("--trace", "trace_path", type=click.Path(path_type=Path), help="Save the profile for Perfetto.")
def bench(
    model: Path,
    dims: Any,
    signature: str | None,
    inputs: Sequence[str],
    value_range: tuple[float, float] | None,
    seed: int,
    backends: str | None,
    seconds: float,
    runs: int | None,
    detail: str | None,
    trace_path: Path | None,
    as_json: bool,
    **compiling: Any,
) -> None:
    """Time a model on each backend of the order, with those after it taking the layers that it declines."""
    graph = load_model(model, dims, signature)
    results: list[dict[str, Any]] = []
    profiles: dict[str, list[Timing]] = {}
    feed = read_inputs(graph, inputs, value_range, seed)
    for session, backend in _sessions(graph, feed, backends, compiling):
        times = latencies(partial(session.run, feed.arrays), seconds, runs)
        layers = Counter(place.backend for place in flattened(session.placement) if place.backend)
        results.append({"backend": backend, "layers": layers, "runs": len(times), "ms": percentiles(times)})
        if detail or trace_path:
            count = min(len(times), _PROFILED_RUNS)
            profiles[backend] = profile(session, feed.arrays, count, per_layer=detail == "layers")
            results[-1]["profile"] = [
                {"name": t.name, "backend": t.backend, "layers": t.layers, "ms": median(t.durations) * 1e3}
                for t in profiles[backend]
            ]
    if trace_path:
        write_file(trace_path, json.dumps(trace(profiles)))
    if as_json:
        print_json({"results": results})
    else:
        _print(results, detail is not None)


def _sessions(
    graph: nw.Graph, feed: Feed, backends: str | None, compiling: dict[str, Any]
) -> Iterator[tuple[nw.Session, str]]:
    """A session for each backend, with it first in what is left of the order."""
    candidates = resolve(backends)
    for candidate in candidates:
        if candidate.backend is None:
            note(candidate.reason)
    order = [candidate.backend for candidate in candidates if candidate.backend]
    for first, backend in enumerate(order):
        try:
            with nw.compile(graph, order[first:], **compiling) as session:
                with feed.running():
                    session.run(feed.arrays)
                yield session, backend.id
        except nw.UnsupportedError as error:
            if not first:
                raise
            note(str(error))


def _print(results: Sequence[dict[str, Any]], with_profile: bool) -> None:
    rows = []
    for result in results:
        layers = ", ".join(f"{count} on {backend}" for backend, count in result["layers"].most_common())
        rows.append((result["backend"], result["runs"], *(f"{ms:.3f}" for ms in result["ms"].values()), layers))
    print_table(("first backend", "runs", *(f"{level} ms" for level in results[0]["ms"]), "layers"), rows)
    for result in results if with_profile else ():
        steps, total = result["profile"], sum(step["ms"] for step in result["profile"])
        click.echo(f"\n{result['backend']} first:")
        print_table(
            ("median ms", "share", "backend", "layers", "name"),
            [
                (f"{s['ms']:.3f}", f"{s['ms'] / total:.1%}", s["backend"], s["layers"], printable(shortened(s["name"])))
                for s in steps
            ],
        )
