"""CONCATENATION, PACK, the paddings, TILE and BROADCAST_TO."""

import numpy as np

from nnworkloads.descriptors.joining import (
    BroadcastToQueueDescriptor,
    ConcatQueueDescriptor,
    PaddingMode,
    PadQueueDescriptor,
    StackQueueDescriptor,
    TileQueueDescriptor,
)
from nnworkloads.descriptors.options import FusedActivation
from nnworkloads.errors import FormatError, UnsupportedError
from nnworkloads.formats.tflite.lowering import Lowering, writes
from nnworkloads.formats.tflite.operators.moving import element, fixed, pairs, reshaped, sizes_tensor, step, taken
from nnworkloads.formats.tflite.reading import Operator, reads
from nnworkloads.graph.graph import Layer
from nnworkloads.shapes.dtypes import INTEGERS, QUANTIZED, DataType

_MIRRORS = (PaddingMode.REFLECT, PaddingMode.SYMMETRIC)  # In the schema's order.


@reads("CONCATENATION")
def _read_concat(op: Operator) -> None:
    op.emit(ConcatQueueDescriptor(axis=op.options["axis"], fused_activation=op.activation), *op.inputs)


@writes(ConcatQueueDescriptor)
def _write_concat(out: Lowering, op: ConcatQueueDescriptor, layer: Layer) -> None:
    (y,), parts = layer.outputs, list(layer.inputs)
    if y.info.dtype in QUANTIZED - {DataType.QASYMM_U8}:  # CONCATENATION rescales only uint8.
        for at, part in enumerate(parts):
            if part.info.quantization != y.info.quantization:
                parts[at] = step(out, "QUANTIZE", [part], y.info.with_shape(part.info.shape))
    fused = op.fused_activation is not FusedActivation.NONE  # The schema has a field for it, which LiteRT refuses.
    if fused and y.info.dtype in INTEGERS:
        raise UnsupportedError("TFLite has no activations on plain integers")
    joined = step(
        out, "CONCATENATION", parts, y.info if fused else y, "ConcatenationOptions", axis=op.axis % y.info.rank
    )
    if fused:
        step(out, op.fused_activation.name, [joined], y)


@reads("PACK")
def _read_pack(op: Operator) -> None:
    op.emit(StackQueueDescriptor(axis=op.options["axis"], num_inputs=op.options["values_count"]), *op.inputs)


@writes(StackQueueDescriptor)
def _write_stack(out: Lowering, op: StackQueueDescriptor, layer: Layer) -> None:
    axis = op.axis % layer.outputs[0].info.rank
    out.operator("PACK", layer.inputs, layer.outputs, "PackOptions", values_count=len(layer.inputs), axis=axis)


@reads("PAD", "PADV2")
def _read_pad(op: Operator) -> None:
    x, value, stored = op[0], op.optional(2), None
    if value is not None and value.info.value is not None and value.info.size == 1 and value.info.dtype is x.info.dtype:
        value, stored = (value, None) if np.iscomplexobj(value.info.value) else (None, value.info.value.item())
    op.emit(PadQueueDescriptor(pad_list=pairs(op, 1), pad_value=stored), x, value)


@reads("MIRROR_PAD")
def _read_mirror_pad(op: Operator) -> None:
    if op.options["mode"] not in (0, 1):
        raise FormatError(f"there is no padding mode {op.options['mode']}")
    op.emit(PadQueueDescriptor(pad_list=pairs(op, 1), padding_mode=_MIRRORS[op.options["mode"]]), op[0])


@writes(PadQueueDescriptor)
def _write_pad(out: Lowering, op: PadQueueDescriptor, layer: Layer) -> None:
    (x, *value), (y,), mode = layer.inputs, layer.outputs, op.padding_mode
    if mode in (PaddingMode.EDGE, PaddingMode.WRAP) or not op.pad_list:
        for axis, (before, after) in enumerate(op.pad_list):
            if before != 0 or after != 0:
                extent = fixed(x.info.shape[axis])
                positions = np.arange(-fixed(before), extent + fixed(after))
                positions = positions % extent if mode is PaddingMode.WRAP else positions.clip(0, extent - 1)
                x = taken(out, x, axis, positions.tolist())
        reshaped(out, x, y)
        return
    amounts = sizes_tensor(out, op.pad_list, x)
    if mode in _MIRRORS:
        step(out, "MIRROR_PAD", [x, amounts], y, "MirrorPadOptions", mode=_MIRRORS.index(mode))
    elif value or op.pad_value not in (None, x.info.zero_point):
        step(out, "PADV2", [x, amounts, *(value or [element([op.pad_value], x.info)])], y, "PadV2Options")
    else:
        step(out, "PAD", [x, amounts], y, "PadOptions")


@reads("TILE")
def _read_tile(op: Operator) -> None:
    op.emit(TileQueueDescriptor(multiples=op.sizes(1)), op[0])


@writes(TileQueueDescriptor)
def _write_tile(out: Lowering, op: TileQueueDescriptor, layer: Layer) -> None:
    (x,), (y,) = layer.inputs, layer.outputs
    if op.multiples:
        step(out, "TILE", [x, sizes_tensor(out, op.multiples, x)], y, "TileOptions")
    else:
        reshaped(out, x, y)


@reads("BROADCAST_TO")
def _read_broadcast_to(op: Operator) -> None:
    op.emit(BroadcastToQueueDescriptor(broadcast_to_shape=op.sizes(1)), op[0])


@writes(BroadcastToQueueDescriptor)
def _write_broadcast_to(out: Lowering, op: BroadcastToQueueDescriptor, layer: Layer) -> None:
    (x,), (y,) = layer.inputs, layer.outputs
    step(out, "BROADCAST_TO", [x, sizes_tensor(out, y.info.shape, x)], y, op_version=2)  # Version 1 was withdrawn.
