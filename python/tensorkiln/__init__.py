"""Turns ONNX models into tuned engines and runs them on NVIDIA GPUs and CPUs.

>>> engine = tensorkiln.build("model.onnx", fp16=True, shapes={"image": (1, 3, 224, 224)})
>>> scores = engine(image)

Programs written for TensorRT use `tensorkiln.trt`, and those for ONNX Runtime `tensorkiln.ort`. PyTorch finds
`torch.compile(model, backend="tensorkiln")` with no import.
"""

from ._decoder import Decoder, Token
from ._engine import Engine, LayerProfile, LayerTime, StatefulEngine, TensorInfo, build, load
from ._gpu import DeviceArray
from ._native import VERSION, Error, Size, UnsupportedError
from ._plugin import Plugin, TensorType

__version__ = VERSION
__all__ = [
    "Decoder",
    "DeviceArray",
    "Engine",
    "Error",
    "LayerProfile",
    "LayerTime",
    "Plugin",
    "Size",
    "StatefulEngine",
    "TensorInfo",
    "TensorType",
    "Token",
    "UnsupportedError",
    "build",
    "load",
]
