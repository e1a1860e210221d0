"""The expressions of a support table: a small part of Python, interpreted here, so a table can never run code."""

import ast
import operator
from collections.abc import Callable, Collection, Mapping
from functools import reduce
from typing import Any

from nnworkloads.errors import FormatError, suggest
from nnworkloads.shapes.conditions import Condition, Truth, all_of, any_of, at_most, equal, negate
from nnworkloads.shapes.dims import Dim, maximum, minimum, product
from nnworkloads.shapes.tensor import TensorInfo

Scope = Mapping[str, Any]
Expression = Callable[[Scope], Any]

_MAX_LENGTH = 1000
_MAX_LOOPS = 2
_MAX_BITS = 256

ATTRIBUTES: dict[str, Callable[[TensorInfo], Any]] = {
    "shape": lambda t: t.shape,
    "rank": lambda t: t.rank,
    "size": lambda t: t.size,
    "type": lambda t: t.dtype,
    "constant": lambda t: t.value is not None,
    "min_value": lambda t: _value(t).min().item(),
    "max_value": lambda t: _value(t).max().item(),
    "quantized": lambda t: t.quantization is not None,
    "quantization": lambda t: t.quantization,
    "per_axis": lambda t: t.is_per_axis,
    "axis": lambda t: t.quantization and t.quantization.axis,
    "scale": lambda t: t.scale,
    "zero_point": lambda t: t.zero_point,
    "scales": lambda t: t.quantization.scales if t.quantization else (),
    "zero_points": lambda t: t.quantization.zero_points if t.quantization else (),
}


def _value(tensor: TensorInfo) -> Any:
    return tensor.value


def truth(value: Any) -> Truth:
    return value if isinstance(value, Condition) else negate(equal(value, 0)) if isinstance(value, Dim) else bool(value)


def same(a: Any, b: Any) -> Truth:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all_of(*map(same, a, b))
    return equal(a, b) if isinstance(a, Dim) or isinstance(b, Dim) else bool(a == b)


def ordered(a: Any, b: Any) -> Truth:
    return at_most(a, b) if isinstance(a, Dim) or isinstance(b, Dim) else bool(a <= b)


def among(value: Any, options: Any) -> Truth:
    return any_of(*(same(value, option) for option in options))


def _extreme(plain: Any, symbolic: Any) -> Callable[..., Any]:
    def pick(a: Any, b: Any) -> Any:
        return symbolic(a, b) if isinstance(a, Dim) or isinstance(b, Dim) else plain(a, b)

    return lambda *values: reduce(pick, values[0] if len(values) == 1 else values)


def _number(value: Any) -> Any:
    if not isinstance(value, int | float | Dim):
        raise TypeError(f"{value!r} is not a number")
    if isinstance(value, int) and value.bit_length() > _MAX_BITS:
        raise OverflowError("the number is too large")
    return value


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "all": lambda values: all_of(*map(truth, values)),
    "any": lambda values: any_of(*map(truth, values)),
    "min": _extreme(min, minimum),
    "max": _extreme(max, maximum),
    "prod": lambda values: product(tuple(map(_number, values))),
    "sum": sum,
    "len": len,
    "abs": abs,
}
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Truth]] = {
    ast.Eq: same,
    ast.Is: same,
    ast.NotEq: lambda a, b: negate(same(a, b)),
    ast.IsNot: lambda a, b: negate(same(a, b)),
    ast.LtE: ordered,
    ast.GtE: lambda a, b: ordered(b, a),
    ast.Lt: lambda a, b: negate(ordered(b, a)),
    ast.Gt: lambda a, b: negate(ordered(a, b)),
    ast.In: among,
    ast.NotIn: lambda a, b: negate(among(a, b)),
}


def parse(text: str, names: Collection[str]) -> Expression:
    """A function of a scope that has these names. Sizes may be dims, and then a truth may be a condition."""
    if len(text) > _MAX_LENGTH:
        raise FormatError(f"an expression has at most {_MAX_LENGTH} characters")
    try:
        return _compile(ast.parse(" ".join(text.split()), mode="eval").body, frozenset(names), 0)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise FormatError(f"{text!r} is not an expression") from None


def _compile(node: ast.expr | None, names: frozenset[str], loops: int) -> Expression:
    def part(child: ast.expr | None) -> Expression:
        return _compile(child, names, loops)

    match node:
        case None:
            return lambda scope: None
        case ast.Constant(value):
            return lambda scope: value
        case ast.Name(name):
            if name not in names:
                raise FormatError(f"there is no parameter or port {name!r}; {suggest(name, sorted(names))}")
            return lambda scope: scope.get(name)
        case ast.Attribute(owner, attribute):
            if attribute not in ATTRIBUTES:
                raise FormatError(f"a tensor has no {attribute!r}; {suggest(attribute, ATTRIBUTES)}")
            return _call(ATTRIBUTES[attribute], part(owner))
        case ast.Tuple(items) | ast.List(items) | ast.Set(items):
            return _call(lambda *values: values, *map(part, items))
        case ast.Subscript(owner, index):
            return _call(operator.getitem, part(owner), part(index))
        case ast.Slice(start, stop, step):
            return _call(slice, part(start), part(stop), part(step))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            return _call(_FUNCTIONS[name], *map(part, arguments))
        case ast.UnaryOp(ast.Not(), operand):
            return _call(lambda value: negate(truth(value)), part(operand))
        case ast.UnaryOp(ast.USub(), operand):
            return _call(operator.neg, part(operand))
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            return _call(lambda a, b: _ARITHMETIC[type(op)](_number(a), _number(b)), part(left), part(right))
        case ast.Compare(first, ops, others):
            tests = [_COMPARISONS[type(op)] for op in ops]
            return _call(
                lambda *v: all_of(*(f(a, b) for f, a, b in zip(tests, v, v[1:]))), *map(part, [first, *others])
            )
        case ast.BoolOp(op, operands):
            return _connective(isinstance(op, ast.Or), list(map(part, operands)))
        case ast.IfExp(test, body, otherwise):
            when, then, else_ = part(test), part(body), part(otherwise)
            return lambda scope: then(scope) if when(scope) else else_(scope)
        case ast.GeneratorExp(item, [ast.comprehension(ast.Name(name), over, ifs)]) if loops < _MAX_LOOPS:
            values = _compile(over, names, loops + 1)  # A chain of loops could square a number without end.
            each, *filters = (_compile(child, names | {name}, loops + 1) for child in (item, *ifs))
            return lambda scope: tuple(
                each(inner)
                for value in values(scope)
                for inner in [{**scope, name: value}]
                if all(f(inner) for f in filters)
            )
    raise FormatError(f"{ast.unparse(node)!r} is not allowed in an expression")


def _call(function: Callable[..., Any], *arguments: Expression) -> Expression:
    return lambda scope: function(*[argument(scope) for argument in arguments])


def _connective(is_or: bool, operands: list[Expression]) -> Expression:
    def evaluate(scope: Scope) -> Truth:
        truths = []
        for operand in operands:
            truths.append(truth(operand(scope)))
            if truths[-1] is is_or:
                return is_or
        return any_of(*truths) if is_or else all_of(*truths)

    return evaluate
