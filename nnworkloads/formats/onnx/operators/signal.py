"""Fourier transforms, as products with a constant matrix. They are in float64, since long sums cancel."""

import numpy as np

from nnworkloads.descriptors.findings import Code
from nnworkloads.formats.onnx.compose import (
    along,
    binary,
    cast,
    count_up,
    cut,
    gather,
    insert_axis,
    matmul,
    move_axis,
    pad,
    reshape,
    scaled,
    unary,
)
from nnworkloads.formats.onnx.reading import Node, reads
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dims import Size, maximum
from nnworkloads.shapes.dtypes import FLOATS, DataType


def _require_signal(node: Node, x: Tensor) -> None:
    """The last axis is 1 for a real signal, and 2 for a complex one."""
    node.need.dtype(x.info, FLOATS)
    node.need.rank(x.info, at_least=2)
    (parts,) = node.static(x.info.shape[-1:], "last axis")
    node.need.that(parts in (1, 2), Code.SHAPE_MISMATCH, "the last axis must be 1 or 2, not {actual}", actual=parts)
    node.need.stop_if_failed()


def _transformed(node: Node, x: Tensor, *, is_onesided: bool) -> Tensor:
    """From [..., length, 1 or 2] to [..., frequencies, 2]."""
    *outer, length, parts = x.info.shape
    (length,) = node.static([length], "length")
    if length < 1:
        node.need.abandon(Code.PARAMETER, "the length must be at least 1, not {actual}", actual=length)
    bins = length // 2 + 1 if is_onesided else length
    # Layers make the matrix, so that a model that is only checked does not pay for it.
    times, frequencies = along(node, count_up(node, 0, length), 0, 4), along(node, count_up(node, 0, bins), 2, 4)
    turns = cast(node, binary(node, "floor_mod", binary(node, "mul", times, frequencies), length), DataType.FLOAT64)
    # An imaginary input is a quarter turn ahead, and the imaginary output a quarter turn behind.
    phases = node.constant(np.pi / 2 * np.array([[[0, -1]], [[1, 0]]])[:parts])
    matrix = unary(node, "cos", binary(node, "add", scaled(node, turns, -2 * np.pi / length), phases))
    y = matmul(node, reshape(node, x, (*outer, length * parts)), reshape(node, matrix, (length * parts, 2 * bins)))
    return reshape(node, y, (*outer, bins, 2))


def _number(node: Node, tensor: Tensor, role: str) -> int:
    node.length(1, **{role: (values := node.ints(tensor, role))})
    return values[0]


@reads("DFT", since=17)
def _dft(node: Node, x: Tensor, length: Tensor | None = None, axis: Tensor | None = None) -> Tensor:
    _require_signal(node, x)
    is_onesided, rank = node.flag("onesided"), len(x.info.shape)
    if node.flag("inverse"):
        node.refuse("inverse=1")
    over = node.integer("axis", 1) if node.opset < 20 else -2 if axis is None else _number(node, axis, "axis")
    if (over := node.need.axis(over, rank)) == rank - 1:
        node.need.abandon(Code.AXIS, "the last axis holds the real and imaginary parts")
    y = cast(node, x, DataType.FLOAT64)
    if length is not None:
        wanted: Size = _number(node, length, "dft_length")
        y = cut(node, pad(node, y, over, 0, maximum(wanted - x.info.shape[over], 0)), over, 0, wanted)
    y = _transformed(node, move_axis(node, y, over, rank - 2), is_onesided=is_onesided)
    return cast(node, move_axis(node, y, rank - 2, over), x.info.dtype)


@reads("STFT", since=17)
def _stft(node: Node, x: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None) -> Tensor:
    x = insert_axis(node, x, 2) if len(x.info.shape) == 2 else x  # Exporters leave out the last axis.
    _require_signal(node, x)
    node.need.rank(x.info, 3)
    hop, samples = _number(node, step, "frame_step"), x.info.shape[1]
    width = _number(node, length, "frame_length") if length else window.info.size if window else samples
    node.need.at_least(1, frame_step=hop, frame_length=width)
    node.need.at_most(
        width, samples, Code.WINDOW, "a frame spans {actual} samples, and there are {expected}", tensor=x.info
    )
    node.need.stop_if_failed()
    starts = binary(node, "mul", insert_axis(node, count_up(node, 0, (samples - width) // hop + 1), 1), hop)
    frames = gather(node, cast(node, x, DataType.FLOAT64), binary(node, "add", starts, count_up(node, 0, width)), 1)
    if window is not None:
        node.need.shape(window.info, (width,))
        frames = binary(node, "mul", frames, cast(node, insert_axis(node, window, 1), DataType.FLOAT64))
    return cast(node, _transformed(node, frames, is_onesided=node.flag("onesided", True)), x.info.dtype)
