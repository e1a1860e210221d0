"""Operators that change only the shape or the order of the elements."""

from nnworkloads.descriptors import catalog as d
from nnworkloads.descriptors.findings import Code
from nnworkloads.formats.onnx.branching import case, is_late, measured
from nnworkloads.formats.onnx.compose import (
    binary,
    cast,
    compare,
    cut,
    fill,
    logical,
    of_sizes,
    pad,
    reduce,
    reshape,
    select,
    shape_in_run,
    shared,
    transpose,
    unary,
)
from nnworkloads.formats.onnx.reading import Node, Results, reads
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dims import Size, product
from nnworkloads.shapes.dtypes import DataType


@reads("Identity", keeps_scale=True)
def _identity(node: Node, x: Tensor) -> Tensor:
    return x


@reads("Dropout", since=7)
def _dropout(node: Node, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None) -> Results:
    node.ignore("ratio", "seed")
    if training is not None and node.single(training, "training_mode") and (not ratio or node.single(ratio, "ratio")):
        node.refuse("training_mode, which drops elements at random,")
    mask_type = DataType.BOOL if node.opset >= 10 else x.info.dtype
    return x, fill(node, x.info.shape, mask_type, 1) if node.wants(1) else None


@reads("Reshape", since=5, keeps_scale=True)
def _reshape(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    copies = not node.flag("allowzero")
    if is_late(node, shape):
        return reshape(node, x, measured(node, lambda: _resolved(node, x, shape, copies)))
    target = list(node.sizes(shape, "shape"))
    if copies and 0 in target:
        if 0 in target[len(x.info.shape) :]:
            node.need.abandon(Code.PARAMETER, "a 0 in {actual} copies an axis that does not exist", actual=target)
        target = [x.info.shape[axis] if size == 0 else size for axis, size in enumerate(target)]
    return reshape(node, x, target)


def _resolved(node: Node, x: Tensor, shape: Tensor, copies: bool) -> Tensor:
    """Layers that work out what a 0 and a -1 stand for. Faulty entries come out negative."""
    own, (count,) = shape_in_run(node, x), node.static([shape.info.size], "rank")
    shape = cast(node, reshape(node, shape, (count,)), DataType.INT64)
    if copies:
        copied = cut(node, pad(node, own, 0, 0, count, -2), 0, 0, count)
        shape = select(node, compare(node, "equal", shape, 0), copied, shape)
    others = unary(node, "neg", reduce(node, "prod", shape, [0]))
    fitting = binary(node, "div", reduce(node, "prod", own, [0]), binary(node, "maximum", others, 1))
    is_free = logical(node, "and", compare(node, "equal", shape, -1), compare(node, "greater", others, 0))
    return select(node, is_free, fitting, shape)


@reads("Flatten", keeps_scale=True)
def _flatten(node: Node, x: Tensor) -> Tensor:
    axis, shape = node.integer("axis", 1), x.info.shape
    axis = axis if axis == len(shape) else node.need.axis(axis, len(shape))
    return reshape(node, x, (product(shape[:axis]), product(shape[axis:])))


@reads("Squeeze", keeps_scale=True)
def _squeeze(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
    given, shape = node.integers("axes", ()) if axes is None else node.ints(axes, "axes"), x.info.shape
    dropped = {node.need.axis(axis, len(shape)) for axis in given}
    for axis in sorted(dropped):
        node.need.equal(shape[axis], 1, Code.SHAPE_MISMATCH, "axis {} is {actual}, and must be 1", axis, tensor=x.info)
    node.need.stop_if_failed()
    if not given:
        dropped = {axis for axis, size in enumerate(shape) if _is_one(node, size)}
    return reshape(node, x, [size for axis, size in enumerate(shape) if axis not in dropped])


def _is_one(node: Node, size: Size) -> bool:
    return size == 1 if isinstance(size, int) else case(node, compare(node, "equal", of_sizes(node, [size], ()), 1))


@reads("Unsqueeze", keeps_scale=True)
def _unsqueeze(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
    given, shape = node.integers("axes") if axes is None else node.ints(axes, "axes"), list(x.info.shape)
    for axis in sorted(node.axes(given, len(shape) + len(given))):
        shape.insert(axis, 1)
    return reshape(node, x, shape)


@reads("Transpose", keeps_scale=True)
def _transpose(node: Node, x: Tensor) -> Tensor:
    return transpose(node, x, node.integers("perm", range(len(x.info.shape))[::-1]))


@reads("DepthToSpace", keeps_scale=True)
def _depth_to_space(node: Node, x: Tensor) -> Tensor:
    block, mode = node.integer("blocksize"), node.choice("mode", "DCR", "CRD")
    return node.add(shared(d.DepthToSpaceQueueDescriptor, block_size=block, mode=mode, data_layout="NCHW"), x)


@reads("SpaceToDepth", keeps_scale=True)
def _space_to_depth(node: Node, x: Tensor) -> Tensor:
    block, mode = node.integer("blocksize"), node.choice("mode", "DCR", "CRD")
    y = node.add(shared(d.SpaceToDepthQueueDescriptor, block_size=block, data_layout="NCHW"), x)
    return y if mode == "DCR" else node.add(d.ChannelShuffleQueueDescriptor(num_groups=block**2, axis=1), y)
