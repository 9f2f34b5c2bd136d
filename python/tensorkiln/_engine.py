"""The native API: build or load an engine, and call it."""

from __future__ import annotations

import logging
import os
import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from . import _dlpack, _native
from ._common import TYPES, Config, Int8, element_type, host_array, host_bytes, listed_array, open_device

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
    name: str
    dtype: str
    shape: tuple[int, ...]
    """-1 on an axis whose size varies."""


class DeviceArray:
    """An output in GPU memory. Pass it to any library's `from_dlpack`, or to another engine."""

    def __init__(self, device: _native.Device, type_number: int, shape: Sequence[int], size: int) -> None:
        self._device, self._type, self._buffer = device, element_type(type_number), device.allocate(size)
        self._ready: _native.Marker | None = None
        self.shape, self.dtype = tuple(shape), self._type.name

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.CUDA, self._device.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: object = None,
        copy: object = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a DeviceArray is only shared, on its own GPU; copy it after from_dlpack")
        if self._ready and stream != -1:
            self._device.wait_in_stream(stream or 0, self._ready)
        return self._buffer.capsule(self._type.dlpack, self.shape, max_version is not None and max_version[0] >= 1)


def _is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _is_on_gpu(value: Any, target: str) -> bool:
    """Managed memory counts as the GPU's, unless the engine is on the CPU."""
    place = _dlpack.device_type(value)
    return place == _dlpack.CUDA or (place == _dlpack.CUDA_MANAGED and target != "cpu")


class Engine:
    """A loaded engine. Any number of threads may call it at once, and it pickles."""

    def __init__(self, serialized: _native.Serialized, replan: bool, place: dict[str, Any]) -> None:
        self._serialized, self._replan, self._place = serialized, replan, place
        self._device = open_device(_Logging(), place["backend"], place["device"], place["cpu_threads"])
        self._native = self._device.load(serialized, replan, _Logging())
        self._inputs, self._outputs, self._profiles = serialized.inputs(), serialized.outputs(), serialized.profiles()
        self._is_row_major = not any(number for number, _, _ in serialized.formats())
        #: Contexts that no call is using, by profile and stream.
        self._idle: dict[tuple[int, int | None], list[_native.Context]] = defaultdict(list)
        #: Other libraries' inputs, each with the point from which the GPU no longer needs it.
        self._in_flight: deque[tuple[_native.Marker, object]] = deque()

    @property
    def inputs(self) -> list[TensorInfo]:
        return [TensorInfo(name, element_type(number).name, tuple(shape)) for name, number, shape in self._inputs]

    @property
    def outputs(self) -> list[TensorInfo]:
        return [TensorInfo(name, element_type(number).name, tuple(shape)) for name, number, shape in self._outputs]

    @property
    def target(self) -> str:
        """Where it runs: "cpu", or such as "sm_90"."""
        return self._device.target

    @property
    def metadata(self) -> dict[str, str]:
        """The model's own metadata, and that given to `build`."""
        return self._serialized.metadata()

    def save(self, path: Path) -> None:
        self._serialized.save(path)

    def __bytes__(self) -> bytes:
        return self._serialized.to_bytes()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (bytes(self), self._replan, self._place)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Runs on inputs in order or by name. Gives the one output, or a tuple if there are several."""
        given = {name: value for (name, _, _), value in zip(self._inputs, inputs, strict=False)}
        if len(inputs) > len(self._inputs) or given.keys() & named.keys():
            raise TypeError(f"the engine takes each of {[name for name, _, _ in self._inputs]} once")
        outputs = self._run({**given, **named}, None)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, inputs: Mapping[str, Any], *, stream: int | None = None) -> dict[str, Any]:
        """Runs on inputs by name, and gives the outputs by name.

        Host arrays give NumPy arrays, and PyTorch tensors give PyTorch tensors. GPU tensors of any DLPack library
        are read in place, and the call returns as soon as the run is in the stream: `stream`, or PyTorch's
        current one, or the default one.
        """
        return {name: output for (name, _, _), output in zip(self._outputs, self._run(inputs, stream), strict=True)}

    def _run(self, inputs: Mapping[str, Any], stream: int | None) -> list[Any]:
        names = [name for name, _, _ in self._inputs]
        if inputs.keys() != set(names):
            raise TypeError(f"the engine takes the inputs {names}, but was given {list(inputs)}")
        values = [inputs[name].detach() if _is_torch(inputs[name]) else inputs[name] for name in names]
        on_gpu = [_is_on_gpu(value, self.target) for value in values]
        if not any(on_gpu):
            return self._run_on_host(values)
        if not all(on_gpu):
            raise TypeError(f"input {names[on_gpu.index(False)]!r} is on the host, but others are on the GPU")
        if not self._is_row_major:
            advice = "pass host arrays, or give addresses through tensorkiln.trt"
            raise _native.UnsupportedError(f"unsupported: GPU tensors for an engine that is not row-major; {advice}")
        return self._run_on_gpu(values, stream)

    @contextmanager
    def _context(self, shapes: list[Sequence[int]], stream: int | None) -> Iterator[_native.Context]:
        def holds(profile: int) -> bool:
            return all(
                len(shape) == len(least) and all(a <= size <= b for a, size, b in zip(least, shape, most, strict=True))
                for shape, (least, _, most) in zip(shapes, self._profiles[profile], strict=True)
            )

        profile = next(filter(holds, range(len(self._profiles))), 0) if len(self._profiles) > 1 else 0
        idle = self._idle[profile, stream]
        try:
            context = idle.pop()
        except IndexError:
            context = self._native.create_context(profile)
        try:
            yield context
        finally:
            idle.append(context)

    def _run_on_host(self, values: list[Any]) -> list[Any]:
        def convert(value: Any, type_number: int) -> Any:
            if isinstance(value, (list, tuple, int, float)):
                return listed_array(value, TYPES[type_number].name)
            return np.asarray(value) if hasattr(value, "__array__") else np.from_dlpack(value)

        arrays = [convert(value, number) for value, (_, number, _) in zip(values, self._inputs, strict=True)]
        with self._context([array.shape for array in arrays], None) as context:
            results = context.run([host_array(array) for array in arrays])
        outputs = [
            np.frombuffer(data, element_type(number).name).reshape(shape)
            for (data, shape), (_, number, _) in zip(results, self._outputs, strict=True)
        ]
        return list(map(sys.modules["torch"].from_numpy, outputs)) if any(map(_is_torch, values)) else outputs

    def _borrow(self, value: Any, name: str, type_number: int, stream: int) -> _native.Borrowed:
        place, ordinal = value.__dlpack_device__()
        if self.target == "cpu" or (place == _dlpack.CUDA and ordinal != self._device.ordinal):
            here = "the CPU" if self.target == "cpu" else f"GPU {self._device.ordinal}"
            raise TypeError(f"input {name!r} is on GPU {ordinal}, but the engine is on {here}")
        if _is_torch(value):
            value = value.contiguous() if value.data_ptr() % 16 == 0 else value.contiguous().clone()
        tensor = _dlpack.borrow(value, stream)
        if tensor.kind != element_type(type_number).dlpack:
            raise _native.Error(f"input {name!r} is {value.dtype}, but must be {TYPES[type_number].name}; convert it")
        if not tensor.row_major:
            raise _native.Error(f"input {name!r} is not dense and row-major; make a contiguous copy")
        return tensor

    def _run_on_gpu(self, values: list[Any], stream: int | None) -> list[Any]:
        # PyTorch's allocator works in the order of its current stream, so there its tensors need no further care.
        torch = sys.modules["torch"] if stream is None and all(map(_is_torch, values)) else None
        stream = torch.cuda.current_stream(values[0].device).cuda_stream if torch else stream or 0
        inputs = [
            (name, self._borrow(value, name, number, stream))
            for value, (name, number, _) in zip(values, self._inputs, strict=True)
        ]
        outputs: list[Any] = [None] * len(self._outputs)

        def allocate(output: int, shape: list[int], size: int) -> int:
            number = self._outputs[output][1]
            if torch:
                dtype = getattr(torch, element_type(number).name)
                outputs[output] = torch.empty(shape, dtype=dtype, device=values[0].device)
                return int(outputs[output].data_ptr())
            outputs[output] = array = DeviceArray(self._device, number, shape, size)
            return array._buffer.address

        with self._context([tensor.shape for _, tensor in inputs], stream) as context:
            for name, tensor in inputs:
                context.set_input_shape(name, tensor.shape)
                context.set_tensor_address(name, tensor.address)
            context.enqueue(stream, allocate, False)
        if not torch:
            ready = self._device.mark(stream)
            for array in outputs:
                array._ready = ready
            self._in_flight.append((ready, (inputs, outputs)))
            if len(self._in_flight) > 2:
                oldest = self._in_flight.popleft()
                oldest[0].wait()
        return outputs

    def __del__(self) -> None:
        for marker, _ in getattr(self, "_in_flight", ()):
            marker.wait()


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


def _network(model: Any) -> _native.Network:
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


def build(
    model: Any,
    *,
    fp16: bool = False,
    bf16: bool = False,
    int8: bool = False,
    tf32: bool = True,
    max_error: float | None = None,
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

    `shapes` maps each dynamic input to one shape, or to (min, opt, max); a list of such maps makes several profiles.
    With none, the engine takes any shape. `targets`, such as ["sm_80", "cpu"], adds plans for other machines.

    `samples` are real inputs by name. With `fp16`, the layers that would overflow on them stay in FP32. With `int8`
    they calibrate, and `max_error` keeps sensitive layers in floating point until the relative error is under it.
    """
    watcher = _Logging()
    here = open_device(watcher, backend, device, cpu_threads)
    config = Config(tf32, fp16, bf16, optimization_level=optimization_level, fp32_layers=fp32_layers)
    config.profiles = [_profile(profile) for profile in ([shapes] if isinstance(shapes, Mapping) else shapes)]
    config.targets = [here.target, *([targets] if isinstance(targets, str) else targets)]
    network = _network(model)
    names = [network.tensor_name(tensor) for tensor in network.inputs()]
    batches: list[Sequence[Any]] = [[host_array(np.asarray(sample[name])) for name in names] for sample in samples]
    config.samples = batches if fp16 or not int8 else []
    config.int8 = Int8(batches, max_error=max_error) if int8 else None
    if max_error is not None and not int8:
        logging.getLogger("tensorkiln").warning("max_error has no effect: int8 is not set")
    config.metadata = dict(metadata or {})
    cache = _native.TimingCache.load(timing_cache, watcher) if timing_cache else _native.TimingCache(b"")
    try:
        serialized = here.build(network, config, cache, watcher)
    finally:
        try:
            if timing_cache:
                cache.save(timing_cache)
        except (_native.Error, OSError) as error:
            logging.getLogger("tensorkiln").warning("The timing cache was not saved: %s", error)
    return Engine(serialized, True, {"backend": backend, "device": device, "cpu_threads": cpu_threads})
