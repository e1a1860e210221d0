// One line of the oracle's input, and how its words become Arm NN's values.
#pragma once

#include <armnn/Tensor.hpp>
#include <armnn/Types.hpp>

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

#define NAMED(name) {#name, name}

inline void Parse(const std::string& text, armnn::DataLayout& layout)
{
    using enum armnn::DataLayout;
    layout = Find<armnn::DataLayout>({NAMED(NCHW), NAMED(NHWC), NAMED(NCDHW), NAMED(NDHWC)}, text);
}

inline void Parse(const std::string& text, armnn::UnaryOperation& operation)
{
    using enum armnn::UnaryOperation;
    operation = Find<armnn::UnaryOperation>({NAMED(Abs), NAMED(Ceil), NAMED(Exp), NAMED(Log), NAMED(LogicalNot),
                                             NAMED(Neg), NAMED(Rsqrt), NAMED(Sin), NAMED(Sqrt)}, text);
}

// TYPE:DIMS, TYPE:DIMS:SCALE:OFFSET, or TYPE:DIMS:SCALES:OFFSET:AXIS.
inline void Parse(const std::string& text, armnn::TensorInfo& info)
{
    using enum armnn::DataType;
    static const std::map<std::string, armnn::DataType> types{
        NAMED(BFloat16), NAMED(Boolean),  NAMED(Float16), NAMED(Float32),  NAMED(QAsymmS8),
        NAMED(QAsymmU8), NAMED(QSymmS16), NAMED(QSymmS8), NAMED(Signed32), NAMED(Signed64)};
    const auto parts = Split(text + ':', ':');
    if (parts.size() != 2 && parts.size() != 4 && parts.size() != 5) throw Malformed{"not a tensor: " + text};
    info = armnn::TensorInfo(Parsed<armnn::TensorShape>(parts[1]), Find(types, parts[0]));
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
