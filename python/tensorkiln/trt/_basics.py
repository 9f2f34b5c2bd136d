"""Loggers, shapes, weights and types."""

from __future__ import annotations

import ctypes
import math
import operator
import os
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, SupportsIndex, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._common import TYPES
from ._generated.enums import DataType, Severity

_S = TypeVar("_S", bound="Scoped")

_CHOSEN_VERSION = os.environ.get("TENSORKILN_TENSORRT_VERSION", "")
VERSION = _CHOSEN_VERSION or ".".join(map(str, _native.TENSORRT_INTERFACE))
IS_VERSION_CHOSEN = bool(_CHOSEN_VERSION)
MAJOR_VERSION = int(VERSION.split(".")[0])
#: As one number, in the form that the version itself has.
TENSORRT_VERSION = MAJOR_VERSION * (1000 if MAJOR_VERSION < 10 else 10000) + 100 * int(f"{VERSION}.0".split(".")[1])
#: Programs tell versions apart by which names exist, so one that is told 10 or later must not find the old ones.
HIDES_OLD_NAMES = IS_VERSION_CHOSEN and MAJOR_VERSION >= 10

_ONNX_NUMBERS = dict(zip(DataType, (1, 10, 3, 6, 9, 2, 17, 16, 7, 22, 23, 24), strict=True))
_DATA_TYPES = {number: dtype for dtype, number in _ONNX_NUMBERS.items()}


def type_number(dtype: DataType) -> int:
    return _ONNX_NUMBERS[DataType(dtype)]


def data_type(number: int) -> DataType:
    if number not in _DATA_TYPES:
        raise _native.UnsupportedError(f"unsupported: TensorRT's API has no name for ONNX type {number}")
    return _DATA_TYPES[number]


def nptype(trt_type: DataType) -> type[np.generic]:
    if trt_type == DataType.BF16 or type_number(trt_type) not in TYPES:
        raise TypeError(f"NumPy has no type for {trt_type}")
    scalar: type[np.generic] = np.dtype(TYPES[type_number(trt_type)].name).type
    return scalar


def volume(iterable: Iterable[int]) -> int:
    return math.prod(iterable)


class Scoped:
    """Usable in a `with` statement, whose end does nothing."""

    def __enter__(self: _S) -> _S:
        return self

    def __exit__(self, *_: object) -> None:
        pass


class ILogger(Scoped):
    Severity = Severity
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = Severity

    def log(self, severity: Any, msg: str) -> None:
        raise NotImplementedError("a subclass of ILogger defines log(severity, msg)")


class Logger(ILogger):
    def __init__(self, min_severity: Severity = Severity.WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: Any, msg: str) -> None:
        if severity <= self.min_severity:
            print(f"[{time.strftime('%m/%d/%Y-%H:%M:%S')}] [TRT] [{'FEWIV'[severity]}] {msg}", flush=True)


def require(condition: object, message: str) -> None:
    if not condition:
        raise _native.Error(message)


class Dims:
    """A shape. It compares equal to a tuple or list of the same sizes."""

    MAX_DIMS = 8

    def __init__(self, shape: Iterable[SupportsIndex] = ()) -> None:
        self._sizes = [operator.index(size) for size in shape]

    def __len__(self) -> int:
        return len(self._sizes)

    def __iter__(self) -> Iterator[int]:
        return iter(self._sizes)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self._sizes)[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._sizes[index] = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (Dims, tuple, list)) and self._sizes == list(other)

    def __repr__(self) -> str:
        return repr(tuple(self._sizes))


class _FixedRank(Dims):
    _RANK = 0

    def __init__(self, *sizes: Any) -> None:
        super().__init__(sizes[0] if len(sizes) == 1 else sizes or [0] * self._RANK)
        if len(self) != self._RANK:
            raise ValueError(f"{type(self).__name__} holds {self._RANK} sizes, not {len(self)}")


class Dims2(_FixedRank):
    _RANK = 2


class Dims3(_FixedRank):
    _RANK = 3


class Dims4(_FixedRank):
    _RANK = 4


class DimsHW(Dims2):
    h = property(lambda self: self[0], lambda self, size: self.__setitem__(0, size))
    w = property(lambda self: self[1], lambda self, size: self.__setitem__(1, size))


class Permutation(Dims):
    pass


#: By the names that NumPy, or ml_dtypes, has for them.
_NUMPY_TYPES = {
    **{TYPES[number].name: dtype for number, dtype in _DATA_TYPES.items() if number in TYPES},
    "float8_e4m3fn": DataType.FP8,
}


class Weights:
    """An array, or `Weights(type, ptr, count)` for memory that the caller keeps. With neither, there are none."""

    def __init__(self, a: Any = None, ptr: int = 0, count: int = 0, *, type: DataType | None = None) -> None:
        self._array: NDArray[Any] | None = None
        self._keeper: object = a
        self.dtype = DataType.FLOAT if type is None else type
        self._address, self.size = int(ptr), count
        if isinstance(a, DataType):
            self.dtype = a
        elif isinstance(a, Weights):
            self._array, self.dtype, self._address, self.size = a._array, a.dtype, a._address, a.size
        elif a is not None:
            array = np.asarray(a)
            name = array.dtype.name
            if name not in _NUMPY_TYPES:
                if array.dtype.kind not in "fiu":
                    raise TypeError(f"arrays of {array.dtype} are not weights; convert to a plain number type")
                name = "float32" if array.dtype.kind == "f" else "int64"
            wanted = array.dtype.newbyteorder("=") if name == array.dtype.name else np.dtype(name)
            self._array = np.require(array, wanted, ["C", "A"])
            self.dtype, self._address, self.size = _NUMPY_TYPES[name], self._array.ctypes.data, array.size
        self.nbytes = math.ceil(self.size * self.dtype.itemsize)

    def numpy(self) -> NDArray[Any]:
        if self._array is not None:
            return self._array
        if self.size and not self._address:
            raise ValueError("these weights are only a type and a count")
        memory = memoryview((ctypes.c_char * self.nbytes).from_address(self._address))
        return np.frombuffer(memory, nptype(self.dtype))

    def __len__(self) -> int:
        return self.size


class IHostMemory(bytes, Scoped):
    dtype = DataType.INT8

    @property
    def nbytes(self) -> int:
        return len(self)

    def __repr__(self) -> str:
        return f"<IHostMemory of {len(self)} bytes>"


@dataclass(frozen=True)
class TimingCacheKey:
    _text: str

    @staticmethod
    def parse(text: str) -> TimingCacheKey:
        if not re.fullmatch("0x[0-9a-f]{32}", text.lower()):
            raise ValueError(f"a timing cache's key is 0x and 32 hexadecimal digits, not {text!r}")
        return TimingCacheKey(text.lower())

    def __str__(self) -> str:
        return self._text


@dataclass
class TimingCacheValue:
    tacticHash: int
    timingMSec: float
