"""What all commands share: `--json`, exit statuses, tables, and the options that name a model."""

import json
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import click

import nnworkloads as nw
from nnworkloads.descriptors.findings import printable
from nnworkloads.errors import suggest

FINE, FAILED, WRONG_USAGE, INTERRUPTED = 0, 1, 2, 130


class Command(click.Command):
    """A command with `--json`, whose callback takes `as_json` and may return an exit status."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.params.append(click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON document."))

    def get_short_help_str(self, limit: int = 45) -> str:
        return super().get_short_help_str(200)  # The whole first sentence, wrapped.

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        as_json = "--json" in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if as_json:
                print_json({"error": error.format_message()})
            raise

    def invoke(self, ctx: click.Context) -> None:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(str(message))
            try:
                ctx.exit(super().invoke(ctx) or FINE)
            except nw.ValidationError as error:
                status, message, details = FAILED, f"the model is invalid\n{error}", error.report.as_dict()
            except nw.Error as error:
                is_usage = isinstance(error, nw.FormatError | nw.InvalidArgumentError)
                status, message, details = WRONG_USAGE if is_usage else FAILED, str(error), {}
            except MemoryError as error:
                status, message, details = FAILED, f"out of memory: {error}", {}
            except KeyboardInterrupt:
                status, message, details = INTERRUPTED, "interrupted", {}
        click.echo(_message("error", message), err=True)
        if ctx.params["as_json"]:
            print_json({"error": message, **details})
        ctx.exit(status)


def lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _message(kind: str, text: str) -> str:
    """Further lines are indented, so that a name from a model cannot pose as a line of ours."""
    return f"{kind}: {lines(text)}".replace("\n", "\n  ")


def note(text: str) -> None:
    click.echo(_message("note", text), err=True)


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


def _caps(ctx: click.Context, param: click.Parameter, given: Sequence[str]) -> None:
    for text in given:
        name, _, number = text.partition("=")
        if name not in (caps := attrs.asdict(nw.CAPS)):
            raise click.BadParameter(f"there is no cap {name!r}; {suggest(name, caps)}")
        setattr(nw.CAPS, name, click.IntRange(min=0)(number, param, ctx))
        ctx.call_on_close(partial(setattr, nw.CAPS, name, caps[name]))


def counted(operators: Iterable[str]) -> str:
    """Such as "3 Convolution2d, 1 Softmax"."""
    return ", ".join(f"{count} {operator}" for operator, count in Counter(operators).most_common())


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
    click.option(
        "--cap",
        multiple=True,
        callback=_caps,
        expose_value=False,
        metavar="NAME=N",
        help=f"Change how large a model may be: {', '.join(attrs.asdict(nw.CAPS))}.",
    ),
)
threads_option = click.option(
    "--threads", type=click.IntRange(1, 1024), metavar="N", help="Default: each backend chooses."
)


def load_model(model: Path, dims: dict[str, tuple[int, int | None]], signature: str | None) -> nw.Graph:
    try:
        return nw.load(model, dims, signature=signature)
    except nw.UnsupportedError as error:
        raise nw.FormatError(f"cannot read {model} as a model: {error}") from error
