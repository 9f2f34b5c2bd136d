"""crates/trt generates this file from its table. Do not edit it."""

# mypy: disable-error-code="no-any-return"

from __future__ import annotations

from typing import Any

from .. import _extras
from .._basics import Dims
from .._forward import Handle, call
from . import enums

__all__ = [
    "ITensor",
    "ILayer",
    "INetworkDefinition",
    "IActivationLayer",
    "IElementWiseLayer",
    "IUnaryLayer",
    "IScaleLayer",
    "IParametricReLULayer",
    "ISelectLayer",
    "IMatrixMultiplyLayer",
    "IEinsumLayer",
    "IReduceLayer",
    "ICumulativeLayer",
    "ISoftMaxLayer",
    "IRaggedSoftMaxLayer",
    "INormalizationLayer",
    "IFillLayer",
    "IConvolutionLayer",
    "IDeconvolutionLayer",
    "IFullyConnectedLayer",
    "IPoolingLayer",
    "ILRNLayer",
    "IPaddingLayer",
    "IResizeLayer",
    "IGridSampleLayer",
    "IConstantLayer",
    "IIdentityLayer",
    "ICastLayer",
    "IShapeLayer",
    "IConcatenationLayer",
    "IShuffleLayer",
    "ISliceLayer",
    "ISqueezeLayer",
    "IUnsqueezeLayer",
    "IReverseSequenceLayer",
    "IGatherLayer",
    "IScatterLayer",
    "IOneHotLayer",
    "ITopKLayer",
    "INonZeroLayer",
    "INMSLayer",
    "IQuantizeLayer",
    "IDequantizeLayer",
    "IDynamicQuantizeLayer",
    "ILoop",
    "ILoopBoundaryLayer",
    "ITripLimitLayer",
    "IRecurrenceLayer",
    "IIteratorLayer",
    "ILoopOutputLayer",
    "IIfConditional",
    "IIfConditionalBoundaryLayer",
    "IConditionLayer",
    "IIfConditionalInputLayer",
    "IIfConditionalOutputLayer",
    "IAssertionLayer",
    "IDistCollectiveLayer",
    "IRNNv2Layer",
    "IAttention",
    "IAttentionBoundaryLayer",
    "IAttentionInputLayer",
    "IAttentionOutputLayer",
    "IRotaryEmbeddingLayer",
    "IKVCacheUpdateLayer",
    "IMoELayer",
    "IPluginV2Layer",
    "IPluginV3Layer",
    "IOptimizationProfile",
    "ITimingCache",
    "IBuilderConfig",
    "Builder",
    "ISerializationConfig",
    "IRuntimeConfig",
    "IExecutionContext",
    "EngineInspector",
    "ICudaEngine",
    "Runtime",
    "Refitter",
    "ParserError",
    "OnnxParser",
    "OnnxParserRefitter",
    "IPluginRegistry",
]


class ITensor(Handle):
    @property
    def name(self) -> str | Any:
        return call(self._handle, "ITensor.name")

    @name.setter
    def name(self, value: Any) -> None:
        call(self._handle, "ITensor.name=", value)

    @property
    def shape(self) -> Dims | Any:
        return call(self._handle, "ITensor.shape")

    @shape.setter
    def shape(self, value: Any) -> None:
        call(self._handle, "ITensor.shape=", value)

    @property
    def dtype(self) -> enums.DataType | Any:
        return call(self._handle, "ITensor.dtype")

    @dtype.setter
    def dtype(self, value: enums.DataType) -> None:
        call(self._handle, "ITensor.dtype=", value)

    @property
    def is_network_input(self) -> bool:
        return call(self._handle, "ITensor.is_network_input")

    @property
    def is_network_output(self) -> bool:
        return call(self._handle, "ITensor.is_network_output")

    @property
    def is_shape_tensor(self) -> bool:
        return call(self._handle, "ITensor.is_shape_tensor")

    @property
    def is_execution_tensor(self) -> bool:
        return call(self._handle, "ITensor.is_execution_tensor")

    @property
    def location(self) -> enums.TensorLocation | Any:
        return call(self._handle, "ITensor.location")

    @location.setter
    def location(self, value: enums.TensorLocation) -> None:
        call(self._handle, "ITensor.location=", value)

    @property
    def allowed_formats(self) -> int:
        return call(self._handle, "ITensor.allowed_formats")

    @allowed_formats.setter
    def allowed_formats(self, value: int) -> None:
        call(self._handle, "ITensor.allowed_formats=", value)

    @property
    def broadcast_across_batch(self) -> bool:
        return call(self._handle, "ITensor.broadcast_across_batch")

    @broadcast_across_batch.setter
    def broadcast_across_batch(self, value: bool) -> None:
        call(self._handle, "ITensor.broadcast_across_batch=", value)

    @property
    def dynamic_range(self) -> Any:
        return call(self._handle, "ITensor.dynamic_range")

    @dynamic_range.setter
    def dynamic_range(self, value: Any) -> None:
        call(self._handle, "ITensor.dynamic_range=", value)

    def set_dynamic_range(self, min: float, max: float) -> bool:
        return call(self._handle, "ITensor.set_dynamic_range", min, max)

    def reset_dynamic_range(self) -> None:
        return call(self._handle, "ITensor.reset_dynamic_range")

    def set_dimension_name(self, index: int, name: Any) -> None:
        return call(self._handle, "ITensor.set_dimension_name", index, name)

    def get_dimension_name(self, index: int) -> str | Any:
        return call(self._handle, "ITensor.get_dimension_name", index)


class ILayer(Handle):
    @property
    def name(self) -> str | Any:
        return call(self._handle, "ILayer.name")

    @name.setter
    def name(self, value: Any) -> None:
        call(self._handle, "ILayer.name=", value)

    @property
    def metadata(self) -> str | Any:
        return call(self._handle, "ILayer.metadata")

    @metadata.setter
    def metadata(self, value: Any) -> None:
        call(self._handle, "ILayer.metadata=", value)

    @property
    def num_ranks(self) -> int:
        return call(self._handle, "ILayer.num_ranks")

    @num_ranks.setter
    def num_ranks(self, value: int) -> None:
        call(self._handle, "ILayer.num_ranks=", value)

    @property
    def num_inputs(self) -> int:
        return call(self._handle, "ILayer.num_inputs")

    def get_input(self, index: int) -> ITensor | Any:
        return call(self._handle, "ILayer.get_input", index)

    def set_input(self, index: int, tensor: ITensor) -> bool:
        return call(self._handle, "ILayer.set_input", index, tensor)

    @property
    def type(self) -> enums.LayerType | Any:
        return call(self._handle, "ILayer.type")

    @property
    def num_outputs(self) -> int:
        return call(self._handle, "ILayer.num_outputs")

    def get_output(self, index: int) -> ITensor | Any:
        return call(self._handle, "ILayer.get_output", index)

    @property
    def precision(self) -> enums.DataType | Any:
        return call(self._handle, "ILayer.precision")

    @precision.setter
    def precision(self, value: enums.DataType | None) -> None:
        call(self._handle, "ILayer.precision=", value)

    @property
    def precision_is_set(self) -> bool:
        return call(self._handle, "ILayer.precision_is_set")

    def reset_precision(self) -> None:
        return call(self._handle, "ILayer.reset_precision")

    def set_output_type(self, index: int, dtype: enums.DataType) -> None:
        return call(self._handle, "ILayer.set_output_type", index, dtype)

    def get_output_type(self, index: int) -> enums.DataType | Any:
        return call(self._handle, "ILayer.get_output_type", index)

    def output_type_is_set(self, index: int) -> bool:
        return call(self._handle, "ILayer.output_type_is_set", index)

    def reset_output_type(self, index: int) -> None:
        return call(self._handle, "ILayer.reset_output_type", index)


class INetworkDefinition(_extras.INetworkDefinition):
    @property
    def error_recorder(self) -> Any:
        return call(self._handle, "INetworkDefinition.error_recorder")

    @error_recorder.setter
    def error_recorder(self, value: Any) -> None:
        call(self._handle, "INetworkDefinition.error_recorder=", value)

    @property
    def logger(self) -> Any:
        return call(self._handle, "INetworkDefinition.logger")

    @property
    def builder(self) -> Builder | Any:
        return call(self._handle, "INetworkDefinition.builder")

    @property
    def flags(self) -> int:
        return call(self._handle, "INetworkDefinition.flags")

    def get_flag(self, flag: enums.NetworkDefinitionCreationFlag) -> bool:
        return call(self._handle, "INetworkDefinition.get_flag", flag)

    @property
    def name(self) -> str | Any:
        return call(self._handle, "INetworkDefinition.name")

    @name.setter
    def name(self, value: Any) -> None:
        call(self._handle, "INetworkDefinition.name=", value)

    @property
    def has_implicit_batch_dimension(self) -> bool:
        return call(self._handle, "INetworkDefinition.has_implicit_batch_dimension")

    @property
    def has_explicit_precision(self) -> bool:
        return call(self._handle, "INetworkDefinition.has_explicit_precision")

    @property
    def num_inputs(self) -> int:
        return call(self._handle, "INetworkDefinition.num_inputs")

    @property
    def num_outputs(self) -> int:
        return call(self._handle, "INetworkDefinition.num_outputs")

    @property
    def num_layers(self) -> int:
        return call(self._handle, "INetworkDefinition.num_layers")

    def get_input(self, index: int) -> ITensor | Any:
        return call(self._handle, "INetworkDefinition.get_input", index)

    def get_output(self, index: int) -> ITensor | Any:
        return call(self._handle, "INetworkDefinition.get_output", index)

    def get_layer(self, index: int) -> ILayer | Any:
        return call(self._handle, "INetworkDefinition.get_layer", index)

    def add_input(self, name: Any, dtype: enums.DataType, shape: Any) -> ITensor | Any:
        return call(self._handle, "INetworkDefinition.add_input", name, dtype, shape)

    def add_loop(self) -> ILoop | Any:
        return call(self._handle, "INetworkDefinition.add_loop")

    def add_if_conditional(self) -> IIfConditional | Any:
        return call(self._handle, "INetworkDefinition.add_if_conditional")

    def mark_output(self, tensor: ITensor) -> None:
        return call(self._handle, "INetworkDefinition.mark_output", tensor)

    def unmark_output(self, tensor: ITensor) -> None:
        return call(self._handle, "INetworkDefinition.unmark_output", tensor)

    def mark_output_for_shapes(self, tensor: ITensor) -> bool:
        return call(self._handle, "INetworkDefinition.mark_output_for_shapes", tensor)

    def unmark_output_for_shapes(self, tensor: ITensor) -> bool:
        return call(self._handle, "INetworkDefinition.unmark_output_for_shapes", tensor)

    def remove_tensor(self, tensor: ITensor) -> None:
        return call(self._handle, "INetworkDefinition.remove_tensor", tensor)

    def mark_debug(self, tensor: ITensor) -> bool:
        return call(self._handle, "INetworkDefinition.mark_debug", tensor)

    def unmark_debug(self, tensor: ITensor) -> bool:
        return call(self._handle, "INetworkDefinition.unmark_debug", tensor)

    def is_debug_tensor(self, tensor: ITensor) -> bool:
        return call(self._handle, "INetworkDefinition.is_debug_tensor", tensor)

    def mark_unfused_tensors_as_debug_tensors(self) -> bool:
        return call(self._handle, "INetworkDefinition.mark_unfused_tensors_as_debug_tensors")

    def unmark_unfused_tensors_as_debug_tensors(self) -> bool:
        return call(self._handle, "INetworkDefinition.unmark_unfused_tensors_as_debug_tensors")

    def set_weights_name(self, weights: Any, name: Any) -> bool:
        return call(self._handle, "INetworkDefinition.set_weights_name", weights, name)

    def mark_weights_refittable(self, name: Any) -> bool:
        return call(self._handle, "INetworkDefinition.mark_weights_refittable", name)

    def unmark_weights_refittable(self, name: Any) -> bool:
        return call(self._handle, "INetworkDefinition.unmark_weights_refittable", name)

    def are_weights_marked_refittable(self, name: Any) -> bool:
        return call(self._handle, "INetworkDefinition.are_weights_marked_refittable", name)

    def add_activation(self, input: ITensor, type: enums.ActivationType) -> IActivationLayer | Any:
        return call(self._handle, "INetworkDefinition.add_activation", input, type)

    def add_elementwise(self, input1: ITensor, input2: ITensor, op: enums.ElementWiseOperation) -> IElementWiseLayer | Any:
        return call(self._handle, "INetworkDefinition.add_elementwise", input1, input2, op)

    def add_unary(self, input: ITensor, op: enums.UnaryOperation) -> IUnaryLayer | Any:
        return call(self._handle, "INetworkDefinition.add_unary", input, op)

    def add_scale(self, input: ITensor, mode: enums.ScaleMode, shift: Any = None, scale: Any = None, power: Any = None, channel_axis: int | None = None) -> IScaleLayer | Any:
        return call(self._handle, "INetworkDefinition.add_scale", input, mode, shift, scale, power, channel_axis)

    def add_scale_nd(self, input: ITensor, mode: enums.ScaleMode, shift: Any = None, scale: Any = None, power: Any = None, channel_axis: int | None = None) -> IScaleLayer | Any:
        return call(self._handle, "INetworkDefinition.add_scale", input, mode, shift, scale, power, channel_axis)

    def add_parametric_relu(self, input: ITensor, slopes: ITensor) -> IParametricReLULayer | Any:
        return call(self._handle, "INetworkDefinition.add_parametric_relu", input, slopes)

    def add_select(self, condition: ITensor, then_input: ITensor, else_input: ITensor) -> ISelectLayer | Any:
        return call(self._handle, "INetworkDefinition.add_select", condition, then_input, else_input)

    def add_matrix_multiply(self, input0: ITensor, op0: enums.MatrixOperation, input1: ITensor, op1: enums.MatrixOperation) -> IMatrixMultiplyLayer | Any:
        return call(self._handle, "INetworkDefinition.add_matrix_multiply", input0, op0, input1, op1)

    def add_einsum(self, inputs: Any, equation: Any) -> IEinsumLayer | Any:
        return call(self._handle, "INetworkDefinition.add_einsum", inputs, equation)

    def add_reduce(self, input: ITensor, op: enums.ReduceOperation, axes: int, keep_dims: bool) -> IReduceLayer | Any:
        return call(self._handle, "INetworkDefinition.add_reduce", input, op, axes, keep_dims)

    def add_cumulative(self, input: ITensor, axis: ITensor, op: enums.CumulativeOperation, exclusive: bool, reverse: bool) -> ICumulativeLayer | Any:
        return call(self._handle, "INetworkDefinition.add_cumulative", input, axis, op, exclusive, reverse)

    def add_softmax(self, input: ITensor) -> ISoftMaxLayer | Any:
        return call(self._handle, "INetworkDefinition.add_softmax", input)

    def add_ragged_softmax(self, input: ITensor, bounds: ITensor) -> IRaggedSoftMaxLayer | Any:
        return call(self._handle, "INetworkDefinition.add_ragged_softmax", input, bounds)

    def add_normalization(self, input: ITensor, scale: ITensor, bias: ITensor, axesMask: int) -> INormalizationLayer | Any:
        return call(self._handle, "INetworkDefinition.add_normalization", input, scale, bias, axesMask)

    def add_normalization_v2(self, input: ITensor, scale: ITensor, bias: ITensor, axesMask: int) -> INormalizationLayer | Any:
        return call(self._handle, "INetworkDefinition.add_normalization_v2", input, scale, bias, axesMask)

    def add_fill(self, shape: Any, op: enums.FillOperation, output_type: enums.DataType | None = None) -> IFillLayer | Any:
        return call(self._handle, "INetworkDefinition.add_fill", shape, op, output_type)

    def add_convolution_nd(self, input: ITensor, num_output_maps: int, kernel_shape: Any, kernel: Any, bias: Any = None) -> IConvolutionLayer | Any:
        return call(self._handle, "INetworkDefinition.add_convolution_nd", input, num_output_maps, kernel_shape, kernel, bias)

    def add_convolution(self, input: ITensor, num_output_maps: int, kernel_shape: Any, kernel: Any, bias: Any = None) -> IConvolutionLayer | Any:
        return call(self._handle, "INetworkDefinition.add_convolution_nd", input, num_output_maps, kernel_shape, kernel, bias)

    def add_deconvolution_nd(self, input: ITensor, num_output_maps: int, kernel_shape: Any, kernel: Any, bias: Any = None) -> IDeconvolutionLayer | Any:
        return call(self._handle, "INetworkDefinition.add_deconvolution_nd", input, num_output_maps, kernel_shape, kernel, bias)

    def add_deconvolution(self, input: ITensor, num_output_maps: int, kernel_shape: Any, kernel: Any, bias: Any = None) -> IDeconvolutionLayer | Any:
        return call(self._handle, "INetworkDefinition.add_deconvolution_nd", input, num_output_maps, kernel_shape, kernel, bias)

    def add_fully_connected(self, input: ITensor, num_outputs: int, kernel: Any, bias: Any = None) -> IFullyConnectedLayer | Any:
        return call(self._handle, "INetworkDefinition.add_fully_connected", input, num_outputs, kernel, bias)

    def add_pooling_nd(self, input: ITensor, type: enums.PoolingType, window_size: Any) -> IPoolingLayer | Any:
        return call(self._handle, "INetworkDefinition.add_pooling_nd", input, type, window_size)

    def add_pooling(self, input: ITensor, type: enums.PoolingType, window_size: Any) -> IPoolingLayer | Any:
        return call(self._handle, "INetworkDefinition.add_pooling_nd", input, type, window_size)

    def add_lrn(self, input: ITensor, window: int, alpha: float, beta: float, k: float) -> ILRNLayer | Any:
        return call(self._handle, "INetworkDefinition.add_lrn", input, window, alpha, beta, k)

    def add_padding_nd(self, input: ITensor, pre_padding: Any, post_padding: Any) -> IPaddingLayer | Any:
        return call(self._handle, "INetworkDefinition.add_padding_nd", input, pre_padding, post_padding)

    def add_padding(self, input: ITensor, pre_padding: Any, post_padding: Any) -> IPaddingLayer | Any:
        return call(self._handle, "INetworkDefinition.add_padding_nd", input, pre_padding, post_padding)

    def add_resize(self, input: ITensor) -> IResizeLayer | Any:
        return call(self._handle, "INetworkDefinition.add_resize", input)

    def add_grid_sample(self, input: ITensor, grid: ITensor) -> IGridSampleLayer | Any:
        return call(self._handle, "INetworkDefinition.add_grid_sample", input, grid)

    def add_constant(self, shape: Any, weights: Any) -> IConstantLayer | Any:
        return call(self._handle, "INetworkDefinition.add_constant", shape, weights)

    def add_identity(self, input: ITensor) -> IIdentityLayer | Any:
        return call(self._handle, "INetworkDefinition.add_identity", input)

    def add_cast(self, input: ITensor, to_type: enums.DataType) -> ICastLayer | Any:
        return call(self._handle, "INetworkDefinition.add_cast", input, to_type)

    def add_shape(self, input: ITensor) -> IShapeLayer | Any:
        return call(self._handle, "INetworkDefinition.add_shape", input)

    def add_concatenation(self, inputs: Any) -> IConcatenationLayer | Any:
        return call(self._handle, "INetworkDefinition.add_concatenation", inputs)

    def add_shuffle(self, input: ITensor) -> IShuffleLayer | Any:
        return call(self._handle, "INetworkDefinition.add_shuffle", input)

    def add_slice(self, input: ITensor, start: Any, shape: Any, stride: Any) -> ISliceLayer | Any:
        return call(self._handle, "INetworkDefinition.add_slice", input, start, shape, stride)

    def add_squeeze(self, input: ITensor, axes: ITensor) -> ISqueezeLayer | Any:
        return call(self._handle, "INetworkDefinition.add_squeeze", input, axes)

    def add_unsqueeze(self, input: ITensor, axes: ITensor) -> IUnsqueezeLayer | Any:
        return call(self._handle, "INetworkDefinition.add_unsqueeze", input, axes)

    def add_reverse_sequence(self, input: ITensor, sequence_lens: ITensor) -> IReverseSequenceLayer | Any:
        return call(self._handle, "INetworkDefinition.add_reverse_sequence", input, sequence_lens)

    def add_gather(self, input: ITensor, indices: ITensor, axis: int) -> IGatherLayer | Any:
        return call(self._handle, "INetworkDefinition.add_gather", input, indices, axis)

    def add_gather_v2(self, input: ITensor, indices: ITensor, mode: enums.GatherMode) -> IGatherLayer | Any:
        return call(self._handle, "INetworkDefinition.add_gather_v2", input, indices, mode)

    def add_scatter(self, data: ITensor, indices: ITensor, updates: ITensor, mode: enums.ScatterMode) -> IScatterLayer | Any:
        return call(self._handle, "INetworkDefinition.add_scatter", data, indices, updates, mode)

    def add_one_hot(self, indices: ITensor, values: ITensor, depth: ITensor, axis: int) -> IOneHotLayer | Any:
        return call(self._handle, "INetworkDefinition.add_one_hot", indices, values, depth, axis)

    def add_topk(self, input: ITensor, op: enums.TopKOperation, k: int, axes: int, indices_type: enums.DataType | None = None) -> ITopKLayer | Any:
        return call(self._handle, "INetworkDefinition.add_topk", input, op, k, axes, indices_type)

    def add_non_zero(self, input: ITensor, indices_type: enums.DataType | None = None) -> INonZeroLayer | Any:
        return call(self._handle, "INetworkDefinition.add_non_zero", input, indices_type)

    def add_nms(self, boxes: ITensor, scores: ITensor, max_output_boxes_per_class: ITensor, indices_type: enums.DataType | None = None) -> INMSLayer | Any:
        return call(self._handle, "INetworkDefinition.add_nms", boxes, scores, max_output_boxes_per_class, indices_type)

    def add_quantize(self, input: ITensor, scale: ITensor, output_type: enums.DataType | None = None) -> IQuantizeLayer | Any:
        return call(self._handle, "INetworkDefinition.add_quantize", input, scale, output_type)

    def add_dequantize(self, input: ITensor, scale: ITensor, output_type: enums.DataType | None = None) -> IDequantizeLayer | Any:
        return call(self._handle, "INetworkDefinition.add_dequantize", input, scale, output_type)

    def add_dynamic_quantize(self, input: ITensor, axis: int, block_size: int, output_type: enums.DataType, scale_type: enums.DataType) -> IDynamicQuantizeLayer | Any:
        return call(self._handle, "INetworkDefinition.add_dynamic_quantize", input, axis, block_size, output_type, scale_type)

    def add_dynamic_quantize_v2(self, input: ITensor, block_shape: Any, output_type: enums.DataType, scale_type: enums.DataType) -> IDynamicQuantizeLayer | Any:
        return call(self._handle, "INetworkDefinition.add_dynamic_quantize_v2", input, block_shape, output_type, scale_type)

    def add_assertion(self, condition: ITensor, message: Any) -> IAssertionLayer | Any:
        return call(self._handle, "INetworkDefinition.add_assertion", condition, message)

    def add_dist_collective(self, input: ITensor, dist_collective_op: enums.CollectiveOperation, reduce_op: enums.ReduceOperation, root: int, groups: Any) -> IDistCollectiveLayer | Any:
        """Fails by name."""
        return call(self._handle, "INetworkDefinition.add_dist_collective", input, dist_collective_op, reduce_op, root, groups)

    def add_rnn_v2(self, input: ITensor, layer_count: int, hidden_size: int, max_seq_length: int, op: enums.RNNOperation) -> IRNNv2Layer | Any:
        return call(self._handle, "INetworkDefinition.add_rnn_v2", input, layer_count, hidden_size, max_seq_length, op)

    def add_attention(self, query: ITensor, key: ITensor, value: ITensor, norm_op: enums.AttentionNormalizationOp, causal: bool) -> IAttention | Any:
        return call(self._handle, "INetworkDefinition.add_attention", query, key, value, norm_op, causal)

    def add_attention_v2(self, query: ITensor, key: ITensor, value: ITensor, norm_op: enums.AttentionNormalizationOp, causal_kind: enums.CausalMaskKind) -> IAttention | Any:
        return call(self._handle, "INetworkDefinition.add_attention_v2", query, key, value, norm_op, causal_kind)

    def add_rotary_embedding(self, input: ITensor, cos_cache: ITensor, sin_cache: ITensor, interleaved: bool, rotary_embedding_dim: int) -> IRotaryEmbeddingLayer | Any:
        return call(self._handle, "INetworkDefinition.add_rotary_embedding", input, cos_cache, sin_cache, interleaved, rotary_embedding_dim)

    def add_kv_cache_update(self, cache: ITensor, update: ITensor, write_indices: ITensor, cache_mode: enums.KVCacheMode) -> IKVCacheUpdateLayer | Any:
        return call(self._handle, "INetworkDefinition.add_kv_cache_update", cache, update, write_indices, cache_mode)

    def add_moe(self, hidden_states: ITensor, selected_experts_for_tokens: ITensor, scores_for_selected_experts: ITensor) -> IMoELayer | Any:
        return call(self._handle, "INetworkDefinition.add_moe", hidden_states, selected_experts_for_tokens, scores_for_selected_experts)


class IActivationLayer(ILayer):
    @property
    def type(self) -> enums.LayerType | Any:
        return call(self._handle, "IActivationLayer.type")

    @type.setter
    def type(self, value: enums.LayerType) -> None:
        call(self._handle, "IActivationLayer.type=", value)

    @property
    def alpha(self) -> float | Any:
        return call(self._handle, "IActivationLayer.alpha")

    @alpha.setter
    def alpha(self, value: float) -> None:
        call(self._handle, "IActivationLayer.alpha=", value)

    @property
    def beta(self) -> float | Any:
        return call(self._handle, "IActivationLayer.beta")

    @beta.setter
    def beta(self, value: float) -> None:
        call(self._handle, "IActivationLayer.beta=", value)


class IElementWiseLayer(ILayer):
    @property
    def op(self) -> enums.ElementWiseOperation | Any:
        return call(self._handle, "IElementWiseLayer.op")

    @op.setter
    def op(self, value: enums.ElementWiseOperation) -> None:
        call(self._handle, "IElementWiseLayer.op=", value)


class IUnaryLayer(ILayer):
    @property
    def op(self) -> enums.UnaryOperation | Any:
        return call(self._handle, "IUnaryLayer.op")

    @op.setter
    def op(self, value: enums.UnaryOperation) -> None:
        call(self._handle, "IUnaryLayer.op=", value)


class IScaleLayer(ILayer):
    @property
    def mode(self) -> enums.ScaleMode | Any:
        return call(self._handle, "IScaleLayer.mode")

    @mode.setter
    def mode(self, value: enums.ScaleMode) -> None:
        call(self._handle, "IScaleLayer.mode=", value)

    @property
    def channel_axis(self) -> int:
        return call(self._handle, "IScaleLayer.channel_axis")

    @channel_axis.setter
    def channel_axis(self, value: int) -> None:
        call(self._handle, "IScaleLayer.channel_axis=", value)

    @property
    def shift(self) -> Any:
        return call(self._handle, "IScaleLayer.shift")

    @shift.setter
    def shift(self, value: Any) -> None:
        call(self._handle, "IScaleLayer.shift=", value)

    @property
    def scale(self) -> Any:
        return call(self._handle, "IScaleLayer.scale")

    @scale.setter
    def scale(self, value: Any) -> None:
        call(self._handle, "IScaleLayer.scale=", value)

    @property
    def power(self) -> Any:
        return call(self._handle, "IScaleLayer.power")

    @power.setter
    def power(self, value: Any) -> None:
        call(self._handle, "IScaleLayer.power=", value)


class IParametricReLULayer(ILayer):
    pass


class ISelectLayer(ILayer):
    pass


class IMatrixMultiplyLayer(ILayer):
    @property
    def op0(self) -> enums.MatrixOperation | Any:
        return call(self._handle, "IMatrixMultiplyLayer.op0")

    @op0.setter
    def op0(self, value: enums.MatrixOperation) -> None:
        call(self._handle, "IMatrixMultiplyLayer.op0=", value)

    @property
    def op1(self) -> enums.MatrixOperation | Any:
        return call(self._handle, "IMatrixMultiplyLayer.op1")

    @op1.setter
    def op1(self, value: enums.MatrixOperation) -> None:
        call(self._handle, "IMatrixMultiplyLayer.op1=", value)


class IEinsumLayer(ILayer):
    @property
    def equation(self) -> str | Any:
        return call(self._handle, "IEinsumLayer.equation")

    @equation.setter
    def equation(self, value: Any) -> None:
        call(self._handle, "IEinsumLayer.equation=", value)


class IReduceLayer(ILayer):
    @property
    def op(self) -> enums.ReduceOperation | Any:
        return call(self._handle, "IReduceLayer.op")

    @op.setter
    def op(self, value: enums.ReduceOperation) -> None:
        call(self._handle, "IReduceLayer.op=", value)

    @property
    def axes(self) -> int:
        return call(self._handle, "IReduceLayer.axes")

    @axes.setter
    def axes(self, value: int) -> None:
        call(self._handle, "IReduceLayer.axes=", value)

    @property
    def keep_dims(self) -> bool:
        return call(self._handle, "IReduceLayer.keep_dims")

    @keep_dims.setter
    def keep_dims(self, value: bool) -> None:
        call(self._handle, "IReduceLayer.keep_dims=", value)


class ICumulativeLayer(ILayer):
    @property
    def op(self) -> enums.CumulativeOperation | Any:
        return call(self._handle, "ICumulativeLayer.op")

    @op.setter
    def op(self, value: enums.CumulativeOperation) -> None:
        call(self._handle, "ICumulativeLayer.op=", value)

    @property
    def exclusive(self) -> bool:
        return call(self._handle, "ICumulativeLayer.exclusive")

    @exclusive.setter
    def exclusive(self, value: bool) -> None:
        call(self._handle, "ICumulativeLayer.exclusive=", value)

    @property
    def reverse(self) -> bool:
        return call(self._handle, "ICumulativeLayer.reverse")

    @reverse.setter
    def reverse(self, value: bool) -> None:
        call(self._handle, "ICumulativeLayer.reverse=", value)


class ISoftMaxLayer(ILayer):
    @property
    def axes(self) -> int:
        return call(self._handle, "ISoftMaxLayer.axes")

    @axes.setter
    def axes(self, value: int) -> None:
        call(self._handle, "ISoftMaxLayer.axes=", value)


class IRaggedSoftMaxLayer(ILayer):
    pass


class INormalizationLayer(ILayer):
    @property
    def epsilon(self) -> float | Any:
        return call(self._handle, "INormalizationLayer.epsilon")

    @epsilon.setter
    def epsilon(self, value: float) -> None:
        call(self._handle, "INormalizationLayer.epsilon=", value)

    @property
    def axes(self) -> int:
        return call(self._handle, "INormalizationLayer.axes")

    @axes.setter
    def axes(self, value: int) -> None:
        call(self._handle, "INormalizationLayer.axes=", value)

    @property
    def num_groups(self) -> int:
        return call(self._handle, "INormalizationLayer.num_groups")

    @num_groups.setter
    def num_groups(self, value: int) -> None:
        call(self._handle, "INormalizationLayer.num_groups=", value)

    @property
    def is_v2(self) -> bool:
        return call(self._handle, "INormalizationLayer.is_v2")

    @property
    def compute_precision(self) -> enums.DataType | Any:
        return call(self._handle, "INormalizationLayer.compute_precision")

    @compute_precision.setter
    def compute_precision(self, value: enums.DataType) -> None:
        call(self._handle, "INormalizationLayer.compute_precision=", value)


class IFillLayer(ILayer):
    @property
    def shape(self) -> Dims | Any:
        return call(self._handle, "IFillLayer.shape")

    @shape.setter
    def shape(self, value: Any) -> None:
        call(self._handle, "IFillLayer.shape=", value)

    @property
    def operation(self) -> enums.FillOperation | Any:
        return call(self._handle, "IFillLayer.operation")

    @operation.setter
    def operation(self, value: enums.FillOperation) -> None:
        call(self._handle, "IFillLayer.operation=", value)

    @property
    def alpha(self) -> float | Any:
        return call(self._handle, "IFillLayer.alpha")

    @alpha.setter
    def alpha(self, value: float) -> None:
        call(self._handle, "IFillLayer.alpha=", value)

    @property
    def beta(self) -> float | Any:
        return call(self._handle, "IFillLayer.beta")

    @beta.setter
    def beta(self, value: float) -> None:
        call(self._handle, "IFillLayer.beta=", value)

    @property
    def to_type(self) -> enums.DataType | Any:
        return call(self._handle, "IFillLayer.to_type")

    @to_type.setter
    def to_type(self, value: enums.DataType) -> None:
        call(self._handle, "IFillLayer.to_type=", value)

    def is_alpha_beta_int64(self) -> bool:
        return call(self._handle, "IFillLayer.is_alpha_beta_int64")


class IConvolutionLayer(ILayer):
    @property
    def stride_nd(self) -> Dims | Any:
        return call(self._handle, "IConvolutionLayer.stride_nd")

    @stride_nd.setter
    def stride_nd(self, value: Any) -> None:
        call(self._handle, "IConvolutionLayer.stride_nd=", value)

    @property
    def stride(self) -> Dims | Any:
        return call(self._handle, "IConvolutionLayer.stride_nd")

    @stride.setter
    def stride(self, value: Any) -> None:
        call(self._handle, "IConvolutionLayer.stride_nd=", value)

    @property
    def pre_padding(self) -> Dims | Any:
        return call(self._handle, "IConvolutionLayer.pre_padding")

    @pre_padding.setter
    def pre_padding(self, value: Any) -> None:
        call(self._handle, "IConvolutionLayer.pre_padding=", value)

    @property
    def post_padding(self) -> Dims | Any:
        return call(self._handle, "IConvolutionLayer.post_padding")

    @post_padding.setter
    def post_padding(self, value: Any) -> None:
        call(self._handle, "IConvolutionLayer.post_padding=", value)

    @property
    def padding_nd(self) -> Dims | Any:
        return call(self._handle, "IConvolutionLayer.padding_nd")

    @padding_nd.setter
    def padding_nd(self, value: Any) -> None:
        call(self._handle, "IConvolutionLayer.padding_nd=", value)

    @property
    def padding(self) -> Dims | Any:
        return call(self._handle, "IConvolutionLayer.padding_nd")

    @padding.setter
    def padding(self, value: Any) -> None:
        call(self._handle, "IConvolutionLayer.padding_nd=", value)

    @property
    def padding_mode(self) -> enums.PaddingMode | Any:
        return call(self._handle, "IConvolutionLayer.padding_mode")

    @padding_mode.setter
    def padding_mode(self, value: enums.PaddingMode) -> None:
        call(self._handle, "IConvolutionLayer.padding_mode=", value)

    @property
    def kernel_size_nd(self) -> Dims | Any:
        return call(self._handle, "IConvolutionLayer.kernel_size_nd")

    @kernel_size_nd.setter
    def kernel_size_nd(self, value: Any) -> None:
        call(self._handle, "IConvolutionLayer.kernel_size_nd=", value)

    @property
    def kernel_size(self) -> Dims | Any:
        return call(self._handle, "IConvolutionLayer.kernel_size_nd")

    @kernel_size.setter
    def kernel_size(self, value: Any) -> None:
        call(self._handle, "IConvolutionLayer.kernel_size_nd=", value)

    @property
    def dilation_nd(self) -> Dims | Any:
        return call(self._handle, "IConvolutionLayer.dilation_nd")

    @dilation_nd.setter
    def dilation_nd(self, value: Any) -> None:
        call(self._handle, "IConvolutionLayer.dilation_nd=", value)

    @property
    def dilation(self) -> Dims | Any:
        return call(self._handle, "IConvolutionLayer.dilation_nd")

    @dilation.setter
    def dilation(self, value: Any) -> None:
        call(self._handle, "IConvolutionLayer.dilation_nd=", value)

    @property
    def num_output_maps(self) -> int:
        return call(self._handle, "IConvolutionLayer.num_output_maps")

    @num_output_maps.setter
    def num_output_maps(self, value: int) -> None:
        call(self._handle, "IConvolutionLayer.num_output_maps=", value)

    @property
    def num_groups(self) -> int:
        return call(self._handle, "IConvolutionLayer.num_groups")

    @num_groups.setter
    def num_groups(self, value: int) -> None:
        call(self._handle, "IConvolutionLayer.num_groups=", value)

    @property
    def kernel(self) -> Any:
        return call(self._handle, "IConvolutionLayer.kernel")

    @kernel.setter
    def kernel(self, value: Any) -> None:
        call(self._handle, "IConvolutionLayer.kernel=", value)

    @property
    def bias(self) -> Any:
        return call(self._handle, "IConvolutionLayer.bias")

    @bias.setter
    def bias(self, value: Any) -> None:
        call(self._handle, "IConvolutionLayer.bias=", value)


class IDeconvolutionLayer(ILayer):
    @property
    def stride_nd(self) -> Dims | Any:
        return call(self._handle, "IDeconvolutionLayer.stride_nd")

    @stride_nd.setter
    def stride_nd(self, value: Any) -> None:
        call(self._handle, "IDeconvolutionLayer.stride_nd=", value)

    @property
    def stride(self) -> Dims | Any:
        return call(self._handle, "IDeconvolutionLayer.stride_nd")

    @stride.setter
    def stride(self, value: Any) -> None:
        call(self._handle, "IDeconvolutionLayer.stride_nd=", value)

    @property
    def pre_padding(self) -> Dims | Any:
        return call(self._handle, "IDeconvolutionLayer.pre_padding")

    @pre_padding.setter
    def pre_padding(self, value: Any) -> None:
        call(self._handle, "IDeconvolutionLayer.pre_padding=", value)

    @property
    def post_padding(self) -> Dims | Any:
        return call(self._handle, "IDeconvolutionLayer.post_padding")

    @post_padding.setter
    def post_padding(self, value: Any) -> None:
        call(self._handle, "IDeconvolutionLayer.post_padding=", value)

    @property
    def padding_nd(self) -> Dims | Any:
        return call(self._handle, "IDeconvolutionLayer.padding_nd")

    @padding_nd.setter
    def padding_nd(self, value: Any) -> None:
        call(self._handle, "IDeconvolutionLayer.padding_nd=", value)

    @property
    def padding(self) -> Dims | Any:
        return call(self._handle, "IDeconvolutionLayer.padding_nd")

    @padding.setter
    def padding(self, value: Any) -> None:
        call(self._handle, "IDeconvolutionLayer.padding_nd=", value)

    @property
    def padding_mode(self) -> enums.PaddingMode | Any:
        return call(self._handle, "IDeconvolutionLayer.padding_mode")

    @padding_mode.setter
    def padding_mode(self, value: enums.PaddingMode) -> None:
        call(self._handle, "IDeconvolutionLayer.padding_mode=", value)

    @property
    def kernel_size_nd(self) -> Dims | Any:
        return call(self._handle, "IDeconvolutionLayer.kernel_size_nd")

    @kernel_size_nd.setter
    def kernel_size_nd(self, value: Any) -> None:
        call(self._handle, "IDeconvolutionLayer.kernel_size_nd=", value)

    @property
    def kernel_size(self) -> Dims | Any:
        return call(self._handle, "IDeconvolutionLayer.kernel_size_nd")

    @kernel_size.setter
    def kernel_size(self, value: Any) -> None:
        call(self._handle, "IDeconvolutionLayer.kernel_size_nd=", value)

    @property
    def dilation_nd(self) -> Dims | Any:
        return call(self._handle, "IDeconvolutionLayer.dilation_nd")

    @dilation_nd.setter
    def dilation_nd(self, value: Any) -> None:
        call(self._handle, "IDeconvolutionLayer.dilation_nd=", value)

    @property
    def dilation(self) -> Dims | Any:
        return call(self._handle, "IDeconvolutionLayer.dilation_nd")

    @dilation.setter
    def dilation(self, value: Any) -> None:
        call(self._handle, "IDeconvolutionLayer.dilation_nd=", value)

    @property
    def num_output_maps(self) -> int:
        return call(self._handle, "IDeconvolutionLayer.num_output_maps")

    @num_output_maps.setter
    def num_output_maps(self, value: int) -> None:
        call(self._handle, "IDeconvolutionLayer.num_output_maps=", value)

    @property
    def num_groups(self) -> int:
        return call(self._handle, "IDeconvolutionLayer.num_groups")

    @num_groups.setter
    def num_groups(self, value: int) -> None:
        call(self._handle, "IDeconvolutionLayer.num_groups=", value)

    @property
    def kernel(self) -> Any:
        return call(self._handle, "IDeconvolutionLayer.kernel")

    @kernel.setter
    def kernel(self, value: Any) -> None:
        call(self._handle, "IDeconvolutionLayer.kernel=", value)

    @property
    def bias(self) -> Any:
        return call(self._handle, "IDeconvolutionLayer.bias")

    @bias.setter
    def bias(self, value: Any) -> None:
        call(self._handle, "IDeconvolutionLayer.bias=", value)


class IFullyConnectedLayer(ILayer):
    @property
    def kernel(self) -> Any:
        return call(self._handle, "IFullyConnectedLayer.kernel")

    @kernel.setter
    def kernel(self, value: Any) -> None:
        call(self._handle, "IFullyConnectedLayer.kernel=", value)

    @property
    def bias(self) -> Any:
        return call(self._handle, "IFullyConnectedLayer.bias")

    @bias.setter
    def bias(self, value: Any) -> None:
        call(self._handle, "IFullyConnectedLayer.bias=", value)

    @property
    def num_output_channels(self) -> int:
        return call(self._handle, "IFullyConnectedLayer.num_output_channels")

    @num_output_channels.setter
    def num_output_channels(self, value: int) -> None:
        call(self._handle, "IFullyConnectedLayer.num_output_channels=", value)


class IPoolingLayer(ILayer):
    @property
    def stride_nd(self) -> Dims | Any:
        return call(self._handle, "IPoolingLayer.stride_nd")

    @stride_nd.setter
    def stride_nd(self, value: Any) -> None:
        call(self._handle, "IPoolingLayer.stride_nd=", value)

    @property
    def stride(self) -> Dims | Any:
        return call(self._handle, "IPoolingLayer.stride_nd")

    @stride.setter
    def stride(self, value: Any) -> None:
        call(self._handle, "IPoolingLayer.stride_nd=", value)

    @property
    def pre_padding(self) -> Dims | Any:
        return call(self._handle, "IPoolingLayer.pre_padding")

    @pre_padding.setter
    def pre_padding(self, value: Any) -> None:
        call(self._handle, "IPoolingLayer.pre_padding=", value)

    @property
    def post_padding(self) -> Dims | Any:
        return call(self._handle, "IPoolingLayer.post_padding")

    @post_padding.setter
    def post_padding(self, value: Any) -> None:
        call(self._handle, "IPoolingLayer.post_padding=", value)

    @property
    def padding_nd(self) -> Dims | Any:
        return call(self._handle, "IPoolingLayer.padding_nd")

    @padding_nd.setter
    def padding_nd(self, value: Any) -> None:
        call(self._handle, "IPoolingLayer.padding_nd=", value)

    @property
    def padding(self) -> Dims | Any:
        return call(self._handle, "IPoolingLayer.padding_nd")

    @padding.setter
    def padding(self, value: Any) -> None:
        call(self._handle, "IPoolingLayer.padding_nd=", value)

    @property
    def padding_mode(self) -> enums.PaddingMode | Any:
        return call(self._handle, "IPoolingLayer.padding_mode")

    @padding_mode.setter
    def padding_mode(self, value: enums.PaddingMode) -> None:
        call(self._handle, "IPoolingLayer.padding_mode=", value)

    @property
    def type(self) -> enums.LayerType | Any:
        return call(self._handle, "IPoolingLayer.type")

    @type.setter
    def type(self, value: enums.LayerType) -> None:
        call(self._handle, "IPoolingLayer.type=", value)

    @property
    def window_size_nd(self) -> Dims | Any:
        return call(self._handle, "IPoolingLayer.window_size_nd")

    @window_size_nd.setter
    def window_size_nd(self, value: Any) -> None:
        call(self._handle, "IPoolingLayer.window_size_nd=", value)

    @property
    def window_size(self) -> Dims | Any:
        return call(self._handle, "IPoolingLayer.window_size_nd")

    @window_size.setter
    def window_size(self, value: Any) -> None:
        call(self._handle, "IPoolingLayer.window_size_nd=", value)

    @property
    def blend_factor(self) -> float | Any:
        return call(self._handle, "IPoolingLayer.blend_factor")

    @blend_factor.setter
    def blend_factor(self, value: float) -> None:
        call(self._handle, "IPoolingLayer.blend_factor=", value)

    @property
    def average_count_excludes_padding(self) -> bool:
        return call(self._handle, "IPoolingLayer.average_count_excludes_padding")

    @average_count_excludes_padding.setter
    def average_count_excludes_padding(self, value: bool) -> None:
        call(self._handle, "IPoolingLayer.average_count_excludes_padding=", value)


class ILRNLayer(ILayer):
    @property
    def window_size(self) -> int:
        return call(self._handle, "ILRNLayer.window_size")

    @window_size.setter
    def window_size(self, value: int) -> None:
        call(self._handle, "ILRNLayer.window_size=", value)

    @property
    def alpha(self) -> float | Any:
        return call(self._handle, "ILRNLayer.alpha")

    @alpha.setter
    def alpha(self, value: float) -> None:
        call(self._handle, "ILRNLayer.alpha=", value)

    @property
    def beta(self) -> float | Any:
        return call(self._handle, "ILRNLayer.beta")

    @beta.setter
    def beta(self, value: float) -> None:
        call(self._handle, "ILRNLayer.beta=", value)

    @property
    def k(self) -> float | Any:
        return call(self._handle, "ILRNLayer.k")

    @k.setter
    def k(self, value: float) -> None:
        call(self._handle, "ILRNLayer.k=", value)


class IPaddingLayer(ILayer):
    @property
    def pre_padding_nd(self) -> Dims | Any:
        return call(self._handle, "IPaddingLayer.pre_padding_nd")

    @pre_padding_nd.setter
    def pre_padding_nd(self, value: Any) -> None:
        call(self._handle, "IPaddingLayer.pre_padding_nd=", value)

    @property
    def pre_padding(self) -> Dims | Any:
        return call(self._handle, "IPaddingLayer.pre_padding_nd")

    @pre_padding.setter
    def pre_padding(self, value: Any) -> None:
        call(self._handle, "IPaddingLayer.pre_padding_nd=", value)

    @property
    def post_padding_nd(self) -> Dims | Any:
        return call(self._handle, "IPaddingLayer.post_padding_nd")

    @post_padding_nd.setter
    def post_padding_nd(self, value: Any) -> None:
        call(self._handle, "IPaddingLayer.post_padding_nd=", value)

    @property
    def post_padding(self) -> Dims | Any:
        return call(self._handle, "IPaddingLayer.post_padding_nd")

    @post_padding.setter
    def post_padding(self, value: Any) -> None:
        call(self._handle, "IPaddingLayer.post_padding_nd=", value)


class IResizeLayer(ILayer):
    @property
    def shape(self) -> Dims | Any:
        return call(self._handle, "IResizeLayer.shape")

    @shape.setter
    def shape(self, value: Any) -> None:
        call(self._handle, "IResizeLayer.shape=", value)

    @property
    def scales(self) -> Any:
        return call(self._handle, "IResizeLayer.scales")

    @scales.setter
    def scales(self, value: Any) -> None:
        call(self._handle, "IResizeLayer.scales=", value)

    @property
    def resize_mode(self) -> enums.InterpolationMode | Any:
        return call(self._handle, "IResizeLayer.resize_mode")

    @resize_mode.setter
    def resize_mode(self, value: enums.InterpolationMode) -> None:
        call(self._handle, "IResizeLayer.resize_mode=", value)

    @property
    def coordinate_transformation(self) -> enums.ResizeCoordinateTransformation | Any:
        return call(self._handle, "IResizeLayer.coordinate_transformation")

    @coordinate_transformation.setter
    def coordinate_transformation(self, value: enums.ResizeCoordinateTransformation) -> None:
        call(self._handle, "IResizeLayer.coordinate_transformation=", value)

    @property
    def selector_for_single_pixel(self) -> enums.ResizeSelector | Any:
        return call(self._handle, "IResizeLayer.selector_for_single_pixel")

    @selector_for_single_pixel.setter
    def selector_for_single_pixel(self, value: enums.ResizeSelector) -> None:
        call(self._handle, "IResizeLayer.selector_for_single_pixel=", value)

    @property
    def nearest_rounding(self) -> enums.ResizeRoundMode | Any:
        return call(self._handle, "IResizeLayer.nearest_rounding")

    @nearest_rounding.setter
    def nearest_rounding(self, value: enums.ResizeRoundMode) -> None:
        call(self._handle, "IResizeLayer.nearest_rounding=", value)

    @property
    def cubic_coeff(self) -> float | Any:
        return call(self._handle, "IResizeLayer.cubic_coeff")

    @cubic_coeff.setter
    def cubic_coeff(self, value: float) -> None:
        call(self._handle, "IResizeLayer.cubic_coeff=", value)

    @property
    def exclude_outside(self) -> bool:
        return call(self._handle, "IResizeLayer.exclude_outside")

    @exclude_outside.setter
    def exclude_outside(self, value: bool) -> None:
        call(self._handle, "IResizeLayer.exclude_outside=", value)

    @property
    def align_corners(self) -> bool:
        return call(self._handle, "IResizeLayer.align_corners")

    @align_corners.setter
    def align_corners(self, value: bool) -> None:
        call(self._handle, "IResizeLayer.align_corners=", value)


class IGridSampleLayer(ILayer):
    @property
    def interpolation_mode(self) -> enums.InterpolationMode | Any:
        return call(self._handle, "IGridSampleLayer.interpolation_mode")

    @interpolation_mode.setter
    def interpolation_mode(self, value: enums.InterpolationMode) -> None:
        call(self._handle, "IGridSampleLayer.interpolation_mode=", value)

    @property
    def align_corners(self) -> bool:
        return call(self._handle, "IGridSampleLayer.align_corners")

    @align_corners.setter
    def align_corners(self, value: bool) -> None:
        call(self._handle, "IGridSampleLayer.align_corners=", value)

    @property
    def sample_mode(self) -> enums.SampleMode | Any:
        return call(self._handle, "IGridSampleLayer.sample_mode")

    @sample_mode.setter
    def sample_mode(self, value: enums.SampleMode) -> None:
        call(self._handle, "IGridSampleLayer.sample_mode=", value)


class IConstantLayer(ILayer):
    @property
    def shape(self) -> Dims | Any:
        return call(self._handle, "IConstantLayer.shape")

    @shape.setter
    def shape(self, value: Any) -> None:
        call(self._handle, "IConstantLayer.shape=", value)

    @property
    def weights(self) -> Any:
        return call(self._handle, "IConstantLayer.weights")

    @weights.setter
    def weights(self, value: Any) -> None:
        call(self._handle, "IConstantLayer.weights=", value)


class IIdentityLayer(ILayer):
    pass


class ICastLayer(ILayer):
    @property
    def to_type(self) -> enums.DataType | Any:
        return call(self._handle, "ICastLayer.to_type")

    @to_type.setter
    def to_type(self, value: enums.DataType) -> None:
        call(self._handle, "ICastLayer.to_type=", value)


class IShapeLayer(ILayer):
    pass


class IConcatenationLayer(ILayer):
    @property
    def axis(self) -> int:
        return call(self._handle, "IConcatenationLayer.axis")

    @axis.setter
    def axis(self, value: int) -> None:
        call(self._handle, "IConcatenationLayer.axis=", value)


class IShuffleLayer(ILayer):
    @property
    def first_transpose(self) -> Any:
        return call(self._handle, "IShuffleLayer.first_transpose")

    @first_transpose.setter
    def first_transpose(self, value: Any) -> None:
        call(self._handle, "IShuffleLayer.first_transpose=", value)

    @property
    def reshape_dims(self) -> Dims | Any:
        return call(self._handle, "IShuffleLayer.reshape_dims")

    @reshape_dims.setter
    def reshape_dims(self, value: Any) -> None:
        call(self._handle, "IShuffleLayer.reshape_dims=", value)

    @property
    def second_transpose(self) -> Any:
        return call(self._handle, "IShuffleLayer.second_transpose")

    @second_transpose.setter
    def second_transpose(self, value: Any) -> None:
        call(self._handle, "IShuffleLayer.second_transpose=", value)

    @property
    def zero_is_placeholder(self) -> bool:
        return call(self._handle, "IShuffleLayer.zero_is_placeholder")

    @zero_is_placeholder.setter
    def zero_is_placeholder(self, value: bool) -> None:
        call(self._handle, "IShuffleLayer.zero_is_placeholder=", value)


class ISliceLayer(ILayer):
    @property
    def start(self) -> Dims | Any:
        return call(self._handle, "ISliceLayer.start")

    @start.setter
    def start(self, value: Any) -> None:
        call(self._handle, "ISliceLayer.start=", value)

    @property
    def shape(self) -> Dims | Any:
        return call(self._handle, "ISliceLayer.shape")

    @shape.setter
    def shape(self, value: Any) -> None:
        call(self._handle, "ISliceLayer.shape=", value)

    @property
    def stride(self) -> Dims | Any:
        return call(self._handle, "ISliceLayer.stride")

    @stride.setter
    def stride(self, value: Any) -> None:
        call(self._handle, "ISliceLayer.stride=", value)

    @property
    def axes(self) -> Dims | Any:
        return call(self._handle, "ISliceLayer.axes")

    @axes.setter
    def axes(self, value: Any) -> None:
        call(self._handle, "ISliceLayer.axes=", value)

    @property
    def mode(self) -> enums.SampleMode | Any:
        return call(self._handle, "ISliceLayer.mode")

    @mode.setter
    def mode(self, value: enums.SampleMode) -> None:
        call(self._handle, "ISliceLayer.mode=", value)


class ISqueezeLayer(ILayer):
    pass


class IUnsqueezeLayer(ILayer):
    pass


class IReverseSequenceLayer(ILayer):
    @property
    def batch_axis(self) -> int:
        return call(self._handle, "IReverseSequenceLayer.batch_axis")

    @batch_axis.setter
    def batch_axis(self, value: int) -> None:
        call(self._handle, "IReverseSequenceLayer.batch_axis=", value)

    @property
    def sequence_axis(self) -> int:
        return call(self._handle, "IReverseSequenceLayer.sequence_axis")

    @sequence_axis.setter
    def sequence_axis(self, value: int) -> None:
        call(self._handle, "IReverseSequenceLayer.sequence_axis=", value)


class IGatherLayer(ILayer):
    @property
    def axis(self) -> int:
        return call(self._handle, "IGatherLayer.axis")

    @axis.setter
    def axis(self, value: int) -> None:
        call(self._handle, "IGatherLayer.axis=", value)

    @property
    def mode(self) -> enums.GatherMode | Any:
        return call(self._handle, "IGatherLayer.mode")

    @mode.setter
    def mode(self, value: enums.GatherMode) -> None:
        call(self._handle, "IGatherLayer.mode=", value)

    @property
    def num_elementwise_dims(self) -> int:
        return call(self._handle, "IGatherLayer.num_elementwise_dims")

    @num_elementwise_dims.setter
    def num_elementwise_dims(self, value: int) -> None:
        call(self._handle, "IGatherLayer.num_elementwise_dims=", value)


class IScatterLayer(ILayer):
    @property
    def axis(self) -> int:
        return call(self._handle, "IScatterLayer.axis")

    @axis.setter
    def axis(self, value: int) -> None:
        call(self._handle, "IScatterLayer.axis=", value)

    @property
    def mode(self) -> enums.ScatterMode | Any:
        return call(self._handle, "IScatterLayer.mode")

    @mode.setter
    def mode(self, value: enums.ScatterMode) -> None:
        call(self._handle, "IScatterLayer.mode=", value)


class IOneHotLayer(ILayer):
    @property
    def axis(self) -> int:
        return call(self._handle, "IOneHotLayer.axis")

    @axis.setter
    def axis(self, value: int) -> None:
        call(self._handle, "IOneHotLayer.axis=", value)


class ITopKLayer(ILayer):
    @property
    def op(self) -> enums.TopKOperation | Any:
        return call(self._handle, "ITopKLayer.op")

    @op.setter
    def op(self, value: enums.TopKOperation) -> None:
        call(self._handle, "ITopKLayer.op=", value)

    @property
    def k(self) -> int:
        return call(self._handle, "ITopKLayer.k")

    @k.setter
    def k(self, value: int) -> None:
        call(self._handle, "ITopKLayer.k=", value)

    @property
    def axes(self) -> int:
        return call(self._handle, "ITopKLayer.axes")

    @axes.setter
    def axes(self, value: int) -> None:
        call(self._handle, "ITopKLayer.axes=", value)

    @property
    def indices_type(self) -> enums.DataType | Any:
        return call(self._handle, "ITopKLayer.indices_type")

    @indices_type.setter
    def indices_type(self, value: enums.DataType) -> None:
        call(self._handle, "ITopKLayer.indices_type=", value)


class INonZeroLayer(ILayer):
    @property
    def indices_type(self) -> enums.DataType | Any:
        return call(self._handle, "INonZeroLayer.indices_type")

    @indices_type.setter
    def indices_type(self, value: enums.DataType) -> None:
        call(self._handle, "INonZeroLayer.indices_type=", value)


class INMSLayer(ILayer):
    @property
    def bounding_box_format(self) -> enums.BoundingBoxFormat | Any:
        return call(self._handle, "INMSLayer.bounding_box_format")

    @bounding_box_format.setter
    def bounding_box_format(self, value: enums.BoundingBoxFormat) -> None:
        call(self._handle, "INMSLayer.bounding_box_format=", value)

    @property
    def topk_box_limit(self) -> int:
        return call(self._handle, "INMSLayer.topk_box_limit")

    @topk_box_limit.setter
    def topk_box_limit(self, value: int) -> None:
        call(self._handle, "INMSLayer.topk_box_limit=", value)

    @property
    def indices_type(self) -> enums.DataType | Any:
        return call(self._handle, "INMSLayer.indices_type")

    @indices_type.setter
    def indices_type(self, value: enums.DataType) -> None:
        call(self._handle, "INMSLayer.indices_type=", value)


class IQuantizeLayer(ILayer):
    @property
    def axis(self) -> int:
        return call(self._handle, "IQuantizeLayer.axis")

    @axis.setter
    def axis(self, value: int) -> None:
        call(self._handle, "IQuantizeLayer.axis=", value)

    @property
    def block_shape(self) -> Dims | Any:
        return call(self._handle, "IQuantizeLayer.block_shape")

    @block_shape.setter
    def block_shape(self, value: Any) -> None:
        call(self._handle, "IQuantizeLayer.block_shape=", value)

    @property
    def to_type(self) -> enums.DataType | Any:
        return call(self._handle, "IQuantizeLayer.to_type")

    @to_type.setter
    def to_type(self, value: enums.DataType) -> None:
        call(self._handle, "IQuantizeLayer.to_type=", value)


class IDequantizeLayer(ILayer):
    @property
    def axis(self) -> int:
        return call(self._handle, "IDequantizeLayer.axis")

    @axis.setter
    def axis(self, value: int) -> None:
        call(self._handle, "IDequantizeLayer.axis=", value)

    @property
    def block_shape(self) -> Dims | Any:
        return call(self._handle, "IDequantizeLayer.block_shape")

    @block_shape.setter
    def block_shape(self, value: Any) -> None:
        call(self._handle, "IDequantizeLayer.block_shape=", value)

    @property
    def to_type(self) -> enums.DataType | Any:
        return call(self._handle, "IDequantizeLayer.to_type")

    @to_type.setter
    def to_type(self, value: enums.DataType) -> None:
        call(self._handle, "IDequantizeLayer.to_type=", value)


class IDynamicQuantizeLayer(ILayer):
    @property
    def axis(self) -> int:
        return call(self._handle, "IDynamicQuantizeLayer.axis")

    @axis.setter
    def axis(self, value: int) -> None:
        call(self._handle, "IDynamicQuantizeLayer.axis=", value)

    @property
    def block_shape(self) -> Dims | Any:
        return call(self._handle, "IDynamicQuantizeLayer.block_shape")

    @block_shape.setter
    def block_shape(self, value: Any) -> None:
        call(self._handle, "IDynamicQuantizeLayer.block_shape=", value)

    @property
    def block_size(self) -> int:
        return call(self._handle, "IDynamicQuantizeLayer.block_size")

    @block_size.setter
    def block_size(self, value: int) -> None:
        call(self._handle, "IDynamicQuantizeLayer.block_size=", value)

    @property
    def to_type(self) -> enums.DataType | Any:
        return call(self._handle, "IDynamicQuantizeLayer.to_type")

    @to_type.setter
    def to_type(self, value: enums.DataType) -> None:
        call(self._handle, "IDynamicQuantizeLayer.to_type=", value)

    @property
    def scale_type(self) -> enums.DataType | Any:
        return call(self._handle, "IDynamicQuantizeLayer.scale_type")

    @scale_type.setter
    def scale_type(self, value: enums.DataType) -> None:
        call(self._handle, "IDynamicQuantizeLayer.scale_type=", value)


class ILoop(Handle):
    @property
    def name(self) -> str | Any:
        return call(self._handle, "ILoop.name")

    @name.setter
    def name(self, value: Any) -> None:
        call(self._handle, "ILoop.name=", value)

    def add_trip_limit(self, tensor: ITensor, kind: enums.TripLimit) -> ITripLimitLayer | Any:
        return call(self._handle, "ILoop.add_trip_limit", tensor, kind)

    def add_recurrence(self, initial_value: ITensor) -> IRecurrenceLayer | Any:
        return call(self._handle, "ILoop.add_recurrence", initial_value)

    def add_iterator(self, tensor: ITensor, axis: int = 0, reverse: bool = False) -> IIteratorLayer | Any:
        return call(self._handle, "ILoop.add_iterator", tensor, axis, reverse)

    def add_loop_output(self, tensor: ITensor, kind: enums.LoopOutput, axis: int = 0) -> ILoopOutputLayer | Any:
        return call(self._handle, "ILoop.add_loop_output", tensor, kind, axis)


class ILoopBoundaryLayer(ILayer):
    @property
    def loop(self) -> ILoop | Any:
        return call(self._handle, "ILoopBoundaryLayer.loop")


class ITripLimitLayer(ILoopBoundaryLayer):
    @property
    def kind(self) -> enums.TripLimit | Any:
        return call(self._handle, "ITripLimitLayer.kind")


class IRecurrenceLayer(ILoopBoundaryLayer):
    pass


class IIteratorLayer(ILoopBoundaryLayer):
    @property
    def axis(self) -> int:
        return call(self._handle, "IIteratorLayer.axis")

    @axis.setter
    def axis(self, value: int) -> None:
        call(self._handle, "IIteratorLayer.axis=", value)

    @property
    def reverse(self) -> bool:
        return call(self._handle, "IIteratorLayer.reverse")

    @reverse.setter
    def reverse(self, value: bool) -> None:
        call(self._handle, "IIteratorLayer.reverse=", value)


class ILoopOutputLayer(ILoopBoundaryLayer):
    @property
    def kind(self) -> enums.LoopOutput | Any:
        return call(self._handle, "ILoopOutputLayer.kind")

    @property
    def axis(self) -> int:
        return call(self._handle, "ILoopOutputLayer.axis")

    @axis.setter
    def axis(self, value: int) -> None:
        call(self._handle, "ILoopOutputLayer.axis=", value)


class IIfConditional(Handle):
    @property
    def name(self) -> str | Any:
        return call(self._handle, "IIfConditional.name")

    @name.setter
    def name(self, value: Any) -> None:
        call(self._handle, "IIfConditional.name=", value)

    def set_condition(self, condition: ITensor) -> IConditionLayer | Any:
        return call(self._handle, "IIfConditional.set_condition", condition)

    def add_input(self, input: ITensor) -> IIfConditionalInputLayer | Any:
        return call(self._handle, "IIfConditional.add_input", input)

    def add_output(self, true_subgraph_output: ITensor, false_subgraph_output: ITensor) -> IIfConditionalOutputLayer | Any:
        return call(self._handle, "IIfConditional.add_output", true_subgraph_output, false_subgraph_output)


class IIfConditionalBoundaryLayer(ILayer):
    @property
    def conditional(self) -> IIfConditional | Any:
        return call(self._handle, "IIfConditionalBoundaryLayer.conditional")


class IConditionLayer(IIfConditionalBoundaryLayer):
    pass


class IIfConditionalInputLayer(IIfConditionalBoundaryLayer):
    pass


class IIfConditionalOutputLayer(IIfConditionalBoundaryLayer):
    pass


class IAssertionLayer(ILayer):
    @property
    def message(self) -> str | Any:
        return call(self._handle, "IAssertionLayer.message")

    @message.setter
    def message(self, value: Any) -> None:
        call(self._handle, "IAssertionLayer.message=", value)


class IDistCollectiveLayer(ILayer):
    pass


class IRNNv2Layer(ILayer):
    @property
    def num_layers(self) -> int:
        return call(self._handle, "IRNNv2Layer.num_layers")

    @property
    def hidden_size(self) -> int:
        return call(self._handle, "IRNNv2Layer.hidden_size")

    @property
    def max_seq_length(self) -> int:
        return call(self._handle, "IRNNv2Layer.max_seq_length")

    @property
    def data_length(self) -> int:
        return call(self._handle, "IRNNv2Layer.data_length")

    @property
    def op(self) -> enums.RNNOperation | Any:
        return call(self._handle, "IRNNv2Layer.op")

    @op.setter
    def op(self, value: enums.RNNOperation) -> None:
        call(self._handle, "IRNNv2Layer.op=", value)

    @property
    def input_mode(self) -> enums.RNNInputMode | Any:
        return call(self._handle, "IRNNv2Layer.input_mode")

    @input_mode.setter
    def input_mode(self, value: enums.RNNInputMode) -> None:
        call(self._handle, "IRNNv2Layer.input_mode=", value)

    @property
    def direction(self) -> enums.RNNDirection | Any:
        return call(self._handle, "IRNNv2Layer.direction")

    @direction.setter
    def direction(self, value: enums.RNNDirection) -> None:
        call(self._handle, "IRNNv2Layer.direction=", value)

    @property
    def hidden_state(self) -> ITensor | Any:
        return call(self._handle, "IRNNv2Layer.hidden_state")

    @hidden_state.setter
    def hidden_state(self, value: ITensor) -> None:
        call(self._handle, "IRNNv2Layer.hidden_state=", value)

    @property
    def cell_state(self) -> ITensor | Any:
        return call(self._handle, "IRNNv2Layer.cell_state")

    @cell_state.setter
    def cell_state(self, value: ITensor) -> None:
        call(self._handle, "IRNNv2Layer.cell_state=", value)

    @property
    def seq_lengths(self) -> ITensor | Any:
        return call(self._handle, "IRNNv2Layer.seq_lengths")

    @seq_lengths.setter
    def seq_lengths(self, value: ITensor) -> None:
        call(self._handle, "IRNNv2Layer.seq_lengths=", value)

    def set_weights_for_gate(self, layer_index: int, gate: enums.RNNGateType, is_w: bool, weights: Any) -> None:
        return call(self._handle, "IRNNv2Layer.set_weights_for_gate", layer_index, gate, is_w, weights)

    def set_bias_for_gate(self, layer_index: int, gate: enums.RNNGateType, is_w: bool, bias: Any) -> None:
        return call(self._handle, "IRNNv2Layer.set_bias_for_gate", layer_index, gate, is_w, bias)

    def get_weights_for_gate(self, layer_index: int, gate: enums.RNNGateType, is_w: bool) -> Any:
        return call(self._handle, "IRNNv2Layer.get_weights_for_gate", layer_index, gate, is_w)

    def get_bias_for_gate(self, layer_index: int, gate: enums.RNNGateType, is_w: bool) -> Any:
        return call(self._handle, "IRNNv2Layer.get_bias_for_gate", layer_index, gate, is_w)


class IAttention(Handle):
    @property
    def name(self) -> str | Any:
        return call(self._handle, "IAttention.name")

    @name.setter
    def name(self, value: Any) -> None:
        call(self._handle, "IAttention.name=", value)

    @property
    def metadata(self) -> str | Any:
        return call(self._handle, "IAttention.metadata")

    @metadata.setter
    def metadata(self, value: Any) -> None:
        call(self._handle, "IAttention.metadata=", value)

    @property
    def num_ranks(self) -> int:
        return call(self._handle, "IAttention.num_ranks")

    @num_ranks.setter
    def num_ranks(self, value: int) -> None:
        call(self._handle, "IAttention.num_ranks=", value)

    @property
    def num_inputs(self) -> int:
        return call(self._handle, "IAttention.num_inputs")

    def get_input(self, index: int) -> ITensor | Any:
        return call(self._handle, "IAttention.get_input", index)

    def set_input(self, index: int, tensor: ITensor) -> bool:
        return call(self._handle, "IAttention.set_input", index, tensor)

    @property
    def norm_op(self) -> enums.AttentionNormalizationOp | Any:
        return call(self._handle, "IAttention.norm_op")

    @norm_op.setter
    def norm_op(self, value: enums.AttentionNormalizationOp) -> None:
        call(self._handle, "IAttention.norm_op=", value)

    @property
    def causal_kind(self) -> enums.CausalMaskKind | Any:
        return call(self._handle, "IAttention.causal_kind")

    @causal_kind.setter
    def causal_kind(self, value: enums.CausalMaskKind) -> None:
        call(self._handle, "IAttention.causal_kind=", value)

    @property
    def causal(self) -> bool:
        return call(self._handle, "IAttention.causal")

    @causal.setter
    def causal(self, value: bool) -> None:
        call(self._handle, "IAttention.causal=", value)

    @property
    def decomposable(self) -> bool:
        return call(self._handle, "IAttention.decomposable")

    @decomposable.setter
    def decomposable(self, value: bool) -> None:
        call(self._handle, "IAttention.decomposable=", value)

    @property
    def query_form(self) -> enums.AttentionIOForm | Any:
        return call(self._handle, "IAttention.query_form")

    @query_form.setter
    def query_form(self, value: enums.AttentionIOForm) -> None:
        call(self._handle, "IAttention.query_form=", value)

    @property
    def key_value_form(self) -> enums.AttentionIOForm | Any:
        return call(self._handle, "IAttention.key_value_form")

    @key_value_form.setter
    def key_value_form(self, value: enums.AttentionIOForm) -> None:
        call(self._handle, "IAttention.key_value_form=", value)

    @property
    def normalization_quantize_to_type(self) -> enums.DataType | Any:
        return call(self._handle, "IAttention.normalization_quantize_to_type")

    @normalization_quantize_to_type.setter
    def normalization_quantize_to_type(self, value: enums.DataType) -> None:
        call(self._handle, "IAttention.normalization_quantize_to_type=", value)

    @property
    def mask(self) -> ITensor | Any:
        return call(self._handle, "IAttention.mask")

    @mask.setter
    def mask(self, value: ITensor) -> None:
        call(self._handle, "IAttention.mask=", value)

    @property
    def normalization_quantize_scale(self) -> ITensor | Any:
        return call(self._handle, "IAttention.normalization_quantize_scale")

    @normalization_quantize_scale.setter
    def normalization_quantize_scale(self, value: ITensor) -> None:
        call(self._handle, "IAttention.normalization_quantize_scale=", value)

    @property
    def query_lengths(self) -> ITensor | Any:
        return call(self._handle, "IAttention.query_lengths")

    @query_lengths.setter
    def query_lengths(self, value: ITensor | None) -> None:
        call(self._handle, "IAttention.query_lengths=", value)

    @property
    def key_value_lengths(self) -> ITensor | Any:
        return call(self._handle, "IAttention.key_value_lengths")

    @key_value_lengths.setter
    def key_value_lengths(self, value: ITensor | None) -> None:
        call(self._handle, "IAttention.key_value_lengths=", value)

    @property
    def num_outputs(self) -> int:
        return call(self._handle, "IAttention.num_outputs")

    def get_output(self, index: int) -> ITensor | Any:
        return call(self._handle, "IAttention.get_output", index)


class IAttentionBoundaryLayer(ILayer):
    @property
    def attention(self) -> IAttention | Any:
        return call(self._handle, "IAttentionBoundaryLayer.attention")


class IAttentionInputLayer(IAttentionBoundaryLayer):
    pass


class IAttentionOutputLayer(IAttentionBoundaryLayer):
    pass


class IRotaryEmbeddingLayer(ILayer):
    @property
    def interleaved(self) -> bool:
        return call(self._handle, "IRotaryEmbeddingLayer.interleaved")

    @interleaved.setter
    def interleaved(self, value: bool) -> None:
        call(self._handle, "IRotaryEmbeddingLayer.interleaved=", value)

    @property
    def rotary_embedding_dim(self) -> int:
        return call(self._handle, "IRotaryEmbeddingLayer.rotary_embedding_dim")

    @rotary_embedding_dim.setter
    def rotary_embedding_dim(self, value: int) -> None:
        call(self._handle, "IRotaryEmbeddingLayer.rotary_embedding_dim=", value)


class IKVCacheUpdateLayer(ILayer):
    @property
    def cache_mode(self) -> enums.KVCacheMode | Any:
        return call(self._handle, "IKVCacheUpdateLayer.cache_mode")

    @cache_mode.setter
    def cache_mode(self, value: enums.KVCacheMode) -> None:
        call(self._handle, "IKVCacheUpdateLayer.cache_mode=", value)

    @property
    def update_form(self) -> enums.AttentionIOForm | Any:
        return call(self._handle, "IKVCacheUpdateLayer.update_form")

    @update_form.setter
    def update_form(self, value: enums.AttentionIOForm) -> None:
        call(self._handle, "IKVCacheUpdateLayer.update_form=", value)

    @property
    def update_lengths(self) -> ITensor | Any:
        return call(self._handle, "IKVCacheUpdateLayer.update_lengths")

    @update_lengths.setter
    def update_lengths(self, value: ITensor | None) -> None:
        call(self._handle, "IKVCacheUpdateLayer.update_lengths=", value)


class IMoELayer(ILayer):
    def set_gated_weights(self, fc_gate_weights: ITensor, fc_up_weights: ITensor, fc_down_weights: ITensor, activation_type: enums.MoEActType) -> None:
        return call(self._handle, "IMoELayer.set_gated_weights", fc_gate_weights, fc_up_weights, fc_down_weights, activation_type)

    def set_gated_biases(self, fc_gate_biases: ITensor, fc_up_biases: ITensor, fc_down_biases: ITensor) -> None:
        return call(self._handle, "IMoELayer.set_gated_biases", fc_gate_biases, fc_up_biases, fc_down_biases)

    def set_quantization_static(self, fc_down_activation_scale: ITensor, data_type: enums.DataType) -> None:
        return call(self._handle, "IMoELayer.set_quantization_static", fc_down_activation_scale, data_type)

    def set_quantization_dynamic_dbl_q(self, fc_down_activation_dbl_q_scale: ITensor, data_type: enums.DataType, block_shape: Any, dyn_q_output_scale_type: enums.DataType) -> None:
        return call(self._handle, "IMoELayer.set_quantization_dynamic_dbl_q", fc_down_activation_dbl_q_scale, data_type, block_shape, dyn_q_output_scale_type)

    def set_swiglu_params(self, limit: float, alpha: float, beta: float) -> None:
        return call(self._handle, "IMoELayer.set_swiglu_params", limit, alpha, beta)

    @property
    def activation_type(self) -> enums.MoEActType | Any:
        return call(self._handle, "IMoELayer.activation_type")

    @activation_type.setter
    def activation_type(self, value: enums.MoEActType) -> None:
        call(self._handle, "IMoELayer.activation_type=", value)

    @property
    def quantization_to_type(self) -> enums.DataType | Any:
        return call(self._handle, "IMoELayer.quantization_to_type")

    @quantization_to_type.setter
    def quantization_to_type(self, value: enums.DataType) -> None:
        call(self._handle, "IMoELayer.quantization_to_type=", value)

    @property
    def quantization_block_shape(self) -> Dims | Any:
        return call(self._handle, "IMoELayer.quantization_block_shape")

    @quantization_block_shape.setter
    def quantization_block_shape(self, value: Any) -> None:
        call(self._handle, "IMoELayer.quantization_block_shape=", value)

    @property
    def dyn_q_output_scale_type(self) -> enums.DataType | Any:
        return call(self._handle, "IMoELayer.dyn_q_output_scale_type")

    @dyn_q_output_scale_type.setter
    def dyn_q_output_scale_type(self, value: enums.DataType) -> None:
        call(self._handle, "IMoELayer.dyn_q_output_scale_type=", value)

    @property
    def swiglu_param_limit(self) -> float | Any:
        return call(self._handle, "IMoELayer.swiglu_param_limit")

    @swiglu_param_limit.setter
    def swiglu_param_limit(self, value: float) -> None:
        call(self._handle, "IMoELayer.swiglu_param_limit=", value)

    @property
    def swiglu_param_alpha(self) -> float | Any:
        return call(self._handle, "IMoELayer.swiglu_param_alpha")

    @swiglu_param_alpha.setter
    def swiglu_param_alpha(self, value: float) -> None:
        call(self._handle, "IMoELayer.swiglu_param_alpha=", value)

    @property
    def swiglu_param_beta(self) -> float | Any:
        return call(self._handle, "IMoELayer.swiglu_param_beta")

    @swiglu_param_beta.setter
    def swiglu_param_beta(self, value: float) -> None:
        call(self._handle, "IMoELayer.swiglu_param_beta=", value)


class IPluginV2Layer(ILayer):
    @property
    def plugin(self) -> Any:
        return call(self._handle, "IPluginV2Layer.plugin")


class IPluginV3Layer(ILayer):
    @property
    def plugin(self) -> Any:
        return call(self._handle, "IPluginV3Layer.plugin")


class IOptimizationProfile(_extras.IOptimizationProfile):
    def get_shape(self, input: Any) -> Any:
        return call(self._handle, "IOptimizationProfile.get_shape", input)

    def get_shape_input(self, input: Any) -> Any:
        return call(self._handle, "IOptimizationProfile.get_shape_input", input)

    @property
    def extra_memory_target(self) -> float | Any:
        return call(self._handle, "IOptimizationProfile.extra_memory_target")

    @extra_memory_target.setter
    def extra_memory_target(self, value: float) -> None:
        call(self._handle, "IOptimizationProfile.extra_memory_target=", value)


class ITimingCache(_extras.ITimingCache):
    def serialize(self) -> Any:
        return call(self._handle, "ITimingCache.serialize")

    def combine(self, input_cache: ITimingCache, ignore_mismatch: bool = False) -> bool:
        return call(self._handle, "ITimingCache.combine", input_cache, ignore_mismatch)

    def reset(self) -> bool:
        return call(self._handle, "ITimingCache.reset")


class IBuilderConfig(Handle):
    @property
    def flags(self) -> int:
        return call(self._handle, "IBuilderConfig.flags")

    @flags.setter
    def flags(self, value: int) -> None:
        call(self._handle, "IBuilderConfig.flags=", value)

    def set_flag(self, flag: enums.BuilderFlag) -> None:
        return call(self._handle, "IBuilderConfig.set_flag", flag)

    def clear_flag(self, flag: enums.BuilderFlag) -> None:
        return call(self._handle, "IBuilderConfig.clear_flag", flag)

    def get_flag(self, flag: enums.BuilderFlag) -> bool:
        return call(self._handle, "IBuilderConfig.get_flag", flag)

    @property
    def quantization_flags(self) -> int:
        return call(self._handle, "IBuilderConfig.quantization_flags")

    @quantization_flags.setter
    def quantization_flags(self, value: int) -> None:
        call(self._handle, "IBuilderConfig.quantization_flags=", value)

    def set_quantization_flag(self, flag: enums.QuantizationFlag) -> None:
        return call(self._handle, "IBuilderConfig.set_quantization_flag", flag)

    def clear_quantization_flag(self, flag: enums.QuantizationFlag) -> None:
        return call(self._handle, "IBuilderConfig.clear_quantization_flag", flag)

    def get_quantization_flag(self, flag: enums.QuantizationFlag) -> bool:
        return call(self._handle, "IBuilderConfig.get_quantization_flag", flag)

    def reset(self) -> None:
        return call(self._handle, "IBuilderConfig.reset")

    @property
    def builder_optimization_level(self) -> int:
        return call(self._handle, "IBuilderConfig.builder_optimization_level")

    @builder_optimization_level.setter
    def builder_optimization_level(self, value: int) -> None:
        call(self._handle, "IBuilderConfig.builder_optimization_level=", value)

    @property
    def max_aux_streams(self) -> int:
        return call(self._handle, "IBuilderConfig.max_aux_streams")

    @max_aux_streams.setter
    def max_aux_streams(self, value: int) -> None:
        call(self._handle, "IBuilderConfig.max_aux_streams=", value)

    @property
    def hardware_compatibility_level(self) -> enums.HardwareCompatibilityLevel | Any:
        return call(self._handle, "IBuilderConfig.hardware_compatibility_level")

    @hardware_compatibility_level.setter
    def hardware_compatibility_level(self, value: enums.HardwareCompatibilityLevel) -> None:
        call(self._handle, "IBuilderConfig.hardware_compatibility_level=", value)

    @property
    def engine_capability(self) -> enums.EngineCapability | Any:
        return call(self._handle, "IBuilderConfig.engine_capability")

    @engine_capability.setter
    def engine_capability(self, value: enums.EngineCapability) -> None:
        call(self._handle, "IBuilderConfig.engine_capability=", value)

    @property
    def progress_monitor(self) -> Any:
        return call(self._handle, "IBuilderConfig.progress_monitor")

    @progress_monitor.setter
    def progress_monitor(self, value: Any) -> None:
        call(self._handle, "IBuilderConfig.progress_monitor=", value)

    @property
    def int8_calibrator(self) -> Any:
        return call(self._handle, "IBuilderConfig.int8_calibrator")

    @int8_calibrator.setter
    def int8_calibrator(self, value: Any) -> None:
        call(self._handle, "IBuilderConfig.int8_calibrator=", value)

    @property
    def profiling_verbosity(self) -> enums.ProfilingVerbosity | Any:
        return call(self._handle, "IBuilderConfig.profiling_verbosity")

    @profiling_verbosity.setter
    def profiling_verbosity(self, value: enums.ProfilingVerbosity) -> None:
        call(self._handle, "IBuilderConfig.profiling_verbosity=", value)

    @property
    def runtime_platform(self) -> enums.RuntimePlatform | Any:
        return call(self._handle, "IBuilderConfig.runtime_platform")

    @runtime_platform.setter
    def runtime_platform(self, value: enums.RuntimePlatform) -> None:
        call(self._handle, "IBuilderConfig.runtime_platform=", value)

    @property
    def max_workspace_size(self) -> int:
        return call(self._handle, "IBuilderConfig.max_workspace_size")

    @max_workspace_size.setter
    def max_workspace_size(self, value: int) -> None:
        call(self._handle, "IBuilderConfig.max_workspace_size=", value)

    def set_memory_pool_limit(self, pool: enums.MemoryPoolType, pool_size: int) -> None:
        return call(self._handle, "IBuilderConfig.set_memory_pool_limit", pool, pool_size)

    def get_memory_pool_limit(self, pool: enums.MemoryPoolType) -> int:
        return call(self._handle, "IBuilderConfig.get_memory_pool_limit", pool)

    def add_optimization_profile(self, profile: IOptimizationProfile | None) -> int:
        return call(self._handle, "IBuilderConfig.add_optimization_profile", profile)

    @property
    def num_optimization_profiles(self) -> int:
        return call(self._handle, "IBuilderConfig.num_optimization_profiles")

    def set_calibration_profile(self, profile: IOptimizationProfile | None) -> bool:
        return call(self._handle, "IBuilderConfig.set_calibration_profile", profile)

    def get_calibration_profile(self) -> IOptimizationProfile | Any:
        return call(self._handle, "IBuilderConfig.get_calibration_profile")

    def create_timing_cache(self, serialized_timing_cache: Any) -> ITimingCache | Any:
        return call(self._handle, "IBuilderConfig.create_timing_cache", serialized_timing_cache)

    def set_timing_cache(self, cache: ITimingCache, ignore_mismatch: bool = False) -> bool:
        return call(self._handle, "IBuilderConfig.set_timing_cache", cache, ignore_mismatch)

    def get_timing_cache(self) -> ITimingCache | Any:
        return call(self._handle, "IBuilderConfig.get_timing_cache")

    def set_tactic_sources(self, tactic_sources: int) -> bool:
        return call(self._handle, "IBuilderConfig.set_tactic_sources", tactic_sources)

    def get_tactic_sources(self) -> int:
        return call(self._handle, "IBuilderConfig.get_tactic_sources")

    def set_preview_feature(self, feature: enums.PreviewFeature, enable: bool) -> None:
        return call(self._handle, "IBuilderConfig.set_preview_feature", feature, enable)

    def get_preview_feature(self, feature: enums.PreviewFeature) -> bool:
        return call(self._handle, "IBuilderConfig.get_preview_feature", feature)

    @property
    def default_device_type(self) -> enums.DeviceType | Any:
        return call(self._handle, "IBuilderConfig.default_device_type")

    @default_device_type.setter
    def default_device_type(self, value: enums.DeviceType) -> None:
        call(self._handle, "IBuilderConfig.default_device_type=", value)

    @property
    def DLA_core(self) -> int:
        return call(self._handle, "IBuilderConfig.DLA_core")

    @DLA_core.setter
    def DLA_core(self, value: int) -> None:
        call(self._handle, "IBuilderConfig.DLA_core=", value)

    def set_device_type(self, layer: ILayer | None, device_type: enums.DeviceType) -> None:
        return call(self._handle, "IBuilderConfig.set_device_type", layer, device_type)

    def get_device_type(self, layer: ILayer | None) -> enums.DeviceType | Any:
        return call(self._handle, "IBuilderConfig.get_device_type", layer)

    def is_device_type_set(self, layer: ILayer | None) -> bool:
        return call(self._handle, "IBuilderConfig.is_device_type_set", layer)

    def reset_device_type(self, layer: ILayer | None) -> None:
        return call(self._handle, "IBuilderConfig.reset_device_type", layer)

    def can_run_on_DLA(self, layer: ILayer | None) -> bool:
        return call(self._handle, "IBuilderConfig.can_run_on_DLA", layer)

    @property
    def avg_timing_iterations(self) -> int:
        return call(self._handle, "IBuilderConfig.avg_timing_iterations")

    @avg_timing_iterations.setter
    def avg_timing_iterations(self, value: int) -> None:
        call(self._handle, "IBuilderConfig.avg_timing_iterations=", value)

    @property
    def min_timing_iterations(self) -> int:
        return call(self._handle, "IBuilderConfig.min_timing_iterations")

    @min_timing_iterations.setter
    def min_timing_iterations(self, value: int) -> None:
        call(self._handle, "IBuilderConfig.min_timing_iterations=", value)

    @property
    def max_num_tactics(self) -> int:
        return call(self._handle, "IBuilderConfig.max_num_tactics")

    @max_num_tactics.setter
    def max_num_tactics(self, value: int) -> None:
        call(self._handle, "IBuilderConfig.max_num_tactics=", value)

    @property
    def tiling_optimization_level(self) -> enums.TilingOptimizationLevel | Any:
        return call(self._handle, "IBuilderConfig.tiling_optimization_level")

    @tiling_optimization_level.setter
    def tiling_optimization_level(self, value: enums.TilingOptimizationLevel) -> None:
        call(self._handle, "IBuilderConfig.tiling_optimization_level=", value)

    @property
    def l2_limit_for_tiling(self) -> int:
        return call(self._handle, "IBuilderConfig.l2_limit_for_tiling")

    @l2_limit_for_tiling.setter
    def l2_limit_for_tiling(self, value: int) -> None:
        call(self._handle, "IBuilderConfig.l2_limit_for_tiling=", value)

    @property
    def profile_stream(self) -> int:
        return call(self._handle, "IBuilderConfig.profile_stream")

    @profile_stream.setter
    def profile_stream(self, value: Any) -> None:
        call(self._handle, "IBuilderConfig.profile_stream=", value)

    @property
    def algorithm_selector(self) -> Any:
        return call(self._handle, "IBuilderConfig.algorithm_selector")

    @algorithm_selector.setter
    def algorithm_selector(self, value: Any) -> None:
        call(self._handle, "IBuilderConfig.algorithm_selector=", value)

    @property
    def remote_auto_tuning_config(self) -> str | Any:
        return call(self._handle, "IBuilderConfig.remote_auto_tuning_config")

    @remote_auto_tuning_config.setter
    def remote_auto_tuning_config(self, value: Any) -> None:
        call(self._handle, "IBuilderConfig.remote_auto_tuning_config=", value)

    @property
    def build_route(self) -> str | Any:
        return call(self._handle, "IBuilderConfig.build_route")

    @build_route.setter
    def build_route(self, value: Any) -> None:
        call(self._handle, "IBuilderConfig.build_route=", value)

    @property
    def all_build_routes(self) -> str | Any:
        return call(self._handle, "IBuilderConfig.all_build_routes")

    @property
    def plugins_to_serialize(self) -> Any:
        return call(self._handle, "IBuilderConfig.plugins_to_serialize")

    @plugins_to_serialize.setter
    def plugins_to_serialize(self, value: Any) -> None:
        call(self._handle, "IBuilderConfig.plugins_to_serialize=", value)


class Builder(_extras.Builder):
    @property
    def error_recorder(self) -> Any:
        return call(self._handle, "Builder.error_recorder")

    @error_recorder.setter
    def error_recorder(self, value: Any) -> None:
        call(self._handle, "Builder.error_recorder=", value)

    @property
    def logger(self) -> Any:
        return call(self._handle, "Builder.logger")

    @property
    def max_threads(self) -> int:
        return call(self._handle, "Builder.max_threads")

    @max_threads.setter
    def max_threads(self, value: int) -> None:
        call(self._handle, "Builder.max_threads=", value)

    @property
    def gpu_allocator(self) -> Any:
        return call(self._handle, "Builder.gpu_allocator")

    @gpu_allocator.setter
    def gpu_allocator(self, value: Any) -> None:
        call(self._handle, "Builder.gpu_allocator=", value)

    @property
    def platform_has_fast_fp16(self) -> bool:
        return call(self._handle, "Builder.platform_has_fast_fp16")

    @property
    def platform_has_tf32(self) -> bool:
        return call(self._handle, "Builder.platform_has_tf32")

    @property
    def platform_has_fast_int8(self) -> bool:
        return call(self._handle, "Builder.platform_has_fast_int8")

    @property
    def num_DLA_cores(self) -> int:
        return call(self._handle, "Builder.num_DLA_cores")

    @property
    def max_DLA_batch_size(self) -> int:
        return call(self._handle, "Builder.max_DLA_batch_size")

    @property
    def max_batch_size(self) -> int:
        return call(self._handle, "Builder.max_batch_size")

    @max_batch_size.setter
    def max_batch_size(self, value: int) -> None:
        call(self._handle, "Builder.max_batch_size=", value)

    def reset(self) -> None:
        return call(self._handle, "Builder.reset")

    def create_network(self, flags: int = 0) -> INetworkDefinition | Any:
        return call(self._handle, "Builder.create_network", flags)

    def create_builder_config(self) -> IBuilderConfig | Any:
        return call(self._handle, "Builder.create_builder_config")

    def create_optimization_profile(self) -> IOptimizationProfile | Any:
        return call(self._handle, "Builder.create_optimization_profile")

    def build_serialized_network(self, network: INetworkDefinition, config: IBuilderConfig) -> Any:
        return call(self._handle, "Builder.build_serialized_network", network, config)

    def build_engine(self, network: INetworkDefinition, config: IBuilderConfig | None = None) -> ICudaEngine | Any:
        return call(self._handle, "Builder.build_engine", network, config)

    def build_engine_with_config(self, network: INetworkDefinition, config: IBuilderConfig | None = None) -> ICudaEngine | Any:
        return call(self._handle, "Builder.build_engine", network, config)

    def build_cuda_engine(self, network: INetworkDefinition, config: IBuilderConfig | None = None) -> ICudaEngine | Any:
        return call(self._handle, "Builder.build_engine", network, config)

    def is_network_supported(self, network: INetworkDefinition, config: IBuilderConfig) -> bool:
        return call(self._handle, "Builder.is_network_supported", network, config)

    @property
    def fp16_mode(self) -> bool:
        return call(self._handle, "Builder.fp16_mode")

    @fp16_mode.setter
    def fp16_mode(self, value: bool) -> None:
        call(self._handle, "Builder.fp16_mode=", value)

    @property
    def int8_mode(self) -> bool:
        return call(self._handle, "Builder.int8_mode")

    @int8_mode.setter
    def int8_mode(self, value: bool) -> None:
        call(self._handle, "Builder.int8_mode=", value)

    @property
    def strict_type_constraints(self) -> bool:
        return call(self._handle, "Builder.strict_type_constraints")

    @strict_type_constraints.setter
    def strict_type_constraints(self, value: bool) -> None:
        call(self._handle, "Builder.strict_type_constraints=", value)

    @property
    def refittable(self) -> bool:
        return call(self._handle, "Builder.refittable")

    @refittable.setter
    def refittable(self, value: bool) -> None:
        call(self._handle, "Builder.refittable=", value)

    @property
    def debug_sync(self) -> bool:
        return call(self._handle, "Builder.debug_sync")

    @debug_sync.setter
    def debug_sync(self, value: bool) -> None:
        call(self._handle, "Builder.debug_sync=", value)

    @property
    def max_workspace_size(self) -> int:
        return call(self._handle, "Builder.max_workspace_size")

    @max_workspace_size.setter
    def max_workspace_size(self, value: int) -> None:
        call(self._handle, "Builder.max_workspace_size=", value)

    @property
    def int8_calibrator(self) -> Any:
        return call(self._handle, "Builder.int8_calibrator")

    @int8_calibrator.setter
    def int8_calibrator(self, value: Any) -> None:
        call(self._handle, "Builder.int8_calibrator=", value)

    @property
    def engine_capability(self) -> enums.EngineCapability | Any:
        return call(self._handle, "Builder.engine_capability")

    @engine_capability.setter
    def engine_capability(self, value: enums.EngineCapability) -> None:
        call(self._handle, "Builder.engine_capability=", value)

    @property
    def default_device_type(self) -> enums.DeviceType | Any:
        return call(self._handle, "Builder.default_device_type")

    @default_device_type.setter
    def default_device_type(self, value: enums.DeviceType) -> None:
        call(self._handle, "Builder.default_device_type=", value)

    @property
    def DLA_core(self) -> int:
        return call(self._handle, "Builder.DLA_core")

    @DLA_core.setter
    def DLA_core(self, value: int) -> None:
        call(self._handle, "Builder.DLA_core=", value)

    @property
    def min_timing_iterations(self) -> int:
        return call(self._handle, "Builder.min_timing_iterations")

    @min_timing_iterations.setter
    def min_timing_iterations(self, value: int) -> None:
        call(self._handle, "Builder.min_timing_iterations=", value)

    @property
    def avg_timing_iterations(self) -> int:
        return call(self._handle, "Builder.avg_timing_iterations")

    @avg_timing_iterations.setter
    def avg_timing_iterations(self, value: int) -> None:
        call(self._handle, "Builder.avg_timing_iterations=", value)


class ISerializationConfig(Handle):
    @property
    def flags(self) -> int:
        return call(self._handle, "ISerializationConfig.flags")

    @flags.setter
    def flags(self, value: int) -> None:
        call(self._handle, "ISerializationConfig.flags=", value)

    def set_flag(self, flag: enums.SerializationFlag) -> bool:
        return call(self._handle, "ISerializationConfig.set_flag", flag)

    def clear_flag(self, flag: enums.SerializationFlag) -> bool:
        return call(self._handle, "ISerializationConfig.clear_flag", flag)

    def get_flag(self, flag: enums.SerializationFlag) -> bool:
        return call(self._handle, "ISerializationConfig.get_flag", flag)


class IRuntimeConfig(Handle):
    def set_execution_context_allocation_strategy(self, strategy: enums.ExecutionContextAllocationStrategy = enums.ExecutionContextAllocationStrategy.STATIC) -> None:
        return call(self._handle, "IRuntimeConfig.set_execution_context_allocation_strategy", strategy)

    def get_execution_context_allocation_strategy(self) -> enums.ExecutionContextAllocationStrategy | Any:
        return call(self._handle, "IRuntimeConfig.get_execution_context_allocation_strategy")


class IExecutionContext(_extras.IExecutionContext):
    @property
    def error_recorder(self) -> Any:
        return call(self._handle, "IExecutionContext.error_recorder")

    @error_recorder.setter
    def error_recorder(self, value: Any) -> None:
        call(self._handle, "IExecutionContext.error_recorder=", value)

    @property
    def logger(self) -> Any:
        return call(self._handle, "IExecutionContext.logger")

    @property
    def engine(self) -> ICudaEngine | Any:
        return call(self._handle, "IExecutionContext.engine")

    def get_runtime_config(self) -> IRuntimeConfig | Any:
        return call(self._handle, "IExecutionContext.get_runtime_config")

    @property
    def name(self) -> str | Any:
        return call(self._handle, "IExecutionContext.name")

    @name.setter
    def name(self, value: Any) -> None:
        call(self._handle, "IExecutionContext.name=", value)

    @property
    def debug_sync(self) -> bool:
        return call(self._handle, "IExecutionContext.debug_sync")

    @debug_sync.setter
    def debug_sync(self, value: bool) -> None:
        call(self._handle, "IExecutionContext.debug_sync=", value)

    @property
    def profiler(self) -> Any:
        return call(self._handle, "IExecutionContext.profiler")

    @profiler.setter
    def profiler(self, value: Any) -> None:
        call(self._handle, "IExecutionContext.profiler=", value)

    @property
    def enqueue_emits_profile(self) -> bool:
        return call(self._handle, "IExecutionContext.enqueue_emits_profile")

    @enqueue_emits_profile.setter
    def enqueue_emits_profile(self, value: bool) -> None:
        call(self._handle, "IExecutionContext.enqueue_emits_profile=", value)

    def report_to_profiler(self) -> bool:
        return call(self._handle, "IExecutionContext.report_to_profiler")

    @property
    def persistent_cache_limit(self) -> int:
        return call(self._handle, "IExecutionContext.persistent_cache_limit")

    @persistent_cache_limit.setter
    def persistent_cache_limit(self, value: int) -> None:
        call(self._handle, "IExecutionContext.persistent_cache_limit=", value)

    @property
    def nvtx_verbosity(self) -> enums.ProfilingVerbosity | Any:
        return call(self._handle, "IExecutionContext.nvtx_verbosity")

    @nvtx_verbosity.setter
    def nvtx_verbosity(self, value: enums.ProfilingVerbosity) -> None:
        call(self._handle, "IExecutionContext.nvtx_verbosity=", value)

    def set_aux_streams(self, aux_streams: Any) -> None:
        return call(self._handle, "IExecutionContext.set_aux_streams", aux_streams)

    def set_communicator(self, communicator: Any) -> bool:
        """Fails by name."""
        return call(self._handle, "IExecutionContext.set_communicator", communicator)

    @property
    def active_optimization_profile(self) -> int:
        return call(self._handle, "IExecutionContext.active_optimization_profile")

    @active_optimization_profile.setter
    def active_optimization_profile(self, value: int) -> None:
        call(self._handle, "IExecutionContext.active_optimization_profile=", value)

    def set_optimization_profile_async(self, profile_index: int, stream_handle: Any = 0) -> bool:
        return call(self._handle, "IExecutionContext.set_optimization_profile_async", profile_index, stream_handle)

    def set_input_shape(self, name: Any, shape: Any) -> bool:
        return call(self._handle, "IExecutionContext.set_input_shape", name, shape)

    def set_binding_shape(self, binding: int | str, shape: Any) -> bool:
        return call(self._handle, "IExecutionContext.set_binding_shape", self._binding(binding), shape)

    def get_tensor_shape(self, name: Any) -> Dims | Any:
        return call(self._handle, "IExecutionContext.get_tensor_shape", name)

    def get_binding_shape(self, binding: int | str) -> Dims | Any:
        return call(self._handle, "IExecutionContext.get_binding_shape", self._binding(binding))

    def get_tensor_strides(self, name: Any) -> Dims | Any:
        return call(self._handle, "IExecutionContext.get_tensor_strides", name)

    def get_strides(self, binding: int | str) -> Dims | Any:
        return call(self._handle, "IExecutionContext.get_strides", self._binding(binding))

    def get_max_output_size(self, name: Any) -> int:
        return call(self._handle, "IExecutionContext.get_max_output_size", name)

    def set_shape_input(self, binding: int | str, shape: Any) -> bool:
        return call(self._handle, "IExecutionContext.set_shape_input", self._binding(binding), shape)

    def get_shape(self, binding: int | str) -> Any:
        return call(self._handle, "IExecutionContext.get_shape", self._binding(binding))

    def infer_shapes(self) -> Any:
        return call(self._handle, "IExecutionContext.infer_shapes")

    @property
    def all_binding_shapes_specified(self) -> bool:
        return call(self._handle, "IExecutionContext.all_binding_shapes_specified")

    @property
    def all_shape_inputs_specified(self) -> bool:
        return call(self._handle, "IExecutionContext.all_shape_inputs_specified")

    def set_tensor_address(self, name: Any, memory: Any) -> bool:
        return call(self._handle, "IExecutionContext.set_tensor_address", name, memory)

    def get_tensor_address(self, name: Any) -> int:
        return call(self._handle, "IExecutionContext.get_tensor_address", name)

    def set_output_allocator(self, name: Any, output_allocator: Any) -> bool:
        return call(self._handle, "IExecutionContext.set_output_allocator", name, output_allocator)

    def get_output_allocator(self, name: Any) -> Any:
        return call(self._handle, "IExecutionContext.get_output_allocator", name)

    @property
    def temporary_allocator(self) -> Any:
        return call(self._handle, "IExecutionContext.temporary_allocator")

    @temporary_allocator.setter
    def temporary_allocator(self, value: Any) -> None:
        call(self._handle, "IExecutionContext.temporary_allocator=", value)

    def update_device_memory_size_for_shapes(self) -> int:
        return call(self._handle, "IExecutionContext.update_device_memory_size_for_shapes")

    def set_device_memory(self, memory: Any, size: int | None = None) -> None:
        return call(self._handle, "IExecutionContext.set_device_memory", memory, size)

    @property
    def device_memory(self) -> int:
        return call(self._handle, "IExecutionContext.device_memory")

    @device_memory.setter
    def device_memory(self, value: Any) -> None:
        call(self._handle, "IExecutionContext.device_memory=", value)

    def set_input_consumed_event(self, event: Any) -> bool:
        return call(self._handle, "IExecutionContext.set_input_consumed_event", event)

    def get_input_consumed_event(self) -> int:
        return call(self._handle, "IExecutionContext.get_input_consumed_event")

    def set_debug_listener(self, listener: Any) -> bool:
        return call(self._handle, "IExecutionContext.set_debug_listener", listener)

    def get_debug_listener(self) -> Any:
        return call(self._handle, "IExecutionContext.get_debug_listener")

    def set_tensor_debug_state(self, name: Any, flag: bool) -> bool:
        return call(self._handle, "IExecutionContext.set_tensor_debug_state", name, flag)

    def get_debug_state(self, name: Any) -> bool:
        return call(self._handle, "IExecutionContext.get_debug_state", name)

    def set_all_tensors_debug_state(self, flag: bool) -> bool:
        return call(self._handle, "IExecutionContext.set_all_tensors_debug_state", flag)

    @property
    def unfused_tensors_debug_state(self) -> bool:
        return call(self._handle, "IExecutionContext.unfused_tensors_debug_state")

    @unfused_tensors_debug_state.setter
    def unfused_tensors_debug_state(self, value: bool) -> None:
        call(self._handle, "IExecutionContext.unfused_tensors_debug_state=", value)

    def execute_async_v3(self, stream_handle: Any) -> bool:
        return call(self._handle, "IExecutionContext.execute_async_v3", stream_handle)

    def execute_v2(self, bindings: Any) -> bool:
        return call(self._handle, "IExecutionContext.execute_v2", bindings)

    def execute(self, batch_size: int = 1, bindings: Any = None) -> bool:
        return call(self._handle, "IExecutionContext.execute", batch_size, bindings)

    def execute_async_v2(self, bindings: Any, stream_handle: Any, input_consumed: Any = 0) -> bool:
        return call(self._handle, "IExecutionContext.execute_async_v2", bindings, stream_handle, input_consumed)

    def execute_async(self, batch_size: int = 1, bindings: Any = None, stream_handle: Any = 0, input_consumed: Any = 0) -> bool:
        return call(self._handle, "IExecutionContext.execute_async", batch_size, bindings, stream_handle, input_consumed)


class EngineInspector(Handle):
    @property
    def error_recorder(self) -> Any:
        return call(self._handle, "EngineInspector.error_recorder")

    @error_recorder.setter
    def error_recorder(self, value: Any) -> None:
        call(self._handle, "EngineInspector.error_recorder=", value)

    @property
    def execution_context(self) -> IExecutionContext | Any:
        return call(self._handle, "EngineInspector.execution_context")

    @execution_context.setter
    def execution_context(self, value: IExecutionContext | None) -> None:
        call(self._handle, "EngineInspector.execution_context=", value)

    def get_layer_information(self, layer_index: int, format: enums.LayerInformationFormat) -> str | Any:
        return call(self._handle, "EngineInspector.get_layer_information", layer_index, format)

    def get_engine_information(self, format: enums.LayerInformationFormat) -> str | Any:
        return call(self._handle, "EngineInspector.get_engine_information", format)


class ICudaEngine(_extras.ICudaEngine):
    _OLD_NAMES = (
        "num_bindings",
        "max_batch_size",
        "get_binding_index",
        "get_binding_name",
        "binding_is_input",
        "get_binding_shape",
        "get_binding_dtype",
        "get_location",
        "is_shape_binding",
        "is_execution_binding",
        "get_binding_format",
        "get_binding_format_desc",
        "get_binding_vectorized_dim",
        "get_binding_components_per_element",
        "get_binding_bytes_per_component",
        "get_profile_shape",
        "get_profile_shape_input",
    )

    @property
    def error_recorder(self) -> Any:
        return call(self._handle, "ICudaEngine.error_recorder")

    @error_recorder.setter
    def error_recorder(self, value: Any) -> None:
        call(self._handle, "ICudaEngine.error_recorder=", value)

    @property
    def logger(self) -> Any:
        return call(self._handle, "ICudaEngine.logger")

    @property
    def name(self) -> str | Any:
        return call(self._handle, "ICudaEngine.name")

    @property
    def num_layers(self) -> int:
        return call(self._handle, "ICudaEngine.num_layers")

    @property
    def num_optimization_profiles(self) -> int:
        return call(self._handle, "ICudaEngine.num_optimization_profiles")

    @property
    def has_implicit_batch_dimension(self) -> bool:
        return call(self._handle, "ICudaEngine.has_implicit_batch_dimension")

    @property
    def refittable(self) -> bool:
        return call(self._handle, "ICudaEngine.refittable")

    @property
    def engine_capability(self) -> enums.EngineCapability | Any:
        return call(self._handle, "ICudaEngine.engine_capability")

    @property
    def profiling_verbosity(self) -> enums.ProfilingVerbosity | Any:
        return call(self._handle, "ICudaEngine.profiling_verbosity")

    @property
    def num_aux_streams(self) -> int:
        return call(self._handle, "ICudaEngine.num_aux_streams")

    @property
    def tactic_sources(self) -> int:
        return call(self._handle, "ICudaEngine.tactic_sources")

    @property
    def hardware_compatibility_level(self) -> enums.HardwareCompatibilityLevel | Any:
        return call(self._handle, "ICudaEngine.hardware_compatibility_level")

    @property
    def device_memory_size(self) -> int:
        return call(self._handle, "ICudaEngine.device_memory_size")

    @property
    def device_memory_size_v2(self) -> int:
        return call(self._handle, "ICudaEngine.device_memory_size_v2")

    def get_device_memory_size_for_profile(self, profile_index: int) -> int:
        return call(self._handle, "ICudaEngine.get_device_memory_size_for_profile", profile_index)

    def get_device_memory_size_for_profile_v2(self, profile_index: int) -> int:
        return call(self._handle, "ICudaEngine.get_device_memory_size_for_profile_v2", profile_index)

    def get_engine_stat(self, stat: enums.EngineStat) -> int:
        return call(self._handle, "ICudaEngine.get_engine_stat", stat)

    @property
    def streamable_weights_size(self) -> int:
        return call(self._handle, "ICudaEngine.streamable_weights_size")

    @property
    def minimum_weight_streaming_budget(self) -> int:
        return call(self._handle, "ICudaEngine.minimum_weight_streaming_budget")

    @property
    def weight_streaming_scratch_memory_size(self) -> int:
        return call(self._handle, "ICudaEngine.weight_streaming_scratch_memory_size")

    def get_weight_streaming_automatic_budget(self) -> int:
        return call(self._handle, "ICudaEngine.get_weight_streaming_automatic_budget")

    @property
    def weight_streaming_budget(self) -> int:
        return call(self._handle, "ICudaEngine.weight_streaming_budget")

    @weight_streaming_budget.setter
    def weight_streaming_budget(self, value: int) -> None:
        call(self._handle, "ICudaEngine.weight_streaming_budget=", value)

    @property
    def weight_streaming_budget_v2(self) -> int:
        return call(self._handle, "ICudaEngine.weight_streaming_budget_v2")

    @weight_streaming_budget_v2.setter
    def weight_streaming_budget_v2(self, value: int) -> None:
        call(self._handle, "ICudaEngine.weight_streaming_budget_v2=", value)

    def serialize(self) -> Any:
        return call(self._handle, "ICudaEngine.serialize")

    def create_serialization_config(self) -> ISerializationConfig | Any:
        return call(self._handle, "ICudaEngine.create_serialization_config")

    def serialize_with_config(self, config: ISerializationConfig) -> Any:
        return call(self._handle, "ICudaEngine.serialize_with_config", config)

    def create_runtime_config(self) -> IRuntimeConfig | Any:
        return call(self._handle, "ICudaEngine.create_runtime_config")

    def create_execution_context_without_device_memory(self) -> IExecutionContext | Any:
        return call(self._handle, "ICudaEngine.create_execution_context_without_device_memory")

    def create_engine_inspector(self) -> EngineInspector | Any:
        return call(self._handle, "ICudaEngine.create_engine_inspector")

    @property
    def num_io_tensors(self) -> int:
        return call(self._handle, "ICudaEngine.num_io_tensors")

    def get_tensor_name(self, index: int) -> str | Any:
        return call(self._handle, "ICudaEngine.get_tensor_name", index)

    def get_tensor_mode(self, name: Any) -> enums.TensorIOMode | Any:
        return call(self._handle, "ICudaEngine.get_tensor_mode", name)

    def get_tensor_shape(self, name: Any) -> Dims | Any:
        return call(self._handle, "ICudaEngine.get_tensor_shape", name)

    def get_tensor_dtype(self, name: Any) -> enums.DataType | Any:
        return call(self._handle, "ICudaEngine.get_tensor_dtype", name)

    def get_tensor_location(self, name: Any) -> enums.TensorLocation | Any:
        return call(self._handle, "ICudaEngine.get_tensor_location", name)

    def is_shape_inference_io(self, name: Any) -> bool:
        return call(self._handle, "ICudaEngine.is_shape_inference_io", name)

    def get_tensor_format(self, name: Any, profile_index: int = 0) -> enums.TensorFormat | Any:
        return call(self._handle, "ICudaEngine.get_tensor_format", name, profile_index)

    def get_tensor_format_desc(self, name: Any, profile_index: int = 0) -> str | Any:
        return call(self._handle, "ICudaEngine.get_tensor_format_desc", name, profile_index)

    def get_tensor_vectorized_dim(self, name: Any, profile_index: int = 0) -> int:
        return call(self._handle, "ICudaEngine.get_tensor_vectorized_dim", name, profile_index)

    def get_tensor_components_per_element(self, name: Any, profile_index: int = 0) -> int:
        return call(self._handle, "ICudaEngine.get_tensor_components_per_element", name, profile_index)

    def get_tensor_bytes_per_component(self, name: Any, profile_index: int = 0) -> int:
        return call(self._handle, "ICudaEngine.get_tensor_bytes_per_component", name, profile_index)

    def get_tensor_profile_shape(self, name: Any, profile_index: int) -> Any:
        return call(self._handle, "ICudaEngine.get_tensor_profile_shape", name, profile_index)

    def get_tensor_profile_values(self, name: Any, profile_index: int) -> Any:
        return call(self._handle, "ICudaEngine.get_tensor_profile_values", name, profile_index)

    def get_aliased_input_tensor(self, name: Any) -> str | Any:
        return call(self._handle, "ICudaEngine.get_aliased_input_tensor", name)

    def is_debug_tensor(self, name: Any) -> bool:
        return call(self._handle, "ICudaEngine.is_debug_tensor", name)

    @property
    def num_bindings(self) -> int:
        return call(self._handle, "ICudaEngine.num_bindings")

    @property
    def max_batch_size(self) -> int:
        return call(self._handle, "ICudaEngine.max_batch_size")

    def get_binding_index(self, name: Any) -> int:
        return call(self._handle, "ICudaEngine.get_binding_index", name)

    def get_binding_name(self, binding: int | str) -> str | Any:
        return call(self._handle, "ICudaEngine.get_binding_name", self._binding(binding))

    def binding_is_input(self, binding: int | str) -> bool:
        return call(self._handle, "ICudaEngine.binding_is_input", self._binding(binding))

    def get_binding_shape(self, binding: int | str) -> Dims | Any:
        return call(self._handle, "ICudaEngine.get_binding_shape", self._binding(binding))

    def get_binding_dtype(self, binding: int | str) -> enums.DataType | Any:
        return call(self._handle, "ICudaEngine.get_binding_dtype", self._binding(binding))

    def get_location(self, binding: int | str) -> enums.TensorLocation | Any:
        return call(self._handle, "ICudaEngine.get_location", self._binding(binding))

    def is_shape_binding(self, binding: int | str) -> bool:
        return call(self._handle, "ICudaEngine.is_shape_binding", self._binding(binding))

    def is_execution_binding(self, binding: int | str) -> bool:
        return call(self._handle, "ICudaEngine.is_execution_binding", self._binding(binding))

    def get_binding_format(self, binding: int | str) -> enums.TensorFormat | Any:
        return call(self._handle, "ICudaEngine.get_binding_format", self._binding(binding))

    def get_binding_format_desc(self, binding: int | str) -> str | Any:
        return call(self._handle, "ICudaEngine.get_binding_format_desc", self._binding(binding))

    def get_binding_vectorized_dim(self, binding: int | str) -> int:
        return call(self._handle, "ICudaEngine.get_binding_vectorized_dim", self._binding(binding))

    def get_binding_components_per_element(self, binding: int | str) -> int:
        return call(self._handle, "ICudaEngine.get_binding_components_per_element", self._binding(binding))

    def get_binding_bytes_per_component(self, binding: int | str) -> int:
        return call(self._handle, "ICudaEngine.get_binding_bytes_per_component", self._binding(binding))

    def get_profile_shape(self, profile_index: int, binding: int | str) -> Any:
        return call(self._handle, "ICudaEngine.get_profile_shape", profile_index, self._binding(binding))

    def get_profile_shape_input(self, profile_index: int, binding: int | str) -> Any:
        return call(self._handle, "ICudaEngine.get_profile_shape_input", profile_index, self._binding(binding))


class Runtime(_extras.Runtime):
    @property
    def error_recorder(self) -> Any:
        return call(self._handle, "Runtime.error_recorder")

    @error_recorder.setter
    def error_recorder(self, value: Any) -> None:
        call(self._handle, "Runtime.error_recorder=", value)

    @property
    def logger(self) -> Any:
        return call(self._handle, "Runtime.logger")

    @property
    def max_threads(self) -> int:
        return call(self._handle, "Runtime.max_threads")

    @max_threads.setter
    def max_threads(self, value: int) -> None:
        call(self._handle, "Runtime.max_threads=", value)

    @property
    def gpu_allocator(self) -> Any:
        return call(self._handle, "Runtime.gpu_allocator")

    @gpu_allocator.setter
    def gpu_allocator(self, value: Any) -> None:
        call(self._handle, "Runtime.gpu_allocator=", value)

    @property
    def num_DLA_cores(self) -> int:
        return call(self._handle, "Runtime.num_DLA_cores")

    @property
    def DLA_core(self) -> int:
        return call(self._handle, "Runtime.DLA_core")

    @DLA_core.setter
    def DLA_core(self, value: int) -> None:
        call(self._handle, "Runtime.DLA_core=", value)

    @property
    def temporary_directory(self) -> str | Any:
        return call(self._handle, "Runtime.temporary_directory")

    @temporary_directory.setter
    def temporary_directory(self, value: Any) -> None:
        call(self._handle, "Runtime.temporary_directory=", value)

    @property
    def tempfile_control_flags(self) -> int:
        return call(self._handle, "Runtime.tempfile_control_flags")

    @tempfile_control_flags.setter
    def tempfile_control_flags(self, value: int) -> None:
        call(self._handle, "Runtime.tempfile_control_flags=", value)

    @property
    def engine_host_code_allowed(self) -> bool:
        return call(self._handle, "Runtime.engine_host_code_allowed")

    @engine_host_code_allowed.setter
    def engine_host_code_allowed(self, value: bool) -> None:
        call(self._handle, "Runtime.engine_host_code_allowed=", value)

    def load_runtime(self, path: Any) -> Runtime | Any:
        return call(self._handle, "Runtime.load_runtime", path)


class Refitter(_extras.Refitter):
    @property
    def error_recorder(self) -> Any:
        return call(self._handle, "Refitter.error_recorder")

    @error_recorder.setter
    def error_recorder(self, value: Any) -> None:
        call(self._handle, "Refitter.error_recorder=", value)

    @property
    def logger(self) -> Any:
        return call(self._handle, "Refitter.logger")

    @property
    def max_threads(self) -> int:
        return call(self._handle, "Refitter.max_threads")

    @max_threads.setter
    def max_threads(self, value: int) -> None:
        call(self._handle, "Refitter.max_threads=", value)

    @property
    def weights_validation(self) -> bool:
        return call(self._handle, "Refitter.weights_validation")

    @weights_validation.setter
    def weights_validation(self, value: bool) -> None:
        call(self._handle, "Refitter.weights_validation=", value)

    def get_all_weights(self) -> Any:
        return call(self._handle, "Refitter.get_all_weights")

    def get_missing_weights(self) -> Any:
        return call(self._handle, "Refitter.get_missing_weights")

    def get_all(self) -> Any:
        return call(self._handle, "Refitter.get_all")

    def get_missing(self) -> Any:
        return call(self._handle, "Refitter.get_missing")

    def set_weights(self, layer_name: Any, role: enums.WeightsRole, weights: Any) -> bool:
        return call(self._handle, "Refitter.set_weights", layer_name, role, weights)

    def set_named_weights(self, name: Any, weights: Any, location: enums.TensorLocation = enums.TensorLocation.HOST) -> bool:
        return call(self._handle, "Refitter.set_named_weights", name, weights, location)

    def get_named_weights(self, weights_name: Any) -> Any:
        return call(self._handle, "Refitter.get_named_weights", weights_name)

    def get_weights_location(self, weights_name: Any) -> enums.TensorLocation | Any:
        return call(self._handle, "Refitter.get_weights_location", weights_name)

    def unset_named_weights(self, weights_name: Any) -> bool:
        return call(self._handle, "Refitter.unset_named_weights", weights_name)

    def get_weights_prototype(self, weights_name: Any) -> Any:
        return call(self._handle, "Refitter.get_weights_prototype", weights_name)

    def refit_cuda_engine(self) -> bool:
        return call(self._handle, "Refitter.refit_cuda_engine")

    def refit_cuda_engine_async(self, stream_handle: Any) -> bool:
        return call(self._handle, "Refitter.refit_cuda_engine_async", stream_handle)

    def get_tensors_with_dynamic_range(self) -> Any:
        return call(self._handle, "Refitter.get_tensors_with_dynamic_range")

    def set_dynamic_range(self, tensor_name: Any, range: Any) -> bool:
        return call(self._handle, "Refitter.set_dynamic_range", tensor_name, range)

    def get_dynamic_range(self, tensor_name: Any) -> Any:
        return call(self._handle, "Refitter.get_dynamic_range", tensor_name)


class ParserError(_extras.ParserError):
    def code(self) -> enums.ErrorCode | Any:
        return call(self._handle, "ParserError.code")

    def desc(self) -> str | Any:
        return call(self._handle, "ParserError.desc")

    def node(self) -> int:
        return call(self._handle, "ParserError.node")

    def node_name(self) -> str | Any:
        return call(self._handle, "ParserError.node_name")

    def node_operator(self) -> str | Any:
        return call(self._handle, "ParserError.node_operator")

    def file(self) -> str | Any:
        return call(self._handle, "ParserError.file")

    def line(self) -> int:
        return call(self._handle, "ParserError.line")

    def func(self) -> str | Any:
        return call(self._handle, "ParserError.func")

    def local_function_stack(self) -> Any:
        return call(self._handle, "ParserError.local_function_stack")

    def local_function_stack_size(self) -> int:
        return call(self._handle, "ParserError.local_function_stack_size")


class OnnxParser(_extras.OnnxParser):
    @property
    def logger(self) -> Any:
        return call(self._handle, "OnnxParser.logger")

    @property
    def num_errors(self) -> int:
        return call(self._handle, "OnnxParser.num_errors")

    def get_error(self, index: int) -> ParserError | Any:
        return call(self._handle, "OnnxParser.get_error", index)

    def clear_errors(self) -> None:
        return call(self._handle, "OnnxParser.clear_errors")

    def load_model_proto(self, model: Any, path: Any = None) -> bool:
        return call(self._handle, "OnnxParser.load_model_proto", model, path)

    @property
    def flags(self) -> int:
        return call(self._handle, "OnnxParser.flags")

    @flags.setter
    def flags(self, value: int) -> None:
        call(self._handle, "OnnxParser.flags=", value)

    def set_flag(self, flag: enums.OnnxParserFlag) -> None:
        return call(self._handle, "OnnxParser.set_flag", flag)

    def clear_flag(self, flag: enums.OnnxParserFlag) -> None:
        return call(self._handle, "OnnxParser.clear_flag", flag)

    def get_flag(self, flag: enums.OnnxParserFlag) -> bool:
        return call(self._handle, "OnnxParser.get_flag", flag)

    def parse(self, model: Any, path: Any = None) -> bool:
        return call(self._handle, "OnnxParser.parse", model, path)

    def parse_with_weight_descriptors(self, model: Any, path: Any = None) -> bool:
        return call(self._handle, "OnnxParser.parse", model, path)

    def supports_model_v2(self, model: Any, path: Any = None) -> bool:
        return call(self._handle, "OnnxParser.parse", model, path)

    def parse_from_file(self, model: Any, verbosity: int = 0) -> bool:
        return call(self._handle, "OnnxParser.parse_from_file", model, verbosity)

    def parse_model_proto(self) -> bool:
        return call(self._handle, "OnnxParser.parse_model_proto")

    def supports_operator(self, op_name: Any) -> bool:
        return call(self._handle, "OnnxParser.supports_operator", op_name)

    @property
    def num_subgraphs(self) -> int:
        return call(self._handle, "OnnxParser.num_subgraphs")

    def is_subgraph_supported(self, index: int) -> bool:
        return call(self._handle, "OnnxParser.is_subgraph_supported", index)

    def get_subgraph_nodes(self, index: int) -> Any:
        return call(self._handle, "OnnxParser.get_subgraph_nodes", index)

    def get_layer_output_tensor(self, name: Any, i: int) -> ITensor | Any:
        return call(self._handle, "OnnxParser.get_layer_output_tensor", name, i)

    def get_used_vc_plugin_libraries(self) -> Any:
        return call(self._handle, "OnnxParser.get_used_vc_plugin_libraries")

    def set_builder_config(self, builder_config: IBuilderConfig | None) -> bool:
        return call(self._handle, "OnnxParser.set_builder_config", builder_config)


class OnnxParserRefitter(_extras.OnnxParserRefitter):
    @property
    def logger(self) -> Any:
        return call(self._handle, "OnnxParserRefitter.logger")

    @property
    def num_errors(self) -> int:
        return call(self._handle, "OnnxParserRefitter.num_errors")

    def get_error(self, index: int) -> ParserError | Any:
        return call(self._handle, "OnnxParserRefitter.get_error", index)

    def clear_errors(self) -> None:
        return call(self._handle, "OnnxParserRefitter.clear_errors")

    def load_model_proto(self, model: Any, path: Any = None) -> bool:
        return call(self._handle, "OnnxParserRefitter.load_model_proto", model, path)

    def refit_from_bytes(self, model: Any, path: Any = None) -> bool:
        return call(self._handle, "OnnxParserRefitter.refit_from_bytes", model, path)

    def refit_from_file(self, model: Any) -> bool:
        return call(self._handle, "OnnxParserRefitter.refit_from_file", model)

    def refit_model_proto(self) -> bool:
        return call(self._handle, "OnnxParserRefitter.refit_model_proto")


class PluginInstance(Handle):
    pass


class IPluginRegistry(_extras.IPluginRegistry):
    @property
    def error_recorder(self) -> Any:
        return call(self._handle, "IPluginRegistry.error_recorder")

    @error_recorder.setter
    def error_recorder(self, value: Any) -> None:
        call(self._handle, "IPluginRegistry.error_recorder=", value)

    @property
    def parent_search_enabled(self) -> bool:
        return call(self._handle, "IPluginRegistry.parent_search_enabled")

    @parent_search_enabled.setter
    def parent_search_enabled(self, value: bool) -> None:
        call(self._handle, "IPluginRegistry.parent_search_enabled=", value)

    def acquire_plugin_resource(self, key: Any, resource: Any) -> Any:
        return call(self._handle, "IPluginRegistry.acquire_plugin_resource", key, resource)

    def release_plugin_resource(self, key: Any) -> int:
        return call(self._handle, "IPluginRegistry.release_plugin_resource", key)
