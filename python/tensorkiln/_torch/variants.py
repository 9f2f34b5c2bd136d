"""A captured graph as ONNX, for a family of sizes and for any weights. Exporting is slow, so this is what is cached."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import SymInt, Tensor
from torch.export import Dim
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from .. import _native
from . import export, graphs
from .graphs import example
from .settings import logger

#: An engine has its own generator, so these would not follow `torch.manual_seed`.
RANDOM_OPS = frozenset(
    ["Bernoulli", "Dropout", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"]
)
#: The sizes that stay symbols. Export assumes that a symbol is 2 or more.
SYMBOLIC_SIZES = range(2, 2**31)


def _is_weight(node: Node) -> bool:
    value = example(node)
    is_buffer = "_dynamo_static_input_type" in node.meta.get("tensor_dict", {})
    is_state = isinstance(value, torch.nn.Parameter) or is_buffer
    return is_state and not graphs.written_storages([node]) and not any(isinstance(n, SymInt) for n in value.shape)


class Arguments:
    """What each argument of a graph is, by position.

    An integer that varies, and is not the size of an input, reaches the engine as the first size of an empty tensor.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.examples = [example(node) for node in nodes]
        self.weights = [position for position, node in enumerate(nodes) if _is_weight(node)]
        others = sorted(set(range(len(nodes))) - set(self.weights))
        self.inputs = [position for position in others if isinstance(self.examples[position], Tensor)]
        #: The inputs' axes whose sizes vary.
        self.axes = [
            (position, axis)
            for position in self.inputs
            for axis, size in enumerate(self.examples[position].shape)
            if isinstance(size, SymInt)
        ]
        axis_of = {str(self.examples[position].shape[axis]): (position, axis) for position, axis in self.axes}
        symbols = {at: str(self.examples[at]) for at in others if isinstance(self.examples[at], SymInt)}
        #: The input and the axis that each size is read from.
        self.sizes = {position: axis_of[symbol] for position, symbol in symbols.items() if symbol in axis_of}
        self.integers = sorted(symbols.keys() - self.sizes.keys())
        self.constants = sorted(set(others) - set(self.inputs) - symbols.keys())

    def free_sizes(self, values: Sequence[Any]) -> tuple[int, ...]:
        """All that may differ between calls, but for the tensors' contents."""
        return (*[values[at].shape[axis] for at, axis in self.axes], *[values[at] for at in self.integers])

    def engine_inputs(self, values: Sequence[Any], device: torch.device) -> list[Tensor]:
        lengths = [values[at] if values[at] in SYMBOLIC_SIZES else 0 for at in self.integers]
        return [values[at] for at in self.inputs] + [torch.empty(length, 0, device=device) for length in lengths]

    def free_axes(self) -> list[tuple[int, int]]:
        """For each free size, the position among the engine's inputs and the axis that holds it."""
        numbers = {position: number for number, position in enumerate(self.inputs)}
        carriers = [(len(self.inputs) + number, 0) for number in range(len(self.integers))]
        return [(numbers[position], axis) for position, axis in self.axes] + carriers

    def weight_names(self) -> list[str]:
        return [f"weight_{position}" for position in self.weights]


def _autocast_type(kind: str) -> torch.dtype | None:
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


class _OnTensors(torch.nn.Module):
    """A graph as a function from tensors to tensors: the engine's inputs, and then the weights."""

    def __init__(self, module: GraphModule, arguments: Arguments, values: Sequence[Any], device: torch.device) -> None:
        super().__init__()
        self.module = module
        self.arguments = arguments
        self.device = device
        self.autocast_type = _autocast_type(device.type)
        fixed = [position for position in arguments.integers if values[position] not in SYMBOLIC_SIZES]
        self.constants = {position: values[position] for position in (*arguments.constants, *fixed)}

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        arguments = self.arguments
        values = dict(zip((*arguments.inputs, *arguments.integers, *arguments.weights), tensors, strict=True))
        values |= {position: values[position].shape[0] for position in arguments.integers}
        values |= {position: values[input].shape[axis] for position, (input, axis) in arguments.sizes.items()}
        values |= self.constants
        kind = self.device.type
        with torch.autocast(kind, self.autocast_type) if self.autocast_type else contextlib.nullcontext():
            results = self.module(*(values[position] for position in range(len(values))))
        return tuple(
            result if isinstance(result, Tensor) else torch.full((), result, dtype=torch.int64, device=self.device)
            for result in results
        )


@dataclass
class Facts:
    #: For each free size, the value that it was fixed at, if any.
    fixed: list[int | None]
    #: What export assumed about the others, as PyTorch writes guards.
    guards: str | None
    #: See `export.product_type`.
    products: str


class Variant:
    def __init__(self, onnx: bytes, facts: Facts) -> None:
        self.onnx = onnx
        self.facts = facts

    def accepts(self, sizes: Sequence[int]) -> bool:
        pairs = list(zip(sizes, self.facts.fixed, strict=True))
        if not all(size in SYMBOLIC_SIZES if fixed is None else size == fixed for size, fixed in pairs):
            return False
        symbolic = [size for size, fixed in pairs if fixed is None]
        return not self.facts.guards or bool(_guard_evaluator().evaluate_guards_expression(self.facts.guards, symbolic))


@functools.cache
def _guard_evaluator() -> ShapeEnv:
    return ShapeEnv()


def export_variant(module: GraphModule, arguments: Arguments, values: Sequence[Any], device: torch.device) -> Variant:
    inputs = arguments.engine_inputs(values, device)
    # Export would take one tensor that is passed twice for a single input.
    tensors = tuple(tensor.detach() for tensor in (*inputs, *(values[position] for position in arguments.weights)))
    sizes = arguments.free_sizes(values)
    dynamic: list[dict[int, Any]] = [{} for _ in tensors]
    for (input, axis), size in zip(arguments.free_axes(), sizes, strict=True):
        dynamic[input][axis] = Dim.AUTO if size in SYMBOLIC_SIZES else Dim.STATIC
    names = [f"input_{number}" for number in range(len(inputs))] + arguments.weight_names()
    on_tensors = _OnTensors(module, arguments, values, device)
    # Export records the casts of an autocast region only if that is inside the function.
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        try:
            program = torch.export.export(on_tensors, tensors, dynamic_shapes=(tuple(dynamic),))
        except Exception as error:  # Tracing runs the model's own operators, which may raise anything.
            raise _native.UnsupportedError(f"unsupported: torch.export failed: {error}") from error
        traced = [node.meta["val"] for node in graphs.placeholders(program.graph)][-len(tensors) :]
        model = export.to_onnx(program, RANDOM_OPS, input_names=names)

    symbols = [traced[input].shape[axis] for input, axis in arguments.free_axes()]
    is_free = [isinstance(symbol, SymInt) and not symbol.node.expr.is_number for symbol in symbols]
    free = [symbol for symbol, keep in zip(symbols, is_free, strict=True) if keep]
    guards = None
    if free:
        assumptions = free[0].node.shape_env
        guards = assumptions.produce_guards_expression(free, guards=assumptions.get_pruned_guards(free))
    fixed = [None if keep else size for size, keep in zip(sizes, is_free, strict=True)]
    return Variant(export.serialize(model), Facts(fixed, guards, export.product_type(model)))


def _describe(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype} {value.device.type} {tuple(value.shape)} {value.stride()}"
    return repr(value)


class VariantCache:
    """The variants of one graph on disk, each a ZIP file. A damaged one counts as absent."""

    def __init__(self, folder: Path, module: GraphModule, arguments: Arguments) -> None:
        autocast = [_autocast_type("cpu"), _autocast_type("cuda")]
        settings = [_native.VERSION, torch.__version__, version("onnxscript"), torch.get_default_dtype(), autocast]
        parts = [settings, module.code, arguments.weights, list(map(_describe, arguments.examples))]
        self._folder = folder / hashlib.sha256(repr(parts).encode()).hexdigest()[:32]

    def find(self, sizes: Sequence[int]) -> Variant | None:
        for path in sorted(self._folder.glob("*.zip")):
            try:
                with zipfile.ZipFile(path) as entry:
                    variant = Variant(entry.read("model.onnx"), Facts(**json.loads(entry.read("facts.json"))))
            except Exception as error:  # ZipFile has many ways to report damage.
                logger.info("%s is not used: %s", path, error)
                continue
            if variant.accepts(sizes):
                return variant
        return None

    def keep(self, variant: Variant) -> None:
        facts = json.dumps(asdict(variant.facts))
        path = self._folder / f"{hashlib.sha256(facts.encode()).hexdigest()[:32]}.zip"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=self._folder) as drafts:
                draft = Path(drafts, path.name)
                with zipfile.ZipFile(draft, "w") as entry:
                    entry.writestr("model.onnx", variant.onnx)
                    entry.writestr("facts.json", facts)
                os.replace(draft, path)
        except OSError as error:
            logger.warning("The exported graph was not cached: %s", error)
