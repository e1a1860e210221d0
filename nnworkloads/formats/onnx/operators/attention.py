"""Attention and rotary embeddings, composed of operators that backends have."""

import math

from nnworkloads.descriptors import catalog as d
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.moved import divided
from nnworkloads.formats.onnx.compose import (
    activate,
    biased,
    binary,
    broadcast_to,
    cast,
    compare,
    concat,
    count_up,
    cut,
    insert_axis,
    matmul,
    of_sizes,
    pad,
    reduce,
    require_broadcast,
    reshape,
    scaled,
    select,
    shared,
    split,
    transpose,
    widened,
)
from nnworkloads.formats.onnx.operators.indexing import picked
from nnworkloads.formats.onnx.reading import Node, Results, reads
from nnworkloads.formats.onnx.tensors import data_type
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dims import Size, maximum
from nnworkloads.shapes.dtypes import FLOATS, DataType

_SWAP = (0, 2, 1, 3)


def as_heads(node: Node, x: Tensor, count: int) -> Tensor:
    """As [batch, heads, steps, size]. At rank 3, the heads lie side by side on the last axis."""
    node.need.dtype(x.info, FLOATS)
    node.need.rank(x.info, 3, 4)
    if len(x.info.shape) == 4:
        return x
    node.need.at_least(1, num_heads=count)
    node.need.stop_if_failed()
    batch, steps, width = x.info.shape
    return transpose(
        node, reshape(node, x, (batch, steps, count, divided(node.need, width, count, "the width"))), _SWAP
    )


def in_form_of(node: Node, y: Tensor, x: Tensor) -> Tensor:
    """The heads of `y` in the form that `x` came in."""
    batch, heads, steps, size = y.info.shape
    y = y if len(x.info.shape) == 4 else reshape(node, transpose(node, y, _SWAP), (batch, steps, heads * size))
    return cast(node, y, x.info.dtype)


def repeated(node: Node, x: Tensor, heads: Size) -> Tensor:
    batch, own, *rest = x.info.shape
    if own == heads:
        return x
    node.need.at_least(1, kv_num_heads=own)
    node.need.stop_if_failed()
    times = divided(node.need, heads, node.static([own], "number of heads")[0], "the number of query heads")
    return reshape(node, broadcast_to(node, insert_axis(node, x, 2), (batch, own, times, *rest)), (batch, heads, *rest))


def logits(node: Node, q: Tensor, k: Tensor, scale: float | None, cap: float = 0) -> Tensor:
    if scale is None:
        scale = max(node.static(q.info.shape[3:], "head size")[0], 1) ** -0.5
    raw = matmul(node, scaled(node, q, scale), k, transpose_y=True)
    return scaled(node, activate(node, "tanh", scaled(node, raw, 1 / cap)), cap) if cap > 0 else raw


@reads("Attention", since=23)
def _attention(
    node: Node,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
) -> Results:
    kv_heads, stage = node.integer("kv_num_heads", 0), node.integer("qk_matmul_output_mode", 0)
    if (past_key is None) != (past_value is None) or (past_key and lengths):
        node.need.abandon(Code.INPUT_COUNT, "past_key and past_value go together, and exclude nonpad_kv_seqlen")
    if stage not in range(4):
        node.refuse(f"qk_matmul_output_mode={stage}")
    q = widened(node, as_heads(node, query, node.integer("q_num_heads", 0)))
    pairs = ((past_key, key), (past_value, value))
    present = [concat(node, [*filter(None, [past]), as_heads(node, new, kv_heads)], 2) for past, new in pairs]
    k, v = (cast(node, repeated(node, x, q.info.shape[1]), q.info.dtype) for x in present)
    capped = logits(node, q, k, node.real("scale", None), node.real("softcap", 0.0))
    bias = _bias(node, capped, mask, lengths, 0 if past_key is None else past_key.info.shape[2])
    masked = biased(node, capped, bias)
    precision = data_type(code) if (code := node.integer("softmax_precision", 0)) else q.info.dtype
    weights = cast(node, node.add(shared(d.SoftmaxQueueDescriptor), cast(node, masked, precision)), q.info.dtype)
    if bias is not None:  # A query that may see no key gives zeros.
        weights = select(node, compare(node, "equal", reduce(node, "max", bias, [-1]), -math.inf), 0, weights)
    scores = cast(node, (capped, capped, masked, weights)[stage], query.info.dtype)
    return in_form_of(node, matmul(node, weights, v), query), *present, scores


def _bias(node: Node, scores: Tensor, mask: Tensor | None, lengths: Tensor | None, past: Size) -> Tensor | None:
    """What is added to the scores: minus infinity where a query may not see a key."""
    *_, queries, keys = scores.info.shape
    left, right = node.integer("left_window_size", -1), node.integer("right_window_size", -1)
    node.need.at_least(-1, left_window_size=left, right_window_size=right)
    right = 0 if node.flag("is_causal") else right
    bias = zero = node.constant(0, scores.info)
    if mask is not None:
        node.need.rank(mask.info, at_least=1)
        bias = (
            select(node, mask, zero, -math.inf)
            if mask.info.dtype is DataType.BOOL
            else cast(node, mask, zero.info.dtype)
        )
        bias = pad(node, bias, len(mask.info.shape) - 1, 0, maximum(keys - mask.info.shape[-1], 0), -math.inf)
        require_broadcast(node, bias, scores.info.shape)
    columns, offset = count_up(node, 0, keys), of_sizes(node, [past], ())
    seen = []
    if lengths is not None:
        node.need.shape(lengths.info, scores.info.shape[:1])
        ends = reshape(node, lengths, (lengths.info.size, 1, 1, 1))
        offset = binary(node, "sub", ends, of_sizes(node, [queries], ()))
        seen.append(compare(node, "less", columns, ends))
    ahead = binary(node, "sub", columns, binary(node, "add", insert_axis(node, count_up(node, 0, queries), 1), offset))
    seen += [compare(node, "less_or_equal", ahead, right)] if right >= 0 else []
    seen += [compare(node, "greater_or_equal", ahead, -left)] if left >= 0 else []
    for allowed in seen:
        bias = select(node, allowed, bias, -math.inf)
    return None if bias is zero else bias


@reads("RotaryEmbedding", since=23)
def _rotary(node: Node, x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None) -> Tensor:
    heads = as_heads(node, x, node.integer("num_heads", 0))
    turned = node.integer("rotary_embedding_dim", 0) or heads.info.shape[3]
    return in_form_of(node, rotated(node, heads, cos, sin, positions, turned, node.flag("interleaved")), x)


def rotated(
    node: Node, heads: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None, turned: Size, interleaved: bool
) -> Tensor:
    """The heads, with the first `turned` elements of each rotated in pairs."""
    *outer, size = heads.info.shape
    half = divided(node.need, turned, 2, "the rotated size")
    for table in (cos, sin):
        node.need.rank(table.info, 3 if positions is None else 2)
        node.need.shape(table.info, (*table.info.shape[:-1], half))
    if positions is not None:
        node.need.rank(positions.info, 2)
        cos, sin = picked(node, cos, positions), picked(node, sin, positions)
    cos, sin = insert_axis(node, cos, 1), insert_axis(node, sin, 1)
    require_broadcast(node, cos, (*outer, half))
    pairs, axis = ((half, 2), 4) if interleaved else ((2, half), 3)
    parts = split(node, reshape(node, cut(node, heads, 3, 0, turned), (*outer, *pairs)), axis, 2)
    a, b = (reshape(node, part, (*outer, half)) for part in parts)
    real = binary(node, "sub", binary(node, "mul", a, cos), binary(node, "mul", b, sin))
    imaginary = binary(node, "add", binary(node, "mul", a, sin), binary(node, "mul", b, cos))
    y = reshape(
        node, concat(node, [insert_axis(node, part, axis) for part in (real, imaginary)], axis), (*outer, turned)
    )
    return y if turned == size else concat(node, [y, cut(node, heads, 3, turned, size - turned)], 3)
