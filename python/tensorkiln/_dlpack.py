"""Taking other libraries' GPU tensors through DLPack."""

from __future__ import annotations

from typing import Any

from . import _native

CUDA = 2
#: From cudaMallocManaged. The host and every GPU reach it, and its device number means nothing.
CUDA_MANAGED = 13
#: The newest version that we read.
VERSION = (1, 0)
#: DLPack's number for the legacy default stream, since it forbids 0.
_DEFAULT_STREAM = 1


def device_type(value: Any) -> int | None:
    return int(value.__dlpack_device__()[0]) if hasattr(value, "__dlpack_device__") else None


def borrow(value: Any, stream: int) -> _native.Borrowed:
    """The tensor, ready for the work that is put into `stream` from now on."""
    stream = stream or _DEFAULT_STREAM
    try:
        capsule = value.__dlpack__(stream=stream, max_version=VERSION)
    except TypeError:
        # The standard says that this is how a library from before DLPack 1.0 answers.
        capsule = value.__dlpack__(stream=stream)
    return _native.Borrowed(capsule)
