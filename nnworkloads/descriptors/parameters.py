"""Turns what users pass as a parameter (lists, NumPy values, names) into the hashable type that it is declared as."""

import operator
from collections.abc import Callable, Iterator, Mapping
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

from attrs import Attribute

from nnworkloads.errors import Error, InvalidArgumentError
from nnworkloads.shapes.choice import Choice
from nnworkloads.shapes.dims import Dim, Size, as_size, substitute

Converter = Callable[[Any], Any]


def with_converters(cls: type, fields: "list[Attribute[Any]]") -> "list[Attribute[Any]]":
    return [f if f.converter else f.evolve(converter=_named(cls, f.name, _converter(f.type))) for f in fields]


def _named(cls: type, name: str, convert: Converter) -> Converter:
    def converted(value: Any) -> Any:
        try:
            return convert(value)
        except (TypeError, ValueError, OverflowError, Error) as error:
            raise InvalidArgumentError(f"{cls.__name__}: {name}={value!r} does not fit: {error}") from None

    return converted


def _converter(kind: Any) -> Converter:
    arguments = get_args(kind)
    if get_origin(kind) is UnionType:
        others = [argument for argument in arguments if argument is not NoneType]
        convert = as_size if Dim in others else _converter(others[0]) if len(others) == 1 else _unchanged
        return (lambda value: None if value is None else convert(value)) if NoneType in arguments else convert
    if get_origin(kind) is tuple:
        if arguments[-1] is ...:
            item = _converter(arguments[0])
            return lambda values: tuple(map(item, _items(values)))
        items = [_converter(argument) for argument in arguments]
        return lambda values: tuple(item(value) for item, value in zip(items, _items(values), strict=True))
    if isinstance(kind, type) and issubclass(kind, Choice):
        return kind
    return {int: operator.index, float: float, bool: _flag}.get(kind, _unchanged)  # type: ignore[return-value]


def _items(values: Any) -> Iterator[Any]:
    if isinstance(values, str):
        raise TypeError("expected a sequence")
    return iter(values)


def _flag(value: Any) -> bool:
    if value not in (True, False):
        raise TypeError("expected True or False")
    return bool(value)


def _unchanged(value: Any) -> Any:
    return value


def bound(value: Any, sizes: Mapping[str, Size]) -> Any:
    """A parameter with the given dims replaced."""
    if isinstance(value, tuple):
        return tuple(bound(item, sizes) for item in value)
    return substitute(value, sizes) if isinstance(value, Dim) else value


def dims_in(value: Any) -> Iterator[Dim]:
    if isinstance(value, tuple):
        for item in value:
            yield from dims_in(item)
    elif isinstance(value, Dim):
        yield value
