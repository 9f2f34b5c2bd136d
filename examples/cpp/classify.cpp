// Builds the example classifier and runs it on a drawing, through TensorRT's C++ API.
// Usage: classify examples/shapes/shapes.onnx
#include <NvInfer.h>
#include <NvOnnxParser.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <memory>

struct Logger : nvinfer1::ILogger {
    void log(Severity severity, char const* message) noexcept override {
        if (severity <= Severity::kWARNING) std::cerr << message << '\n';
    }
};

template <class T>
std::unique_ptr<T> own(T* object) {
    if (!object) std::exit(1);
    return std::unique_ptr<T>(object);
}

int main(int argc, char** argv) {
    // The buffers below are host memory. On a GPU they would come from cudaMalloc, as with TensorRT.
    static char backend[] = "TENSORKILN_BACKEND=cpu";
    putenv(backend);

    Logger logger;
    auto builder = own(nvinfer1::createInferBuilder(logger));
    auto network = own(builder->createNetworkV2(0));
    auto parser = own(nvonnxparser::createParser(*network, logger));
    if (!parser->parseFromFile(argc > 1 ? argv[1] : "shapes.onnx", 2)) return 1;
    auto plan = own(builder->buildSerializedNetwork(*network, *own(builder->createBuilderConfig())));

    auto runtime = own(nvinfer1::createInferRuntime(logger));
    auto engine = own(runtime->deserializeCudaEngine(plan->data(), plan->size()));
    auto context = own(engine->createExecutionContext());

    float image[28][28] = {}, scores[4];
    for (int along = 6; along < 22; ++along)
        for (int across = 12; across < 16; ++across) image[along][across] = image[across][along] = 1;
    context->setInputShape("image", nvinfer1::Dims4{1, 1, 28, 28});
    context->setTensorAddress("image", image);
    context->setTensorAddress("probabilities", scores);
    if (!context->enqueueV3(nullptr)) return 1;

    char const* classes[] = {"circle", "square", "triangle", "cross"};
    float* best = std::max_element(scores, scores + 4);
    std::cout << classes[best - scores] << ' ' << *best << '\n';
}
