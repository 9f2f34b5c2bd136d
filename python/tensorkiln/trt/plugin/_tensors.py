"""Tensors as a plugin's functions see them: described at the build, and in memory at a run."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .._basics import nptype
from .._generated.enums import DataType, DimensionOperation, TensorFormat
from .._plugins import DynamicPluginTensorDesc, IDimensionExpr, IExprBuilder, PluginTensorDesc


def _combine(operation: str, first: ShapeExpr | int, second: ShapeExpr | int) -> ShapeExpr:
    return ShapeExpr(IExprBuilder().operation(DimensionOperation[operation], ShapeExpr(first), ShapeExpr(second)))


def _operator(operation: str, is_reflected: bool = False) -> Callable[[ShapeExpr, ShapeExpr | int], ShapeExpr]:
    return lambda own, other: _combine(operation, *((other, own) if is_reflected else (own, other)))


class ShapeExpr(IDimensionExpr):
    """A size, as a formula over the inputs' sizes."""

    is_fake = False

    def __init__(self, value: IDimensionExpr | int) -> None:
        super().__init__(value._size if isinstance(value, IDimensionExpr) else int(value))

    # Properties here, though methods of the base.
    is_constant = property(IDimensionExpr.is_constant)
    is_size_tensor = property(IDimensionExpr.is_size_tensor)

    def constant_value(self) -> int:
        if not isinstance(self._size, int):
            raise RuntimeError("the size is not a constant")
        return self._size

    __add__ = __radd__ = _operator("SUM")
    __mul__ = __rmul__ = _operator("PROD")
    __sub__, __rsub__ = _operator("SUB"), _operator("SUB", True)
    __floordiv__, __rfloordiv__ = _operator("FLOOR_DIV"), _operator("FLOOR_DIV", True)
    __lt__, __gt__ = _operator("LESS"), _operator("LESS", True)
    __eq__ = _operator("EQUAL")  # type: ignore[assignment]

    def __bool__(self) -> bool:
        return bool(self.constant_value())


class SizeTensorShapeExpr(ShapeExpr):
    """The size that a size tensor holds. It is a whole axis of an output, and no part of a formula."""

    is_constant = False
    is_size_tensor = True

    def __init__(self, size_tensor_desc: SizeTensorDesc) -> None:
        self._tensor = size_tensor_desc

    @property
    def _size(self) -> Any:  # type: ignore[override]
        raise ValueError("a size tensor's value cannot be used in a formula")


def _expression(size: IDimensionExpr | int) -> ShapeExpr:
    return size if isinstance(size, ShapeExpr) else ShapeExpr(size)


def cdiv(first: ShapeExpr | int, second: ShapeExpr | int) -> ShapeExpr:
    return _combine("CEIL_DIV", first, second)


def max(first: ShapeExpr | int, second: ShapeExpr | int) -> ShapeExpr:
    return _combine("MAX", first, second)


def min(first: ShapeExpr | int, second: ShapeExpr | int) -> ShapeExpr:
    return _combine("MIN", first, second)


class ShapeExprs(list[Any]):
    """A copy of some sizes, or so many that are not set yet."""

    def __init__(self, sizes: int | Iterable[IDimensionExpr | int]) -> None:
        super().__init__([None] * sizes if isinstance(sizes, int) else map(_expression, sizes))

    def numel(self) -> ShapeExpr:
        return ShapeExpr(math.prod(self))


class Shape(tuple[int, ...]):
    """Sizes that vary are -1, and lie between those of `min` and `max`."""

    min: Shape
    opt: Shape
    max: Shape

    @classmethod
    def _of(cls, tensor: DynamicPluginTensorDesc) -> Shape:
        shape = cls(tensor.desc.dims)
        shape.min, shape.opt, shape.max = cls(tensor.min), cls(tensor.opt), cls(tensor.max)
        return shape

    @property
    def is_dynamic(self) -> bool:
        return -1 in self

    def numel(self) -> int:
        if self.is_dynamic:
            raise ValueError("the shape is not known before a run")
        return math.prod(self)


class TensorDesc:
    """`shape` is there for an `autotune` function only."""

    shape: Shape
    format = TensorFormat.LINEAR
    scale = 1.0
    is_size_tensor = False
    _aliased: TensorDesc | None = None

    def __init__(self, shape_expr: Iterable[IDimensionExpr | int], dtype: DataType) -> None:
        self.shape_expr, self.dtype = ShapeExprs(shape_expr), dtype

    @property
    def ndim(self) -> int:
        return len(self.shape_expr)

    def numel(self) -> int:
        return self.shape.numel()

    def like(self) -> TensorDesc:
        return TensorDesc(self.shape_expr, self.dtype)

    @property
    def has_size_tensor(self) -> bool:
        return any(isinstance(size, SizeTensorShapeExpr) for size in self.shape_expr)

    def aliased(self) -> TensorDesc:
        """An output that is this input, changed in place."""
        output = self.like()
        output._aliased = self
        return output

    def get_aliased(self) -> TensorDesc | None:
        return self._aliased

    def is_aliased(self) -> bool:
        return self._aliased is not None


class SizeTensorDesc(TensorDesc):
    """An output that holds a size of other outputs, which have `expr()` in their shapes."""

    is_size_tensor = True

    def __init__(self, opt: ShapeExpr | int, upper_bound: ShapeExpr | int) -> None:
        super().__init__((), DataType.INT32)
        self.opt = ShapeExpr(opt)
        self.upper_bound = ShapeExpr(upper_bound)

    def expr(self) -> SizeTensorShapeExpr:
        return SizeTensorShapeExpr(self)


from_shape_expr = TensorDesc
size_tensor = SizeTensorDesc


def declared_shapes(outputs: Sequence[TensorDesc], builder: IExprBuilder) -> list[list[IDimensionExpr]]:
    """The outputs' shapes, once the builder has been told which of them are size tensors."""
    held = {
        output: builder.declare_size_tensor(position, output.opt, output.upper_bound)
        for position, output in enumerate(outputs)
        if isinstance(output, SizeTensorDesc)
    }

    def declared(size: IDimensionExpr | int) -> IDimensionExpr:
        if not isinstance(size, SizeTensorShapeExpr):
            return ShapeExpr(size)
        if size._tensor not in held:
            raise ValueError("a size tensor must be among the plugin's outputs")
        return held[size._tensor]

    return [list(map(declared, output.shape_expr)) for output in outputs]


class Tensor:
    """A row-major tensor in the device's memory, for `torch.as_tensor` or `cupy.asarray`."""

    format = TensorFormat.LINEAR
    scale = 1.0

    def __init__(self, described: PluginTensorDesc, data_ptr: int, stream: int) -> None:
        self.shape, self.dtype, self.data_ptr = Shape(described.dims), described.type, data_ptr
        self._stream = stream

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
        return tuple(math.prod(self.shape[axis + 1 :]) for axis in range(self.ndim))

    def numel(self) -> int:
        return self.shape.numel()

    def aliased(self, shape: Iterable[int]) -> Tensor:
        """The same memory with another shape."""
        view = object.__new__(Tensor)
        view.__dict__.update(vars(self), shape=Shape(shape))
        if view.numel() > self.numel():
            raise ValueError(f"{view.shape} is larger than the tensor's {self.shape}")
        return view

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        # PyTorch refuses memory that is marked read-only. The interface numbers the default stream 1.
        return {
            "shape": tuple(self.shape),
            "typestr": np.dtype(nptype(self.dtype)).str,
            "data": (self.data_ptr, False),
            "stream": self._stream or 1,
            "version": 3,
        }
