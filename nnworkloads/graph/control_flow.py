"""Operators that hold graphs."""

from collections.abc import Mapping, Sequence

from attrs import evolve
from typing_extensions import Self

from nnworkloads.descriptors.base import Infos, QueueDescriptor, descriptor
from nnworkloads.descriptors.findings import Code, Finding, Severity, quoted
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.errors import InvalidArgumentError
from nnworkloads.graph.check import findings_of
from nnworkloads.graph.graph import Graph, Tensor
from nnworkloads.graph.specialize import specialize
from nnworkloads.shapes.conditions import Condition, Truth, all_of, any_of, conjuncts, negate
from nnworkloads.shapes.dims import Dim, Size, is_unnamed, symbols
from nnworkloads.shapes.dtypes import INTEGERS, DataType
from nnworkloads.shapes.proofs import solve
from nnworkloads.shapes.tensor import TensorInfo

_NOT_TAKEN = Finding(code=Code.PARAMETER, severity=Severity.ERROR, message="it is not taken at these sizes")


@descriptor
class Nesting(QueueDescriptor):
    """An operator whose first input decides which graph runs on the others."""

    @property
    def branches(self) -> dict[str, Graph]:
        raise NotImplementedError

    def graph_for(self, first: Sequence[int]) -> Graph:
        """What runs if the first input has these elements."""
        raise NotImplementedError

    def _require_inputs(self, need: Requirements, captured: Infos) -> None:
        for branch in self.branches.values():
            message = "its graph takes {expected} inputs, and {actual} follow the first"
            need.equal(len(captured), len(branch.inputs), Code.INPUT_COUNT, message)
            for given, taken in zip(captured, branch.inputs):
                need.shape(given, taken.info.shape)
                need.same_type(taken.info, given)


@descriptor
class IfQueueDescriptor(Nesting):
    """Runs one of two graphs, each of which takes the inputs after the condition.

    If the condition follows from sizes alone, `when` says how, and a branch must be valid wherever it is taken.
    Otherwise at least one branch must be valid, and a run that takes an invalid one is refused.
    """

    then_branch: Graph
    else_branch: Graph
    when: Truth | None = None

    @property
    def branches(self) -> dict[str, Graph]:
        return {"then": self.then_branch, "else": self.else_branch}

    def graph_for(self, first: Sequence[int]) -> Graph:
        return self.then_branch if first[0] else self.else_branch

    @property
    def _taken(self) -> tuple[Truth | None, Truth | None]:
        return self.when, None if self.when is None else negate(self.when)

    def bind(self, sizes: Mapping[str, Size]) -> Self:
        op = self.replace(when=self.when.substitute(sizes)) if isinstance(self.when, Condition) else self
        then_branch, else_branch = (_bound(*pair, sizes) for pair in zip(op.branches.values(), op._taken))
        return op.replace(then_branch=then_branch, else_branch=else_branch)

    def rule(self, need: Requirements, condition: TensorInfo, *captured: TensorInfo) -> Infos:
        need.dtype(condition, (DataType.BOOL,))
        need.equal(condition.size, 1, Code.ELEMENT_COUNT, "it must have one element, not {actual}")
        self._require_inputs(need, captured)
        found = [findings_of(branch) for branch in self.branches.values()]
        works = [_plain(_works(findings)) for findings in found]
        for findings, taken, own, other in zip(found, self._taken, works, reversed(works)):
            excuse = other is not False if taken is None else negate(taken)
            for finding in () if taken is False else findings:
                need.findings += _lifted(finding, excuse)
            if taken is None and own is not True and other is not False:
                need.findings.append(_caution(findings, own))
        if self.when is None and False not in works and isinstance(either := any_of(*works), Condition):
            fault = _first_error(found[0])
            message = f"neither branch is valid; in the first, {fault.message}"
            need.findings.append(evolve(fault, message=message, port=None, unless=either))
        need.stop_if_failed()
        results = [branch.outputs for branch, truth in zip(self.branches.values(), works) if truth is not False]
        if not results:
            need.abandon(Code.PARAMETER, "neither branch is valid")
        if len(results[0]) != len(results[-1]):
            need.abandon(Code.OUTPUT_COUNT, "the branches have {} and {} outputs", *map(len, results))
        return tuple(
            _either(need, number, a.info, b.info) for number, (a, b) in enumerate(zip(results[0], results[-1]))
        )


@descriptor
class SizedInRun(Nesting):
    """Runs a graph in which the dims called `keys` are the elements of the first input.

    What the graph needs of those dims is checked when they are known.
    """

    body: Graph
    keys: tuple[str, ...]

    @property
    def branches(self) -> dict[str, Graph]:
        return {"sized": self.body}

    def graph_for(self, first: Sequence[int]) -> Graph:
        sizes = dict(zip(self.keys, first))
        if negative := [key for key, size in sizes.items() if size < 0]:
            raise InvalidArgumentError(f"the size {quoted(negative[0])} comes to {sizes[negative[0]]} on these inputs")
        return _bound(self.body, None, sizes)

    def bind(self, sizes: Mapping[str, Size]) -> Self:
        return self.replace(body=_bound(self.body, None, sizes))

    def rule(self, need: Requirements, sizes: TensorInfo, *captured: TensorInfo) -> Infos:
        need.dtype(sizes, INTEGERS)
        need.equal(sizes.size, len(self.keys), Code.ELEMENT_COUNT, "it must have {expected} elements, not {actual}")
        self._require_inputs(need, captured)
        own, late = set(self.keys), dict[Condition, Finding]()
        for finding in findings_of(self.body):
            if finding.unless is None or own.isdisjoint(finding.unless.symbols):
                need.findings.append(evolve(finding, port=None))
            elif finding.severity is Severity.ERROR:
                late.setdefault(finding.unless, finding)
        for condition, finding in late.items():
            place = {name: getattr(finding, name) for name in ("operator", "layer", "layer_index")}
            message = f"only a run can tell whether {condition}"
            need.findings.append(Finding(code=Code.NOT_VALIDATED, severity=Severity.NOTE, message=message, **place))
        need.stop_if_failed()

        def seen_outside(number: int, info: TensorInfo) -> TensorInfo:
            shape = [size if own.isdisjoint(symbols(size)) else None for size in info.shape]
            return _completed(need, number, info, shape) if info.has_rank else info

        return tuple(seen_outside(number, tensor.info) for number, tensor in enumerate(self.body.outputs))


def is_broken(graph: Graph) -> bool:
    """Whether it has a fault that no size mends."""
    return _works(findings_of(graph)) is False


def _works(findings: list[Finding]) -> Truth:
    return all_of(*(False if f.unless is None else f.unless for f in findings if f.severity is Severity.ERROR))


def _plain(truth: Truth) -> Truth:
    """Without this, conditions would double in size at each level of nested branches."""
    return all_of(*solve(conjuncts(truth)).conditions) if isinstance(truth, Condition) else truth


def _lifted(finding: Finding, excuse: Truth) -> list[Finding]:
    """A branch's finding as the model's: an error counts only where it has no excuse."""
    finding = evolve(finding, port=None)
    if finding.severity is not Severity.ERROR:
        return [finding]
    unless = excuse if finding.unless is None else any_of(excuse, finding.unless)
    return [] if unless is True else [evolve(finding, unless=None if unless is False else unless)]


def _first_error(findings: list[Finding]) -> Finding:
    return next(finding for finding in findings if finding.severity is Severity.ERROR)


def _caution(findings: list[Finding], works: Truth) -> Finding:
    """The warning about a branch that data may lead to at sizes where it is not valid."""
    fault = evolve(
        _first_error(findings), severity=Severity.WARNING, port=None, hint="only a run that takes this branch fails"
    )
    if not isinstance(works, Condition):
        return evolve(fault, unless=None)
    return evolve(fault, message="its branch is not valid at every size", tensor=None, unless=works)


def _either(need: Requirements, number: int, a: TensorInfo, b: TensorInfo) -> TensorInfo:
    message = "output {} is {} in one branch and {} in the other"
    need.that((a.dtype, a.quantization) == (b.dtype, b.quantization), Code.TYPE_MISMATCH, message, number, a, b)
    if not (a.has_rank and b.has_rank and a.rank == b.rank):
        return a.with_shape(None)
    return _completed(need, number, a, [x if x == y else None for x, y in zip(a.shape, b.shape)])


def _completed(need: Requirements, number: int, like: TensorInfo, shape: Sequence[Size | None]) -> TensorInfo:
    """An output in which each None is a size that only a run reveals."""
    declared = need.declared[number].shape if number < len(need.declared) else ()
    if len(declared) != len(shape):
        return like.with_shape([Dim(min=0) if size is None else size for size in shape])
    # Later layers know such a size by its dim, even where binding others has settled it.
    return like.with_shape(
        [given if size is None or is_unnamed(given) else size for size, given in zip(shape, declared)]
    )


def _bound(branch: Graph, taken: Truth | None, sizes: Mapping[str, Size]) -> Graph:
    """The branch at these sizes. Of one that cannot run at them, only the inputs and the first fault are left."""
    for finding in [_NOT_TAKEN] if taken is False else findings_of(branch):
        if finding.severity is Severity.ERROR and (finding.unless is None or finding.unless.substitute(sizes) is False):
            inputs = tuple(Tensor(tensor.name, tensor.info.bind(sizes)) for tensor in branch.inputs)
            remark = finding.remark if finding.unless is None else f"it needs {finding.unless}"
            return Graph(inputs, (), (), findings=(evolve(finding, unless=None, remark=remark),))
    truths = [(f, f.unless.substitute(sizes)) for f in branch.findings if f.unless is not None]
    left = tuple(evolve(finding, unless=truth) for finding, truth in truths if isinstance(truth, Condition))
    return evolve(specialize(branch, sizes), findings=left)  # type: ignore[arg-type]
