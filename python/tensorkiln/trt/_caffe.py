"""The Caffe parser. The network's tensors show their batch axis, as -1; an engine with an implicit batch hides it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from ._basics import Scoped
from ._forward import call
from ._generated.classes import INetworkDefinition, ITensor
from ._generated.enums import DataType


class IBlobNameToTensor:
    def __init__(self, network: INetworkDefinition) -> None:
        self._network = network

    def find(self, name: str) -> ITensor | None:
        tensor: ITensor | None = call(self._network._handle, "INetworkDefinition._find_tensor", name)
        return tensor


class CaffeParser(Scoped):
    #: A model of any size is read.
    protobuf_buffer_size = 2**31 - 1

    def parse(
        self,
        deploy: str | os.PathLike[str],
        model: str | os.PathLike[str] | None,
        network: INetworkDefinition,
        dtype: DataType = DataType.FLOAT,
    ) -> IBlobNameToTensor | None:
        """The builder's flags, not `dtype`, decide the weights' type."""
        return self.parse_buffer(Path(deploy).read_bytes(), Path(model).read_bytes() if model else None, network)

    def parse_buffer(
        self, deploy_buffer: Any, model_buffer: Any, network: INetworkDefinition, dtype: DataType = DataType.FLOAT
    ) -> IBlobNameToTensor | None:
        is_parsed = call(network._handle, "INetworkDefinition._parse_caffe", deploy_buffer, model_buffer)
        return IBlobNameToTensor(network) if is_parsed else None

    def parse_binary_proto(self, filename: str | os.PathLike[str]) -> NDArray[np.float32]:
        values, shape = _native.Network.read_caffe_blob(Path(filename).read_bytes())
        return np.array(values, np.float32).reshape(shape)


class UffParser:
    def __init__(self) -> None:
        raise _native.UnsupportedError("unsupported: UFF; convert the model to ONNX")


def shutdown_protobuf_library() -> None:
    """There is no such library to shut down."""
