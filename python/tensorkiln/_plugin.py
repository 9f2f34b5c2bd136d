"""Custom operators written in Python."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from . import _native
from ._common import TYPE_NUMBERS, element_type


class TensorType(NamedTuple):
    dtype: str
    shape: Sequence[int | _native.Size]


class Plugin:
    """A custom ONNX operator. Defining a subclass registers it, for the nodes that have its name:

        class Repeat(tensorkiln.Plugin):
            def __init__(self, times): ...

    `name=` and `version=` in the class statement choose another name, and the nodes' `plugin_version`. The node's
    attributes arrive as keyword arguments, at the build and again for each context of a loaded engine.
    """

    def __init_subclass__(cls, name: str | None = None, version: str = "1") -> None:
        adapter = type("Adapter", (_Adapter,), {"kind": cls})
        _native.register_plugin(name or cls.__name__, version, adapter)

    def outputs(self, *inputs: TensorType) -> Sequence[TensorType]:
        """The outputs' types. Unless overridden, there is one, like the first input."""
        return inputs[:1]

    def run(self, inputs: Sequence[Any], outputs: Sequence[Any], stream: int) -> None:
        """Fills the outputs. The tensors are valid during the call only, and the inputs must not be changed.

        On the CPU they are NumPy arrays. On a GPU they have `__cuda_array_interface__`, which `torch.as_tensor` and
        `cupy.asarray` take with no copy, and the work must go on `stream`.
        """
        raise NotImplementedError(f"{type(self).__name__} defines no run method")


class _Memory:
    def __init__(self, interface: str, number: int, shape: list[int], address: int) -> None:
        typestr = np.dtype(element_type(number).name).str
        setattr(self, interface, {"version": 3, "typestr": typestr, "shape": tuple(shape), "data": (address, False)})


def _view(number: int, shape: list[int], address: int, on_host: bool) -> Any:
    if on_host:
        return np.asarray(_Memory("__array_interface__", number, shape, address))
    return _Memory("__cuda_array_interface__", number, shape, address)


class _Adapter:
    """A plugin as the native module calls it. Its state is the node's attributes as JSON, so loading runs no code."""

    kind: ClassVar[type[Plugin]]

    def __init__(self, state: bytes) -> None:
        self._state, self._plugin = state, self.kind(**json.loads(state))

    @classmethod
    def create(cls, layer: str, fields: dict[str, Any]) -> _Adapter:
        def plain(field: Any) -> Any:
            if isinstance(field, bytes):
                return field.decode()
            number, shape, data = field
            return np.frombuffer(data, element_type(number).name).reshape(shape).tolist()

        return cls(json.dumps({name: plain(field) for name, field in fields.items()}).encode())

    @classmethod
    def restore(cls, layer: str, state: bytes) -> _Adapter:
        return cls(state)

    def describe(self, inputs: list[tuple[int, list[Any]]], shape_inputs: list[Any]) -> tuple[Any, ...]:
        """The outputs' types, and no size tensors or aliases."""
        if shape_inputs:
            raise _native.Error("only an IPluginV3 takes shape inputs")
        types = [TensorType(element_type(number).name, tuple(shape)) for number, shape in inputs]
        return [(TYPE_NUMBERS[dtype], list(shape)) for dtype, shape in self._plugin.outputs(*types)], {}, {}

    def state(self) -> bytes:
        return self._state

    def prepare(self, inputs: list[Any], outputs: list[Any]) -> int:
        return 0

    def run(self, inputs: list[Any], outputs: list[Any], workspace: int, stream: int) -> None:
        self._plugin.run([_view(*tensor) for tensor in inputs], [_view(*tensor) for tensor in outputs], stream)
