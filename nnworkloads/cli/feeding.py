"""The `--input` options: arrays and pictures from files, and random values for the rest."""

import json
import math
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click
from attrs import frozen

import nnworkloads as nw
from nnworkloads.cli.common import note, options
from nnworkloads.dispatch.inputs import as_array, find_input
from nnworkloads.formats.arrays import SIGNATURES, read_arrays
from nnworkloads.formats.files import read_file


def _range(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        low, high = map(float, text.replace(",", "..").split(".."))
    except ValueError:
        low = high = math.nan
    if not math.isfinite(high - low):
        raise click.BadParameter(f"{text!r} is not LO..HI, such as -1..1")
    return low, high


# Gives `inputs`, `value_range` and `seed`, which `read_inputs` takes.
input_options = options(
    click.option(
        "--input",
        "inputs",
        multiple=True,
        metavar="[NAME=]FILE",
        help="A .npy file, a .npz file of named inputs, a picture, or a value (sr=16000). Other inputs are random.",
    ),
    click.option(
        "--range",
        "value_range",
        callback=_range,
        metavar="LO..HI",
        help="The real values of a picture's black and white. Default: 0..1, or the whole range of an 8-bit input.",
    ),
    click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="The seed of random inputs."),
)


@frozen
class Feed:
    """An array for each input."""

    arrays: dict[str, nw.Array]
    made_up: list[str]

    @contextmanager
    def running(self) -> Iterator[None]:
        """If the model refuses the arrays inside the block, the error says which were made up."""
        try:
            yield
        except nw.InvalidArgumentError as error:
            if not self.made_up:
                raise
            wanted = " ".join(f"--input {shlex.quote(f'{name}=FILE')}" for name in self.made_up)
            raise nw.InvalidArgumentError(f"{error}\nhint: made-up inputs may not suit it; give {wanted}") from error


def read_inputs(graph: nw.Graph, inputs: Sequence[str], value_range: tuple[float, float] | None, seed: int) -> Feed:
    nw.check(graph).raise_if_invalid()
    given: dict[str, nw.Array] = {}
    for argument in inputs:
        for tensor, array in _read(graph, *_split(argument), value_range):
            if tensor.name in given:
                raise nw.InvalidArgumentError(f"input {tensor.name!r} is given twice")
            given[tensor.name] = as_array(tensor, array)
    arrays = nw.random_inputs(graph, seed, given, typical=True)
    made_up = [name for name in arrays if name not in given]
    for name in made_up:
        array = arrays[name]
        value = f"{array.item()}" if array.size == 1 else f"random (seed {seed}), with shape {list(array.shape)}"
        note(f"input {name!r} was not given, and is {value}")
    return Feed(arrays, made_up)


def _split(argument: str) -> tuple[str | None, Path]:
    """Both a name and a path may contain "=", so the split is where a file exists."""
    splits = [(None, argument), *((argument[:at], argument[at + 1 :]) for at, c in enumerate(argument) if c == "=")]
    paths = [(name, Path(path).expanduser() if path.startswith("~/") else Path(path)) for name, path in splits]
    return next((split for split in paths if os.path.exists(split[1])), paths[min(1, len(paths) - 1)])  # noqa: PTH110


def _read(
    graph: nw.Graph, name: str | None, path: Path, value_range: tuple[float, float] | None
) -> list[tuple[nw.Tensor, Any]]:
    if not os.path.exists(path):  # noqa: PTH110 - `Path.exists` raises for a long name
        with suppress(json.JSONDecodeError):
            value = json.loads(str(path))
            return [(_input(graph, name, path), value)]
    data = read_file(path)
    if not data.startswith(SIGNATURES):
        from nnworkloads.cli.pictures import read_picture

        tensor = _input(graph, name, path)
        return [(tensor, read_picture(data, path, graph, tensor, value_range))]
    arrays = read_arrays(data, str(path))
    if not isinstance(arrays, dict):
        return [(_input(graph, name, path), arrays)]
    if name is None and not len(arrays) == len(graph.inputs) == 1:
        if list(arrays) == [f"arr_{number}" for number in range(len(graph.inputs))]:  # As `np.savez` numbers them.
            return list(zip(graph.inputs, arrays.values()))
        return [(find_input(graph, key), array) for key, array in arrays.items()]
    if name not in arrays and len(arrays) != 1:
        raise nw.InvalidArgumentError(f"{path} has no array {name!r}, but has: {', '.join(arrays) or 'none'}")
    return [(_input(graph, name, path), arrays[name] if name in arrays else next(iter(arrays.values())))]


def _input(graph: nw.Graph, name: str | None, path: Path) -> nw.Tensor:
    if name is None and len(graph.inputs) != 1:
        names = ", ".join(repr(tensor.name) for tensor in graph.inputs) or "none"
        raise nw.InvalidArgumentError(f"say which input {path} is for, as NAME={path}; the inputs are: {names}")
    return graph.inputs[0] if name is None else find_input(graph, name)
