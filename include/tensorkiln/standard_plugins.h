// Creators of the plugins that TensorRT ships. The library has their operators built in.
#pragma once

#include <deque>

#include "relays.h"

namespace nvinfer1 {
namespace detail {

// What the library knows of the plugin registry.
inline Handle const& registry() {
    static Handle const* const registry = root().call("tensorrt._registry", {}).as<Handle*>();
    return *registry;
}

// It serves only to be added to a network.
class StandardPlugin : public IPluginV2 {
public:
    explicit StandardPlugin(char const* name)
        : name_(name), instance_(registry().call("IPluginRegistry._standard_plugin", {name}).as<Handle*>()) {}

    Handle const* instance() const { return instance_.get(); }

    bool set(PluginField const& field) const {
        Weights values{DataType::kFLOAT, field.data, field.length};
        if (field.type == PluginFieldType::kINT32) values.type = DataType::kINT32;
        else if (field.type == PluginFieldType::kINT64) values.type = DataType::kINT64;
        else if (field.type != PluginFieldType::kFLOAT32)
            return instance_->call("tensorrt._fail", {"a standard plugin's fields are FLOAT32, INT32 or INT64"}), false;
        return instance_->call("PluginInstance._set_field", {field.name, values}).as<bool>();
    }

    char const* getPluginType() const override { return name_; }
    char const* getPluginVersion() const override { return "1"; }
    int32_t getNbOutputs() const override { return instance_->call("PluginInstance._output_count", {}).as<int32_t>(); }
    size_t getSerializationSize() const override { return 0; }
    void serialize(void*) const override {}
    void destroy() override { delete this; }
    IPluginV2* clone() const override { return new StandardPlugin(*this); }
    PluginKind tensorkilnKind() const override { return PluginKind::kStandard; }

private:
    char const* name_;
    std::shared_ptr<Handle> instance_;
};

class StandardCreator : public IPluginCreator {
public:
    explicit StandardCreator(char const* name) : name_(name) {
        Result const declared = registry().call("IPluginRegistry._standard_fields", {name});
        for (size_t i = 0; i < declared.size(); ++i)
            fields_.emplace_back(declared[i][0].as<char const*>(), nullptr, declared[i][1].as<PluginFieldType>(), 1);
        collection_ = {int32_t(fields_.size()), fields_.data()};
    }

    char const* getPluginName() const override { return name_; }
    char const* getPluginVersion() const override { return "1"; }
    PluginFieldCollection const* getFieldNames() override { return &collection_; }
    // Engines hold the operator, and no state of a plugin.
    IPluginV2* deserializePlugin(char const*, void const*, size_t) override { return nullptr; }

    IPluginV2* createPlugin(char const*, PluginFieldCollection const* given) override {
        std::unique_ptr<StandardPlugin> plugin(new StandardPlugin(name_));
        for (int32_t i = 0; given && i < given->nbFields; ++i)
            if (given->fields[i].data && !plugin->set(given->fields[i])) return nullptr;
        return plugin.release();
    }

private:
    char const* name_;
    std::vector<PluginField> fields_;
    PluginFieldCollection collection_;
};

inline std::deque<StandardCreator>& standardCreators() {
    static std::deque<StandardCreator> creators = [] {
        std::deque<StandardCreator> all;
        Result const names = registry().call("IPluginRegistry._standard_names", {false});
        for (size_t i = 0; i < names.size(); ++i) all.emplace_back(names[i].as<char const*>());
        return all;
    }();
    return creators;
}

}  // namespace detail
}  // namespace nvinfer1
