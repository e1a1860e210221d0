"""Recognises the activations that exporters spell out, and fuses clamps into the layers in front of them."""

import math
from typing import Any

import numpy as np

from nnworkloads.descriptors import catalog as d
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.graph.rewrites.patterns import DOT_PRODUCTS, MUL, Binary, floats, is_float32, is_plain, scalar
from nnworkloads.graph.rewrites.sweep import Result, Rules, Sweep
from nnworkloads.shapes.dtypes import FLOATS, Array

RULES = Rules()

Activation, Unary = d.ActivationQueueDescriptor, d.ElementwiseUnaryQueueDescriptor

_CLAMPS = {clamp.range: clamp for clamp in d.FusedActivation}
_ARITHMETIC = "add", "sub", "mul", "div"
_DEEPEST_FORMULA = 6
_TANH_SLOPE = math.sqrt(2 / math.pi)
# Each function is `x * outer(core(inner(x)))`. The polynomials start with their highest power.
_GATES = (
    ("gelu", "erf", [math.sqrt(0.5), 0], [0.5, 0.5]),
    ("gelu_tanh", "tanh", [0.044715 * _TANH_SLOPE, 0, _TANH_SLOPE, 0], [0.5, 0.5]),
    ("hard_swish", "relu6", [1, 3], [1 / 6, 0]),
    ("hard_swish", "hard_sigmoid", [1 / 6, 0.5], [1, 0]),
)
_CONSTANTS_AGREE = 3e-7  # What float32 loses of a constant that is written in two factors.


@RULES.on(Activation)
def _fuse_clamp(graph: Sweep, op: d.ActivationQueueDescriptor, layer: Layer) -> Result:
    bounds = {"relu": (0, math.inf), "bounded_relu": (op.b, op.a)}.get(op.function)
    (x,), (y,) = layer.inputs, layer.outputs
    if bounds not in _CLAMPS or x.info.dtype not in FLOATS:
        return None
    reshape = graph.maker(x, d.ReshapeQueueDescriptor)  # One follows each convolution over a single axis.
    host = graph.maker(x := reshape.inputs[0] if reshape else x, Binary, *DOT_PRODUCTS)
    if host is None or host.descriptor.parameters["fused_activation"] != "none":
        return None
    if isinstance(host.descriptor, Binary) and not is_plain(host, *_ARITHMETIC):
        return None
    fused = graph.redo(host, host.inputs, x.info, fused_activation=_CLAMPS[bounds])
    return graph.redo(reshape, [fused], y.info) if reshape else fused


@RULES.on(Binary)
def _expand_power(graph: Sweep, op: Any, layer: Layer) -> Result:
    (x, exponent), y = layer.inputs, layer.outputs[0].info
    if not is_plain(layer, "power") or x.info != y or not is_float32(x):
        return None
    if (power := scalar(exponent)) != 2 and not (power == 3 and graph.may_round):
        return None
    square = graph.add(MUL, [x, x], y)
    return square if power == 2 else graph.add(MUL, [square, x], y)


@RULES.on(Binary)
def _fuse_gate(graph: Sweep, op: Any, layer: Layer) -> Result:
    """Finds a multiple of `x` times a multiple of a gate, in any order. What is left of the factors merges later."""
    y = layer.outputs[0].info
    if not is_plain(layer, "mul") or not all(t.info == y and t.info.value is None for t in layer.inputs):
        return None
    for value, gate in (layer.inputs, layer.inputs[::-1]) if is_float32(layer.outputs[0]) else ():
        if (core := _core(graph, gate)) is None:
            continue
        scaling = graph.maker(value, Binary)
        for x in (value, *(t for t in (scaling.inputs if scaling else ()) if t.info == y)):
            line, outer = _polynomial(graph, value, x), _polynomial(graph, gate, core.outputs[0])
            name, inner = _inner(graph, core, x)
            if line is None or outer is None or inner is None or not _agrees(line, [line[0], 0]):
                continue
            for function, known, wanted_inner, wanted_outer in _GATES:
                factor = outer[0] / wanted_outer[0]
                fits = _agrees(inner, wanted_inner) and _agrees(outer, factor * np.array(wanted_outer))
                if name == known and fits and graph.may_round:
                    result = graph.add(Activation(function=d.ActivationFunction(function)), [x], y)
                    return graph.add(MUL, [result, floats(factor * line[0])], y)
    return None


def _core(graph: Sweep, gate: Tensor) -> Layer | None:
    """The first layer behind a gate that is not arithmetic with a constant."""
    for _ in range(_DEEPEST_FORMULA):
        layer = graph.maker(gate, Binary, Activation, Unary)
        if layer is None or not isinstance(layer.descriptor, Binary) or not is_plain(layer, *_ARITHMETIC):
            return layer
        gate = layer.inputs[layer.inputs[0].info.value is not None]
    return None


def _inner(graph: Sweep, core: Layer, x: Tensor) -> tuple[str, Array | None]:
    """The function that a layer applies, and its argument as a polynomial."""
    op: Any = core.descriptor
    if isinstance(op, Binary):
        return op.fused_activation, _combined(graph, core, x, _DEEPEST_FORMULA)
    argument = _polynomial(graph, core.inputs[0], x)
    if argument is None or isinstance(op, Unary):
        return getattr(op, "operation", ""), argument
    if op.function == "hard_sigmoid":
        return op.function, np.polyadd(op.a * argument, [op.b])
    return op.function, argument if (op.a, op.b) == (1, 1) else None


def _polynomial(graph: Sweep, y: Tensor, x: Tensor, depth: int = _DEEPEST_FORMULA) -> Array | None:
    if y is x:
        return np.array([1.0, 0.0])
    if (number := scalar(y)) is not None:
        return np.array([number]) if math.isfinite(number) else None
    layer = graph.maker(y, Binary, shared=True)
    return _combined(graph, layer, x, depth - 1) if layer and depth and is_plain(layer, *_ARITHMETIC) else None


def _combined(graph: Sweep, layer: Layer, x: Tensor, depth: int) -> Array | None:
    first, second = layer.inputs
    if (a := _polynomial(graph, first, x, depth)) is None or (b := _polynomial(graph, second, x, depth)) is None:
        return None
    if (operation := layer.descriptor.parameters["operation"]) == "div":
        return a / b[0] if len(b) == 1 and b[0] else None
    combine: Any = {"add": np.polyadd, "sub": np.polysub, "mul": np.convolve}.get(operation)
    return combine and combine(a, b)  # type: ignore[no-any-return]


def _agrees(polynomial: Array, wanted: Any) -> bool:
    return len(polynomial) == len(wanted) and np.allclose(polynomial, wanted, rtol=_CONSTANTS_AGREE, atol=0)
