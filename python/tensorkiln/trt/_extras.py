"""What the generated classes have beyond the table: constructors, Python's protocols, and calls of many forms."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

from ._basics import ILogger, Logger, TimingCacheKey, TimingCacheValue, Weights
from ._forward import ROOT, Handle, call
from ._generated.enums import DataType, QuickPluginCreationRequest, SeekPosition
from ._interfaces import IStreamReader, IStreamReaderV2, IStreamWriter
from ._quick import NO_AHEAD_OF_TIME


def _registry() -> Any:
    return call(ROOT, "tensorrt._registry")


def _write(stream: IStreamWriter, data: bytes) -> bool:
    return stream.write(data) == len(data)


def _read(stream: IStreamReader | IStreamReaderV2) -> bytes:
    piece_bytes = 1 << 24
    if isinstance(stream, IStreamReaderV2):
        stream.seek(0, SeekPosition.SET)
        return b"".join(iter(lambda: bytes(stream.read(piece_bytes, 0) or b""), b""))
    return b"".join(iter(lambda: bytes(stream.read(piece_bytes) or b""), b""))


class Builder(Handle):
    def __init__(self, logger: ILogger) -> None:
        self._adopt(call(ROOT, "tensorrt._builder", logger))

    def get_plugin_registry(self) -> Any:
        return _registry()

    def build_serialized_network_to_stream(self: Any, network: Any, config: Any, writer: IStreamWriter) -> bool:
        engine = self.build_serialized_network(network, config)
        return engine is not None and _write(writer, engine)


class IOptimizationProfile(Handle):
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
        """Raises a RuntimeError if the shapes do not agree."""
        given = [a if a is not None else b for a, b in [(min, min_shape), (opt, opt_shape), (max, max_shape)]]
        call(self._handle, "IOptimizationProfile._set_shape", input, *given)

    def set_shape_input(self, input: str, min: Any, opt: Any, max: Any) -> None:
        call(self._handle, "IOptimizationProfile._set_shape_input", input, min, opt, max)

    def __bool__(self) -> bool:
        return bool(call(self._handle, "IOptimizationProfile.isValid"))


class ITimingCache(Handle):
    def queryKeys(self) -> list[TimingCacheKey]:
        return list(map(TimingCacheKey, call(self._handle, "ITimingCache._keys")))

    def query(self, key: TimingCacheKey) -> TimingCacheValue:
        signed_hash, milliseconds = call(self._handle, "ITimingCache._query", str(key))
        return TimingCacheValue(signed_hash % 2**64, milliseconds)

    def update(self, key: TimingCacheKey, value: TimingCacheValue) -> bool:
        signed_hash = ctypes.c_int64(value.tacticHash).value
        return bool(call(self._handle, "ITimingCache._update", str(key), signed_hash, value.timingMSec))


class INetworkDefinition(Handle):
    def __len__(self: Any) -> int:
        return int(self.num_layers)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self: Any, index: int) -> Any:
        return self.get_layer(range(len(self))[index])

    def add_plugin_v2(self, inputs: Sequence[Any], plugin: Any) -> Any:
        return call(self._handle, "INetworkDefinition._add_plugin_v2", inputs, _registry()._instance(plugin), plugin)

    def add_plugin_v3(self, inputs: Sequence[Any], shape_inputs: Sequence[Any], plugin: Any) -> Any:
        instance = _registry()._instance(plugin)
        return call(self._handle, "INetworkDefinition._add_plugin_v3", inputs, instance, plugin, shape_inputs)

    def add_plugin(self, plugin: Any, aot: bool | None = None) -> Any:
        """Takes the arguments of `add_plugin_v3`, as an operator of `tensorrt.plugin` gives them, or their maker."""
        if aot:
            return call(self._handle, "tensorrt._fail", NO_AHEAD_OF_TIME)
        request = QuickPluginCreationRequest.PREFER_JIT if aot is None else QuickPluginCreationRequest.STRICT_JIT
        return self.add_plugin_v3(*(plugin(request) if callable(plugin) else plugin))


class _Parser(Handle):
    def load_initializer(self, name: str, data: int, size: int) -> bool:
        key = f"{'OnnxParser' if isinstance(self, OnnxParser) else 'OnnxParserRefitter'}._load_initializer"
        return bool(call(self._handle, key, name, Weights(DataType.UINT8, data, size).numpy()))


class OnnxParser(_Parser):
    def __init__(self, network: Any, logger: ILogger) -> None:
        self._adopt(call(ROOT, "tensorrt._parser", network, logger))

    def supports_model(self: Any, model: Any, path: Any = None) -> tuple[bool, list[tuple[list[int], bool]]]:
        is_supported = self.supports_model_v2(model, path)
        parts = range(self.num_subgraphs)
        return is_supported, [(self.get_subgraph_nodes(part), self.is_subgraph_supported(part)) for part in parts]


class OnnxParserRefitter(_Parser):
    def __init__(self, refitter: Any, logger: ILogger) -> None:
        self._adopt(call(ROOT, "tensorrt._parser_refitter", refitter, logger))


class ParserError(Handle):
    def __repr__(self) -> str:
        return str(call(self._handle, "ParserError._text"))


class Runtime(Handle):
    def __init__(self, logger: ILogger) -> None:
        self._adopt(call(ROOT, "tensorrt._runtime", logger))

    def get_plugin_registry(self) -> Any:
        return _registry()

    def deserialize_cuda_engine(self, serialized_engine: Any) -> Any:
        """Takes bytes, or a stream reader."""
        is_stream = isinstance(serialized_engine, (IStreamReader, IStreamReaderV2))
        return call(self._handle, "Runtime._deserialize", _read(serialized_engine) if is_stream else serialized_engine)


class Refitter(Handle):
    def __init__(self, engine: Any, logger: ILogger) -> None:
        self._adopt(call(ROOT, "tensorrt._refitter", engine, logger))


def _unpickle(data: bytes) -> Any:
    return Runtime(Logger()).deserialize_cuda_engine(data)


class ICudaEngine(Handle):
    def _binding(self, binding: int | str) -> Any:
        return call(self._handle, "ICudaEngine.get_binding_index", binding) if isinstance(binding, str) else binding

    def create_execution_context(self, strategy: Any = None) -> Any:
        """Takes a strategy, which is met whichever it is, or an `IRuntimeConfig`."""
        return call(self._handle, "ICudaEngine._create_context", strategy if isinstance(strategy, Handle) else None)

    def __reduce__(self: Any) -> tuple[Any, ...]:
        return _unpickle, (bytes(self.serialize()),)

    def __len__(self: Any) -> int:
        return int(self.num_io_tensors)

    def __iter__(self: Any) -> Iterator[str]:
        return map(self.get_tensor_name, range(len(self)))

    def __getitem__(self, key: int | str) -> str | int:
        names = list(self)
        return (names.index(key) if key in names else -1) if isinstance(key, str) else names[key]


class IExecutionContext(Handle):
    def _binding(self: Any, binding: int | str) -> Any:
        return self.engine._binding(binding) if isinstance(binding, str) else binding


class IPluginRegistry(Handle):
    """`_registry` has the creators, which are Python's own objects."""

    @property
    def _creators(self) -> Any:
        from . import _registry

        return _registry

    def _instance(self, plugin: Any) -> Any:
        return self._creators.instance_of(plugin)

    def register_creator(self, creator: Any, plugin_namespace: str = "") -> bool:
        return bool(self._creators.register(creator))

    def deregister_creator(self, creator: Any) -> bool:
        return bool(self._creators.deregister(creator))

    @property
    def all_creators(self) -> list[Any]:
        return list(self._creators.creators(only_listed=True))

    all_creators_recursive = all_creators

    @property
    def plugin_creator_list(self) -> list[Any]:
        return [creator for creator in self.all_creators if isinstance(creator, self._creators.IPluginCreator)]

    def get_creator(self, name: str, version: str, namespace: str = "") -> Any:
        """Creators are found by name and version; namespaces are not told apart."""
        return self._creators.find(name, version)

    def get_plugin_creator(self, type: str, version: str, plugin_namespace: str = "") -> Any:
        return self.get_creator(type, version)

    def load_library(self, plugin_path: Any) -> Any:
        """Raises `tensorkiln.Error` if the library does not load."""
        self._creators.load_library(plugin_path)
        return self

    def deregister_library(self, handle: Any) -> None:
        call(self._handle, "tensorrt._no_effect", "deregister_library", "a library stays loaded for good")
