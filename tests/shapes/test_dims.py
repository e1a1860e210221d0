import numpy as np
import pytest

import nnworkloads as nw
from nnworkloads.shapes import dims
from nnworkloads.shapes.conditions import all_of, any_of, at_most, broadcast_size, equal, negate
from nnworkloads.shapes.dims import Dim, anonymous, bounds, ceil_div, maximum, minimum, substitute

a, b, c, h = map(Dim, "abch")


@pytest.mark.parametrize(
    ("size", "static", "named", "unnamed", "value", "name"),
    [
        (3, True, False, False, 3, None),
        (Dim("batch"), False, True, False, None, "batch"),
        ("batch", False, True, False, None, "batch"),
        (None, False, False, True, None, None),
        (Dim(), False, False, True, None, None),
        (Dim.at("x[0]"), False, False, True, None, None),
        (2 * a, False, False, False, None, None),
    ],
)
def test_kinds(size, static, named, unnamed, value, name):
    assert (dims.is_static(size), dims.is_dynamic(size)) == (static, not static)
    assert (dims.is_named(size), dims.is_unnamed(size)) == (named, unnamed)
    assert (dims.static_value(size), dims.dim_name(size)) == (value, name)


@pytest.mark.parametrize("name", ["", "2d", "a b", "a.b", "a-b", "a\n", 3])
def test_bad_names_are_refused(name):
    with pytest.raises(nw.InvalidArgumentError, match="not a dim name"):
        Dim(name)


@pytest.mark.parametrize("given", [(-1, None), (5, 4), (None, 0), (1.5, None), (None, "8")])
def test_bad_bounds_are_refused(given):
    with pytest.raises(nw.InvalidArgumentError, match="bounds"):
        Dim("n", *given)


def test_names_from_models_stay_usable_and_stay_text():
    dim = Dim.from_model("p2o.DynamicDimension.0")
    assert str(dim + 1) == "p2o.DynamicDimension.0 + 1"
    assert substitute(dim + 1, {dim.name: 4}) == 5
    assert str(2 * Dim.from_model("a + 1")) == "2*'a + 1'"
    assert str(Dim.from_model("\x1b[2J")).isprintable()


def test_unnamed_dims_are_equal_but_never_the_same_size():
    one = Dim(min=2, max=8)
    assert one == Dim()
    assert not isinstance(equal(one, one), bool)
    assert (one - one).is_unnamed and bounds(one - one) == (-6, 6)
    placed = dims.identified(one, "x[0]")
    assert placed - placed == 0 and placed.declared
    assert anonymous(2 * placed) == Dim() and bounds(anonymous(2 * placed)) == (4, 16)
    assert anonymous(2 * a) == 2 * a


@pytest.mark.parametrize(
    ("size", "text"),
    [
        (c + c, "2*c"),
        (5 + a, "a + 5"),
        (5 - a, "5 - a"),
        (np.int64(2) * a - np.int32(1), "2*a - 1"),
        (h // 2 // 2, "h//4"),
        ((h - 1) // 2 + 1, "(h + 1)//2"),
        ((h - 3) // 2 + 1, "(h - 1)//2"),
        (ceil_div(ceil_div(h, 2), 4), "(h + 7)//8"),
        ((6 * a * b) // (6 * a), "b"),
        ((a * b + 2 * a) // (b + 2), "a"),
        ((6 * a * b) // (4 * a), "(3*b)//2"),
        ((4 * a + 6) % 2, "0"),
        (h % 8 % 4, "h % 4"),
        (2 * (h // 2) + h % 2, "h"),
        (h + -h % 7, "7*((h + 6)//7)"),
        (minimum(h, h // 2), "h//2"),
        (maximum(a, maximum(b, a)), "max(a, b)"),
        (minimum(Dim("n", max=512), 512), "n"),
    ],
)
def test_canonical_forms(size, text):
    assert str(size) == repr(size) == text


def test_a_constant_result_is_an_int():
    assert type(a + 1 - a) is int


@pytest.mark.parametrize(
    "guess", [lambda: a < 3, lambda: max(3, a), lambda: bool(a), lambda: int(a), lambda: not equal(a, 3)]
)
def test_nothing_is_guessed(guess):
    with pytest.raises(nw.InvalidArgumentError, match="size"):
        guess()


@pytest.mark.parametrize(
    "use", [lambda: equal(a, 2.5), lambda: substitute(a, {"a": 2.5}), lambda: equal(a, 2).holds({"a": 2.5})]
)
def test_a_float_is_no_size(use):
    with pytest.raises(nw.InvalidArgumentError, match="size"):
        use()


def test_division_by_zero_is_refused():
    with pytest.raises(nw.InvalidArgumentError, match="divided by zero"):
        a // 0


@pytest.mark.parametrize(
    "grow", [lambda x, i: x * (Dim(f"d{i}") + 1), lambda x, i: x // 2 * 3, lambda x, i: x // 2 * (x // 3)]
)
def test_an_oversized_expression_is_refused(grow):
    size = a
    with pytest.raises(nw.Error, match="expression terms"):
        for step in range(1000):
            size = grow(size, step)
    assert substitute(size, dict.fromkeys(dims.symbols(size), 6)) > 0 and substitute(size, {"a": b}) != size


@pytest.mark.parametrize(
    ("truth", "text"),
    [
        (at_most(1, h - 2), "h >= 3"),
        (at_most(3, (h - 3) // 2 + 1), "h >= 7"),
        (equal(minimum(a, 512), 512), "a >= 512"),
        (any_of(equal(a, 4), equal(a, 1)), "a in {1, 4}"),
        (negate(equal(a, 4)), "a != 4"),
        (equal((h + 1) % 4, 0), "h % 4 == 3"),
        (equal(6 * a * c, 3 * b * c), "2*a == b"),
        (at_most(a + 2, b), "a + 2 <= b"),
        (any_of(all_of(equal(a, b), equal(c, 1)), all_of(equal(a, b), equal(c, 4))), "a == b and c in {1, 4}"),
        (equal(2 * a, 2 * b + 1), "False"),
        (at_most(Dim("n", max=512), 512), "True"),
    ],
)
def test_conditions_are_canonical(truth, text):
    assert str(truth) == text


def test_broadcasting_an_axis():
    assert broadcast_size(a, 4) == (4, any_of(equal(a, 1), equal(a, 4)))
    assert broadcast_size(1, a) == broadcast_size(a, a) == (a, True)
    assert broadcast_size(3, 4)[1] is False
    assert broadcast_size(minimum(a, 512), a)[0] == broadcast_size(a, minimum(a, 512))[0] == a
    both, needs = broadcast_size(a, b)
    assert broadcast_size(both, a) == (both, needs)
    empty, _ = broadcast_size(Dim("a", min=0), b)
    assert substitute(empty, {"a": 0, "b": 1}) == 0
