"""INT8 calibrators."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _native
from .._common import Config, Int8, element_type, host_array
from ._basics import Watcher, require
from ._enums import CalibrationAlgoType
from ._network import INetworkDefinition

_METHODS = {CalibrationAlgoType.MINMAX_CALIBRATION: "minmax", CalibrationAlgoType.LEGACY_CALIBRATION: "percentile"}


class IInt8Calibrator:
    _ALGORITHM = CalibrationAlgoType.ENTROPY_CALIBRATION_2

    def get_algorithm(self) -> CalibrationAlgoType:
        return self._ALGORITHM

    def get_batch_size(self) -> int:
        return 1

    def get_batch(self, names: list[str]) -> list[int] | None:
        return None

    def read_calibration_cache(self) -> bytes | None:
        return None

    def write_calibration_cache(self, cache: Any) -> None:
        pass


class IInt8EntropyCalibrator2(IInt8Calibrator):
    pass


class IInt8EntropyCalibrator(IInt8Calibrator):
    _ALGORITHM = CalibrationAlgoType.ENTROPY_CALIBRATION


class IInt8MinMaxCalibrator(IInt8Calibrator):
    _ALGORITHM = CalibrationAlgoType.MINMAX_CALIBRATION


class IInt8LegacyCalibrator(IInt8Calibrator):
    _ALGORITHM = CalibrationAlgoType.LEGACY_CALIBRATION


def calibrate(
    calibrator: IInt8Calibrator,
    device: _native.Device,
    network: INetworkDefinition,
    config: Config,
    profile: dict[str, Any],
) -> None:
    """Fills `config.int8` from the calibrator's cache, or else from its batches, of the tuned shapes."""
    config.int8 = int8 = Int8(method=_METHODS.get(calibrator.get_algorithm(), "entropy"))
    if int8.method == "percentile":
        network._no_effect("A legacy calibrator's quantile and cutoff", "the percentile is fixed")
    if cache := calibrator.read_calibration_cache():
        int8.cache = bytes(cache).decode()
        return
    inputs = []
    for name, number, shape in map(network._native.tensor, network._native.inputs()):
        if config.implicit_batch:
            shape = [calibrator.get_batch_size(), *shape[network._is_caffe :]]
        shape = profile[name][1] if name in profile else shape
        require(-1 not in shape, f"calibration needs a profile that gives the shape of {name!r}")
        inputs.append((name, np.dtype(element_type(number).name), shape))
    while addresses := calibrator.get_batch([name for name, _, _ in inputs]):
        require(len(addresses) == len(inputs) and all(addresses), "get_batch must give an address for each input")
        batch = []
        for address, (_, dtype, shape) in zip(addresses, inputs, strict=True):
            data = device.read(int(address), int(np.prod(shape)) * dtype.itemsize)
            batch.append(host_array(np.frombuffer(data, dtype).reshape(shape)))
        int8.batches.append(batch)
    if int8.batches:
        int8.cache = device.calibrate(network._native, config, Watcher(network.logger))
        calibrator.write_calibration_cache(memoryview(int8.cache.encode()))
