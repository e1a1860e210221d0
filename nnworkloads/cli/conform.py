"""`nnworkloads conform` and `nnworkloads diff`."""

import signal
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import click

import nnworkloads as nw
from nnworkloads.cli.common import FAILED, FINE, INTERRUPTED, Command, print_json, print_table
from nnworkloads.formats.files import write_file

if TYPE_CHECKING:
    from nnworkloads.conformance.reporting.report import Run
    from nnworkloads.conformance.running.pool import Progress

_CHECKPOINT_SECONDS = 10
_PATH = click.Path(path_type=Path)


@click.command(cls=Command)
@click.option("--backend", required=True, metavar="ID", help="The backend under test. Nothing falls back.")
@click.option("--level", type=click.Choice(["quick", "standard", "deep"]), default="quick", show_default=True)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option("--only", multiple=True, metavar="PATTERN", help="Only these cases: Softmax, 'Conv*/NHWC', or an id.")
@click.option("--replay", type=_PATH, metavar="FOLDER", help="Run one saved reproducer.")
@click.option("--seconds", type=click.FloatRange(min=0), default=600, show_default=True, help="The budget of `deep`.")
@click.option("--known-failures", type=_PATH, metavar="FILE", help="Cases that are expected to fail, and then must.")
@click.option("--output", type=_PATH, metavar="FOLDER", help="Default: a new folder in ./conformance-results.")
@click.option("--junit", type=_PATH, metavar="FILE")
@click.option("--html", type=_PATH, metavar="FILE")
@click.option("--jobs", type=click.IntRange(min=1), help="The number of workers. Default: one for each core.")
@click.option("--threads", type=click.IntRange(min=1), default=1, help="The threads that each worker's backend gets.")
@click.option("--timeout", type=click.FloatRange(0, 3600, min_open=True), metavar="SECONDS", help="For one case.")
def conform(
    backend: str,
    level: str,
    seed: int,
    only: Sequence[str],
    replay: Path | None,
    seconds: float,
    known_failures: Path | None,
    output: Path | None,
    junit: Path | None,
    html: Path | None,
    as_json: bool,
    **pooling: Any,
) -> int:
    """Test whether a backend computes the right thing, and shrink the cases in which it does not."""
    from nnworkloads.conformance import case_ids
    from nnworkloads.conformance.reporting import outputs
    from nnworkloads.conformance.reporting.known import KnownFailures
    from nnworkloads.conformance.reporting.report import Run
    from nnworkloads.conformance.reporting.reproducer import load_reproducer
    from nnworkloads.conformance.running.pool import fill, workers
    from nnworkloads.conformance.running.worker import Task

    if replay and (output or html):
        raise nw.InvalidArgumentError("--replay runs one saved case, and takes neither --output nor --html")
    case_ids(level, only)  # Refuses a misspelt pattern before anything starts.
    case, known, started = replay and load_reproducer(replay), KnownFailures.load(known_failures), monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with workers(backend, **pooling) as pool:
        id, description = pool[0].start()
        run = Run(backend=id, description=description, level=level, seed=case.seed if case else seed, known=known)
        folder = None if case else output or outputs.new_folder(id)
        try:
            if case:
                run.results.append(pool[0].run(Task(case.id, case.seed, case=case)))
            elif folder:
                with _progress(run, folder) as progress:
                    fill(run, pool, only, seconds, progress)
            run.complete = True
        except KeyboardInterrupt:
            pass
        finally:
            run.seconds = monotonic() - started
            if folder:
                outputs.save(run, folder, junit, html)
            elif junit:
                write_file(junit, outputs.as_junit(run))
    if as_json:
        print_json({**run.as_dict(), "folder": folder and str(folder)})
    else:
        click.echo(outputs.as_text(run, folder))
    return INTERRUPTED if not run.complete else FAILED if run.problems else FINE


@contextmanager
def _progress(run: "Run", folder: Path) -> "Iterator[Progress]":
    """Shows a bar on a terminal, and saves the results now and then, for the case that the power fails."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from nnworkloads.conformance.reporting.outputs import save_results

    console, due = Console(stderr=True), 0.0
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("starting", total=None)

        def update(stage: str, done: int, total: int | None) -> None:
            nonlocal due
            bar.update(task, description=stage, completed=done, total=total)
            if (now := monotonic()) >= due:
                save_results(run, folder)
                due = monotonic() + max(_CHECKPOINT_SECONDS, 20 * (monotonic() - now))

        yield update


@click.command(cls=Command)
@click.argument("before", type=_PATH)
@click.argument("after", type=_PATH)
def diff(before: Path, after: Path, as_json: bool) -> int:
    """Show what changed between two conformance runs, given their folders or reports. Fails if a case broke."""
    from nnworkloads.conformance.reporting.report import changes, failure_key, read_results

    (old_seed, old), (new_seed, new) = read_results(before), read_results(after)
    if old_seed != new_seed:
        raise nw.InvalidArgumentError(f"the runs have seeds {old_seed} and {new_seed}, and so different cases")
    if not (shared := len(old.keys() & new.keys())):
        raise nw.InvalidArgumentError("the runs have no case in common")
    found = changes(old, new)
    if as_json:
        listed = {kind: [result.id for result, _ in pairs] for kind, pairs in found.items()}
        print_json({"compared": shared, **listed})
    else:
        rows = Counter((kind, *failure_key(a), failure_key(b)[1]) for kind, pairs in found.items() for a, b in pairs)
        if rows:
            print_table(("change", "series", "before", "after", "cases"), [(*row, n) for row, n in rows.items()])
        click.echo(f"{rows.total()} of the {shared} cases in both runs changed")
    return FAILED if found["broken"] else FINE
