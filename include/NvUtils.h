// What versions 7 and 8 had for rearranging weights. reshapeWeights and reorderSubBuffers are absent.
#pragma once

#include "NvInfer.h"

namespace nvinfer1 {
namespace utils {

// Transposes each of `count` matrices in place. False for a type that those versions lacked, or a negative size.
inline bool transposeSubBuffers(void* data, DataType type, int32_t count, int32_t height, int32_t width) {
    if (!data || uint32_t(type) > uint32_t(DataType::kFP8) || std::min({count, height, width}) < 0) return false;
    size_t const size = type == DataType::kFLOAT || type == DataType::kINT32 ? 4 : type == DataType::kHALF ? 2 : 1;
    size_t const elements = size_t(height) * size_t(width);
    for (char* matrix = static_cast<char*>(data); count--; matrix += elements * size) {
        std::vector<char> const given(matrix, matrix + elements * size);
        for (size_t i = 0; i < elements; ++i)
            std::memcpy(matrix + (i % width * height + i / width) * size, &given[i * size], size);
    }
    return true;
}

}  // namespace utils
}  // namespace nvinfer1
