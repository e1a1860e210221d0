"""The rules on types, scales and biases that hold wherever an input is multiplied by weights and summed."""

import math

import numpy as np

from nnworkloads.descriptors.findings import Code, Severity
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.shapes.dims import Shape, Size, product
from nnworkloads.shapes.dtypes import FLOATS, INTEGERS, QUANTIZED, QUANTIZED_BYTES, Array, DataType, types
from nnworkloads.shapes.tensor import TensorInfo

_PLAIN_BYTES = types("int8 uint8")
_ACTIVATIONS = QUANTIZED_BYTES | {DataType.QSYMM_S16}
_HYBRID_WEIGHTS = QUANTIZED_BYTES | {DataType.QSYMM_S4}
_INPUTS = FLOATS | _ACTIVATIONS | INTEGERS
_BIASES = {DataType.BFLOAT16: types("bfloat16 float32"), DataType.QSYMM_S16: types("int32 int64")}
_INT32 = types("int32")
_INT32_MAX = 2**31 - 1
_BLOCK = 1 << 16  # Weights are summed in blocks of this many elements, so that checking never copies them.


def weighted_sum(
    need: Requirements,
    x: TensorInfo,
    weights: TensorInfo,
    bias: TensorInfo | None,
    *,
    shape: Shape,
    channel_axis: int | None,
    depth: Size,
) -> TensorInfo:
    """The output, of `shape`. Each element sums `depth` products with the weights at one index of `channel_axis`."""
    need.per_tensor(x)
    need.dtype(x, _INPUTS)
    if x.dtype in _INPUTS:
        _require_weight_type(need, x, weights)
        if bias is not None:
            _require_bias(need, x, weights, bias, 1 if channel_axis is None else weights.shape[channel_axis])
    need.stop_if_failed()
    y = _output(need, x, shape)
    quantization = weights.quantization
    if quantization and weights.is_per_axis and quantization.axis != channel_axis:
        message = "the scales run along axis {actual}, and engines take them only along the output channels (axis {})"
        hint = "quantise the weights along that axis, or with one scale"
        details = {"tensor": weights, "expected": channel_axis, "actual": quantization.axis, "hint": hint}
        need.limit(False, Code.PER_AXIS, message, channel_axis, **details)
    elif x.dtype in QUANTIZED:
        if bias is not None:
            _compare_bias_scale(need, x, weights, bias, y)
        if not has_wide_accumulator(x, bias):
            _bound_accumulator(need, x, weights, bias, channel_axis, depth)
    return y


def has_wide_accumulator(x: TensorInfo, bias: TensorInfo | None) -> bool:
    return x.dtype is DataType.QSYMM_S16 and (bias is None or bias.dtype is DataType.INT64)


def require_bias_flag(need: Requirements, enabled: bool | None, bias: TensorInfo | None) -> None:
    if enabled is not None and enabled != (bias is not None):
        message = "bias_enabled is {}, so the number of inputs must be {expected}, not {actual}"
        need.that(False, Code.INPUT_COUNT, message, enabled, expected=2 + enabled, actual=len(need.inputs))


def limit_weights(need: Requirements, x: TensorInfo, weights: TensorInfo) -> None:
    """What Arm NN asks of the weights of a convolution or a fully connected layer."""
    need.dtype(weights, QUANTIZED_BYTES if x.dtype in QUANTIZED_BYTES else (x.dtype,), severity=Severity.LIMIT)
    quantization = weights.quantization
    if quantization is None or quantization.axis is None:
        return
    fits = x.dtype in QUANTIZED_BYTES and weights.dtype is DataType.QSYMM_S8 and not any(quantization.zero_points)
    message = "Arm NN takes scales per axis only on qsymm_s8 weights with no zero point, for an 8-bit input"
    need.limit(fits, Code.PER_AXIS, message, tensor=weights)
    for bias in need.inputs[2:]:
        fits = bias.quantization is not None and bias.quantization.axis is not None
        need.limit(fits, Code.PER_AXIS, "Arm NN needs scales per axis here, as the weights have them", tensor=bias)


def _require_weight_type(need: Requirements, x: TensorInfo, weights: TensorInfo) -> None:
    if x.dtype in QUANTIZED:
        allowed = QUANTIZED if x.dtype is DataType.QSYMM_S16 else _HYBRID_WEIGHTS | _PLAIN_BYTES
    elif x.dtype in _PLAIN_BYTES:
        allowed = _PLAIN_BYTES | QUANTIZED_BYTES
    else:
        allowed = _HYBRID_WEIGHTS | {x.dtype} if x.dtype is DataType.FLOAT32 else frozenset([x.dtype])
    if weights.dtype not in allowed:
        message = "the type is {actual}, and for an input of {} it must be {}"
        names = " or ".join(expected := sorted(allowed))
        need.that(
            False, Code.TYPE_MISMATCH, message, x.dtype, names, tensor=weights, expected=expected, actual=weights.dtype
        )


def _require_bias(need: Requirements, x: TensorInfo, weights: TensorInfo, bias: TensorInfo, count: Size) -> None:
    is_byte = x.dtype in QUANTIZED_BYTES or x.dtype in _PLAIN_BYTES
    if need.dtype(bias, _INT32 if is_byte else _BIASES.get(x.dtype, (x.dtype,))) and x.dtype in _BIASES:
        need.dtype(bias, (DataType.INT32, DataType.FLOAT32), severity=Severity.LIMIT)
    message = "it has {actual} elements, and needs one for each of the {expected} output channels"
    need.equal(product(bias.shape), count, Code.SHAPE_MISMATCH, message, tensor=bias)
    if bias.quantization and any(bias.quantization.zero_points):
        worst = max(bias.quantization.zero_points, key=abs)
        need.that(False, Code.ZERO_POINT, "a bias must have zero point 0, not {actual}", tensor=bias, actual=worst)
    if bias.is_per_axis or weights.is_per_axis:
        ours, theirs = (len(info.quantization.scales) if info.quantization else 1 for info in (bias, weights))
        message = "it has {actual} scales, and Arm NN needs as many as the weights have ({expected})"
        need.limit(ours == theirs, Code.PER_AXIS, message, tensor=bias, expected=theirs, actual=ours)


def _output(need: Requirements, x: TensorInfo, shape: Shape) -> TensorInfo:
    if x.dtype in _PLAIN_BYTES:
        return TensorInfo(shape, DataType.INT32)
    declared = need.declared[0] if need.declared else x
    if declared.dtype is not x.dtype:
        is_widened = (x.dtype, declared.dtype) == (DataType.BFLOAT16, DataType.FLOAT32)
        if is_widened or (x.dtype in QUANTIZED and declared.dtype in _ACTIVATIONS | _INT32):
            need.per_tensor(declared)
            message = "the type is {actual}, and Arm NN needs the input's, {expected}"
            need.limit(False, Code.TYPE_MISMATCH, message, tensor=declared, expected=x.dtype, actual=declared.dtype)
            return declared.with_shape(shape)
    return need.output(shape, x)


def _compare_bias_scale(
    need: Requirements, x: TensorInfo, weights: TensorInfo, bias: TensorInfo, y: TensorInfo
) -> None:
    """Engines add the stored bias to the accumulator as it is, so any other scale changes its value."""
    if bias.quantization is None or weights.quantization is None:
        return
    stated, implied = np.array(bias.quantization.scales), np.array(weights.quantization.scales) * x.scale
    if stated.size != implied.size and 1 not in (stated.size, implied.size):
        return
    gap = abs(stated - implied)
    differs = gap > 1e-3 * implied + 1e-37  # A product below float32's normal range is stored inexactly.
    if not differs.any():
        return
    if bias.value is None or not need.declared or gap.size not in (1, bias.value.size):
        harm = gap / implied / 0.02
    else:  # LiteRT refuses a gap of 0.02 output steps, whatever the values are.
        harm = gap / y.scale * np.maximum(abs(bias.value.ravel().astype(float)), 1 / 0.02)
    harm = harm * differs
    worst = int(harm.argmax())
    actual, expected = (float(scales[worst % scales.size]) for scales in (stated, implied))
    need.that(
        False,
        Code.BIAS_SCALE,
        "the bias scale{} is {actual:.5g}, but input scale x weight scale is {expected:.5g}",
        f" of channel {worst}" if gap.size > 1 else "",
        tensor=bias,
        expected=expected,
        actual=actual,
        hint="quantise the bias with input scale x weight scale",
        severity=Severity.ERROR if harm[worst] > 1 else Severity.WARNING,
    )


def _bound_accumulator(
    need: Requirements, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None, axis: int | None, depth: Size
) -> None:
    if not isinstance(depth, int):
        return
    offsets = np.zeros(1) if bias is None or bias.value is None else bias.value.ravel()
    offset = max(int(offsets.max(initial=0)), -int(offsets.min(initial=0)))
    reach = _magnitude(x) * _magnitude(weights) * depth + offset
    if reach > _INT32_MAX and weights.value is not None and weights.value.size and axis is not None:
        sums = _absolute_sums(weights, weights.value, axis)
        reach = min(reach, int((sums * _magnitude(x) + abs(offsets.astype(float))).max()))
    message = "a sum of {} products can reach {actual:,}, which overflows the 32-bit accumulator"
    hint = "give it an int64 bias" if x.dtype is DataType.QSYMM_S16 else "split the sum, or use coarser scales"
    details = {"tensor": weights, "expected": _INT32_MAX, "actual": reach, "hint": hint}
    need.warn(reach <= _INT32_MAX, Code.ACCUMULATOR_OVERFLOW, message, depth, **details)


def _magnitude(tensor: TensorInfo) -> int:
    """The greatest distance of a stored value from its zero point."""
    low, high = tensor.dtype.range
    zero_points = tensor.quantization.zero_points if tensor.quantization else (0,)
    return max(high - min(zero_points), max(zero_points) - low)


def _absolute_sums(weights: TensorInfo, value: Array, axis: int) -> Array:
    rows = np.moveaxis(value, axis, 0)
    zero_points = np.broadcast_to(weights.quantization.zero_points if weights.quantization else 0, len(rows))
    step, sums = math.ceil(_BLOCK / rows[0].size), []
    for start in range(0, len(rows), step):
        block = rows[start : start + step].reshape(-1, rows[0].size) - zero_points[start : start + step, None]
        sums.append(abs(block).sum(axis=1, dtype=float))
    return np.concatenate(sums)
