// Settings that programs keep for themselves. No parser reads them.
#pragma once

#include "NvOnnxParser.h"

namespace nvonnxparser {

class IOnnxConfig {
public:
    using Verbosity = int32_t;
    virtual ~IOnnxConfig() = default;
    virtual void destroy() { delete this; }
    virtual void setModelDtype(nvinfer1::DataType type) = 0;
    virtual nvinfer1::DataType getModelDtype() const = 0;
    virtual void setModelFileName(char const* path) = 0;
    virtual char const* getModelFileName() const = 0;
    virtual void setTextFileName(char const* path) = 0;
    virtual char const* getTextFileName() const = 0;
    virtual void setFullTextFileName(char const* path) = 0;
    virtual char const* getFullTextFileName() const = 0;
    virtual void setVerbosityLevel(Verbosity level) = 0;
    virtual Verbosity getVerbosityLevel() const = 0;
    virtual void addVerbosity() = 0;
    virtual void reduceVerbosity() = 0;
    virtual void setPrintLayerInfo(bool prints) = 0;
    virtual bool getPrintLayerInfo() const = 0;
};

}  // namespace nvonnxparser
