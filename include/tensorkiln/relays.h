// The library's calls of a program's objects, which come with a method's name in Python.
#pragma once

#include "handle.h"
#include "interfaces.h"
#include "plugin_interfaces.h"

namespace nvinfer1 {
namespace detail {

class Request {
public:
    Request(char const* method, TkTrtValue const* arguments, TkTrtValue* result)
        : method_(method), arguments_(arguments), result_(result) {}

    bool is(char const* method) const { return !std::strcmp(method_, method); }
    Result operator[](size_t index) const { return Result(arguments_[index]); }
    char const* text(size_t index) const { return (*this)[index].as<char const*>(); }
    void* address(size_t index) const { return (*this)[index].as<void*>(); }
    uint64_t size(size_t index) const { return (*this)[index].as<uint64_t>(); }
    cudaStream_t stream(size_t index) const { return (*this)[index].as<cudaStream_t>(); }
    void answer(Argument const& result) const { *result_ = result.value(); }

private:
    char const* method_;
    TkTrtValue const* arguments_;
    TkTrtValue* result_;
};

// Every object is also sent "_retain" and "_release". By the second it may be gone, unless it counts references.
inline void serve(ILogger* logger, Request const& request) {
    if (request.is("log")) logger->log(request[0].as<ILogger::Severity>(), request.text(1));
}

inline void serve(IProfiler* profiler, Request const& request) {
    if (request.is("report_layer_time")) profiler->reportLayerTime(request.text(0), request[1].as<float>());
}

inline void serve(IProgressMonitor* monitor, Request const& request) {
    if (request.is("phase_start")) monitor->phaseStart(request.text(0), request.text(1), request[2].as<int32_t>());
    if (request.is("step_complete")) request.answer(monitor->stepComplete(request.text(0), request[1].as<int32_t>()));
    if (request.is("phase_finish")) monitor->phaseFinish(request.text(0));
}

inline void serve(IErrorRecorder* recorder, Request const& request) {
    if (request.is("_retain")) recorder->incRefCount();
    if (request.is("_release")) recorder->decRefCount();
    if (!request.is("report_error")) return;
    std::string const description = std::string(request.text(1)).substr(0, +IErrorRecorder::kMAX_DESC_LENGTH);
    recorder->reportError(request[0].as<ErrorCode>(), description.c_str());
}

inline void serve(IOutputAllocator* allocator, Request const& request) {
    if (request.is("notify_shape")) allocator->notifyShape(request.text(0), request[1].as<Dims>());
    if (request.is("reallocate_output_async"))
        request.answer(allocator->reallocateOutputAsync(request.text(0), request.address(1), request.size(2),
                                                        request.size(3), request.stream(4)));
}

inline void serve(IGpuAllocator* allocator, Request const& request) {
    if (request.is("deallocate_async")) allocator->deallocateAsync(request.address(0), request.stream(1));
    if (request.is("allocate_async"))
        request.answer(allocator->allocateAsync(request.size(0), request.size(1), request[2].as<AllocatorFlags>(),
                                                request.stream(3)));
}

inline void serve(IDebugListener* listener, Request const& request) {
    if (request.is("process_debug_tensor"))
        listener->processDebugTensor(request.address(0), request[1].as<TensorLocation>(), request[2].as<DataType>(),
                                     request[3].as<Dims>(), request.text(4), request.stream(5));
}

inline void serve(IInt8Calibrator* calibrator, Request const& request) {
    if (request.is("get_algorithm")) request.answer(calibrator->getAlgorithm());
    if (request.is("get_batch_size")) request.answer(calibrator->getBatchSize());
    if (request.is("write_calibration_cache")) calibrator->writeCalibrationCache(request[0].data(), request[0].size());
    if (request.is("read_calibration_cache")) {
        size_t length = 0;
        if (void const* cache = calibrator->readCalibrationCache(length)) request.answer({cache, length});
    }
    if (!request.is("get_batch")) return;
    int32_t const count = int32_t(request[0].size());
    std::vector<char const*> names(count);
    request[0].list(count, names.data());
    std::vector<void*> bindings(count);
    if (!calibrator->getBatch(bindings.data(), names.data(), count)) return;
    // The library reads them after this returns.
    thread_local std::vector<int64_t> addresses;
    addresses.clear();
    for (void* binding : bindings) addresses.push_back(intptr_t(binding));
    request.answer({addresses.data(), int64_t(count)});
}

inline void serve(IPluginResource* resource, Request const& request) {
    if (request.is("clone")) request.answer(resource->clone());
    if (request.is("release")) request.answer(resource->release());
}

template <class Interface>
TkTrtValue relayed(Interface* object) {
    TkTrtValue value = someValue(object);
    value.relay = [](void* user, char const* method, TkTrtValue const* arguments, TkTrtValue* result) {
        Request const request(method, arguments, result);
        return contained(false, [&] { return serve(static_cast<Interface*>(user), request), true; });
    };
    return value;
}

inline TkTrtValue describe(Tag<void>, IDebugListener* object) { return relayed(object); }
inline TkTrtValue describe(Tag<void>, IErrorRecorder* object) { return relayed(object); }
inline TkTrtValue describe(Tag<void>, IGpuAllocator* object) { return relayed(object); }
inline TkTrtValue describe(Tag<void>, IInt8Calibrator* object) { return relayed(object); }
inline TkTrtValue describe(Tag<void>, ILogger* object) { return relayed(object); }
inline TkTrtValue describe(Tag<void>, IOutputAllocator* object) { return relayed(object); }
inline TkTrtValue describe(Tag<void>, IPluginResource* object) { return relayed(object); }
inline TkTrtValue describe(Tag<void>, IProfiler* object) { return relayed(object); }
inline TkTrtValue describe(Tag<void>, IProgressMonitor* object) { return relayed(object); }

// The library only hands these back.
inline TkTrtValue describe(Tag<void>, IAlgorithmSelector* object) { return someValue(object); }
inline TkTrtValue describe(Tag<void>, IPluginV2* object) { return someValue(object); }
inline TkTrtValue describe(Tag<void>, IPluginV3* object) { return someValue(object); }

}  // namespace detail
}  // namespace nvinfer1
