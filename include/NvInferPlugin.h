// The plugins that TensorRT ships.
#pragma once

#include "NvInfer.h"
#include "NvInferPluginUtils.h"

// Their operators are built in, and their creators are always found by name. This makes the registry list them too.
inline bool initLibNvInferPlugins(void*, char const*) {
    return nvinfer1::detail::registry().call("IPluginRegistry._initialize", {}), true;
}
