"""The classes that programs derive from, but for loggers and plugins."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ._basics import Dims
from ._generated.enums import APILanguage, CalibrationAlgoType, ErrorCodeTRT, SeekPosition

__all__ = [
    "IAlgorithm",
    "IAlgorithmContext",
    "IAlgorithmIOInfo",
    "IAlgorithmSelector",
    "IAlgorithmVariant",
    "IDebugListener",
    "IErrorRecorder",
    "IGpuAllocator",
    "IGpuAsyncAllocator",
    "IInt8Calibrator",
    "IInt8EntropyCalibrator",
    "IInt8EntropyCalibrator2",
    "IInt8LegacyCalibrator",
    "IInt8MinMaxCalibrator",
    "IOutputAllocator",
    "IPluginResource",
    "IProfiler",
    "IProgressMonitor",
    "IStreamReader",
    "IStreamReaderV2",
    "IStreamWriter",
    "IVersionedInterface",
    "InterfaceInfo",
    "Profiler",
]


@dataclass
class InterfaceInfo:
    kind: str = ""
    major: int = 1
    minor: int = 0


class IVersionedInterface:
    api_language = APILanguage.PYTHON

    @property
    def interface_info(self) -> InterfaceInfo:
        """The kind is the name of the interface, or for a plugin's creator what programs compare it with."""
        ours = next(base for base in type(self).__mro__ if base.__module__.startswith(f"{__package__}."))
        return InterfaceInfo(getattr(self, "_KIND", ours.__name__))

    def _missing(self, method: str) -> NotImplementedError:
        return NotImplementedError(f"a subclass of {self.interface_info.kind} defines {method}")


class IProgressMonitor(IVersionedInterface):
    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
        pass

    def step_complete(self, phase_name: str, step: int) -> bool:
        return True

    def phase_finish(self, phase_name: str) -> None:
        pass


class IProfiler(IVersionedInterface):
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        raise self._missing("report_layer_time")


class Profiler(IProfiler):
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        print(f"{layer_name}: {ms:g}ms")


class IErrorRecorder(IVersionedInterface):
    """The library calls only `report_error`. The others are for the program itself."""

    MAX_DESC_LENGTH = 127

    def report_error(self, val: ErrorCodeTRT, desc: str) -> bool:
        raise self._missing("report_error")

    def num_errors(self) -> int:
        raise self._missing("num_errors")

    def get_error_code(self, error_idx: int) -> ErrorCodeTRT:
        raise self._missing("get_error_code")

    def get_error_desc(self, error_idx: int) -> str:
        raise self._missing("get_error_desc")

    def has_overflowed(self) -> bool:
        raise self._missing("has_overflowed")

    def clear(self) -> None:
        raise self._missing("clear")


class IDebugListener(IVersionedInterface):
    def process_debug_tensor(self, addr: int, location: Any, type: Any, shape: Dims, name: str, stream: int) -> Any:
        raise self._missing("process_debug_tensor")


class IOutputAllocator(IVersionedInterface):
    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int:
        raise self._missing("reallocate_output")

    def reallocate_output_async(self, tensor_name: str, memory: int, size: int, alignment: int, stream: int) -> int:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        pass


class IGpuAllocator(IVersionedInterface):
    def allocate(self, size: int, alignment: int, flags: int) -> int:
        raise self._missing("allocate")

    def free(self, memory: int) -> Any:
        raise self._missing("deallocate")

    def deallocate(self, memory: int) -> Any:
        return self.free(memory)

    def reallocate(self, address: int, alignment: int, new_size: int) -> int:
        """The library never asks for this."""
        return 0

    def allocate_async(self, size: int, alignment: int, flags: int, stream: int) -> int:
        return self.allocate(size, alignment, flags)

    def deallocate_async(self, memory: int, stream: int) -> Any:
        return self.deallocate(memory)


class IGpuAsyncAllocator(IGpuAllocator):
    """A subclass defines allocate_async and deallocate_async."""


class IStreamReader(IVersionedInterface):
    def read(self, size: int) -> bytes:
        raise self._missing("read")


class IStreamReaderV2(IVersionedInterface):
    def read(self, num_bytes: int, stream: int) -> bytes:
        raise self._missing("read")

    def seek(self, offset: int, where: SeekPosition) -> bool:
        raise self._missing("seek")


class IStreamWriter(IVersionedInterface):
    def write(self, data: bytes) -> int:
        raise self._missing("write")


class IPluginResource(IVersionedInterface):
    def clone(self) -> IPluginResource:
        raise self._missing("clone")

    def release(self) -> None:
        pass


class IAlgorithmSelector(IVersionedInterface):
    """Setting one draws a warning, and it is never called."""


# What a selector would be shown. Programs name them in annotations.
IAlgorithm = IAlgorithmContext = IAlgorithmIOInfo = IAlgorithmVariant = Any


class IInt8Calibrator(IVersionedInterface):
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
