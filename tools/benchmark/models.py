"""The published models, and inputs for them."""

import os
from pathlib import Path

import numpy as np

import nnworkloads as nw

# Point this at other models, to time those that nothing was tuned to.
FOLDER = Path(os.environ.get("NNWORKLOADS_MODELS") or Path(__file__).resolve().parents[3] / "shared" / "models")
_SIZES = {
    "ppocr_v4_det": [{"x": (1, 3, 96, 160)}, {"x": (1, 3, 640, 640)}],
    "yunet_dynamic": [{"input": (1, 3, 128, 160)}, {"input": (1, 3, 480, 640)}],
    "silero_vad": [{"input": (1, 576), "state": (2, 1, 128)}],
}


def tflite_models() -> list[Path]:
    """All but those that are compiled for an accelerator."""
    return [path for path in sorted(FOLDER.glob("*.tflite")) if "edgetpu" not in path.name]


def onnx_models() -> dict[str, Path]:
    from huggingface_hub import hf_hub_download

    names = {"MiniLM": "model", "MiniLM_int8": "model_quantized"}
    minilm = {key: Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")) for key, name in names.items()}
    return {path.stem: path for path in sorted(FOLDER.glob("*.onnx"))} | minilm


def is_cnn(graph: nw.Graph) -> bool:
    """Whether convolutions do most of the arithmetic."""
    work = {
        layer: layer.descriptor.multiply_accumulates(layer.input_infos, layer.output_infos) for layer in graph.layers
    }
    ones = dict.fromkeys(graph.dims, 1)
    share = [nw.substitute(count if "Convolution" in layer.operator else -count, ones) for layer, count in work.items()]
    return sum(share) > 0


def onnx_inputs(name: str, graph: nw.Graph) -> list[dict[str, nw.Array]]:
    """Inputs at a small and a large size, where the model takes several."""
    rng = np.random.default_rng(0)
    if name.startswith("MiniLM"):
        tokens = [rng.integers(1000, 30000, shape) for shape in ((1, 16), (4, 128))]
        return [{"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0} for ids in tokens]
    given = [{key: rng.random(shape, np.float32) for key, shape in sizes.items()} for sizes in _SIZES.get(name, [{}])]
    rate = {"sr": np.array(16000)} if name == "silero_vad" else {}
    return [nw.random_inputs(graph, given=arrays | rate) for arrays in given]
