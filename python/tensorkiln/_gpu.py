"""Calls on tensors that are on the GPU, and the contexts that serve them."""

from __future__ import annotations

import sys
import threading
from collections import defaultdict, deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import _dlpack, _native
from ._common import Port, element_type

#: CUDA's handle for the per-thread default stream, which is another stream in each thread.
_PER_THREAD_STREAM = 2
#: GPU kernels move this many bytes at a time.
_ALIGNMENT = 16
#: A call waits once this many earlier calls on its stream have not ended, since each holds on to its tensors.
_MOST_CALLS_AHEAD = 2


def is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_on_gpu(value: Any, target: str) -> bool:
    """Managed memory counts as the GPU's, unless the engine is on the CPU."""
    if is_torch(value):
        return bool(value.is_cuda)
    place = _dlpack.device_type(value)
    return place == _dlpack.CUDA or (place == _dlpack.CUDA_MANAGED and target != "cpu")


class DeviceArray:
    """An output in GPU memory. Pass it to any library's `from_dlpack`, or to another engine."""

    def __init__(self, device: _native.Device, buffer: _native.Buffer, type_number: int, shape: Sequence[int]) -> None:
        self._device = device
        self._buffer = buffer
        self._type = element_type(type_number)
        self._ready: _native.Marker | None = None
        self.shape = tuple(shape)
        self.dtype = self._type.name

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


@dataclass(eq=False)
class Lane:
    """A context, with the stream and the end of its last run if that was left running."""

    context: _native.Context
    stream: Hashable = None
    last_run: _native.Marker | None = None

    def is_idle(self) -> bool:
        return self.last_run is None or self.last_run.has_passed()

    def wait(self) -> None:
        if self.last_run is not None:
            self.last_run.wait()
            self.last_run = None


class Lanes:
    """The contexts that no call is using. There are only as many as runs have overlapped, however many streams."""

    def __init__(self, engine: _native.Engine) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        self._free: dict[int, list[Lane]] = defaultdict(list)

    def take(self, profile: int, stream: Hashable, is_captured: bool) -> Lane:
        """A captured graph may run at any time, so it gets a context that nothing else will use."""
        if not is_captured:
            with self._lock:
                free = self._free[profile]
                same_stream = next((lane for lane in free if lane.stream == stream), None)
                if lane := same_stream or next(filter(Lane.is_idle, free), None):
                    free.remove(lane)
                    return lane
        return Lane(self._engine.create_context(profile))

    def give_back(self, profile: int, lane: Lane) -> None:
        with self._lock:
            self._free[profile].append(lane)


class Operand(NamedTuple):
    address: int
    shape: Sequence[int]
    owner: object
    """Keeps the memory alive."""


class GpuCall:
    """The tensors of one call, made ready for its stream."""

    def __init__(
        self,
        device: _native.Device,
        inputs: Sequence[tuple[Port, Any]],
        out: Mapping[int, tuple[Port, Any]],
        stream: int | None,
    ) -> None:
        self._device = device
        values = [value for _, value in (*inputs, *out.values())]
        # PyTorch's allocator works in the order of its current stream, so there its tensors need no further care.
        self.torch = sys.modules["torch"] if stream is None and all(map(is_torch, values)) else None
        self._torch_device = values[0].device if self.torch else None
        self.stream: int = self.torch.cuda.current_stream(self._torch_device).cuda_stream if self.torch else stream or 0
        self.stream_key = (self.stream, threading.get_ident()) if self.stream == _PER_THREAD_STREAM else self.stream
        self.inputs = [(port.name, self._operand("input", port, value)) for port, value in inputs]
        self.out = {position: self._operand("output", port, value) for position, (port, value) in out.items()}
        self.outputs: dict[int, Any] = {position: value for position, (_, value) in out.items()}
        self.is_captured = device.is_capturing(self.stream)
        self._scratch: list[object] = []

    def _operand(self, role: str, port: Port, value: Any) -> Operand:
        self._check_place(role, port, value)
        wanted = element_type(port.type_number)
        if is_torch(value) and role == "input":
            value = value.contiguous() if value.data_ptr() % _ALIGNMENT == 0 else value.contiguous().clone()
        if self.torch:
            has_type = value.dtype == getattr(self.torch, wanted.name, None)
            is_row_major = value.is_contiguous()
            operand = Operand(value.data_ptr(), value.shape, value)
        else:
            tensor = _dlpack.borrow(value.detach() if is_torch(value) else value, self.stream)
            if role == "output" and tensor.read_only:
                raise _native.Error(f"output {port.name!r} is read-only")
            has_type = tensor.kind == wanted.dlpack
            is_row_major = tensor.row_major
            operand = Operand(tensor.address, tensor.shape, tensor)
        if not has_type:
            raise _native.Error(f"{role} {port.name!r} is {value.dtype}, but must be {wanted.name}; convert it")
        if not is_row_major:
            raise _native.Error(f"{role} {port.name!r} is not dense and row-major; make a contiguous copy")
        return operand

    def _check_place(self, role: str, port: Port, value: Any) -> None:
        place, ordinal = (_dlpack.CUDA, value.get_device()) if is_torch(value) else value.__dlpack_device__()
        on_cpu = self._device.target == "cpu"
        if on_cpu or (place == _dlpack.CUDA and ordinal != self._device.ordinal):
            here = "the CPU" if on_cpu else f"GPU {self._device.ordinal}"
            raise TypeError(f"{role} {port.name!r} is on GPU {ordinal}, but the engine is on {here}")

    def place(self, position: int, port: Port, shape: list[int], size: int, pool: _native.OutputPool) -> int:
        """The address for an output."""
        if given := self.out.get(position):
            port.check_out_shape(given.shape, shape)
            return given.address
        if self.torch:
            dtype = getattr(self.torch, element_type(port.type_number).name)
            tensor = self.outputs[position] = self.torch.empty(shape, dtype=dtype, device=self._torch_device)
            return int(tensor.data_ptr())
        buffer = pool.take(size)
        self.outputs[position] = DeviceArray(self._device, buffer, port.type_number, shape)
        return buffer.address

    def borrow_scratch(self, size: int) -> int:
        """In PyTorch's capture, memory from its allocator belongs to the graph, and is freed with it."""
        assert self.torch
        block = self.torch.empty(size, dtype=self.torch.uint8, device=self._torch_device)
        self._scratch.append(block)
        return int(block.data_ptr())


class GpuRunner:
    """Starts calls, and keeps alive what the GPU still needs for them."""

    def __init__(self, device: _native.Device, outputs: Sequence[Port]) -> None:
        self._device = device
        self._outputs = outputs
        self._pool = device.output_pool()
        self._lock = threading.Lock()
        #: By stream, the calls on other libraries' tensors, each with the point where it ends.
        self._in_flight: dict[Hashable, deque[tuple[_native.Marker, GpuCall]]] = {}
        #: What captured graphs use. Nothing tells when those are gone.
        self._captured: list[object] = []

    def start(self, call: GpuCall, lane: Lane) -> None:
        def place(position: int, shape: list[int], size: int) -> int:
            return call.place(position, self._outputs[position], shape, size, self._pool)

        context = lane.context
        for name, operand in call.inputs:
            context.set_input_shape(name, operand.shape)
            context.set_tensor_address(name, operand.address)
        if call.is_captured:
            self._captured.append(context if call.torch else (context, call))
            context.enqueue(call.stream, place, False, call.borrow_scratch if call.torch else None)
            if context.has_captured_shapes():
                advice = "pad it to a fixed shape in the model, or read its shape after each replay with tensorkiln.trt"
                raise _native.Error(
                    f"an output whose shape depends on data cannot be returned from a capture; {advice}"
                )
            return

        self._release_ended()
        # Even a stream with the same handle may be another one, if the first was destroyed.
        if lane.last_run is not None:
            self._device.wait_in_stream(call.stream, lane.last_run)
        try:
            context.enqueue(call.stream, place, False, None)
        finally:
            # A run that fails halfway has still started some kernels.
            lane.stream = call.stream_key
            lane.last_run = end = self._device.mark(call.stream)
            if not call.torch:
                self._hold(call, end)

    def _hold(self, call: GpuCall, end: _native.Marker) -> None:
        for output in call.outputs.values():
            if isinstance(output, DeviceArray):
                output._ready = end
        with self._lock:
            calls = self._in_flight.setdefault(call.stream_key, deque())
            calls.append((end, call))
            too_old = calls[-1 - _MOST_CALLS_AHEAD][0] if len(calls) > _MOST_CALLS_AHEAD else None
        if too_old is not None:
            too_old.wait()

    def _release_ended(self) -> None:
        if not self._in_flight:
            return
        # Other libraries' deleters run when this list goes, outside the lock.
        ended = []
        with self._lock:
            for stream, calls in list(self._in_flight.items()):
                while calls and calls[0][0].has_passed():
                    ended.append(calls.popleft())
                if not calls:
                    del self._in_flight[stream]

    def __del__(self) -> None:
        for calls in getattr(self, "_in_flight", {}).values():
            for end, _ in calls:
                end.wait()
