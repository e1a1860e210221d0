"""Matrix products."""

import re
from collections.abc import Sequence

from nnworkloads.descriptors import catalog as d
from nnworkloads.descriptors.findings import Code, quoted
from nnworkloads.formats.onnx.compose import (
    binary,
    broadcast_to,
    matmul,
    move_axis,
    reduce,
    require_broadcast,
    reshape,
    scaled,
    shared,
    transpose,
)
from nnworkloads.formats.onnx.reading import Node, reads
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dims import Size, product
from nnworkloads.shapes.dtypes import FLOATS, types

_MULTIPLIED = FLOATS | types("int32 int64 uint32 uint64")
_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


@reads("MatMul")
def product_of(node: Node, a: Tensor, b: Tensor) -> Tensor:
    """A product with a matrix of weights is a fully connected layer, which more backends take."""
    node.need.dtype(a.info, _MULTIPLIED)
    op, inputs = node.scope.draft.origins.get(b, (None, ()))
    stored = inputs[0] if isinstance(op, d.DequantizeQueueDescriptor) else b
    if stored.info.value is not None and len(b.info.shape) == 2 <= len(a.info.shape):
        return node.add(shared(d.FullyConnectedQueueDescriptor, keep_dims=True), a, b)
    return matmul(node, a, b)


@reads("Gemm")
def gemm(node: Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    alpha, beta, flips_b = node.real("alpha", 1.0), node.real("beta", 1.0), node.flag("transB")
    node.need.dtype(a.info, _MULTIPLIED)
    node.need.rank(a.info, 2, at_least=1 if node.opset >= 29 else None)
    node.need.rank(b.info, 2)
    if node.flag("transA") and (rank := len(a.info.shape)) > 1:
        a = move_axis(node, a, rank - 2, rank - 1)
    c = c if beta else None
    op, units = (
        shared(d.FullyConnectedQueueDescriptor, keep_dims=True, transpose_weight_matrix=flips_b),
        b.info.shape[not flips_b],
    )
    if c is not None and alpha == beta == 1 and c.info.shape in ((units,), (1, units))[: len(a.info.shape)]:
        return node.add(op, a, b, reshape(node, c, (units,)))
    y = scaled(node, node.add(op, a, b), alpha)
    if c is None:
        return y
    require_broadcast(node, c, y.info.shape)
    return binary(node, "add", y, scaled(node, c, beta))


@reads("Einsum")
def _einsum(node: Node, first: Tensor, *others: Tensor) -> Tensor:
    """Contracts the operands from left to right, each pair as one batched matrix product."""
    operands = (first, *others)
    terms, result = _parse(node, node.word("equation"), [len(operand.info.shape) for operand in operands])
    y, labels = _diagonals(node, first, terms[0])
    for position in range(1, len(operands)):
        later = {*result, *(label for term in terms[position + 1 :] for label in term)}
        x, own = _diagonals(node, operands[position], terms[position])
        y, labels = _contract(
            node, *_summed(node, y, labels, later | {*own}), *_summed(node, x, own, later | {*labels}), later
        )
    return _ordered(node, *_summed(node, y, labels, {*result}), result)


def _parse(node: Node, equation: str, ranks: list[int]) -> tuple[list[list[str]], list[str]]:
    """A label for each axis of each operand, and of the result. Those of an ellipsis are numbers, from its end."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    fault = Code.PARAMETER, "the equation {} does not fit operands of ranks {}", quoted(equation), ranks
    if len(texts := left.split(",")) != len(ranks) or not all(map(_TERM.fullmatch, [*texts, right])):
        node.need.abandon(*fault)
    hidden = [rank - len(text.replace("...", "")) if "..." in text else 0 for text, rank in zip(texts, ranks)]

    def labels(text: str, count: int) -> list[str]:
        head, dots, tail = text.partition("...")
        return [*head, *(map(str, range(-count, 0)) if dots else ()), *tail]

    terms = list(map(labels, texts, hidden))
    once = "".join(sorted(letter for letter in set(left) if letter.isalpha() and left.count(letter) == 1))
    result = labels(right if arrow else f"...{once}", max(hidden))
    if (
        list(map(len, terms)) != ranks
        or len({*result}) < len(result)
        or not {*result} <= {x for term in terms for x in term}
    ):
        node.need.abandon(*fault)
    return terms, result


def _ordered(node: Node, x: Tensor, labels: list[str], wanted: Sequence[str]) -> Tensor:
    return transpose(node, x, [labels.index(label) for label in wanted])


def _summed(node: Node, x: Tensor, labels: list[str], kept: set[str]) -> tuple[Tensor, list[str]]:
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return reduce(node, "sum", x, axes, keep_dims=False), [label for label in labels if label in kept]


def _diagonals(node: Node, x: Tensor, labels: list[str]) -> tuple[Tensor, list[str]]:
    while twice := next((label for label in labels if labels.count(label) > 1), None):
        pair = [axis for axis, label in enumerate(labels) if label == twice][:2]
        rest = [axis for axis in range(len(labels)) if axis not in pair]
        x = transpose(node, x, pair + rest)
        rows, columns = node.static(x.info.shape[:2], "repeated axes")
        node.need.equal(columns, rows, Code.SHAPE_MISMATCH, "{} is both {expected} and {actual}", twice)
        op = d.StridedSliceQueueDescriptor(begin=(0,), end=(rows * columns,), stride=(columns + 1,))
        x, labels = (
            node.add(op, reshape(node, x, (rows * columns, *x.info.shape[2:]))),
            [twice, *(labels[a] for a in rest)],
        )
    return x, labels


def _contract(
    node: Node, a: Tensor, left: list[str], b: Tensor, right: list[str], kept: set[str]
) -> tuple[Tensor, list[str]]:
    sizes: dict[str, Size] = dict(zip(left, a.info.shape))
    for label, size in zip(right, b.info.shape):
        (sizes[label],) = node.need.broadcast((sizes.get(label, size),), (size,))
    batch = [label for label in left if label in right and label in kept]
    inner = [label for label in left if label in right and label not in kept]
    rows, columns = [label for label in left if label not in right], [label for label in right if label not in left]

    def matrices(x: Tensor, labels: list[str], *groups: list[str]) -> Tensor:
        order = [label for group in groups for label in group]
        x = broadcast_to(node, _ordered(node, x, labels, order), tuple(sizes[label] for label in order))
        return reshape(node, x, [product(sizes[label] for label in group) for group in groups])

    y = matmul(node, matrices(a, left, batch, rows, inner), matrices(b, right, batch, inner, columns))
    return reshape(node, y, [sizes[label] for label in batch + rows + columns]), batch + rows + columns
