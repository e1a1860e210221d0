"""Operators that sample between elements."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

import nnworkloads as nw
from nnworkloads.conformance.cases.data import ANYTHING, FINITE, Values
from nnworkloads.conformance.cases.series import EVERY_TYPE, USUAL_REALS, generator
from nnworkloads.conformance.cases.sketch import Sketch
from nnworkloads.conformance.cases.windows import LAYOUTS, arranged, batch_size, channel_count, variants
from nnworkloads.conformance.oracle import altered
from nnworkloads.shapes.dtypes import types


def _resized(draw: Sketch, method: str, layout: str) -> nw.Tensor:
    sizes = [draw.size("height", 9), draw.size("width", 40 if draw.budget() > 400 else 9)]
    placing = draw.pick("placing", ("plain", "align_corners", "half_pixel_centers", "onnx"), (3, 3, 3, 1))
    parameters: dict[str, Any] = {} if placing in ("plain", "onnx") else {placing: True}
    if placing == "onnx":
        parameters["coordinate_mode"] = draw.pick("coordinate mode", list(nw.CoordinateMode))
        parameters["nearest_rounding"] = draw.pick("nearest rounding", list(nw.NearestRounding))
    op = nw.ResizeQueueDescriptor(target_height=1, target_width=1, method=method, data_layout=layout, **parameters)  # type: ignore[arg-type]
    factor = draw.pick("factor", (None, 2, 3, 4), (6, 2, 0.5, 0.5))
    target = [size * factor if factor else draw.size("target", 2 * size + 3) for size in sizes]
    for axis, size in enumerate(sizes):
        while method == "nearest" and _depends_on_precision(op, size, target[axis]):
            target[axis] += 1
    if placing == "onnx" and method == "bilinear" and draw.flag("inexact scales"):
        op = altered(op, scale_y=(target[0] + 0.5) / sizes[0], scale_x=(target[1] + 0.25) / sizes[1])
    batch = batch_size(draw)
    channels = channel_count(draw, "channels", draw.budget() * 2 // (batch * math.prod(map(max, sizes, target))))
    x = draw.tensor("x", arranged(layout, batch, sizes, channels), ANYTHING if method == "nearest" else FINITE)
    op = altered(op, target_height=target[0], target_width=target[1])
    return draw.either(op, x) if draw.dtype in USUAL_REALS else draw.keeping(op, x)


def _depends_on_precision(op: nw.ResizeQueueDescriptor, size: int, target: int) -> bool:
    """Whether a sample lies on the border of two pixels, and an inexact step could move it to the other side."""
    corners = target > 1 and (op.align_corners or op.coordinate_mode == "align_corners")
    step = Fraction(size - corners, target - corners)
    if step.denominator.bit_count() == 1:
        return False
    halves = np.arange(2 * target) * step.numerator  # Positions, for whole and half indices, times 2 * denominator.
    if op.coordinate_mode is not None:
        return bool(np.any(halves[1:] % step.denominator == 0))
    halves = halves[op.half_pixel_centers :: 2]
    exact = np.minimum((halves + op.align_corners * step.denominator) // (2 * step.denominator), size - 1)
    in_double = np.floor((np.arange(target) + op.half_pixel_centers / 2) * float(step) + op.align_corners / 2)
    in_single = op.samples(0, size, target)
    return not (np.array_equal(exact, in_single) and np.array_equal(exact, np.minimum(in_double, size - 1)))


@generator(nw.ResizeQueueDescriptor, USUAL_REALS | types("int8 uint8 int16"), variants("bilinear", LAYOUTS), weight=3)
@generator(nw.ResizeQueueDescriptor, EVERY_TYPE, variants("nearest", LAYOUTS), weight=2)
def _resize(draw: Sketch) -> None:
    method, layout = draw.variant.split("-")
    _resized(draw, method, layout)


@generator(nw.ResampleQueueDescriptor, EVERY_TYPE, ["nearest"], weight=0.3)
@generator(nw.ResampleQueueDescriptor, nw.FLOATS, ["linear", "cubic"], weight=0.6)
def _resample(draw: Sketch) -> None:
    shape, mode = draw.shape(1, 5, budget=400), draw.pick("coordinate mode", list(nw.CoordinateMode))
    axis = draw.axis(len(shape))
    size = draw.size("target", min(2 * shape[axis] + 3, 99))
    parameters: dict[str, Any] = {"coordinate_mode": mode}
    if draw.variant == "nearest":
        like = nw.ResizeQueueDescriptor(target_width=1, target_height=1, coordinate_mode=mode)
        while _depends_on_precision(like, shape[axis], size):
            size += 1
        parameters["nearest_rounding"] = draw.pick("nearest rounding", list(nw.NearestRounding))
    else:
        parameters |= {flag: draw.flag(flag, 0.3) for flag in ("antialias", "exclude_outside")}
        parameters |= {"cubic_a": draw.pick("cubic a", (-0.75, -0.5)), "outside": draw.pick("outside", (0, 2.5))}
        parameters["scale"] = (size + 0.5) / shape[axis] if draw.flag("inexact scale", 0.2) else None
        parameters["region"] = draw.pick("region", (None, (0.25, 0.875), (-0.2137, 1.1713)), (6, 1, 1))
    op = draw.descriptor(axis=axis, size=size, filter=draw.variant, **parameters)
    draw.keeping(op, draw.tensor("x", shape, FINITE))


@generator(nw.GridSampleQueueDescriptor, nw.FLOATS, nw.SamplingFilter, weight=0.6)
def _grid_sample(draw: Sketch) -> None:
    rank, batch = draw.pick("spatial axes", (1, 2, 3), (1, 6, 1)), draw.integer("batch", 1, 2)
    x = draw.tensor("x", [batch, draw.size("channels", 9), *(draw.size("size", 7) for _ in range(rank))], FINITE)
    grid = draw.tensor("grid", [batch, *(draw.size("new size", 5) for _ in range(rank)), rank], Values((1, 2)))
    padding = draw.pick("padding", list(nw.GridPadding))
    draw.keeping(draw.descriptor(filter=draw.variant, padding=padding, align_corners=draw.flag("corners")), x, grid)
