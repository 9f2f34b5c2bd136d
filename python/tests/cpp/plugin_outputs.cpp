// A plugin with a shape input, an aliased output and a size tensor. It works on host memory.
#include <NvInfer.h>

#include <cassert>

using namespace nvinfer1;

// Its outputs are the input negated in place, its positive elements, their number, and ones in a given shape.
struct Survey : IPluginV3, IPluginV3OneCore, IPluginV3OneBuildV2, IPluginV3OneRuntime {
    enum Output { kNegated, kPositives, kCount, kOnes, kOutputs };

    IPluginCapability* getCapabilityInterface(PluginCapabilityType type) override {
        if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuildV2*>(this);
        if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
        return static_cast<IPluginV3OneCore*>(this);
    }
    IPluginV3* clone() override { return new Survey; }
    IPluginV3* attachToContext(IPluginResourceContext*) override { return clone(); }
    char const* getPluginName() const override { return "Survey"; }
    char const* getPluginVersion() const override { return "1"; }
    char const* getPluginNamespace() const override { return ""; }
    PluginFieldCollection const* getFieldsToSerialize() override { return nullptr; }
    int32_t getNbOutputs() const override { return kOutputs; }
    int32_t getAliasedInput(int32_t output) override { return output == kNegated ? 0 : -1; }
    bool supportsFormatCombination(int32_t, DynamicPluginTensorDesc const*, int32_t, int32_t) override { return true; }
    int32_t onShapeChange(PluginTensorDesc const*, int32_t, PluginTensorDesc const*, int32_t) override { return 0; }

    int32_t configurePlugin(DynamicPluginTensorDesc const*, int32_t, DynamicPluginTensorDesc const*, int32_t) override {
        return 0;
    }

    int32_t getOutputDataTypes(DataType* types, int32_t, DataType const*, int32_t) const override {
        std::fill_n(types, kOutputs, DataType::kFLOAT);
        types[kCount] = DataType::kINT32;
        return 0;
    }

    int32_t getOutputShapes(DimsExprs const* inputs, int32_t inputCount, DimsExprs const* shapeInputs,
                            int32_t shapeInputCount, DimsExprs* outputs, int32_t, IExprBuilder& builder) override {
        assert(inputCount == 1 && shapeInputCount == 1);
        IDimensionExpr const& length = *inputs[0].d[0];
        IDimensionExpr const* count = builder.declareSizeTensor(kCount, length, length);
        assert(count->isSizeTensor() && !length.isSizeTensor());
        outputs[kNegated] = inputs[0];
        outputs[kPositives] = {1, {count}};
        outputs[kCount] = {0, {}};
        outputs[kOnes] = shapeInputs[0];
        return 0;
    }

    int32_t enqueue(PluginTensorDesc const* in, PluginTensorDesc const* out, void const* const* inputs,
                    void* const* outputs, void*, cudaStream_t) override {
        assert(inputs[0] == outputs[kNegated]);
        auto* values = static_cast<float*>(outputs[kNegated]);
        int32_t count = 0;
        for (int64_t i = 0; i < in[0].dims.d[0]; ++i) {
            if (values[i] > 0) static_cast<float*>(outputs[kPositives])[count++] = values[i];
            values[i] = -values[i];
        }
        *static_cast<int32_t*>(outputs[kCount]) = count;
        std::fill_n(static_cast<float*>(outputs[kOnes]), out[kOnes].dims.d[0], 1.f);
        return 0;
    }
};

struct SurveyCreator : IPluginCreatorV3One {
    char const* getPluginName() const override { return "Survey"; }
    char const* getPluginVersion() const override { return "1"; }
    PluginFieldCollection const* getFieldNames() override { return nullptr; }
    IPluginV3* createPlugin(char const*, PluginFieldCollection const*, TensorRTPhase) override { return new Survey; }
};

REGISTER_TENSORRT_PLUGIN(SurveyCreator);

struct Logger : ILogger {
    void log(Severity severity, char const* message) noexcept override {
        if (severity <= Severity::kWARNING) std::fprintf(stderr, "%s\n", message);
    }
} logger;

int main() {
    using Floats = std::vector<float>;
    std::unique_ptr<IBuilder> const builder(createInferBuilder(logger));
    std::unique_ptr<INetworkDefinition> const network(builder->createNetworkV2(1));
    std::unique_ptr<IBuilderConfig> const config(builder->createBuilderConfig());
    ITensor* input = network->addInput("x", DataType::kFLOAT, {1, {4}});
    ITensor* shapeInput = network->addInput("shape", DataType::kINT32, {1, {1}});
    Survey plugin;
    ILayer* layer = network->addPluginV3(&input, 1, &shapeInput, 1, plugin);
    for (int32_t output = 0; output < Survey::kOutputs; ++output) network->markOutput(*layer->getOutput(output));
    std::unique_ptr<ICudaEngine> const engine(builder->buildEngineWithConfig(*network, *config));
    std::unique_ptr<IExecutionContext> const context(engine->createExecutionContext());

    Floats x{1, -2, 3, -4};
    Floats positives(4);
    Floats ones(4);
    int32_t shape = 3;
    int32_t count = 0;
    void* bindings[] = {x.data(), &shape, x.data(), positives.data(), &count, ones.data()};
    assert(context->executeV2(bindings));
    assert(x == Floats({-1, 2, -3, 4}) && ones == Floats({1, 1, 1, 0}));
    assert(count == 2 && positives == Floats({1, 3, 0, 0}));
    assert(context->getTensorShape(layer->getOutput(Survey::kPositives)->getName()).d[0] == 2);
}
