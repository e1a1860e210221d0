"""The operators that ONNX Runtime's tools put into language and speech models, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto

from tests.onnx_import.tiny import assert_matches_runtime, floats, model

TABLES = {"cos": floats(12, 8), "sin": floats(12, 8, seed=1)}


def stored(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("more", ["", ", zeros", ", zeros, , bias"])
def test_weights_in_blocks(bits, more):
    call = f"com.microsoft.MatMulNBits<K = 40, N = 5, bits = {bits}, block_size = 16>(x, w, scales{more})"
    weights = {"w": stored(5, 3, 2 * bits), "scales": floats(15) / 50, "zeros": stored(5, -(-3 * bits // 8))}
    proto = model(f"g (float[n, t, 40] x) => (y) {{ y = {call} }}", bias=floats(5), **weights)
    assert_matches_runtime(proto, {"x": floats(2, 3, 40)}, atol=1e-4)


@pytest.mark.parametrize("kind", ["INT4", "UINT4", "UINT8"])
@pytest.mark.parametrize("more", ["", ", zeros"])
def test_embeddings_in_blocks(kind, more):
    call = f"com.microsoft.GatherBlockQuantized<block_size = 16>(w, x, scales{more})"
    proto = model(f"g (int64[n] x) => (y) {{ y = {call} }}", 21, scales=floats(5, 2))
    for name, width in (("w", 32), ("zeros", 2)):
        shape = (5, width // 2 if kind == "UINT8" else width)
        tensor = TensorProto(name=name, data_type=getattr(TensorProto, kind), dims=shape)
        tensor.raw_data = stored(5, width // 2).tobytes()
        proto.graph.initializer.append(tensor)
    assert_matches_runtime(proto, {"x": np.array([4, 0, 2])})


@pytest.mark.parametrize(
    "attributes",
    [
        "",
        ", do_rotary = 1, scale = 0.3",
        ", do_rotary = 1, rotary_interleaved = 1, softcap = 2.0",
        ", local_window_size = 2",
    ],
)
@pytest.mark.parametrize("operands", ["q, k, v", "packed, ,"])
def test_grouped_queries_with_a_cache(attributes, operands):
    call = (
        f"GroupQueryAttention<num_heads = 4, kv_num_heads = 2{attributes}>({operands}, pk, pv, lasts, total, cos, sin)"
    )
    proto = model(
        "g (float[n, t, 128] packed, float[n, 2, p, 16] pk, float[n, 2, p, 16] pv, int32[n, all] mask) => (y, ck, cv) {"
        " q, k, v = Split<axis = 2>(packed, widths) c = ReduceSum<keepdims = 0>(mask, second) lasts = Sub(c, one)"
        f" s = Shape(mask) g = Gather(s, second) total = Cast<to = 6>(g) y, ck, cv = com.microsoft.{call} }}",
        widths=[64, 32, 32],
        second=[1],
        one=np.int32(1),
        **TABLES,
    )

    def feed(steps, past, *lengths):
        caches = {name: floats(len(lengths), 2, past, 16, seed=seed) for seed, name in enumerate(("pk", "pv"))}
        mask = np.int32(np.arange(steps + past) < np.array(lengths)[:, None])
        return {"packed": floats(len(lengths), steps, 128), "mask": mask, **caches}

    assert_matches_runtime(proto, feed(4, 0, 4, 4), feed(1, 4, 5, 3), feed(3, 2, 5), dims={"p": (0, 9)})


@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.MultiHeadAttention<num_heads = 2>(x, x, x, bias, mask)",
        "y = com.microsoft.MultiHeadAttention<num_heads = 2, scale = 0.1>(x, x, x, , lengths, shift)",
        "y, k, v = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>(x, x, x, , , , past, past)",
        "y = com.microsoft.MultiHeadAttention<num_heads = 2>(x, past, past)",
        "y = com.microsoft.Attention<num_heads = 2>(x, w, bias, mask)",
        "y = com.microsoft.Attention<num_heads = 4, qkv_hidden_sizes = [16, 16, 64]>(x, w, bias, lengths)",
        "y, p = com.microsoft.Attention<num_heads = 2, unidirectional = 1>(x, w, bias, , pasts)",
        "y = com.microsoft.RotaryEmbedding(x, positions, cos, sin)",
        "y = com.microsoft.RotaryEmbedding<interleaved = 1>(past, start, cos, sin)",
        "y = com.microsoft.RotaryEmbedding<num_heads = 1, rotary_embedding_dim = 16>(x, positions, cos, sin)",
        "e, c = com.microsoft.EmbedLayerNormalization(mask, mask, table, table, table, gamma, gamma, mask)"
        " y = com.microsoft.MultiHeadAttention<num_heads = 2>(e, x, x, , c)",
    ],
)
def test_fused_attention(body):
    weights = {"w": floats(32, 96) / 6, "bias": floats(96), "table": floats(9, 32), "gamma": floats(32)}
    weights |= {"mask": np.int32([[1, 1, 1], [1, 1, 0]]), "lengths": np.int32([3, 1]), "shift": floats(1, 2, 3, 3)}
    weights |= {"past": floats(2, 2, 4, 16), "pasts": floats(2, 2, 2, 4, 16), "positions": [[0, 1, 2], [7, 5, 3]]}
    proto = model(f"g (float[n, t, 32] x) => (y) {{ {body} }}", start=[3], **weights, **TABLES)
    assert_matches_runtime(proto, {"x": floats(2, 3, 32)})


@pytest.mark.parametrize("call", ["STFT(x, hop, window, width)", "STFT<onesided = 0>(x, hop, , width)"])
def test_spectrograms(call):
    proto = model(f"g (float[n, t, 1] x) => (y) {{ y = {call} }}", hop=5, width=20, window=floats(20))
    assert_matches_runtime(proto, {"x": floats(2, 63, 1)}, {"x": floats(1, 20, 1)}, atol=1e-4)
