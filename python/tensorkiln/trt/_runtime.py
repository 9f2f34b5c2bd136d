"""Engines and their execution contexts, by tensor name and by binding index."""

from __future__ import annotations

import json
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from .. import _native
from .._common import host_array, host_bytes, open_device
from . import _enums as e
from ._basics import (
    HIDES_OLD_NAMES,
    Dims,
    IHostMemory,
    ILogger,
    Logger,
    Logging,
    Scoped,
    Watcher,
    Weights,
    data_type,
    reports,
    require,
)

_ALIGNMENT = 256


class IOutputAllocator:
    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int:
        raise NotImplementedError("a subclass of IOutputAllocator defines reallocate_output")

    def reallocate_output_async(self, tensor_name: str, memory: int, size: int, alignment: int, stream: int) -> int:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        pass


class IProfiler:
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        raise NotImplementedError("a subclass of IProfiler defines report_layer_time")


class Profiler(IProfiler):
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        print(f"{layer_name}: {ms:g}ms")


class _Bindings:
    """The engine's calls of versions 7 and 8. Each profile repeats all bindings."""

    num_bindings = property(lambda self: self.num_io_tensors * self.num_optimization_profiles)
    max_batch_size = property(lambda self: self._implicit_batch or 1)

    def _bound(self: Any, binding: int | str) -> str:
        index = self.get_binding_index(binding) if isinstance(binding, str) else binding
        require(0 <= index < self.num_bindings, f"there is no binding {binding!r}")
        return str(self._names[index % len(self._names)])

    def get_binding_index(self: Any, name: str) -> int:
        return next((index for index in range(self.num_bindings) if self.get_binding_name(index) == name), -1)

    @reports(None)
    def get_binding_name(self: Any, index: int) -> str:
        profile = index // self.num_io_tensors
        return f"{self._bound(index)} [profile {profile}]" if profile else str(self._bound(index))

    @reports(False)
    def binding_is_input(self: Any, binding: int | str) -> Any:
        return self.get_tensor_mode(self._bound(binding)) == e.TensorIOMode.INPUT

    @reports(None)
    def get_binding_shape(self: Any, binding: int | str) -> Any:
        return self.get_tensor_shape(self._bound(binding))

    @reports(None)
    def get_binding_dtype(self: Any, binding: int | str) -> Any:
        return self.get_tensor_dtype(self._bound(binding))

    @reports(None)
    def get_location(self: Any, binding: int | str) -> Any:
        return self.get_tensor_location(self._bound(binding))

    @reports(None)
    def get_binding_format(self: Any, binding: int | str) -> Any:
        return self.get_tensor_format(self._bound(binding))

    @reports(-1)
    def get_binding_vectorized_dim(self: Any, binding: int | str) -> Any:
        return self.get_tensor_vectorized_dim(self._bound(binding))

    @reports(-1)
    def get_binding_components_per_element(self: Any, binding: int | str) -> Any:
        return self.get_tensor_components_per_element(self._bound(binding))

    @reports(None)
    def get_profile_shape(self: Any, profile_index: int, binding: int | str) -> Any:
        return self.get_tensor_profile_shape(self._bound(binding), profile_index)

    def is_shape_binding(self, binding: int | str) -> bool:
        return False


class ICudaEngine(Logging, object if HIDES_OLD_NAMES else _Bindings):  # type: ignore[misc]
    refittable, engine_capability = True, e.EngineCapability.STANDARD
    profiling_verbosity = e.ProfilingVerbosity.DETAILED
    name: str
    has_implicit_batch_dimension: bool
    num_io_tensors: int
    num_optimization_profiles: int

    def __init__(self, serialized: _native.Serialized, device: _native.Device, logger: ILogger) -> None:
        self.logger, self._device, self._serialized = logger, device, serialized
        self._native = device.load(serialized, True, Watcher(logger))
        self._inputs, self._outputs = serialized.inputs(), serialized.outputs()
        self._names = [name for name, _, _ in self._inputs + self._outputs]
        self._profiles, self._implicit_batch = serialized.profiles(), serialized.implicit_batch()
        self.name, self.has_implicit_batch_dimension = serialized.name(), self._implicit_batch > 0
        self.num_io_tensors, self.num_optimization_profiles = len(self._names), len(self._profiles)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._serialized.to_bytes(),)

    def __len__(self) -> int:
        return self.num_io_tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __getitem__(self, key: int | str) -> str | int:
        return (self._names.index(key) if key in self._names else -1) if isinstance(key, str) else self._names[key]

    def _dims(self, shape: Sequence[int]) -> Dims:
        return Dims(shape[self.has_implicit_batch_dimension :])

    def _describe(self, name: str) -> tuple[str, int, list[int]]:
        require(name in self._names, f"the engine has no tensor named {name!r}; it has {self._names}")
        return (self._inputs + self._outputs)[self._names.index(name)]

    @reports(None)
    def get_tensor_name(self, index: int) -> str:
        require(0 <= index < len(self._names), f"there is no tensor {index}")
        return self._names[index]

    def get_tensor_mode(self, name: str) -> e.TensorIOMode:
        if name not in self._names:
            return e.TensorIOMode.NONE
        return e.TensorIOMode.INPUT if self._names.index(name) < len(self._inputs) else e.TensorIOMode.OUTPUT

    @reports(None)
    def get_tensor_shape(self, name: str) -> Dims:
        return self._dims(self._describe(name)[2])

    @reports(None)
    def get_tensor_dtype(self, name: str) -> e.DataType:
        return data_type(self._describe(name)[1])

    def get_tensor_location(self, name: str) -> e.TensorLocation:
        return e.TensorLocation.DEVICE

    def _format(self, name: str) -> tuple[int, int | None, int]:
        return self._serialized.formats()[self._names.index(self._describe(name)[0])]

    @reports(None)
    def get_tensor_format(self, name: str, profile_index: int = 0) -> e.TensorFormat:
        return e.TensorFormat(self._format(name)[0])

    @reports(-1)
    def get_tensor_vectorized_dim(self, name: str, profile_index: int = 0) -> int:
        _, axis, size = self._format(name)
        return -1 if axis is None or size == 1 else axis - self.has_implicit_batch_dimension

    @reports(-1)
    def get_tensor_components_per_element(self, name: str, profile_index: int = 0) -> int:
        return self._format(name)[2]

    def is_shape_inference_io(self, name: str) -> bool:
        return False

    @reports(None)
    def get_tensor_profile_shape(self, name: str, profile_index: int) -> list[Dims]:
        """On an axis that takes any size, the tuned size stands for the largest, since programs allocate by it."""
        require(self.get_tensor_mode(name) == e.TensorIOMode.INPUT, f"{name!r} is not an input")
        require(0 <= profile_index < len(self._profiles), f"there is no profile {profile_index}")
        least, tuned, most = self._profiles[profile_index][self._names.index(name)]
        most = [usual if size == _native.UNBOUNDED else size for usual, size in zip(tuned, most, strict=True)]
        return [self._dims(shape) for shape in (least, tuned, most)]

    @property
    def device_memory_size(self) -> int:
        return max(map(self._native.activation_bytes, range(len(self._profiles))))

    device_memory_size_v2 = device_memory_size

    @property
    def num_layers(self) -> int:
        return len(EngineInspector(self)._layers())

    def serialize(self) -> IHostMemory:
        return IHostMemory(self._serialized.to_bytes())

    @reports(None)
    def create_execution_context(self, strategy: object = None) -> IExecutionContext:
        return IExecutionContext(self)

    create_execution_context_without_device_memory = create_execution_context

    def create_engine_inspector(self) -> EngineInspector:
        return EngineInspector(self)


class IExecutionContext(Logging):
    name = ""
    engine: ICudaEngine
    profiler: IProfiler | None = None

    def __init__(self, engine: ICudaEngine) -> None:
        self.engine, self.logger = engine, engine.logger
        self._profile, self._loaded = 0, engine._native
        self._native = self._loaded.create_context(0)
        self._shapes: dict[str, list[int]] = {}
        self._allocators: dict[str, IOutputAllocator] = {}
        #: The address and size of the caller's device memory.
        self._scratch = 0, 0

    def _renew(self, profile: int) -> None:
        old, self._native = self._native, self.engine._native.create_context(profile)
        self._loaded, self._profile = self.engine._native, profile
        self._native.set_scratch(*self._scratch)
        for name in self.engine:
            self._native.set_tensor_address(name, old.tensor_address(name))

    @reports(False)
    def set_optimization_profile_async(self, profile_index: int, stream_handle: int = 0) -> bool:
        require(profile_index >= 0, f"there is no profile {profile_index}")
        if profile_index != self._profile:
            self.engine._device.synchronize(int(stream_handle))
            self._renew(profile_index)
            self._shapes.clear()
        return True

    active_optimization_profile = property(
        lambda self: self._profile, lambda self, index: self.set_optimization_profile_async(index)
    )

    @reports(False)
    def set_input_shape(self, name: str, shape: Any) -> bool:
        self._native.set_input_shape(name, list(Dims(shape)))
        self._shapes[name] = list(Dims(shape))
        return True

    @reports(False)
    def set_binding_shape(self, binding: int, shape: Any) -> bool:
        return self.set_input_shape(self.engine._bound(binding), shape)

    @reports(None)
    def get_tensor_shape(self, name: str) -> Dims:
        return self.engine._dims(self._native.tensor_shape(name))

    @reports(None)
    def get_binding_shape(self, binding: int) -> Dims | None:
        return self.get_tensor_shape(self.engine._bound(binding))

    @reports(None)
    def get_tensor_strides(self, name: str) -> Dims:
        return self.engine._dims(self._native.tensor_strides(name))

    @reports(-1)
    def get_max_output_size(self, name: str) -> int:
        size = self._native.max_output_bytes(name)
        require(size is not None, f"the size of {name!r} has no bound; give it an output allocator")
        return size or 0

    def infer_shapes(self) -> list[str]:
        return self._native.unset_inputs()

    all_binding_shapes_specified = property(lambda self: not self.infer_shapes())
    all_shape_inputs_specified = True

    @reports(False)
    def set_tensor_address(self, name: str, memory: Any) -> bool:
        self._native.set_tensor_address(name, int(memory or 0))
        return True

    @reports(0)
    def get_tensor_address(self, name: str) -> int:
        return self._native.tensor_address(name)

    @reports(False)
    def set_output_allocator(self, name: str, output_allocator: IOutputAllocator | None) -> bool:
        require(self.engine.get_tensor_mode(name) == e.TensorIOMode.OUTPUT, f"{name!r} is not an output")
        self._allocators.pop(name, None)
        if output_allocator is not None:
            self._allocators[name] = output_allocator
        return True

    def get_output_allocator(self, name: str) -> IOutputAllocator | None:
        return self._allocators.get(name)

    @reports(0)
    def update_device_memory_size_for_shapes(self) -> int:
        return self._native.activation_bytes()

    @reports(None)
    def set_device_memory(self, memory: Any, size: int | None = None) -> None:
        """Without a size, the memory is as large as the engine's `device_memory_size`."""
        scratch = int(memory or 0), self.engine.device_memory_size if size is None else size
        self._native.set_scratch(*scratch)
        self._scratch = scratch

    device_memory = property(None, set_device_memory)

    def _enqueue(self, stream: int) -> None:
        if self._loaded is not self.engine._native:
            self.engine._device.synchronize(stream)
            self._renew(self._profile)
            for name, shape in self._shapes.items():
                self._native.set_input_shape(name, shape)
        addresses = {name: self._native.tensor_address(name) for name in self._allocators}

        def allocate(output: int, shape: list[int], size: int) -> int | None:
            name = self.engine._outputs[output][0]
            if name not in self._allocators:
                return None
            address = self._allocators[name].reallocate_output_async(
                name, addresses[name], max(size, 1), _ALIGNMENT, stream
            )
            self._allocators[name].notify_shape(name, Dims(shape))
            return int(address or 0)

        times = self._native.enqueue(stream, allocate if self._allocators else None, self.profiler is not None)
        if self.profiler is not None:
            for layer, ms in zip(json.loads(self._native.layers()), times, strict=False):
                self.profiler.report_layer_time(layer["Name"], ms)

    def _bind(self, bindings: Sequence[Any], batch_size: int = 1) -> None:
        count = self.engine.num_io_tensors
        require(len(bindings) >= count, f"{len(bindings)} bindings were given, but the engine has {count}")
        first = self._profile * count if len(bindings) >= (self._profile + 1) * count else 0
        for name, memory in zip(self.engine, bindings[first:], strict=False):
            self._native.set_tensor_address(name, int(memory or 0))
        for name, _, shape in self.engine._inputs if self.engine.has_implicit_batch_dimension else ():
            self._shapes[name] = [operator.index(batch_size), *shape[1:]]
            self._native.set_input_shape(name, self._shapes[name])

    @reports(False)
    def execute_async_v3(self, stream_handle: Any) -> bool:
        self._enqueue(int(stream_handle))
        return True

    @reports(False)
    def execute_async(
        self, batch_size: int = 1, bindings: Sequence[Any] = (), stream_handle: Any = 0, input_consumed: object = None
    ) -> bool:
        self._bind(bindings, batch_size)
        self._enqueue(int(stream_handle))
        if input_consumed is not None:
            # The event is not recorded, so waiting for it ends at once. By then the inputs must be free.
            self.engine._device.synchronize(int(stream_handle))
        return True

    def execute_async_v2(self, bindings: Sequence[Any], stream_handle: Any, input_consumed: object = None) -> bool:
        return self.execute_async(1, bindings, stream_handle, input_consumed)

    @reports(False)
    def execute(self, batch_size: int = 1, bindings: Sequence[Any] = ()) -> bool:
        self._bind(bindings, batch_size)
        self._enqueue(0)
        self.engine._device.synchronize(0)
        return True

    def execute_v2(self, bindings: Sequence[Any]) -> bool:
        return self.execute(1, bindings)


class EngineInspector(Scoped):
    def __init__(self, engine: ICudaEngine) -> None:
        self._engine = engine
        self.execution_context: IExecutionContext | None = None

    def _layers(self) -> list[dict[str, Any]]:
        layers: list[dict[str, Any]] = json.loads(
            (self.execution_context or IExecutionContext(self._engine))._native.layers()
        )
        return layers

    @staticmethod
    def _line(layer: dict[str, Any]) -> str:
        return f"Name: {layer['Name']}, LayerType: {layer['LayerType']}, TacticName: {layer['TacticName']}"

    def get_layer_information(self, layer_index: int, format: e.LayerInformationFormat) -> str:
        layer = self._layers()[layer_index]
        return json.dumps(layer) if format == e.LayerInformationFormat.JSON else self._line(layer)

    def get_engine_information(self, format: e.LayerInformationFormat) -> str:
        if format == e.LayerInformationFormat.JSON:
            return json.dumps({"Layers": self._layers(), "Bindings": list(self._engine)}, indent=2)
        return "\n".join(map(self._line, self._layers()))


class Refitter(Logging):
    """Replaces weights by name. Each is replaced on its own, so none is ever missing."""

    def __init__(self, engine: ICudaEngine, logger: ILogger) -> None:
        self._engine, self.logger = engine, logger
        self._weights: dict[str, Any] = {}

    def get_all_weights(self) -> list[str]:
        return self._engine._serialized.weight_names()

    def get_missing_weights(self) -> list[str]:
        return []

    @reports(False)
    def set_named_weights(self, name: str, weights: Any) -> bool:
        require(name in self.get_all_weights(), f"the engine has no weight named {name!r}")
        self._weights[name] = host_array(Weights(weights).numpy())
        return True

    @reports(False)
    def set_weights(self, layer_name: str, role: e.WeightsRole, weights: Any) -> bool:
        raise _native.UnsupportedError("unsupported: refitting by layer and role; use set_named_weights")

    @reports(False)
    def refit_cuda_engine(self) -> bool:
        engine, watcher = self._engine, Watcher(self.logger)
        serialized = engine._device.refit(engine._serialized, self._weights, watcher)
        engine._native, engine._serialized = engine._device.load(serialized, True, watcher), serialized
        return True


class Runtime(Logging):
    num_DLA_cores = 0
    DLA_core = property(lambda self: -1, lambda self, _: self._no_effect("DLA_core", "there is no DLA backend"))
    #: An engine's machine code runs on the GPU only; it never holds code for the host.
    engine_host_code_allowed = False

    def __init__(self, logger: ILogger) -> None:
        self.logger = logger

    @reports(None)
    def deserialize_cuda_engine(self, serialized_engine: Any) -> ICudaEngine:
        return ICudaEngine(
            _native.Serialized(host_bytes(serialized_engine)), open_device(Watcher(self.logger)), self.logger
        )


def _unpickle(data: bytes) -> ICudaEngine:
    return ICudaEngine(_native.Serialized(host_bytes(data)), open_device(Watcher(Logger())), Logger())
