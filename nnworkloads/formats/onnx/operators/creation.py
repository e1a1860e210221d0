"""Constants, shapes, and the tensors that are made from them."""

import math

import numpy as np

from nnworkloads.descriptors import catalog as d
from nnworkloads.descriptors.findings import Code
from nnworkloads.formats.onnx.branching import counts, measured
from nnworkloads.formats.onnx.compose import (
    binary,
    cast,
    compare,
    count_up,
    fill,
    insert_axis,
    of_sizes,
    reshape,
    shape_in_run,
    unary,
)
from nnworkloads.formats.onnx.reading import Node, reads
from nnworkloads.formats.onnx.sizes import numbers_of
from nnworkloads.formats.onnx.tensors import data_type
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.caps import CAPS
from nnworkloads.shapes.dims import Dim, Shape, product, symbols
from nnworkloads.shapes.dtypes import FLOATS, DataType, types


@reads("Constant")
def _constant(node: Node) -> Tensor:
    if (tensor := node.stored("value")) is not None:
        return tensor
    forms = {
        "value_int": node.integer,
        "value_ints": node.integers,
        "value_float": node.real,
        "value_floats": node.reals,
    }
    for name, read in forms.items():
        if name in node.attributes:
            return node.constant(np.array(read(name), np.int64 if "int" in name else np.float32))
    return node.refuse(f"a constant with {', '.join(map(repr, node.attributes)) or 'no value'}")


@reads("ConstantOfShape")
def _constant_of_shape(node: Node, shape: Tensor) -> Tensor:
    value = node.stored("value") or node.constant(np.zeros((), np.float32))
    return fill(node, counts(node, shape, "shape"), value.info.dtype, node.single(value, "value"))


@reads("Shape", keeps_scale=True)
def _shape(node: Node, x: Tensor) -> Tensor:
    sizes = shape_of(node, x)[node.integer("start", 0) : node.integer("end", None)]
    return of_sizes(node, sizes, (len(sizes),))


@reads("Size", keeps_scale=True)
def _size(node: Node, x: Tensor) -> Tensor:
    return of_sizes(node, [product(shape_of(node, x))], ())


def shape_of(node: Node, x: Tensor) -> Shape:
    """A size that an earlier node decides during a run must be measured before a parameter can mention it."""
    shape, keys = x.info.shape, node.scope.model.keys
    if all(isinstance(size, int) or size.key in keys or symbols(size).keys() <= keys for size in shape):
        return shape
    found = measured(node, lambda: shape_in_run(node, x))
    return tuple(size if symbols(size).keys() <= keys else late for size, late in zip(shape, found))


@reads("Range")
def _range(node: Node, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    node.ignore("stash_type")  # The values are computed in float64.
    node.need.same_type(start.info, limit.info, delta.info)
    node.need.stop_if_failed()
    if any(numbers_of(node.scope.draft, tensor) is None for tensor in (start, limit, delta)):
        return _range_in_run(node, *(reshape(node, tensor, ()) for tensor in (start, limit, delta)))
    values = [node.single(tensor, role) for role, tensor in (("start", start), ("limit", limit), ("delta", delta))]
    first, last, step = (int(v) if isinstance(v, float) and v.is_integer() else v for v in values)
    if all(isinstance(value, int | Dim) for value in (first, last, step)):
        (step,) = node.static([step], "delta")
        return node.add(d.RangeQueueDescriptor(start=first, limit=last, delta=step, dtype=start.info.dtype))
    first, last, step = map(float, node.static(values, "start, limit and delta"))
    if not step or not math.isfinite(count := (last - first) / step):
        node.need.abandon(Code.PARAMETER, "it cannot count from {} to {} in steps of {}", first, last, step)
    CAPS.enforce("expanded_bytes", 8 * math.ceil(count), "the range")  # It is computed while the model is read.
    return node.constant(first + np.arange(max(math.ceil(count), 0)) * step, start.info)


def _range_in_run(node: Node, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    dtype = start.info.dtype
    node.need.dtype(start.info, FLOATS | types("int16 int32 int64"))
    start, limit, delta = (
        cast(node, x, DataType.FLOAT64 if dtype in FLOATS else DataType.INT64) for x in (start, limit, delta)
    )

    def length() -> Tensor:
        backwards = binary(node, "floor_div", binary(node, "sub", start, limit), delta)
        return binary(node, "maximum", cast(node, unary(node, "neg", backwards), DataType.INT64), 0)

    steps = cast(node, count_up(node, 0, *measured(node, length)), start.info.dtype)
    return cast(node, binary(node, "add", start, binary(node, "mul", steps, delta)), dtype)


@reads("EyeLike")
def _eye_like(node: Node, x: Tensor) -> Tensor:
    node.need.rank(x.info, 2)
    (rows, columns), k, code = x.info.shape, node.integer("k", 0), node.integer("dtype", 0)
    eye = compare(node, "equal", insert_axis(node, count_up(node, k, k + rows), 1), count_up(node, 0, columns))
    return cast(node, eye, data_type(code) if code else DataType(x.info.dtype))
