"""MAX_POOL_2D and its relatives."""

import math
from collections.abc import Sequence

import numpy as np
from flatbuffers import flexbuffers

from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.options import FusedActivation
from nnworkloads.descriptors.pooling import (
    PaddingMethod,
    Pooling,
    Pooling2dQueueDescriptor,
    Pooling3dQueueDescriptor,
    PoolingAlgorithm,
)
from nnworkloads.descriptors.windows import Padding, Window
from nnworkloads.errors import FormatError, UnsupportedError
from nnworkloads.formats.tflite.lowering import Lowering, writes
from nnworkloads.formats.tflite.operators.images import (
    SAME,
    VALID,
    as_floats,
    channels_last,
    implicit_padding,
    keeps_quantization,
    padded,
    require_32_bits,
    window_options,
)
from nnworkloads.formats.tflite.reading import NotModelled, Operator, reads
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.shapes.conditions import at_most
from nnworkloads.shapes.dtypes import FLOATS, QUANTIZED, Array
from nnworkloads.shapes.tensor import TensorInfo

_BUILTINS = {
    PoolingAlgorithm.MAX: "MAX_POOL_2D",
    PoolingAlgorithm.AVERAGE: "AVERAGE_POOL_2D",
    PoolingAlgorithm.L2: "L2_POOL_2D",
}
_CUSTOMS = {PoolingAlgorithm.MAX: "CUSTOM:MaxPool3D", PoolingAlgorithm.AVERAGE: "CUSTOM:AveragePool3D"}
_ALGORITHMS = {name: algorithm for names in (_BUILTINS, _CUSTOMS) for algorithm, name in names.items()}
_REDUCTIONS = {PoolingAlgorithm.MAX: "REDUCE_MAX", PoolingAlgorithm.AVERAGE: "MEAN"}


@reads(*_BUILTINS.values())
def _read_pooling(op: Operator) -> None:
    descriptor = Pooling2dQueueDescriptor(
        **window_options(op),
        pool_type=_ALGORITHMS[op.builtin],
        pool_width=op.options["filter_width"],
        pool_height=op.options["filter_height"],
        rescale=keeps_quantization(op),
    )
    _emit(op, descriptor)


@reads(*_CUSTOMS.values())
def _read_pooling_3d(op: Operator) -> None:
    try:
        root = flexbuffers.GetRoot(op.node.custom_options).AsMap
        keys = {key.AsKey for key in root.Keys}
        sizes, strides = ([root[name].AsTypedVector[axis].AsInt for axis in (1, 2, 3)] for name in ("ksize", "strides"))
        padding = Padding(root["padding"].AsString)
        extras = {root[name].AsString for name in keys & {"data_format", "activation"}}
    except Exception as error:  # The library has no error type of its own.
        raise FormatError("its options lack a readable ksize, strides or padding") from error
    if extras - {"NDHWC", "kTfLiteActNone"}:
        raise NotModelled("it has a layout other than NDHWC, or an activation")
    descriptor = Pooling3dQueueDescriptor(
        pool_type=_ALGORITHMS[op.builtin],
        padding=padding,
        rescale=keeps_quantization(op),
        **dict(zip(("pool_depth", "pool_height", "pool_width", "stride_z", "stride_y", "stride_x"), sizes + strides)),
    )
    _emit(op, descriptor)


def _emit(op: Operator, descriptor: Pooling) -> None:
    if descriptor.is_global:
        raise op.fail(Code.PARAMETER, "the strides must be at least 1, not 0")
    op.emit(descriptor, op[0])


@writes(Pooling2dQueueDescriptor, Pooling3dQueueDescriptor)
def _write_pooling(out: Lowering, op: Pooling, layer: Layer) -> None:
    require_32_bits(layer)
    info, windows = layer.inputs[0].info, op.windows((layer.inputs[0].info,))
    if any(window.dilation > 1 and window.taps != 1 for window in windows):
        raise UnsupportedError("TFLite cannot dilate a pooling")
    if any(at_most(window.span, window.before) is True for window in windows):
        raise UnsupportedError("TFLite cannot pool a window that covers only padding")
    padding = implicit_padding(windows)
    counts_pads = op.padding_method is PaddingMethod.IGNORE_VALUE and op.pool_type is not PoolingAlgorithm.MAX
    if counts_pads and padding == SAME and any(window.before != 0 or window.after != 0 for window in windows):
        padding = None
    correction = None if padding is not None else _correction(op, info, windows)
    rescales = op.rescale and info.quantization != layer.outputs[0].info.quantization
    needs_floats = rescales or op.pool_type is PoolingAlgorithm.L2 or correction is not None
    with (
        channels_last(out, layer, op.data_layout) as tensors,
        as_floats(out, *tensors, wanted=needs_floats and info.dtype in QUANTIZED) as (x, y),
    ):
        if padding is None:
            least = -math.inf if x.info.dtype in FLOATS else x.info.dtype.range[0]
            x, padding = padded(out, x, windows, least if op.pool_type is PoolingAlgorithm.MAX else None), VALID
        if correction is None:
            _pool(out, op, windows, padding, x, y, op.fused_activation)
        else:
            means, factors = out.temporary(y.info), out.constant(correction.astype(x.info.dtype.numpy))
            _pool(out, op, windows, padding, x, means, FusedActivation.NONE)
            out.operator("MUL", [means, factors], [y], "MulOptions", fused_activation_function=op.fused_activation)


def _correction(op: Pooling, x: TensorInfo, windows: Sequence[Window]) -> Array | None:
    """What turns means over whole windows of a padded input into the means that are asked for, if anything must."""
    is_floor = op.output_shape_rounding == "floor" or op.padding is not Padding.EXPLICIT
    if op.pool_type is PoolingAlgorithm.MAX or (op.padding_method is PaddingMethod.IGNORE_VALUE and is_floor):
        return None
    if not all(isinstance(size, int) for window in windows for size in window):
        raise UnsupportedError("its divisors depend on a dynamic dim; fix the dim first")
    factors = math.prod(int(window.taps) for window in windows) / op.divisors(x)
    factors = factors.reshape(1, *(int(window.count) for window in windows), 1)
    return None if (factors == 1).all() else np.sqrt(factors) if op.pool_type is PoolingAlgorithm.L2 else factors


def _pool(
    out: Lowering, op: Pooling, windows: Sequence[Window], padding: int, x: Tensor, y: Tensor, clamp: FusedActivation
) -> None:
    taps, strides = [window.taps for window in windows], [window.stride for window in windows]
    is_static = all(isinstance(size, int) for size in taps)
    if is_static and len(windows) == 2:
        options = dict(zip(("filter_height", "filter_width", "stride_h", "stride_w"), taps + strides))
        options.update(padding=padding, fused_activation_function=clamp)  # type: ignore[call-overload]
        out.operator(_BUILTINS[op.pool_type], [x], [y], "Pool2DOptions", **options)  # type: ignore[arg-type]
    elif clamp is not FusedActivation.NONE or op.pool_type is PoolingAlgorithm.L2:
        raise UnsupportedError("TFLite has L2 pooling and fused activations only for static windows in two dimensions")
    elif is_static:
        out.operator(_CUSTOMS[op.pool_type], [x], [y], custom_options=_custom_options(taps, strides, padding))
    elif x.info.dtype in FLOATS and tuple(taps) == x.info.shape[1:-1] and padding == VALID:
        axes = out.ints(list(range(1, len(windows) + 1)))
        out.operator(_REDUCTIONS[op.pool_type], [x, axes], [y], "ReducerOptions", keep_dims=True)
    else:
        raise UnsupportedError("its window depends on a dynamic dim; fix the dim first")


def _custom_options(taps: Sequence[object], strides: Sequence[int], padding: int) -> bytes:
    builder = flexbuffers.Builder()
    with builder.Map():
        builder.String("data_format", "NDHWC")
        builder.String("padding", "SAME" if padding == SAME else "VALID")
        builder.TypedVectorFromElements("ksize", [1, *taps, 1])
        builder.TypedVectorFromElements("strides", [1, *strides, 1])
    return bytes(builder.Finish())
