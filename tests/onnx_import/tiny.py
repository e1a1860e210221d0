"""Small models in ONNX's text syntax, and ONNX Runtime to compare with."""

from copy import deepcopy

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import nnworkloads as nw


def model(text, opset=17, **constants):
    imports = f'"" : {opset}, "com.microsoft" : 1, "local" : 1'
    proto = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")
    proto.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    return proto


def load(proto, dims=None):
    return nw.load(proto.SerializeToString(), dims)


def runtime(source):
    """A session that runs each node as it is written, with exact integer sums."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    proto = deepcopy(source) if isinstance(source, onnx.ModelProto) else onnx.load(source)
    _make_weights_unsigned(proto.graph)
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def _make_weights_unsigned(graph):
    """Adds 128 to int8 weights and their zero points: on AVX2, the runtime's products of uint8 and int8 saturate."""
    for tensor in graph.initializer:
        if tensor.data_type == onnx.TensorProto.INT8:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).view(np.uint8) ^ 128, tensor.name))


def runs(session, feeds):
    try:
        session.run(None, feeds)
    except Exception:  # Its errors share no narrower base.
        return False
    return True


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def assert_matches_runtime(proto, *feeds, atol=1e-5, backends=("CpuRef",), dims=None):
    theirs, ours = runtime(proto), nw.compile(load(proto, dims), backends)
    for feed in feeds:
        for actual, expected in zip(ours.run(feed).values(), theirs.run(None, feed), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=atol, strict=True)
