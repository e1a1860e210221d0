"""`nnworkloads new-backend`."""

import keyword
import re
from pathlib import Path

import click

import nnworkloads as nw
from nnworkloads.cli.common import Command, print_json
from nnworkloads.formats.files import write_file
from nnworkloads.formats.rendering import render


@click.command("new-backend", cls=Command)
@click.argument("name")
@click.option("--folder", type=click.Path(path_type=Path), help="Where to write it. Default: ./NAME.")
def new_backend(name: str, folder: Path | None, as_json: bool) -> None:
    """Write a Python package with a working backend called NAME, and its tests."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([._-][A-Za-z0-9]+)*", name) or keyword.iskeyword(name):
        raise nw.InvalidArgumentError(
            f"{name!r} is no name for a backend: use letters and digits, as in MyNpu or my-npu"
        )
    taken = {spelling.lower() for status in nw.backends() for spelling in (status.id, status.id.partition(".")[0])}
    package = "nnworkloads_" + re.sub(r"\W", "_", name).lower()
    if name.lower() in taken or name.lower() in ("armnn", "litert", "native"):
        raise nw.InvalidArgumentError(f"the name {name!r} is taken")
    folder = folder or Path(name)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise nw.InvalidArgumentError(f"{folder} already exists, and is not an empty folder")
    files = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        f"{package}/__init__.py": "backend.py",
        f"{package}/support.toml": "support.toml",
        "tests/test_backend.py": "test_backend.py",
    }
    for path, template in files.items():
        write_file(folder / path, render("nnworkloads.cli", f"backend/{template}.jinja", name=name, package=package))
    if as_json:
        print_json({"id": name, "folder": str(folder), "files": list(files)})
    else:
        click.echo(f"wrote {folder}; its README.md says how to install and test it")
