"""What the native API and the TensorRT one share."""

from __future__ import annotations

import functools
import importlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native

if TYPE_CHECKING:
    from ._native import _HostArray, _Watcher


class ElementType(NamedTuple):
    name: str
    """As NumPy and PyTorch call it."""
    dlpack: tuple[int, int]
    """DLPack's code and bits."""


#: By ONNX's type numbers.
TYPES = {
    1: ElementType("float32", (2, 32)),
    2: ElementType("uint8", (1, 8)),
    3: ElementType("int8", (0, 8)),
    4: ElementType("uint16", (1, 16)),
    5: ElementType("int16", (0, 16)),
    6: ElementType("int32", (0, 32)),
    7: ElementType("int64", (0, 64)),
    9: ElementType("bool", (6, 8)),
    10: ElementType("float16", (2, 16)),
    11: ElementType("float64", (2, 64)),
    12: ElementType("uint32", (1, 32)),
    13: ElementType("uint64", (1, 64)),
    16: ElementType("bfloat16", (4, 16)),
}
TYPE_NUMBERS = {element.name: number for number, element in TYPES.items()}


def element_type(number: int) -> ElementType:
    if number not in TYPES:
        raise _native.UnsupportedError(f"unsupported: inputs and outputs of ONNX type {number}; cast them in the model")
    return TYPES[number]


@functools.cache
def numpy_type(name: str) -> np.dtype[Any]:
    """NumPy has no BF16 of its own."""
    return np.dtype(importlib.import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name)


class Port(NamedTuple):
    """An input or output of an engine."""

    name: str
    type_number: int
    shape: Sequence[int]

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_type(element_type(self.type_number).name)

    def check_out_shape(self, given: Sequence[int], needed: Sequence[int]) -> None:
        if tuple(given) != tuple(needed):
            raise _native.Error(f"output {self.name!r} is {tuple(needed)}, but its array in `out` is {tuple(given)}")


@functools.cache
def _type_number(dtype: np.dtype[Any]) -> int:
    """Cached, because NumPy takes microseconds to name a type, which shows in the calls of a small model."""
    if dtype.name not in TYPE_NUMBERS:
        raise TypeError(f"arrays of {dtype} are not tensors; convert to a plain number type")
    return TYPE_NUMBERS[dtype.name]


def host_array(array: NDArray[Any]) -> _HostArray:
    """The array for the native module, copied only if it is not dense, aligned and in this machine's byte order."""
    number = _type_number(array.dtype)
    flags = array.flags
    is_usable = flags.c_contiguous and flags.aligned and array.dtype.isnative
    dense = array if is_usable else np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
    return dense, dense.ctypes.data, dense.nbytes, number, array.shape


def listed_array(values: Any, dtype: str) -> NDArray[Any]:
    """Python numbers, or nested lists of them, as an array of `dtype`. A value that the type cannot hold is refused."""
    given, wanted = np.asarray(values), numpy_type(dtype)
    is_integer = wanted.kind in "biu"
    if given.size and given.dtype.kind not in ("biuO" if is_integer else "biufO"):
        raise TypeError(f"a list of {given.dtype} is not a tensor of {dtype}; convert it")
    with np.errstate(over="ignore"):
        array = given.astype(wanted)
    lost = array != given if is_integer else np.isfinite(array) != np.isfinite(given.astype(float))
    if lost.any():
        raise OverflowError(f"{given[lost][0]} does not fit in {dtype}")
    return array


def host_bytes(buffer: Any) -> _HostArray:
    return host_array(np.frombuffer(buffer, np.uint8))


@dataclass
class Int8:
    """The fields of Rust's Int8, and the text of a calibration cache."""

    batches: list[Sequence[_HostArray]] = field(default_factory=list)
    cache: str = ""
    ranges: dict[str, float] = field(default_factory=dict)
    method: str = "minmax"
    max_error: float | None = None
    fp8: bool = False


@dataclass
class Config:
    """The fields of Rust's BuilderConfig."""

    tf32: bool = True
    fp16: bool = False
    bf16: bool = False
    profiles: list[dict[str, tuple[Sequence[int], ...]]] = field(default_factory=list)
    workspace: int | None = None
    optimization_level: int = 3
    cublas: bool = False
    host_fallback: bool = True
    max_aux_streams: int | None = None
    fp32_layers: Sequence[str] = ()
    samples: Sequence[Sequence[_HostArray]] = ()
    targets: Sequence[str] = ()
    ampere_plus: bool = False
    metadata: dict[str, str] = field(default_factory=dict)
    implicit_batch: int | None = None
    int8: Int8 | None = None
    weight_bits: int | None = None


_devices: dict[tuple[object, ...], _native.Device] = {}


def open_device(
    watcher: _Watcher, backend: str | None = None, ordinal: int | None = None, cpu_threads: int | None = None
) -> _native.Device:
    """One device for each choice, process and CUDA context, so that engines share the CPU's threads."""
    ordinal = _native.Device.current_ordinal() if ordinal is None else ordinal
    choice = (backend or os.environ.get("TENSORKILN_BACKEND"), ordinal, cpu_threads, os.getpid())
    # The CPU is filed under the choice alone, since no context matters to it.
    in_context = (*choice, _native.Device.current_context())
    device = _devices.get(choice) or _devices.get(in_context)
    if device is None or device.is_lost:
        _forget_lost_devices()
        device = _native.Device(backend, ordinal, cpu_threads, watcher)
        _devices[choice if device.target == "cpu" else in_context] = device
    return device


def _forget_lost_devices() -> None:
    for key, device in list(_devices.items()):
        if device.is_lost:
            _devices.pop(key, None)
