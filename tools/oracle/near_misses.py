"""Changes one thing in a workload."""

import math
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from random import Random
from typing import Any

import attrs

import nnworkloads as nw
from nnworkloads.shapes.dtypes import ARMNN_TYPES
from tools.oracle.workload import Workload

_TYPES = [*nw.DataType, *sorted(ARMNN_TYPES) * 3]
_FLOATS = (0.0, -1.0, 0.5, 1.5, math.inf, math.nan)
_EXTREMES = (2**31 - 1, 2**32 - 1)
# For a parameter that was left out. The descriptor refuses those of the wrong type.
_GUESSES = (0, 1, 2, 3, (), (1,), (2, 2), (0, 1, 2), "float32", "int32", "int64", "qasymm_s8")


def near_miss(random: Random, workload: Workload) -> Workload:
    """Half of the time the outputs follow the change, since only a workload that we accept can be wrongly accepted."""
    while True:
        with suppress(nw.InvalidArgumentError):
            changed = random.choice(_CHANGES)(random, workload)
            if random.random() < 0.5 and changed.outputs == workload.outputs:
                with suppress(nw.ValidationError):
                    changed = Workload.inferred(changed.op, *changed.inputs)
            if changed != workload:
                return changed


def _one_parameter(random: Random, workload: Workload) -> Workload:
    if not workload.op.parameters:
        return workload
    name, value = random.choice(list(workload.op.parameters.items()))
    changed = None if name == "quantization" else _other_value(random, value)
    return workload._replace(op=attrs.evolve(workload.op, **{name: changed}))


def _one_tensor(random: Random, workload: Workload) -> Workload:
    def change(infos: tuple[nw.TensorInfo, ...]) -> tuple[nw.TensorInfo, ...]:
        return _other_item(random, infos, lambda info: random.choice(_TENSOR_CHANGES)(random, info))

    return _on_one_side(random, workload, change)


def _port_count(random: Random, workload: Workload) -> Workload:
    spare = random.choice(workload.inputs + workload.outputs or [nw.TensorInfo((1,), "float32")])
    return _on_one_side(random, workload, lambda infos: _other_length(random, infos, spare))


def _one_type_throughout(random: Random, workload: Workload) -> Workload:
    """Rules compare types first, so only this reaches their lists of supported types."""
    old, new = (*workload.inputs, *workload.outputs, nw.TensorInfo((), "bool"))[0].dtype, random.choice(_TYPES)
    return _throughout(workload, lambda info: _retyped(info, new) if info.dtype is old else info)


def _one_rank_throughout(random: Random, workload: Workload) -> Workload:
    grow = random.random() < 0.5
    return _throughout(workload, lambda info: info.with_shape((1, *info.shape) if grow else info.shape[1:]))


def _on_one_side(random: Random, workload: Workload, change: Callable[[Any], Any]) -> Workload:
    if random.random() < 0.65:
        return workload._replace(inputs=change(workload.inputs))
    return workload._replace(outputs=change(workload.outputs))


def _throughout(workload: Workload, change: Callable[[nw.TensorInfo], nw.TensorInfo]) -> Workload:
    return Workload(workload.op, tuple(map(change, workload.inputs)), tuple(map(change, workload.outputs)))


def _other_value(random: Random, value: Any) -> Any:
    if value is None:
        return random.choice(_GUESSES)
    if isinstance(value, bool):
        return not value
    if isinstance(value, Enum):
        return random.choice(list(type(value)))
    if isinstance(value, float):
        return random.choice(_FLOATS)
    if isinstance(value, int):
        return random.choice((value - 1, value + 1, value * 2, 0, 1, -1, -value - 1, random.choice(_EXTREMES)))
    if random.random() < 0.3:
        return _other_length(random, value, random.choice(value or [0]))
    return _other_item(random, value, lambda item: _other_value(random, item))


def _other_item(random: Random, items: tuple[Any, ...], change: Callable[[Any], Any]) -> tuple[Any, ...]:
    chosen = random.randrange(len(items) or 1)
    return tuple(change(item) if index == chosen else item for index, item in enumerate(items))


def _other_length(random: Random, items: tuple[Any, ...], spare: Any) -> tuple[Any, ...]:
    index = random.randint(0, len(items))
    return (*items[:index], spare, *items[index:]) if random.random() < 0.5 else items[:index][:-1] + items[index:]


def _other_dim(random: Random, info: nw.TensorInfo) -> nw.TensorInfo:
    return info.with_shape(_other_item(random, info.shape, lambda size: _other_value(random, size)))


def _other_rank(random: Random, info: nw.TensorInfo) -> nw.TensorInfo:
    return info.with_shape(_other_length(random, info.shape, random.choice((1, 1, 2))))


def _other_type(random: Random, info: nw.TensorInfo) -> nw.TensorInfo:
    return _retyped(info, random.choice(_TYPES))


def _retyped(info: nw.TensorInfo, dtype: nw.DataType) -> nw.TensorInfo:
    return nw.TensorInfo(info.shape, dtype, info.quantization if dtype in nw.QUANTIZED else None)


def _other_quantization(random: Random, info: nw.TensorInfo) -> nw.TensorInfo:
    old = info.quantization or nw.Quantization(1.0)
    axis = random.randrange(info.rank or 1)
    count = min(info.static_shape[axis], 64) if info.shape else 1
    scales, zero_points, axis = random.choice(
        [
            (_other_item(random, old.scales, lambda scale: scale * random.choice(_FLOATS)), old.zero_points, old.axis),
            (old.scales, _other_item(random, old.zero_points, lambda z: z + random.choice((1, -1, 300))), old.axis),
            (old.scales, old.zero_points[0] + 1, old.axis),
            (old.scales, old.zero_points, axis),
            (old.scales[:1], old.zero_points[0], None),
            (old.scales[:1] * count, 0, axis),
        ]
    )
    return nw.TensorInfo(info.shape, info.dtype, scale=scales, zero_point=zero_points, axis=axis, value=info.value)


def _other_constant(random: Random, info: nw.TensorInfo) -> nw.TensorInfo:
    """Pushes one element out of its likely range, since rules read constant indices."""
    if info.value is None or info.dtype not in ("int32", "int64") or not info.size:
        return info.with_value(None)
    value = info.value.copy()
    value.flat[random.randrange(value.size)] = random.choice((-1, 0, 1000, -1000))
    return info.with_value(value)


_TENSOR_CHANGES = (*[_other_dim, _other_rank, _other_type, _other_quantization] * 2, _other_constant)
_CHANGES = (*[_one_tensor] * 8, *[_one_parameter] * 5, _port_count, _one_type_throughout, _one_rank_throughout)
