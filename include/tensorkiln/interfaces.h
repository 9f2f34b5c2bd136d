// The classes that programs derive from, but for loggers and plugins.
#pragma once

#include "basics.h"

namespace nvinfer1 {

class IProfiler {
public:
    virtual ~IProfiler() = default;
    virtual void reportLayerTime(char const* layerName, float ms) = 0;
};

class IProgressMonitor : public IVersionedInterface {
public:
    InterfaceInfo getInterfaceInfo() const override { return {"IProgressMonitor", 1, 0}; }
    virtual void phaseStart(char const* phaseName, char const* parentPhase, int32_t nbSteps) = 0;
    virtual bool stepComplete(char const* phaseName, int32_t step) = 0;
    virtual void phaseFinish(char const* phaseName) = 0;
};

class IErrorRecorder : public IVersionedInterface {
public:
    InterfaceInfo getInterfaceInfo() const override { return {"IErrorRecorder", 1, 0}; }
    using ErrorDesc = char const*;
    using RefCount = int32_t;
    static constexpr size_t kMAX_DESC_LENGTH = 127;
    virtual int32_t getNbErrors() const = 0;
    virtual ErrorCode getErrorCode(int32_t index) const = 0;
    virtual ErrorDesc getErrorDesc(int32_t index) const = 0;
    virtual bool hasOverflowed() const = 0;
    virtual void clear() = 0;
    virtual bool reportError(ErrorCode code, ErrorDesc description) = 0;
    virtual RefCount incRefCount() = 0;
    virtual RefCount decRefCount() = 0;
};

class IOutputAllocator : public IVersionedInterface {
public:
    InterfaceInfo getInterfaceInfo() const override { return {"IOutputAllocator", 1, 0}; }
    virtual int32_t getInterfaceVersion() const { return 1; }
    virtual void* reallocateOutput(char const*, void*, uint64_t, uint64_t) { return nullptr; }
    virtual void* reallocateOutputAsync(char const* name, void* memory, uint64_t size, uint64_t alignment,
                                        cudaStream_t) {
        return reallocateOutput(name, memory, size, alignment);
    }
    virtual void notifyShape(char const* tensorName, Dims const& dims) = 0;
};

// Each later form of a method falls back on the earlier.
class IGpuAllocator : public IVersionedInterface {
public:
    InterfaceInfo getInterfaceInfo() const override { return {"IGpuAllocator", 1, 0}; }
    virtual void* allocate(uint64_t size, uint64_t alignment, AllocatorFlags flags) = 0;
    virtual void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags, cudaStream_t) {
        return allocate(size, alignment, flags);
    }
    virtual void* reallocate(void*, uint64_t, uint64_t) { return nullptr; }
    virtual void free(void*) {}
    virtual bool deallocate(void* memory) { return free(memory), true; }
    virtual bool deallocateAsync(void* memory, cudaStream_t) { return deallocate(memory); }
};

class IGpuAsyncAllocator : public IGpuAllocator {
public:
    void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags, cudaStream_t stream) override = 0;
    bool deallocateAsync(void* memory, cudaStream_t stream) override = 0;
    void* allocate(uint64_t size, uint64_t alignment, AllocatorFlags flags) override {
        return allocateAsync(size, alignment, flags, nullptr);
    }
    bool deallocate(void* memory) override { return deallocateAsync(memory, nullptr); }
};

class IDebugListener : public IVersionedInterface {
public:
    InterfaceInfo getInterfaceInfo() const override { return {"IDebugListener", 1, 0}; }
    virtual bool processDebugTensor(void const* address, TensorLocation location, DataType type, Dims const& shape,
                                    char const* name, cudaStream_t stream) = 0;
};

class IStreamReader : public IVersionedInterface {
public:
    InterfaceInfo getInterfaceInfo() const override { return {"IStreamReader", 1, 0}; }
    virtual int64_t read(void* destination, int64_t nbBytes) = 0;
};

// It is asked to fill the host's memory only.
class IStreamReaderV2 : public IVersionedInterface {
public:
    InterfaceInfo getInterfaceInfo() const override { return {"IStreamReaderV2", 1, 0}; }
    virtual int64_t read(void* destination, int64_t nbBytes, cudaStream_t stream) = 0;
    virtual bool seek(int64_t offset, SeekPosition where) = 0;
};

class IStreamWriter : public IVersionedInterface {
public:
    InterfaceInfo getInterfaceInfo() const override { return {"IStreamWriter", 1, 0}; }
    virtual int64_t write(void const* data, int64_t nbBytes) = 0;
};

class IPluginResource : public IVersionedInterface {
public:
    InterfaceInfo getInterfaceInfo() const override { return {"IPluginResource", 1, 0}; }
    virtual int32_t release() = 0;
    virtual IPluginResource* clone() = 0;
};

class IInt8Calibrator : public IVersionedInterface {
public:
    InterfaceInfo getInterfaceInfo() const override { return {"IInt8Calibrator", 1, 0}; }
    virtual int32_t getBatchSize() const = 0;
    virtual bool getBatch(void* bindings[], char const* names[], int32_t nbBindings) = 0;
    virtual void const* readCalibrationCache(size_t& length) = 0;
    virtual void writeCalibrationCache(void const* cache, size_t length) = 0;
    virtual CalibrationAlgoType getAlgorithm() = 0;
};

namespace detail {

template <CalibrationAlgoType kAlgorithm>
class Calibrator : public IInt8Calibrator {
public:
    CalibrationAlgoType getAlgorithm() override { return kAlgorithm; }
};

}  // namespace detail

class IInt8EntropyCalibrator : public detail::Calibrator<CalibrationAlgoType::kENTROPY_CALIBRATION> {};
class IInt8EntropyCalibrator2 : public detail::Calibrator<CalibrationAlgoType::kENTROPY_CALIBRATION_2> {};
class IInt8MinMaxCalibrator : public detail::Calibrator<CalibrationAlgoType::kMINMAX_CALIBRATION> {};

// It calibrates by a percentile of tensorkiln's choice, so these four are never called.
class IInt8LegacyCalibrator : public detail::Calibrator<CalibrationAlgoType::kLEGACY_CALIBRATION> {
public:
    virtual double getQuantile() const = 0;
    virtual double getRegressionCutoff() const = 0;
    virtual void const* readHistogramCache(size_t& length) = 0;
    virtual void writeHistogramCache(void const* cache, size_t length) = 0;
};

// A selector is never asked, which setAlgorithmSelector warns of. So nothing implements the four classes before it.
class IAlgorithmIOInfo : public INoCopy {
public:
    virtual TensorFormat getTensorFormat() const = 0;
    virtual DataType getDataType() const = 0;
    virtual Dims getStrides() const = 0;
    virtual int64_t getVectorizedDim() const = 0;
    virtual int64_t getComponentsPerElement() const = 0;
};

class IAlgorithmVariant : public INoCopy {
public:
    virtual int64_t getImplementation() const = 0;
    virtual int64_t getTactic() const = 0;
};

class IAlgorithmContext : public INoCopy {
public:
    virtual char const* getName() const = 0;
    virtual Dims getDimensions(int32_t index, OptProfileSelector select) const = 0;
    virtual int32_t getNbInputs() const = 0;
    virtual int32_t getNbOutputs() const = 0;
};

class IAlgorithm : public INoCopy {
public:
    virtual IAlgorithmIOInfo const& getAlgorithmIOInfo(int32_t index) const = 0;
    virtual IAlgorithmIOInfo const* getAlgorithmIOInfoByIndex(int32_t index) const = 0;
    virtual IAlgorithmVariant const& getAlgorithmVariant() const = 0;
    virtual float getTimingMSec() const = 0;
    virtual size_t getWorkspaceSize() const = 0;
};

class IAlgorithmSelector : public IVersionedInterface {
public:
    InterfaceInfo getInterfaceInfo() const override { return {"IAlgorithmSelector", 1, 0}; }
    virtual int32_t selectAlgorithms(IAlgorithmContext const& context, IAlgorithm const* const* choices,
                                     int32_t nbChoices, int32_t* selection) = 0;
    virtual void reportAlgorithms(IAlgorithmContext const* const* contexts, IAlgorithm const* const* choices,
                                  int32_t nbAlgorithms) = 0;
};

}  // namespace nvinfer1
