"""A model that is too large is refused before it is built, and no file makes code load."""

import json
import os
import pickle
import resource
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import attrs
import numpy as np
import pytest
import tflite
from ai_edge_litert import schema_py_generated as schema
from onnx import parser

import nnworkloads as nw
from tests.cli.running import cli, saved
from tests.core.graphs import chain
from tests.tflite.raw import T, const, model, operator, options, pack

DOCS = Path(__file__).resolve().parents[2] / "docs"


def onnx_model(text, domains=""):
    return parser.parse_model(f'<ir_version: 8, opset_import: ["": 17{domains}]> main {text}').SerializeToString()


def many_layers(count):
    """Only the length of the list of operators is real."""
    data = bytearray(nw.to_tflite(chain(2)))
    table = tflite.Model.GetRootAs(data).Subgraphs(0)._tab
    start = table.Vector(table.Offset(10))
    data[start - 4 : start] = count.to_bytes(4, "little")
    return bytes(data) + bytes(4 * count)


def calls(depth, width=1):
    """Each subgraph calls the next `width` times."""
    subgraphs = []
    for level in range(depth + 1):
        xs = [T((2,)) for _ in range(width + 1)]
        call = options("StableHLOCompositeOptions", name="call", decompositionSubgraphIndex=level + 1)
        builtin, table = ("STABLEHLO_COMPOSITE", call) if level < depth else ("NEG", None)
        subgraphs.append(([operator(builtin, [x], [y], table) for x, y in pairwise(xs)], xs[:1], xs[-1:]))
    return pack(model(*subgraphs))


def sparse(size):
    x, weights, y = T((size,)), T((size,), data=np.float32([1])), T((size,))
    file = model(([operator("ADD", [x, weights], [y])], [x], [y]))
    level = schema.DimensionMetadataT(1, 0, 1, schema.Int32VectorT([0, 1]), 1, schema.Int32VectorT([0]))
    file.subgraphs[0].tensors[1].sparsity = schema.SparsityParametersT([0], None, [level])
    return pack(file)


def long_dim(factors):
    """Its number of elements is a product of sums, which has 2**factors terms."""
    inputs = ", ".join(f"float[{', '.join(f'{side}{n}' if n == axis else '1' for n in range(factors))}] {side}_{axis}"
        for axis in range(factors) for side in "ab")  # fmt: skip
    joins = "\n".join(f"c{axis} = Concat<axis={axis}>(a_{axis}, b_{axis})" for axis in range(factors))
    whole = f"s = Sum({', '.join(f'c{axis}' for axis in range(factors))})"
    return onnx_model(f"({inputs}) => (float[1, ?] y) {{ {joins}\n{whole}\ny = Flatten<axis=0>(s) }}")


def filled(size):
    x, y = T(()), T((size, size))
    return pack(model(([operator("FILL", [const([size, size]), x], [y])], [x], [y])))


# For each cap: a model far beyond its default, a small model, and a value of the cap that refuses the small one.
CASES = {
    "file_bytes": (nw.to_tflite(chain(2)), nw.to_tflite(chain(2)), 99),
    "layers": (many_layers(1_100_000), nw.to_tflite(chain(2)), 2),
    "rank": (pack(model(([], [wide := T((1,) * 9999)], [wide]))), nw.to_tflite(chain(1, 1, 2)), 2),
    "nesting": (calls(99), calls(3), 2),
    "expression_terms": (long_dim(20), long_dim(3), 4),
    "tensor_bytes": (filled(2**20), filled(8), 99),
    "expanded_bytes": (sparse(2**29), sparse(99), 99),
}
RUN_EACH = """
import json, sys
from click.testing import CliRunner
from nnworkloads.cli import main
results = {name: CliRunner().invoke(main, ["run", name], catch_exceptions=False) for name in sys.argv[1:]}
print(json.dumps({name: result.stderr for name, result in results.items()}))
"""


def test_every_cap_refuses_with_little_memory_and_time():
    def confine():
        resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    names = [saved(data, cap) for cap, (data, _, _) in CASES.items()] + [saved(calls(30, width=2), "doubling")]
    os.truncate("file_bytes", 5 << 30)
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}  # Its threads reserve address space.
    errors = json.loads(
        subprocess.check_output([sys.executable, "-c", RUN_EACH, *names], preexec_fn=confine, env=environment)
    )
    assert "expand too far" in errors.pop("doubling")
    assert {cap: f"--cap {cap}=N" in error for cap, error in errors.items()} == dict.fromkeys(
        attrs.asdict(nw.CAPS), True
    )


@pytest.mark.parametrize("cap", CASES)
def test_a_cap_can_be_raised(cap, monkeypatch):
    _, data, low = CASES[cap]
    default = getattr(nw.CAPS, cap)
    assert f"| `{cap}` | {default:,} |" in (DOCS / "limits.md").read_text(encoding="utf-8")
    monkeypatch.setattr(nw.CAPS, cap, low)
    with pytest.raises(nw.Error, match=f"nw.CAPS.{cap}"):
        nw.compile(nw.load(data))
    cli("run", saved(data), "--cap", f"{cap}={default}")
    assert getattr(nw.CAPS, cap) == low


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("run pickle", 2),
        ("run model --input pickle", 2),
        ("run model --input objects.npy", 2),
        ("run model --input objects.npz", 2),
        ("run custom.tflite", 1),
        ("run custom.onnx", 2),
        ("check model --target importing.toml", 2),
        ("check model --target naming.toml", 0),
    ],
)
def test_no_file_makes_code_load(words, status, monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("trap.py").write_text("import os\nos.mkdir('sprung')")
    np.save("objects.npy", objects := np.array([Trap(), Trap()]))
    np.savez("objects.npz", x=objects)
    files = {
        "model": chain(2),
        "pickle": pickle.dumps(Trap()),
        "custom.tflite": pack(model(([operator("CUSTOM:trap", [x := T((2,))], [y := T((2,))])], [x], [y]))),
        "custom.onnx": onnx_model("(float[2] x) => (float[2] y) { y = trap.trap(x) }", ', "trap": 1'),
        "importing.toml": b"format = 1\n[[rule]]\nrequire = ['__import__(\"trap\")']",
        "naming.toml": b"format = 1\nname = 'native:trap.py'\n[[builtin]]\noperators = ['CUSTOM:trap']",
    }
    for name, content in files.items():
        saved(content, name)
    cli(*words.split(), status=status)
    assert not Path("sprung").exists()


def test_an_expression_cannot_grow_without_bound():
    squares = "(9,)"
    for _ in range(40):
        squares = f"(x*x for x in {squares})"
    with pytest.raises(nw.FormatError, match="not allowed"):
        nw.SupportTable.parse(f"format = 1\n[[rule]]\nrequire = ['sum({squares})']")
