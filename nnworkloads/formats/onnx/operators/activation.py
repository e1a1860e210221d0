"""Activation functions, and the softmax family."""

import math

from nnworkloads.descriptors import catalog as d
from nnworkloads.descriptors.findings import Code
from nnworkloads.formats.onnx.compose import activate, binary, compare, require_broadcast, reshape, select, shared
from nnworkloads.formats.onnx.reading import Node, reads
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dims import product
from nnworkloads.shapes.dtypes import FLOATS, DataType

# Each function, and the attributes that give its `a` and `b`. ONNX's defaults are the descriptor's.
FUNCTIONS = {
    "Relu": ("relu",),
    "Sigmoid": ("sigmoid",),
    "Tanh": ("tanh",),
    "Softplus": ("soft_relu",),
    "Softsign": ("soft_sign",),
    "HardSwish": ("hard_swish",),
    "Mish": ("mish",),
    "LeakyRelu": ("leaky_relu", "alpha"),
    "Elu": ("elu", "alpha"),
    "Celu": ("celu", "alpha"),
    "Swish": ("swish", "alpha"),
    "ThresholdedRelu": ("thresholded_relu", "alpha"),
    "Selu": ("selu", "alpha", "gamma"),
    "HardSigmoid": ("hard_sigmoid", "alpha", "beta"),
}


@reads(*FUNCTIONS)
def activation(node: Node, x: Tensor) -> Tensor:
    function, *attributes = FUNCTIONS[node.op_type.removeprefix("QLinear")]
    given = {parameter: node.real(name) for parameter, name in zip("ab", attributes) if name in node.attributes}
    return activate(node, function, x, **given)


@reads("Gelu", "com.microsoft.Gelu")
def _gelu(node: Node, x: Tensor) -> Tensor:
    return activate(node, "gelu" if node.choice("approximate", "none", "tanh") == "none" else "gelu_tanh", x)


@reads("Clip")
def _clip(node: Node, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if node.opset < 11 and low is high is None:
        return activate(node, "bounded_relu", x, a=node.real("max", math.inf), b=node.real("min", -math.inf))
    for bound in filter(None, (low, high)):
        node.need.same_type(x.info, bound.info)
        node.need.equal(bound.info.size, 1, Code.ELEMENT_COUNT, "a bound is one number", tensor=bound.info)
    node.need.stop_if_failed()
    if x.info.dtype in FLOATS and all(bound is None or bound.info.value is not None for bound in (low, high)):
        b = -math.inf if low is None else float(node.single(low, "min"))
        a = math.inf if high is None else float(node.single(high, "max"))
        if b <= a:
            return activate(node, "bounded_relu", x, a=a, b=b)
    for operation, limit in (("maximum", low), ("minimum", high)):
        x = x if limit is None else binary(node, operation, x, reshape(node, limit, ()))
    return x


@reads("PRelu", since=7)
def _prelu(node: Node, x: Tensor, slope: Tensor) -> Tensor:
    require_broadcast(node, slope, x.info.shape)
    return node.add(shared(d.PreluQueueDescriptor), x, slope)


@reads("Shrink")
def _shrink(node: Node, x: Tensor) -> Tensor:
    bias, limit = node.real("bias", 0.0), node.real("lambd", 0.5)
    if x.info.dtype not in FLOATS:
        node.refuse(f"the type {x.info.dtype}")
    above = select(node, compare(node, "greater", x, limit), binary(node, "sub", x, bias), 0)
    return select(node, compare(node, "less", x, -limit), binary(node, "add", x, bias), above)


@reads("Softmax", "LogSoftmax", "Hardmax")
def _softmax(node: Node, x: Tensor) -> Tensor:
    return softmax(node, x, node.op_type, node.opset)


def softmax(node: Node, x: Tensor, kind: str, opset: int) -> Tensor:
    """Before opset 13, the axis and all later ones count as one."""
    shape = x.info.shape
    axis = node.need.axis(node.integer("axis", 1 if opset < 13 else -1), len(shape))
    rows = reshape(node, x, (*shape[:axis], product(shape[axis:]))) if opset < 13 else x
    if kind == "Hardmax":
        best = node.add(d.ArgMinMaxQueueDescriptor(function="max", axis=axis, output_type=DataType.INT64), rows)  # type: ignore[arg-type]
        values = (node.constant(value, x.info) for value in (1, 0))
        result = node.add(d.OneHotQueueDescriptor(depth=rows.info.shape[axis], axis=axis), best, *values)
    else:
        op = d.SoftmaxQueueDescriptor if kind == "Softmax" else d.LogSoftmaxQueueDescriptor
        result = node.add(shared(op, axis=axis), rows)
    return reshape(node, result, shape)
