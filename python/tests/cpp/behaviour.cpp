// Results that follow from TensorRT's rules for each layer, and the objects that a program lends to the library.
#include <NvInferPlugin.h>
#include <NvUtils.h>

#include <cassert>
#include <cmath>
#include <sstream>

using namespace nvinfer1;
using Floats = std::vector<float>;

struct Logger : ILogger {
    void log(Severity, char const*) noexcept override {}
} logger;

struct Case {
    std::unique_ptr<IBuilder> builder{createInferBuilder(logger)};
    std::unique_ptr<INetworkDefinition> network{builder->createNetworkV2(1)};
    std::unique_ptr<IBuilderConfig> config{builder->createBuilderConfig()};
    std::unique_ptr<ICudaEngine> engine;
    std::unique_ptr<IExecutionContext> context;

    ITensor& given(Dims const& dims) { return *network->addInput("x", DataType::kFLOAT, dims); }

    template <class T>
    ITensor& constant(Dims const& dims, std::vector<T> values) {
        DataType const type = std::is_integral<T>::value ? DataType::kINT32 : DataType::kFLOAT;
        return *network->addConstant(dims, {type, values.data(), int64_t(values.size())})->getOutput(0);
    }

    void build(ITensor& y) {
        y.setName("y");
        if (!y.isNetworkOutput()) network->markOutput(y);
        engine.reset(builder->buildEngineWithConfig(*network, *config));
        assert(engine);
        context.reset(engine->createExecutionContext());
    }

    template <class T = float>
    std::vector<T> run(ILayer* last, Floats x, size_t count) {
        build(*last->getOutput(0));
        std::vector<T> y(count);
        void* bindings[] = {x.data(), y.data()};
        assert(context->executeV2(bindings));
        return y;
    }
};

Dims const kScalar{0, {}};
Dims list(int32_t size) { return {1, {size}}; }

void castToInt8() {
    Case c;
    c.config->setFlag(BuilderFlag::kINT8);
    ITensor& x = c.given(list(3));
    ILayer* cast = c.network->addCast(x, DataType::kINT8);
    x.setDynamicRange(-300, 300), cast->getOutput(0)->setDynamicRange(-300, 300);
    c.network->markOutput(*cast->getOutput(0));
    cast->getOutput(0)->setType(DataType::kINT8);
    assert(c.run<int8_t>(cast, {-300, 100, 290}, 3) == std::vector<int8_t>({-127, 42, 123}));
}

void outputTypeLeavesTheBinding() {
    Case c;
    c.config->setFlag(BuilderFlag::kFP16);
    ILayer* identity = c.network->addIdentity(c.given(list(2)));
    identity->setOutputType(0, DataType::kHALF);
    assert(c.run(identity, {1, 2}, 2) == Floats({1, 2}) && c.engine->getTensorDataType("y") == DataType::kFLOAT);
}

void innerInt8IsQuantized() {
    Case c;
    c.config->setFlag(BuilderFlag::kINT8), c.config->setFlag(BuilderFlag::kOBEY_PRECISION_CONSTRAINTS);
    ITensor& x = c.given(list(1));
    ITensor& narrow = *c.network->addCast(x, DataType::kINT8)->getOutput(0);
    x.setDynamicRange(-1, 1), narrow.setDynamicRange(-1, 1);
    assert(std::abs(c.run(c.network->addCast(narrow, DataType::kFLOAT), {0.25f}, 1)[0] - 32.f / 127) < 1e-4);
}

void roundUpKeepsTheLastWindow() {
    Case c;
    auto* pool = c.network->addPoolingNd(c.given(Dims4{1, 1, 5, 5}), PoolingType::kMAX, DimsHW{2, 2});
    pool->setStrideNd(DimsHW{2, 2}), pool->setPaddingNd(DimsHW{1, 1});
    pool->setPaddingMode(PaddingMode::kEXPLICIT_ROUND_UP);
    assert(pool->getOutput(0)->getDimensions().d[3] == 4 && c.network->getLayer(0) == pool);
}

void gatherWithElementwiseAxes() {
    Case c;
    auto* gather = c.network->addGatherV2(c.given(Dims2{2, 2}), c.constant<int>(Dims2{2, 1}, {1, 0}), GatherMode::kND);
    gather->setNbElementWiseDims(1);
    assert(c.run(gather, {1, 2, 3, 4}, 2) == Floats({2, 3}));
}

void sliceWithAxes() {
    Case c;
    auto* slice = c.network->addSlice(c.given(Dims2{3, 3}), Dims2{0, 1}, Dims2{1, 2}, Dims2{1, 1});
    slice->setAxes(Dims2{1, 0});
    assert(c.run(slice, {0, 1, 2, 3, 4, 5, 6, 7, 8}, 2) == Floats({3, 6}));
}

void shapeInputSettlesTheOutput() {
    Case c;
    auto* shuffle = c.network->addShuffle(c.given(Dims2{2, 6}));
    shuffle->setInput(1, *c.network->addInput("s", DataType::kINT32, list(2)));
    IOptimizationProfile* profile = c.builder->createOptimizationProfile();
    int32_t const shape[] = {3, 4};
    for (int select : {0, 1, 2}) assert(profile->setShapeValues("s", OptProfileSelector(select), shape, 2));
    c.config->addOptimizationProfile(profile);
    c.build(*shuffle->getOutput(0));
    assert(c.engine->getProfileTensorValues("s", 0, OptProfileSelector::kMAX)[1] == 4);
    assert(c.context->setInputTensorAddress("s", shape) && c.context->getTensorShape("y").d[0] == 3);
}

void loop() {
    Case c;
    ILoop* loop = c.network->addLoop();
    loop->addTripLimit(c.constant<int>(kScalar, {4}), TripLimit::kCOUNT);
    auto* total = loop->addRecurrence(c.constant<float>(list(2), {0, 0}));
    ITensor& row = *loop->addIterator(c.given(Dims2{4, 2}))->getOutput(0);
    total->setInput(1, *c.network->addElementWise(*total->getOutput(0), row, ElementWiseOperation::kSUM)->getOutput(0));
    ILayer* last = loop->addLoopOutput(*total->getOutput(0), LoopOutput::kLAST_VALUE);
    assert(total->getLoop() == loop && c.run(last, {0, 1, 2, 3, 4, 5, 6, 7}, 2) == Floats({12, 16}));
}

void fillAndScatter() {
    Case c;
    auto* ramp = c.network->addFill(list(4), FillOperation::kLINSPACE);
    ramp->setAlpha(1), ramp->setBeta(2);
    auto* scatter = c.network->addScatter(*ramp->getOutput(0), c.constant<int>(list(1), {2}), c.given(list(1)),
                                          ScatterMode::kELEMENT);
    assert(c.run(scatter, {9}, 4) == Floats({1, 3, 9, 7}));
}

void standardPlugin() {
    Case c;
    assert(initLibNvInferPlugins(&logger, ""));
    float const threshold = 0.5f;
    int32_t const most = 2;
    PluginField const fields[] = {{"score_threshold", &threshold, PluginFieldType::kFLOAT32, 1},
                                  {"iou_threshold", &threshold, PluginFieldType::kFLOAT32, 1},
                                  {"max_output_boxes", &most, PluginFieldType::kINT32, 1}};
    PluginFieldCollection const collection{3, fields};
    IPluginV2* plugin = getPluginRegistry()->getPluginCreator("EfficientNMS_TRT", "1")->createPlugin("", &collection);
    ITensor* inputs[] = {&c.constant<float>(Dims3{1, 2, 4}, {0, 0, 1, 1, 0, 0, 1, 0.9f}), &c.given(Dims3{1, 2, 1})};
    ILayer* layer = c.network->addPluginV2(inputs, 2, *plugin);
    plugin->destroy();
    assert(c.run<int32_t>(layer, {0.7f, 0.8f}, 1)[0] == 1);
}

struct Recorder : IErrorRecorder {
    int32_t getNbErrors() const noexcept override { return errors; }
    ErrorCode getErrorCode(int32_t) const noexcept override { return last; }
    ErrorDesc getErrorDesc(int32_t) const noexcept override { return ""; }
    bool hasOverflowed() const noexcept override { return false; }
    void clear() noexcept override { errors = 0; }
    bool reportError(ErrorCode code, ErrorDesc) noexcept override { return ++errors, last = code, false; }
    RefCount incRefCount() noexcept override { return ++references; }
    RefCount decRefCount() noexcept override { return --references; }
    int32_t errors = 0, references = 0;
    ErrorCode last{};
};

struct Stream : IStreamWriter, IStreamReader {
    int64_t write(void const* data, int64_t size) override {
        return file.write(static_cast<char const*>(data), size), size;
    }
    int64_t read(void* data, int64_t size) override { return file.read(static_cast<char*>(data), size).gcount(); }
    std::stringstream file;
};

void lentObjects() {
    Recorder recorder;
    {
        Case c;
        c.network->setErrorRecorder(&recorder);
        c.network->markOutput(*c.network->addUnary(c.given(list(1)), UnaryOperation::kNEG)->getOutput(0));
        assert(!c.network->addInput("x", DataType::kFLOAT, list(1)) && c.network->getErrorRecorder() == &recorder);
        assert(recorder.errors == 1 && recorder.last == ErrorCode::kINVALID_ARGUMENT && recorder.references == 1);
        Stream stream;
        assert(c.builder->buildSerializedNetworkToStream(*c.network, *c.config, stream));
        c.engine.reset(std::unique_ptr<IRuntime>(createInferRuntime(logger))->deserializeCudaEngine(stream));
        assert(c.engine && c.engine->getNbIOTensors() == 2);
    }
    assert(recorder.references == 0);
}

void transposedWeights() {
    Floats weights{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
    assert(utils::transposeSubBuffers(weights.data(), DataType::kFLOAT, 2, 2, 3));
    assert(weights == Floats({0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11}));
}

ILayer* wideConvolution(Case& c) {
    Floats const kernel(32 * 32 * 3 * 3, 1);
    Weights const weights{DataType::kFLOAT, kernel.data(), int64_t(kernel.size())};
    return c.network->addConvolutionNd(c.given(Dims4(1, 32, 12, 12)), 32, DimsHW(3, 3), weights, {});
}

void editedTimingCache() {
    Case c;
    std::unique_ptr<ITimingCache> const cache(c.config->createTimingCache(nullptr, 0));
    c.config->setTimingCache(*cache, false);
    c.config->setBuilderOptimizationLevel(5);
    c.build(*wideConvolution(c)->getOutput(0));
    TimingCacheKey key{};
    assert(cache->query(key).tacticHash == TimingCacheValue::kINVALID_TACTIC_HASH);
    assert(cache->queryKeys(nullptr, 0) == 1 && cache->queryKeys(&key, 1) == 1 && cache->query(key).timingMSec > 0);
    uint64_t const hash = UINT64_MAX - 1;
    assert(cache->update(key, {hash, 2}) && cache->query(key).tacticHash == hash && cache->query(key).timingMSec == 2);
    assert(!c.builder->buildEngineWithConfig(*c.network, *c.config));
}

void refittedRange() {
    Case c;
    c.config->setFlag(BuilderFlag::kINT8);
    c.config->setFlag(BuilderFlag::kREFIT);
    c.config->setBuilderOptimizationLevel(0);
    ILayer* convolution = wideConvolution(c);
    c.network->getInput(0)->setDynamicRange(-1, 1);
    Floats x(32 * 12 * 12, 2);
    Floats y = c.run(convolution, x, 32 * 10 * 10);
    assert(std::abs(y[0] - 32 * 9) < 0.1);
    std::unique_ptr<IRefitter> const refitter(createInferRefitter(*c.engine, logger));
    assert(refitter->getDynamicRangeMin("x") == -1 && refitter->setDynamicRange("x", -2, 2));
    assert(refitter->refitCudaEngine() && refitter->getDynamicRangeMax("x") == 2);
    void* bindings[] = {x.data(), y.data()};
    assert(c.context->executeV2(bindings) && std::abs(y[0] - 2 * 32 * 9) < 0.1);
}

int main() {
    editedTimingCache();
    refittedRange();
    transposedWeights();
    castToInt8();
    outputTypeLeavesTheBinding();
    innerInt8IsQuantized();
    roundUpKeepsTheLastWindow();
    gatherWithElementwiseAxes();
    sliceWithAxes();
    shapeInputSettlesTheOutput();
    loop();
    fillAndScatter();
    standardPlugin();
    lentObjects();
}
