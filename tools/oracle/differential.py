"""Gives valid workloads and their near misses to both validators, and keeps count."""

from collections import Counter
from collections.abc import Iterator
from random import Random

from attrs import Factory, define

import nnworkloads as nw
from nnworkloads.conformance.cases import all_series, build_case
from nnworkloads.shapes.dtypes import ARMNN_TYPES
from tools.oracle.near_misses import near_miss
from tools.oracle.process import Answer, Oracle
from tools.oracle.workload import Inexpressible, Workload

_NEAR_MISSES = 15  # For each valid workload.
# These compute nothing, so the conformance suite has no cases for them. The numbers count inputs and outputs.
_PLUMBING = {
    "Map": (1, 0),
    "MemSync": (1, 0),
    "Merge": (2, 1),
    "PreCompiled": (2, 1),
    "Switch": (2, 2),
    "Unmap": (1, 0),
}


@define
class Tally:
    """The outcome for one descriptor."""

    both_accept: int = 0
    both_reject: int = 0
    crashes: int = 0  # Of `both_reject`: Arm NN gave no answer.
    only_we_reject: list[tuple[Workload, tuple[nw.Finding, ...]]] = Factory(list)
    only_we_accept: list[tuple[Workload, Answer]] = Factory(list)
    false_errors: list[tuple[Workload, nw.Finding]] = Factory(list)

    @property
    def total(self) -> int:
        return self.both_accept + self.both_reject + len(self.only_we_reject) + len(self.only_we_accept)

    @property
    def reasons(self) -> Counter[nw.Code]:
        """The first finding of each workload that only we reject."""
        return Counter(faults[0].code for _, faults in self.only_we_reject)

    def add(self, workload: Workload, faults: tuple[nw.Finding, ...], answer: Answer) -> None:
        if answer.verdict == "accepted":
            if faults:
                self.only_we_reject.append((workload, faults))
            else:
                self.both_accept += 1
        elif faults:
            self.both_reject += 1
            self.crashes += answer.verdict == "crashed"
        else:
            self.only_we_accept.append((workload, answer))


def compare(oracle: Oracle, name: str, count: int, seed: int) -> Tally:
    """Compares `count` different workloads of one descriptor."""
    random, tally, seen = Random(f"{name}/{seed}"), Tally(), set()

    def examine(workload: Workload) -> tuple[nw.Finding, ...]:
        try:
            faults = workload.faults()
        except Exception as error:
            raise AssertionError(f"validation itself fails for {workload}") from error
        if (key := repr(workload)) not in seen and tally.total < count and not workload.needs_newer_armnn:
            seen.add(key)
            tally.add(workload, faults, ask(oracle, workload))
        return faults

    for valid in _valid_workloads(random, name, seed):
        tally.false_errors += [(valid, fault) for fault in examine(valid) if fault.severity == "error"]
        # Near misses that we accept are changed further, which leads far from the generators' habits.
        origins = [valid]
        for _ in range(_NEAR_MISSES):
            changed = near_miss(random, random.choice(origins))
            if not examine(changed):
                origins.append(changed)
        if tally.total >= count:
            break
    return tally


def ask(oracle: Oracle, workload: Workload) -> Answer:
    try:
        return oracle.ask(workload.question())
    except Inexpressible as reason:
        return Answer("rejected", str(reason))


def _valid_workloads(random: Random, name: str, seed: int) -> Iterator[Workload]:
    series = [series for series in all_series().values() if series.operator == name]
    if not series and name not in _PLUMBING:
        raise LookupError(f"the conformance suite has no cases of {name}")
    # The suite favours the types that engines run most. Here every type of Arm NN's matters as much as any other.
    weights = [4 if one.dtype in ARMNN_TYPES else 1 for one in series]
    while True:
        if name in _PLUMBING:
            shape = [random.randint(1, 9) for _ in range(random.randint(0, 5))]
            info, (inputs, outputs) = nw.TensorInfo(shape, random.choice(list(nw.DataType))), _PLUMBING[name]
            yield Workload(getattr(nw, f"{name}QueueDescriptor")(), (info,) * inputs, (info,) * outputs)
        else:
            case = build_case(f"{random.choices(series, weights)[0].name}/{random.randrange(10**6)}", seed)
            assert case.descriptor, case.id
            yield Workload(case.descriptor, case.info.inputs, case.info.outputs)
