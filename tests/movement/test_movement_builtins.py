"""Each data-moving builtin against LiteRT: as read, as written, and as read again."""

import numpy as np
import pytest

import nnworkloads as nw
from tests.movement.arrays import noise
from tests.tflite.raw import (
    T,
    assert_matches_litert,
    assert_same,
    const,
    fed,
    model,
    operator,
    options,
    pack,
    run_litert,
)

TYPES = {
    "float32": ("float32", {}),
    "int8": ("int8", {"scale": 0.5, "zero_point": -3}),
    "uint8": ("uint8", {"scale": 0.25, "zero_point": 100}),
    "int16": ("int16", {"scale": 0.01}),
    "int32": ("int32", {}),
    "int64": ("int64", {}),
    "bool": ("bool", {}),
}
X = object()  # Stands for one more input of the type under test.


def masks(**values):
    return options("StridedSliceOptions", **values)


# The builtin, the shape of each X, the inputs, the output shapes, the options, and the types that LiteRT lacks.
ROWS = [
    ("SLICE", (1, 4, 6), [X, [0, 1, 2], [1, -1, -1]], [(1, 3, 4)], None, ""),
    ("SLICE", (2, 3, 2, 3, 4), [X, [1, 0, 1, 1, 2], [1, 3, 1, 2, 0]], [(1, 3, 1, 2, 0)], None, ""),
    (
        "STRIDED_SLICE",
        (1, 3, 10, 10, 85),
        [X, [0, 0, 0, 0, 2], [0, 0, 0, 0, 4], [1] * 5],
        [(1, 3, 10, 10, 2)],
        masks(endMask=15),
        "",
    ),
    ("STRIDED_SLICE", (5, 7), [X, [-1, 99], [-99, 1], [-2, -1]], [(3, 5)], masks(), ""),
    ("STRIDED_SLICE", (5, 7), [X, [3, 1], [0, 5], [-1, 3]], [(5, 2)], masks(beginMask=1, endMask=1), ""),
    ("STRIDED_SLICE", (5, 7), [X, [-1, 2], [0, 3], [1, 1]], [()], masks(shrinkAxisMask=3), ""),
    (
        "STRIDED_SLICE",
        (2, 3, 4),
        [X, [0, 0, 1], [0, 0, 3], [1, 1, 1]],
        [(2, 3, 1, 2)],
        masks(ellipsisMask=1, newAxisMask=2),
        "",
    ),
    ("STRIDED_SLICE", (4, 3, 2), [X, [1], [3], [1]], [(2, 3, 2)], masks(), ""),
    ("STRIDED_SLICE", (6, 5), [X, [1, 2], [3, 2], [1, 1]], [(3, 2)], masks(offset=True), ""),
    ("STRIDED_SLICE", (6,), [X, [4], [2], [1]], [(0,)], masks(), ""),
    ("SPLIT", (2, 6), [-1, X], [(2, 2)] * 3, options("SplitOptions", numSplits=3), "bool"),
    ("SPLIT_V", (7, 2), [X, [2, -1, 1], 0], [(2, 2), (4, 2), (1, 2)], options("SplitVOptions", numSplits=3), "bool"),
    ("UNPACK", (2, 3, 4), [X], [(2, 4)] * 3, options("UnpackOptions", num=3, axis=-2), "int64"),
    ("UNPACK", (2,), [X], [()] * 2, options("UnpackOptions", num=2), "int64"),
    ("CONCATENATION", (2, 3, 2), [X, X, X], [(2, 9, 2)], options("ConcatenationOptions", axis=-2), ""),
    ("PACK", (2, 3), [X, X], [(2, 3, 2)], options("PackOptions", valuesCount=2, axis=-1), "bool"),
    ("PACK", (), [X, X], [(2,)], options("PackOptions", valuesCount=2), "bool"),
    ("RESHAPE", (2, 3, 4), [X, [-1, 6]], [(4, 6)], None, ""),
    ("RESHAPE", (2, 3, 4), [X], [(3, 8)], options("ReshapeOptions", newShape=[3, -1]), ""),
    ("RESHAPE", (1, 1), [X], [()], options("ReshapeOptions", newShape=[0]), ""),
    ("RESHAPE", (0, 4, 2), [X, [0, -1]], [(0, 8)], None, ""),
    ("SQUEEZE", (1, 3, 1, 1), [X], [(3, 1)], options("SqueezeOptions", squeezeDims=[0, -1]), ""),
    ("SQUEEZE", (1, 3, 1), [X], [(3,)], options("SqueezeOptions"), ""),
    ("EXPAND_DIMS", (2, 3), [X, -1], [(2, 3, 1)], None, ""),
    ("TRANSPOSE", (2, 3, 4, 2, 3), [X, [1, -1, 0, 3, 2]], [(3, 3, 2, 2, 4)], None, ""),
    ("PAD", (1, 2, 3, 2), [X, [[0, 0], [1, 2], [0, 1], [3, 0]]], [(1, 5, 4, 5)], None, ""),
    ("MIRROR_PAD", (3, 4), [X, [[2, 1], [0, 3]]], [(6, 7)], options("MirrorPadOptions", mode=0), "bool"),
    ("MIRROR_PAD", (3, 4), [X, [[3, 1], [0, 4]]], [(7, 8)], options("MirrorPadOptions", mode=1), "bool"),
    ("TILE", (2, 3), [X, [2, 3]], [(4, 9)], None, ""),
    ("BROADCAST_TO", (3, 1), [X, [2, 3, 4]], [(2, 3, 4)], None, ""),
    ("REVERSE_V2", (2, 3, 4), [X, [1, -1]], [(2, 3, 4)], None, ""),
    ("SPACE_TO_DEPTH", (2, 4, 6, 3), [X], [(2, 2, 3, 12)], options("SpaceToDepthOptions", blockSize=2), "bool int16"),
    ("DEPTH_TO_SPACE", (2, 1, 2, 18), [X], [(2, 3, 6, 2)], options("DepthToSpaceOptions", blockSize=3), "bool int16"),
    ("SPACE_TO_BATCH_ND", (2, 3, 5, 2), [X, [2, 3], [[1, 0], [2, 2]]], [(12, 2, 3, 2)], None, "bool"),
    ("SPACE_TO_BATCH_ND", (2, 5, 3), [X, [3], [[0, 1]]], [(6, 2, 3)], None, "bool"),
    ("BATCH_TO_SPACE_ND", (12, 2, 3, 2), [X, [2, 3], [[1, 0], [2, 2]]], [(2, 3, 5, 2)], None, "bool"),
    ("BATCH_TO_SPACE_ND", (6, 2, 3), [X, [3], [[0, 1]]], [(2, 5, 3)], None, "bool"),
    ("GATHER", (3, 4, 2), [X, [[3, 0], [1, 1]]], [(3, 2, 2, 2)], options("GatherOptions", axis=-2), ""),
    ("GATHER", (3, 4), [X, 2], [(4,)], options("GatherOptions"), ""),
    (
        "GATHER",
        (2, 3, 4, 2),
        [X, [[3, 0, 2], [1, 1, 0]]],
        [(2, 3, 3, 2)],
        options("GatherOptions", axis=2, batchDims=-1),
        "",
    ),
    ("GATHER_ND", (3, 4, 2), [X, [[2, 3], [0, 1], [2, 3]]], [(3, 2)], None, ""),
    ("EMBEDDING_LOOKUP", (5, 3), [[4, 0, 4], X], [(3, 3)], None, "uint8 int8 int16"),
    (
        "REVERSE_SEQUENCE",
        (4, 2, 3),
        [X, [4, 0, 2]],
        [(4, 2, 3)],
        options("ReverseSequenceOptions", seqDim=0, batchDim=2),
        "bool int8",
    ),
    ("ZEROS_LIKE", (2, 3), [X], [(2, 3)], None, "bool int8 uint8 int16"),
    ("MATRIX_DIAG", (2, 3), [X], [(2, 3, 3)], None, "bool int16"),
]


@pytest.mark.parametrize(("builtin", "shape", "inputs", "outputs", "table", "lacking"), ROWS, ids=[r[0] for r in ROWS])
def test_builtin(builtin, shape, inputs, outputs, table, lacking):
    for name, (dtype, scale) in TYPES.items():
        if name not in lacking.split():
            ins = [fed(noise(shape, dtype, at), **scale) if x is X else const(x) for at, x in enumerate(inputs)]
            outs = [T(size, dtype, **scale) for size in outputs]
            assert_matches_litert(builtin, ins, outs, table, tolerance=0, version=1 + (builtin == "BROADCAST_TO"))


def ints(values, dtype="int32"):
    return fed(np.array(values, dtype))


@pytest.mark.parametrize("name", ["float32", "int8", "uint8", "int16", "int64"])
@pytest.mark.parametrize("make", [const, lambda value, dtype, **scale: fed(np.array(value, dtype), **scale)])
def test_pad_with_a_value(name, make):
    dtype, scale = TYPES[name]
    inputs = [fed(noise((2, 3), dtype), **scale), const([[1, 0], [2, 1]], "int64"), make([7], dtype, **scale)]
    assert_matches_litert("PADV2", inputs, [T((3, 6), dtype, **scale)])


@pytest.mark.parametrize("scale", [0.013, 0.1, 0.37])
def test_concatenation_rescales_uint8(scale):
    every = np.arange(256, dtype="uint8")
    inputs = [fed(every, scale=scale, zero_point=77), fed(every, scale=0.2, zero_point=128)]
    output = T((512,), "uint8", scale=0.2, zero_point=128)
    assert_matches_litert("CONCATENATION", inputs, [output], options("ConcatenationOptions"))


@pytest.mark.parametrize("index_type", ["int32", "int64"])
def test_positions_given_at_run_time(index_type):
    x = fed(noise((4, 5), "float32"))
    assert_matches_litert("SLICE", [x, ints([1, 2], index_type), const([2, 3], index_type)], [T((2, 3))])
    assert_matches_litert("GATHER", [x, ints([3, 0], index_type)], [T((2, 5))], options("GatherOptions"))
    assert_matches_litert("GATHER_ND", [x, ints([[3, 4]], index_type)], [T((1,))])
    update = fed(noise((2, 2), "float32", 1))
    assert_matches_litert("DYNAMIC_UPDATE_SLICE", [x, update, ints([9, -3], index_type)], [T((4, 5))])
    for axis, shape in ((0, (3, 4)), (-1, (4, 3))):
        inputs = [ints([2, -1, 0, 3], index_type), const(3), const(5, "float32"), const(-1, "float32")]
        assert_matches_litert("ONE_HOT", inputs, [T(shape)], options("OneHotOptions", axis=axis))


def test_reverse_with_an_axis_given_at_run_time():
    assert_matches_litert("REVERSE_V2", [fed(noise((2, 3), "float32")), ints([-1])], [T((2, 3))])


@pytest.mark.parametrize("scale", [0.02, [0.1, 0.2, 0.3, 0.4, 0.5]])
def test_embedding_lookup_dequantises(scale):
    table = const(noise((5, 4), "int8"), "int8", scale=scale)
    assert_matches_litert("EMBEDDING_LOOKUP", [ints([4, 0, 2]), table], [T((3, 4))], tolerance=0)


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64", "uint8"])
def test_scattering(dtype):
    positions = ints([[1, 0], [2, 1], [1, 0]])
    assert_matches_litert("SCATTER_ND", [positions, fed(noise((3, 4), dtype)), const([3, 2, 4])], [T((3, 2, 4), dtype)])
    table = options("SparseToDenseOptions")
    for values in (fed(noise((3,), dtype)), const(9, dtype)):
        inputs = [positions, const([3, 2]), values, const(1, dtype)]
        assert_matches_litert("SPARSE_TO_DENSE", inputs, [T((3, 2), dtype)], table)


@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 4, 3)])
def test_matrix_set_diag(shape):
    assert_matches_litert(
        "MATRIX_SET_DIAG", [fed(noise(shape, "float32")), fed(noise((2, 3), "float32", 1))], [T(shape)]
    )


@pytest.mark.parametrize("name", ["float32", "int8", "int16", "int32", "int64", "bool"])
def test_fill(name):
    dtype, scale = TYPES[name]
    for value in (const(1, dtype, **scale), fed(noise((), dtype), **scale)):
        assert_matches_litert("FILL", [const([2, 3]), value], [T((2, 3), dtype, **scale)])


@pytest.mark.parametrize(
    ("bounds", "dtype", "count"),
    [((2, 11, 3), "int32", 3), ((5, -2, -2), "int64", 4), ((0.1, 2, 0.1), "float32", 19)],
)
def test_range(bounds, dtype, count):
    assert_matches_litert("RANGE", [const(bound, dtype) for bound in bounds], [T((count,), dtype)], tolerance=0)


def test_builtins_on_shapes():
    x = fed(noise((2, 3, 4), "float32"))
    assert_matches_litert("SHAPE", [x], [T((3,), "int32")], options("ShapeOptions", outType=2))
    assert_matches_litert("SHAPE", [x], [T((3,), "int64")], options("ShapeOptions", outType=4))
    assert_matches_litert("RANK", [x], [T((), "int32")])
    assert_matches_litert("BROADCAST_ARGS", [const([2, 1, 4]), const([3, 1])], [T((3,), "int32")])


def test_a_keras_reshape_gets_a_symbolic_target():
    x, shape, target, y = T((-1, -1, 6)), T((3,), "int32"), T((4,), "int32"), T((-1, -1, 2, 3))
    sizes, shrink = [T((), "int32"), T((), "int32")], masks(shrinkAxisMask=1)
    operators = [
        operator("SHAPE", [x], [shape], options("ShapeOptions", outType=2)),
        *(
            operator("STRIDED_SLICE", [shape, const([at]), const([at + 1]), const([1])], [size], shrink)
            for at, size in enumerate(sizes)
        ),
        operator("PACK", [*sizes, const(2), const(3)], [target], options("PackOptions", valuesCount=4)),
        operator("RESHAPE", [x, target], [y]),
    ]
    graph = nw.load(pack(model((operators, [x], [y]))))
    written = nw.to_tflite(graph)
    for each in (graph, nw.load(written)):
        assert each.outputs[0].info.shape == (*each.inputs[0].info.shape[:2], 2, 3)
        assert nw.check(each).verdict == "valid"
    array = noise((4, 5, 6), "float32")
    assert_same(run_litert(written, [array]), [array.reshape(4, 5, 2, 3)])
    assert_same(nw.compile(graph, ["CpuRef"]).run([array]).values(), [array.reshape(4, 5, 2, 3)])
