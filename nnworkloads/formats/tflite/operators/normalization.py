"""The two builtins that normalise, and formulas for the other normalisations."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from nnworkloads.descriptors.normalization import (
    BatchNormalizationQueueDescriptor,
    InstanceNormalizationQueueDescriptor,
    L2NormalizationQueueDescriptor,
    LayerNormalizationQueueDescriptor,
    NormalizationQueueDescriptor,
)
from nnworkloads.descriptors.options import FusedActivation
from nnworkloads.errors import UnsupportedError
from nnworkloads.formats.tflite.formulas import BYTES, FLOAT32, Term, widened, write_formula
from nnworkloads.formats.tflite.lowering import Lowering, writes
from nnworkloads.formats.tflite.reading import NotModelled, Operator, reads
from nnworkloads.graph.graph import Layer
from nnworkloads.shapes.dtypes import DataType
from nnworkloads.shapes.tensor import Quantization

_L2_EPS = 1e-12  # The builtin's, which is fixed.
_LONGEST_WINDOW = 64  # Each neighbour takes two operators.


def _along(axis: int, x: Term, vectors: Sequence[Term]) -> list[Term]:
    return [vector.reshape(vector.info.shape + (1,) * (x.info.rank - 1 - axis)) for vector in vectors]


def _standardized(x: Term, axes: Sequence[int], eps: float, *, centre: bool = True) -> Term:
    deviation = x - x.reduce("MEAN", axes) if centre else x
    return deviation * ((deviation * deviation).reduce("MEAN", axes) + eps).call("RSQRT")


def _scaled_and_shifted(x: Term, parameters: Sequence[Term]) -> Term:
    for builtin, parameter in zip(("MUL", "ADD"), parameters):
        x = x.call(builtin, parameter)
    return x


@writes(BatchNormalizationQueueDescriptor)
def _write_batch(out: Lowering, op: BatchNormalizationQueueDescriptor, layer: Layer) -> None:
    x, *statistics = widened(out, layer.inputs, FLOAT32)
    mean, variance, beta, gamma = statistics = _along(op.channel_axis(x.info.rank), x, statistics)
    values = [term.info.value.astype(np.float64) for term in statistics if term.info.value is not None]
    if len(values) == len(statistics):
        with np.errstate(all="ignore"):
            factor = values[3] / np.sqrt(values[1] + op.eps)
            result = x * x.like(factor) + x.like(values[2] - values[0] * factor)
    else:
        result = (x - mean) * (gamma * (variance + op.eps).call("RSQRT")) + beta
    result.into(layer.outputs[0])


@writes(InstanceNormalizationQueueDescriptor)
def _write_instance(out: Lowering, op: InstanceNormalizationQueueDescriptor, layer: Layer) -> None:
    x, *parameters = widened(out, layer.inputs, FLOAT32)
    result = _standardized(x, op.spatial_axes(x.info.rank), op.eps).affine(op.gamma, op.beta)
    _scaled_and_shifted(result, _along(op.channel_axis(x.info.rank), x, parameters)).into(layer.outputs[0])


@writes(LayerNormalizationQueueDescriptor)
def _write_layer(out: Lowering, op: LayerNormalizationQueueDescriptor, layer: Layer) -> None:
    x, *parameters = widened(out, layer.inputs, FLOAT32)
    result = _standardized(x, range(x.info.rank)[op.axis :], op.eps, centre=not op.rms)
    _scaled_and_shifted(result, parameters).into(layer.outputs[0])


@reads("L2_NORMALIZATION")
def _read_l2(op: Operator) -> None:
    if op.activation is not FusedActivation.NONE:
        raise NotModelled("it has a fused activation")
    op.emit(L2NormalizationQueueDescriptor(eps=_L2_EPS), op[0])


@writes(L2NormalizationQueueDescriptor)
def _write_l2(out: Lowering, op: L2NormalizationQueueDescriptor, layer: Layer) -> None:
    source, (output,) = layer.inputs[0].info, layer.outputs
    axis, fixed = op.channel_axis(source.rank), Quantization(1 / 128, 128 if source.dtype is DataType.QASYMM_U8 else 0)
    in_integers = source.dtype in BYTES and output.info.quantization == fixed and op.eps <= source.scale**2
    x = Term(out, layer.inputs[0]) if in_integers else widened(out, layer.inputs, FLOAT32)[0]
    if in_integers or (source.rank <= 4 and math.isclose(op.eps, _L2_EPS, rel_tol=1e-6)):
        rows = x.swap_with_last(axis)
        shape = rows.info.shape
        rows = rows if source.rank <= 4 else rows.reshape((math.prod(shape[:-1]), shape[-1]))
        result = (output.info if in_integers else rows.info).with_shape(rows.info.shape)
        x = rows.call("L2_NORMALIZATION", table="L2NormOptions", result=result).reshape(shape).swap_with_last(axis)
    else:
        x *= (x * x).reduce("SUM", [axis]).call("MAXIMUM", op.eps).call("RSQRT")
    x.into(output)


@reads("LOCAL_RESPONSE_NORMALIZATION")
def _read_local_response(op: Operator) -> None:
    radius, alpha, beta, bias = (op.options[name] for name in ("radius", "alpha", "beta", "bias"))
    op.emit(NormalizationQueueDescriptor(norm_size=2 * radius + 1, alpha=alpha, beta=beta, k=bias), op[0])


def _window_sums(x: Term, op: NormalizationQueueDescriptor) -> Term:
    rank, width = x.info.rank, sum(op.reach) + 1
    if width > _LONGEST_WINDOW or rank > 5:
        raise UnsupportedError("TFLite has no compact form of this window")
    for axis in op.window_axes(rank):
        shape, only = x.info.shape, np.eye(rank, dtype=int)[axis]
        grown = x.info.with_shape(size + (width - 1) * (index == axis) for index, size in enumerate(shape))
        padded = x.call("PAD", x.ints(np.outer(only, op.reach).tolist()), result=grown)
        sizes = x.ints([size if index == axis or isinstance(size, int) else -1 for index, size in enumerate(shape)])
        shifts = [padded.call("SLICE", x.ints((only * n).tolist()), sizes, result=x.info) for n in range(width)]
        x = reduce(Term.__add__, shifts)
    return x


@writes(NormalizationQueueDescriptor)
def _write_local_response(out: Lowering, op: NormalizationQueueDescriptor, layer: Layer) -> None:
    def formula(x: Term) -> Term:
        is_contrast, (before, after) = op.norm_method_type == "local_contrast", op.reach
        if op.norm_channel_type == "across" and not is_contrast and before == after and x.info.rank == 4:
            options: dict[str, Any] = {"radius": after, "bias": op.k, "alpha": op.alpha, "beta": op.beta}
            rows = x.swap_with_last(op.channel_axis(4))
            rows = rows.call("LOCAL_RESPONSE_NORMALIZATION", table="LocalResponseNormalizationOptions", **options)
            return rows.swap_with_last(op.channel_axis(4))
        energy = _window_sums(x * x, op)
        if is_contrast:
            total = _window_sums(x, op)
            mean = total / _window_sums(x.ones(), op)
            x, energy = x - mean, (energy - total * mean).call("RELU")
        return x * energy.affine(op.alpha, op.k).call("POW", -op.beta)

    write_formula(out, layer.inputs, layer.outputs[0], formula)
