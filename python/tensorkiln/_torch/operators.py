"""Finds the nodes of a captured graph that use an ATen operator. The graph has calls such as `F.conv2d` instead."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from typing import Any

from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from . import graphs


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.names.add(operator.overloadpacket.__name__)
        # Under torch.no_grad, an operator such as conv2d may arrive before it has become convolution.
        with self:
            result = operator.decompose(*args, **(kwargs or {}))
        return operator(*args, **(kwargs or {})) if result is NotImplemented else result


def _dispatched(node: Node) -> set[str]:
    """Calls the node's function on copies of its fake arguments, and notes what that runs."""
    tensors = graphs.tensors([node, *node.all_input_nodes])
    if not tensors or node.op not in ("call_function", "call_method"):
        return set()
    mode = tensors[0].fake_mode
    recorder = _Recorder()
    # A call that cannot be repeated is known by what it got to, and by its name.
    with mode, mode.shape_env.suppress_guards(), contextlib.suppress(Exception):
        args, kwargs = tree_map_only(Tensor, Tensor.clone, map_arg((node.args, node.kwargs), graphs.example))
        function = getattr(type(args[0]), node.target) if node.op == "call_method" else node.target
        with recorder:
            function(*args, **kwargs)
    return recorder.names


def _plain(name: str) -> str:
    """One name for the variants of an operator, such as add and add_."""
    return name.strip("_")


def short_name(operator: Any) -> str:
    """ "add" for torch.ops.aten.add.Tensor, for that as text, and for torch.add."""
    text = operator if isinstance(operator, str) else getattr(operator, "__name__", str(operator))
    parts = text.replace("::", ".").removeprefix("torch.").removeprefix("ops.").split(".")
    return parts[1] if isinstance(operator, str) and len(parts) > 1 else parts[0]


def using(nodes: Sequence[Node], names: Collection[str]) -> list[Node]:
    wanted = set(map(_plain, names))
    if not wanted:
        return []
    return [node for node in nodes if wanted & set(map(_plain, (graphs.name_of(node), *_dispatched(node))))]


def likely_behind(nodes: Sequence[Node], name: str) -> list[Node]:
    """For an operator that export made of another, such as `_native_batch_norm_legit_functional` of `batch_norm`."""
    if exact := using(nodes, [name]):
        return exact
    parts = [graphs.name_of(node) for node in nodes if f"_{graphs.name_of(node)}_" in f"_{name}_"]
    return [node for node in nodes if parts and graphs.name_of(node) == max(parts, key=len)]
