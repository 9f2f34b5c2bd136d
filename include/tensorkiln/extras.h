// What the generated classes have beyond the table: the calls whose forms are C++'s own.
// The generator makes `NameExtras` the base of the class `Name`.
#pragma once

#include "plugin_registry.h"

using SubGraph_t = std::pair<std::vector<size_t>, bool>;
using SubGraphCollection_t = std::vector<SubGraph_t>;

namespace nvinfer1 {

class IPluginFactory;

struct TimingCacheKey {
    uint8_t data[16];
};

struct TimingCacheValue {
    uint64_t tacticHash;
    float timingMSec;
    static constexpr uint64_t kINVALID_TACTIC_HASH = UINT64_MAX;
};

namespace detail {

class IBuilderExtras : public Handle {
public:
    IPluginRegistry& getPluginRegistry() const { return *::getPluginRegistry(); }

    IHostMemory* buildSerializedNetwork(INetworkDefinition const& network, IBuilderConfig const& config) const {
        return call("Builder.build_serialized_network", {&network, &config}).as<IHostMemory*>();
    }

    // The kernels' text is for safety engines only.
    IHostMemory* buildSerializedNetwork(INetworkDefinition const& network, IBuilderConfig const& config,
                                        IHostMemory*& kernelText) const {
        return kernelText = nullptr, buildSerializedNetwork(network, config);
    }

    bool buildSerializedNetworkToStream(INetworkDefinition const& network, IBuilderConfig const& config,
                                        IStreamWriter& writer) const {
        std::unique_ptr<IHostMemory> const engine(buildSerializedNetwork(network, config));
        if (!engine) return false;
        int64_t const size = int64_t(engine->size());
        return writer.write(engine->data(), size) == size || fail("the stream did not take the whole engine");
    }
};

class IOptimizationProfileExtras : public Handle {
public:
    int32_t const* getShapeValues(char const* input, OptProfileSelector select) const {
        return call("IOptimizationProfile._shape_values", {input, select}).keptIntegers<int32_t>();
    }

    int64_t const* getShapeValuesV2(char const* input, OptProfileSelector select) const {
        return call("IOptimizationProfile._shape_values", {input, select}).keptIntegers<int64_t>();
    }
};

class ITimingCacheExtras : public Handle {
public:
    int64_t queryKeys(TimingCacheKey* keys, int64_t room) const {
        Result const texts = call("ITimingCache._keys", {});
        int64_t const count = int64_t(texts.size());
        for (int64_t i = 0; keys && i < std::min(room, count); ++i)
            keys[i] = fromText(static_cast<char const*>(texts[size_t(i)].data()));
        return count;
    }

    TimingCacheValue query(TimingCacheKey const& key) const {
        Result const found = call("ITimingCache._query", {toText(key).c_str()});
        return {found[0].as<uint64_t>(), found[1].as<float>()};
    }

    bool update(TimingCacheKey const& key, TimingCacheValue const& value) const {
        return call("ITimingCache._update", {toText(key).c_str(), value.tacticHash, value.timingMSec}).as<bool>();
    }

private:
    // The library takes a key as "0x" and two hexadecimal digits for each byte.
    static std::string toText(TimingCacheKey const& key) {
        char const* const digits = "0123456789abcdef";
        std::string text = "0x";
        for (uint8_t byte : key.data) text += {digits[byte / 16], digits[byte % 16]};
        return text;
    }

    static TimingCacheKey fromText(std::string const& text) {
        TimingCacheKey key{};
        for (size_t i = 0; i < sizeof key.data; ++i)
            key.data[i] = uint8_t(std::stoi(text.substr(2 + 2 * i, 2), nullptr, 16));
        return key;
    }
};

class INetworkDefinitionExtras : public Handle {
public:
    IPluginV2Layer* addPluginV2(ITensor* const* inputs, int32_t count, IPluginV2& plugin) const {
        char const* key = "INetworkDefinition._add_plugin_v2";
        if (plugin.tensorkilnKind() == PluginKind::kStandard)
            return call(key, {{inputs, count}, static_cast<StandardPlugin&>(plugin).instance(), &plugin})
                .as<IPluginV2Layer*>();
        Handle const own(instance(plugin.getPluginType(), plugin.getPluginVersion(), adapt(plugin.clone())));
        return own.tensorkilnObject() ? call(key, {{inputs, count}, &own, &plugin}).as<IPluginV2Layer*>() : nullptr;
    }

    IPluginV3Layer* addPluginV3(ITensor* const* inputs, int32_t count, ITensor* const* shapeInputs,
                                int32_t shapeInputCount, IPluginV3& plugin) const {
        auto* core = static_cast<IPluginV3OneCore*>(plugin.getCapabilityInterface(PluginCapabilityType::kCORE));
        if (!core) return fail("the plugin has no core capability"), nullptr;
        Handle const own(instance(core->getPluginName(), core->getPluginVersion(), adapt(plugin.clone())));
        if (!own.tensorkilnObject()) return nullptr;
        return call("INetworkDefinition._add_plugin_v3",
                    {{inputs, count}, &own, &plugin, {shapeInputs, shapeInputCount}})
            .as<IPluginV3Layer*>();
    }

private:
    TkTrtObject* instance(char const* name, char const* version, PluginAdapter* adapter) const {
        TkTrtObject* made = adapter ? tk_trt_plugin(tensorkilnObject(), name, version, adapter->release()) : nullptr;
        if (!made) fail(adapter ? tk_last_error() : "the plugin's clone is null");
        return made;
    }
};

class IRuntimeExtras : public Handle {
public:
    IPluginRegistry& getPluginRegistry() const { return *::getPluginRegistry(); }
    static int32_t getVersion() { return NV_TENSORRT_MAJOR * 1000 + NV_TENSORRT_MINOR * 100; }

    ICudaEngine* deserializeCudaEngine(void const* blob, size_t size, IPluginFactory* = nullptr) const {
        return call("Runtime._deserialize", {{blob, size}}).as<ICudaEngine*>();
    }

    ICudaEngine* deserializeCudaEngine(IStreamReader& reader) const {
        return deserializeAll([&](void* piece, int64_t size) { return reader.read(piece, size); });
    }

    ICudaEngine* deserializeCudaEngine(IStreamReaderV2& reader) const {
        reader.seek(0, SeekPosition::kSET);
        return deserializeAll([&](void* piece, int64_t size) { return reader.read(piece, size, nullptr); });
    }

private:
    template <class Read>
    ICudaEngine* deserializeAll(Read read) const {
        std::vector<char> bytes, piece(size_t(1) << 20);
        for (int64_t size; (size = read(piece.data(), int64_t(piece.size()))) > 0;)
            bytes.insert(bytes.end(), piece.begin(), piece.begin() + std::min(size, int64_t(piece.size())));
        return deserializeCudaEngine(bytes.data(), bytes.size());
    }
};

class ICudaEngineExtras : public Handle {
public:
    // Every strategy is met: a context takes memory of its own only if it runs without having been given any.
    IExecutionContext* createExecutionContext(ExecutionContextAllocationStrategy = {}) const {
        return call("ICudaEngine._create_context", {}).as<IExecutionContext*>();
    }

    IExecutionContext* createExecutionContext(IRuntimeConfig const* config) const {
        return call("ICudaEngine._create_context", {config}).as<IExecutionContext*>();
    }

    int32_t const* getProfileTensorValues(char const* name, int32_t profile, OptProfileSelector select) const {
        return call("ICudaEngine._profile_values", {name, profile, select}).keptIntegers<int32_t>();
    }

    int64_t const* getProfileTensorValuesV2(char const* name, int32_t profile, OptProfileSelector select) const {
        return call("ICudaEngine._profile_values", {name, profile, select}).keptIntegers<int64_t>();
    }

    int32_t const* getProfileShapeValues(int32_t profile, int32_t binding, OptProfileSelector select) const {
        int32_t const tensors = std::max(call("ICudaEngine.num_io_tensors", {}).as<int32_t>(), 1);
        return getProfileTensorValues(call("ICudaEngine.get_tensor_name", {binding % tensors}).as<char const*>(),
                                      profile, select);
    }
};

class IExecutionContextExtras : public Handle {
public:
    bool execute(int32_t batchSize, void* const* bindings) const {
        return call("IExecutionContext.execute", {batchSize, all(bindings, true)}).as<bool>();
    }

    // From version 10 on, the array holds one profile's tensors only.
    bool executeV2(void* const* bindings) const {
        return call("IExecutionContext.execute_v2", {all(bindings, NV_TENSORRT_MAJOR < 10)}).as<bool>();
    }

    bool enqueue(int32_t batchSize, void* const* bindings, cudaStream_t stream, cudaEvent_t* consumed = nullptr) const {
        cudaEvent_t const event = consumed ? *consumed : nullptr;
        return call("IExecutionContext.execute_async", {batchSize, all(bindings, true), stream, event}).as<bool>();
    }

    bool enqueueV2(void* const* bindings, cudaStream_t stream, cudaEvent_t* consumed = nullptr) const {
        cudaEvent_t const event = consumed ? *consumed : nullptr;
        return call("IExecutionContext.execute_async_v2", {all(bindings, true), stream, event}).as<bool>();
    }

    void setAuxStreams(cudaStream_t* streams, int32_t count) const {
        call("IExecutionContext.set_aux_streams", {{reinterpret_cast<void* const*>(streams), count}});
    }

    bool setInputShapeBinding(int32_t binding, int32_t const* values) const {
        int64_t const count = call("IExecutionContext._value_count", {binding}).as<int64_t>();
        return count >= 0 && call("IExecutionContext.set_shape_input", {binding, {values, count}}).as<bool>();
    }

    bool getShapeBinding(int32_t binding, int32_t* values) const {
        Result const found = call("IExecutionContext.get_shape", {binding});
        std::vector<int32_t> const narrow = found.integers<int32_t>();
        return std::copy(narrow.begin(), narrow.end(), values), !found.isNone();
    }

private:
    Argument all(void* const* bindings, bool spansProfiles) const {
        return {bindings, call("IExecutionContext._binding_count", {spansProfiles}).as<int32_t>()};
    }
};

class IRefitterExtras : public Handle {
public:
    int32_t getAll(int32_t room, char const** layers, WeightsRole* roles) const {
        return unzip(call("Refitter.get_all", {}), room, layers, roles);
    }

    int32_t getMissing(int32_t room, char const** layers, WeightsRole* roles) const {
        return unzip(call("Refitter.get_missing", {}), room, layers, roles);
    }

private:
    static int32_t unzip(Result const& lists, int32_t room, char const** layers, WeightsRole* roles) {
        return lists.isNone() ? 0 : (lists[0].list(room, layers), lists[1].list(room, roles));
    }
};

class IParserErrorExtras : public Handle {
public:
    // Functions are inlined before a node is looked at.
    char const* const* localFunctionStack() const { return nullptr; }
};

class IParserExtras : public Handle {
public:
    bool loadInitializer(char const* name, void const* data, size_t size) const {
        return call("OnnxParser._load_initializer", {name, {data, size}}).as<bool>();
    }

    bool supportsModel(void const* model, size_t size, SubGraphCollection_t& parts, char const* path = nullptr) const {
        bool const isSupported = call("OnnxParser.supports_model_v2", {{model, size}, path}).as<bool>();
        parts.clear();
        for (int64_t part = 0; part < call("OnnxParser.num_subgraphs", {}).as<int64_t>(); ++part)
            parts.emplace_back(call("OnnxParser.get_subgraph_nodes", {part}).integers<size_t>(),
                               call("OnnxParser.is_subgraph_supported", {part}).as<bool>());
        return isSupported;
    }

    int64_t* getSubgraphNodes(int64_t part, int64_t& count) const {
        Result const nodes = call("OnnxParser.get_subgraph_nodes", {part});
        return count = int64_t(nodes.size()), const_cast<int64_t*>(nodes.keptIntegers<int64_t>());
    }

    // The parser loads no library.
    char const* const* getUsedVCPluginLibraries(int64_t& count) const { return count = 0, nullptr; }
};

class IParserRefitterExtras : public Handle {
public:
    bool loadInitializer(char const* name, void const* data, size_t size) const {
        return call("OnnxParserRefitter._load_initializer", {name, {data, size}}).as<bool>();
    }
};

}  // namespace detail
}  // namespace nvinfer1
