"""Sizes and values at which a model can be tried when the user gives none."""

import math
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np

from nnworkloads.descriptors.findings import Report, Severity, quoted
from nnworkloads.dispatch.inputs import sizes_from
from nnworkloads.errors import InvalidArgumentError
from nnworkloads.graph.check import check
from nnworkloads.graph.graph import Graph, Tensor
from nnworkloads.shapes.binding import dims_of
from nnworkloads.shapes.caps import CAPS
from nnworkloads.shapes.conditions import Condition, Truth, equal
from nnworkloads.shapes.dims import Dim
from nnworkloads.shapes.dtypes import INTEGERS, QUANTIZED, Array, DataType
from nnworkloads.shapes.proofs import example
from nnworkloads.shapes.tensor import TensorInfo

Shapes: TypeAlias = tuple[tuple[int, ...], ...]

_TYPICAL_SIZE = 128
_TYPICAL_ELEMENTS = 1 << 20


def example_sizes(
    graph: Graph, report: Report, wishes: Iterable[Truth] = (), *, typical: bool = False
) -> dict[str, int] | None:
    """A size for each dim of the inputs at which the model runs: the smallest, or typical ones with a batch of 1.

    The `wishes` are met too, each if those before it leave room.
    """
    if not (dims := dims_of(tensor.info for tensor in graph.inputs)):
        return {}
    near, shapes = 1, [tensor.info.shape for tensor in graph.inputs]
    # A warning with a condition is about a branch, which random data may take.
    wishes = [*wishes, *(f.unless for f in report.findings if f.severity is Severity.WARNING and f.unless is not None)]
    if typical:
        wishes += [equal(shape[0], 1) for shape in shapes if len(shape) > 1]
        near = min(_TYPICAL_SIZE, *map(_modest_size, shapes))
    met = [condition for condition in report.conditions if condition.symbols.keys() <= dims.keys()]
    sizes = example(met, dims, near)
    for wish in dict.fromkeys(wish for wish in wishes if isinstance(wish, Condition)):
        if wish.symbols.keys() <= dims.keys() and (
            better := sizes if sizes and wish.holds(sizes) else example([*met, wish], dims, near)
        ):
            met, sizes = [*met, wish], better
    return sizes


def _modest_size(shape: tuple[int | Dim, ...]) -> int:
    """The size of its dynamic dims beside the batch at which an input is about as large as a picture."""
    dynamic = sum(isinstance(size, Dim) for size in shape[1:])
    room = _TYPICAL_ELEMENTS // max(math.prod(size for size in shape if isinstance(size, int)), 1)
    return max(round(room ** (1 / dynamic)), 1) if dynamic else _TYPICAL_SIZE


def example_shapes(
    graph: Graph, report: Report, given: Mapping[str, Array] | None = None, *, typical: bool = False
) -> Shapes:
    """Input shapes that the model admits beside those of the `given` arrays."""
    arrays = given or {}
    agreements = [
        equal(dim, size)
        for tensor in graph.inputs
        if tensor.name in arrays
        for dim, size in zip(tensor.info.shape, arrays[tensor.name].shape)
    ]
    # If the given arrays do not fit, any sizes will do for the others: `sizes_from` then says what is wrong.
    if (sizes := example_sizes(graph, report, agreements, typical=typical)) is None:
        raise InvalidArgumentError("no sizes were found that meet the model's conditions; give inputs, or fix its dims")
    shapes = tuple(arrays[t.name].shape if t.name in arrays else t.info.bind(sizes).static_shape for t in graph.inputs)
    sizes_from(graph, report, shapes)
    return shapes


def random_inputs(
    graph: Graph, seed: int = 0, given: Mapping[str, Array] | None = None, *, typical: bool = False
) -> dict[str, Array]:
    """An array for each input: the given one, or a seeded random one.

    Dynamic dims take their smallest sizes or, with `typical`, a batch of 1 and otherwise sizes near 128.
    """
    report = check(graph)
    report.raise_if_invalid()
    generator, arrays = np.random.default_rng(seed), dict(given or {})
    for tensor, shape in zip(graph.inputs, example_shapes(graph, report, arrays, typical=typical)):
        if tensor.name not in arrays:
            info = tensor.info.with_shape(shape)
            CAPS.enforce("tensor_bytes", info.spanned_bytes, f"input {quoted(tensor.name)}")
            setting = _expected_setting(graph, tensor)
            arrays[tensor.name] = _random(generator, info) if setting is None else setting.reshape(shape).copy()
    return {tensor.name: arrays[tensor.name] for tensor in graph.inputs}


def _expected_setting(graph: Graph, tensor: Tensor) -> Array | None:
    """The constant with which the model compares a single integer, such as a sample rate."""
    if tensor.info.dtype not in INTEGERS or tensor.info.size != 1:
        return None
    others = (t.info for user in graph.users.get(tensor, ()) if user.operator == "Comparison" for t in user.inputs)
    return next((info.value for info in others if info.value is not None and info.size == 1), None)


def _random(generator: "np.random.Generator", info: TensorInfo) -> Array:
    shape, dtype = info.static_shape, info.dtype
    if dtype.numpy.kind not in "iub":
        return np.asarray(generator.random(shape, np.float32) * 2 - 1).astype(dtype.numpy)
    # Plain integers are mostly indices and masks, for which 0 and 1 are safe.
    low, high = dtype.range if dtype in QUANTIZED or dtype is DataType.UINT8 else (0, 1)
    return np.asarray(generator.integers(low, high, shape, dtype.numpy, endpoint=True))
