"""Holds a backend to the reference on a real model, one layer at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

from attrs import frozen

from nnworkloads.conformance.checking import Outcome
from nnworkloads.conformance.judging import judge
from nnworkloads.conformance.oracle import REFERENCE
from nnworkloads.dispatch.backend import Backend, Options
from nnworkloads.dispatch.parts import compile_part, reasons_to_decline
from nnworkloads.dispatch.plan import Request, Router, simplified
from nnworkloads.dispatch.registry import get_backend, resolve
from nnworkloads.dispatch.session import compile
from nnworkloads.errors import BackendError, UnsupportedError
from nnworkloads.graph.check import check
from nnworkloads.graph.control_flow import Nesting
from nnworkloads.graph.graph import Graph, Layer
from nnworkloads.shapes.dtypes import Array


@frozen
class Comparison:
    """`excess` is the largest error as a share of what is allowed."""

    index: int
    layer: str
    operator: str
    outcome: Outcome
    message: str = ""
    excess: float = 0.0


def compare_layers(graph: Graph, inputs: Any, backend: str | Backend, threads: int | None = None) -> list[Comparison]:
    """Gives each layer the reference's inputs, so that an error shows in the layer that makes it, and in no other."""
    session = compile(graph, [REFERENCE])
    session.prepare(inputs)
    static = session.plan.graph
    arrays = [*session.arrays(inputs), *(state.initial.copy() for state in static.state)]
    return list(_compare(static, arrays, get_backend(backend), Options(threads=threads)))


def _compare(graph: Graph, arrays: Sequence[Array], backend: Backend, options: Options) -> Iterator[Comparison]:
    reference = Request(resolve([REFERENCE]), {}, options, rewrite=False, tune=False)
    values = dict(zip([*graph.inputs, *(state.tensor for state in graph.state)], arrays))
    for layer in graph.layers:
        alone = Graph.of(layer)
        inputs = [values[tensor] for tensor in alone.inputs]
        if isinstance(op := layer.descriptor, Nesting):
            first, *captured = (values[t] if t.info.value is None else t.info.value for t in layer.inputs)
            branch = op.graph_for(first.ravel().tolist())
            check(branch).raise_if_invalid()
            yield from _compare(simplified(branch), captured, backend, options)
        else:
            yield Comparison(layer.index, layer.name, layer.operator, *_verdict(alone, layer, inputs, backend, options))
        values.update(zip(layer.outputs, Router(alone, reference).plan(options).run(*inputs)))
        for tensor in alone.inputs:
            if graph.users[tensor][-1] is layer:
                del values[tensor]


def _verdict(
    alone: Graph, layer: Layer, inputs: Sequence[Array], backend: Backend, options: Options
) -> tuple[Outcome, str, float]:
    if not all(tensor.info.is_static for tensor in (*layer.inputs, *layer.outputs)):
        return Outcome.UNSUPPORTED, "its sizes are known only during a run", 0
    if reasons := reasons_to_decline(backend, layer):
        return Outcome.UNSUPPORTED, "; ".join(reasons), 0
    try:
        actual = compile_part(backend, alone, options).run(*(array.copy() for array in inputs))
        judgement = judge(alone, inputs, list(actual))
    except BackendError as error:
        return Outcome.FAILED, str(error), 0
    except UnsupportedError as error:
        return Outcome.UNSUPPORTED, f"it cannot be judged: {error}", 0
    return Outcome.PASSED if judgement.passed else Outcome.FAILED, judgement.message, judgement.excess
