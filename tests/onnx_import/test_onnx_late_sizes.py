"""Sizes that data decides, against ONNX Runtime."""

import numpy as np
import pytest

import nnworkloads as nw
from nnworkloads.conformance.layerwise import compare_layers
from tests.onnx_import.tiny import assert_matches_runtime, floats, load, model

CONSTANTS = {
    "zero": 0,
    "two": 2,
    "twos": [2],
    "first": [0],
    "second": [1],
    "last": [-1],
    "half": np.float32(0.5),
    "w": floats(6, 2),
}
BRANCHES = "then_branch = t () => (a) { a = Concat<axis = 0>(x, x) }, else_branch = e () => (b) { b = Abs(x) }"


def sized(body):
    return model(f"g (float[n, 6] x, int64[1] k) => (y) {{ {body} }}", **CONSTANTS)


def feeds(*counts):
    return [{"x": floats(rows, 6) - abs(count) // 5 * 9, "k": np.array([count])} for rows in (2, 4) for count in counts]


@pytest.mark.parametrize(
    ("body", "counts"),
    [
        ("m = Greater(x, half) y = NonZero(m)", (0, 5)),
        (
            "m = Greater(x, half) p = NonZero(m) t = Transpose(p) g = GatherND(x, t) e = Exp(g) y = ScatterND(x, t, e)",
            (0, 5),
        ),
        (
            "r = ReduceMax<axes = [1], keepdims = 0>(x) m = Greater(r, half)"
            " c = Compress<axis = 0>(x, m) y = MatMul(c, w)",
            (0, 5),
        ),
        ("s = Squeeze(k) y = Range(zero, s, two)", (-3, 0, 5, 6)),
        ("s = Squeeze(k) f = Cast<to = 1>(s) d = Neg(half) y = Range(f, half, d)", (-3, 4)),
        ("y = Slice(x, second, k, second)", (-9, -2, 0, 4, 2**62)),
        ("y = Slice(x, k, last, second, twos)", (-9, -2, 1)),
        ("s = Concat<axis = 0>(k, last) y = Reshape(x, s)", (0, 1, 3)),
        ("y, i = TopK(x, k)", (1, 6)),
        (
            "c = ConstantOfShape(k) s = Concat<axis = 0>(k, second) t = Tile(x, s) u = Shape(t) y = Expand(half, u)",
            (1, 3),
        ),
        (f"c = Less(k, two) i = If<{BRANCHES}>(c) s = Shape(i) o = ConstantOfShape(s) y = Add(o, i)", (1, 2)),
    ],
)
@pytest.mark.parametrize("backends", [["CpuRef"], None], ids=["CpuRef", "default"])
def test_the_rest_of_the_model_runs_at_the_sizes_found(body, counts, backends):
    assert_matches_runtime(sized(body), *feeds(*counts), backends=backends)


def test_branches_whose_shapes_agree_only_at_some_sizes():
    branches = "then_branch = t () => (a) { a = Transpose(x) }, else_branch = e () => (b) { b = Abs(x) }"
    proto = sized(f"c = Less(k, two) i = If<{branches}>(c) y = Neg(i)")
    assert_matches_runtime(proto, *({"x": floats(rows, 6), "k": np.array([1])} for rows in (6, 2)))


def test_positions_that_are_counted_with_non_zero_are_known_before_a_run():
    ones = "s = Shape<end = 1>(x) o = ConstantOfShape<value = int64[1] {1}>(s)"
    proto = sized(f"{ones} p = NonZero(o) t = Transpose(p) q = Squeeze(t, second) y = Gather(w, q)")
    assert list(map(str, nw.check(load(proto)).conditions)) == ["n <= 6"]
    assert_matches_runtime(proto, *feeds(0))


def test_what_does_not_depend_on_late_sizes_is_still_proved():
    report = nw.check(load(sized("t, i = TopK(x, k) r = Transpose(t) y = MatMul(r, w)")))
    assert list(map(str, report.conditions)) == ["n == 6"]
    (note,) = (finding for finding in report.findings if finding.code is nw.Code.NOT_VALIDATED)
    assert (note.layer, note.message) == ("t", "only a run can tell whether t#0 <= 6")
    (error,) = nw.check(load(sized("t, i = TopK(x, k) y = MatMul(w, w)"))).errors
    assert error.layer == "y"


@pytest.mark.parametrize(("count", "message"), [(7, "TopK"), (-1, "comes to -1")])
def test_a_run_refuses_sizes_that_do_not_work(count, message):
    session = nw.compile(load(sized("y, i = TopK(x, k)")), ["CpuRef"])
    with pytest.raises(nw.InvalidArgumentError, match=message):
        session.run(feeds(count)[0])


def test_the_layers_after_a_late_size_are_surveyed_and_compared():
    graph = load(sized("t, i = TopK<axis = 0>(x, k) y = MatMul(t, w)"))
    (layer,) = nw.check_target(graph, "CpuAcc.xnnpack").layers
    assert [inner.layer for inner in layer.branches[0]] == ["t", "y"]
    assert [row.layer for row in compare_layers(graph, feeds(2)[0], "CpuAcc")] == ["t", "y"]
