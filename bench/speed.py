"""Builds, checks and times the benchmark models, and prints each speed-up over the best peer.

On CUDA the peers' times come from --peers, by default those measured on an H100. On the CPU the peers run in turn
with tensorkiln, three rounds each, and each side's best round counts. A wrong answer ends the run.
"""

from __future__ import annotations

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

HERE = Path(__file__).parent
FLAGS = {"fp16": ["--fp16"], "tf32": [], "fp32": ["--noTF32"]}
ALLOWED_ERROR = {"fp16": 1.5e-2, "tf32": 1.5e-2, "fp32": 1e-4}
#: Where axis 1 of an output is cut, so that boxes in pixels do not hide errors in class scores.
CUTS = {"yolov8n": [4]}


def output_of(*line: object) -> str:
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def worst_error(name: str, got: Path, expected: Path) -> float:
    """The largest relative L2 error over the outputs."""
    errors = []
    for path in expected.glob("output_*.pb"):
        pair = [onnx.numpy_helper.to_array(onnx.load_tensor(folder / path.name)) for folder in (got, expected)]
        for ours, theirs in zip(*(np.split(x.astype(np.float64), CUTS.get(name, []), 1) for x in pair), strict=True):
            errors.append(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
    return float(np.max(errors))


def measure(args: argparse.Namespace, name: str, scratch: Path) -> float:
    """Prints one row, and returns the speed-up."""

    def tensorkiln(*arguments: object) -> str:
        return output_of(args.command, *arguments, f"--backend={args.backend}")

    def own_ms() -> float:
        report = tensorkiln(f"--loadEngine={engine}", "--noDataTransfers", "--duration=1")
        return float(re.findall(r"GPU Compute Time: .*median = (\S+) ms", report)[0])

    def cpu_peer_ms() -> float:
        rows = output_of(sys.executable, HERE / "peers_cpu.py", args.dir, name, "--seconds=1").splitlines()
        return float(min(json.loads(row)["ms"] for row in rows))

    engine, data = scratch / "model.engine", args.dir / f"{name}.b{args.batch}"
    if not data.is_dir():
        sys.exit(f"{data} is missing; run: export.py {args.dir} --models {name} --batches {args.batch}")
    inputs = [onnx.load_tensor(path) for path in data.glob("input_*.pb")]
    shapes = ",".join(f"{tensor.name}:{'x'.join(map(str, tensor.dims))}" for tensor in inputs)
    start = time.perf_counter()
    flags = [f"--shapes={shapes}", "--noHostFallback", *FLAGS[args.precision]]
    tensorkiln(f"--onnx={args.dir / name}.onnx", f"--saveEngine={engine}", "--skipInference", *flags)
    build_s = time.perf_counter() - start
    tensorkiln("run", engine, f"--inputs={data}", f"--outputs={scratch}")
    error = worst_error(name, scratch, data)
    if not error <= ALLOWED_ERROR[args.precision]:
        sys.exit(f"{name}: the relative error is {error:.1e}")
    if args.backend == "cuda":
        peers = json.loads(args.peers.read_text())[args.precision]
        ours, peer = own_ms(), float(peers[name.removesuffix("_dynamo")][str(args.batch)])
    else:
        ours, peer = map(min, zip(*[(own_ms(), cpu_peer_ms()) for _ in range(3)], strict=True))
    print(
        f"{name:17}{ours:9.3f} ms  peer{peer:9.3f} ms{peer / ours:6.2f}x  error {error:.1e}  build{build_s:6.1f} s",
        flush=True,
    )
    return peer / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dir", type=Path, help="the folder that export.py filled")
    parser.add_argument("--backend", choices=["cpu", "cuda"], required=True)
    parser.add_argument("--models", nargs="+", help="default: all in the folder")
    parser.add_argument("--batch", type=int, default=1, help="1 on the CPU; on CUDA 1, 8 or 32 (tf32: 1 or 32)")
    parser.add_argument("--precision", choices=FLAGS, help="fp32 on the CPU; on CUDA fp16 (default) or tf32")
    parser.add_argument("--peers", type=Path, default=HERE / "peers_h100.json")
    parser.add_argument("--command", type=Path, default=HERE.parent / "target/release/tensorkiln")
    args = parser.parse_args()
    args.precision = args.precision or {"cuda": "fp16", "cpu": "fp32"}[args.backend]
    if args.backend == "cpu" and (args.batch, args.precision) != (1, "fp32"):
        parser.error("the CPU peers run in fp32 at batch 1")
    if not (names := args.models or sorted(path.stem for path in args.dir.glob("*.onnx"))):
        parser.error(f"{args.dir} holds no models; run export.py")
    with tempfile.TemporaryDirectory() as scratch:
        speedups = [measure(args, name, Path(scratch)) for name in names]
    print(f"geometric mean {statistics.geometric_mean(speedups):.2f}x, worst {min(speedups):.2f}x")


if __name__ == "__main__":
    main()
