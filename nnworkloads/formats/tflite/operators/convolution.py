"""CONV_2D and its relatives."""

import math
import struct
from typing import Any

import numpy as np

from nnworkloads.descriptors.convolution import (
    Convolution,
    Convolution2dQueueDescriptor,
    Convolution3dQueueDescriptor,
    DepthwiseConvolution2dQueueDescriptor,
    TransposeConvolution2dQueueDescriptor,
)
from nnworkloads.descriptors.windows import Padding, Window
from nnworkloads.errors import FormatError, UnsupportedError
from nnworkloads.formats.tflite.lowering import Lowering, writes
from nnworkloads.formats.tflite.operators.images import (
    VALID,
    channels_last,
    implicit_padding,
    output_sizes,
    padded,
    window_options,
)
from nnworkloads.formats.tflite.operators.weights import (
    bias_vector,
    in_whole_bytes,
    kernel_types,
    operands,
    per_channel,
)
from nnworkloads.formats.tflite.reading import Operator, reads
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.shapes.dims import Size
from nnworkloads.shapes.dtypes import FLOATS, DataType
from nnworkloads.shapes.tensor import TensorInfo

_MOST_SPREAD_WEIGHTS = 1 << 26
_MEDIAPIPE_OPTIONS = struct.Struct("<3i")
_MEDIAPIPE_PADDING = {1: Padding.SAME, 2: Padding.EXPLICIT}


@reads("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D")
def _read_convolution(op: Operator) -> None:
    # LiteRT ignores depth_multiplier, which some converters leave at 0, and goes by the weights.
    options = op.options
    parameters = {"dilation_x": options["dilation_w_factor"], "dilation_y": options["dilation_h_factor"]}
    kind: type[Convolution] = DepthwiseConvolution2dQueueDescriptor
    if op.builtin == "CONV_3D":
        kind = Convolution3dQueueDescriptor
        parameters.update(stride_z=options["stride_d"], dilation_z=options["dilation_d_factor"])
    elif op.builtin == "CONV_2D":
        kind = Convolution2dQueueDescriptor
    op.emit(kind(**window_options(op), **parameters), *operands(op, 0, 1, 2))


@reads("TRANSPOSE_CONV")
def _read_transposed(op: Operator) -> None:
    descriptor = TransposeConvolution2dQueueDescriptor(**window_options(op), output_shape=op.sizes(0))
    op.emit(descriptor, *operands(op, 2, 1, 3))


@reads("CUSTOM:Convolution2DTransposeBias")
def _read_mediapipe_transposed(op: Operator) -> None:
    raw = op.node.custom_options[: _MEDIAPIPE_OPTIONS.size]
    code, stride_x, stride_y = _MEDIAPIPE_OPTIONS.unpack(raw.ljust(_MEDIAPIPE_OPTIONS.size, b"\0"))
    if code not in _MEDIAPIPE_PADDING:
        raise FormatError(f"its padding is {code}, which is neither SAME nor VALID")
    sizes = next((output.shape[1:3] for output in op.outputs if output.is_static), ())
    descriptor = TransposeConvolution2dQueueDescriptor(
        padding=_MEDIAPIPE_PADDING[code], stride_x=stride_x, stride_y=stride_y, output_shape=sizes
    )
    op.emit(descriptor, *operands(op, 0, 1, 2))


@writes(Convolution2dQueueDescriptor, DepthwiseConvolution2dQueueDescriptor, Convolution3dQueueDescriptor)
def _write_convolution(out: Lowering, op: Convolution, layer: Layer) -> None:
    infos = tuple(tensor.info for tensor in layer.inputs)
    windows, groups, order = op.windows(infos), op.group_count(infos), op.weight_order
    options: dict[str, Any] = {"fused_activation_function": op.fused_activation}
    for axis, stride, dilation in zip("whd", op.strides[::-1], op.dilations[::-1]):
        options.update({f"stride_{axis}": stride, f"dilation_{axis}_factor": dilation})
    filters, is_hybrid = infos[1].shape[order[0]], infos[0].dtype in FLOATS and infos[1].quantization is not None
    is_depthwise = isinstance(op, DepthwiseConvolution2dQueueDescriptor)
    weights, channel_axis = _weights(layer), order[0]
    if isinstance(op, Convolution3dQueueDescriptor):
        builtin, table = "CONV_3D", "Conv3DOptions"
        if infos[1].dtype not in FLOATS or (isinstance(groups, int) and groups > 1):
            raise UnsupportedError("TFLite's CONV_3D takes only floats, and no groups")
    elif is_depthwise or (infos[1].shape[order[-1]] == 1 and groups != 1 and not _sums_int16_in_32_bits(layer)):
        builtin, table, channel_axis = "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", 3
        weights = _reordered(out, weights, (order[3], order[1], order[2], order[0]))
        weights = weights if infos[0].dtype.numpy == np.int8 else in_whole_bytes(weights)
        options["depth_multiplier"] = multiplier if isinstance(multiplier := filters // groups, int) else 0
    else:
        builtin, table, channel_axis = "CONV_2D", "Conv2DOptions", 0
        weights = _reordered(out, weights, order)
    with (
        channels_last(out, layer, op.data_layout) as (image, output),
        kernel_types(out, image, weights, output, channel_axis) as (x, weights, y),
    ):
        if (padding := implicit_padding(windows)) is None:
            x, padding = padded(out, x, windows), VALID
        if is_hybrid and (is_depthwise or groups != 1):
            weights = per_channel(weights, channel_axis)
        bias = bias_vector(out, x, weights, _bias(layer), filters, wide=builtin == "DEPTHWISE_CONV_2D")
        out.operator(builtin, [x, weights, bias], [y], table, padding=padding, **options)


@writes(TransposeConvolution2dQueueDescriptor)
def _write_transposed(out: Lowering, op: TransposeConvolution2dQueueDescriptor, layer: Layer) -> None:
    infos = tuple(tensor.info for tensor in layer.inputs)
    windows, weights = op.windows(infos), _reordered(out, in_whole_bytes(_weights(layer)), op.weight_order)
    with (
        channels_last(out, layer, op.data_layout) as (image, output),
        kernel_types(out, image, weights, output, 0) as (x, weights, y),
    ):
        weights = _spread(weights, op.dilations, op.group_count(infos))
        padding, whole, (batch, *_, filters) = implicit_padding(windows), y, y.info.shape
        if padding is None:  # Compute all that the windows reach, and crop it.
            whole = out.temporary(y.info.with_shape((batch, *map(_uncropped, windows), filters)))
        inputs = [output_sizes(out, x, whole.info.shape, 0), weights, x]
        out.operator(
            "TRANSPOSE_CONV",
            [*inputs, bias_vector(out, x, weights, _bias(layer), filters)] if _bias(layer) else inputs,
            [whole],
            "TransposeConvOptions",
            op_version=3 if op.fused_activation == "none" else 4,  # The first with a bias, or with an activation.
            padding=VALID if padding is None else padding,
            stride_w=op.stride_x,
            stride_h=op.stride_y,
            fused_activation_function=op.fused_activation,
        )
        if whole is not y:
            begin = out.ints([0, *(window.before for window in windows), 0])
            sizes = (batch if isinstance(batch, int) else -1, *y.info.shape[1:])
            out.operator("SLICE", [whole, begin, output_sizes(out, whole, sizes, 0)], [y])


def _weights(layer: Layer) -> Tensor:
    if layer.inputs[1].info.dtype is DataType.QSYMM_S16:
        raise UnsupportedError("TFLite's convolutions take no 16-bit weights")
    return layer.inputs[1]


def _sums_int16_in_32_bits(layer: Layer) -> bool:
    """DEPTHWISE_CONV_2D would sum those in 64, and round differently."""
    return [tensor.info.dtype for tensor in layer.inputs[::2]] == [DataType.QSYMM_S16, DataType.INT32]


def _bias(layer: Layer) -> Tensor | None:
    return layer.inputs[2] if len(layer.inputs) > 2 else None


def _reordered(out: Lowering, weights: Tensor, order: tuple[int, ...]) -> Tensor:
    return weights if order == (0, 1, 2, 3) else out.transposed(weights, order)


def _uncropped(window: Window) -> Size:
    if not isinstance(window.after, int) or -window.after >= window.stride:
        raise UnsupportedError("TFLite's TRANSPOSE_CONV cannot make an output that the input leaves unfilled")
    return window.before + window.extent + max(window.after, 0)


def _spread(weights: Tensor, dilations: tuple[int, ...], groups: Size) -> Tensor:
    """Weights with zeros in place of dilation and groups, which TRANSPOSE_CONV lacks."""
    info = weights.info
    if dilations == (1, 1) and (groups == 1 or not isinstance(groups, int)):
        return weights
    if info.value is None or not isinstance(groups, int):
        raise UnsupportedError("TFLite's TRANSPOSE_CONV has no dilation or groups, unless the weights are constant")
    (filters, height, width, depth), (down, across) = info.value.shape, dilations
    shape = groups, filters // groups, (height - 1) * down + 1, (width - 1) * across + 1, groups, depth
    if math.prod(shape) > _MOST_SPREAD_WEIGHTS:
        raise UnsupportedError("TFLite's TRANSPOSE_CONV has no dilation or groups, and zeros would take too much room")
    value, group = np.full(shape, 0 if info.is_per_axis else info.zero_point, info.value.dtype), np.arange(groups)
    value[group, :, ::down, ::across, group] = info.value.reshape(groups, -1, height, width, depth)
    value = value.reshape(filters, *shape[2:4], -1)
    return Tensor(weights.name, TensorInfo(value.shape, info.dtype, info.quantization, value=value))
