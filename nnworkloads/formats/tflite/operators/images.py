"""What the rows of convolution, pooling and resizing share: TFLite's one layout and its two kinds of padding."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from tflite import Padding as Code
from tflite import TensorType

from nnworkloads.descriptors.options import DataLayout
from nnworkloads.descriptors.windows import Padding, Window, same_pads
from nnworkloads.errors import FormatError, UnsupportedError
from nnworkloads.formats.tflite.lowering import Lowering
from nnworkloads.formats.tflite.operators.moving import sizes_tensor
from nnworkloads.formats.tflite.reading import Operator
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.shapes.dims import Shape, ceil_div
from nnworkloads.shapes.tensor import TensorInfo

SAME, VALID = Code.SAME, Code.VALID
_MOST_FACTOR = 64


def window_options(op: Operator) -> dict[str, Any]:
    """The parameters that every builtin with a window has."""
    options = op.options
    if options["padding"] not in (SAME, VALID):
        raise FormatError(f"its padding is {options['padding']}, which is neither SAME nor VALID")
    return {
        "padding": Padding.SAME if options["padding"] == SAME else Padding.EXPLICIT,
        "stride_x": options["stride_w"],
        "stride_y": options["stride_h"],
        "fused_activation": op.activation,
    }


def keeps_quantization(op: Operator) -> bool:
    """Whether an operator that never rescales is declared to have its input's quantisation."""
    return all(output.quantization == op[0].info.quantization for output in op.outputs)


def require_32_bits(layer: Layer) -> None:
    """Refuses what TFLite cannot hold, before any constant of that size is made."""
    sizes = [size for tensor in (*layer.inputs, *layer.outputs) for size in tensor.info.shape]
    if any(isinstance(number, int) and number >= 2**31 for number in (*sizes, *layer.descriptor.parameters.values())):
        raise UnsupportedError("a size or a parameter does not fit TFLite's 32 bits")


@contextmanager
def channels_last(out: Lowering, layer: Layer, layout: DataLayout) -> Iterator[tuple[Tensor, Tensor]]:
    """The first input and the output, in TFLite's layout."""
    require_32_bits(layer)
    x, (y,) = layer.inputs[0], layer.outputs
    if not layout.channels_first:
        yield x, y
        return
    order = (0, *range(2, len(layout)), 1)
    result = out.temporary(y.info.with_shape(y.info.shape[axis] for axis in order))
    yield out.transposed(x, order), result
    out.transposed(result, (0, len(layout) - 1, *range(1, len(layout) - 1)), y)


@contextmanager
def as_floats(out: Lowering, x: Tensor, y: Tensor, *, wanted: bool) -> Iterator[tuple[Tensor, Tensor]]:
    """If wanted, float32 stand-ins for a quantised input and output."""
    if not wanted:
        yield x, y
        return
    source, result = (out.temporary(TensorInfo(tensor.info.shape, "float32")) for tensor in (x, y))
    out.operator("DEQUANTIZE", [x], [source])
    yield source, result
    out.operator("QUANTIZE", [result], [y])


def implicit_padding(windows: Sequence[Window]) -> int | None:
    """VALID or SAME, if either puts the windows where they are."""
    if all(w.before == 0 and w.count == (w.extent - w.span) // w.stride + 1 for w in windows):
        return int(VALID)
    is_same = all(
        w.before == same_pads(Padding.SAME, w.extent, w.span, w.stride)[0] and w.count == ceil_div(w.extent, w.stride)
        for w in windows
    )
    return int(SAME) if is_same else None


def padded(out: Lowering, x: Tensor, windows: Sequence[Window], value: float | None = None) -> Tensor:
    """The input with the pads that make VALID windows the same as these. They hold `value`, or else real zero."""
    pads, sizes = [], []
    for window in windows:
        overhang = (window.count - 1) * window.stride + window.span - window.before - window.extent
        pads.append((window.before, max(overhang, 0) if isinstance(overhang, int) else window.after))
        sizes.append(window.extent + sum(pads[-1]))
        if (sizes[-1] - window.span) // window.stride + 1 != window.count:
            raise UnsupportedError("its padding depends on a dynamic dim; fix the dim first")
    info = x.info
    result = out.temporary(info.with_shape((info.shape[0], *sizes, info.shape[-1])))
    inputs = [x, out.ints([(0, 0), *pads, (0, 0)])]
    if value is None:
        out.operator("PAD", inputs, [result])
    else:
        out.operator("PADV2", [*inputs, out.constant(np.full(1, value, info.dtype.numpy), info.quantization)], [result])
    return result


def output_sizes(out: Lowering, x: Tensor, sizes: Shape, first_axis: int) -> Tensor:
    """Output sizes as an int32 tensor. Dynamic ones are computed from the same axes of `x`, if they can be."""
    if all(isinstance(size, int) for size in sizes):
        return out.ints(sizes)
    factors = []
    for size, extent in zip(sizes, x.info.shape[first_axis:]):
        factors.append(next((k for k in range(_MOST_FACTOR + 1) if isinstance(size - k * extent, int)), None))
        if factors[-1] is None:
            return sizes_tensor(out, sizes, x)
    terms = [size - (k or 0) * extent for size, k, extent in zip(sizes, factors, x.info.shape[first_axis:])]
    shape = out.temporary(TensorInfo((x.info.rank,), "int32"))
    extents, products, result = (out.temporary(TensorInfo((len(sizes),), "int32")) for _ in range(3))
    out.operator("SHAPE", [x], [shape], "ShapeOptions", out_type=TensorType.INT32)
    out.operator("SLICE", [shape, out.ints([first_axis]), out.ints([len(sizes)])], [extents])
    out.operator("MUL", [extents, out.ints(factors)], [products], "MulOptions")
    out.operator("ADD", [products, out.ints(terms)], [result], "AddOptions")
    return result
