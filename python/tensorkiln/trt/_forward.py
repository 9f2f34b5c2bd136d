"""The way to the table in crates/trt, and the Python forms of its values, for which the native module calls these."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any, ClassVar

import numpy as np

from .. import _native
from .._common import open_device
from ._basics import IS_VERSION_CHOSEN, MAJOR_VERSION, Dims, IHostMemory, Permutation, Scoped, Weights
from ._generated import enums

__all__ = ["Dims", "IHostMemory", "Permutation", "call", "open_device"]

call = _native.trt_call
ROOT = _native.TrtObject(MAJOR_VERSION, IS_VERSION_CHOSEN)

_classes: dict[str, type[Handle]] = {}
_instances: weakref.WeakValueDictionary[tuple[int, str, int], Handle] = weakref.WeakValueDictionary()


class Handle(Scoped):
    """One of the library's objects."""

    _handle: _native.TrtObject
    #: The names that only versions 7 and 8 have.
    _OLD_NAMES: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        if cls.__module__ == f"{__package__}._generated.classes":
            _classes[cls.__name__] = cls

    def _adopt(self, made: Handle) -> None:
        """Makes this the instance of an object that was just created."""
        self._handle = made._handle
        _instances[self._handle.identity()] = self

    def __setattr__(self, name: str, value: object) -> None:
        is_ours = type(self) in _classes.values()
        if not name.startswith("_") and is_ours and not hasattr(type(self), name):
            call(self._handle, "tensorrt._no_effect", f"{type(self).__name__}.{name}", "TensorRT has no such setting")
        super().__setattr__(name, value)


def wrap(handle: _native.TrtObject) -> Handle:
    identity = handle.identity()
    instance = _instances.get(identity)
    if instance is None:
        instance = _instances[identity] = object.__new__(_classes[identity[1]])
        instance.__dict__["_handle"] = handle
    return instance


def enumerator(name: str, number: int) -> Any:
    return getattr(enums, name)(number)


def integer(value: Any) -> int:
    """An address, a stream or a size, as 64 signed bits. PyCUDA's streams and events have a `handle`."""
    if isinstance(value, (str, bytes)):
        raise TypeError(f"an integer is needed, not {value!r}")
    return min(int(getattr(value, "handle", value) or 0), 2**63 - 1)


def weights_parts(value: Any) -> tuple[Weights, int, int, int]:
    given = value if isinstance(value, Weights) else Weights(value)
    return given, given.dtype, given._address, given.size


def buffer_parts(value: Any) -> tuple[Weights, int, int, int]:
    return weights_parts(np.frombuffer(value, np.uint8))


def weights(owner: Weights | None, data_type: int, address: int, count: int) -> Any:
    """An array where NumPy has the type and the values are at hand, and otherwise `Weights`."""
    found = Weights(enums.DataType(data_type), address, count) if owner is None else owner
    if owner is not None and owner._array is None:
        return owner
    if owner is None and address:
        found = Weights(found.dtype, ctypes.addressof(copy := ctypes.create_string_buffer(found.nbytes)), count)
        ctypes.memmove(copy, address, found.nbytes)
        found._keeper = copy
    try:
        return found.numpy() if owner is not None else found.numpy().copy()
    except (TypeError, ValueError):
        return found
