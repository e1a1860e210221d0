import gc
import sys
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from types import MappingProxyType

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnworkloads as nw
from nnworkloads.dispatch.session import CACHED_PLANS
from tests.core.graphs import ADD, MUL, NEG, Picky, accumulator, chain, floats, ramp


def backends_of(session):
    return [place.backend for place in session.placement]


def test_a_fallback_says_where_and_why():
    session = nw.compile(chain(2), [Picky("npu", "ac"), "CpuRef"], rewrite=False)
    assert backends_of(session) == ["npu", "CpuRef.numpy", "npu"]
    assert session.placement[1].declined == {"npu": "b is not on its list"}
    assert session.run({"x": ramp(2)})["y"].tolist() == [0, -1]


def test_the_users_list_is_the_whole_list():
    with pytest.raises(nw.UnsupportedError, match=r'"b" \(ElementwiseUnary\):\n  npu: b is not on its list'):
        nw.compile(chain(2), [Picky("npu", "ac")], rewrite=False)


def test_a_part_that_fails_to_compile_moves_on():
    npu = Picky("npu", "ac", breaks_on="c")
    session = nw.compile(chain(2), [npu, "CpuRef"], rewrite=False)
    assert (backends_of(session), npu.compiled) == (["npu", "CpuRef.numpy", "CpuRef.numpy"], [["a"]])
    assert "failed to compile: RuntimeError: out of SRAM" in session.placement[2].declined["npu"]
    with pytest.raises(nw.BackendError, match="out of SRAM"):
        nw.compile(chain(2), [Picky("npu", "abc", breaks_on="c")], rewrite=False)


def test_a_layer_can_be_pinned():
    session = nw.compile(chain(2), [Picky("npu", "abc")], pin={"b": "CpuRef"})
    assert backends_of(session) == ["npu", "CpuRef.numpy", "npu"]
    with pytest.raises(nw.UnsupportedError, match="not on its list"):
        nw.compile(chain(2), ["CpuRef"], pin={"b": Picky("npu", "")})
    with pytest.raises(nw.InvalidArgumentError, match="no layer 'd'"):
        nw.compile(chain(2), pin={"d": "CpuRef"})


@pytest.mark.parametrize("result", [[], [np.zeros(3, np.float32)], [np.zeros(2)], None])
def test_a_malformed_result_is_the_backends_failure(result):
    class Careless(Picky):
        def compile(self, graph, options):
            return lambda x: result

    with pytest.raises(nw.BackendError, match="npu failed to run"):
        nw.compile(chain(2), [Careless("npu", "abc")]).run(ramp(2))


def test_a_backends_views_reach_neither_the_caller_nor_the_next_backend():
    device = np.zeros((3, 2), np.float32)

    class Mapped(Picky):
        def compile(self, graph, options):
            return lambda x: [np.negative(x, out=device.T)]

    session = nw.compile(chain(2, 3, names="a"), [Mapped("npu", "a")])
    first = session.run(ramp(2, 3))["y"]
    session.run(ramp(2, 3) + 1)
    assert first.flags.c_contiguous
    np.testing.assert_array_equal(first, -ramp(2, 3))


@pytest.mark.parametrize(
    ("members", "reason"),
    [
        ({"declines": lambda self, layer: True}, "gave no reason"),
        ({"declines": lambda self, layer: iter(["too hot"])}, "too hot"),
        ({"declines": lambda self, layer: sys.exit(3)}, "SystemExit: 3"),
        ({"compile": lambda self, graph, options: None}, "None in place of a function"),
        ({"__hash__": None}, "hashable"),
    ],
)
def test_a_careless_backend_is_passed_over(members, reason):
    (place,) = nw.compile(chain(2, names="a"), [type("Npu", (Picky,), members)("npu", "a"), "CpuRef"]).placement
    assert place.backend == "CpuRef.numpy"
    assert reason in place.declined["npu"]


def test_two_backends_cannot_share_an_id():
    with pytest.raises(nw.InvalidArgumentError, match="two backends have the id 'npu'"):
        nw.compile(chain(2), [Picky("npu", "a"), Picky("npu", "bc")])


def test_a_kernel_that_no_graph_would_reach_is_refused():
    with pytest.raises(nw.BackendError, match="ElementwiseBinary"):

        class Adder(nw.KernelBackend):
            kernels = MappingProxyType({nw.AdditionQueueDescriptor: lambda layer: np.add})


def branching():
    builder = nw.GraphBuilder()
    op = nw.IfQueueDescriptor(then_branch=chain(2, names="a"), else_branch=chain(2, names="b"))
    flag, x = builder.input("flag", nw.TensorInfo((), "bool")), builder.input("x", floats(2))
    return builder.build(builder.add(op, flag, x, name="if"))


@pytest.mark.parametrize("name", ["if", "a"])
def test_a_pin_reaches_into_a_branch(name):
    session = nw.compile(branching(), [Picky("npu", "ab")], pin={name: "CpuRef"})
    session.run([np.array(True), ramp(2)])
    assert session.placement[0].inner[0].backend == "CpuRef.numpy"


def test_the_placement_has_the_layers_of_the_branch_taken():
    session = nw.compile(branching(), [Picky("npu", "a"), "CpuRef"])
    for flag, expected in ((True, ("a", "npu", [])), (False, ("b", "CpuRef.numpy", ["npu"]))):
        session.run([np.array(flag), ramp(2)])
        (inner,) = session.placement[0].inner
        assert (inner.layer, inner.backend, list(inner.declined)) == expected


@settings(deadline=None, max_examples=150)
@given(st.data())
def test_partitions_are_acyclic_and_change_no_result(data):
    builder = nw.GraphBuilder()
    tensors = [builder.input("x", floats(3))]
    for number in range(data.draw(st.integers(1, 14))):
        op = data.draw(st.sampled_from([ADD, MUL, NEG]))
        operands = [data.draw(st.sampled_from(tensors)) for _ in range(1 if op is NEG else 2)]
        tensors.append(builder.add(op, *operands, name=str(number)))
    outputs = data.draw(st.lists(st.sampled_from(tensors), min_size=1, max_size=4))
    graph = builder.build({f"y{number}": tensor for number, tensor in enumerate(outputs)})
    subsets = st.sets(st.sampled_from([layer.name for layer in graph.layers]))
    order = [Picky(id, data.draw(subsets), breaks_on=list(data.draw(subsets))[:1]) for id in ("one", "two")]

    session = nw.compile(graph, [*order, "CpuRef"], rewrite=False)

    ready = set(graph.inputs)
    for part in session.plan.parts:
        assert ready.issuperset(part.graph.inputs)
        ready.update(part.graph.outputs)
    owners = [part.backend for part in session.plan.parts]
    assert all(first is not second for first, second in pairwise(owners))
    x = np.array([0.5, -1, 0.25], np.float32)
    np.testing.assert_equal(session.run(x), nw.compile(graph, ["CpuRef"], rewrite=False).run(x))


def test_interleaved_branches_make_the_largest_subgraphs():
    builder = nw.GraphBuilder()
    x = builder.input("x", floats(2))
    ends = [builder.add(NEG, builder.add(NEG, x, name=f"cpu{n}"), name=f"npu{n}") for n in range(3)]
    npu = Picky("npu", ["npu0", "npu1", "npu2"])
    nw.compile(builder.build(ends), [npu, "CpuRef"], rewrite=False)
    assert npu.compiled == [["npu0", "npu1", "npu2"]]


def test_one_session_runs_many_sizes_and_keeps_few_plans():
    builder = nw.GraphBuilder()
    a, b = (builder.input(name, floats("a", "b", "c")) for name in "xy")
    session = nw.compile(builder.build({"z": builder.add(nw.ConcatQueueDescriptor(axis=-1), a, b)}))
    plans = []
    for size in range(1, CACHED_PLANS + 5):
        x = ramp(1, 2, size)
        np.testing.assert_array_equal(session.run({"x": x, "y": -x})["z"], np.concatenate([x, -x], -1))
        plans.append(weakref.ref(session.plan))
    assert sum(plan() is not None for plan in plans) == CACHED_PLANS
    with pytest.raises(nw.InvalidArgumentError, match='c is 4 here, but 5 on "x"'):
        session.run({"x": ramp(1, 2, 5), "y": ramp(1, 2, 4)})


def test_a_refused_size_names_the_condition_and_the_nearest_sizes():
    builder = nw.GraphBuilder()
    x = builder.input("x", floats("n"))
    session = nw.compile(builder.build(builder.add(nw.ReshapeQueueDescriptor(target_shape=(-1, 4)), x)))
    with pytest.raises(nw.InvalidArgumentError, match=r"n=10: it needs n % 4 == 0; .* 8 or 12"):
        session.run(ramp(10))
    with pytest.raises(nw.InvalidArgumentError, match=r"n is 9, and must be in 1\.\.8"):
        nw.compile(chain(nw.Dim("n", max=8))).run(ramp(9))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": ramp(3, 2)}, r'"x" must be float32\[2, 3\], but its shape is \[3, 2\]'),
        ({"x": ramp(6)}, r"its shape is \[6\]"),
        ({"x": ramp(2, 3).astype(np.uint8)}, r'"x" must be float32\[2, 3\], but is uint8\[2, 3\]'),
        ({"x": np.full((2, 3), 1e300)}, "do not fit"),
        ({"x": "text"}, "must be float32"),
        ({"x": [[1], [2, 3]]}, "not an array"),
        ({"X": ramp(2, 3)}, "did you mean 'x'"),
        ({}, 'missing input "x"'),
        ([ramp(2, 3)] * 2, "takes 1 inputs"),
    ],
)
def test_a_wrong_input_is_named(inputs, message):
    with pytest.raises(nw.InvalidArgumentError, match=message):
        nw.compile(chain(2, 3)).run(inputs)


@pytest.mark.parametrize("backend", ["CpuRef", "CpuAcc"])
@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.float64),
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape),
        lambda x: np.broadcast_to(x, x.shape),
        lambda x: x.tolist(),
    ],
)
def test_arrays_work_as_people_have_them(form, backend):
    outputs = nw.compile(chain(2, 3), [backend]).run({"x": form(ramp(2, 3))})
    np.testing.assert_array_equal(outputs["y"], -ramp(2, 3))


def test_rounding_an_input_is_not_silent():
    with pytest.warns(UserWarning, match="rounded from float64 to float32"):
        nw.compile(chain(1)).run(np.array([0.1]))


@pytest.mark.parametrize("backend", ["CpuRef", "CpuAcc"])
def test_outputs_are_the_callers(backend):
    builder = nw.GraphBuilder()
    x = builder.input("x", floats(2, 2))
    flat = builder.add(nw.ReshapeQueueDescriptor(target_shape=(4,)), x)
    graph = builder.build({"same": x, "constant": builder.constant([1.0], "float32"), "flat": flat, "again": flat})
    session, given = nw.compile(graph, [backend, "CpuRef"]), ramp(2, 2)
    arrays = [given, *session.run(given).values(), *session.run(given).values()]
    assert all(array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(a, b) for index, a in enumerate(arrays) for b in arrays[:index])


def test_state_lasts_until_it_is_reset():
    session = nw.compile(accumulator())
    first = session.run(ramp(2))["y"]
    first[:] = -1
    assert session.run(ramp(2))["y"].tolist() == [10, 12]
    session.reset()
    assert session.run(ramp(2))["y"].tolist() == [10, 11]


def test_threads_share_a_session():
    session = nw.compile(chain("n", 64))
    inputs = [ramp(1 + number % 11, 64) + number for number in range(200)]
    with ThreadPoolExecutor(4) as pool:
        for x, outputs in zip(inputs, pool.map(session.run, inputs)):
            np.testing.assert_array_equal(outputs["y"], -x)


@pytest.mark.parametrize("release", ["close", "drop"])
def test_a_session_releases_what_it_holds(release):
    gc.disable()
    try:
        session = nw.compile(chain(2))
        held = weakref.ref(session.plan.parts[0].run)
        session = session.close() or session if release == "close" else None
        assert held() is None
    finally:
        gc.enable()


def test_tensors_are_freed_after_their_last_use():
    session, x = nw.compile(chain(2**18, names=map(str, range(50))), ["CpuRef"], rewrite=False), ramp(2**18)
    tracemalloc.start()
    session.run(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * x.nbytes


def test_constant_layers_are_computed_once():
    builder = nw.GraphBuilder()
    negated = builder.add(NEG, builder.constant([1, 2], "float32"), name="folded")
    graph = builder.build({"y": builder.add(ADD, builder.input("x", floats(2)), negated, name="sum")})
    session = nw.compile(graph, [Picky("npu", ["sum"])])
    assert (backends_of(session), session.run(ramp(2))["y"].tolist()) == ([None, "npu"], [-1, -1])


def test_tuning_moves_layers_off_a_slow_backend_and_says_so():
    class Slow(Picky):
        def compile(self, graph, options):
            run = super().compile(graph, options)
            return lambda x: time.sleep(0.02) or run(x)

    session = nw.compile(chain(2), [Slow("slow", "abc"), "CpuRef"], tune=True, rewrite=False)
    assert backends_of(session) == ["CpuRef.numpy"] * 3
    assert "tuning" in session.placement[0].declined["slow"]


def test_a_huge_tensor_is_refused_before_it_is_made():
    with pytest.raises(nw.Error, match=r"nw\.CAPS\.tensor_bytes"):
        nw.compile(chain(2**20, 2**20))
