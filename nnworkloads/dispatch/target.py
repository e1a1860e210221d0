"""What a backend would take of a model, answered from its support table with no hardware present."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from nnworkloads.descriptors.findings import printable, quoted, shortened
from nnworkloads.dispatch.backend import Backend
from nnworkloads.dispatch.partition import partition
from nnworkloads.dispatch.parts import reasons_to_decline
from nnworkloads.dispatch.plan import refuse_huge_tensors, simplified
from nnworkloads.dispatch.registry import engines_of, get_backend, load_backend
from nnworkloads.dispatch.samples import example_sizes
from nnworkloads.dispatch.support import Refusal, SupportTable
from nnworkloads.errors import BackendError
from nnworkloads.graph.check import check
from nnworkloads.graph.control_flow import Nesting, is_broken
from nnworkloads.graph.graph import Graph, Layer
from nnworkloads.graph.specialize import specialize
from nnworkloads.shapes.conditions import Condition
from nnworkloads.shapes.dims import substitute
from nnworkloads.shapes.proofs import example, implies, solve

Partition = tuple[bool, tuple[str, ...]]  # Whether it is on the target, and its layers.


@frozen
class LayerSupport:
    """A layer of the model: declined if it has reasons and no conditions, else supported while they hold."""

    layer: str
    index: int
    operator: str
    reasons: tuple[str, ...] = ()
    conditions: tuple[Condition, ...] = ()
    folded: bool = False  # Nothing is left of it to run.
    branches: tuple[tuple["LayerSupport", ...], ...] = ()  # An If's. One that can never run has no layers.

    @property
    def status(self) -> str:
        if self.folded or self.branches:
            return "folded" if self.folded else "branching"
        return "conditional" if self.conditions else "declined" if self.reasons else "supported"

    @property
    def answer(self) -> str:
        return f"supported while {' and '.join(map(str, self.conditions))}" if self.conditions else self.status

    @property
    def label(self) -> str:
        return f"layer {self.index} {quoted(shortened(self.layer))} ({self.operator})"

    def as_dict(self) -> dict[str, Any]:
        return {
            **{key: getattr(self, key) for key in ("layer", "index", "operator", "status", "reasons")},
            "conditions": [str(condition) for condition in self.conditions],
            "branches": [[layer.as_dict() for layer in branch] for branch in self.branches],
        }

    def __str__(self) -> str:
        return "\n  ".join(map(printable, [f"{self.label}: {self.answer}", *self.reasons]))


def _running(layers: Sequence[LayerSupport]) -> Iterator[LayerSupport]:
    for layer in layers:
        if layer.branches:
            yield from _running(sum(layer.branches, ()))
        elif not layer.folded:
            yield layer


@frozen
class TargetReport:
    """`partitions` and `share` are for `sizes`: one choice for the dynamic dims, within the conditions if possible."""

    target: str
    layers: tuple[LayerSupport, ...]  # One for each layer of the model.
    partitions: tuple[Partition, ...]  # In running order, with those of both branches in the place of an If.
    share: float | None  # Of the multiply-accumulates, on the target. None if there are none.
    sizes: Mapping[str, int]

    def as_dict(self) -> dict[str, Any]:
        return {
            "name": self.target,
            "layers": [layer.as_dict() for layer in self.layers],
            "partitions": [{"accelerated": on_target, "layers": names} for on_target, names in self.partitions],
            "accelerated_share": self.share,
            "sizes": dict(self.sizes),
        }

    @property
    def refused(self) -> dict[tuple[str, tuple[str, ...]], list[LayerSupport]]:
        """The layers that are not supported at every size, by their answer and its reasons."""
        groups: dict[tuple[str, tuple[str, ...]], list[LayerSupport]] = {}
        for layer in _running(self.layers):
            if layer.reasons:
                groups.setdefault((layer.answer, layer.reasons), []).append(layer)
        return groups

    @property
    def summary(self) -> str:
        running = list(_running(self.layers))
        taken = sum(layer.status != "declined" for layer in running)
        summary = f"{self.target} takes {taken} of {len(running)} layers"
        if self.share is not None:  # Rounding must not claim all of them.
            summary += (
                f" and {self.share if self.share == 1 else min(self.share, 0.999):.1%} of the multiply-accumulates"
            )
        if self.sizes:
            summary += f" (at {', '.join(f'{key}={size}' for key, size in self.sizes.items())})"
        return printable(summary)

    @property
    def partition_summary(self) -> str:
        sizes = " ".join(f"[{len(names)}]" if on else str(len(names)) for on, names in self.partitions)
        count, accelerated = len(self.partitions), sum(on for on, _ in self.partitions)
        if count < 2:
            return f"partitions: {count}"
        return f"partitions: {count}, of which {accelerated} on the target; their layers, [on it] or elsewhere: {sizes}"

    def __str__(self) -> str:
        lines = []
        for (answer, reasons), layers in self.refused.items():
            lines += [f"{answer}: {reasons[0]}", *(f"  and {reason}" for reason in reasons[1:])]
            lines += [f"    {layer.label}" for layer in layers]
        return "\n".join(map(printable, [*lines, self.summary, self.partition_summary]))


def check_target(graph: Graph, target: str | os.PathLike[str] | SupportTable | Backend) -> TargetReport:
    """Holds a valid model to a backend's id, a support table, or the path of one."""
    report = check(graph)
    report.raise_if_invalid()
    name, judge = _resolve(target)
    sizes = example_sizes(graph, report, typical=True) or {}
    # Without a table, a backend answers for one size only.
    asked = graph if isinstance(judge, SupportTable) or not sizes else specialize(graph, sizes)
    survey = _Survey(asked, judge, report.conditions, sizes)
    layers = survey.layers()
    wanted = [condition for layer in _running(layers) for condition in layer.conditions]
    sizes = example_sizes(graph, report, wanted, typical=True) or sizes
    parts = list(survey.parts(sizes))
    total = sum(work for _, work in parts)
    share = sum(work for (on_target, _), work in parts if on_target) / total if total else None
    return TargetReport(name, layers, tuple(part for part, _ in parts), share, sizes)


class _Survey:
    """The answers for the layers that backends would see of a model, or of a branch. `given` holds where it runs."""

    def __init__(
        self, model: Graph, judge: SupportTable | Backend, given: Sequence[Condition], sizes: Mapping[str, int]
    ) -> None:
        refuse_huge_tensors(model, sizes)
        self.refusals: dict[Layer, list[Refusal]] = {}
        self.branches: dict[Layer, list[_Survey]] = {}
        is_implied = cache(partial(implies, given))

        @cache
        def refusals(layer: Layer) -> list[Refusal]:
            if not isinstance(judge, SupportTable):
                return list(map(Refusal, reasons_to_decline(judge, layer)))
            return [r for r in judge.refusals(layer, sizes) if r.unless is None or not is_implied(r.unless)]

        self.model, self.given = model, given
        self.seen = simplified(model, rank=lambda layer: any(r.unless is None for r in refusals(layer)))
        for layer in self.seen.layers:
            if isinstance(layer.descriptor, Nesting):
                graphs = [Graph((), (), ()) if is_broken(g) else g for g in layer.descriptor.branches.values()]
                self.branches[layer] = [_Survey(g, judge, [*given, *check(g).conditions], sizes) for g in graphs]
            else:
                self.refusals[layer] = refusals(layer)

    def layers(self) -> tuple[LayerSupport, ...]:
        heirs: dict[int, list[Layer]] = {}
        for layer in self.seen.layers:
            for source in layer.sources:
                heirs.setdefault(source, []).append(layer)
        return tuple(self._support(layer, heirs.get(at, ())) for at, layer in enumerate(self.model.layers))

    def _support(self, layer: Layer, heirs: Sequence[Layer]) -> LayerSupport:
        branches = tuple(branch.layers() for heir in heirs for branch in self.branches.get(heir, ()))
        support = LayerSupport(layer.name, layer.index, layer.operator, folded=not heirs, branches=branches)
        refusals = [refusal for heir in heirs for refusal in self.refusals.get(heir, ())]
        if final := [refusal for refusal in refusals if refusal.unless is None]:
            return evolve(support, reasons=_reasons(final))
        if not (needed := [refusal.unless for refusal in refusals if refusal.unless is not None]):
            return support
        dims = {key: dim for condition in (*self.given, *needed) for key, dim in condition.symbols.items()}
        if example([*self.given, *needed], dims) is None:
            return evolve(support, reasons=_reasons(refusals))
        conditions = solve(needed).conditions
        return evolve(support, reasons=_reasons(refusals) if conditions else (), conditions=conditions)

    def parts(self, sizes: Mapping[str, int]) -> Iterator[tuple[Partition, int]]:
        """Each partition at these sizes, with its multiply-accumulates."""
        owners: dict[Layer, bool | None] = dict.fromkeys(self.branches)
        for layer, refusals in self.refusals.items():
            owners[layer] = all(r.unless is not None and r.unless.substitute(sizes) is True for r in refusals)
        for on_target, layers in partition(self.seen, owners):
            if on_target is None:
                yield from (part for layer in layers for inner in self.branches[layer] for part in inner.parts(sizes))
            else:
                names = (self.model.layers[at].name for at in sorted({at for layer in layers for at in layer.sources}))
                yield (on_target, tuple(names)), sum(multiply_accumulates(layer, sizes) for layer in layers)


def _reasons(refusals: Sequence[Refusal]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(refusal.reason for refusal in refusals))


def multiply_accumulates(layer: Layer, sizes: Mapping[str, int]) -> int:
    count = substitute(layer.descriptor.multiply_accumulates(layer.input_infos, layer.output_infos), sizes)
    return count if isinstance(count, int) else 0


def _resolve(target: str | os.PathLike[str] | SupportTable | Backend) -> tuple[str, SupportTable | Backend]:
    if isinstance(target, str) and not _is_table_file(target):
        try:
            target = get_backend(target) if "." not in target else load_backend(engines_of(target)[0])
        except BackendError:  # A role with no engine here stands for the first that a board would have.
            target = load_backend(engines_of(str(target))[0])
    if isinstance(target, Backend):
        return target.id or type(target).__name__, target.support or get_backend(target)
    table = target if isinstance(target, SupportTable) else SupportTable.load(target)
    return table.name, table


def _is_table_file(target: str) -> bool:
    return target.lower().endswith(".toml") or Path(target).is_file()
