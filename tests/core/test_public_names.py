"""Outside programs are written against these names. Removing one needs an upgrade step in the changelog."""

import nnworkloads as nw
from nnworkloads.descriptors.catalog import all_descriptors

NAMES = """
    ActivationFunction ArgMinMaxFunction Array Backend BackendError BackendStatus BinaryOperation CAPS Code
    ComparisonOperation Condition CoordinateMode DataLayout DataType DepthToSpaceMode Dim Error Executable FLOATS
    Finding FormatError FusedActivation Graph GraphBuilder GridPadding INTEGERS Inference InvalidArgumentError Kernel
    KernelBackend Layer Limits LogicalBinaryOperation LstmActivation NearestRounding NormalizationAlgorithmChannel
    NormalizationAlgorithmMethod Options OutputShapeRounding Padding PaddingMethod PaddingMode Placement
    PoolingAlgorithm QUANTIZED Quantization ReduceOperation Report Requirements ResizeMethod Rounding SamplingFilter
    ScatterNdFunction Session Severity Shape ShapeInfo ShapeType Size SupportTable TargetReport Tensor TensorInfo Truth
    UnaryOperation UnsupportedError ValidationError Verdict Window WorkloadInfo all_of any_of at_most backends bounds
    ceil_div check check_target compile descriptor dim_name dispatch equal get_backend in_steps infer_onnx_node
    is_dynamic is_named is_static is_unnamed load maximum minimum negate promote promoted_type quiet random_inputs
    register_onnx_operator static_value substitute tflite_operators to_tflite usable_cores workload_graph
"""
OPERATORS = """
    Abs Activation Addition ArgMinMax BatchMatMul BatchNormalization BatchToSpaceNd Bitcast BroadcastTo Cast
    ChannelShuffle Comparison Concat Constant ConvertFp16ToFp32 ConvertFp32ToFp16 Convolution2d Convolution3d CumSum
    Debug DepthToSpace DepthwiseConvolution2d Dequantize DetectionPostProcess Division DynamicQuantize DynamicSlice
    DynamicUpdateSlice ElementwiseBinary ElementwiseUnary EmbeddingLookup Equal FakeQuantization Fill Floor FloorDiv
    FullyConnected Gather GatherElements GatherNd Gelu Greater GridSample Gru If Input InstanceNormalization
    L2Normalization LayerNormalization LogSoftmax LogicalBinary Lstm Map MatMul Maximum Mean MemCopy MemImport MemSync
    Merge Merger Minimum Multiplication Normalization OneHot Output Pad Permute Pooling2d Pooling3d PreCompiled Prelu
    QLstm Quantize QuantizedLstm Range Rank Reduce Resample Reshape Resize ReverseSequence ReverseV2 Rfft2d Rsqrt
    ScatterNd Select Shape Slice Softmax SpaceToBatchNd SpaceToDepth Splitter Stack StandIn StridedSlice Subtraction
    Switch Tile TopK Transpose TransposeConvolution2d Trilu UnidirectionalSequenceLstm Unmap Unstack
"""


def test_the_public_names():
    expected = {*NAMES.split(), "QueueDescriptor", *(f"{name}QueueDescriptor" for name in OPERATORS.split())}
    assert set(nw.__all__) == expected
    assert all(hasattr(nw, name) for name in expected)


def test_every_operator_is_public():
    ours = {cls.__name__ for cls in all_descriptors().values() if cls.__module__.startswith("nnworkloads.")}
    assert ours <= set(nw.__all__)


def test_dispatch_is_the_function_and_not_the_package():
    assert callable(nw.dispatch)
