import pytest

from nnworkloads.shapes.conditions import any_of, at_most, broadcast_size, equal
from nnworkloads.shapes.dims import Dim, ceil_div, maximum, minimum
from nnworkloads.shapes.proofs import example, implies, nearest, solve

a, b, c, h, w = map(Dim, "abchw")


def pyramid(size):
    """What a feature pyramid needs: each of three levels is added to the next coarser one, doubled."""
    top = ceil_div(size, 32)
    for stride in (16, 8, 4):
        top, needs = broadcast_size(ceil_div(size, stride), 2 * top)
        yield needs


@pytest.mark.parametrize(
    ("conditions", "texts"),
    [
        (pyramid(h), ["h % 32 in {0, 29, 30, 31} or h <= 4"]),
        ([*pyramid(h), at_most(5, h)], ["h % 32 in {0, 29, 30, 31}"]),
        ([broadcast_size(a, minimum(a, 512))[1]], ["a <= 512"]),
        ([at_most(3, h), at_most(7, h), at_most(h, 99), at_most(3, h)], ["7 <= h <= 99"]),
        ([equal(a % 2, 0), equal(a % 3, 0)], ["a % 6 == 0"]),
        ([equal(a * (a + 1) % 2, 0)], []),
        ([at_most(3, h), at_most(3, w), at_most(1, (h - 2) * (w - 2))], ["h >= 3", "w >= 3"]),
        ([at_most(a, b), at_most(b, c), at_most(a, c)], ["a <= b", "b <= c"]),
        ([equal(a, b), broadcast_size(a, b)[1], at_most(5, a), at_most(4, b)], ["a >= 5", "a == b"]),
        ([equal(b * h * w, 49 * b * (h // 7) * (w // 7))], ["h % 7 == 0", "w % 7 == 0"]),
        ([equal((h // 32) * (h // 32), 49)], ["224 <= h <= 255"]),
        ([any_of(equal(a, b), equal(c, minimum(c, 512)))], ["a == b or c <= 512"]),
        ([at_most(a, 512), equal(2 * b, 3 * minimum(a, 512))], ["a <= 512", "3*a == 2*b"]),
        ([equal(12 % a, 0)], ["a in {1, 2, 3, 4, 6, 12}"]),
        ([equal(a, 3), equal(a * b % 2, 0)], ["a == 3", "b % 2 == 0"]),
        ([equal(h * w, 196)], ["h*w == 196"]),
        ([at_most(8, h), at_most(8, w), equal((h // 8) * (w // 8), 1)], ["8 <= h <= 15", "8 <= w <= 15"]),
        ([equal(2 * h * w % 3, 0), at_most(3, h * w)], ["(h*w) % 3 == 0"]),
    ],
)
def test_conditions_are_simplified(conditions, texts):
    solution = solve(list(conditions))
    assert list(map(str, solution.conditions)) == texts
    assert not solution.refutations


def remarks(*conditions):
    return [(refutation.index, refutation.remark) for refutation in solve(conditions).refutations]


def test_a_declared_range_that_fails_is_refuted():
    assert remarks(at_most(80, Dim("seq", 1, 512))) == [(0, "fails at seq=1 (declared 1..512); holds for seq >= 80")]
    assert remarks(at_most(Dim("seq", min=4), 512)) == [(0, "fails at seq=513 (declared 4..); holds for seq <= 512")]
    assert remarks(*pyramid(Dim("h", 32, 256))) == [
        (0, "fails at h=33 (declared 32..256); holds for h % 32 in {0, 29, 30, 31}; nearest: 32, 61")
    ]


def test_independent_faults_are_reported_and_echoes_are_not():
    seq = Dim("seq", 1, 512)
    solution = solve([at_most(80, seq), at_most(90, seq), at_most(seq, 300), at_most(2, Dim("n", 1, 4))])
    assert [(r.index, r.sizes) for r in solution.refutations] == [(0, {"seq": 1}), (2, {"seq": 301}), (3, {"n": 1})]


@pytest.mark.parametrize(
    "conditions",
    [
        [at_most(80, a), at_most(a, 40)],
        [equal(a % 2, 0), equal(a % 4, 1)],
        [equal(a, b), at_most(5, b), at_most(a, 3)],
        [equal(a, b), equal(a % 2, 0), equal(b % 2, 1)],
        [at_most(a + 1, b), at_most(b, c), at_most(c, a)],
        [equal(a * a, 2)],
        [at_most(2, a), at_most(2, b), equal(a * b, 97)],
    ],
)
def test_conditions_that_hold_at_no_size_are_refuted(conditions):
    (refutation,) = solve(conditions).refutations
    assert refutation.index == len(conditions) - 1 and "no size works" in refutation.remark
    assert not conditions[-1].holds(refutation.sizes)
    assert example(conditions, {}) is None


def test_a_declared_range_is_blamed_only_if_no_other_size_saves_it():
    n = Dim("n", 1, 20)
    assert remarks(equal(n, b)) == remarks(at_most(n, b), at_most(b, 20)) == []
    assert solve([at_most(n, b), at_most(b, 10)]).refutations[0].sizes["n"] > 10
    assert solve([equal(n, 2 * b)]).refutations[0].sizes["n"] % 2 == 1


def test_implication():
    assert implies([equal(h % 32, 0)], at_most(32, h))
    assert not implies([equal(h % 32, 0)], at_most(33, h))


def test_huge_ranges_are_searched_without_listing_them():
    (refutation,) = solve([at_most(Dim("a", 1, 2**62) * Dim("b", 1, 2**62), 2**100)]).refutations
    assert refutation.sizes["a"] * refutation.sizes["b"] > 2**100


def test_a_long_chain_of_strides_is_inverted():
    size, conditions = h, []
    for _ in range(200):
        conditions.append(at_most(3, size))
        size = (size - 3) // 2 + 1
    assert solve(conditions).conditions == (at_most(2**201 - 1, h),)
    assert example(conditions, {}) == {"h": 2**201 - 1}


def test_nearest_sizes_ignore_the_faults_of_other_dims():
    conditions = [*pyramid(h), *pyramid(w)]
    assert nearest(conditions, {"h": 100, "w": 100}, "h") == (96, 125)
    assert nearest([at_most(a, 512)], {"a": 10**12}, "a") == (512,)
    assert nearest([equal(a, 2 * b)], {"a": 5}, "a") == (4, 6)


def test_examples_are_near():
    assert example(list(pyramid(h)), {"b": Dim("b", max=8)}, near=100) == {"b": 8, "h": 96}
    assert example([equal((h // 16) * (w // 16), 196)], {}) == {"h": 224, "w": 224}
    assert example([equal(a, 1000 * b + 1)], {}) == {"a": 1001, "b": 1}


def test_what_a_clamp_leaves_unchanged_is_a_bound():
    n = Dim("n")
    assert str(equal(8 * n, 8 * minimum(n, 10**9))) == "n <= 1000000000"
    assert str(at_most(maximum(n, 7), n + 2)) == "n >= 5"
    assert equal(a, minimum(a, b)) == at_most(a, b)
    assert at_most(minimum(a, b), a) is True
