// crates/trt generates this file from its table. Do not edit it.
#pragma once

namespace nvinfer1 {

class ITensor;
class ILayer;
class INetworkDefinition;
class IActivationLayer;
class IElementWiseLayer;
class IUnaryLayer;
class IScaleLayer;
class IParametricReLULayer;
class ISelectLayer;
class IMatrixMultiplyLayer;
class IEinsumLayer;
class IReduceLayer;
class ICumulativeLayer;
class ISoftMaxLayer;
class IRaggedSoftMaxLayer;
class INormalizationLayer;
class IFillLayer;
class IConvolutionLayer;
class IDeconvolutionLayer;
class IFullyConnectedLayer;
class IPoolingLayer;
class ILRNLayer;
class IPaddingLayer;
class IResizeLayer;
class IGridSampleLayer;
class IConstantLayer;
class IIdentityLayer;
class ICastLayer;
class IShapeLayer;
class IConcatenationLayer;
class IShuffleLayer;
class ISliceLayer;
class ISqueezeLayer;
class IUnsqueezeLayer;
class IReverseSequenceLayer;
class IGatherLayer;
class IScatterLayer;
class IOneHotLayer;
class ITopKLayer;
class INonZeroLayer;
class INMSLayer;
class IQuantizeLayer;
class IDequantizeLayer;
class IDynamicQuantizeLayer;
class ILoop;
class ILoopBoundaryLayer;
class ITripLimitLayer;
class IRecurrenceLayer;
class IIteratorLayer;
class ILoopOutputLayer;
class IIfConditional;
class IIfConditionalBoundaryLayer;
class IConditionLayer;
class IIfConditionalInputLayer;
class IIfConditionalOutputLayer;
class IAssertionLayer;
class IDistCollectiveLayer;
class IRNNv2Layer;
class IAttention;
class IAttentionBoundaryLayer;
class IAttentionInputLayer;
class IAttentionOutputLayer;
class IRotaryEmbeddingLayer;
class IKVCacheUpdateLayer;
class IMoELayer;
class IPluginV2Layer;
class IPluginV3Layer;
class IOptimizationProfile;
class ITimingCache;
class IBuilderConfig;
class IBuilder;
class ISerializationConfig;
class IRuntimeConfig;
class IExecutionContext;
class IEngineInspector;
class ICudaEngine;
class IRuntime;
class IRefitter;
}  // namespace nvinfer1

namespace nvonnxparser {

class IParserError;
class IParser;
class IParserRefitter;
}  // namespace nvonnxparser
