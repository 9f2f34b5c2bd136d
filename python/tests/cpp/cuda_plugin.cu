// Runs a CUDA plugin between two fused parts, through the C++ API on device memory. gpu_checks.py compiles it.
#include <NvInfer.h>

#include <cassert>
#include <iostream>

using namespace nvinfer1;

__global__ void addIndex(float const* x, float* y, int64_t count) {
    int64_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) y[i] = x[i] + float(i);
}

struct AddIndex : IPluginV2DynamicExt {
    char const* getPluginType() const noexcept override { return "AddIndex"; }
    char const* getPluginVersion() const noexcept override { return "1"; }
    int getNbOutputs() const noexcept override { return 1; }
    DataType getOutputDataType(int, DataType const* types, int) const noexcept override { return types[0]; }
    size_t getSerializationSize() const noexcept override { return 0; }
    void serialize(void*) const noexcept override {}
    void destroy() noexcept override { delete this; }
    AddIndex* clone() const noexcept override { return new AddIndex; }
    DimsExprs getOutputDimensions(int, DimsExprs const* inputs, int, IExprBuilder&) noexcept override {
        return inputs[0];
    }
    bool supportsFormatCombination(int, PluginTensorDesc const*, int, int) noexcept override { return true; }
    void configurePlugin(DynamicPluginTensorDesc const*, int, DynamicPluginTensorDesc const*, int) noexcept override {}
    size_t getWorkspaceSize(PluginTensorDesc const*, int, PluginTensorDesc const*, int) const noexcept override {
        return 0;
    }
    int enqueue(PluginTensorDesc const* in, PluginTensorDesc const*, void const* const* x, void* const* y, void*,
                cudaStream_t stream) noexcept override {
        int64_t count = in[0].dims.d[0];
        addIndex<<<(count + 255) / 256, 256, 0, stream>>>(static_cast<float const*>(x[0]), static_cast<float*>(y[0]),
                                                          count);
        return cudaGetLastError();
    }
};

struct Creator : IPluginCreator {
    char const* getPluginName() const noexcept override { return "AddIndex"; }
    char const* getPluginVersion() const noexcept override { return "1"; }
    PluginFieldCollection const* getFieldNames() noexcept override { return nullptr; }
    IPluginV2* createPlugin(char const*, PluginFieldCollection const*) noexcept override { return new AddIndex; }
    IPluginV2* deserializePlugin(char const*, void const*, size_t) noexcept override { return new AddIndex; }
};
REGISTER_TENSORRT_PLUGIN(Creator);

struct Logger : ILogger {
    void log(Severity severity, char const* message) noexcept override {
        if (severity <= Severity::kWARNING) std::cerr << message << '\n';
    }
} logger;

int main() {
    std::unique_ptr<IBuilder> builder(createInferBuilder(logger));
    std::unique_ptr<INetworkDefinition> network(builder->createNetworkV2(1));
    AddIndex plugin;
    ITensor* value =
        network->addUnary(*network->addInput("x", DataType::kFLOAT, Dims{1, {-1}}), UnaryOperation::kNEG)->getOutput(0);
    value = network->addPluginV2(&value, 1, plugin)->getOutput(0);
    network->markOutput(*network->addUnary(*value, UnaryOperation::kABS)->getOutput(0));
    std::unique_ptr<ICudaEngine> engine(builder->buildCudaEngine(*network));
    std::unique_ptr<IExecutionContext> context(engine->createExecutionContext());

    void* buffers[2];
    cudaStream_t stream;
    cudaMalloc(&buffers[0], 4000), cudaMalloc(&buffers[1], 4000), cudaStreamCreate(&stream);
    for (int round = 0; round < 8; ++round) {
        int count = round < 4 ? 10 : 1000;
        std::vector<float> host(count, float(round));
        cudaMemcpyAsync(buffers[0], host.data(), 4 * count, cudaMemcpyHostToDevice, stream);
        assert(context->setInputShape("x", Dims{1, {count}}) && context->enqueueV2(buffers, stream, nullptr));
        cudaMemcpyAsync(host.data(), buffers[1], 4 * count, cudaMemcpyDeviceToHost, stream);
        assert(cudaStreamSynchronize(stream) == cudaSuccess);
        for (int i = 0; i < count; ++i) assert(host[i] == float(std::abs(i - round)));
    }
}
