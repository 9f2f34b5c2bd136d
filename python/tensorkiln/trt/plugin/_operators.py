"""Makes an `IPluginV3` and its creator of the decorated functions."""

from __future__ import annotations

import copy
import inspect
import typing
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ... import _native
from .. import _plugins as base
from .. import _registry
from .._generated.enums import DataType, PluginFieldType
from .._quick import NO_AHEAD_OF_TIME
from ._tensors import Shape, Tensor, TensorDesc, declared_shapes

_Function = Callable[..., Any]
_SCALARS = {
    int: PluginFieldType.INT64,
    bool: PluginFieldType.INT8,
    float: PluginFieldType.FLOAT64,
    str: PluginFieldType.CHAR,
    bytes: PluginFieldType.CHAR,
}

#: `op.namespace.name(*tensors, **attributes)` gives what `INetworkDefinition.add_plugin` takes.
op = SimpleNamespace()


def _field_type(name: str, annotation: Any) -> PluginFieldType:
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    # The annotation of an array is `ndarray[shape, dtype[element]]`, or `NDArray[element]` where that is an alias.
    element = annotation
    while typing.get_args(element):
        element = typing.get_args(element)[-1]
    kinds = {np.dtype(dtype).type: kind for kind, dtype in base.FIELD_TYPES.items()}
    if element is annotation or element not in kinds:
        raise ValueError(f"the attribute {name!r} must be an int, float, bool, str, bytes or NDArray of numbers")
    return kinds[element]


class AutoTuneCombination:
    """Types for each tensor, as in "FP32|FP16, FP32|FP16", with formats and tactics."""

    def __init__(self, io_types: str = "", layouts: str = "LINEAR", tactics: Sequence[int] = ()) -> None:
        self._types = {
            at: listed.split("|") for at, listed in enumerate(io_types.replace(" ", "").split(",")) if listed
        }
        self._layouts = dict(enumerate(layouts.replace(" ", "").split(",")))
        self._tactics = list(tactics)

    def pos(self, pos: Sequence[int], io_types: str, layouts: str = "LINEAR") -> None:
        self._types |= dict.fromkeys(pos, io_types.replace(" ", "").split("|"))
        self._layouts |= dict.fromkeys(pos, layouts)

    def tactics(self, tactics: Sequence[int]) -> None:
        self._tactics = list(tactics)

    def _takes(self, types: list[DataType]) -> bool:
        names = [{"FLOAT": "FP32", "HALF": "FP16"}.get(dtype.name, dtype.name) for dtype in types]
        choices = zip(*(self._types[at] for at in sorted(self._types)), strict=False)
        is_row_major = all("LINEAR" in layouts.replace("*", "|").split("|") for layouts in self._layouts.values())
        return is_row_major and tuple(names) in choices


class _Operator(base.IPluginCreatorV3One):
    compute: _Function | None = None
    tune: _Function | None = None
    precompile: _Function | None = None

    def __init__(self, namespace: str, name: str, describe: _Function) -> None:
        self.plugin_namespace, self.name, self.plugin_version, self.describe = namespace, name, "1", describe
        hints = typing.get_type_hints(describe)
        parameters = inspect.signature(describe).parameters
        if missing := [name for name in [*parameters, "return"] if name not in hints]:
            raise ValueError(f"{describe.__name__} needs an annotation for {missing[0]!r}")
        self.inputs = [name for name in parameters if hints[name] is TensorDesc]
        self.attributes = {name: hints[name] for name in parameters if name not in self.inputs}
        self.output_count = len(typing.get_args(hints["return"])) or 1
        self.field_names = base.PluginFieldCollection(
            base.PluginField(name, (), _field_type(name, annotation)) for name, annotation in self.attributes.items()
        )

    def __call__(self, *inputs: Any, **attributes: Any) -> tuple[list[Any], list[Any], _Plugin]:
        fields = [
            base.PluginField(own.name, attributes.pop(own.name), own.type)
            for own in self.field_names
            if own.name in attributes
        ]
        if attributes or len(inputs) != len(self.inputs):
            raise ValueError(f"{self.name} takes the tensors {self.inputs} and the attributes {list(self.attributes)}")
        return list(inputs), [], _Plugin(self, fields)

    def create_plugin(self, name: str, field_collection: Sequence[base.PluginField], phase: object = None) -> _Plugin:
        return _Plugin(self, [field for field in field_collection if field.name in self.attributes])


class _Plugin(base.IPluginV3, base.IPluginV3OneCore, base.IPluginV3OneBuildV2, base.IPluginV3OneRuntime):
    _tactic = 0

    def __init__(self, operator: _Operator, fields: list[base.PluginField]) -> None:
        if operator.compute is None and operator.precompile is not None:
            raise _native.UnsupportedError(f"{NO_AHEAD_OF_TIME}; give {operator.name} a function with impl too")
        if operator.compute is None:
            raise ValueError(f"{operator.name} has no function that is decorated with impl")
        self.plugin_name, self.plugin_version, self.num_outputs = operator.name, "1", operator.output_count
        self._operator, self._compute, self._fields = operator, operator.compute, fields
        self._tactics: list[int] = []
        self._aliases: list[int] = []

    def _call(self, function: _Function, inputs: Sequence[Any], **others: Any) -> Any:
        """A function may leave out the attributes that it does not need."""

        def value(field: base.PluginField) -> Any:
            kind = self._operator.attributes[field.name]
            if kind in (str, bytes):
                return field.data.tobytes().decode() if kind is str else field.data.tobytes()
            return kind(field.data.item()) if kind in _SCALARS else field.data

        offered = {field.name: value(field) for field in self._fields} | others
        wanted = inspect.signature(function).parameters
        return function(*inputs, **{name: value for name, value in offered.items() if name in wanted})

    def _describe_outputs(
        self, types: list[DataType], shapes: list[Any], shape_inputs: list[Any], builder: base.IExprBuilder
    ) -> tuple[list[DataType], list[Any]]:
        if shape_inputs:
            raise ValueError(f"{self.plugin_name} takes no shape inputs")
        inputs = list(map(TensorDesc, shapes, types))
        described = self._call(self._operator.describe, inputs)
        outputs = [described] if isinstance(described, TensorDesc) else described
        self._aliases = [inputs.index(output._aliased) if output._aliased else -1 for output in outputs]
        return [output.dtype for output in outputs], declared_shapes(outputs, builder)

    def get_aliased_input(self, output_index: int) -> int:
        return self._aliases[output_index]

    def supports_format_combination(
        self, pos: int, in_out: list[base.DynamicPluginTensorDesc], num_inputs: int
    ) -> bool:
        if self._operator.tune is None:
            return True
        tensors = [TensorDesc(tensor.desc.dims, tensor.desc.type) for tensor in in_out]
        for described, tensor in zip(tensors, in_out, strict=True):
            described.shape = Shape._of(tensor)
        combinations = self._call(self._operator.tune, tensors[:num_inputs], outputs=tuple(tensors[num_inputs:]))
        fitting = [own for own in combinations if own._takes([tensor.dtype for tensor in tensors])]
        self._tactics = fitting[0]._tactics if fitting else []
        return bool(fitting)

    def get_valid_tactics(self) -> list[int]:
        return self._tactics

    def set_tactic(self, tactic: int) -> None:
        self._tactic = tactic

    def get_fields_to_serialize(self) -> base.PluginFieldCollection:
        return base.PluginFieldCollection(self._fields)

    def attach_to_context(self, context: base.IPluginResourceContext) -> _Plugin:
        return copy.copy(self)

    def enqueue(
        self, input_desc: Any, output_desc: Any, inputs: Any, outputs: Any, workspace: int, stream: int
    ) -> None:
        reads, writes = (
            tuple(Tensor(described, address, stream) for described, address in zip(*side, strict=True))
            for side in [(input_desc, inputs), (output_desc, outputs)]
        )
        self._call(self._compute, reads, outputs=writes, stream=stream, tactic=self._tactic)


def _find(plugin_id: str) -> _Operator | None:
    namespace, _, name = plugin_id.partition("::")
    return getattr(getattr(op, namespace, None), name, None)


def register(plugin_id: str, lazy_register: bool = False) -> Callable[[_Function], _Function]:
    """Decorates the function that describes the outputs. `plugin_id` is "namespace::name"."""
    namespace, _, name = plugin_id.partition("::")
    if not (namespace and name):
        raise ValueError(f'{plugin_id!r} is not of the form "namespace::name"')
    if any(name in vars(others) for others in vars(op).values()):
        raise ValueError(f"a plugin named {name!r} is registered already, and namespaces are not told apart")

    def decorate(describe: _Function) -> _Function:
        operator = _Operator(namespace, name, describe)
        setattr(vars(op).setdefault(namespace, SimpleNamespace()), name, operator)
        _registry.register(operator)
        return describe

    return decorate


def _attach(plugin_id: str, role: str) -> Callable[[_Function], _Function]:
    operator = _find(plugin_id)
    if operator is None:
        raise ValueError(f"{plugin_id!r} has not been registered")

    def decorate(function: _Function) -> _Function:
        setattr(operator, role, function)
        return function

    return decorate


def impl(plugin_id: str) -> Callable[[_Function], _Function]:
    """Decorates the function that computes the outputs."""
    return _attach(plugin_id, "compute")


def autotune(plugin_id: str) -> Callable[[_Function], _Function]:
    """Decorates the function that lists what the plugin takes. The first combination and tactic that fit are used."""
    return _attach(plugin_id, "tune")


def aot_impl(plugin_id: str) -> Callable[[_Function], _Function]:
    """Decorates a function that compiles a kernel ahead of time. It is never called: the plugin needs an `impl` too."""
    return _attach(plugin_id, "precompile")


class _AheadOfTime:
    """Fails by name. An `aot_impl` function may have it in its annotations."""

    def __init__(self, *arguments: object) -> None:
        raise _native.UnsupportedError(NO_AHEAD_OF_TIME)


KernelLaunchParams = SymExprs = SymIntExprs = _AheadOfTime
