"""Calling an engine: matching arguments to its tensors, and running on the host's memory or the GPU's."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from . import _native
from ._common import Port, element_type, host_array, listed_array, numpy_type
from ._gpu import GpuCall, GpuRunner, Lane, is_on_gpu, is_torch

_Shapes = Sequence[Sequence[int]]


def _torch_as_array(tensor: Any) -> Any:
    """A view. Neither library converts the other's BF16, so it passes as integers."""
    torch = sys.modules["torch"]
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(numpy_type("bfloat16"))
    return tensor.detach().numpy()


def _array_as_torch(array: Any) -> Any:
    torch = sys.modules["torch"]
    is_bfloat16 = array.dtype.kind == "V"
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16) if is_bfloat16 else torch.from_numpy(array)


def as_array(value: Any) -> Any:
    """A NumPy array, which shares the value's memory if that is the host's."""
    if is_torch(value):
        return _torch_as_array(value.cpu().resolve_neg())
    is_dlpack_only = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
    return np.from_dlpack(value) if is_dlpack_only else np.asarray(value)


def host_input(value: Any, port: Port) -> Any:
    if isinstance(value, (list, tuple, int, float)):
        return listed_array(value, element_type(port.type_number).name)
    return as_array(value)


def _host_output(value: Any, port: Port) -> Any:
    """A NumPy view of the caller's array."""
    array = _torch_as_array(value) if is_torch(value) else value
    if not isinstance(array, np.ndarray):
        raise TypeError(f"output {port.name!r} must be a NumPy array or a PyTorch tensor, not {type(value).__name__}")
    wanted = port.dtype
    if array.dtype != wanted:
        raise _native.Error(f"output {port.name!r} is {array.dtype}, but must be {wanted}")
    if not (array.flags.c_contiguous and array.flags.aligned and array.flags.writeable):
        raise _native.Error(f"output {port.name!r} must be dense, row-major, aligned and writable")
    return array


def _new_output(shape: Sequence[int], port: Port) -> Any:
    dtype = port.dtype
    try:
        return np.empty(shape, dtype)
    except MemoryError:
        raise MemoryError(f"out of host memory: {math.prod(shape) * dtype.itemsize} bytes were needed") from None


class Runnable:
    """What an engine and its stateful form have in common."""

    def __init__(
        self,
        device: _native.Device,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        is_row_major: bool,
        states: Mapping[str, str],
    ) -> None:
        self._device = device
        self._inputs = [port for port in inputs if port.name not in states.values()]
        self._all_outputs = outputs
        #: Each with its position among all outputs.
        self._outputs = {port.name: position for position, port in enumerate(outputs) if port.name not in states}
        self._returned = [position for position, port in enumerate(outputs) if port.name not in states]
        self._is_row_major = is_row_major
        self._gpu = GpuRunner(device, outputs)

    def _with_lane(self, shapes: _Shapes, stream: Hashable, is_captured: bool, use: Callable[[Lane], None]) -> None:
        """Calls `use` with a context for inputs of these shapes."""
        raise NotImplementedError

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Runs on inputs in order or by name. Gives the one output, or a tuple if there are several."""
        given = {port.name: value for port, value in zip(self._inputs, inputs, strict=False)}
        if len(inputs) > len(self._inputs) or given.keys() & named.keys():
            raise TypeError(f"the engine takes each of {[port.name for port in self._inputs]} once")
        outputs = self._run({**given, **named}, {}, None)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(
        self, inputs: Mapping[str, Any], *, stream: int | None = None, out: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Runs on inputs by name, and gives the outputs by name.

        Host arrays give NumPy arrays, and PyTorch tensors give PyTorch tensors. GPU tensors of any DLPack library
        are read in place, and the call returns as soon as the run is in the stream: `stream`, or PyTorch's
        current one, or the default one.

        `out` has arrays to write some or all of the outputs into. Each has its output's type and shape, and lies
        where the inputs do. It may be one of the inputs.
        """
        names = [self._all_outputs[position].name for position in self._returned]
        return dict(zip(names, self._run(inputs, out or {}, stream), strict=True))

    def _check_input_names(self, given: Mapping[str, Any]) -> None:
        names = [port.name for port in self._inputs]
        if not isinstance(given, Mapping):
            raise TypeError(
                f"the inputs {names} must come in a dict by name, not as {type(given).__name__}; "
                "to give them in order, call the engine itself"
            )
        if given.keys() != set(names):
            raise TypeError(f"the engine takes the inputs {names}, but was given {list(given)}")

    def _run(self, given: Mapping[str, Any], out: Mapping[str, Any], stream: int | None) -> list[Any]:
        self._check_input_names(given)
        if not out.keys() <= self._outputs.keys():
            raise TypeError(f"the engine gives the outputs {list(self._outputs)}, but `out` has {list(out)}")
        inputs = [(port, given[port.name]) for port in self._inputs]
        places = {self._outputs[name]: (self._all_outputs[self._outputs[name]], value) for name, value in out.items()}
        tensors = [*inputs, *places.values()]
        target = self._device.target
        on_gpu = [is_on_gpu(value, target) for _, value in tensors]
        if not any(on_gpu):
            outputs = self._run_on_host(inputs, places)
        elif not all(on_gpu):
            first = on_gpu.index(False)
            role = "input" if first < len(inputs) else "output"
            raise TypeError(f"{role} {tensors[first][0].name!r} is on the host, but others are on the GPU")
        else:
            outputs = self._run_on_gpu(inputs, places, stream)
        return [outputs[position] for position in self._returned]

    def _run_on_host(self, inputs: list[tuple[Port, Any]], out: dict[int, tuple[Port, Any]]) -> dict[int, Any]:
        arrays = [host_input(value, port) for port, value in inputs]
        views = {position: _host_output(value, port) for position, (port, value) in out.items()}
        results: dict[int, Any] = {}

        def array_for(position: int, shape: list[int]) -> Any:
            port = self._all_outputs[position]
            if position in views:
                port.check_out_shape(views[position].shape, shape)
                return views[position]
            results[position] = _new_output(shape, port)
            return results[position]

        def place(position: int, shape: list[int], size: int) -> int:
            return int(array_for(position, shape).__array_interface__["data"][0])

        def use(lane: Lane) -> None:
            lane.wait()
            lane.stream = None
            # Outputs that the engine does not store row-major come back converted.
            for position, data, shape in lane.context.run([host_array(array) for array in arrays], place):
                array = array_for(position, shape)
                array[...] = np.frombuffer(data, array.dtype).reshape(shape)

        self._with_lane([array.shape for array in arrays], None, False, use)
        if any(is_torch(value) for _, value in inputs):
            results = {position: _array_as_torch(array) for position, array in results.items()}
        return results | {position: value for position, (_, value) in out.items()}

    def _run_on_gpu(
        self, inputs: list[tuple[Port, Any]], out: dict[int, tuple[Port, Any]], stream: int | None
    ) -> dict[int, Any]:
        if not self._is_row_major:
            advice = "pass host arrays, or give addresses through tensorkiln.trt"
            raise _native.UnsupportedError(f"unsupported: GPU tensors for an engine that is not row-major; {advice}")
        call = GpuCall(self._device, inputs, out, stream)
        shapes = [operand.shape for _, operand in call.inputs]
        self._with_lane(shapes, call.stream_key, call.is_captured, lambda lane: self._gpu.start(call, lane))
        return call.outputs
