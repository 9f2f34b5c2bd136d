"""The Caffe parser. The network's tensors show their batch axis, as -1; an engine with an implicit batch hides it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from ._basics import Scoped
from ._enums import DataType, Severity
from ._layers import ITensor
from ._network import INetworkDefinition


class IBlobNameToTensor:
    def __init__(self, network: INetworkDefinition) -> None:
        self._network = network

    def find(self, name: str) -> ITensor | None:
        return self._network._tensor_at([self._network._native.find_tensor(name)], 0)


class CaffeParser(Scoped):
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
        try:
            network._native.parse_caffe(bytes(deploy_buffer), None if model_buffer is None else bytes(model_buffer))
        except (_native.Error, MemoryError) as error:
            network.logger.log(Severity.ERROR, str(error))
            return None
        for output in network._native.outputs():
            network._native.unmark_output(output)
        network._is_caffe = True
        return IBlobNameToTensor(network)

    def parse_binary_proto(self, filename: str | os.PathLike[str]) -> NDArray[np.float32]:
        values, shape = _native.Network.read_caffe_blob(Path(filename).read_bytes())
        return np.array(values, np.float32).reshape(shape)
