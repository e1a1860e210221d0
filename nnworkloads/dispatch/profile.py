"""Measures where a session's time goes."""

from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np
from attrs import frozen

from nnworkloads.dispatch.backend import Executable
from nnworkloads.dispatch.parts import Part, compile_part
from nnworkloads.dispatch.program import Step, link_run
from nnworkloads.dispatch.session import Session
from nnworkloads.shapes.dtypes import Array

_LEAST_RUNS = 3


@frozen
class Timing:
    """The times of one step, in each run: when it started and how long it took, in seconds."""

    name: str
    backend: str
    layers: int
    starts: list[float]
    durations: list[float]


def latencies(run: Callable[[], object], seconds: float, runs: int | None = None) -> list[float]:
    """The time of each run after a first one that warms up: `runs` of them, or as many as fit into `seconds`."""
    run()
    times: list[float] = []
    end = perf_counter() + seconds
    while len(times) < (runs or _LEAST_RUNS) or (runs is None and perf_counter() < end):
        start = perf_counter()
        run()
        times.append(perf_counter() - start)
    return times


def percentiles(times: Sequence[float]) -> dict[str, float]:
    """In milliseconds."""
    levels = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
    return {name: float(np.percentile(times, level)) * 1e3 for name, level in levels.items()}


def profile(session: Session, inputs: Mapping[str, Array], runs: int, *, per_layer: bool = False) -> list[Timing]:
    """Times each partition. With `per_layer` each layer is compiled alone, so an engine cannot fuse it with others."""
    session.run(inputs)
    plan = session.plan
    parts: Sequence[Part] = plan.parts
    if per_layer:
        alone = [(part.backend, plan.graph.part([layer])) for part in parts for layer in part.graph.layers]
        parts = [compile_part(backend, graph, plan.options) for backend, graph in alone]
    timings = [Timing(_label(part), part.backend.id, len(part.graph.layers), [], []) for part in parts]
    steps = [Step(_timed(p.run, timing), p.graph.inputs, p.graph.outputs) for p, timing in zip(parts, timings)]
    run = link_run(plan.graph, steps)
    arrays = [*session.arrays(inputs), *(state.initial.copy() for state in plan.graph.state)]
    latencies(lambda: run(*arrays), 0, runs)
    for timing in timings:
        del timing.starts[0], timing.durations[0]
    return timings


def _label(part: Part) -> str:
    first, last = part.graph.layers[0], part.graph.layers[-1]
    return f"{first.name} ({first.operator})" if first is last else f"{first.name} .. {last.name}"


def _timed(run: Executable, timing: Timing) -> Executable:
    def timed(*inputs: Array) -> Sequence[Array]:
        start = perf_counter()
        outputs = run(*inputs)
        timing.durations.append(perf_counter() - start)
        timing.starts.append(start)
        return outputs

    return timed


def trace(profiles: Mapping[str, Sequence[Timing]]) -> dict[str, Any]:
    """Named profiles in the Trace Event format, which Perfetto opens. Each has a track of its own."""
    origin = min((timing.starts[0] for timings in profiles.values() for timing in timings), default=0.0)
    events: list[dict[str, Any]] = []
    for track, (name, timings) in enumerate(profiles.items(), 1):
        events.append({"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": name}})
        for timing in timings:
            common = {"ph": "X", "name": timing.name, "cat": timing.backend, "pid": 1, "tid": track}
            events += [
                {**common, "ts": (start - origin) * 1e6, "dur": duration * 1e6}
                for start, duration in zip(timing.starts, timing.durations)
            ]
    return {"traceEvents": events, "displayTimeUnit": "ms"}
