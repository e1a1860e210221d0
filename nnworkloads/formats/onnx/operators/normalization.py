"""Normalisations."""

from nnworkloads.descriptors import catalog as d
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.moved import divided
from nnworkloads.formats.onnx.compose import (
    along,
    binary,
    cast,
    compare,
    reduce,
    reshape,
    select,
    shared,
    unary,
    widened,
)
from nnworkloads.formats.onnx.reading import Node, Results, reads
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dims import product
from nnworkloads.shapes.dtypes import DataType

_EPSILON = 9.999999747378752e-06  # ONNX's default, 1e-5 in float32.


def _moments(node: Node, x: Tensor, axes: list[int]) -> tuple[Tensor, Tensor]:
    mean = reduce(node, "mean", x, axes)
    return mean, reduce(node, "mean", binary(node, "sq_diff", x, mean), axes)


def _require_float32_stash(node: Node) -> None:
    if (code := node.integer("stash_type", 1)) != 1:
        node.refuse(f"stash_type={code}")


@reads("BatchNormalization", since=7)
def _batch(node: Node, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> Results:
    if not node.flag("spatial", True):
        node.refuse("spatial=0")
    momentum, shape = node.real("momentum", 0.9), x.info.shape
    x = reshape(node, x, (*shape, 1)) if len(shape) == 1 else x
    running = []
    if node.flag("training_mode"):
        moments = _moments(node, x, [axis for axis in range(len(x.info.shape)) if axis != 1])
        current = [reshape(node, moment, mean.info.shape) for moment in moments]
        for old, new in zip((mean, variance), current):
            new = binary(node, "mul", cast(node, new, old.info.dtype), 1 - momentum)
            running.append(binary(node, "add", binary(node, "mul", old, momentum), new))
        mean, variance = current
    op = shared(d.BatchNormalizationQueueDescriptor, eps=node.real("epsilon", _EPSILON), data_layout="NCHW")
    return reshape(node, node.add(op, x, mean, variance, bias, scale), shape), *running


@reads("InstanceNormalization")
def _instance(node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    op = shared(d.InstanceNormalizationQueueDescriptor, eps=node.real("epsilon", _EPSILON), data_layout="NCHW")
    return node.add(op, x, scale, bias)


@reads("LayerNormalization")
def _layer(node: Node, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Results:
    _require_float32_stash(node)
    rank, eps = len(x.info.shape), node.real("epsilon", _EPSILON)
    axis = node.need.axis(node.integer("axis", -1), rank)
    y = node.add(shared(d.LayerNormalizationQueueDescriptor, axis=axis, eps=eps), x, scale, bias)
    if not (node.wants(1) or node.wants(2)):
        return y
    mean, variance = _moments(node, cast(node, x, DataType.FLOAT32), list(range(axis, rank)))
    return y, mean, unary(node, "rsqrt", binary(node, "add", variance, eps))


@reads("RMSNormalization", "SimplifiedLayerNormalization")
def _rms(node: Node, x: Tensor, scale: Tensor) -> Tensor:
    _require_float32_stash(node)
    axis, eps = node.integer("axis", -1), node.real("epsilon", _EPSILON)
    y = node.add(shared(d.LayerNormalizationQueueDescriptor, axis=axis, eps=eps, rms=True), x, scale)
    return cast(node, y, scale.info.dtype)


@reads("GroupNormalization")
def _group(node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    """Before opset 21, the scale and the bias have one value for each group, not for each channel."""
    _require_float32_stash(node)
    groups, shape = node.integer("num_groups"), x.info.shape
    node.need.at_least(1, num_groups=groups)
    node.need.rank(x.info, at_least=2)
    node.need.stop_if_failed()
    depth = divided(node.need, shape[1], groups, "channels")
    for tensor in (scale, bias):
        node.need.shape(tensor.info, (groups if node.opset < 21 else shape[1],))
    node.need.stop_if_failed()
    op = shared(d.LayerNormalizationQueueDescriptor, eps=node.real("epsilon", _EPSILON))
    y = node.add(op, reshape(node, x, (shape[0], groups, depth * product(shape[2:]))))
    y = y if node.opset < 21 else reshape(node, y, shape)
    scale, bias = (along(node, tensor, 1, len(y.info.shape)) for tensor in (scale, bias))
    return reshape(node, binary(node, "add", binary(node, "mul", y, scale), bias), shape)


@reads("LRN")
def _local_response(node: Node, x: Tensor) -> Tensor:
    if (size := node.integer("size")) < 1:
        node.need.abandon(Code.PARAMETER, "size must be at least 1, not {actual}", actual=size)
    alpha, beta, k = node.real("alpha", 1e-4) / size, node.real("beta", 0.75), node.real("bias", 1.0)
    op = shared(
        d.NormalizationQueueDescriptor, norm_size=size, alpha=alpha, beta=beta, k=k, lopsided=True, data_layout="NCHW"
    )
    return node.add(op, x)


@reads("LpNormalization")
def _lp(node: Node, x: Tensor) -> Tensor:
    axes, y = [node.integer("axis", -1)], widened(node, x)
    if (p := node.integer("p", 2)) not in (1, 2):
        node.refuse(f"p={p}")
    norm = reduce(node, "sum", unary(node, "abs", y) if p == 1 else binary(node, "mul", y, y), axes)
    norm = norm if p == 1 else unary(node, "sqrt", norm)
    return cast(node, binary(node, "div", y, select(node, compare(node, "equal", norm, 0), 1, norm)), x.info.dtype)
