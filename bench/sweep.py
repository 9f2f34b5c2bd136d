"""Times single layers of seeded random shapes on a GPU in FP16, and lists those that are far from the roofline.

A layer's floor is the longest of three times: its arithmetic and its memory traffic at the card's ceilings, and one
launch. The layers of a kind are branches of one model, so that their kernels compile together.
"""

from __future__ import annotations

import argparse
import math
import random
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tensorkiln

LAUNCH_MS = 0.002
#: Shapes are drawn again until a layer's input has about this many elements, and its weights at most that many.
INPUT_ELEMENTS = range(200_000, 30_000_000)
MOST_WEIGHTS = 20_000_000


class Layers:
    """A model under construction. A 1x1 pool before and after a layer gives it the layouts that it has in a network."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self.labels: list[str] = []

    def size(self, least: int, most: int, multiple: int = 1) -> int:
        """Even in the logarithm."""
        drawn = math.exp(self.random.uniform(math.log(least), math.log(most)))
        return max(round(drawn / multiple), 1) * multiple

    def shape(self, draw: Callable[[], list[int]]) -> list[int]:
        while math.prod(shape := draw()) not in INPUT_ELEMENTS:
            pass
        return shape

    def image(self, axes: int = 2) -> list[int]:
        longest = {1: 100_000, 2: 600, 3: 100}[axes]
        return self.shape(lambda: [self.size(1, 64), self.size(8, 1024, 8), *[self.size(7, longest)] * axes])

    def input(self, shape: Sequence[int]) -> str:
        self.inputs.append(helper.make_tensor_value_info(f"x{len(self.inputs)}", onnx.TensorProto.FLOAT16, shape))
        return self.inputs[-1].name

    def constant(self, values: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape: int) -> str:
        return self.constant((self.numbers.standard_normal(shape, np.float32) / 20).astype(np.float16))

    def node(self, op: str, *inputs: str, label: str = "", **attributes: Any) -> str:
        name = f"{op}{len(self.nodes)}{label and ' '}{label}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        if label:
            self.labels.append(name)
        return name

    def output(self, name: str) -> None:
        self.outputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT16, None))

    def on_image(self, shape: list[int], op: str, *operands: str, label: str = "", **attributes: Any) -> None:
        point = [1] * (len(shape) - 2)
        x = self.node("MaxPool", self.input(shape), kernel_shape=point)
        y = self.node(op, x, *operands, label=f"{shape} {label}", **attributes)
        self.output(self.node("MaxPool", y, kernel_shape=point))

    def model(self) -> onnx.ModelProto:
        graph = helper.make_graph(self.nodes, "sweep", self.inputs, self.outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)])


def convolution(layers: Layers, op: str = "Conv", group_width: int | None = None) -> None:
    shape = layers.image(layers.random.choice([1, 2, 2, 2, 3]))
    axes = len(shape) - 2
    groups = shape[1] // group_width if group_width else 1
    kernel = layers.random.choice([3, 5, 7] if group_width == 1 else [1, 3, 3, 5]) if axes < 3 else 3
    stride = 2 if op == "ConvTranspose" else layers.random.choice([1, 1, 2])
    widest = min(1024, 2 * shape[1], MOST_WEIGHTS // (shape[1] * kernel**axes))
    filters = shape[1] if group_width else layers.size(8, widest, 8)
    channels = (shape[1], filters) if op == "ConvTranspose" else (filters, shape[1] // groups)
    window = {"strides": [stride] * axes, "pads": [kernel // 2] * 2 * axes}
    label = f"to {filters}, kernel {kernel}, stride {stride}, {groups} groups"
    layers.on_image(shape, op, layers.weight(*channels, *[kernel] * axes), label=label, group=groups, **window)


def pool(layers: Layers) -> None:
    op = layers.random.choice(["MaxPool", "AveragePool"])
    kernel = layers.size(2, 7)
    stride = layers.size(1, kernel)
    label = f"kernel {kernel}, stride {stride}"
    layers.on_image(layers.image(), op, label=label, kernel_shape=[kernel] * 2, strides=[stride] * 2)


def image_norm(layers: Layers) -> None:
    shape = layers.image()
    groups = layers.random.choice([1, 8, shape[1]])
    scale_and_bias = layers.weight(shape[1]), layers.weight(shape[1])
    layers.on_image(shape, "GroupNormalization", *scale_and_bias, label=f"{groups} groups", num_groups=groups)


def product(layers: Layers) -> None:
    shape = layers.shape(lambda: [layers.size(1, 50_000), layers.size(32, 8192, 8)])
    columns = layers.size(16, min(8192, MOST_WEIGHTS // shape[1]), 8)
    weights = layers.weight(shape[1], columns)
    layers.output(layers.node("MatMul", layers.input(shape), weights, label=f"{shape} to {columns}"))


def batched_product(layers: Layers) -> None:
    shape = layers.shape(lambda: [layers.size(1, 256), layers.size(32, 2048, 8), layers.size(32, 2048, 8)])
    columns = layers.size(32, 1024, 8)
    right = layers.input([shape[0], shape[2], columns])
    layers.output(layers.node("MatMul", layers.input(shape), right, label=f"{shape} to {columns}"))


def attention(layers: Layers) -> None:
    width = layers.random.choice([32, 40, 64, 80, 128, 256])
    shape = layers.shape(lambda: [layers.size(1, 64), layers.size(1, 32), layers.size(49, 8192), width])
    is_causal = layers.random.randrange(2)
    operands = [layers.input(shape) for _ in "qkv"]
    layers.output(layers.node("Attention", *operands, label=f"{shape} causal {is_causal}", is_causal=is_causal))


def rows(layers: Layers) -> None:
    shape = layers.shape(lambda: [layers.size(1, 1000), layers.size(2, 100_000), layers.size(1, 3000)])
    axis = layers.random.choice([1, 2])
    label = f"{shape} axis {axis}"
    x = layers.input(shape)
    match layers.random.choice(["Softmax", "ReduceMean", "ReduceMax", "LayerNormalization"]):
        case "Softmax":
            layers.output(layers.node("Softmax", x, label=label, axis=axis))
        case "LayerNormalization":
            layers.output(layers.node("LayerNormalization", x, layers.weight(*shape[axis:]), label=label, axis=axis))
        case reduction:
            layers.output(layers.node(reduction, x, layers.constant(np.array([axis])), label=label))


def transpose(layers: Layers) -> None:
    shape = layers.shape(lambda: [layers.size(2, 500) for _ in range(4)])
    order = [0, 1, 2, 3]
    while order == sorted(order):
        layers.random.shuffle(order)
    moved = layers.node("Transpose", layers.input(shape), perm=order)
    layers.output(layers.node("Relu", moved, label=f"of {shape} by {order}"))


KINDS: dict[str, Callable[[Layers], None]] = {
    "convolution": convolution,
    "grouped": lambda layers: convolution(layers, group_width=layers.random.choice([4, 8])),
    "depthwise": lambda layers: convolution(layers, group_width=1),
    "transposed": lambda layers: convolution(layers, "ConvTranspose"),
    "pool": pool,
    "image_norm": image_norm,
    "product": product,
    "batched_product": batched_product,
    "attention": attention,
    "rows": rows,
    "transpose": transpose,
}


def measure(kind: str, args: argparse.Namespace) -> None:
    layers = Layers(args.seed)
    for _ in range(args.layers):
        KINDS[kind](layers)
    engine = tensorkiln.build(layers.model(), fp16=True, backend=args.backend, optimization_level=args.level)
    profile = engine.profile()
    found = []
    for label in layers.labels:
        launches = [launch for launch in profile if label in launch.name]
        arithmetic = sum(launch.flops or 0 for launch in launches) / (args.tflops * 1e9)
        traffic = max(launch.bytes or 0 for launch in launches) / (args.terabytes * 1e9)
        ms = sum(launch.ms for launch in launches)
        found.append((max(arithmetic, traffic, LAUNCH_MS) / ms, ms, label, launches[0].tactic))
    shares = [share for share, *_ in found]
    print(f"{kind:16} median {statistics.median(shares):4.0%} of the roofline, worst {min(shares):4.0%}", flush=True)
    for share, ms, label, tactic in sorted(found):
        if share < args.show_under:
            print(f"    {share:4.0%} {ms:7.3f} ms  {label}  [{tactic}]", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--layers", type=int, default=12, help="of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--level", type=int, default=3, help="the builder's optimization level")
    parser.add_argument("--backend", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tflops", type=float, default=800, help="the rate of a large product; an H100's by default")
    parser.add_argument("--terabytes", type=float, default=3, help="what a large copy moves in a second")
    parser.add_argument("--show-under", type=float, default=0.25, help="the share of the roofline")
    args = parser.parse_args()
    for kind in args.kinds:
        measure(kind, args)


if __name__ == "__main__":
    main()
