"""Holds the arrays that a user passes to what the model takes."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnworkloads.descriptors.findings import Report, printable, quoted
from nnworkloads.errors import InvalidArgumentError, suggest
from nnworkloads.graph.graph import Graph, Tensor
from nnworkloads.shapes.dims import Dim, substitute
from nnworkloads.shapes.dtypes import FLOATS, INTEGERS, QUANTIZED, Array, DataType
from nnworkloads.shapes.proofs import nearest
from nnworkloads.shapes.tensor import format_shape


def find_input(graph: Graph, name: str) -> Tensor:
    """The input with this name, or with this name in the model's signature."""
    known = {tensor.alias: tensor for tensor in graph.inputs if tensor.alias} | {t.name: t for t in graph.inputs}
    if name not in known:
        raise InvalidArgumentError(f"the model has no input {name!r}; {suggest(name, known)}")
    return known[name]


def in_order(graph: Graph, given: Any) -> list[Any]:
    """The user's values in the order of the graph's inputs, from a mapping, a list, or the only array."""
    if isinstance(given, Mapping):
        values = {find_input(graph, name): value for name, value in given.items()}
        if len(values) < len(given):
            raise InvalidArgumentError("an input is given twice, under its own name and its name in the signature")
        if missing := [f"{quoted(t.name)} {t.info}" for t in graph.inputs if t not in values]:
            raise InvalidArgumentError(f"missing input {', '.join(missing)}")
        return [values[tensor] for tensor in graph.inputs]
    listed = list(given) if isinstance(given, list | tuple) else [given]
    if len(listed) != len(graph.inputs):
        names = ", ".join(quoted(tensor.name) for tensor in graph.inputs)
        raise InvalidArgumentError(f"the model takes {len(graph.inputs)} inputs ({names}), not {len(listed)}")
    return listed


def as_array(tensor: Tensor, value: Any) -> Array:
    """The value as a C-contiguous array of the tensor's type, if it means the same there."""
    dtype = tensor.info.dtype
    try:
        given = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"input {quoted(tensor.name)} is not an array: {error}") from None
    typed = isinstance(value, np.ndarray | np.generic)  # A Python number or list states no type.
    problem = f"input {quoted(tensor.name)} must be {tensor.info}, but is {given.dtype.name}{format_shape(given.shape)}"
    if given.dtype.name == dtype.numpy.name:
        return np.require(given, dtype.numpy, ["C", "A", "E"])
    rounds = (given.dtype.name == "float64" and dtype is DataType.FLOAT32) or (
        not typed and given.dtype.kind in "iuf" and dtype in FLOATS
    )
    if not rounds and not (given.dtype.kind in "iu" and (dtype in INTEGERS or (not typed and dtype in QUANTIZED))):
        stored = f"; pass the stored {dtype.numpy} values ({tensor.info.quantization})" if dtype in QUANTIZED else ""
        raise InvalidArgumentError(problem + stored)
    with np.errstate(all="ignore"):
        array = given.astype(dtype.numpy, order="C")
    if not np.array_equal(array, given, equal_nan=rounds):
        if not rounds or (np.isinf(array) != np.isinf(given)).any():
            raise InvalidArgumentError(f"{problem}, with values that do not fit")
        warnings.warn(f"input {quoted(tensor.name)} was rounded from {given.dtype.name} to {dtype}", stacklevel=4)
    return array


def sizes_from(graph: Graph, report: Report, shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
    """The size of each dim, read from the inputs' shapes. Refuses shapes that the model does not take."""
    sizes: dict[str, int] = {}
    seen_on: dict[str, str] = {}
    for tensor, shape in zip(graph.inputs, shapes):
        for dim, size in zip(tensor.info.shape, shape):
            if isinstance(dim, Dim) and dim.key is not None and dim.key not in sizes:
                sizes[dim.key], seen_on[dim.key] = size, tensor.name
    for tensor, shape in zip(graph.inputs, shapes):
        problem = f"input {quoted(tensor.name)} must be {tensor.info}, but its shape is {format_shape(shape)}"
        if len(shape) != len(tensor.info.shape):
            raise InvalidArgumentError(problem)
        for dim, size in zip(tensor.info.shape, shape):
            if isinstance(dim, Dim) and dim.key is not None:
                if size < dim.min or (dim.max is not None and size > dim.max):
                    allowed = f"at least {dim.min}" if dim.max is None else f"in {dim.min}..{dim.max}"
                    hint = "" if dim.declared else "; to allow an empty input, declare its range from 0 in dims="
                    raise InvalidArgumentError(f"{problem}: {dim} is {size}, and must be {allowed}{hint}")
                if size != sizes[dim.key]:
                    first = quoted(seen_on[dim.key])
                    raise InvalidArgumentError(f"{problem}: {dim} is {size} here, but {sizes[dim.key]} on {first}")
            elif substitute(dim, sizes) != size:
                raise InvalidArgumentError(problem)
    _enforce(report, sizes)
    return sizes


def _enforce(report: Report, sizes: Mapping[str, int]) -> None:
    problems = []
    for condition in report.conditions:
        # One on a size that only a run reveals is left to the engine that meets it.
        if condition.symbols.keys() <= sizes.keys() and not condition.holds(sizes):
            given = ", ".join(f"{key}={sizes[key]}" for key in condition.symbols)
            problem = f"the model does not run at {given}: it needs {condition}"
            for key in condition.symbols:
                others = [c for c in report.conditions if key in c.symbols and c.symbols.keys() <= sizes.keys()]
                if near := nearest(others, sizes, key):
                    problem += f"; the nearest {key} that works: {' or '.join(map(str, near))}"
            problems.append(printable(problem))
    if problems:
        raise InvalidArgumentError("\n".join(problems))
