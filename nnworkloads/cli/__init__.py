"""The command line: arguments in, text or JSON out."""

import click

from nnworkloads.cli.backends import backends
from nnworkloads.cli.bench import bench
from nnworkloads.cli.check import check
from nnworkloads.cli.compare import compare
from nnworkloads.cli.conform import conform, diff
from nnworkloads.cli.new_backend import new_backend
from nnworkloads.cli.run import run


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="nnworkloads")
def main() -> None:
    """Validates neural-network workloads and models, runs them on the best backend, and tests backends.

    Exit status: 0 fine; 1 the model is invalid or the backend failed; 2 wrong usage or an unreadable file.
    """


for command in (backends, check, run, bench, compare, conform, diff, new_backend):
    main.add_command(command)
