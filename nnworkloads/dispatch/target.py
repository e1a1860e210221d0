"""What a backend would take of a model, answered from its support table with no hardware present."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import frozen

from nnworkloads.descriptors.findings import printable, quoted
from nnworkloads.dispatch.backend import Backend
from nnworkloads.dispatch.partition import partition
from nnworkloads.dispatch.plan import simplified
from nnworkloads.dispatch.registry import engines_of, get_backend, load_backend
from nnworkloads.dispatch.samples import example_sizes
from nnworkloads.dispatch.support import Refusal, SupportTable
from nnworkloads.errors import BackendError
from nnworkloads.graph.check import check
from nnworkloads.graph.control_flow import IfQueueDescriptor, is_broken
from nnworkloads.graph.graph import Graph, Layer
from nnworkloads.graph.specialize import specialize
from nnworkloads.shapes.conditions import Condition
from nnworkloads.shapes.dims import substitute
from nnworkloads.shapes.proofs import example, solve

_TYPICAL_SIZE = 128


@frozen
class LayerSupport:
    """A layer of the model: declined if it has reasons and no conditions, else supported while they hold."""

    layer: str
    index: int
    operator: str
    reasons: tuple[str, ...] = ()
    conditions: tuple[Condition, ...] = ()
    folded: bool = False  # Nothing is left of it to run.

    @property
    def status(self) -> str:
        if self.folded:
            return "folded"
        return "conditional" if self.conditions else "declined" if self.reasons else "supported"

    def __str__(self) -> str:
        status = f"supported while {' and '.join(map(str, self.conditions))}" if self.conditions else self.status
        head = f"layer {self.index} {quoted(self.layer)} ({self.operator}): {status}"
        return "\n  ".join(map(printable, [head, *self.reasons]))


@frozen
class TargetReport:
    """`partitions` and `share` are for `sizes`: one choice for the dynamic dims, within the conditions if possible."""

    target: str
    layers: tuple[LayerSupport, ...]  # One for each layer of the model.
    partitions: tuple[tuple[bool, tuple[str, ...]], ...]  # In running order: whether it is on the target, its layers.
    share: float | None  # Of the multiply-accumulates, on the target. None if there are none.
    sizes: Mapping[str, int]

    def as_dict(self) -> dict[str, Any]:
        return {
            "name": self.target,
            "layers": [
                {
                    **{key: getattr(layer, key) for key in ("layer", "index", "operator", "status", "reasons")},
                    "conditions": [str(condition) for condition in layer.conditions],
                }
                for layer in self.layers
            ],
            "partitions": [{"accelerated": on_target, "layers": names} for on_target, names in self.partitions],
            "accelerated_share": self.share,
            "sizes": dict(self.sizes),
        }

    @property
    def summary(self) -> str:
        running = [layer for layer in self.layers if not layer.folded]
        taken = sum(layer.status != "declined" for layer in running)
        summary = f"{self.target} takes {taken} of {len(running)} layers"
        if self.share is not None:
            summary += f" and {self.share:.1%} of the multiply-accumulates"
        if self.sizes:
            summary += f" (at {', '.join(f'{key}={size}' for key, size in self.sizes.items())})"
        return printable(summary)

    def __str__(self) -> str:
        parts = ", ".join(f"{len(names)} {'on it' if on else 'elsewhere'}" for on, names in self.partitions)
        lines = [str(layer) for layer in self.layers if layer.reasons]
        return "\n".join([*lines, self.summary, f"partitions, by their number of layers: {parts or 'none'}"])


def check_target(graph: Graph, target: str | os.PathLike[str] | SupportTable | Backend) -> TargetReport:
    """Holds a valid model to a backend's id, a support table, or the path of one."""
    report = check(graph)
    report.raise_if_invalid()
    name, judge = _resolve(target)
    sizes = example_sizes(graph, report.conditions, _TYPICAL_SIZE) or {}
    # Without a table, a backend answers for one size only.
    seen = simplified(graph if isinstance(judge, SupportTable) or not sizes else specialize(graph, sizes))
    members = {layer: _computing(layer) for layer in seen.layers}
    refusals = {member: _refusals(judge, member, sizes) for group in members.values() for member in group}

    by_source: dict[int, list[Refusal]] = {}
    for layer, group in members.items():
        for source in layer.sources:
            by_source.setdefault(source, []).extend(refusal for member in group for refusal in refusals[member])
    layers = tuple(_support(layer, by_source.get(at), report.conditions) for at, layer in enumerate(graph.layers))

    wanted = dict.fromkeys(condition for layer in layers for condition in layer.conditions)
    sizes = example_sizes(graph, [*report.conditions, *wanted], _TYPICAL_SIZE) or sizes
    taken = {
        layer: all(refusal.unless is not None and refusal.unless.substitute(sizes) is True for refusal in found)
        for layer, found in refusals.items()
    }
    owners = {layer: all(taken[member] for member in group) for layer, group in members.items()}
    partitions = tuple((on, _source_names(graph, part)) for on, part in partition(seen, owners))
    work = {layer: multiply_accumulates(layer, sizes) for layer in taken}
    total = sum(work.values())
    share = sum(work[layer] for layer in work if taken[layer]) / total if total else None
    return TargetReport(name, layers, partitions, share, sizes)


def _computing(layer: Layer) -> list[Layer]:
    """The layers that backends are asked about: for an If, those of its branches."""
    if not isinstance(layer.descriptor, IfQueueDescriptor):
        return [layer]
    branches = [simplified(branch) for branch in layer.descriptor.branches if not is_broken(branch)]
    return [member for branch in branches for inner in branch.layers for member in _computing(inner)]


def _refusals(judge: SupportTable | Backend, layer: Layer, sizes: Mapping[str, int]) -> list[Refusal]:
    return (
        judge.refusals(layer, sizes) if isinstance(judge, SupportTable) else list(map(Refusal, judge.declines(layer)))
    )


def multiply_accumulates(layer: Layer, sizes: Mapping[str, int]) -> int:
    count = substitute(layer.descriptor.multiply_accumulates(layer.input_infos, layer.output_infos), sizes)
    return count if isinstance(count, int) else 0


def _source_names(graph: Graph, layers: Sequence[Layer]) -> tuple[str, ...]:
    return tuple(graph.layers[at].name for at in sorted({at for layer in layers for at in layer.sources}))


def _support(layer: Layer, refusals: Sequence[Refusal] | None, given: Sequence[Condition]) -> LayerSupport:
    place = layer.name, layer.index, layer.operator
    if not refusals:
        return LayerSupport(*place, folded=refusals is None)
    reasons = tuple(dict.fromkeys(refusal.reason for refusal in refusals))
    needed = [refusal.unless for refusal in refusals if refusal.unless is not None]
    if len(needed) < len(refusals):
        return LayerSupport(*place, reasons)
    dims = {key: dim for condition in (*given, *needed) for key, dim in condition.symbols.items()}
    if example([*given, *needed], dims) is None:
        return LayerSupport(*place, reasons)
    conditions = solve(needed).conditions
    return LayerSupport(*place, reasons if conditions else (), conditions)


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
