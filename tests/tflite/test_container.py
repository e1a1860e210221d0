"""What a TFLite file has beside its operators: names, signatures, state, packed data, and faults."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import nnworkloads as nw
from tests.core.graphs import accumulator
from tests.tflite.raw import T, assert_same, const, model, operator, options, pack, reference, run_litert

X = np.array([1, -2, 3, 4], np.float32)


def addition(shape=(4,)):
    x, y = T(shape), T(shape)
    return model(([operator("ADD", [x, const([1, 2, 3, 4], "float32")], [y])], [x], [y]))


def assert_runs_like_litert(data, *runs):
    """Over several runs, so that state counts: as read, as written for LiteRT, and as read again."""
    graph = nw.load(data)
    written = nw.to_tflite(graph)
    sessions, original, rewritten = [nw.compile(graph), nw.compile(nw.load(written))], *map(reference, (data, written))
    for arrays in runs:
        expected = run_litert(data, arrays, original)
        assert_same(run_litert(written, arrays, rewritten), expected)
        for session in sessions:
            assert_same(session.run(arrays).values(), expected)
    sessions[0].reset()
    assert_same(sessions[0].run(runs[0]).values(), run_litert(data, runs[0]))
    return sessions[0]


def test_an_unmodelled_operator_is_not_validated_and_runs_on_litert():
    x, ids, y = T((4,)), const([0, 0, 1, 1]), T((2,))
    data = pack(model(([operator("SEGMENT_SUM", [x, ids], [y])], [x], [y])))
    assert [f.code for f in nw.check(nw.load(data)).findings if f.severity == "warning"] == ["not-validated"]
    session = assert_runs_like_litert(data, [X])
    assert "LiteRT" in session.placement[0].remark


def test_an_operator_that_nothing_knows_is_named():
    x, y = T((4,)), T((4,))
    graph = nw.load(pack(model(([operator("CUSTOM:Secret", [x], [y], custom=b"abc")], [x], [y]))))
    assert nw.check(graph).verdict == "valid"
    with pytest.raises(nw.UnsupportedError, match="Secret"):
        nw.compile(graph)


def test_an_output_whose_size_only_a_run_reveals():
    x, found, y = T((4,)), T((-1, 1), "int64"), T((-1, 1), "float32")
    data = pack(model(([operator("WHERE", [x], [found]), operator("CAST", [found], [y])], [x], [y])))
    assert_runs_like_litert(data, [X], [X * np.float32([0, 1, 0, 1])])
    assert nw.compile(nw.load(data)).run(0 * X)["t2"].shape == (0, 1)


def test_an_unmodelled_operator_that_crashes_litert_costs_one_error():
    x, y, ids = T((4,)), T((2,)), const([0, 0, 1, 1])
    healthy = nw.compile(nw.load(pack(model(([operator("SEGMENT_SUM", [x, ids], [y])], [x], [y])))))
    # The loop is its own body, so LiteRT runs out of stack.
    recursion = operator("WHILE", [x], [z := T((4,))], options("WhileOptions", condSubgraphIndex=1))
    condition = ([], [T((4,))], [const([True], "bool")])
    with pytest.raises(nw.Error, match="ended the process"):
        nw.compile(nw.load(pack(model(([recursion], [x], [z]), condition)))).run(X)
    assert healthy.run(X)["t2"].tolist() == [-1, 7]


def test_an_unmodelled_operator_must_give_what_it_declares():
    x, order, y = T((2, 2)), T((2,), "int32"), T((1, 4))
    graph = nw.load(pack(model(([operator("TRANSPOSE", [x, order], [y])], [x, order], [y]))))
    with pytest.raises(nw.BackendError, match=r"gave float32\[2, 2\], but the model declares float32\[1, 4\]"):
        nw.compile(graph).run([X.reshape(2, 2), [1, 0]])


def test_a_loop_keeps_its_subgraphs():
    x, y = T((1,)), T((1,))
    seen, test = T((1,)), T((1,), "bool")
    before, after = T((1,)), T((1,))
    loop = operator("WHILE", [x], [y], options("WhileOptions", condSubgraphIndex=1, bodySubgraphIndex=2))
    condition = ([operator("LESS", [seen, const([100], "float32")], [test])], [seen], [test])
    body = ([operator("MUL", [before, const([3], "float32")], [after])], [before], [after])
    assert_runs_like_litert(pack(model(([loop], [x], [y]), condition, body)), [X[:1]], [X[3:]])


def test_a_composite_is_replaced_by_its_decomposition():
    x, y, inner_x, inner_y = (T((4,)) for _ in range(4))
    composite = options("StableHLOCompositeOptions", name="acme.neg", decompositionSubgraphIndex=1)
    main = ([operator("STABLEHLO_COMPOSITE", [x], [y], composite)], [x], [y])
    graph = nw.load(pack(model(main, ([operator("NEG", [inner_x], [inner_y])], [inner_x], [inner_y]))))
    assert [layer.operator for layer in graph.layers] == ["ElementwiseUnary"]
    assert_same(nw.compile(graph).run(X).values(), [-X])


def test_resource_variables_and_call_once():
    def handle(tensor):
        return operator("VAR_HANDLE", [], [tensor], options("VarHandleOptions", container="", sharedName="total"))

    x, old, new, first, second = T((4,)), T((4,)), T((4,)), T((), "resource"), T((), "resource")
    main = [
        operator("CALL_ONCE", [], [], options("CallOnceOptions", initSubgraphIndex=1)),
        handle(first),
        operator("READ_VARIABLE", [first], [old]),
        operator("ADD", [old, x], [new]),
        operator("ASSIGN_VARIABLE", [first, new], []),
    ]
    start = [handle(second), operator("ASSIGN_VARIABLE", [second, const([5, 6, 7, 8], "float32")], [])]
    assert_runs_like_litert(pack(model((main, [x], [old, new]), (start, [], []))), [X], [X], [-X])


def test_the_variable_of_an_unmodelled_operator_is_state():
    x, hidden, y = T((1, 4)), T((1, 2), variable=True), T((1, 2))
    weights = [const(np.full(shape, 0.25), "float32") for shape in ((2, 4), (2, 2), (2,))]
    rnn = operator("RNN", [x, *weights, hidden], [y], options("RNNOptions"))
    assert_runs_like_litert(pack(model(([rnn], [x], [y]))), [X[None]], [X[None]], [X[None]])


def test_a_built_graphs_state_is_written():
    data = nw.to_tflite(accumulator())
    interpreter = reference(data)
    assert [run_litert(data, [X[:2]], interpreter)[0].tolist() for _ in range(2)] == [[11, 8], [12, 6]]


def test_signatures_choose_the_subgraph_and_name_its_inputs():
    pairs = [(T((4,)), T((4,))) for _ in range(2)]
    file = model(*(([operator(name, [x], [y])], [x], [y]) for name, (x, y) in zip(("NEG", "ABS"), pairs)))
    file.signatureDefs = [
        schema.SignatureDefT([schema.TensorMapT("audio", 0)], [schema.TensorMapT("result", 1)], key, index)
        for index, key in enumerate(("negate", "rectify"))
    ]
    assert_same(nw.compile(nw.load(pack(file))).run({"audio": X}).values(), [-X])
    assert_same(nw.compile(nw.load(pack(file), signature="rectify")).run({"t0": X}).values(), [abs(X)])
    with pytest.raises(nw.InvalidArgumentError, match="did you mean 'rectify'"):
        nw.load(pack(file), signature="rectfy")


def test_a_dynamic_batch_is_symbolic_and_can_be_fixed():
    data = pack(addition((-1, 4)))
    assert_runs_like_litert(data, [X[None]], [np.stack([X] * 7)])
    assert nw.load(data, dims={"t0[0]": 7}).outputs[0].info.shape == (7, 4)


def test_a_saved_size_is_no_requirement_but_a_wrong_one_is_found():
    for shape, verdict in (([1, 4], "valid"), ([1, 5], "invalid")):
        file = addition((-1, 4))
        file.subgraphs[0].tensors[2].shape, file.subgraphs[0].tensors[2].shapeSignature = shape, None
        assert nw.check(nw.load(pack(file))).verdict == verdict


def test_block_sparse_weights():
    stored, dense, x, y = T((4, 4), data=np.arange(1, 9, dtype=np.float32)), T((4, 4)), T((4, 4)), T((4, 4))
    file = model(([operator("DENSIFY", [stored], [dense]), operator("ADD", [x, dense], [y])], [x], [y]))
    blocks = schema.DimensionMetadataT(1, 0, 1, schema.Int32VectorT([0, 1, 2]), 3, schema.Uint8VectorT([1, 0]))
    levels = [schema.DimensionMetadataT(0, 2), blocks, schema.DimensionMetadataT(0, 2), schema.DimensionMetadataT(0, 2)]
    file.subgraphs[0].tensors[0].sparsity = schema.SparsityParametersT([0, 1, 2, 3], [0, 1], levels)
    assert_runs_like_litert(pack(file), [np.zeros((4, 4), np.float32)])


def test_weights_behind_the_flatbuffer_and_appended_metadata():
    file = addition()
    weights, file.buffers[1] = file.buffers[1].data.tobytes(), schema.BufferT(None, 4096, 16)
    assert_runs_like_litert(pack(file).ljust(4096, b"\0") + weights + b"PK\x05\x06labels", [X])


def test_a_rank_1_bias_with_quantized_dimension_3_is_read_as_axis_0():
    x, y = T((1, 1, 1, 2), "int8", 0.5), T((1, 1, 1, 2), "int8", 1.0)
    weights = const([[[[2, 4]]]], "int8", scale=[0.5, 0.25], axis=3)
    bias = const([4, 16], scale=[0.25, 0.125], axis=3)
    conv = operator(
        "DEPTHWISE_CONV_2D", [x, weights, bias], [y], options("DepthwiseConv2DOptions", strideW=1, strideH=1)
    )
    graph = nw.load(pack(model(([conv], [x], [y]))))
    assert [(f.severity, "axis 0" in f.message) for f in nw.check(graph).findings][:1] == [("note", True)]
    assert nw.compile(graph).run(np.full((1, 1, 1, 2), 2, np.int8))["t3"].ravel().tolist() == [2, 3]


def test_weights_are_views_of_the_file():
    data = pack(addition())
    assert np.shares_memory(nw.load(data).layers[0].inputs[1].info.value, np.frombuffer(data, np.uint8))


@pytest.mark.parametrize(
    ("owner", "field", "value", "message"),
    [
        ("operator", "inputs", [0, 9], "tensor 9"),
        ("operator", "inputs", [0, -2], "tensor -2"),
        ("operator", "inputs", [0, 2], "before anything gives it a value"),
        ("operator", "outputs", [0], "twice"),
        ("operator", "opcodeIndex", 3, "operator code 3"),
        ("weights", "buffer", 7, "buffer 7"),
        ("weights", "shape", [5], "needs 20 bytes, but has 16"),
        ("weights", "shape", [3], "needs 12 bytes, but has 16"),
        ("weights", "shape", [2**30] * 4, "bytes"),
        ("weights", "shape", [-4], "negative"),
        ("weights", "shape", [1] * 100, "--cap rank="),
        ("weights", "type", 5, "STRING"),
        ("subgraph", "outputs", [], "no outputs"),
        ("model", "subgraphs", [], "subgraph 0"),
        ("model", "version", 4, "version 4"),
    ],
)
def test_a_faulty_file_gets_one_clear_error(owner, field, value, message):
    file = addition()
    main = file.subgraphs[0]
    setattr(
        {"model": file, "subgraph": main, "operator": main.operators[0], "weights": main.tensors[1]}[owner],
        field,
        value,
    )
    with pytest.raises(nw.Error, match=message):
        nw.load(pack(file))


def test_every_truncation_is_refused():
    data = pack(addition())
    for length in range(len(data)):
        with pytest.raises(nw.FormatError):
            nw.load(data[:length])


def test_a_subgraph_that_calls_itself_is_refused():
    x = T((4,))
    call = operator("CALL_ONCE", [], [], options("CallOnceOptions", initSubgraphIndex=0))
    with pytest.raises(nw.FormatError, match="nesting"):
        nw.load(pack(model(([call], [x], [x]))))
