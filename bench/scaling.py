"""Measures how the time and memory of a build grow with the graph. It needs no GPU, but NVRTC for GPU targets.

A figure is the least of --rounds whole commands, with the kernel cache filled. Time is CPU time, which other work on
the machine disturbs least.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

CHANNELS, SIDE = 8, 8


class Graph:
    """A network under construction, whose input is "x"."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def add(self, op: str, *inputs: str, **attributes: object) -> str:
        name = f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def weight(self, *shape: int) -> str:
        values = self.random.standard_normal(shape, np.float32) / 10
        self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def conv(self, x: str, kernel: int) -> str:
        weights = self.weight(CHANNELS, CHANNELS, kernel, kernel), self.weight(CHANNELS)
        return self.add("Conv", x, *weights, pads=[kernel // 2] * 4)

    def save(self, output: str, path: Path) -> None:
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, CHANNELS, SIDE, SIDE])
        y = helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "scaling", [x], [y], self.weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)


def chain(graph: Graph, nodes: int) -> str:
    x = "x"
    for _ in range(nodes // 3):
        x = graph.add("Tanh", graph.add("Add", graph.add("MatMul", x, graph.weight(SIDE, SIDE)), graph.weight(SIDE)))
    return x


def branches(graph: Graph, nodes: int) -> str:
    """All read the input, and one concat joins them."""
    ends = [graph.conv(graph.add("Relu", graph.conv("x", 1)), 3) for _ in range(nodes // 3)]
    return graph.add("Concat", *ends, axis=1)


def residual(graph: Graph, nodes: int) -> str:
    x = "x"
    for _ in range(nodes // 5):
        x = graph.add("Relu", graph.add("Add", graph.conv(graph.add("Relu", graph.conv(x, 3)), 3), x))
    return x


KINDS: dict[str, Callable[[Graph, int], str]] = {"chain": chain, "branches": branches, "residual": residual}


def cost(line: list[str]) -> tuple[float, float]:
    """The CPU seconds and the peak MiB of a command."""
    # A child of this process would start with this process's peak.
    done = subprocess.run(["/usr/bin/time", "--format=%U %S %M", *line], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    user, system, kibibytes = map(float, done.stderr.splitlines()[-1].split())
    return user + system, kibibytes / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", default=os.fspath(Path(__file__).parents[1] / "target/release/tensorkiln"))
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--targets", nargs="+", default=["cpu", "sm_90"])
    parser.add_argument("--nodes", nargs=2, type=int, default=[3_000, 30_000])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print(f"| Graph | Target | Seconds at {args.nodes[0]:,} and {args.nodes[1]:,} nodes | MiB |\n|---|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for kind in args.kinds:
            for nodes in args.nodes:
                graph = Graph()
                graph.save(KINDS[kind](graph, nodes), Path(folder, f"{nodes}.onnx"))
            for target in args.targets:
                line = [args.command, f"--target={target}", "--skipInference", f"--saveEngine={folder}/engine"]
                small, large = (
                    np.min([cost([*line, f"--onnx={folder}/{nodes}.onnx"]) for _ in range(args.rounds)], axis=0)
                    for nodes in args.nodes
                )
                seconds = f"{small[0]:.2f}, {large[0]:.2f} ({large[0] / small[0]:.1f}x)"
                memory = f"{small[1]:.0f}, {large[1]:.0f} ({large[1] / small[1]:.1f}x)"
                print(f"| {kind} | `{target}` | {seconds} | {memory} |", flush=True)


if __name__ == "__main__":
    main()
