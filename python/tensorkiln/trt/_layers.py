"""Tensors and layers. A layer keeps its settings here, and hands them to the network whenever one changes."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _native
from . import _enums as e
from ._basics import Dims, Logging, Permutation, Weights, data_type, reports, require, type_number

if TYPE_CHECKING:
    from ._network import INetworkDefinition

_LARGEST_FLOAT = float(np.finfo(np.float32).max)


class ITensor(Logging):
    def __init__(self, network: INetworkDefinition, tensor: int) -> None:
        self._network, self._id, self.logger = network, tensor, network.logger
        self._formats = 1 << e.TensorFormat.LINEAR

    @property
    def name(self) -> str:
        return self._network._native.tensor_name(self._id)

    @name.setter
    def name(self, name: str) -> None:
        self._network._native.set_tensor_name(self._id, name)

    @reports(None)
    def _describe(self) -> tuple[str, int, list[int]]:
        return self._network._native.tensor(self._id)

    @property
    def shape(self) -> Dims:
        description = self._describe()
        return Dims(description[2] if description else ())

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._network._native.set_input_shape(self._id, list(Dims(shape)))

    @property
    def dtype(self) -> e.DataType:
        description = self._describe()
        return data_type(description[1]) if description else e.DataType.FLOAT

    @dtype.setter
    def dtype(self, dtype: e.DataType) -> None:
        self._network._native.set_tensor_type(self._id, type_number(dtype))

    @property
    def is_network_input(self) -> bool:
        return self._id in self._network._native.inputs()

    @property
    def is_network_output(self) -> bool:
        return self._id in self._network._native.outputs()

    # Shapes that are inputs live in device memory, like all other tensors.
    is_shape_tensor, is_execution_tensor = False, True

    @property
    def location(self) -> e.TensorLocation:
        return e.TensorLocation.DEVICE

    @location.setter
    def location(self, location: e.TensorLocation) -> None:
        if location != e.TensorLocation.DEVICE:
            raise _native.UnsupportedError("unsupported: ITensor.location = HOST; tensors are in device memory")

    @property
    def allowed_formats(self) -> int:
        return self._formats

    @allowed_formats.setter
    def allowed_formats(self, formats: int) -> None:
        self._network._native.set_tensor_formats(self._id, formats)
        self._formats = formats

    def set_dynamic_range(self, min: float, max: float) -> bool:
        self._network._ranges[self] = (min, max)
        return True

    def reset_dynamic_range(self) -> None:
        self._network._ranges.pop(self, None)

    dynamic_range = property(
        lambda self: self._network._ranges.get(self), lambda self, bounds: self.set_dynamic_range(*bounds)
    )


def _plain(value: Any) -> Any:
    """A setting as JSON can hold it."""
    if isinstance(value, (float, np.floating)):
        return float(np.clip(value, -_LARGEST_FLOAT, _LARGEST_FLOAT))
    if value is None or isinstance(value, (bool, str)):
        return value
    return [_plain(item) for item in value] if hasattr(value, "__iter__") else int(value)


def _setting(
    *keys: str, read: Callable[[Any], Any] = lambda value: value, write: Callable[[Any], Any] = lambda value: value
) -> Any:
    """A property that stands for one or more of the native layer's settings."""

    def get(layer: ILayer) -> Any:
        value = layer._read(keys[0], is_list=read in (Dims, Permutation))
        return None if value is None else read(value)

    return property(get, lambda layer, value: layer._change(dict.fromkeys(keys, write(value))))


def _dims(*keys: str) -> Any:
    return _setting(*keys, read=Dims, write=Dims)


def _weights(position: int) -> Any:
    """A property that stands for a constant input."""

    def get(layer: ILayer) -> Any:
        layer._own_settings()
        return layer._weights.get(position, Weights().numpy())

    def put(layer: ILayer, weights: Any) -> None:
        layer._own_settings()
        layer._weights[position] = Weights(weights).numpy()
        layer._connect(position, layer._network._weight(weights))

    return property(get, put)


def _kind(layer_type: e.LayerType) -> Any:
    """The `type` of a layer that is also what sets its kind of activation or pooling."""
    return property(lambda layer: layer_type, lambda layer, kind: layer._change({"kind": kind}))


def _default_axis(layer: ILayer) -> int:
    first = layer.get_input(0)
    return max(0, len(first.shape) - 3) if first else 0


class ILayer(Logging):
    type = e.LayerType.ONNX
    _metadata = ""

    def __init__(self, network: INetworkDefinition, position: int, settings: dict[str, Any] | None) -> None:
        self._network, self._position, self._settings, self.logger = network, position, settings, network.logger
        self._weights: dict[int, Any] = {}
        self._precision: e.DataType | None = None
        self._output_types: dict[int, e.DataType] = {}

    @staticmethod
    def _json(settings: dict[str, Any]) -> str:
        return json.dumps({key: _plain(value) for key, value in settings.items()})

    def _own_settings(self) -> dict[str, Any]:
        if self._settings is None:
            raise _native.UnsupportedError(
                f"unsupported: the weights and changed settings of the parsed layer {self.name!r}"
            )
        return self._settings

    def _read(self, key: str, is_list: bool = False) -> Any:
        if self._settings is not None:
            return self._settings[key]
        values = self._network._native.parsed_setting(self._position, key)
        return values if is_list else values[0]

    def _change(self, settings: dict[str, Any]) -> None:
        changed = {**self._own_settings(), **settings}
        self._network._native.change_layer(self._position, op=self._json(changed))
        self._settings = changed

    def _connect(self, index: int, tensor: int | None) -> None:
        inputs = self._network._native.layer(self._position)[2]
        inputs += [None] * (index + 1 - len(inputs))
        inputs[index] = tensor
        self._network._native.change_layer(self._position, inputs=inputs)

    @property
    def name(self) -> str:
        return self._network._native.layer(self._position)[0]

    @name.setter
    def name(self, name: str) -> None:
        self._network._native.change_layer(self._position, name=name)

    @property
    def metadata(self) -> str:
        return self._metadata

    @metadata.setter
    def metadata(self, metadata: str) -> None:
        self._metadata = metadata
        self._no_effect("ILayer.metadata", "an engine does not keep it")

    def _inputs(self) -> list[int | None]:
        """Without the weights, which TensorRT does not count as inputs."""
        inputs = self._network._native.layer(self._position)[2]
        inputs = [None if index in self._weights else tensor for index, tensor in enumerate(inputs)]
        while inputs and inputs[-1] is None:
            inputs.pop()
        return inputs

    @property
    def num_inputs(self) -> int:
        return len(self._inputs())

    @property
    def num_outputs(self) -> int:
        return len(self._network._native.layer(self._position)[3])

    def get_input(self, index: int) -> ITensor | None:
        return self._network._tensor_at(self._inputs(), index)

    def get_output(self, index: int) -> ITensor | None:
        return self._network._tensor_at(self._network._native.layer(self._position)[3], index)

    def set_input(self, index: int, tensor: ITensor) -> None:
        self._weights.pop(index, None)
        self._connect(index, self._network._id(tensor))

    def _types_changed(self) -> None:
        asked = self._precision, *self._output_types.values()
        floats = [
            type_number(dtype) for dtype in (e.DataType.FLOAT, e.DataType.HALF, e.DataType.BF16) if dtype in asked
        ]
        self._network._native.change_layer(self._position, precision=floats[0] if floats else 0)

    @property
    def precision(self) -> e.DataType:
        return e.DataType.FLOAT if self._precision is None else self._precision

    @precision.setter
    def precision(self, precision: e.DataType | None) -> None:
        self._precision = precision
        self._types_changed()

    @property
    def precision_is_set(self) -> bool:
        return self._precision is not None

    def reset_precision(self) -> None:
        self.precision = None

    def set_output_type(self, index: int, dtype: e.DataType) -> None:
        self._output_types[index] = dtype
        self._types_changed()

    def reset_output_type(self, index: int) -> None:
        self._output_types.pop(index, None)
        self._types_changed()

    def get_output_type(self, index: int) -> e.DataType:
        output = self.get_output(index)
        return self._output_types.get(index, output.dtype if output else e.DataType.FLOAT)

    def output_type_is_set(self, index: int) -> bool:
        return index in self._output_types


class _Windowed(ILayer):
    stride = stride_nd = _dims("strides")
    padding = padding_nd = _dims("pre_padding", "post_padding")
    pre_padding, post_padding = _dims("pre_padding"), _dims("post_padding")
    padding_mode = _setting("padding_mode", read=e.PaddingMode)


class _Weighted(_Windowed):
    kernel_size = kernel_size_nd = _dims("size")
    dilation = dilation_nd = _dims("dilations")
    num_output_maps, num_groups = _setting("maps"), _setting("groups")
    kernel, bias = _weights(1), _weights(2)


class IConvolutionLayer(_Weighted):
    type = e.LayerType.CONVOLUTION


class IDeconvolutionLayer(_Weighted):
    type = e.LayerType.DECONVOLUTION


class IPoolingLayer(_Windowed):
    type = _kind(e.LayerType.POOLING)
    window_size = window_size_nd = _dims("size")
    average_count_excludes_padding = _setting("average_excludes_padding", write=bool)


class IFullyConnectedLayer(ILayer):
    type = e.LayerType.FULLY_CONNECTED
    num_output_channels = _setting("maps")
    kernel, bias = _weights(1), _weights(2)


class IActivationLayer(ILayer):
    type = _kind(e.LayerType.ACTIVATION)
    alpha, beta = _setting("alpha"), _setting("beta")


class IScaleLayer(ILayer):
    type = e.LayerType.SCALE
    mode, channel_axis = _setting("mode", read=e.ScaleMode), _setting("axis")
    shift, scale, power = _weights(1), _weights(2), _weights(3)


class IElementWiseLayer(ILayer):
    type = e.LayerType.ELEMENTWISE
    op = _setting("kind", read=e.ElementWiseOperation)


class IUnaryLayer(ILayer):
    type = e.LayerType.UNARY
    op = _setting("kind", read=e.UnaryOperation)


class IMatrixMultiplyLayer(ILayer):
    type = e.LayerType.MATRIX_MULTIPLY
    op0, op1 = _setting("left", read=e.MatrixOperation), _setting("right", read=e.MatrixOperation)


class IConstantLayer(ILayer):
    type = e.LayerType.CONSTANT
    shape, weights = _dims("shape"), _weights(0)


class IConcatenationLayer(ILayer):
    type = e.LayerType.CONCATENATION

    @property
    def axis(self) -> int:
        axis: int | None = self._read("axis")
        return _default_axis(self) if axis is None else axis

    @axis.setter
    def axis(self, axis: int) -> None:
        self._change({"axis": axis})


class ISoftMaxLayer(ILayer):
    type = e.LayerType.SOFTMAX

    @property
    def axes(self) -> int:
        return int(self._read("axes") or 1 << _default_axis(self))

    @axes.setter
    def axes(self, axes: int) -> None:
        self._change({"axes": axes})


class IShuffleLayer(ILayer):
    type = e.LayerType.SHUFFLE
    first_transpose = _setting("first_transpose", read=Permutation, write=Dims)
    second_transpose = _setting("second_transpose", read=Permutation, write=Dims)
    reshape_dims, zero_is_placeholder = _dims("shape"), _setting("zero_is_placeholder", write=bool)


class ISliceLayer(ILayer):
    type = e.LayerType.SLICE
    start, shape, stride = _dims("start"), _dims("size"), _dims("stride")
    mode = _setting("mode", read=e.SampleMode)


class IResizeLayer(ILayer):
    type = e.LayerType.RESIZE
    shape, scales = _dims("shape"), _setting("scales", write=lambda scales: list(map(float, scales)))
    resize_mode = _setting("mode", read=e.InterpolationMode)
    coordinate_transformation = _setting("transformation", read=e.ResizeCoordinateTransformation)
    align_corners = _setting("transformation", read=lambda mode: mode == 0, write=lambda align: int(not align))
    nearest_rounding, cubic_coeff = _setting("rounding", read=e.ResizeRoundMode), _setting("cubic_coefficient")


class IReduceLayer(ILayer):
    type = e.LayerType.REDUCE
    op, axes = _setting("kind", read=e.ReduceOperation), _setting("axes")
    keep_dims = _setting("keep_dims", write=bool)


class ITopKLayer(ILayer):
    type = e.LayerType.TOPK
    op, k, axes = _setting("kind", read=e.TopKOperation), _setting("k"), _setting("axes")


class IGatherLayer(ILayer):
    type = e.LayerType.GATHER
    axis, mode = _setting("axis"), _setting("mode", read=e.GatherMode)


class IShapeLayer(ILayer):
    type = e.LayerType.SHAPE


class IIdentityLayer(ILayer):
    type = e.LayerType.IDENTITY

    def set_output_type(self, index: int, dtype: e.DataType) -> None:
        """This is how programs cast before there was a cast layer."""
        require(index == 0, "an identity layer has one output")
        self._change({"op": "Cast", "to": type_number(dtype)})
        super().set_output_type(index, dtype)

    def reset_output_type(self, index: int) -> None:
        self._settings = {}
        self._change({"op": "Identity"})
        super().reset_output_type(index)


class ICastLayer(ILayer):
    type = e.LayerType.CAST
    to_type = _setting("to", read=data_type, write=type_number)


class ISelectLayer(ILayer):
    type = e.LayerType.SELECT


class IPaddingLayer(ILayer):
    type = e.LayerType.PADDING
    pre_padding = pre_padding_nd = _dims("pre_padding")
    post_padding = post_padding_nd = _dims("post_padding")


class IParametricReLULayer(ILayer):
    type = e.LayerType.PARAMETRIC_RELU


class INormalizationLayer(ILayer):
    type = e.LayerType.NORMALIZATION
    epsilon, axes, num_groups = _setting("epsilon"), _setting("axes"), _setting("groups")
    #: Norms always compute in FP32, which satisfies any precision asked for.
    compute_precision = e.DataType.FLOAT


class IQuantizeLayer(ILayer):
    type = e.LayerType.QUANTIZE
    axis = _setting("axis")


class IDequantizeLayer(ILayer):
    type = e.LayerType.DEQUANTIZE
    axis = _setting("axis")


class IEinsumLayer(ILayer):
    type = e.LayerType.EINSUM
    equation = _setting("equation")


class IPluginV2Layer(ILayer):
    type = e.LayerType.PLUGIN_V2
    plugin: Any


class IPluginV3Layer(ILayer):
    type = e.LayerType.PLUGIN_V3
    plugin: Any


class ILRNLayer(ILayer):
    type = e.LayerType.LRN
    window_size, alpha, beta, k = _setting("size"), _setting("alpha"), _setting("beta"), _setting("k")
