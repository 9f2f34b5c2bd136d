// The builder, and what configures it.
#pragma once

#include <array>
#include <list>
#include <thread>

#include "calibration.h"
#include "refit.h"

namespace nvinfer1 {

class IProgressMonitor {
public:
    virtual ~IProgressMonitor() = default;
    virtual void phaseStart(char const* phaseName, char const* parentPhase, int32_t nbSteps) = 0;
    virtual bool stepComplete(char const* phaseName, int32_t step) = 0;
    virtual void phaseFinish(char const* phaseName) = 0;
};

class IOptimizationProfile {
public:
    bool setDimensions(char const* input, OptProfileSelector selector, Dims const& dims) {
        if (!input || uint32_t(selector) > 2 || uint32_t(dims.nbDims) > Dims::MAX_DIMS) return false;
        TkShape const unset{-1, {}};
        shapes_.insert({input, {{unset, unset, unset}}}).first->second[size_t(selector)] = detail::toShape(dims);
        return true;
    }

    Dims getDimensions(char const* input, OptProfileSelector selector) const {
        return shapes_.count(input) ? detail::toDims(shapes_.at(input)[uint32_t(selector) % 3]) : detail::invalidDims();
    }

    bool isValid() const { return applyTo(detail::shared(tk_config_create(), tk_config_free).get(), 0); }

    bool applyTo(TkConfig* config, size_t profile) const {
        for (auto const& input : shapes_)
            if (!tk_config_set_shape(config, uint16_t(profile), input.first.c_str(), input.second.data())) return false;
        return true;
    }

private:
    std::map<std::string, std::array<TkShape, 3>> shapes_;
};

class ITimingCache : public detail::Owned {
public:
    explicit ITimingCache(TkTimingCache* cache) : cache_(detail::shared(cache, tk_timing_cache_free)) {}

    IHostMemory* serialize() const {
        size_t size = 0;
        auto const* data = static_cast<char const*>(tk_timing_cache_bytes(native(), &size));
        auto bytes = std::make_shared<std::string>(data, size);
        return new IHostMemory(bytes, bytes->data(), size);
    }

    bool combine(ITimingCache const& other, bool) {
        return &other == this || tk_timing_cache_merge(native(), other.native());
    }
    bool reset() { return cache_ = detail::shared(tk_timing_cache_create(nullptr, 0), tk_timing_cache_free), true; }
    TkTimingCache* native() const { return cache_.get(); }

private:
    std::shared_ptr<TkTimingCache> cache_;
};

class IBuilderConfig : public detail::Owned {
public:
    explicit IBuilderConfig(ILogger& logger) : reporter_(logger) {}

    void setFlags(BuilderFlags flags) { flags_ = flags; }
    BuilderFlags getFlags() const { return flags_; }
    void setFlag(BuilderFlag flag) { flags_ |= 1u << uint32_t(flag); }
    void clearFlag(BuilderFlag flag) { flags_ &= ~(1u << uint32_t(flag)); }
    bool getFlag(BuilderFlag flag) const { return flags_ >> uint32_t(flag) & 1; }
    void setMaxWorkspaceSize(size_t bytes) { workspace_ = bytes; }
    size_t getMaxWorkspaceSize() const { return workspace_; }
    size_t getMemoryPoolLimit(MemoryPoolType pool) const { return pool == MemoryPoolType::kWORKSPACE ? workspace_ : 0; }
    void setBuilderOptimizationLevel(int32_t level) { level_ = level; }
    int32_t getBuilderOptimizationLevel() const { return level_; }
    void setMaxAuxStreams(int32_t count) { auxStreams_ = count; }
    int32_t getMaxAuxStreams() const { return auxStreams_; }
    void setHardwareCompatibilityLevel(HardwareCompatibilityLevel level) { compatibility_ = level; }
    HardwareCompatibilityLevel getHardwareCompatibilityLevel() const { return compatibility_; }
    // Layers are always described in detail.
    void setProfilingVerbosity(ProfilingVerbosity) {}
    ProfilingVerbosity getProfilingVerbosity() const { return ProfilingVerbosity::kDETAILED; }
    void setProgressMonitor(IProgressMonitor* monitor) { monitor_ = monitor; }
    IProgressMonitor* getProgressMonitor() const { return monitor_; }
    bool setTimingCache(ITimingCache const& cache, bool) { return cache_ = &cache, true; }
    ITimingCache const* getTimingCache() const { return cache_; }
    int32_t getNbOptimizationProfiles() const { return int32_t(profiles_.size()); }
    void setDefaultDeviceType(DeviceType type) { wantsDla_ = type == DeviceType::kDLA; }
    DeviceType getDefaultDeviceType() const { return wantsDla_ ? DeviceType::kDLA : DeviceType::kGPU; }
    void setDeviceType(ILayer const*, DeviceType type) { layerWantsDla_ |= type == DeviceType::kDLA; }
    bool canRunOnDLA(ILayer const*) const { return false; }
    int32_t getDLACore() const { return -1; }
    void setDLACore(int32_t) { reporter_.noEffect("setDLACore", "there is no DLA backend"); }
    void setInt8Calibrator(IInt8Calibrator* calibrator) { calibrator_ = calibrator; }
    IInt8Calibrator* getInt8Calibrator() const { return calibrator_; }
    bool setCalibrationProfile(IOptimizationProfile const* profile) { return calibrationProfile_ = profile, true; }
    IOptimizationProfile const* getCalibrationProfile() const { return calibrationProfile_; }
    bool setTacticSources(TacticSources sources) {
        sources_ = sources & (1u << uint32_t(TacticSource::kCUBLAS) | 1u << uint32_t(TacticSource::kCUBLAS_LT));
        if (sources != sources_)
            reporter_.noEffect("A tactic source other than cuBLAS", "convolutions always run on our own kernels");
        return true;
    }
    TacticSources getTacticSources() const { return sources_; }
    void setPreviewFeature(PreviewFeature feature, bool on) {
        if (on != getPreviewFeature(feature))
            reporter_.noEffect("setPreviewFeature", "it switches features of TensorRT");
    }
    bool getPreviewFeature(PreviewFeature feature) const { return feature == PreviewFeature::kPROFILE_SHARING_0806; }
    int32_t getAvgTimingIterations() const { return 1; }
    void setAvgTimingIterations(int32_t) {
        reporter_.noEffect("Setting timing iterations", "the optimization level sets the effort");
    }
    void setMinTimingIterations(int32_t count) { setAvgTimingIterations(count); }
    void setProfileStream(cudaStream_t) { reporter_.noEffect("setProfileStream", "tuning has a stream of its own"); }

    void setMemoryPoolLimit(MemoryPoolType pool, size_t bytes) {
        if (pool == MemoryPoolType::kWORKSPACE) return setMaxWorkspaceSize(bytes);
        reporter_.noEffect("A limit on that memory pool", "there is only the workspace");
    }

    int32_t addOptimizationProfile(IOptimizationProfile const* profile) {
        if (!profile || !profile->isValid())
            return reporter_.fail(
                       "each input of a profile needs three shapes of one rank, with 0 <= min <= opt <= max"),
                   -1;
        return profiles_.push_back(profile), getNbOptimizationProfiles() - 1;
    }

    ITimingCache* createTimingCache(void const* blob, size_t size) const {
        if (TkTimingCache* cache = tk_timing_cache_create(blob, size)) return new ITimingCache(cache);
        reporter_.log(ILogger::Severity::kWARNING, tk_last_error() + std::string("; starting with an empty one"));
        return new ITimingCache(tk_timing_cache_create(nullptr, 0));
    }

    // Null if it asks for what cannot be done.
    std::shared_ptr<TkConfig> resolve(INetworkDefinition const& network, int32_t maxBatch, TkDevice* device) const {
        using Flag = BuilderFlag;
        if (wantsDla_ || layerWantsDla_) return reporter_.fail("unsupported: there is no DLA backend"), nullptr;
        if (getFlag(Flag::kSTRIP_PLAN))
            return reporter_.fail("unsupported: kSTRIP_PLAN; an engine holds its weights"), nullptr;
        // These are acted on, or ask for what always holds.
        BuilderFlags rest = flags_;
        for (Flag flag : {Flag::kINT8, Flag::kFP16, Flag::kBF16, Flag::kTF32, Flag::kDISABLE_TIMING_CACHE,
                          Flag::kENABLE_TACTIC_HEURISTIC, Flag::kREFIT, Flag::kREFIT_IDENTICAL,
                          Flag::kVERSION_COMPATIBLE, Flag::kGPU_FALLBACK, Flag::kSTRICT_TYPES,
                          Flag::kOBEY_PRECISION_CONSTRAINTS, Flag::kPREFER_PRECISION_CONSTRAINTS})
            rest &= ~(1u << uint32_t(flag));
        for (uint32_t bit = 0; bit < 32; ++bit)
            if (rest >> bit & 1)
                reporter_.noEffect("BuilderFlag " + std::to_string(bit), "tensorkiln has no such mode");
        bool narrows = !network.getFlag(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED);
        if (!narrows && (getFlag(Flag::kFP16) || getFlag(Flag::kBF16) || getFlag(Flag::kINT8)))
            reporter_.noEffect("A precision flag", "the network is strongly typed");
        warnOfIdleSettings(network, maxBatch);

        auto config = detail::shared(tk_config_create(), tk_config_free);
        std::pair<char const*, int64_t> const settings[] = {
            {"tf32", getFlag(Flag::kTF32)},
            {"fp16", narrows && getFlag(Flag::kFP16)},
            {"bf16", narrows && getFlag(Flag::kBF16)},
            {"workspace_limit", int64_t(workspace_)},
            {"optimization_level", getFlag(Flag::kENABLE_TACTIC_HEURISTIC) ? 0 : level_},
            {"cublas", sources_ != 0},
            {"max_aux_streams", auxStreams_},
            {"ampere_plus", compatibility_ == HardwareCompatibilityLevel::kAMPERE_PLUS},
            {"implicit_batch", network.hasImplicitBatchDimension() ? maxBatch : -1},
        };
        for (auto const& setting : settings) tk_config_set(config.get(), setting.first, setting.second);
        for (size_t i = 0; i < profiles_.size() && !network.hasImplicitBatchDimension(); ++i)
            if (!reporter_.checked(profiles_[i]->applyTo(config.get(), i))) return nullptr;
        if (narrows && getFlag(Flag::kINT8)) return addRanges(network, config.get(), device) ? config : nullptr;
        return config;
    }

private:
    void warnOfIdleSettings(INetworkDefinition const& network, int32_t maxBatch) const {
        if (network.getFlags() >> (uint32_t(NetworkDefinitionCreationFlag::kEXPLICIT_PRECISION) + 1))
            reporter_.noEffect("A network creation flag", "tensorkiln has no such mode");
        if (!getFlag(BuilderFlag::kINT8)) {
            if (calibrator_ || !network.graph()->ranges.empty())
                reporter_.noEffect("A calibrator or dynamic range", "kINT8 is not set");
            bool asksForInt8 = false;
            for (int32_t i = 0; i < network.getNbLayers(); ++i)
                asksForInt8 |= network.getLayer(i)->getPrecision() == DataType::kINT8;
            if (asksForInt8) reporter_.noEffect("A layer's INT8 precision", "kINT8 is not set");
        } else if (calibrationProfile_ && !calibrator_) {
            reporter_.noEffect("The calibration profile", "there is no calibrator");
        }
        if (network.hasImplicitBatchDimension() && !profiles_.empty())
            reporter_.noEffect("An optimization profile", "the network has an implicit batch");
        if (!network.hasImplicitBatchDimension() && maxBatch > 1)
            reporter_.noEffect("setMaxBatchSize", "the network has an explicit batch; give it a profile");
    }

    bool addRanges(INetworkDefinition const& network, TkConfig* config, TkDevice* device) const {
        tk_config_set(config, "int8", 1);
        IOptimizationProfile const* profile =
            calibrationProfile_ || profiles_.empty() ? calibrationProfile_ : profiles_[0];
        auto shapeOf = [&](ITensor const& input) {
            Dims tuned =
                profile ? profile->getDimensions(input.getName(), OptProfileSelector::kOPT) : detail::invalidDims();
            return tuned.nbDims < 0 ? input.getDimensions() : tuned;
        };
        auto calibrate = [&] { return detail::calibrate(*calibrator_, device, network, config, shapeOf); };
        if (calibrator_ && !detail::contained(false, calibrate)) return reporter_.fail("the calibration failed");
        for (auto const& range : network.graph()->ranges)
            tk_config_set_range(config, range.first->getName(), range.second);
        return true;
    }

    IInt8Calibrator* calibrator_ = nullptr;
    IOptimizationProfile const* calibrationProfile_ = nullptr;
    detail::Reporter reporter_;
    BuilderFlags flags_ = 1u << uint32_t(BuilderFlag::kTF32);
    TacticSources sources_ = 0;
    size_t workspace_ = SIZE_MAX;
    int32_t level_ = 3, auxStreams_ = -1;
    HardwareCompatibilityLevel compatibility_ = HardwareCompatibilityLevel::kNONE;
    bool wantsDla_ = false, layerWantsDla_ = false;
    IProgressMonitor* monitor_ = nullptr;
    ITimingCache const* cache_ = nullptr;
    std::vector<IOptimizationProfile const*> profiles_;
};

namespace detail {

// A logger and a progress monitor as the library calls them, for one build.
class Watcher : public Reporter {
public:
    Watcher(ILogger& logger, IProgressMonitor* monitor) : Reporter(logger), monitor_(monitor) {}
    ~Watcher() {
        contained(false, [&] { return finish(), true; });
    }

    TkLogger callbacks() {
        TkLogger all = Reporter::callbacks();
        if (monitor_)
            all.progress = [](void* self, char const* phase, size_t done, size_t total) {
                return contained(false, [&] {
                    return static_cast<Watcher*>(static_cast<Reporter*>(self))->step(phase, done, total);
                });
            };
        return all;
    }

private:
    bool step(char const* phase, size_t done, size_t total) {
        if (phase != phase_ || total != total_) {
            finish();
            phase_ = phase, total_ = total;
            monitor_->phaseStart(phase, nullptr, int32_t(total));
        }
        return done == 0 || monitor_->stepComplete(phase, int32_t(done) - 1);
    }

    void finish() {
        if (!phase_.empty()) monitor_->phaseFinish(phase_.c_str());
    }

    IProgressMonitor* monitor_;
    std::string phase_;
    size_t total_ = 0;
};

}  // namespace detail

class IBuilder : public detail::Owned {
public:
    IBuilder(ILogger& logger, std::shared_ptr<TkDevice> device)
        : reporter_(logger), device_(std::move(device)), config_(logger) {}

    ILogger* getLogger() const { return &reporter_.logger(); }
    IPluginRegistry& getPluginRegistry() { return *::getPluginRegistry(); }
    bool platformHasFastFp16() const { return std::strcmp(tk_device_target(device_.get()), "cpu") != 0; }
    bool platformHasTf32() const { return platformHasFastFp16(); }
    bool platformHasFastInt8() const { return true; }
    int32_t getNbDLACores() const { return 0; }
    bool setMaxThreads(int32_t) { return reporter_.noEffect("setMaxThreads", "a build uses every core"), true; }
    int32_t getMaxThreads() const { return int32_t(std::max(std::thread::hardware_concurrency(), 1u)); }
    void setMaxBatchSize(int32_t size) { *maxBatch_ = size; }
    int32_t getMaxBatchSize() const { return std::max(*maxBatch_, 1); }

    INetworkDefinition* createNetworkV2(NetworkDefinitionCreationFlags flags) {
        return new INetworkDefinition(reporter_.logger(), flags, maxBatch_);
    }

    IBuilderConfig* createBuilderConfig() { return new IBuilderConfig(reporter_.logger()); }
    IOptimizationProfile* createOptimizationProfile() { return profiles_.emplace_back(), &profiles_.back(); }

    IHostMemory* buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config) {
        auto engine = build(network, config);
        return engine ? IHostMemory::of(engine) : nullptr;
    }

    ICudaEngine* buildEngineWithConfig(INetworkDefinition& network, IBuilderConfig& config) {
        return ICudaEngine::load(reporter_.logger(), device_, build(network, config));
    }

    // Version 7's calls, with the settings on the builder.
    INetworkDefinition* createNetwork() { return createNetworkV2(0); }
    ICudaEngine* buildCudaEngine(INetworkDefinition& network) { return buildEngineWithConfig(network, config_); }
    void setMaxWorkspaceSize(size_t bytes) { config_.setMaxWorkspaceSize(bytes); }
    size_t getMaxWorkspaceSize() const { return config_.getMaxWorkspaceSize(); }
    bool getFp16Mode() const { return config_.getFlag(BuilderFlag::kFP16); }
    bool getInt8Mode() const { return config_.getFlag(BuilderFlag::kINT8); }
    void setFp16Mode(bool on) { setMode(BuilderFlag::kFP16, on); }
    void setInt8Mode(bool on) { setMode(BuilderFlag::kINT8, on); }
    void setStrictTypeConstraints(bool on) { setMode(BuilderFlag::kSTRICT_TYPES, on); }
    void setInt8Calibrator(IInt8Calibrator* calibrator) { config_.setInt8Calibrator(calibrator); }

private:
    void setMode(BuilderFlag flag, bool on) { on ? config_.setFlag(flag) : config_.clearFlag(flag); }

    std::shared_ptr<TkSerialized> build(INetworkDefinition const& network, IBuilderConfig const& config) {
        auto resolved = config.resolve(network, getMaxBatchSize(), device_.get());
        if (!resolved) return nullptr;
        detail::Watcher watcher(reporter_.logger(), config.getProgressMonitor());
        TkLogger callbacks = watcher.callbacks();
        bool cached = config.getTimingCache() && !config.getFlag(BuilderFlag::kDISABLE_TIMING_CACHE);
        TkTimingCache* cache = cached ? config.getTimingCache()->native() : nullptr;
        TkSerialized* engine = tk_build(device_.get(), network.native(), resolved.get(), cache, &callbacks);
        return detail::shared(reporter_.checked(engine), tk_serialized_free);
    }

    detail::Reporter reporter_;
    std::shared_ptr<TkDevice> device_;
    IBuilderConfig config_;
    std::shared_ptr<int32_t> maxBatch_ = std::make_shared<int32_t>(0);
    std::list<IOptimizationProfile> profiles_;
};

inline IBuilder* createInferBuilder(ILogger& logger) {
    auto device = detail::openDevice(detail::Reporter(logger));
    return device ? new IBuilder(logger, device) : nullptr;
}

}  // namespace nvinfer1
