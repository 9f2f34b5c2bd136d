"""`tensorkiln.build` on a module or an ExportedProgram."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import SymInt, Tensor
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.utils import _pytree

from .. import _native
from .._common import Config
from . import export
from .settings import logger

Profile = Mapping[str, Sequence[Sequence[int]]]


def _trace(module: torch.nn.Module, inputs: Any, profiles: Sequence[Profile]) -> ExportedProgram:
    """`inputs` is a tensor, a sequence or a mapping by name. An axis is dynamic if its size differs in the profiles."""
    if any(part.training and not list(part.children()) for part in module.modules()):
        logger.warning("The module is in training mode; call .eval() on it first")
    named = dict(inputs) if isinstance(inputs, Mapping) else {}
    positional = () if named else (inputs,) if isinstance(inputs, Tensor) else tuple(inputs)
    # Export would take one tensor that is passed twice for a single input.
    positional, named = _pytree.tree_map_only(Tensor, Tensor.detach, (positional, named))
    arguments = inspect.signature(module.forward).bind(*positional, **named).arguments
    dynamic = torch.export.ShapesCollection()
    for name in {name for profile in profiles for name in profile}:
        example = arguments.get(name, named.get(name))
        if not isinstance(example, Tensor):
            raise ValueError(f"shapes names {name!r}, but the module's example inputs are {list(named or arguments)}")
        shapes = [shape for profile in profiles for shape in profile.get(name, ())]
        if any(len(shape) != example.dim() for shape in shapes):
            raise ValueError(f"shapes[{name!r}] must have {example.dim()} axes, as its example does")
        axes = [axis for axis, size in enumerate(example.shape) if any(shape[axis] != size for shape in shapes)]
        dynamic[example.set_(_widened(example, axes))] = dict.fromkeys(axes, Dim.DYNAMIC)
    with torch.no_grad():
        return torch.export.export(module, positional, named, dynamic_shapes=dynamic)


def _widened(example: Tensor, axes: Sequence[int]) -> Tensor:
    """Export fixes an axis whose example has a size of 0 or 1. It reads no values."""
    shape = [max(size, 2) if axis in axes else size for axis, size in enumerate(example.shape)]
    return example if shape == list(example.shape) else example.new_zeros(shape)


def _bounds(size: int | SymInt) -> tuple[int, int, int]:
    """The least, the example's and the greatest size of an axis."""
    if isinstance(size, int):
        return size, size, size
    bounds = size.node.shape_env.bound_sympy(size.node.expr)
    # Export records a least size of 2 where it only assumed one, and its programs run on 1.
    least = int(bounds.lower) if bounds.lower > 2 else min(int(bounds.lower), 1)
    most = int(min(bounds.upper, _native.UNBOUNDED))
    return least, min(max(size.node.hint or 1, least), most), most


def _exported_ranges(program: ExportedProgram) -> dict[str, tuple[Sequence[int], ...]]:
    names = {spec.arg.name for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT}
    examples = {node.name: node.meta.get("val") for node in program.graph.nodes if node.name in names}
    return {
        name: tuple(zip(*map(_bounds, example.shape), strict=True))
        for name, example in examples.items()
        if isinstance(example, Tensor) and any(isinstance(size, SymInt) for size in example.shape)
    }


def _output_names(program: ExportedProgram) -> list[str]:
    """The keys of a mapping, such as transformers' models return, and otherwise output or output_N."""
    specs = [spec for spec in program.graph_signature.output_specs if spec.kind == OutputKind.USER_OUTPUT]
    results = _pytree.tree_unflatten(range(len(specs)), program.call_spec.out_spec)
    named = results.items() if isinstance(results, Mapping) else ()
    keys = {position: str(key) for key, position in named if isinstance(position, int)}
    kept = [position for position, spec in enumerate(specs) if not isinstance(spec.arg, ConstantArgument)]
    taken = set(program.graph_signature.user_inputs)
    names = [keys.get(at, "output" if len(kept) == 1 else f"output_{number}") for number, at in enumerate(kept)]
    return [f"{name}_out" if name in taken else name for name in names]


def read(model: torch.nn.Module | ExportedProgram, example_inputs: Any, config: Config) -> _native.Network:
    """Also completes `config` with the model's precision, and with the ranges that a program was exported for."""
    if isinstance(model, ExportedProgram):
        program = model
        ranges = _exported_ranges(program)
        config.profiles = [ranges | profile for profile in config.profiles or [{}]]
    else:
        program = _trace(model, example_inputs, config.profiles)
    onnx = export.to_onnx(program, output_names=_output_names(program))
    export.follow_precision(config, export.product_type(onnx))
    weights = export.take_weights(onnx)
    return export.to_network(export.serialize(onnx), weights)
