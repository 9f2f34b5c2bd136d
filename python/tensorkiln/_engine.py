"""The native API: build or load an engine, and call it."""

from __future__ import annotations

import json
import logging
import os
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from . import _native
from ._calls import Runnable, as_array, host_input
from ._common import Config, Int8, Port, element_type, host_array, host_bytes, open_device
from ._gpu import Lane, Lanes

Path: TypeAlias = "str | os.PathLike[str]"
#: By input name: one shape, or the smallest, the usual and the largest.
Shapes: TypeAlias = "Mapping[str, Sequence[int] | Sequence[Sequence[int]]]"


class _Logging:
    """Passes the library's messages to the logger named tensorkiln."""

    def log(self, severity: int, message: str) -> None:
        levels = logging.CRITICAL, logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG
        logging.getLogger("tensorkiln").log(levels[severity], "%s", message)

    def progress(self, phase: str, done: int, total: int) -> bool:
        return True


class TensorInfo(NamedTuple):
    """An input or output of an engine. Its shape has -1 on an axis whose size varies."""

    name: str
    dtype: str
    shape: tuple[int, ...]


class LayerTime(NamedTuple):
    """One launch, which may hold several layers of the model."""

    name: str
    kind: str
    tactic: str
    """The kernel and its tuned configuration."""
    ms: float
    """The median."""
    flops: float | None
    bytes: float | None


class LayerProfile(list[LayerTime]):
    """The layers in the order in which they run. It prints as the tables of the command's `--dumpProfile`."""

    def __init__(self, tables: str, layers: Sequence[Mapping[str, Any]]) -> None:
        keys = "name", "kind", "tactic", "medianMs", "flops", "bytes"
        super().__init__(LayerTime(*(layer[key] for key in keys)) for layer in layers)
        self._tables = tables.strip()

    def __repr__(self) -> str:
        return self._tables


def _describe(ports: Sequence[Port]) -> list[TensorInfo]:
    return [TensorInfo(port.name, element_type(port.type_number).name, tuple(port.shape)) for port in ports]


class Engine(Runnable):
    """A loaded engine. Any number of threads may call it at once, and it pickles."""

    def __init__(self, serialized: _native.Serialized, replan: bool, place: dict[str, Any]) -> None:
        device = open_device(_Logging(), place["backend"], place["device"], place["cpu_threads"])
        self._serialized = serialized
        self._replan = replan
        self._place = place
        self._native = device.load(serialized, replan, _Logging())
        self._profiles = serialized.profiles()
        self._lanes = Lanes(self._native)
        inputs = [Port(*tensor) for tensor in serialized.inputs()]
        outputs = [Port(*tensor) for tensor in serialized.outputs()]
        is_row_major = not any(number for number, _, _ in serialized.formats())
        super().__init__(device, inputs, outputs, is_row_major, {})

    @property
    def inputs(self) -> list[TensorInfo]:
        """In the order in which a call takes them."""
        return _describe(self._inputs)

    @property
    def outputs(self) -> list[TensorInfo]:
        """In the order in which a call gives them."""
        return _describe(self._all_outputs)

    @property
    def target(self) -> str:
        """Where it runs: "cpu", or such as "sm_90"."""
        return self._device.target

    @property
    def metadata(self) -> dict[str, str]:
        """The model's own metadata, and that given to `build`."""
        return self._serialized.metadata()

    def save(self, path: Path) -> None:
        """Writes the engine file. If that fails, an existing file stays as it was."""
        self._serialized.save(path)

    def __bytes__(self) -> bytes:
        return self._serialized.to_bytes()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (bytes(self), self._replan, self._place)

    def profile(self, inputs: Mapping[str, Any] | None = None, *, runs: int = 10) -> LayerProfile:
        """Times the layers one by one, so their sum can exceed the time of a call.

        `inputs` are by name. Without them, plausible ones are made up, of the shapes that the engine was tuned for.
        """
        if runs < 1:
            raise ValueError(f"runs must be 1 or more, not {runs}")
        arrays = None
        if inputs is not None:
            self._check_input_names(inputs)
            arrays = [host_array(host_input(inputs[port.name], port)) for port in self._inputs]
        tables, layers = self._native.profile(arrays, runs)
        # The first entry is the number of runs.
        return LayerProfile(tables, json.loads(layers)[1:])

    def stateful(self, states: Mapping[str, str], *, profile: int = 0) -> StatefulEngine:
        """A form of this engine in which each output named in `states` feeds the input it maps to in the next call."""
        return StatefulEngine(self, states, profile)

    def _with_lane(
        self, shapes: Sequence[Sequence[int]], stream: Hashable, is_captured: bool, use: Callable[[Lane], None]
    ) -> None:
        def holds(profile: int) -> bool:
            return all(
                len(shape) == len(least) and all(a <= size <= b for a, size, b in zip(least, shape, most, strict=True))
                for shape, (least, _, most) in zip(shapes, self._profiles[profile], strict=True)
            )

        profile = next(filter(holds, range(len(self._profiles))), 0) if len(self._profiles) > 1 else 0
        lane = self._lanes.take(profile, stream, is_captured)
        try:
            use(lane)
        finally:
            if not is_captured:
                self._lanes.give_back(profile, lane)


class StatefulEngine(Runnable):
    """One stream of calls to an engine, from `Engine.stateful`. It serves one thread at a time.

    It is called as the engine is, but without the states' inputs and outputs, which stay on the device. They start
    as zeros, with the least size on an axis that grows.
    """

    def __init__(self, engine: Engine, states: Mapping[str, str], profile: int) -> None:
        self._lane = Lane(engine._native.create_context(profile))
        for output, input in states.items():
            self._lane.context.add_state(output, input)
        self._states = {port.name: port for port in engine._inputs if port.name in states.values()}
        super().__init__(engine._device, engine._inputs, engine._all_outputs, engine._is_row_major, states)

    def reset(self, values: Mapping[str, Any] | None = None) -> None:
        """Starts over: from the host arrays in `values`, which are by input name, and otherwise from zeros."""
        values = values or {}
        if not values.keys() <= self._states.keys():
            raise TypeError(f"the states feed the inputs {list(self._states)}, but {list(values)} were given")
        self._lane.context.reset_states()
        for name, value in values.items():
            self._lane.wait()
            self._lane.context.write_state(name, host_array(host_input(value, self._states[name])))

    def state(self) -> dict[str, Any]:
        """A copy on the host of each state, by input name. `reset` takes it, to go on from here."""
        self._lane.wait()
        copies = {}
        for name, port in self._states.items():
            data, shape = self._lane.context.read_state(name)
            copies[name] = np.frombuffer(data, port.dtype).reshape(shape)
        return copies

    def _with_lane(
        self, shapes: Sequence[Sequence[int]], stream: Hashable, is_captured: bool, use: Callable[[Lane], None]
    ) -> None:
        use(self._lane)


def _unpickle(data: bytes, replan: bool, place: dict[str, Any]) -> Engine:
    return load(data, replan=replan, **place)


def load(
    engine: Path | bytes | bytearray | memoryview,
    *,
    replan: bool = True,
    backend: str | None = None,
    device: int | None = None,
    cpu_threads: int | None = None,
) -> Engine:
    """Loads an engine from a file or from bytes.

    `backend` is "auto", "cuda" or "cpu"; the default is TENSORKILN_BACKEND, or "auto". `device` numbers the GPU; the
    default is the current one. An engine with no plan for the device is planned again, unless `replan` is false.
    """
    is_path = isinstance(engine, (str, os.PathLike))
    serialized = _native.Serialized.open(os.fspath(engine)) if is_path else _native.Serialized(host_bytes(engine))  # type: ignore[arg-type]
    return Engine(serialized, replan, {"backend": backend, "device": device, "cpu_threads": cpu_threads})


def _is_from_torch(model: Any, example_inputs: Any) -> bool:
    torch = sys.modules.get("torch")
    is_module = torch is not None and isinstance(model, torch.nn.Module)
    if is_module == (example_inputs is None):
        raise TypeError("a PyTorch module needs example_inputs, and nothing else takes them")
    return is_module or (torch is not None and isinstance(model, torch.export.ExportedProgram))


def read_onnx(model: Any) -> _native.Network:
    if isinstance(model, (str, os.PathLike)):
        return _native.Network.from_file(model)
    network = _native.Network()
    data = model.SerializeToString() if hasattr(model, "SerializeToString") else model
    if problems := network.parse(host_bytes(data), None):
        error = _native.UnsupportedError if all(problem[3] for problem in problems) else _native.Error
        raise error("\n".join(f'node "{name}" ({op}): {text}' if op else text for _, name, op, _, text in problems))
    return network


def _profile(shapes: Shapes) -> dict[str, tuple[Sequence[int], ...]]:
    def bounds(name: str, given: Any) -> tuple[Sequence[int], ...]:
        all_three = tuple(given) if len(given) and hasattr(given[0], "__len__") else (given,) * 3
        if len(all_three) != 3 or any(size < 0 for shape in all_three for size in shape):
            raise ValueError(f"shapes[{name!r}] must be one shape or three (min, opt, max), with no size below zero")
        return all_three

    return {name: bounds(name, given) for name, given in shapes.items()}


def build_serialized(
    device: _native.Device,
    network: _native.Network,
    config: Config,
    timing_cache: Path | None,
    plan_folder: Path | None = None,
) -> _native.Serialized:
    watcher = _Logging()
    cache = _native.TimingCache.load(timing_cache, watcher) if timing_cache else _native.TimingCache(b"")
    try:
        return device.build(network, config, cache, watcher, plan_folder)
    finally:
        try:
            if timing_cache:
                cache.save(timing_cache)
        except (_native.Error, OSError) as error:
            logging.getLogger("tensorkiln").warning("The timing cache was not saved: %s", error)


def build(
    model: Any,
    *,
    example_inputs: Any = None,
    fp16: bool = False,
    bf16: bool = False,
    int8: bool = False,
    fp8: bool = False,
    tf32: bool = True,
    max_error: float | None = None,
    weight_bits: int | None = None,
    shapes: Shapes | Sequence[Shapes] = (),
    fp32_layers: Sequence[str] = (),
    samples: Sequence[Mapping[str, Any]] = (),
    optimization_level: int = 3,
    timing_cache: Path | None = None,
    targets: Sequence[str] = (),
    metadata: Mapping[str, str] | None = None,
    backend: str | None = None,
    device: int | None = None,
    cpu_threads: int | None = None,
) -> Engine:
    """Builds an engine from an ONNX file, its bytes or an `onnx.ModelProto`. Ctrl-C stops it.

    `model` may also be PyTorch's `ExportedProgram`, or a module with `example_inputs`: a tensor, a tuple, or a mapping
    by argument name. A module's engine takes the examples' shapes, or those that `shapes` gives by argument name.

    `shapes` maps each dynamic input to one shape, or to (min, opt, max); a list of such maps makes several profiles.
    With none, the engine takes any shape. `targets`, such as ["sm_80", "cpu"], adds plans for other machines.

    `samples` are real inputs by name. With `fp16`, the layers that would overflow on them stay in FP32. With `int8`
    or `fp8` they calibrate, and `max_error` keeps sensitive layers out of 8 bits until the relative error is under it.
    `weight_bits`, 8 or 4, rounds the weights of matrix products in blocks, and logs their error.

    `fp32_layers` names layers that stay in FP32. `optimization_level` runs from 0, which times no kernels, to 5, and
    the file `timing_cache` keeps the timings for later builds. `backend`, `device` and `cpu_threads` are as for `load`.
    """
    if int8 and fp8:
        raise ValueError("calibration gives one kind of codes; set int8 or fp8, not both")
    here = open_device(_Logging(), backend, device, cpu_threads)
    config = Config(tf32, fp16, bf16, optimization_level=optimization_level, fp32_layers=fp32_layers)
    config.profiles = [_profile(profile) for profile in ([shapes] if isinstance(shapes, Mapping) else shapes)]
    config.targets = [here.target, *([targets] if isinstance(targets, str) else targets)]
    if _is_from_torch(model, example_inputs):
        from ._torch import programs

        network = programs.read(model, example_inputs, config)
    else:
        network = read_onnx(model)
    names = [network.tensor_name(tensor) for tensor in network.inputs()]
    batches: list[Sequence[Any]] = [[host_array(as_array(sample[name])) for name in names] for sample in samples]
    quantizes = int8 or fp8
    config.samples = batches if fp16 or not quantizes else []
    config.int8 = Int8(batches, max_error=max_error, fp8=fp8) if quantizes else None
    if max_error is not None and not quantizes:
        logging.getLogger("tensorkiln").warning("max_error has no effect: neither int8 nor fp8 is set")
    config.weight_bits = weight_bits
    config.metadata = dict(metadata or {})
    serialized = build_serialized(here, network, config, timing_cache)
    del network  # Its weights would otherwise stay in memory beside the packed ones.
    return Engine(serialized, True, {"backend": backend, "device": device, "cpu_threads": cpu_threads})
