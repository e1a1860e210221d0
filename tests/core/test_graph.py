import numpy as np
import pytest

import nnworkloads as nw
from tests.core.graphs import ADD, NEG, chain, floats


def test_a_finding_names_the_layer_the_tensor_and_a_failing_size():
    builder = nw.GraphBuilder()
    x = builder.input("features", floats(1, nw.Dim("seq", min=1, max=512), 384))
    crop = builder.add(nw.SliceQueueDescriptor(begin=(0, 16, 0), size=(1, 64, 384)), x, name="crop")
    assert str(nw.check(builder.build(crop)).findings[0]).splitlines() == [
        'error[out-of-bounds] layer 0 "crop" (Slice), input "features" float32[1, seq, 384]',
        "  axis 1: begin 16 + size 64 = 80 exceeds seq",
        "  fails at seq=1 (declared 1..512); holds for seq >= 80",
    ]


def test_independent_faults_are_all_reported_and_none_echoes():
    builder = nw.GraphBuilder()
    a, b = builder.input("a", floats(2)), builder.input("b", floats(3))
    first = builder.add(NEG, builder.add(ADD, a, b, name="first"))
    second = builder.add(nw.ReshapeQueueDescriptor(target_shape=(4,)), b, name="second")
    graph = builder.build([first, second])
    assert [finding.layer for finding in nw.check(graph).errors] == ["first", "second"]
    with pytest.raises(nw.ValidationError) as raised:
        nw.compile(graph)
    assert len(raised.value.report.errors) == 2


def test_limits_fail_only_when_asked():
    graph = chain(1, 1, 1, 1, 1, 1)
    assert (nw.check(graph).verdict, nw.check(graph, limits=True).verdict) == ("valid", "invalid")


def test_dims_are_fixed_and_bounded_by_name_or_position():
    builder = nw.GraphBuilder()
    a, b = builder.inputs({"a": floats("n", None, "m"), "b": floats("n")}, {"b[0]": (2, 4), "a[1]": 7, "m": 3})
    assert (a.info.shape[1:], a.info.shape[0].max, b.info.shape[0].min) == ((7, 3), 4, 2)
    assert [nw.check(builder.build(a)).holds_for({"m": size}) for size in (3, 4)] == [True, False]


@pytest.mark.parametrize(
    ("dims", "message"),
    [({"hieght": 1}, "did you mean 'height'"), ({"x[1]": 4}, "fixed at 3"), ({"height": "big"}, "an int or")],
)
def test_bad_dims_are_named(dims, message):
    with pytest.raises(nw.InvalidArgumentError, match=message):
        nw.GraphBuilder().inputs({"x": floats("height", 3)}, dims)


def test_a_later_input_cannot_narrow_a_dim_that_is_in_use():
    builder = nw.GraphBuilder()
    builder.input("a", floats("n"))
    with pytest.raises(nw.InvalidArgumentError, match="first input"):
        builder.input("b", floats(nw.Dim("n", max=4)))


def test_constants_are_copied_and_never_truncated():
    builder, values = nw.GraphBuilder(), np.ones(2, np.float32)
    constant = builder.constant(values)
    values[0] = 5
    assert constant.info.value.tolist() == [1, 1]
    with pytest.raises(nw.InvalidArgumentError, match="do not fit"):
        builder.constant([300], "uint8")


def test_a_tensor_of_another_builder_is_refused():
    with pytest.raises(nw.InvalidArgumentError, match="this builder"):
        nw.GraphBuilder().add(NEG, chain(2).inputs[0])


def test_names_cannot_steer_a_terminal():
    builder = nw.GraphBuilder()
    x = builder.input("\x1b[2J", floats(nw.Dim.from_model("\x1b]0;", 1, 2)))
    text = str(nw.check(builder.build(builder.add(nw.SliceQueueDescriptor(begin=(0,), size=(3,)), x, name="a\nb\x07"))))
    assert all(line.isprintable() for line in text.split("\n"))
    assert '"a\\nb\\x07"' in text


def test_a_range_that_is_too_small_throughout_is_reported_and_not_raised():
    builder, n = nw.GraphBuilder(), nw.Dim("n", min=1, max=2)
    cropped = builder.add(nw.SliceQueueDescriptor(begin=(0,), size=(n - 3,)), builder.input("x", floats(n)))
    report = nw.check(builder.build(builder.add_layer(nw.SplitterQueueDescriptor(count=3), [cropped])))
    assert "Slice" in {error.operator for error in report.errors}


def test_a_long_chain_needs_no_recursion():
    graph = chain(2, names=map(str, range(5000)))
    assert nw.compile(graph, ["CpuRef"]).run(np.ones(2, np.float32))["y"].tolist() == [1, 1]
