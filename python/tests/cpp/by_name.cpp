// A program for version 10. It refits the first model in its arguments, reads the errors of the second, and prints the
// outputs of a network built by hand.
#include <NvInferPlugin.h>
#include <NvOnnxParser.h>

#include <cassert>
#include <iostream>

using namespace nvinfer1;

struct Logger : ILogger {
    void log(Severity severity, const char* message) noexcept override {
        if (severity <= Severity::kWARNING) last = message;
    }
    std::string last;
} logger;

template <class T>
std::unique_ptr<T> own(T* object) {
    assert(object);
    return std::unique_ptr<T>(object);
}

void refitChannelsLast(IBuilder& builder, char const* path) {
    auto network = own(builder.createNetworkV2(0));
    assert(own(nvonnxparser::createParser(*network, logger))->parseFromFile(path, 0));
    assert(static_cast<IElementWiseLayer*>(network->getLayer(0))->getOperation() == ElementWiseOperation::kPROD);
    network->getOutput(0)->setAllowedFormats(1u << int(TensorFormat::kCHW4));
    auto engine = own(builder.buildEngineWithConfig(*network, *own(builder.createBuilderConfig())));
    assert(engine->getTensorFormat("y") == TensorFormat::kCHW4 && engine->getTensorVectorizedDim("y") == 1);
    auto context = own(engine->createExecutionContext());
    assert(context->setInputShape("x", Dims4{1, 3, 1, 2}) && context->getTensorStrides("y").d[3] == 1);

    std::vector<float> x{1, 2, 3, 4, 5, 6}, y(8), factors{10, 100};
    void* buffers[] = {x.data(), y.data()};
    assert(context->executeV2(buffers) && y == std::vector<float>({2, 6, 10, 0, 6, 12, 18, 0}));
    auto refitter = own(createInferRefitter(*engine, logger));
    Weights weights{DataType::kFLOAT, factors.data(), 2};
    char const* name = nullptr;
    assert(engine->isRefittable() && refitter->getAllWeights(1, &name) == 1);
    assert(!refitter->setWeights("mul", WeightsRole::kCONSTANT, weights) &&
           logger.last.find("mul") != std::string::npos);
    assert(refitter->setNamedWeights(name, weights) && refitter->refitCudaEngine());
    assert(context->executeV2(buffers) && y == std::vector<float>({10, 30, 50, 0, 200, 400, 600, 0}));
    std::string layers = own(engine->createEngineInspector())->getEngineInformation(LayerInformationFormat::kJSON);
    assert(layers.find(R"("Bindings":["x","y"])") != std::string::npos);
}

void readErrors(IBuilder& builder, char const* path) {
    auto network = own(builder.createNetworkV2(0));
    auto parser = own(nvonnxparser::createParser(*network, logger));
    assert(!parser->parseFromFile(path, 0) && parser->getNbErrors() == 1);
    nvonnxparser::IParserError const& error = *parser->getError(0);
    assert(error.nodeName() == std::string("odd") && error.nodeOperator() == std::string("Unknown"));
}

int main(int, char** argv) {
    assert(initLibNvInferPlugins(&logger, ""));
    auto builder = own(createInferBuilder(logger));
    refitChannelsLast(*builder, argv[1]);
    readErrors(*builder, argv[2]);

    std::vector<float> x(8), ones(8, 1), y(4);
    for (size_t i = 0; i < x.size(); ++i) x[i] = float(i) / 8;
    auto network = own(builder->createNetworkV2(1u << int(NetworkDefinitionCreationFlag::kEXPLICIT_BATCH)));
    ITensor* data = network->addInput("data", DataType::kFLOAT, Dims4{1, 2, 2, 2});
    auto* up = network->addDeconvolutionNd(*data, 2, DimsHW{2, 2}, Weights{DataType::kFLOAT, ones.data(), 8}, {});
    up->setStrideNd(DimsHW{2, 2});
    up->setNbGroups(2);
    auto* part = network->addSlice(*up->getOutput(0), Dims4{0, 0, 0, 1}, Dims4{1, 2, 2, 3}, Dims4{1, 1, 2, 1});
    auto* factors = network->addConstant(Dims4{1, 1, 1, 3}, Weights{DataType::kFLOAT, x.data(), 3});
    ITensor* rows =
        network->addElementWise(*part->getOutput(0), *factors->getOutput(0), ElementWiseOperation::kPROD)->getOutput(0);
    auto* product = network->addMatrixMultiply(*rows, MatrixOperation::kNONE, *rows, MatrixOperation::kTRANSPOSE);
    auto* softmax = network->addSoftMax(
        *network->addReduce(*product->getOutput(0), ReduceOperation::kAVG, 1 << 3, false)->getOutput(0));
    softmax->setAxes(1 << 2);
    softmax->getOutput(0)->setName("prob");
    network->markOutput(*softmax->getOutput(0));

    auto config = own(builder->createBuilderConfig());
    config->setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, 16 << 20);
    auto plan = own(builder->buildSerializedNetwork(*network, *config));
    auto engine = own(own(createInferRuntime(logger))->deserializeCudaEngine(plan->data(), plan->size()));
    auto context = own(engine->createExecutionContext());
    assert(context->setTensorAddress("data", x.data()) && context->setTensorAddress("prob", y.data()));
    assert(context->enqueueV3(nullptr));
    std::cout.precision(9);
    for (float value : y) std::cout << value << '\n';
}
