// There is no safety runtime. Programs that can use one compile, and get a failure when they ask for it.
#pragma once

#include "NvInferRuntime.h"

namespace nvinfer1 {
namespace safe {

// None of these is ever made.
class IExecutionContext : public nvinfer1::IExecutionContext {};

class ICudaEngine : public nvinfer1::ICudaEngine {
public:
    IExecutionContext* createExecutionContext() const { return nullptr; }
    IExecutionContext* createExecutionContextWithoutDeviceMemory() const { return nullptr; }
};

class IRuntime : public nvinfer1::IRuntime {
public:
    ICudaEngine* deserializeCudaEngine(void const*, size_t) const { return nullptr; }
};

inline IRuntime* createInferRuntime(ILogger& logger) {
    return logger.log(ILogger::Severity::kERROR, "unsupported: the safety runtime"), nullptr;
}

}  // namespace safe
}  // namespace nvinfer1
