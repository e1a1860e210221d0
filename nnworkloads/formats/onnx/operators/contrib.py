"""ONNX Runtime's own operators, which its quantiser and its optimisers write."""

from collections.abc import Callable, Sequence
from itertools import takewhile

from nnworkloads.descriptors import catalog as d
from nnworkloads.descriptors.findings import Code
from nnworkloads.formats.onnx.compose import (
    activate,
    biased,
    binary,
    cast,
    concat,
    matmul,
    move_axis,
    reshape,
    scaled,
    shared,
    storage,
)
from nnworkloads.formats.onnx.operators.activation import FUNCTIONS, activation, softmax
from nnworkloads.formats.onnx.operators.convolution import convolve, global_pool, pool
from nnworkloads.formats.onnx.operators.matmul import gemm
from nnworkloads.formats.onnx.operators.quantization import dequantize, dynamic_quantize, integer_product, quantize
from nnworkloads.formats.onnx.operators.recurrent import lstm
from nnworkloads.formats.onnx.reading import Node, Results, reads
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dtypes import DataType, types

_Optional = Tensor | None


def _ms(*names: str) -> list[str]:
    return [f"com.microsoft.{name}" for name in names]


def _stored_like(node: Node, y: Tensor, scale: Tensor | None, zero: Tensor | None, x: Tensor) -> Tensor:
    return quantize(node, y, _given(node, scale), zero, storage(x))


def _given(node: Node, tensor: Tensor | None) -> Tensor:
    if tensor is None:
        node.need.abandon(Code.INPUT_COUNT, "an operand or its scale is missing")
    return tensor


@reads(*_ms("QLinearAdd", "QLinearMul"), keeps_scale=True)
def _q_binary(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: _Optional = None,
    b: _Optional = None,
    b_scale: _Optional = None,
    b_zero: _Optional = None,
    scale: _Optional = None,
    zero: _Optional = None,
) -> Tensor:
    reals = dequantize(node, a, a_scale, a_zero), dequantize(node, _given(node, b), _given(node, b_scale), b_zero)
    return _stored_like(node, binary(node, node.op_type.removeprefix("QLinear"), *reals), scale, zero, a)


_UNARY: dict[str, Callable[[Node, Tensor], Tensor]] = {
    "QLinearSigmoid": activation,
    "QLinearLeakyRelu": activation,
    "QLinearSoftmax": lambda node, x: softmax(node, x, "Softmax", node.integer("opset")),
    "QLinearGlobalAveragePool": global_pool,
    "QLinearAveragePool": lambda node, x: pool(node, x, "average", node.flag("count_include_pad")),
}


@reads(*_ms(*_UNARY), keeps_scale=True)
def _q_unary(
    node: Node, x: Tensor, x_scale: Tensor, x_zero: _Optional = None, scale: _Optional = None, zero: _Optional = None
) -> Tensor:
    real = dequantize(node, x, x_scale, x_zero)
    if node.flag("channels_last"):
        node.need.rank(x.info, at_least=3)
        y = move_axis(node, _UNARY[node.op_type](node, move_axis(node, real, -1, 1)), 1, len(x.info.shape))
    else:
        y = _UNARY[node.op_type](node, real)
    return _stored_like(node, y, scale, zero, x)


@reads(*_ms("QLinearConcat"), keeps_scale=True)
def _q_concat(node: Node, scale: Tensor, zero: Tensor, first: Tensor, *others: Tensor) -> Tensor:
    triples = (first, *others)
    if len(triples) % 3:
        node.need.abandon(Code.INPUT_COUNT, "each operand needs a scale and a zero point")
    reals = [dequantize(node, *each) for each in zip(triples[::3], triples[1::3], triples[2::3])]
    return _stored_like(node, concat(node, reals, node.integer("axis")), scale, zero, first)


@reads(*_ms("QGemm"), keeps_scale=True)
def _q_gemm(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: _Optional = None,
    scale: _Optional = None,
    zero: _Optional = None,
) -> Tensor:
    alpha, flips = node.real("alpha", 1.0), "transB" in node.attributes and node.attributes["transB"].i
    if c is not None:  # It is added to the accumulators.
        first, second = a_scale.info.value, b_scale.info.value
        is_known = first is not None and second is not None and first.size == 1
        step = node.constant(first.reshape(()) * second) if is_known else binary(node, "mul", a_scale, b_scale)  # type: ignore[union-attr]
        c = dequantize(node, c, step, None, axis=-1)
    y = gemm(
        node, dequantize(node, a, a_scale, a_zero), dequantize(node, b, b_scale, b_zero, axis=0 if flips else 1), c
    )
    y = scaled(node, y, alpha)
    return y if scale is None else _stored_like(node, y, scale, zero, zero or a)


@reads(*_ms("MatMulIntegerToFloat"))
def _integer_to_float(
    node: Node,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: _Optional = None,
    b_zero: _Optional = None,
    bias: _Optional = None,
) -> Tensor:
    sums = cast(node, integer_product(node, a, b, a_zero, b_zero), a_scale.info.dtype)
    return biased(node, binary(node, "mul", sums, binary(node, "mul", a_scale, b_scale)), bias)


@reads(*_ms("DynamicQuantizeMatMul"))
def _dynamic_matmul(
    node: Node, a: Tensor, b: Tensor, b_scale: Tensor, b_zero: _Optional = None, bias: _Optional = None
) -> Tensor:
    stored, scale, zero = dynamic_quantize(node, a)
    return _integer_to_float(node, stored, b, scale, b_scale, zero, b_zero, bias)


@reads(*_ms("DynamicQuantizeLSTM"))
def _dynamic_lstm(
    node: Node,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: _Optional = None,
    lengths: _Optional = None,
    hidden: _Optional = None,
    cell: _Optional = None,
    peepholes: _Optional = None,
    w_scale: _Optional = None,
    w_zero: _Optional = None,
    r_scale: _Optional = None,
    r_zero: _Optional = None,
) -> Results:
    """The input is quantised as in ONNX Runtime. The state stays in floats, where that would round it at each step."""

    def weights(stored: Tensor, scale: _Optional, zero: _Optional) -> Tensor:
        node.need.rank(stored.info, 3)
        node.need.dtype(stored.info, types("int8 uint8"))
        stored, step, middle = (cast(node, _given(node, each), DataType.FLOAT32) for each in (stored, scale, zero))
        step, middle = (reshape(node, each, (stored.info.shape[0], 1, -1)) for each in (step, middle))
        return move_axis(node, binary(node, "mul", binary(node, "sub", stored, middle), step), 1, 2)

    w, r = weights(w, w_scale, w_zero), weights(r, r_scale, r_zero)
    stored, step, zero = dynamic_quantize(node, x)
    return lstm(node, dequantize(node, stored, step, zero), w, r, bias, lengths, hidden, cell, peepholes)


def _fused(node: Node, y: Tensor, parameters: Sequence[float]) -> Tensor:
    if (name := node.choice("activation", "", "Clip", *FUNCTIONS)) == "Clip":
        node.length(2, activation_params=parameters)
        return activate(node, "bounded_relu", y, b=parameters[0], a=parameters[1])
    return activate(node, FUNCTIONS[name][0], y, **dict(zip("ab", parameters))) if name else y


@reads(*_ms("FusedConv"))
def _fused_conv(node: Node, x: Tensor, weights: Tensor, bias: _Optional = None, addend: _Optional = None) -> Tensor:
    y = biased(node, convolve(node, x, weights, bias), addend)
    return _fused(node, y, node.reals("activation_params", ()))


@reads(*_ms("FusedGemm"))
def _fused_gemm(node: Node, a: Tensor, b: Tensor, c: _Optional = None) -> Tensor:
    given = takewhile(node.attributes.__contains__, ("activation_alpha", "activation_beta"))
    return _fused(node, gemm(node, a, b, c), [node.real(name) for name in given])


@reads(*_ms("FusedMatMul"))
def _fused_matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    if node.flag("transBatchA") or node.flag("transBatchB"):
        node.refuse("transBatchA or transBatchB")
    y = matmul(node, a, b, transpose_x=node.flag("transA"), transpose_y=node.flag("transB"))
    return scaled(node, y, node.real("alpha", 1.0))


@reads(*_ms("BiasGelu", "FastGelu"))
def _bias_gelu(node: Node, x: Tensor, bias: _Optional = None) -> Tensor:
    return activate(node, "gelu" if node.op_type == "BiasGelu" else "gelu_tanh", biased(node, x, bias))


@reads(*_ms("QuickGelu"))
def _quick_gelu(node: Node, x: Tensor) -> Tensor:
    return activate(node, "swish", x, a=node.real("alpha", 1.702))


@reads(*_ms("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"))
def _skip_normalization(
    node: Node, x: Tensor, skip: Tensor, gamma: Tensor, beta: _Optional = None, bias: _Optional = None
) -> Results:
    if is_rms := "Simplified" in node.op_type:
        beta, bias = None, biased(node, beta, bias) if beta else bias
    if node.wants(1) or node.wants(2):
        node.refuse("an output of the statistics")
    total = biased(node, binary(node, "add", x, skip), bias)
    op = shared(d.LayerNormalizationQueueDescriptor, eps=node.real("epsilon", 1e-12), rms=is_rms)
    return node.add(op, total, gamma, beta), None, None, total
