"""Mutants of the TFLite files that our writer makes of conformance cases. LiteRT's own bindings take them apart."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from random import Random
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

import nnworkloads as nw
from nnworkloads.conformance import build_case, case_ids
from tools.fuzz.damage import EDGES, damaged

_REALS = (0.0, -1.0, 0.5, 1e-45, 1e-20, 1e20, 3e38, float("inf"), float("nan"))
_BUILTINS = {name: code for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_OPTIONS = [name for union in (schema.BuiltinOptions, schema.BuiltinOptions2) for name in vars(union) if "Opt" in name]
_LARGEST_ORIGINAL = 20_000


def mutant(random: Random) -> bytes:
    while (data := _original(random.choice(random.choice(_ids_by_operator())))) is None:
        pass
    if random.random() < 0.2:
        return damaged(random, data)
    while True:
        model = schema.ModelT.InitFromPackedBuf(bytearray(data))
        # One mutation may take away what the next needs, or make a number too large for its field.
        with suppress(LookupError, TypeError, ValueError, AttributeError, OverflowError), np.errstate(all="ignore"):
            for mutate in random.choices(list(_MUTATIONS), list(_MUTATIONS.values()), k=random.choice((1, 1, 1, 2, 3))):
                mutate(random, model, random.choice(model.subgraphs))
            builder = flatbuffers.Builder()
            builder.Finish(model.Pack(builder), b"TFL3")
            return bytes(builder.Output())


@cache
def _ids_by_operator() -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for id in case_ids("quick"):
        groups.setdefault(id.partition("/")[0], []).append(id)
    return list(groups.values())


@lru_cache(8192)
def _original(id: str) -> bytes | None:
    try:
        data = nw.to_tflite(build_case(id).graph)
    except nw.UnsupportedError:
        return None
    return data if len(data) <= _LARGEST_ORIGINAL else None


def _changed(random: Random, value: Any) -> Any:
    if isinstance(value, bool):
        return not value
    if isinstance(value, float | np.floating):
        return random.choice((*_REALS, value * 1000, value / 1000))
    if isinstance(value, int | np.integer):
        return random.choice((random.choice(EDGES), random.randint(-1, 9), int(value) + random.choice((-1, 1))))
    if isinstance(value, str | bytes):
        return random.choice((None, b"", b"x", b"\xff\x1b[2J{0}<b>\n"))
    if isinstance(value, np.ndarray):
        return np.array(_changed(random, list(value))).astype(value.dtype)
    if not isinstance(value, list):
        return None
    items, at = list(value), random.randrange(len(value))
    match random.randrange(8):
        case 0:
            del items[at]
        case 1:
            items.insert(random.randrange(len(items)), items[at])
        case 2:
            random.shuffle(items)
        case 3:
            items *= random.choice((0, 2, 9))
        case _:
            items[at] = _changed(random, items[at])
    return items


def _change_field(random: Random, table: Any, name: str | None = None) -> None:
    name = name or random.choice([name for name, value in vars(table).items() if value is not None])
    setattr(table, name, _changed(random, getattr(table, name)))


def _tables(table: Any) -> Iterator[Any]:
    yield table
    for value in vars(table).values():
        for item in value if isinstance(value, list) else [value]:
            if hasattr(item, "Pack"):
                yield from _tables(item)


def _any_field(random: Random, model: Any, graph: Any) -> None:
    _change_field(random, random.choice(list(_tables(model))))


def _option(random: Random, model: Any, graph: Any) -> None:
    op = random.choice(graph.operators)
    _change_field(random, op.builtinOptions or op.builtinOptions2 or op)


def _wiring(random: Random, model: Any, graph: Any) -> None:
    """Gives cycles, missing inputs, tensors with two writers, and indices out of range."""
    _change_field(random, random.choice([graph, *graph.operators * 3]), random.choice(("inputs", "inputs", "outputs")))


def _shape(random: Random, model: Any, graph: Any) -> None:
    _change_field(random, random.choice(graph.tensors), "shape")


def _size_everywhere(random: Random, model: Any, graph: Any) -> None:
    """Changes one size in all computed tensors, so that the model may well stay valid."""
    computed = [tensor for tensor in graph.tensors if model.buffers[tensor.buffer].data is None]
    old, new = random.choice(list(random.choice(computed).shape)), random.choice((0, -1, -1, 1, random.choice(EDGES)))
    for tensor in computed:
        sizes = np.where(tensor.shape == old, new, tensor.shape).astype(np.int32)
        setattr(tensor, "shapeSignature" if new == -1 else "shape", sizes)


def _type(random: Random, model: Any, graph: Any) -> None:
    chosen, new = random.choice(graph.tensors), random.randrange(20)
    for tensor in random.choice(([chosen], [t for t in graph.tensors if t.type == chosen.type])):
        tensor.type = new


def _quantization(random: Random, model: Any, graph: Any) -> None:
    tensor = random.choice(graph.tensors)
    tensor.quantization = tensor.quantization or schema.QuantizationParametersT(scale=[0.5], zeroPoint=[0])
    _change_field(random, tensor.quantization, random.choice(("scale", "scale", "zeroPoint", "quantizedDimension")))


def _constant(random: Random, model: Any, graph: Any) -> None:
    """Changes a value, which may be an axis, a size or an index."""
    tensor = random.choice([tensor for tensor in graph.tensors if model.buffers[tensor.buffer].data is not None])
    buffer, dtype = model.buffers[tensor.buffer], {0: np.float32, 2: np.int32, 4: np.int64}.get(tensor.type, np.uint8)
    values = _changed(random, buffer.data.view(dtype))
    if values.nbytes != buffer.data.nbytes and len(tensor.shape) == 1 and random.random() < 0.7:
        tensor.shape = [values.size]
    buffer.data = values.view(np.uint8)


def _constness(random: Random, model: Any, graph: Any) -> None:
    """Makes a constant an input, or a tensor a variable."""
    index = random.randrange(len(graph.tensors))
    graph.tensors[index].buffer = 0
    if random.random() < 0.3:
        graph.tensors[index].isVariable = True
    else:
        graph.inputs = [*graph.inputs, index]


def _set_options(op: Any, table: Any) -> None:
    name = type(table).__name__[:-1]
    op.builtinOptions = op.builtinOptions2 = None
    if hasattr(schema.BuiltinOptions, name):
        op.builtinOptions, op.builtinOptionsType = table, getattr(schema.BuiltinOptions, name)
    else:
        op.builtinOptions2, op.builtinOptions2Type = table, getattr(schema.BuiltinOptions2, name)


def _set_builtin(model: Any, op: Any, name: str) -> None:
    op.opcodeIndex = len(model.operatorCodes)
    model.operatorCodes.append(schema.OperatorCodeT(min(_BUILTINS[name], 127), None, 1, _BUILTINS[name]))


def _wrong_options(random: Random, model: Any, graph: Any) -> None:
    _set_options(random.choice(graph.operators), getattr(schema, f"{random.choice(_OPTIONS)}T")())


def _other_operator(random: Random, model: Any, graph: Any) -> None:
    """This also reaches the operators that we neither write nor model."""
    op, name = random.choice(graph.operators), random.choice(list(_BUILTINS))
    _set_builtin(model, op, name)
    for table in _OPTIONS:
        if table.lower() == name.replace("_", "").lower() + "options":
            _set_options(op, getattr(schema, f"{table}T")())


def _nesting(random: Random, model: Any, graph: Any) -> None:
    """Has the main subgraph call another, to some depth, or itself."""
    for _ in range(random.choice((1, 1, 1, 2, 40))):
        inner, callee = model.subgraphs[0], random.choice([len(model.subgraphs)] * 9 + [0])
        outer = copy.copy(inner)
        call = schema.OperatorT(0, inner.inputs, inner.outputs)
        name, options = random.choice(
            [("STABLEHLO_COMPOSITE", schema.StableHLOCompositeOptionsT("call", callee))] * 4
            + [("WHILE", schema.WhileOptionsT(callee, callee)), ("IF", schema.IfOptionsT(callee, callee))]
            + [("CALL_ONCE", schema.CallOnceOptionsT(callee))]
        )
        if name == "IF":
            outer.tensors = [*inner.tensors, schema.TensorT([1], schema.TensorType.BOOL, name="condition")]
            call.inputs = outer.inputs = [len(inner.tensors), *inner.inputs]
        _set_builtin(model, call, name)
        _set_options(call, options)
        outer.operators = [call]
        model.subgraphs = [outer, *model.subgraphs[1:], inner]


def _sparsity(random: Random, model: Any, graph: Any) -> None:
    """Stores a constant as compressed rows, and mostly spoils the description of that."""
    tensor = random.choice([tensor for tensor in graph.tensors if model.buffers[tensor.buffer].data is not None])
    *outer, width = map(int, tensor.shape)
    rows = int(np.prod(outer))
    segments, columns = list(range(0, rows * width + 1, width)), list(range(width)) * rows
    last = schema.DimensionMetadataT(1, 0, 1, schema.Int32VectorT(segments), 1, schema.Int32VectorT(columns))
    levels = [*(schema.DimensionMetadataT(0, size) for size in outer), last]
    tensor.sparsity = schema.SparsityParametersT(list(range(len(levels))), random.choice((None, None, [0])), levels)
    if random.random() < 0.8:
        _change_field(random, random.choice(list(_tables(tensor))))


# Each with how often it is chosen.
_MUTATIONS = {
    _any_field: 6,
    _option: 5,
    _wiring: 3,
    _shape: 3,
    _size_everywhere: 4,
    _type: 2,
    _quantization: 3,
    _constant: 4,
    _constness: 2,
    _wrong_options: 1,
    _other_operator: 5,
    _nesting: 1,
    _sparsity: 1,
}
