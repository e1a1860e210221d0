"""Sizes and values at which a model can be tried when the user gives none."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np

from nnworkloads.descriptors.findings import Report, quoted
from nnworkloads.dispatch.inputs import sizes_from
from nnworkloads.errors import InvalidArgumentError
from nnworkloads.graph.check import check
from nnworkloads.graph.graph import Graph
from nnworkloads.shapes.binding import dims_of
from nnworkloads.shapes.caps import CAPS
from nnworkloads.shapes.conditions import Condition, equal
from nnworkloads.shapes.dims import Dim
from nnworkloads.shapes.dtypes import QUANTIZED, Array, DataType
from nnworkloads.shapes.proofs import example
from nnworkloads.shapes.tensor import TensorInfo

Shapes: TypeAlias = tuple[tuple[int, ...], ...]


def example_sizes(graph: Graph, conditions: Iterable[Condition], near: int = 1) -> dict[str, int] | None:
    """A size for each dim of the inputs that meets the conditions, as close to `near` as works."""
    dims = dims_of(tensor.info for tensor in graph.inputs)
    return example([c for c in conditions if c.symbols.keys() <= dims.keys()], dims, near) if dims else {}


def example_shapes(graph: Graph, report: Report, given: Mapping[str, Array] | None = None) -> Shapes:
    """The smallest input shapes that the model admits beside those of the `given` arrays."""
    arrays = given or {}
    agreements = [
        equal(dim, size)
        for tensor in graph.inputs
        if tensor.name in arrays
        for dim, size in zip(tensor.info.shape, arrays[tensor.name].shape)
        if isinstance(dim, Dim)
    ]
    conditions = [*report.conditions, *(truth for truth in agreements if isinstance(truth, Condition))]
    # If the given arrays do not fit, any sizes will do for the others: `sizes_from` then says what is wrong.
    sizes = example_sizes(graph, conditions) or example_sizes(graph, report.conditions)
    if sizes is None:
        raise InvalidArgumentError("no sizes were found that meet the model's conditions; give inputs, or fix its dims")
    shapes = tuple(arrays[t.name].shape if t.name in arrays else t.info.bind(sizes).static_shape for t in graph.inputs)
    sizes_from(graph, report, shapes)
    return shapes


def random_inputs(graph: Graph, seed: int = 0, given: Mapping[str, Array] | None = None) -> dict[str, Array]:
    """An array for each input: the given one, or a seeded random one. Dynamic dims take their smallest sizes."""
    report = check(graph)
    report.raise_if_invalid()
    generator, arrays = np.random.default_rng(seed), dict(given or {})
    for tensor, shape in zip(graph.inputs, example_shapes(graph, report, arrays)):
        if tensor.name not in arrays:
            info = tensor.info.with_shape(shape)
            CAPS.enforce("tensor_bytes", info.nbytes, f"input {quoted(tensor.name)}")
            arrays[tensor.name] = _random(generator, info)
    return {tensor.name: arrays[tensor.name] for tensor in graph.inputs}


def _random(generator: "np.random.Generator", info: TensorInfo) -> Array:
    shape, dtype = info.static_shape, info.dtype
    if dtype.numpy.kind not in "iub":
        return np.asarray(generator.random(shape, np.float32) * 2 - 1).astype(dtype.numpy)
    # Plain integers are mostly indices and masks, for which 0 and 1 are safe.
    low, high = dtype.range if dtype in QUANTIZED or dtype is DataType.UINT8 else (0, 1)
    return np.asarray(generator.integers(low, high, shape, dtype.numpy, endpoint=True))
