"""The dynamic dims of a set of inputs: giving each one an identity, narrowing them, and reading their sizes."""

import operator
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np

from nnworkloads.errors import InvalidArgumentError, WrongTypeError, suggest
from nnworkloads.shapes.dims import Dim, Size, identified, is_bare, symbols
from nnworkloads.shapes.tensor import TensorInfo

DimRanges: TypeAlias = Mapping[str, int | tuple[int, int | None]]


def has_bare_dims(info: TensorInfo) -> bool:
    return not info.is_static and any(map(is_bare, info.shape))


def identify(name: str, info: TensorInfo) -> TensorInfo:
    """Makes each bare dim the unknown `name[axis]`, so that no two are taken for the same size."""
    if not has_bare_dims(info):
        return info
    return info.with_shape(identified(size, f"{name}[{axis}]") for axis, size in enumerate(info.shape))


def dims_of(infos: Iterable[TensorInfo]) -> dict[str, Dim]:
    """Each dim by its key. One name is one size, so it gets all the bounds that were declared for it."""
    found: dict[str, Dim] = {}
    for info in infos:
        for size in () if info.is_static else info.shape:
            for key, dim in symbols(size).items():
                known = found.setdefault(key, dim)
                if dim.declared and dim is not known:
                    found[key] = _narrowed(known, *_declared(dim))
    return found


def keys_of(inputs: Mapping[str, TensorInfo]) -> dict[str, Size]:
    """What each dim key stands for: the names, and `<input>[<axis>]` for every axis."""
    axes = {f"{name}[{axis}]": size for name, info in inputs.items() for axis, size in enumerate(info.shape)}
    return {**dims_of(inputs.values()), **axes}


def look_up(key: str, keys: Mapping[str, Size]) -> Size:
    if key not in keys:
        dynamic = [name for name, size in keys.items() if isinstance(size, Dim)]
        raise InvalidArgumentError(f"there is no dim {key!r}; {suggest(key, dynamic)}")
    return keys[key]


def narrow(inputs: Mapping[str, TensorInfo], ranges: DimRanges) -> dict[str, Size]:
    """What each dim of the inputs becomes under the sizes and ranges that the user declared."""
    if not isinstance(ranges, Mapping):
        raise WrongTypeError(f"dims is a mapping from dim keys to sizes or (min, max), not {ranges!r}")
    keys, dims = keys_of(inputs), dims_of(inputs.values())
    fixed = set()
    for key, wanted in ranges.items():
        size = look_up(key, keys)
        low, high = _as_range(key, wanted)
        if isinstance(size, Dim) and size.key is not None:
            dims[size.key] = _narrowed(dims[size.key], low, high)
            if low == high:
                fixed.add(size.key)
        elif (low, high) != (size, size):
            raise InvalidArgumentError(f"dim {key!r} is fixed at {size} in the model, and cannot be {wanted}")
    return {key: dim.min if key in fixed else dim for key, dim in dims.items()}


def _as_range(key: str, wanted: int | tuple[int, int | None]) -> tuple[int, int | None]:
    try:
        low, high = wanted if isinstance(wanted, tuple | list | np.ndarray) else (wanted, wanted)
        return operator.index(low), None if high is None else operator.index(high)
    except (TypeError, ValueError):
        raise InvalidArgumentError(f"dim {key!r} takes an int or (min, max), not {wanted!r}") from None


def _declared(dim: Dim) -> tuple[int | None, int | None]:
    return (dim.min, dim.max) if dim.declared else (None, None)


def _narrowed(dim: Dim, low: int | None, high: int | None) -> Dim:
    old_low, old_high = _declared(dim)
    low = max((bound for bound in (low, old_low) if bound is not None), default=None)
    high = min((bound for bound in (high, old_high) if bound is not None), default=None)
    return (Dim.from_model if dim.is_named else Dim.at)(str(dim.key), low, high)
