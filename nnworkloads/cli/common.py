"""What all commands share: `--json`, exit statuses, tables, and the options that name a model."""

import json
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import click

import nnworkloads as nw
from nnworkloads.descriptors.findings import printable

FINE, FAILED, WRONG_USAGE, INTERRUPTED = 0, 1, 2, 130


class Command(click.Command):
    """A command with `--json`, whose callback takes `as_json` and may return an exit status."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.params.append(click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON document."))

    def invoke(self, ctx: click.Context) -> None:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(str(message))
            try:
                status = super().invoke(ctx)
            except (nw.Error, MemoryError) as error:
                is_usage = isinstance(error, nw.FormatError | nw.InvalidArgumentError)
                status = WRONG_USAGE if is_usage and not isinstance(error, nw.ValidationError) else FAILED
                message = str(error) if isinstance(error, nw.Error) else f"out of memory: {error}"
                click.echo(message if isinstance(error, nw.ValidationError) else f"error: {lines(message)}", err=True)
                if ctx.params["as_json"]:
                    print_json({"error": message})
            except KeyboardInterrupt:
                status = INTERRUPTED
        ctx.exit(status or FINE)


def lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def note(text: str) -> None:
    click.echo(f"note: {lines(text)}", err=True)


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2, allow_nan=False))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(header, overflow="fold") for header in headers), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(lines(str(cell))) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # A row stays one line, for grep.
    with console.capture() as capture:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()))


def _dims(ctx: click.Context, param: click.Parameter, given: Sequence[str]) -> dict[str, tuple[int, int | None]]:
    dims = {}
    for text in given:
        name, _, sizes = text.rpartition("=")
        low, dots, high = (part.strip() for part in sizes.partition(".."))
        if not (name and low.isdecimal() and (high.isdecimal() or not high)):
            raise click.BadParameter(f"{text!r} is not NAME=SIZE or NAME=LO..HI")
        dims[name.strip()] = int(low), int(high) if high else None if dots else int(low)
    return dims


def options(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


# Gives `model`, `dims` and `signature`, which `load_model` takes.
model_options = options(
    click.argument("model", type=click.Path(path_type=Path)),
    click.option(
        "--dim", "dims", multiple=True, callback=_dims, metavar="NAME=LO..HI", help="Bound a dynamic dim, or fix it."
    ),
    click.option("--signature", metavar="KEY", help="The entry point of a TFLite model that has several."),
)
threads_option = click.option("--threads", type=click.IntRange(min=1), help="Default: each backend chooses.")


def load_model(model: Path, dims: dict[str, tuple[int, int | None]], signature: str | None) -> nw.Graph:
    try:
        return nw.load(model, dims, signature=signature)
    except nw.UnsupportedError as error:
        raise nw.FormatError(f"cannot read {model} as a model: {error}") from error
