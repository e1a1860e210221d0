"""Random numbers, as a hash of each element's position, the node, its seed, and the number of runs so far.

So every layer stays a pure function, and a session repeats its numbers after `reset`.
"""

import math
import zlib

from nnworkloads.formats.onnx.compose import binary, cast, count_up, reshape, scaled, unary
from nnworkloads.formats.onnx.operators.creation import shape_of
from nnworkloads.formats.onnx.reading import Node, reads
from nnworkloads.formats.onnx.tensors import data_type
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dims import Size, product
from nnworkloads.shapes.dtypes import FLOATS, DataType
from nnworkloads.shapes.tensor import TensorInfo

# SplitMix64's step, and the shifts and factors with which it mixes.
_STEP = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def _mixed(node: Node, x: Tensor) -> Tensor:
    for shift, factor in _ROUNDS:
        x = binary(node, "bitwise_xor", x, binary(node, "right_shift", x, shift))
        x = scaled(node, x, factor)
    return x


def _uniform(node: Node, count: Size, source: str) -> Tensor:
    """Numbers strictly between 0 and 1."""
    runs = cast(node, node.scope.draft.runs(), DataType.UINT64)
    start = _mixed(node, binary(node, "add", runs, zlib.crc32(source.encode()) << 32))
    places = scaled(node, cast(node, count_up(node, 0, count), DataType.UINT64), _STEP)
    bits = binary(node, "right_shift", _mixed(node, binary(node, "add", places, start)), 41)
    return scaled(node, binary(node, "add", cast(node, bits, DataType.FLOAT32), 0.5), 2**-23)


@reads("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike")
def _random(node: Node, like: Tensor | None = None) -> Tensor:
    node.length(node.op_type.endswith("Like"), inputs=node.input_names)
    shape = node.integers("shape") if like is None else shape_of(node, like)
    dtype = data_type(code) if (code := node.integer("dtype", 0)) else like.info.dtype if like else DataType.FLOAT32
    node.need.dtype(TensorInfo((), dtype), FLOATS)
    node.need.at_least(0, shape=shape)
    node.need.stop_if_failed()
    source = f"{node.name} {node.index} {node.real('seed', None)}"
    y = _uniform(node, product(shape), source)
    if "Normal" in node.op_type:  # The Box-Muller transform.
        offset, factor = node.real("mean", 0.0), node.real("scale", 1.0)
        angle = scaled(node, _uniform(node, product(shape), f"{source} angle"), 2 * math.pi)
        y = binary(node, "mul", unary(node, "sqrt", scaled(node, unary(node, "log", y), -2)), unary(node, "cos", angle))
    else:
        offset = node.real("low", 0.0)
        factor = node.real("high", 1.0) - offset
    return reshape(node, cast(node, binary(node, "add", scaled(node, y, factor), offset), dtype), shape)
