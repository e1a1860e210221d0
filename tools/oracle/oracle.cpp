// Answers with Arm NN's own QueueDescriptor::Validate, one line out for each line in:
//
//     Slice Inputs=Float32:2,3 Outputs=Float32:2,2 Begin=0,1 Size=2,2      accepted
//     Slice Inputs=Float32:2,3 Outputs=Float32:2,2 Begin=0,2 Size=2,2      rejected SliceQueueDescriptor: ...
//     Slice Inputs=Float32:2,3 Outputs=Float32:2,2 Begin=0,2               malformed no Size
//
// Names are those of Arm NN's members, less "m_". With --list, it prints the descriptors that it knows.

#include "request.hpp"

#include <armnn/backends/WorkloadData.hpp>
#include <armnn/backends/WorkloadInfo.hpp>

#include <iostream>
#include <list>

using namespace armnn;

// Arm NN keeps one member name for one meaning, so a single list serves every descriptor.
#define PARAMETER(name) if constexpr (requires { parameters.m_##name; }) request.Read(#name, parameters.m_##name)
#define TENSOR(name) if constexpr (requires { queue.m_##name->GetTensorInfo(); }) queue.m_##name = member(#name)

// These are the parameters that some Validate reads, then those that choose a function. None has a default, so a
// misspelt name cannot go unnoticed.
template <typename Parameters>
void ReadParameters(const Request& request, Parameters& parameters)
{
    PARAMETER(AdjointX); PARAMETER(AdjointY); PARAMETER(Axis); PARAMETER(Begin); PARAMETER(BiasEnabled);
    PARAMETER(BlockShape); PARAMETER(BlockSize); PARAMETER(CifgEnabled); PARAMETER(ClippingThresCell);
    PARAMETER(ClippingThresProj); PARAMETER(Crops); PARAMETER(DataLayout); PARAMETER(DataLayoutX);
    PARAMETER(DataLayoutY); PARAMETER(DilationX); PARAMETER(DilationY); PARAMETER(DimMappings); PARAMETER(End);
    PARAMETER(HiddenStateScale); PARAMETER(HiddenStateZeroPoint); PARAMETER(InputShape); PARAMETER(KeepDims);
    PARAMETER(LayerNormEnabled); PARAMETER(Max); PARAMETER(Min); PARAMETER(Multiples); PARAMETER(NmsIouThreshold);
    PARAMETER(NumClasses); PARAMETER(NumInputs); PARAMETER(PadList); PARAMETER(PeepholeEnabled);
    PARAMETER(ProjectionEnabled); PARAMETER(Size); PARAMETER(Stride); PARAMETER(StrideX); PARAMETER(StrideY);
    PARAMETER(StrideZ); PARAMETER(TimeMajor); PARAMETER(TransposeX); PARAMETER(TransposeY);
    PARAMETER(Function); PARAMETER(Method); PARAMETER(Operation); PARAMETER(PaddingMode); PARAMETER(PoolType);
    PARAMETER(ReduceOperation);
    if constexpr (std::is_same_v<Parameters, OriginsDescriptor>)
        parameters.SetConcatAxis(Parsed<unsigned>(Find(request.fields, "Axis")));
}

template <typename Queue>
void Validate(const Request& request)
{
    Queue queue;
    WorkloadInfo info;
    request.Read("Inputs", info.m_InputTensorInfos);
    request.Read("Outputs", info.m_OutputTensorInfos);

    std::list<PassthroughTensorHandle> handles;  // Validate never looks at the data, so there is none.
    const auto handle = [&](const TensorInfo& tensor) { return &handles.emplace_back(tensor, nullptr); };
    const auto member = [&](const char* name) {
        return request.fields.contains(name) ? handle(Parsed<TensorInfo>(request.fields.at(name))) : nullptr;
    };
    for (const auto& tensor : info.m_InputTensorInfos) queue.m_Inputs.push_back(handle(tensor));
    for (const auto& tensor : info.m_OutputTensorInfos) queue.m_Outputs.push_back(handle(tensor));

    TENSOR(Anchors); TENSOR(Beta); TENSOR(Bias); TENSOR(Gamma); TENSOR(LayerOutput); TENSOR(Mean); TENSOR(Variance);
    TENSOR(Weight); TENSOR(ProjectionWeights); TENSOR(ProjectionBias);
    TENSOR(InputToInputWeights); TENSOR(RecurrentToInputWeights); TENSOR(CellToInputWeights);
    TENSOR(InputToForgetWeights); TENSOR(RecurrentToForgetWeights); TENSOR(CellToForgetWeights);
    TENSOR(InputToOutputWeights); TENSOR(RecurrentToOutputWeights); TENSOR(CellToOutputWeights);
    TENSOR(InputToCellWeights); TENSOR(RecurrentToCellWeights);
    TENSOR(InputGateBias); TENSOR(ForgetGateBias); TENSOR(CellBias); TENSOR(OutputGateBias);
    TENSOR(InputLayerNormWeights); TENSOR(ForgetLayerNormWeights); TENSOR(CellLayerNormWeights);
    TENSOR(OutputLayerNormWeights);

    if constexpr (requires { queue.m_Parameters; }) ReadParameters(request, queue.m_Parameters);
    if constexpr (requires { queue.m_ViewOrigins; })
        for (const auto& origin : Parsed<std::vector<std::vector<unsigned>>>(Find(request.fields, "ViewOrigins")))
            queue.m_ViewOrigins.emplace_back(origin);

    queue.Validate(info);
}

#define DESCRIPTOR(name) {#name, Validate<name##QueueDescriptor>}

const std::map<std::string, void (*)(const Request&)> validators{
    DESCRIPTOR(Abs), DESCRIPTOR(Activation), DESCRIPTOR(Addition), DESCRIPTOR(ArgMinMax), DESCRIPTOR(BatchMatMul),
    DESCRIPTOR(BatchNormalization), DESCRIPTOR(BatchToSpaceNd), DESCRIPTOR(Cast), DESCRIPTOR(ChannelShuffle),
    DESCRIPTOR(Comparison), DESCRIPTOR(Concat), DESCRIPTOR(Constant), DESCRIPTOR(ConvertFp16ToFp32),
    DESCRIPTOR(ConvertFp32ToFp16), DESCRIPTOR(Convolution2d), DESCRIPTOR(Convolution3d), DESCRIPTOR(Debug),
    DESCRIPTOR(DepthToSpace), DESCRIPTOR(DepthwiseConvolution2d), DESCRIPTOR(Dequantize),
    DESCRIPTOR(DetectionPostProcess), DESCRIPTOR(Division), DESCRIPTOR(ElementwiseBinary),
    DESCRIPTOR(ElementwiseUnary), DESCRIPTOR(Equal), DESCRIPTOR(FakeQuantization), DESCRIPTOR(Fill),
    DESCRIPTOR(Floor), DESCRIPTOR(FullyConnected), DESCRIPTOR(Gather), DESCRIPTOR(GatherNd), DESCRIPTOR(Greater),
    DESCRIPTOR(InstanceNormalization), DESCRIPTOR(L2Normalization), DESCRIPTOR(LogSoftmax),
    DESCRIPTOR(LogicalBinary), DESCRIPTOR(Lstm), DESCRIPTOR(Map), DESCRIPTOR(Maximum), DESCRIPTOR(Mean),
    DESCRIPTOR(MemCopy), DESCRIPTOR(MemImport), DESCRIPTOR(MemSync), DESCRIPTOR(Merge), DESCRIPTOR(Minimum),
    DESCRIPTOR(Multiplication), DESCRIPTOR(Normalization), DESCRIPTOR(Pad), DESCRIPTOR(Permute),
    DESCRIPTOR(Pooling2d), DESCRIPTOR(Pooling3d), DESCRIPTOR(PreCompiled), DESCRIPTOR(Prelu), DESCRIPTOR(QLstm),
    DESCRIPTOR(Quantize), DESCRIPTOR(QuantizedLstm), DESCRIPTOR(Rank), DESCRIPTOR(Reduce), DESCRIPTOR(Reshape),
    DESCRIPTOR(Resize), DESCRIPTOR(ReverseV2), DESCRIPTOR(Rsqrt), DESCRIPTOR(Shape), DESCRIPTOR(Slice),
    DESCRIPTOR(Softmax), DESCRIPTOR(SpaceToBatchNd), DESCRIPTOR(SpaceToDepth), DESCRIPTOR(Splitter),
    DESCRIPTOR(Stack), DESCRIPTOR(StridedSlice), DESCRIPTOR(Subtraction), DESCRIPTOR(Switch), DESCRIPTOR(Tile),
    DESCRIPTOR(Transpose), DESCRIPTOR(TransposeConvolution2d), DESCRIPTOR(UnidirectionalSequenceLstm),
    DESCRIPTOR(Unmap),
};

std::string Answer(const std::string& line)
{
    try
    {
        const Request request(line);
        Find(validators, request.descriptor)(request);
        return "accepted";
    }
    catch (const Malformed& fault) { return "malformed " + fault.reason; }
    catch (const std::exception& error) { return std::string("rejected ") + error.what(); }
}

int main(int argc, char** argv)
{
    if (argc > 1 && argv[1] == std::string("--list"))
    {
        for (const auto& [name, validate] : validators) std::cout << name << '\n';
        return 0;
    }
    for (std::string line; std::getline(std::cin, line);)
    {
        auto answer = Answer(line);
        std::ranges::replace(answer, '\n', ' ');
        std::cout << answer << std::endl;
    }
}
