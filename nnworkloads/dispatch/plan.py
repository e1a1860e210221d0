"""Routes each layer of a static graph to a backend, and compiles the parts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from attrs import field, frozen

from nnworkloads.descriptors.findings import quoted
from nnworkloads.dispatch.backend import Backend, Executable, Options
from nnworkloads.dispatch.folding import fold_constants
from nnworkloads.dispatch.partition import partition
from nnworkloads.dispatch.program import Step, link
from nnworkloads.dispatch.registry import Candidate
from nnworkloads.errors import BackendError, Error, UnsupportedError
from nnworkloads.graph.graph import Graph, Layer
from nnworkloads.graph.rewrites import optimize
from nnworkloads.shapes.caps import CAPS
from nnworkloads.shapes.dtypes import Array
from nnworkloads.shapes.tensor import format_shape

Declined = dict[str, str]


@frozen
class Placement:
    """Where one layer of the model runs, and why each earlier choice declined it."""

    layer: str
    operator: str
    backend: str | None  # None: nothing is left of it to run.
    declined: Mapping[str, str] = field(factory=dict, hash=False)
    remark: str | None = None

    def as_dict(self) -> dict[str, Any]:
        names = ("layer", "operator", "backend", "declined", "remark")
        return {name: getattr(self, name) for name in names}


@frozen
class Part:
    """A compiled subgraph."""

    backend: Backend
    graph: Graph
    run: Executable


@frozen
class Plan:
    """A graph compiled for one set of sizes. `run` maps inputs and state to outputs and the next state."""

    parts: tuple[Part, ...]
    placement: tuple[Placement, ...]
    run: Executable


def make_plan(
    model: Graph, order: Sequence[Candidate], pins: Mapping[str, Candidate], options: Options, rewrite: bool
) -> Plan:
    for tensor in (*model.inputs, *model.producers):
        if tensor.info.is_static:
            CAPS.enforce("tensor_bytes", tensor.info.nbytes, f"tensor {quoted(tensor.name)}")
    graph = fold_constants(model)
    if rewrite:
        graph = optimize(graph, keep={position for position, layer in enumerate(model.layers) if layer.name in pins})

    def choices(layer: Layer) -> Sequence[Candidate]:
        return [pins[name] for source in layer.sources if (name := model.layers[source].name) in pins][:1] or order

    declined: dict[Layer, Declined] = {layer: {} for layer in graph.layers}
    owners = {layer: _route(layer, choices(layer), declined[layer]) for layer in graph.layers}
    compiled: dict[tuple[Backend, tuple[Layer, ...]], Part] = {}
    while True:
        parts = []
        for backend, layers in partition(graph, owners):
            key = backend, tuple(layers)
            try:
                compiled[key] = compiled.get(key) or _compile(backend, graph.part(layers), options)
                parts.append(compiled[key])
            except BackendError as error:
                for layer in layers:
                    declined[layer][backend.id] = str(error)
                    owners[layer] = _route(layer, choices(layer), declined[layer], BackendError)
        if sum(len(part.graph.layers) for part in parts) == len(graph.layers):
            break

    steps = [Step(part.run, part.graph.inputs, part.graph.outputs) for part in parts]
    run = link([*graph.inputs, *(state.tensor for state in graph.state)], graph.results, steps)
    return Plan(tuple(parts), _placement(model, owners, declined), run)


def _route(
    layer: Layer, order: Sequence[Candidate], declined: Declined, failure: type[Error] = UnsupportedError
) -> Backend:
    """The first backend that takes the layer. The reasons of those before it are added to `declined`."""
    for candidate in order:
        if candidate.id in declined:
            continue
        if candidate.backend is None:
            declined[candidate.id] = candidate.reason
        elif reasons := _reasons(candidate.backend, layer):
            declined[candidate.id] = "; ".join(reasons)
        else:
            return candidate.backend
    lines = "".join(f"\n  {id}: {reason}" for id, reason in declined.items())
    raise failure(f"no backend runs layer {layer.index} {quoted(layer.name)} ({layer.operator}):{lines}")


def _reasons(backend: Backend, layer: Layer) -> Sequence[str]:
    if not backend.runs_dynamic_shapes:
        for tensor in (*layer.inputs, *layer.outputs):
            if not tensor.info.is_static:
                return [f"the shape of {quoted(tensor.name)}, {tensor.info}, is known only during a run"]
    try:
        reasons = backend.declines(layer)
    except Exception as error:
        return [f"its support check failed: {_describe(error)}"]
    return [reasons] if isinstance(reasons, str) and reasons else reasons


def _compile(backend: Backend, graph: Graph, options: Options) -> Part:
    try:
        executable = backend.compile(graph, options)
    except Exception as error:
        raise BackendError(f"it accepted the layer, then failed to compile: {_describe(error)}") from error
    expected = [(t.info.shape if t.info.is_static else None, t.info.dtype.numpy) for t in graph.outputs]

    def run(*inputs: Array) -> Sequence[Array]:
        try:
            outputs = executable(*inputs)
            if len(outputs) != len(expected):
                raise BackendError(f"it returned {len(outputs)} outputs in place of {len(expected)}")
            for output, (shape, dtype) in zip(outputs, expected):
                if output.dtype != dtype or (output.shape != shape and shape is not None):
                    given = f"{output.dtype}{format_shape(np.shape(output))}"
                    raise BackendError(f"it returned {given} in place of {dtype}{format_shape(shape or ())}")
        except Error as error:
            if not isinstance(error, BackendError):  # The caller's fault, such as an index out of range.
                raise
            raise BackendError(f"{backend.id} failed to run: {error}") from error
        except Exception as error:
            raise BackendError(f"{backend.id} failed to run: {_describe(error)}") from error
        return outputs

    return Part(backend, graph, run)


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


def _placement(
    model: Graph, owners: Mapping[Layer, Backend], declined: Mapping[Layer, Declined]
) -> tuple[Placement, ...]:
    # Where a rewrite spread a layer over several backends, name the one that it fell back to furthest.
    heirs = {source: layer for layer in sorted(owners, key=lambda key: len(declined[key])) for source in layer.sources}
    return tuple(
        Placement(layer.name, layer.operator, None, {}, "folded away before the run")
        if (heir := heirs.get(position)) is None
        else Placement(layer.name, layer.operator, owners[heir].id, declined[heir], owners[heir].remark(heir))
        for position, layer in enumerate(model.layers)
    )
