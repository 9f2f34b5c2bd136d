"""What plugins written in Python implement: IPluginV2DynamicExt, IPluginV3, and their creators."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._native import Size
from ._basics import TENSORRT_VERSION, Dims
from ._generated import enums as e
from ._interfaces import IVersionedInterface

__all__ = [
    "DimsExprs",
    "DynamicPluginTensorDesc",
    "IDimensionExpr",
    "IExprBuilder",
    "IPluginCapability",
    "IPluginCreator",
    "IPluginCreatorInterface",
    "IPluginCreatorV3One",
    "IPluginCreatorV3Quick",
    "IPluginResourceContext",
    "IPluginV2",
    "IPluginV2DynamicExt",
    "IPluginV2DynamicExtBase",
    "IPluginV2Ext",
    "IPluginV3",
    "IPluginV3OneBuild",
    "IPluginV3OneBuildV2",
    "IPluginV3OneCore",
    "IPluginV3OneRuntime",
    "IPluginV3QuickBuild",
    "IPluginV3QuickCore",
    "IPluginV3QuickRuntime",
    "PluginField",
    "PluginFieldCollection",
    "PluginFieldCollection_",
    "PluginTensorDesc",
]

_T = e.PluginFieldType
#: NumPy's names for the types of fields.
FIELD_TYPES = {
    kind: kind.name.lower() for kind in (_T.FLOAT16, _T.FLOAT32, _T.FLOAT64, _T.INT8, _T.INT16, _T.INT32, _T.INT64)
}


def _required(self: object, *arguments: Any, **keywords: Any) -> Any:
    raise NotImplementedError(f"{type(self).__name__} lacks a method that its interface requires")


class PluginField:
    """A named list of numbers. Text and bytes become a list of `uint8`."""

    def __init__(self, name: str = "", data: Any = (), type: e.PluginFieldType = _T.UNKNOWN) -> None:
        data = data.encode() if isinstance(data, str) else data
        is_bytes = isinstance(data, (bytes, bytearray, memoryview))
        self.name, self.type = name, type
        self.data: NDArray[Any] = (
            np.frombuffer(data, np.uint8) if is_bytes else np.ravel(np.asarray(data, FIELD_TYPES.get(type)))
        )

    @property
    def size(self) -> int:
        return self.data.size


class PluginFieldCollection(list[PluginField]):
    pass


PluginFieldCollection_ = PluginFieldCollection


@dataclass
class PluginTensorDesc:
    dims: Dims = field(default_factory=Dims)
    type: e.DataType = e.DataType.FLOAT
    format: e.TensorFormat = e.TensorFormat.LINEAR
    scale: float = 1.0


@dataclass
class DynamicPluginTensorDesc:
    desc: PluginTensorDesc
    min: Dims
    opt: Dims
    max: Dims


class IDimensionExpr:
    _is_size_tensor = False

    def __init__(self, size: int | Size) -> None:
        self._size = size

    def is_constant(self) -> bool:
        return isinstance(self._size, int)

    def get_constant_value(self) -> int:
        return self._size if isinstance(self._size, int) else -(2**31)

    def is_size_tensor(self) -> bool:
        return self._is_size_tensor


class DimsExprs(list[Any]):
    """A shape of `IDimensionExpr`s: a copy of another, or so many that are not set yet."""

    def __init__(self, sizes: int | Iterable[IDimensionExpr] = 0) -> None:
        super().__init__([None] * sizes if isinstance(sizes, int) else sizes)


def _smaller(a: Any, b: Any) -> Any:
    return a + b - Size._larger(a, b)


def _less(a: Any, b: Any) -> Any:
    return _smaller(Size._larger(b - a, 0), 1)


_OPERATIONS = {
    e.DimensionOperation.SUM: operator.add,
    e.DimensionOperation.PROD: operator.mul,
    e.DimensionOperation.MAX: Size._larger,
    e.DimensionOperation.MIN: _smaller,
    e.DimensionOperation.SUB: operator.sub,
    e.DimensionOperation.EQUAL: lambda a, b: 1 - _less(a, b) - _less(b, a),
    e.DimensionOperation.LESS: _less,
    e.DimensionOperation.FLOOR_DIV: operator.floordiv,
    e.DimensionOperation.CEIL_DIV: lambda a, b: (a + b - 1) // b,
}


class IExprBuilder:
    def __init__(self) -> None:
        #: The upper bound of each size tensor, by output.
        self._size_tensors: dict[int, int | Size] = {}

    def declare_size_tensor(self, output_index: int, opt: IDimensionExpr, upper: IDimensionExpr) -> IDimensionExpr:
        """The size that this output will hold. Nothing is tuned for `opt`."""
        self._size_tensors[output_index] = upper._size
        size = IDimensionExpr(Size._held_by(output_index, upper._size))
        size._is_size_tensor = True
        return size

    def constant(self, value: int) -> IDimensionExpr:
        return IDimensionExpr(operator.index(value))

    def operation(self, op: e.DimensionOperation, first: IDimensionExpr, second: IDimensionExpr) -> IDimensionExpr:
        compute: Any = _OPERATIONS[op]
        return IDimensionExpr(compute(first._size, second._size))


class IPluginV2:
    plugin_type: str
    plugin_version: str
    num_outputs: int
    plugin_namespace = ""
    tensorrt_version = TENSORRT_VERSION

    def serialize(self) -> bytes | str:
        return b""

    @property
    def serialization_size(self) -> int:
        return len(self.serialize())

    def clone(self) -> IPluginV2:
        return copy.copy(self)

    def initialize(self) -> int | None:
        return 0

    def terminate(self) -> None:
        pass

    def destroy(self) -> None:
        pass


class IPluginV2Ext(IPluginV2):
    def attach_to_context(self, cudnn: Any, cublas: Any, allocator: Any) -> None:
        """There is no cuDNN or cuBLAS to attach to."""

    def detach_from_context(self) -> None:
        pass


class IPluginV2DynamicExt(IPluginV2Ext):
    get_output_datatype = get_output_dimensions = supports_format_combination = enqueue = _required
    FORMAT_COMBINATION_LIMIT = 100

    def configure_plugin(self, inp: list[DynamicPluginTensorDesc], out: list[DynamicPluginTensorDesc]) -> None:
        pass

    def get_workspace_size(self, input_desc: list[PluginTensorDesc], output_desc: list[PluginTensorDesc]) -> int:
        return 0

    def get_serialization_size(self) -> int:
        return len(self.serialize())


IPluginV2DynamicExtBase = IPluginV2DynamicExt


class IPluginCapability(IVersionedInterface):
    pass


class IPluginResourceContext:
    """A plugin is lent neither, and uses its own."""

    error_recorder = None
    gpu_allocator = None


class IPluginV3(IVersionedInterface):
    def get_capability_interface(self, type: e.PluginCapabilityType) -> Any:
        return self

    def clone(self) -> IPluginV3:
        return copy.copy(self)

    def destroy(self) -> None:
        pass


class IPluginV3OneCore(IPluginCapability):
    plugin_name: str
    plugin_version: str
    plugin_namespace = ""


class IPluginV3OneBuild(IPluginCapability):
    get_output_data_types = get_output_shapes = supports_format_combination = _required
    num_outputs: int
    # One combination of formats is tried, and no tactic is timed.
    DEFAULT_FORMAT_COMBINATION_LIMIT = format_combination_limit = 100
    metadata_string = timing_cache_id = ""

    def configure_plugin(self, inp: list[DynamicPluginTensorDesc], out: list[DynamicPluginTensorDesc]) -> None:
        pass

    def get_workspace_size(self, inp: list[DynamicPluginTensorDesc], out: list[DynamicPluginTensorDesc]) -> int:
        return 0

    def get_valid_tactics(self) -> list[int]:
        """They are not timed: the first is used."""
        return []


class IPluginV3OneBuildV2(IPluginV3OneBuild):
    def get_aliased_input(self, output_index: int) -> int:
        return -1


class IPluginV3OneRuntime(IPluginCapability):
    attach_to_context = enqueue = _required

    def set_tactic(self, tactic: int) -> None:
        pass

    def on_shape_change(self, inp: list[PluginTensorDesc], out: list[PluginTensorDesc]) -> None:
        pass

    def get_fields_to_serialize(self) -> PluginFieldCollection:
        return PluginFieldCollection()


class IPluginV3QuickCore(IPluginCapability):
    plugin_name: str
    plugin_version: str
    plugin_namespace = ""


class IPluginV3QuickBuild(IPluginCapability):
    """Like `IPluginV3OneBuildV2`, but it lists the combinations of types that it takes, and has no workspace."""

    get_num_outputs = get_output_data_types = get_output_shapes = get_supported_format_combinations = _required

    def configure_plugin(self, inp: list[DynamicPluginTensorDesc], out: list[DynamicPluginTensorDesc]) -> None:
        pass

    def get_aliased_input(self, output_index: int) -> int:
        return -1

    def get_valid_tactics(self) -> list[int]:
        """They are not timed: the first is used."""
        return []


class IPluginV3QuickRuntime(IPluginCapability):
    """Its `enqueue` gets the tensors' strides in the place of a workspace."""

    enqueue = _required

    def set_tactic(self, tactic: int) -> None:
        pass

    def get_fields_to_serialize(self) -> PluginFieldCollection:
        return PluginFieldCollection()


class IPluginCreatorInterface(IVersionedInterface):
    name: str
    plugin_version: str
    field_names: PluginFieldCollection
    plugin_namespace = ""


class IPluginCreator(IPluginCreatorInterface):
    create_plugin = deserialize_plugin = _required
    _KIND = "PLUGIN CREATOR_V1"
    tensorrt_version = TENSORRT_VERSION


class IPluginCreatorV3One(IPluginCreatorInterface):
    create_plugin = _required
    _KIND = "PLUGIN CREATOR_V3ONE"


class IPluginCreatorV3Quick(IPluginCreatorInterface):
    """Its `create_plugin` takes a name, a namespace, the fields, the phase and a `QuickPluginCreationRequest`."""

    create_plugin = _required
    _KIND = "PLUGIN CREATOR_V3QUICK"
