"""tensorkiln as an execution provider of ONNX Runtime 1.23 or later, on Linux.

>>> tensorkiln.ort.register()
>>> session = onnxruntime.InferenceSession("model.onnx", providers=["TensorkilnExecutionProvider"])

The provider takes the `trt_*` options of the TensorRT provider.
"""

from __future__ import annotations

from . import _native

__all__ = ["get_ep_name", "get_ep_names", "get_library_path", "register"]


def get_ep_name() -> str:
    """The provider's name, "TensorkilnExecutionProvider"."""
    return "TensorkilnExecutionProvider"


def get_ep_names() -> list[str]:
    """The names of all providers in the library, which is that one."""
    return [get_ep_name()]


def get_library_path() -> str:
    """The library for `onnxruntime.register_execution_provider_library`. A C program uses libtensorkiln.so instead."""
    return _native.__file__


def register() -> None:
    """Makes the provider known to ONNX Runtime, with a device for each GPU, or else for the CPU. It may be repeated."""
    import onnxruntime

    if not hasattr(onnxruntime, "register_execution_provider_library"):
        raise _native.Error(f"the provider needs ONNX Runtime 1.23 or later, but this is {onnxruntime.__version__}")
    if all(device.ep_name != get_ep_name() for device in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library(get_ep_name(), get_library_path())
