"""Each section runs in a process of its own, on the platform that has its peer."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean

import click
from rich.console import Console
from rich.table import Table

from tools.benchmark import commands, growth, operators, running, validating
from tools.benchmark.measure import Row

_TOOLS = Path(__file__).resolve().parents[1]
_HERE, _ARMNN, _BOARD = (
    [sys.executable],
    *([sys.executable, str(_TOOLS / "sysroot.py"), name, "python"] for name in ("armnn-host", "board")),
)
_PLATFORMS: dict[Callable[[], Iterator[Row]], list[str]] = {
    running.reference: _HERE,
    running.armnn_reference: _ARMNN,
    operators.operators: _ARMNN,
    running.xnnpack: _HERE,
    running.board: _BOARD,
    running.onnx: _HERE,
    validating.shapes: _HERE,
    validating.armnn_loading: _ARMNN,
    validating.small: _HERE,
    growth.layers: _HERE,
    growth.memory: _HERE,
    commands.commands: _HERE,
    commands.conformance: _HERE,
    running.gpu: _HERE,
}
SECTIONS = {section.__name__: section for section in _PLATFORMS}
_MARK = "row: "  # Engines print too.


@click.command(epilog="\b\n" + "\n".join(f"{name}: {section.__doc__}" for name, section in SECTIONS.items()))
@click.argument("names", metavar="[SECTION]...", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--here", is_flag=True, help="Run in this process, as on a real board, and print the rows as JSON.")
def main(names: Sequence[str], here: bool) -> None:
    """Times nnworkloads and its peers in turns. A ratio above 1 is in our favour. All but `gpu` run by default."""
    for name in names or [name for name in SECTIONS if name != "gpu"]:
        if here:
            for row in SECTIONS[name]():
                print(_MARK + json.dumps(row), flush=True)
        else:
            Console(width=120).print(_table(name, _rows(name)))


def _rows(name: str) -> list[Row]:
    command = [*_PLATFORMS[SECTIONS[name]], "-m", "tools.benchmark", "--here", name]
    process = subprocess.run(command, capture_output=True, text=True, cwd=_TOOLS.parent)
    if process.returncode:
        raise click.ClickException(f"{name} failed:\n{process.stderr[-2000:]}")
    return [Row(*json.loads(line[len(_MARK) :])) for line in process.stdout.splitlines() if line.startswith(_MARK)]


def _table(name: str, rows: Sequence[Row]) -> Table:
    table = Table("group", "case", "ours", "peer", "theirs", "ratio", title=f"{name}: {SECTIONS[name].__doc__}")
    for group in dict.fromkeys(row.group for row in rows):
        members = [row for row in rows if row.group == group]
        for row in members:
            ours, theirs = (_amount(value, row.unit) for value in (row.ours, row.theirs))
            table.add_row(group, row.case, ours, row.peer, theirs, f"{row.ratio:.2f}")
        if len(members) > 1:
            table.add_row(group, "geometric mean", "", "", "", f"{geometric_mean(row.ratio for row in members):.2f}")
        table.add_section()
    return table


def _amount(value: float, unit: str) -> str:
    if unit != "s":
        return f"{value:.1f} {unit}"
    return f"{value * 1e6:.1f} µs" if value < 1e-3 else f"{value * 1e3:.2f} ms"


main()
