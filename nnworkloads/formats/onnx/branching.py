"""Nodes whose meaning depends on a condition or a size that is not decided while the model is read."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from attrs import evolve

from nnworkloads.descriptors.findings import Finding, Severity
from nnworkloads.descriptors.requirements import CannotInfer
from nnworkloads.formats.onnx.compose import plain
from nnworkloads.formats.onnx.draft import amend
from nnworkloads.formats.onnx.reading import Node
from nnworkloads.formats.onnx.sizes import numbers_of
from nnworkloads.graph.check import findings_of
from nnworkloads.graph.control_flow import IfQueueDescriptor, SizedInRun
from nnworkloads.graph.graph import Graph, Tensor
from nnworkloads.graph.shape_arithmetic import elements_of
from nnworkloads.shapes.caps import CAPS
from nnworkloads.shapes.conditions import Condition, Truth, all_of, negate
from nnworkloads.shapes.dims import Dim, Shape
from nnworkloads.shapes.dtypes import INTEGERS

if TYPE_CHECKING:
    from nnworkloads.formats.onnx.scope import Scope

Values: TypeAlias = Sequence[Tensor | None]  # None: an earlier fault left it unknown.
Body: TypeAlias = Callable[["Scope"], Values]


class Fork(Exception):
    """Leaves a node from which on the graph has to be read twice: where a condition on dims holds, and where not."""

    def __init__(self, condition: Tensor) -> None:
        self.condition = condition


class Unmeasured(Exception):
    """Leaves a node that needs the elements of a tensor as sizes. From it on, the graph is read with dims for them."""

    def __init__(self, sizes: Tensor) -> None:
        self.sizes = sizes


def measured(node: Node, compute: Callable[[], Tensor]) -> Shape:
    """Dims for the elements of an integer tensor, which is added for the purpose. A node can ask for one such."""
    if node.index in node.scope.measured:
        return node.scope.measured[node.index]
    raise Unmeasured(compute())


def counts(node: Node, tensor: Tensor, role: str) -> Shape:
    """An input that lists sizes, none of which may be negative. It may be known only during a run."""
    return measured(node, lambda: tensor) if is_late(node, tensor) else node.sizes(tensor, role)


def is_late(node: Node, tensor: Tensor) -> bool:
    """Whether it is a short list of integers that only a run can tell."""
    info = tensor.info
    if elements_of(tensor) is not None or info.dtype not in INTEGERS or not info.is_static or info.rank > 1:
        return False
    return math.prod(info.static_shape) <= CAPS.rank and numbers_of(node.scope.draft, tensor) is None


def sized_in_run(node: Node, sizes: Tensor, rest: Body) -> Values:
    """The results of a body that begins with the node, and knows the elements of `sizes` as dims."""
    keys = tuple(node.scope.model.new_key(node.name) for _ in range(math.prod(sizes.info.static_shape)))
    dims = tuple(Dim.at(key, 0) for key in keys)

    def body(scope: "Scope") -> Values:
        scope.measured = {node.index: dims}
        amend(scope.draft.capture(sizes), "elements", np.array(dims, object).reshape(sizes.info.static_shape))
        return rest(scope)

    captured, (graph,) = _branches(node, [body], [True])
    if faults := _faults(graph):
        node.scope.draft.findings += faults
        raise CannotInfer
    return node.add_layer(SizedInRun(body=graph, keys=keys), [sizes, *captured])


def _faults(graph: Graph) -> list[Finding]:
    return [f for f in findings_of(graph) if f.severity is Severity.ERROR and f.unless is None]


def truth_of(node: Node, condition: Tensor) -> Truth | None:
    """None if only a run can tell."""
    if (elements := elements_of(condition)) is None:
        return None
    truth = elements.item()
    return node.scope.draft.decide(truth) if isinstance(truth, Condition) else bool(truth)


def case(node: Node, condition: Tensor) -> bool:
    """Whether a condition on dims holds. Where both can be, the node and all after it are read for each."""
    if isinstance(truth := truth_of(node, condition), bool):
        return truth
    raise Fork(condition)


def either(node: Node, condition: Tensor, bodies: tuple[Body, Body], *, is_last: bool) -> Values:
    """The results of the body that the condition picks. Unless nothing follows, they must agree in shape."""
    truth, draft = truth_of(node, condition), node.scope.draft
    if isinstance(truth, bool):
        return bodies[not truth](node.scope.inner())
    cases = (True, True) if truth is None else (truth, negate(truth))
    captured, branches = _branches(node, bodies, cases)
    faults = list(map(_faults, branches))
    if truth is not None and bool(faults[0]) != bool(faults[1]):
        # One case fails at all of its sizes, so the other is required, and needs no branch.
        broken = bool(faults[1])
        fault, required = faults[broken][0], cases[not broken]
        message = f"{fault.message}; it is reached only if {cases[broken]}"
        draft.findings.append(evolve(fault, unless=required, message=message))  # type: ignore[arg-type]
        draft.assumed = all_of(draft.assumed, cases[not broken])
        return bodies[not broken](node.scope.inner())
    if all(faults) or (any(faults) and not node.scope.model.is_narrowed):
        draft.findings += [*faults[0], *faults[1]]
        raise CannotInfer
    shapes = [[tensor.info.shape for tensor in branch.outputs] for branch in branches]
    if truth is not None and not is_last and shapes[0] != shapes[1] and len(shapes[0]) == len(shapes[1]):
        raise Fork(condition)
    op = IfQueueDescriptor(then_branch=branches[0], else_branch=branches[1], when=truth)
    return node.add_layer(op, [condition, *captured])


def _branches(node: Node, bodies: Sequence[Body], cases: Sequence[Truth]) -> tuple[list[Tensor], list[Graph]]:
    """The tensors that either body takes from outside, and each body as a graph that has them all as inputs."""
    scopes = [node.scope.inner(assuming=truth) for truth in cases]
    results = []
    for scope, body in zip(scopes, bodies):
        values = body(scope)
        closing = node.within(scope)
        results.append({str(number): plain(closing, t) for number, t in enumerate(values) if t is not None})
    captured = list({outer: None for scope in scopes for outer in scope.draft.captured})
    inputs = [tuple(map(scope.draft.capture, captured)) for scope in scopes]
    return captured, [evolve(s.draft.finish(outputs), inputs=i) for s, outputs, i in zip(scopes, results, inputs)]
