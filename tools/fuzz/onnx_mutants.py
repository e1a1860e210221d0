"""Mutants of ONNX's node tests, and of small models with what those lack: chains, branches, calls and dims."""

import math
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from random import Random
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from nnworkloads.formats.onnx import operators
from nnworkloads.formats.onnx.tensors import TYPES
from nnworkloads.formats.onnx.wire import LARGE
from tools.fuzz.damage import EDGES, damaged

_INTS = (*EDGES, *range(-3, 5), 2**32, 2**62, 2**63 - 1, -(2**63))
_REALS = (0.0, -0.0, 0.5, 1.0, -1.0, 1.5, 1e-38, 1e9, 3e38, math.inf, -math.inf, math.nan)
_WORDS = ("", "SAME_UPPER", "VALID", "linear", "cubic", "reflect", "wrap", "bidirectional", "add", "ii", "{0}\x1b[2J")
_PLACES = ("", ".", "..", "../weights", "/weights", "C:\\weights", "weights\0", "w" * 5000)
_OPERATORS = operators.names()

_IMAGE = "g (float[n, 4, h, w] x) => (y)"
_BRANCHES = "then_branch = t () => (a) { a = Reshape(x, rows) }, else_branch = e () => (b) { b = Flatten(x) }"
_MODELS = (
    f"{_IMAGE} {{ c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, filters, four) r = Relu(c)"
    ' u = Resize<mode = "nearest">(r, , double) a = Add(u, x) p = MaxPool<kernel_shape = [2, 2]>(a)'
    " t = ConvTranspose(p, filters) b = BatchNormalization(t, four, four, four, four) y = GlobalAveragePool(b) }",
    f"{_IMAGE} {{ s = Shape(x) g = Gather(s, two) u = Unsqueeze(g, first) m = Mul(u, two) c = Concat<axis = 0>(m, last)"
    " r = Reshape(x, c) l = Slice(r, first, u) k = Range(zero, g, two) p = Gather(large, k) y = Expand(p, u) }",
    f"{_IMAGE} {{ s = Shape(x) f = Cast<to = 1>(s) m = Mul(f, double) r = Floor(m) t = Cast<to = 7>(r)"
    " z = Resize(x, , , t) o = ConstantOfShape(t) a = Add(z, o) y = Squeeze(a) }",
    f"{_IMAGE} {{ s = Shape(x) g = Gather(s, two) c = Less(g, two) i = If<{_BRANCHES}>(c) y = Softmax(i) }}",
    f"{_IMAGE} {{ m = ReduceMean(x) c = Less(m, step) i = If<{_BRANCHES}>(c) y = Neg(i) }}",
    f"{_IMAGE} {{ t = local.F<a = 0.5>(x) y = local.F(t) }}"
    '<domain: "local", opset_import: ["" : 17]> F <a> (v) => (r) { r = LeakyRelu<alpha: float = @a>(v) }',
    f"{_IMAGE} {{ q = QuantizeLinear(x, step, mid) c = QLinearConv(q, step, mid, bytes, four, mid, step, mid)"
    " a = com.microsoft.QLinearAdd(c, step, mid, c, step, mid, step, mid)"
    " p = com.microsoft.QLinearGlobalAveragePool(a, step, mid, step, mid)"
    " j = com.microsoft.QLinearConcat<axis = 1>(step, mid, p, step, mid) y = DequantizeLinear(j, step, mid) }",
    f"{_IMAGE} {{ q = QuantizeLinear(x, step, mid) a = DequantizeLinear(q, step, mid)"
    " f = DequantizeLinear(bytes, step, mid) c = Conv(a, f) r = Reshape(c, rows) s = QuantizeLinear(r, step, mid)"
    " y = com.microsoft.QGemm(s, step, mid, square, step, mid) }",
    "g (float[n, t, 4] x) => (y) { m = com.microsoft.DynamicQuantizeMatMul(x, square, four)"
    " g = com.microsoft.FastGelu(m, four) s = com.microsoft.SkipLayerNormalization(g, x, four, four)"
    ' a = com.microsoft.FusedMatMul<transB = 1>(s, s) y = Einsum<equation = "bij,bjk->bik">(a, x) }',
    f"{_IMAGE} {{ m = Greater(x, step) p = NonZero(m) t = Transpose(p) g = GatherND(x, t) s = Shape(g) a = ArgMax(g)"
    " r = Range(zero, a, two) c = Slice(g, first, a) e = Expand(step, s) y = RandomNormalLike(e) }",
    "g (float[n, t, 4] x, int32[n, t] mask) => (y) {"
    " e, c = com.microsoft.EmbedLayerNormalization(mask, mask, table, table, table, four, four, mask)"
    " a = com.microsoft.Attention<num_heads = 2, qkv_hidden_sizes = [4, 4, 4]>(e, wide, , c)"
    " r = com.microsoft.RotaryEmbedding(a, first, angles, angles)"
    " y = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>(r, x, x, , mask) }",
    "g (float[1, 2, 4] x, float[1, 1, p, 4] past) => (y, k) { y, k, v = com.microsoft.GroupQueryAttention"
    "<num_heads = 1, kv_num_heads = 1, do_rotary = 1>(x, x, x, past, past, ends, total, angles, angles) }",
    "g (float[t, n, 1] x) => (y) {"
    " y = com.microsoft.DynamicQuantizeLSTM<hidden_size = 1>(x, gates, gates, , , , , , step, mid, step, mid) }",
    "g (int64[n] x) => (y) { e = com.microsoft.GatherBlockQuantized<block_size = 8>(square, x, column)"
    " y = com.microsoft.MatMulNBits<K = 8, N = 4, bits = 4, block_size = 8>(e, square, four) }",
)
_CONSTANTS = {
    "zero": 0,
    "two": 2,
    "first": [0],
    "last": [-1],
    "rows": [-1, 4],
    "step": np.float32(0.1),
    "mid": np.uint8(128),
    "four": np.float32([1, 2, 3, 4]),
    "double": np.float32([1, 1, 2, 2]),
    "large": np.ones(LARGE // 4, np.float32),
    "filters": np.ones((4, 4, 3, 3), np.float32),
    "bytes": np.ones((4, 4, 1, 1), np.uint8),
    "ends": np.int32([2]),
    "total": np.int32(3),
    "column": np.ones((4, 1), np.float32),
    **{name: np.ones(shape, np.float32) for name, shape in (("table", (9, 4)), ("angles", (9, 2)), ("wide", (4, 12)))},
    "gates": np.ones((1, 1, 4), np.uint8),
    "square": np.ones((4, 4), np.uint8),
}


def mutant(random: Random) -> bytes:
    model = _own_model(random) if random.random() < 0.4 else _node_test(random)
    if random.random() < 0.12:
        return damaged(random, model.SerializeToString())
    for _ in range(random.choice((1, 1, 1, 2, 3))):
        graph = random.choice(list(_graphs(model.graph)))
        random.choice(_MUTATIONS)(random, model, graph)
    return bytes(model.SerializeToString())


def _own_model(random: Random) -> ModelProto:
    text = random.choice(_MODELS)
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 17, "com.microsoft": 1, "local": 1]> {text}')
    used = {name for graph in _graphs(model.graph) for node in graph.node for name in node.input}
    model.graph.initializer.extend(numpy_helper.from_array(np.array(v), k) for k, v in _CONSTANTS.items() if k in used)
    return model


@cache
def _node_tests() -> dict[str, list[Any]]:
    """The small cases of each operator that is imported."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases(None)  # type: ignore[arg-type]
    found: dict[str, list[Any]] = {}
    for case in sorted(cases, key=lambda case: case.name):
        graph = case.model.graph  # type: ignore[union-attr]
        is_plain = all(value.type.tensor_type.elem_type in TYPES for value in graph.input)
        if is_plain and len(graph.node) == 1 and graph.node[0].op_type in _OPERATORS:
            found.setdefault(graph.node[0].op_type, []).append(case)
    return found


def _node_test(random: Random) -> ModelProto:
    """A case with most later inputs as constants. Its outputs mostly declare nothing, so that a mutant can be valid."""
    (cases,) = random.choices(groups := list(_node_tests().values()), [math.sqrt(len(group)) for group in groups])
    case = random.choice(cases)
    model = ModelProto.FromString(case.model.SerializeToString())
    for number, (value, array) in enumerate(zip(model.graph.input, case.data_sets[0][0])):
        array = numpy_helper.to_array(array) if isinstance(array, TensorProto) else np.asarray(array)
        if random.random() < (0.9 if array.size < 9 else 0.5 if number else 0.1):
            model.graph.initializer.append(numpy_helper.from_array(array, value.name))
        elif random.random() < 0.4:
            for dim in value.type.tensor_type.shape.dim:
                dim.dim_param = f"n{dim.dim_value}"
    for value in model.graph.output if random.random() < 0.9 else ():
        value.ClearField("type")
    return model


def _graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _node(random: Random, model: ModelProto, graph: GraphProto) -> NodeProto:
    return random.choice(
        [*graph.node, *(node for function in model.functions for node in function.node)] or [NodeProto()]
    )


def _stored(random: Random, model: ModelProto) -> TensorProto:
    attributes = (attribute for node in model.graph.node for attribute in node.attribute)
    return random.choice([*model.graph.initializer, *(a.t for a in attributes if a.HasField("t"))] or [TensorProto()])


def _changed(random: Random, items: Any, choices: Any) -> list[Any]:
    """The list with one item replaced, added or removed, or with all or none of them left."""
    items, new = list(items), random.choice(choices)
    at = random.randrange(len(items) or 1)
    edits = ([new], [new], [new], [new], [], [new, *items[at : at + 1]])
    if random.random() < 0.15:
        return [new] * random.choice((0, len(items), len(items), 40))
    return [*items[:at], *random.choice(edits), *items[at + 1 :]]


def _attribute(random: Random, model: ModelProto, graph: GraphProto) -> None:
    """Changes an attribute, or adds one that the operator can have."""
    node = _node(random, model, graph)
    known = onnx.defs.get_schema(node.op_type).attributes if onnx.defs.has(node.op_type) else {}
    absent = sorted(known.keys() - {attribute.name for attribute in node.attribute})
    if absent and (not node.attribute or random.random() < 0.4):
        node.attribute.add(name=(name := random.choice(absent)), type=int(known[name].type))
        attribute = node.attribute[-1]
    elif node.attribute:
        attribute = random.choice(node.attribute)
    else:
        return _elements(random, model, graph)
    attribute.i, attribute.f, attribute.s = random.choice(_INTS), random.choice(_REALS), random.choice(_WORDS).encode()
    attribute.ints[:] = _changed(random, attribute.ints or [1] * random.randrange(5), _INTS)
    attribute.floats[:] = _changed(random, attribute.floats, _REALS)
    if (chance := random.random()) < 0.08:
        attribute.type = random.choice(AttributeProto.AttributeType.values())
    elif chance < 0.16:
        node.attribute.remove(attribute)
    elif chance < 0.18:
        attribute.ref_attr_name = "a"
    return None


def _elements(random: Random, model: ModelProto, graph: GraphProto) -> None:
    """A constant stays well formed, but gets other values, another shape or another type."""
    tensor = _stored(random, model)
    try:
        array = numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError, onnx.checker.ValidationError):  # It is absent, or already broken.
        return _input(random, model, graph)
    values = _changed(random, array.ravel()[:64].tolist(), _REALS if array.dtype.kind == "f" else _INTS)
    shape = array.shape if random.random() < 0.8 else _changed(random, array.shape, (0, 1, 1, 2, 3))[:8]
    shape = (len(values),) if len(shape) == 1 else shape
    dtype = array.dtype if random.random() < 0.85 else random.choice(list(TYPES.values())).numpy
    with np.errstate(all="ignore"):
        tensor.CopyFrom(numpy_helper.from_array(np.resize(np.array(values).astype(dtype), shape), tensor.name))
    return None


def _storage(random: Random, model: ModelProto, graph: GraphProto) -> None:
    tensor = _stored(random, model)
    match random.randrange(5):
        case 0:
            tensor.dims[:] = _changed(random, tensor.dims, _INTS)
        case 1:
            tensor.data_type = random.randrange(-1, 30)
        case 2:
            tensor.raw_data = damaged(random, tensor.raw_data)
        case 3:
            tensor.ClearField("raw_data")
            listed = getattr(tensor, random.choice(("float_data", "int32_data", "int64_data")))
            listed[:] = random.choices(EDGES, k=max(min(math.prod(tensor.dims), 200), 0))
        case _:
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=random.choice(_PLACES))
            tensor.external_data.add(key=random.choice(("offset", "length")), value=str(random.choice(_INTS)))


def _input(random: Random, model: ModelProto, graph: GraphProto) -> None:
    """Changes the declared type or shape of an input or, now and then, of an output."""
    values = list(model.graph.input if random.random() < 0.9 else graph.output)
    if not values:
        return
    declared = random.choice(values).type.tensor_type
    if (chance := random.random()) < 0.2:
        code = random.choice([*TYPES, *range(-1, 30, 3)])
        for each in [declared] if chance < 0.1 else [value.type.tensor_type for value in values]:
            each.elem_type = code
    else:
        sizes = [dim.dim_param or dim.dim_value for dim in declared.shape.dim]
        sizes = _changed(random, sizes, (*_INTS, *(0, 1, 2, "n", "h", "x[0]", None) * 5))
        declared.CopyFrom(helper.make_tensor_type_proto(declared.elem_type, sizes).tensor_type)


def _wiring(random: Random, model: ModelProto, graph: GraphProto) -> None:
    """Missing, extra and repeated ports, cycles, and nodes out of order."""
    node = _node(random, model, graph)
    names = ["", "", "nowhere", *(name for other in graph.node for name in (*other.input, *other.output))]
    if (chance := random.random()) < 0.7:
        node.input[:] = _changed(random, node.input, names)
    elif chance < 0.9:
        node.output[:] = _changed(random, node.output, names)
    elif chance < 0.95:
        graph.output.add(name=random.choice(names))
    else:
        graph.node.reverse()


def _operator(random: Random, model: ModelProto, graph: GraphProto) -> None:
    if random.random() < 0.4:
        random.choice(model.opset_import).version = random.choice((*range(32), *_INTS[-4:]))
        return
    node = _node(random, model, graph)
    node.domain, _, node.op_type = random.choice([*_OPERATORS, "local.F"]).rpartition(".")
    if random.random() < 0.7:
        node.ClearField("attribute")


def _repetition(random: Random, model: ModelProto, graph: GraphProto) -> None:
    """Feeds a node its own result many times over, so that sizes and their expressions grow."""
    nodes = list(graph.node)
    at = random.randrange(len(nodes) or 1)
    if not nodes or not nodes[at].input or not nodes[at].output:
        return
    source, data, last = nodes[at], nodes[at].input[0], nodes[at].output[0]
    copies = [NodeProto.FromString(source.SerializeToString()) for _ in range(random.choice((2, 8, 70)))]
    for number, node in enumerate(copies):
        node.input[:] = [f"{last}.{number - 1}" if number and name == data else name for name in source.input]
        if number < len(copies) - 1:
            node.output[:] = [f"{name}.{number}" for name in source.output]
    graph.CopyFrom(_with_nodes(graph, [*nodes[:at], *copies, *nodes[at + 1 :]]))


def _nesting(random: Random, model: ModelProto, graph: GraphProto) -> None:
    """Moves the nodes into the branches of an If, again and again."""
    if len(list(_graphs(model.graph))) > 3:
        return
    depth, name = random.choice((1, 1, 2, 5, 20, 31)), f"if{len(model.graph.input)}"
    model.graph.input.append(helper.make_tensor_value_info(name, TensorProto.BOOL, []))
    first = inner = GraphProto(node=graph.node, output=graph.output)
    for _ in range(depth):
        node = helper.make_node("If", [name], [value.name for value in graph.output], else_branch=first)
        inner, previous = GraphProto(node=[node], output=graph.output), inner
        inner.node[0].attribute.add(name="then_branch", type=AttributeProto.GRAPH).g.CopyFrom(previous)
    graph.ClearField("node")
    graph.node.add().CopyFrom(inner.node[0])


def _with_nodes(graph: GraphProto, nodes: list[NodeProto]) -> GraphProto:
    return GraphProto(node=nodes, input=graph.input, output=graph.output, initializer=graph.initializer)


_MUTATIONS: list[Callable[[Random, ModelProto, GraphProto], None]] = [
    *[_attribute] * 12,
    *[_elements] * 10,
    *[_input] * 10,
    *[_wiring] * 5,
    *[_operator] * 5,
    *[_storage] * 3,
    *[_repetition] * 2,
    _nesting,
]
