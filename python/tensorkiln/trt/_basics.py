"""Loggers, shapes, weights and types."""

from __future__ import annotations

import functools
import inspect
import math
import operator
import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ParamSpec, SupportsIndex, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._common import TYPES
from ._enums import DataType, Severity

_P = ParamSpec("_P")
_R = TypeVar("_R")
_F = TypeVar("_F")
_S = TypeVar("_S", bound="Scoped")

_CHOSEN_VERSION = os.environ.get("TENSORKILN_TENSORRT_VERSION", "")
VERSION = _CHOSEN_VERSION or ".".join(map(str, _native.TENSORRT_INTERFACE))
MAJOR_VERSION = int(VERSION.split(".")[0])
#: Programs tell versions apart by which names exist, so one that is told 10 or later must not find the old ones.
HIDES_OLD_NAMES = bool(_CHOSEN_VERSION) and MAJOR_VERSION >= 10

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


class IProgressMonitor:
    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
        pass

    def step_complete(self, phase_name: str, step: int) -> bool:
        return True

    def phase_finish(self, phase_name: str) -> None:
        pass


class Watcher:
    """A logger and a progress monitor as the native module calls them."""

    def __init__(self, logger: ILogger, monitor: IProgressMonitor | None = None) -> None:
        self._logger, self._monitor = logger, monitor
        self._phase: tuple[str, int] | None = None

    def log(self, severity: int, message: str) -> None:
        self._logger.log(Severity(severity), message)

    def progress(self, phase: str, done: int, total: int) -> bool:
        if not self._monitor:
            return True
        if self._phase != (phase, total):
            self.finish()
            self._phase = phase, total
            self._monitor.phase_start(phase, None, total)
        return done == 0 or bool(self._monitor.step_complete(phase, done - 1))

    def finish(self) -> None:
        if self._monitor and self._phase:
            self._monitor.phase_finish(self._phase[0])
        self._phase = None


class Logging(Scoped):
    """An object that reports its failures to a logger."""

    logger: ILogger

    def __setattr__(self, name: str, value: object) -> None:
        """Settings are declared on the class, so any other name is one of TensorRT's that means nothing here."""
        if not name.startswith("_") and not any(
            name in {**vars(c), **inspect.get_annotations(c)} for c in type(self).__mro__
        ):
            self._no_effect(f"{type(self).__name__}.{name}", "tensorkiln has no such setting")
        super().__setattr__(name, value)

    def _no_effect(self, what: str, why: str) -> None:
        self.logger.log(Severity.WARNING, f"{what} has no effect: {why}")


def reports(failure: _F) -> Callable[[Callable[_P, _R]], Callable[_P, _R | _F]]:
    """Makes a method of a `Logging` fail in TensorRT's way: log the cause, and return `failure`."""

    def decorate(method: Callable[_P, _R]) -> Callable[_P, _R | _F]:
        @functools.wraps(method)
        def reporting(*args: _P.args, **kwargs: _P.kwargs) -> _R | _F:
            try:
                return method(*args, **kwargs)
            except (_native.Error, MemoryError) as error:
                owner: Any = args[0]
                owner.logger.log(Severity.ERROR, f"{method.__qualname__}: {error}")
                return failure

        return reporting

    return decorate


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


class Weights:
    """An array for a layer; with none, the weights are absent. Layers copy it."""

    def __init__(self, a: Any = None) -> None:
        is_absent = a is None or isinstance(a, DataType)
        self._array: NDArray[Any] = (
            np.empty(0, np.float32) if is_absent else np.asarray(a.numpy() if isinstance(a, Weights) else a)
        )
        self.size, self.nbytes = self._array.size, self._array.nbytes

    @property
    def dtype(self) -> DataType:
        return next(
            dtype
            for number, dtype in _DATA_TYPES.items()
            if number in TYPES and TYPES[number].name == self._array.dtype.name
        )

    def numpy(self) -> NDArray[Any]:
        return self._array

    def __len__(self) -> int:
        return self.size


class IHostMemory(bytes, Scoped):
    dtype = DataType.INT8

    @property
    def nbytes(self) -> int:
        return len(self)

    def __repr__(self) -> str:
        return f"<IHostMemory of {len(self)} bytes>"
