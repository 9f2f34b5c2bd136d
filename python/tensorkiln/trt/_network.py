"""The network definition and the ONNX parser."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from .. import _native
from .._common import host_array, host_bytes
from . import _enums as e
from . import _layers as layers
from ._basics import MAJOR_VERSION, Dims, ILogger, Logging, Weights, reports, require, type_number
from ._layers import ILayer, ITensor
from ._registry import instance_of

_L = TypeVar("_L", bound=ILayer)
_P = TypeVar("_P", layers.IPluginV2Layer, layers.IPluginV3Layer)


def _window(size: Any) -> dict[str, Any]:
    ones, zeros = [1] * len(Dims(size)), [0] * len(Dims(size))
    return {
        "size": Dims(size),
        "strides": ones,
        "dilations": ones,
        "pre_padding": zeros,
        "post_padding": zeros,
        "padding_mode": 0,
    }


class INetworkDefinition(Logging):
    builder: Any
    flags: int

    def __init__(self, builder: Any, flags: int) -> None:
        self.builder, self.logger, self.flags = builder, builder.logger, flags
        self._native = _native.Network()
        self._tensors: dict[int, ITensor] = {}
        self._layers: dict[int, ILayer] = {}
        self._ranges: dict[ITensor, tuple[float, float]] = {}
        self._is_parsed = self._is_caffe = False

    def _tensor_at(self, tensors: Sequence[int | None], index: int) -> ITensor | None:
        tensor = tensors[index] if 0 <= index < len(tensors) else None
        return None if tensor is None else self._tensors.setdefault(tensor, ITensor(self, tensor))

    def _id(self, tensor: ITensor) -> int:
        if not isinstance(tensor, ITensor):
            raise TypeError(f"an ITensor is needed, not {type(tensor).__name__}")
        require(tensor._network is self, f"the tensor {tensor.name!r} belongs to another network")
        return tensor._id

    def _weight(self, weights: Any) -> int | None:
        array = Weights(weights).numpy()
        return self._native.add_weight(host_array(array)) if array.size else None

    def _add(
        self, kind: type[_L], op: str, inputs: Sequence[ITensor], weights: Sequence[Any] = (), /, **settings: Any
    ) -> _L:
        settings["op"] = op
        position = self._native.add_layer(ILayer._json(settings), [*map(self._id, inputs), *map(self._weight, weights)])
        layer = self._layers[position] = kind(self, position, settings)
        layer._weights = {index: Weights(array).numpy() for index, array in enumerate(weights, len(inputs))}
        return layer

    name = property(lambda self: self._native.name, lambda self, name: setattr(self._native, "name", name))
    num_inputs = property(lambda self: len(self._native.inputs()))
    num_outputs = property(lambda self: len(self._native.outputs()))
    num_layers = property(lambda self: self._native.layer_count())

    @property
    def _is_explicit(self) -> bool:
        return self._is_parsed or self.get_flag(e.NetworkDefinitionCreationFlag.EXPLICIT_BATCH)

    @property
    def has_implicit_batch_dimension(self) -> bool:
        return not self._is_explicit and (self._is_caffe or self.builder._max_batch_size is not None)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """An AttributeError, since programs ask with `hasattr` which layers a version has."""
            advice = "; such a layer can come only from an ONNX model" if name.startswith("add_") else ""
            raise AttributeError(f"unsupported: INetworkDefinition.{name}{advice}")

    def get_flag(self, flag: e.NetworkDefinitionCreationFlag) -> bool:
        return bool(self.flags >> flag & 1)

    def get_input(self, index: int) -> ITensor | None:
        return self._tensor_at(self._native.inputs(), index)

    def get_output(self, index: int) -> ITensor | None:
        return self._tensor_at(self._native.outputs(), index)

    def get_layer(self, index: int) -> ILayer | None:
        if 0 <= index < len(self) and index not in self._layers:
            self._layers[index] = ILayer(self, index, None)
            self._layers[index].type = e.LayerType(self._native.layer(index)[1])
        return self._layers.get(index)

    def __len__(self) -> int:
        return self._native.layer_count()

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int) -> ILayer | None:
        return self.get_layer(range(len(self))[index])

    @reports(None)
    def mark_output(self, tensor: ITensor) -> None:
        self._native.mark_output(self._id(tensor))

    @reports(None)
    def unmark_output(self, tensor: ITensor) -> None:
        self._native.unmark_output(self._id(tensor))

    @reports(None)
    def add_input(self, name: str, dtype: e.DataType, shape: Any) -> ITensor | None:
        return self._tensor_at([self._native.add_input(name, type_number(dtype), list(Dims(shape)))], 0)

    @reports(None)
    def add_convolution_nd(
        self, input: ITensor, num_output_maps: int, kernel_shape: Any, kernel: Any, bias: Any = None
    ) -> layers.IConvolutionLayer:
        return self._add(
            layers.IConvolutionLayer,
            "Convolution",
            [input],
            [kernel, bias],
            maps=num_output_maps,
            groups=1,
            **_window(kernel_shape),
        )

    @reports(None)
    def add_deconvolution_nd(
        self, input: ITensor, num_output_maps: int, kernel_shape: Any, kernel: Any, bias: Any = None
    ) -> layers.IDeconvolutionLayer:
        return self._add(
            layers.IDeconvolutionLayer,
            "Deconvolution",
            [input],
            [kernel, bias],
            maps=num_output_maps,
            groups=1,
            **_window(kernel_shape),
        )

    @reports(None)
    def add_pooling_nd(self, input: ITensor, type: e.PoolingType, window_size: Any) -> layers.IPoolingLayer:
        return self._add(
            layers.IPoolingLayer, "Pooling", [input], kind=type, average_excludes_padding=True, **_window(window_size)
        )

    @reports(None)
    def add_padding_nd(self, input: ITensor, pre_padding: Any, post_padding: Any) -> layers.IPaddingLayer:
        return self._add(
            layers.IPaddingLayer, "Padding", [input], pre_padding=Dims(pre_padding), post_padding=Dims(post_padding)
        )

    add_convolution, add_deconvolution = add_convolution_nd, add_deconvolution_nd
    add_pooling, add_padding = add_pooling_nd, add_padding_nd

    @reports(None)
    def add_fully_connected(
        self, input: ITensor, num_outputs: int, kernel: Any, bias: Any = None
    ) -> layers.IFullyConnectedLayer:
        return self._add(layers.IFullyConnectedLayer, "FullyConnected", [input], [kernel, bias], maps=num_outputs)

    @reports(None)
    def add_activation(self, input: ITensor, type: e.ActivationType) -> layers.IActivationLayer:
        return self._add(layers.IActivationLayer, "Activation", [input], kind=type, alpha=None, beta=None)

    @reports(None)
    def add_scale_nd(
        self,
        input: ITensor,
        mode: e.ScaleMode,
        shift: Any = None,
        scale: Any = None,
        power: Any = None,
        channel_axis: int | None = None,
    ) -> layers.IScaleLayer:
        return self._add(layers.IScaleLayer, "Scale", [input], [shift, scale, power], mode=mode, axis=channel_axis)

    add_scale = add_scale_nd

    @reports(None)
    def add_elementwise(self, input1: ITensor, input2: ITensor, op: e.ElementWiseOperation) -> layers.IElementWiseLayer:
        return self._add(layers.IElementWiseLayer, "ElementWise", [input1, input2], kind=op)

    @reports(None)
    def add_unary(self, input: ITensor, op: e.UnaryOperation) -> layers.IUnaryLayer:
        return self._add(layers.IUnaryLayer, "Unary", [input], kind=op)

    @reports(None)
    def add_matrix_multiply(
        self, input0: ITensor, op0: e.MatrixOperation, input1: ITensor, op1: e.MatrixOperation
    ) -> layers.IMatrixMultiplyLayer:
        return self._add(layers.IMatrixMultiplyLayer, "MatrixMultiply", [input0, input1], left=op0, right=op1)

    @reports(None)
    def add_constant(self, shape: Any, weights: Any) -> layers.IConstantLayer:
        layer = self._add(layers.IConstantLayer, "Constant", [], [weights], shape=Dims(shape))
        if not layer.weights.size:
            layer._connect(0, self._native.add_weight(host_array(layer.weights)))
        return layer

    @reports(None)
    def add_concatenation(self, inputs: Sequence[ITensor]) -> layers.IConcatenationLayer:
        return self._add(layers.IConcatenationLayer, "Concatenation", inputs, axis=None)

    @reports(None)
    def add_softmax(self, input: ITensor) -> layers.ISoftMaxLayer:
        return self._add(layers.ISoftMaxLayer, "Softmax", [input], axes=None)

    @reports(None)
    def add_shuffle(self, input: ITensor) -> layers.IShuffleLayer:
        unset = dict.fromkeys(["first_transpose", "shape", "second_transpose"])
        return self._add(layers.IShuffleLayer, "Shuffle", [input], zero_is_placeholder=True, **unset)

    @reports(None)
    def add_slice(self, input: ITensor, start: Any, shape: Any, stride: Any) -> layers.ISliceLayer:
        return self._add(
            layers.ISliceLayer, "Slice", [input], start=Dims(start), size=Dims(shape), stride=Dims(stride), mode=0
        )

    @reports(None)
    def add_resize(self, input: ITensor) -> layers.IResizeLayer:
        defaults = {
            "mode": e.InterpolationMode.NEAREST,
            "transformation": e.ResizeCoordinateTransformation.ASYMMETRIC,
            "rounding": e.ResizeRoundMode.FLOOR,
        }
        return self._add(
            layers.IResizeLayer, "Resize", [input], shape=None, scales=None, cubic_coefficient=-0.75, **defaults
        )

    @reports(None)
    def add_reduce(self, input: ITensor, op: e.ReduceOperation, axes: int, keep_dims: bool) -> layers.IReduceLayer:
        return self._add(layers.IReduceLayer, "Reduce", [input], kind=op, axes=axes, keep_dims=bool(keep_dims))

    @reports(None)
    def add_topk(self, input: ITensor, op: e.TopKOperation, k: int, axes: int) -> layers.ITopKLayer:
        return self._add(layers.ITopKLayer, "TopK", [input], kind=op, k=k, axes=axes)

    @reports(None)
    def add_gather(self, input: ITensor, indices: ITensor, axis: int) -> layers.IGatherLayer:
        return self._add(layers.IGatherLayer, "Gather", [input, indices], axis=axis, mode=e.GatherMode.DEFAULT)

    @reports(None)
    def add_gather_v2(self, input: ITensor, indices: ITensor, mode: e.GatherMode) -> layers.IGatherLayer:
        return self._add(layers.IGatherLayer, "Gather", [input, indices], axis=0, mode=mode)

    @reports(None)
    def add_shape(self, input: ITensor) -> layers.IShapeLayer:
        layer = self._add(layers.IShapeLayer, "Shape", [input])
        if MAJOR_VERSION < 10 and (sizes := layer.get_output(0)):
            sizes.dtype = e.DataType.INT32
        return layer

    @reports(None)
    def add_identity(self, input: ITensor) -> layers.IIdentityLayer:
        return self._add(layers.IIdentityLayer, "Identity", [input])

    @reports(None)
    def add_cast(self, input: ITensor, to_type: e.DataType) -> layers.ICastLayer:
        return self._add(layers.ICastLayer, "Cast", [input], to=type_number(to_type))

    @reports(None)
    def add_select(self, condition: ITensor, then_input: ITensor, else_input: ITensor) -> layers.ISelectLayer:
        return self._add(layers.ISelectLayer, "Select", [condition, then_input, else_input])

    @reports(None)
    def add_parametric_relu(self, input: ITensor, slopes: ITensor) -> layers.IParametricReLULayer:
        return self._add(layers.IParametricReLULayer, "ParametricRelu", [input, slopes])

    @reports(None)
    def add_normalization(
        self, input: ITensor, scale: ITensor, bias: ITensor, axesMask: int
    ) -> layers.INormalizationLayer:
        return self._add(
            layers.INormalizationLayer, "Normalization", [input, scale, bias], axes=axesMask, epsilon=1e-5, groups=1
        )

    @reports(None)
    def add_quantize(
        self, input: ITensor, scale: ITensor, output_type: e.DataType = e.DataType.INT8
    ) -> layers.IQuantizeLayer:
        require(output_type == e.DataType.INT8, f"unsupported: quantizing to {output_type}")
        return self._add(layers.IQuantizeLayer, "Quantize", [input, scale], axis=None)

    @reports(None)
    def add_dequantize(
        self, input: ITensor, scale: ITensor, output_type: e.DataType | None = None
    ) -> layers.IDequantizeLayer:
        require(output_type in (None, scale.dtype), "unsupported: dequantizing to another type than the scale's")
        return self._add(layers.IDequantizeLayer, "Dequantize", [input, scale], axis=None)

    @reports(None)
    def add_einsum(self, inputs: Sequence[ITensor], equation: str) -> layers.IEinsumLayer:
        return self._add(layers.IEinsumLayer, "Einsum", inputs, equation=equation)

    @reports(None)
    def add_lrn(self, input: ITensor, window: int, alpha: float, beta: float, k: float) -> layers.ILRNLayer:
        return self._add(layers.ILRNLayer, "Lrn", [input], size=window, alpha=alpha, beta=beta, k=k)

    def _add_plugin(self, kind: type[_P], inputs: Sequence[ITensor], plugin: Any) -> _P:
        """Programs set the largest batch last, so the first input's rank tells whether the batch axis is hidden."""
        instance, first = instance_of(plugin), self.get_input(0)
        hides_batch = not self._is_explicit and instance.per_item and first is not None and len(first.shape) <= 3
        tensors = list(map(self._id, inputs))
        position = self._native.add_plugin(instance, hides_batch or self.has_implicit_batch_dimension, tensors)
        layer = self._layers[position] = kind(self, position, None)
        layer.plugin = plugin
        return layer

    @reports(None)
    def add_plugin_v2(self, inputs: Sequence[ITensor], plugin: Any) -> layers.IPluginV2Layer:
        return self._add_plugin(layers.IPluginV2Layer, inputs, plugin)

    @reports(None)
    def add_plugin_v3(
        self, inputs: Sequence[ITensor], shape_inputs: Sequence[ITensor], plugin: Any
    ) -> layers.IPluginV3Layer:
        require(not shape_inputs, "unsupported: shape inputs of a plugin")
        return self._add_plugin(layers.IPluginV3Layer, inputs, plugin)


class ParserError:
    def __init__(self, node: int | None, name: str, operator: str, unsupported: bool, description: str) -> None:
        self._node, self._name, self._operator, self._description = node, name, operator, description
        if node is None:
            self._code = e.ErrorCode.UNSUPPORTED_GRAPH if unsupported else e.ErrorCode.MODEL_DESERIALIZE_FAILED
        else:
            self._code = e.ErrorCode.UNSUPPORTED_NODE if unsupported else e.ErrorCode.INVALID_NODE

    def code(self) -> e.ErrorCode:
        return self._code

    def desc(self) -> str:
        return self._description

    def node(self) -> int:
        return -1 if self._node is None else self._node

    def node_name(self) -> str:
        return self._name

    def node_operator(self) -> str:
        return self._operator

    def file(self) -> str:
        return "tensorkiln"

    def line(self) -> int:
        return 0

    def func(self) -> str:
        return "parse"

    def __repr__(self) -> str:
        place = f"In node {self.node()} with name: {self._name} and operator: {self._operator} (parse)"
        return f"{place}: {self._code.name}: {self._description}"


class OnnxParser(Logging):
    #: The one flag asks for what always holds: instance normalization needs no plugin.
    flags = 1 << e.OnnxParserFlag.NATIVE_INSTANCENORM

    def __init__(self, network: INetworkDefinition, logger: ILogger) -> None:
        self._network, self.logger = network, logger
        self._errors: list[ParserError] = []

    def _parse(self, model: Any, path: str | os.PathLike[str] | None) -> bool:
        self._errors = [ParserError(*error) for error in self._network._native.parse(model, path)]
        self._network._is_parsed = True
        if unknown := self.flags & ~(1 << e.OnnxParserFlag.NATIVE_INSTANCENORM):
            self._no_effect(f"Setting the parser flags {unknown:#x}", "tensorkiln has no such mode")
        if MAJOR_VERSION < 10:
            # There, a model's 64-bit inputs and outputs were 32-bit.
            network = self._network
            for tensor in (ITensor(network, end) for end in network._native.inputs() + network._native.outputs()):
                if not self._errors and tensor.dtype == e.DataType.INT64:
                    tensor.dtype = e.DataType.INT32
        for error in self._errors:
            self.logger.log(e.Severity.ERROR, str(error))
        return not self._errors

    def parse(self, model: Any, path: str | os.PathLike[str] | None = None) -> bool:
        return self._parse(host_bytes(model), path or None)

    def parse_from_file(self, model: str | os.PathLike[str]) -> bool:
        return self._parse(None, model)

    def supports_operator(self, op_name: str) -> bool:
        return _native.Network.supports_operator(op_name)

    @property
    def num_errors(self) -> int:
        return len(self._errors)

    def get_error(self, index: int) -> ParserError | None:
        return self._errors[index] if 0 <= index < len(self._errors) else None

    def clear_errors(self) -> None:
        self._errors = []

    def set_flag(self, flag: e.OnnxParserFlag) -> None:
        self.flags |= 1 << flag

    def clear_flag(self, flag: e.OnnxParserFlag) -> None:
        self.flags &= ~(1 << flag)

    def get_flag(self, flag: e.OnnxParserFlag) -> bool:
        return bool(self.flags >> flag & 1)
