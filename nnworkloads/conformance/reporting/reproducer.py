"""A failing case as a folder. It holds the case whole, so it outlasts changes to the generators."""

import json
import shlex
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from nnworkloads.conformance.cases import Case
from nnworkloads.conformance.checking import expected_outputs
from nnworkloads.descriptors.catalog import all_descriptors
from nnworkloads.errors import FormatError, UnsupportedError
from nnworkloads.formats import to_tflite
from nnworkloads.formats.arrays import read_arrays, write_arrays
from nnworkloads.formats.documents import read_document
from nnworkloads.formats.files import read_file, write_file
from nnworkloads.formats.rendering import render
from nnworkloads.graph.builder import GraphBuilder
from nnworkloads.graph.check import check
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dtypes import Array, DataType
from nnworkloads.shapes.tensor import Quantization, TensorInfo

FORMAT_VERSION = 1


def replay_command(backend: str, folder: Path) -> str:
    return shlex.join(["nnworkloads", "conform", f"--backend={backend}", f"--replay={folder}"])


def save_reproducer(folder: Path, case: Case, backend: str, message: str, *, is_bias: bool = False) -> None:
    """A bias stays within the bounds on each value, so its `replay.py` gets none, and shows every stray."""
    graph = case.graph
    ports = [*graph.inputs, *(tensor for layer in graph.layers for tensor in (*layer.inputs, *layer.outputs))]
    numbers = {tensor: number for number, tensor in enumerate(dict.fromkeys(ports))}
    arrays = {f"constant{n}": tensor.info.value for tensor, n in numbers.items() if tensor.info.value is not None}
    for run, (inputs, outputs) in enumerate(zip(case.runs, expected_outputs(case))):
        arrays |= {f"run{run}_input{number}": array for number, array in enumerate(inputs)}
        for number, expected in enumerate(outputs):
            parts = {"expected": expected.reference, "undefined": expected.undefined}
            parts |= {} if expected.ideal is None or is_bias else {"low": expected.low, "high": expected.high}
            arrays |= {f"run{run}_{name}{number}": np.asarray(array) for name, array in parts.items()}
    document = {
        "format": FORMAT_VERSION,
        "id": case.id,
        "seed": case.seed,
        "backend": backend,
        "message": message,
        "runs": len(case.runs),
        "tensors": [
            {"shape": t.info.shape, "type": t.info.dtype, "quantization": t.info.quantization} for t in numbers
        ],
        "inputs": [numbers[tensor] for tensor in graph.inputs],
        "outputs": [numbers[tensor] for tensor in graph.outputs],
        "layers": [
            {
                "operator": layer.operator,
                "parameters": layer.descriptor.parameters,
                "inputs": [numbers[tensor] for tensor in layer.inputs],
                "outputs": [numbers[tensor] for tensor in layer.outputs],
            }
            for layer in graph.layers
        ],
    }
    write_file(folder / "case.json", json.dumps(document, indent=1, default=attrs.asdict))
    write_arrays(folder / "data.npz", arrays)
    try:
        write_file(folder / "model.tflite", to_tflite(graph))
        write_file(folder / "replay.py", render(__name__.rpartition(".")[0], "replay.py.jinja"))
        alone = "Without nnworkloads, on the bare engine:\n  python replay.py"
    except UnsupportedError as error:
        alone = f"There is no model.tflite: {error}."
    command = replay_command(backend, Path())
    write_file(
        folder / "README.txt", f"{case.id}: {message}\n\n{case.describe()}\n\nIn this folder:\n  {command}\n{alone}\n"
    )


def load_reproducer(folder: Path) -> Case:
    folder = folder if folder.is_dir() else folder.parent
    arrays = read_arrays(read_file(folder / "data.npz"), str(folder / "data.npz"))
    if not isinstance(arrays, dict):
        raise FormatError(f"{folder / 'data.npz'} is not a .npz file")
    return read_document(folder / "case.json", "a reproducer", FORMAT_VERSION, lambda document: _case(document, arrays))


def _restored(value: Any) -> Any:
    return Quantization(value["scales"], value["zero_points"], value["axis"]) if isinstance(value, dict) else value


def _case(document: dict[str, Any], arrays: dict[str, Array]) -> Case:
    infos = [TensorInfo(t["shape"], t["type"], _restored(t["quantization"])) for t in document["tensors"]]

    def filled(number: int, key: str) -> TensorInfo:
        info, array = infos[number], arrays[key]
        return info.with_value(array.astype(info.dtype.numpy) if info.dtype is DataType.BFLOAT16 else array)

    builder = GraphBuilder()
    tensors = {n: Tensor(key, filled(n, key)) for n in range(len(infos)) if (key := f"constant{n}") in arrays}
    tensors |= {number: builder.input(f"input{number}", infos[number]) for number in document["inputs"]}
    for layer in document["layers"]:
        op = all_descriptors()[layer["operator"]](**{k: _restored(v) for k, v in layer["parameters"].items()})
        inputs, declared = [tensors[n] for n in layer["inputs"]], [infos[n] for n in layer["outputs"]]
        tensors.update(zip(layer["outputs"], builder.add_layer(op, inputs, outputs=declared)))
    graph = builder.build([tensors[number] for number in document["outputs"]])
    check(graph).raise_if_invalid()
    runs = tuple(
        tuple(np.asarray(filled(n, f"run{run}_input{at}").value) for at, n in enumerate(document["inputs"]))
        for run in range(min(max(document["runs"], 1), len(arrays) + 1))
    )
    operator, variant, dtype, number = document["id"].split("/")
    id = f"{operator}/{variant}/{dtype}/{int(number)}"
    return Case(id, int(document["seed"]), operator, variant, DataType(dtype), graph, runs, None, {}, None)
