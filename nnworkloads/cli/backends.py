"""`nnworkloads backends`."""

import attrs
import click

import nnworkloads as nw
from nnworkloads.cli.common import Command, print_json, print_table


@click.command(cls=Command)
def backends(as_json: bool) -> None:
    """List the backends: which are available, and for the rest, why not and how to get them."""
    statuses = nw.backends()
    if as_json:
        print_json([attrs.asdict(status) for status in statuses])
    else:
        rows = [(s.id, "yes" if s.available else "no", s.reason or s.description) for s in statuses]
        print_table(("backend", "available", ""), rows)
