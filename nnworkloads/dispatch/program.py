"""Runs steps in order, and drops each array after its last use."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nnworkloads.graph.graph import Graph, Tensor
from nnworkloads.shapes.dtypes import Array


class Step(NamedTuple):
    run: Callable[..., Sequence[Array]]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


def link(inputs: Sequence[Tensor], outputs: Sequence[Tensor], steps: Sequence[Step]) -> Callable[..., Sequence[Array]]:
    """One function from arrays for `inputs` to arrays for `outputs`."""
    if len(steps) == 1 and (steps[0].inputs, steps[0].outputs) == (tuple(inputs), tuple(outputs)):
        return steps[0].run

    tensors = dict.fromkeys([*inputs, *(t for step in steps for t in (*step.inputs, *step.outputs)), *outputs])
    slots = {tensor: slot for slot, tensor in enumerate(tensors)}
    constants = [tensor.info.value for tensor in tensors][len(inputs) :]

    later, code = set(outputs), []
    for step in reversed(steps):
        spent = {*step.inputs, *step.outputs} - later
        later |= spent
        reads, writes, drops = ([slots[tensor] for tensor in group] for group in (step.inputs, step.outputs, spent))
        code.append((step.run, reads, writes, drops))
    code.reverse()

    # An output that is an input, a constant or another output is copied, so that each is the caller's own.
    fresh, results = {tensor for step in steps for tensor in step.outputs}, []
    for tensor in outputs:
        results.append((slots[tensor], tensor in fresh))
        fresh.discard(tensor)

    def run(*arrays: Array) -> list[Array]:
        values: list[Any] = [*arrays, *constants]
        for function, reads, writes, drops in code:
            for slot, value in zip(writes, function(*[values[slot] for slot in reads]), strict=True):
                values[slot] = value
            for slot in drops:
                values[slot] = None
        return [values[slot] if is_fresh else values[slot].copy() for slot, is_fresh in results]

    return run


def link_run(graph: Graph, steps: Sequence[Step]) -> Callable[..., Sequence[Array]]:
    """One run of a model: from its inputs and its state, to its outputs and its next state."""
    return link([*graph.inputs, *(state.tensor for state in graph.state)], graph.results, steps)


def in_steps(
    graph: Graph, compile_part: Callable[[Graph], Callable[..., Sequence[Array]]]
) -> Callable[..., Sequence[Array]]:
    """Compiles each layer as a graph of its own, and links them."""
    parts = [graph.part([layer]) for layer in graph.layers]
    return link(graph.inputs, graph.outputs, [Step(compile_part(part), part.inputs, part.outputs) for part in parts])
