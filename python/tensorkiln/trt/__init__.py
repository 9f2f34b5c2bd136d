"""TensorRT's Python API, versions 7 to 11, answered by tensorkiln: `import tensorkiln.trt as trt`.

A call either works, logs a warning that it has no effect, or fails by name. docs/migration.md has the table.
"""

import builtins
import sys
from typing import Any

from . import _forward, plugin
from ._basics import (
    HIDES_OLD_NAMES,
    VERSION,
    Dims,
    Dims2,
    Dims3,
    Dims4,
    DimsHW,
    IHostMemory,
    ILogger,
    Logger,
    Permutation,
    TimingCacheKey,
    TimingCacheValue,
    Weights,
    nptype,
    volume,
)
from ._caffe import CaffeParser, IBlobNameToTensor, UffParser, shutdown_protobuf_library
from ._generated.classes import *
from ._generated.classes import ICudaEngine, IPluginRegistry
from ._generated.enums import *
from ._generated.enums import DataType, InterpolationMode, SampleMode
from ._interfaces import *
from ._plugins import *

__version__ = VERSION
#: The name of the native module in NVIDIA's package, which annotations use.
tensorrt = sys.modules[__name__]
float32, float16, int8, int32, bool, uint8, fp8, bfloat16, int64, int4, fp4, e8m0 = DataType
ResizeMode = InterpolationMode
SliceMode = SampleMode

for _name in ICudaEngine._OLD_NAMES if HIDES_OLD_NAMES else ():
    delattr(ICudaEngine, _name)

_REGISTRY: IPluginRegistry = _forward.call(_forward.ROOT, "tensorrt._registry")


def get_plugin_registry() -> IPluginRegistry:
    return _REGISTRY


def get_builder_plugin_registry(capability: Any = None) -> IPluginRegistry:
    return _REGISTRY


def init_libnvinfer_plugins(logger: ILogger | None, namespace: str) -> builtins.bool:
    """The standard plugins, such as EfficientNMS_TRT, are built in. This makes the registry list their creators."""
    _forward.call(_REGISTRY._handle, "IPluginRegistry._initialize")
    return True


def get_nv_onnx_parser_version() -> int:
    return 100
