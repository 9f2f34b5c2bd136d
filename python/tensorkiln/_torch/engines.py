"""Runs one captured graph as an engine. The graph takes weights and sizes as arguments; an engine has them built in."""

from __future__ import annotations

import functools
import operator
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import SymInt, Tensor
from torch.fx import GraphModule

from .. import _native
from .._calls import as_array
from .._common import TYPE_NUMBERS, open_device
from .._engine import Engine, _Logging, build_serialized
from .._native import UnsupportedError
from . import export, graphs
from .graphs import example
from .settings import Settings, logger
from .variants import SYMBOLIC_SIZES, Arguments, Variant, VariantCache, export_variant

#: The graph is left to PyTorch if it needs more exports than this, or a refit before this many calls in a row.
MOST_ATTEMPTS = 8
#: How many elements of a weight on the CPU are compared in each call.
_SAMPLED_ELEMENTS = 16

_version = operator.attrgetter("_version")


def _hint(size: int | SymInt) -> int:
    return int(size.node.hint or 0) if isinstance(size, SymInt) else size


def _converter(promised: Any, device: torch.device) -> Callable[[Tensor], Any] | None:
    """What gives an engine's result the form that the code after the graph was traced with, unless it has that."""
    if not isinstance(promised, Tensor):
        return int
    strides = list(map(_hint, promised.stride()))
    order = sorted(range(promised.dim()), key=lambda axis: -strides[axis])
    long_axes = [axis for axis in order if _hint(promised.shape[axis]) != 1]
    if long_axes == sorted(long_axes) or 0 in strides:
        return None if promised.device == device else operator.methodcaller("to", promised.device)
    like = {"dtype": promised.dtype, "device": promised.device}
    return lambda result: torch.empty_permuted(result.shape, order, **like).copy_(result)


def _sample(weight: Tensor) -> Any:
    """A view of a few elements, evenly spread."""
    elements = as_array(weight).reshape(-1)
    return elements[:: max(elements.size // _SAMPLED_ELEMENTS, 1) | 1]


class _Stamp:
    """Tells whether weights are still those that an engine holds.

    A write through `.data` raises no version. Some elements are compared too where that needs no wait: on the CPU.
    """

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self.identities = tuple(map(id, weights))
        self._addresses = list(map(Tensor.data_ptr, weights))
        self._has_inference_tensors = any(weight.is_inference() for weight in weights)
        self._versions = self._read_versions(weights)
        self._samples = [_sample(weight) for weight in weights if weight.is_cpu and weight.is_contiguous()]
        self._sampled = list(map(np.ndarray.tobytes, self._samples))

    def _read_versions(self, weights: Sequence[Tensor]) -> list[int]:
        return list(map(graphs.version if self._has_inference_tensors else _version, weights))

    def holds(self, weights: Sequence[Tensor]) -> bool:
        return (
            tuple(map(id, weights)) == self.identities
            and list(map(Tensor.data_ptr, weights)) == self._addresses
            and self._read_versions(weights) == self._versions
            and list(map(np.ndarray.tobytes, self._samples)) == self._sampled
        )


class _Built:
    """The engine of one variant and one set of weights."""

    def __init__(self, engine: Engine, variant: Variant, weights: Sequence[Tensor], forget: Callable[..., Any]) -> None:
        self.engine = engine
        self.variant = variant
        self.stamp = _Stamp(weights)
        self.refits_in_a_row = 0
        # Another tensor may get a dead one's identity.
        self._watchers = [weakref.ref(weight, forget) for weight in weights]


class GraphEngines:
    """The engines of one graph. Instances of a class share a graph, so each set of weights has its own."""

    def __init__(self, module: GraphModule, settings: Settings) -> None:
        self._module = module
        self._settings = settings
        self._arguments = Arguments(graphs.placeholders(module.graph))
        self._promised = [example(node) for node in graphs.results(module.graph)]
        self._device = self._find_device()
        if obstacle := self._obstacle():
            raise UnsupportedError(f"unsupported: {obstacle}")
        self._converters = [_converter(promised, self._device) for promised in self._promised]
        self._has_host_inputs = any(
            self._arguments.examples[at].device != self._device for at in self._arguments.inputs
        )
        self._variants: list[Variant] = []
        self._known_variant = functools.lru_cache(maxsize=1024)(self._find_variant)
        self._built: dict[tuple[Variant, tuple[int, ...]], _Built] = {}
        self._last: _Built | None = None
        self._building = threading.Lock()

    def _find_device(self) -> torch.device:
        graph = self._module.graph
        tensors = graphs.tensors([*graphs.placeholders(graph), *graphs.results(graph)])
        devices = {tensor.device for tensor in tensors if tensor.device.type != "cpu"}
        if len(devices) > 1 or any(device.type != "cuda" for device in devices):
            raise UnsupportedError(f"unsupported: tensors on {' and '.join(sorted(map(str, devices)))}")
        return devices.pop() if devices else torch.device("cpu")

    def _obstacle(self) -> str | None:
        graph = self._module.graph
        arguments = self._arguments
        ends = [*(arguments.examples[at] for at in arguments.inputs), *graphs.tensors(graphs.results(graph))]
        if not (arguments.inputs or arguments.integers) or not self._promised:
            return "a graph with no input or no result"
        for tensor in ends:
            if str(tensor.dtype).removeprefix("torch.") not in TYPE_NUMBERS or tensor.layout != torch.strided:
                return f"an input or a result of {tensor.dtype}, {tensor.layout}"
        if not all(isinstance(value, (Tensor, SymInt)) or type(value) is int for value in self._promised):
            return "a result that is neither a tensor nor a size"
        if not all(isinstance(arguments.examples[at], (int, float)) for at in arguments.constants):
            return "an argument that is neither a tensor nor a number"
        if graphs.shared_storages(graph) & graphs.written_storages(graphs.results(graph)):
            return "a result that is a view of a tensor that is written in place"
        return None

    def _find_variant(self, sizes: tuple[int, ...]) -> Variant | None:
        return next((variant for variant in self._variants if variant.accepts(sizes)), None)

    def _new_variant(self, values: Sequence[Any], sizes: tuple[int, ...]) -> Variant:
        if len(self._variants) == MOST_ATTEMPTS:
            raise UnsupportedError(f"unsupported: sizes or numbers that needed {MOST_ATTEMPTS} exports")
        settings = self._settings
        folder = settings.cache_folder() if graphs.is_self_contained(self._module.graph) else None
        cache = VariantCache(folder / "graphs", self._module, self._arguments) if folder else None
        variant = cache.find(sizes) if cache and settings.reuse_cached_engines else None
        if variant is None:
            logger.info("Exporting a graph of %d operators", len(graphs.operators(self._module.graph)))
            variant = export_variant(self._module, self._arguments, values, self._device)
            if cache and settings.cache_built_engines:
                cache.keep(variant)
        self._variants.append(variant)
        self._known_variant.cache_clear()
        return variant

    def _profile(self, variant: Variant, values: Sequence[Any]) -> dict[str, tuple[Sequence[int], ...]]:
        """Any size on the free axes, tuned for those of this call."""
        shapes = [tensor.shape for tensor in self._arguments.engine_inputs(values, self._device)]
        bounds = [(list(shape), list(shape), list(shape)) for shape in shapes]
        for (input, axis), fixed in zip(self._arguments.free_axes(), variant.facts.fixed, strict=True):
            if fixed is None:
                least, _, most = bounds[input]
                least[axis] = SYMBOLIC_SIZES.start
                most[axis] = _native.UNBOUNDED
        return {f"input_{number}": three for number, three in enumerate(bounds)}

    def _build(self, variant: Variant, values: Sequence[Any], weights: Sequence[Tensor], old: _Built | None) -> Engine:
        network = export.to_network(variant.onnx, dict(zip(self._arguments.weight_names(), weights, strict=True)))
        place = {"backend": self._device.type, "device": self._device.index, "cpu_threads": torch.get_num_threads()}
        device = open_device(_Logging(), *place.values())
        if old is not None:
            try:
                refitted = device.refit_to(old.engine._serialized, network, _Logging())
                logger.info("The weights have changed, so the engine was refitted")
                return Engine(refitted, True, place)
            except _native.Error as refusal:
                logger.info("The weights have changed, and the engine is built again: %s", refusal)
        settings = self._settings
        config = settings.config()
        config.profiles = [self._profile(variant, values)]
        export.follow_precision(config, variant.facts.products)
        folder = settings.cache_folder() if settings.cache_built_engines and settings.reuse_cached_engines else None
        serialized = build_serialized(device, network, config, settings.timing_cache_path, folder and folder / "plans")
        engine = Engine(serialized, True, place)
        promised = [value.dtype if isinstance(value, Tensor) else torch.int64 for value in self._promised]
        if [getattr(torch, output.dtype) for output in engine.outputs] != promised:
            raise UnsupportedError("unsupported: the exported results have other types than PyTorch's")
        return engine

    def _forget(self, key: tuple[Variant, tuple[int, ...]], _dead: object) -> None:
        self._built.pop(key, None)
        self._last = None

    def _engine_for(self, values: Sequence[Any], weights: Sequence[Tensor], sizes: tuple[int, ...]) -> _Built:
        """Builds one if these weights have none, and refits it if they have changed."""
        variant = self._known_variant(sizes) or self._new_variant(values, sizes)
        key = variant, tuple(map(id, weights))
        old = self._built.get(key)
        if old is not None and old.stamp.holds(weights):
            old.refits_in_a_row = 0
            return old
        refits = 0 if old is None else old.refits_in_a_row + 1
        if refits > MOST_ATTEMPTS:
            raise UnsupportedError(f"unsupported: weights that changed before each of {refits} calls")
        engine = self._build(variant, values, weights, old)
        built = self._built[key] = _Built(engine, variant, weights, functools.partial(self._forget, key))
        built.refits_in_a_row = refits
        return built

    def _run(self, engine: Engine, values: Sequence[Any]) -> tuple[Any, ...]:
        inputs = self._arguments.engine_inputs(values, self._device)
        results = engine(*([tensor.to(self._device) for tensor in inputs] if self._has_host_inputs else inputs))
        results = results if isinstance(results, tuple) else (results,)
        return tuple(convert(x) if convert else x for x, convert in zip(results, self._converters, strict=True))

    def __call__(self, values: Sequence[Any]) -> tuple[Any, ...]:
        positions = self._arguments.weights
        sizes = self._arguments.free_sizes(values)
        last = self._last
        is_likely = last is not None and (not positions or id(values[positions[0]]) == last.stamp.identities[0])
        if last is not None and is_likely and last.variant is self._known_variant(sizes):
            # Hundreds of weights take tens of microseconds to check, so that is done while the GPU works. An engine
            # changes nothing but its results, which can be dropped.
            results = self._run(last.engine, values)
            if last.stamp.holds([values[position] for position in positions]):
                last.refits_in_a_row = 0
                return results
        with self._building:
            self._last = built = self._engine_for(values, [values[position] for position in positions], sizes)
        return self._run(built.engine, values)
