"""The registry of plugin creators, and each kind of plugin as the native module calls it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _native
from .._common import element_type, host_array
from ._basics import Dims, Logger, data_type, require, type_number
from ._forward import ROOT, call, wrap
from ._generated import enums as e
from ._plugins import (
    FIELD_TYPES,
    DimsExprs,
    DynamicPluginTensorDesc,
    IDimensionExpr,
    IExprBuilder,
    IPluginCreator,
    IPluginCreatorInterface,
    IPluginCreatorV3One,
    IPluginCreatorV3Quick,
    IPluginResourceContext,
    IPluginV2,
    IPluginV3,
    IPluginV3QuickCore,
    PluginField,
    PluginFieldCollection,
    PluginTensorDesc,
)
from ._quick import QuickCreator, QuickPlugin

_LARGEST_SIZE = 2**31 - 1
_Types = list[tuple[int, list[Any]]]
_Inferred = tuple[list[e.DataType], list[DimsExprs]]


def _ranged(number: int, shape: list[Any]) -> DynamicPluginTensorDesc:
    bounds = [(size, size) if isinstance(size, int) else size._bounds() for size in shape]
    least, most = Dims(low for low, _ in bounds), Dims(min(high, _LARGEST_SIZE) for _, high in bounds)
    dims = Dims(low if low == high else -1 for low, high in bounds)
    return DynamicPluginTensorDesc(PluginTensorDesc(dims, data_type(number)), least, most, most)


def _plain(tensors: list[DynamicPluginTensorDesc]) -> list[PluginTensorDesc]:
    return [tensor.desc for tensor in tensors]


class _Adapter:
    """What both generations share. `_reads` and `_writes` describe the tensors at the build, or in the present run."""

    def __init__(self, plugin: Any) -> None:
        require(plugin is not None, "the plugin's creator made none")
        self._plugin = self._running = plugin
        self._reads: list[DynamicPluginTensorDesc] = []
        self._writes: list[DynamicPluginTensorDesc] = []

    def _infer(
        self, types: list[e.DataType], shapes: list[DimsExprs], shape_inputs: list[DimsExprs], builder: IExprBuilder
    ) -> _Inferred:
        raise NotImplementedError

    def _aliases(self) -> dict[int, int]:
        """The input of each output that has one."""
        return {}

    def _supports(self, position: int) -> bool:
        raise NotImplementedError

    def _configure(self) -> int:
        """Gives the size of the workspace."""
        raise NotImplementedError

    def _start(self) -> int:
        raise NotImplementedError

    def describe(self, inputs: _Types, shape_inputs: list[list[Any]]) -> tuple[_Types, dict[int, Any], dict[int, int]]:
        sizes = [DimsExprs(map(IDimensionExpr, shape)) for _, shape in inputs]
        values = [DimsExprs(map(IDimensionExpr, shape)) for shape in shape_inputs]
        builder = IExprBuilder()
        types, shapes = self._infer([data_type(number) for number, _ in inputs], sizes, values, builder)
        require(all(size is not None for shape in shapes for size in shape), "the plugin left a size unset")
        outputs = [
            (type_number(dtype), [size._size for size in shape]) for dtype, shape in zip(types, shapes, strict=True)
        ]
        self._reads, self._writes = ([_ranged(*tensor) for tensor in side] for side in (inputs, outputs))
        if not all(map(self._supports, range(len(inputs) + len(outputs)))):
            raise _native.UnsupportedError("the plugin does not take row-major tensors of the network's types")
        self._workspace = self._configure()
        return outputs, builder._size_tensors, self._aliases()

    def prepare(self, inputs: list[Any], outputs: list[Any]) -> int:
        self._reads, self._writes = ([_ranged(*tensor[:2]) for tensor in side] for side in (inputs, outputs))
        return self._start()

    def run(self, inputs: list[Any], outputs: list[Any], workspace: int, stream: int) -> None:
        addresses = ([tensor[2] for tensor in side] for side in (inputs, outputs))
        status = self._running.enqueue(_plain(self._reads), _plain(self._writes), *addresses, workspace, stream)
        require(not status, f"the plugin's enqueue returned {status}")


class _V2Adapter(_Adapter):
    _initialized = False

    def __del__(self) -> None:
        if self._initialized:
            self._plugin.terminate()
            self._plugin.destroy()

    def _infer(
        self, types: list[e.DataType], shapes: list[DimsExprs], shape_inputs: list[DimsExprs], builder: IExprBuilder
    ) -> _Inferred:
        require(not shape_inputs, "only an IPluginV3 takes shape inputs")
        plugin, outputs = self._plugin, range(self._plugin.num_outputs)
        return (
            [plugin.get_output_datatype(index, types) for index in outputs],
            [plugin.get_output_dimensions(index, shapes, builder) for index in outputs],
        )

    def _supports(self, position: int) -> bool:
        tensors = _plain(self._reads + self._writes)
        return bool(self._plugin.supports_format_combination(position, tensors, len(self._reads)))

    def _configure(self) -> int:
        self._plugin.configure_plugin(self._reads, self._writes)
        return 0

    def _start(self) -> int:
        require(self._initialized or not self._plugin.initialize(), "the plugin's initialize failed")
        self._initialized = True
        self._configure()
        return int(self._plugin.get_workspace_size(_plain(self._reads), _plain(self._writes)))

    def state(self) -> bytes:
        state = self._plugin.serialize()
        return state.encode() if isinstance(state, str) else bytes(state)


class _V3Adapter(_Adapter):
    """Its state is JSON: the workspace, the tactic, and the plugin's fields."""

    _tactic, _attached = 0, False

    @classmethod
    def restored(cls, creator: Any, layer: str, state: bytes) -> _V3Adapter:
        workspace, tactic, stored = json.loads(state)
        fields = PluginFieldCollection(
            PluginField(name, np.frombuffer(bytes.fromhex(data), dtype).copy(), e.PluginFieldType(kind))
            for name, kind, dtype, data in stored
        )
        adapter = cls(creator.create_plugin(layer, fields, e.TensorRTPhase.RUNTIME))
        adapter._workspace, adapter._tactic = workspace, tactic
        return adapter

    @property
    def _build(self) -> Any:
        return self._plugin.get_capability_interface(e.PluginCapabilityType.BUILD)

    @property
    def _runtime(self) -> Any:
        return self._plugin.get_capability_interface(e.PluginCapabilityType.RUNTIME)

    def _infer(
        self, types: list[e.DataType], shapes: list[DimsExprs], shape_inputs: list[DimsExprs], builder: IExprBuilder
    ) -> _Inferred:
        build = self._build
        # The package's own plugins need the types and the shapes together.
        if hasattr(build, "_describe_outputs"):
            inferred: _Inferred = build._describe_outputs(types, shapes, shape_inputs, builder)
            return inferred
        return build.get_output_data_types(types), build.get_output_shapes(shapes, shape_inputs, builder)

    def _aliases(self) -> dict[int, int]:
        aliased = getattr(self._build, "get_aliased_input", lambda _: -1)
        inputs = map(aliased, range(len(self._writes)))
        return {output: input for output, input in enumerate(inputs) if input >= 0}

    def _supports(self, position: int) -> bool:
        return bool(self._build.supports_format_combination(position, self._reads + self._writes, len(self._reads)))

    def _configure(self) -> int:
        self._build.configure_plugin(self._reads, self._writes)
        self._tactic = int(next(iter(self._build.get_valid_tactics()), 0))
        return int(self._build.get_workspace_size(self._reads, self._writes))

    def _start(self) -> int:
        if not self._attached:
            attached = self._runtime.attach_to_context(IPluginResourceContext())
            self._running, self._attached = attached.get_capability_interface(e.PluginCapabilityType.RUNTIME), True
            self._running.set_tactic(self._tactic)
        self._running.on_shape_change(_plain(self._reads), _plain(self._writes))
        return int(self._build.get_workspace_size(self._reads, self._writes)) if self._build else self._workspace

    def state(self) -> bytes:
        fields = self._runtime.get_fields_to_serialize() or ()
        stored = [(field.name, field.type, field.data.dtype.str, field.data.tobytes().hex()) for field in fields]
        return json.dumps([self._workspace, self._tactic, stored]).encode()


class _CreatorAdapter:
    def __init__(self, creator: Any) -> None:
        self._creator: Any = QuickCreator(creator) if isinstance(creator, IPluginCreatorV3Quick) else creator
        self._is_v3 = isinstance(self._creator, IPluginCreatorV3One)

    def create(self, layer: str, attributes: dict[str, Any]) -> _Adapter:
        """The fields have the creator's order and types. Integers that it does not declare are 32-bit."""
        declared = {field.name: field.type for field in getattr(self._creator, "field_names", ())}
        kinds = {name: kind for kind, name in FIELD_TYPES.items()} | {"int64": e.PluginFieldType.INT32}

        def field(name: str) -> PluginField:
            if isinstance(attributes[name], bytes):
                return PluginField(name, attributes[name], e.PluginFieldType.CHAR)
            number, _, data = attributes[name]
            values = np.frombuffer(data, element_type(number).name).copy()
            kind = declared.get(name, kinds.get(values.dtype.name, e.PluginFieldType.UNKNOWN))
            narrows = kind == e.PluginFieldType.INT32 and values.dtype == np.int64
            return PluginField(name, values.clip(-_LARGEST_SIZE - 1, _LARGEST_SIZE) if narrows else values, kind)

        fields = PluginFieldCollection(field(name) for name in declared | attributes if name in attributes)
        if self._is_v3:
            return _V3Adapter(self._creator.create_plugin(layer, fields, e.TensorRTPhase.BUILD))
        return _V2Adapter(self._creator.create_plugin(layer, fields))

    def restore(self, layer: str, state: bytes) -> _Adapter:
        if self._is_v3:
            return _V3Adapter.restored(self._creator, layer, state)
        return _V2Adapter(self._creator.deserialize_plugin(layer, state))


class _LibraryPlugin(IPluginV2):
    def __init__(self, creator: _LibraryCreator, instance: _native.PluginInstance) -> None:
        self.plugin_type, self.plugin_version = creator.name, creator.plugin_version
        self.num_outputs, self._instance = instance.outputs, instance


class _LibraryCreator(IPluginCreator):
    """A creator that a C++ library registered, of either generation."""

    def __init__(self, name: str, version: str) -> None:
        self.name, self.plugin_version = name, version

    def create_plugin(self, name: str, field_collection: PluginFieldCollection, phase: object = None) -> IPluginV2:
        fields = [
            (field.name, field.data.tobytes() if field.type == e.PluginFieldType.CHAR else host_array(field.data))
            for field in field_collection
        ]
        return _LibraryPlugin(self, _native.PluginInstance.from_library(self.name, self.plugin_version, name, fields))


class _StandardPlugin(IPluginV2):
    def __init__(self, name: str, fields: PluginFieldCollection) -> None:
        self.plugin_type, self.plugin_version = name, "1"
        self._instance = _ask("_standard_plugin", name)
        self.num_outputs = call(self._instance._handle, "PluginInstance._output_count")
        self._is_valid = all(call(self._instance._handle, "PluginInstance._set_field", f.name, f.data) for f in fields)


class _StandardCreator(IPluginCreator):
    """Of one of TensorRT's own plugins, which are built in."""

    def __init__(self, name: str) -> None:
        self.name, self.plugin_version = name, "1"
        declared = _ask("_standard_fields", name)
        self.field_names = PluginFieldCollection(PluginField(field, (), kind) for field, kind in declared)

    def create_plugin(self, name: str, field_collection: PluginFieldCollection, phase: object = None) -> Any:
        plugin = _StandardPlugin(self.name, field_collection)
        return plugin if plugin._is_valid else None


def _ask(question: str, *arguments: Any) -> Any:
    return call(call(ROOT, "tensorrt._registry")._handle, f"IPluginRegistry.{question}", *arguments)


def instance_of(plugin: Any) -> Any:
    """The plugin for one layer."""
    return plugin._instance if isinstance(plugin, _StandardPlugin) else wrap(ROOT.plugin(_users_instance(plugin)))


def _users_instance(plugin: Any) -> _native.PluginInstance:
    if isinstance(plugin, _LibraryPlugin):
        return plugin._instance
    if isinstance(plugin, IPluginV2):
        adapter = _V2Adapter(plugin.clone())
        return _native.PluginInstance(plugin.plugin_type, plugin.plugin_version, plugin.num_outputs, adapter)
    if not isinstance(plugin, IPluginV3):
        raise TypeError(f"a plugin is needed, not {type(plugin).__name__}")
    core = plugin.get_capability_interface(e.PluginCapabilityType.CORE)
    third = _V3Adapter(QuickPlugin(plugin.clone()) if isinstance(core, IPluginV3QuickCore) else plugin.clone())
    return _native.PluginInstance(core.plugin_name, core.plugin_version, third._build.num_outputs, third)


_registered: dict[tuple[str, str], IPluginCreatorInterface] = {}


def register(creator: IPluginCreatorInterface) -> bool:
    _native.register_plugin(creator.name, creator.plugin_version, _CreatorAdapter(creator))
    _registered[creator.name, creator.plugin_version] = creator
    return True


def deregister(creator: IPluginCreatorInterface) -> bool:
    key = creator.name, creator.plugin_version
    return _registered.pop(key, None) is not None and _native.deregister_plugin(*key)


def creators(only_listed: bool) -> Iterator[IPluginCreatorInterface]:
    """The program's own come first, and so win."""
    yield from _registered.values()
    keys = [(name, version) for name, version in _native.library_creators()]
    yield from (_LibraryCreator(*key) for key in keys if key not in _registered)
    yield from map(_StandardCreator, _ask("_standard_names", only_listed))


def find(name: str, version: str) -> IPluginCreatorInterface | None:
    found = next((c for c in creators(only_listed=False) if (c.name, c.plugin_version) == (name, version)), None)
    if found is None:
        Logger().log(e.Severity.ERROR, f"no creator of the plugin {name!r}, version {version!r}, is registered")
    return found


def load_library(path: str | os.PathLike[str]) -> None:
    _native.load_plugin_library(path)
