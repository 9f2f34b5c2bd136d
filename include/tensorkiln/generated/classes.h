// crates/trt generates this file from its table. Do not edit it.
#pragma once

namespace nvinfer1 {

class ITensor : public detail::Handle {
public:
    char const* getName() const { return call("ITensor.name", {}).as<char const*>(); }
    bool setName(char const* value) const { return call("ITensor.name=", {value}).as<bool>(); }
    Dims const& getDimensions() const { return keep(0, call("ITensor.shape", {}).as<Dims>()); }
    bool setDimensions(Dims const& value) const { return call("ITensor.shape=", {value}).as<bool>(); }
    DataType getType() const { return call("ITensor.dtype", {}).as<DataType>(); }
    bool setType(DataType value) const { return call("ITensor.dtype=", {value}).as<bool>(); }
    bool isNetworkInput() const { return call("ITensor.is_network_input", {}).as<bool>(); }
    bool isNetworkOutput() const { return call("ITensor.is_network_output", {}).as<bool>(); }
    bool isShapeTensor() const { return call("ITensor.is_shape_tensor", {}).as<bool>(); }
    bool isExecutionTensor() const { return call("ITensor.is_execution_tensor", {}).as<bool>(); }
    TensorLocation getLocation() const { return call("ITensor.location", {}).as<TensorLocation>(); }
    bool setLocation(TensorLocation value) const { return call("ITensor.location=", {value}).as<bool>(); }
    uint32_t getAllowedFormats() const { return call("ITensor.allowed_formats", {}).as<uint32_t>(); }
    bool setAllowedFormats(uint32_t value) const { return call("ITensor.allowed_formats=", {value}).as<bool>(); }
    bool getBroadcastAcrossBatch() const { return call("ITensor.broadcast_across_batch", {}).as<bool>(); }
    bool setBroadcastAcrossBatch(bool value) const { return call("ITensor.broadcast_across_batch=", {value}).as<bool>(); }
    bool setDynamicRange(float min, float max) const { return call("ITensor.set_dynamic_range", {min, max}).as<bool>(); }
    void resetDynamicRange() const { call("ITensor.reset_dynamic_range", {}); }
    bool dynamicRangeIsSet() const { return call("ITensor.dynamicRangeIsSet", {}).as<bool>(); }
    float getDynamicRangeMin() const { return call("ITensor.getDynamicRangeMin", {}).as<float>(); }
    float getDynamicRangeMax() const { return call("ITensor.getDynamicRangeMax", {}).as<float>(); }
    float getDynamicRange() const { return call("ITensor.getDynamicRangeMax", {}).as<float>(); }
    void setDimensionName(int32_t index, char const* name) const { call("ITensor.set_dimension_name", {index, name}); }
    char const* getDimensionName(int32_t index) const { return call("ITensor.get_dimension_name", {index}).as<char const*>(); }
};

class ILayer : public detail::Handle {
public:
    char const* getName() const { return call("ILayer.name", {}).as<char const*>(); }
    bool setName(char const* value) const { return call("ILayer.name=", {value}).as<bool>(); }
    char const* getMetadata() const { return call("ILayer.metadata", {}).as<char const*>(); }
    bool setMetadata(char const* value) const { return call("ILayer.metadata=", {value}).as<bool>(); }
    int32_t getNbRanks() const { return call("ILayer.num_ranks", {}).as<int32_t>(); }
    bool setNbRanks(int32_t value) const { return call("ILayer.num_ranks=", {value}).as<bool>(); }
    int32_t getNbInputs() const { return call("ILayer.num_inputs", {}).as<int32_t>(); }
    ITensor* getInput(int32_t index) const { return call("ILayer.get_input", {index}).as<ITensor*>(); }
    bool setInput(int32_t index, ITensor const& tensor) const { return call("ILayer.set_input", {index, &tensor}).as<bool>(); }
    LayerType getType() const { return call("ILayer.type", {}).as<LayerType>(); }
    int32_t getNbOutputs() const { return call("ILayer.num_outputs", {}).as<int32_t>(); }
    ITensor* getOutput(int32_t index) const { return call("ILayer.get_output", {index}).as<ITensor*>(); }
    DataType getPrecision() const { return call("ILayer.precision", {}).as<DataType>(); }
    bool setPrecision(DataType value) const { return call("ILayer.precision=", {value}).as<bool>(); }
    bool precisionIsSet() const { return call("ILayer.precision_is_set", {}).as<bool>(); }
    void resetPrecision() const { call("ILayer.reset_precision", {}); }
    void setOutputType(int32_t index, DataType dtype) const { call("ILayer.set_output_type", {index, dtype}); }
    DataType getOutputType(int32_t index) const { return call("ILayer.get_output_type", {index}).as<DataType>(); }
    bool outputTypeIsSet(int32_t index) const { return call("ILayer.output_type_is_set", {index}).as<bool>(); }
    void resetOutputType(int32_t index) const { call("ILayer.reset_output_type", {index}); }
};

class INetworkDefinition : public detail::INetworkDefinitionExtras {
public:
    IErrorRecorder* getErrorRecorder() const { return call("INetworkDefinition.error_recorder", {}).as<IErrorRecorder*>(); }
    bool setErrorRecorder(IErrorRecorder* value) const { return call("INetworkDefinition.error_recorder=", {value}).as<bool>(); }
    ILogger* getLogger() const { return call("INetworkDefinition.logger", {}).as<ILogger*>(); }
    IBuilder& getBuilder() const { return *call("INetworkDefinition.builder", {}).as<IBuilder*>(); }
    uint32_t getFlags() const { return call("INetworkDefinition.flags", {}).as<uint32_t>(); }
    bool getFlag(NetworkDefinitionCreationFlag flag) const { return call("INetworkDefinition.get_flag", {flag}).as<bool>(); }
    char const* getName() const { return call("INetworkDefinition.name", {}).as<char const*>(); }
    bool setName(char const* value) const { return call("INetworkDefinition.name=", {value}).as<bool>(); }
    bool hasImplicitBatchDimension() const { return call("INetworkDefinition.has_implicit_batch_dimension", {}).as<bool>(); }
    bool hasExplicitPrecision() const { return call("INetworkDefinition.has_explicit_precision", {}).as<bool>(); }
    int32_t getNbInputs() const { return call("INetworkDefinition.num_inputs", {}).as<int32_t>(); }
    int32_t getNbOutputs() const { return call("INetworkDefinition.num_outputs", {}).as<int32_t>(); }
    int32_t getNbLayers() const { return call("INetworkDefinition.num_layers", {}).as<int32_t>(); }
    ITensor* getInput(int32_t index) const { return call("INetworkDefinition.get_input", {index}).as<ITensor*>(); }
    ITensor* getOutput(int32_t index) const { return call("INetworkDefinition.get_output", {index}).as<ITensor*>(); }
    ILayer* getLayer(int32_t index) const { return call("INetworkDefinition.get_layer", {index}).as<ILayer*>(); }
    ITensor* addInput(char const* name, DataType dtype, Dims const& shape) const { return call("INetworkDefinition.add_input", {name, dtype, shape}).as<ITensor*>(); }
    ILoop* addLoop() const { return call("INetworkDefinition.add_loop", {}).as<ILoop*>(); }
    IIfConditional* addIfConditional() const { return call("INetworkDefinition.add_if_conditional", {}).as<IIfConditional*>(); }
    void markOutput(ITensor const& tensor) const { call("INetworkDefinition.mark_output", {&tensor}); }
    void unmarkOutput(ITensor const& tensor) const { call("INetworkDefinition.unmark_output", {&tensor}); }
    bool markOutputForShapes(ITensor const& tensor) const { return call("INetworkDefinition.mark_output_for_shapes", {&tensor}).as<bool>(); }
    bool unmarkOutputForShapes(ITensor const& tensor) const { return call("INetworkDefinition.unmark_output_for_shapes", {&tensor}).as<bool>(); }
    void removeTensor(ITensor const& tensor) const { call("INetworkDefinition.remove_tensor", {&tensor}); }
    bool markDebug(ITensor const& tensor) const { return call("INetworkDefinition.mark_debug", {&tensor}).as<bool>(); }
    bool unmarkDebug(ITensor const& tensor) const { return call("INetworkDefinition.unmark_debug", {&tensor}).as<bool>(); }
    bool isDebugTensor(ITensor const& tensor) const { return call("INetworkDefinition.is_debug_tensor", {&tensor}).as<bool>(); }
    bool markUnfusedTensorsAsDebugTensors() const { return call("INetworkDefinition.mark_unfused_tensors_as_debug_tensors", {}).as<bool>(); }
    bool unmarkUnfusedTensorsAsDebugTensors() const { return call("INetworkDefinition.unmark_unfused_tensors_as_debug_tensors", {}).as<bool>(); }
    bool setWeightsName(Weights const& weights, char const* name) const { return call("INetworkDefinition.set_weights_name", {weights, name}).as<bool>(); }
    bool markWeightsRefittable(char const* name) const { return call("INetworkDefinition.mark_weights_refittable", {name}).as<bool>(); }
    bool unmarkWeightsRefittable(char const* name) const { return call("INetworkDefinition.unmark_weights_refittable", {name}).as<bool>(); }
    bool areWeightsMarkedRefittable(char const* name) const { return call("INetworkDefinition.are_weights_marked_refittable", {name}).as<bool>(); }
    IActivationLayer* addActivation(ITensor const& input, ActivationType type) const { return call("INetworkDefinition.add_activation", {&input, type}).as<IActivationLayer*>(); }
    IElementWiseLayer* addElementWise(ITensor const& input1, ITensor const& input2, ElementWiseOperation op) const { return call("INetworkDefinition.add_elementwise", {&input1, &input2, op}).as<IElementWiseLayer*>(); }
    IUnaryLayer* addUnary(ITensor const& input, UnaryOperation op) const { return call("INetworkDefinition.add_unary", {&input, op}).as<IUnaryLayer*>(); }
    IScaleLayer* addScale(ITensor const& input, ScaleMode mode) const { return call("INetworkDefinition.add_scale", {&input, mode}).as<IScaleLayer*>(); }
    IScaleLayer* addScale(ITensor const& input, ScaleMode mode, Weights const& shift) const { return call("INetworkDefinition.add_scale", {&input, mode, shift}).as<IScaleLayer*>(); }
    IScaleLayer* addScale(ITensor const& input, ScaleMode mode, Weights const& shift, Weights const& scale) const { return call("INetworkDefinition.add_scale", {&input, mode, shift, scale}).as<IScaleLayer*>(); }
    IScaleLayer* addScale(ITensor const& input, ScaleMode mode, Weights const& shift, Weights const& scale, Weights const& power) const { return call("INetworkDefinition.add_scale", {&input, mode, shift, scale, power}).as<IScaleLayer*>(); }
    IScaleLayer* addScale(ITensor const& input, ScaleMode mode, Weights const& shift, Weights const& scale, Weights const& power, int32_t channel_axis) const { return call("INetworkDefinition.add_scale", {&input, mode, shift, scale, power, channel_axis}).as<IScaleLayer*>(); }
    IScaleLayer* addScaleNd(ITensor const& input, ScaleMode mode) const { return call("INetworkDefinition.add_scale", {&input, mode}).as<IScaleLayer*>(); }
    IScaleLayer* addScaleNd(ITensor const& input, ScaleMode mode, Weights const& shift) const { return call("INetworkDefinition.add_scale", {&input, mode, shift}).as<IScaleLayer*>(); }
    IScaleLayer* addScaleNd(ITensor const& input, ScaleMode mode, Weights const& shift, Weights const& scale) const { return call("INetworkDefinition.add_scale", {&input, mode, shift, scale}).as<IScaleLayer*>(); }
    IScaleLayer* addScaleNd(ITensor const& input, ScaleMode mode, Weights const& shift, Weights const& scale, Weights const& power) const { return call("INetworkDefinition.add_scale", {&input, mode, shift, scale, power}).as<IScaleLayer*>(); }
    IScaleLayer* addScaleNd(ITensor const& input, ScaleMode mode, Weights const& shift, Weights const& scale, Weights const& power, int32_t channel_axis) const { return call("INetworkDefinition.add_scale", {&input, mode, shift, scale, power, channel_axis}).as<IScaleLayer*>(); }
    IParametricReLULayer* addParametricReLU(ITensor const& input, ITensor const& slopes) const { return call("INetworkDefinition.add_parametric_relu", {&input, &slopes}).as<IParametricReLULayer*>(); }
    ISelectLayer* addSelect(ITensor const& condition, ITensor const& then_input, ITensor const& else_input) const { return call("INetworkDefinition.add_select", {&condition, &then_input, &else_input}).as<ISelectLayer*>(); }
    IMatrixMultiplyLayer* addMatrixMultiply(ITensor const& input0, MatrixOperation op0, ITensor const& input1, MatrixOperation op1) const { return call("INetworkDefinition.add_matrix_multiply", {&input0, op0, &input1, op1}).as<IMatrixMultiplyLayer*>(); }
    IEinsumLayer* addEinsum(ITensor* const* inputs, int32_t inputs_count, char const* equation) const { return call("INetworkDefinition.add_einsum", {{inputs, inputs_count}, equation}).as<IEinsumLayer*>(); }
    IReduceLayer* addReduce(ITensor const& input, ReduceOperation op, uint32_t axes, bool keep_dims) const { return call("INetworkDefinition.add_reduce", {&input, op, axes, keep_dims}).as<IReduceLayer*>(); }
    ICumulativeLayer* addCumulative(ITensor const& input, ITensor const& axis, CumulativeOperation op, bool exclusive, bool reverse) const { return call("INetworkDefinition.add_cumulative", {&input, &axis, op, exclusive, reverse}).as<ICumulativeLayer*>(); }
    ISoftMaxLayer* addSoftMax(ITensor const& input) const { return call("INetworkDefinition.add_softmax", {&input}).as<ISoftMaxLayer*>(); }
    IRaggedSoftMaxLayer* addRaggedSoftMax(ITensor const& input, ITensor const& bounds) const { return call("INetworkDefinition.add_ragged_softmax", {&input, &bounds}).as<IRaggedSoftMaxLayer*>(); }
    INormalizationLayer* addNormalization(ITensor const& input, ITensor const& scale, ITensor const& bias, uint32_t axesMask) const { return call("INetworkDefinition.add_normalization", {&input, &scale, &bias, axesMask}).as<INormalizationLayer*>(); }
    INormalizationLayer* addNormalizationV2(ITensor const& input, ITensor const& scale, ITensor const& bias, uint32_t axesMask) const { return call("INetworkDefinition.add_normalization_v2", {&input, &scale, &bias, axesMask}).as<INormalizationLayer*>(); }
    IFillLayer* addFill(Dims const& shape, FillOperation op) const { return call("INetworkDefinition.add_fill", {shape, op}).as<IFillLayer*>(); }
    IFillLayer* addFill(Dims const& shape, FillOperation op, DataType output_type) const { return call("INetworkDefinition.add_fill", {shape, op, output_type}).as<IFillLayer*>(); }
    IConvolutionLayer* addConvolutionNd(ITensor const& input, int64_t num_output_maps, Dims const& kernel_shape, Weights const& kernel) const { return call("INetworkDefinition.add_convolution_nd", {&input, num_output_maps, kernel_shape, kernel}).as<IConvolutionLayer*>(); }
    IConvolutionLayer* addConvolutionNd(ITensor const& input, int64_t num_output_maps, Dims const& kernel_shape, Weights const& kernel, Weights const& bias) const { return call("INetworkDefinition.add_convolution_nd", {&input, num_output_maps, kernel_shape, kernel, bias}).as<IConvolutionLayer*>(); }
    IConvolutionLayer* addConvolution(ITensor const& input, int64_t num_output_maps, Dims const& kernel_shape, Weights const& kernel) const { return call("INetworkDefinition.add_convolution_nd", {&input, num_output_maps, kernel_shape, kernel}).as<IConvolutionLayer*>(); }
    IConvolutionLayer* addConvolution(ITensor const& input, int64_t num_output_maps, Dims const& kernel_shape, Weights const& kernel, Weights const& bias) const { return call("INetworkDefinition.add_convolution_nd", {&input, num_output_maps, kernel_shape, kernel, bias}).as<IConvolutionLayer*>(); }
    IDeconvolutionLayer* addDeconvolutionNd(ITensor const& input, int64_t num_output_maps, Dims const& kernel_shape, Weights const& kernel) const { return call("INetworkDefinition.add_deconvolution_nd", {&input, num_output_maps, kernel_shape, kernel}).as<IDeconvolutionLayer*>(); }
    IDeconvolutionLayer* addDeconvolutionNd(ITensor const& input, int64_t num_output_maps, Dims const& kernel_shape, Weights const& kernel, Weights const& bias) const { return call("INetworkDefinition.add_deconvolution_nd", {&input, num_output_maps, kernel_shape, kernel, bias}).as<IDeconvolutionLayer*>(); }
    IDeconvolutionLayer* addDeconvolution(ITensor const& input, int64_t num_output_maps, Dims const& kernel_shape, Weights const& kernel) const { return call("INetworkDefinition.add_deconvolution_nd", {&input, num_output_maps, kernel_shape, kernel}).as<IDeconvolutionLayer*>(); }
    IDeconvolutionLayer* addDeconvolution(ITensor const& input, int64_t num_output_maps, Dims const& kernel_shape, Weights const& kernel, Weights const& bias) const { return call("INetworkDefinition.add_deconvolution_nd", {&input, num_output_maps, kernel_shape, kernel, bias}).as<IDeconvolutionLayer*>(); }
    IFullyConnectedLayer* addFullyConnected(ITensor const& input, int32_t num_outputs, Weights const& kernel) const { return call("INetworkDefinition.add_fully_connected", {&input, num_outputs, kernel}).as<IFullyConnectedLayer*>(); }
    IFullyConnectedLayer* addFullyConnected(ITensor const& input, int32_t num_outputs, Weights const& kernel, Weights const& bias) const { return call("INetworkDefinition.add_fully_connected", {&input, num_outputs, kernel, bias}).as<IFullyConnectedLayer*>(); }
    IPoolingLayer* addPoolingNd(ITensor const& input, PoolingType type, Dims const& window_size) const { return call("INetworkDefinition.add_pooling_nd", {&input, type, window_size}).as<IPoolingLayer*>(); }
    IPoolingLayer* addPooling(ITensor const& input, PoolingType type, Dims const& window_size) const { return call("INetworkDefinition.add_pooling_nd", {&input, type, window_size}).as<IPoolingLayer*>(); }
    ILRNLayer* addLRN(ITensor const& input, int64_t window, float alpha, float beta, float k) const { return call("INetworkDefinition.add_lrn", {&input, window, alpha, beta, k}).as<ILRNLayer*>(); }
    IPaddingLayer* addPaddingNd(ITensor const& input, Dims const& pre_padding, Dims const& post_padding) const { return call("INetworkDefinition.add_padding_nd", {&input, pre_padding, post_padding}).as<IPaddingLayer*>(); }
    IPaddingLayer* addPadding(ITensor const& input, Dims const& pre_padding, Dims const& post_padding) const { return call("INetworkDefinition.add_padding_nd", {&input, pre_padding, post_padding}).as<IPaddingLayer*>(); }
    IResizeLayer* addResize(ITensor const& input) const { return call("INetworkDefinition.add_resize", {&input}).as<IResizeLayer*>(); }
    IGridSampleLayer* addGridSample(ITensor const& input, ITensor const& grid) const { return call("INetworkDefinition.add_grid_sample", {&input, &grid}).as<IGridSampleLayer*>(); }
    IConstantLayer* addConstant(Dims const& shape, Weights const& weights) const { return call("INetworkDefinition.add_constant", {shape, weights}).as<IConstantLayer*>(); }
    IIdentityLayer* addIdentity(ITensor const& input) const { return call("INetworkDefinition.add_identity", {&input}).as<IIdentityLayer*>(); }
    ICastLayer* addCast(ITensor const& input, DataType to_type) const { return call("INetworkDefinition.add_cast", {&input, to_type}).as<ICastLayer*>(); }
    IShapeLayer* addShape(ITensor const& input) const { return call("INetworkDefinition.add_shape", {&input}).as<IShapeLayer*>(); }
    IConcatenationLayer* addConcatenation(ITensor* const* inputs, int32_t inputs_count) const { return call("INetworkDefinition.add_concatenation", {{inputs, inputs_count}}).as<IConcatenationLayer*>(); }
    IShuffleLayer* addShuffle(ITensor const& input) const { return call("INetworkDefinition.add_shuffle", {&input}).as<IShuffleLayer*>(); }
    ISliceLayer* addSlice(ITensor const& input, Dims const& start, Dims const& shape, Dims const& stride) const { return call("INetworkDefinition.add_slice", {&input, start, shape, stride}).as<ISliceLayer*>(); }
    ISqueezeLayer* addSqueeze(ITensor const& input, ITensor const& axes) const { return call("INetworkDefinition.add_squeeze", {&input, &axes}).as<ISqueezeLayer*>(); }
    IUnsqueezeLayer* addUnsqueeze(ITensor const& input, ITensor const& axes) const { return call("INetworkDefinition.add_unsqueeze", {&input, &axes}).as<IUnsqueezeLayer*>(); }
    IReverseSequenceLayer* addReverseSequence(ITensor const& input, ITensor const& sequence_lens) const { return call("INetworkDefinition.add_reverse_sequence", {&input, &sequence_lens}).as<IReverseSequenceLayer*>(); }
    IGatherLayer* addGather(ITensor const& input, ITensor const& indices, int32_t axis) const { return call("INetworkDefinition.add_gather", {&input, &indices, axis}).as<IGatherLayer*>(); }
    IGatherLayer* addGatherV2(ITensor const& input, ITensor const& indices, GatherMode mode) const { return call("INetworkDefinition.add_gather_v2", {&input, &indices, mode}).as<IGatherLayer*>(); }
    IScatterLayer* addScatter(ITensor const& data, ITensor const& indices, ITensor const& updates, ScatterMode mode) const { return call("INetworkDefinition.add_scatter", {&data, &indices, &updates, mode}).as<IScatterLayer*>(); }
    IOneHotLayer* addOneHot(ITensor const& indices, ITensor const& values, ITensor const& depth, int32_t axis) const { return call("INetworkDefinition.add_one_hot", {&indices, &values, &depth, axis}).as<IOneHotLayer*>(); }
    ITopKLayer* addTopK(ITensor const& input, TopKOperation op, int32_t k, uint32_t axes) const { return call("INetworkDefinition.add_topk", {&input, op, k, axes}).as<ITopKLayer*>(); }
    ITopKLayer* addTopK(ITensor const& input, TopKOperation op, int32_t k, uint32_t axes, DataType indices_type) const { return call("INetworkDefinition.add_topk", {&input, op, k, axes, indices_type}).as<ITopKLayer*>(); }
    INonZeroLayer* addNonZero(ITensor const& input) const { return call("INetworkDefinition.add_non_zero", {&input}).as<INonZeroLayer*>(); }
    INonZeroLayer* addNonZero(ITensor const& input, DataType indices_type) const { return call("INetworkDefinition.add_non_zero", {&input, indices_type}).as<INonZeroLayer*>(); }
    INMSLayer* addNMS(ITensor const& boxes, ITensor const& scores, ITensor const& max_output_boxes_per_class) const { return call("INetworkDefinition.add_nms", {&boxes, &scores, &max_output_boxes_per_class}).as<INMSLayer*>(); }
    INMSLayer* addNMS(ITensor const& boxes, ITensor const& scores, ITensor const& max_output_boxes_per_class, DataType indices_type) const { return call("INetworkDefinition.add_nms", {&boxes, &scores, &max_output_boxes_per_class, indices_type}).as<INMSLayer*>(); }
    IQuantizeLayer* addQuantize(ITensor const& input, ITensor const& scale) const { return call("INetworkDefinition.add_quantize", {&input, &scale}).as<IQuantizeLayer*>(); }
    IQuantizeLayer* addQuantize(ITensor const& input, ITensor const& scale, DataType output_type) const { return call("INetworkDefinition.add_quantize", {&input, &scale, output_type}).as<IQuantizeLayer*>(); }
    IDequantizeLayer* addDequantize(ITensor const& input, ITensor const& scale) const { return call("INetworkDefinition.add_dequantize", {&input, &scale}).as<IDequantizeLayer*>(); }
    IDequantizeLayer* addDequantize(ITensor const& input, ITensor const& scale, DataType output_type) const { return call("INetworkDefinition.add_dequantize", {&input, &scale, output_type}).as<IDequantizeLayer*>(); }
    IDynamicQuantizeLayer* addDynamicQuantize(ITensor const& input, int32_t axis, int32_t block_size, DataType output_type, DataType scale_type) const { return call("INetworkDefinition.add_dynamic_quantize", {&input, axis, block_size, output_type, scale_type}).as<IDynamicQuantizeLayer*>(); }
    IDynamicQuantizeLayer* addDynamicQuantizeV2(ITensor const& input, Dims const& block_shape, DataType output_type, DataType scale_type) const { return call("INetworkDefinition.add_dynamic_quantize_v2", {&input, block_shape, output_type, scale_type}).as<IDynamicQuantizeLayer*>(); }
    IAssertionLayer* addAssertion(ITensor const& condition, char const* message) const { return call("INetworkDefinition.add_assertion", {&condition, message}).as<IAssertionLayer*>(); }
    IDistCollectiveLayer* addDistCollective(ITensor const& input, CollectiveOperation dist_collective_op, ReduceOperation reduce_op, int64_t root, int64_t const* groups, int64_t groups_count) const { return call("INetworkDefinition.add_dist_collective", {&input, dist_collective_op, reduce_op, root, {groups, groups_count}}).as<IDistCollectiveLayer*>(); }  // Fails by name.
    IRNNv2Layer* addRNNv2(ITensor const& input, int32_t layer_count, int32_t hidden_size, int32_t max_seq_length, RNNOperation op) const { return call("INetworkDefinition.add_rnn_v2", {&input, layer_count, hidden_size, max_seq_length, op}).as<IRNNv2Layer*>(); }
    IAttention* addAttention(ITensor const& query, ITensor const& key, ITensor const& value, AttentionNormalizationOp norm_op, bool causal) const { return call("INetworkDefinition.add_attention", {&query, &key, &value, norm_op, causal}).as<IAttention*>(); }
    IAttention* addAttentionV2(ITensor const& query, ITensor const& key, ITensor const& value, AttentionNormalizationOp norm_op, CausalMaskKind causal_kind) const { return call("INetworkDefinition.add_attention_v2", {&query, &key, &value, norm_op, causal_kind}).as<IAttention*>(); }
    IRotaryEmbeddingLayer* addRotaryEmbedding(ITensor const& input, ITensor const& cos_cache, ITensor const& sin_cache, bool interleaved, int32_t rotary_embedding_dim) const { return call("INetworkDefinition.add_rotary_embedding", {&input, &cos_cache, &sin_cache, interleaved, rotary_embedding_dim}).as<IRotaryEmbeddingLayer*>(); }
    IKVCacheUpdateLayer* addKVCacheUpdate(ITensor const& cache, ITensor const& update, ITensor const& write_indices, KVCacheMode cache_mode) const { return call("INetworkDefinition.add_kv_cache_update", {&cache, &update, &write_indices, cache_mode}).as<IKVCacheUpdateLayer*>(); }
    IMoELayer* addMoE(ITensor const& hidden_states, ITensor const& selected_experts_for_tokens, ITensor const& scores_for_selected_experts) const { return call("INetworkDefinition.add_moe", {&hidden_states, &selected_experts_for_tokens, &scores_for_selected_experts}).as<IMoELayer*>(); }
};

class IActivationLayer : public ILayer {
public:
    ActivationType getActivationType() const { return call("IActivationLayer.ActivationType", {}).as<ActivationType>(); }
    bool setActivationType(ActivationType value) const { return call("IActivationLayer.ActivationType=", {value}).as<bool>(); }
    float getAlpha() const { return call("IActivationLayer.alpha", {}).as<float>(); }
    bool setAlpha(float value) const { return call("IActivationLayer.alpha=", {value}).as<bool>(); }
    float getBeta() const { return call("IActivationLayer.beta", {}).as<float>(); }
    bool setBeta(float value) const { return call("IActivationLayer.beta=", {value}).as<bool>(); }
};

class IElementWiseLayer : public ILayer {
public:
    ElementWiseOperation getOperation() const { return call("IElementWiseLayer.op", {}).as<ElementWiseOperation>(); }
    bool setOperation(ElementWiseOperation value) const { return call("IElementWiseLayer.op=", {value}).as<bool>(); }
};

class IUnaryLayer : public ILayer {
public:
    UnaryOperation getOperation() const { return call("IUnaryLayer.op", {}).as<UnaryOperation>(); }
    bool setOperation(UnaryOperation value) const { return call("IUnaryLayer.op=", {value}).as<bool>(); }
};

class IScaleLayer : public ILayer {
public:
    ScaleMode getMode() const { return call("IScaleLayer.mode", {}).as<ScaleMode>(); }
    bool setMode(ScaleMode value) const { return call("IScaleLayer.mode=", {value}).as<bool>(); }
    int32_t getChannelAxis() const { return call("IScaleLayer.channel_axis", {}).as<int32_t>(); }
    bool setChannelAxis(int32_t value) const { return call("IScaleLayer.channel_axis=", {value}).as<bool>(); }
    Weights getShift() const { return call("IScaleLayer.shift", {}).as<Weights>(); }
    bool setShift(Weights const& value) const { return call("IScaleLayer.shift=", {value}).as<bool>(); }
    Weights getScale() const { return call("IScaleLayer.scale", {}).as<Weights>(); }
    bool setScale(Weights const& value) const { return call("IScaleLayer.scale=", {value}).as<bool>(); }
    Weights getPower() const { return call("IScaleLayer.power", {}).as<Weights>(); }
    bool setPower(Weights const& value) const { return call("IScaleLayer.power=", {value}).as<bool>(); }
};

class IParametricReLULayer : public ILayer {
public:
};

class ISelectLayer : public ILayer {
public:
};

class IMatrixMultiplyLayer : public ILayer {
public:
    void setOperation(int32_t index, MatrixOperation op) const { call("IMatrixMultiplyLayer.setOperation", {index, op}); }
    MatrixOperation getOperation(int32_t index) const { return call("IMatrixMultiplyLayer.getOperation", {index}).as<MatrixOperation>(); }
};

class IEinsumLayer : public ILayer {
public:
    char const* getEquation() const { return call("IEinsumLayer.equation", {}).as<char const*>(); }
    bool setEquation(char const* value) const { return call("IEinsumLayer.equation=", {value}).as<bool>(); }
};

class IReduceLayer : public ILayer {
public:
    ReduceOperation getOperation() const { return call("IReduceLayer.op", {}).as<ReduceOperation>(); }
    bool setOperation(ReduceOperation value) const { return call("IReduceLayer.op=", {value}).as<bool>(); }
    uint32_t getReduceAxes() const { return call("IReduceLayer.axes", {}).as<uint32_t>(); }
    bool setReduceAxes(uint32_t value) const { return call("IReduceLayer.axes=", {value}).as<bool>(); }
    bool getKeepDimensions() const { return call("IReduceLayer.keep_dims", {}).as<bool>(); }
    bool setKeepDimensions(bool value) const { return call("IReduceLayer.keep_dims=", {value}).as<bool>(); }
};

class ICumulativeLayer : public ILayer {
public:
    CumulativeOperation getOperation() const { return call("ICumulativeLayer.op", {}).as<CumulativeOperation>(); }
    bool setOperation(CumulativeOperation value) const { return call("ICumulativeLayer.op=", {value}).as<bool>(); }
    bool getExclusive() const { return call("ICumulativeLayer.exclusive", {}).as<bool>(); }
    bool setExclusive(bool value) const { return call("ICumulativeLayer.exclusive=", {value}).as<bool>(); }
    bool getReverse() const { return call("ICumulativeLayer.reverse", {}).as<bool>(); }
    bool setReverse(bool value) const { return call("ICumulativeLayer.reverse=", {value}).as<bool>(); }
};

class ISoftMaxLayer : public ILayer {
public:
    uint32_t getAxes() const { return call("ISoftMaxLayer.axes", {}).as<uint32_t>(); }
    bool setAxes(uint32_t value) const { return call("ISoftMaxLayer.axes=", {value}).as<bool>(); }
};

class IRaggedSoftMaxLayer : public ILayer {
public:
};

class INormalizationLayer : public ILayer {
public:
    float getEpsilon() const { return call("INormalizationLayer.epsilon", {}).as<float>(); }
    bool setEpsilon(float value) const { return call("INormalizationLayer.epsilon=", {value}).as<bool>(); }
    uint32_t getAxes() const { return call("INormalizationLayer.axes", {}).as<uint32_t>(); }
    bool setAxes(uint32_t value) const { return call("INormalizationLayer.axes=", {value}).as<bool>(); }
    int64_t getNbGroups() const { return call("INormalizationLayer.num_groups", {}).as<int64_t>(); }
    bool setNbGroups(int64_t value) const { return call("INormalizationLayer.num_groups=", {value}).as<bool>(); }
    bool isV2() const { return call("INormalizationLayer.is_v2", {}).as<bool>(); }
    DataType getComputePrecision() const { return call("INormalizationLayer.compute_precision", {}).as<DataType>(); }
    bool setComputePrecision(DataType value) const { return call("INormalizationLayer.compute_precision=", {value}).as<bool>(); }
};

class IFillLayer : public ILayer {
public:
    Dims getDimensions() const { return call("IFillLayer.shape", {}).as<Dims>(); }
    bool setDimensions(Dims const& value) const { return call("IFillLayer.shape=", {value}).as<bool>(); }
    FillOperation getOperation() const { return call("IFillLayer.operation", {}).as<FillOperation>(); }
    bool setOperation(FillOperation value) const { return call("IFillLayer.operation=", {value}).as<bool>(); }
    double getAlpha() const { return call("IFillLayer.alpha", {}).as<double>(); }
    bool setAlpha(double value) const { return call("IFillLayer.alpha=", {value}).as<bool>(); }
    double getBeta() const { return call("IFillLayer.beta", {}).as<double>(); }
    bool setBeta(double value) const { return call("IFillLayer.beta=", {value}).as<bool>(); }
    DataType getToType() const { return call("IFillLayer.to_type", {}).as<DataType>(); }
    bool setToType(DataType value) const { return call("IFillLayer.to_type=", {value}).as<bool>(); }
    int64_t getAlphaInt64() const { return call("IFillLayer.AlphaInt64", {}).as<int64_t>(); }
    bool setAlphaInt64(int64_t value) const { return call("IFillLayer.AlphaInt64=", {value}).as<bool>(); }
    int64_t getBetaInt64() const { return call("IFillLayer.BetaInt64", {}).as<int64_t>(); }
    bool setBetaInt64(int64_t value) const { return call("IFillLayer.BetaInt64=", {value}).as<bool>(); }
    bool isAlphaBetaInt64() const { return call("IFillLayer.is_alpha_beta_int64", {}).as<bool>(); }
};

class IConvolutionLayer : public ILayer {
public:
    Dims getStrideNd() const { return call("IConvolutionLayer.stride_nd", {}).as<Dims>(); }
    DimsHW getStride() const { return call("IConvolutionLayer.stride_nd", {}).as<DimsHW>(); }
    bool setStrideNd(Dims const& value) const { return call("IConvolutionLayer.stride_nd=", {value}).as<bool>(); }
    bool setStride(Dims const& value) const { return call("IConvolutionLayer.stride_nd=", {value}).as<bool>(); }
    Dims getPrePadding() const { return call("IConvolutionLayer.pre_padding", {}).as<Dims>(); }
    bool setPrePadding(Dims const& value) const { return call("IConvolutionLayer.pre_padding=", {value}).as<bool>(); }
    Dims getPostPadding() const { return call("IConvolutionLayer.post_padding", {}).as<Dims>(); }
    bool setPostPadding(Dims const& value) const { return call("IConvolutionLayer.post_padding=", {value}).as<bool>(); }
    Dims getPaddingNd() const { return call("IConvolutionLayer.padding_nd", {}).as<Dims>(); }
    DimsHW getPadding() const { return call("IConvolutionLayer.padding_nd", {}).as<DimsHW>(); }
    bool setPaddingNd(Dims const& value) const { return call("IConvolutionLayer.padding_nd=", {value}).as<bool>(); }
    bool setPadding(Dims const& value) const { return call("IConvolutionLayer.padding_nd=", {value}).as<bool>(); }
    PaddingMode getPaddingMode() const { return call("IConvolutionLayer.padding_mode", {}).as<PaddingMode>(); }
    bool setPaddingMode(PaddingMode value) const { return call("IConvolutionLayer.padding_mode=", {value}).as<bool>(); }
    Dims getKernelSizeNd() const { return call("IConvolutionLayer.kernel_size_nd", {}).as<Dims>(); }
    DimsHW getKernelSize() const { return call("IConvolutionLayer.kernel_size_nd", {}).as<DimsHW>(); }
    bool setKernelSizeNd(Dims const& value) const { return call("IConvolutionLayer.kernel_size_nd=", {value}).as<bool>(); }
    bool setKernelSize(Dims const& value) const { return call("IConvolutionLayer.kernel_size_nd=", {value}).as<bool>(); }
    Dims getDilationNd() const { return call("IConvolutionLayer.dilation_nd", {}).as<Dims>(); }
    DimsHW getDilation() const { return call("IConvolutionLayer.dilation_nd", {}).as<DimsHW>(); }
    bool setDilationNd(Dims const& value) const { return call("IConvolutionLayer.dilation_nd=", {value}).as<bool>(); }
    bool setDilation(Dims const& value) const { return call("IConvolutionLayer.dilation_nd=", {value}).as<bool>(); }
    int64_t getNbOutputMaps() const { return call("IConvolutionLayer.num_output_maps", {}).as<int64_t>(); }
    bool setNbOutputMaps(int64_t value) const { return call("IConvolutionLayer.num_output_maps=", {value}).as<bool>(); }
    int64_t getNbGroups() const { return call("IConvolutionLayer.num_groups", {}).as<int64_t>(); }
    bool setNbGroups(int64_t value) const { return call("IConvolutionLayer.num_groups=", {value}).as<bool>(); }
    Weights getKernelWeights() const { return call("IConvolutionLayer.kernel", {}).as<Weights>(); }
    bool setKernelWeights(Weights const& value) const { return call("IConvolutionLayer.kernel=", {value}).as<bool>(); }
    Weights getBiasWeights() const { return call("IConvolutionLayer.bias", {}).as<Weights>(); }
    bool setBiasWeights(Weights const& value) const { return call("IConvolutionLayer.bias=", {value}).as<bool>(); }
};

class IDeconvolutionLayer : public ILayer {
public:
    Dims getStrideNd() const { return call("IDeconvolutionLayer.stride_nd", {}).as<Dims>(); }
    DimsHW getStride() const { return call("IDeconvolutionLayer.stride_nd", {}).as<DimsHW>(); }
    bool setStrideNd(Dims const& value) const { return call("IDeconvolutionLayer.stride_nd=", {value}).as<bool>(); }
    bool setStride(Dims const& value) const { return call("IDeconvolutionLayer.stride_nd=", {value}).as<bool>(); }
    Dims getPrePadding() const { return call("IDeconvolutionLayer.pre_padding", {}).as<Dims>(); }
    bool setPrePadding(Dims const& value) const { return call("IDeconvolutionLayer.pre_padding=", {value}).as<bool>(); }
    Dims getPostPadding() const { return call("IDeconvolutionLayer.post_padding", {}).as<Dims>(); }
    bool setPostPadding(Dims const& value) const { return call("IDeconvolutionLayer.post_padding=", {value}).as<bool>(); }
    Dims getPaddingNd() const { return call("IDeconvolutionLayer.padding_nd", {}).as<Dims>(); }
    DimsHW getPadding() const { return call("IDeconvolutionLayer.padding_nd", {}).as<DimsHW>(); }
    bool setPaddingNd(Dims const& value) const { return call("IDeconvolutionLayer.padding_nd=", {value}).as<bool>(); }
    bool setPadding(Dims const& value) const { return call("IDeconvolutionLayer.padding_nd=", {value}).as<bool>(); }
    PaddingMode getPaddingMode() const { return call("IDeconvolutionLayer.padding_mode", {}).as<PaddingMode>(); }
    bool setPaddingMode(PaddingMode value) const { return call("IDeconvolutionLayer.padding_mode=", {value}).as<bool>(); }
    Dims getKernelSizeNd() const { return call("IDeconvolutionLayer.kernel_size_nd", {}).as<Dims>(); }
    DimsHW getKernelSize() const { return call("IDeconvolutionLayer.kernel_size_nd", {}).as<DimsHW>(); }
    bool setKernelSizeNd(Dims const& value) const { return call("IDeconvolutionLayer.kernel_size_nd=", {value}).as<bool>(); }
    bool setKernelSize(Dims const& value) const { return call("IDeconvolutionLayer.kernel_size_nd=", {value}).as<bool>(); }
    Dims getDilationNd() const { return call("IDeconvolutionLayer.dilation_nd", {}).as<Dims>(); }
    DimsHW getDilation() const { return call("IDeconvolutionLayer.dilation_nd", {}).as<DimsHW>(); }
    bool setDilationNd(Dims const& value) const { return call("IDeconvolutionLayer.dilation_nd=", {value}).as<bool>(); }
    bool setDilation(Dims const& value) const { return call("IDeconvolutionLayer.dilation_nd=", {value}).as<bool>(); }
    int64_t getNbOutputMaps() const { return call("IDeconvolutionLayer.num_output_maps", {}).as<int64_t>(); }
    bool setNbOutputMaps(int64_t value) const { return call("IDeconvolutionLayer.num_output_maps=", {value}).as<bool>(); }
    int64_t getNbGroups() const { return call("IDeconvolutionLayer.num_groups", {}).as<int64_t>(); }
    bool setNbGroups(int64_t value) const { return call("IDeconvolutionLayer.num_groups=", {value}).as<bool>(); }
    Weights getKernelWeights() const { return call("IDeconvolutionLayer.kernel", {}).as<Weights>(); }
    bool setKernelWeights(Weights const& value) const { return call("IDeconvolutionLayer.kernel=", {value}).as<bool>(); }
    Weights getBiasWeights() const { return call("IDeconvolutionLayer.bias", {}).as<Weights>(); }
    bool setBiasWeights(Weights const& value) const { return call("IDeconvolutionLayer.bias=", {value}).as<bool>(); }
};

class IFullyConnectedLayer : public ILayer {
public:
    Weights getKernelWeights() const { return call("IFullyConnectedLayer.kernel", {}).as<Weights>(); }
    bool setKernelWeights(Weights const& value) const { return call("IFullyConnectedLayer.kernel=", {value}).as<bool>(); }
    Weights getBiasWeights() const { return call("IFullyConnectedLayer.bias", {}).as<Weights>(); }
    bool setBiasWeights(Weights const& value) const { return call("IFullyConnectedLayer.bias=", {value}).as<bool>(); }
    int32_t getNbOutputChannels() const { return call("IFullyConnectedLayer.num_output_channels", {}).as<int32_t>(); }
    bool setNbOutputChannels(int32_t value) const { return call("IFullyConnectedLayer.num_output_channels=", {value}).as<bool>(); }
};

class IPoolingLayer : public ILayer {
public:
    Dims getStrideNd() const { return call("IPoolingLayer.stride_nd", {}).as<Dims>(); }
    DimsHW getStride() const { return call("IPoolingLayer.stride_nd", {}).as<DimsHW>(); }
    bool setStrideNd(Dims const& value) const { return call("IPoolingLayer.stride_nd=", {value}).as<bool>(); }
    bool setStride(Dims const& value) const { return call("IPoolingLayer.stride_nd=", {value}).as<bool>(); }
    Dims getPrePadding() const { return call("IPoolingLayer.pre_padding", {}).as<Dims>(); }
    bool setPrePadding(Dims const& value) const { return call("IPoolingLayer.pre_padding=", {value}).as<bool>(); }
    Dims getPostPadding() const { return call("IPoolingLayer.post_padding", {}).as<Dims>(); }
    bool setPostPadding(Dims const& value) const { return call("IPoolingLayer.post_padding=", {value}).as<bool>(); }
    Dims getPaddingNd() const { return call("IPoolingLayer.padding_nd", {}).as<Dims>(); }
    DimsHW getPadding() const { return call("IPoolingLayer.padding_nd", {}).as<DimsHW>(); }
    bool setPaddingNd(Dims const& value) const { return call("IPoolingLayer.padding_nd=", {value}).as<bool>(); }
    bool setPadding(Dims const& value) const { return call("IPoolingLayer.padding_nd=", {value}).as<bool>(); }
    PaddingMode getPaddingMode() const { return call("IPoolingLayer.padding_mode", {}).as<PaddingMode>(); }
    bool setPaddingMode(PaddingMode value) const { return call("IPoolingLayer.padding_mode=", {value}).as<bool>(); }
    PoolingType getPoolingType() const { return call("IPoolingLayer.PoolingType", {}).as<PoolingType>(); }
    bool setPoolingType(PoolingType value) const { return call("IPoolingLayer.PoolingType=", {value}).as<bool>(); }
    Dims getWindowSizeNd() const { return call("IPoolingLayer.window_size_nd", {}).as<Dims>(); }
    DimsHW getWindowSize() const { return call("IPoolingLayer.window_size_nd", {}).as<DimsHW>(); }
    bool setWindowSizeNd(Dims const& value) const { return call("IPoolingLayer.window_size_nd=", {value}).as<bool>(); }
    bool setWindowSize(Dims const& value) const { return call("IPoolingLayer.window_size_nd=", {value}).as<bool>(); }
    float getBlendFactor() const { return call("IPoolingLayer.blend_factor", {}).as<float>(); }
    bool setBlendFactor(float value) const { return call("IPoolingLayer.blend_factor=", {value}).as<bool>(); }
    bool getAverageCountExcludesPadding() const { return call("IPoolingLayer.average_count_excludes_padding", {}).as<bool>(); }
    bool setAverageCountExcludesPadding(bool value) const { return call("IPoolingLayer.average_count_excludes_padding=", {value}).as<bool>(); }
};

class ILRNLayer : public ILayer {
public:
    int64_t getWindowSize() const { return call("ILRNLayer.window_size", {}).as<int64_t>(); }
    bool setWindowSize(int64_t value) const { return call("ILRNLayer.window_size=", {value}).as<bool>(); }
    float getAlpha() const { return call("ILRNLayer.alpha", {}).as<float>(); }
    bool setAlpha(float value) const { return call("ILRNLayer.alpha=", {value}).as<bool>(); }
    float getBeta() const { return call("ILRNLayer.beta", {}).as<float>(); }
    bool setBeta(float value) const { return call("ILRNLayer.beta=", {value}).as<bool>(); }
    float getK() const { return call("ILRNLayer.k", {}).as<float>(); }
    bool setK(float value) const { return call("ILRNLayer.k=", {value}).as<bool>(); }
};

class IPaddingLayer : public ILayer {
public:
    Dims getPrePaddingNd() const { return call("IPaddingLayer.pre_padding_nd", {}).as<Dims>(); }
    DimsHW getPrePadding() const { return call("IPaddingLayer.pre_padding_nd", {}).as<DimsHW>(); }
    bool setPrePaddingNd(Dims const& value) const { return call("IPaddingLayer.pre_padding_nd=", {value}).as<bool>(); }
    bool setPrePadding(Dims const& value) const { return call("IPaddingLayer.pre_padding_nd=", {value}).as<bool>(); }
    Dims getPostPaddingNd() const { return call("IPaddingLayer.post_padding_nd", {}).as<Dims>(); }
    DimsHW getPostPadding() const { return call("IPaddingLayer.post_padding_nd", {}).as<DimsHW>(); }
    bool setPostPaddingNd(Dims const& value) const { return call("IPaddingLayer.post_padding_nd=", {value}).as<bool>(); }
    bool setPostPadding(Dims const& value) const { return call("IPaddingLayer.post_padding_nd=", {value}).as<bool>(); }
};

class IResizeLayer : public ILayer {
public:
    Dims getOutputDimensions() const { return call("IResizeLayer.shape", {}).as<Dims>(); }
    bool setOutputDimensions(Dims const& value) const { return call("IResizeLayer.shape=", {value}).as<bool>(); }
    int32_t getScales(int32_t room, float* values) const { return call("IResizeLayer.scales", {}).list(room, values); }
    bool setScales(float const* value, int32_t value_count) const { return call("IResizeLayer.scales=", {{value, value_count}}).as<bool>(); }
    InterpolationMode getResizeMode() const { return call("IResizeLayer.resize_mode", {}).as<InterpolationMode>(); }
    bool setResizeMode(InterpolationMode value) const { return call("IResizeLayer.resize_mode=", {value}).as<bool>(); }
    ResizeCoordinateTransformation getCoordinateTransformation() const { return call("IResizeLayer.coordinate_transformation", {}).as<ResizeCoordinateTransformation>(); }
    bool setCoordinateTransformation(ResizeCoordinateTransformation value) const { return call("IResizeLayer.coordinate_transformation=", {value}).as<bool>(); }
    ResizeSelector getSelectorForSinglePixel() const { return call("IResizeLayer.selector_for_single_pixel", {}).as<ResizeSelector>(); }
    bool setSelectorForSinglePixel(ResizeSelector value) const { return call("IResizeLayer.selector_for_single_pixel=", {value}).as<bool>(); }
    ResizeRoundMode getNearestRounding() const { return call("IResizeLayer.nearest_rounding", {}).as<ResizeRoundMode>(); }
    bool setNearestRounding(ResizeRoundMode value) const { return call("IResizeLayer.nearest_rounding=", {value}).as<bool>(); }
    float getCubicCoeff() const { return call("IResizeLayer.cubic_coeff", {}).as<float>(); }
    bool setCubicCoeff(float value) const { return call("IResizeLayer.cubic_coeff=", {value}).as<bool>(); }
    bool getExcludeOutside() const { return call("IResizeLayer.exclude_outside", {}).as<bool>(); }
    bool setExcludeOutside(bool value) const { return call("IResizeLayer.exclude_outside=", {value}).as<bool>(); }
    bool getAlignCorners() const { return call("IResizeLayer.align_corners", {}).as<bool>(); }
    bool setAlignCorners(bool value) const { return call("IResizeLayer.align_corners=", {value}).as<bool>(); }
};

class IGridSampleLayer : public ILayer {
public:
    InterpolationMode getInterpolationMode() const { return call("IGridSampleLayer.interpolation_mode", {}).as<InterpolationMode>(); }
    bool setInterpolationMode(InterpolationMode value) const { return call("IGridSampleLayer.interpolation_mode=", {value}).as<bool>(); }
    bool getAlignCorners() const { return call("IGridSampleLayer.align_corners", {}).as<bool>(); }
    bool setAlignCorners(bool value) const { return call("IGridSampleLayer.align_corners=", {value}).as<bool>(); }
    SampleMode getSampleMode() const { return call("IGridSampleLayer.sample_mode", {}).as<SampleMode>(); }
    bool setSampleMode(SampleMode value) const { return call("IGridSampleLayer.sample_mode=", {value}).as<bool>(); }
};

class IConstantLayer : public ILayer {
public:
    Dims getDimensions() const { return call("IConstantLayer.shape", {}).as<Dims>(); }
    bool setDimensions(Dims const& value) const { return call("IConstantLayer.shape=", {value}).as<bool>(); }
    Weights getWeights() const { return call("IConstantLayer.weights", {}).as<Weights>(); }
    bool setWeights(Weights const& value) const { return call("IConstantLayer.weights=", {value}).as<bool>(); }
};

class IIdentityLayer : public ILayer {
public:
};

class ICastLayer : public ILayer {
public:
    DataType getToType() const { return call("ICastLayer.to_type", {}).as<DataType>(); }
    bool setToType(DataType value) const { return call("ICastLayer.to_type=", {value}).as<bool>(); }
};

class IShapeLayer : public ILayer {
public:
};

class IConcatenationLayer : public ILayer {
public:
    int32_t getAxis() const { return call("IConcatenationLayer.axis", {}).as<int32_t>(); }
    bool setAxis(int32_t value) const { return call("IConcatenationLayer.axis=", {value}).as<bool>(); }
};

class IShuffleLayer : public ILayer {
public:
    Permutation getFirstTranspose() const { return call("IShuffleLayer.first_transpose", {}).as<Permutation>(); }
    bool setFirstTranspose(Permutation const& value) const { return call("IShuffleLayer.first_transpose=", {value}).as<bool>(); }
    Dims getReshapeDimensions() const { return call("IShuffleLayer.reshape_dims", {}).as<Dims>(); }
    bool setReshapeDimensions(Dims const& value) const { return call("IShuffleLayer.reshape_dims=", {value}).as<bool>(); }
    Permutation getSecondTranspose() const { return call("IShuffleLayer.second_transpose", {}).as<Permutation>(); }
    bool setSecondTranspose(Permutation const& value) const { return call("IShuffleLayer.second_transpose=", {value}).as<bool>(); }
    bool getZeroIsPlaceholder() const { return call("IShuffleLayer.zero_is_placeholder", {}).as<bool>(); }
    bool setZeroIsPlaceholder(bool value) const { return call("IShuffleLayer.zero_is_placeholder=", {value}).as<bool>(); }
};

class ISliceLayer : public ILayer {
public:
    Dims getStart() const { return call("ISliceLayer.start", {}).as<Dims>(); }
    bool setStart(Dims const& value) const { return call("ISliceLayer.start=", {value}).as<bool>(); }
    Dims getSize() const { return call("ISliceLayer.shape", {}).as<Dims>(); }
    bool setSize(Dims const& value) const { return call("ISliceLayer.shape=", {value}).as<bool>(); }
    Dims getStride() const { return call("ISliceLayer.stride", {}).as<Dims>(); }
    bool setStride(Dims const& value) const { return call("ISliceLayer.stride=", {value}).as<bool>(); }
    Dims getAxes() const { return call("ISliceLayer.axes", {}).as<Dims>(); }
    bool setAxes(Dims const& value) const { return call("ISliceLayer.axes=", {value}).as<bool>(); }
    SampleMode getMode() const { return call("ISliceLayer.mode", {}).as<SampleMode>(); }
    bool setMode(SampleMode value) const { return call("ISliceLayer.mode=", {value}).as<bool>(); }
};

class ISqueezeLayer : public ILayer {
public:
};

class IUnsqueezeLayer : public ILayer {
public:
};

class IReverseSequenceLayer : public ILayer {
public:
    int32_t getBatchAxis() const { return call("IReverseSequenceLayer.batch_axis", {}).as<int32_t>(); }
    bool setBatchAxis(int32_t value) const { return call("IReverseSequenceLayer.batch_axis=", {value}).as<bool>(); }
    int32_t getSequenceAxis() const { return call("IReverseSequenceLayer.sequence_axis", {}).as<int32_t>(); }
    bool setSequenceAxis(int32_t value) const { return call("IReverseSequenceLayer.sequence_axis=", {value}).as<bool>(); }
};

class IGatherLayer : public ILayer {
public:
    int32_t getGatherAxis() const { return call("IGatherLayer.axis", {}).as<int32_t>(); }
    bool setGatherAxis(int32_t value) const { return call("IGatherLayer.axis=", {value}).as<bool>(); }
    GatherMode getMode() const { return call("IGatherLayer.mode", {}).as<GatherMode>(); }
    bool setMode(GatherMode value) const { return call("IGatherLayer.mode=", {value}).as<bool>(); }
    int32_t getNbElementWiseDims() const { return call("IGatherLayer.num_elementwise_dims", {}).as<int32_t>(); }
    bool setNbElementWiseDims(int32_t value) const { return call("IGatherLayer.num_elementwise_dims=", {value}).as<bool>(); }
};

class IScatterLayer : public ILayer {
public:
    int32_t getAxis() const { return call("IScatterLayer.axis", {}).as<int32_t>(); }
    bool setAxis(int32_t value) const { return call("IScatterLayer.axis=", {value}).as<bool>(); }
    ScatterMode getMode() const { return call("IScatterLayer.mode", {}).as<ScatterMode>(); }
    bool setMode(ScatterMode value) const { return call("IScatterLayer.mode=", {value}).as<bool>(); }
};

class IOneHotLayer : public ILayer {
public:
    int32_t getAxis() const { return call("IOneHotLayer.axis", {}).as<int32_t>(); }
    bool setAxis(int32_t value) const { return call("IOneHotLayer.axis=", {value}).as<bool>(); }
};

class ITopKLayer : public ILayer {
public:
    TopKOperation getOperation() const { return call("ITopKLayer.op", {}).as<TopKOperation>(); }
    bool setOperation(TopKOperation value) const { return call("ITopKLayer.op=", {value}).as<bool>(); }
    int32_t getK() const { return call("ITopKLayer.k", {}).as<int32_t>(); }
    bool setK(int32_t value) const { return call("ITopKLayer.k=", {value}).as<bool>(); }
    uint32_t getReduceAxes() const { return call("ITopKLayer.axes", {}).as<uint32_t>(); }
    bool setReduceAxes(uint32_t value) const { return call("ITopKLayer.axes=", {value}).as<bool>(); }
    DataType getIndicesType() const { return call("ITopKLayer.indices_type", {}).as<DataType>(); }
    bool setIndicesType(DataType value) const { return call("ITopKLayer.indices_type=", {value}).as<bool>(); }
};

class INonZeroLayer : public ILayer {
public:
    DataType getIndicesType() const { return call("INonZeroLayer.indices_type", {}).as<DataType>(); }
    bool setIndicesType(DataType value) const { return call("INonZeroLayer.indices_type=", {value}).as<bool>(); }
};

class INMSLayer : public ILayer {
public:
    BoundingBoxFormat getBoundingBoxFormat() const { return call("INMSLayer.bounding_box_format", {}).as<BoundingBoxFormat>(); }
    bool setBoundingBoxFormat(BoundingBoxFormat value) const { return call("INMSLayer.bounding_box_format=", {value}).as<bool>(); }
    int32_t getTopKBoxLimit() const { return call("INMSLayer.topk_box_limit", {}).as<int32_t>(); }
    bool setTopKBoxLimit(int32_t value) const { return call("INMSLayer.topk_box_limit=", {value}).as<bool>(); }
    DataType getIndicesType() const { return call("INMSLayer.indices_type", {}).as<DataType>(); }
    bool setIndicesType(DataType value) const { return call("INMSLayer.indices_type=", {value}).as<bool>(); }
};

class IQuantizeLayer : public ILayer {
public:
    int32_t getAxis() const { return call("IQuantizeLayer.axis", {}).as<int32_t>(); }
    bool setAxis(int32_t value) const { return call("IQuantizeLayer.axis=", {value}).as<bool>(); }
    Dims getBlockShape() const { return call("IQuantizeLayer.block_shape", {}).as<Dims>(); }
    bool setBlockShape(Dims const& value) const { return call("IQuantizeLayer.block_shape=", {value}).as<bool>(); }
    DataType getToType() const { return call("IQuantizeLayer.to_type", {}).as<DataType>(); }
    bool setToType(DataType value) const { return call("IQuantizeLayer.to_type=", {value}).as<bool>(); }
};

class IDequantizeLayer : public ILayer {
public:
    int32_t getAxis() const { return call("IDequantizeLayer.axis", {}).as<int32_t>(); }
    bool setAxis(int32_t value) const { return call("IDequantizeLayer.axis=", {value}).as<bool>(); }
    Dims getBlockShape() const { return call("IDequantizeLayer.block_shape", {}).as<Dims>(); }
    bool setBlockShape(Dims const& value) const { return call("IDequantizeLayer.block_shape=", {value}).as<bool>(); }
    DataType getToType() const { return call("IDequantizeLayer.to_type", {}).as<DataType>(); }
    bool setToType(DataType value) const { return call("IDequantizeLayer.to_type=", {value}).as<bool>(); }
};

class IDynamicQuantizeLayer : public ILayer {
public:
    int32_t getAxis() const { return call("IDynamicQuantizeLayer.axis", {}).as<int32_t>(); }
    bool setAxis(int32_t value) const { return call("IDynamicQuantizeLayer.axis=", {value}).as<bool>(); }
    Dims getBlockShape() const { return call("IDynamicQuantizeLayer.block_shape", {}).as<Dims>(); }
    bool setBlockShape(Dims const& value) const { return call("IDynamicQuantizeLayer.block_shape=", {value}).as<bool>(); }
    int32_t getBlockSize() const { return call("IDynamicQuantizeLayer.block_size", {}).as<int32_t>(); }
    bool setBlockSize(int32_t value) const { return call("IDynamicQuantizeLayer.block_size=", {value}).as<bool>(); }
    DataType getToType() const { return call("IDynamicQuantizeLayer.to_type", {}).as<DataType>(); }
    bool setToType(DataType value) const { return call("IDynamicQuantizeLayer.to_type=", {value}).as<bool>(); }
    DataType getScaleType() const { return call("IDynamicQuantizeLayer.scale_type", {}).as<DataType>(); }
    bool setScaleType(DataType value) const { return call("IDynamicQuantizeLayer.scale_type=", {value}).as<bool>(); }
};

class ILoop : public detail::Handle {
public:
    char const* getName() const { return call("ILoop.name", {}).as<char const*>(); }
    bool setName(char const* value) const { return call("ILoop.name=", {value}).as<bool>(); }
    ITripLimitLayer* addTripLimit(ITensor const& tensor, TripLimit kind) const { return call("ILoop.add_trip_limit", {&tensor, kind}).as<ITripLimitLayer*>(); }
    IRecurrenceLayer* addRecurrence(ITensor const& initial_value) const { return call("ILoop.add_recurrence", {&initial_value}).as<IRecurrenceLayer*>(); }
    IIteratorLayer* addIterator(ITensor const& tensor) const { return call("ILoop.add_iterator", {&tensor}).as<IIteratorLayer*>(); }
    IIteratorLayer* addIterator(ITensor const& tensor, int32_t axis) const { return call("ILoop.add_iterator", {&tensor, axis}).as<IIteratorLayer*>(); }
    IIteratorLayer* addIterator(ITensor const& tensor, int32_t axis, bool reverse) const { return call("ILoop.add_iterator", {&tensor, axis, reverse}).as<IIteratorLayer*>(); }
    ILoopOutputLayer* addLoopOutput(ITensor const& tensor, LoopOutput kind) const { return call("ILoop.add_loop_output", {&tensor, kind}).as<ILoopOutputLayer*>(); }
    ILoopOutputLayer* addLoopOutput(ITensor const& tensor, LoopOutput kind, int32_t axis) const { return call("ILoop.add_loop_output", {&tensor, kind, axis}).as<ILoopOutputLayer*>(); }
};

class ILoopBoundaryLayer : public ILayer {
public:
    ILoop* getLoop() const { return call("ILoopBoundaryLayer.loop", {}).as<ILoop*>(); }
};

class ITripLimitLayer : public ILoopBoundaryLayer {
public:
    TripLimit getTripLimit() const { return call("ITripLimitLayer.kind", {}).as<TripLimit>(); }
};

class IRecurrenceLayer : public ILoopBoundaryLayer {
public:
};

class IIteratorLayer : public ILoopBoundaryLayer {
public:
    int32_t getAxis() const { return call("IIteratorLayer.axis", {}).as<int32_t>(); }
    bool setAxis(int32_t value) const { return call("IIteratorLayer.axis=", {value}).as<bool>(); }
    bool getReverse() const { return call("IIteratorLayer.reverse", {}).as<bool>(); }
    bool setReverse(bool value) const { return call("IIteratorLayer.reverse=", {value}).as<bool>(); }
};

class ILoopOutputLayer : public ILoopBoundaryLayer {
public:
    LoopOutput getLoopOutput() const { return call("ILoopOutputLayer.kind", {}).as<LoopOutput>(); }
    int32_t getAxis() const { return call("ILoopOutputLayer.axis", {}).as<int32_t>(); }
    bool setAxis(int32_t value) const { return call("ILoopOutputLayer.axis=", {value}).as<bool>(); }
};

class IIfConditional : public detail::Handle {
public:
    char const* getName() const { return call("IIfConditional.name", {}).as<char const*>(); }
    bool setName(char const* value) const { return call("IIfConditional.name=", {value}).as<bool>(); }
    IConditionLayer* setCondition(ITensor const& condition) const { return call("IIfConditional.set_condition", {&condition}).as<IConditionLayer*>(); }
    IIfConditionalInputLayer* addInput(ITensor const& input) const { return call("IIfConditional.add_input", {&input}).as<IIfConditionalInputLayer*>(); }
    IIfConditionalOutputLayer* addOutput(ITensor const& true_subgraph_output, ITensor const& false_subgraph_output) const { return call("IIfConditional.add_output", {&true_subgraph_output, &false_subgraph_output}).as<IIfConditionalOutputLayer*>(); }
};

class IIfConditionalBoundaryLayer : public ILayer {
public:
    IIfConditional* getConditional() const { return call("IIfConditionalBoundaryLayer.conditional", {}).as<IIfConditional*>(); }
};

class IConditionLayer : public IIfConditionalBoundaryLayer {
public:
};

class IIfConditionalInputLayer : public IIfConditionalBoundaryLayer {
public:
};

class IIfConditionalOutputLayer : public IIfConditionalBoundaryLayer {
public:
};

class IAssertionLayer : public ILayer {
public:
    char const* getMessage() const { return call("IAssertionLayer.message", {}).as<char const*>(); }
    bool setMessage(char const* value) const { return call("IAssertionLayer.message=", {value}).as<bool>(); }
};

class IDistCollectiveLayer : public ILayer {
public:
};

class IRNNv2Layer : public ILayer {
public:
    int32_t getLayerCount() const { return call("IRNNv2Layer.num_layers", {}).as<int32_t>(); }
    int32_t getHiddenSize() const { return call("IRNNv2Layer.hidden_size", {}).as<int32_t>(); }
    int32_t getMaxSeqLength() const { return call("IRNNv2Layer.max_seq_length", {}).as<int32_t>(); }
    int32_t getDataLength() const { return call("IRNNv2Layer.data_length", {}).as<int32_t>(); }
    RNNOperation getOperation() const { return call("IRNNv2Layer.op", {}).as<RNNOperation>(); }
    bool setOperation(RNNOperation value) const { return call("IRNNv2Layer.op=", {value}).as<bool>(); }
    RNNInputMode getInputMode() const { return call("IRNNv2Layer.input_mode", {}).as<RNNInputMode>(); }
    bool setInputMode(RNNInputMode value) const { return call("IRNNv2Layer.input_mode=", {value}).as<bool>(); }
    RNNDirection getDirection() const { return call("IRNNv2Layer.direction", {}).as<RNNDirection>(); }
    bool setDirection(RNNDirection value) const { return call("IRNNv2Layer.direction=", {value}).as<bool>(); }
    ITensor* getHiddenState() const { return call("IRNNv2Layer.hidden_state", {}).as<ITensor*>(); }
    bool setHiddenState(ITensor const& value) const { return call("IRNNv2Layer.hidden_state=", {&value}).as<bool>(); }
    ITensor* getCellState() const { return call("IRNNv2Layer.cell_state", {}).as<ITensor*>(); }
    bool setCellState(ITensor const& value) const { return call("IRNNv2Layer.cell_state=", {&value}).as<bool>(); }
    ITensor* getSequenceLengths() const { return call("IRNNv2Layer.seq_lengths", {}).as<ITensor*>(); }
    bool setSequenceLengths(ITensor const& value) const { return call("IRNNv2Layer.seq_lengths=", {&value}).as<bool>(); }
    void setWeightsForGate(int32_t layer_index, RNNGateType gate, bool is_w, Weights const& weights) const { call("IRNNv2Layer.set_weights_for_gate", {layer_index, gate, is_w, weights}); }
    void setBiasForGate(int32_t layer_index, RNNGateType gate, bool is_w, Weights const& bias) const { call("IRNNv2Layer.set_bias_for_gate", {layer_index, gate, is_w, bias}); }
    Weights getWeightsForGate(int32_t layer_index, RNNGateType gate, bool is_w) const { return call("IRNNv2Layer.get_weights_for_gate", {layer_index, gate, is_w}).as<Weights>(); }
    Weights getBiasForGate(int32_t layer_index, RNNGateType gate, bool is_w) const { return call("IRNNv2Layer.get_bias_for_gate", {layer_index, gate, is_w}).as<Weights>(); }
};

class IAttention : public detail::Handle {
public:
    char const* getName() const { return call("IAttention.name", {}).as<char const*>(); }
    bool setName(char const* value) const { return call("IAttention.name=", {value}).as<bool>(); }
    char const* getMetadata() const { return call("IAttention.metadata", {}).as<char const*>(); }
    bool setMetadata(char const* value) const { return call("IAttention.metadata=", {value}).as<bool>(); }
    int32_t getNbRanks() const { return call("IAttention.num_ranks", {}).as<int32_t>(); }
    bool setNbRanks(int32_t value) const { return call("IAttention.num_ranks=", {value}).as<bool>(); }
    int32_t getNbInputs() const { return call("IAttention.num_inputs", {}).as<int32_t>(); }
    ITensor* getInput(int32_t index) const { return call("IAttention.get_input", {index}).as<ITensor*>(); }
    bool setInput(int32_t index, ITensor const& tensor) const { return call("IAttention.set_input", {index, &tensor}).as<bool>(); }
    AttentionNormalizationOp getNormalizationOperation() const { return call("IAttention.norm_op", {}).as<AttentionNormalizationOp>(); }
    bool setNormalizationOperation(AttentionNormalizationOp value) const { return call("IAttention.norm_op=", {value}).as<bool>(); }
    CausalMaskKind getCausalKind() const { return call("IAttention.causal_kind", {}).as<CausalMaskKind>(); }
    bool setCausalKind(CausalMaskKind value) const { return call("IAttention.causal_kind=", {value}).as<bool>(); }
    bool getCausal() const { return call("IAttention.causal", {}).as<bool>(); }
    bool setCausal(bool value) const { return call("IAttention.causal=", {value}).as<bool>(); }
    bool getDecomposable() const { return call("IAttention.decomposable", {}).as<bool>(); }
    bool setDecomposable(bool value) const { return call("IAttention.decomposable=", {value}).as<bool>(); }
    AttentionIOForm getQueryForm() const { return call("IAttention.query_form", {}).as<AttentionIOForm>(); }
    bool setQueryForm(AttentionIOForm value) const { return call("IAttention.query_form=", {value}).as<bool>(); }
    AttentionIOForm getKeyValueForm() const { return call("IAttention.key_value_form", {}).as<AttentionIOForm>(); }
    bool setKeyValueForm(AttentionIOForm value) const { return call("IAttention.key_value_form=", {value}).as<bool>(); }
    DataType getNormalizationQuantizeToType() const { return call("IAttention.normalization_quantize_to_type", {}).as<DataType>(); }
    bool setNormalizationQuantizeToType(DataType value) const { return call("IAttention.normalization_quantize_to_type=", {value}).as<bool>(); }
    ITensor* getMask() const { return call("IAttention.mask", {}).as<ITensor*>(); }
    bool setMask(ITensor const& value) const { return call("IAttention.mask=", {&value}).as<bool>(); }
    ITensor* getNormalizationQuantizeScale() const { return call("IAttention.normalization_quantize_scale", {}).as<ITensor*>(); }
    bool setNormalizationQuantizeScale(ITensor const& value) const { return call("IAttention.normalization_quantize_scale=", {&value}).as<bool>(); }
    ITensor* getQueryLengths() const { return call("IAttention.query_lengths", {}).as<ITensor*>(); }
    bool setQueryLengths(ITensor const* value) const { return call("IAttention.query_lengths=", {value}).as<bool>(); }
    ITensor* getKeyValueLengths() const { return call("IAttention.key_value_lengths", {}).as<ITensor*>(); }
    bool setKeyValueLengths(ITensor const* value) const { return call("IAttention.key_value_lengths=", {value}).as<bool>(); }
    int32_t getNbOutputs() const { return call("IAttention.num_outputs", {}).as<int32_t>(); }
    ITensor* getOutput(int32_t index) const { return call("IAttention.get_output", {index}).as<ITensor*>(); }
};

class IAttentionBoundaryLayer : public ILayer {
public:
    IAttention* getAttention() const { return call("IAttentionBoundaryLayer.attention", {}).as<IAttention*>(); }
};

class IAttentionInputLayer : public IAttentionBoundaryLayer {
public:
};

class IAttentionOutputLayer : public IAttentionBoundaryLayer {
public:
};

class IRotaryEmbeddingLayer : public ILayer {
public:
    bool getInterleaved() const { return call("IRotaryEmbeddingLayer.interleaved", {}).as<bool>(); }
    bool setInterleaved(bool value) const { return call("IRotaryEmbeddingLayer.interleaved=", {value}).as<bool>(); }
    int32_t getRotaryEmbeddingDim() const { return call("IRotaryEmbeddingLayer.rotary_embedding_dim", {}).as<int32_t>(); }
    bool setRotaryEmbeddingDim(int32_t value) const { return call("IRotaryEmbeddingLayer.rotary_embedding_dim=", {value}).as<bool>(); }
};

class IKVCacheUpdateLayer : public ILayer {
public:
    KVCacheMode getCacheMode() const { return call("IKVCacheUpdateLayer.cache_mode", {}).as<KVCacheMode>(); }
    bool setCacheMode(KVCacheMode value) const { return call("IKVCacheUpdateLayer.cache_mode=", {value}).as<bool>(); }
    AttentionIOForm getUpdateForm() const { return call("IKVCacheUpdateLayer.update_form", {}).as<AttentionIOForm>(); }
    bool setUpdateForm(AttentionIOForm value) const { return call("IKVCacheUpdateLayer.update_form=", {value}).as<bool>(); }
    ITensor* getUpdateLengths() const { return call("IKVCacheUpdateLayer.update_lengths", {}).as<ITensor*>(); }
    bool setUpdateLengths(ITensor const* value) const { return call("IKVCacheUpdateLayer.update_lengths=", {value}).as<bool>(); }
};

class IMoELayer : public ILayer {
public:
    void setGatedWeights(ITensor const& fc_gate_weights, ITensor const& fc_up_weights, ITensor const& fc_down_weights, MoEActType activation_type) const { call("IMoELayer.set_gated_weights", {&fc_gate_weights, &fc_up_weights, &fc_down_weights, activation_type}); }
    void setGatedBiases(ITensor const& fc_gate_biases, ITensor const& fc_up_biases, ITensor const& fc_down_biases) const { call("IMoELayer.set_gated_biases", {&fc_gate_biases, &fc_up_biases, &fc_down_biases}); }
    void setQuantizationStatic(ITensor const& fc_down_activation_scale, DataType data_type) const { call("IMoELayer.set_quantization_static", {&fc_down_activation_scale, data_type}); }
    void setQuantizationDynamicDblQ(ITensor const& fc_down_activation_dbl_q_scale, DataType data_type, Dims const& block_shape, DataType dyn_q_output_scale_type) const { call("IMoELayer.set_quantization_dynamic_dbl_q", {&fc_down_activation_dbl_q_scale, data_type, block_shape, dyn_q_output_scale_type}); }
    void setSwigluParams(float limit, float alpha, float beta) const { call("IMoELayer.set_swiglu_params", {limit, alpha, beta}); }
    MoEActType getActivationType() const { return call("IMoELayer.activation_type", {}).as<MoEActType>(); }
    bool setActivationType(MoEActType value) const { return call("IMoELayer.activation_type=", {value}).as<bool>(); }
    DataType getQuantizationToType() const { return call("IMoELayer.quantization_to_type", {}).as<DataType>(); }
    bool setQuantizationToType(DataType value) const { return call("IMoELayer.quantization_to_type=", {value}).as<bool>(); }
    Dims getQuantizationBlockShape() const { return call("IMoELayer.quantization_block_shape", {}).as<Dims>(); }
    bool setQuantizationBlockShape(Dims const& value) const { return call("IMoELayer.quantization_block_shape=", {value}).as<bool>(); }
    DataType getDynQOutputScaleType() const { return call("IMoELayer.dyn_q_output_scale_type", {}).as<DataType>(); }
    bool setDynQOutputScaleType(DataType value) const { return call("IMoELayer.dyn_q_output_scale_type=", {value}).as<bool>(); }
    float getSwigluParamLimit() const { return call("IMoELayer.swiglu_param_limit", {}).as<float>(); }
    bool setSwigluParamLimit(float value) const { return call("IMoELayer.swiglu_param_limit=", {value}).as<bool>(); }
    float getSwigluParamAlpha() const { return call("IMoELayer.swiglu_param_alpha", {}).as<float>(); }
    bool setSwigluParamAlpha(float value) const { return call("IMoELayer.swiglu_param_alpha=", {value}).as<bool>(); }
    float getSwigluParamBeta() const { return call("IMoELayer.swiglu_param_beta", {}).as<float>(); }
    bool setSwigluParamBeta(float value) const { return call("IMoELayer.swiglu_param_beta=", {value}).as<bool>(); }
};

class IPluginV2Layer : public ILayer {
public:
    IPluginV2& getPlugin() const { return *call("IPluginV2Layer.plugin", {}).as<IPluginV2*>(); }
};

class IPluginV3Layer : public ILayer {
public:
    IPluginV3& getPlugin() const { return *call("IPluginV3Layer.plugin", {}).as<IPluginV3*>(); }
};

class IOptimizationProfile : public detail::IOptimizationProfileExtras {
public:
    bool setDimensions(char const* input, OptProfileSelector select, Dims const& entry) const { return call("IOptimizationProfile.setDimensions", {input, select, entry}).as<bool>(); }
    Dims getDimensions(char const* input, OptProfileSelector select) const { return call("IOptimizationProfile.getDimensions", {input, select}).as<Dims>(); }
    bool setShapeValues(char const* input, OptProfileSelector select, int32_t const* entry, int64_t entry_count) const { return call("IOptimizationProfile.setShapeValues", {input, select, {entry, entry_count}}).as<bool>(); }
    bool setShapeValuesV2(char const* input, OptProfileSelector select, int64_t const* entry, int64_t entry_count) const { return call("IOptimizationProfile.setShapeValues", {input, select, {entry, entry_count}}).as<bool>(); }
    int32_t getNbShapeValues(char const* input) const { return call("IOptimizationProfile.getNbShapeValues", {input}).as<int32_t>(); }
    bool isValid() const { return call("IOptimizationProfile.isValid", {}).as<bool>(); }
    float getExtraMemoryTarget() const { return call("IOptimizationProfile.extra_memory_target", {}).as<float>(); }
    bool setExtraMemoryTarget(float value) const { return call("IOptimizationProfile.extra_memory_target=", {value}).as<bool>(); }
};

class ITimingCache : public detail::ITimingCacheExtras {
public:
    IHostMemory* serialize() const { return call("ITimingCache.serialize", {}).as<IHostMemory*>(); }
    bool combine(ITimingCache const& input_cache) const { return call("ITimingCache.combine", {&input_cache}).as<bool>(); }
    bool combine(ITimingCache const& input_cache, bool ignore_mismatch) const { return call("ITimingCache.combine", {&input_cache, ignore_mismatch}).as<bool>(); }
    bool reset() const { return call("ITimingCache.reset", {}).as<bool>(); }
};

class IBuilderConfig : public detail::Handle {
public:
    uint32_t getFlags() const { return call("IBuilderConfig.flags", {}).as<uint32_t>(); }
    bool setFlags(uint32_t value) const { return call("IBuilderConfig.flags=", {value}).as<bool>(); }
    void setFlag(BuilderFlag flag) const { call("IBuilderConfig.set_flag", {flag}); }
    void clearFlag(BuilderFlag flag) const { call("IBuilderConfig.clear_flag", {flag}); }
    bool getFlag(BuilderFlag flag) const { return call("IBuilderConfig.get_flag", {flag}).as<bool>(); }
    uint32_t getQuantizationFlags() const { return call("IBuilderConfig.quantization_flags", {}).as<uint32_t>(); }
    bool setQuantizationFlags(uint32_t value) const { return call("IBuilderConfig.quantization_flags=", {value}).as<bool>(); }
    void setQuantizationFlag(QuantizationFlag flag) const { call("IBuilderConfig.set_quantization_flag", {flag}); }
    void clearQuantizationFlag(QuantizationFlag flag) const { call("IBuilderConfig.clear_quantization_flag", {flag}); }
    bool getQuantizationFlag(QuantizationFlag flag) const { return call("IBuilderConfig.get_quantization_flag", {flag}).as<bool>(); }
    void reset() const { call("IBuilderConfig.reset", {}); }
    int32_t getBuilderOptimizationLevel() const { return call("IBuilderConfig.builder_optimization_level", {}).as<int32_t>(); }
    bool setBuilderOptimizationLevel(int32_t value) const { return call("IBuilderConfig.builder_optimization_level=", {value}).as<bool>(); }
    int32_t getMaxAuxStreams() const { return call("IBuilderConfig.max_aux_streams", {}).as<int32_t>(); }
    bool setMaxAuxStreams(int32_t value) const { return call("IBuilderConfig.max_aux_streams=", {value}).as<bool>(); }
    HardwareCompatibilityLevel getHardwareCompatibilityLevel() const { return call("IBuilderConfig.hardware_compatibility_level", {}).as<HardwareCompatibilityLevel>(); }
    bool setHardwareCompatibilityLevel(HardwareCompatibilityLevel value) const { return call("IBuilderConfig.hardware_compatibility_level=", {value}).as<bool>(); }
    EngineCapability getEngineCapability() const { return call("IBuilderConfig.engine_capability", {}).as<EngineCapability>(); }
    bool setEngineCapability(EngineCapability value) const { return call("IBuilderConfig.engine_capability=", {value}).as<bool>(); }
    IProgressMonitor* getProgressMonitor() const { return call("IBuilderConfig.progress_monitor", {}).as<IProgressMonitor*>(); }
    bool setProgressMonitor(IProgressMonitor* value) const { return call("IBuilderConfig.progress_monitor=", {value}).as<bool>(); }
    IInt8Calibrator* getInt8Calibrator() const { return call("IBuilderConfig.int8_calibrator", {}).as<IInt8Calibrator*>(); }
    bool setInt8Calibrator(IInt8Calibrator* value) const { return call("IBuilderConfig.int8_calibrator=", {value}).as<bool>(); }
    ProfilingVerbosity getProfilingVerbosity() const { return call("IBuilderConfig.profiling_verbosity", {}).as<ProfilingVerbosity>(); }
    bool setProfilingVerbosity(ProfilingVerbosity value) const { return call("IBuilderConfig.profiling_verbosity=", {value}).as<bool>(); }
    RuntimePlatform getRuntimePlatform() const { return call("IBuilderConfig.runtime_platform", {}).as<RuntimePlatform>(); }
    bool setRuntimePlatform(RuntimePlatform value) const { return call("IBuilderConfig.runtime_platform=", {value}).as<bool>(); }
    size_t getMaxWorkspaceSize() const { return call("IBuilderConfig.max_workspace_size", {}).as<size_t>(); }
    bool setMaxWorkspaceSize(size_t value) const { return call("IBuilderConfig.max_workspace_size=", {value}).as<bool>(); }
    void setMemoryPoolLimit(MemoryPoolType pool, size_t pool_size) const { call("IBuilderConfig.set_memory_pool_limit", {pool, pool_size}); }
    size_t getMemoryPoolLimit(MemoryPoolType pool) const { return call("IBuilderConfig.get_memory_pool_limit", {pool}).as<size_t>(); }
    int32_t addOptimizationProfile(IOptimizationProfile const* profile) const { return call("IBuilderConfig.add_optimization_profile", {profile}).as<int32_t>(); }
    int32_t getNbOptimizationProfiles() const { return call("IBuilderConfig.num_optimization_profiles", {}).as<int32_t>(); }
    bool setCalibrationProfile(IOptimizationProfile const* profile) const { return call("IBuilderConfig.set_calibration_profile", {profile}).as<bool>(); }
    IOptimizationProfile* getCalibrationProfile() const { return call("IBuilderConfig.get_calibration_profile", {}).as<IOptimizationProfile*>(); }
    ITimingCache* createTimingCache(void const* serialized_timing_cache, size_t serialized_timing_cache_count) const { return call("IBuilderConfig.create_timing_cache", {{serialized_timing_cache, serialized_timing_cache_count}}).as<ITimingCache*>(); }
    bool setTimingCache(ITimingCache const& cache) const { return call("IBuilderConfig.set_timing_cache", {&cache}).as<bool>(); }
    bool setTimingCache(ITimingCache const& cache, bool ignore_mismatch) const { return call("IBuilderConfig.set_timing_cache", {&cache, ignore_mismatch}).as<bool>(); }
    ITimingCache* getTimingCache() const { return call("IBuilderConfig.get_timing_cache", {}).as<ITimingCache*>(); }
    bool setTacticSources(uint32_t tactic_sources) const { return call("IBuilderConfig.set_tactic_sources", {tactic_sources}).as<bool>(); }
    uint32_t getTacticSources() const { return call("IBuilderConfig.get_tactic_sources", {}).as<uint32_t>(); }
    void setPreviewFeature(PreviewFeature feature, bool enable) const { call("IBuilderConfig.set_preview_feature", {feature, enable}); }
    bool getPreviewFeature(PreviewFeature feature) const { return call("IBuilderConfig.get_preview_feature", {feature}).as<bool>(); }
    DeviceType getDefaultDeviceType() const { return call("IBuilderConfig.default_device_type", {}).as<DeviceType>(); }
    bool setDefaultDeviceType(DeviceType value) const { return call("IBuilderConfig.default_device_type=", {value}).as<bool>(); }
    int32_t getDLACore() const { return call("IBuilderConfig.DLA_core", {}).as<int32_t>(); }
    bool setDLACore(int32_t value) const { return call("IBuilderConfig.DLA_core=", {value}).as<bool>(); }
    void setDeviceType(ILayer const* layer, DeviceType device_type) const { call("IBuilderConfig.set_device_type", {layer, device_type}); }
    DeviceType getDeviceType(ILayer const* layer) const { return call("IBuilderConfig.get_device_type", {layer}).as<DeviceType>(); }
    bool isDeviceTypeSet(ILayer const* layer) const { return call("IBuilderConfig.is_device_type_set", {layer}).as<bool>(); }
    void resetDeviceType(ILayer const* layer) const { call("IBuilderConfig.reset_device_type", {layer}); }
    bool canRunOnDLA(ILayer const* layer) const { return call("IBuilderConfig.can_run_on_DLA", {layer}).as<bool>(); }
    int32_t getAvgTimingIterations() const { return call("IBuilderConfig.avg_timing_iterations", {}).as<int32_t>(); }
    bool setAvgTimingIterations(int32_t value) const { return call("IBuilderConfig.avg_timing_iterations=", {value}).as<bool>(); }
    int32_t getMinTimingIterations() const { return call("IBuilderConfig.min_timing_iterations", {}).as<int32_t>(); }
    bool setMinTimingIterations(int32_t value) const { return call("IBuilderConfig.min_timing_iterations=", {value}).as<bool>(); }
    int32_t getMaxNbTactics() const { return call("IBuilderConfig.max_num_tactics", {}).as<int32_t>(); }
    bool setMaxNbTactics(int32_t value) const { return call("IBuilderConfig.max_num_tactics=", {value}).as<bool>(); }
    TilingOptimizationLevel getTilingOptimizationLevel() const { return call("IBuilderConfig.tiling_optimization_level", {}).as<TilingOptimizationLevel>(); }
    bool setTilingOptimizationLevel(TilingOptimizationLevel value) const { return call("IBuilderConfig.tiling_optimization_level=", {value}).as<bool>(); }
    int64_t getL2LimitForTiling() const { return call("IBuilderConfig.l2_limit_for_tiling", {}).as<int64_t>(); }
    bool setL2LimitForTiling(int64_t value) const { return call("IBuilderConfig.l2_limit_for_tiling=", {value}).as<bool>(); }
    cudaStream_t getProfileStream() const { return call("IBuilderConfig.profile_stream", {}).as<cudaStream_t>(); }
    bool setProfileStream(cudaStream_t value) const { return call("IBuilderConfig.profile_stream=", {value}).as<bool>(); }
    IAlgorithmSelector* getAlgorithmSelector() const { return call("IBuilderConfig.algorithm_selector", {}).as<IAlgorithmSelector*>(); }
    bool setAlgorithmSelector(IAlgorithmSelector* value) const { return call("IBuilderConfig.algorithm_selector=", {value}).as<bool>(); }
    char const* getRemoteAutoTuningConfig() const { return call("IBuilderConfig.remote_auto_tuning_config", {}).as<char const*>(); }
    bool setRemoteAutoTuningConfig(char const* value) const { return call("IBuilderConfig.remote_auto_tuning_config=", {value}).as<bool>(); }
    char const* getBuildRoute() const { return call("IBuilderConfig.build_route", {}).as<char const*>(); }
    bool setBuildRoute(char const* value) const { return call("IBuilderConfig.build_route=", {value}).as<bool>(); }
    char const* getAllBuildRoutes() const { return call("IBuilderConfig.all_build_routes", {}).as<char const*>(); }
    int32_t getPluginsToSerialize(int32_t room, char const** values) const { return call("IBuilderConfig.plugins_to_serialize", {}).list(room, values); }
    bool setPluginsToSerialize(char const* const* value, int32_t value_count) const { return call("IBuilderConfig.plugins_to_serialize=", {{value, value_count}}).as<bool>(); }
    int32_t getNbPluginsToSerialize() const { return call("IBuilderConfig.getNbPluginsToSerialize", {}).as<int32_t>(); }
    char const* getPluginToSerialize(int32_t index) const { return call("IBuilderConfig.getPluginToSerialize", {index}).as<char const*>(); }
};

class IBuilder : public detail::IBuilderExtras {
public:
    IErrorRecorder* getErrorRecorder() const { return call("Builder.error_recorder", {}).as<IErrorRecorder*>(); }
    bool setErrorRecorder(IErrorRecorder* value) const { return call("Builder.error_recorder=", {value}).as<bool>(); }
    ILogger* getLogger() const { return call("Builder.logger", {}).as<ILogger*>(); }
    int32_t getMaxThreads() const { return call("Builder.max_threads", {}).as<int32_t>(); }
    bool setMaxThreads(int32_t value) const { return call("Builder.max_threads=", {value}).as<bool>(); }
    IGpuAllocator* getGpuAllocator() const { return call("Builder.gpu_allocator", {}).as<IGpuAllocator*>(); }
    bool setGpuAllocator(IGpuAllocator* value) const { return call("Builder.gpu_allocator=", {value}).as<bool>(); }
    bool platformHasFastFp16() const { return call("Builder.platform_has_fast_fp16", {}).as<bool>(); }
    bool platformHasTf32() const { return call("Builder.platform_has_tf32", {}).as<bool>(); }
    bool platformHasFastInt8() const { return call("Builder.platform_has_fast_int8", {}).as<bool>(); }
    int32_t getNbDLACores() const { return call("Builder.num_DLA_cores", {}).as<int32_t>(); }
    int32_t getMaxDLABatchSize() const { return call("Builder.max_DLA_batch_size", {}).as<int32_t>(); }
    int32_t getMaxBatchSize() const { return call("Builder.max_batch_size", {}).as<int32_t>(); }
    bool setMaxBatchSize(int32_t value) const { return call("Builder.max_batch_size=", {value}).as<bool>(); }
    void reset() const { call("Builder.reset", {}); }
    INetworkDefinition* createNetworkV2() const { return call("Builder.create_network", {}).as<INetworkDefinition*>(); }
    INetworkDefinition* createNetworkV2(uint32_t flags) const { return call("Builder.create_network", {flags}).as<INetworkDefinition*>(); }
    INetworkDefinition* createNetwork() const { return call("Builder.create_network", {}).as<INetworkDefinition*>(); }
    INetworkDefinition* createNetwork(uint32_t flags) const { return call("Builder.create_network", {flags}).as<INetworkDefinition*>(); }
    IBuilderConfig* createBuilderConfig() const { return call("Builder.create_builder_config", {}).as<IBuilderConfig*>(); }
    IOptimizationProfile* createOptimizationProfile() const { return call("Builder.create_optimization_profile", {}).as<IOptimizationProfile*>(); }
    ICudaEngine* buildEngineWithConfig(INetworkDefinition const& network) const { return call("Builder.build_engine", {&network}).as<ICudaEngine*>(); }
    ICudaEngine* buildEngineWithConfig(INetworkDefinition const& network, IBuilderConfig const& config) const { return call("Builder.build_engine", {&network, &config}).as<ICudaEngine*>(); }
    ICudaEngine* buildCudaEngine(INetworkDefinition const& network) const { return call("Builder.build_engine", {&network}).as<ICudaEngine*>(); }
    ICudaEngine* buildCudaEngine(INetworkDefinition const& network, IBuilderConfig const& config) const { return call("Builder.build_engine", {&network, &config}).as<ICudaEngine*>(); }
    bool isNetworkSupported(INetworkDefinition const& network, IBuilderConfig const& config) const { return call("Builder.is_network_supported", {&network, &config}).as<bool>(); }
    bool getFp16Mode() const { return call("Builder.fp16_mode", {}).as<bool>(); }
    bool getHalf2Mode() const { return call("Builder.fp16_mode", {}).as<bool>(); }
    bool setFp16Mode(bool value) const { return call("Builder.fp16_mode=", {value}).as<bool>(); }
    bool setHalf2Mode(bool value) const { return call("Builder.fp16_mode=", {value}).as<bool>(); }
    bool getInt8Mode() const { return call("Builder.int8_mode", {}).as<bool>(); }
    bool setInt8Mode(bool value) const { return call("Builder.int8_mode=", {value}).as<bool>(); }
    bool getStrictTypeConstraints() const { return call("Builder.strict_type_constraints", {}).as<bool>(); }
    bool setStrictTypeConstraints(bool value) const { return call("Builder.strict_type_constraints=", {value}).as<bool>(); }
    bool getRefittable() const { return call("Builder.refittable", {}).as<bool>(); }
    bool setRefittable(bool value) const { return call("Builder.refittable=", {value}).as<bool>(); }
    bool getDebugSync() const { return call("Builder.debug_sync", {}).as<bool>(); }
    bool setDebugSync(bool value) const { return call("Builder.debug_sync=", {value}).as<bool>(); }
    size_t getMaxWorkspaceSize() const { return call("Builder.max_workspace_size", {}).as<size_t>(); }
    bool setMaxWorkspaceSize(size_t value) const { return call("Builder.max_workspace_size=", {value}).as<bool>(); }
    IInt8Calibrator* getInt8Calibrator() const { return call("Builder.int8_calibrator", {}).as<IInt8Calibrator*>(); }
    bool setInt8Calibrator(IInt8Calibrator* value) const { return call("Builder.int8_calibrator=", {value}).as<bool>(); }
    EngineCapability getEngineCapability() const { return call("Builder.engine_capability", {}).as<EngineCapability>(); }
    bool setEngineCapability(EngineCapability value) const { return call("Builder.engine_capability=", {value}).as<bool>(); }
    DeviceType getDefaultDeviceType() const { return call("Builder.default_device_type", {}).as<DeviceType>(); }
    bool setDefaultDeviceType(DeviceType value) const { return call("Builder.default_device_type=", {value}).as<bool>(); }
    int32_t getDLACore() const { return call("Builder.DLA_core", {}).as<int32_t>(); }
    bool setDLACore(int32_t value) const { return call("Builder.DLA_core=", {value}).as<bool>(); }
    int32_t getMinFindIterations() const { return call("Builder.min_timing_iterations", {}).as<int32_t>(); }
    bool setMinFindIterations(int32_t value) const { return call("Builder.min_timing_iterations=", {value}).as<bool>(); }
    int32_t getAverageFindIterations() const { return call("Builder.avg_timing_iterations", {}).as<int32_t>(); }
    bool setAverageFindIterations(int32_t value) const { return call("Builder.avg_timing_iterations=", {value}).as<bool>(); }
    void allowGPUFallback(bool allowed) const { call("Builder.allowGPUFallback", {allowed}); }
};

class ISerializationConfig : public detail::Handle {
public:
    uint32_t getFlags() const { return call("ISerializationConfig.flags", {}).as<uint32_t>(); }
    bool setFlags(uint32_t value) const { return call("ISerializationConfig.flags=", {value}).as<bool>(); }
    bool setFlag(SerializationFlag flag) const { return call("ISerializationConfig.set_flag", {flag}).as<bool>(); }
    bool clearFlag(SerializationFlag flag) const { return call("ISerializationConfig.clear_flag", {flag}).as<bool>(); }
    bool getFlag(SerializationFlag flag) const { return call("ISerializationConfig.get_flag", {flag}).as<bool>(); }
};

class IRuntimeConfig : public detail::Handle {
public:
    void setExecutionContextAllocationStrategy() const { call("IRuntimeConfig.set_execution_context_allocation_strategy", {}); }
    void setExecutionContextAllocationStrategy(ExecutionContextAllocationStrategy strategy) const { call("IRuntimeConfig.set_execution_context_allocation_strategy", {strategy}); }
    ExecutionContextAllocationStrategy getExecutionContextAllocationStrategy() const { return call("IRuntimeConfig.get_execution_context_allocation_strategy", {}).as<ExecutionContextAllocationStrategy>(); }
};

class IExecutionContext : public detail::IExecutionContextExtras {
public:
    IErrorRecorder* getErrorRecorder() const { return call("IExecutionContext.error_recorder", {}).as<IErrorRecorder*>(); }
    bool setErrorRecorder(IErrorRecorder* value) const { return call("IExecutionContext.error_recorder=", {value}).as<bool>(); }
    ILogger* getLogger() const { return call("IExecutionContext.logger", {}).as<ILogger*>(); }
    ICudaEngine& getEngine() const { return *call("IExecutionContext.engine", {}).as<ICudaEngine*>(); }
    IRuntimeConfig* getRuntimeConfig() const { return call("IExecutionContext.get_runtime_config", {}).as<IRuntimeConfig*>(); }
    char const* getName() const { return call("IExecutionContext.name", {}).as<char const*>(); }
    bool setName(char const* value) const { return call("IExecutionContext.name=", {value}).as<bool>(); }
    bool getDebugSync() const { return call("IExecutionContext.debug_sync", {}).as<bool>(); }
    bool setDebugSync(bool value) const { return call("IExecutionContext.debug_sync=", {value}).as<bool>(); }
    IProfiler* getProfiler() const { return call("IExecutionContext.profiler", {}).as<IProfiler*>(); }
    bool setProfiler(IProfiler* value) const { return call("IExecutionContext.profiler=", {value}).as<bool>(); }
    bool getEnqueueEmitsProfile() const { return call("IExecutionContext.enqueue_emits_profile", {}).as<bool>(); }
    bool setEnqueueEmitsProfile(bool value) const { return call("IExecutionContext.enqueue_emits_profile=", {value}).as<bool>(); }
    bool reportToProfiler() const { return call("IExecutionContext.report_to_profiler", {}).as<bool>(); }
    size_t getPersistentCacheLimit() const { return call("IExecutionContext.persistent_cache_limit", {}).as<size_t>(); }
    bool setPersistentCacheLimit(size_t value) const { return call("IExecutionContext.persistent_cache_limit=", {value}).as<bool>(); }
    ProfilingVerbosity getNvtxVerbosity() const { return call("IExecutionContext.nvtx_verbosity", {}).as<ProfilingVerbosity>(); }
    bool setNvtxVerbosity(ProfilingVerbosity value) const { return call("IExecutionContext.nvtx_verbosity=", {value}).as<bool>(); }
    bool setCommunicator(void* communicator) const { return call("IExecutionContext.set_communicator", {communicator}).as<bool>(); }  // Fails by name.
    int32_t getOptimizationProfile() const { return call("IExecutionContext.active_optimization_profile", {}).as<int32_t>(); }
    bool setOptimizationProfile(int32_t value) const { return call("IExecutionContext.active_optimization_profile=", {value}).as<bool>(); }
    bool setOptimizationProfileAsync(int32_t profile_index) const { return call("IExecutionContext.set_optimization_profile_async", {profile_index}).as<bool>(); }
    bool setOptimizationProfileAsync(int32_t profile_index, cudaStream_t stream_handle) const { return call("IExecutionContext.set_optimization_profile_async", {profile_index, stream_handle}).as<bool>(); }
    bool setInputShape(char const* name, Dims const& shape) const { return call("IExecutionContext.set_input_shape", {name, shape}).as<bool>(); }
    bool setBindingDimensions(int32_t binding, Dims const& shape) const { return call("IExecutionContext.set_binding_shape", {binding, shape}).as<bool>(); }
    Dims const& getTensorShape(char const* name) const { return keep(name, call("IExecutionContext.get_tensor_shape", {name}).as<Dims>()); }
    Dims const& getBindingDimensions(int32_t binding) const { return keep(binding, call("IExecutionContext.get_binding_shape", {binding}).as<Dims>()); }
    Dims getTensorStrides(char const* name) const { return call("IExecutionContext.get_tensor_strides", {name}).as<Dims>(); }
    Dims getStrides(int32_t binding) const { return call("IExecutionContext.get_strides", {binding}).as<Dims>(); }
    int64_t getMaxOutputSize(char const* name) const { return call("IExecutionContext.get_max_output_size", {name}).as<int64_t>(); }
    int32_t inferShapes(int32_t room, char const** values) const { return call("IExecutionContext.infer_shapes", {}).list(room, values); }
    bool allInputDimensionsSpecified() const { return call("IExecutionContext.all_binding_shapes_specified", {}).as<bool>(); }
    bool allInputShapesSpecified() const { return call("IExecutionContext.all_shape_inputs_specified", {}).as<bool>(); }
    bool setTensorAddress(char const* name, void const* memory) const { return call("IExecutionContext.set_tensor_address", {name, memory}).as<bool>(); }
    bool setInputTensorAddress(char const* name, void const* memory) const { return call("IExecutionContext.set_tensor_address", {name, memory}).as<bool>(); }
    bool setOutputTensorAddress(char const* name, void const* memory) const { return call("IExecutionContext.set_tensor_address", {name, memory}).as<bool>(); }
    void* getTensorAddress(char const* name) const { return call("IExecutionContext.get_tensor_address", {name}).as<void*>(); }
    void* getOutputTensorAddress(char const* name) const { return call("IExecutionContext.get_tensor_address", {name}).as<void*>(); }
    bool setOutputAllocator(char const* name, IOutputAllocator* output_allocator) const { return call("IExecutionContext.set_output_allocator", {name, output_allocator}).as<bool>(); }
    IOutputAllocator* getOutputAllocator(char const* name) const { return call("IExecutionContext.get_output_allocator", {name}).as<IOutputAllocator*>(); }
    IGpuAllocator* getTemporaryStorageAllocator() const { return call("IExecutionContext.temporary_allocator", {}).as<IGpuAllocator*>(); }
    bool setTemporaryStorageAllocator(IGpuAllocator* value) const { return call("IExecutionContext.temporary_allocator=", {value}).as<bool>(); }
    size_t updateDeviceMemorySizeForShapes() const { return call("IExecutionContext.update_device_memory_size_for_shapes", {}).as<size_t>(); }
    void setDeviceMemory(void const* memory) const { call("IExecutionContext.set_device_memory", {memory}); }
    void setDeviceMemory(void const* memory, int64_t size) const { call("IExecutionContext.set_device_memory", {memory, size}); }
    void setDeviceMemoryV2(void const* memory) const { call("IExecutionContext.set_device_memory", {memory}); }
    void setDeviceMemoryV2(void const* memory, int64_t size) const { call("IExecutionContext.set_device_memory", {memory, size}); }
    bool setInputConsumedEvent(cudaEvent_t event) const { return call("IExecutionContext.set_input_consumed_event", {event}).as<bool>(); }
    cudaEvent_t getInputConsumedEvent() const { return call("IExecutionContext.get_input_consumed_event", {}).as<cudaEvent_t>(); }
    bool setDebugListener(IDebugListener* listener) const { return call("IExecutionContext.set_debug_listener", {listener}).as<bool>(); }
    IDebugListener* getDebugListener() const { return call("IExecutionContext.get_debug_listener", {}).as<IDebugListener*>(); }
    bool setTensorDebugState(char const* name, bool flag) const { return call("IExecutionContext.set_tensor_debug_state", {name, flag}).as<bool>(); }
    bool getDebugState(char const* name) const { return call("IExecutionContext.get_debug_state", {name}).as<bool>(); }
    bool setAllTensorsDebugState(bool flag) const { return call("IExecutionContext.set_all_tensors_debug_state", {flag}).as<bool>(); }
    bool getUnfusedTensorsDebugState() const { return call("IExecutionContext.unfused_tensors_debug_state", {}).as<bool>(); }
    bool setUnfusedTensorsDebugState(bool value) const { return call("IExecutionContext.unfused_tensors_debug_state=", {value}).as<bool>(); }
    bool enqueueV3(cudaStream_t stream_handle) const { return call("IExecutionContext.execute_async_v3", {stream_handle}).as<bool>(); }
};

class IEngineInspector : public detail::Handle {
public:
    IErrorRecorder* getErrorRecorder() const { return call("EngineInspector.error_recorder", {}).as<IErrorRecorder*>(); }
    bool setErrorRecorder(IErrorRecorder* value) const { return call("EngineInspector.error_recorder=", {value}).as<bool>(); }
    IExecutionContext* getExecutionContext() const { return call("EngineInspector.execution_context", {}).as<IExecutionContext*>(); }
    bool setExecutionContext(IExecutionContext const* value) const { return call("EngineInspector.execution_context=", {value}).as<bool>(); }
    char const* getLayerInformation(int32_t layer_index, LayerInformationFormat format) const { return call("EngineInspector.get_layer_information", {layer_index, format}).as<char const*>(); }
    char const* getEngineInformation(LayerInformationFormat format) const { return call("EngineInspector.get_engine_information", {format}).as<char const*>(); }
};

class ICudaEngine : public detail::ICudaEngineExtras {
public:
    IErrorRecorder* getErrorRecorder() const { return call("ICudaEngine.error_recorder", {}).as<IErrorRecorder*>(); }
    bool setErrorRecorder(IErrorRecorder* value) const { return call("ICudaEngine.error_recorder=", {value}).as<bool>(); }
    ILogger* getLogger() const { return call("ICudaEngine.logger", {}).as<ILogger*>(); }
    char const* getName() const { return call("ICudaEngine.name", {}).as<char const*>(); }
    int32_t getNbLayers() const { return call("ICudaEngine.num_layers", {}).as<int32_t>(); }
    int32_t getNbOptimizationProfiles() const { return call("ICudaEngine.num_optimization_profiles", {}).as<int32_t>(); }
    bool hasImplicitBatchDimension() const { return call("ICudaEngine.has_implicit_batch_dimension", {}).as<bool>(); }
    bool isRefittable() const { return call("ICudaEngine.refittable", {}).as<bool>(); }
    EngineCapability getEngineCapability() const { return call("ICudaEngine.engine_capability", {}).as<EngineCapability>(); }
    ProfilingVerbosity getProfilingVerbosity() const { return call("ICudaEngine.profiling_verbosity", {}).as<ProfilingVerbosity>(); }
    int32_t getNbAuxStreams() const { return call("ICudaEngine.num_aux_streams", {}).as<int32_t>(); }
    uint32_t getTacticSources() const { return call("ICudaEngine.tactic_sources", {}).as<uint32_t>(); }
    HardwareCompatibilityLevel getHardwareCompatibilityLevel() const { return call("ICudaEngine.hardware_compatibility_level", {}).as<HardwareCompatibilityLevel>(); }
    size_t getDeviceMemorySize() const { return call("ICudaEngine.device_memory_size", {}).as<size_t>(); }
    int64_t getDeviceMemorySizeV2() const { return call("ICudaEngine.device_memory_size_v2", {}).as<int64_t>(); }
    size_t getDeviceMemorySizeForProfile(int32_t profile_index) const { return call("ICudaEngine.get_device_memory_size_for_profile", {profile_index}).as<size_t>(); }
    int64_t getDeviceMemorySizeForProfileV2(int32_t profile_index) const { return call("ICudaEngine.get_device_memory_size_for_profile_v2", {profile_index}).as<int64_t>(); }
    int64_t getEngineStat(EngineStat stat) const { return call("ICudaEngine.get_engine_stat", {stat}).as<int64_t>(); }
    int64_t getStreamableWeightsSize() const { return call("ICudaEngine.streamable_weights_size", {}).as<int64_t>(); }
    int64_t getMinimumWeightStreamingBudget() const { return call("ICudaEngine.minimum_weight_streaming_budget", {}).as<int64_t>(); }
    int64_t getWeightStreamingScratchMemorySize() const { return call("ICudaEngine.weight_streaming_scratch_memory_size", {}).as<int64_t>(); }
    int64_t getWeightStreamingAutomaticBudget() const { return call("ICudaEngine.get_weight_streaming_automatic_budget", {}).as<int64_t>(); }
    int64_t getWeightStreamingBudget() const { return call("ICudaEngine.weight_streaming_budget", {}).as<int64_t>(); }
    bool setWeightStreamingBudget(int64_t value) const { return call("ICudaEngine.weight_streaming_budget=", {value}).as<bool>(); }
    int64_t getWeightStreamingBudgetV2() const { return call("ICudaEngine.weight_streaming_budget_v2", {}).as<int64_t>(); }
    bool setWeightStreamingBudgetV2(int64_t value) const { return call("ICudaEngine.weight_streaming_budget_v2=", {value}).as<bool>(); }
    IHostMemory* serialize() const { return call("ICudaEngine.serialize", {}).as<IHostMemory*>(); }
    ISerializationConfig* createSerializationConfig() const { return call("ICudaEngine.create_serialization_config", {}).as<ISerializationConfig*>(); }
    IHostMemory* serializeWithConfig(ISerializationConfig const& config) const { return call("ICudaEngine.serialize_with_config", {&config}).as<IHostMemory*>(); }
    IRuntimeConfig* createRuntimeConfig() const { return call("ICudaEngine.create_runtime_config", {}).as<IRuntimeConfig*>(); }
    IExecutionContext* createExecutionContextWithoutDeviceMemory() const { return call("ICudaEngine.create_execution_context_without_device_memory", {}).as<IExecutionContext*>(); }
    IEngineInspector* createEngineInspector() const { return call("ICudaEngine.create_engine_inspector", {}).as<IEngineInspector*>(); }
    int32_t getNbIOTensors() const { return call("ICudaEngine.num_io_tensors", {}).as<int32_t>(); }
    char const* getIOTensorName(int32_t index) const { return call("ICudaEngine.get_tensor_name", {index}).as<char const*>(); }
    TensorIOMode getTensorIOMode(char const* name) const { return call("ICudaEngine.get_tensor_mode", {name}).as<TensorIOMode>(); }
    Dims const& getTensorShape(char const* name) const { return keep(name, call("ICudaEngine.get_tensor_shape", {name}).as<Dims>()); }
    DataType getTensorDataType(char const* name) const { return call("ICudaEngine.get_tensor_dtype", {name}).as<DataType>(); }
    TensorLocation getTensorLocation(char const* name) const { return call("ICudaEngine.get_tensor_location", {name}).as<TensorLocation>(); }
    bool isShapeInferenceIO(char const* name) const { return call("ICudaEngine.is_shape_inference_io", {name}).as<bool>(); }
    TensorFormat getTensorFormat(char const* name) const { return call("ICudaEngine.get_tensor_format", {name}).as<TensorFormat>(); }
    TensorFormat getTensorFormat(char const* name, int32_t profile_index) const { return call("ICudaEngine.get_tensor_format", {name, profile_index}).as<TensorFormat>(); }
    char const* getTensorFormatDesc(char const* name) const { return call("ICudaEngine.get_tensor_format_desc", {name}).as<char const*>(); }
    char const* getTensorFormatDesc(char const* name, int32_t profile_index) const { return call("ICudaEngine.get_tensor_format_desc", {name, profile_index}).as<char const*>(); }
    int32_t getTensorVectorizedDim(char const* name) const { return call("ICudaEngine.get_tensor_vectorized_dim", {name}).as<int32_t>(); }
    int32_t getTensorVectorizedDim(char const* name, int32_t profile_index) const { return call("ICudaEngine.get_tensor_vectorized_dim", {name, profile_index}).as<int32_t>(); }
    int32_t getTensorComponentsPerElement(char const* name) const { return call("ICudaEngine.get_tensor_components_per_element", {name}).as<int32_t>(); }
    int32_t getTensorComponentsPerElement(char const* name, int32_t profile_index) const { return call("ICudaEngine.get_tensor_components_per_element", {name, profile_index}).as<int32_t>(); }
    int32_t getTensorBytesPerComponent(char const* name) const { return call("ICudaEngine.get_tensor_bytes_per_component", {name}).as<int32_t>(); }
    int32_t getTensorBytesPerComponent(char const* name, int32_t profile_index) const { return call("ICudaEngine.get_tensor_bytes_per_component", {name, profile_index}).as<int32_t>(); }
    Dims getProfileShape(char const* name, int32_t profile_index, OptProfileSelector select) const { return call("ICudaEngine.getProfileShape", {name, profile_index, select}).as<Dims>(); }
    char const* getAliasedInputTensor(char const* name) const { return call("ICudaEngine.get_aliased_input_tensor", {name}).as<char const*>(); }
    bool isDebugTensor(char const* name) const { return call("ICudaEngine.is_debug_tensor", {name}).as<bool>(); }
    int32_t getNbBindings() const { return call("ICudaEngine.num_bindings", {}).as<int32_t>(); }
    int32_t getMaxBatchSize() const { return call("ICudaEngine.max_batch_size", {}).as<int32_t>(); }
    int32_t getBindingIndex(char const* name) const { return call("ICudaEngine.get_binding_index", {name}).as<int32_t>(); }
    char const* getBindingName(int32_t binding) const { return call("ICudaEngine.get_binding_name", {binding}).as<char const*>(); }
    bool bindingIsInput(int32_t binding) const { return call("ICudaEngine.binding_is_input", {binding}).as<bool>(); }
    Dims const& getBindingDimensions(int32_t binding) const { return keep(binding, call("ICudaEngine.get_binding_shape", {binding}).as<Dims>()); }
    DataType getBindingDataType(int32_t binding) const { return call("ICudaEngine.get_binding_dtype", {binding}).as<DataType>(); }
    TensorLocation getLocation(int32_t binding) const { return call("ICudaEngine.get_location", {binding}).as<TensorLocation>(); }
    bool isShapeBinding(int32_t binding) const { return call("ICudaEngine.is_shape_binding", {binding}).as<bool>(); }
    bool isExecutionBinding(int32_t binding) const { return call("ICudaEngine.is_execution_binding", {binding}).as<bool>(); }
    TensorFormat getBindingFormat(int32_t binding) const { return call("ICudaEngine.get_binding_format", {binding}).as<TensorFormat>(); }
    char const* getBindingFormatDesc(int32_t binding) const { return call("ICudaEngine.get_binding_format_desc", {binding}).as<char const*>(); }
    int32_t getBindingVectorizedDim(int32_t binding) const { return call("ICudaEngine.get_binding_vectorized_dim", {binding}).as<int32_t>(); }
    int32_t getBindingComponentsPerElement(int32_t binding) const { return call("ICudaEngine.get_binding_components_per_element", {binding}).as<int32_t>(); }
    int32_t getBindingBytesPerComponent(int32_t binding) const { return call("ICudaEngine.get_binding_bytes_per_component", {binding}).as<int32_t>(); }
    Dims getProfileDimensions(int32_t binding, int32_t profile_index, OptProfileSelector select) const { return call("ICudaEngine.getProfileDimensions", {binding, profile_index, select}).as<Dims>(); }
};

class IRuntime : public detail::IRuntimeExtras {
public:
    IErrorRecorder* getErrorRecorder() const { return call("Runtime.error_recorder", {}).as<IErrorRecorder*>(); }
    bool setErrorRecorder(IErrorRecorder* value) const { return call("Runtime.error_recorder=", {value}).as<bool>(); }
    ILogger* getLogger() const { return call("Runtime.logger", {}).as<ILogger*>(); }
    int32_t getMaxThreads() const { return call("Runtime.max_threads", {}).as<int32_t>(); }
    bool setMaxThreads(int32_t value) const { return call("Runtime.max_threads=", {value}).as<bool>(); }
    IGpuAllocator* getGpuAllocator() const { return call("Runtime.gpu_allocator", {}).as<IGpuAllocator*>(); }
    bool setGpuAllocator(IGpuAllocator* value) const { return call("Runtime.gpu_allocator=", {value}).as<bool>(); }
    int32_t getNbDLACores() const { return call("Runtime.num_DLA_cores", {}).as<int32_t>(); }
    int32_t getDLACore() const { return call("Runtime.DLA_core", {}).as<int32_t>(); }
    bool setDLACore(int32_t value) const { return call("Runtime.DLA_core=", {value}).as<bool>(); }
    char const* getTemporaryDirectory() const { return call("Runtime.temporary_directory", {}).as<char const*>(); }
    bool setTemporaryDirectory(char const* value) const { return call("Runtime.temporary_directory=", {value}).as<bool>(); }
    uint32_t getTempfileControlFlags() const { return call("Runtime.tempfile_control_flags", {}).as<uint32_t>(); }
    bool setTempfileControlFlags(uint32_t value) const { return call("Runtime.tempfile_control_flags=", {value}).as<bool>(); }
    bool getEngineHostCodeAllowed() const { return call("Runtime.engine_host_code_allowed", {}).as<bool>(); }
    bool setEngineHostCodeAllowed(bool value) const { return call("Runtime.engine_host_code_allowed=", {value}).as<bool>(); }
    IRuntime* loadRuntime(char const* path) const { return call("Runtime.load_runtime", {path}).as<IRuntime*>(); }
};

class IRefitter : public detail::IRefitterExtras {
public:
    IErrorRecorder* getErrorRecorder() const { return call("Refitter.error_recorder", {}).as<IErrorRecorder*>(); }
    bool setErrorRecorder(IErrorRecorder* value) const { return call("Refitter.error_recorder=", {value}).as<bool>(); }
    ILogger* getLogger() const { return call("Refitter.logger", {}).as<ILogger*>(); }
    int32_t getMaxThreads() const { return call("Refitter.max_threads", {}).as<int32_t>(); }
    bool setMaxThreads(int32_t value) const { return call("Refitter.max_threads=", {value}).as<bool>(); }
    bool getWeightsValidation() const { return call("Refitter.weights_validation", {}).as<bool>(); }
    bool setWeightsValidation(bool value) const { return call("Refitter.weights_validation=", {value}).as<bool>(); }
    int32_t getAllWeights(int32_t room, char const** values) const { return call("Refitter.get_all_weights", {}).list(room, values); }
    int32_t getMissingWeights(int32_t room, char const** values) const { return call("Refitter.get_missing_weights", {}).list(room, values); }
    bool setWeights(char const* layer_name, WeightsRole role, Weights const& weights) const { return call("Refitter.set_weights", {layer_name, role, weights}).as<bool>(); }
    bool setNamedWeights(char const* name, Weights const& weights) const { return call("Refitter.set_named_weights", {name, weights}).as<bool>(); }
    bool setNamedWeights(char const* name, Weights const& weights, TensorLocation location) const { return call("Refitter.set_named_weights", {name, weights, location}).as<bool>(); }
    Weights getNamedWeights(char const* weights_name) const { return call("Refitter.get_named_weights", {weights_name}).as<Weights>(); }
    TensorLocation getWeightsLocation(char const* weights_name) const { return call("Refitter.get_weights_location", {weights_name}).as<TensorLocation>(); }
    bool unsetNamedWeights(char const* weights_name) const { return call("Refitter.unset_named_weights", {weights_name}).as<bool>(); }
    Weights getWeightsPrototype(char const* weights_name) const { return call("Refitter.get_weights_prototype", {weights_name}).as<Weights>(); }
    bool refitCudaEngine() const { return call("Refitter.refit_cuda_engine", {}).as<bool>(); }
    bool refitCudaEngineAsync(cudaStream_t stream_handle) const { return call("Refitter.refit_cuda_engine_async", {stream_handle}).as<bool>(); }
    int32_t getTensorsWithDynamicRange(int32_t room, char const** values) const { return call("Refitter.get_tensors_with_dynamic_range", {}).list(room, values); }
    bool setDynamicRange(char const* tensor_name, float min, float max) const { return call("Refitter.setDynamicRange", {tensor_name, min, max}).as<bool>(); }
    float getDynamicRangeMin(char const* tensor_name) const { return call("Refitter.getDynamicRangeMin", {tensor_name}).as<float>(); }
    float getDynamicRangeMax(char const* tensor_name) const { return call("Refitter.getDynamicRangeMax", {tensor_name}).as<float>(); }
};

}  // namespace nvinfer1

namespace nvonnxparser {

class IParserError : public nvinfer1::detail::IParserErrorExtras {
public:
    nvonnxparser::ErrorCode code() const { return call("ParserError.code", {}).as<nvonnxparser::ErrorCode>(); }
    char const* desc() const { return call("ParserError.desc", {}).as<char const*>(); }
    int32_t node() const { return call("ParserError.node", {}).as<int32_t>(); }
    char const* nodeName() const { return call("ParserError.node_name", {}).as<char const*>(); }
    char const* nodeOperator() const { return call("ParserError.node_operator", {}).as<char const*>(); }
    char const* file() const { return call("ParserError.file", {}).as<char const*>(); }
    int32_t line() const { return call("ParserError.line", {}).as<int32_t>(); }
    char const* func() const { return call("ParserError.func", {}).as<char const*>(); }
    int32_t localFunctionStackSize() const { return call("ParserError.local_function_stack_size", {}).as<int32_t>(); }
};

class IParser : public nvinfer1::detail::IParserExtras {
public:
    nvinfer1::ILogger* getLogger() const { return call("OnnxParser.logger", {}).as<nvinfer1::ILogger*>(); }
    int32_t getNbErrors() const { return call("OnnxParser.num_errors", {}).as<int32_t>(); }
    nvonnxparser::IParserError* getError(int32_t index) const { return call("OnnxParser.get_error", {index}).as<nvonnxparser::IParserError*>(); }
    void clearErrors() const { call("OnnxParser.clear_errors", {}); }
    bool loadModelProto(void const* model, size_t model_count) const { return call("OnnxParser.load_model_proto", {{model, model_count}}).as<bool>(); }
    bool loadModelProto(void const* model, size_t model_count, char const* path) const { return call("OnnxParser.load_model_proto", {{model, model_count}, path}).as<bool>(); }
    uint32_t getFlags() const { return call("OnnxParser.flags", {}).as<uint32_t>(); }
    bool setFlags(uint32_t value) const { return call("OnnxParser.flags=", {value}).as<bool>(); }
    void setFlag(nvonnxparser::OnnxParserFlag flag) const { call("OnnxParser.set_flag", {flag}); }
    void clearFlag(nvonnxparser::OnnxParserFlag flag) const { call("OnnxParser.clear_flag", {flag}); }
    bool getFlag(nvonnxparser::OnnxParserFlag flag) const { return call("OnnxParser.get_flag", {flag}).as<bool>(); }
    bool parse(void const* model, size_t model_count) const { return call("OnnxParser.parse", {{model, model_count}}).as<bool>(); }
    bool parse(void const* model, size_t model_count, char const* path) const { return call("OnnxParser.parse", {{model, model_count}, path}).as<bool>(); }
    bool parseWithWeightDescriptors(void const* model, size_t model_count) const { return call("OnnxParser.parse", {{model, model_count}}).as<bool>(); }
    bool parseWithWeightDescriptors(void const* model, size_t model_count, char const* path) const { return call("OnnxParser.parse", {{model, model_count}, path}).as<bool>(); }
    bool supportsModelV2(void const* model, size_t model_count) const { return call("OnnxParser.parse", {{model, model_count}}).as<bool>(); }
    bool supportsModelV2(void const* model, size_t model_count, char const* path) const { return call("OnnxParser.parse", {{model, model_count}, path}).as<bool>(); }
    bool parseFromFile(char const* model) const { return call("OnnxParser.parse_from_file", {model}).as<bool>(); }
    bool parseFromFile(char const* model, int32_t verbosity) const { return call("OnnxParser.parse_from_file", {model, verbosity}).as<bool>(); }
    bool parseModelProto() const { return call("OnnxParser.parse_model_proto", {}).as<bool>(); }
    bool supportsOperator(char const* op_name) const { return call("OnnxParser.supports_operator", {op_name}).as<bool>(); }
    int64_t getNbSubgraphs() const { return call("OnnxParser.num_subgraphs", {}).as<int64_t>(); }
    bool isSubgraphSupported(int64_t index) const { return call("OnnxParser.is_subgraph_supported", {index}).as<bool>(); }
    nvinfer1::ITensor* getLayerOutputTensor(char const* name, int64_t i) const { return call("OnnxParser.get_layer_output_tensor", {name, i}).as<nvinfer1::ITensor*>(); }
    bool setBuilderConfig(nvinfer1::IBuilderConfig const* builder_config) const { return call("OnnxParser.set_builder_config", {builder_config}).as<bool>(); }
};

class IParserRefitter : public nvinfer1::detail::IParserRefitterExtras {
public:
    nvinfer1::ILogger* getLogger() const { return call("OnnxParserRefitter.logger", {}).as<nvinfer1::ILogger*>(); }
    int32_t getNbErrors() const { return call("OnnxParserRefitter.num_errors", {}).as<int32_t>(); }
    nvonnxparser::IParserError* getError(int32_t index) const { return call("OnnxParserRefitter.get_error", {index}).as<nvonnxparser::IParserError*>(); }
    void clearErrors() const { call("OnnxParserRefitter.clear_errors", {}); }
    bool loadModelProto(void const* model, size_t model_count) const { return call("OnnxParserRefitter.load_model_proto", {{model, model_count}}).as<bool>(); }
    bool loadModelProto(void const* model, size_t model_count, char const* path) const { return call("OnnxParserRefitter.load_model_proto", {{model, model_count}, path}).as<bool>(); }
    bool refitFromBytes(void const* model, size_t model_count) const { return call("OnnxParserRefitter.refit_from_bytes", {{model, model_count}}).as<bool>(); }
    bool refitFromBytes(void const* model, size_t model_count, char const* path) const { return call("OnnxParserRefitter.refit_from_bytes", {{model, model_count}, path}).as<bool>(); }
    bool refitFromFile(char const* model) const { return call("OnnxParserRefitter.refit_from_file", {model}).as<bool>(); }
    bool refitModelProto() const { return call("OnnxParserRefitter.refit_model_proto", {}).as<bool>(); }
};

}  // namespace nvonnxparser

inline nvinfer1::detail::Handle* nvinfer1::detail::makeHandle(std::string const& name) {
    if (name == "ITensor") return new nvinfer1::ITensor;
    if (name == "ILayer") return new nvinfer1::ILayer;
    if (name == "INetworkDefinition") return new nvinfer1::INetworkDefinition;
    if (name == "IActivationLayer") return new nvinfer1::IActivationLayer;
    if (name == "IElementWiseLayer") return new nvinfer1::IElementWiseLayer;
    if (name == "IUnaryLayer") return new nvinfer1::IUnaryLayer;
    if (name == "IScaleLayer") return new nvinfer1::IScaleLayer;
    if (name == "IParametricReLULayer") return new nvinfer1::IParametricReLULayer;
    if (name == "ISelectLayer") return new nvinfer1::ISelectLayer;
    if (name == "IMatrixMultiplyLayer") return new nvinfer1::IMatrixMultiplyLayer;
    if (name == "IEinsumLayer") return new nvinfer1::IEinsumLayer;
    if (name == "IReduceLayer") return new nvinfer1::IReduceLayer;
    if (name == "ICumulativeLayer") return new nvinfer1::ICumulativeLayer;
    if (name == "ISoftMaxLayer") return new nvinfer1::ISoftMaxLayer;
    if (name == "IRaggedSoftMaxLayer") return new nvinfer1::IRaggedSoftMaxLayer;
    if (name == "INormalizationLayer") return new nvinfer1::INormalizationLayer;
    if (name == "IFillLayer") return new nvinfer1::IFillLayer;
    if (name == "IConvolutionLayer") return new nvinfer1::IConvolutionLayer;
    if (name == "IDeconvolutionLayer") return new nvinfer1::IDeconvolutionLayer;
    if (name == "IFullyConnectedLayer") return new nvinfer1::IFullyConnectedLayer;
    if (name == "IPoolingLayer") return new nvinfer1::IPoolingLayer;
    if (name == "ILRNLayer") return new nvinfer1::ILRNLayer;
    if (name == "IPaddingLayer") return new nvinfer1::IPaddingLayer;
    if (name == "IResizeLayer") return new nvinfer1::IResizeLayer;
    if (name == "IGridSampleLayer") return new nvinfer1::IGridSampleLayer;
    if (name == "IConstantLayer") return new nvinfer1::IConstantLayer;
    if (name == "IIdentityLayer") return new nvinfer1::IIdentityLayer;
    if (name == "ICastLayer") return new nvinfer1::ICastLayer;
    if (name == "IShapeLayer") return new nvinfer1::IShapeLayer;
    if (name == "IConcatenationLayer") return new nvinfer1::IConcatenationLayer;
    if (name == "IShuffleLayer") return new nvinfer1::IShuffleLayer;
    if (name == "ISliceLayer") return new nvinfer1::ISliceLayer;
    if (name == "ISqueezeLayer") return new nvinfer1::ISqueezeLayer;
    if (name == "IUnsqueezeLayer") return new nvinfer1::IUnsqueezeLayer;
    if (name == "IReverseSequenceLayer") return new nvinfer1::IReverseSequenceLayer;
    if (name == "IGatherLayer") return new nvinfer1::IGatherLayer;
    if (name == "IScatterLayer") return new nvinfer1::IScatterLayer;
    if (name == "IOneHotLayer") return new nvinfer1::IOneHotLayer;
    if (name == "ITopKLayer") return new nvinfer1::ITopKLayer;
    if (name == "INonZeroLayer") return new nvinfer1::INonZeroLayer;
    if (name == "INMSLayer") return new nvinfer1::INMSLayer;
    if (name == "IQuantizeLayer") return new nvinfer1::IQuantizeLayer;
    if (name == "IDequantizeLayer") return new nvinfer1::IDequantizeLayer;
    if (name == "IDynamicQuantizeLayer") return new nvinfer1::IDynamicQuantizeLayer;
    if (name == "ILoop") return new nvinfer1::ILoop;
    if (name == "ILoopBoundaryLayer") return new nvinfer1::ILoopBoundaryLayer;
    if (name == "ITripLimitLayer") return new nvinfer1::ITripLimitLayer;
    if (name == "IRecurrenceLayer") return new nvinfer1::IRecurrenceLayer;
    if (name == "IIteratorLayer") return new nvinfer1::IIteratorLayer;
    if (name == "ILoopOutputLayer") return new nvinfer1::ILoopOutputLayer;
    if (name == "IIfConditional") return new nvinfer1::IIfConditional;
    if (name == "IIfConditionalBoundaryLayer") return new nvinfer1::IIfConditionalBoundaryLayer;
    if (name == "IConditionLayer") return new nvinfer1::IConditionLayer;
    if (name == "IIfConditionalInputLayer") return new nvinfer1::IIfConditionalInputLayer;
    if (name == "IIfConditionalOutputLayer") return new nvinfer1::IIfConditionalOutputLayer;
    if (name == "IAssertionLayer") return new nvinfer1::IAssertionLayer;
    if (name == "IDistCollectiveLayer") return new nvinfer1::IDistCollectiveLayer;
    if (name == "IRNNv2Layer") return new nvinfer1::IRNNv2Layer;
    if (name == "IAttention") return new nvinfer1::IAttention;
    if (name == "IAttentionBoundaryLayer") return new nvinfer1::IAttentionBoundaryLayer;
    if (name == "IAttentionInputLayer") return new nvinfer1::IAttentionInputLayer;
    if (name == "IAttentionOutputLayer") return new nvinfer1::IAttentionOutputLayer;
    if (name == "IRotaryEmbeddingLayer") return new nvinfer1::IRotaryEmbeddingLayer;
    if (name == "IKVCacheUpdateLayer") return new nvinfer1::IKVCacheUpdateLayer;
    if (name == "IMoELayer") return new nvinfer1::IMoELayer;
    if (name == "IPluginV2Layer") return new nvinfer1::IPluginV2Layer;
    if (name == "IPluginV3Layer") return new nvinfer1::IPluginV3Layer;
    if (name == "IOptimizationProfile") return new nvinfer1::IOptimizationProfile;
    if (name == "ITimingCache") return new nvinfer1::ITimingCache;
    if (name == "IBuilderConfig") return new nvinfer1::IBuilderConfig;
    if (name == "Builder") return new nvinfer1::IBuilder;
    if (name == "ISerializationConfig") return new nvinfer1::ISerializationConfig;
    if (name == "IRuntimeConfig") return new nvinfer1::IRuntimeConfig;
    if (name == "IExecutionContext") return new nvinfer1::IExecutionContext;
    if (name == "EngineInspector") return new nvinfer1::IEngineInspector;
    if (name == "ICudaEngine") return new nvinfer1::ICudaEngine;
    if (name == "Runtime") return new nvinfer1::IRuntime;
    if (name == "Refitter") return new nvinfer1::IRefitter;
    if (name == "ParserError") return new nvonnxparser::IParserError;
    if (name == "OnnxParser") return new nvonnxparser::IParser;
    if (name == "OnnxParserRefitter") return new nvonnxparser::IParserRefitter;
    return new Handle;
}
