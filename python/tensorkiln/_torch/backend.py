"""`torch.compile(model, backend="tensorkiln")`: decides what becomes an engine, and what stays in PyTorch."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from torch import SymFloat, Tensor
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import TensorifyState
from torch.fx import GraphModule, Node

from .._native import Error, UnsupportedError
from . import graphs, operators
from .engines import GraphEngines
from .export import operators_in
from .settings import Settings, logger

_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv)


def _names(nodes: Sequence[Node]) -> str:
    return ", ".join(dict.fromkeys(map(graphs.name_of, nodes)))


def _leave_to_pytorch(nodes: Sequence[Node], reason: object, settings: Settings) -> None:
    first_line = str(reason).removeprefix("unsupported: ").partition("\n")[0]
    if settings.require_full_compilation:
        raise UnsupportedError(f"require_full_compilation is set, but PyTorch would run {_names(nodes)}: {first_line}")
    logger.warning("PyTorch runs %s: %s", _names(nodes), first_line)


class Part:
    """A run of operators. Its first call builds an engine. If that is refused, it is cut around the cause."""

    def __init__(self, module: GraphModule, settings: Settings) -> None:
        self._module = module
        self._settings = settings
        self._engines: GraphEngines | None = None
        self._fallback: Callable[..., Any] | None = None
        nodes = graphs.operators(module.graph)
        if len(nodes) < settings.min_block_size and not settings.require_full_compilation:
            logger.info("PyTorch runs %s: fewer operators than min_block_size", _names(nodes))
            self._fallback = module.forward
        elif writers := graphs.aliasing_nodes(module.graph, graphs.overwritten_arguments(module.graph)):
            self._fallback = _in_parts(module, _runs_without(nodes, writers), settings)
        elif settings.dryrun:
            logger.warning("dryrun: an engine would be tried for %d operators: %s", len(nodes), _names(nodes))
            self._fallback = module.forward

    def _after_refusal(self, refusal: Error) -> Callable[..., Any]:
        settings = self._settings
        nodes = graphs.operators(self._module.graph)
        named = operators_in(str(refusal))
        if causes := operators.likely_behind(nodes, named[0]) if named else []:
            _leave_to_pytorch(causes, refusal, settings)
            return _in_parts(self._module, _runs_without(nodes, causes), settings)
        halves = graphs.halves(self._module.graph)
        is_worth_cutting = len(halves) > 1 and min(map(len, halves)) >= settings.min_block_size
        if is_worth_cutting and not settings.require_full_compilation:
            return _in_parts(self._module, halves, settings)
        _leave_to_pytorch(nodes, refusal, settings)
        return self._module.forward  # type: ignore[no-any-return]

    def run(self, *values: Any) -> Any:
        if self._fallback is not None:
            return self._fallback(*values)
        try:
            engines = self._engines = self._engines or GraphEngines(self._module, self._settings)
            return engines(values)
        except UnsupportedError as refusal:
            self._fallback = self._after_refusal(refusal)
        except Error as failure:
            if self._settings.pass_through_build_failures:
                raise
            # If the arguments are at fault, PyTorch raises its own error here, and the engine stays in use.
            results = self._module.forward(*values)
            _leave_to_pytorch(graphs.operators(self._module.graph), failure, self._settings)
            self._fallback = self._module.forward
            self._engines = None
            return results
        self._engines = None
        return self._fallback(*values)


def _runs_without(nodes: Sequence[Node], kept: Collection[Node]) -> list[list[Node]]:
    """The runs of consecutive nodes between those that PyTorch keeps. It also unpacks their tuples."""
    kept = {*kept, *(user for node in kept for user in node.users if graphs.unpacks(user))}
    return [list(run) for is_kept, run in itertools.groupby(nodes, kept.__contains__) if not is_kept]


def _in_parts(module: GraphModule, runs: Sequence[Sequence[Node]], settings: Settings) -> Callable[..., Any]:
    return graphs.replace_runs(module, runs, lambda part: Part(part, settings).run)


def _fix_floats(module: GraphModule) -> None:
    """Has TorchDynamo trace again with floats as constants, but for arguments that only take part in arithmetic.

    It passes a float that may change as a tensor, and an operator's attribute, such as a norm's epsilon, cannot be one.
    """

    def may_vary(node: Node) -> bool:
        uses = [use for item in node.users for use in item.users]
        is_arithmetic = all(use.target in _ARITHMETIC and isinstance(graphs.example(use), Tensor) for use in uses)
        return is_arithmetic and "_modules_" not in node.name and not node.name.startswith("l_self_")

    values = {node: getattr(graphs.example(node), "item_memo", None) for node in graphs.placeholders(module.graph)}
    names = [
        str(value.node._expr) for node, value in values.items() if isinstance(value, SymFloat) and not may_vary(node)
    ]
    if new := [name for name in names if not TensorifyState.should_specialize(name)]:
        for name in new:
            TensorifyState.specialize(name)
        raise TensorifyScalarRestartAnalysis


def compile_graph(
    module: GraphModule, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None, mode: str = "default"
) -> Callable[..., Any]:
    """The backend, as TorchDynamo calls it."""
    _fix_floats(module)
    settings = Settings.read(options or {}, mode)
    nodes = graphs.operators(module.graph)
    if any(tensor.requires_grad and not tensor.is_leaf for tensor in graphs.tensors(graphs.results(module.graph))):
        _leave_to_pytorch(nodes, "gradients are needed; call the model under torch.no_grad()", settings)
        return module.forward  # type: ignore[no-any-return]
    # An engine's results share no memory, so views and writes whose effect the caller can see stay in PyTorch.
    visible = graphs.shared_storages(module.graph) | graphs.written_storages(graphs.placeholders(module.graph))
    kept = {
        *graphs.aliasing_nodes(module.graph, visible),
        *(node for node in nodes if node.target in graphs.MODE_SWITCHES),
    }
    if custom := list(filter(graphs.is_custom, nodes)):
        _leave_to_pytorch(custom, "a custom operator", settings)
    if chosen := operators.using(nodes, list(map(operators.short_name, settings.torch_executed_ops))):
        _leave_to_pytorch(chosen, "torch_executed_ops says so", settings)
    return _in_parts(module, _runs_without(nodes, {*kept, *custom, *chosen}), settings)
