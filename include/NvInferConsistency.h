// The checker of safety engines, which tensorkiln does not build.
#pragma once

#include "NvInfer.h"

namespace nvinfer1 {
namespace consistency {

class IConsistencyChecker : public INoCopy {
public:
    virtual bool validate() const = 0;
};

inline IConsistencyChecker* createConsistencyChecker(ILogger& logger, void const*, size_t) {
    return logger.log(ILogger::Severity::kERROR, "unsupported: the safety runtime's consistency checker"), nullptr;
}

}  // namespace consistency
}  // namespace nvinfer1
