"""Turns the keys of a support table's rule into constraints. Each gives the check, the reason and the docs."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any

from attrs import frozen

from nnworkloads.descriptors.findings import printable
from nnworkloads.dispatch.expressions import ATTRIBUTES, Scope, among, ordered, parse, truth
from nnworkloads.errors import Error, FormatError, suggest
from nnworkloads.shapes.conditions import Truth, all_of
from nnworkloads.shapes.dtypes import DataType
from nnworkloads.shapes.tensor import TensorInfo, format_shape

# The shorthands of a rule, as the port and the property that they constrain.
SHORTHANDS = {"types": ("input", "type"), "ranks": ("input", "rank")}
_PROPERTIES = ("type", "rank", "shape", "size", "constant", "per_axis", "axis", "scales", "zero_points")


@frozen
class Constraint:
    text: str
    test: Callable[[Scope], Truth]
    values: Callable[[Scope], list[Any]] | None = None  # What was tested, to be shown in the reason.

    def holds(self, scope: Scope) -> Truth:
        try:
            return self.test(scope)
        except (Error, LookupError, TypeError, AttributeError, ValueError, ArithmeticError):
            return False  # What a table cannot judge, such as an axis that this rank lacks, is not supported.

    def reason(self, scope: Scope) -> str:
        if self.values is None:
            return self.text
        shown = [format_shape(value[:8]) if isinstance(value, tuple) else str(value) for value in self.values(scope)]
        return f"{self.text}, not {' and '.join(dict.fromkeys(shown))}"


def expect(value: Any, kind: Any, what: str) -> Any:
    if not isinstance(value, kind):
        wanted = {list: "a list", dict: "a table", str: "text", bool: "true or false"}.get(kind, "a number")
        raise FormatError(f"{what} must be {wanted}, not {value!r}")
    return value


def number(what: str, value: Any) -> Any:
    return expect(value, int | float, what)


def known_keys(table: Any, keys: Collection[str], what: str) -> dict[str, Any]:
    for key in expect(table, dict, what):
        if key not in keys:
            raise FormatError(f"{what} has no key {key!r}; {suggest(key, keys)}")
    return dict(table)


def on_port(port: str, properties: Any) -> Iterator[Constraint]:
    """Constraints on a port, or on every tensor if that is "all". One that a layer does not have is no obstacle."""

    def tensors(scope: Scope) -> list[TensorInfo]:
        found = (*scope["inputs"], *scope["outputs"]) if port == "all" else scope.get(port)
        return [] if found is None else list(found) if isinstance(found, tuple) else [found]

    owner = "each tensor" if port == "all" else port
    for name, allowed in known_keys(properties, _PROPERTIES, f"port {port}").items():
        read, convert = ATTRIBUTES[name], DataType if name == "type" else partial(number, name)
        subject = f"the {name.replace('_', ' ')} of {owner}"
        constraint = _allowing(subject, allowed, convert, lambda scope, read=read: list(map(read, tensors(scope))))  # type: ignore[misc]
        if isinstance(allowed, bool):
            text = f"{owner} must {'' if allowed else 'not '}be {'quantised per axis' if name == 'per_axis' else name}"
            constraint = Constraint(text, constraint.test)
        yield constraint


def on_parameter(name: str, allowed: Any, convert: Callable[[Any], Any]) -> Constraint:
    return _allowing(name, allowed, convert, lambda scope: [scope[name]])


def on_expression(entry: Any, names: Collection[str]) -> Constraint:
    fields = {"that": entry} if isinstance(entry, str) else known_keys(entry, ("that", "reason"), "a requirement")
    expression = parse(that := expect(fields.get("that"), str, "`that`"), names)
    reason = expect(fields.get("reason", f"it needs {that}"), str, "`reason`")
    return Constraint(printable(" ".join(reason.split())), lambda scope: truth(expression(scope)))


def _allowing(
    subject: str, allowed: Any, convert: Callable[[Any], Any], read: Callable[[Scope], list[Any]]
) -> Constraint:
    """`allowed` is one value, a list of them, or a range. A tuple of values must have each in the set."""
    if isinstance(allowed, Mapping):
        limits = known_keys(allowed, ("min", "max"), f"the range of {subject}")
        low, high = (number(end, limits[end]) if end in limits else None for end in ("min", "max"))
        text = f"at most {high}" if low is None else f"at least {low}" if high is None else f"in {low}..{high}"

        def admits(value: Any) -> Truth:
            return all_of(low is None or ordered(low, value), high is None or ordered(value, high))
    else:
        options = tuple(map(convert, allowed if isinstance(allowed, list) else [allowed]))
        text = printable(" or ".join(map(str, options)))

        def admits(value: Any) -> Truth:
            return among(value, options)

    def each(value: Any) -> Truth:
        return all_of(*map(each, dict.fromkeys(value))) if isinstance(value, tuple | list) else admits(value)

    return Constraint(
        f"{subject} must be {text}",
        lambda scope: each(read(scope)),
        lambda scope: [value for value in read(scope) if _fails(each, value)],
    )


def _fails(test: Callable[[Any], Truth], value: Any) -> bool:
    return Constraint("", test).holds(value) is not True
