"""Times other plans for a graph on this machine, and keeps the fastest."""

from collections.abc import Iterator, Sequence
from time import perf_counter

from attrs import evolve

from nnworkloads.dispatch.cores import usable_cores
from nnworkloads.dispatch.plan import Declined, Plan, Router
from nnworkloads.dispatch.samples import random_inputs
from nnworkloads.errors import Error
from nnworkloads.graph.graph import Layer
from nnworkloads.shapes.dtypes import Array

_BUDGET_SECONDS = 10.0
_TRIAL_SECONDS = 0.05
_CLEAR_GAIN = 0.97  # Anything closer is noise, and the user's order stands.


def tuned_plan(router: Router) -> Plan:
    """Tries each thread count, then moving each backend's parts, together and one by one, to the next backends."""
    best = router.plan(router.request.options)
    arrays = [*random_inputs(router.model).values(), *(state.initial.copy() for state in router.graph.state)]
    deadline = perf_counter() + _BUDGET_SECONDS
    avoided: dict[Layer, Declined] = {}

    def attempt(threads: int | None, moved: dict[Layer, Declined]) -> None:
        nonlocal best, avoided
        if perf_counter() > deadline:
            return
        try:
            rival = router.plan(evolve(best.options, threads=threads), moved)
            if _is_faster(rival, best, arrays):
                best, avoided = rival, moved
        except Error:
            pass  # No other backend takes these layers, or random inputs do not suit the model.

    if router.request.options.threads is None:
        for threads in _thread_counts():
            attempt(threads, avoided)
    for id, layers in _moves(best):
        moved = {layer: {**avoided.get(layer, {}), id: "tuning found it slower here"} for layer in layers}
        attempt(best.options.threads, avoided | moved)
    return best


def _thread_counts() -> list[int]:
    cores = usable_cores()
    return sorted({cores, *(2**power for power in range(cores.bit_length()))})


def _moves(plan: Plan) -> Iterator[tuple[str, Sequence[Layer]]]:
    for id in dict.fromkeys(part.backend.id for part in plan.parts):
        parts = [part.graph.layers for part in plan.parts if part.backend.id == id]
        yield id, [layer for layers in parts for layer in layers]
        if len(parts) > 1:
            yield from ((id, layers) for layers in sorted(parts, key=len))


def _is_faster(rival: Plan, best: Plan, arrays: Sequence[Array]) -> bool:
    """Times the two in turn, so that a change in the machine's load falls on both."""
    least = [float("inf")] * 2
    for _ in range(3):
        for index, plan in enumerate((rival, best)):
            end, runs = perf_counter() + _TRIAL_SECONDS / 3, 0
            while (start := perf_counter()) < end or runs < 2:
                plan.run(*arrays)
                least[index], runs = min(least[index], perf_counter() - start), runs + 1
        if least[0] > 2 * least[1]:
            return False
    return least[0] < _CLEAR_GAIN * least[1]
