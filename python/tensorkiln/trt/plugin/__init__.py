"""`tensorrt.plugin`: a plugin as two decorated functions, one for its outputs' shapes and one that computes them."""

from ._operators import AutoTuneCombination, aot_impl, autotune, impl, op, register
from ._tensors import Shape, ShapeExpr, ShapeExprs, Tensor, TensorDesc, cdiv, from_shape_expr, max, min, size_tensor

__all__ = [
    "AutoTuneCombination",
    "Shape",
    "ShapeExpr",
    "ShapeExprs",
    "Tensor",
    "TensorDesc",
    "aot_impl",
    "autotune",
    "cdiv",
    "from_shape_expr",
    "impl",
    "max",
    "min",
    "op",
    "register",
    "size_tensor",
]
