// The ONNX parser.
#pragma once

#include "NvInfer.h"

#define NV_ONNX_PARSER_MAJOR 0
#define NV_ONNX_PARSER_MINOR 1
#define NV_ONNX_PARSER_PATCH 0
constexpr int32_t NV_ONNX_PARSER_VERSION = 100;

inline int32_t getNvOnnxParserVersion() { return NV_ONNX_PARSER_VERSION; }

namespace nvonnxparser {

using OnnxParserFlags = uint32_t;

inline IParser* createParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger) {
    return nvinfer1::detail::root().call("tensorrt._parser", {&network, &logger}).as<IParser*>();
}

inline IParserRefitter* createParserRefitter(nvinfer1::IRefitter& refitter, nvinfer1::ILogger& logger) {
    return nvinfer1::detail::root().call("tensorrt._parser_refitter", {&refitter, &logger}).as<IParserRefitter*>();
}

}  // namespace nvonnxparser
