"""Turns what users pass as a parameter (lists, NumPy values, names) into the hashable type that it is declared as."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import wraps
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

from attrs import NOTHING, Attribute, fields_dict

from nnworkloads.errors import Error, InvalidArgumentError, WrongTypeError, suggest
from nnworkloads.shapes.choice import Choice
from nnworkloads.shapes.dims import Dim, Size, as_size, substitute

Converter = Callable[[Any], Any]


def with_converters(cls: type, fields: "list[Attribute[Any]]") -> "list[Attribute[Any]]":
    return [f if f.converter else f.evolve(converter=_named(cls, f.name, _converter(f.type))) for f in fields]


def explain_keywords(cls: Any) -> None:
    """Has the class say which parameter is unknown or missing, in an error of ours."""
    generated = cls.__init__

    @wraps(generated)
    def init(self: Any, *values: Any, **given: Any) -> None:
        try:
            generated(self, *values, **given)
        except TypeError:
            fields = fields_dict(cls)
            if unknown := [name for name in given if name not in fields]:
                problem = f"has no parameter {unknown[0]!r}; {suggest(unknown[0], fields)}"
            elif values:
                problem = f"takes its parameters by keyword: {', '.join(fields) or 'it has none'}"
            elif missing := [name for name, field in fields.items() if field.default is NOTHING and name not in given]:
                problem = f"needs {' and '.join(missing)}"
            else:
                raise
            raise WrongTypeError(f"{cls.__name__} {problem}") from None

    cls.__init__ = init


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
        convert = as_size if Dim in others else _converter(others[0]) if len(others) == 1 else _hashable
        return (lambda value: None if value is None else convert(value)) if NoneType in arguments else convert
    if get_origin(kind) is tuple:
        if arguments[-1] is ...:
            item = _converter(arguments[0])
            return lambda values: tuple(map(item, _items(values)))
        items = [_converter(argument) for argument in arguments]
        return lambda values: tuple(item(value) for item, value in zip(items, _items(values), strict=True))
    if isinstance(kind, type) and issubclass(kind, Choice):
        return kind
    plain: dict[Any, Converter] = {int: operator.index, float: float, bool: _flag, str: str.__str__}
    return plain.get(kind, _hashable)


def _items(values: Any) -> Iterable[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError("expected a sequence")
    return values


def _flag(value: Any) -> bool:
    if value not in (True, False):
        raise TypeError("expected True or False")
    return bool(value)


def _hashable(value: Any) -> Any:
    """For the types that have no converter, such as a vendor's `list[int]`."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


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
