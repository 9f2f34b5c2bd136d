"""TensorRT's Python API, versions 7 to 11, answered by tensorkiln: `import tensorkiln.trt as trt`.

A call either works, logs a warning that it has no effect, or fails by name. docs/migration.md has the table.
"""

import builtins

from ._basics import (
    VERSION,
    Dims,
    Dims2,
    Dims3,
    Dims4,
    DimsHW,
    IHostMemory,
    ILogger,
    IProgressMonitor,
    Logger,
    Permutation,
    Weights,
    nptype,
    volume,
)
from ._builder import Builder, IBuilderConfig, IOptimizationProfile, ITimingCache
from ._caffe import CaffeParser, IBlobNameToTensor
from ._calibration import (
    IInt8Calibrator,
    IInt8EntropyCalibrator,
    IInt8EntropyCalibrator2,
    IInt8LegacyCalibrator,
    IInt8MinMaxCalibrator,
)
from ._enums import *
from ._enums import DataType
from ._layers import *
from ._network import INetworkDefinition, OnnxParser, ParserError
from ._plugins import (
    DimsExprs,
    DynamicPluginTensorDesc,
    IDimensionExpr,
    IExprBuilder,
    IPluginCapability,
    IPluginCreator,
    IPluginCreatorInterface,
    IPluginCreatorV3One,
    IPluginResourceContext,
    IPluginV2,
    IPluginV2DynamicExt,
    IPluginV3,
    IPluginV3OneBuild,
    IPluginV3OneCore,
    IPluginV3OneRuntime,
    PluginField,
    PluginFieldCollection,
    PluginTensorDesc,
)
from ._registry import IPluginRegistry, get_plugin_registry
from ._runtime import (
    EngineInspector,
    ICudaEngine,
    IExecutionContext,
    IOutputAllocator,
    IProfiler,
    Profiler,
    Refitter,
    Runtime,
)

__version__ = VERSION
float32, float16, int8, int32, bool, uint8, fp8, bfloat16, int64, int4, fp4, e8m0 = DataType


def init_libnvinfer_plugins(logger: ILogger | None, namespace: str) -> builtins.bool:
    """Nothing needs loading: the common plugins' operators, such as EfficientNMS_TRT, are built in."""
    return True
