"""Each operator on 100,000 elements."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

import nnworkloads as nw
from tools.benchmark.measure import Row, race, timed

X = (1, 50, 50, 40)
_WINDOW = {"pool_width": 3, "pool_height": 3, "stride_x": 2, "stride_y": 2}

# An operator, its parameters, and its inputs: the shape of one that is fed, a list for that of a constant, or an array.
_WORKLOADS: list[tuple[Any, ...]] = [
    *(("Activation", {"function": function}, X) for function in nw.ActivationFunction),
    *(("ElementwiseUnary", {"operation": operation}, X) for operation in nw.UnaryOperation),
    *(("ElementwiseBinary", {"operation": operation}, X, X) for operation in nw.BinaryOperation),
    *(("Reduce", {"reduce_operation": operation, "v_axis": (1, 2)}, X) for operation in nw.ReduceOperation),
    *(("Pooling2d", {"pool_type": kind, **_WINDOW}, X) for kind in nw.PoolingAlgorithm),
    *(("Resize", {"method": method, "target_width": 70, "target_height": 70}, X) for method in nw.ResizeMethod),
    *(("Pad", {"padding_mode": mode, "pad_list": [(0, 0), (1, 1), (1, 1), (0, 0)]}, X) for mode in nw.PaddingMode),
    ("ArgMinMax", {"output_type": "int32"}, X),
    ("BatchMatMul", {}, (40, 50, 50), (40, 50, 50)),
    ("BatchNormalization", {}, X, [40], [40], [40], [40]),
    ("BatchToSpaceNd", {"block_shape": (2, 2)}, (4, 25, 25, 40)),
    ("Cast", {"output_type": "int32"}, X),
    ("ChannelShuffle", {"num_groups": 4, "axis": 3}, X),
    ("Comparison", {"operation": "less"}, X, X),
    ("Concat", {"axis": 3}, X, X),
    ("Convolution2d", {}, X, [8, 3, 3, 40]),
    ("Convolution3d", {}, (1, 10, 25, 50, 8), [2, 2, 2, 8, 4]),
    ("DepthToSpace", {"block_size": 2}, X),
    ("DepthwiseConvolution2d", {}, X, [1, 3, 3, 40]),
    ("Dequantize", {}, X),
    ("FullyConnected", {"transpose_weight_matrix": True}, (2500, 40), [16, 40]),
    ("Gather", {}, (2500, 40), np.arange(2500, dtype=np.int32)[::-1].copy()),
    ("GatherNd", {}, (2500, 40), np.arange(2500, dtype=np.int32)[:, None]),
    ("InstanceNormalization", {}, X),
    ("L2Normalization", {}, X),
    ("LogSoftmax", {}, X),
    ("Normalization", {}, X),
    ("Prelu", {}, X, [40]),
    ("Quantize", {"output_type": "QAsymmU8", "quantization": nw.Quantization(0.02, 120)}, X),
    ("Reshape", {"target_shape": (2500, 40)}, X),
    ("ReverseV2", {"axes": (1, 3)}, X),
    ("Slice", {"begin": (0, 1, 1, 1), "size": (1, 48, 48, 38)}, X),
    ("Softmax", {}, X),
    ("SpaceToBatchNd", {"block_shape": (2, 2)}, X),
    ("SpaceToDepth", {"block_size": 2}, X),
    ("Splitter", {"axis": 3, "count": 2}, X),
    ("Stack", {"axis": 2}, X[1:], X[1:]),
    ("StridedSlice", {"begin": (0, 0, 0, 0), "end": X, "stride": (1, 1, 2, 1)}, X),
    ("Tile", {"multiples": (1, 1, 1, 2)}, X),
    ("Transpose", {"dim_mappings": (0, 3, 1, 2)}, X),
    ("TransposeConvolution2d", {"stride_x": 2, "stride_y": 2}, X, [8, 2, 2, 40]),
    ("Unstack", {"axis": 1}, X),
]


def operators() -> Iterator[Row]:
    """CpuRef beside Arm NN's, on each workload that Arm NN takes, in float32 and int8."""
    for dtype, scale in (("float32", None), ("QAsymmS8", 0.02)):
        for name, parameters, *ports in _WORKLOADS:
            op = getattr(nw, f"{name}QueueDescriptor")(**parameters)
            infos = [_info(port, dtype, scale) for port in ports]
            with suppress(nw.UnsupportedError, nw.InvalidArgumentError):
                graph = nw.workload_graph(op, nw.WorkloadInfo(infos))
                inputs = [_values(tensor.info) for tensor in graph.inputs]
                sessions = [
                    nw.compile(graph, [id], threads=1, rewrite=False) for id in ("CpuRef.numpy", "CpuRef.armnn")
                ]
                ours, peer = (timed(partial(session.run, inputs)) for session in sessions)
                kinds = [value for value in parameters.values() if isinstance(value, str)]
                yield race(dtype, " ".join([name, *kinds]), ours, {"Arm NN CpuRef": peer}, 2)


def _info(port: Any, dtype: str, scale: float | None) -> nw.TensorInfo:
    if isinstance(port, np.ndarray):
        return nw.TensorInfo.constant(port)
    info = nw.TensorInfo(port, dtype, scale=scale)
    return info.with_value(_values(info)) if isinstance(port, list) else info


def _values(info: nw.TensorInfo) -> nw.Array:
    """Positive, because Arm NN ends the process when it quantises a NaN."""
    steps = np.random.default_rng(0).integers(1, 100, info.static_shape)
    return (steps if info.quantization else steps / 50).astype(info.dtype.numpy)
