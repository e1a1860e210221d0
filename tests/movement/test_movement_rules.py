"""What the rules of the data-moving operators infer, reject and require of dynamic dims."""

import itertools

import numpy as np
import pytest

import nnworkloads as nw
from nnworkloads.shapes.dims import substitute

A, B, C, N = map(nw.Dim, "abcn")
FAR = 2**63 - 1


def floats(*shape):
    return nw.TensorInfo(shape, "float32")


def indices(values):
    return nw.TensorInfo.constant(np.array(values, "int32"))


def found(op, inputs, outputs=None, severity="error"):
    outputs = outputs or [nw.TensorInfo(None, inputs[0].dtype if inputs else "int32")]
    return {f.code for f in op.check(nw.WorkloadInfo(inputs, outputs)).findings if f.severity == severity}


@pytest.mark.parametrize(
    ("begin", "size", "inputs", "outputs", "code"),
    [
        ((0, 1), (2, 2), [floats(2, 3)] * 2, [floats(2, 2)], "input-count"),
        ((0, 1), (2, 2), [floats(2, 3)], [floats(2, 2)] * 2, "output-count"),
        ((0, 1), (2, 2), [floats(2, 3)], [nw.TensorInfo((2, 2), "int32")], "type-mismatch"),
        ((0, 1), (2, 2), [floats(2, 3)], [floats(2, 2, 1)], "output-shape"),
        ((0, 1), (2, 2), [floats(2, 3)], [floats(2, 1)], "output-shape"),
        ((0,), (2, 2), [floats(2, 3)], [floats(2, 2)], "parameter-length"),
        ((0, 1), (2, 2, 1), [floats(2, 3)], [floats(2, 2)], "parameter-length"),
        ((0, 2), (2, 2), [floats(2, 3)], [floats(2, 2)], "out-of-bounds"),
        ((0, 4294967295), (2, 2), [floats(2, 3)], [floats(2, 2)], "out-of-bounds"),
        ((0, -1), (2, 2), [floats(2, 3)], [floats(2, 2)], "parameter"),
        ((0, 1), (2, -1), [floats(2, 3)], [floats(2, 2)], "parameter"),
    ],
)
def test_slice_rejects(begin, size, inputs, outputs, code):
    op = nw.SliceQueueDescriptor(begin=begin, size=size)
    assert found(op, inputs, outputs) == {code}
    with pytest.raises(nw.InvalidArgumentError):
        op.Validate(nw.WorkloadInfo(inputs, outputs))


def test_rank_five_is_beyond_a_limit_and_no_error():
    x = floats(1, 3, 10, 10, 85)
    for op in (
        nw.SliceQueueDescriptor(begin=(0, 0, 0, 0, 2), size=(1, 3, 10, 10, 2)),
        nw.StridedSliceQueueDescriptor(begin=(0, 0, 0, 0, 2), end=(1, 3, 10, 10, 4)),
    ):
        info = nw.WorkloadInfo([x], [floats(1, 3, 10, 10, 2)])
        op.validate(info, limits=False)
        assert found(op, [x], severity="limit") == {"rank"}


@pytest.mark.parametrize(
    ("op", "inputs", "shape"),
    [
        (nw.GatherQueueDescriptor(), [floats(3, 384, 4, 144, 32), indices(2)], (384, 4, 144, 32)),
        (nw.ConcatQueueDescriptor(axis=-1), [floats(A, B, C)] * 2, (A, B, 2 * C)),
        (nw.ConcatQueueDescriptor(), [floats(5, 2), floats(N, 2)], (N + 5, 2)),
        (nw.ReshapeQueueDescriptor(target_shape=(-1, 6)), [floats(A, B, 2, 3)], (A * B, 6)),
        (nw.ReshapeQueueDescriptor(target_shape=(A, -1, 6)), [floats(A * B, 6)], (A, B, 6)),
        (nw.ReshapeQueueDescriptor(target_shape=(0, -1), zero_copies=True), [floats(A, 2, 3)], (A, 6)),
        (nw.StridedSliceQueueDescriptor(begin=(1, 0), end=(FAR, -1)), [floats(A, B)], (A - 1, B - 1)),
        (nw.StridedSliceQueueDescriptor(begin=(-1,), end=(-FAR,), stride=(-1,)), [floats(A)], (A,)),
        (nw.StridedSliceQueueDescriptor(begin=(0,), end=(A,)), [floats(A + B)], (A,)),
        (nw.TransposeQueueDescriptor(dim_mappings=(2, 0, 1)), [floats(A, B, C)], (C, A, B)),
        (nw.PermuteQueueDescriptor(dim_mappings=(2, 0, 1)), [floats(A, B, C)], (B, C, A)),
        (nw.RangeQueueDescriptor(start=2, limit=N + 2), [], (N,)),
        (nw.FillQueueDescriptor(value=1), [indices([2, 3])], (2, 3)),
    ],
)
def test_inferred_shape(op, inputs, shape):
    assert op.infer(inputs)[0].shape == shape


@pytest.mark.parametrize(
    ("op", "inputs", "code"),
    [
        (nw.StridedSliceQueueDescriptor(begin=(0,), end=(1,), stride=(0,)), [floats(3)], "parameter"),
        (nw.StridedSliceQueueDescriptor(begin=(3,), end=(4,), shrink_axis_mask=1), [floats(3)], "out-of-bounds"),
        (nw.ChannelShuffleQueueDescriptor(num_groups=2), [floats(3)], "divisibility"),
        (nw.SplitterQueueDescriptor(sizes=(1, 1)), [floats(3)], "shape-mismatch"),
        (nw.ConcatQueueDescriptor(axis=1), [floats(2, 3), floats(3, 3)], "shape-mismatch"),
        (nw.ConcatQueueDescriptor(axis=2), [floats(2, 3)], "axis"),
        (nw.ReshapeQueueDescriptor(target_shape=(4, -1)), [floats(2, 3)], "element-count"),
        (nw.TransposeQueueDescriptor(dim_mappings=(0, 0)), [floats(2, 2)], "parameter"),
        (nw.PadQueueDescriptor(pad_list=[(3, 0)], padding_mode="reflect"), [floats(3)], "out-of-bounds"),
        (nw.PadQueueDescriptor(pad_list=[(1, 0)], pad_value=300), [nw.TensorInfo((3,), "qasymm_u8")], "parameter"),
        (nw.BroadcastToQueueDescriptor(broadcast_to_shape=(1,)), [floats(3)], "broadcast"),
        (nw.SpaceToDepthQueueDescriptor(block_size=2), [floats(1, 4, 3, 1)], "divisibility"),
        (nw.GatherQueueDescriptor(), [floats(3), indices([3])], "out-of-bounds"),
        (nw.GatherQueueDescriptor(), [floats(3), indices([-1])], "out-of-bounds"),
        (nw.GatherQueueDescriptor(negative_indices=True), [floats(3), indices([-4])], "out-of-bounds"),
        (nw.GatherNdQueueDescriptor(), [floats(9, 3), indices([[8, 3]])], "out-of-bounds"),
        (nw.RangeQueueDescriptor(limit=2**31 + 1), [], "parameter"),
    ],
)
def test_error(op, inputs, code):
    assert found(op, inputs) == {code}


@pytest.mark.parametrize(
    ("op", "inputs", "works"),
    [
        (nw.SliceQueueDescriptor(begin=(16,), size=(4,)), [floats(N)], lambda n: n >= 20),
        (nw.GatherQueueDescriptor(negative_indices=True), [floats(N), indices([2, -5])], lambda n: n >= 5),
        (nw.ReshapeQueueDescriptor(target_shape=(-1, 4)), [floats(N, 6)], lambda n: n % 2 == 0),
        (nw.PadQueueDescriptor(pad_list=[(0, 3)], padding_mode="reflect"), [floats(N)], lambda n: n > 3),
        (nw.UnstackQueueDescriptor(), [floats(N, 2)], lambda n: n == 1),
        (nw.BroadcastToQueueDescriptor(broadcast_to_shape=(4,)), [floats(N)], lambda n: n in (1, 4)),
        (
            nw.SpaceToBatchNdQueueDescriptor(block_shape=(3,), pad_list=[(1, 0)]),
            [floats(1, N, 2)],
            lambda n: n % 3 == 2,
        ),
    ],
)
def test_condition(op, inputs, works):
    report = op.check(nw.WorkloadInfo(inputs, [nw.TensorInfo(None, "float32")]))
    assert report.verdict == "conditional"
    assert [n for n in range(1, 30) if report.holds_for({"n": n})] == list(filter(works, range(1, 30)))


@pytest.mark.parametrize("stride", [1, 2, -1, -3])
def test_symbolic_strided_slice_is_pythons_at_every_size(stride):
    ends = [None, 0, 2, -1, -3, FAR, -FAR, A, -A, A - 3, N - 2]
    for begin, end in itertools.product(ends, ends):
        given = {"begin": [0 if begin is None else begin], "end": [0 if end is None else end], "stride": [stride]}
        op = nw.StridedSliceQueueDescriptor(**given, begin_mask=begin is None, end_mask=end is None)
        (cut,) = op.cuts((N,))
        for a, n in itertools.product((1, 3, 7), (1, 2, 5)):
            sizes = {"a": a, "n": n}
            expected = range(n)[substitute(begin, sizes) : substitute(end, sizes) : stride]
            assert substitute(cut.length, sizes) == len(expected), (op, sizes)
            assert not expected or substitute(cut.start, sizes) == expected[0], (op, sizes)


def test_transposing_moves_the_quantised_axis():
    weights = nw.TensorInfo((2, 3, 4), "int8", scale=[1, 2], axis=0)
    assert nw.TransposeQueueDescriptor(dim_mappings=(1, 2, 0)).infer([weights])[0].quantization.axis == 2


def test_plumbing_is_validated_and_only_copies_run():
    nw.MapQueueDescriptor().validate(nw.WorkloadInfo([floats(2)], []))
    assert found(nw.MemSyncQueueDescriptor(), [floats(2)], [floats(2)]) == {"output-count"}
    assert found(nw.MemCopyQueueDescriptor(), [floats(2, 3)], [floats(7)]) == {"element-count"}
    assert found(nw.MergeQueueDescriptor(), [floats(2), floats(3)]) == {"shape-mismatch"}
    x = np.arange(3, dtype="float32")
    assert nw.dispatch(nw.DebugQueueDescriptor(), [x], backends=["CpuRef"])[0].tolist() == [0, 1, 2]
    with pytest.raises(nw.UnsupportedError, match="Merge"):
        nw.dispatch(nw.MergeQueueDescriptor(), [x, x], backends=["CpuRef"])


@pytest.mark.parametrize(
    ("op", "position", "rest"),
    [
        (nw.GatherQueueDescriptor(), [3], []),
        (nw.GatherQueueDescriptor(), [-1], []),
        (nw.GatherQueueDescriptor(negative_indices=True), [-4], []),
        (nw.GatherNdQueueDescriptor(), [[3]], []),
        (nw.GatherElementsQueueDescriptor(), [3], []),
        (nw.ScatterNdQueueDescriptor(), [[-1]], [np.zeros(1, "float32")]),
        (nw.DynamicSliceQueueDescriptor(size=(2,)), [2], []),
        (nw.ReverseV2QueueDescriptor(), [1], []),
    ],
)
def test_a_bad_position_at_run_time_is_an_error(op, position, rest):
    arrays = [np.zeros(3, "float32"), np.array(position, "int32"), *rest]
    builder = nw.GraphBuilder()
    inputs = [builder.input(f"x{at}", nw.TensorInfo(x.shape, x.dtype)) for at, x in enumerate(arrays)]
    session = nw.compile(builder.build(builder.add(op, *inputs)), ["CpuRef"])
    with pytest.raises(nw.InvalidArgumentError, match=op.name):
        session.run(arrays)
