"""Test cases: their ids at each level, and the case that an id and a seed stand for."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import auto
from fnmatch import fnmatchcase
from functools import cache
from importlib import import_module

from attrs import field, frozen

from nnworkloads.conformance.cases.series import SERIES, Series
from nnworkloads.conformance.cases.sketch import RUNS, Sketch
from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.errors import InvalidArgumentError, suggest
from nnworkloads.graph.graph import Graph
from nnworkloads.shapes.choice import Choice
from nnworkloads.shapes.dtypes import Array, DataType
from nnworkloads.shapes.tensor import WorkloadInfo

_FAMILIES = "chains conversion dot_products elementwise indexing moving recurrent reductions sampling windows"
_STANDARD_ROUNDS = 5
_MOST_EXTRA_ROUNDS = 30


class Level(Choice):
    """Each level starts with the cases of the one before it."""

    QUICK = auto()
    STANDARD = auto()
    DEEP = auto()


@frozen(eq=False)
class Case:
    """A small static graph, and its inputs in each of several runs.

    `build_case(id, seed, edits)` makes it again. Only a shrunk case has `edits`. A chain has no `descriptor`.
    """

    id: str
    seed: int
    operator: str
    variant: str
    dtype: DataType
    graph: Graph = field(repr=False)
    runs: tuple[tuple[Array, ...], ...] = field(repr=False)
    descriptor: QueueDescriptor | None
    choices: Mapping[str, int] = field(repr=False)
    edits: Mapping[str, int] | None = field(repr=False)

    @property
    def info(self) -> WorkloadInfo:
        """The ports of the last layer, which is the only one if there is a `descriptor`."""
        layer = self.graph.layers[-1]
        return WorkloadInfo(layer.input_infos, layer.output_infos)

    def describe(self) -> str:
        """Every layer, with its parameters and its tensors."""
        lines = []
        for layer in self.graph.layers:
            lines.append(repr(layer.descriptor))
            for role, tensor in [*(("in ", t) for t in layer.inputs), *(("out", t) for t in layer.outputs)]:
                details = [tensor.info, tensor.info.quantization, tensor.info.value is not None and "constant"]
                lines.append(f"  {role} {tensor.name}: {', '.join(str(detail) for detail in details if detail)}")
        return "\n".join(lines)


@cache
def all_series() -> Mapping[str, Series]:
    """Every series, by its name: `operator/variant/type`."""
    for family in _FAMILIES.split():
        import_module(f"{__name__}.{family}")
    return dict(sorted(SERIES.items()))


def series_of(id: str) -> Series:
    name, _, number = id.rpartition("/")
    if not (number.isascii() and number.isdigit()):
        raise InvalidArgumentError(f"a case id is operator/variant/type/number, not {id!r}")
    if name not in all_series():
        raise InvalidArgumentError(f"there are no cases {name!r}; {suggest(name, all_series())}")
    return all_series()[name]


def build_case(id: str, seed: int = 0, edits: Mapping[str, int] | None = None) -> Case:
    series, number = series_of(id), int(id.rpartition("/")[2])
    sketch = Sketch(series.operator, series.variant, series.dtype, number, seed, edits)
    series.generate(sketch)
    graph = sketch.builder.build(sketch.outputs)
    kept = sketch.pick("runs", (RUNS[:1], RUNS[1:], RUNS), (0, 0, 1))
    runs = tuple(tuple(sketch.feeds[tensor][run] for tensor in graph.inputs) for run in kept)
    descriptor = sketch.descriptors[0] if len(sketch.descriptors) == 1 else None
    return Case(id, seed, series.operator, series.variant, series.dtype, graph, runs, descriptor, sketch.choices, edits)


def case_ids(level: Level | str = Level.QUICK, patterns: Collection[str] = ()) -> Iterator[str]:
    """The ids of a level, without end for `deep`. They do not depend on the seed.

    A pattern selects the series whose name has it as consecutive parts, such as `Softmax`, `qasymm_u8` or
    `Conv*/NHWC`, in any letter case. One that is a whole id selects that case, at every level.
    """
    level, single = Level(level), [pattern for pattern in patterns if pattern.rpartition("/")[2].isdigit()]
    for id in single:
        series_of(id)
    groups = [_matching(pattern) for pattern in patterns if pattern not in single] if patterns else [all_series()]
    chosen = [series for name, series in all_series().items() if any(name in group for group in groups)]
    rounds = {Level.QUICK: range(1), Level.STANDARD: range(_STANDARD_ROUNDS), Level.DEEP: itertools.count()}[level]
    listed = _rounds(chosen, rounds if chosen else ())
    return itertools.chain(dict.fromkeys(single), (id for id in listed if id not in single))


def extra_ids(level: Level | str, supported: Collection[str]) -> list[str]:
    """More ids for a backend that supports little, given the ids of the level that it did support.

    They continue those series until the backend has run about half as many cases as the level has.
    """
    if Level(level) is Level.DEEP or not supported:
        return []
    done = 1 if Level(level) is Level.QUICK else _STANDARD_ROUNDS
    total = done * sum(series.count for series in all_series().values())
    chosen = [all_series()[name] for name in sorted({id.rpartition("/")[0] for id in supported})]
    listed = done * sum(series.count for series in chosen)
    times = min(total // 2 // len(supported) - 1, total // listed, _MOST_EXTRA_ROUNDS)
    return list(_rounds(chosen, range(done, done * (1 + times))))


def _matching(pattern: str) -> list[str]:
    wanted = f"*/{pattern.lower().strip('/')}/*"
    if names := [name for name in all_series() if fnmatchcase(f"/{name.lower()}/", wanted)]:
        return names
    parts = dict.fromkeys(part for name in all_series() for part in name.split("/"))
    raise InvalidArgumentError(f"no case matches {pattern!r}; {suggest(pattern, parts)}")


def _rounds(chosen: Collection[Series], rounds: Iterable[int]) -> Iterator[str]:
    for turn in rounds:
        for series in chosen:
            for number in range(turn * series.count, (turn + 1) * series.count):
                yield f"{series.name}/{number}"
