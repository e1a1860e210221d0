"""Kernels that build a larger tensor from tensors or from copies of one."""

from typing import Any

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.fixed_point import Multiplier, round_half_away
from nnworkloads_cpuref.quantization import Function, activation_range, saturate, tabulated
from nnworkloads_cpuref.table import kernel
from nnworkloads_cpuref.unary import from_steps


def _rescaler(source: nw.TensorInfo, target: nw.TensorInfo) -> Function:
    """TFLite's CONCATENATION rescales only uint8, and does that in float. Other types go the way of its QUANTIZE."""
    if source.quantization == target.quantization or source.dtype not in nw.QUANTIZED:
        return lambda x: x
    if source.dtype is nw.DataType.QASYMM_U8:
        scale = np.float32(source.scale) * (np.float32(1) / np.float32(target.scale))
        bias = np.float32(-source.zero_point) * scale
        return tabulated(lambda x: saturate(round_half_away(x * scale + bias) + target.zero_point, target), source)
    return from_steps(Multiplier.of(source.scale / target.scale).times, source, target)


@kernel(nw.ConcatQueueDescriptor)
def _concat(op: nw.ConcatQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    (output,) = layer.output_infos
    rescalers = [_rescaler(info, output) for info in layer.input_infos]

    def join(*parts: nw.Array) -> nw.Array:
        return np.concatenate([rescale(part) for rescale, part in zip(rescalers, parts)], op.axis)

    if op.fused_activation is nw.FusedActivation.NONE:
        return join
    low, high = np.array(activation_range(op.fused_activation, output), output.dtype.numpy)
    return lambda *parts: np.minimum(np.maximum(join(*parts), low), high)


@kernel(nw.StackQueueDescriptor)
def _stack(op: nw.StackQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    return lambda *parts: np.stack(parts, op.axis)


@kernel(nw.PadQueueDescriptor)
def _pad(op: nw.PadQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    source, (output,) = layer.inputs[0].info, layer.output_infos
    if source.shape == output.shape:
        return lambda x, *_: x
    if op.padding_mode is not nw.PaddingMode.CONSTANT:
        amounts: Any = op.pad_list
        mode: Any = op.padding_mode.value  # NumPy has the same names.
        return lambda x, *_: np.pad(x, amounts, mode)
    inside = tuple(slice(before, before + size) for (before, _), size in zip(op.pad_list, source.shape))
    with np.errstate(over="ignore"):
        default = np.array(source.zero_point if op.pad_value is None else op.pad_value).astype(source.dtype.numpy)

    def run(x: nw.Array, value: nw.Array = default) -> nw.Array:
        result = np.full(output.static_shape, value.reshape(()))
        result[inside] = x
        return result

    return run


@kernel(nw.TileQueueDescriptor)
def _tile(op: nw.TileQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    multiples: Any = op.multiples
    return lambda x: np.tile(x, multiples)


@kernel(nw.BroadcastToQueueDescriptor)
def _broadcast_to(op: nw.BroadcastToQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    shape = layer.outputs[0].info.static_shape
    return lambda x: np.broadcast_to(x, shape)
