"""Times INT8 on the CPU against ONNX Runtime's exact INT8 path, and against tensorkiln's own FP32.

Usage: int8_cpu.py DIR [--model resnet50] [--threads N]      (after `export.py DIR`)

ONNX Runtime's quantizer makes two models from the sample input: Q/DQ with signed codes, and QLinearConv with unsigned
ones. It runs both with `session.x64quantprecision=1`, which keeps AVX2 sums from saturating. tensorkiln runs the Q/DQ
model and one that it calibrates itself. All run in turn, and each one's best median counts. Exits 0 if both of
tensorkiln's INT8 engines are at least as fast as ONNX Runtime's better model, and faster than FP32.
"""

from __future__ import annotations

import argparse
import os
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime import quantization
from peers_cpu import Feeds, load_feeds, median_ms
from speed import HERE, output_of

#: A way to time a model, and its first output.
Contender = tuple[Callable[[], float], np.ndarray]


class OneBatch(quantization.CalibrationDataReader):
    def __init__(self, feeds: Feeds) -> None:
        self.batches = iter([feeds])

    def get_next(self) -> Feeds | None:
        return next(self.batches, None)


def peer(model: Path, feeds: Feeds, threads: int) -> Contender:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.x64quantprecision", "1")
    # Its threads would go on spinning while the next contender is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: median_ms(lambda batch: session.run(None, batch), feeds, 1.0), session.run(None, feeds)[0]


def own(args: argparse.Namespace, engine: Path, *flags: str) -> Contender:
    def tensorkiln(*arguments: object) -> str:
        return output_of(args.command, *arguments, "--backend=cpu", f"--cpuThreads={args.threads}")

    def milliseconds() -> float:
        report = tensorkiln(f"--loadEngine={engine}", "--noDataTransfers", "--duration=1")
        return float(re.findall(r"GPU Compute Time: .*median = (\S+) ms", report)[0])

    tensorkiln(*flags, f"--saveEngine={engine}", "--skipInference")
    tensorkiln("run", engine, f"--inputs={args.dir / args.model}.b1", f"--outputs={engine.parent}")
    return milliseconds, onnx.numpy_helper.to_array(onnx.load_tensor(engine.parent / "output_0.pb"))


def contenders(args: argparse.Namespace, scratch: Path) -> dict[str, Contender]:
    model, qdq, qlinear = args.dir / f"{args.model}.onnx", scratch / "qdq.onnx", scratch / "qlinear.onnx"
    feeds = load_feeds(model)
    quantization.quantize_static(model, qdq, OneBatch(feeds), per_channel=True)
    operators, unsigned = quantization.QuantFormat.QOperator, quantization.QuantType.QUInt8
    quantization.quantize_static(model, qlinear, OneBatch(feeds), operators, per_channel=True, activation_type=unsigned)
    (samples := scratch / "samples").mkdir()
    np.savez(samples / "0.npz", **feeds)
    shapes = "--shapes=" + ",".join(f"{name}:{'x'.join(map(str, value.shape))}" for name, value in feeds.items())
    floats = [f"--onnx={model}", shapes]
    return {
        "tensorkiln FP32": own(args, scratch / "fp32.engine", *floats),
        "tensorkiln INT8, calibrated": own(args, scratch / "int8.engine", *floats, "--int8", f"--calibData={samples}"),
        "tensorkiln INT8, Q/DQ": own(args, scratch / "qdq.engine", f"--onnx={qdq}", shapes),
        "ONNX Runtime INT8, Q/DQ": peer(qdq, feeds, args.threads),
        "ONNX Runtime INT8, QLinearConv": peer(qlinear, feeds, args.threads),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dir", type=Path, help="the folder that export.py filled")
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--command", type=Path, default=HERE.parent / "target/release/tensorkiln")
    args = parser.parse_args()
    if not (args.dir / f"{args.model}.b1").is_dir():
        parser.error(f"{args.dir} has no {args.model} at batch 1; run export.py")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    with tempfile.TemporaryDirectory() as scratch:
        entries = contenders(args, Path(scratch))
        rounds = [[milliseconds() for milliseconds, _ in entries.values()] for _ in range(args.rounds)]
    times, exact = np.min(rounds, axis=0), entries["tensorkiln FP32"][1]
    errors = np.array([np.linalg.norm(output - exact) / np.linalg.norm(exact) for _, output in entries.values()])
    for name, time, error in zip(entries, times, errors, strict=True):
        print(f"{name:32}{time:9.2f} ms  error {error:.4f}")
    if not errors[1:3].max() <= 1.5 * errors[3:].max():
        sys.exit("tensorkiln's error is over 1.5 times ONNX Runtime's, so its times do not count")
    fp32, slower, better_peer = times[0], times[1:3].max(), times[3:].min()
    print(f"the slower INT8 engine is {better_peer / slower:.2f}x ONNX Runtime and {fp32 / slower:.2f}x FP32")
    sys.exit(not (slower <= better_peer and slower < fp32))


if __name__ == "__main__":
    main()
