"""Reads and cuts the graphs that TorchDynamo captures. Each node has a fake tensor that stands for its value."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

#: They change the thread's state, which must hold for whatever PyTorch runs after them.
MODE_SWITCHES = {torch._C._set_grad_enabled, torch.amp._enter_autocast, torch.amp._exit_autocast}
_ASSIGNMENTS = {operator.setitem, operator.iadd, operator.isub, operator.imul, operator.itruediv}


def example(node: Node) -> Any:
    return node.meta.get("example_value")


def placeholders(graph: Graph) -> list[Node]:
    return list(graph.find_nodes(op="placeholder"))


def results(graph: Graph) -> list[Node]:
    return list(graph.output_node().args[0])


def operators(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.op not in ("placeholder", "output")]


def tensors(nodes: Sequence[Node]) -> list[Tensor]:
    return [leaf for leaf in tree_leaves([example(node) for node in nodes]) if isinstance(leaf, Tensor)]


def storages(values: Sequence[Tensor]) -> list[StorageWeakRef]:
    return [StorageWeakRef(value.untyped_storage()) for value in values if value.layout == torch.strided]


def version(tensor: Tensor) -> int:
    """How often it was written in place. A tensor made in inference mode keeps no count."""
    return 0 if tensor.is_inference() else int(tensor._version)


def shared_storages(graph: Graph) -> set[StorageWeakRef]:
    """The memory that a result shares with an argument or with another result."""
    uses = Counter(storages(tensors(results(graph))))
    arguments = set(storages(tensors(placeholders(graph))))
    return {storage for storage, count in uses.items() if count > 1 or storage in arguments}


def written_storages(nodes: Sequence[Node]) -> set[StorageWeakRef]:
    """The memory of these values that anything in the captured graph writes in place."""
    return set(storages([tensor for tensor in tensors(nodes) if version(tensor)]))


def name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _writes_in_place(node: Node) -> bool:
    is_in_place_method = node.op == "call_method" and node.target.endswith("_") and not node.target.endswith("__")
    return is_in_place_method or node.target in _ASSIGNMENTS


def overwritten_arguments(graph: Graph) -> set[StorageWeakRef]:
    """The memory of the arguments that this graph's own nodes are seen to write. Export finds any other write."""
    targets = [source for node in filter(_writes_in_place, operators(graph)) for source in node.all_input_nodes[:1]]
    return set(storages(tensors(targets))).intersection(storages(tensors(placeholders(graph))))


def aliasing_nodes(graph: Graph, memory: set[StorageWeakRef]) -> set[Node]:
    """The nodes that make a view of this memory, or write to it."""

    def aliases(node: Node) -> bool:
        read = memory.intersection(storages(tensors(node.all_input_nodes)))
        is_assignment = example(node) is None
        return bool(read) and (is_assignment or not read.isdisjoint(storages(tensors([node]))))

    return set(filter(aliases, operators(graph))) if memory else set()


def is_custom(node: Node) -> bool:
    packet = getattr(node.target, "overloadpacket", node.target)
    namespace, _, name = getattr(packet, "_qualified_op_name", "").partition("::")
    return bool(name) and namespace not in ("aten", "prims")


def is_self_contained(graph: Graph) -> bool:
    """Whether its code says all that it does: it holds no constants or submodules, and calls no user's function."""

    def is_known(node: Node) -> bool:
        package = (getattr(node.target, "__module__", None) or "torch").partition(".")[0]
        is_library_call = node.op == "call_function" and package in ("torch", "_operator", "math", "builtins")
        return is_library_call or node.op == "call_method"

    return all(map(is_known, operators(graph)))


def unpacks(node: Node) -> bool:
    return node.target is operator.getitem and isinstance(example(node.args[0]), (tuple, list))


def halves(graph: Graph) -> list[list[Node]]:
    """The operators in two runs, or in one if they cannot be cut. A tuple stays with the nodes that unpack it."""
    nodes = operators(graph)
    cuts = [position for position in range(1, len(nodes)) if not unpacks(nodes[position])]
    if not cuts:
        return [nodes]
    middle = cuts[len(cuts) // 2]
    return [nodes[:middle], nodes[middle:]]


def _extract(module: GraphModule, run: Sequence[Node]) -> tuple[GraphModule, list[Node], list[Node]]:
    """A run of nodes as a graph of its own, with the nodes that it reads and those of its own that others read."""
    inside = set(run)
    reads = list(dict.fromkeys(source for node in run for source in node.all_input_nodes if source not in inside))
    gives = [node for node in run if not inside.issuperset(node.users)]
    graph = Graph()
    copies = {}
    for source in reads:
        copies[source] = graph.placeholder(source.name)
        copies[source].meta = dict(source.meta)
    for node in run:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(tuple(copies[node] for node in gives))
    return GraphModule(module, graph), reads, gives


def replace_runs(
    module: GraphModule, runs: Sequence[Sequence[Node]], wrap: Callable[[GraphModule], Callable[..., Any]]
) -> Callable[..., Any]:
    """The module's function, with each run of consecutive nodes replaced by a call to what `wrap` makes of it."""
    given = results(module.graph)
    is_whole = len(runs) == 1 and len(runs[0]) == len(operators(module.graph))
    if is_whole and len(set(given)) == len(given) and set(runs[0]).issuperset(given):
        # A model has hundreds of arguments, and handing them on takes time.
        return wrap(module)
    whole = GraphModule(module, Graph())
    graph = whole.graph
    run_of = {node: run for run in runs for node in run}
    copies: dict[Node, Node] = {}
    for node in module.graph.nodes:
        run = run_of.get(node)
        if run is None:
            if node.op in ("get_attr", "call_module"):
                setattr(whole, node.target, getattr(module, node.target))
            copies[node] = graph.node_copy(node, copies.__getitem__)
        elif node is run[0]:
            part, reads, gives = _extract(module, run)
            name = f"part_{node.name}"
            setattr(whole, name, wrap(part))
            call = graph.create_node("call_module", name, tuple(copies[source] for source in reads))
            for position, result in enumerate(gives):
                copies[result] = graph.call_function(operator.getitem, (call, position))
    whole.recompile()
    return whole.forward  # type: ignore[no-any-return]
