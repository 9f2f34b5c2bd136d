// A program for version 8 that builds its network by hand, with an implicit batch and a plugin from the registry.
// It prints the outputs for two images. First it builds the Caffe network in its argument, and one in INT8.
#include <NvCaffeParser.h>
#include <NvInfer.h>

#include <algorithm>
#include <cassert>
#include <iostream>
#include <numeric>

using namespace nvinfer1;

struct Logger : ILogger {
    void log(Severity severity, const char* message) override {
        if (severity <= Severity::kWARNING) std::cerr << message << '\n';
    }
} logger;

struct Calibrator : IInt8EntropyCalibrator2 {
    float* data;
    int batches = 2;
    std::string cache;

    int getBatchSize() const override { return 2; }
    bool getBatch(void* bindings[], const char*[], int) override { return bindings[0] = data, batches-- > 0; }
    const void* readCalibrationCache(size_t& length) override { return length = cache.size(), cache.data(); }
    void writeCalibrationCache(const void* text, size_t length) override {
        cache.assign(static_cast<const char*>(text), length);
    }
};

void calibrate() {
    std::vector<float> values(32 * 32 * 9, 0.5f);
    Calibrator calibrator;
    calibrator.data = values.data();
    std::unique_ptr<IBuilder> builder(createInferBuilder(logger));
    std::unique_ptr<INetworkDefinition> network(builder->createNetwork());
    ITensor* x = network->addInput("x", DataType::kFLOAT, Dims3{32, 8, 8});
    Weights kernel{DataType::kFLOAT, values.data(), int64_t(values.size())};
    network->markOutput(*network->addConvolution(*x, 32, DimsHW{3, 3}, kernel, {})->getOutput(0));
    builder->setMaxBatchSize(2), builder->setInt8Mode(true), builder->setInt8Calibrator(&calibrator);
    std::unique_ptr<ICudaEngine> engine(builder->buildCudaEngine(*network));
    assert(calibrator.cache.find("\nx: ") != std::string::npos);
    assert(std::unique_ptr<IHostMemory>(engine->serialize())->size() < 2 * values.size());
}

void parseCaffe(char const* deploy) {
    std::unique_ptr<IBuilder> builder(createInferBuilder(logger));
    std::unique_ptr<INetworkDefinition> network(builder->createNetwork());
    std::unique_ptr<nvcaffeparser1::ICaffeParser> parser(nvcaffeparser1::createCaffeParser());
    network->markOutput(*parser->parse(deploy, nullptr, *network, DataType::kFLOAT)->find("pool"));
    std::unique_ptr<ICudaEngine> engine(builder->buildCudaEngine(*network));
    assert(engine->getNbBindings() == 2 && engine->getBindingDimensions(1).d[0] == 2);
}

int main(int, char** argv) {
    parseCaffe(argv[1]);
    calibrate();
    static_assert(NV_TENSORRT_VERSION == 8600, "");
    std::vector<float> ramp(64);
    std::iota(ramp.begin(), ramp.end(), -8.f);
    auto weights = [&](int count) { return Weights{DataType::kFLOAT, ramp.data(), count}; };
    Weights none{DataType::kFLOAT, nullptr, 0};

    IBuilder* builder = createInferBuilder(logger);
    IBuilderConfig* config = builder->createBuilderConfig();
    INetworkDefinition* network = builder->createNetworkV2(0U);
    ITensor* data = network->addInput("data", DataType::kFLOAT, Dims3{1, 4, 4});
    auto* convolution = network->addConvolutionNd(*data, 2, DimsHW{3, 3}, weights(18), none);
    convolution->setStrideNd(DimsHW{2, 2});
    convolution->setPaddingNd(DimsHW{1, 1});
    auto* scale = network->addScale(*convolution->getOutput(0), ScaleMode::kCHANNEL, weights(2), weights(2), none);
    auto* leaky = network->addActivation(*scale->getOutput(0), ActivationType::kLEAKY_RELU);
    leaky->setAlpha(0.5f);
    auto* resize = network->addResize(*leaky->getOutput(0));
    float const scales[] = {1, 2, 2};
    resize->setResizeMode(ResizeMode::kNEAREST);
    resize->setScales(scales, 3);
    ITensor* parts[] = {resize->getOutput(0), data};
    ITensor* joined = network->addConcatenation(parts, 2)->getOutput(0);
    assert(std::max(joined->getDimensions().d[0], 1) == 3);

    int factor = 2;
    PluginField field("factor", &factor, PluginFieldType::kINT32, 1);
    PluginFieldCollection fields{1, &field};
    IPluginV2* plugin = getPluginRegistry()->getPluginCreator("Fixed", "1")->createPlugin("double", &fields);
    ITensor* doubled = network->addPluginV2(&joined, 1, *plugin)->getOutput(0);
    plugin->destroy();
    auto* pooling = network->addPoolingNd(*doubled, PoolingType::kMAX, DimsHW{2, 2});
    pooling->setStrideNd(DimsHW{2, 2});
    auto* shuffle = network->addShuffle(*pooling->getOutput(0));
    shuffle->setFirstTranspose(Permutation{1, 2, 0});
    auto* dense = network->addFullyConnected(*shuffle->getOutput(0), 2, weights(24), weights(2));
    dense->getOutput(0)->setName("prob");
    network->markOutput(*dense->getOutput(0));

    builder->setMaxBatchSize(4);
    config->setMaxWorkspaceSize(16 << 20);
    ICudaEngine* built = builder->buildEngineWithConfig(*network, *config);
    IHostMemory* plan = built->serialize();
    builder->destroy(), network->destroy(), built->destroy(), config->destroy();

    IRuntime* runtime = createInferRuntime(logger);
    assert(!runtime->deserializeCudaEngine(plan->data(), plan->size() / 2));
    ICudaEngine* engine = runtime->deserializeCudaEngine(plan->data(), plan->size(), nullptr);
    IExecutionContext* context = engine->createExecutionContext();
    assert(engine->getNbBindings() == 2 && engine->getBindingIndex("prob") == 1 && engine->getMaxBatchSize() == 4);
    assert(engine->getBindingDimensions(0).nbDims == 3);
    delete plan, delete runtime, delete engine;

    float out[4];
    void* buffers[] = {ramp.data(), out};
    assert(!context->enqueue(5, buffers, nullptr, nullptr));
    assert(context->enqueue(2, buffers, nullptr, nullptr));
    context->destroy();
    std::cout.precision(9);
    for (float value : out) std::cout << value << '\n';
}
