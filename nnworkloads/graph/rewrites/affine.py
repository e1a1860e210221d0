"""Scalings and shifts by constants: they merge with each other, and into the dot products next to them."""

from typing import Any, NamedTuple

import numpy as np

from nnworkloads.descriptors import catalog as d
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.graph.rewrites.patterns import (
    ADD,
    DOT_PRODUCTS,
    MUL,
    Binary,
    channel_axis,
    floats,
    inverse,
    is_float32,
    is_plain,
)
from nnworkloads.graph.rewrites.sweep import Result, Rules, Sweep
from nnworkloads.shapes.dtypes import Array

RULES = Rules()

_KINDS = Binary, d.BatchNormalizationQueueDescriptor
_ONE, _ZERO = np.ones(()), np.zeros(())
# Greater constants are there to overflow or to round on purpose, as in a mask, and so stay where they are.
_MOST_SCALE, _MOST_OFFSET = 2.0**32, 2.0**10
_LONGEST_CHAIN = 4


class Affine(NamedTuple):
    """`scale * x + offset`. The two vary along one axis at most."""

    x: Tensor
    scale: Array
    offset: Array
    steps: int = 1

    @property
    def scales(self) -> bool:
        return bool((self.scale.astype(np.float32) != 1).any())

    @property
    def shifts(self) -> bool:
        return bool(self.offset.any())

    def is_tame(self) -> bool:
        sizes = abs(self.scale)
        return bool(
            sum(size > 1 for size in np.broadcast_shapes(self.scale.shape, self.offset.shape)) <= 1
            and ((sizes <= _MOST_SCALE) & ((sizes >= 1 / _MOST_SCALE) | (sizes == 0))).all()
            and abs(self.offset).max() <= _MOST_OFFSET
        )

    def after(self, first: "Affine") -> "Affine":
        offset = self.scale * first.offset + self.offset
        return Affine(first.x, self.scale * first.scale, offset, self.steps + first.steps)

    def along(self, axis: int) -> tuple[Array, Array] | None:
        """A scale and an offset for each index of an axis, counted from the end, if they vary along no other."""
        count = self.x.info.shape[axis]
        fits = all(a.size == 1 or (a.ndim >= -axis and a.size == a.shape[axis]) for a in (self.scale, self.offset))
        if not fits or not isinstance(count, int):
            return None
        return np.broadcast_to(self.scale.ravel(), count), np.broadcast_to(self.offset.ravel(), count)


def _step(layer: Layer) -> Affine | None:
    """What a layer computes in front of its fused activation, if that is affine."""
    op, (x, *others) = layer.descriptor, layer.inputs
    if is_swapped := isinstance(op, Binary) and x.info.value is not None:
        x, others = others[0], [x]
    values = [t.info.value for t in others if t.info.value is not None and is_float32(t)]
    if len(values) < len(others) or not is_float32(x) or x.info.shape != layer.outputs[0].info.shape:
        return None
    if values[0].size > max(values[0].shape, default=1):
        return None
    with np.errstate(all="ignore"):
        if isinstance(op, d.BatchNormalizationQueueDescriptor):
            shape = (-1,) + (1,) * (x.info.rank - 1 - op.channel_axis(x.info.rank))
            mean, variance, beta, gamma = (value.astype(float).reshape(shape) for value in values)
            scale = gamma / np.sqrt(variance + op.eps)
            found = scale, beta - mean * scale
        else:
            value = values[0].astype(float)
            forms = {"add": (_ONE, value), "mul": (value, _ZERO)}
            forms |= {"sub": (-_ONE, value)} if is_swapped else {"sub": (_ONE, -value), "div": (1 / value, _ZERO)}
            if (operation := op.parameters["operation"]) not in forms:
                return None
            found = forms[operation]
    step = Affine(x, np.asarray(found[0]), np.asarray(found[1]))
    return step if step.is_tame() else None


def _chain(graph: Sweep, last: Affine) -> Affine:
    """Extends a step back over others. It never starts with a new sum, which may be exact and then cancel."""
    best = chain = last
    while chain.steps < _LONGEST_CHAIN and (layer := graph.maker(chain.x, *_KINDS)):
        if getattr(layer.descriptor, "fused_activation", "none") != "none" or (step := _step(layer)) is None:
            break
        if not (chain := chain.after(step)).is_tame():
            break
        if not step.shifts or (abs(step.scale) != 1).any():
            best = chain
    return best


@RULES.on(*_KINDS)
def _fold(graph: Sweep, op: Any, layer: Layer) -> Result:
    if (step := _step(layer)) is None:
        return None
    y, activation = layer.outputs[0].info, getattr(op, "fused_activation", d.FusedActivation.NONE)
    if (dot := graph.maker(step.x, *DOT_PRODUCTS)) and (inputs := _with_result(dot, step)):
        return graph.redo(dot, inputs, y, bias_enabled=None, fused_activation=activation)
    if activation != "none" or not graph.may_round:
        return None
    chain = _chain(graph, step)
    if chain.steps <= chain.scales + chain.shifts:
        return None
    x = graph.add(MUL, [chain.x, floats(chain.scale)], y) if chain.scales else chain.x
    return graph.add(ADD, [x, floats(chain.offset)], y) if chain.shifts else x


def _bias(layer: Layer) -> Array | None:
    """A dot product's bias, or None if that is no constant."""
    value = layer.inputs[2].info.value if len(layer.inputs) > 2 else _ZERO
    return None if value is None else value.ravel()


def _with_result(dot: Layer, step: Affine) -> list[Tensor] | None:
    """The inputs with which a dot product also takes the step."""
    op: Any = dot.descriptor
    (x, weights), bias, pair = dot.inputs[:2], _bias(dot), step.along(channel_axis(dot))
    if op.fused_activation != "none" or not is_float32(x) or bias is None or pair is None:
        return None
    scale, offset = pair
    if step.scales:
        if weights.info.value is None or not is_float32(weights):
            return None
        shape = (-1,) + (1,) * (weights.info.rank - 1 - op.weight_order[0])
        if (scaled := _times(weights.info.value, scale.reshape(shape))) is None:
            return None
        weights = floats(scaled)
    return [x, weights, floats(bias * scale + offset)]


def _times(weights: Array, factors: Array) -> Array | None:
    with np.errstate(all="ignore"):
        product: Array = weights * factors.astype(np.float32)
    return product if np.isfinite(product).all() else None


@RULES.on(*DOT_PRODUCTS)
def _fold_input(graph: Sweep, op: Any, layer: Layer) -> Result:
    x, weights, *others = layer.inputs
    if not graph.maker(x, *_KINDS) or weights.info.value is None or not is_float32(weights):
        return None
    chain, order, bias = _chain(graph, Affine(x, _ONE, _ZERO, 0)), op.weight_order, _bias(layer)
    if not chain.scales or bias is None or (pair := chain.along(channel_axis(layer))) is None:
        return None
    value = weights.info.value.transpose(order)
    is_dense, filters, depth = value.ndim == 2, len(value), value.shape[-1]
    if is_dense and len(pair[0]) != depth:
        return None
    scale, offset = (
        row.reshape(-1, *(1,) * (value.ndim - 2), depth).repeat(filters * depth // len(row), 0) for row in pair
    )
    x = chain.x
    if chain.shifts and (is_dense or _reads_no_padding(op, layer)):
        others = [floats(bias + (value * offset).reshape(filters, -1).sum(1))]
    elif chain.shifts:  # The pads must stay zero, so the shift stays in front.
        with np.errstate(all="ignore"):
            shift = chain.offset / chain.scale
        if not abs(shift).max() < _MOST_SCALE:
            return None
        x = graph.add(ADD, [x, floats(shift)], x.info)
    if (scaled := _times(value, scale)) is None:
        return None
    inputs = [x, floats(scaled.transpose(inverse(order))), *others]
    return graph.redo(layer, inputs, layer.outputs[0].info, bias_enabled=None)


def _reads_no_padding(op: Any, layer: Layer) -> bool:
    if isinstance(op, d.TransposeConvolution2dQueueDescriptor):
        return False
    return all(window.before == window.after == 0 for window in op.windows(layer.input_infos))


@RULES.on(Binary)
def _factor_gate(graph: Sweep, op: Any, layer: Layer) -> Result:
    """`x + x * gate` is `x * (1 + gate)`, which saves a pass where the gate is broadcast."""
    if not is_plain(layer, "add") or not is_float32(layer.outputs[0]):
        return None
    for x, other in (layer.inputs, layer.inputs[::-1]):
        if (product := graph.maker(other, Binary)) and is_plain(product, "mul") and x in product.inputs:
            gate = product.inputs[product.inputs[0] is x]
            if gate.info.shape != x.info.shape == other.info.shape and gate.info.value is None and graph.may_round:
                return graph.redo(product, [x, graph.add(ADD, [gate, floats(1)], gate.info)], other.info)
    return None
