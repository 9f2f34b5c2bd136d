// Replacing an engine's weights by name. Each is replaced on its own, so none is ever missing.
#pragma once

#include "runtime.h"

namespace nvinfer1 {

class IRefitter : public detail::Owned {
public:
    IRefitter(ICudaEngine& engine, ILogger& logger) : reporter_(logger), loaded_(engine.loaded_) {
        while (char const* name = tk_serialized_weight(loaded_->serialized.get(), names_.size()))
            names_.push_back(name);
    }

    ILogger* getLogger() const { return &reporter_.logger(); }
    int32_t getMissingWeights(int32_t, char const**) const { return 0; }
    int32_t getMissing(int32_t, char const**, WeightsRole*) const { return 0; }

    // Counts the weights, and lists the first of them.
    int32_t getAllWeights(int32_t room, char const** names) const {
        for (int32_t i = 0; i < room && size_t(i) < names_.size(); ++i) names[i] = names_[i].c_str();
        return int32_t(names_.size());
    }

    // The values are borrowed until refitCudaEngine.
    bool setNamedWeights(char const* name, Weights weights) {
        std::string const wanted = name ? name : "";
        if (!std::count(names_.begin(), names_.end(), wanted))
            return reporter_.fail("the engine has no weight named " + detail::quoted(wanted));
        return weights_[wanted] = weights, true;
    }

    bool setWeights(char const*, WeightsRole, Weights) {
        return reporter_.fail("unsupported: refitting by layer and role; use setNamedWeights");
    }

    // No context of the engine may be running. Each takes the new weights at its next run.
    bool refitCudaEngine() {
        std::vector<TkField> fields;
        for (auto const& named : weights_) {
            Weights const& weights = named.second;
            fields.push_back(
                {named.first.c_str(), detail::element(weights.type), weights.values, size_t(weights.count)});
        }
        TkDevice const* device = loaded_->device.get();
        TkSerialized* refitted = tk_refit(device, loaded_->serialized.get(), fields.data(), fields.size());
        if (!reporter_.checked(refitted)) return false;
        auto serialized = detail::shared(refitted, tk_serialized_free);
        TkLogger callbacks = reporter_.callbacks();
        TkEngine* engine = reporter_.checked(tk_engine_load(device, refitted, true, &callbacks));
        if (!engine) return false;
        loaded_->engine = detail::shared(engine, tk_engine_free), loaded_->serialized = serialized;
        return weights_.clear(), true;
    }

private:
    detail::Reporter reporter_;
    std::shared_ptr<detail::Loaded> loaded_;
    std::vector<std::string> names_;
    std::map<std::string, Weights> weights_;
};

inline IRefitter* createInferRefitter(ICudaEngine& engine, ILogger& logger) { return new IRefitter(engine, logger); }

}  // namespace nvinfer1
