"""Convolution and pooling, channels first. One spatial axis becomes two, with a height of 1."""

from typing import Any

from attrs import evolve

from nnworkloads.descriptors import catalog as d
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.windows import span
from nnworkloads.formats.onnx.compose import (
    binary,
    cut,
    drop_axis,
    insert_axis,
    pad,
    reduce,
    reshape,
    scaled,
    shared,
    transpose,
    unary,
)
from nnworkloads.formats.onnx.reading import Ints, Node, reads
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.conditions import at_most
from nnworkloads.shapes.dims import Size, maximum, product
from nnworkloads.shapes.dtypes import FLOATS
from nnworkloads.shapes.tensor import Quantization, TensorInfo

_AXES = (("z", "front", "back", "depth"), ("y", "top", "bottom", "height"), ("x", "left", "right", "width"))


def _spatial_rank(node: Node, x: Tensor) -> int:
    node.need.rank(x.info, at_least=3)
    if (count := len(x.info.shape) - 2) > 3:
        node.refuse(f"a window over {count} axes")
    return count


def _geometry(node: Node, count: int) -> tuple[str, Ints, Ints, Ints]:
    """The padding mode, the strides, the dilations, and the pads: those before each axis, then those after."""
    mode = node.word("auto_pad", "") or "NOTSET"
    if mode not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        node.refuse(f"auto_pad={mode!r}")
    strides, dilations = node.integers("strides", ()) or (1,) * count, node.integers("dilations", ()) or (1,) * count
    pads = node.integers("pads", ()) or (0,) * 2 * count
    if not len(strides) == len(dilations) == count == len(pads) / 2 or 0 in strides:
        node.length(count, strides=strides, dilations=dilations)
        node.length(2 * count, pads=pads)
        node.need.abandon(Code.PARAMETER, "a stride must be at least 1, not 0")
    if mode != "NOTSET" and any(pads):
        node.refuse(f"pads together with auto_pad={mode}")
    return mode.replace("NOTSET", "VALID"), strides, dilations, pads


def _sliding(mode: str, strides: Ints, dilations: Ints, pads: Any) -> dict[str, Any]:
    count = len(strides)
    parameters: dict[str, Any] = {"padding": mode, "data_layout": "NCDHW" if count == 3 else "NCHW"}
    for axis, (letter, first, last, _) in enumerate(_AXES[-count:]):
        parameters[f"stride_{letter}"], parameters[f"dilation_{letter}"] = strides[axis], dilations[axis]
        parameters[f"pad_{first}"], parameters[f"pad_{last}"] = pads[axis], pads[axis + count]
    return parameters


def _groups(node: Node, x: Tensor, weights: Tensor) -> int:
    """Checks the weights against the attributes, and returns the number of groups."""
    node.need.rank(weights.info, len(x.info.shape))
    if (stated := node.integers("kernel_shape", ())) and stated != weights.info.shape[2:]:
        node.need.shape(weights.info, (*weights.info.shape[:2], *stated))
    if (groups := node.integer("group", 1)) < 1:
        node.need.abandon(Code.PARAMETER, "group must be at least 1, not {actual}", actual=groups)
    return groups


def _arranged(node: Node, weights: Tensor, order: Ints) -> Tensor:
    """Weights with a height, in another order of axes. Quantised constants stay that, and are dequantised last."""
    op, inputs = node.scope.draft.origins.get(weights, (None, ()))
    if isinstance(op, d.DequantizeQueueDescriptor) and inputs[0].info.value is not None:
        is_ready = len(weights.info.shape) > 3 and order == tuple(sorted(order))
        return weights if is_ready else node.add(op, _arranged(node, inputs[0], order))
    info = weights.info
    if len(info.shape) == 3 and info.value is not None and (scales := info.quantization) and scales.axis == 2:
        moved = Quantization(scales.scales, scales.zero_points, 3)
        weights = evolve(weights, info=TensorInfo.constant(info.value[:, :, None], moved))
    elif len(info.shape) == 3:
        weights = insert_axis(node, weights, 2)
    return transpose(node, weights, order)


def convolve(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None, output: TensorInfo | None = None) -> Tensor:
    count = _spatial_rank(node, x)
    groups, parameters = _groups(node, x, weights), _sliding(*_geometry(node, count))
    if output is not None:
        parameters["rounding"] = d.Rounding.HALF_TO_EVEN
    op: Any
    if count == 3:
        op, order = shared(d.Convolution3dQueueDescriptor, groups=groups, **parameters), (2, 3, 4, 1, 0)
    elif groups > 1 and groups == x.info.shape[1] and weights.info.shape[1] == 1:
        op, order = shared(d.DepthwiseConvolution2dQueueDescriptor, **parameters), (1, 2, 3, 0)  # type: ignore[assignment]
    else:
        op, order = shared(d.Convolution2dQueueDescriptor, groups=groups, **parameters), (0, 1, 2, 3)  # type: ignore[assignment]
    y = node.add(op, insert_axis(node, x, 2) if count == 1 else x, _arranged(node, weights, order), bias, output=output)
    return drop_axis(node, y, 2) if count == 1 else y


@reads("Conv")
def _conv(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    if x.info.dtype not in FLOATS:
        node.need.dtype(x.info, FLOATS)
    return convolve(node, x, weights, bias)


@reads("ConvTranspose")
def _conv_transpose(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    count = _spatial_rank(node, x)
    groups, (mode, strides, dilations, given) = _groups(node, x, weights), _geometry(node, count)
    extra, stated = node.integers("output_padding", ()) or (0,) * count, node.integers("output_shape", ())
    stated = stated[2:] if len(stated) == count + 2 else stated
    node.length(count, output_padding=extra, output_shape=stated or extra)
    depth, filters, *taps = weights.info.shape
    node.need.at_least(0, pads=given, output_padding=extra)
    node.need.at_least(1, strides=strides)
    node.need.equal(
        depth % groups,
        0,
        Code.GROUPS,
        "its {} channels do not divide into {} groups",
        depth,
        groups,
        tensor=weights.info,
    )
    node.need.stop_if_failed()
    pads: list[Size] = list(given)  # What is cropped from each end of the whole result. After it, they can be negative.
    for axis, extent in enumerate(x.info.shape[2:]):
        whole = (extent - 1) * strides[axis] + span(taps[axis], dilations[axis])
        if stated or mode != "VALID":
            size = stated[axis] if stated else extent * strides[axis]
            side = d.Padding.SAME if mode == "SAME_UPPER" else d.Padding.SAME_LOWER
            pads[axis] = side.halves(maximum(whole + extra[axis] - size, 0))[0]
            pads[axis + count] = whole - pads[axis] - size
        else:
            pads[axis + count] -= extra[axis]
    order = (1, 0, *range(2, max(count, 2) + 2))
    if groups > 1:  # [inputs, outputs of a group] becomes [inputs of a group, outputs].
        grouped = transpose(
            node, reshape(node, weights, (groups, depth // groups, filters, product(taps))), (1, 0, 2, 3)
        )
        weights = reshape(node, grouped, (depth // groups, groups * filters, *taps))
    weights = _arranged(node, weights, order)
    if count == 3:
        return _spread_and_convolve(node, x, weights, bias, groups, strides, dilations, pads)
    after = [maximum(amount, 0) for amount in pads[count:]]
    parameters = _sliding("VALID", strides, dilations, pads[:count] + after)
    for (letter, *_), amount in zip(_AXES[-count:], pads[count:]):
        parameters[f"output_padding_{letter}"] = node.static([maximum(-amount, 0)], "output padding")[0]
    op = d.TransposeConvolution2dQueueDescriptor(groups=groups, **parameters)
    y = node.add(op, insert_axis(node, x, 2) if count == 1 else x, weights, bias)
    return drop_axis(node, y, 2) if count == 1 else y


def _spread_and_convolve(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    groups: int,
    strides: Ints,
    dilations: Ints,
    crops: list[Size],
) -> Tensor:
    """A transposed convolution is one with mirrored filters, over the input with zeros between its elements."""
    for axis, (stride, dilation, before, after) in enumerate(zip(strides, dilations, crops, crops[3:]), 2):
        shape, margin = x.info.shape, span(weights.info.shape[axis], dilation) - 1
        x = pad(node, insert_axis(node, x, axis + 1), axis + 1, 0, stride - 1)
        x = pad(
            node,
            reshape(node, x, (*shape[:axis], shape[axis] * stride, *shape[axis + 1 :])),
            axis,
            margin,
            margin + maximum(-after, 0),
        )
        x = cut(node, x, axis, before, (shape[axis] - 1) * stride + 1 + 2 * margin - before - after)
    mirrored = transpose(node, node.add(d.ReverseV2QueueDescriptor(axes=(2, 3, 4)), weights), (2, 3, 4, 1, 0))
    op = d.Convolution3dQueueDescriptor(groups=groups, **_sliding("VALID", (1, 1, 1), dilations, (0,) * 6))
    return node.add(op, x, mirrored, bias)


def pool(node: Node, x: Tensor, algorithm: str, counts_pads: bool = False) -> Tensor:
    count, taps = _spatial_rank(node, x), node.integers("kernel_shape")
    node.length(count, kernel_shape=taps)
    mode, strides, dilations, pads = _geometry(node, count)
    if any(after >= span(size, dilation) > 0 for after, size, dilation in zip(pads[count:], taps, dilations)):
        node.refuse("a pad as wide as the window")
    if (rounds_up := node.flag("ceil_mode")) and counts_pads and max(dilations) > 1:
        node.refuse("dilation with ceil_mode and count_include_pad, on which ONNX and ONNX Runtime differ,")
    fits = (at_most(span(*window), extent) is True for *window, extent in zip(taps, dilations, x.info.shape[2:]))
    if rounds_up and mode == "VALID" and not counts_pads and not all(fits):
        # Even the first window may then overhang, which the descriptor allows only over pads.
        rounds_up, pads = False, (*pads[:count], *(after + step - 1 for after, step in zip(pads[count:], strides)))
    op = shared(
        d.Pooling3dQueueDescriptor if count == 3 else d.Pooling2dQueueDescriptor,
        pool_type=algorithm,
        output_shape_rounding="ceiling" if rounds_up else "floor",
        padding_method="ignore_value" if counts_pads else "exclude",
        **{"pool_height": 1} | {f"pool_{names[3]}": size for names, size in zip(_AXES[-count:], taps)},
        **_sliding(mode, strides, dilations, pads),
    )
    return drop_axis(node, node.add(op, insert_axis(node, x, 2)), 2) if count == 1 else node.add(op, x)


@reads("MaxPool", keeps_scale=True)
def _max_pool(node: Node, x: Tensor) -> Tensor:
    node.ignore("storage_order")  # It concerns the indices.
    node.refuse_if_read(1, "the output Indices")
    return pool(node, x, "max")


@reads("AveragePool")
def _average_pool(node: Node, x: Tensor) -> Tensor:
    return pool(node, x, "average", node.flag("count_include_pad"))


@reads("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node, x: Tensor) -> Tensor:
    node.need.rank(x.info, at_least=2)
    return reduce(node, "max" if "Max" in node.op_type else "mean", x, range(2, len(x.info.shape)))


@reads("LpPool", "GlobalLpPool", since=2)
def _lp_pool(node: Node, x: Tensor) -> Tensor:
    if (p := node.integer("p", 2)) < 1:
        node.refuse(f"p={p}")
    node.need.dtype(x.info, FLOATS)
    powers = binary(node, "power", unary(node, "abs", x), p)
    if node.op_type == "GlobalLpPool":
        sums = reduce(node, "sum", powers, range(2, len(x.info.shape)))
    elif node.flag("ceil_mode"):
        node.refuse("ceil_mode=1")
    else:
        taps = node.attributes.get("kernel_shape")
        sums = scaled(node, pool(node, powers, "average", counts_pads=True), product(taps.ints))  # type: ignore[union-attr, arg-type]
    return binary(node, "power", sums, 1 / p)
