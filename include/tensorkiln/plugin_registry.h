// The registry of plugin creators. It lives in the library, so that all of a process's modules share it.
// Creators are found by name and version; namespaces are not told apart.
#pragma once

#include <cstdio>

#include "plugin_adapters.h"
#include "standard_plugins.h"

namespace nvinfer1 {
namespace detail {

// A node's attributes, in the order and types that a creator declares. Integers are otherwise 32-bit.
class Fields {
public:
    Fields(TkField const* given, size_t count, PluginFieldCollection const* declared) : storage_(count) {
        for (size_t i = 0; i < count; ++i) {
            TkField const& field = given[i];
            PluginFieldType type = fieldType(field.element), wanted = PluginFieldType::kINT32;
            for (int32_t k = 0; declared && k < declared->nbFields; ++k)
                if (!std::strcmp(declared->fields[k].name, field.name)) wanted = declared->fields[k].type;
            void const* data = field.data;
            if (field.element == TK_TEXT) {
                storage_[i].assign(static_cast<char const*>(data), field.count);
                data = storage_[i].c_str();
            } else if (field.element == TK_I64 && wanted != PluginFieldType::kINT64) {
                bool real = wanted == PluginFieldType::kFLOAT32;
                type = real ? wanted : PluginFieldType::kINT32;
                data = real ? narrowed<float>(field, storage_[i]) : narrowed<int32_t>(field, storage_[i]);
            }
            fields_.emplace_back(field.name, data, type, int32_t(field.count));
        }
        auto place = [&](PluginField const& field) {
            int32_t k = 0;
            while (declared && k < declared->nbFields && std::strcmp(declared->fields[k].name, field.name)) ++k;
            return k;
        };
        std::stable_sort(fields_.begin(), fields_.end(),
                         [&](auto const& a, auto const& b) { return place(a) < place(b); });
        collection = {int32_t(count), fields_.data()};
    }

    PluginFieldCollection collection;

private:
    static PluginFieldType fieldType(int32_t element) {
        int32_t const elements[] = {TK_F16, TK_F32, TK_F64, TK_I8, TK_I16, TK_I32, TK_TEXT, -1, -1, TK_BF16, TK_I64};
        int32_t const* found = std::find(elements, elements + 11, element);
        return found < elements + 11 ? PluginFieldType(found - elements) : PluginFieldType::kUNKNOWN;
    }

    template <class Narrow>
    static void const* narrowed(TkField const& field, std::string& storage) {
        for (size_t i = 0; i < field.count; ++i) {
            int64_t wide = static_cast<int64_t const*>(field.data)[i];
            Narrow value = Narrow(std::max<int64_t>(INT32_MIN, std::min<int64_t>(wide, INT32_MAX)));
            storage.append(reinterpret_cast<char const*>(&value), sizeof value);
        }
        return storage.data();
    }

    std::vector<std::string> storage_;
    std::vector<PluginField> fields_;
};

inline PluginAdapter* adapt(IPluginV2* plugin) { return plugin ? new V2Adapter(plugin) : nullptr; }
inline PluginAdapter* adapt(IPluginV3* plugin) { return plugin ? new V3Adapter(plugin) : nullptr; }

inline Status deliver(PluginAdapter* adapter, TkPlugin* plugin) {
    return adapter ? (*plugin = adapter->release(), nullptr) : "the plugin's creator made none";
}

inline Status createPlugin(void* self, char const* layer, TkField const* given, size_t count, TkPlugin* plugin) {
    auto* creator = static_cast<IPluginCreatorInterface*>(self);
    return contained(kThrew, [&] {
        Fields fields(given, count, creator->getFieldNames());
        if (!creator->tensorkilnIsV3())
            return deliver(adapt(static_cast<IPluginCreator*>(creator)->createPlugin(layer, &fields.collection)),
                           plugin);
        auto* v3 = static_cast<IPluginCreatorV3One*>(creator);
        return deliver(adapt(v3->createPlugin(layer, &fields.collection, TensorRTPhase::kBUILD)), plugin);
    });
}

inline Status restorePlugin(void* self, char const* layer, void const* state, size_t size, TkPlugin* plugin) {
    auto* creator = static_cast<IPluginCreatorInterface*>(self);
    return contained(kThrew, [&] {
        if (!creator->tensorkilnIsV3())
            return deliver(adapt(static_cast<IPluginCreator*>(creator)->deserializePlugin(layer, state, size)), plugin);
        auto* v3 = static_cast<IPluginCreatorV3One*>(creator);
        return deliver(V3Adapter::restore(*v3, layer, static_cast<char const*>(state), size), plugin);
    });
}

}  // namespace detail

class IPluginRegistry {
public:
    bool registerCreator(IPluginCreatorInterface& creator, char const* = "") {
        TkPluginCreator entry{&creator, detail::createPlugin, detail::restorePlugin};
        return tk_plugin_creator_register(creator.getPluginName(), creator.getPluginVersion(), entry);
    }

    bool deregisterCreator(IPluginCreatorInterface const& creator) {
        return tk_plugin_creator_deregister(creator.getPluginName(), creator.getPluginVersion());
    }

    // The program's own creators win over the standard ones.
    IPluginCreatorInterface* getCreator(char const* name, char const* version, char const* = "") const {
        if (!name || !version) return nullptr;
        if (auto* own = creatorOf(tk_plugin_creator_find(name, version))) return own;
        for (auto& creator : detail::standardCreators())
            if (!std::strcmp(creator.getPluginName(), name) && !std::strcmp(creator.getPluginVersion(), version))
                return &creator;
        // The registry has no logger.
        std::fprintf(stderr, "no creator of the plugin \"%s\", version \"%s\", is registered\n", name, version);
        return nullptr;
    }

    IPluginCreator* getPluginCreator(char const* name, char const* version, char const* = "") const {
        return asV2(getCreator(name, version));
    }

    IPluginCreatorInterface* const* getAllCreators(int32_t* count) const {
        thread_local std::vector<IPluginCreatorInterface*> all;
        all = listed();
        return *count = int32_t(all.size()), all.data();
    }

    IPluginCreatorInterface* const* getAllCreatorsRecursive(int32_t* count) const { return getAllCreators(count); }

    IPluginCreator* const* getPluginCreatorList(int32_t* count) const {
        thread_local std::vector<IPluginCreator*> all;
        all.clear();
        for (auto* creator : listed())
            if (asV2(creator)) all.push_back(asV2(creator));
        return *count = int32_t(all.size()), all.data();
    }

    using PluginLibraryHandle = void*;

    // Not null on success; tk_last_error() explains a failure.
    PluginLibraryHandle loadLibrary(char const* path) { return tk_plugin_load_library(path) ? this : nullptr; }

    void deregisterLibrary(PluginLibraryHandle) {
        detail::registry().call("tensorrt._no_effect", {"deregisterLibrary", "a library stays loaded for good"});
    }

    IPluginResource* acquirePluginResource(char const* key, IPluginResource* resource) {
        return detail::registry()
            .call("IPluginRegistry.acquire_plugin_resource", {key, resource})
            .as<IPluginResource*>();
    }

    int32_t releasePluginResource(char const* key) {
        return detail::registry().call("IPluginRegistry.release_plugin_resource", {key}).as<int32_t>();
    }

    void setErrorRecorder(IErrorRecorder* recorder) {
        detail::registry().call("IPluginRegistry.error_recorder=", {recorder});
    }

    IErrorRecorder* getErrorRecorder() const {
        return detail::registry().call("IPluginRegistry.error_recorder", {}).as<IErrorRecorder*>();
    }

    void setParentSearchEnabled(bool enabled) {
        detail::registry().call("IPluginRegistry.parent_search_enabled=", {enabled});
    }

    bool isParentSearchEnabled() const {
        return detail::registry().call("IPluginRegistry.parent_search_enabled", {}).as<bool>();
    }

private:
    // The standard creators are among them after initLibNvInferPlugins.
    static std::vector<IPluginCreatorInterface*> listed() {
        std::vector<IPluginCreatorInterface*> all;
        while (auto* creator = creatorAt(all.size())) all.push_back(creator);
        if (detail::registry().call("IPluginRegistry._standard_names", {true}).size())
            for (auto& creator : detail::standardCreators()) all.push_back(&creator);
        return all;
    }

    static IPluginCreatorInterface* creatorOf(TkPluginCreator const* entry) {
        return entry ? static_cast<IPluginCreatorInterface*>(entry->self) : nullptr;
    }

    static IPluginCreatorInterface* creatorAt(size_t index) {
        char const *name, *version;
        return creatorOf(tk_plugin_creator_at(index, &name, &version));
    }

    static IPluginCreator* asV2(IPluginCreatorInterface* creator) {
        return creator && !creator->tensorkilnIsV3() ? static_cast<IPluginCreator*>(creator) : nullptr;
    }
};

}  // namespace nvinfer1

inline nvinfer1::IPluginRegistry* getPluginRegistry() {
    static nvinfer1::IPluginRegistry registry;
    return &registry;
}

namespace nvinfer1 {

inline IPluginRegistry* getBuilderPluginRegistry(EngineCapability) { return ::getPluginRegistry(); }

template <class Creator>
class PluginRegistrar {
public:
    PluginRegistrar() { ::getPluginRegistry()->registerCreator(creator_); }

private:
    Creator creator_{};
};

}  // namespace nvinfer1

#define REGISTER_TENSORRT_PLUGIN(name) \
    static nvinfer1::PluginRegistrar<name> pluginRegistrar##name {}
