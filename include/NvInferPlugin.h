// The plugins that TensorRT ships.
#pragma once

#include "NvInfer.h"

namespace nvinfer1 {
namespace plugin {}
}  // namespace nvinfer1

// Nothing needs loading: the common plugins' operators, such as EfficientNMS_TRT, are built in.
inline bool initLibNvInferPlugins(void*, char const*) { return true; }
