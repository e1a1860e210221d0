"""ONNX Runtime's fused parts of transformers."""

import math

from nnworkloads.descriptors import catalog as d
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.moved import divided
from nnworkloads.formats.onnx.branching import counts
from nnworkloads.formats.onnx.compose import (
    along,
    biased,
    binary,
    cast,
    compare,
    concat,
    count_up,
    cut,
    drop_axis,
    fill,
    insert_axis,
    matmul,
    of_sizes,
    pad,
    reduce,
    require_broadcast,
    reshape,
    select,
    shared,
    split,
)
from nnworkloads.formats.onnx.operators.attention import as_heads, in_form_of, logits, repeated, rotated
from nnworkloads.formats.onnx.operators.indexing import picked, written
from nnworkloads.formats.onnx.operators.matmul import product_of
from nnworkloads.formats.onnx.reading import Node, Results, reads
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dims import Shape, Size, maximum
from nnworkloads.shapes.dtypes import INTEGERS, DataType

_Optional = Tensor | None


def _parts(node: Node, x: Tensor, widths: Shape) -> tuple[Tensor, ...]:
    return node.add_layer(d.SplitterQueueDescriptor(axis=-1, sizes=widths), [x])


def _steps(node: Node, count: Size) -> Tensor:
    """The numbers of the queries, along the rows of the scores."""
    return insert_axis(node, count_up(node, 0, count), 1)


def _mixed(node: Node, scores: Tensor, v: Tensor, like: Tensor) -> Tensor:
    return in_form_of(node, matmul(node, node.add(shared(d.SoftmaxQueueDescriptor), scores), v), like)


def _shifted(node: Node, scores: Tensor, bias: _Optional) -> Tensor:
    if bias is not None:
        require_broadcast(node, bias, scores.info.shape)
    return biased(node, scores, bias)


def _unpadded(node: Node, mask: Tensor, batch: Size, queries: Size, keys: Size) -> Tensor:
    """Where keys are no padding, from their number in each sequence or from a mask of ones."""
    node.need.dtype(mask.info, INTEGERS)
    shapes = {1: (batch,), 2: (batch, keys), 3: (batch, queries, keys)}
    if (rank := len(mask.info.shape)) not in shapes:
        node.refuse(f"a mask of rank {rank}")
    if rank == 1 and mask.info.shape[0] in (2 * batch, 3 * batch + 2):
        node.refuse("a mask of start and end positions")
    node.need.shape(mask.info, shapes[rank])
    node.need.stop_if_failed()
    if rank == 1:
        return compare(node, "less", count_up(node, 0, keys), along(node, cast(node, mask, DataType.INT64), 0, 4))
    return compare(node, "greater", reshape(node, mask, (batch, 1, queries if rank == 3 else 1, keys)), 0)


def _attend(
    node: Node, parts: list[Tensor], mask: _Optional, bias: _Optional, past: list[Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and all keys and values so far."""
    heads, low = node.integer("num_heads"), node.real("mask_filter_value", -10000.0)
    node.need.rank(parts[0].info, 3)
    q, k, v = (as_heads(node, part, heads) for part in parts)
    if past:
        k, v = (concat(node, pair, 2) for pair in zip(past, (k, v)))
    scores = _shifted(node, logits(node, q, k, node.real("scale", 0.0) or None), bias)
    batch, _, queries, keys = scores.info.shape
    if mask is not None:
        zero = node.constant(0, scores.info)
        scores = binary(node, "add", scores, select(node, _unpadded(node, mask, batch, queries, keys), zero, low))
    if node.flag("unidirectional"):
        latest = binary(node, "add", _steps(node, queries), of_sizes(node, [past[0].info.shape[2] if past else 0], ()))
        scores = select(node, compare(node, "less_or_equal", count_up(node, 0, keys), latest), scores, -math.inf)
    return _mixed(node, scores, v, parts[0]), k, v


@reads("com.microsoft.MultiHeadAttention")
def _multi_head(
    node: Node,
    query: Tensor,
    key: _Optional = None,
    value: _Optional = None,
    bias: _Optional = None,
    mask: _Optional = None,
    attention_bias: _Optional = None,
    past_key: _Optional = None,
    past_value: _Optional = None,
) -> Results:
    if key is None or value is None:
        node.refuse("a packed query, key and value")
    if (past_key is None) != (past_value is None):
        node.need.abandon(Code.INPUT_COUNT, "past_key and past_value go together")
    parts = [query, key, value]
    for part in parts:
        node.need.rank(part.info, 3, 4)
    if bias is not None:
        if len(key.info.shape) == 4 or len(value.info.shape) == 4:
            node.refuse("a bias with keys and values that are split into heads")
        node.need.rank(bias.info, 1)
        parts = [biased(node, *pair) for pair in zip(parts, _parts(node, bias, tuple(p.info.shape[-1] for p in parts)))]
    return _attend(node, parts, mask, attention_bias, list(filter(None, (past_key, past_value))))


@reads("com.microsoft.Attention")
def _projected(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: _Optional = None,
    mask: _Optional = None,
    past: _Optional = None,
    attention_bias: _Optional = None,
) -> Results:
    if node.flag("do_rotary") or node.flag("past_present_share_buffer"):
        node.refuse("do_rotary or past_present_share_buffer")
    node.need.rank(weights.info, 2)
    stacked = biased(node, product_of(node, x, weights), bias)
    if widths := node.integers("qkv_hidden_sizes", ()):
        node.length(3, qkv_hidden_sizes=widths)
    parts = _parts(node, stacked, widths) if widths else split(node, stacked, -1, 3)
    earlier = [] if past is None else [drop_axis(node, part, 0) for part in split(node, past, 0, 2)]
    y, *present = _attend(node, list(parts), mask, attention_bias, earlier)
    return y, concat(node, [insert_axis(node, part, 0) for part in present], 0) if node.wants(1) else None


@reads("com.microsoft.GroupQueryAttention")
def _grouped(
    node: Node,
    query: Tensor,
    key: _Optional = None,
    value: _Optional = None,
    past_key: _Optional = None,
    past_value: _Optional = None,
    lasts: _Optional = None,
    total: _Optional = None,
    cos: _Optional = None,
    sin: _Optional = None,
    positions: _Optional = None,
    bias: _Optional = None,
) -> Results:
    """`lasts` has the position of each sequence's last token, and `total` the length of the longest."""
    if lasts is None or total is None or (key is None) != (value is None) or (past_key is None) != (past_value is None):
        node.need.abandon(Code.INPUT_COUNT, "it needs both lengths, and keys and values go together")
    if node.integer("smooth_softmax", 0) > 0 or node.integer("qk_output", 0) != 0 or not node.flag("causal", True):
        node.refuse("smooth_softmax, qk_output or causal=0")
    heads, own_heads = node.integer("num_heads"), node.integer("kv_num_heads")
    node.need.at_least(1, num_heads=heads, kv_num_heads=own_heads)
    node.need.rank(query.info, 3)
    node.length(1, total_sequence_length=(longest := counts(node, total, "total_sequence_length")))
    node.need.stop_if_failed()
    batch, steps, width = query.info.shape
    if key is None or value is None:
        size = divided(node.need, width, heads + 2 * own_heads, "the width")
        query, key, value = _parts(node, query, (heads * size, own_heads * size, own_heads * size))
    q, k, v = as_heads(node, query, heads), as_heads(node, key, own_heads), as_heads(node, value, own_heads)

    # A first prompt starts at 0 and is padded on the right. Any other ends at its sequence's last token.
    is_first = compare(node, "equal", of_sizes(node, [steps], ()), of_sizes(node, longest, ()))
    ends = reshape(node, cast(node, lasts, DataType.INT64), (batch, 1, 1, 1))
    starts = select(node, is_first, 0, binary(node, "sub", ends, of_sizes(node, [steps - 1], ())))
    places = binary(node, "add", starts, _steps(node, steps))
    is_interleaved = node.flag("rotary_interleaved")
    if node.flag("do_rotary"):
        if cos is None or sin is None:
            node.need.abandon(Code.INPUT_COUNT, "do_rotary needs cos_cache and sin_cache")
        node.need.rank(cos.info, 2)
        at, turned = positions or reshape(node, places, (batch, steps)), 2 * cos.info.shape[1]
        q, k = (rotated(node, x, cos, sin, at, turned, is_interleaved) for x in (q, k))
    k, v = (_cached(node, *pair, starts, places, longest[0]) for pair in ((past_key, k), (past_value, v)))

    scores = logits(node, q, repeated(node, k, heads), node.real("scale", 0.0) or None, node.real("softcap", 0.0))
    behind = binary(node, "sub", places, count_up(node, 0, k.info.shape[2]))
    scores = select(node, compare(node, "less", behind, 0), -math.inf, _shifted(node, scores, bias))
    if (window := node.integer("local_window_size", -1)) > 0:
        scores = select(node, compare(node, "less", behind, window), scores, -math.inf)
    elif window != -1:
        node.refuse(f"local_window_size={window}")
    return _mixed(node, scores, repeated(node, v, heads), query), k, v


def _cached(node: Node, past: _Optional, new: Tensor, starts: Tensor, places: Tensor, longest: Size) -> Tensor:
    """Each sequence's past up to its start, then the new steps, then zeros."""
    batch, heads, steps, size = new.info.shape
    node.need.at_most(steps, longest, Code.OUT_OF_BOUNDS, "{actual} new steps are more than the total of {expected}")
    if past is None:
        return written(node, fill(node, (batch, heads, longest, size), new.info.dtype), places, new, 2)
    node.need.rank(past.info, 4)
    node.need.shape(past.info, (batch, heads, length := past.info.shape[2], size))
    kept = select(node, compare(node, "less", _steps(node, length), starts), past, 0)
    return written(node, pad(node, kept, 2, 0, maximum(longest - length, 0)), places, new, 2)


@reads("com.microsoft.RotaryEmbedding")
def _rotary(node: Node, x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    if node.real("scale", 1.0) != 1 or node.flag("is_packed_batching"):
        node.refuse("scale or is_packed_batching")
    node.need.rank(cos.info, 2)
    node.need.rank(x.info, 3, 4)
    (whole,) = node.static([2 * cos.info.shape[1]], "rotated size")
    count = node.integer("num_heads", 0) or node.static([x.info.shape[-1] // max(whole, 1)], "number of heads")[0]
    heads = as_heads(node, x, count)
    if len(positions.info.shape) < 2:  # It is the position of the first step.
        positions = binary(node, "add", reshape(node, positions, (1, 1)), count_up(node, 0, heads.info.shape[2]))
    turned = node.integer("rotary_embedding_dim", 0) or heads.info.shape[3]
    cos, sin = (cut(node, table, len(table.info.shape) - 1, 0, turned // 2) for table in (cos, sin))
    return in_form_of(node, rotated(node, heads, cos, sin, positions, turned, node.flag("interleaved")), x)


@reads("com.microsoft.EmbedLayerNormalization")
def _embedding(
    node: Node,
    tokens: Tensor,
    segments: _Optional = None,
    words: _Optional = None,
    places: _Optional = None,
    kinds: _Optional = None,
    gamma: _Optional = None,
    beta: _Optional = None,
    mask: _Optional = None,
    positions: _Optional = None,
) -> Results:
    if words is None or places is None or gamma is None or beta is None or (segments is None) != (kinds is None):
        node.need.abandon(Code.INPUT_COUNT, "an embedding, gamma or beta is missing")
    node.ignore("mask_index_type")
    node.need.rank(tokens.info, 2)
    batch, steps = tokens.info.shape
    total = biased(node, picked(node, words, tokens), picked(node, places, positions or count_up(node, 0, steps)))
    total = biased(node, total, segments and kinds and picked(node, kinds, segments))
    y = node.add(shared(d.LayerNormalizationQueueDescriptor, eps=node.real("epsilon", 1e-12)), total, gamma, beta)
    if mask is None:
        return y, fill(node, (batch,), DataType.INT32), total
    node.need.shape(mask.info, (batch, steps))
    return (
        y,
        reduce(node, "sum", cast(node, compare(node, "equal", mask, 1), DataType.INT32), [1], keep_dims=False),
        total,
    )
