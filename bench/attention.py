"""Times attention alone on a GPU in FP16, beside the best backend of PyTorch's scaled_dot_product_attention.

The shapes are those of FlashAttention-3's benchmark: 16,384 tokens in all, and heads that add up to 2,048 columns.
"""

from __future__ import annotations

import argparse
import itertools
import statistics
import sys
import warnings
from collections.abc import Callable

import onnx
import torch
from onnx import helper
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import tensorkiln

TOKENS = 16384
COLUMNS = 2048
BACKENDS = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
ALLOWED_ERROR = 2e-3


def build(keys: int, width: int, is_causal: bool) -> tensorkiln.Engine:
    shape = [TOKENS // keys, COLUMNS // width, keys, width]
    *inputs, output = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT16, shape) for name in "qkvy"]
    node = helper.make_node("Attention", ["q", "k", "v"], ["y"], is_causal=int(is_causal))
    graph = helper.make_graph([node], "attention", inputs, [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)])
    return tensorkiln.build(model, fp16=True, backend="cuda")


def replayed(run: Callable[[], torch.Tensor]) -> tuple[float, torch.Tensor]:
    """The median milliseconds of a call that is replayed as a CUDA graph, and its result."""
    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        result = run()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(16)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in itertools.pairwise(events)), result


def speedup(engine: tensorkiln.Engine, keys: int, width: int, is_causal: bool) -> float:
    """Prints one row. A wrong answer ends the run."""
    q, k, v = torch.randn(3, TOKENS // keys, COLUMNS // width, keys, width, device="cuda", dtype=torch.half)
    ours, got = replayed(lambda: engine(q, k, v))
    peers = {}
    for backend in BACKENDS:
        with sdpa_kernel(backend):
            peers[backend.name], want = replayed(lambda: scaled_dot_product_attention(q, k, v, is_causal=is_causal))
    error = float((got.float() - want.float()).norm() / want.float().norm())
    label = f"width {width:3} keys {keys:5} {'causal' if is_causal else 'full':6}"
    if not error <= ALLOWED_ERROR:
        sys.exit(f"{label}: the relative error is {error:.1e}")
    best = min(peers, key=peers.__getitem__)
    tflops = 4 * TOKENS * COLUMNS * keys / (1 + is_causal) / ours / 1e9
    print(f"{label} {ours:7.3f} ms {tflops:4.0f} TFLOP/s {peers[best] / ours:5.2f}x of {best}", flush=True)
    return peers[best] / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keys", type=int, nargs="+", default=[512, 1024, 2048, 4096, 8192, 16384])
    parser.add_argument("--widths", type=int, nargs="+", default=[64, 128])
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.cuda.set_stream(torch.cuda.Stream())
    shapes = [(keys, width, is_causal) for width in args.widths for is_causal in (False, True) for keys in args.keys]
    speedups = [speedup(build(*shape), *shape) for shape in shapes]
    print(f"geometric mean {statistics.geometric_mean(speedups):.2f}x, worst {min(speedups):.2f}x")


if __name__ == "__main__":
    main()
