// The network definition.
#pragma once

#include "layers.h"
#include "plugin_registry.h"

namespace nvinfer1 {

class INetworkDefinition : public detail::Owned {
public:
    // `maxBatch` is the builder's, and zero until it is set.
    INetworkDefinition(ILogger& logger, uint32_t flags, std::shared_ptr<int32_t> maxBatch)
        : graph_(std::make_shared<detail::Graph>(logger)), flags_(flags), maxBatch_(std::move(maxBatch)) {}

    char const* getName() const { return detail::kept(name_, tk_network_name(native())); }
    void setName(char const* name) { graph_->checked(tk_network_set_name(native(), name)); }
    NetworkDefinitionCreationFlags getFlags() const { return flags_; }
    bool getFlag(NetworkDefinitionCreationFlag flag) const { return flags_ >> uint32_t(flag) & 1; }
    bool hasImplicitBatchDimension() const { return mayBeImplicit() && (*maxBatch_ > 0 || graph_->isCaffe); }
    ITensor* getInput(int32_t index) const { return graph_->tensor(tk_network_input(native(), size_t(index))); }
    ITensor* getOutput(int32_t index) const { return graph_->tensor(tk_network_output(native(), size_t(index))); }
    int32_t getNbInputs() const { return count(tk_network_input); }
    int32_t getNbOutputs() const { return count(tk_network_output); }
    int32_t getNbLayers() const { return int32_t(tk_network_layer_count(native())); }
    void markOutput(ITensor& tensor) {
        graph_->checked(tk_network_mark_output(native(), tensor.numberIn(*graph_), true));
    }
    void unmarkOutput(ITensor& tensor) {
        graph_->checked(tk_network_mark_output(native(), tensor.numberIn(*graph_), false));
    }

    ILayer* getLayer(int32_t index) const {
        if (index < 0 || index >= getNbLayers()) return nullptr;
        return layers_.count(index) ? layers_[index].get() : keep<ILayer>(index, {}, {});
    }

    ITensor* addInput(char const* name, DataType type, Dims const& dims) {
        TkType input{detail::element(type), detail::toShape(dims)};
        return graph_->tensor(graph_->checked(tk_network_add_input(native(), name, &input)));
    }

    IConvolutionLayer* addConvolutionNd(ITensor& input, int64_t maps, Dims const& size, Weights kernel, Weights bias) {
        return add<IConvolutionLayer>("Convolution", {&input}, window(size, {{"maps", maps}, {"groups", 1}}),
                                      {kernel, bias});
    }

    IDeconvolutionLayer* addDeconvolutionNd(ITensor& input, int64_t maps, Dims const& size, Weights kernel,
                                            Weights bias) {
        return add<IDeconvolutionLayer>("Deconvolution", {&input}, window(size, {{"maps", maps}, {"groups", 1}}),
                                        {kernel, bias});
    }

    IPoolingLayer* addPoolingNd(ITensor& input, PoolingType type, Dims const& size) {
        return add<IPoolingLayer>("Pooling", {&input},
                                  window(size, {{"kind", type}, {"average_excludes_padding", true}}));
    }

    IPaddingLayer* addPaddingNd(ITensor& input, Dims const& pre, Dims const& post) {
        return add<IPaddingLayer>("Padding", {&input}, {{"pre_padding", pre}, {"post_padding", post}});
    }

    IConvolutionLayer* addConvolution(ITensor& input, int32_t maps, DimsHW size, Weights kernel, Weights bias) {
        return addConvolutionNd(input, maps, size, kernel, bias);
    }

    IDeconvolutionLayer* addDeconvolution(ITensor& input, int32_t maps, DimsHW size, Weights kernel, Weights bias) {
        return addDeconvolutionNd(input, maps, size, kernel, bias);
    }

    IPoolingLayer* addPooling(ITensor& input, PoolingType type, DimsHW size) { return addPoolingNd(input, type, size); }
    IPaddingLayer* addPadding(ITensor& input, DimsHW pre, DimsHW post) { return addPaddingNd(input, pre, post); }

    IFullyConnectedLayer* addFullyConnected(ITensor& input, int32_t outputs, Weights kernel, Weights bias) {
        return add<IFullyConnectedLayer>("FullyConnected", {&input}, {{"maps", outputs}}, {kernel, bias});
    }

    IActivationLayer* addActivation(ITensor& input, ActivationType type) {
        return add<IActivationLayer>("Activation", {&input}, {{"kind", type}});
    }

    IScaleLayer* addScale(ITensor& input, ScaleMode mode, Weights shift, Weights scale, Weights power) {
        return add<IScaleLayer>("Scale", {&input}, {{"mode", mode}}, {shift, scale, power});
    }

    IScaleLayer* addScaleNd(ITensor& input, ScaleMode mode, Weights shift, Weights scale, Weights power, int32_t axis) {
        return add<IScaleLayer>("Scale", {&input}, {{"mode", mode}, {"axis", axis}}, {shift, scale, power});
    }

    IElementWiseLayer* addElementWise(ITensor& a, ITensor& b, ElementWiseOperation op) {
        return add<IElementWiseLayer>("ElementWise", {&a, &b}, {{"kind", op}});
    }

    IUnaryLayer* addUnary(ITensor& input, UnaryOperation op) {
        return add<IUnaryLayer>("Unary", {&input}, {{"kind", op}});
    }

    IMatrixMultiplyLayer* addMatrixMultiply(ITensor& a, MatrixOperation left, ITensor& b, MatrixOperation right) {
        return add<IMatrixMultiplyLayer>("MatrixMultiply", {&a, &b}, {{"left", left}, {"right", right}});
    }

    IConstantLayer* addConstant(Dims const& dims, Weights weights) {
        return add<IConstantLayer>("Constant", {}, {{"shape", dims}}, {weights});
    }

    IConcatenationLayer* addConcatenation(ITensor* const* inputs, int32_t count) {
        return add<IConcatenationLayer>("Concatenation", {inputs, inputs + count});
    }

    ISoftMaxLayer* addSoftMax(ITensor& input) { return add<ISoftMaxLayer>("Softmax", {&input}); }

    IShuffleLayer* addShuffle(ITensor& input) {
        return add<IShuffleLayer>("Shuffle", {&input}, {{"zero_is_placeholder", true}});
    }

    ISliceLayer* addSlice(ITensor& input, Dims const& start, Dims const& size, Dims const& stride) {
        return add<ISliceLayer>("Slice", {&input}, {{"start", start}, {"size", size}, {"stride", stride}, {"mode", 0}});
    }

    IResizeLayer* addResize(ITensor& input) {
        return add<IResizeLayer>("Resize", {&input},
                                 {{"mode", InterpolationMode::kNEAREST},
                                  {"transformation", ResizeCoordinateTransformation::kASYMMETRIC},
                                  {"rounding", ResizeRoundMode::kFLOOR},
                                  {"cubic_coefficient", -0.75f}});
    }

    IReduceLayer* addReduce(ITensor& input, ReduceOperation op, uint32_t axes, bool keepDimensions) {
        return add<IReduceLayer>("Reduce", {&input}, {{"kind", op}, {"axes", axes}, {"keep_dims", keepDimensions}});
    }

    ITopKLayer* addTopK(ITensor& input, TopKOperation op, int32_t k, uint32_t axes) {
        return add<ITopKLayer>("TopK", {&input}, {{"kind", op}, {"k", k}, {"axes", axes}});
    }

    IGatherLayer* addGather(ITensor& data, ITensor& indices, int32_t axis) {
        return add<IGatherLayer>("Gather", {&data, &indices}, {{"axis", axis}, {"mode", GatherMode::kDEFAULT}});
    }

    IGatherLayer* addGatherV2(ITensor& data, ITensor& indices, GatherMode mode) {
        return add<IGatherLayer>("Gather", {&data, &indices}, {{"axis", 0}, {"mode", mode}});
    }

    IShapeLayer* addShape(ITensor& input) {
        IShapeLayer* layer = add<IShapeLayer>("Shape", {&input});
        if (layer && NV_TENSORRT_MAJOR < 10) layer->getOutput(0)->setType(DataType::kINT32);
        return layer;
    }

    IIdentityLayer* addIdentity(ITensor& input) { return add<IIdentityLayer>("Identity", {&input}); }
    ICastLayer* addCast(ITensor& input, DataType to) {
        return add<ICastLayer>("Cast", {&input}, {{"to", detail::element(to)}});
    }
    ISelectLayer* addSelect(ITensor& condition, ITensor& a, ITensor& b) {
        return add<ISelectLayer>("Select", {&condition, &a, &b});
    }
    IQuantizeLayer* addQuantize(ITensor& input, ITensor& scale, DataType to = DataType::kINT8) {
        if (to != DataType::kINT8) return graph_->fail("unsupported: quantizing to another type than kINT8"), nullptr;
        return add<IQuantizeLayer>("Quantize", {&input, &scale});
    }
    IDequantizeLayer* addDequantize(ITensor& input, ITensor& scale) {
        return add<IDequantizeLayer>("Dequantize", {&input, &scale});
    }
    IDequantizeLayer* addDequantize(ITensor& input, ITensor& scale, DataType to) {
        if (to == scale.getType()) return addDequantize(input, scale);
        return graph_->fail("unsupported: dequantizing to another type than the scale's"), nullptr;
    }

    IParametricReLULayer* addParametricReLU(ITensor& input, ITensor& slopes) {
        return add<IParametricReLULayer>("ParametricRelu", {&input, &slopes});
    }

    INormalizationLayer* addNormalization(ITensor& input, ITensor& scale, ITensor& bias, uint32_t axes) {
        return add<INormalizationLayer>("Normalization", {&input, &scale, &bias},
                                        {{"axes", axes}, {"epsilon", 1e-5f}, {"groups", 1}});
    }

    IEinsumLayer* addEinsum(ITensor* const* inputs, int32_t count, char const* equation) {
        return add<IEinsumLayer>("Einsum", {inputs, inputs + count}, {{"equation", equation}});
    }

    ILRNLayer* addLRN(ITensor& input, int64_t window, float alpha, float beta, float k) {
        return add<ILRNLayer>("Lrn", {&input}, {{"size", window}, {"alpha", alpha}, {"beta", beta}, {"k", k}});
    }

    // Programs set the largest batch last, so the first input's rank tells whether the batch axis is hidden.
    IPluginV2Layer* addPluginV2(ITensor* const* inputs, int32_t count, IPluginV2& plugin) {
        bool batchless = mayBeImplicit() && getInput(0) && getInput(0)->getDimensions().nbDims <= 3;
        bool dynamic = plugin.tensorkilnKind() == detail::PluginKind::kV2DynamicExt;
        return addPlugin<IPluginV2Layer>({inputs, inputs + count}, plugin.getPluginType(), plugin.getPluginVersion(),
                                         detail::adapt(plugin.clone()),
                                         hasImplicitBatchDimension() || (batchless && !dynamic));
    }

    IPluginV3Layer* addPluginV3(ITensor* const* inputs, int32_t count, ITensor* const*, int32_t shapeInputs,
                                IPluginV3& plugin) {
        if (shapeInputs) return graph_->fail("unsupported: shape inputs of a plugin"), nullptr;
        auto* core = static_cast<IPluginV3OneCore*>(plugin.getCapabilityInterface(PluginCapabilityType::kCORE));
        return addPlugin<IPluginV3Layer>({inputs, inputs + count}, core->getPluginName(), core->getPluginVersion(),
                                         detail::adapt(plugin.clone()), false);
    }

    TkNetwork* native() const { return graph_->native(); }
    std::shared_ptr<detail::Graph> const& graph() const { return graph_; }

private:
    bool mayBeImplicit() const { return !graph_->isParsed && !getFlag(NetworkDefinitionCreationFlag::kEXPLICIT_BATCH); }

    int32_t count(int64_t (*at)(TkNetwork const*, size_t)) const {
        size_t index = 0;
        while (at(native(), index) >= 0) ++index;
        return int32_t(index);
    }

    static detail::Settings window(Dims const& size, detail::Settings settings) {
        Dims zeros{size.nbDims, {}}, ones{size.nbDims, {1, 1, 1, 1, 1, 1, 1, 1}};
        settings.insert(
            {{"size", size}, {"strides", ones}, {"dilations", ones}, {"pre_padding", zeros}, {"post_padding", zeros}});
        return settings;
    }

    std::vector<int64_t> numbers(std::vector<ITensor*> const& tensors) const {
        std::vector<int64_t> all;
        for (ITensor* tensor : tensors) all.push_back(tensor ? tensor->numberIn(*graph_) : INT64_MAX);
        return all;
    }

    template <class Layer>
    Layer* keep(int64_t position, detail::Settings const& settings, std::map<int32_t, Weights> const& weights) const {
        if (graph_->checked(position) < 0) return nullptr;
        auto layer = std::make_shared<Layer>(*graph_, size_t(position), settings, weights);
        return layers_[position] = layer, layer.get();
    }

    template <class Layer>
    Layer* add(char const* op, std::vector<ITensor*> const& tensors, detail::Settings settings = {},
               std::vector<Weights> const& weights = {}) {
        std::vector<int64_t> inputs = numbers(tensors);
        std::map<int32_t, Weights> placed;
        for (Weights const& weight : weights) {
            placed[int32_t(inputs.size())] = weight;
            inputs.push_back(graph_->weight(weight));
            if (weight.count != 0 && inputs.back() < 0) return nullptr;
        }
        settings["op"] = op;
        return keep<Layer>(
            tk_network_add_layer(native(), detail::toJson(settings).c_str(), inputs.data(), inputs.size()), settings,
            placed);
    }

    template <class Layer>
    Layer* addPlugin(std::vector<ITensor*> const& tensors, char const* name, char const* version,
                     detail::PluginAdapter* plugin, bool batchAxis) {
        if (!plugin) return graph_->fail("the plugin's clone returned null"), nullptr;
        std::vector<int64_t> inputs = numbers(tensors);
        return keep<Layer>(
            tk_network_add_plugin(native(), name, version, plugin->release(), batchAxis, inputs.data(), inputs.size()),
            {}, {});
    }

    std::shared_ptr<detail::Graph> graph_;
    uint32_t flags_;
    std::shared_ptr<int32_t> maxBatch_;
    mutable std::map<int64_t, std::shared_ptr<ILayer>> layers_;
    mutable std::string name_;
};

}  // namespace nvinfer1
