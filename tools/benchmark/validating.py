"""Importing, validating and checking."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import nnworkloads as nw
from tools.benchmark import peers
from tools.benchmark.measure import Row, Sample, first_time, race, timed
from tools.benchmark.models import FOLDER, onnx_models

# For each tool, its imports and its use on `path`.
_OURS = ("import nnworkloads as nw, nnworkloads.formats.onnx.reader; nw.load, nw.check", "nw.check(nw.load(path))")
_PEERS = {
    "onnx-shape-inference": (
        "import onnx_ir, onnx_shape_inference",
        "onnx_shape_inference.infer_symbolic_shapes(onnx_ir.load(path), warn_on_missing=False)",
    ),
    "ONNX Runtime's tool": (
        "import onnx; from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference",
        "SymbolicShapeInference.infer_shapes(onnx.load(path), auto_merge=True)",
    ),
}


def shapes() -> Iterator[Row]:
    """Loading and checking a dynamic ONNX model, beside the tools that infer symbolic shapes."""
    ways = {
        "first call, with imports": lambda imports, call: first_time(f"{imports}\n{call}"),
        "first call": lambda imports, call: first_time(call, imports),
        "later calls": lambda imports, call: first_time(call, f"{imports}\n{call}"),
    }
    models = onnx_models()
    for name in ("ppocr_v4_det", "yunet_dynamic", "MiniLM", "MiniLM_int8"):
        # ONNX Runtime's tool takes seconds on convolutions, so it is never the better one there.
        tools = _PEERS if name.startswith("MiniLM") else dict([*_PEERS.items()][:1])
        for group, way in ways.items():
            ours, *theirs = (way(f"{i}; path = {str(models[name])!r}", call) for i, call in (_OURS, *tools.values()))
            yield race(group, name, ours, dict(zip(tools, theirs)), 3)


def armnn_loading() -> Iterator[Row]:
    """Loading and checking a TFLite model, beside Arm NN's parser and optimiser."""
    for name in ("mobilenet_v2_uint8", "deeplabv3_float32", "face_detection_float16", "tiny_kws_int8"):
        path = FOLDER / f"{name}.tflite"
        peer = timed(partial(peers.armnn_optimized, path, "CpuRef"))
        yield race("load and check", name, timed(lambda path=path: nw.check(nw.load(path))), {"Arm NN": peer})


def small() -> Iterator[Row]:
    """The calls whose cost is all overhead."""
    from onnx import TensorProto, defs, helper, numpy_helper, shape_inference

    op, x = nw.SliceQueueDescriptor(begin=(0, 1), size=(2, 2)), np.ones((2, 3), np.float32)
    info = nw.WorkloadInfo([nw.TensorInfo((2, 3), "float32")], [nw.TensorInfo((2, 2), "float32")])
    node = helper.make_node("Slice", ["x", "starts", "ends"], ["y"])
    data = {name: numpy_helper.from_array(np.array(v), name) for name, v in (("starts", [0, 1]), ("ends", [2, 3]))}
    types = {name: helper.make_tensor_type_proto(TensorProto.INT64, [2]) for name in data}
    types["x"] = helper.make_tensor_type_proto(TensorProto.FLOAT, [2, 3])
    infer = partial(shape_inference.infer_node_outputs, defs.get_schema("Slice"), node, types, data)
    yield race("validate", "Slice", timed(partial(op.validate, info)), {"infer_node_outputs": timed(infer)}, 15)

    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy"]
    graph = helper.make_graph([node], "slice", *ports, list(data.values()))
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]).SerializeToString()
    session = {"ONNX Runtime": timed(peers.onnx_runtime(model, {"x": x}, 1))}
    for order in (["CpuAcc", "CpuRef"], ["CpuRef"]):
        yield race("dispatch", f"Slice on {order[0]}", timed(partial(nw.dispatch, op, [x], order)), session, 15)

    numpy: dict[str, Sample] = {"import numpy": first_time("import numpy")}
    use = "nw.SliceQueueDescriptor(begin=[0], size=[1]).infer([nw.TensorInfo([2], 'float32')])"
    yield race("import", "import", first_time("import nnworkloads"), numpy)
    yield race("first use", "import and one Slice", first_time(f"import nnworkloads as nw; {use}"), numpy)
