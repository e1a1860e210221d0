"""ONNX Runtime's operators on weights that are quantised in blocks. Constant folding dequantises those once."""

import numpy as np

from nnworkloads.descriptors import catalog as d
from nnworkloads.descriptors.findings import Code
from nnworkloads.formats.onnx.compose import biased, binary, cast, cut, insert_axis, reshape, shared
from nnworkloads.formats.onnx.operators.indexing import picked
from nnworkloads.formats.onnx.operators.quantization import spread
from nnworkloads.formats.onnx.reading import Node, reads
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dims import Size, ceil_div
from nnworkloads.shapes.dtypes import FLOATS, DataType, types


def _bits(node: Node) -> int:
    if (bits := node.integer("bits", 4)) not in (2, 4, 8):
        node.refuse(f"bits={bits}")
    return bits


def _unpacked(node: Node, x: Tensor, bits: int, count: Size) -> Tensor:
    """The first `count` fields of each row of bytes, lowest bits first."""
    node.need.dtype(x.info, (DataType.UINT8,))
    node.need.rank(x.info, at_least=1)
    *rows, length = x.info.shape
    shifts = node.constant(np.arange(0, 8, bits, dtype=np.uint8))
    fields = binary(
        node, "bitwise_and", binary(node, "right_shift", insert_axis(node, x, len(rows) + 1), shifts), 2**bits - 1
    )
    return cut(node, reshape(node, fields, (*rows, length * (8 // bits))), len(rows), 0, count)


def _dequantized(node: Node, x: Tensor, scales: Tensor, zeros: Tensor | int, axis: int, block: int) -> Tensor:
    node.need.dtype(scales.info, FLOATS)
    zero = zeros if isinstance(zeros, int) else spread(node, x, zeros, axis, block)
    steps = binary(node, "sub", cast(node, x, DataType.FLOAT32), zero)
    return cast(node, binary(node, "mul", steps, spread(node, x, scales, axis, block)), scales.info.dtype)


@reads("com.microsoft.MatMulNBits")
def _matmul(
    node: Node,
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    node.ignore("accuracy_level")  # It only allows a runtime to be less exact.
    if groups is not None or node.integer("weight_prepacked", 0) != 0:
        node.refuse("g_idx or weight_prepacked")
    depth, units, block, bits = node.integer("K"), node.integer("N"), node.integer("block_size"), _bits(node)
    node.need.at_least(1, K=depth, N=units, block_size=block)
    node.need.stop_if_failed()
    blocks = ceil_div(depth, block)
    stored = _unpacked(node, reshape(node, b, (units, blocks * block * bits // 8)), bits, depth)
    if zeros is not None:
        zeros = reshape(node, zeros, (units, -1))
        zeros = zeros if zeros.info.dtype in FLOATS else _unpacked(node, zeros, bits, blocks)
    weights = _dequantized(node, stored, reshape(node, scales, (units, blocks)), zeros or 2 ** (bits - 1), 1, block)
    op = shared(d.FullyConnectedQueueDescriptor, keep_dims=True, transpose_weight_matrix=True)
    return biased(node, node.add(op, a, weights), bias)


@reads("com.microsoft.GatherBlockQuantized")
def _gather(node: Node, x: Tensor, indices: Tensor, scales: Tensor, zeros: Tensor | None = None) -> Tensor:
    rank, bits, block = len(x.info.shape), _bits(node), node.integer("block_size", 128)
    axis = node.need.axis(node.integer("quantize_axis", 1), rank)
    node.need.dtype(x.info, types("int8 uint8"))
    node.need.rank(scales.info, rank)
    node.need.that(block > 0, Code.PARAMETER, "block_size must be at least 1, not {actual}", actual=block)
    node.need.stop_if_failed()
    middle = 0
    if not node.scope.is_nibbles(node.input_names[0]):
        if axis != rank - 1:
            node.refuse("packed bytes with a quantize_axis other than the last")
        x, middle = _unpacked(node, x, bits, x.info.shape[-1] * (8 // bits)), 2 ** (bits - 1)
        zeros = zeros and _unpacked(node, zeros, bits, scales.info.shape[-1])
    return picked(
        node, _dequantized(node, x, scales, zeros or middle, axis, block), indices, node.integer("gather_axis", 0)
    )
