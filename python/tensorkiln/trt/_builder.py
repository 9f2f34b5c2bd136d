"""The builder, and what configures it."""

from __future__ import annotations

import os
from typing import Any

from .. import _native
from .._common import Config, Int8, open_device
from . import _enums as e
from ._basics import Dims, IHostMemory, ILogger, IProgressMonitor, Logging, Scoped, Watcher, reports, require
from ._calibration import IInt8Calibrator, calibrate
from ._layers import ILayer
from ._network import INetworkDefinition
from ._runtime import ICudaEngine

_F = e.BuilderFlag
_CUBLAS = 1 << e.TacticSource.CUBLAS | 1 << e.TacticSource.CUBLAS_LT
#: Flags that `IBuilderConfig._resolve` acts on, and those that ask for what always holds.
_HONOURED = {
    *(
        _F.FP16,
        _F.BF16,
        _F.INT8,
        _F.TF32,
        _F.DISABLE_TIMING_CACHE,
        _F.ERROR_ON_TIMING_CACHE_MISS,
        _F.ENABLE_TACTIC_HEURISTIC,
    ),
    *(_F.REFIT, _F.REFIT_IDENTICAL, _F.VERSION_COMPATIBLE, _F.GPU_FALLBACK),
    *(_F.STRICT_TYPES, _F.OBEY_PRECISION_CONSTRAINTS, _F.PREFER_PRECISION_CONSTRAINTS),
}


class IOptimizationProfile(Logging):
    def __init__(self, logger: ILogger) -> None:
        self.logger = logger
        self._shapes: dict[str, tuple[Any, ...]] = {}

    def set_shape(
        self,
        input: str,
        min: Any = None,
        opt: Any = None,
        max: Any = None,
        *,
        min_shape: Any = None,
        opt_shape: Any = None,
        max_shape: Any = None,
    ) -> None:
        given = [a if a is not None else b for a, b in [(min, min_shape), (opt, opt_shape), (max, max_shape)]]
        least, tuned, most = shapes = tuple(list(Dims(shape)) for shape in given)
        if not len(least) == len(tuned) == len(most) or not all(
            0 <= a <= b <= c for a, b, c in zip(*shapes, strict=True)
        ):
            raise RuntimeError(f"the shapes of {input!r} must have one rank and 0 <= min <= opt <= max: {shapes}")
        self._shapes[input] = shapes

    def get_shape(self, input: str) -> list[Dims]:
        return list(map(Dims, self._shapes.get(input, ())))

    def set_shape_input(self, input: str, min: Any, opt: Any, max: Any) -> None:
        self._no_effect("set_shape_input", f"{input!r} may hold any values")

    def __bool__(self) -> bool:
        return True


class ITimingCache(Scoped):
    def __init__(self, data: bytes) -> None:
        self._native = _native.TimingCache(data)

    def serialize(self) -> IHostMemory:
        return IHostMemory(self._native.to_bytes())

    def combine(self, input_cache: ITimingCache, ignore_mismatch: bool = False) -> bool:
        if input_cache is not self:
            self._native.merge(input_cache._native)
        return True

    def reset(self) -> bool:
        self._native = _native.TimingCache(b"")
        return True


class IBuilderConfig(Logging):
    flags = 1 << _F.TF32
    builder_optimization_level, max_aux_streams = 3, -1
    hardware_compatibility_level = e.HardwareCompatibilityLevel.NONE
    progress_monitor: IProgressMonitor | None = None
    profiling_verbosity = e.ProfilingVerbosity.LAYER_NAMES_ONLY
    int8_calibrator: IInt8Calibrator | None = None
    avg_timing_iterations, DLA_core = 1, -1
    default_device_type, engine_capability = e.DeviceType.GPU, e.EngineCapability.STANDARD

    def __init__(self, builder: Builder) -> None:
        self.logger, self._builder = builder.logger, builder
        self._profiles: list[IOptimizationProfile] = []
        self._calibration_profile: IOptimizationProfile | None = None
        self._workspace: int | None = None
        self._timing_cache: ITimingCache | None = None
        self._tactic_sources = 0
        self._device_types: dict[ILayer, e.DeviceType] = {}

    def set_flag(self, flag: e.BuilderFlag) -> None:
        self.flags |= 1 << flag

    def clear_flag(self, flag: e.BuilderFlag) -> None:
        self.flags &= ~(1 << flag)

    def get_flag(self, flag: e.BuilderFlag) -> bool:
        return bool(self.flags >> flag & 1)

    def set_memory_pool_limit(self, pool: e.MemoryPoolType, pool_size: int) -> None:
        if pool == e.MemoryPoolType.WORKSPACE:
            self._workspace = int(pool_size)
        else:
            self._no_effect(f"A limit on {e.MemoryPoolType(pool)}", "there is no such pool")

    def get_memory_pool_limit(self, pool: e.MemoryPoolType) -> int:
        if pool != e.MemoryPoolType.WORKSPACE:
            return 0
        return self._builder._device.memory_bytes if self._workspace is None else self._workspace

    max_workspace_size = property(
        lambda self: self.get_memory_pool_limit(e.MemoryPoolType.WORKSPACE),
        lambda self, size: self.set_memory_pool_limit(e.MemoryPoolType.WORKSPACE, size),
    )

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        self._profiles.append(profile)
        return len(self._profiles) - 1

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    def create_timing_cache(self, serialized_timing_cache: Any) -> ITimingCache:
        try:
            return ITimingCache(bytes(serialized_timing_cache))
        except _native.Error as error:
            self.logger.log(e.Severity.WARNING, f"{error}; starting with an empty one")
            return ITimingCache(b"")

    def set_timing_cache(self, cache: ITimingCache, ignore_mismatch: bool = False) -> bool:
        self._timing_cache = cache
        return True

    def get_timing_cache(self) -> ITimingCache | None:
        return self._timing_cache

    def set_calibration_profile(self, profile: IOptimizationProfile) -> bool:
        self._calibration_profile = profile
        return True

    def get_calibration_profile(self) -> IOptimizationProfile | None:
        return self._calibration_profile

    def set_quantization_flag(self, flag: e.QuantizationFlag) -> None:
        self._no_effect("set_quantization_flag", "tensorkiln has no such mode")

    def get_quantization_flag(self, flag: e.QuantizationFlag) -> bool:
        return False

    def set_tactic_sources(self, tactic_sources: int) -> bool:
        if tactic_sources & ~_CUBLAS:
            self._no_effect("A tactic source other than cuBLAS", "convolutions always run on our own kernels")
        self._tactic_sources = tactic_sources & _CUBLAS
        return True

    def get_tactic_sources(self) -> int:
        return self._tactic_sources

    def set_preview_feature(self, feature: e.PreviewFeature, enable: bool) -> None:
        if enable != self.get_preview_feature(feature):
            self._no_effect("set_preview_feature", "it switches features of TensorRT")

    def get_preview_feature(self, feature: e.PreviewFeature) -> bool:
        return feature == e.PreviewFeature.PROFILE_SHARING_0806

    def set_device_type(self, layer: ILayer, device_type: e.DeviceType) -> None:
        self._device_types[layer] = device_type

    def get_device_type(self, layer: ILayer) -> e.DeviceType:
        return self._device_types.get(layer, self.default_device_type)

    def can_run_on_DLA(self, layer: ILayer) -> bool:
        return False

    def _warn_of_idle_settings(self, network: INetworkDefinition) -> None:
        for flag in set(filter(self.get_flag, _F)) - _HONOURED:
            self._no_effect(str(flag), "tensorkiln has no such mode")
        if unknown := self.flags & ~sum(1 << flag for flag in _F):
            self._no_effect(f"Setting the builder flags {unknown:#x}", "tensorkiln has no such mode")
        if unknown := network.flags & ~sum(1 << flag for flag in e.NetworkDefinitionCreationFlag):
            self._no_effect(f"Setting the network flags {unknown:#x}", "tensorkiln has no such mode")
        if not self.get_flag(_F.INT8):
            if self.int8_calibrator is not None or network._ranges:
                self._no_effect("A calibrator or dynamic range", "BuilderFlag.INT8 is not set")
            if any(layer._precision == e.DataType.INT8 for layer in network._layers.values()):
                self._no_effect("A layer's INT8 precision", "BuilderFlag.INT8 is not set")
        elif self._calibration_profile is not None and self.int8_calibrator is None:
            self._no_effect("The calibration profile", "there is no calibrator")
        if self.DLA_core >= 0:
            self._no_effect("DLA_core", "there is no DLA backend")
        if self.avg_timing_iterations != 1:
            self._no_effect("avg_timing_iterations", "builder_optimization_level sets the effort of tuning")
        is_strongly_typed = network.get_flag(e.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        if is_strongly_typed and any(map(self.get_flag, (_F.FP16, _F.BF16, _F.INT8))):
            self._no_effect("A precision flag", "the network is strongly typed")
        if network.has_implicit_batch_dimension and self._profiles:
            self._no_effect("An optimization profile", "the network has an implicit batch")
        if not network.has_implicit_batch_dimension and self._builder.max_batch_size > 1:
            self._no_effect("max_batch_size", "the network has an explicit batch; give it a profile")

    def _resolve(self, network: INetworkDefinition) -> Config:
        wanted = {self.default_device_type, *self._device_types.values()}
        require(wanted == {e.DeviceType.GPU}, "unsupported: there is no DLA backend")
        require(self.engine_capability == e.EngineCapability.STANDARD, f"unsupported: {self.engine_capability}")
        require(not self.get_flag(_F.STRIP_PLAN), "unsupported: STRIP_PLAN; an engine always holds its weights")
        require(0 <= self.builder_optimization_level <= 5, "builder_optimization_level must be from 0 to 5")
        self._warn_of_idle_settings(network)
        narrows = not network.get_flag(e.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        config = Config(
            tf32=self.get_flag(_F.TF32),
            fp16=narrows and self.get_flag(_F.FP16),
            bf16=narrows and self.get_flag(_F.BF16),
            profiles=[profile._shapes for profile in self._profiles if not network.has_implicit_batch_dimension],
            workspace=self._workspace,
            cublas=bool(self._tactic_sources),
            optimization_level=0 if self.get_flag(_F.ENABLE_TACTIC_HEURISTIC) else self.builder_optimization_level,
            max_aux_streams=self.max_aux_streams if self.max_aux_streams >= 0 else None,
            ampere_plus=self.hardware_compatibility_level == e.HardwareCompatibilityLevel.AMPERE_PLUS,
            implicit_batch=self._builder.max_batch_size if network.has_implicit_batch_dimension else None,
        )
        if narrows and self.get_flag(_F.INT8):
            if self.int8_calibrator is not None:
                shapes = (
                    self._calibration_profile._shapes if self._calibration_profile else next(iter(config.profiles), {})
                )
                calibrate(self.int8_calibrator, self._builder._device, network, config, shapes)
            config.int8 = config.int8 or Int8()
            config.int8.ranges = {tensor.name: max(map(abs, bounds)) for tensor, bounds in network._ranges.items()}
        return config


def _mode(flag: e.BuilderFlag) -> Any:
    """One of version 7's settings on the builder."""

    def put(builder: Builder, on: bool) -> None:
        (builder._config.set_flag if on else builder._config.clear_flag)(flag)

    return property(lambda builder: builder._config.get_flag(flag), put)


def _shared(name: str) -> Any:
    return property(
        lambda builder: getattr(builder._config, name), lambda builder, value: setattr(builder._config, name, value)
    )


class Builder(Logging):
    platform_has_fast_int8, num_DLA_cores = True, 0
    platform_has_fast_fp16 = platform_has_tf32 = property(lambda self: self._device.target != "cpu")
    fp16_mode, int8_mode, strict_type_constraints = _mode(_F.FP16), _mode(_F.INT8), _mode(_F.STRICT_TYPES)
    max_workspace_size, int8_calibrator = _shared("max_workspace_size"), _shared("int8_calibrator")

    def __init__(self, logger: ILogger) -> None:
        self.logger, self._device = logger, open_device(Watcher(logger))
        self._max_batch_size: int | None = None
        self._config = IBuilderConfig(self)

    @property
    def max_batch_size(self) -> int:
        return self._max_batch_size or 1

    @max_batch_size.setter
    def max_batch_size(self, size: int) -> None:
        self._max_batch_size = size

    max_threads = property(
        lambda self: os.cpu_count(), lambda self, _: self._no_effect("max_threads", "a build uses every core")
    )

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        return INetworkDefinition(self, int(flags))

    def create_builder_config(self) -> IBuilderConfig:
        return IBuilderConfig(self)

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile(self.logger)

    def _build(self, network: INetworkDefinition, config: IBuilderConfig) -> _native.Serialized:
        given = None if config.get_flag(_F.DISABLE_TIMING_CACHE) else config.get_timing_cache()
        cache, watcher = (given or ITimingCache(b""))._native, Watcher(self.logger, config.progress_monitor)
        known = len(cache)
        try:
            engine = self._device.build(network._native, config._resolve(network), cache, watcher)
        finally:
            watcher.finish()
        missed = len(cache) - known if config.get_flag(_F.ERROR_ON_TIMING_CACHE_MISS) else 0
        require(not missed, f"ERROR_ON_TIMING_CACHE_MISS: {missed} layers had to be timed")
        return engine

    @reports(None)
    def build_serialized_network(self, network: INetworkDefinition, config: IBuilderConfig) -> IHostMemory:
        return IHostMemory(self._build(network, config).to_bytes())

    @reports(None)
    def build_engine(self, network: INetworkDefinition, config: IBuilderConfig | None = None) -> ICudaEngine:
        return ICudaEngine(self._build(network, config or self._config), self._device, self.logger)

    build_engine_with_config = build_cuda_engine = build_engine
