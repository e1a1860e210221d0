"""The long comparison with Arm NN's validator."""

import sys
from contextlib import closing

import click
from rich.progress import track

from tools.oracle.differential import compare
from tools.oracle.process import Oracle, build
from tools.oracle.report import PAGE, complaints, page
from tools.sysroot import CHECKOUT


@click.command()
@click.argument("descriptors", nargs=-1)
@click.option("--count", default=2000, show_default=True, help="Workloads for each descriptor.")
@click.option("--seed", default=0, show_default=True)
@click.option("--write", is_flag=True, help="Write docs/armnn-differences.md, if all is well.")
def main(descriptors: tuple[str, ...], count: int, seed: int, write: bool) -> None:
    """Compares our validation with Arm NN's, for all descriptors or for those named, such as Slice."""
    if write and descriptors:
        raise click.UsageError("the page covers every descriptor, so name none")
    with closing(Oracle(build(CHECKOUT / "build" / "oracle"))) as oracle:
        names = track(descriptors or oracle.descriptors(), "Comparing", transient=True)
        tallies = {name: compare(oracle, name, count, seed) for name in names}
    wrong = [complaints(tally) for tally in tallies.values()]
    for found in wrong:
        for complaint in found[:3]:
            click.echo(complaint)
    click.echo(f"{sum(tally.total for tally in tallies.values()):,} workloads, {sum(map(len, wrong))} faults of ours")
    if any(wrong):
        sys.exit(1)
    if write:
        command = f"python -m tools.oracle --count {count} --seed {seed} --write"
        PAGE.write_text(page(tallies, command), encoding="utf-8")


if __name__ == "__main__":
    main()
