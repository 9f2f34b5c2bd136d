// Engines and their execution contexts, by tensor name and by binding index.
#pragma once

#include "plugin_registry.h"

namespace nvinfer1 {

class IProfiler {
public:
    virtual ~IProfiler() = default;
    virtual void reportLayerTime(char const* layerName, float ms) = 0;
};

class IOutputAllocator {
public:
    virtual ~IOutputAllocator() = default;
    virtual void* reallocateOutput(char const*, void*, uint64_t, uint64_t) { return nullptr; }
    virtual void* reallocateOutputAsync(char const* name, void* memory, uint64_t size, uint64_t alignment,
                                        cudaStream_t) {
        return reallocateOutput(name, memory, size, alignment);
    }
    virtual void notifyShape(char const* tensorName, Dims const& dims) = 0;
};

namespace detail {

// What an engine shares with its contexts, so that they may be destroyed in any order.
struct Loaded : Reporter {
    using Reporter::Reporter;

    // The position among the inputs and then the outputs, or -1.
    int32_t position(char const* name) const {
        auto found = std::find(names.begin(), names.begin() + tensors, name ? name : "");
        return found < names.begin() + tensors ? int32_t(found - names.begin()) : -1;
    }

    int32_t checkedPosition(char const* name) const {
        if (position(name) < 0) fail(std::string("the engine has no tensor named \"") + (name ? name : "") + '"');
        return position(name);
    }

    // The name of the tensor that a binding stands for. Each profile repeats all bindings.
    char const* bound(int32_t binding) const {
        if (uint32_t(binding) < names.size()) return names[binding % tensors].c_str();
        return fail("there is no binding " + std::to_string(binding)), nullptr;
    }

    TkFormat format(int32_t binding) const { return bound(binding) ? formats[binding] : TkFormat{0, -1, 1}; }
    Dims shown(TkShape const& shape) const { return toDims(shape, implicitBatch > 0); }

    std::shared_ptr<TkDevice> device;
    std::shared_ptr<TkSerialized> serialized;
    std::shared_ptr<TkEngine> engine;
    std::string name;
    // By binding.
    std::vector<std::string> names;
    std::vector<TkType> types;
    std::vector<Dims> dims;
    std::vector<TkFormat> formats;
    int32_t inputs = 0, tensors = 0, profiles = 0, implicitBatch = 0;
};

inline Dims const& noDims() {
    static Dims const dims = invalidDims();
    return dims;
}

}  // namespace detail

class ICudaEngine;

class IExecutionContext : public detail::Owned {
public:
    IExecutionContext(ICudaEngine const& engine, std::shared_ptr<detail::Loaded> loaded)
        : engine_(&engine),
          loaded_(std::move(loaded)),
          addresses_(loaded_->tensors),
          allocators_(loaded_->tensors),
          dims_(loaded_->tensors) {}

    ICudaEngine const& getEngine() const { return *engine_; }
    void setName(char const* name) { detail::kept(name_, name); }
    char const* getName() const { return name_.c_str(); }
    void setProfiler(IProfiler* profiler) { profiler_ = profiler; }
    IProfiler* getProfiler() const { return profiler_; }
    int32_t getOptimizationProfile() const { return profile_; }
    bool setOptimizationProfile(int32_t profile) { return setOptimizationProfileAsync(profile, nullptr); }

    bool setOptimizationProfileAsync(int32_t profile, cudaStream_t stream) {
        return (context_ && profile == profile_) || renew(profile, stream);
    }

    bool setInputShape(char const* name, Dims const& dims) {
        TkShape shape = detail::toShape(dims);
        return loaded_->checked(tk_context_set_input_shape(native(), name, &shape));
    }

    Dims const& getTensorShape(char const* name) const {
        TkShape shape;
        if (!loaded_->checked(tk_context_tensor_shape(native(), name, &shape))) return detail::noDims();
        return dims_[loaded_->position(name)] = loaded_->shown(shape);
    }

    Dims getTensorStrides(char const* name) const {
        TkShape strides;
        bool known = loaded_->checked(tk_context_tensor_strides(native(), name, &strides));
        return known ? loaded_->shown(strides) : detail::invalidDims();
    }

    Dims getStrides(int32_t binding) const { return getTensorStrides(loaded_->bound(binding)); }

    bool setBindingDimensions(int32_t binding, Dims const& dims) {
        return setInputShape(loaded_->bound(binding), dims);
    }
    Dims const& getBindingDimensions(int32_t binding) const { return getTensorShape(loaded_->bound(binding)); }
    int64_t getMaxOutputSize(char const* name) const {
        return loaded_->checked(tk_context_max_output_bytes(native(), name));
    }
    bool allInputDimensionsSpecified() const { return inferShapes(0, nullptr) == 0; }
    bool allInputShapesSpecified() const { return true; }

    // Counts the inputs that still need a shape, and lists the first of them.
    int32_t inferShapes(int32_t room, char const** names) const {
        int32_t count = 0;
        for (int32_t i = 0; i < loaded_->inputs; ++i) {
            Dims const& dims = getTensorShape(loaded_->bound(i));
            if (std::count(dims.d, dims.d + dims.nbDims, -1) && count++ < room) names[count - 1] = loaded_->bound(i);
        }
        return count;
    }

    bool setTensorAddress(char const* name, void const* data) {
        if (!loaded_->checked(tk_context_set_address(native(), name, data))) return false;
        return addresses_[loaded_->position(name)] = const_cast<void*>(data), true;
    }

    bool setInputTensorAddress(char const* name, void const* data) { return setTensorAddress(name, data); }
    bool setOutputTensorAddress(char const* name, void* data) { return setTensorAddress(name, data); }
    void const* getTensorAddress(char const* name) const { return getOutputTensorAddress(name); }

    void* getOutputTensorAddress(char const* name) const {
        return loaded_->checkedPosition(name) < 0 ? nullptr : addresses_[loaded_->position(name)];
    }

    bool setOutputAllocator(char const* name, IOutputAllocator* allocator) {
        if (loaded_->position(name) < loaded_->inputs)
            return loaded_->fail("setOutputAllocator needs an output's name");
        return allocators_[loaded_->position(name)] = allocator, true;
    }

    IOutputAllocator* getOutputAllocator(char const* name) const {
        return loaded_->checkedPosition(name) < 0 ? nullptr : allocators_[loaded_->position(name)];
    }

    size_t updateDeviceMemorySizeForShapes() {
        return size_t(std::max<int64_t>(loaded_->checked(tk_context_activation_bytes(native())), 0));
    }

    void setDeviceMemory(void* memory) {
        int64_t most = 0;
        for (int32_t profile = 0; profile < loaded_->profiles; ++profile)
            most = std::max(most, tk_engine_activation_bytes(loaded_->engine.get(), size_t(profile)));
        setDeviceMemoryV2(memory, most);
    }

    void setDeviceMemoryV2(void* memory, int64_t size) {
        size_t bytes = size_t(std::max<int64_t>(size, 0));
        if (!loaded_->checked(tk_context_set_scratch(native(), memory, bytes))) return;
        scratch_ = memory;
        scratchBytes_ = bytes;
    }

    bool enqueueV3(cudaStream_t stream) {
        if (running_ != loaded_->engine && !followRefit(stream)) return false;
        stream_ = stream;
        TkCallbacks callbacks{this, allocate, nullptr};
        if (profiler_) callbacks.layer_time = reportTime;
        return loaded_->checked(tk_context_enqueue(native(), stream, &callbacks));
    }

    bool enqueue(int32_t batchSize, void* const* bindings, cudaStream_t stream, cudaEvent_t* inputConsumed = nullptr) {
        // The event is not recorded, so waiting for it ends at once. By then the inputs must be free.
        return bind(bindings, profile_ * loaded_->tensors, batchSize) && enqueueV3(stream) &&
               (!inputConsumed || wait(stream));
    }

    bool enqueueV2(void* const* bindings, cudaStream_t stream, cudaEvent_t* inputConsumed = nullptr) {
        return enqueue(1, bindings, stream, inputConsumed);
    }

    bool execute(int32_t batchSize, void* const* bindings) {
        return enqueue(batchSize, bindings, nullptr) && wait(nullptr);
    }

    // From version 10 on, the array holds one profile's tensors only.
    bool executeV2(void* const* bindings) {
        int32_t first = NV_TENSORRT_MAJOR < 10 ? profile_ * loaded_->tensors : 0;
        return bind(bindings, first, 1) && enqueueV3(nullptr) && wait(nullptr);
    }

    TkContext* native() const { return context_.get(); }
    detail::Loaded const& loaded() const { return *loaded_; }

private:
    bool wait(cudaStream_t stream) { return loaded_->checked(tk_device_synchronize(loaded_->device.get(), stream)); }

    bool renew(int32_t profile, cudaStream_t stream) {
        if (context_ && !wait(stream)) return false;
        TkContext* context = loaded_->checked(tk_context_create(loaded_->engine.get(), size_t(profile)));
        if (!context) return false;
        context_ = detail::shared(context, tk_context_free), profile_ = profile, running_ = loaded_->engine;
        for (int32_t i = 0; i < loaded_->tensors; ++i) setTensorAddress(loaded_->bound(i), addresses_[i]);
        return loaded_->checked(tk_context_set_scratch(native(), scratch_, scratchBytes_));
    }

    bool followRefit(cudaStream_t stream) {
        std::shared_ptr<TkContext> old = context_;
        if (!renew(profile_, stream)) return false;
        TkShape shape;
        // An input that has no shape yet is refused here, and reported by the run.
        for (int32_t i = 0; i < loaded_->inputs; ++i)
            if (tk_context_tensor_shape(old.get(), loaded_->bound(i), &shape))
                tk_context_set_input_shape(native(), loaded_->bound(i), &shape);
        return true;
    }

    bool bind(void* const* bindings, int32_t first, int32_t batchSize) {
        if (!bindings) return loaded_->fail("the bindings are null");
        for (int32_t i = 0; i < loaded_->tensors; ++i) {
            if (!setTensorAddress(loaded_->bound(i), bindings[first + i])) return false;
            if (!loaded_->implicitBatch || i >= loaded_->inputs) continue;
            Dims dims = detail::toDims(loaded_->types[i].shape);
            dims.d[0] = batchSize;
            if (!setInputShape(loaded_->bound(i), dims)) return false;
        }
        return true;
    }

    static void* allocate(void* user, size_t output, TkShape const* shape, size_t bytes) {
        IExecutionContext& self = *static_cast<IExecutionContext*>(user);
        int32_t position = self.loaded_->inputs + int32_t(output);
        IOutputAllocator* allocator = self.allocators_[position];
        char const* name = self.loaded_->bound(position);
        return !allocator ? nullptr : detail::contained<void*>(nullptr, [&] {
            void* memory =
                allocator->reallocateOutputAsync(name, self.addresses_[position], bytes ? bytes : 1, 256, self.stream_);
            return allocator->notifyShape(name, detail::toDims(*shape)), memory;
        });
    }

    static void reportTime(void* user, char const* layer, float ms) {
        detail::contained(
            false, [&] { return static_cast<IExecutionContext*>(user)->profiler_->reportLayerTime(layer, ms), true; });
    }

    ICudaEngine const* engine_;
    std::shared_ptr<detail::Loaded> loaded_;
    std::shared_ptr<TkEngine> running_;
    std::shared_ptr<TkContext> context_;
    std::vector<void*> addresses_;
    std::vector<IOutputAllocator*> allocators_;
    mutable std::vector<Dims> dims_;
    std::string name_;
    IProfiler* profiler_ = nullptr;
    cudaStream_t stream_ = nullptr;
    void* scratch_ = nullptr;
    size_t scratchBytes_ = 0;
    int32_t profile_ = 0;
};

// Both formats give JSON.
class IEngineInspector : public detail::Owned {
public:
    explicit IEngineInspector(IExecutionContext* own) : own_(own), context_(own) {}

    bool setExecutionContext(IExecutionContext const* context) {
        return context_ = context ? context : own_.get(), true;
    }
    IExecutionContext const* getExecutionContext() const { return context_ == own_.get() ? nullptr : context_; }

    char const* getLayerInformation(int32_t index, LayerInformationFormat) const {
        char const* json = tk_context_layer(context_->native(), index);
        return json ? detail::kept(text_, json) : nullptr;
    }

    char const* getEngineInformation(LayerInformationFormat format) const {
        if (!getLayerInformation(-1, format)) return nullptr;
        std::string bindings;
        for (std::string const& name : context_->loaded().names)
            bindings += (bindings.empty() ? "" : ",") + detail::quoted(name);
        return (text_ = "{\"Layers\":" + text_ + ",\"Bindings\":[" + bindings + "]}").c_str();
    }

private:
    std::unique_ptr<IExecutionContext> own_;
    IExecutionContext const* context_;
    mutable std::string text_;
};

class ICudaEngine : public detail::Owned {
public:
    static ICudaEngine* load(ILogger& logger, std::shared_ptr<TkDevice> device,
                             std::shared_ptr<TkSerialized> serialized) {
        if (!device || !serialized) return nullptr;
        auto loaded = std::make_shared<detail::Loaded>(logger);
        TkSerialized const* file = serialized.get();
        TkLogger callbacks = loaded->callbacks();
        loaded->engine =
            detail::shared(loaded->checked(tk_engine_load(device.get(), file, true, &callbacks)), tk_engine_free);
        if (!loaded->engine) return nullptr;
        auto count = [&](char const* what) { return int32_t(tk_serialized_count(file, what)); };
        loaded->inputs = count("inputs"), loaded->tensors = count("inputs") + count("outputs");
        loaded->profiles = count("profiles"), loaded->implicitBatch = count("implicit_batch");
        loaded->name = tk_serialized_name(file), loaded->device = device, loaded->serialized = serialized;
        for (int32_t binding = 0; binding < loaded->tensors * loaded->profiles; ++binding) {
            TkType type;
            char const* name = loaded->checked(tk_serialized_tensor(file, size_t(binding % loaded->tensors), &type));
            if (!name) return nullptr;
            if (detail::dataType(type.element) > DataType::kE8M0)
                return loaded->fail(std::string("unsupported: TensorRT's API has no name for the type of ") + name),
                       nullptr;
            int32_t profile = binding / loaded->tensors;
            loaded->names.push_back(name + (profile ? " [profile " + std::to_string(profile) + "]" : ""));
            loaded->types.push_back(type), loaded->dims.push_back(loaded->shown(type.shape));
            loaded->formats.emplace_back();
            tk_serialized_format(file, size_t(binding % loaded->tensors), &loaded->formats.back());
        }
        return new ICudaEngine(loaded);
    }

    char const* getName() const { return loaded_->name.c_str(); }
    IHostMemory* serialize() const { return IHostMemory::of(loaded_->serialized); }
    bool isRefittable() const { return true; }
    int32_t getNbOptimizationProfiles() const { return loaded_->profiles; }
    bool hasImplicitBatchDimension() const { return loaded_->implicitBatch > 0; }
    int32_t getMaxBatchSize() const { return std::max(loaded_->implicitBatch, 1); }
    size_t getDeviceMemorySize() const { return size_t(getDeviceMemorySizeV2()); }

    int64_t getDeviceMemorySizeV2() const {
        int64_t most = 0;
        for (int32_t profile = 0; profile < loaded_->profiles; ++profile)
            most = std::max(most, tk_engine_activation_bytes(loaded_->engine.get(), size_t(profile)));
        return most;
    }

    int32_t getNbLayers() const {
        std::unique_ptr<IExecutionContext> context(createExecutionContext());
        return context ? int32_t(loaded_->checked(tk_context_layer_count(context->native()))) : -1;
    }

    IExecutionContext* createExecutionContext(ExecutionContextAllocationStrategy = {}) const {
        std::unique_ptr<IExecutionContext> context(new IExecutionContext(*this, loaded_));
        return context->setOptimizationProfile(0) ? context.release() : nullptr;
    }

    IExecutionContext* createExecutionContextWithoutDeviceMemory() const { return createExecutionContext(); }

    IEngineInspector* createEngineInspector() const {
        IExecutionContext* context = createExecutionContext();
        return context ? new IEngineInspector(context) : nullptr;
    }

    int32_t getNbIOTensors() const { return loaded_->tensors; }
    char const* getIOTensorName(int32_t index) const { return loaded_->bound(index); }
    Dims const& getTensorShape(char const* name) const { return getBindingDimensions(loaded_->checkedPosition(name)); }
    DataType getTensorDataType(char const* name) const { return getBindingDataType(loaded_->checkedPosition(name)); }
    TensorLocation getTensorLocation(char const*) const { return TensorLocation::kDEVICE; }
    TensorFormat getTensorFormat(char const* name, int32_t = 0) const {
        return getBindingFormat(loaded_->checkedPosition(name));
    }
    int32_t getTensorVectorizedDim(char const* name, int32_t = 0) const {
        return getBindingVectorizedDim(loaded_->checkedPosition(name));
    }
    int32_t getTensorComponentsPerElement(char const* name, int32_t = 0) const {
        return getBindingComponentsPerElement(loaded_->checkedPosition(name));
    }
    bool isShapeInferenceIO(char const*) const { return false; }

    TensorIOMode getTensorIOMode(char const* name) const {
        int32_t position = loaded_->position(name);
        return position < 0               ? TensorIOMode::kNONE
               : bindingIsInput(position) ? TensorIOMode::kINPUT
                                          : TensorIOMode::kOUTPUT;
    }

    // On an axis that takes any size, the tuned size stands for the largest, since programs allocate by it.
    Dims getProfileShape(char const* name, int32_t profile, OptProfileSelector selector) const {
        TkShape shapes[3];
        size_t input = size_t(loaded_->checkedPosition(name));
        if (!loaded_->checked(tk_serialized_profile(loaded_->serialized.get(), size_t(profile), input, shapes)))
            return detail::invalidDims();
        for (int32_t axis = 0; axis < shapes[2].rank; ++axis)
            shapes[2].sizes[axis] = std::max(shapes[2].sizes[axis], shapes[1].sizes[axis]);
        return loaded_->shown(shapes[uint32_t(selector) % 3]);
    }

    int32_t getNbBindings() const { return int32_t(loaded_->names.size()); }
    char const* getBindingName(int32_t binding) const {
        return loaded_->bound(binding) ? loaded_->names[binding].c_str() : nullptr;
    }
    bool bindingIsInput(int32_t binding) const {
        return loaded_->bound(binding) && binding % loaded_->tensors < loaded_->inputs;
    }
    Dims const& getBindingDimensions(int32_t binding) const {
        return loaded_->bound(binding) ? loaded_->dims[binding] : detail::noDims();
    }
    TensorLocation getLocation(int32_t) const { return TensorLocation::kDEVICE; }
    TensorFormat getBindingFormat(int32_t binding) const { return TensorFormat(loaded_->format(binding).number); }
    int32_t getBindingVectorizedDim(int32_t binding) const {
        TkFormat format = loaded_->format(binding);
        return format.vector_size > 1 ? format.channel_axis - hasImplicitBatchDimension() : -1;
    }
    int32_t getBindingComponentsPerElement(int32_t binding) const { return loaded_->format(binding).vector_size; }
    bool isShapeBinding(int32_t) const { return false; }

    int32_t getBindingIndex(char const* name) const {
        auto found = std::find(loaded_->names.begin(), loaded_->names.end(), name ? name : "");
        return found == loaded_->names.end() ? -1 : int32_t(found - loaded_->names.begin());
    }

    DataType getBindingDataType(int32_t binding) const {
        return loaded_->bound(binding) ? detail::dataType(loaded_->types[binding].element) : DataType::kFLOAT;
    }

    Dims getProfileDimensions(int32_t binding, int32_t profile, OptProfileSelector selector) const {
        return getProfileShape(loaded_->bound(binding), profile, selector);
    }

private:
    friend class IRefitter;

    explicit ICudaEngine(std::shared_ptr<detail::Loaded> loaded) : loaded_(std::move(loaded)) {}

    std::shared_ptr<detail::Loaded> loaded_;
};

namespace detail {

inline std::shared_ptr<TkDevice> openDevice(Reporter const& reporter) {
    TkLogger callbacks = reporter.callbacks();
    return shared(reporter.checked(tk_device_open(nullptr, -1, &callbacks)), tk_device_free);
}

}  // namespace detail

class IRuntime : public detail::Owned {
public:
    explicit IRuntime(ILogger& logger) : reporter_(logger) {}

    // In the form of version 8, which is what programs that call it take apart.
    static int32_t getVersion() { return NV_TENSORRT_MAJOR * 1000 + NV_TENSORRT_MINOR * 100; }
    ILogger* getLogger() const { return &reporter_.logger(); }
    IPluginRegistry& getPluginRegistry() { return *::getPluginRegistry(); }
    int32_t getNbDLACores() const { return 0; }
    int32_t getDLACore() const { return -1; }
    void setDLACore(int32_t) { reporter_.noEffect("setDLACore", "there is no DLA backend"); }

    ICudaEngine* deserializeCudaEngine(void const* blob, size_t size, std::nullptr_t = nullptr) {
        auto serialized = detail::shared(reporter_.checked(tk_serialized_from_bytes(blob, size)), tk_serialized_free);
        return serialized ? ICudaEngine::load(reporter_.logger(), detail::openDevice(reporter_), serialized) : nullptr;
    }

private:
    detail::Reporter reporter_;
};

inline IRuntime* createInferRuntime(ILogger& logger) { return new IRuntime(logger); }

}  // namespace nvinfer1
