"""A plugin of the `IPluginV3Quick` interfaces, and its creator, in the form of the `IPluginV3One` ones."""

from __future__ import annotations

import math
from typing import Any

from .. import _native
from . import _plugins as base
from ._basics import Dims
from ._generated import enums as e

NO_AHEAD_OF_TIME = "unsupported: plugins that are compiled ahead of time"


def _strides(tensor: base.PluginTensorDesc) -> Dims:
    return Dims(math.prod(tensor.dims[axis + 1 :]) for axis in range(len(tensor.dims)))


class QuickPlugin(base.IPluginV3, base.IPluginV3OneCore, base.IPluginV3OneBuildV2, base.IPluginV3OneRuntime):
    def __init__(self, plugin: Any) -> None:
        self._plugin = plugin
        self._build = plugin.get_capability_interface(e.PluginCapabilityType.BUILD)
        self._runtime = plugin.get_capability_interface(e.PluginCapabilityType.RUNTIME)
        if not isinstance(self._runtime, base.IPluginV3QuickRuntime):
            raise _native.UnsupportedError(NO_AHEAD_OF_TIME)
        core = plugin.get_capability_interface(e.PluginCapabilityType.CORE)
        self.plugin_name = core.plugin_name
        self.plugin_version = core.plugin_version

    @property
    def num_outputs(self) -> int:  # type: ignore[override]
        return int(self._build.get_num_outputs())

    def clone(self) -> QuickPlugin:
        return QuickPlugin(self._plugin.clone())

    def _describe_outputs(
        self, types: list[e.DataType], shapes: list[Any], shape_inputs: list[Any], builder: base.IExprBuilder
    ) -> tuple[list[e.DataType], list[Any]]:
        output_types = self._build.get_output_data_types(types, [len(shape) for shape in shapes])
        return output_types, self._build.get_output_shapes(shapes, shape_inputs, builder)

    def supports_format_combination(
        self, pos: int, in_out: list[base.DynamicPluginTensorDesc], num_inputs: int
    ) -> bool:
        # The combinations come one after another in a flat list.
        listed = [(own.type, own.format) for own in self._build.get_supported_format_combinations(in_out, num_inputs)]
        offered = [(tensor.desc.type, tensor.desc.format) for tensor in in_out]
        return any(listed[start : start + len(offered)] == offered for start in range(0, len(listed), len(offered)))

    def configure_plugin(
        self, inp: list[base.DynamicPluginTensorDesc], out: list[base.DynamicPluginTensorDesc]
    ) -> None:
        self._build.configure_plugin(inp, out)

    def get_aliased_input(self, output_index: int) -> int:
        return int(self._build.get_aliased_input(output_index))

    def get_valid_tactics(self) -> list[int]:
        return list(self._build.get_valid_tactics())

    def set_tactic(self, tactic: int) -> None:
        self._runtime.set_tactic(tactic)

    def get_fields_to_serialize(self) -> base.PluginFieldCollection:
        return base.PluginFieldCollection(self._runtime.get_fields_to_serialize() or ())

    def attach_to_context(self, context: base.IPluginResourceContext) -> QuickPlugin:
        return self.clone()

    def enqueue(
        self, input_desc: Any, output_desc: Any, inputs: Any, outputs: Any, workspace: int, stream: int
    ) -> None:
        input_strides = list(map(_strides, input_desc))
        output_strides = list(map(_strides, output_desc))
        self._runtime.enqueue(input_desc, output_desc, inputs, outputs, input_strides, output_strides, stream)


class QuickCreator(base.IPluginCreatorV3One):
    def __init__(self, creator: base.IPluginCreatorV3Quick) -> None:
        self._creator = creator
        self.field_names = base.PluginFieldCollection(getattr(creator, "field_names", ()))

    def create_plugin(self, name: str, fields: base.PluginFieldCollection, phase: e.TensorRTPhase) -> Any:
        """Such a creator is told the plugin's name, and not the layer's."""
        creator = self._creator
        request = e.QuickPluginCreationRequest.PREFER_JIT
        plugin = creator.create_plugin(creator.name, creator.plugin_namespace, fields, phase, request)
        return None if plugin is None else QuickPlugin(plugin)
