// One operator, y = factor * x, in each generation of plugin interface. It works on host memory.
#include <NvInfer.h>

#include <cstring>

using namespace nvinfer1;

namespace {

int64_t volume(Dims const& dims) {
    int64_t count = 1;
    for (int32_t axis = 0; axis < dims.nbDims; ++axis) count *= dims.d[axis];
    return count;
}

int32_t multiply(void const* x, void* y, int64_t count, int32_t factor) {
    for (int64_t i = 0; i < count; ++i) static_cast<float*>(y)[i] = float(factor) * static_cast<float const*>(x)[i];
    return 0;
}

int32_t factorIn(PluginFieldCollection const* fields) {
    bool given = fields->nbFields == 1 && fields->fields[0].type == PluginFieldType::kINT32;
    return given ? *static_cast<int32_t const*>(fields->fields[0].data) : 0;
}

template <class Self, class Interface>
struct V2 : Interface {
    struct {
        int32_t factor, itemSize;
    } state{};

    char const* getPluginType() const noexcept override { return Self::name(); }
    char const* getPluginVersion() const noexcept override { return "1"; }
    int getNbOutputs() const noexcept override { return 1; }
    DataType getOutputDataType(int, DataType const* types, int) const noexcept override { return types[0]; }
    size_t getSerializationSize() const noexcept override { return sizeof state; }
    void serialize(void* buffer) const noexcept override { std::memcpy(buffer, &state, sizeof state); }
    void destroy() noexcept override { delete this; }
    Interface* clone() const noexcept override { return new Self(static_cast<Self const&>(*this)); }
};

// As version 7 has it: no noexcept, and `void**` outputs.
struct Fixed : V2<Fixed, IPluginV2IOExt> {
    static char const* name() { return "Fixed"; }
    Dims getOutputDimensions(int, Dims const* inputs, int) override { return inputs[0]; }
    bool supportsFormatCombination(int pos, PluginTensorDesc const* all, int, int) const override {
        return all[pos].type == DataType::kFLOAT;
    }
    void configurePlugin(PluginTensorDesc const* in, int, PluginTensorDesc const*, int) override {
        state.itemSize = int32_t(volume(in[0].dims));
    }
    int enqueue(int batch, void const* const* inputs, void** outputs, void*, cudaStream_t) override {
        return multiply(inputs[0], outputs[0], batch * state.itemSize, state.factor);
    }
};

struct Dynamic : V2<Dynamic, IPluginV2DynamicExt> {
    static char const* name() { return "Dynamic"; }
    DimsExprs getOutputDimensions(int, DimsExprs const* inputs, int, IExprBuilder& builder) noexcept override {
        DimsExprs shape = inputs[0];
        auto doubled = builder.operation(DimensionOperation::kSUM, *shape.d[0], *shape.d[0]);
        shape.d[0] = builder.operation(DimensionOperation::kCEIL_DIV, *doubled, *builder.constant(2));
        return shape;
    }
    bool supportsFormatCombination(int, PluginTensorDesc const*, int, int) noexcept override { return true; }
    void configurePlugin(DynamicPluginTensorDesc const*, int, DynamicPluginTensorDesc const*, int) noexcept override {}
    size_t getWorkspaceSize(PluginTensorDesc const* in, int, PluginTensorDesc const*, int) const noexcept override {
        return size_t(4 * volume(in[0].dims));
    }
    int enqueue(PluginTensorDesc const* in, PluginTensorDesc const*, void const* const* inputs, void* const* outputs,
                void* workspace, cudaStream_t) noexcept override {
        return multiply(inputs[0], workspace, volume(in[0].dims), state.factor) +
               multiply(workspace, outputs[0], volume(in[0].dims), 1);
    }
};

template <class Plugin>
struct V2Creator : IPluginCreator {
    char const* getPluginName() const noexcept override { return Plugin::name(); }
    char const* getPluginVersion() const noexcept override { return "1"; }
    PluginFieldCollection const* getFieldNames() noexcept override { return nullptr; }
    Plugin* createPlugin(char const*, PluginFieldCollection const* fields) noexcept override {
        auto* plugin = new Plugin;
        plugin->state.factor = factorIn(fields);
        return plugin;
    }
    Plugin* deserializePlugin(char const*, void const* data, size_t size) noexcept override {
        auto* plugin = new Plugin;
        std::memcpy(&plugin->state, data, size);
        return plugin;
    }
};

struct Third : IPluginV3, IPluginV3OneCore, IPluginV3OneBuild, IPluginV3OneRuntime {
    explicit Third(int32_t factor_) : factor(factor_) {}
    int32_t factor;
    PluginField field{"factor", &factor, PluginFieldType::kINT32, 1};
    PluginFieldCollection fields{1, &field};

    IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
        if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
        if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
        return static_cast<IPluginV3OneCore*>(this);
    }
    IPluginV3* clone() noexcept override { return new Third(factor); }
    char const* getPluginName() const noexcept override { return "Third"; }
    char const* getPluginVersion() const noexcept override { return "2"; }
    char const* getPluginNamespace() const noexcept override { return ""; }
    int32_t getNbOutputs() const noexcept override { return 1; }
    int32_t configurePlugin(DynamicPluginTensorDesc const*, int32_t, DynamicPluginTensorDesc const*,
                            int32_t) noexcept override {
        return 0;
    }
    int32_t getOutputDataTypes(DataType* out, int32_t, DataType const* in, int32_t) const noexcept override {
        return out[0] = in[0], 0;
    }
    int32_t getOutputShapes(DimsExprs const* in, int32_t, DimsExprs const*, int32_t, DimsExprs* out, int32_t,
                            IExprBuilder&) noexcept override {
        return out[0] = in[0], 0;
    }
    bool supportsFormatCombination(int32_t, DynamicPluginTensorDesc const*, int32_t, int32_t) noexcept override {
        return true;
    }
    int32_t onShapeChange(PluginTensorDesc const*, int32_t, PluginTensorDesc const*, int32_t) noexcept override {
        return 0;
    }
    IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }
    PluginFieldCollection const* getFieldsToSerialize() noexcept override { return &fields; }
    int32_t enqueue(PluginTensorDesc const* in, PluginTensorDesc const*, void const* const* inputs,
                    void* const* outputs, void*, cudaStream_t) override {
        if (in[0].dims.d[0] == 5) throw "five rows";
        return multiply(inputs[0], outputs[0], volume(in[0].dims), factor);
    }
};

struct ThirdCreator : IPluginCreatorV3One {
    char const* getPluginName() const noexcept override { return "Third"; }
    char const* getPluginVersion() const noexcept override { return "2"; }
    PluginFieldCollection const* getFieldNames() noexcept override { return nullptr; }
    IPluginV3* createPlugin(char const*, PluginFieldCollection const* fields, TensorRTPhase) noexcept override {
        return new Third(factorIn(fields));
    }
};

using FixedCreator = V2Creator<Fixed>;
using DynamicCreator = V2Creator<Dynamic>;
REGISTER_TENSORRT_PLUGIN(FixedCreator);
REGISTER_TENSORRT_PLUGIN(DynamicCreator);
REGISTER_TENSORRT_PLUGIN(ThirdCreator);

}  // namespace
