"""The engines' known bugs. `python -m tools.engine_bugs FOLDER` writes a reproducer for each."""

from collections.abc import Iterator
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import click
import tomli
from attrs import frozen

import nnworkloads as nw
from nnworkloads.conformance import Case, build_case
from nnworkloads.conformance.reporting.reproducer import save_reproducer
from nnworkloads.dispatch.registry import load_backend

CATALOGUE = Path(__file__).with_suffix(".toml")
OWN_KERNELS = "LiteRT"  # Not a backend: what runs a file from `nw.to_tflite` where there is no delegate.
_LISTED_OPERATORS = 3


class _Edits(dict[str, int]):
    """Every decision that is left out is the simplest one."""

    def get(self, label: str, drawn: Any = None) -> int:  # type: ignore[override]
        return super().get(label, 0)


@frozen(eq=False)
class Bug:
    backend: str
    name: str
    fault: str
    id: str
    edits: dict[str, int]
    effect: str = "wrong"  # Or "crash", or "error".
    is_bias: bool = False
    says: str = ""  # The words of its error.
    fixed_in: str | None = None  # The first release of LiteRT without it.

    def case(self) -> Case:
        return build_case(self.id, 0, _Edits(self.edits, salt=self.edits.get("salt", 0)))

    def save(self, folder: Path) -> None:
        save_reproducer(folder, self.case(), self.backend, self.fault, is_bias=self.is_bias)

    def reasons(self) -> list[str]:
        """Why its backend declines it: nothing if that computes it in another way."""
        return [reason for layer in self.case().graph.layers for reason in load_backend(self.backend).declines(layer)]


@cache
def _catalogue() -> dict[str, Any]:
    return tomli.loads(CATALOGUE.read_text(encoding="utf-8"))


def bugs() -> list[Bug]:
    sections = _catalogue().items()
    return [Bug(backend, name, **entry) for backend, section in sections for name, entry in section["bugs"].items()]


def builtins(graph: nw.Graph) -> list[str]:
    """The graph's TFLite operators, in brief."""

    def brief(tensor: nw.Tensor | None) -> str:
        if tensor is None:
            return "-"
        info, scales = tensor.info, ""
        if info.quantization:
            scales = "@axis" if info.is_per_axis else f"@{info.scale:.3g},{info.zero_point}"
        return f"{'=' * (info.value is not None)}{info}{scales}".replace(" ", "")

    return [
        " ".join([op.builtin, *map(brief, op.inputs), "->", *map(brief, op.outputs)])
        for layer in graph.layers
        for op in nw.tflite_operators(layer)
    ]


def page() -> Iterator[str]:
    yield "# Engine bugs"
    yield (
        "The [conformance suite](conformance.md) found these. Each fails on the bare engine, and none is reached "
        "through nnworkloads: the backend either *declines* the layer, which then goes to the next backend, or "
        "*avoids* the fault by giving its engine another form. To reproduce one with only NumPy and the engine:"
    )
    yield "```sh\npython -m tools.engine_bugs bugs\npython bugs/GpuAcc.litert/transpose-conv-padding/replay.py\n```"
    yield (
        "Put `tools/board` or `tools/armnn-host` in front of the second line for Arm NN. A case is given as its TFLite "
        "operators, where `=` marks a constant and `@` a scale and zero point; its folder has the options and values. "
        "The list is `tools/engine_bugs.toml`, and `tests/engines/test_engine_bugs.py` fails when a bug is gone. The "
        "[tables](supported-operators.md) also decline, with a note, forms that an engine takes only in part."
    )
    for backend, group in groupby(bugs(), lambda bug: bug.backend):
        found = list(group)
        yield f"## {_catalogue()[backend]['title']}"
        yield " ".join(_catalogue()[backend]["about"].split())
        yield "\n".join(
            ["| Name | What goes wrong | Smallest case | Backend |", "|---|---|---|---|", *map(_row, found)]
        )


def _row(bug: Bug) -> str:
    graph = bug.case().graph
    operators = builtins(graph)
    if len(operators) > _LISTED_OPERATORS or max(map(len, operators)) > 200:
        operators = [f"{layer.operator} of {layer.inputs[0].info}" for layer in graph.layers]
    remedy = "none" if bug.backend == OWN_KERNELS else "declines" if bug.reasons() else "avoids"
    return f"| {bug.name} | {bug.fault} | {', '.join(f'`{text}`' for text in operators)} | {remedy} |"


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
def main(folder: Path) -> None:
    """Writes FOLDER/BACKEND/NAME for each bug."""
    for bug in bugs():
        bug.save(folder / bug.backend / bug.name)


if __name__ == "__main__":
    main()
