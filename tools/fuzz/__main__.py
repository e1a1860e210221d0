import sys
from functools import partial
from pathlib import Path

import click

from tools.fuzz.campaign import KINDS, fuzz, mutant
from tools.fuzz.trials import try_model


@click.command()
@click.argument("kinds", nargs=-1, type=click.Choice(list(KINDS)))
@click.option("--count", default=1000, show_default=True, help="Mutants of each kind.")
@click.option("--start", default=0, help="The number of the first mutant.")
@click.option("--seed", default=0)
@click.option("--backends", metavar="A,B", help="Run models on these, and not on the default order.")
@click.option("--save", type=click.Path(path_type=Path), metavar="FOLDER", help="Keep one mutant for each fault.")
def main(kinds: tuple[str, ...], count: int, start: int, seed: int, backends: str | None, save: Path | None) -> None:
    """Fails if a mutant gives anything but a result or one clear error. Without KINDS, all are tried."""
    failed = False
    for kind in kinds or KINDS:
        trial = partial(try_model, backends=backends) if kind in ("tflite", "onnx") else None
        tally = fuzz(kind, range(start, start + count), seed, trial)
        for fault, found in tally.faults.items():
            number, detail = found[0]
            click.echo(
                f"\n{len(found)} × {fault}\nagain with: {kind} --seed {seed} --start {number} --count 1\n{detail}"
            )
            if save:
                save.mkdir(parents=True, exist_ok=True)
                (save / f"{seed}-{number}.{kind}").write_bytes(mutant(kind, seed, number))
        click.echo(f"{kind}: {tally}")
        failed |= bool(tally.faults)
    sys.exit(failed)


if __name__ == "__main__":
    main()
