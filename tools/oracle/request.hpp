// One line of the oracle's input, and how its words become Arm NN's values.
#pragma once

#include <armnn/Tensor.hpp>
#include <armnn/Types.hpp>

#include <algorithm>
#include <array>
#include <map>
#include <sstream>
#include <string>
#include <vector>

// The question makes no sense. It is no std::exception, so it can never pass for a verdict of Arm NN's.
struct Malformed { std::string reason; };

inline std::vector<std::string> Split(const std::string& text, char separator)
{
    std::vector<std::string> parts;
    std::istringstream stream(text);
    for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
    return parts;
}

template <typename T>
const T& Find(const std::map<std::string, T>& table, const std::string& key)
{
    const auto found = table.find(key);
    if (found == table.end()) throw Malformed{"no " + key};
    return found->second;
}

// Integers are narrowed as a C++ caller's would be: -1 becomes 4294967295 in an unsigned field.
template <typename T> requires std::is_arithmetic_v<T>
void Parse(const std::string& text, T& value)
{
    char* end = nullptr;
    if constexpr (std::is_floating_point_v<T>) value = std::strtof(text.c_str(), &end);
    else value = static_cast<T>(std::strtoll(text.c_str(), &end, 10));
    if (text.empty() || *end) throw Malformed{"not a number: " + text};
}

template <typename T>
T Parsed(const std::string& text);

inline void Parse(const std::string& text, std::pair<unsigned, unsigned>& pair)
{
    const auto numbers = Parsed<std::vector<unsigned>>(text);
    if (numbers.size() != 2) throw Malformed{"not a pair: " + text};
    pair = {numbers[0], numbers[1]};
}

// "1,2,3" is a list, and "1,2/3,4" a list of lists.
template <typename T>
void Parse(const std::string& text, std::vector<T>& list)
{
    list.clear();
    for (const auto& part : Split(text, std::is_arithmetic_v<T> ? ',' : '/')) list.push_back(Parsed<T>(part));
}

inline void Parse(const std::string& text, armnn::TensorShape& shape)
{
    const auto dims = Parsed<std::vector<unsigned>>(text);
    shape = dims.empty() ? armnn::TensorShape(armnn::Dimensionality::Scalar)
                         : armnn::TensorShape(dims.size(), dims.data());
}

inline void Parse(const std::string& text, armnn::PermutationVector& permutation)
{
    const auto axes = Parsed<std::vector<unsigned>>(text);
    permutation = armnn::PermutationVector(axes.data(), axes.size());
}

// "BoundedReLu" and "bounded_relu" are one name.
inline std::string Plain(std::string name)
{
    std::erase_if(name, [](char letter) { return letter == '_' || letter == ' '; });
    for (char& letter : name) letter = std::tolower(letter);
    return name;
}

// A name that the enumeration lacks is a rejection, as there is no way to ask Arm NN for it.
#define ENUMERATION(Type, ...)                                                                            \
    inline void Parse(const std::string& text, armnn::Type& value)                                        \
    {                                                                                                     \
        using enum armnn::Type;                                                                           \
        static const auto names = Split(Plain(#__VA_ARGS__), ',');                                        \
        const size_t index = std::ranges::find(names, Plain(text)) - names.begin();                       \
        if (index == names.size()) throw std::invalid_argument("there is no " #Type " " + text);          \
        value = std::array{__VA_ARGS__}[index];                                                           \
    }

ENUMERATION(ActivationFunction, Sigmoid, TanH, Linear, ReLu, BoundedReLu, SoftReLu, LeakyReLu, Abs, Sqrt, Square, Elu,
            HardSwish)
ENUMERATION(ArgMinMaxFunction, Min, Max)
ENUMERATION(BinaryOperation, Add, Div, Maximum, Minimum, Mul, Sub, SqDiff, Power)
ENUMERATION(ComparisonOperation, Equal, Greater, GreaterOrEqual, Less, LessOrEqual, NotEqual)
ENUMERATION(DataLayout, NCHW, NHWC, NDHWC, NCDHW)
ENUMERATION(DataType, Float16, Float32, QAsymmU8, Signed32, Boolean, QSymmS16, QSymmS8, QAsymmS8, BFloat16, Signed64)
ENUMERATION(LogicalBinaryOperation, LogicalAnd, LogicalOr)
ENUMERATION(PaddingMode, Constant, Reflect, Symmetric)
ENUMERATION(PoolingAlgorithm, Max, Average, L2)
ENUMERATION(ReduceOperation, Sum, Max, Mean, Min, Prod)
ENUMERATION(ResizeMethod, Bilinear, NearestNeighbor)
ENUMERATION(UnaryOperation, Abs, Exp, Sqrt, Rsqrt, Neg, LogicalNot, Log, Sin, Ceil)

// TYPE:DIMS, TYPE:DIMS:SCALE:OFFSET, or TYPE:DIMS:SCALES:OFFSET:AXIS.
inline void Parse(const std::string& text, armnn::TensorInfo& info)
{
    const auto parts = Split(text + ':', ':');
    if (parts.size() != 2 && parts.size() != 4 && parts.size() != 5) throw Malformed{"not a tensor: " + text};
    info = armnn::TensorInfo(Parsed<armnn::TensorShape>(parts[1]), Parsed<armnn::DataType>(parts[0]));
    if (parts.size() == 2) return;
    info.SetQuantizationScales(Parsed<std::vector<float>>(parts[2]));
    info.SetQuantizationOffset(Parsed<int>(parts[3]));
    if (parts.size() == 5) info.SetQuantizationDim(Parsed<unsigned>(parts[4]));
}

template <typename T>
T Parsed(const std::string& text)
{
    T value{};
    Parse(text, value);
    return value;
}

struct Request
{
    std::string descriptor;
    std::map<std::string, std::string> fields;

    explicit Request(const std::string& line)
    {
        std::istringstream words(line);
        words >> descriptor;
        for (std::string word; words >> word;)
        {
            const auto equals = word.find('=');
            if (equals == std::string::npos) throw Malformed{"not NAME=VALUE: " + word};
            fields[word.substr(0, equals)] = word.substr(equals + 1);
        }
    }

    template <typename T>
    void Read(const std::string& name, T& value) const { Parse(Find(fields, name), value); }
};
