"""Turns ONNX models into tuned engines and runs them on NVIDIA GPUs and CPUs.

>>> engine = tensorkiln.build("model.onnx", fp16=True, shapes={"image": (1, 3, 224, 224)})
>>> scores = engine(image)

Programs written for TensorRT use `tensorkiln.trt`.
"""

from ._engine import DeviceArray, Engine, TensorInfo, build, load
from ._native import VERSION, Error, Size, UnsupportedError
from ._plugin import Plugin, TensorType

__version__ = VERSION
__all__ = [
    "DeviceArray",
    "Engine",
    "Error",
    "Plugin",
    "Size",
    "TensorInfo",
    "TensorType",
    "UnsupportedError",
    "build",
    "load",
]
