"""Every descriptor's rule on symbolic dims, held against the same rule on plain ints.

The workloads are the conformance suite's, with some of their sizes turned into dims. For a longer run, set
NNWORKLOADS_SYMBOLIC_CASES to the number of workloads for each operator.
"""

import os
import random
from collections import defaultdict
from typing import get_args

import attrs
import pytest

import nnworkloads as nw
from nnworkloads.conformance.cases import all_series, build_case
from nnworkloads.descriptors.catalog import all_descriptors
from nnworkloads.graph.control_flow import IfQueueDescriptor

CASES = int(os.environ.get("NNWORKLOADS_SYMBOLIC_CASES", 5))
OPERATORS = {name: cls for name, cls in all_descriptors().items() if cls.__module__.startswith("nnworkloads.")}
del OPERATORS["If"]  # Its parameters are graphs, so it has a test of its own.
SERIES = defaultdict(list)
for series in all_series().values():
    SERIES[series.operator].append(series.name)


def takes_dims(kind):
    return kind is nw.Dim or any(map(takes_dims, get_args(kind)))


class Abstraction:
    """A workload with some sizes replaced. Equal sizes mostly share a dim, so that it often stays valid."""

    def __init__(self, rng, op, info):
        self.rng, self.dims, self.original = rng, {}, {}
        self.bounds = rng.choice(["none", "none", "around", "from zero"])
        sizes = sorted({size for tensor in info.inputs or info.outputs for size in tensor.shape} - {0})
        self.chosen = rng.sample(sizes, min(len(sizes), rng.randint(1, 4)))
        fields = [field.name for field in attrs.fields(type(op)) if takes_dims(field.type)]
        self.op = attrs.evolve(op, **{name: self.sizes(getattr(op, name)) for name in fields})
        self.inputs = tuple(map(self.tensor, info.inputs))
        needs_outputs = op.apply(info.inputs)[0] is None
        self.outputs = tuple(map(self.tensor, info.outputs)) if needs_outputs or rng.random() < 0.25 else None

    def tensor(self, info):
        keeps_value = info.value is not None and self.rng.random() < 0.6
        return info if keeps_value else info.with_shape(self.sizes(info.shape))

    def sizes(self, size):
        if isinstance(size, tuple):
            return tuple(map(self.sizes, size))
        if size not in self.chosen or self.rng.random() < 0.1:
            return size
        name = f"{'n' if self.rng.random() < 0.85 else 'm'}{size}"
        bounds = {"none": (), "around": (max(size - 1, 1), size + 2), "from zero": (0, size + 1)}[self.bounds]
        self.original[name] = size
        return self.dims.setdefault(name, nw.Dim(name, *bounds))

    def points(self):
        """The original sizes, and then others with one or all of them changed."""
        yield self.original
        for turn in range(12 if self.dims else 0):
            changed = list(self.dims) if turn % 3 == 0 else [self.rng.choice(list(self.dims))]
            yield self.original | {name: self.other_size(name) for name in changed}

    def other_size(self, name):
        dim, size = self.dims[name], self.original[name]
        options = [0, 1, 2, 3, size - 1, size + 1, size + 2, 2 * size, *self.original.values()]
        return self.rng.choice([n for n in options if dim.min <= n <= (dim.max or n)])

    def at(self, sizes):
        """The inferred outputs and the report, with these dims bound."""
        inputs = tuple(info.bind(sizes) for info in self.inputs)
        declared = self.outputs and tuple(info.bind(sizes) for info in self.outputs)
        outputs, findings = self.op.bind(sizes).apply(inputs, declared)
        return outputs, nw.Report.of(findings, self.dims)

    def __str__(self):
        return f"{self.op} on {', '.join(map(str, self.inputs))} -> {self.outputs}, bounds {self.bounds}"


def compare(workload):
    outputs, report = workload.at({})
    if outputs is None and any(error.code in ("unknown-rank", "output-count") for error in report.errors):
        return  # The outputs' rank or number depends on a dim, and the rule says so.
    for sizes in workload.points():
        concrete, concrete_report = workload.at(sizes)
        context = f"{workload}\nat {sizes}\nsymbolic: {report}\nconcrete: {concrete_report}"
        works = not concrete_report.errors
        assert report.holds_for(sizes) == works, context
        assert works or workload.bounds == "none" or report.verdict == "invalid", context
        if works:
            assert [info.bind(sizes) for info in outputs] == list(concrete), context
    for error in report.errors:
        assert workload.at(workload.original | dict(error.sizes or {}))[1].errors, f"{workload}\n{error}"


def ports(op, *shapes, outputs=None):
    inputs = [nw.TensorInfo(shape, "float32") for shape in shapes]
    return op, nw.WorkloadInfo(inputs, op.infer(inputs) if outputs is None else inputs[:outputs])


# The operators that the conformance suite has no cases for.
BY_HAND = {
    "Map": lambda op: ports(op(), (2, 3)),
    "MemSync": lambda op: ports(op(), (2, 3)),
    "Merge": lambda op: ports(op(), (2, 3), (2, 3)),
    "PreCompiled": lambda op: ports(op(), (2, 3), outputs=1),
    "StandIn": lambda op: ports(op(operator="Custom"), (2, 3), outputs=1),
    "Switch": lambda op: ports(op(), (2, 3), (1,)),
    "Unmap": lambda op: ports(op(), (2, 3)),
}


def workloads(name, rng):
    for number in range(CASES):
        if SERIES[name]:
            case = build_case(f"{rng.choice(SERIES[name])}/{number}")
            yield case.descriptor, case.info
        else:
            assert name in BY_HAND, f"{name} needs a case generator, or a workload in BY_HAND"
            yield BY_HAND[name](OPERATORS[name])


@pytest.mark.parametrize("name", OPERATORS)
def test_symbolic_verdicts_and_shapes_match_concrete_ones(name):
    rng = random.Random(name)
    for op, info in workloads(name, rng):
        for _ in range(3):
            compare(Abstraction(rng, op, info))


def branch(x, taken):
    """A graph that is valid only where its input has `taken` elements."""
    builder = nw.GraphBuilder()
    return builder.build(builder.add(nw.SliceQueueDescriptor(begin=(taken - 1,), size=(1,)), builder.input("x", x)))


@pytest.mark.parametrize("when", [lambda n: None, lambda n: nw.at_most(n, 4), lambda n: nw.equal(n % 2, 0)])
def test_if_has_the_verdict_of_its_static_forms(when):
    def check(n):
        x = nw.TensorInfo([n], "float32")
        op = IfQueueDescriptor(then_branch=branch(x, 3), else_branch=branch(x, 7), when=when(n))
        return op.check(nw.WorkloadInfo([nw.TensorInfo([], "bool"), x], [x.with_shape([1])]))

    report = check(nw.Dim("n"))
    assert [report.holds_for({"n": n}) for n in range(1, 10)] == [not check(n).errors for n in range(1, 10)]
