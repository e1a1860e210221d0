"""A compiled model."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial
from threading import Lock
from typing import Any, TypeAlias

import numpy as np
from typing_extensions import Self

from nnworkloads.descriptors.findings import Report
from nnworkloads.dispatch.backend import Backend, Options
from nnworkloads.dispatch.inputs import as_array, in_order, sizes_from
from nnworkloads.dispatch.plan import Placement, Plan, make_plan
from nnworkloads.dispatch.registry import Candidate, resolve
from nnworkloads.errors import InvalidArgumentError, suggest
from nnworkloads.graph.check import check
from nnworkloads.graph.graph import Graph
from nnworkloads.graph.specialize import specialize
from nnworkloads.shapes.binding import dims_of
from nnworkloads.shapes.dtypes import Array
from nnworkloads.shapes.proofs import example

Order: TypeAlias = str | Iterable[str | Backend] | None
Shapes: TypeAlias = tuple[tuple[int, ...], ...]

CACHED_PLANS = 8


def compile(
    graph: Graph,
    backends: Order = None,
    *,
    threads: int | None = None,
    pin: Mapping[str, str | Backend] | None = None,
    allow_float16: bool = False,
    rewrite: bool = True,
    verbose: bool = False,
) -> "Session":
    """Checks the graph, and gives each layer to the first backend that takes it, or to the one it is pinned to."""
    report = check(graph)
    report.raise_if_invalid()
    if threads is not None and (not isinstance(threads, int | np.integer) or threads < 1):
        raise InvalidArgumentError(f"threads must be a whole number of at least 1, not {threads!r}")
    names = {layer.name for layer in graph.layers} if pin else set()
    pins = {}
    for name, backend in (pin or {}).items():
        if name not in names:
            raise InvalidArgumentError(f"there is no layer {name!r} to pin; {suggest(name, names)}")
        (pins[name],) = resolve([backend])
    options = Options(threads=threads and int(threads), allow_float16=allow_float16, verbose=verbose)
    return Session(graph, report, resolve(backends), pins, options, rewrite)


class Session:
    """Runs a model at any sizes that it admits. It may be used from several threads; their runs take turns."""

    def __init__(
        self,
        graph: Graph,
        report: Report,
        order: Sequence[Candidate],
        pins: Mapping[str, Candidate],
        options: Options,
        rewrite: bool,
    ) -> None:
        self.graph = graph
        self.report = report
        self._inputs = [(tensor, tensor.name, tensor.info.dtype.numpy) for tensor in graph.inputs]
        self._names = {tensor.name for tensor in graph.inputs}
        # The cache does not refer to the session, so dropping the session frees the engines at once.
        self._plan_for = lru_cache(CACHED_PLANS)(partial(_plan, graph, report, order, pins, options, rewrite))
        self._lock = Lock()
        self._shapes: Shapes | None = None
        self.reset()
        if all(tensor.info.is_static for tensor in graph.inputs):
            self.plan  # noqa: B018 - what cannot be compiled should fail here, not in the first run

    def run(self, inputs: Any = ()) -> dict[str, Array]:
        """The outputs by name, in the model's order. `inputs` is a mapping, a list in order, or the only array."""
        if type(inputs) is not dict or inputs.keys() != self._names:
            inputs = {name: value for (_, name, _), value in zip(self._inputs, in_order(self.graph, inputs))}
        arrays, shapes = [], []
        for tensor, name, dtype in self._inputs:
            array = inputs[name]
            if type(array) is not np.ndarray or array.dtype != dtype or not _is_plain(array.flags):
                array = as_array(tensor, array)
            arrays.append(array)
            shapes.append(array.shape)
        names = self.graph.output_names
        with self._lock:
            plan = self._plan_for(key := tuple(shapes))
            self._shapes = key
            results = plan.run(*arrays, *self._state)
            if self._state:
                self._state = results[len(names) :]
        return dict(zip(names, results))

    @property
    def plan(self) -> Plan:
        """The plan of the latest run. Before the first, that for the smallest sizes that the model admits."""
        with self._lock:
            return self._plan_for(self._shapes or example_shapes(self.graph, self.report))

    @property
    def placement(self) -> tuple[Placement, ...]:
        """For each layer, the backend of the latest run, and why each earlier choice declined."""
        return self.plan.placement

    def reset(self) -> None:
        """Puts a streaming model's state back to how it starts."""
        with self._lock:
            self._state: Sequence[Array] = [state.initial.copy() for state in self.graph.state]

    def close(self) -> None:
        """Frees what the backends hold. A later run compiles again."""
        with self._lock:
            self._plan_for.cache_clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _is_plain(flags: Any) -> bool:
    return flags.c_contiguous and flags.aligned  # type: ignore[no-any-return]


def example_shapes(graph: Graph, report: Report, near: int = 1) -> Shapes:
    """Input shapes that the model admits, with each dynamic dim as close to `near` as works."""
    dims = dims_of(tensor.info for tensor in graph.inputs)
    conditions = [condition for condition in report.conditions if condition.symbols.keys() <= dims.keys()]
    sizes = example(conditions, dims, near) if dims else {}
    if sizes is None:
        raise InvalidArgumentError("no sizes were found that meet the model's conditions; give inputs, or fix its dims")
    return tuple(tensor.info.bind(sizes).static_shape for tensor in graph.inputs)


def _plan(
    graph: Graph,
    report: Report,
    order: Sequence[Candidate],
    pins: Mapping[str, Candidate],
    options: Options,
    rewrite: bool,
    shapes: Shapes,
) -> Plan:
    if sizes := sizes_from(graph, report, shapes):
        graph = specialize(graph, sizes)
        check(graph).raise_if_invalid()
    return make_plan(graph, order, pins, options, rewrite)
