"""Resize, Upsample, GridSample and AffineGrid."""

import math
from fractions import Fraction
from typing import Any

from nnworkloads.descriptors import catalog as d
from nnworkloads.descriptors.findings import Code
from nnworkloads.formats.onnx.branching import counts
from nnworkloads.formats.onnx.compose import (
    along,
    binary,
    broadcast_to,
    cast,
    concat,
    count_up,
    drop_axis,
    fill,
    insert_axis,
    matmul,
    of_sizes,
    reshape,
    shared,
    widened,
)
from nnworkloads.formats.onnx.reading import Node, reads
from nnworkloads.formats.onnx.sizes import times
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dims import Size, product
from nnworkloads.shapes.dtypes import FLOATS, DataType

_Targets = dict[int, tuple[Size, float | None]]  # For each axis its new size, and its scale unless that is new / old.
_CROP = "tf_crop_and_resize"


@reads("Upsample", since=7, keeps_scale=True)
def _upsample(node: Node, x: Tensor, scales: Tensor | None = None) -> Tensor:
    factors = node.reals("scales") if scales is None else node.elements(scales, "scales").ravel().tolist()
    targets = _scaled(node, x, list(range(len(x.info.shape))), factors)
    mode = node.choice("mode", "nearest", "linear", "bilinear").removeprefix("bi")
    roundings = {"ceil" if factor < 1 else "floor" for factor in factors if factor != 1}
    if mode == "nearest" and len(roundings) > 1:
        node.refuse(f"enlarging one axis while shrinking another in opset {node.opset}")
    return _resample(
        node, x, targets, mode, {"coordinate_mode": "asymmetric", "nearest_rounding": min(roundings, default="floor")}
    )


@reads("Resize", since=10, keeps_scale=True)
def _resize(
    node: Node, x: Tensor, roi: Tensor | None = None, scales: Tensor | None = None, sizes: Tensor | None = None
) -> Tensor:
    if node.opset < 11 and scales is sizes is None:
        return _upsample(node, x, roi)
    rank = len(x.info.shape)
    axes = node.axes(node.integers("axes", ()) or range(rank), rank)
    scales, sizes = (None if tensor is None or tensor.info.size == 0 else tensor for tensor in (scales, sizes))
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if scales is not None and sizes is None:
        targets = _scaled(node, x, axes, node.elements(scales, "scales").ravel().tolist())
    elif sizes is not None and scales is None:
        targets = _sized(node, x, axes, counts(node, sizes, "sizes"), policy)
    else:
        node.need.abandon(Code.INPUT_COUNT, "it needs either scales or sizes")
    mode = node.choice("mode", "nearest", "linear", "cubic")
    placing = {
        "coordinate_mode": node.choice("coordinate_transformation_mode", "half_pixel", _CROP, *d.CoordinateMode),
        "nearest_rounding": node.choice("nearest_mode", "round_prefer_floor", *d.NearestRounding),
    }
    filtering: dict[str, Any] = {"antialias": node.flag("antialias"), "exclude_outside": node.flag("exclude_outside")}
    filtering |= {"cubic_a": node.real("cubic_coeff_a", -0.75), "outside": node.real("extrapolation_value", 0.0)}
    regions = {}
    if placing["coordinate_mode"] == _CROP:
        if roi is None or scales is not None:
            node.refuse(f"{_CROP} without roi and sizes")
        node.length(2 * len(axes), roi=(ends := node.elements(roi, "roi").ravel().tolist()))
        regions, placing["coordinate_mode"] = dict(zip(axes, zip(ends, ends[len(axes) :]))), "align_corners"
    return _resample(node, x, targets, mode, placing, filtering, {a: r for a, r in regions.items() if r != (0, 1)})


def _scaled(node: Node, x: Tensor, axes: list[int], factors: Any) -> _Targets:
    node.length(len(axes), scales=node.static(factors, "scales"))
    targets: _Targets = {}
    for axis, factor in zip(axes, factors):
        if not 0 < factor < 2**31:
            node.need.abandon(Code.PARAMETER, "a scale must be positive and below 2^31, not {actual}", actual=factor)
        if (size := times(x.info.shape[axis], factor)) is None:
            node.refuse(f"a scale of {factor:.9g} on the dynamic size {x.info.shape[axis]}, which rounds irregularly,")
        targets[axis] = size, factor if factor % 1 else None
    return targets


def _sized(node: Node, x: Tensor, axes: list[int], sizes: tuple[Size, ...], policy: str) -> _Targets:
    node.length(len(axes), sizes=sizes)
    if policy == "stretch":
        return {axis: (size, None) for axis, size in zip(axes, sizes)}
    extents = node.static([x.info.shape[axis] for axis in axes], "resized axes")
    node.need.at_least(1, input_sizes=extents, sizes=sizes)
    node.need.stop_if_failed()
    factor = (min if policy == "not_larger" else max)(map(Fraction, node.static(sizes, "sizes"), extents), default=1)
    return {axis: (math.floor(factor * extent + 0.5), float(factor)) for axis, extent in zip(axes, extents)}


def _resample(
    node: Node,
    x: Tensor,
    targets: _Targets,
    mode: str,
    placing: dict[str, Any],
    filtering: dict[str, Any] | None = None,
    regions: dict[int, tuple[float, float]] | None = None,
) -> Tensor:
    """Two axes of an image make a Resize, which backends have. Anything else is resampled one axis at a time."""
    shape, stored, filtering, regions = x.info.shape, x.info, filtering or {}, regions or {}
    if placing["coordinate_mode"] == "align_corners":  # The corners alone place the samples.
        targets = {axis: (size, None) for axis, (size, _) in targets.items()}
    targets = {axis: target for axis, target in targets.items() if target != (shape[axis], None) or axis in regions}
    if mode != "nearest" and stored.dtype not in FLOATS:
        x = cast(node, x, DataType.FLOAT32)
    first = 2 if targets.keys() <= {2, 3} else 1
    is_simple = mode != "cubic" and not regions and not filtering.get("antialias")
    if (
        targets
        and is_simple
        and len(shape) in (3, 4)
        and targets.keys() <= {first, first + 1}
        and first + len(shape) > 4
    ):
        targets = {3: targets[2]} if len(shape) == 3 else targets
        x = insert_axis(node, x, 2) if len(shape) == 3 else x
        (height, scale_y), (width, scale_x) = (targets.get(a, (x.info.shape[a], None)) for a in (first, first + 1))
        op = d.ResizeQueueDescriptor(
            target_height=height,
            target_width=width,
            scale_y=scale_y,
            scale_x=scale_x,
            method=d.ResizeMethod.NEAREST if mode == "nearest" else d.ResizeMethod.BILINEAR,
            data_layout=d.DataLayout.NCHW if first == 2 else d.DataLayout.NHWC,
            **placing,
        )
        x = drop_axis(node, node.add(op, x), 2) if len(shape) == 3 else node.add(op, x)
    else:
        for axis, (size, scale) in targets.items():
            parameters: dict[str, Any] = {
                "axis": axis,
                "size": size,
                "scale": scale,
                "filter": mode,
                "region": regions.get(axis),
            }
            x = node.add(d.ResampleQueueDescriptor(**parameters, **placing, **filtering), x)
    return cast(node, x, DataType(stored.dtype.numpy)) if x.info.dtype is not stored.dtype else x


@reads("GridSample", "com.microsoft.GridSample")
def _grid_sample(node: Node, x: Tensor, grid: Tensor) -> Tensor:
    op = shared(
        d.GridSampleQueueDescriptor,
        filter=node.choice("mode", "linear", "bilinear", "nearest", "cubic", "bicubic"),
        padding=node.choice("padding_mode", *d.GridPadding),
        align_corners=node.flag("align_corners"),
    )
    return node.add(op, x, grid)


@reads("AffineGrid", since=20)
def _affine_grid(node: Node, theta: Tensor, size: Tensor) -> Tensor:
    """The standard's function for it fails on a batch of one image."""
    sizes, aligns = counts(node, size, "size"), node.flag("align_corners")
    if len(sizes) not in (4, 5):
        node.need.abandon(Code.PARAMETER_LENGTH, "size has {actual} entries, and needs 4 or 5", actual=len(sizes))
    batch, _, *extents = sizes
    if aligns and 1 in extents:
        node.refuse("align_corners with a size of 1, on which ONNX and ONNX Runtime differ,")
    rank = len(extents)
    node.need.dtype(theta.info, FLOATS)
    node.need.shape(theta.info, (batch, rank, rank + 1))
    node.need.at_least(2 if aligns else 0, size=tuple(extents))
    node.need.stop_if_failed()
    matrices = widened(node, theta)
    dtype, column = matrices.info.dtype, (*extents, 1)
    columns = [fill(node, column, dtype, 1)]
    for axis, extent in enumerate(extents):
        # From -1 to 1, which are the centres of the outer elements with align_corners, and else their edges.
        halves = binary(node, "add", count_up(node, 1 - extent, 1), count_up(node, 0, extent))
        span = of_sizes(node, [extent - 1 if aligns else extent], ())
        places = binary(node, "div", cast(node, halves, dtype), cast(node, span, dtype))
        columns.insert(0, broadcast_to(node, along(node, places, axis, rank + 1), column))
    points = reshape(node, concat(node, columns, rank), (product(extents), rank + 1))
    grid = matmul(node, points, matrices, transpose_y=True)
    return cast(node, reshape(node, grid, (batch, *extents, rank)), theta.info.dtype)
