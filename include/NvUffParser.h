// The UFF parser, which refuses every model.
#pragma once

#include "NvInfer.h"

namespace nvuffparser {

enum class UffInputOrder : int32_t { kNCHW, kNHWC, kNC };

class IUffParser : public nvinfer1::detail::Owned {
public:
    bool registerInput(char const*, nvinfer1::Dims const&, UffInputOrder) { return true; }
    bool registerOutput(char const*) { return true; }

    bool parse(char const*, nvinfer1::INetworkDefinition& network, nvinfer1::DataType = {}) {
        return network.call("tensorrt._fail", {"unsupported: UFF; convert the model to ONNX"}), false;
    }

    bool parseBuffer(char const*, size_t, nvinfer1::INetworkDefinition& network, nvinfer1::DataType = {}) {
        return parse("", network);
    }
};

inline IUffParser* createUffParser() { return new IUffParser; }

// There is no protobuf library to shut down.
inline void shutdownProtobufLibrary() {}

}  // namespace nvuffparser
