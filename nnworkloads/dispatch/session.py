"""A compiled model."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from operator import attrgetter
from threading import Lock
from typing import Any

import numpy as np
from typing_extensions import Self

from nnworkloads.descriptors.findings import Report
from nnworkloads.dispatch.backend import Backend, Options
from nnworkloads.dispatch.deferred import CACHED_PLANS
from nnworkloads.dispatch.inputs import as_array, in_order, sizes_from
from nnworkloads.dispatch.placement import Placement
from nnworkloads.dispatch.plan import Plan, Request, Router
from nnworkloads.dispatch.registry import Order, resolve
from nnworkloads.dispatch.samples import Shapes, example_shapes
from nnworkloads.dispatch.tuning import tuned_plan
from nnworkloads.errors import InvalidArgumentError, WrongTypeError, suggest
from nnworkloads.graph.check import check
from nnworkloads.graph.control_flow import Nesting
from nnworkloads.graph.graph import Graph
from nnworkloads.graph.specialize import specialize
from nnworkloads.shapes.dtypes import Array

_shape_of = attrgetter("shape")


def compile(
    graph: Graph,
    backends: Order = None,
    *,
    threads: int | None = None,
    pin: Mapping[str, str | Backend] | None = None,
    allow_float16: bool = False,
    rewrite: bool = True,
    tune: bool = False,
    verbose: bool = False,
) -> "Session":
    """Checks the graph, and gives each layer to the first backend that takes it, or to the one it is pinned to.

    `tune` times other placements and thread counts on this machine, and keeps the fastest.
    """
    report = check(graph)
    report.raise_if_invalid()
    if threads is not None and (not isinstance(threads, int | np.integer) or threads < 1):
        raise InvalidArgumentError(f"threads must be a whole number of at least 1, not {threads!r}")
    if pin is not None and not isinstance(pin, Mapping):
        raise WrongTypeError(f"pin is a mapping from layer names to backends, not {pin!r}")
    names = set(_layer_names(graph) if pin else ())
    pins = {}
    for name, backend in (pin or {}).items():
        if name not in names:
            raise InvalidArgumentError(f"there is no layer {name!r} to pin; {suggest(name, names)}")
        (pins[name],) = resolve([backend])
    options = Options(threads=threads and int(threads), allow_float16=allow_float16, verbose=verbose)
    return Session(graph, report, Request(resolve(backends), pins, options, rewrite, tune))


def _layer_names(graph: Graph) -> Iterator[str]:
    for layer in graph.layers:
        yield layer.name
        for branch in layer.descriptor.branches.values() if isinstance(layer.descriptor, Nesting) else ():
            yield from _layer_names(branch)


class Session:
    """Runs a model at any sizes that it admits. It may be used from several threads; their runs take turns."""

    def __init__(self, graph: Graph, report: Report, request: Request) -> None:
        self.graph = graph
        self.report = report
        self._inputs = [(tensor, tensor.name, tensor.info.dtype.numpy) for tensor in graph.inputs]
        self._names = {tensor.name for tensor in graph.inputs}
        # The cache does not refer to the session, so dropping the session frees the engines at once.
        self._plan_for = lru_cache(CACHED_PLANS)(partial(_plan, graph, report, request))
        self._lock = Lock()
        self._shapes: Shapes | None = None
        self._state: Sequence[Array] = ()
        self.reset()
        if all(tensor.info.is_static for tensor in graph.inputs):
            # What cannot be compiled should fail here, not in the first run.
            self._plan_for(tuple(tensor.info.static_shape for tensor in graph.inputs))

    def run(self, inputs: Any = ()) -> dict[str, Array]:
        """The outputs by name, in the model's order. `inputs` is a mapping, a list in order, or the only array."""
        arrays, names = self.arrays(inputs), self.graph.output_names
        shapes = tuple(map(_shape_of, arrays))
        with self._lock:
            plan = self._plan_for(shapes)
            self._shapes = shapes
            results = plan.run(*arrays, *self._state)
            if self._state:
                self._state = results[len(names) :]
        return dict(zip(names, results))

    def prepare(self, inputs: Any) -> None:
        """Compiles for the sizes of these inputs now, so that their first run need not."""
        shapes = tuple(map(_shape_of, self.arrays(inputs)))
        with self._lock:
            self._plan_for(shapes)
            self._shapes = shapes

    def arrays(self, inputs: Any) -> list[Array]:
        """The inputs as backends take them: in order, of the right type, and contiguous."""
        if type(inputs) is not dict or inputs.keys() != self._names:
            inputs = {name: value for (_, name, _), value in zip(self._inputs, in_order(self.graph, inputs))}
        arrays = []
        for tensor, name, dtype in self._inputs:
            array = inputs[name]
            if type(array) is not np.ndarray or array.dtype != dtype or not array.flags.carray:
                array = as_array(tensor, array)
            arrays.append(array)
        return arrays

    @property
    def plan(self) -> Plan:
        """The plan of the latest run. Before the first, that for the smallest sizes that the model admits."""
        with self._lock:
            return self._plan_for(self._shapes or example_shapes(self.graph, self.report))

    @property
    def placement(self) -> tuple[Placement, ...]:
        """For each layer, the backend of the latest run, and why each earlier choice declined."""
        return self.plan.placement()

    def reset(self) -> None:
        """Puts a streaming model's state back to how it starts."""
        with self._lock:
            self._state = [state.initial.copy() for state in self.graph.state]

    def close(self) -> None:
        """Frees what the backends hold. A later run compiles again."""
        with self._lock:
            self._plan_for.cache_clear()

    def __repr__(self) -> str:
        return f"<Session of {self.graph!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _plan(graph: Graph, report: Report, request: Request, shapes: Shapes) -> Plan:
    if sizes := sizes_from(graph, report, shapes):
        graph = specialize(graph, sizes)
        check(graph).raise_if_invalid()
    router = Router(graph, request)
    return tuned_plan(router) if request.tune else router.plan(request.options)
