"""The algebra and the solver against brute force on plain ints."""

import pickle
from itertools import product

from hypothesis import given, settings

from nnworkloads.shapes.conditions import Condition, broadcast_size
from nnworkloads.shapes.dims import Dim, bounds, substitute
from nnworkloads.shapes.proofs import example, nearest, solve
from tests.shapes.formulas import build, compute, random_condition, random_dims, random_size, randoms, sizes_of

thorough = settings(max_examples=200, deadline=None)


def points(dims):
    most = {1: 150, 2: 19, 3: 7}[len(dims)]
    return [dict(zip(dims, point)) for point in product(*(sizes_of(dim, most) for dim in dims.values()))]


def holds(truth, sizes):
    return truth.holds(sizes) if isinstance(truth, Condition) else truth


def draw_system(rng, declared=0.5):
    dims = random_dims(rng, "abc"[: rng.choice([1, 1, 2, 2, 3])], declared)
    formulas = [random_condition(rng, list(dims)) for _ in range(rng.randint(1, 5))]
    built = [(formula, build(formula, dims)) for formula in formulas]
    kept = [(formula, truth) for formula, truth in built if isinstance(truth, Condition)]
    return dims, [formula for formula, _ in kept], [truth for _, truth in kept]


@thorough
@given(randoms)
def test_an_expression_has_the_value_interval_and_text_of_its_formula(rng):
    dims = random_dims(rng, "ab")
    formula = random_size(rng, "ab", 4)
    size = build(formula, dims)
    lo, hi = bounds(size)
    text = compile(str(size), "size", "eval")
    assert pickle.loads(pickle.dumps(size)) == size
    for sizes in points(dims)[::3]:
        expected = compute(formula, sizes)
        assert substitute(size, sizes) == expected == eval(text, dict(sizes))
        assert lo <= expected and (hi is None or expected <= hi)
    assert substitute(substitute(size, {"a": sizes["a"]}), sizes) == expected


@thorough
@given(randoms)
def test_a_condition_has_the_truth_and_text_of_its_formula(rng):
    dims = random_dims(rng, "ab")
    formula = random_condition(rng, "ab")
    truth = build(formula, dims)
    text = None if ".." in str(truth) else compile(str(truth), "condition", "eval")
    for sizes in points(dims)[::2]:
        assert holds(truth, sizes) == compute(formula, sizes)
        assert text is None or eval(text, dict(sizes)) == compute(formula, sizes)


@thorough
@given(randoms)
def test_broadcasting_follows_numpy(rng):
    dims = random_dims(rng, "ab")
    formulas = [random_size(rng, "ab", rng.randint(0, 2)) for _ in range(3)]
    first, first_needs = broadcast_size(build(formulas[0], dims), build(formulas[1], dims))
    size, needs = broadcast_size(first, build(formulas[2], dims))
    for sizes in points(dims):
        values = {compute(formula, sizes) for formula in formulas} - {1}
        if min(values, default=0) >= 0:
            assert (holds(first_needs, sizes) and holds(needs, sizes)) == (len(values) < 2)
            assert len(values) > 1 or substitute(size, sizes) == min(values, default=1)


@thorough
@given(randoms)
def test_a_solution_is_exact_and_its_counterexamples_fail(rng):
    dims, formulas, conditions = draw_system(rng)
    solution = solve(conditions)
    working = [sizes for sizes in points(dims) if all(compute(formula, sizes) for formula in formulas)]
    assert working == [sizes for sizes in points(dims) if all(c.holds(sizes) for c in solution.conditions)]
    for refutation in solution.refutations:
        assert not conditions[refutation.index].holds(refutation.sizes)
        assert all(size in sizes_of(dims[key], size) for key, size in refutation.sizes.items())
        fixed = {key: size for key, size in refutation.sizes.items() if dims[key].declared}
        assert not any(fixed.items() <= sizes.items() for sizes in working)


@thorough
@given(randoms)
def test_finite_declared_bounds_are_always_decided(rng):
    dims, formulas, _ = draw_system(rng)
    dims = {key: Dim(key, dim.min, dim.min + rng.randint(0, 7)) for key, dim in dims.items()}
    conditions = [truth for formula in formulas if isinstance(truth := build(formula, dims), Condition)]
    solution = solve(conditions)
    always = all(condition.holds(sizes) for condition in conditions for sizes in points(dims))
    assert (not solution.refutations) == (not solution.conditions) == always


@thorough
@given(randoms)
def test_examples_and_nearest_sizes_work(rng):
    dims, _, conditions = draw_system(rng)
    working = [sizes for sizes in points(dims) if all(condition.holds(sizes) for condition in conditions)]
    found = example(conditions, dims, near=rng.choice([1, 6]))
    assert found is not None or not working
    if found is not None:
        assert all(condition.holds(found) for condition in conditions)
        assert all(found[key] in sizes_of(dim, found[key]) for key, dim in dims.items())
    if on_a := [condition for condition in conditions if "a" in condition.symbols]:
        sizes = rng.choice(points(dims))
        line = [n for n in sizes_of(dims["a"], 400) if all(c.holds(sizes | {"a": n}) for c in on_a)]
        expected = [n for n in line if n < sizes["a"]][-1:] + [n for n in line if n > sizes["a"]][:1]
        assert [n for n in nearest(conditions, sizes, "a") if n <= 400] == expected
