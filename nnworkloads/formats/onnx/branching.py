"""Nodes whose meaning depends on a condition that is not decided while the model is read."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from attrs import evolve

from nnworkloads.descriptors.findings import Severity
from nnworkloads.descriptors.requirements import CannotInfer
from nnworkloads.formats.onnx.compose import plain
from nnworkloads.formats.onnx.reading import Node
from nnworkloads.graph.check import findings_of
from nnworkloads.graph.control_flow import IfQueueDescriptor
from nnworkloads.graph.graph import Graph, Tensor
from nnworkloads.graph.shape_arithmetic import elements_of
from nnworkloads.shapes.conditions import Condition, Truth, all_of, negate

if TYPE_CHECKING:
    from nnworkloads.formats.onnx.scope import Scope

Values: TypeAlias = Sequence[Tensor | None]  # None: an earlier fault left it unknown.
Body: TypeAlias = Callable[["Scope"], Values]


class Fork(Exception):
    """Leaves a node from which on the graph has to be read twice: where a condition on dims holds, and where not."""

    def __init__(self, condition: Tensor) -> None:
        self.condition = condition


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
    faults = [
        [f for f in findings_of(branch) if f.severity is Severity.ERROR and f.unless is None] for branch in branches
    ]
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
