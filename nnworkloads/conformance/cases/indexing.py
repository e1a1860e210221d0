"""Operators that read or write at positions that another tensor gives."""

import math
from collections.abc import Sequence

import numpy as np

import nnworkloads as nw
from nnworkloads.conformance.cases.data import ANYTHING, FINITE, Values
from nnworkloads.conformance.cases.series import EVERY_TYPE, generator
from nnworkloads.conformance.cases.sketch import Sketch
from nnworkloads.shapes.dtypes import NUMBERS, Array, DataType


def _index_type(draw: Sketch) -> DataType:
    return draw.pick("index type", (DataType.INT32, DataType.INT64), (4, 1))


def _indices(draw: Sketch, shape: Sequence[int], extents: int | Sequence[int], negative: bool = False) -> nw.Tensor:
    """Indices below the extents, which run along the last axis. Both ends of the range are common."""

    def make(label: str) -> Array:
        noise = draw.noise(label, math.prod(shape)).reshape(shape)
        least = -np.asarray(extents) * negative
        indices = np.floor(least + (noise * 1.2 - 0.1) * (extents - least))
        return np.asarray(np.clip(indices, least, np.subtract(extents, 1)))

    return draw.made("indices", make, _index_type(draw), constant=draw.flag("constant indices", 0.4))


def _index_shape(draw: Sketch, most_rank: int = 2) -> list[int]:
    return [draw.integer("index count", 1, 6) for _ in range(draw.pick("index rank", range(most_rank + 1), (1, 4, 2)))]


@generator(nw.GatherQueueDescriptor, EVERY_TYPE, weight=2)
def _gather(draw: Sketch) -> None:
    shape, negative = draw.shape(1, 4, budget=draw.budget() // 2), draw.flag("negative indices", 0.15)
    axis = draw.axis(len(shape))
    batch = draw.integer("batch dims", 0, axis % len(shape)) if draw.flag("batched", 0.3) else 0
    x, indices = draw.tensor("x", shape), _indices(draw, shape[:batch] + _index_shape(draw), shape[axis], negative)
    draw.keeping(nw.GatherQueueDescriptor(axis=axis, batch_dims=batch, negative_indices=negative), x, indices)


@generator(nw.EmbeddingLookupQueueDescriptor, nw.QUANTIZED, weight=0.4)
def _embedding_lookup(draw: Sketch) -> None:
    shape = [draw.size("rows", 300), draw.size("columns", 70)]
    scales = (draw.noise("scales", shape[0]) + 0.5) / 64
    quantization = nw.Quantization(scales, 0, 0) if draw.flag("scale for each row") else nw.Quantization(scales[0])
    table = draw.tensor("table", shape, quantization=quantization, constant=True)
    indices = draw.made("indices", lambda label: draw.noise(label, 9) * shape[0], DataType.INT32)
    draw.keeping(nw.EmbeddingLookupQueueDescriptor(), table, indices)


@generator(nw.GatherNdQueueDescriptor, EVERY_TYPE)
def _gather_nd(draw: Sketch) -> None:
    shape, negative = draw.shape(1, 4, budget=draw.budget() // 4), draw.flag("negative indices", 0.15)
    batch = int(len(shape) > 1 and draw.flag("batched", 0.15))
    length = draw.integer("axes addressed", 1, len(shape) - batch)
    x = draw.tensor("x", shape)
    indices = _indices(draw, [*shape[:batch], *_index_shape(draw), length], shape[batch : batch + length], negative)
    draw.keeping(nw.GatherNdQueueDescriptor(batch_dims=batch, negative_indices=negative), x, indices)


@generator(nw.GatherElementsQueueDescriptor, EVERY_TYPE, weight=0.4)
def _gather_elements(draw: Sketch) -> None:
    shape, negative = draw.shape(1, 4, budget=400), draw.flag("negative indices", 0.3)
    axis = draw.axis(len(shape))
    picked = [size - draw.integer("fewer", 0, min(size - 1, 1)) for size in shape]
    picked[axis] = draw.integer("index count", 1, 6)
    x, indices = draw.tensor("x", shape), _indices(draw, picked, shape[axis], negative)
    draw.keeping(nw.GatherElementsQueueDescriptor(axis=axis, negative_indices=negative), x, indices)


@generator(nw.ScatterNdQueueDescriptor, EVERY_TYPE, ["update"], weight=0.4)
@generator(nw.ScatterNdQueueDescriptor, NUMBERS, {"add": 2, "sub": 1, "max": 1, "min": 1, "mul": 1}, weight=0.2)
def _scatter(draw: Sketch) -> None:
    function = nw.ScatterNdFunction(draw.variant)
    values = ANYTHING if function == "update" else Values((1, 4), share_of_bits=0.3)
    shape, by_element = draw.shape(1, 4, budget=400), draw.flag("by element", 0.2)
    length = 1 if by_element else draw.integer("axes addressed", 1, len(shape))
    places = math.prod(shape[:length])
    count = min(draw.integer("updates", 1, 6), places)
    updated, negative = [count, *shape[length:]], draw.flag("negative indices", 0.15)
    axis = draw.integer("axis", 0, len(shape) - 1) if by_element else 0
    whole, updated = ([*sizes[1 : axis + 1], sizes[0], *sizes[axis + 1 :]] for sizes in (shape, updated))

    def make(label: str) -> Array:
        # Which of two updates to one place wins is not defined, so only sums and extremes repeat a place.
        flat = np.argsort(draw.noise(label, places), kind="stable")[:count]
        flat[-1] = flat[0] if function in ("add", "max", "min") and draw.flag("repeated") else flat[-1]
        positions = np.stack(np.unravel_index(flat, shape[:length]), axis=-1)
        positions[::2] -= np.multiply(shape[:length], negative)
        if by_element:
            return np.broadcast_to(positions.reshape([-1 if a == axis else 1 for a in range(len(shape))]), updated)
        return positions

    from_zeros = function == "add" and draw.flag("from zeros")  # TFLite's form.
    if from_zeros:
        x, updates = draw.constant("shape", whole, DataType.INT32), draw.tensor("updates", updated, values)
    else:
        x = draw.tensor("x", whole, values)
        updates = draw.like("updates", x, updated, values)
    op = nw.ScatterNdQueueDescriptor(
        function=function, input_enabled=not from_zeros, axis_enabled=by_element, axis=axis, negative_indices=negative
    )
    draw.keeping(op, x, draw.made("indices", make, DataType.INT32, draw.flag("constant indices")), updates)


@generator(nw.DynamicUpdateSliceQueueDescriptor, EVERY_TYPE, weight=0.4)
def _dynamic_update_slice(draw: Sketch) -> None:
    shape = draw.shape(1, 4)
    x = draw.tensor("x", shape)
    update = draw.like("update", x, [draw.integer("update size", 1, size) for size in shape])
    start = draw.made("start", lambda label: [draw.integer(label, -1, size) for size in shape], _index_type(draw))
    draw.keeping(nw.DynamicUpdateSliceQueueDescriptor(), x, update, start)


@generator(nw.OneHotQueueDescriptor, EVERY_TYPE, weight=0.4)
def _one_hot(draw: Sketch) -> None:
    shape, depth = _index_shape(draw), draw.size("depth", 40)
    indices = draw.made(
        "indices", lambda label: draw.noise(label, math.prod(shape)).reshape(shape) * (depth + 4) - 2, _index_type(draw)
    )
    on = draw.tensor("on", [], FINITE, constant=draw.flag("constant on"))
    op = nw.OneHotQueueDescriptor(
        depth=depth, axis=draw.axis(len(shape) + 1), negative_indices=draw.flag("negative", 0.2)
    )
    draw.keeping(op, indices, on, draw.like("off", on, [], FINITE))


@generator(nw.TriluQueueDescriptor, EVERY_TYPE, weight=0.3)
def _trilu(draw: Sketch) -> None:
    op = nw.TriluQueueDescriptor(upper=draw.flag("upper"), k=draw.pick("diagonal", (0, 1, -1, 3, -2, 100)))
    draw.keeping(op, draw.tensor("x", draw.shape(2, 4)))


@generator(nw.ReverseSequenceQueueDescriptor, EVERY_TYPE, weight=0.3)
def _reverse_sequence(draw: Sketch) -> None:
    shape = draw.shape(2, 4, budget=400)
    batch, sequence = draw.permutation("axes", len(shape))[:2]
    x = draw.tensor("x", shape)
    lengths = draw.made(
        "lengths", lambda label: draw.noise(label, shape[batch]) * (shape[sequence] + 1), _index_type(draw)
    )
    draw.keeping(nw.ReverseSequenceQueueDescriptor(sequence_axis=sequence, batch_axis=batch), x, lengths)
